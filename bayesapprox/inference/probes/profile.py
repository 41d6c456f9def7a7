"""One weight's marginal density, with the others integrated out by Laplace's method (Tierney and Kadane 1986).

Height alone misleads: a funnel's neck is high and holds nothing, and a plateau is low and may hold everything.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.mode import Mode
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import Dense, LowRank
from bayesapprox.numerics.spectrum import gaussian_log_volume

_STEP = 0.3  # sds: differences this wide are not upset by noise or small kinks
_NECK = 1e-8  # a neck is followed until it has narrowed by this much, which leaves its weights half of their digits
_MOST_SLICES, _MOST_NEWTON_STEPS = 60, 10
#: The shares of a Newton step that are tried, and those that are tried if it has overshot.
_SHARES, _SHORT_SHARES = np.array([1, 0.3, 0.05]), 0.05 * 0.4 ** np.arange(1, 7)
#: In nats: a Newton step that gains less than this has reached the top of its slice.
_SETTLED = 0.3
#: A Newton step of more than this squared length, in sds, that gains nothing has overshot. That happens where the log
#: density is almost straight, and much shorter steps are then tried.
_OVERSHOOT = 25.0


@dataclass(frozen=True, eq=False)
class Slice:
    """The top of the density among the points w + root · z, where `root` (d, n) whitens it."""

    w: Array
    height: float
    root: Array
    settled: bool = True
    flat: bool = False  # whether it was still widening when the fit stopped


def fit_slice(density: Density, w: Array, height: float, root: Array) -> Slice:
    """The slice through w (d,) in the directions of `root` (d, n)."""
    return _fit_slices(density, w[None], np.array([height]), root[None])[0]


@np.errstate(all="ignore")
def _fit_slices(density: Density, W: Array, heights: Array, roots: Array) -> list[Slice]:
    """By Newton's method, for k slices in step.

    Each Hessian is taken in the coordinates that the last one whitened, so none is ill-conditioned, however narrow the
    slice.
    """
    W, heights, roots = W.copy(), heights.astype(float), roots.copy()
    flat = np.zeros(len(W), bool)
    active = np.flatnonzero(heights > -np.inf) if roots.size else np.empty(0, int)
    for iteration in range(_MOST_NEWTON_STEPS):
        if not len(active):
            break
        gradients, A = derivatives_along(density, W[active], heights[active], roots[active])
        # Beside a wall, the last shape is the best guess.
        clear = np.isfinite(A).all((1, 2))
        active = active[clear]
        if not len(active):
            break
        values, vectors = np.linalg.eigh(A[clear])
        sizes = np.sqrt(np.abs(values).clip(1e-2, 1e4))
        whitening = vectors / sizes[:, None]
        roots[active] = roots[active] @ whitening
        steps = gradients[clear, None] @ whitening
        moves = (steps @ roots[active].mT)[:, 0]
        tops, reached = _best_of(density, W[active], moves, _SHARES)
        overshot = (reached < heights[active] + _SETTLED) & (np.square(steps).sum((1, 2)) > _OVERSHOOT)
        if overshot.any():
            tops[overshot], reached[overshot] = _best_of(density, W[active[overshot]], moves[overshot], _SHORT_SHARES)
        gains = reached - heights[active]
        W[active[gains > 0]] = tops[gains > 0]
        heights[active[gains > 0]] = reached[gains > 0]
        # Along a flat direction the width would grow for ever.
        widening = sizes.min(1) <= 0.2
        settled = (gains < _SETTLED) & (sizes.max(1) < 5) & (~widening | (iteration >= 4))
        flat[active] = settled & widening
        active = active[~settled]
    unsettled = active.tolist()
    return [Slice(W[i], float(heights[i]), roots[i], i not in unsettled, bool(flat[i])) for i in range(len(W))]


def _best_of(density: Density, W: Array, moves: Array, shares: Array) -> tuple[Array, Array]:
    """The highest points (k, d) among W + share · move, and their heights."""
    return _highest(density, W[:, None] + shares[:, None] * moves[:, None])


def _highest(density: Density, candidates: Array) -> tuple[Array, Array]:
    """The highest point (k, d) of each set of `candidates` (k, m, d), and its height."""
    heights = density.values(candidates.reshape(-1, candidates.shape[2])).reshape(candidates.shape[:2])
    return candidates[np.arange(len(candidates)), heights.argmax(1)], heights.max(1)


def derivatives_along(density: Density, w: Array, height: float | Array, root: Array) -> tuple[Array, Array]:
    """The gradient (..., n) and −Hessian (..., n, n) in z at w + root · z, from one batch. `root` is (..., d, n)."""
    d, n = root.shape[-2:]
    moves = _STEP * root.mT
    if density.has_gradient:
        points = w[..., None, :] + np.stack([moves, -moves])
        ahead, behind = density.gradients(points.reshape(-1, d)).reshape(points.shape) @ root
        A = (behind - ahead) / (2 * _STEP)
        return (ahead + behind).diagonal(axis1=-2, axis2=-1) / 2, (A + A.mT) / 2
    i, j = np.triu_indices(n, 1)
    moves = np.concatenate([moves, moves[..., i, :] + moves[..., j, :]], axis=-2)
    points = w[..., None, :] + np.stack([moves, -moves])
    ahead, behind = density.values(points.reshape(-1, d)).reshape(points.shape[:-1])
    falls = 2 * np.expand_dims(height, -1) - ahead - behind
    A = np.empty((*root.shape[:-2], n, n))
    A[..., range(n), range(n)] = falls[..., :n]
    A[..., i, j] = A[..., j, i] = (falls[..., n:] - falls[..., i] - falls[..., j]) / 2
    return (ahead - behind)[..., :n] / (2 * _STEP), A / _STEP**2


@dataclass(frozen=True, eq=False)
class Profile:
    """Slices at which `weight` is held ever further to one side, the first through the start."""

    weight: int
    slices: list[Slice]
    #: Whether the mass had still not begun to fall off at the last slice.
    endless: bool = False

    @property
    def places(self) -> Array:
        return np.array([each.w[self.weight] for each in self.slices])

    @property
    def is_a_neck(self) -> bool:
        """Whether it narrows and is still climbing at its end. One that narrows and falls may have a peak beyond."""
        first, last = self.slices[0], self.slices[-1]
        return _narrowest(last.root) < _narrowest(first.root) / 2 and last.height > self.slices[-2].height

    @property
    def summits(self) -> Array:
        """The slices (k, d) that are higher than the one before and the one after."""
        points = np.array([each.w for each in self.slices])
        heights = np.array([each.height for each in self.slices])
        rises = heights[1:] > heights[:-1]
        return points[1:-1][rises[:-1] & ~rises[1:]]

    def leads_to(self, w: Array) -> bool:
        """Whether the weight at w lies beyond the middle of the profile."""
        places = self.places
        return bool((w[self.weight] - places[len(places) // 2]) * (places[-1] - places[0]) > 0)

    def parts(self, start: Mode) -> list[Mode]:
        """Gaussians that together stand for the density along the way, each as long as the gap between slices.

        The slices of a `ray` are taken to be as wide as its `start`.
        """
        if len(self.slices) < 2:
            return []
        strides = np.gradient(np.array([each.w for each in self.slices]), axis=0) / 2
        moving = [(each, stride) for each, stride in zip(self.slices, strides, strict=True) if stride[self.weight]]
        if self.slices[0].root.shape[1] == len(start.w) - 1:
            return [Mode(each.w, each.height, Dense(np.c_[stride, each.root]), "slice") for each, stride in moving]
        sd = start.curvature.sd()
        sd = sd * np.exp((start.curvature.log_volume() - LowRank.diagonal(sd).log_volume()) / len(sd))
        lengths = [np.linalg.norm(stride / sd) for _, stride in moving]
        widths = [sd * np.where(np.arange(len(sd)) == self.weight, length, 1) for length in lengths]
        return [Mode(s.w, s.height, LowRank.diagonal(w), "slice") for (s, _), w in zip(moving, widths, strict=True)]


class Way(NamedTuple):
    """A `weight` that is moved up (`side` 1) or down (−1).

    Each slice holds `row` · z fixed, for the whitened weights z. By default that is the weight itself.
    """

    weight: int
    side: int
    row: Array | None = None


@np.errstate(all="ignore")
def trace(density: Density, start: Mode, ways: Sequence[Way], fine: bool = False) -> list[Profile]:
    """The profile of each way from `start`: in long steps as far as the horizon, or else in `fine` ones until it has
    left the bulk. They advance in step, so that each evaluation is one batch for all."""
    walks = [_walk(density, start, way, fine) for way in ways]
    requests = {index: next(walk) for index, walk in enumerate(walks)}
    profiles = {}
    while requests:
        guesses, roots = (np.array(part) for part in zip(*requests.values(), strict=True))
        slices = _fit_slices(density, *_highest(density, guesses), roots)
        for index, fitted in zip(list(requests), slices, strict=True):
            try:
                requests[index] = walks[index].send(fitted)
            except StopIteration as end:
                profiles[index] = end.value
                del requests[index]
    return [profiles[index] for index in range(len(walks))]


def _walk(density: Density, start: Mode, way: Way, fine: bool) -> Generator[tuple[Array, Array], Slice, Profile]:
    """One profile. At each step it yields two guesses (2, d) at the next slice and its root, and is sent that slice."""
    weight, side = way.weight, way.side
    row = start.root[weight] if way.row is None else way.row
    sd = np.linalg.norm(row)
    tangent = start.root @ row / (row @ row)
    root = start.root @ complement(row)
    if way.row is None:
        axis = normal = np.eye(len(start.w))[weight]
        root[weight] = 0  # Otherwise rounding would move it.
    else:
        axis = tangent
        normal = row @ start.whitener
    here = Slice(start.w, start.height, root)
    if start.kind != "peak":
        here = fit_slice(density, here.w, here.height, root)
    slices = [here]
    longest, horizon = limits(density, start, side)[:, weight]
    step = min(sd, 1 if longest < np.inf else sd) / 2 if fine else 3 * sd
    distance = 0.0
    distances = [distance]
    masses = [_log_marginal(here, weight) + np.log(sd)]
    first_width = _narrowest(root)
    while len(slices) < _MOST_SLICES:
        step = min(step, longest)
        guesses = here.w + side * step * np.array([tangent, axis])
        there = yield guesses, here.root
        if there.height == -np.inf:
            # A wall ends the mass. A function that merely overflows does not.
            return Profile(weight, slices, _is_rising(masses) and bool(np.isnan(density.evaluate(guesses)).all()))
        if not there.settled:
            break
        change = partial(_change, here, there, step * side * tangent, weight, fine)
        if fine and len(slices) == 1 and step > sd / 100 and change() > 2:  # The first step was only a guess.
            step /= 3
            continue
        slices.append(there)
        distance += step
        distances.append(distance)
        masses.append(_log_marginal(there, weight) + np.log(distance))
        if masses[-1] < max(masses) - (policy.BULK if fine else policy.DEPTH):
            break
        if distance > horizon and longest == np.inf:
            # The last steps may have been short, and over those the errors of the slices could pass for a rise.
            steps_back = max(2, int((np.array(distances) > distance / 10).sum()))
            return Profile(weight, slices, _is_rising(masses, steps_back))
        if distance > horizon or _narrowest(there.root) < first_width * _NECK:
            return Profile(weight, slices, _is_rising(masses))
        step *= np.clip(1 / change(), 0.5, 2 if fine else 4)
        tangent = (there.w - here.w) / ((there.w - here.w) @ normal)
        here = there
    return Profile(weight, slices)


@np.errstate(all="ignore")
def ray(density: Density, start: Mode, move: Array) -> Profile:
    """As `trace`, along the straight line of `move` (d,). It needs no Hessian, so it serves any number of weights."""
    sd = start.curvature.sd()
    weight = int(np.abs(move / sd).argmax())
    longest, horizon = limits(density, start, int(np.sign(move[weight])))[:, weight]
    distances = [abs(move[weight]) / np.linalg.norm(move / sd)]
    while distances[-1] < horizon:
        distances.append(distances[-1] + min(distances[-1] / 2, longest))
    points = start.w + np.outer([0, *distances], move / abs(move[weight]))
    heights = density.values(points)
    masses = heights[1:] + np.log(distances)
    kept = 1 + np.cumprod(masses > masses[0] - policy.DEPTH).sum()
    slices = [Slice(w, height, np.empty((len(w), 0))) for w, height in zip(points[:kept], heights, strict=False)]
    return Profile(weight, slices, kept == len(points) and _is_rising(masses.tolist()))


def limits(density: Density, start: Mode, side: int) -> Array:
    """For each weight, the longest step to take to one side, and the distance to the horizon: (2, d)."""
    sd = start.curvature.sd()
    far = np.maximum(np.log(policy.HORIZON) + np.maximum(-side * start.w, 0), 10 * sd)
    linear = np.inf * sd, policy.HORIZON * np.maximum(sd, np.abs(start.w))
    return np.where(logarithmic(density), [np.maximum(3, sd), far], linear)


def logarithmic(density: Density) -> Array:
    """Which coordinates of a density without bounds are known to be logarithms or logits of its weights."""
    space = density.declared.space
    return np.zeros(len(density.space), bool) if space.blocks else space.bounds.logarithmic


def complement(vector: Array) -> Array:
    """Orthonormal columns (d, d − 1) at right angles to a `vector` (d,)."""
    return np.linalg.svd(vector[None])[2][1:].T


def _log_marginal(each: Slice, weight: int) -> float:
    return each.height + (gaussian_log_volume(np.delete(each.root, weight, 0)) if each.root.size else 0.0)


def _narrowest(root: Array) -> float:
    return float(np.linalg.svd(root, compute_uv=False).min(initial=np.inf)) if root.size else 1.0


def _is_rising(masses: list[float], steps_back: int = 2) -> bool:
    """Whether each stretch twice as far out holds as much as the last, which is so even for a tail of 1/w."""
    return len(masses) > max(4, steps_back) and masses[-1] > masses[-1 - steps_back] - policy.LEAST_FALL


def _change(here: Slice, there: Slice, expected: Array, weight: int, fine: bool) -> float:
    """How much two neighbouring slices differ, where 1 is as much as they should."""
    relative = np.linalg.lstsq(here.root, np.c_[there.root, there.w - here.w - expected])[0]
    stretch = np.log(np.linalg.svd(relative[:, :-1], compute_uv=False)) if relative.size else np.zeros(1)
    if not fine:
        return float(max(-stretch.min(), 0 if there.flat else stretch.max(), 1e-9) / 3)
    drop = abs(_log_marginal(there, weight) - _log_marginal(here, weight))
    return float(max(2 * np.abs(stretch).max(), np.linalg.norm(relative[:, -1]) / 3, drop / 2, 1e-9))
