"""Negative binomial regression, for counts that vary more than Poisson's."""

from typing import Any

import numpy as np
from scipy import special
from scipy.optimize import minimize

from bayesapprox.core.errors import UnknownNormaliser
from bayesapprox.core.wording import option
from bayesapprox.models import own_weights
from bayesapprox.models.architectures import Architecture
from bayesapprox.models.distributions import Distribution
from bayesapprox.models.family import Family
from bayesapprox.models.inputs import Column, Rows
from bayesapprox.models.outputs import OutputModel
from bayesapprox.models.separation import only_zeros
from bayesapprox.models.supports import Counts
from bayesapprox.numerics.arrays import Array

# Of log shape. It reaches from a shape of 0.01, which is nearly all zeros, to 100, which is nearly Poisson.
_SHAPE_SD = 2.5
# Above this shape, differences of log Γ and of its derivatives lose their digits, and series take over.
_LARGE = 1e4


class NegativeBinomial(OutputModel):
    """E = −log of the negative binomial with the mean μ = exposure · exp(F + offset) and the variance μ + μ²/shape.

    `exposure` and `offset` are each a `Column` of X, or left out. The last weight is `shape`, which R calls theta. The
    regularizer does not see it: its `shape_prior` is a SciPy distribution, by default log shape ~ N(0, 2.5²). Z_E is
    known only at β = 1, so any other β needs the tempering "likelihood" or "posterior".
    """

    support = Counts()
    smooth = convex_in_output = True

    def __init__(
        self,
        architecture: Architecture | None = None,
        *,
        exposure: Column | None = None,
        offset: Column | None = None,
        shape_prior: Any = None,
    ) -> None:
        super().__init__(architecture, exposure=exposure, offset=offset)
        self._own_prior = own_weights.shape_prior(shape_prior, _SHAPE_SD)

    def _bind(self, X: Array, y: Array) -> None:
        self._bind_architecture(X)
        self._add_own(["shape"], 1.0)

    def check_on_entry(self, w: Array, y: Array, rows: Rows, beta: float) -> None:
        super().check_on_entry(w, y, rows, beta)
        if beta != 1:
            raise UnknownNormaliser(
                'The negative binomial has no cheap Z_E at any β but 1, and the "energy" convention needs one. Use '
                f"{option('tempering', 'likelihood')} or {option('tempering', 'posterior')}."
            )

    def distribution_at(self, F: Array, W: Array, rows: Rows, beta: float) -> "GammaPoisson":
        return GammaPoisson(F[:, 0] + np.log(rows.side.get("exposure", 1.0)), W[:, -1:])

    def _output_gradient(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        G = self.distribution_at(F, W, rows, beta)
        r = G.shape
        p = special.expit(G.odds)
        q = special.expit(-G.odds)
        return np.stack([y * q - r * p, _rise(r, y, 1) + special.log_expit(-G.odds) + p - y * q / r], axis=1)

    def _output_hessian(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        G = self.distribution_at(F, W, rows, beta)
        r = G.shape[0]
        p = special.expit(G.odds[0])
        q = special.expit(-G.odds[0])
        cross = p * (p - y * q / r)
        return np.array([[(y + r) * p * q, cross], [cross, -_rise(G.shape, y, 2)[0] - p * p / r - y * (q / r) ** 2]])

    def working_weights(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        """The expected curvature in F, (k, n), with which lme4 integrates group effects out."""
        G = self.distribution_at(F, W, rows, beta)
        return G.shape * special.expit(G.odds)

    def _fisher(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        G = self.distribution_at(F, W, rows, beta)
        r = G.shape.item()
        p = special.expit(G.odds[0])
        # The mean of ψ′(r) − ψ′(y + r) is ∫ t exp(−rt) (1 − E exp(−ty)) / (1 − exp(−t)) dt, taken here over log t.
        total = np.zeros(len(p))
        step = 0.25
        for t in np.exp(np.arange(-30, 4, step)) / r:
            lost = -np.expm1(-t)
            total -= step * t * t * np.exp(-r * t) / lost * np.expm1(-r * np.log1p(np.exp(G.odds[0]) * lost))
        return np.array([[r * p, 0 * p], [0 * p, np.maximum(total - p / r, 0)]])

    def why_no_optimum(self, w: Array | None, y: Array, rows: Rows, beta: float, free: Array) -> str | None:
        if not self.architecture.linear:
            return None
        if w is not None and w[-1] < _LARGE and self.distribution(w[None], rows, beta).curve().min() > 1e-6:
            return None
        if (reason := only_zeros(y, rows.X, self.space.names, free)) or not free.all():
            return reason
        # At the Poisson's own maximum, this is the slope of the log likelihood in 1/shape.
        if rows.weighted(np.square(y - self._poisson_means(y, rows)) - y).sum() > 0:
            return None
        return "the counts vary no more than Poisson's, so the likelihood rises for ever along shape. Fit a Poisson"

    def _poisson_means(self, y: Array, rows: Rows) -> Array:
        known = self.distribution(np.append(np.zeros(self._seen), 1)[None], rows, 1.0).curve()[0]
        basis = np.linalg.qr(rows.X)[0]

        def loss(v: Array) -> tuple[float, Array]:
            means = known * np.exp(basis @ v)
            return rows.weighted(means - y * (basis @ v)).sum(), rows.weighted(means - y) @ basis

        return known * np.exp(basis @ minimize(loss, np.log((y + 0.5) / known) @ basis, jac=True).x)


def _rise(r: Array, y: Array, order: int) -> Array:
    """log Γ(r + y) − log Γ(r), or its derivative of this order in r: (k, 1) and (m,) → (k, m)."""
    y, which = np.unique(y, return_inverse=True)
    function = (special.gammaln, special.digamma, lambda x: special.zeta(2, x))[order]
    values = function(r + y) - function(r)
    if r.max() > _LARGE:
        s = r + y
        growth = np.log1p(y / r)
        series = (
            y * np.log(s) + (r - 0.5) * growth - y - y / (12 * r * s),
            growth + y / (2 * r * s) + (r**-2 - s**-2) / 12,
            -y / (r * s) - y * (r + s) / (2 * (r * s) ** 2) - (r**-3 - s**-3) / 6,
        )
        values = np.where(r > _LARGE, series[order], values)
    return values[:, which]


class GammaPoisson(Distribution):
    """The negative binomial, for log means `a` (k, m) and shapes (k, 1)."""

    def __init__(self, a: Array, shape: Array) -> None:
        self.a = a
        self.shape = shape
        self.odds = a - np.log(shape)
        self.cdf = lambda y: special.betainc(shape, y + 1, special.expit(-self.odds))

    def _logs(self) -> tuple[Array, Array]:
        """log p and shape · log(1 − p), where p = μ/(μ + shape)."""
        rest = np.log1p(np.exp(-np.abs(self.odds)))
        return np.minimum(self.odds, 0) - rest, -self.shape * (np.maximum(self.odds, 0) + rest)

    def log_prob(self, y: Array) -> Array:
        slope, constant = self._logs()
        return _rise(self.shape, y, 0) - special.gammaln(y + 1) + y * slope + constant

    def curve(self) -> Array:
        return np.exp(self.a)

    def moments(self) -> tuple[Array, Array]:
        return self.curve(), self.curve() * (1 + np.exp(self.odds))

    def sample(self, components: Array, levels: Array, rng: np.random.Generator) -> Array:
        scale = np.exp(self.odds[components])
        rates = rng.gamma(self.shape[components], size=(len(levels), *scale.shape)) * scale
        return rng.poisson(np.minimum(rates, 1e15)).astype(float)  # NumPy refuses a rate near 2⁶³

    def mixed_density(self, y: Array, weights: Array) -> Array:
        """Each count is worked out once a row, and its Γ functions once for all the rows."""
        counts, which = np.unique(y, return_inverse=True)
        heights = np.ascontiguousarray((_rise(self.shape, counts, 0) - special.gammaln(counts + 1)).T)
        found = np.empty(y.shape)
        for j, (slope, constant) in enumerate(zip(*(part.T.copy() for part in self._logs()), strict=True)):
            own, back = np.unique(which.reshape(y.shape)[:, j], return_inverse=True)
            found[:, j] = (np.exp(heights[own] + np.outer(counts[own], slope) + constant) @ weights)[back]
        return found


FAMILIES = [
    Family(
        "negative-binomial",
        NegativeBinomial,
        "counts",
        "negative binomial regression",
        "the log of the mean of {target}",
        "rate ratio",
        f"Shape: learned, under the prior log shape ~ N(0, {_SHAPE_SD:g}²). The variance is mean + mean²/shape.",
    )
]
