"""What every figure shares: where it is drawn, its text, its legend and its logarithmic axes."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from bayesapprox.comparison.display import fraction

GREY, PALE = "#555555", "#DDDDDD"

#: A legend in the making: each label's artist.
Entries = dict[str, Any]


def blank(given: Figure | None, width: float, height: float) -> Figure:
    """The caller's blank figure at this size, or a new one of pyplot's."""
    if given is None:
        import matplotlib.pyplot as plt

        return plt.figure(figsize=(width, height))
    if given.axes:
        raise ValueError("Expected a blank Figure, but this one already has axes. Pass the Axes to draw on instead.")
    given.set_size_inches(width, height)
    return given


def panels(given: Any, count: int, wide: int, each: tuple[float, float]) -> tuple[bool, list[Axes]]:
    """Whether the layout is ours, and `count` axes."""
    if given is None or isinstance(given, Figure):
        tall = -(-count // wide)
        figure = blank(given, max(each[0] * wide, 6.5), each[1] * tall + 0.8)
        figure.set_layout_engine("constrained")
        return True, [figure.add_subplot(tall, wide, i + 1) for i in range(count)]
    grid = list(np.ravel(given))
    if len(grid) != count or not all(isinstance(ax, Axes) for ax in grid):
        raise ValueError(f"axes must be {count} matplotlib Axes, a blank Figure or None, got {len(grid)} objects.")
    return False, grid


def root(ax: Axes) -> Figure:
    """The whole figure, even where the axes stand in a subfigure."""
    return ax.figure.figure  # type: ignore[return-value]


class Panel:
    """One set of axes, ours or the caller's, and the entries of its legend."""

    def __init__(self, ax: Axes | Figure | None) -> None:
        self.entries: Entries = {}
        self._ours = not isinstance(ax, Axes)
        if ax is None or isinstance(ax, Figure):
            figure = blank(ax, 8.2, 4.4)
            figure.set_layout_engine("constrained")
            ax = figure.add_subplot()
        if not isinstance(ax, Axes):
            raise ValueError(f"ax must be one matplotlib Axes, a blank Figure or None, got {type(ax).__name__}.")
        self.ax = ax

    def finish(self, title: str, x_label: str, y_label: str) -> Figure:
        ax = self.ax
        ax.set_title(literal(title, 72), loc="left", fontsize="medium")
        ax.set_xlabel(literal(x_label, 70))
        ax.set_ylabel(literal(y_label, 45))
        ax.spines[["top", "right"]].set_visible(False)
        legend(ax, self.entries, **({"loc": "upper left", "bbox_to_anchor": (1.01, 1)} if self._ours else {}))
        return root(ax)


def literal(text: str, width: int = 30) -> str:
    """`text` wrapped to a few lines, and escaped so that matplotlib does not take it for mathematics."""
    lines = (textwrap.fill(line, width, max_lines=3, placeholder="…") for line in text.split("\n"))
    return "\n".join(lines).replace("$", r"\$")


def legend(owner: Axes | Figure, entries: Entries, **place: Any) -> Legend:
    # The labels go in afterwards, because matplotlib may drop one that starts with an underscore.
    drawn = owner.legend(
        list(entries.values()), ["label"] * len(entries), frameon=False, fontsize="small", handlelength=3, **place
    )
    for text, label in zip(drawn.get_texts(), entries, strict=True):
        text.set_text(literal(label))
    return drawn


def absent(method: str, why: str) -> Entries:
    """The legend's entry for a method that has nothing to draw."""
    return {f"{method}: {why}": Line2D([], [], linestyle="")}


def logarithmic(axis: Axis, floor: float = 0.0) -> None:
    """Label a logarithmic axis in plain numbers, which draw much faster than powers of ten. `floor` is marked ≤."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 50 * low else (1,), numticks=9))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: _plain(value, floor)))


def _plain(value: float, floor: float) -> str:
    text = f"{value:,.0f}" if 1 <= value < 1e8 else f"{value:g}".replace("e-0", "e-")
    return f"≤ {text}" if value <= 1.001 * floor else text


def beta_axis(ax: Axes, betas: Any) -> None:
    """A logarithmic x axis with its ticks at the β that were tried, unless they would overlap."""
    betas = np.unique(betas)
    ax.set_xscale("log")
    pad = max((betas[-1] / betas[0]) ** 0.06, 1.1)
    ax.set_xlim(betas[0] / pad, betas[-1] * pad)
    logarithmic(ax.xaxis)
    gaps = np.diff(np.log(betas))
    if (gaps > gaps.sum() / 11).all():
        ax.set_xticks(betas, [fraction(beta) for beta in betas])
