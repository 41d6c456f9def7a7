"""Balanced sampling: a random subset whose means of some features are almost those of the whole set.

The set is halved again and again. Its points are paired, and each pair is divided in the way that keeps the two halves'
sums closest. A coin then says which half is kept, so every point is as likely to stay as any other, and the subset's
mean of any function is unbiased (as in kernel thinning, Dwivedi and Mackey 2024).
"""

import numpy as np

from bayesapprox.numerics.arrays import Array

#: The pairs that are balanced against each other. Longer runs gain little, and are not shared out over an array.
_RUN = 64


def balanced_subsets(features: Array, count: int, rng: np.random.Generator) -> Array:
    """For each of several sets (sets, k, f), the indices (sets, count) of a subset. k and `count` are powers of 2."""
    sets, size, width = features.shape
    kept = np.tile(np.arange(size), (sets, 1))
    while kept.shape[1] > count:
        run = min(kept.shape[1] // 2, _RUN)
        pairs = features[np.arange(sets)[:, None], kept].reshape(-1, run, 2, width)
        takes_first = _signs(pairs[:, :, 0] - pairs[:, :, 1], rng).reshape(sets, -1) > 0
        kept = np.where(takes_first, kept[:, ::2], kept[:, 1::2])
    return kept


def _signs(differences: Array, rng: np.random.Generator) -> Array:
    """For runs of vectors (runs, length, f): signs (runs, length) under which each run's sum stays small."""
    runs = np.arange(len(differences))
    signs = np.empty(differences.shape[:2], differences.dtype)
    sums = np.zeros_like(differences[:, 0])
    # The longest go first, so that the short ones can make up for them.
    for place in np.argsort(-np.vecdot(differences, differences), axis=1).T:
        difference = differences[runs, place]
        signs[runs, place] = sign = np.where(np.vecdot(sums, difference) > 0, -1, 1).astype(signs.dtype)
        sums += sign[:, None] * difference
    return signs * rng.choice([-1, 1], (len(runs), 1))
