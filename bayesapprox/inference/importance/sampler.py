"""Weighted independent points from a heavy-tailed proposal, in independent replicates.

Each replicate is the same Sobol sequence under a random digital shift of its own, so their scatter is an honest error.
A short pilot run comes first. If its weights are nearly even it is kept, and otherwise the proposal learns from it.
A reference takes the last of the `pilots` and extends it. A fit's own check stops as soon as its question is answered.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.mode import Mode
from bayesapprox.inference.importance import gaps
from bayesapprox.inference.importance.axes import Stretched
from bayesapprox.inference.probes.search import ModeSearch
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.diagnostics import pareto_smooth
from bayesapprox.numerics.draws import effective_size, normalise, resample_in_any_order
from bayesapprox.numerics.mixture import StudentMixture

#: Each replicate grows by a multiple of this many points, which keeps a Sobol sequence balanced.
_BLOCK = 64
_BITS = 30
#: The points of the first pilot sample. Each later one has twice as many as the last, up to the second figure.
FIRST_PILOT, _LARGEST_PILOT = _BLOCK * policy.REPLICATES, 4 * _BLOCK * policy.REPLICATES
#: The share of the points that a proposal about one mode spends on its far tails.
_DEFENCE = 0.05
#: A proposal whose effective sample is this share of its points has nothing more to learn.
_EFFICIENT = 0.8
#: Where the log weights of the pilot have a greater sd than this, no adaptation will make them even.
_HOPELESS_SPREAD = 4.0
#: Adaptation has at most this many rounds, and ends when one multiplies the efficiency by less than this.
_ROUNDS, _WORTHWHILE_GAIN = 4, 1.1
#: The share of an adapted proposal that stays as it was first given, so that no mode or tail is forgotten.
_ANCHORED = 0.2
_MOST_COMPONENTS = 8


@dataclass(frozen=True, eq=False)
class WeightedPoints:
    """`points` (replicates, k, d) of `density` that were drawn from `proposal`, with the log density at each.

    `shifts` (replicates, d + 1) are the digital shifts of the replicates' Sobol sequences.
    """

    density: Density
    proposal: StudentMixture
    shifts: Array
    points: Array
    heights: Array
    log_weights: Array

    @classmethod
    def drawn(
        cls, density: Density, proposal: StudentMixture, count: float, rng: np.random.Generator
    ) -> "WeightedPoints":
        """At least `count` points in all."""
        d = len(density.space)
        shifts = rng.integers(2**_BITS, size=(policy.REPLICATES, d + 1), dtype=np.uint32)
        nothing = np.empty((policy.REPLICATES, 0))
        return cls(density, proposal, shifts, np.empty((policy.REPLICATES, 0, d)), nothing, nothing).extended(count)

    def __len__(self) -> int:
        return self.log_weights.size

    @np.errstate(all="ignore")
    def extended(self, count: float, most: float = np.inf) -> "WeightedPoints":
        """With more points of the same sequences: at least `count` in all, unless that is more than `most`."""
        replicates, start, d = self.points.shape
        stop = _BLOCK * int(min(np.ceil(count / replicates / _BLOCK), most / replicates / _BLOCK))
        if stop <= start:
            return self
        digits = _sobol_digits(d + 1, 1 << (stop - 1).bit_length())[start:stop] ^ self.shifts[:, None]
        points = self.proposal.from_levels((digits.reshape(-1, d + 1) + 0.5) / 2**_BITS)
        heights = np.concatenate([self.density.values(points[part]) for part in blocks(len(points), d, 2**18)])
        log_weights = np.nan_to_num(heights - self.proposal.log_prob(points), nan=-np.inf, neginf=-np.inf)
        return replace(
            self,
            points=np.concatenate([self.points, points.reshape(replicates, -1, d)], axis=1),
            heights=np.hstack([self.heights, heights.reshape(replicates, -1)]),
            log_weights=np.hstack([self.log_weights, log_weights.reshape(replicates, -1)]),
        )

    @cached_property
    def weights(self) -> Array:
        """Of all the points, replicate after replicate. They sum to 1, unless the density is zero at every point."""
        return np.nan_to_num(normalise(self.log_weights.ravel())[0])

    @property
    def log_integral(self) -> float:
        return float(normalise(self.log_weights.ravel())[1] - np.log(len(self)))

    @property
    def ess(self) -> float:
        """Kish's effective sample size. It gives no credit for the evenness of a Sobol sequence."""
        return effective_size(self.weights)

    @property
    def efficiency(self) -> float:
        return self.ess / len(self)

    def unstretched(self) -> tuple[Array, Array]:
        """All the points (n, d) in the coordinates that `pilots` was given, and the proposal's log density there."""
        points = np.concatenate(self.points)
        proposed = self.proposal.log_prob(points)
        if not isinstance(self.density, Stretched):
            return points, proposed
        points, log_jacobian = self.density.to_inner(points)
        return points, proposed - log_jacobian


