"""The figures of a comparison as PNG, with their captions, in the user's units."""

import io
from collections.abc import Callable
from functools import partial
from typing import Any

from matplotlib.figure import Figure

from bayesapprox import plots
from bayesapprox.comparison.result import Comparison
from bayesapprox.core.errors import NotApplicable
from bayesapprox.plots.curves import can_be_sliced
from bayesapprox.plots.inputs import chosen_input
from bayesapprox.posteriors.predicts import Predicts
from bayesapprox.report.contents import Contents
from bayesapprox.tables.problem import TablePosterior

CAPTIONS = {
    "intervals": "Each method's interval, beside the reference's, which is shaded. Each panel has its own verdicts.",
    "predictive-check": "The model against the rows that it was fitted to. Many points outside the band show a misfit.",
    "error-vs-beta": "Each method's error as β changes. A method is good enough where it lies below the tolerance.",
    "error-vs-cost": "Error against cost. The best buy is the leftmost large marker below the tolerance.",
    "predictive": "What each method predicts, over the data.",
    "where": "Where each method differs from the reference.",
    "corner": "The weights, with each method laid over the reference.",
    "calibration": "What happened on rows that were not fitted, against what was predicted. The diagonal is ideal.",
}


def png(draw: Callable[..., Figure], place: str = "ax") -> bytes:
    """What `draw` puts on a blank figure. Without pyplot it needs no display, and leaves nothing open."""
    buffer = io.BytesIO()
    draw(**{place: Figure()}).savefig(buffer, format="png", dpi=140, facecolor="white")
    return buffer.getvalue()


def pictures(contents: Contents) -> tuple[dict[str, bytes], list[str]]:
    """The figures that apply by name, and a sentence for each that could not be drawn."""
    result = contents.result
    scores = contents.scores
    x_axis, y_axis = _axes(result)
    wanted: dict[str, Callable[..., Figure]] = {}
    if result.measure.place == "quantity":
        wanted["intervals"] = partial(plots.intervals, result)
    if contents.estimates and contents.estimates.check:
        wanted["predictive-check"] = partial(plots.predictive_check, contents.estimates.fit)
    if any(cell.measured for done in result.rounds for cell in done.cells):
        if len({done.beta for done in result.rounds}) > 1:
            wanted["error-vs-beta"] = partial(plots.error_vs_beta, result, tempering=result.round().tempering)
        wanted["error-vs-cost"] = partial(plots.error_vs_cost, result)
    if result.inputs is not None and isinstance(result.posterior, Predicts):
        along = x_axis if can_be_sliced(result.posterior) else {}  # otherwise it is drawn row by row
        wanted["predictive"] = partial(plots.predictive, result, **along, **y_axis)
    if result.measure.place != "input":
        wanted["where"] = partial(plots.where, result)
    elif result.inputs is not None and len(result.inputs) > 1:
        wanted["where"] = partial(plots.where, result, **x_axis)
    wanted["corner"] = partial(plots.corner, result)
    if scores:
        wanted["calibration"] = partial(plots.calibration, scores)
    drawn = {}
    missing = []
    for name, draw in wanted.items():
        try:
            drawn[name] = png(draw, "axes" if name in ("corner", "intervals") else "ax")
        except (NotApplicable, ValueError) as error:  # the verdicts are worth having without it
            missing.append(f"The figure {name!r} is left out. {error}")
    return drawn, missing


def _axes(result: Comparison) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments that put an input and the target in the table's own units."""
    if not isinstance(result.posterior, TablePosterior):
        return {}, {}
    encoding = result.posterior.encoding
    column = chosen_input(result, None)
    y_axis = {"y_units": (encoding.target.center, encoding.target.scale), "y_label": encoding.target.modelled}
    if column is None or column >= len(encoding.names) or encoding.design.features[column].lower:
        return {}, y_axis
    feature = encoding.design.features[column]
    return {"along": column, "x_units": (feature.center, feature.scale), "x_label": feature.name}, y_axis
