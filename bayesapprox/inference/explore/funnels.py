"""Finding the weights that set the spread of others, and coordinates in which they make no funnel.

Given the scales s, the other weights are taken as Gaussian with the precision P₀ + Σⱼ Aⱼ exp(κⱼ sⱼ). That is exact for
the normal effects of a hierarchy, a random walk or a noise. In a basis that makes every Aⱼ diagonal, each coordinate
is then measured from its conditional mean, in its conditional sd. So an effect is centred as far as its data warrant
(Papaspiliopoulos, Roberts and Sköld 2007). It is only a change of variables: a poor fit costs time and never accuracy.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize

from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.inference.explore.coordinates import POWERS, Centred, Reparameterised
from bayesapprox.inference.optimise import climb
from bayesapprox.inference.optimise.climb import height
from bayesapprox.inference.probes.profile import Profile, Slice, derivatives_along, fit_slice, logarithmic
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.curvature import LowRank

#: κ for the logarithm of an sd, of a variance and of a precision.
_RATES = -2 * POWERS
_MOST_SCALES = 6
_ROUNDING = 1e-6  # a share of a precision that is none
_BULK, _WORTHWHILE = 5.0, 3.0  # nats: how far the bulk falls, and how much less the new coordinates must fall there
_PINNED = 25  # an effect's precision over its prior's, at which centring it begins to repay the dense arithmetic
#: Places in a neck, as logarithms of how far the members' sd has shrunk. Much further in, rounding takes over.
_NECK = np.array([9.0, 12.0])


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """The `scales` (J,) with their `rates` κ, about an `anchor` (d,) at which every conditional sd is 1.

    The columns of `basis` (d, n) span the other weights. Row j of `precisions` and `pulls` (J + 1, n) is what scale j
    adds to each coordinate's precision, and to its precision times its mean. The last row is what no scale changes.
    """

    scales: Array
    rates: Array
    anchor: Array
    basis: Array
    inverse: Array
    precisions: Array
    pulls: Array

    def conditional(self, U: Array) -> tuple[Array, Array, Array]:
        """At the scales of U (k, d): exp(κs) with a last column of ones, and each coordinate's mean and precision."""
        factors = np.ones((len(U), len(self.scales) + 1))
        factors[:, :-1] = np.exp(self.rates * (U[:, self.scales] - self.anchor[self.scales]))
        precision = factors @ self.precisions
        return factors, factors @ self.pulls / precision, precision

    def coordinates(self, U: Array) -> Array:
        return (U - self.anchor) @ self.inverse.T


class Noncentred(Reparameterised):
    """In coordinates that agree with the inner density's where the scales are at their anchor."""

    hierarchy: Hierarchy
    _middle: Array

    def __init__(self, inner: Density, hierarchy: Hierarchy) -> None:
        super().__init__(inner, hierarchy.anchor)
        self._set(hierarchy=hierarchy, _middle=hierarchy.pulls.sum(0))

    @np.errstate(all="ignore")
    def _to_inner(self, U: Array) -> tuple[Array, Array, tuple[Array, ...]]:
        factors, mean, precision = self.hierarchy.conditional(U)
        own, sd = self.hierarchy.coordinates(U), precision**-0.5
        residual = (own - self._middle) * sd
        points = U + (mean + residual - own) @ self.hierarchy.basis.T
        # Where a factor overflows, the density is taken as zero.
        lost = ~np.isfinite(points).all(1)
        points[lost] = self.hierarchy.anchor
        return points, np.where(lost, -np.inf, np.log(sd).sum(1)), (factors, mean, sd, residual)

    @np.errstate(all="ignore")
    def _pulled_back(self, gradients: Array, *parts: Array) -> Array:
        factors, mean, sd, residual = parts
        hierarchy, along = self.hierarchy, gradients @ self.hierarchy.basis
        by_pull, by_precision = along * sd**2, -(along * (mean + residual / 2) + 0.5) * sd**2
        by_factor = by_pull @ hierarchy.pulls.T + by_precision @ hierarchy.precisions.T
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
            points = self.along(index, _NECK, self.init[None])[:, 0]
            heights = self.values(points)
            if heights[1] > heights[0] - 0.03:
                yield Profile(scale, [Slice(w, h, np.empty(0)) for w, h in zip(points, heights, strict=True)], True)


@np.errstate(all="ignore")
def without_funnels(density: Density, rng: np.random.Generator) -> Density:
    """A density without constraints as `Noncentred`, in those scales for which that helps; or else as it is."""
    d = len(density.space)
    most = policy.MANY if density.has_gradient else policy.MODERATE
    if density.declared.concave or density.roughness or density.declared.l1.any() or not 1 < d <= most:
        return density
    if (noncentred := _noncentred(density, rng)) is None:
        return _straightened(density, rng) if density.has_gradient and d <= 2 * policy.MODERATE else density
    # A scale that multiplies its effects bends another's neck, unless it is first written as their spread.
    found = noncentred.hierarchy.scales
    if density.has_gradient and (centred := Centred.of(density, found)) and (both := _noncentred(centred, rng)):
        return both if {*found, *centred.shared} <= {*both.hierarchy.scales} else noncentred
    return noncentred


