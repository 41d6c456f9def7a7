"""Which weights share a term of the log density, found from its gradient alone; and a cheap way to its Hessian.

Moving weight j leaves the gradient along i unchanged unless the two share a term. So many weights can be moved at once:
first to find the pattern, and later to measure every entry of the Hessian with a few gradients (Curtis, Powell and
Reid 1974).
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, eye_array

from bayesapprox.core.density import Density
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.sparse import Pattern

#: A relative change of a gradient that rounding alone may cause.
_ROUNDING = 1e-11
#: A weight whose gradient changes in more than this share of the grouped moves has too many neighbours to tell apart.
_AMBIGUOUS = 0.25
#: The numbers in one batch of points.
BATCH = 2**19


def neighbours(density: Density, point: Array, steps: Array, rng: np.random.Generator) -> csr_array:
    """The symmetric pattern (d, d) of the Hessian off its diagonal, near `point`. It may hold a few entries too many.

    The weights are laid out on a square, and moved a row, a column or a diagonal at a time. A weight with few
    neighbours finds them where the lines that changed its gradient cross, so about 3√d gradients serve for all of
    those. A weight with many neighbours is moved by itself.
    """
    d = len(point)
    (here,) = density.gradients(point[None])

    def changed_by(moves: list[Array]) -> Array:
        """For each set of weights, which elements of the gradient change when it moves: (sets, d)."""
        found = np.empty((len(moves), d), bool)
        for part in blocks(len(moves), d, BATCH):
            points = np.tile(point, (part.stop - part.start, 1))
            for row, moved in zip(points, moves[part], strict=True):
                row[moved] += steps[moved]
            found[part] = ~(np.abs(density.gradients(points) - here) <= _ROUNDING * np.abs(here))
        return found

    known = csr_array((d, d), dtype=bool)
    left = rng.permutation(d)
    while len(left):
        side = math.isqrt(len(left) - 1) + 1
        alone = np.ones(len(left), bool)
        if len(left) > 6 * side:
            row, column = np.divmod(np.arange(len(left)), side)
            lines = [left[line == k] for line in (row, column, (row + column) % side) for k in range(side)]
            changed = changed_by(lines)[:, left].reshape(3, side, len(left))
            share = changed.mean((0, 1))
            if share.max() <= _AMBIGUOUS:
                first, second = left[_crossings(changed)]
                known += _as_pattern(first, second, d)
                break
            alone = share >= 0.8 * share.max()
        moved, affected = np.nonzero(changed_by(list(left[alone, None])))
        known += _as_pattern(left[alone][moved], affected, d)
        left = left[~alone]
    return known


def _crossings(changed: Array) -> Array:
    """The pairs (2, count) of places on the square for which each changed along all three of the other's lines."""
    _, side, count = changed.shape
    owner, row = np.nonzero(changed[0].T)
    which, column = np.nonzero(changed[1].T[owner])
    owner, row = owner[which], row[which]
    other = row * side + column
    possible = changed[2, (row + column) % side, owner] & (other < count)
    owner, other = owner[possible], other[possible]
    row, column = np.divmod(owner, side)
    mutual = changed[0, row, other] & changed[1, column, other] & changed[2, (row + column) % side, other]
    return np.array([owner[mutual], other[mutual]])


def _as_pattern(rows: Array, columns: Array, d: int) -> csr_array:
    apart = rows != columns
    one_way = csr_array((np.ones(apart.sum(), bool), (rows[apart], columns[apart])), shape=(d, d))
    return one_way + one_way.T


def dense_rows(graph: csr_array) -> Array:
    """The weights that are cheaper to move by themselves, such as coefficients or the smaller of two crossed groupings.

    A Hessian costs a gradient for each of those, and one for each colour of the rest. The colours are guessed from the
    weight with the most neighbours left: they are at least as many as those, and more if those have others.
    """
    degrees = np.diff(graph.indptr).astype(float)
    taken: list[int] = []
    least_cost, best_count = np.inf, 0
    while len(taken) < min(least_cost + 1, len(degrees)):
        busiest = int(degrees.argmax())
        around = graph.indices[graph.indptr[busiest] : graph.indptr[busiest + 1]]
        colours = max(degrees[busiest], min(degrees[around].clip(0).sum() / 2, len(degrees) - len(taken) - 1))
        if len(taken) + colours <= least_cost:
            least_cost, best_count = len(taken) + colours, len(taken)
        taken.append(busiest)
        degrees[around] -= 1
        degrees[busiest] = -np.inf
    return np.array(taken[:best_count], int)


@dataclass(frozen=True, eq=False)
class Colouring:
    """No two weights of one colour have a neighbour in common, so one gradient gives the columns of them all."""

    pattern: Pattern
    colours: Array  # (q,)
    #: The entries on and above the diagonal, and their slots in `pattern`.
    rows: Array
    columns: Array
    slots: Array

    @classmethod
    def of(cls, graph: csr_array) -> "Colouring":
        q = graph.shape[0]
        with_diagonal = graph + eye_array(q, dtype=bool, format="csr")
        colours = np.zeros(q, int)
        if graph.nnz:
            near = with_diagonal @ with_diagonal
            colours[:] = -1
            for j, around in enumerate(np.split(near.indices, near.indptr[1:-1])):
                used = set(colours[around].tolist())
                colours[j] = next(colour for colour in range(q) if colour not in used)
        rows, columns = with_diagonal.nonzero()
        upper = rows <= columns
        rows, columns = rows[upper], columns[upper]
        # Breaking ties at random lets a chain be eliminated in a few stages, and not one link at a time.
        order = np.lexsort((np.random.default_rng(0).random(q), np.diff(graph.indptr)))
        pattern = Pattern(order, rows, columns)
        return cls(pattern, colours, rows, columns, pattern.slots(rows, columns))

    @property
    def count(self) -> int:
        return int(self.colours.max()) + 1

    def entries(self, falls: Array, steps: Array) -> Array:
        """Those at `rows` and `columns`, (k, entries), from the gradient's `falls` (k, colours, q) over `steps` (k,
        q)."""
        return falls[:, self.colours[self.columns], self.rows] / steps[:, self.columns]
