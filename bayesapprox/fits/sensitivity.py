"""Sensitivity to the prior by power-scaling (Kallioinen, Paananen, Bürkner and Vehtari 2024).

The prior, and then the likelihood, is raised to a power near 1 by reweighting draws. The sensitivity is the rate at
which a quantity's distribution then moves, in cumulative Jensen–Shannon distance for each doubling of the power.

A power leaves a uniform prior unchanged. So where the prior alone ends a weight's range, a greater power also moves
that edge inwards, by two of the weight's sds for each unit of the power.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesapprox.core import policy
from bayesapprox.core.capabilities import HasPrior
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable
from bayesapprox.fits.quantities import Quantities
from bayesapprox.inference.groups import groups_of
from bayesapprox.numerics.arrays import Array, first_few
from bayesapprox.numerics.draws import normalise
from bayesapprox.posteriors.bridge import Bridged

if TYPE_CHECKING:
    import pandas as pd

_POWER, _LEAST_EVENTS = 1.01, 40
#: The paper's threshold, which for a Gaussian is a shift of about 0.3 sd when the power doubles.
SENSITIVE = 0.05
#: A quantity that moves by fewer sds than this for each unit of the power is far from `SENSITIVE`, which is about 0.4.
_NEGLIGIBLE = 0.1
_MOST_SUSPECTS, _PROBES = 50, 33
_FAR_OFFSET = 3  # sds
#: In sds of the weight: how far an edge moves for each unit of the power, and the distance over which it is smoothed.
_EDGE_MOVES, _EDGE_SMOOTHING = 2.0, 0.25
_MOST_NAMED = 4
_REMARKS = {
    "prior-driven": "The prior on {} drives {}: the data say little there, so another prior would give another answer.",
    "conflict": "The prior on {} moves {}, as the data do. Check that this prior is meant.",
}


@dataclass(frozen=True)
class Remark:
    """The priors on the weights that are `blamed` move some `quantities`, with a `diagnosis` as in `power_scaling`."""

    diagnosis: str
    blamed: list[str]
    quantities: list[str]

    def __str__(self) -> str:
        listed = (first_few(map(repr, names), _MOST_NAMED) for names in (self.blamed, self.quantities))
        return _REMARKS[self.diagnosis].format(*listed)


def _sensitivity(log_density: Array, values: Array) -> Array:
    """Of each column of `values` (k, m), to the power of a term whose `log_density` (k,) is given at the draws."""
    if not np.isfinite(log_density).all():
        raise NotApplicable("This fit has draws where the posterior is zero, so they cannot be reweighted.")
    lower, upper = (normalise((power - 1) * log_density)[0][None] for power in (1 / _POWER, _POWER))
    # A constant does not move, and an event that few draws meet moves only by chance.
    varies = (values != np.median(values, axis=0)).sum(0) >= _LEAST_EVENTS
    found = np.zeros(values.shape[1])
    for j in np.flatnonzero(varies):
        from arviz_stats.base import array_stats  # slow to import, and seldom needed

        found[j] = array_stats.power_scale_sense(values[None, :, j], lower, upper, 1 / _POWER, _POWER)
    return found


def _with_prior(posterior: Density) -> HasPrior:
    if not isinstance(posterior, HasPrior):
        raise NotApplicable(
            "This density is all in one piece, so its prior cannot be scaled apart from its likelihood."
        )
    return posterior


def _without_effects(posterior: Density, W: Array) -> Array:
    """As the paper advises, only the top level of a hierarchical prior is scaled."""
    if groups := groups_of(posterior):
        W = W.copy()
        W[:, groups.effects] = 0
    return W


def _edges(posterior: Density, W: Array) -> dict[int, Array]:
    """For each weight whose draws reach an edge of the prior, a term (k,) whose power moves that edge."""
    sd = W.std(0)
    found: dict[int, Array] = {}
    for side in -1, 1:
        outermost = W[(side * W).argmax(0), np.arange(W.shape[1])]
        beyond = outermost + side * _EDGE_SMOOTHING * sd
        for j in np.flatnonzero(_only_the_prior_forbids(posterior, W, beyond, side) & (sd > 0)).tolist():
            gaps = np.abs(W[:, j] - outermost[j]) / (_EDGE_SMOOTHING * sd[j])
            found[j] = found.get(j, 0) - _EDGE_MOVES / _EDGE_SMOOTHING * np.exp(-gaps)
    return found


def _only_the_prior_forbids(posterior: Density, W: Array, beyond: Array, side: int) -> Array:
    """Whether each weight's value in `beyond` (d,), which lies below or above its draws, is ruled out by a choice."""
    low, high = posterior.bounds.low, posterior.bounds.high
    outside = (beyond < low) | (beyond > high)
    if isinstance(posterior, Bridged):
        # Another library's likelihood is unknown outside the prior's support. Zero ends a scale or a rate, and ±1 end
        # a probability or a correlation, so only other bounds are taken for a choice.
        is_share = np.isin(low, (-1, 0)) & (high == 1)
        return outside & ~is_share & ((low if side < 0 else high) != 0)
    split = _with_prior(posterior)
    prior = split.prior()
    likelihood = split.without_prior()
    forbidden = np.zeros(len(beyond), bool)
    # A prior that is given as a function may end without any declared bound.
    for j in np.flatnonzero(outside | (len(beyond) <= policy.MODERATE)):
        point = W[[(side * W[:, j]).argmax()]]
        point[0, j] = beyond[j]
        forbidden[j] = prior.values(point)[0] == -np.inf and likelihood.values(point)[0] > -np.inf
    return forbidden


