"""A fit's predictions as a table, in the user's units."""

from typing import Any

import numpy as np
import pandas as pd

from bayesapprox.core.density import Density
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.draws import Point
from bayesapprox.models.supports import Classes
from bayesapprox.numerics.arrays import fraction
from bayesapprox.posteriors.predicts import Predicts
from bayesapprox.tables.design.columns import with_text_names
from bayesapprox.tables.design.encoding import Encoding
from bayesapprox.tables.design.matrix import Design, Factor, Feature
from bayesapprox.tables.design.target import Target
from bayesapprox.tables.problem import TablePosterior
from bayesapprox.tables.reading.reader import Source, Table, beside, read_sheet, with_whole_numbers


def predict_table(fit: Approximation, source: Source, *, level: float = 0.9, **reading: Any) -> Table:
    """The rows of a file or a DataFrame with their predictions beside them, and notices, the fit's warnings first.

    The rows are encoded as the training rows were. One that lacks an input keeps its place, with no prediction.
    `reading` holds `separator`, `decimal`, `encoding`, `header_row` and `sheet`, as in `from_table`.
    """
    posterior = fit.supervised
    level = fraction(level, "level")
    sheet = read_sheet(source, **reading)
    encoding = posterior.encoding if isinstance(posterior, TablePosterior) else _by_name(posterior)
    frame, notices = sheet.table([*encoding.text_columns, *sheet.respelled(besides=encoding.quantities)])
    frame = with_text_names(frame)
    rows = encoding.encode(frame, with_target=False)
    found = prediction_table(fit, None if rows.X.columns.empty else rows.X, level)
    found = found.iloc[np.arange(len(rows.X)) % len(found)]  # a model without inputs predicts one row
    found = found.set_axis(np.flatnonzero(rows.usable)).reindex(range(len(frame))).set_axis(frame.index)
    given = beside(with_whole_numbers(frame), found.columns)
    warnings = [f"Warning: {warning}" for warning in fit.warnings]
    if isinstance(fit, Point):
        warnings.append(f"{fit.method} is a point estimate, so its intervals leave out the uncertainty of the weights.")
    return Table(pd.concat([given, found], axis=1), (*warnings, *notices, *rows.notices))


def target_of(posterior: Density) -> Target:
    """How y maps to the target column."""
    return posterior.encoding.target if isinstance(posterior, TablePosterior) else Target("y", "regression")


def _by_name(posterior: Predicts) -> Encoding:
    """For a fit made from arrays: the encoding that picks its columns by name and changes nothing."""
    inputs = posterior.model.inputs
    if inputs.width and inputs.labels is None:
        raise ValueError(
            "This fit was made from an array without column names, so a table's columns cannot be matched to it. "
            "Call fit.predict(X), or fit again on a DataFrame."
        )
    features = tuple(Feature(name, ((j, 0),)) for j, name in enumerate(inputs.names))
    return Encoding(target_of(posterior), inputs.names, Design(tuple(map(Factor, inputs.names)), features))


def prediction_table(fit: Approximation, X: Any, level: float = 0.9) -> pd.DataFrame:
    """A row for each row of the encoded X.

    For classes: the likeliest, then each one's probability and the central interval of that. For numbers: the mean,
    the sd and the interval of a new value, then the interval of the curve itself.
    """
    predictive = fit.predict(X)
    support = fit.model.support
    low, high = predictive.mean_interval(level)
    target = target_of(fit.posterior)
    if isinstance(support, Classes):
        labels = fit.model.labels or target.labels
        labels = labels if len(labels) == support.k else tuple(map(str, range(support.k)))
        if support.k == 2:
            low, high = np.c_[1 - high, low], np.c_[1 - low, high]
        p = predictive.probabilities
        found = {"predicted": np.array(labels)[p.argmax(1)]}
        for j, label in enumerate(labels):
            found |= {f"P({label})": p[:, j], f"P({label}) low": low[:, j], f"P({label}) high": high[:, j]}
        return pd.DataFrame(found)
    mean, sd = fit.supervised.target_moments(predictive)
    ends = zip(("low", "high", "curve low", "curve high"), (*predictive.interval(level), low, high), strict=True)
    return pd.DataFrame({"predicted": mean, "sd": sd} | {name: fit.supervised.to_target(end) for name, end in ends})
