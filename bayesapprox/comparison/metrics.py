"""Distances from the reference to a fit, each with its uncertainty.

Every metric is a norm of the gap between two profiles, and a profile is linear in the distribution. So one estimator
serves all. The reference's noise biases a norm upward. Choosing the signs from some replicates and measuring along them
on another biases it downward. The estimate is midway, and the distance between the two is part of its error.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesapprox.comparison.reference import Reference
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.predictive import Mixture, Predictive
from bayesapprox.models.inputs import Rows
from bayesapprox.models.supports import Classes, Counts
from bayesapprox.numerics.arrays import Array

#: Each metric's default tolerance.
TOLERANCES = {"mean-tv": 0.01, "max-tv": 0.01, "log-ratio": 0.1, "weights": 0.1}


def _cells(count: int) -> tuple[Array, Array]:
    """The widths and middles of cells of probability, finer in the tails."""
    edges = (1 - np.cos(np.linspace(0, np.pi, count + 1))) / 2
    return np.diff(edges), (edges[1:] + edges[:-1]) / 2


_WIDTHS, _MIDDLES = _cells(96)


@dataclass(frozen=True, eq=False)
class Measurement:
    error: float
    se: float
    each: Array  # the distance at each input, or for each weight
    floor: float = 0.0  # the part of `se` that a better reference would not remove


class Ruler(ABC):
    """Profiles are (features, places), where a place is an input or a weight."""

    def __init__(self, reference: Reference) -> None:
        self.reference = reference

    @abstractmethod
    def profile(self, fit: Approximation) -> Array: ...

    @abstractmethod
    def signs(self, gap: Array) -> Array:
        """The coefficients s that make Σ s · gap, over features, the distance at each place."""

    def gaps(self, profile: Array) -> Array:
        """From the fit to each replicate: (replicates, features, places)."""
        return self.replicates - profile

    def floor(self, gap: Array) -> Array:
        """The numerical error of the distance at each place."""
        return np.zeros(gap.shape[1])

    @cached_property
    def replicates(self) -> Array:
        return np.array([self.profile(replicate) for replicate in self.reference.replicates])

    def measure(self, fit: Approximation, worst: bool) -> Measurement:
        """The distance averaged over the places, or at the worst of them."""
        gaps = self.gaps(self.profile(fit))
        count, gap = len(gaps), gaps.mean(0)

        def witness(gap: Array) -> Array:
            signs = self.signs(gap)
            each = (signs * gap).sum(0)
            return signs * (np.arange(len(each)) == each.argmax()) if worst else signs / len(each)

        each, floors = (self.signs(gap) * gap).sum(0), self.floor(gap)
        upper = float(each.max() if worst else each.mean())
        floor = float(floors[each.argmax()] if worst else np.linalg.norm(floors) / len(floors))
        if count == 1:
            return Measurement(upper, floor, each, floor)
        others = (count * gap - gaps) / (count - 1)
        witnesses = [witness(rest) for rest in others]
        held_out = np.array([(w * own).sum() for w, own in zip(witnesses, gaps, strict=True)])
        without = np.array([(w * rest).sum() for w, rest in zip(witnesses, others, strict=True)])
        lower = min(max(held_out.mean(), 0.0), upper)
        scatter = max((count - 1) * without.var(), held_out.var(ddof=1) / count)
        scatter *= (count - 1) / max(count - 3, 0.1)  # judged from so few replicates, the error is Student's t
        return Measurement(
            (upper + lower) / 2, float(np.sqrt(scatter + ((upper - lower) / 3) ** 2 + floor**2)), each, floor
        )


class ClassDistance(Ruler):
    """Total variation between class probabilities."""

    def __init__(self, reference: Reference, rows: Rows) -> None:
        super().__init__(reference)
        self.rows = rows

    def as_log_ratio(self) -> "LogRatio":
        """Over the same replicates, which are the costly part."""
        other = LogRatio(self.reference, self.rows)
        other.replicates = self.replicates
        return other

    def profile(self, fit: Approximation) -> Array:
        return Predictive(fit, self.rows).probabilities.T

    def signs(self, gap: Array) -> Array:
        return 1.0 * (gap > 0)


class LogRatio(ClassDistance):
    """The largest |log p / p_ref| over the classes."""

    def gaps(self, profile: Array) -> Array:
        pooled = np.maximum(self.replicates.mean(0), 1e-300)
        return np.log(pooled) - np.log(np.maximum(profile, 1e-300)) + self.replicates / pooled - 1

    def signs(self, gap: Array) -> Array:
        return np.sign(gap) * (np.arange(len(gap))[:, None] == np.abs(gap).argmax(0))


class DensityDistance(ClassDistance):
    """Total variation between densities, as the mean under the reference of (1 − p/p_ref)₊.

    That lies between 0 and 1, so a rule on the reference's own quantiles copes with any tails, gaps or scale.
    """

    @cached_property
    def _y(self) -> Array:
        """The reference's quantiles, read alternately off two samples so that `floor` sees their noise."""

        def read(mixture: Mixture, _: slice) -> Array:
            halves = [mixture.sampled_quantiles(_MIDDLES[half::2], seed=half) for half in (0, 1)]
            return np.stack(halves, axis=1).reshape(len(_MIDDLES), -1)

        return Predictive(self.reference.fit, self.rows).gather(read)

    def _density(self, fit: Approximation) -> Array:
        y = self._y
        return Predictive(fit, self.rows).gather(
            lambda mixture, part: mixture.distribution.mixed_density(y[:, part], mixture.weights)
        )

    @cached_property
    def _densities(self) -> Array:
        return np.array([self._density(replicate) for replicate in self.reference.replicates])

    @cached_property
    def _shares(self) -> Array:
        """The reference's mass that each node stands for. A count that fills its cell has exactly its own."""
        cells, y = _WIDTHS[:, None], self._y
        if not isinstance(self.reference.fit.model.support, Counts):
            return cells
        atoms = self._densities.mean(0)
        return np.where(atoms > cells, atoms / np.array([(y == node).sum(0) for node in y]), cells)

    def _cell_masses(self, density: Array) -> Array:
        return self._shares * np.minimum(density / np.maximum(self._densities.mean(0), 1e-300), 1e6)

    def profile(self, fit: Approximation) -> Array:
        return self._cell_masses(self._density(fit))

    @cached_property
    def replicates(self) -> Array:
        return self._cell_masses(self._densities)

    def floor(self, gap: Array) -> Array:
        shortfall = np.maximum(gap, 0)
        return np.hypot(shortfall[::2].sum(0) - shortfall[1::2].sum(0), 0.003 * shortfall.sum(0))


