"""The latent structure of any density with a gradient, whose Hessian is measured by differences."""

import copy
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from bayesapprox.core.density import Density
from bayesapprox.core.sharing import shared_work
from bayesapprox.inference.latent.sparsity import BATCH, Colouring, dense_rows, neighbours
from bayesapprox.inference.latent.structure import Hessians, Structure
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.sparse import Bordered

#: The step of a difference, in a weight's sd with all the others held fixed.
_STEP = 1e-5
#: Errors of the whitened Hessian: one that differences alone would seldom make, and one that a template may leave.
_MISMATCH, _STALE = 3e-4, 0.02
#: A second grouping has a template if that saves this many gradients in each Hessian.
_WORTH_A_TEMPLATE = 60


class Differenced(Structure):
    """`few` (d,) says which weights belong to a variable of few elements.

    The border holds the smaller of two crossed groupings, each of whose levels would cost a gradient in every Hessian.
    Where they are many, their block with the larger grouping is measured once, as a *template*. At other points it is
    rescaled to match the sums of its rows and columns, which a few gradients give.
    """

    _colouring: Colouring
    #: Among the second grouping's weights, which begin the border. None unless they have a template.
    _crossed: Colouring | None = None
    _template: Array | None = None
    _template_at: Array

    def __init__(self, density: Density, few: Array, rng: np.random.Generator) -> None:
        self.density = self.smooth = density
        self._few, self._rng = few, rng
        self.scales = 1 + np.abs(density.init)
        self.required, self.start = np.zeros(len(few), bool), density.init
        self._set_graph(_pattern_at_init(density))

    def _set_graph(self, graph: csr_array) -> None:
        degrees = np.diff(graph.indptr)
        self._graph = graph
        self.shared = self._few & (degrees >= degrees[dense_rows(graph)].min(initial=len(degrees)))

    def split(self, hyper: Array) -> Self:
        other = copy.copy(self)
        rest = np.setdiff1d(np.arange(len(self.shared)), hyper)
        border = rest[dense_rows(self._among(rest))]
        inner = np.setdiff1d(rest, border)
        crossed, coefficients = border[~self.shared[border]], border[self.shared[border]]
        other.hyper, other.field = hyper, np.concatenate([inner, crossed, coefficients])
        other.coefficients = len(coefficients)
        other._colouring = Colouring.of(self._among(inner))
        other.pattern = other._colouring.pattern
        other._crossed = other._template = None
        if len(crossed) - np.diff(self._among(crossed).indptr).max(initial=0) > _WORTH_A_TEMPLATE:
            other._crossed = Colouring.of(self._among(crossed))
        return other

    def _among(self, weights: Array) -> csr_array:
        return self._graph[weights][:, weights]

    @np.errstate(all="ignore")
    def revised(self, point: Array, curvature: Bordered) -> Self:
        if self.pattern.size == 1:
            return self
        # Along any whitened direction t, the whitened gradient must change by −t.
        t = _STEP * self._rng.standard_normal((1, len(self.field)))
        ahead, behind = self.density.gradients(self.moved(point[None], curvature.draw(np.array([t, -t])))[:, 0])
        error = np.abs(curvature.pullback((ahead - behind)[None, self.field]) / 2 + t).max() / _STEP
        if error < (_STALE if self._crossed else _MISMATCH):
            return self
        other = copy.copy(self)
        if self._crossed and not np.array_equal(point, self._template_at):
            other._measure_template(point)
            return other
        other._set_graph(self._graph + _pattern(self.density, point, self.scales, self._rng))
        return self if other._among(self.field).nnz == self._among(self.field).nnz else other.split(self.hyper)

    @property
    def cost(self) -> int:
        border = self._crossed.count + self.coefficients if self._crossed else len(self.field) - self.pattern.size
        return self._colouring.count + border

    def hessians(self, U: Array, gradients: Array) -> Hessians:
        if not self._crossed:
            return self._measured(U, gradients)
        if self._template is None:
            self._measure_template(U[0])
        return self._from_template(U, gradients, self._crossed)

    def _measure_template(self, point: Array) -> None:
        (cross,) = self._measured(point[None], self.density.gradients(point[None])).cross
        self._template, self._template_at = cross[: len(cross) - self.coefficients], point.copy()

    @np.errstate(all="ignore")
    def _falls(self, U: Array, gradients: Array, border_moves: Array) -> tuple[Array, Array]:
        """The fall (k, moves, n) of the field's gradient as each colour moves, and then each set of the border's
        weights that `border_moves` numbers; and the steps (k, n)."""
        (k, d), field = U.shape, self.field
        x = U[:, field]
        steps = np.maximum(_STEP * self.scales[field], 1e-12 * np.abs(x))
        steps = (x + steps) - x  # the step that rounding leaves
        move_of = np.concatenate([self._colouring.colours, self._colouring.count + border_moves])
        falls = np.empty((move_of.max() + 1, k, len(field)))
        for part in blocks(len(falls), k * d, BATCH):
            moving = move_of == np.arange(part.start, part.stop)[:, None, None]
            there = self.density.gradients(self.moved(U, moving * steps).reshape(-1, d))
            falls[part] = (gradients - there.reshape(-1, k, d))[..., field]
        return falls.swapaxes(0, 1), steps

    def _inner(self, falls: Array, steps: Array) -> Array:
        inner = np.zeros((len(falls), len(self.pattern)))
        inner[:, self._colouring.slots] = self._colouring.entries(falls, steps)
        return inner

    @np.errstate(all="ignore")
    def _measured(self, U: Array, gradients: Array) -> Hessians:
        q = self.pattern.size
        falls, steps = self._falls(U, gradients, np.arange(len(self.field) - q))
        border = falls[:, self._colouring.count :] / steps[:, q:, None]
        corner = (border[..., q:] + border[..., q:].mT) / 2
        return Hessians(self.pattern, self._inner(falls, steps), border[..., :q], corner)

    @np.errstate(all="ignore")
    def _from_template(self, U: Array, gradients: Array, crossed: Colouring) -> Hessians:
        q, r, first = self.pattern.size, len(crossed.colours), self._colouring.count
        moves = np.concatenate([crossed.colours, crossed.count + np.arange(self.coefficients)])
        falls, steps = self._falls(U, gradients, moves)
        of_inner, of_crossed, of_coefficients = np.split(falls, [first, first + crossed.count], axis=1)

        border = np.zeros((len(U), len(moves), len(self.field)))
        border[:, r:] = of_coefficients / steps[:, q + r :, None]
        border[:, :r, q + r :] = border[:, r:, q : q + r].mT
        entries = crossed.entries(of_crossed[..., q:], steps[:, q:])
        border[:, crossed.rows, q + crossed.columns] = border[:, crossed.columns, q + crossed.rows] = entries
        block = border[:, :r, :q]
        block[:] = self._template
        _match_sums(block, self._colouring.colours, steps[:, :q], of_inner[..., q : q + r])
        _match_sums(block.mT, crossed.colours, steps[:, q : q + r], of_crossed[..., :q])
        corner = (border[..., q:] + border[..., q:].mT) / 2
        return Hessians(self.pattern, self._inner(falls, steps), border[..., :q], corner)


