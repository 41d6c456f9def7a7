"""Poisson regression. Under the lecture's tempering G_β is Conway–Maxwell–Poisson, whose mean is not the rate."""

from functools import lru_cache

import numpy as np
from scipy import special

from bayesapprox.models.architectures import Architecture
from bayesapprox.models.distributions import Distribution, merge
from bayesapprox.models.family import Family
from bayesapprox.models.inputs import Column, Rows
from bayesapprox.models.outputs import OutputModel
from bayesapprox.models.separation import only_zeros
from bayesapprox.models.supports import Counts
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.draws import log_sum_exp
from bayesapprox.numerics.partition.line import Line

_LEAST_SUMMED_BETA = 0.002  # below it there are too many terms to add one by one


class Poisson(OutputModel):
    """E = μ − y log μ + log y!, with μ = exposure · exp(F + offset). Each is a `Column` of X, or left out."""

    support = Counts()
    smooth = convex_in_output = True

    def __init__(
        self, architecture: Architecture | None = None, *, exposure: Column | None = None, offset: Column | None = None
    ) -> None:
        super().__init__(architecture, exposure=exposure, offset=offset)

    def distribution_at(self, F: Array, W: Array, rows: Rows, beta: float) -> "TemperedPoisson":
        return TemperedPoisson(F[:, 0] + np.log(rows.side.get("exposure", 1.0)), beta)

    def _output_gradient(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        return beta * (y - self.distribution_at(F, W, rows, beta).mean())[:, None]

    def _output_hessian(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        return beta**2 * self.distribution_at(F, W, rows, beta).moments()[1][None]

    def why_no_optimum(self, w: Array | None, y: Array, rows: Rows, beta: float, free: Array) -> str | None:
        if not self.architecture.linear or y.all():
            return None
        if w is not None and self.distribution(w[None], rows, beta).moments()[0].min() > 1e-6:
            return None
        return only_zeros(y, rows.X, self.space.names, free)


def _energy(a: Array, y: Array) -> Array:
    """E at a = log μ, as the deviance plus what is left of log y!, which keeps its digits for large counts."""
    some = np.maximum(y, 1)
    gap = a - np.log(some)
    large = np.maximum(y, 30)
    stirling = np.log(2 * np.pi * large) / 2 + (1 / 12 - (1 / 360 - 1 / 1260 / large**2) / large**2) / large
    rest = np.where(y < 30, special.gammaln(some + 1) - some * np.log(some) + some, stirling)
    change = np.expm1(gap)
    return np.where(y > 0, some * (change - gap) + rest, change + 1)


def _line(a: Array, beta: float) -> Line:
    start = np.exp(np.minimum(a, 33))
    return Line(lambda index, y: beta * _energy(a[index, None], y), np.round(start), 1.0, 0.0, np.inf, discrete=True)


def _summed(a: float, beta: float) -> float:
    """log Z_E to rounding error, over the counts whose term is within e⁻⁴⁰ of the largest by Bernstein's inequality."""
    mean = np.exp(a)
    sd = np.sqrt(mean / beta)
    low = max(np.floor(mean - 9 * sd) - 2, 0)
    # Away from zero the terms are a smooth peak, whose sum every few of them give.
    stride = max(sd // 3, 1) if low else 1
    y = np.arange(low, mean + 9 * sd + 27 / beta + 3, stride)
    return float(log_sum_exp(-beta * _energy(np.array(a), y)) + np.log(stride))


class _Normaliser:
    """log Z_E and its derivatives in a = log μ at one β: a spline through exact sums, refined until good to 1e-10."""

    def __init__(self, beta: float) -> None:
        from scipy.interpolate import PPoly, make_interp_spline

        # Below the table only y = 0 counts, and above it Laplace's approximation of the sum is exact.
        self.beta = beta
        self.low = -32 / beta - 1
        self.high = np.log(1e9 * max(beta, 1 / beta))
        a = np.sinh(np.linspace(np.arcsinh(self.low), np.arcsinh(self.high), 200))
        values = self._exact(a)
        pending = np.arange(len(a) - 1)
        for _ in range(24):
            spline = make_interp_spline(a, values, k=5)
            middle = (a[pending] + a[pending + 1]) / 2
            exact = self._exact(middle)
            rough = np.abs(spline(middle) - exact) > 1e-10 * (1 + np.abs(exact)) + 1e-13 * np.sqrt(
                beta * np.exp(middle)
            )
            if not rough.any():
                break
            added = pending[rough] + 1 + np.arange(rough.sum())
            a, values = (np.insert(old, pending[rough] + 1, new[rough]) for old, new in ((a, middle), (values, exact)))
            pending = np.unique(np.clip(added[:, None] + np.arange(-3, 3), 0, len(a) - 2))
        else:
            raise ValueError(f"Z_E of the Poisson energy could not be tabulated at β = {beta:g}. Use a β nearer to 1.")
        self._spline = PPoly.from_spline(spline)

    def _exact(self, a: Array) -> Array:
        if self.beta < _LEAST_SUMMED_BETA:
            return _line(a, self.beta).log_z()
        return np.array([_summed(each, self.beta) for each in a])

    def __call__(self, a: Array, order: int = 0) -> Array:
        inside = self._spline(np.clip(a, self.low, self.high), order)
        slope = (1 - self.beta) / 2
        above = (slope * (a + np.log(2 * np.pi)) - np.log(self.beta) / 2, slope, 0.0)[order]
        return np.where(a < self.low, -self.beta * np.exp(a), np.where(a > self.high, above, inside))


_normaliser = lru_cache(maxsize=64)(_Normaliser)


class TemperedPoisson(Distribution):
    """G_β(y) ∝ (μ^y / y!)^β, for a = log μ of shape (k, m)."""

    def __init__(self, a: Array, beta: float) -> None:
        self.a = a
        self.beta = beta
        if beta == 1:
            self.cdf = lambda y: special.pdtr(y, np.exp(a))
        else:
            self.sampled_components = 512

    def _log_z(self, order: int = 0) -> Array | float:
        return 0.0 if self.beta == 1 else _normaliser(self.beta)(self.a, order)

    def log_prob(self, y: Array) -> Array:
        return -self.beta * _energy(self.a, y) - self._log_z()

    def mean(self) -> Array:
        return np.maximum(np.exp(self.a) + self._log_z(1) / self.beta, 0)

    def moments(self) -> tuple[Array, Array]:
        return self.mean(), np.maximum(np.exp(self.a) / self.beta + self._log_z(2) / self.beta**2, 0)

    def sample(self, components: Array, levels: Array, rng: np.random.Generator) -> Array:
        a = np.minimum(self.a[components], 33)
        shape = (len(levels), *a.shape)
        if self.beta == 1:
            return rng.poisson(np.exp(a), shape).astype(float)
        # Rates closer than a hundredth of an sd share one table of cumulative probabilities.
        distinct, first, which = np.unique(np.round(100 * self._distance(a)), return_index=True, return_inverse=True)
        y = np.empty(shape)
        levels = np.broadcast_to(levels, shape)
        for part in blocks(len(distinct), 1, 1024):
            chosen = (which >= part.start) & (which < part.stop)
            line = _line(a.ravel()[first[part]], self.beta)
            y[:, chosen] = line.quantile(levels[:, chosen], which[chosen] - part.start)
        return y

    def _distance(self, a: Array) -> Array:
        """A rising function of a that changes by about 1 or more when the distribution moves by one sd."""
        return 2 * np.sqrt(self.beta * np.exp(a)) + self.beta * np.maximum(a, -20 / self.beta) + 3 * np.arcsinh(a)

    def mixed_density(self, y: Array, weights: Array) -> Array:
        merged, (a,) = merge(np.round(12 * self._distance(np.minimum(self.a, 60))), weights, self.a)
        log_z = TemperedPoisson(a, self.beta)._log_z()
        return np.array([(merged * np.exp(-self.beta * _energy(a, row) - log_z)).sum(0) for row in y])


FAMILIES = [Family("poisson", Poisson, "counts", "Poisson regression", "the log of the mean of {target}", "rate ratio")]
