"""Adaptive multiple importance sampling (Cornuet, Marin, Mira and Robert 2012), on fixed quasi-random nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import special

from bayesapprox.core.density import Density
from bayesapprox.core.mode import Mode
from bayesapprox.inference.check.sample import Sample
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import Dense
from bayesapprox.numerics.diagnostics import pareto_smooth
from bayesapprox.numerics.draws import latin_nodes, log_sum_exp, moments, normal_nodes, normalise

#: The points that each Gaussian, and the Student's t about it, contribute at first.
FIRST_POINTS = 256
#: Sobol points are more even than a Latin hypercube up to about this many dimensions.
_MOST_FOR_SOBOL = 32
#: Where the effective sample is this share of the points, the weights hardly vary, whatever the shape of their tail.
_EVEN_SHARE = 0.8
#: The Pareto shape below which weights have a finite variance.
_FINITE_VARIANCE = 0.5


@dataclass(frozen=True, eq=False)
class _Proposal:
    """`count` points of a Student's t with the centre and scale of `gaussian`. With infinite `df` it is that."""

    gaussian: Mode
    df: float
    count: int

    def points(self) -> Array:
        return self.gaussian.w + self.gaussian.curvature.draw(_nodes(len(self.gaussian.w), self.count, self.df))

    def log_density(self, points: Array) -> Array:
        d = len(self.gaussian.w)
        squares = self.gaussian.distance(points) ** 2
        log_volume = self.gaussian.curvature.log_volume()
        if self.df == np.inf:
            return -squares / 2 - log_volume
        half = self.df / 2
        constant = special.gammaln(half + d / 2) - special.gammaln(half) - d / 2 * np.log(half)
        return constant - (half + d / 2) * np.log1p(squares / self.df) - log_volume


class ImportanceSampler:
    """Points of a density without bounds, weighted against the mixture of all the proposals that gave them.

    It begins with each of the `gaussians` and a Student's t about it. The first of them is the control.
    """

    def __init__(self, density: Density, gaussians: Sequence[Mode]) -> None:
        self._density = density
        self._gaussians = gaussians
        self._proposals: list[_Proposal] = []
        d = len(density.space)
        # Among more weights, the same tails would put more of the points at the wrong distance.
        self._df = 3 + d / 2
        self._points = np.empty((0, d))
        self._heights = np.empty(0)
        self._add([_Proposal(each, df, FIRST_POINTS) for each in gaussians for df in (np.inf, self._df)])

    def __len__(self) -> int:
        return len(self._points)

    @property
    def effective_size(self) -> float:
        return float(np.nan_to_num(1 / (self._weights @ self._weights)))

    @property
    def gaussian_ratios(self) -> Array:
        """log(density / the first Gaussian) at that Gaussian's own points."""
        return self._heights[:FIRST_POINTS] - self._proposals[0].log_density(self._points[:FIRST_POINTS])

    def extend(self) -> None:
        """Double the points. A single proposal first moves to the weighted points' mean and covariance."""
        gaussians = self._gaussians if len(self._gaussians) > 1 else [self._matched()]
        count = 2 ** int(np.log2(len(self) / len(gaussians)))
        self._add([_Proposal(each, self._df, count) for each in gaussians])

    def sample(self, watched: Callable[[Array], Array]) -> Sample:
        """Of `watched`, which turns points (k, d) into quantities (k, m)."""
        control_weights = normalise(self._proposals[0].log_density(self._points) - self._log_proposal)[0]
        values = watched(self._points)
        return Sample(values, self._weights, values, control_weights, len(self), np.arange(values.shape[1]))

    def _add(self, proposals: list[_Proposal]) -> None:
        points = np.vstack([proposal.points() for proposal in proposals])
        self._heights = np.append(self._heights, self._density.values(points))
        self._points = np.vstack([self._points, points])
        self._proposals += proposals
        terms = [np.log(each.count) + each.log_density(self._points) for each in self._proposals]
        self._log_proposal = log_sum_exp(np.array(terms), axis=0)
        self._weights, self.pareto_k = smoothed_weights(self._heights - self._log_proposal)

    def _matched(self) -> Mode:
        """The Gaussian with the points' moments, drawn towards the last proposal as far as they are few."""
        last = self._proposals[-1].gaussian
        d = len(last.w)
        mean, covariance = moments((self._points - last.w) @ last.whitener.T, self._weights)
        trust = self.effective_size / (self.effective_size + 2 * d)
        root = last.root @ np.linalg.cholesky(trust * covariance + (1 - trust) * np.eye(d))
        return Mode(last.w + last.root @ mean, last.height, Dense(root), "slice")


def smoothed_weights(log_ratios: Array) -> tuple[Array, float]:
    """Pareto-smoothed weights and their shape k. k ignores their scale, so it is held to ½ where they hardly vary."""
    weights, k = pareto_smooth(log_ratios)
    even = 1 / (weights @ weights) > _EVEN_SHARE * len(weights)
    return weights, min(k, _FINITE_VARIANCE) if even else k


@lru_cache(maxsize=16)
def _nodes(d: int, count: int, df: float) -> Array:
    """Points (count, d) of a standard Student's t. They are fixed, so that a check does not change with the seed."""
    if d < _MOST_FOR_SOBOL:
        z = normal_nodes(d + 1, count)
    else:
        z = latin_nodes(d + 1, count, np.random.default_rng(count + (df < np.inf)))
    if df == np.inf:
        return z[:, 1:]
    return z[:, 1:] * np.sqrt(df / special.chdtri(df, special.ndtr(z[:, :1])))
