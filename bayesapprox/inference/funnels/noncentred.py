"""Coordinates in which the scales of a hierarchy make no funnel.

Given the scales s, the other weights are taken as Gaussian with the precision P₀ + Σⱼ Aⱼ exp(κⱼ sⱼ). That is exact for
the normal effects of a hierarchy, a random walk or a noise. In a basis that makes every Aⱼ diagonal, each coordinate
is then measured from its conditional mean, in its conditional sd. So an effect is centred as far as its data warrant
(Papaspiliopoulos, Roberts and Sköld 2007). It is only a change of variables: a poor fit costs time and never accuracy.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.inference.funnels.coordinates import Reparameterised
from bayesapprox.inference.probes.profile import Profile, Slice
from bayesapprox.numerics.arrays import Array

#: An effect's precision over its prior's, at which centring it begins to repay the dense arithmetic.
_PINNED = 4
#: Places in a neck, as logarithms of how far the members' sd has shrunk. Much further in, rounding takes over.
NECK = np.array([9.0, 12.0])


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """The `scales` (J,) with their `rates` κ, about an `anchor` (d,) at which every conditional sd is 1.

    The columns of `basis` (d, n) span the other weights. Row j of `precisions` and `weighted_means` (J + 1, n) is what
    scale j adds to each coordinate's precision, and to its precision times its mean. The last row is what no scale
    changes.
    """

    scales: Array
    rates: Array
    anchor: Array
    basis: Array
    inverse: Array
    precisions: Array
    weighted_means: Array

    def conditional(self, U: Array) -> tuple[Array, Array, Array]:
        """At the scales of U (k, d): exp(κs) with a last column of ones, and each coordinate's mean and precision."""
        factors = np.ones((len(U), len(self.scales) + 1))
        factors[:, :-1] = np.exp(self.rates * (U[:, self.scales] - self.anchor[self.scales]))
        precision = factors @ self.precisions
        return factors, factors @ self.weighted_means / precision, precision

    def coordinates(self, U: Array) -> Array:
        return (U - self.anchor) @ self.inverse.T

    def pins_an_effect(self, scales: Array) -> bool:
        """Whether the data outweigh the prior that one of these `scales` gives some coordinate."""
        shares = self.precisions[:-1][np.isin(self.scales, scales)]
        return bool(((shares > 0) & (shares < 1 / _PINNED)).any())


class Noncentred(Reparameterised):
    """In coordinates that agree with the inner density's where the scales are at their anchor."""

    hierarchy: Hierarchy
    _middle: Array

    def __init__(self, inner: Density, hierarchy: Hierarchy) -> None:
        super().__init__(inner, hierarchy.anchor)
        self._set(hierarchy=hierarchy, _middle=hierarchy.weighted_means.sum(0))

    @np.errstate(all="ignore")
    def _to_inner(self, U: Array) -> tuple[Array, Array, tuple[Array, ...]]:
        factors, mean, precision = self.hierarchy.conditional(U)
        own = self.hierarchy.coordinates(U)
        sd = precision**-0.5
        residual = (own - self._middle) * sd
        points = U + (mean + residual - own) @ self.hierarchy.basis.T
        # Where a factor overflows, the density is taken as zero.
        lost = ~np.isfinite(points).all(1)
        points[lost] = self.hierarchy.anchor
        return points, np.where(lost, -np.inf, np.log(sd).sum(1)), (factors, mean, sd, residual)

    @np.errstate(all="ignore")
    def _pulled_back(self, gradients: Array, *parts: Array) -> Array:
        factors, mean, sd, residual = parts
        hierarchy = self.hierarchy
        along = gradients @ hierarchy.basis
        by_weighted_mean = along * sd**2
        by_precision = -(along * (mean + residual / 2) + 0.5) * sd**2
        by_factor = by_weighted_mean @ hierarchy.weighted_means.T + by_precision @ hierarchy.precisions.T
        pulled = gradients + (along * (sd - 1)) @ hierarchy.inverse
        pulled[:, hierarchy.scales] += hierarchy.rates * (factors * by_factor)[:, :-1]
        return pulled

    @np.errstate(all="ignore")
    def _from_inner(self, points: Array) -> Array:
        _, mean, precision = self.hierarchy.conditional(points)
        own = self.hierarchy.coordinates(points)
        return points + (self._middle + (own - mean) * precision**0.5 - own) @ self.hierarchy.basis.T

    def _around(self, inner: Density) -> Density:
        return Noncentred(inner, self.hierarchy)

    def along(self, index: int, shrinkage: Array, points: Array) -> Array:
        """Copies (shrinkages, k, d) of `points`, with one scale moved so that its members' log sd falls that much."""
        moved = np.tile(points, (len(shrinkage), 1, 1))
        moved[..., self.hierarchy.scales[index]] += 2 * shrinkage[:, None] / self.hierarchy.rates[index]
        return moved

    def endless_necks(self) -> Iterator[Profile]:
        """The profiles of the scales whose necks hold as much mass however far in."""
        for index, scale in enumerate(self.hierarchy.scales):
            points = self.along(index, NECK, self.init[None])[:, 0]
            heights = self.values(points)
            if heights[1] > heights[0] - 0.03:
                yield Profile(scale, [Slice(w, h, np.empty(0)) for w, h in zip(points, heights, strict=True)], True)
