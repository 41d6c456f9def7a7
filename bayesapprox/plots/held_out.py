"""Whether the answer is any good: calibration on held-out rows, and the score by which β was chosen."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesapprox.comparison.scores import Scores
from bayesapprox.comparison.temperature import BetaChoice
from bayesapprox.plots.canvas import GREY, PALE, Panel, absent, beta_axis
from bayesapprox.plots.styles import style


def calibration(scores: Scores, *, ax: Axes | Figure | None = None) -> Figure:
    """What happened against what each method predicted, from `score` or `cross_validate`.

    Bars are two standard errors. For classes it shows frequencies, and for numbers the coverage of intervals.
    """
    panel, table = Panel(ax), scores.table
    (panel.entries["perfect"],) = panel.ax.plot([0, 1], [0, 1], color="black", linewidth=0.9)
    for method in table.method:
        curve, look = scores.calibration[scores.calibration.method == method], style(method)
        if curve.empty:
            panel.entries |= absent(method, "not scored")
            continue
        low, high = np.clip([curve.observed - 2 * curve.se, curve.observed + 2 * curve.se], 0, 1)
        panel.ax.vlines(curve.predicted, low, high, color=look["color"], linewidth=1, alpha=0.5)
        (panel.entries[method],) = panel.ax.plot(curve.predicted, curve.observed, **look, markerfacecolor="none")
    settings = dict.fromkeys(f'β = {row.beta:g}, "{row.tempering}" tempering' for row in table.itertuples())
    title = f"Calibration on {scores.data}, ± 2 standard errors\n{'; '.join(settings)}"
    if "rmse" in table:
        return panel.finish(title, "level of the central interval", "share of rows inside it")
    return panel.finish(title, "predicted probability", "observed frequency")


def beta_curve(choice: BetaChoice, *, ax: Axes | Figure | None = None) -> Figure:
    """The score of each β less that of the best, from `choose_beta`, with a band of two standard errors.

    The view holds the top of the curve: the five best β, and any others within ten nats.
    """
    panel, table = Panel(ax), choice.table
    gap = table.gap.where(np.isfinite(table.gap))
    (panel.entries[choice.method],) = panel.ax.plot(table.beta, gap, **style(choice.method))
    if (table.gap_se > 0).any():
        panel.entries["± 2 standard errors"] = panel.ax.fill_between(
            table.beta, gap - 2 * table.gap_se, gap + 2 * table.gap_se, color=PALE, linewidth=0
        )
    panel.entries[f"best: β = {choice.beta:.3g}"] = panel.ax.axvline(choice.beta, color=GREY, linewidth=0.9)
    if gap.isna().any():
        panel.entries |= absent(f"{gap.isna().sum()} of {len(gap)} β", "no score")
    beta_axis(panel.ax, table.beta)
    depth = max(-gap.nlargest(5).min(), min(-gap.min(), 10), 1)
    panel.ax.set_ylim(-1.1 * depth, max(0.1 * depth, min(1.1 * (gap + 2 * table.gap_se).max(), depth)))
    title = "\n".join([f"By {choice.criterion}, the best β is {choice.beta:.3g}", *choice.warnings[:1]])
    return panel.finish(title, f'β ("{choice.tempering}" tempering)', f"{choice.criterion} less the best (nats)")
