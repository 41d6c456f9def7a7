"""The mode of the field at each of several θ, and Laplace's integral about it.

log P̃(θ) = log P(θ, x̂) + ½ n log 2π − ½ log det H,  where H = −∇ₓ² log P(θ, x̂)
"""

from dataclasses import dataclass

import numpy as np

from bayesapprox.inference.latent.structure import Hessians, Structure
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.records import chosen, joined, rows_of
from bayesapprox.numerics.sparse import Bordered

#: Newton decrements, which are squared distances from the mode in its sds. Steps go on to one of these, and a Hessian
#: from within ten times as much is taken for the mode's own.
_CLOSE, ROUGHLY = 3e-6, 0.02
#: If one step leaves this share of the decrement, the log density is a parabola, whose Hessian is the same everywhere.
_PARABOLA = 1e-9
#: The Hessians that a search may take, without a guide and with one; and the times that a step may be cut.
_MOST_HESSIANS, _MOST_GUIDED, _MOST_CUTS = 40, 12, 20
#: The times that a structure may be revised at one θ.
_MOST_REVISIONS = 5
#: Multiples of the diagonal that are added in turn to a Hessian that is not positive definite.
_DAMPINGS = np.array([1e-6, 1e-3, 0.03, 0.3, 1.5, 5, 30, 1e3, 1e6, 1e12])


@dataclass(frozen=True, eq=False)
class Conditional:
    """k Gaussians N(x̂, H⁻¹). Where no mode was `found`, the row holds the place at which the search ended."""

    points: Array  # (k, d): θ and x̂
    heights: Array  # (k,): the log density there
    curvature: Bordered
    diagonal: Array  # (k, n), of H
    found: Array  # (k,)

    @property
    def log_marginal(self) -> Array:
        """log P̃(θ), (k,): −∞ where the density is zero, and NaN where no mode was found."""
        unknown = np.where(self.heights == -np.inf, -np.inf, np.nan)
        return np.where(self.found, self.heights + self.curvature.log_volume(), unknown)


@np.errstate(all="ignore")
def conditional_modes(
    structure: Structure, starts: Array, guide: Bordered | None = None, roughly: bool = False
) -> Conditional:
    """By Newton's method from `starts` (k, d). A Hessian costs many gradients, so each serves for as long as its steps
    gain enough. `guide` is the curvature at some θ nearby, which serves for the first of them. A mode that is wanted
    only `roughly` takes fewer steps."""
    density, field = structure.smooth, structure.field
    points, close = starts.copy(), ROUGHLY if roughly else _CLOSE
    heights, gradients = density.values_and_gradients(points)
    if guide is not None:
        ascend(structure, guide, points, heights, gradients, close)
    places, finished, order = np.arange(len(points)), [], []
    for hessians_left in reversed(range(_MOST_HESSIANS if guide is None else _MOST_GUIDED)):
        hessians = structure.hessians(points, gradients)
        curvature, definite = _positive_definite(hessians)
        before, first_heights = _decrement(curvature, gradients[:, field]), heights.copy()
        after_one_step = ascend(structure, curvature, points, heights, gradients, close)
        found = definite & np.isfinite(heights) & ((before < 10 * close) | (after_one_step < _PARABOLA * before))
        done = found | ~(heights > first_heights) | (hessians_left == 0)

        # So close to the mode, the last step is taken on trust.
        whitened = np.where(found[:, None], curvature.pullback(gradients[:, field]), 0)
        modes = structure.moved(points, np.nan_to_num(curvature.draw(whitened)))
        tops = heights + np.vecdot(whitened, whitened) / 2
        result = Conditional(modes, tops, curvature, hessians.diagonal, found)
        finished.append(result if done.all() else rows_of(result, done))
        order.append(places[done])
        if done.all():
            break
        places, points, heights, gradients = (each[~done] for each in (places, points, heights, gradients))
    return finished[0] if len(finished) == 1 else rows_of(joined(finished), np.argsort(np.concatenate(order)))


def first_mode(structure: Structure, start: Array) -> tuple[Structure, Conditional]:
    """The mode from one `start` (d,), and the structure with any entries of the Hessian that came to light there."""
    for revisions_left in reversed(range(_MOST_REVISIONS)):
        modes = conditional_modes(structure, start[None])
        start, structure = modes.points[0], structure.rescaled(modes.diagonal[0])
        revised = structure.revised(start, modes.curvature) if revisions_left else structure
        if revised is structure:
            break
        structure = revised
    return structure, modes


def _decrement(curvature: Bordered, gradients: Array) -> Array:
    return np.square(curvature.pullback(gradients)).sum(1)


def _positive_definite(hessians: Hessians) -> tuple[Bordered, Array]:
    """The factors, after Levenberg and Marquardt's damping where it is needed; and where it was not."""
    curvature = hessians.factor()
    definite = usable = np.isfinite(curvature.log_volume())
    size = np.abs(hessians.diagonal)
    size = np.where(size > 0, size, 1)
    hopeless = ~np.isfinite(hessians.diagonal).all(1)
    for damping in _DAMPINGS:
        if (usable | hopeless).all():
            break
        curvature = chosen(usable, curvature, hessians.factor(damping * size))
        usable = np.isfinite(curvature.log_volume())
    return curvature, definite


def ascend(
    structure: Structure, curvature: Bordered, points: Array, heights: Array, gradients: Array, close: float = _CLOSE
) -> Array:
    """Step by one `curvature`, changing the three arrays in place, until a new Hessian would be the cheaper way on.

    The steps' lengths are Barzilai and Borwein's. Returns each decrement after the first step.
    """
    field = structure.field
    whitened = curvature.pullback(gradients[:, field])
    decrement = np.square(whitened).sum(1)
    moving = np.isfinite(heights) & (decrement > close)
    lengths, after_one_step = np.ones(len(points)), decrement
    # Each step must cut the decrement to this share. The more a Hessian costs, the slower the progress may be.
    worthwhile = 1e-3 ** (1 / (structure.cost + 1))
    for count in range(4 + structure.cost):
        if not moving.any():
            break
        direction, trying = curvature.draw(whitened), np.flatnonzero(moving)
        for _ in range(_MOST_CUTS):
            trial = structure.moved(points[trying], lengths[trying, None] * direction[trying])
            values, slopes = structure.smooth.values_and_gradients(trial)
            rose = (values >= heights[trying] - 1e-13 * np.abs(values)) & np.isfinite(slopes).all(1)
            rose &= np.isfinite(values)
            kept = trying[rose]
            points[kept], heights[kept], gradients[kept] = trial[rose], values[rose], slopes[rose]
            trying = trying[~rose]
            if not len(trying):
                break
            lengths[trying] /= 4
        moving[trying] = False

        new = curvature.pullback(gradients[:, field])
        relative_curvature = np.vecdot(whitened, whitened - new) / (lengths * decrement)
        lengths = np.where(relative_curvature > 0.1 / lengths, 1 / relative_curvature, 10 * lengths)
        new_decrement = np.square(new).sum(1)
        moving &= (new_decrement > close) & ((new_decrement < worthwhile * decrement) | (count == 0))
        whitened, decrement = new, new_decrement
        if count == 0:
            after_one_step = decrement
    return after_one_step
