"""Distances from the reference to a fit, each with its uncertainty.

Every metric is a norm of the gap between two profiles, and a profile is linear in the distribution. So one estimator
serves all. The reference's noise biases a norm upward. Choosing the signs from some replicates and measuring along them
on another biases it downward. The estimate is midway, and the distance between the two is part of its error.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesapprox.comparison.references.base import Reference
from bayesapprox.core import policy
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.quantities import Quantities
from bayesapprox.models.inputs import Rows
from bayesapprox.numerics.arrays import Array

_SAME_INTERVAL = 0.015  # in widths: quantiles read off draws differ by this much anyway


def cells(count: int) -> tuple[Array, Array]:
    """The widths and middles of cells of probability, finer in the tails."""
    edges = (1 - np.cos(np.linspace(0, np.pi, count + 1))) / 2
    return np.diff(edges), (edges[1:] + edges[:-1]) / 2


@dataclass(frozen=True, eq=False)
class Subject:
    """What is judged: the predictive at `rows`, or the central intervals of `quantities` at `level`."""

    rows: Rows | None = None
    quantities: Quantities | None = None
    level: float = 0.9
    #: What each row, weight or quantity is called.
    places: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Measurement:
    error: float
    se: float
    each: Array  # the distance at each input, or for each weight
    floor: float = 0.0  # the part of `se` that a better reference would not remove
    ceiling: float = 0.0  # how large the distance may be at a place whose own error is greater than `se`


class Distance(ABC):
    """From one reference. Profiles are (features, places), where a place is an input, a weight or a quantity."""

    def __init__(self, reference: Reference, subject: Subject) -> None:
        self.reference, self.subject = reference, subject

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

    @abstractmethod
    def fault(self, fit: Approximation, place: int) -> str:
        """How the fit is wrong at one place, as the end of a sentence."""

    @cached_property
    def replicates(self) -> Array:
        return np.array([self.profile(replicate) for replicate in self.reference.replicates])

    def noise(self) -> float:
        """The largest standard error of any feature of the reference's own profile."""
        gaps = self.gaps(self.profile(self.reference.fit))
        return float(gaps.std(0).max() / np.sqrt(max(len(gaps) - 1, 1)))

    def measure(self, fit: Approximation, worst: bool) -> Measurement:
        """The distance averaged over the places, or at the worst of them."""
        profile = self.profile(fit)
        gaps, parts = self.gaps(profile), fit.parts(policy.REPLICATES)
        if len(parts) == 1:
            return self._estimate(gaps, worst)
        # The fit is a sample too. Each of its parts adds its own noise to a share of the replicates, to first order.
        profiles, step = np.array([self.profile(part) for part in parts]), 1e-4
        noise = np.array([self.gaps(profile + step * move)[0] - gaps[0] for move in profiles - profiles.mean(0)]) / step
        shares = np.array_split(gaps, len(parts)) if len(gaps) >= len(parts) else [gaps] * len(parts)
        measured = self._estimate(np.array([share.mean(0) for share in shares]) + noise, worst)
        return replace(measured, floor=min(measured.se, self._estimate(gaps.mean(0) + noise, worst).se))

    def _estimate(self, gaps: Array, worst: bool) -> Measurement:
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


def or_constant(spread: Array, size: Array) -> Array:
    """What to divide by. A value that is constant up to rounding, as on a correlation's diagonal, has no `spread`."""
    return np.where(spread > 16 * np.spacing(np.abs(size)), spread, 1e-9 * np.abs(size) + 1e-300)


def largest(gap: Array) -> Array:
    """The `signs` of a distance that is the largest gap in any feature."""
    return np.sign(gap) * (np.arange(len(gap))[:, None] == np.abs(gap).argmax(0))


@np.errstate(all="ignore")
def misfit(own: Array, exact: Array) -> str:
    """The chief way in which an interval, given as (low, median, high), differs from the exact one."""
    (low, median, high), width = (own - exact) / (exact[2] - exact[0]), (own[2] - own[0]) / (exact[2] - exact[0])
    skew = (low + high) / 2 - median
    if own[0] == own[2]:
        return "it is too narrow, with no interval at all"
    if np.abs([low, median, high]).max() < _SAME_INTERVAL:
        return "its interval is right, but its shape is not"
    if abs(median) >= max(abs(high - low) / 2, abs(skew)):
        way = "up" if median > 0 else "down"
        return f"it is shifted {way} by {abs(median):.2g} of the width of the reference's interval"
    if abs(high - low) / 2 >= abs(skew):
        return f"its interval is too {'narrow' if width < 1 else 'wide'}, at {width:.3g} times the reference's"
    return f"its interval is skewed: against the median, the ends lie too {'high' if skew > 0 else 'low'}"


@dataclass(frozen=True)
class Metric:
    """A `distance` at each `place`, which is "input", "weight" or "quantity", and its default tolerance."""

    name: str
    description: str
    tolerance: float
    place: str
    distance: Callable[[Reference, Subject], Distance]
    #: Whether the error is the distance at the worst place, and not the mean over them.
    worst: bool = True
    #: Whether it needs y to be a class.
    classes_only: bool = False