def _straightened(density: Density, rng: np.random.Generator) -> Density:
    """A non-centred effect that its data pin down makes a curved ridge with its scale. Centring it removes that."""
    centred = Centred.of(density, np.empty(0, int))
    if not centred or not (both := _noncentred(centred, rng)) or not {*centred.shared} <= {*both.hierarchy.scales}:
        return density
    anchor = centred._to_inner(both.init[None])[0][0]
    axes = np.eye(len(anchor))[centred.powers.any(0)]
    # With its scales near zero, an effect has its prior's curvature alone.
    without_data = anchor - 20 * np.bincount(centred.scales, np.sign(centred.powers.sum(1)), len(anchor))
    own, prior = (np.diag(derivatives_along(density, w, 0.0, axes.T)[1]) for w in (anchor, without_data))
    return both if (own > _PINNED * prior).any() else density


def _noncentred(density: Density, rng: np.random.Generator) -> Noncentred | None:
    d, start = len(density.space), density.init
    scales, rates = _scales(density, rng)
    while 0 < len(scales) < d:
        try:
            bulk = _bulk(density, scales, start)
            if not (real := _are_scales(density, scales, rates, bulk)).all():
                scales, rates = scales[real], rates[real]
                continue
            noncentred, bulk = _fitted(density, scales, rates, bulk)
        except (np.linalg.LinAlgError, ValueError):  # the curvature is not finite
            break
        helps = np.array([_helps(noncentred, index, bulk, rng) for index in range(len(scales))])
        if helps.all():
            return noncentred
        scales, rates, start = scales[helps], rates[helps], bulk.w
    return None


def _scales(density: Density, rng: np.random.Generator) -> tuple[Array, Array]:
    """The weights in which the others' curvature is a constant plus exp(κ · weight), and each κ."""
    d, bends = len(density.space), []
    probe = 0.1 * rng.standard_normal(d)
    for part in blocks(d, 12 * d, 2**20):
        axes = np.eye(part.stop - part.start, d, part.start)[:, None, None]
        # Below init, a logit too is a logarithm.
        points = density.init + axes * [[[-5]], [[-4]], [[-3]], [[-2]]] + (1 - axes) * probe * [[-1], [0], [1]]
        values = density.values(points.reshape(-1, d)).reshape(-1, 4, 3)
        bends.append(np.c_[np.diff(values @ [-1, 2, -1]), np.abs(values).max((1, 2))])
    first, second, third, size = np.concatenate(bends).T
    measured = np.log([second / first, third / second])
    rates = _RATES[np.abs(measured[0, :, None] - _RATES).argmin(1)]
    steady = np.abs(measured[1] - measured[0]) < 0.08  # over a few steps, a polynomial can pass for an exponential
    found = steady & (np.abs(measured[0] - rates) < 0.08) & (second * rates > 1e-12 * size)
    # The coefficients of a log link pass for precisions too, so those come in only for want of better.
    likely = found & ((rates < 0) | _is_positive(density))
    found = np.flatnonzero(likely if likely.any() else found)
    found = found[np.argsort(-np.abs(second[found]))[:_MOST_SCALES]]
    return found, rates[found]


def _is_positive(density: Density) -> Array:
    """Which coordinates are the logarithms of weights that have one bound."""
    logs = logarithmic(density)
    return logs & ~density.declared.bounds.interval if logs.any() else logs


def _bulk(density: Density, scales: Array, start: Array) -> Slice:
    """The others' Gaussian, with the scales held where they are at `start`."""
    root = 0.1 * np.delete(np.eye(len(start)), scales, axis=1)
    held = LowRank.diagonal(np.linalg.norm(root, axis=1))
    (start,), _ = climb.together(density, start[None], held, 0.0, lambda *_: False)  # to where Newton's method is safe
    return fit_slice(density, start, height(density, start), root)


def _are_scales(density: Density, scales: Array, rates: Array, bulk: Slice) -> Array:
    """Whether the curvature that each one adds is still there once the others have followed it.

    An intercept under a log link multiplies the curvature too, but the others then move so as to undo that.
    """

    def log_determinant(w: Array) -> float:
        return np.linalg.slogdet(derivatives_along(density, w, height(density, w), bulk.root)[1])[1]

    real = _is_positive(density)[scales]
    for index in np.flatnonzero(~real):
        moved = bulk.w + np.eye(len(bulk.w))[scales[index]] / rates[index]
        followed = fit_slice(density, moved, height(density, moved), bulk.root).w
        before, at_once, after = map(log_determinant, (bulk.w, moved, followed))
        real[index] = after - before > (at_once - before) / 2
    return real