class WeightDistance(Ruler):
    """Each weight's Wasserstein-1 distance, ∫|F − F_ref|, in the reference's standard deviations."""

    @cached_property
    def _grid(self) -> tuple[Array, Array]:
        fit = self.reference.fit
        sd = np.sqrt(np.diag(fit.cov))
        spread = np.diff(fit.quantiles(np.array([0.16, 0.84])), axis=0)[0] / 2
        return fit.quantiles(_cells(400)[1]), np.where(np.isfinite(sd), sd, spread)

    def profile(self, fit: Approximation) -> Array:
        """∫F over each cell of the grid, and the areas in the two tails."""
        (points, weights), (grid, sd) = fit.nodes, self._grid
        features, middle = np.empty((len(grid) + 1, len(sd))), grid[len(grid) // 2]
        for j, (values, edges) in enumerate(zip((points - middle).T, (grid - middle).T, strict=True)):
            cell = np.searchsorted(edges, values)
            mass, moment = (np.cumsum(np.bincount(cell, part, len(edges) + 1)) for part in (weights, weights * values))
            area = edges * mass[:-1] - moment[:-1]  # E (edge − w)₊
            features[:, j] = [area[0], *np.diff(area), area[-1] + moment[-1] - edges[-1]]
        return features / np.maximum(sd, 1e-300)

    @cached_property
    def _sd_errors(self) -> Array:
        """By what fraction each replicate would change each sd, (replicates, d)."""
        fits, mean = self.reference.replicates, self.reference.fit.mean
        variances = np.array([np.diag(fit.cov) + (fit.mean - mean) ** 2 for fit in fits])
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(variances / variances.mean(0) - 1) / 2

    def gaps(self, profile: Array) -> Array:
        gaps = self.replicates - profile
        return gaps - gaps.mean(0) * self._sd_errors[:, None]

    def signs(self, gap: Array) -> Array:
        return np.sign(gap)

    def floor(self, gap: Array) -> Array:
        """Where the gap changes sign inside a cell, as it does at a point estimate, part of it cancels."""
        return (np.abs(gap[1:] - gap[:-1]) * (gap[1:] * gap[:-1] < 0)).max(0) / 2


def ruler(metric: str, reference: Reference, rows: Rows | None) -> Ruler:
    if metric == "weights" or rows is None:
        return WeightDistance(reference)
    if metric == "log-ratio":
        return LogRatio(reference, rows)
    return (ClassDistance if isinstance(reference.fit.model.support, Classes) else DensityDistance)(reference, rows)
