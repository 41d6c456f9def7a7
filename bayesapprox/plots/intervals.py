"""Each method's interval for each quantity, beside the reference's."""

from typing import TYPE_CHECKING, Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesapprox.comparison.display import at_temperature, leading, varies
from bayesapprox.comparison.result import Comparison
from bayesapprox.core.errors import NotApplicable
from bayesapprox.plots.canvas import GREY, PALE, literal, panels, root
from bayesapprox.plots.styles import style

if TYPE_CHECKING:
    import pandas as pd

_MOST, _WIDE = 6, 3


def intervals(
    result: Comparison, beta: float | None = None, *, tempering: str | None = None, axes: Any = None
) -> Figure:
    """A panel for each quantity that the "intervals" metric judged, and a row for each method.

    Of more than six, single numbers come before the elements of vectors, and the worst before the others.
    The marker is the median, or an event's probability, and the reference's interval is shaded behind them all.
    `axes` holds one Axes a quantity, or is a blank Figure.
    """
    if result.measure.place != "quantity":
        raise NotApplicable('This figure needs a comparison with quantities, or with the metric "intervals".')
    done = result.round(beta, tempering)
    errors = result.errors(beta, tempering=tempering)
    if errors.empty:
        raise NotApplicable(f"No method was judged{at_temperature(result, done)}. {' '.join(done.cells[0].notes)}")
    table = result.intervals(beta, tempering=tempering)
    drawable = varies(done) | ~varies(done).any()  # a constant is drawn only if there is nothing else
    names = [result.places[j] for j in leading(result.places, errors.max(axis=1).to_numpy(), drawable, _MOST)]
    shown = [(name, table[table.quantity == name]) for name in names]
    wide = 2 if len(shown) == 4 else min(len(shown), _WIDE)
    ours, grid = panels(axes, len(shown), wide, (3.1, 0.7 + 0.27 * table.method.nunique()))
    for i, (ax, (name, rows)) in enumerate(zip(grid, shown, strict=True)):
        _draw(ax, rows)
        labels = [literal(row.method + f": {row.verdict}" * (row.method != "reference")) for row in rows.itertuples()]
        ax.set_yticks(range(len(rows)), labels if i % wide == 0 or not ours else list(rows.verdict))
        ax.set_xlabel(literal(f"P({name})" if rows.is_event.any() else str(name), 32))
    if ours:
        which = f", for {len(shown)} of {len(errors):,}" * (len(shown) < len(errors))
        title = f"Medians and {100 * result.level:g}% intervals{at_temperature(result, done)}{which}"
        root(grid[0]).suptitle(title, fontsize="medium")
    return root(grid[0])


def _draw(ax: Axes, rows: "pd.DataFrame") -> None:
    for k, row in enumerate(rows.itertuples()):
        look = style(row.method)
        if row.method == "reference":
            ax.axvline(row.median, color=GREY, linewidth=0.8, zorder=1)
        if not row.is_event:
            ax.plot([row.low, row.high], [k, k], color=look["color"], linewidth=2)
        ax.plot(row.median, k, color=look["color"], marker=look["marker"] or "o")
    for row in rows[(rows.method == "reference") & (rows.high > rows.low) & ~rows.is_event].itertuples():
        ax.axvspan(row.low, row.high, color=PALE, linewidth=0, zorder=0)
        (left, right), reach = ax.get_xlim(), 2 * (row.high - row.low)  # a wild method may leave the figure
        ax.set_xlim(max(left, row.low - reach), min(right, row.high + reach))
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.xaxis.set_major_locator(MaxNLocator(4))
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
