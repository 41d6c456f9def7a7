"""Whether a linear model's likelihood rises for ever in some direction, decided by a linear programme."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linprog

from bayesapprox.numerics.arrays import Array


def endless_ascent(gains: Array, names: Sequence[str], fixed: Array | None = None) -> tuple[str, bool] | None:
    """Look for v with gains·v ≥ 0 on every row and > 0 on some, and fixed·v = 0.

    Returns the names of the weights that v moves, and whether some v gains on every row; None if there is no v.
    """
    rows = gains if fixed is None else np.vstack([gains, fixed])
    size = np.abs(rows).max(0)
    size[size == 0] = 1
    gains = np.unique(gains / size, axis=0)
    equal = {} if fixed is None else {"A_eq": fixed / size, "b_eq": np.zeros(len(fixed))}
    best = linprog(-gains.sum(0), A_ub=-gains, b_ub=np.zeros(len(gains)), bounds=(-1, 1), **equal)
    if not best.success or (gains @ best.x).max() < 1e-6:
        return None
    strict = linprog(np.zeros(len(size)), A_ub=-gains, b_ub=-np.ones(len(gains)), bounds=(None, None), **equal)
    moved = [name for name, value in zip(names, best.x, strict=True) if abs(value) > 1e-9]
    return ", ".join(moved[:8]) + ", …" * (len(moved) > 8), bool(strict.success)
