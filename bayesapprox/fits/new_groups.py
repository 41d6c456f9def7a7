"""Predictions for groups that the training rows did not have. Their effects are integrated over their prior."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayesapprox.fits.predictive import Mixture
from bayesapprox.inference.groups import groups_of
from bayesapprox.models.distributions import Distribution
from bayesapprox.models.inputs import Rows
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.draws import normal_nodes
from bayesapprox.posteriors.predicts import Predicts


def has_new_groups(posterior: Predicts, rows: Rows) -> bool:
    groups = groups_of(posterior)
    return groups is not None and bool((groups.split(rows.X)[2] < 0).any())


def mixture(posterior: Any, W: Array, weights: Array, rows: Rows) -> Mixture:
    """The predictive of each row by itself, for which all the new groups can share their nodes."""
    nodes = normal_nodes(len(posterior.model.architecture.counts))
    repeats = -(-len(nodes) // len(W))
    z = nodes[np.arange(repeats * len(W)) % len(nodes), :, None]
    return Mixture(_distributions(posterior, W, rows, z), np.repeat(weights / repeats, repeats))


def drawn(posterior: Any, W: Array, rows: Rows, rng: np.random.Generator) -> Callable[[slice], Distribution]:
    """The distributions at a block of the rows. Each weight vector draws effects that a new group's rows share."""
    new = -1 - posterior.model.architecture.split(rows.X)[2].clip(None, -1)
    z = rng.standard_normal((len(W), len(new), new.max() + 1))
    return lambda part: _distributions(posterior, W, rows[part], np.take_along_axis(z, new[None, :, part], axis=2))


def _distributions(posterior: Any, W: Array, rows: Rows, z: Array) -> Distribution:
    """For standard normals z (repeats · k, c, m or 1), with each of the weights W (k, d) repeated to match."""
    model = posterior.model
    groups = posterior.model.architecture
    t = posterior.temperatures
    _, values, levels = groups.split(rows.X)
    loadings = groups.roots(W[:, groups.scales]).swapaxes(1, 2) @ (values * (levels < 0)) / np.sqrt(t.prior)
    F, loadings, own = (
        np.repeat(part, len(z) // len(W), axis=0)
        for part in (model._outputs(W, rows), loadings, W[:, groups.effects.stop :])
    )
    return model.distribution_at(F + groups.by_output(loadings * z), own, rows, t.energy)
