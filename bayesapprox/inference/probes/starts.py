"""Where another mode may lie: in the prior's bulk, along a line through a known one, or at its mirror image."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import logit

from bayesapprox.core import policy
from bayesapprox.core.capabilities import HasPrior
from bayesapprox.core.density import Density
from bayesapprox.core.mode import Mode
from bayesapprox.core.sharing import shared_work
from bayesapprox.inference.optimise import climb
from bayesapprox.inference.probes.known import KnownMass, log_masses
from bayesapprox.inference.probes.profile import complement, logarithmic
from bayesapprox.numerics import derivatives
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import LowRank
from bayesapprox.numerics.draws import normalise

_DEGREES = 8  # of freedom, of the starts' Student distribution
_AGAINST_A_WALL = 20.0  # nats below the mode
_PAST_A_WALL = 1e4  # times a line's length
_MANY_PEAKS = 6  # on one line: enough that not all may be climbed
_SPARSER = 1.3  # the ratio of one distance to the last, beyond a line's ends


@dataclass(frozen=True, eq=False)
class Region:
    """Where modes are sought: about a `centre`, with a `width` for each weight."""

    centre: Array
    width: Array

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Points (count, d), a few of them far out."""
        spread = np.sqrt(_DEGREES / rng.chisquare(_DEGREES, (count, 1)))
        return self.centre + self.width * spread * rng.standard_normal((count, len(self.centre)))


@shared_work
def wide(density: Density, mode: Mode) -> Region:
    """The prior's bulk; or, along a weight that it leaves free, far around the mode."""
    sd = mode.curvature.sd()
    centre, width = mode.w.copy(), np.max([10 * sd, np.abs(mode.w), logarithmic(density)], axis=0)
    if isinstance(declared := density.declared, HasPrior) and len(sd) <= policy.MODERATE:
        prior = declared.prior().unconstrained()
        with np.errstate(all="ignore"):
            top = climb.quasi_newton(prior, mode.w, rounds=2)
        reach = (sd * derivatives.reach(prior.values, top, np.diag(sd))).max(0)
        held = (reach < 1e6 * width) & (reach > sd / 4)
        centre[held], width[held] = top[held], np.maximum(reach, np.abs(mode.w - top) / 2)[held]
    return Region(centre, width)


def at_random(
    density: Density, known: KnownMass, region: Region, count: int, rng: np.random.Generator, climbs: int
) -> Array:
    """Starts (count, d) in the region, around the known modes, and at their mirror images, after so many `climbs`.

    Each is the first of four tries at which the density is positive.
    """
    parts = known.modes or known.slices
    d = len(density.space)
    candidates = region.sample(4 * count, rng).reshape(count, 4, d)
    chosen = rng.choice(len(parts), count, p=normalise(log_masses(parts))[0])
    for k, tries in enumerate(candidates):
        mode = parts[chosen[k]]
        if k % 4 == 1:
            tries[:] = mode.w + mode.curvature.draw(rng.normal(size=(4, d))) * 10 ** rng.uniform(0.5, 1.7)
        elif k % 8 == 2:  # Many models cannot tell a weight's sign.
            tries[:] = mode.w * (rng.choice([-1, 1, 1], (4, d)) if climbs + k > 32 else -1)
        elif k % 8 == 6:  # Many cannot tell the order of their parts.
            tries[:] = rng.permuted(np.tile(mode.w, (4, 1)), axis=1)
    possible = density.values(np.concatenate(candidates)).reshape(count, 4) > -np.inf
    return candidates[np.arange(count), possible.argmax(1)]


def most_promising_first(density: Density, known: KnownMass, points: Array) -> Array:
    """The highest of `points` (k, d), then the others by how far the density exceeds what is known to be there.

    Those at which it is zero are left out.
    """
    if not len(points):
        return points
    heights = density.values(points)
    # Each part is given the tails of a Student's t, so that mere distance does not decide the order.
    tail = 6 + 3 * points.shape[1]
    explained = [part.height - tail * np.log1p(part.distance(points) ** 2 / (2 * tail)) for part in known.parts]
    excess = np.nan_to_num(heights - np.max(explained, axis=0), nan=-np.inf, neginf=-np.inf)
    order = np.argsort(-excess)
    order = np.append(heights.argmax(), order[order != heights.argmax()])
    return points[order[heights[order] > -np.inf]]


def at_init(density: Density) -> Mode:
    """A start that owes nothing to any mode, as wide as the density is around `init`."""
    init = density.init
    width = np.where(init == 0, 1, np.abs(init))
    if len(init) <= policy.MANY:
        width *= np.clip(2 * derivatives.reach(density.values, init, np.diag(width)).min(0), 1e-6, 1e6)
    return Mode(init, climb.height(density, init), LowRank.diagonal(width), "slice")


@dataclass(frozen=True, eq=False)
class Scan:
    """What the weights' lines through a mode showed."""

    #: The peaks (k, d) that were met, highest first.
    peaks: Array
    #: The weights whose lines had more peaks than could be resolved.
    unresolved: list[int]
    #: The weights along which the density falls less and less steeply, and so may level off.
    flattening: list[int]


def scan_sizes(density: Density) -> tuple[int, int]:
    """The least and the most points on each line of a search's scan."""
    d = len(density.space)
    if not density.batched:
        return 64 if d <= policy.FEW else 32, 2**12
    return 512 if d <= policy.TINY else 128 if d <= policy.FEW else 64, 2**15