def are_reliable(log_weights: Array, bound: float = policy.BOUNDED_WEIGHT) -> bool:
    """Whether weights (replicates, …) have a tail light enough for the replicates' scatter to be the error.

    The shape of the tail does not matter if no weight is more than `bound` times their mean.
    """
    if not np.isfinite(log_weights.reshape(len(log_weights), -1).max(1)).all():
        return False
    weights = normalise(log_weights.ravel())[0]
    heaviest = weights.max()
    if heaviest / (weights @ weights) > policy.MOST_DRAWS_IN_A_POINT:
        return False
    is_bounded = heaviest * len(weights) <= bound
    return bool(is_bounded or pareto_smooth(log_weights.ravel())[1] <= policy.MOST_PARETO_K)


@lru_cache(maxsize=8)
def _sobol_digits(d: int, count: int) -> Array:
    """The first points (count, d) of one scrambled Sobol sequence, as integers."""
    from scipy.stats import qmc

    return (qmc.Sobol(d, bits=_BITS, rng=0).random(count) * 2**_BITS).astype(np.uint32)


def piloted(search: ModeSearch) -> WeightedPoints:
    """A first sample from the best proposal that can be fitted to what the search has found."""
    density = search.density
    mixture = search.mixture()
    *_, sample = pilots(density, mixture if len(mixture.weights) > 1 else search.heaviest, search.rng)
    if len(density.space) > gaps.MOST_WEIGHTS or not sample.ess or density.declared.concave:
        return sample
    return _without_gaps(sample, search.rng)


def pilots(
    density: Density, start: Mode | StudentMixture, rng: np.random.Generator, defence: float = _DEFENCE
) -> Iterator[WeightedPoints]:
    """Samples from ever better proposals, for as long as that pays.

    `start` is a mixture over modes, or one Gaussian, about which the share `defence` of the points go far out.
    """
    d = len(density.space)
    if isinstance(start, StudentMixture):
        yield (sample := WeightedPoints.drawn(density, start, 2 * FIRST_PILOT, rng))
        if d <= gaps.MOST_WEIGHTS:
            yield from _adapted(sample, rng)
        return
    standard = StudentMixture(np.ones(1), np.zeros((1, d)), np.eye(d)[None], defence)
    whitened = Stretched.whitened(density, start)
    if not whitened.has_a_long_tail():
        yield (sample := WeightedPoints.drawn(whitened, standard, FIRST_PILOT, rng))
        if sample.efficiency > _EFFICIENT or (d > gaps.MOST_WEIGHTS and not _spread(sample) < _HOPELESS_SPREAD):
            return
    yield (sample := WeightedPoints.drawn(whitened.fitted(), standard, 2 * FIRST_PILOT, rng))
    yield from _adapted(sample, rng)


def _spread(sample: WeightedPoints) -> float:
    """The sd of the log weights, judged from their upper half."""
    median, upper = np.quantile(sample.log_weights, [0.5, 0.84], method="lower")
    return float(upper - median) if median > -np.inf else np.inf


