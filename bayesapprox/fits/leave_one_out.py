"""Leave-one-out scores from one fit. Leaving out row i divides the posterior by G(yᵢ) to the likelihood's power."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy.special import betaln

from bayesapprox.core.errors import NotApplicable
from bayesapprox.core.wording import either
from bayesapprox.models.distributions import Distribution
from bayesapprox.models.frequencies import expansion
from bayesapprox.models.inputs import Rows
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.diagnostics import PARETO_LIMIT, pareto_smooth
from bayesapprox.numerics.draws import log_sum_exp
from bayesapprox.posteriors.bridge import Pointwise
from bayesapprox.posteriors.predicts import Predicts


class Score(float):
    """A sum of log probabilities over rows, with its terms in `pointwise` (n,), its `se`, and any `warnings`.

    It is in the target's own units. Where rows have frequencies, it is that of the expanded table.
    """

    terms: Array  # one for each training row, whatever its frequency
    counts: Array
    warnings: list[str]

    def __new__(cls, terms: Array, counts: Array, warnings: Iterable[str] = ()) -> "Score":
        score = super().__new__(cls, (counts * terms).sum())
        score.terms = terms
        score.counts = counts
        score.warnings = list(warnings)
        return score

    @classmethod
    def of(cls, posterior: Predicts, terms: Array, warnings: Iterable[str] = ()) -> "Score":
        """From the log probability of each training y."""
        return cls(terms + posterior.log_jacobian(posterior.y), posterior.rows.counts, warnings)

    def __getnewargs__(self) -> Any:
        return self.terms, self.counts

    @property
    def pointwise(self) -> Array:
        if (self.counts % 1).any() or (self.counts == 1).all():
            return self.counts * self.terms
        return self.terms[expansion(self.counts)]

    @property
    def se(self) -> float:
        return float(np.sqrt(self.counts @ np.square(self.terms - self / self.counts.sum())))

    def __repr__(self) -> str:
        return " ".join([float.__repr__(self), *(f"({warning})" for warning in self.warnings)])


def _powers(posterior: Predicts) -> Array:
    """Of each row's likelihood that is taken out, (n,): one of the rows that it stands for."""
    return posterior.temperatures.likelihood * np.minimum(posterior.rows.counts, 1)


def _label(posterior: Predicts, row: Any) -> Any:
    return row if posterior.row_labels is None else posterior.row_labels[row]


@np.errstate(all="ignore")
def by_importance(
    posterior: Predicts, W: Array, weights: Array, distributions: Callable[[Array, Rows], Distribution]
) -> Score:
    """By Pareto-smoothed importance sampling from weighted points."""
    powers = _powers(posterior)
    found = []
    for part in blocks(len(posterior.y), len(W) * posterior.model.distribution_size, 2**20):
        distribution = distributions(W, posterior.rows[part])
        power = powers[part]
        log_probs = distribution.log_prob(posterior.y[part])
        # A generative model forgets the whole row, and is then shown its inputs again.
        inputs = 0 if distribution.log_inputs is None else (1 - power) * distribution.log_inputs
        found.append(_reweighted(weights, log_probs, inputs - power * log_probs))
    terms, doubtful = np.hstack(found)
    rows = [_label(posterior, row) for row in np.flatnonzero(doubtful)]
    return Score.of(posterior, terms, _warnings(rows, f"Use {either('cross_validate', '--folds')}."))


@np.errstate(all="ignore")
def from_pointwise(posterior: Pointwise, W: Array, weights: Array) -> Score:
    """As `by_importance`, from the model's own log likelihood of each row."""
    log_probs = posterior.log_likelihoods(W)
    if len(undefined := np.argwhere(np.isnan(log_probs))):
        raise NotApplicable(
            f"The model's log likelihood of row {undefined[0, 1] + 1} is NaN on some draws: it is not set, or the "
            "block that computes it fails there."
        )
    terms, doubtful = _reweighted(weights, log_probs, -posterior.temperatures.likelihood * log_probs)
    return Score(terms, np.ones(len(terms)), _warnings(np.flatnonzero(doubtful) + 1, "Fit again without each."))


def _reweighted(weights: Array, log_probs: Array, log_ratios: Array) -> Array:
    """From two arrays (k, n): the score of each row, and whether it is in doubt, (2, n)."""
    found = []
    for log_prob, log_ratio in zip(log_probs.T, log_ratios.T, strict=True):
        smoothed, k = pareto_smooth(np.log(weights) + log_ratio)
        # Where few draws carry the weight, they have not reached the tail, and k comes out too low.
        limit = 0.5 if 5 * (weights @ weights) < smoothed @ smoothed else PARETO_LIMIT
        found.append((log_sum_exp(np.log(smoothed) + log_prob), k > limit))
    return np.array(found, float).T


def _warnings(doubtful: Any, remedy: str) -> list[str]:
    if not len(doubtful):
        return []
    return [
        f"Leaving out {len(doubtful)} of the rows (the first is row {doubtful[0]}) changes the posterior too much for "
        f"importance sampling, by its Pareto k, so the score is likely too high. {remedy}"
    ]


def gaussian_score(
    posterior: Predicts, curve: Array, curve_sd: Array, noise_sd: Array, precision: tuple[float, float] | None = None
) -> Score:
    """Exactly, for a Gaussian curve under Gaussian noise; both in units of s if 1/s² is Gamma(*precision)."""
    power = _powers(posterior)
    kept = 1 - power * (curve_sd / noise_sd) ** 2
    if kept.min() < 1e-12 or (precision and precision[0] <= power.max() / 2):
        raise NotApplicable(
            f"Without row {_label(posterior, kept.argmin())} the posterior is improper, so that row has no score. "
            "Add a Ridge."
        )
    residual = (posterior.y - curve) / kept
    variance = noise_sd**2 + curve_sd**2 / kept
    if precision is None:
        return Score.of(posterior, -(residual**2 / variance + np.log(2 * np.pi * variance)) / 2)
    shape = precision[0] - power / 2
    rate = precision[1] - power * kept * (residual / noise_sd) ** 2 / 2
    spread = 2 * rate * variance
    return Score.of(
        posterior, -(shape + 0.5) * np.log1p(residual**2 / spread) - np.log(spread) / 2 - betaln(0.5, shape)
    )
