"""logmean, Bayes' rule, and entropies in nats. Each works along the last axis of its arrays."""

from numbers import Real
from typing import Any

import numpy as np
from scipy.special import entr, rel_entr, xlogy

from bayesapprox.numerics.arrays import Array, finite_array


def logmean(values: Any, beta: float) -> Any:
    """−(1/β) log of the mean of exp(−β · values), (…, p) → (…).

    It is the minimum at β = +∞, the mean at 0 and the maximum at −∞, and exceeds the free energy by (log p)/β.
    """
    V = _filled(values, "values")
    if not isinstance(beta, Real) or np.isnan(beta):
        raise ValueError(f"beta must be one number, which may be 0, negative or infinite, got {beta!r}.")
    extreme = V.min(-1) if beta > 0 else V.max(-1)
    if np.isinf(beta):
        return extreme
    with np.errstate(all="ignore"):
        exponents = -beta * (V - extreme[..., None])  # never above 0
        # expm1 and log1p keep the digits that a small β would lose, until its effect is below rounding.
        soft = extreme - np.log1p(np.expm1(exponents).mean(-1)) / beta
    return np.where(exponents.min(-1) > -1e-17, V.mean(-1), soft)[()]


def bayes_rule(prior: Any, likelihood: Any) -> tuple[Array, Any]:
    """P(class | x), (…, k), and P(x), (…), from P(class), (k,), and P(x | class), (…, k), which may be a density."""
    prior, likelihood = _matching(_distribution(prior, "prior"), _filled(likelihood, "likelihood"))
    if likelihood.min() < 0:
        raise ValueError(f"likelihood must be 0 or more, but holds {likelihood.min():g}. If it is a log, pass its exp.")
    evidence = (prior * likelihood).sum(-1)
    if not evidence.all():
        raise ValueError("The observation has probability 0 under every class that the prior allows. Widen either.")
    return prior * likelihood / evidence[..., None], evidence


def entropy(p: Any) -> Any:
    """−Σ p log p, (…, k) → (…)."""
    return entr(_distribution(p, "p")).sum(-1)


def relative_entropy(p: Any, q: Any) -> Any:
    """Σ p log(p/q), (…, k) → (…). It is not symmetric, and is +∞ where q rules out something that p allows."""
    return rel_entr(*_matching(_distribution(p, "p"), _distribution(q, "q"))).sum(-1)


def log_loss(p: Any, q: Any) -> Any:
    """−Σ p log q, (…, k) → (…): the mean loss of predicting q when outcomes follow p, or have the frequencies p."""
    return -xlogy(*_matching(_distribution(p, "p"), _distribution(q, "q"))).sum(-1)


def _filled(values: Any, name: str) -> Array:
    array = np.atleast_1d(finite_array(values, name))
    if not array.size:
        raise ValueError(f"{name} is empty. Give at least one number.")
    return array


def _distribution(values: Any, name: str) -> Array:
    p = _filled(values, name)
    if p.min() < 0 or np.abs(p.sum(-1) - 1).max() > 1e-6:
        raise ValueError(
            f"{name} must hold probabilities that sum to 1 along its last axis, but its least is {p.min():g} and its "
            f"sums run from {p.sum(-1).min():g} to {p.sum(-1).max():g}. Divide counts by their sum."
        )
    return p


def _matching(a: Array, b: Array) -> tuple[Array, Array]:
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"Both arrays must have one entry an outcome, but have shapes {a.shape} and {b.shape}.")
    return a, b
