"""Whether chains have mixed, and whether importance weights can be trusted."""

import numpy as np
from scipy.special import ndtri

from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.draws import normalise

#: Above this Pareto shape, importance weights are too heavy-tailed to be trusted.
PARETO_LIMIT = 0.7


@np.errstate(all="ignore")
def mixing(chain: Array, ensembles: int) -> tuple[Array, Array]:
    """For each series of `chain` (series, steps, walkers): the lesser of bulk and tail ESS, and R-hat.

    These are the rank-normalised statistics of Vehtari et al. (2021), as in ArviZ, whose general routines took longer
    than the sampling itself. Autocorrelation runs along each walker. R-hat is across the two halves of each ensemble,
    since walkers are not independent chains. A series that never moves gets an ESS of 0 and an R-hat of ∞.
    """
    steps = chain.shape[1] // 2 * 2
    size = steps * chain.shape[2]
    normal = ndtri((np.arange(size) + 0.625) / (size + 0.25))
    ess, r_hat = np.zeros(len(chain)), np.full(len(chain), np.inf)
    for i, series in enumerate(chain):
        values = series[-steps:].ravel()
        order, scores = np.argsort(values), np.empty(size)
        ascending = values[order]
        if not ascending[-1] > ascending[0]:
            continue
        # A rejected move repeats a value, and equal values must get equal scores.
        fresh = np.concatenate([[True], ascending[1:] != ascending[:-1]])
        scores[order] = normal[np.maximum.accumulate(fresh * np.arange(size))]
        tails = scores <= normal[size // 20], scores >= normal[-size // 20]
        ess[i] = size / max(_autocorrelation_time(part - part.mean(), chain.shape[2]) for part in (scores, *tails))
        parts = (scores, np.abs(scores)) if fresh.sum() > 2 else (scores,)  # an event has no spread of its own
        r_hat[i] = max(_r_hat(part.reshape(2, steps // 2, ensembles, -1)) for part in parts)
    return ess, r_hat


def _autocorrelation_time(centred: Array, walkers: int) -> float:
    """By Geyer's initial monotone sequence, for steps of `walkers` values laid end to end."""
    variance, total, previous = centred @ centred, 0.0, np.inf
    for lag in range(0, len(centred), 2 * walkers):
        pair = sum(float(centred[shift:] @ centred[: len(centred) - shift]) for shift in (lag, lag + walkers))
        if not pair > 0:
            break
        previous = min(pair, previous)
        total += previous
    return max(2 * total / variance - 1, 0.5) if variance > 0 else 0.0


def _r_hat(parts: Array) -> float:
    """For (halves, steps, ensembles, walkers)."""
    count, flat = parts.shape[1] * parts.shape[3], parts.ravel()
    means = parts.sum(1).sum(2).ravel() / count
    within = flat @ flat / len(flat) - means @ means / len(means)
    return float(np.sqrt((count - 1) / count + means.var(ddof=1) / within)) if within > 0 else np.inf


@np.errstate(all="ignore")
def pareto_smooth(log_weights: Array) -> tuple[Array, float]:
    """Pareto-smoothed importance weights (n,), summing to 1, and the shape k of their tail (Vehtari et al. 2024).

    A test holds it to ArviZ's, which takes longer to import than a Laplace fit does to run.
    """
    weights, total = normalise(log_weights)
    if not np.isfinite(total):
        return weights, np.inf
    # Where no weight stands out, as for an exact approximation, there is no tail to fit.
    if weights.max() * len(weights) < 1.5:
        return weights, 0.0
    order = np.argsort(weights)
    count = int(min(len(weights) / 5, 3 * np.sqrt(len(weights))))
    cutoff = weights[order[-count - 1]]
    tail = order[weights[order] > cutoff]
    if len(tail) < 5:
        return weights, np.inf
    k, scale = _generalised_pareto(weights[tail] - cutoff)
    if not np.isfinite(k):
        return weights, np.inf
    levels = (np.arange(len(tail)) + 0.5) / len(tail)
    weights[tail] = np.minimum(cutoff + scale * np.expm1(-k * np.log1p(-levels)) / k, weights.max())
    return weights / weights.sum(), k


def _generalised_pareto(excess: Array) -> tuple[float, float]:
    """The shape and scale for ascending `excess`, by Zhang and Stephens (2009), with the shape drawn towards ½."""
    n, m = len(excess), 30 + int(np.sqrt(len(excess)))
    grid = 1 / excess[-1] + (1 - np.sqrt(m / (np.arange(m) + 0.5))) / (3 * excess[int(n / 4 + 0.5) - 1])
    shapes = np.log1p(-np.outer(grid, excess)).mean(1)
    best = normalise(n * (np.log(-grid / shapes) - shapes - 1))[0] @ grid
    k = np.log1p(-best * excess).mean()
    return float((n * k + 5) / (n + 10)), float(-k / best)
