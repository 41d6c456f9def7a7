"""Newton's method for a smooth convex loss plus an L1 term, on a working set of the weights."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from bayesapprox.core.errors import NotConverged
from bayesapprox.numerics.arrays import Array


def minimise_with_l1(
    loss: Callable[[Array], float],
    gradient: Callable[[Array], Array],
    hessian: Callable[[Array, Array], Array],
    l1: Array,
) -> Array:
    """The minimum (d,) of `loss`, which includes Σ l1 · |w|, with exact zeros.

    `gradient(w)` and `hessian(w, some)`, which is a block of it, are those of the smooth part. Each step fixes
    the signs of the nonzero weights and of the zeros with the steepest slopes, which leaves non-negative least
    squares.
    """
    w = np.zeros(len(l1))
    damping = 1e-10
    level = loss(w)
    for _ in range(1000):
        slope = gradient(w)
        violation = np.where(w == 0, (np.abs(slope) - l1) / np.maximum(l1, 1e-300), 0)
        joining = np.argsort(-violation)[: min((violation > 1e-9).sum(), max(20, np.count_nonzero(w)))]
        some = np.union1d(np.flatnonzero(w), joining)
        if not len(some):
            return w
        signs = np.where(w == 0, -np.sign(slope), np.sign(w))[some]
        A = hessian(w, some)
        unit = signs / np.sqrt(np.maximum(np.diag(A), 1e-300))
        A = A * unit * unit[:, None]
        descent = -(slope[some] + signs * l1[some]) * unit
        now = w[some] / unit
        while True:
            # Damping shortens a step that overshoots, and copes with features that are collinear.
            L = np.linalg.cholesky(A + damping * np.eye(len(some)))
            new = nnls(L.T, L.T @ now + solve_triangular(L, descent, lower=True), maxiter=30 * len(some))[0]
            trial = w.copy()
            gain = descent @ (new - now)
            trial[some] = new * unit + 0.0  # adding 0.0 turns −0.0 into 0.0
            found = loss(trial)
            negligible = gain < 1e-12 * (1 + abs(level))
            if negligible or found < level - gain / 10:
                break
            damping = max(10 * damping, 1e-3)
        if negligible and damping <= 1e-10:
            return trial
        w = trial
        level = found
        damping = max(damping / 10, 1e-10)
    raise NotConverged("Newton's method did not reach the L1 optimum in 1000 steps. Rescale the features.")