@shared_work
def scan(density: Density, mode: Mode, region: Region, least: int, most: int) -> Scan:
    """Each line begins with `least` points, and gets twice as many for as long as that shows more peaks."""
    d = len(mode.w)
    peaks, tops, unresolved, flattening = [], [], [], []
    centres, widths = region.centre, region.width
    for j in range(d):
        levels, heights, count = np.empty(0), np.empty(0), 0
        fresh = (np.arange(least) + 0.382) / least  # off any round number, where a function may be special
        while True:
            places = _places(density, j, centres[j], widths[j], levels := np.append(levels, fresh))
            points = np.where(np.arange(d) == j, places[:, None], mode.w)
            heights, order = np.append(heights, density.values(points[len(heights) :])), np.argsort(levels)
            found = order[_peaks(heights[order])]
            found = found[mode.height - heights[found] <= _deepest_rival(mode.height - heights)]
            # Points too far apart see a peak at about every third one, however many there are.
            if len(found) < 3 or (len(found) <= 1.2 * count and len(found) < len(levels) / 6):
                break
            if 2 * len(levels) > most:
                unresolved.append(j)
                break
            count, fresh = len(found), (levels + 0.5 / len(levels)) % 1
        if _flattens(places[order] - mode.w[j], mode.height - heights[order]):
            flattening.append(j)
        if 1 < d <= policy.MODERATE and len(found) >= _MANY_PEAKS:
            points, heights = _others_following(density, mode, j, points, heights)
            found = order[_peaks(heights[order])]
        further = _further(density, mode, j, centres[j], places[order], heights[order])
        if len(further):
            points = np.vstack([points, np.where(np.arange(d) == j, further[:, None], mode.w)])
            heights, order = np.append(heights, density.values(points[len(heights) :])), np.argsort(points[:, j])
            found = order[_peaks(heights[order])]
        peaks.append(points[found])
        tops.append(heights[found])
    return Scan(np.concatenate(peaks)[np.argsort(-np.concatenate(tops))], unresolved, flattening)


def _deepest_rival(depths: Array) -> float:
    """The depth beyond which a line's peaks are ripples on its far slopes, such as a solver's errors make."""
    finite = depths[depths < np.inf]
    return max(policy.DEPTH, 2 * float(np.median(finite))) if len(finite) else np.inf


def _flattens(offsets: Array, depths: Array) -> bool:
    """Whether the mean slope from the mode falls by a third on the way out. Under log-concavity it never falls.

    The `offsets` from the mode are in ascending order.
    """
    slopes = depths / np.abs(offsets)
    sides = slopes[offsets < 0][::-1], slopes[offsets > 0]
    return any((side < np.maximum.accumulate(side) / 1.5).any() for side in sides)


def _places(density: Density, j: int, centre: float, width: float, levels: Array) -> Array:
    """For `levels` in (0, 1): evenly between a weight's two bounds, or else within six widths of the centre."""
    between = logarithmic(density)[j] and density.declared.bounds.interval[j]
    # Bounds far wider than the weight's own size, such as (0, 1e10), say nothing of where it may be.
    if between and abs(centre) < 10:
        return logit(levels)
    return centre + width * np.sinh(5 * levels - 2.5)


@np.errstate(all="ignore")
def _others_following(density: Density, mode: Mode, j: int, points: Array, heights: Array) -> tuple[Array, Array]:
    """The points and their heights after a Newton step in the weights other than j, with the curvature of the mode.

    With those held still, a scan of a frequency ranks its peaks by how well they suit the mode's amplitude and phase.
    """
    axes, step = (mode.root @ complement(mode.root[j])).T, 0.3
    axes[:, j] = 0
    slopes = np.array([density.values(points + step * axis) - heights for axis in axes]).T / step + step / 2
    moved = points + np.where(np.isfinite(slopes), slopes, 0) @ axes
    reached = density.values(moved)
    return np.where((reached > heights)[:, None], moved, points), np.maximum(reached, heights)


def _further(density: Density, mode: Mode, j: int, centre: float, places: Array, heights: Array) -> Array:
    """Ever sparser places beyond the ends of a line, whose `places` are in order, if its width may have misled.

    They reach as far around the mode as `init` suggests. Mass against a wall of −∞ may go on at another wall, as an
    angle's does, and its width says nothing of how far away that is.
    """
    if logarithmic(density)[j]:
        return np.empty(0)
    walls, half = heights == -np.inf, np.ptp(places) / 2
    against = (heights > mode.height - _AGAINST_A_WALL) & (np.roll(walls, 1) | np.roll(walls, -1))
    reach = max(3 * abs(density.init[j] - centre) / half, _PAST_A_WALL * against.any(), 1)
    distances = half * _SPARSER ** np.arange(1, np.log(reach) / np.log(_SPARSER) + 1)
    return np.concatenate([centre - distances, centre + distances])


@np.errstate(invalid="ignore")
def _peaks(heights: Array) -> Array:
    """The indices of the local maxima, ends included, that stand clear of the valleys on both sides."""
    padded = np.concatenate([[-np.inf], heights, [-np.inf]])
    tops = np.flatnonzero((heights > padded[:-2]) & (heights >= padded[2:]))
    valleys = np.minimum.reduceat(padded, np.append(0, tops + 1))
    return tops[heights[tops] - np.minimum(valleys[:-1], valleys[1:]) > policy.PROMINENCE]


def symmetry(first: Array, second: Array) -> Array | None:
    """The signed permutation matrix that carries one mode nearly onto another, as relabelling does, if there is one."""
    if len(first) > policy.MODERATE:
        return None
    kept, flipped = np.abs(second[:, None] - first), np.abs(second[:, None] + first)
    rows, columns = linear_sum_assignment(np.minimum(kept, flipped))
    matrix = np.zeros(kept.shape)
    matrix[rows, columns] = np.where(kept <= flipped, 1, -1)[rows, columns]
    return matrix if np.linalg.norm(matrix @ first - second) < 0.3 * np.linalg.norm(first - second) else None
