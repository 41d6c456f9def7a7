"""A habitat's response curves and its map, from the tables that `Habitat` gives."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesapprox.core.errors import NotApplicable
from bayesapprox.core.wording import option
from bayesapprox.plots.canvas import Entries, legend, literal, panels, root
from bayesapprox.plots.styles import style

if TYPE_CHECKING:
    import pandas as pd

_POINT, _POSTERIOR = "Maxent's estimate (MAP)", "posterior mean"
_MAPS = {"cloglog": _POINT, "posterior_mean": _POSTERIOR, "posterior_sd": "posterior sd"}


def response_curves(curves: "pd.DataFrame", *, axes: Any = None) -> Figure:
    """A panel for each variable of `Habitat.response_curves`, with the credible band if that was given a fit.

    `axes` holds one Axes a variable, or is a blank Figure.
    """
    if not {"variable", "value", "category", "cloglog"} <= set(getattr(curves, "columns", ())):
        raise ValueError("Expected the table that Habitat.response_curves returns.")
    groups = list(curves.groupby("variable", sort=False))
    entries: Entries = {}
    wide = min(len(groups), 4 if len(groups) <= 12 else 5)
    ours, grid = panels(axes, len(groups), wide, (2.5, 2.0))
    for i, (ax, (name, curve)) in enumerate(zip(grid, groups, strict=True)):
        entries = _response(ax, curve, curves.attrs.get("level")) | entries
        ax.set(xlabel=literal(str(name), 28), ylabel="cloglog" * (i % wide == 0), ylim=(-0.03, 1.03))
        ax.spines[["top", "right"]].set_visible(False)
    figure = root(grid[0])
    if ours:
        figure.suptitle("Response curves, with the other variables at the presences' mean", fontsize="medium")
        legend(figure, entries, loc="outside lower center", ncols=3)
    return figure


def _response(ax: Axes, curve: "pd.DataFrame", level: float | None) -> Entries:
    coded = curve.value.isna().all()
    entries: Entries = {}
    x = np.arange(len(curve)) if coded else curve.value
    lines = [("cloglog", _POINT, "map")]
    if "posterior_low" in curve:
        lines.append(("posterior_mean", _POSTERIOR, "emcee"))
        band = (x, curve.posterior_low, curve.posterior_high)
        shade = {"color": style("emcee")["color"], "alpha": 0.25}
        drawn = ax.vlines(*band, linewidth=5, **shade) if coded else ax.fill_between(*band, linewidth=0, **shade)
        entries["credible band" if level is None else f"{100 * level:g}% credible band"] = drawn
    for column, label, method in lines:
        look = style(method) | ({"linestyle": "", "markersize": 4} if coded else {"marker": ""})
        (entries[label],) = ax.plot(x, curve[column], label=label, **look)
    if coded:
        labels = [literal(text, 12) for text in curve.category]
        ax.set_xticks(x, labels, fontsize="x-small", rotation=90 if sum(map(len, labels)) > 24 else 0)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(4))
    return entries


def suitability_map(table: "pd.DataFrame", *, axes: Any = None) -> Figure:
    """The cloglog output of `Habitat.predict` at its coordinates; and the posterior's mean and sd, if it has them.

    `axes` holds one Axes for each of those one or three maps, or is a blank Figure.
    """
    if "cloglog" not in getattr(table, "columns", ()):
        raise ValueError("Expected the frame that Habitat.predict returns.")
    if table.columns[0] in ("presences", "raw"):
        raise NotApplicable(f"A map needs coordinates. Name their two columns with {option('coordinates')}.")
    shown = [column for column in _MAPS if column in table]
    table = table.dropna(subset=[*table.columns[:2], *shown]).sort_values(
        "cloglog"
    )  # the best sites are drawn last, and so never hidden
    east = table.iloc[:, 0]
    north = table.iloc[:, 1]
    ours, grid = panels(axes, len(shown), len(shown), (4.4, 3.6))
    size = np.clip(40_000 / max(len(table), 1), 1, 25)
    for ax, column in zip(grid, shown, strict=True):
        scale: dict[str, Any] = {"cmap": "magma_r"} if column == "posterior_sd" else {"cmap": "viridis", "vmax": 1}
        dots = ax.scatter(east, north, size, table[column], marker="s", linewidths=0, vmin=0, **scale)
        root(ax).colorbar(dots, ax=ax, shrink=0.8, label="sd of cloglog" if column == "posterior_sd" else "cloglog")
        ax.set(xlabel=literal(str(east.name)), ylabel=literal(str(north.name)))
        ax.set_aspect("equal", adjustable="datalim")
        ax.xaxis.set_major_locator(MaxNLocator(5))
        ax.set_title(_MAPS[column], loc="left", fontsize="medium")
    if "presences" in table:
        seen = table.presences > 0
        marks = grid[0].scatter(east[seen], north[seen], 9, "white", edgecolors="black", linewidths=0.6)
        if ours:
            legend(root(grid[0]), {"presence": marks}, loc="outside lower left")
    return root(grid[0])
