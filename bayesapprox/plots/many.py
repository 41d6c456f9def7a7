"""The estimates of many data sets, and where a shortcut fails among them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesapprox.comparison.display import fraction, percent
from bayesapprox.comparison.many.estimates import by_quantity, ranked, shown
from bayesapprox.comparison.many.result import ManyComparisons
from bayesapprox.core.errors import NotApplicable
from bayesapprox.numerics.arrays import Array, one_of
from bayesapprox.plots.canvas import GREY, Panel, literal, logarithmic, panels, root

if TYPE_CHECKING:
    import pandas as pd

_LOOKS: dict[str, dict[str, Any]] = {
    "unjudged": {"color": "#BBBBBB", "marker": "."},
    "ok": {"color": "#0072B2", "marker": "o", "markerfacecolor": "none"},
    "unsure": {"color": "#E69F00", "marker": "s", "markerfacecolor": "none"},
    "off": {"color": "#D55E00", "marker": "x"},
    "failed": {"color": "#000000", "marker": "v"},
    "inapplicable": {"color": "#555555", "marker": "^"},
}
#: An axis of positive numbers is logarithmic if they span this factor.
_WIDE_RANGE = 30
_MANY_POINTS = 500
#: A forest plot has at most so many panels, so many in a row, and so many data sets with their labels and without.
_MOST_PANELS, _WIDE, _MOST_LABELS, _MOST_LINES = 6, 3, 40, 200


def forest(
    result: ManyComparisons, quantities: Sequence[str] | None = None, beta: float | None = None, *, axes: Any = None
) -> Figure:
    """Each data set's median and interval, with a panel for each quantity: by default the first six, intercepts last.

    Up to 40 data sets have labels, and are in the order of the first quantity. More are ranked in each panel apart, and
    at most 200 are drawn, at evenly spaced ranks. An estimate that is unjudged or unsure is grey.
    `axes` holds one Axes a quantity, or is a blank Figure.
    """
    beta = result.leading[0] if beta is None else beta
    found = by_quantity(result.estimates_at(beta))
    if not found:
        raise NotApplicable(f"No data set has an estimate at β = {beta:g}.")
    names = [quantities] if isinstance(quantities, str) else quantities or list(found)[:_MOST_PANELS]
    drawn = {name: found[one_of(name, list(found), "quantity")] for name in names}
    labels = ranked(drawn)
    has_labels = len(labels) <= _MOST_LABELS
    wide = 2 if len(drawn) == 4 else min(len(drawn), _WIDE)
    ours, grid = panels(axes, len(drawn), wide, (3.0, 0.6 + 0.2 * len(labels) if has_labels else 3.0))
    for index, (ax, (name, rows)) in enumerate(zip(grid, drawn.items(), strict=True)):
        is_first_in_row = index % wide == 0 or not ours
        if has_labels:
            _draw_intervals(ax, rows, np.array([labels.index(label) for label in rows.dataset]), len(labels))
            texts = [literal(shown(label), 45) if is_first_in_row else "" for label in labels]
            ax.set_yticks(range(len(labels)), texts, fontsize="small")
            ax.grid(axis="y", color="#EEEEEE")
        else:
            ranks = np.linspace(0, len(rows) - 1, min(len(rows), _MOST_LINES)).round().astype(int)
            _draw_intervals(ax, rows.sort_values("median", ascending=False).iloc[ranks], ranks, len(rows))
            ax.set_yticks([])
            ax.set_ylabel("data sets, ranked in each panel" * is_first_in_row)
        ax.set_xlabel(literal(name, 32))
    if ours:
        title = f"Medians and {percent(result.level)} intervals of {len(labels):,} data sets"
        title += f" at β = {fraction(beta)}" * result.is_tempered
        title += f", of which {_MOST_LINES} are drawn" * (len(labels) > _MOST_LINES)
        title += "\nGrey ones are unjudged or unsure" * any((rows.verdict != "ok").any() for rows in drawn.values())
        root(grid[0]).suptitle(title, fontsize="medium")
    return root(grid[0])


def _draw_intervals(ax: Axes, rows: "pd.DataFrame", places: Array, count: int) -> None:
    """At those `places` among `count`, from the top down."""
    is_dense = count > _MOST_LABELS
    colours = np.where(rows.verdict == "ok", _LOOKS["ok"]["color"], "#999999").tolist()
    ax.hlines(places, rows.low, rows.high, colours, linewidth=0.6 if is_dense else 1.6, alpha=0.5 if is_dense else 1)
    ax.scatter(rows["median"], places, 3 if is_dense else 16, colours, zorder=3)
    if rows.low.min() < 0 < rows.high.max():
        ax.axvline(0, color=GREY, linewidth=0.8)
    margin = max(0.5, count / 50)
    ax.set_ylim(count - 1 + margin, -margin)
    ax.xaxis.set_major_locator(MaxNLocator(4))
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)


def failures(
    result: ManyComparisons,
    method: str | None = None,
    quantity: str | None = None,
    beta: float | None = None,
    *,
    ax: Axes | Figure | None = None,
) -> Figure:
    """Each data set's verdict on a method, against its size and its estimate of a quantity.

    By default the method is the one that fared best, the quantity is the one that best tells its failures from its
    successes, and β is the nearest to 1. If the data sets are all of one size, the width of the interval stands in.
    """
    leading_beta, best = result.leading
    beta = leading_beta if beta is None else beta
    estimates = result.estimates_at(beta).dropna(subset="median")
    if estimates.empty or not (method or best):
        raise NotApplicable(f"No data set has both a verdict and an estimate at β = {beta:g}.")
    method = one_of(method or best, list(result.table.method.unique()), "method")
    table = result.table[(result.table.beta == beta) & (result.table.method == method)]
    points = estimates.drop(columns="verdict").merge(table[["dataset", "verdict"]]).merge(result.sizes)
    quantity = one_of(quantity or _most_telling(points), list(points.quantity.unique()), "quantity")
    points = points[points.quantity == quantity]

    panel = Panel(ax)
    if points["size"].nunique() > 1:
        x, x_label = _spread_out(points["size"].to_numpy()), "size of the data set"
    else:
        x, x_label = (points.high - points.low).to_numpy(), f"width of the interval for {quantity}"
    y = points["median"].to_numpy()
    for verdict, look in _LOOKS.items():
        chosen = (points.verdict == verdict).to_numpy()
        if chosen.any():
            size = 3 if len(points) > _MANY_POINTS else 5
            label = f"{verdict}: {chosen.sum():,}"
            (panel.entries[label],) = panel.ax.plot(x[chosen], y[chosen], linestyle="", markersize=size, **look)
    if _spans_widely(x):
        panel.ax.set_xscale("log")
        logarithmic(panel.ax.xaxis)
    if _spans_widely(y):
        panel.ax.set_yscale("log")
        logarithmic(panel.ax.yaxis)
    title = f"The verdict on {method} for each data set" + f" at β = {fraction(beta)}" * result.is_tempered
    return panel.finish(title, x_label, f"estimate for {quantity} (posterior median)")


def _most_telling(points: "pd.DataFrame") -> str:
    """The quantity whose estimate, or its distance from zero, has the largest rank correlation with being off."""
    by_quantity = points["median"].groupby(points.quantity, sort=False)
    distances = points["median"].abs().groupby(points.quantity, sort=False)
    is_off = points.verdict == "off"
    centred = is_off - is_off.groupby(points.quantity).transform("mean")
    scores = [
        (values.rank(pct=True) * centred).groupby(points.quantity, sort=False).sum().abs()
        for values in (by_quantity, distances)
    ]
    return str(np.maximum(*scores).idxmax())


def _spread_out(sizes: Array) -> Array:
    """Whole numbers, moved a little so that data sets of one size do not hide each other."""
    return sizes + np.random.default_rng(0).uniform(-0.25, 0.25, len(sizes))


def _spans_widely(values: Array) -> bool:
    return bool(np.nanmin(values) > 0 and np.nanmax(values) > _WIDE_RANGE * np.nanmin(values))
