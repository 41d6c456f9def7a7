"""Predictions that were made elsewhere, as a fit without weights."""

import copy
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.predictive import Mixture
from bayesapprox.models.classifiers import Softmax
from bayesapprox.models.distributions import Categorical, Distribution
from bayesapprox.models.inputs import Rows, detached
from bayesapprox.models.outputs import OutputModel
from bayesapprox.models.supports import Classes
from bayesapprox.numerics.arrays import Array, finite_array
from bayesapprox.numerics.draws import resample
from bayesapprox.posteriors.predicts import Predicts

#: As a share of a column's range: rows this close are the same row, perhaps by way of float32.
_SAME_ROW = 1e-5


class Predictions(Approximation):
    """At the inputs `X` (m, p), k members' `outputs` (k, outputs, m) or else their `probabilities` (k, classes, m)."""

    has_weights = False

    def __init__(
        self,
        density: Density,
        X: Array,
        outputs: Array | None,
        probabilities: Array | None,
        sampled: bool,
        **labels: Any,
    ) -> None:
        super().__init__(density, **labels)
        self.X = X
        self.outputs = outputs
        self.probabilities = probabilities
        self.sampled = sampled

    @classmethod
    def given(cls, posterior: Any, X: Any, outputs: Any, probabilities: Any, sampled: bool) -> "Predictions":
        """From the user's arrays."""
        if not isinstance(posterior, Density) or not isinstance(declared := posterior.declared, Predicts):
            raise ValueError(f"The first argument must be a posterior that predicts, got {type(posterior).__name__}.")
        if (outputs is None) == (probabilities is None):
            raise ValueError("Give either outputs or probabilities, and not both.")
        X = declared.model.inputs.parse(X, "X")
        outputs = None if outputs is None else _outputs(declared, outputs, len(X))
        probabilities = None if probabilities is None else _probabilities(declared, probabilities, len(X))
        fit = cls(declared, X, outputs, probabilities, bool(sampled), method="custom")
        if sampled and fit.size < 4:
            raise ValueError(
                f"sampled=True reads the noise off the members, so it needs at least 4, but got {fit.size}. Give each "
                "member's own predictions, along a first axis."
            )
        return fit

    @property
    def _members(self) -> Array:
        members = self.probabilities if self.outputs is None else self.outputs
        assert members is not None
        return members

    @property
    def size(self) -> int:
        return len(self._members)

    @property
    def nodes(self) -> tuple[Array, Array]:
        raise NotApplicable("This fit was given as predictions, so it has no weights. Use predict, at its own X.")

    def _sample(self, count: int, rng: np.random.Generator) -> Array:
        return self.nodes[0]

    def parts(self, count: int) -> list[Approximation]:
        if not self.sampled:
            return [self]
        found = [copy.copy(self) for _ in range(min(count, self.size))]
        for part, members in zip(found, np.array_split(self._members, len(found)), strict=True):
            part.outputs, part.probabilities = (None, members) if self.outputs is None else (members, None)
        return list(found)

    @cached_property
    def _known(self) -> tuple[KDTree, Array]:
        """Its own rows, each column over a scale, and those scales."""
        table = _table(self.model.prepare(self.X))
        scale = np.where(np.ptp(table, axis=0) > 0, np.ptp(table, axis=0), np.abs(table[0]) + (table[0] == 0))
        return KDTree(table / scale), scale

    def _places(self, rows: Rows) -> Array:
        tree, scale = self._known
        distances, places = tree.query(_table(rows) / scale, p=np.inf, distance_upper_bound=_SAME_ROW)
        if np.isinf(distances).any():
            raise NotApplicable(
                f"This fit was given as predictions at {len(self.X):,} inputs, and cannot predict at others. To "
                "compare it, pass the same inputs as X_test."
            )
        return places

    def mixture(self, rows: Rows) -> Mixture:
        return Mixture(self._distribution(self._members, rows), np.full(self.size, 1 / self.size))

    def _distribution(self, members: Array, rows: Rows) -> Distribution:
        members = members[..., self._places(rows)]
        if self.outputs is None:
            with np.errstate(divide="ignore"):
                return Categorical(np.log(members))
        model = self.output_model
        beta = self.supervised.temperatures.energy
        return model.distribution_at(model.with_offset(members, rows), np.empty((len(members), 0)), rows, beta)

    def new_targets(self, count: int, rows: Rows, rng: np.random.Generator) -> Array:
        members = resample(np.ones(self.size), count, rng)
        return self._distribution(self._members, rows).sample(
            members, rng.uniform(1e-16, 1, (1, count, len(rows))), rng
        )[0]


def _table(rows: Rows) -> Array:
    """All that tells rows apart. The first column is for a model without inputs."""
    return np.column_stack(
        [np.zeros(len(rows)), rows.X, *(rows.side[role] for role in sorted(rows.side) if role != "frequency")]
    )


def _array(values: Any, name: str) -> Array:
    """From an array, a tensor, or a list with a tensor for each member."""
    return finite_array(list(map(detached, values)) if isinstance(values, list | tuple) else detached(values), name)


def _outputs(posterior: Predicts, given: Any, m: int) -> Array:
    model = posterior.model
    if not isinstance(model, OutputModel):
        raise ValueError(f"{type(model).__name__} has no outputs F. For classes, give probabilities instead.")
    if model.own:
        fix = "Give probabilities" if isinstance(model.support, Classes) else "Fix that in the model, or use from_draws"
        raise ValueError(f"This model also learns {model.space.names[-1]!r}, of which outputs say nothing. {fix}.")
    F = _array(given, "outputs")
    classes = model.support.k if isinstance(model, Softmax) else 0
    outputs = max(classes - 1, 1)
    shaped = F[..., None] if F.ndim == 2 else F
    if shaped.ndim != 3 or not len(shaped) or shaped.shape[1] != m or shaped.shape[2] not in (outputs, classes or 1):
        expected = f"(members, {m}, {classes})" if classes > 2 else f"(members, {m})"
        raise ValueError(f"outputs must have shape {expected}, for the {m} rows of X, but has shape {F.shape}.")
    F = shaped.swapaxes(1, 2)
    return F if F.shape[1] == outputs else F[:, 1:] - F[:, :1]


def _probabilities(posterior: Predicts, given: Any, m: int) -> Array:
    support = posterior.model.support
    if not isinstance(support, Classes):
        raise ValueError("probabilities are those of classes, and y here is no class. Give outputs instead.")
    p = _array(given, "probabilities")
    if p.ndim not in (2, 3) or p.shape[-2:] != (m, support.k) or not len(p):
        raise ValueError(
            f"probabilities must have shape ({m}, {support.k}), a row for each row of X and a column for each class, "
            f"or (members, {m}, {support.k}); but has shape {p.shape}."
        )
    if len(bad := np.argwhere((p < 0).any(-1) | (np.abs(p.sum(-1) - 1) > 2e-3))):
        raise ValueError(
            f"Each row of probabilities must be 0 or more and sum to 1, but row {bad[0, -1]}, counting from 0, is "
            f"{np.round(p[tuple(bad[0])], 4).tolist()}. Logits go in outputs."
        )
    return (p / p.sum(-1, keepdims=True)).reshape(-1, m, support.k).swapaxes(1, 2)