def power_scaling(quantities: Quantities, W: Array) -> "pd.DataFrame":
    """From draws (k, d)."""
    import pandas as pd

    posterior = _with_prior(quantities.posterior)
    values = quantities(W)
    log_prior = posterior.prior().values(_without_effects(quantities.posterior, W))
    prior = _sensitivity(log_prior + sum(_edges(quantities.posterior, W).values()), values)
    likelihood = _sensitivity(posterior.without_prior().values(W), values)
    diagnosis = np.where(prior >= SENSITIVE, _diagnosis(likelihood), "")
    columns = {"prior": prior, "likelihood": likelihood, "diagnosis": diagnosis}
    return pd.DataFrame(columns, index=pd.Index(quantities.names, name="quantity"))


def _diagnosis(likelihood: Array) -> Array:
    return np.where(likelihood < SENSITIVE, "prior-driven", "conflict")


def remarks(quantities: Quantities, W: Array) -> list[Remark]:
    """The quantities that a weight's own prior moves, with that weight. From draws (k, d)."""
    posterior = _with_prior(quantities.posterior)
    values = quantities(W)
    terms = _own_priors(posterior.prior(), _without_effects(quantities.posterior, W), values)
    for weight, edge in _edges(quantities.posterior, W).items():
        terms[weight] = terms.get(weight, 0) + edge
    if not terms:
        return []
    each = np.column_stack(list(terms.values()))
    if _influence(values, each.sum(1, keepdims=True)).max() < _NEGLIGIBLE:
        return []
    prior = _sensitivity(each.sum(1), values)
    if not (prior >= SENSITIVE).any():
        return []
    moved = np.argsort(-prior)[: (prior >= SENSITIVE).sum()]
    diagnoses = _diagnosis(_sensitivity(posterior.without_prior().values(W), values[:, moved]))
    weights = np.array(quantities.posterior.names)[list(terms)]
    found = []
    for diagnosis in np.unique(diagnoses):
        which = moved[diagnoses == diagnosis]
        shares = _influence(values[:, which], each)
        blamed = weights[(shares >= shares.max(1, keepdims=True) / 2).any(0)].tolist()
        names = [quantities.names[j] for j in which]
        found.append(Remark(str(diagnosis), blamed, names))
    return found


def _influence(values: Array, terms: Array) -> Array:
    """How fast the mean and the sd of each of the `values` (k, m) move, in sds, with the power of each term (k, j)."""
    z = _standardised(values)
    centred = terms - terms.mean(0)
    return (np.abs(z.T @ centred) + np.abs(np.square(z).T @ centred) / 2) / len(z)


def _standardised(values: Array) -> Array:
    values = np.clip(values, -1e100, 1e100)
    return (values - values.mean(0)) / np.where(values.std(0) > 0, values.std(0), 1)


@np.errstate(all="ignore")
def _own_priors(prior: Density, W: Array, values: Array) -> dict[int, Array]:
    """The log prior (k,) of each weight that has one of its own, among those most tied to the `values`.

    A weight's prior is its own if it has the same shape wherever the other weights are. That leaves out the lower
    levels of a hierarchy, whose prior is meant to matter.
    """
    ties = np.maximum(_influence(values, _standardised(W)), _influence(values, np.square(_standardised(W)) / 2)).max(0)
    sizes = [math.prod(shape) for shape in (prior.space.shapes or {}).values()] or [1] * W.shape[1]
    in_array = np.repeat(sizes, sizes) > 1
    found = {}
    for j in np.argsort(-ties)[:_MOST_SUSPECTS].tolist():
        probes = np.linspace(W[:, j].min(), W[:, j].max(), _PROBES)
        points = np.repeat(W[[0, len(W) // 2]], _PROBES, axis=0)
        points[:, j] = np.tile(probes, 2)
        here, there = prior.values(points).reshape(2, -1)
        if not np.ptp(here - there) < 1e-4 * np.ptp(here):
            continue
        # An array of standard normals is, as a rule, a hierarchy's offsets.
        is_offset = in_array[j] and np.ptp(here + probes**2 / 2) < 1e-4 * np.ptp(here)
        if not is_offset or abs(W[:, j].mean()) > _FAR_OFFSET:
            found[j] = np.interp(W[:, j], probes, here)
    return found
