"""Figures of a comparison, of held-out scores and of a choice of β. Each function returns the matplotlib Figure.

By default the figure is pyplot's, so it shows in a notebook and with `plt.show()`. Pass Axes as `ax` (`axes` for a
grid) to draw in your own layout. Or pass a blank `matplotlib.figure.Figure()` there: it is sized and filled, needs no
display, and leaves nothing to close.
"""

from bayesapprox.plots.accuracy import error_vs_beta, error_vs_cost, where
from bayesapprox.plots.curves import predictive
from bayesapprox.plots.habitat import response_curves, suitability_map
from bayesapprox.plots.held_out import beta_curve, calibration, log_loss_vs_beta, predictive_check
from bayesapprox.plots.intervals import intervals
from bayesapprox.plots.many import failures, forest
from bayesapprox.plots.styles import style
from bayesapprox.plots.weights import corner

__all__ = [
    "beta_curve",
    "calibration",
    "corner",
    "error_vs_beta",
    "error_vs_cost",
    "failures",
    "forest",
    "intervals",
    "log_loss_vs_beta",
    "predictive",
    "predictive_check",
    "response_curves",
    "style",
    "suitability_map",
    "where",
]
