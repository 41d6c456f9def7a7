"""The corner plot: each method's weights, laid over the reference's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from bayesapprox.comparison.display import at_temperature
from bayesapprox.comparison.result import Comparison
from bayesapprox.core.errors import NotApplicable
from bayesapprox.fits.approximation import Approximation
from bayesapprox.inference.groups import groups_of
from bayesapprox.numerics import draws
from bayesapprox.numerics.arrays import Array, one_of
from bayesapprox.plots.canvas import PALE, Entries, absent, blank, legend, literal, root
from bayesapprox.plots.smoothing import drawable_reference, height_enclosing, smoothed
from bayesapprox.plots.styles import style
from bayesapprox.tables.posterior import TablePosterior

_MOST = 4
_ENDS = np.array([0.005, 0.995])


def corner(
    result: Comparison,
    beta: float | None = None,
    *,
    weights: Sequence[str] | None = None,
    tempering: str | None = None,
    axes: Any = None,
) -> Figure:
    """The weights one by one and in pairs. The reference is shaded to 50% and 90% of its mass, a method is outlined at
    90%, and a point estimate is a marker.

    `weights` names those to show. By default, of more than four, they are the four on which the methods err most.
    `axes` is a square array of Axes, one row and one column a weight, or a blank Figure.
    """
    done = result.round(beta, tempering)
    names = result.posterior.names
    fits = {cell.method: cell.fit for cell in done.cells if cell.fit}
    reference = drawable_reference(done)
    if not fits:
        raise NotApplicable(f"No method has a fit{at_temperature(result, done)}. {' '.join(done.cells[0].notes)}")
    drawn = list(filter(None, [reference, *fits.values()]))
    shown = _worst_weights(drawn) if weights is None else _named(weights, names)
    quantiles = np.array([draws.quantiles(fit.nodes[0][:, shown], fit.nodes[1], _ENDS) for fit in drawn])
    grid = _grid(axes, len(shown))

    entries: Entries = {}
    if reference:
        _draw(grid, shown, reference, None)
        entries[f"reference ({done.reference_kind})"] = Patch(color=PALE)
    for cell in done.cells:
        if cell.fit:
            entries[cell.method] = _draw(grid, shown, cell.fit, style(cell.method))
        else:
            entries |= absent(cell.method, cell.verdict)
    _label(grid, [names[j] for j in shown], _limits(quantiles))

    scaled = isinstance(result.posterior, TablePosterior) and result.posterior.standardised
    which = "The" if len(shown) == len(names) else f"{len(shown)} of {len(names):,}"
    which += " standardised" * scaled + " weights"
    title = f"{which}{at_temperature(result, done)}" + "\nOutlines hold 90% of the mass" * (len(shown) > 1)
    grid[0, 0].set_title(title, loc="left", fontsize="medium")
    legend(grid[0, 0], entries, loc="upper left", bbox_to_anchor=(1.04, 1), ncols=1 + (len(shown) > 2))
    return root(grid[0, 0])


def _named(weights: Sequence[str], names: Sequence[str]) -> list[int]:
    listed = [weights] if isinstance(weights, str) else list(weights)
    if not listed:
        raise ValueError(f"weights is empty. Choose from: {', '.join(names)}.")
    return [names.index(one_of(name, names, "weight")) for name in listed]


def _worst_weights(fits: list[Approximation]) -> list[int]:
    """The weights whose means and sds lie farthest from the first fit's."""
    moments = np.nan_to_num([(fit.mean, fit.sd()) for fit in fits], posinf=0)
    gaps = np.abs(moments - moments[0]).sum((0, 1)) / np.where(moments[0, 1] > 0, moments[0, 1], 1)
    order = np.argsort(-gaps, kind="stable")
    if groups := groups_of(fits[0].posterior):  # their standardised effects mean little to a reader
        order = order[(order < groups.effects.start) | (order >= groups.effects.stop)]
    return sorted(order[:_MOST].tolist())


