"""Whether the answer is any good: the model's fit, calibration on held-out rows, and scores across β."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesapprox.comparison.display import fraction
from bayesapprox.comparison.model_check import check_model
from bayesapprox.comparison.result import Comparison
from bayesapprox.comparison.scores import Scores
from bayesapprox.comparison.temperature import BetaChoice
from bayesapprox.fits.approximation import Approximation
from bayesapprox.models.supports import Classes
from bayesapprox.plots.canvas import GREY, PALE, Panel, absent, beta_axis
from bayesapprox.plots.styles import style


def predictive_check(fit: Approximation, *, ax: Axes | Figure | None = None) -> Figure:
    """The training rows against what the model expects of them, with a band that holds 95% of a sound model's points.

    For classes it shows the frequencies in bins of rows, and otherwise the quantile residuals in order.
    """
    check = check_model(fit)
    support = fit.model.support
    panel = Panel(ax)
    classes = isinstance(support, Classes)
    labels = ["training rows"] if len(check.expected) == 1 else fit.model.labels or map(str, range(len(check.expected)))
    curves = zip(labels, check.expected, check.observed, *check.band, strict=True)
    for (label, x, y, low, high), marker in zip(curves, cycle("osD^vPX"), strict=False):
        panel.entries["where a sound model's would be"] = panel.ax.fill_between(x, low, high, color=PALE, linewidth=0)
        look: dict[str, Any] = {
            "markersize": 6 if classes else 3,
            "color": None if len(check.expected) > 1 else "black",
        }
        (panel.entries[label],) = panel.ax.plot(x, y, marker, **look)
    panel.ax.axline((check.expected.mean(),) * 2, slope=1, color=GREY, linewidth=0.9, zorder=1.5)
    title = "Could the model have made these data?"
    if classes:
        return panel.finish(title, "predicted probability", "observed frequency")
    return panel.finish(title, "residual that the model expects, in sds", "residual found, in sds")


def calibration(scores: Scores, *, ax: Axes | Figure | None = None) -> Figure:
    """What happened against what each method predicted, from `score` or `cross_validate`.

    Bars are two standard errors. For classes it shows frequencies, and for numbers the coverage of intervals.
    """
    panel = Panel(ax)
    table = scores.table
    (panel.entries["perfect"],) = panel.ax.plot([0, 1], [0, 1], color="black", linewidth=0.9)
    for method in table.method:
        curve = scores.calibration[scores.calibration.method == method]
        look = style(method)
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


def log_loss_vs_beta(result: Comparison, *, tempering: str | None = None, ax: Axes | Figure | None = None) -> Figure:
    """The cold-posterior curve: `result.log_losses()` against β, for the reference and for each method.

    Bars are two standard errors of the change from the posterior's own β. A hollow marker is a reference in doubt.
    """
    lead = result.round(None, tempering)
    table = result.log_losses()
    panel = Panel(ax)
    table = table[table.tempering == lead.tempering]
    methods = list(dict.fromkeys(table.method))
    step = 0.06 * max(np.log(table.beta.max() / table.beta.min()), 1) / max(len(methods), 6)
    for k, method in enumerate(methods):
        curve = table[table.method == method]
        look = style(method)
        x = curve.beta * np.exp(step * (k - (len(methods) - 1) / 2))
        loss = curve.log_loss.replace(np.inf, np.nan)
        look |= {"marker": "o", "linewidth": 2.2, "zorder": 3} if method == "reference" else {}
        panel.ax.vlines(x, loss - 2 * curve.gap_se, loss + 2 * curve.gap_se, color=look["color"], linewidth=1)
        (panel.entries[method],) = panel.ax.plot(x, loss, **look)
        if method == "reference" and (doubted := curve.note != "").any():
            look |= {"linestyle": "", "markerfacecolor": "white"}
            (panel.entries["reference in doubt"],) = panel.ax.plot(x[doubted], loss[doubted], **look)
    beta_axis(panel.ax, table.beta if len(table) else [lead.beta])
    title = f"Log loss on {result.judged}\nBars: ± 2 standard errors of the change from β = {fraction(lead.beta)}"
    return panel.finish(title, f'β ("{lead.tempering}" tempering)', "held-out log loss (nats a row)")


def beta_curve(choice: BetaChoice, *, ax: Axes | Figure | None = None) -> Figure:
    """The score of each β less that of the best, from `choose_beta`, with a band of two standard errors.

    The view holds the top of the curve: the five best β, and any others within ten nats.
    """
    panel = Panel(ax)
    table = choice.table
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
