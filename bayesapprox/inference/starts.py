"""Where another mode may lie: in the prior's bulk, along a line through a known one, or at its mirror image."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import logit

from bayesapprox.core.capabilities import HasPrior
from bayesapprox.core.density import Density
from bayesapprox.inference import climb
from bayesapprox.inference.mode import Mode
from bayesapprox.inference.profile import logarithmic
from bayesapprox.numerics import derivatives
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import Dense
from bayesapprox.numerics.mixture import StudentMixture

_PROMINENCE = 0.3  # nats by which a peak of a scan must stand above the valley beside it, or it may be noise


def wide(density: Density, mode: Mode) -> StudentMixture:
    """The prior's bulk; or, along a weight that it leaves free, far around the mode."""
    sd = mode.curvature.sd()
    centre, width = mode.w.copy(), np.max([10 * sd, np.abs(mode.w), logarithmic(density)], axis=0)
    if isinstance(declared := density.declared, HasPrior):
        prior = declared.prior().unconstrained()
        with np.errstate(all="ignore"):
            top = climb.quasi_newton(prior, mode.w, rounds=2)
        reach = (sd * derivatives.reach(prior.values, top, np.diag(sd))).max(0)
        held = (reach < 1e6 * width) & (reach > sd / 4)
        centre[held], width[held] = top[held], np.maximum(reach, np.abs(mode.w - top) / 2)[held]
    return StudentMixture.diagonal(centre, width)


def at_init(density: Density) -> Mode:
    """A start that owes nothing to any mode, as wide as the density is around `init`."""
    init = density.init
    unit = np.where(init == 0, 1, np.abs(init))
    reach = derivatives.reach(density.values, init, np.diag(unit)).min(0)
    return Mode(init, climb.height(density, init), Dense(np.diag(unit * np.clip(2 * reach, 1e-6, 1e6))), "slice")


def scan(density: Density, mode: Mode, region: StudentMixture, least: int, most: int) -> tuple[Array, list[int]]:
    """The peaks (k, d) met along each weight's line through the mode, highest first, and the lines that had too many.

    A line begins with `least` points, and gets twice as many for as long as that shows more peaks.
    """
    d, peaks, tops, unresolved = len(mode.w), [], [], []
    centres, widths = region.means[0], np.diag(region.roots[0])
    for j in range(d):
        levels, heights, count = np.empty(0), np.empty(0), 0
        fresh = (np.arange(least) + 0.382) / least  # off any round number, where a function may be special
        while True:
            places = _places(density, j, centres[j], widths[j], levels := np.append(levels, fresh))
            points = np.where(np.arange(d) == j, places[:, None], mode.w)
            heights, order = np.append(heights, density.values(points[len(heights) :])), np.argsort(levels)
            found = order[_peaks(heights[order])]
            # Points too far apart see a peak at about every third one, however many there are.
            if len(found) < 3 or (len(found) <= 1.2 * count and len(found) < len(levels) / 6):
                break
            if 2 * len(levels) > most:
                unresolved.append(j)
                break
            count, fresh = len(found), (levels + 0.5 / len(levels)) % 1
        peaks.append(points[found])
        tops.append(heights[found])
    return np.concatenate(peaks)[np.argsort(-np.concatenate(tops))], unresolved


def _places(density: Density, j: int, centre: float, width: float, levels: Array) -> Array:
    """For `levels` in (0, 1): evenly between a weight's two bounds, or else within six widths of the centre."""
    between = logarithmic(density)[j] and density.declared.bounds.interval[j]
    # Bounds far wider than the weight's own size, such as (0, 1e10), say nothing of where it may be.
    if between and abs(centre) < 10:
        return logit(levels)
    return centre + width * np.sinh(5 * levels - 2.5)


@np.errstate(invalid="ignore")
def _peaks(heights: Array) -> Array:
    """The indices of the local maxima, ends included, that stand clear of the valleys on both sides."""
    padded = np.concatenate([[-np.inf], heights, [-np.inf]])
    tops = np.flatnonzero((heights > padded[:-2]) & (heights >= padded[2:]))
    valleys = np.minimum.reduceat(padded, np.append(0, tops + 1))
    return tops[heights[tops] - np.minimum(valleys[:-1], valleys[1:]) > _PROMINENCE]


def symmetry(first: Array, second: Array) -> Array | None:
    """The signed permutation matrix that carries one mode nearly onto another, as relabelling does, if there is one."""
    kept, flipped = np.abs(second[:, None] - first), np.abs(second[:, None] + first)
    rows, columns = linear_sum_assignment(np.minimum(kept, flipped))
    matrix = np.zeros(kept.shape)
    matrix[rows, columns] = np.where(kept <= flipped, 1, -1)[rows, columns]
    return matrix if np.linalg.norm(matrix @ first - second) < 0.3 * np.linalg.norm(first - second) else None
