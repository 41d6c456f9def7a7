"""Whether a linear model's likelihood rises for ever in some direction, decided by linear programmes."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

from bayesapprox.numerics.arrays import Array, first_few

# With gains of at most 1 a weight, anything less than this is the solver's own error.
_NO_GAIN = 1e-6


class Ascent(NamedTuple):
    names: str  # of the fewest weights found that it takes, beside any intercepts
    complete: bool  # whether it gains on every row

    def separation(self, of: str) -> str:
        kind = "complete" if self.complete else "quasi-complete"
        return f"{of} show {kind} separation, so the likelihood rises for ever along {self.names}"


def endless_ascent(
    gains: Array, names: Sequence[str], free: Array, X: Array, fixed: Array | None = None
) -> Ascent | None:
    """Look for v with gains·v ≥ 0 on every row and > 0 on some, and fixed·v = 0. None if there is no such v.

    `gains` and `fixed` have a column for each of the first few `names`, and only the `free` ones may move. X has the
    feature that each multiplies, or a constant.
    """
    if not len(gains) or not (free := np.flatnonzero(free[: gains.shape[1]])).size:
        return None
    fixed = gains[:0] if fixed is None else fixed
    size = np.abs(np.vstack([gains, fixed])[:, free]).max(0)
    size[size == 0] = 1
    gains = np.unique(gains[:, free] / size, axis=0)
    fixed = np.unique(fixed[:, free] / size, axis=0)
    if len(fixed) >= len(free) and np.linalg.matrix_rank(fixed) == len(free):  # nothing can move
        return None
    best = linprog(-gains.sum(0), -gains, np.zeros(len(gains)), fixed, np.zeros(len(fixed)), bounds=(-1, 1))
    if not best.success or (gains @ best.x).max() < _NO_GAIN:
        return None

    def shortest(moving: Array, complete: bool) -> Array | None:
        """Least in the sum of its sizes, which leaves most of v at zero."""
        G, A = (np.hstack([part[:, moving], -part[:, moving]]) for part in (gains, fixed))
        least = np.append(np.full(len(G), 1.0 * complete), 1)
        found = linprog(np.ones(G.shape[1]), -np.vstack([G, G.sum(0)]), -least, A, np.zeros(len(A)))
        return found.x.reshape(2, -1).sum(0) if found.success else None

    every = np.arange(len(free))
    constant = np.ptp(X[:, free], axis=0) == 0
    complete = (v := shortest(every, True)) is not None
    v = v if complete else shortest(every, False)
    v = np.abs(best.x) if v is None else v
    moved = [j for j in np.argsort(-v, kind="stable") if v[j] > _NO_GAIN * v.max()]
    suspects = [j for j in moved if not constant[j]]
    intercepts = np.flatnonzero(constant)

    def enough(count: int) -> bool:
        moving = np.append(intercepts, suspects[:count]).astype(int)
        return len(moving) > 0 and shortest(moving, complete) is not None

    culprits = suspects[: bisect_left(range(len(suspects)), True, key=enough)] or [j for j in moved if constant[j]]
    return Ascent(first_few(names[free[j]] for j in culprits or moved), complete)


def only_zeros(y: Array, X: Array, names: Sequence[str], free: Array) -> str | None:
    """For counts whose log mean is linear: why the likelihood rises for ever, if some means can fall to zero."""
    found = endless_ascent(-X[y == 0], names, free, X, X[y > 0])
    return found and f"some rows hold only zero counts, so the likelihood rises for ever along {found.names}"
