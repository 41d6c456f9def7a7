"""Adaptive integration of many functions exp(−f) at once, over panels of the real line or of the integers.

`f(index, x)` gives the values (P, q) of integrands `index` (P,), in ascending order, at points `x` (P, q).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev

from bayesapprox.numerics.arrays import Array

Energies = Callable[[Array, Array], Array]

NODES = 16
_CELLS = 64
_TOLERANCE = 1e-8
_LOBATTO = (1 - np.cos(np.pi * np.arange(NODES) / (NODES - 1))) / 2


@cache
def _rule(size: float) -> tuple[Array, Array, Array]:
    """The rule on a panel of `size` integers, or on a real panel if `size` is 0.

    Returns the nodes as fractions of the panel, and two matrices on the values there: one gives the mean over the
    panel split into equal cells, the other the two highest Chebyshev coefficients, which estimate the error.
    """
    nodes = _LOBATTO
    if size:
        left = np.maximum(np.round(_LOBATTO[: NODES // 2] * (size - 1)), np.arange(NODES // 2))
        nodes = np.concatenate([left, size - 1 - left[::-1]]) / size
    centres = nodes + (0.5 / size if size else 0)
    coefficients = np.linalg.inv(chebyshev.chebvander(2 * centres - 1, NODES - 1))
    if 0 < size <= 2**14:
        fine = int(max(size, _CELLS))
        integers = (np.arange(fine) * size // fine + 0.5) / size
        cells = chebyshev.chebval(2 * integers - 1, coefficients).reshape(NODES, _CELLS, -1).sum(-1) / fine
    else:
        cells = np.diff(chebyshev.chebval(np.linspace(-1, 1, _CELLS + 1), chebyshev.chebint(coefficients))) / 2
    return nodes, cells, coefficients[-2:].T * (size != NODES)


@dataclass(frozen=True)
class Panels:
    """The finished panels of several integrals, sorted by integral and then from left to right."""

    index: Array  # (P,) which integral
    start: Array  # (P,)
    length: Array  # (P,)
    x: Array  # (P, NODES)
    values: Array  # (P, NODES) the integrand
    mass: Array  # (P, NODES) each node's share of the integral
    discrete: bool

    def cumulative(self) -> tuple[Array, Array]:
        """Fine cell edges, and at each the integral's number plus its share to the left: both flat and ascending."""
        cells = np.empty((len(self.index), _CELLS))
        for which, (_, matrix, _) in _by_rule(self.length, self.discrete):
            cells[which] = np.maximum(self.values[which] @ matrix, 0) * self.length[which, None]
        cells /= np.bincount(self.index, cells.sum(1))[self.index, None]
        edges = self.start[:, None] + self.length[:, None] * np.linspace(0, 1, _CELLS + 1)
        return edges.ravel(), np.cumsum(np.pad(cells, ((0, 0), (1, 0))))


def _by_rule(length: Array, discrete: bool) -> list[tuple[Array | slice, tuple[Array, Array, Array]]]:
    if not discrete:
        return [(slice(None), _rule(0))]
    return [(length == size, _rule(size)) for size in np.unique(length)]


@np.errstate(all="ignore")
def refine(f: Energies, edges: Array, at_edges: Array, discrete: bool) -> tuple[Panels, Array]:
    """Bisect the panels between `edges` (N, E) until each is resolved.

    `f` is shifted to a least value near 0, and every peak has an edge on it, so that a panel with negligible ends is
    negligible. Integer panels are powers of two long. Returns the panels, and whether each integral settled.
    """
    count, lengths, heights = len(edges), np.diff(edges), np.exp(-at_edges)
    least = (lengths * np.minimum(heights[:, 1:], heights[:, :-1])).sum(1)
    most = lengths * np.maximum(heights[:, 1:], heights[:, :-1])
    index, column = np.nonzero(most > 1e-16 * np.maximum(least, discrete)[:, None])
    start, length = edges[index, column], lengths[index, column]
    finished, total, settled = [], np.zeros(count), np.ones(count, bool)
    for depth in range(61):
        rules = _by_rule(length, discrete)
        x, mass, error = np.empty((len(index), NODES)), np.empty((len(index), NODES)), np.empty(len(index))
        for which, (nodes, _, _) in rules:
            x[which] = start[which, None] + length[which, None] * nodes
        values = np.exp(-f(index, x))
        for which, (_, cells, highest) in rules:
            mass[which] = values[which] * cells.sum(1) * length[which, None]
            error[which] = np.abs(values[which] @ highest).sum(1) * length[which]
        sums = mass.sum(1)
        rough = error > _TOLERANCE * (total + np.bincount(index, sums, count))[index]
        # Rounding in f can keep every panel rough; such an integral is judged by the error that is left.
        exhausted = (np.bincount(index, rough, count) > 128) | (depth == 60)
        left = np.bincount(index, error * rough, count)
        settled &= ~exhausted | (left <= 1e-5 * (total + np.bincount(index, sums, count)))
        rough &= ~exhausted[index]
        finished.append([part[~rough] for part in (index, start, length, x, values, mass)])
        total += np.bincount(index[~rough], sums[~rough], count)
        if not rough.any():
            break
        index, length = np.repeat(index[rough], 2), np.repeat(length[rough] / 2, 2)
        start = np.repeat(start[rough], 2) + length * (np.arange(len(index)) % 2)
    index, start, length, x, values, mass = (np.concatenate(parts) for parts in zip(*finished, strict=True))
    order = np.lexsort((start, index))
    return Panels(index[order], start[order], length[order], x[order], values[order], mass[order], discrete), settled
