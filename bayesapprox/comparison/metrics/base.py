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
from scipy.special import chdtri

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
    """A distance with its standard error."""

    error: float
    se: float
    #: The distance at each input, weight or quantity, without any correction for the reference's noise.
    each: Array
    #: The part of `se` that a better reference would not remove.
    floor: float = 0.0
    #: How large the distance may be at a place whose own error is greater than `se`.
    ceiling: float = 0.0
    #: The `error`, `se` and `ceiling` of each place alone, (3, places).
    by_place: Array | None = None

    def places(self) -> list["Measurement"]:
        assert self.by_place is not None
        return [Measurement(error, se, np.empty(0), 0.0, ceiling) for error, se, ceiling in self.by_place.T.tolist()]


class Distance(ABC):
    """From one reference. Profiles are (features, places), where a place is an input, a weight or a quantity."""

    #: The share of a distance that the replicates' scatter does not show.
    unseen_error = policy.UNSEEN_ERROR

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

    def own_error(self, worst: bool) -> float:
        """How far its noise typically puts the reference from the truth: at its noisiest place, or on average."""
        gaps = self.gaps(self.replicates.mean(0))
        degrees = len(gaps) - 1
        if not degrees:
            return 0.0
        errors = np.sqrt(np.square(self._by_noise_alone(gaps)).mean(0))
        # Each is judged from a few replicates, so the largest of many is this much too large by chance.
        by_chance = np.sqrt(chdtri(degrees, 1 / (len(errors) + 1)) / degrees)
        return float(errors.max() / max(by_chance, 1) if worst else errors.mean())

    def _by_noise_alone(self, gaps: Array) -> Array:
        """Examples (replicates, places) of the distance at which an exact fit would seem to lie."""
        noises = (gaps - gaps.mean(0)) / np.sqrt(len(gaps) - 1)
        return np.array([(self.signs(noise) * noise).sum(0) for noise in noises])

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
        each = (self.signs(gap) * gap).sum(0)
        floors = self.floor(gap)
        upper = each.max() if worst else each.mean()
        floor = float(floors[each.argmax()] if worst else np.linalg.norm(floors) / len(floors))
        no_ceilings = np.zeros(len(each))
        if count == 1:
            return Measurement(float(upper), floor, each, floor, by_place=np.array([each, floors, no_ceilings]))
        # For each replicate and place: the distance without that replicate, and its own gap along the same signs.
        others = (count * gap - gaps) / (count - 1)
        signs = np.array([self.signs(rest) for rest in others])
        without = (signs * others).sum(1)
        held_out = (signs * gaps).sum(1)
        by_place = np.array(
            [*_debiased(each, held_out, without, np.hypot(floors, self.unseen_error * each)), no_ceilings]
        )
        unseen = np.hypot(floor, self.unseen_error * upper)
        if worst:
            places = np.arange(count), without.argmax(1)
            error, se = _debiased(upper, held_out[places], without[places], unseen)
        else:
            error, se = _debiased(upper, held_out.mean(1), without.mean(1), unseen)
        # A distance that noise alone could have given cannot be told from zero, however steady it seems.
        by_noise = self._by_noise_alone(gaps)
        by_noise = by_noise.max(1) if worst else by_noise.mean(1)
        if upper < by_noise.mean() + policy.SURE * by_noise.std(ddof=1):
            se = np.maximum(se, error / 2)
        return Measurement(float(error), float(se), each, floor, by_place=by_place)


def _debiased(upper: Array, held_out: Array, without: Array, floor: Array | float) -> tuple[Array, Array]:
    """The estimate of a distance and its standard error. The replicates lie along the first axis."""
    count = len(held_out)
    lower = np.clip(held_out.mean(0), 0, np.maximum(upper, 0))
    variance = np.maximum((count - 1) * without.var(0), held_out.var(0, ddof=1) / count)
    variance = variance * (count - 1) / max(count - 3, 0.1)  # judged from so few replicates, the error is Student's t
    return (upper + lower) / 2, np.sqrt(variance + ((upper - lower) / 3) ** 2 + floor**2)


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
        most = np.abs([low, median, high]).max()
        return f"it is shifted {way}, by as much as {most:.2g} of the width of the reference's interval"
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