def _pattern(density: Density, point: Array, scales: Array, rng: np.random.Generator) -> csr_array:
    """That at a point nearby with nothing special about it, since products vanish where a factor is zero."""
    for spread in (0.1, 1e-3, 1e-6):
        steps = spread * scales * rng.uniform(0.5, 1, len(point))
        jittered = point + steps * rng.standard_normal(len(point))
        value, gradient = density.values_and_gradients(jittered[None])
        if np.isfinite(value[0]) and np.isfinite(gradient).all():
            break
    return neighbours(density, jittered, steps, rng)


@shared_work
def _pattern_at_init(density: Density) -> csr_array:
    """It is a fact about the model, so the fits and the reference share it. Each confirms it at its own modes."""
    return _pattern(density, density.init, 1 + np.abs(density.init), np.random.default_rng(0))


def _match_sums(block: Array, colours: Array, steps: Array, sums: Array) -> None:
    """Rescale each row of `block` (k, a, b) in place, a colour of its columns at a time, so that its product with the
    `steps` (k, b) of that colour is `sums` (k, colours, a)."""
    moves = steps[..., None] * (colours[:, None] == np.arange(sums.shape[1]))
    expected, sums = block @ moves, sums.mT
    pooled = (expected * sums).sum(1, keepdims=True) / (np.square(expected).sum(1, keepdims=True) + 1e-300)
    # Where a row's entries cancel, their sum says little, and the row is rescaled as the others are on average.
    doubt = 1e-3 * np.square(block) @ np.square(moves) + 1e-300
    factors = (expected * sums + doubt * pooled) / (np.square(expected) + doubt)
    block *= factors if sums.shape[2] == 1 else factors[..., colours]
