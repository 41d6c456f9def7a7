"""A fit's predictions as a table, in the user's units."""

from typing import Any

import numpy as np
import pandas as pd

from bayesapprox.approximation import Approximation
from bayesapprox.io.units import target_of
from bayesapprox.models.supports import Classes


def prediction_table(fit: Approximation, X: Any, level: float = 0.9) -> pd.DataFrame:
    """A row for each row of the encoded X.

    For classes: the likeliest, then each one's probability and the central interval of that. For numbers: the mean,
    the sd and the interval of a new value, then the interval of the curve itself.
    """
    predictive, support = fit.predict(X), fit.model.support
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
    # Tails as heavy as Cauchy's have no mean, so their centre stands in.
    centre = np.where(np.isnan(predictive.mean), predictive.curve, predictive.mean)
    names = "predicted", "low", "high", "curve low", "curve high"
    table = pd.DataFrame(dict(zip(names, (centre, *predictive.interval(level), low, high), strict=True)))
    table = target.center + target.scale * table
    table.insert(1, "sd", target.scale * np.sqrt(predictive.variance))
    return table
