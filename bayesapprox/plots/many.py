"""Where a shortcut fails among many data sets."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesapprox.comparison.display import fraction
from bayesapprox.comparison.many.result import ManyComparisons
from bayesapprox.core.errors import NotApplicable
from bayesapprox.numerics.arrays import Array, one_of
from bayesapprox.plots.canvas import Panel, logarithmic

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
    estimates = result.estimates[(result.estimates.beta == beta) & result.estimates["median"].notna()]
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