def _fitted(density: Density, scales: Array, rates: Array, bulk: Slice) -> tuple[Noncentred, Slice]:
    """Anchored near the top of the scales' marginal density, with the others' Gaussian there."""
    for rounds_left in reversed(range(8)):
        noncentred = Noncentred(density, _hierarchy(density, scales, rates, bulk))

        def place(shift: Array, anchor: Array = bulk.w) -> Array:
            return anchor + np.bincount(scales, shift, len(anchor))

        def depth(shift: Array, noncentred: Density = noncentred, top: float = bulk.height) -> float:
            return min(top - height(noncentred, place(shift)), 1e6)

        options = {"eps": 1e-3, "ftol": 1e-4, "maxiter": 20}
        shift = optimize.minimize(depth, np.zeros(len(scales)), bounds=[(-3, 3)] * len(scales), options=options).x
        if np.abs(shift).max() < 0.3 or not rounds_left:
            break
        start = noncentred._to_inner(place(shift)[None])[0][0]
        bulk = fit_slice(density, start, height(density, start), bulk.root)
    return noncentred, bulk


def _hierarchy(density: Density, scales: Array, rates: Array, bulk: Slice) -> Hierarchy:
    """From the gradient and Hessian at the anchor, and again with each scale's part of them doubled."""
    points = bulk.w + np.vstack([np.zeros(len(bulk.w)), np.eye(len(bulk.w))[scales] * np.log(2) / rates[:, None]])
    found = [derivatives_along(density, w, height(density, w), bulk.root) for w in points]
    gradients, curvatures = (np.asarray_chkfinite(part) for part in zip(*found, strict=True))
    values, vectors = np.linalg.eigh(curvatures[0])
    white = vectors / np.sqrt(np.abs(values).clip(1e-2))
    parts = white.T @ (curvatures[1:] - curvatures[0]) @ white
    axes = _joint_axes(parts)
    precisions = np.array([(axes * (part @ axes)).sum(0) for part in parts])
    precisions[precisions < _ROUNDING] = 0
    pulls = (gradients[1:] - gradients[0]) @ white @ axes * (precisions > 0)
    fixed = 1 - precisions.sum(0)
    fixed_pull = gradients[0] @ white @ axes - pulls.sum(0)
    precisions, pulls = np.vstack([precisions, fixed]), np.vstack([pulls, fixed_pull])
    precisions[-1, fixed < _ROUNDING] = pulls[-1, fixed < _ROUNDING] = 0
    basis, rest = bulk.root @ white @ axes, np.delete(np.arange(len(bulk.w)), scales)
    inverse = np.zeros(basis.T.shape)
    inverse[:, rest] = np.linalg.inv(basis[rest])
    total = precisions.sum(0)
    return Hierarchy(scales, rates, bulk.w, basis, inverse, precisions / total, pulls / total)


def _joint_axes(parts: Array) -> Array:
    """Unit columns (n, n) that make each of `parts` (J, n, n) diagonal, unless its range meets a smaller one's."""
    ranges = [vectors[:, values > _ROUNDING].T for values, vectors in map(np.linalg.eigh, parts)]
    rows = np.empty((0, parts.shape[1]))
    for own in sorted(filter(len, ranges), key=len):
        joined = np.vstack([rows, own])
        if len(joined) <= joined.shape[1] and linalg.svdvals(joined).min() > 1e-3:
            rows = joined
    axes = np.linalg.inv(np.vstack([rows, linalg.null_space(rows).T]))
    return axes / np.linalg.norm(axes, axis=0)


def _helps(noncentred: Noncentred, index: int, bulk: Slice, rng: np.random.Generator) -> bool:
    """Whether, as one scale moves, the new coordinates follow a neck that rises, or follow the bulk much better."""
    centred, neck = noncentred._inner, noncentred.along(index, _NECK, bulk.w[None])[:, 0]
    if np.diff(centred.values(noncentred._to_inner(neck)[0]))[0] > 1:
        return True
    points = bulk.w + rng.standard_normal((8, bulk.root.shape[1])) @ bulk.root.T
    shrinkage = np.append(0, np.outer([-1, 1], 0.1 * 2.0 ** np.arange(6)))
    moved = noncentred.along(index, shrinkage, points).reshape(-1, len(bulk.w))
    new, old = (np.median(each.values(moved).reshape(len(shrinkage), -1), axis=1) for each in (noncentred, centred))
    return bool(((new > new[0] - _BULK) & (new > old + _WORTHWHILE)).any())
