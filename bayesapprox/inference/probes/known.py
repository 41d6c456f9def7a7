"""The mass that a search has found so far, as a value that the probes read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesapprox.core import policy
from bayesapprox.core.mode import Mode
from bayesapprox.inference.probes.profile import Profile
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.draws import log_sum_exp, normalise
from bayesapprox.numerics.mixture import StudentMixture

#: In nats: no place that is `policy.ON_A_SLOPE` is further below its mode than this.
_DEEPEST_ON_A_SLOPE = (1 + policy.SLOPE_MISFIT) * policy.ON_A_SLOPE**2 / 2


@dataclass(frozen=True, eq=False)
class KnownMass:
    """Of a density without bounds. Each of its `parts` is a Gaussian that stands for some of the mass."""

    modes: tuple[Mode, ...] = ()
    #: Gaussians along a profile, which stand for mass that is far from every mode.
    slices: tuple[Mode, ...] = ()
    #: Modes that hold next to no mass. They are kept so that later climbs can stop at them.
    minor: tuple[Mode, ...] = ()
    #: The profiles that run up the neck of a funnel.
    necks: tuple[Profile, ...] = ()
    #: The profiles that never fall off, up which a climb would go on for ever.
    endless: tuple[Profile, ...] = ()

    @property
    def parts(self) -> tuple[Mode, ...]:
        return self.modes + self.slices

    @cached_property
    def shares(self) -> Array:
        """Each mode's share of the mass that the modes hold, by Laplace's approximation."""
        return normalise(log_masses(self.modes))[0]

    @cached_property
    def heaviest(self) -> Mode:
        return max(self.parts, key=lambda part: part.log_mass)

    @cached_property
    def log_total(self) -> float:
        """A rough log of the density's integral."""
        return float(log_sum_exp(log_masses(self.parts)))

    @property
    def heavy(self) -> list[Mode]:
        """The modes that matter, heaviest first."""
        least = self.log_total + np.log(policy.HEAVY_SHARE)
        return sorted((mode for mode in self.modes if mode.log_mass > least), key=lambda mode: -mode.log_mass)

    def mixture(self, slices: bool = True) -> StudentMixture:
        """One heavy-tailed component a mode or slice. A light one gets more than its estimated share."""
        parts = self.parts if slices else self.modes
        shares = normalise(log_masses(parts))[0]
        kept = [part for part, share in zip(parts, shares, strict=True) if share > 1e-10]
        shares = shares[shares > 1e-10]
        weights = 0.9 * shares + 0.1 * normalise(0.25 * np.log(shares))[0]
        return StudentMixture(weights, np.array([part.w for part in kept]), np.array([part.root for part in kept]))

    def with_mode(self, mode: Mode) -> "KnownMass":
        """If the modes are then too many, and the lightest is of no account, it becomes minor."""
        more = replace(self, modes=(*self.modes, mode))
        if len(more.modes) <= policy.MOST_MODES or more.shares.min() >= policy.HEAVY_SHARE / 10:
            return more
        lightest = more.modes[more.shares.argmin()]
        others = tuple(each for each in more.modes if each is not lightest)
        return replace(self, modes=others, minor=(*self.minor, lightest))

    def distances(self, w: Array) -> Array:
        """Of one point from each mode, in that mode's sds. Without any mode, it is one infinity."""
        return np.array([float(mode.distance(w)) for mode in self.modes] or [np.inf])

    def new_among(self, points: Array) -> Array:
        """Those of `points` (k, d) that are not beside a mode."""
        far = [mode.distance(points) > policy.BESIDE_A_MODE for mode in self.modes + self.minor]
        return points[np.all(far, axis=0)] if far else points

    def explains(self, W: Array, heights: Array) -> Array:
        """Which of the points (k, d) are far along an endless profile, or plainly on the slope of the nearest mode."""
        distances = np.full(len(W), np.inf)
        falls = np.zeros(len(W))
        highest = heights.max(initial=-np.inf)
        for mode in self.modes + self.minor:
            # A distance costs d², and the height alone shows that most of a climb is too far away.
            if highest > mode.height - _DEEPEST_ON_A_SLOPE:
                own = mode.distance(W)
                own_falls = mode.height - heights
                nearer = (own < distances) & (own_falls < _DEEPEST_ON_A_SLOPE)
                distances = np.where(nearer, own, distances)
                falls = np.where(nearer, own_falls, falls)
        gaussian_falls = distances**2 / 2
        fits = np.abs(falls - gaussian_falls) < policy.SLOPE_MISFIT * gaussian_falls
        explained = (distances < policy.AT_A_MODE) | (fits & (distances <= policy.ON_A_SLOPE))
        for profile in self.endless:
            places = profile.places
            explained |= (W[:, profile.weight] - places[len(places) // 3]) * np.sign(places[-1] - places[0]) > 0
        return explained


def log_masses(parts: Sequence[Mode]) -> Array:
    return np.array([part.log_mass for part in parts])
