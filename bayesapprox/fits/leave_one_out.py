"""Leave-one-out scores from one fit. Leaving out row i divides the posterior by G(yᵢ) to the likelihood's power."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy.special import betaln

from bayesapprox.core.errors import NotApplicable
from bayesapprox.models.distributions import Distribution
from bayesapprox.models.inputs import Rows
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.diagnostics import PARETO_LIMIT, pareto_smooth
from bayesapprox.numerics.draws import log_sum_exp
from bayesapprox.posteriors.predicts import Predicts


class Score(float):
    """A sum of log probabilities over rows, with its terms in `pointwise` (n,), its `se`, and any `warnings`."""

    pointwise: Array
    warnings: list[str]

    def __new__(cls, pointwise: Array, warnings: Iterable[str] = ()) -> "Score":
        score = super().__new__(cls, pointwise.sum())
        score.pointwise, score.warnings = pointwise, list(warnings)
        return score

    def __getnewargs__(self) -> Any:
        return (self.pointwise,)

    @property
    def se(self) -> float:
        return float(np.sqrt(len(self.pointwise) * self.pointwise.var()))

    def __repr__(self) -> str:
        return " ".join([float.__repr__(self), *(f"({warning})" for warning in self.warnings)])


@np.errstate(all="ignore")
def by_importance(
    posterior: Predicts, W: Array, weights: Array, distributions: Callable[[Array, Rows], Distribution]
) -> Score:
    """By Pareto-smoothed importance sampling from weighted points."""
    power, doubtful = posterior.temperatures.likelihood, []
    terms: list[Array] = []
    for part in blocks(len(posterior.y), len(W) * posterior.model.distribution_size, 2**20):
        distribution = distributions(W, posterior.rows[part])
        log_probs = distribution.log_prob(posterior.y[part])
        # A generative model forgets the whole row, and is then shown its inputs again.
        inputs = 0 if distribution.log_inputs is None else (1 - power) * distribution.log_inputs
        for log_prob, log_ratio in zip(log_probs.T, (inputs - power * log_probs).T, strict=True):
            smoothed, k = pareto_smooth(np.log(weights) + log_ratio)
            # Where few draws carry the weight, they have not reached the tail, and k comes out too low.
            if k > (0.5 if 5 * (weights @ weights) < smoothed @ smoothed else PARETO_LIMIT):
                doubtful.append(len(terms))
            terms.append(log_sum_exp(np.log(smoothed) + log_prob))
    warning = (
        f"Leaving out {len(doubtful)} of the rows (the first is row {min(doubtful, default=0)}) changes the posterior "
        "too much for importance sampling, by its Pareto k, so the score is likely too high. Use cross_validate."
    )
    return Score(np.array(terms), [warning] * bool(doubtful))


def gaussian_score(
    posterior: Predicts, curve: Array, curve_sd: Array, noise_sd: Array, precision: tuple[float, float] | None = None
) -> Score:
    """Exactly, for a Gaussian curve under Gaussian noise; both in units of s if 1/s² is Gamma(*precision)."""
    power = posterior.temperatures.likelihood
    kept = 1 - power * (curve_sd / noise_sd) ** 2
    if kept.min() < 1e-12 or (precision and precision[0] <= power / 2):
        raise NotApplicable(
            f"Without row {kept.argmin()} the posterior is improper, so that row has no score. Add a Ridge."
        )
    residual, variance = (posterior.y - curve) / kept, noise_sd**2 + curve_sd**2 / kept
    if precision is None:
        return Score(-(residual**2 / variance + np.log(2 * np.pi * variance)) / 2)
    shape, rate = precision[0] - power / 2, precision[1] - power * kept * (residual / noise_sd) ** 2 / 2
    spread = 2 * rate * variance
    return Score(-(shape + 0.5) * np.log1p(residual**2 / spread) - np.log(spread) / 2 - betaln(0.5, shape))
