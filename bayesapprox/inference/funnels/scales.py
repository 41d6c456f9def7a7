"""Finding the weights that set the spread of others, and fitting the coordinates of `noncentred` to them."""

from collections.abc import Collection

import numpy as np
from scipy import linalg

from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.inference.funnels.coordinates import POWERS, Centred
from bayesapprox.inference.funnels.noncentred import NECK, Hierarchy, Noncentred
from bayesapprox.inference.optimise import climb
from bayesapprox.inference.optimise.climb import height
from bayesapprox.inference.probes.profile import Slice, derivatives_along, fit_slice, logarithmic
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.curvature import LowRank
from bayesapprox.numerics.lbfgs import ascend

#: κ for the logarithm of an sd, of a variance and of a precision.
_RATES = -2 * POWERS
_MOST_SCALES = 6
#: A share of a precision that counts as none.
_ROUNDING = 1e-6
#: In nats: how far the density may fall within the bulk, and how much less the new coordinates must fall there.
_BULK, _WORTHWHILE = 5.0, 3.0
#: The moves of a weight at which the others' curvature is measured. Below init, a logit too acts as a logarithm.
_PROBED_MOVES = np.array([-5.0, -4.0, -3.0, -2.0])
#: How far a measured rate may be from one of `_RATES`, and from the next one that is measured.
_SAME_RATE = 0.08
#: The anchor is moved at most so many times, by at most so much in each scale, until a move is as small as the last.
_MOST_MOVES, _LONGEST_MOVE, _SMALL_MOVE = 8, 3.0, 0.3
#: The climb to the next anchor: the step of its differences, its most iterations, and the slope at which it ends.
_STEP, _MOST_ITERATIONS, _LEAST_SLOPE = 1e-3, 20, 0.05


@np.errstate(all="ignore")
def without_funnels(density: Density, rng: np.random.Generator) -> Density:
    """A density without constraints as `Noncentred`, in those scales for which that helps; or else as it is."""
    d = len(density.space)
    most = policy.MANY if density.has_gradient else policy.MODERATE
    if density.declared.concave or density.roughness or density.declared.l1.any() or not 1 < d <= most:
        return density
    as_written = _noncentred(density, rng)
    if not density.has_gradient or not (as_written or d <= 2 * policy.MODERATE):
        return as_written or density

    # A scale that multiplies its effects makes a curved ridge where their data pin them down, and it distorts another
    # scale's neck. Writing it as their spread cures both.
    found = as_written.hierarchy.scales if as_written else np.empty(0, int)
    centred = Centred.of(density, found)
    if not centred:
        return as_written or density
    # Centring can be worthwhile even where the funnel that it makes is too mild to matter.
    both = _noncentred(centred, rng, needed=() if as_written else centred.shared)
    if not both or not {*found, *centred.shared} <= {*both.hierarchy.scales}:
        return as_written or density
    return both if as_written or both.hierarchy.pins_an_effect(centred.scales) else density


def _noncentred(density: Density, rng: np.random.Generator, needed: Collection[int] = ()) -> Noncentred | None:
    """Weights that prove to be no scales are dropped in turn, and so are scales that neither help nor are `needed`."""
    start = density.init
    scales, rates = _scales(density, rng)
    while 0 < len(scales) < len(start):
        try:
            bulk = _bulk(density, scales, start)
            real = _are_scales(density, scales, rates, bulk)
            if not real.all():
                scales, rates = scales[real], rates[real]
                continue
            noncentred, bulk = _fitted(density, scales, rates, bulk)
        except (np.linalg.LinAlgError, ValueError):  # The curvature is not finite.
            break
        helps = np.array([scale in needed or _helps(noncentred, j, bulk, rng) for j, scale in enumerate(scales)])
        if helps.all():
            return noncentred
        scales, rates = scales[helps], rates[helps]
        start = bulk.w
    return None


