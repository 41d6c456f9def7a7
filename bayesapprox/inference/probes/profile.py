"""One weight's marginal density, with the others integrated out by Laplace's method (Tierney and Kadane 1986).

Height alone misleads: a funnel's neck is high and holds nothing, and a plateau is low and may hold everything.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import null_space

from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.mode import Mode
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import Dense, LowRank
from bayesapprox.numerics.spectrum import gaussian_log_volume

#: A weight is followed to this many times its size. Much further out, rounding in the user's function takes over.
HORIZON = 1e12
#: Slices more nats than this below the heaviest are outside the posterior's bulk.
BULK = 12.0
_STEP = 0.3  # sds: differences this wide are not upset by noise or small kinks
_NECK = 1e-8  # a neck is followed until it has narrowed by this much, which leaves its weights half of their digits
_MOST_SLICES = 60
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


@np.errstate(all="ignore")
def fit_slice(density: Density, w: Array, height: float, root: Array) -> Slice:
    """By Newton's method. Each Hessian is taken in the coordinates that the last one whitened, so none is
    ill-conditioned, however narrow the slice."""
    for iteration in range(10 if root.size else 0):
        gradient, A = derivatives_along(density, w, height, root)
        if not np.isfinite(A).all():  # a wall, beside which the last shape is the best guess
            break
        values, vectors = np.linalg.eigh(A)
        size = np.sqrt(np.abs(values).clip(1e-2, 1e4))
        root = root @ (vectors / size)
        step = gradient @ vectors / size
        trials = w + np.outer([1, 0.3, 0.05], root @ step)
        heights = density.values(trials)
        if heights.max() < height + 0.3 and step @ step > _OVERSHOOT:
            trials = w + np.outer(0.05 * 0.4 ** np.arange(1, 7), root @ step)
            heights = density.values(trials)
        if (gain := heights.max() - height) > 0:
            w, height = trials[heights.argmax()], heights.max()
        # Along a flat direction the width would grow for ever.
        if gain < 0.3 and size.max() < 5 and (size.min() > 0.2 or iteration >= 4):
            return Slice(w, height, root, flat=size.min() <= 0.2)
        if iteration == 9:
            return Slice(w, height, root, settled=False)
    return Slice(w, height, root)


def derivatives_along(density: Density, w: Array, height: float, root: Array) -> tuple[Array, Array]:
    """The gradient (n,) and −Hessian (n, n) in z at w + root · z, from one batch."""
    n, axes = root.shape[1], _STEP * root.T
    if density.has_gradient:
        ahead, behind = (density.gradients(w + np.vstack([axes, -axes])) @ root).reshape(2, n, n)
        A = (behind - ahead) / (2 * _STEP)
        return np.diag(ahead + behind) / 2, (A + A.T) / 2
    i, j = np.triu_indices(n, 1)
    moves = np.vstack([axes, axes[i] + axes[j]])
    ahead, behind = density.values(w + np.vstack([moves, -moves])).reshape(2, -1)
    falls = 2 * height - ahead - behind
    A = np.diag(falls[:n])
    A[i, j] = A[j, i] = (falls[n:] - falls[i] - falls[j]) / 2
    return (ahead - behind)[:n] / (2 * _STEP), A / _STEP**2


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


@np.errstate(all="ignore")
def trace(
    density: Density, start: Mode, weight: int, side: int, fine: bool = False, row: Array | None = None
) -> Profile:
    """Move `weight` from `start` up (side 1) or down (−1): in long steps as far as the horizon, or else in `fine` ones
    until it has left the bulk.

    Each slice holds row · z fixed, for the whitened weights z. By default that is the weight itself.
    """
    oblique, row = row is not None, start.root[weight] if row is None else row
    normal = row @ start.whitener if oblique else np.eye(len(start.w))[weight]
    sd, tangent, root = np.linalg.norm(row), start.root @ row / (row @ row), start.root @ null_space(row[None])
    axis = tangent if oblique else normal
    root[weight] *= oblique  # or rounding would move it
    here = Slice(start.w, start.height, root)
    slices = [here := here if start.kind == "peak" else fit_slice(density, here.w, here.height, root)]
    longest, horizon = limits(density, start, side)[:, weight]
    step, top = min(sd, 1 if longest < np.inf else sd) / 2 if fine else 3 * sd, _log_marginal(here, weight)
    distance = 0.0
    distances, masses = [distance], [top + np.log(sd)]
    first_width = _narrowest(root)
    while len(slices) < _MOST_SLICES:
        step = min(step, longest)
        guesses = here.w + side * step * np.array([tangent, axis])
        heights = density.values(guesses)
        if heights.max() == -np.inf:
            # A wall ends the mass. A function that merely overflows does not.
            return Profile(weight, slices, _is_rising(masses) and bool(np.isnan(density.evaluate(guesses)).all()))
        there = fit_slice(density, guesses[heights.argmax()], heights.max(), here.root)
        if not there.settled:
            break
        change = _change(here, there, step * side * tangent, weight, fine)
        if fine and change > 2 and len(slices) == 1 and step > sd / 100:  # the first step was only a guess
            step /= 3
            continue
        slices.append(there)
        distance += step
        distances.append(distance)
        marginal = _log_marginal(there, weight)
        masses.append(marginal + np.log(distance))
        top = max(top, marginal)
        if masses[-1] < max(masses) - (BULK if fine else policy.DEPTH):
            break
        if distance > horizon and longest == np.inf:
            # The last steps may have been short, and over those the errors of the slices could pass for a rise.
            steps_back = max(2, int((np.array(distances) > distance / 10).sum()))
            return Profile(weight, slices, _is_rising(masses, steps_back))
        if distance > horizon or _narrowest(there.root) < first_width * _NECK:
            return Profile(weight, slices, _is_rising(masses))
        step *= np.clip(1 / change, 0.5, 2 if fine else 4)
        here, tangent = there, (there.w - here.w) / ((there.w - here.w) @ normal)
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
    far = np.maximum(np.log(HORIZON) + np.maximum(-side * start.w, 0), 10 * sd)
    linear = np.inf * sd, HORIZON * np.maximum(sd, np.abs(start.w))
    return np.where(logarithmic(density), [np.maximum(3, sd), far], linear)


def logarithmic(density: Density) -> Array:
    """Which coordinates of a density without bounds are known to be logarithms or logits of its weights."""
    space = density.declared.space
    return np.zeros(len(density.space), bool) if space.blocks else space.bounds.logarithmic


def _log_marginal(each: Slice, weight: int) -> float:
    return each.height + (gaussian_log_volume(np.delete(each.root, weight, 0)) if each.root.size else 0.0)


def _narrowest(root: Array) -> float:
    return float(np.linalg.svd(root, compute_uv=False).min(initial=np.inf)) if root.size else 1.0


def _is_rising(masses: list[float], steps_back: int = 2) -> bool:
    """Whether each stretch twice as far out holds as much as the last, which is so even for a tail of 1/w."""
    return len(masses) > max(4, steps_back) and masses[-1] > masses[-1 - steps_back] - 0.01


def _change(here: Slice, there: Slice, expected: Array, weight: int, fine: bool) -> float:
    """How much two neighbouring slices differ, where 1 is as much as they should."""
    relative = np.linalg.lstsq(here.root, np.c_[there.root, there.w - here.w - expected])[0]
    stretch = np.log(np.linalg.svd(relative[:, :-1], compute_uv=False)) if relative.size else np.zeros(1)
    if not fine:
        return float(max(-stretch.min(), 0 if there.flat else stretch.max(), 1e-9) / 3)
    drop = abs(_log_marginal(there, weight) - _log_marginal(here, weight))
    return float(max(2 * np.abs(stretch).max(), np.linalg.norm(relative[:, -1]) / 3, drop / 2, 1e-9))