def _limits(quantiles: Array) -> Array:
    """(weights, 2): room for every fit, but not so much that a wild one shrinks the reference to a dot."""
    low, high = quantiles[:, 0].min(0), quantiles[:, -1].max(0)
    span = quantiles[0, -1] - quantiles[0, 0]
    reach = np.where(span > 0, span, np.inf)
    low, high = np.maximum(low, quantiles[0, 0] - reach), np.minimum(high, quantiles[0, -1] + reach)
    pad = np.where(high > low, 0.08 * (high - low), 1)
    return np.c_[low - pad, high + pad]


def _grid(axes: Any, size: int) -> Array:
    if axes is not None and not isinstance(axes, Figure):
        grid = np.atleast_2d(axes)
        if grid.shape != (size, size) or not isinstance(grid[0, 0], Axes):
            raise ValueError(f"axes must be a {size} × {size} array of Axes, one a weight, but has shape {grid.shape}.")
        for ax in grid[np.triu_indices(size, 1)]:
            ax.set_visible(False)
        return grid
    # Margins are fixed in inches, since a layout engine would take longer than all the drawing.
    side = max(1.75 * size, 4.8 if size > 1 else 3.4)
    right = {1: 2.6, 2: 0.6}.get(size, 0.3)
    width, height = side + 1.1 + right, side + 1.5
    figure = blank(axes, width, height)
    margins = {"left": 1.1 / width, "right": 1 - right / width, "bottom": 0.9 / height, "top": 1 - 0.6 / height}
    cells = figure.add_gridspec(size, size, wspace=0.07, hspace=0.07, **margins)
    grid = np.empty((size, size), object)
    for row, column in zip(*np.tril_indices(size), strict=True):
        grid[row, column] = figure.add_subplot(cells[int(row), int(column)])
    return grid


def _draw(grid: Array, shown: list[int], fit: Approximation, look: dict[str, Any] | None) -> Line2D:
    """One fit on every panel: shaded where there is no `look`. Returns its key for the legend."""
    points, mass = fit.nodes
    is_point = not np.ptp(points, axis=0).any()
    line = (look or {}) | {"marker": "", "linewidth": 1.3}
    for row, column in zip(*np.tril_indices(len(shown)), strict=True):
        ax = grid[row, column]
        values = points[:, [shown[column], shown[row]][: 1 + (row != column)]]
        if is_point and row == column:
            ax.axvline(values[0, 0], **line)
        elif is_point and look:
            ax.plot(*values[0], **look, zorder=3)
        else:
            at, density = smoothed(values, mass)
            if row == column and look:
                ax.plot(*at, density, **line)
            elif row == column:
                ax.fill_between(*at, density, color=PALE, linewidth=0)
            elif look:
                level = [height_enclosing(density, 0.9)]
                ax.contour(*at, density, level, colors=[look["color"]], linestyles=[look["linestyle"]], linewidths=1.3)
            else:
                levels = np.unique([height_enclosing(density, 0.9), height_enclosing(density, 0.5), 2 * density.max()])
                ax.contourf(*at, density, levels, colors=[PALE, "#BBBBBB"])
    return Line2D([], [], **(look if look and is_point else line))


def _label(grid: Array, names: list[str], limits: Array) -> None:
    for row, column in zip(*np.tril_indices(len(names)), strict=True):
        ax = grid[row, column]
        bottom = row == len(names) - 1
        left = column == 0 < row
        ax.set(xlim=limits[column], ylim=limits[row] if row > column else (0, None))
        ax.spines[["top", "right", *["left"] * int(row == column)]].set_visible(False)
        ax.tick_params(labelsize="small")
        for axis, outer, name in ((ax.xaxis, bottom, names[column]), (ax.yaxis, left, names[row])):
            if outer:
                low, high = axis.get_view_interval()
                ticks = np.asarray(MaxNLocator(5).tick_values(low, high))
                axis.set_ticks(ticks[np.abs(ticks - (low + high) / 2) < 0.43 * (high - low)])  # none at the edges
                axis.set_label_text(literal(name, 30), fontsize="small")
            else:
                axis.set_ticks([])