def _scales(density: Density, rng: np.random.Generator) -> tuple[Array, Array]:
    """The weights in which the others' curvature is a constant plus exp(κ · weight), and each κ."""
    d = len(density.space)
    across = np.outer([-1, 0, 1], 0.1 * rng.standard_normal(d))
    values = np.empty((d, len(_PROBED_MOVES), len(across)))
    for part in blocks(d, values[0].size * d, 2**20):
        axes = np.eye(part.stop - part.start, d, part.start)[:, None, None]
        points = density.init + axes * _PROBED_MOVES[:, None, None] + (1 - axes) * across
        values[part] = density.values(points.reshape(-1, d)).reshape(values[part].shape)

    # The constant drops out of the curvature's changes, which then grow by exp(κ) at each step.
    first, second, third = np.diff(values @ [-1, 2, -1]).T
    rate, next_rate = np.log([second / first, third / second])
    rates = _RATES[np.abs(rate[:, None] - _RATES).argmin(1)]
    # Over one step a polynomial can pass for an exponential, so the next must agree.
    found = (np.abs(rate - rates) < _SAME_RATE) & (np.abs(next_rate - rate) < _SAME_RATE)
    found &= second * rates > 1e-12 * np.abs(values).max((1, 2))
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
    # L-BFGS travels to where Newton's method is safe.
    (start,), _ = climb.together(density, start[None], held, 0.0, lambda *_: False)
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
    for moves_left in reversed(range(_MOST_MOVES)):
        noncentred = Noncentred(density, _hierarchy(density, scales, rates, bulk))
        top = _top_along_scales(noncentred, bulk)
        if np.abs(top - bulk.w).max() < _SMALL_MOVE or not moves_left:
            break
        start = noncentred._to_inner(top[None])[0][0]
        bulk = fit_slice(density, start, height(density, start), bulk.root)
    return noncentred, bulk


def _top_along_scales(noncentred: Noncentred, bulk: Slice) -> Array:
    """With the other coordinates at the anchor, the density is Laplace's approximation of the scales' marginal."""
    axes = np.eye(len(bulk.w))[noncentred.hierarchy.scales]

    steps = _STEP * np.vstack([np.zeros(len(axes)), np.eye(len(axes)), -np.eye(len(axes))])

    def height_and_slopes(move: Array) -> tuple[float, Array]:
        heights = noncentred.values(bulk.w + (move + steps).clip(-_LONGEST_MOVE, _LONGEST_MOVE) @ axes)
        above, below = heights[1:].reshape(2, -1)
        return heights[0], (above - below) / (2 * _STEP)

    move = ascend(height_and_slopes, np.zeros(len(axes)), _MOST_ITERATIONS, _LEAST_SLOPE).x
    return bulk.w + move.clip(-_LONGEST_MOVE, _LONGEST_MOVE) @ axes


def _hierarchy(density: Density, scales: Array, rates: Array, bulk: Slice) -> Hierarchy:
    """From the gradient and Hessian at the anchor, and again with each scale's part of them doubled."""
    d = len(bulk.w)
    points = bulk.w + np.vstack([np.zeros(d), np.eye(d)[scales] * np.log(2) / rates[:, None]])
    found = [derivatives_along(density, w, height(density, w), bulk.root) for w in points]
    gradients, curvatures = (np.asarray_chkfinite(part) for part in zip(*found, strict=True))
    values, vectors = np.linalg.eigh(curvatures[0])
    white = vectors / np.sqrt(np.abs(values).clip(1e-2))
    parts = white.T @ (curvatures[1:] - curvatures[0]) @ white
    axes = _joint_axes(parts)

    precisions = np.array([(axes * (part @ axes)).sum(0) for part in parts])
    precisions[precisions < _ROUNDING] = 0
    weighted_means = (gradients[1:] - gradients[0]) @ white @ axes * (precisions > 0)
    # The last row is what the scales leave of the whole.
    precisions = np.vstack([precisions, 1 - precisions.sum(0)])
    weighted_means = np.vstack([weighted_means, gradients[0] @ white @ axes - weighted_means.sum(0)])
    negligible = precisions < _ROUNDING
    precisions[negligible] = weighted_means[negligible] = 0

    basis = bulk.root @ white @ axes
    rest = np.delete(np.arange(d), scales)
    inverse = np.zeros(basis.T.shape)
    inverse[:, rest] = np.linalg.inv(basis[rest])
    total = precisions.sum(0)
    return Hierarchy(scales, rates, bulk.w, basis, inverse, precisions / total, weighted_means / total)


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
    centred = noncentred._inner
    neck = noncentred.along(index, NECK, bulk.w[None])[:, 0]
    if np.diff(centred.values(noncentred._to_inner(neck)[0]))[0] > 1:
        return True
    points = bulk.w + rng.standard_normal((8, bulk.root.shape[1])) @ bulk.root.T
    shrinkage = np.append(0, np.outer([-1, 1], 0.1 * 2.0 ** np.arange(6)))
    moved = noncentred.along(index, shrinkage, points).reshape(-1, len(bulk.w))
    new, old = (np.median(each.values(moved).reshape(len(shrinkage), -1), axis=1) for each in (noncentred, centred))
    return bool(((new > new[0] - _BULK) & (new > old + _WORTHWHILE)).any())
