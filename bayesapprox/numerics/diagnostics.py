"""ArviZ's diagnostics on plain arrays. It is imported on first use, being slow to load."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from bayesapprox.arrays import Array
from bayesapprox.numerics.draws import normalise

#: Above this Pareto shape, importance weights are too heavy-tailed to be trusted.
PARETO_LIMIT = 0.7


def array_stats() -> Any:
    from arviz_stats.base import array_stats

    return array_stats


@np.errstate(all="ignore")
def mixing(chains: Array) -> tuple[Array, Array]:
    """For each series of `chains` (series, chain, draw): the lesser of bulk and tail ESS, and rank-normalised R-hat.

    A series that never moves, or is not finite, gets an ESS of 0 and an R-hat of ∞.
    """
    flat = chains.reshape(len(chains), -1)
    order, size = np.argsort(flat), flat.shape[1]
    # Ranking once here, for all the statistics, is several times faster than leaving it to each of them.
    ascending = np.take_along_axis(flat, order, 1)
    first = np.maximum.accumulate(np.where(np.diff(ascending, prepend=np.nan) != 0, np.arange(size), 0), axis=1)
    scores: Array = np.empty(flat.shape)
    np.put_along_axis(scores, order, ndtri((np.arange(size) + 0.625) / (size + 0.25))[first], 1)
    scores = scores.reshape(chains.shape)
    series = np.stack([scores, scores <= ndtri(0.05), scores <= ndtri(0.95)])
    ess = array_stats().ess(series, method="mean").min(0)
    r_hat = array_stats().rhat(np.stack([scores, np.abs(scores)]), method="split").max(0)
    moving = (ascending[:, -1] > ascending[:, 0]) & np.isfinite(ess + r_hat)
    return np.where(moving, ess, 0), np.where(moving, r_hat, np.inf)


@np.errstate(all="ignore")
def pareto_smooth(log_weights: Array) -> tuple[Array, float]:
    """Pareto-smoothed importance weights (n,), summing to 1, and the shape k of their tail."""
    weights, total = normalise(log_weights)
    if not np.isfinite(total):
        return weights, np.inf
    # Where no weight stands out, as for an exact approximation, there is no tail to fit.
    if weights.max() * len(weights) < 1.5:
        return weights, 0.0
    try:
        smoothed, k = array_stats().psislw(-np.maximum(log_weights - total, -700))  # it negates its input
    except ValueError:
        return weights, np.inf
    return normalise(smoothed)[0] * (weights > 0), float(np.nan_to_num(k, nan=np.inf, posinf=np.inf))
