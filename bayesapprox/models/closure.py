"""Whether a maximum-entropy distribution has finite weights, or lies only in the closure of the Gibbs family.

The weights are finite exactly when the samples' mean features lie inside the convex hull of the locations' features.
Otherwise the samples lie on a face of the hull, and the distribution is zero off that face.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import linprog

from bayesapprox.core.errors import NotConverged
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.spectrum import involved

_SLACK = 1e-7  # in the features' standard deviations


@dataclass(frozen=True, eq=False)
class Closure:
    support: Array  # (N,): which locations keep a positive probability
    moves: Array  # (d,): how fast each weight runs off to infinity, in its feature's standard deviations

    def describe(self, names: Sequence[str]) -> str:
        return (
            f"the samples lie at an extreme of {involved(self.moves, names)}, so the solution is only in the closure "
            f"of the Gibbs family, with probability 0 at {(~self.support).sum():,} of the {len(self.support):,} "
            "locations"
        )


def closure(features: Array, samples: Array) -> Closure:
    """The smallest face of the hull of `features` (N, d) that holds the rows `samples`."""
    seen = features[np.unique(samples)]
    centre = seen.mean(0)
    support = np.ones(len(features), bool)
    whitener, scale = _whitener(features, centre)
    # A face's normal is level across the samples, and with enough samples there is no such direction.
    _, spread, directions = np.linalg.svd(np.linalg.qr((seen - centre) @ whitener, mode="r"))
    level = whitener @ directions[(spread > _SLACK / 10).sum() :].T
    heights = features @ level - centre @ level
    moves = np.zeros(features.shape[1])
    while level.size and (normal := _normal(heights[support])) is not None:
        support &= heights @ normal > -10 * _SLACK
        moves += np.abs(level @ normal) * scale
    return Closure(support, moves)


def _whitener(features: Array, centre: Array) -> tuple[Array, Array]:
    """B (d, rank) that makes (features − centre) · B orthonormal on average, and the features' own sizes (d,)."""
    R: Any = np.zeros((0, len(centre)))
    for part in blocks(len(features), len(centre), 2**21):
        R = np.linalg.qr(np.vstack([R, (features[part] - centre) / np.sqrt(len(features))]), mode="r")
    scale = np.where(np.ptp(features, axis=0) > 0, np.linalg.norm(R, axis=0), np.inf)
    _, spread, directions = np.linalg.svd(R / scale, full_matrices=False)
    kept = spread > 1e-9
    return directions[kept].T / spread[kept] / scale[:, None], np.nan_to_num(scale, posinf=0)


def _normal(heights: Array) -> Array | None:
    """v with heights · v ≤ 0 on every row and < 0 on some: a linear programme that takes in rows as they object."""
    rows = np.arange(min(len(heights), 200))
    total = heights.mean(0)
    while True:
        found = linprog(total, A_ub=heights[rows], b_ub=np.zeros(len(rows)), bounds=(-1, 1))
        if not found.success:
            raise NotConverged(f"The linear programme that looks for an infinite weight failed: {found.message}")
        excess = heights @ found.x
        worst = np.setdiff1d(np.argsort(-excess)[: min((excess > _SLACK).sum(), 200)], rows)
        if not len(worst):
            return found.x if excess.min() < -10 * _SLACK else None
        rows = np.append(rows, worst)