def _adapted(sample: WeightedPoints, rng: np.random.Generator) -> Iterator[WeightedPoints]:
    """Fresh samples, each from a proposal that has learned from the last, for as long as they improve."""
    density, anchor = sample.density, sample.proposal
    is_few = len(density.space) <= gaps.MOST_WEIGHTS
    fitted = anchor
    for index in range(_ROUNDS):
        if sample.efficiency > _EFFICIENT or not sample.ess:
            break
        if not is_few:
            proposal = _regressed(sample)
        elif len(anchor.weights) <= _MOST_COMPONENTS:
            fitted = _refitted(fitted, sample, grow=index > 0, rng=rng)
            proposal = fitted.blended(anchor, _ANCHORED)
        else:
            break
        fresh = WeightedPoints.drawn(density, proposal, min(2 * len(sample), _LARGEST_PILOT), rng)
        gain = fresh.efficiency / sample.efficiency
        if gain > 1:
            yield (sample := fresh)
        if gain < _WORTHWHILE_GAIN:
            break


def _without_gaps(sample: WeightedPoints, rng: np.random.Generator) -> WeightedPoints:
    """Weights can show only the gaps that a point has fallen into, so look beyond the heaviest points as well."""
    chosen = np.append(resample_in_any_order(sample.weights, 4 * _BLOCK, rng), np.argsort(-sample.weights)[:_BLOCK])
    visited = np.column_stack([np.concatenate(sample.points), sample.heights.ravel()])[np.unique(chosen)]
    proposal = gaps.filled(sample.density, sample.proposal, visited, rng, draws_afresh=sample.efficiency <= _EFFICIENT)
    return sample if proposal is sample.proposal else WeightedPoints.drawn(sample.density, proposal, len(sample), rng)


def _refitted(mixture: StudentMixture, sample: WeightedPoints, grow: bool, rng: np.random.Generator) -> StudentMixture:
    """By steps of EM on the weighted points, with more components if it may `grow` and they can be fitted."""
    d = mixture.means.shape[1]
    # Truncating the weights keeps a single heavy point from collapsing a component (Ionides 2008).
    weights = np.minimum(sample.weights, len(sample) ** -0.5)
    effective = weights.sum() ** 2 / (weights @ weights)
    points = np.concatenate(sample.points)[resample_in_any_order(weights, len(sample), rng)]
    size = len(mixture.weights)
    room = min(int(effective / (30 + d * (d + 3))), _MOST_COMPONENTS) - size
    if grow and room > 0:
        mixture = mixture.split(points, min(room, size))
    return mixture.refitted(points, effective, iterations=1 if len(mixture.weights) == 1 else 4)


def _regressed(sample: WeightedPoints) -> StudentMixture:
    """Among many weights: a diagonal proposal, moved and scaled by regressing the log weights on each coordinate.

    The weighted moments would be far noisier. A coefficient that is within its noise is left out.
    """
    proposal = sample.proposal
    mean, sd = proposal.means[0], np.diag(proposal.roots[0])
    z = (np.concatenate(sample.points) - mean) / sd
    squares = np.square(z).mean(1)
    typical = np.abs(squares - 1) < 4 * np.sqrt(2 / z.shape[1])  # this leaves out the points of the far tails
    z, log_weights = z[typical], sample.log_weights.ravel()[typical]
    floor = np.median(log_weights) - 4 * _spread(sample)
    if not np.isfinite(floor):
        return proposal
    residuals = np.maximum(log_weights, floor)
    residuals -= residuals.mean()
    # These two Hermite polynomials are orthonormal under the proposal, so each coefficient is a mean.
    coefficients = np.array([residuals @ z, residuals @ (z**2 - 1) / np.sqrt(2)]) / len(z)
    noise = residuals.var() / len(z)
    slope, curvature = coefficients * (1 - 2 * noise / (coefficients**2 + 1e-300)).clip(0)
    variance = 1 / (1 - np.sqrt(2) * curvature).clip(0.5, 1.5)
    moved = mean + sd * variance * slope
    return replace(proposal, means=moved[None], roots=np.diag(sd * np.sqrt(variance))[None])
