"""The thorough route to ∫exp(−f): scan every scale, find the peaks, and integrate adaptively about them."""

from dataclasses import dataclass

import numpy as np

from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.partition import peaks
from bayesapprox.numerics.partition.panels import NODES, Energies, Panels, refine

_FIRST_SCAN = peaks.both_sides(
    10.0 ** np.concatenate([np.arange(-28, -8, 4), np.arange(-8, 8, 0.5), np.arange(8, 45, 4)])
)
_SECOND_SCAN = peaks.both_sides(10.0 ** np.concatenate([np.arange(-0.5, 4, 1 / 16), np.arange(4, 12.1, 0.25)]))
_EDGES = peaks.both_sides(4.0 ** np.arange(-1, 31))
_INTEGER_PANELS = NODES * 2.0 ** np.arange(47)
_PEAKS = 6


@dataclass(frozen=True)
class Searched:
    """log ∫exp(−f), (N,): +∞ where it diverges, NaN where it did not settle. With the panels that gave it."""

    log_z: Array
    panels: Panels


def _peaks(f: Energies, start: Array, spread: float, discrete: bool) -> tuple[Array, Array, Array]:
    """The places, values and widths (N, peaks) of each function's lowest minima; the best stands in for any missing."""
    rows = np.arange(len(start))
    x = peaks.around(start, spread, _FIRST_SCAN)
    values = f(rows, x)
    # Of equal values take the one nearest the start, as on a plateau or where the steps are lost to rounding.
    lowest = values[:, 1:-1] == values[:, 1:-1].min(1, keepdims=True)
    column = 1 + np.where(lowest, np.abs(_FIRST_SCAN[1:-1]), np.inf).argmin(1)
    x, values = peaks.descend(f, rows, *peaks.bracket(x, values, rows, column), flatness=1e-3, steps=80)
    guess = np.where(x[:, 2] - x[:, 0] > 0, x[:, 2] - x[:, 0], spread)
    # Among integers, steps below 1 would repeat values, which look like dips.
    scale = np.maximum(peaks.width(f, rows, x[:, 1], values[:, 1], guess, steps=40), 24 * discrete)
    # Seen from far away, neighbouring peaks look like one: scan again from the best.
    x = peaks.around(x[:, 1], scale, _SECOND_SCAN)
    values = f(rows, x)
    depth = np.where(peaks.dips(values), values[:, 1:-1], np.inf)
    depth[rows, values[:, 1:-1].argmin(1)] = -np.inf
    columns = np.argsort(depth, axis=1)[:, :_PEAKS]
    row, rank = np.nonzero(np.take_along_axis(depth, columns, 1) < np.inf)
    x, values = peaks.descend(f, row, *peaks.bracket(x, values, row, 1 + columns[row, rank]), flatness=1e-7, steps=60)
    found = x[:, 1], values[:, 1], peaks.width(f, row, x[:, 1], values[:, 1], scale[row], steps=12)
    tables = [np.repeat(part[rank == 0, None], rank.max() + 1, axis=1) for part in found]
    for table, part in zip(tables, found, strict=True):
        table[row, rank] = part
    return tables[0], tables[1], tables[2]


def _integer_edges(places: Array) -> Array:
    """Edges of aligned power-of-two panels that grow away from zero and from each peak."""
    below = np.floor(np.clip(places, 0, _INTEGER_PANELS[-1])[..., None] / _INTEGER_PANELS) * _INTEGER_PANELS
    fixed = np.broadcast_to(np.append(0, 2 * _INTEGER_PANELS), (len(places), len(_INTEGER_PANELS) + 1))
    return np.hstack([fixed, below.reshape(len(places), -1), (below + _INTEGER_PANELS).reshape(len(places), -1)])


@np.errstate(all="ignore")
def search(f: Energies, start: Array, spread: float, discrete: bool = False) -> Searched:
    """Integrate each exp(−f) over the real line, or sum it over 0, 1, 2, …, scanning outward from `start` (N,)."""
    rows = np.arange(len(start))
    places, values, widths = _peaks(f, start, spread, discrete)
    least = values.min(1)
    least[~np.isfinite(least)] = 0
    if discrete:
        places = np.round(places)
        edges = np.sort(_integer_edges(places), axis=1)
    else:
        edges = np.sort((places[..., None] + widths[..., None] * _EDGES).reshape(len(rows), -1), axis=1)
    at_edges = f(rows, edges) - least[:, None]
    if discrete:  # a peak lies inside its panel, so the panel's left edge speaks for it
        for place, value in zip(places.T, values.T, strict=True):
            column = np.maximum((edges <= place[:, None]).sum(1) - 1, 0)
            at_edges[rows, column] = np.minimum(at_edges[rows, column], value - least)
    panels, settled = refine(lambda index, x: f(index, x) - least[index, None], edges, at_edges, discrete)

    # Beyond the outer edges the integrand is taken to be the power law that it follows there.
    distance = (edges[:, -1:] if discrete else edges[:, [0, -1]]) - places[:, :1]
    outer, inner = (f(rows, places[:, :1] + distance / shrink) - least[:, None] for shrink in (1, 4))
    exponent = np.where(outer == np.inf, np.inf, (outer - inner) / np.log(4))
    tails = np.where(exponent > 1 + 1e-6, np.abs(distance) * np.exp(-outer) / (exponent - 1), np.inf)
    log_z = np.log(np.bincount(panels.index, panels.mass.sum(1), len(rows)) + tails.sum(1)) - least
    log_z[~settled] = np.nan
    log_z[np.isinf(tails).any(1) | (values == -np.inf).any(1)] = np.inf
    return Searched(log_z, panels)
