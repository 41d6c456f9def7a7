"""Weibull regression for times until an event, some of which may be censored on the right."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from bayesapprox.core.errors import NotApplicable
from bayesapprox.models import own_weights
from bayesapprox.models.architectures import Architecture
from bayesapprox.models.distributions import Distribution, merge
from bayesapprox.models.family import Family
from bayesapprox.models.inputs import Column, Rows
from bayesapprox.models.outputs import OutputModel
from bayesapprox.models.separation import endless_ascent
from bayesapprox.models.supports import Real
from bayesapprox.numerics.arrays import Array

# Of log shape. It reaches from 0.05, where times span dozens of decades, to 20, where they differ by a few per cent.
_SHAPE_SD = 1.5


class Weibull(OutputModel):
    """E = −log of the Weibull density of a time y > 0, whose chance of lasting beyond y is exp(−(y / exp F)^shape).

    So F is the log of the time scale, as in R's survreg, whose `scale` is 1/shape. `event` is a `Column` of X that is 1
    where the event came at y, and 0 where it was still to come: such a row counts by G_β's mass beyond y. At new rows
    it matters only to `log_prob`. `offset` is a `Column` that is added to F. The last weight is `shape`. The
    regularizer does not see it: its `shape_prior` is a SciPy distribution, by default log shape ~ N(0, 1.5²).
    """

    support = Real(0)
    smooth = convex_in_output = True

    def __init__(
        self,
        architecture: Architecture | None = None,
        *,
        event: Column | None = None,
        offset: Column | None = None,
        shape_prior: Any = None,
    ) -> None:
        super().__init__(architecture, event=event, offset=offset)
        self._own_prior = own_weights.shape_prior(shape_prior, _SHAPE_SD)

    def read_targets(self, y: Any, name: str) -> Array:
        times = super().read_targets(y, name)
        if len(bad := np.flatnonzero(times <= 0)):
            raise ValueError(
                f"{name} must hold times above 0, but has {times[bad[0]]:g} at row {bad[0]}, counting from 0. Give "
                "that row a small positive time, or remove it."
            )
        return times

    def _bind(self, X: Array, y: Array) -> None:
        self._bind_architecture(X)
        self._add_own(["shape"], 1.0)

    def distribution_at(self, F: Array, W: Array, rows: Rows, beta: float) -> "Lifetime":
        return Lifetime(F[:, 0], W[:, -1:], beta, np.equal(rows.side.get("event", np.ones(len(rows))), 0))

    def energy(self, W: Array, y: Array, rows: Rows) -> Array:
        if not np.all(rows.side.get("event", 1)):
            raise NotApplicable("A censored time was not observed, so it has no energy. Use the rows with an event.")
        return super().energy(W, y, rows)

    def _output_gradient(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        G = self.distribution_at(F, W, rows, beta)
        k = G.shape
        by_v, by_a = G.derivatives(y, second=False)
        by_shape = ~G.censored / k + by_v * (np.log(y) - F[:, 0]) + by_a * (beta - 1) / k**2
        return np.stack([-k * by_v, by_shape], axis=1)

    def _output_hessian(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        G = self.distribution_at(F, W, rows, beta)
        k = G.shape
        gap = np.log(y) - F[:, 0]
        v, a, vv, va, aa = G.derivatives(y, second=True)
        slope = (beta - 1) / k**2  # of a in the shape
        cross = v + k * (vv * gap + va * slope)
        last = ~G.censored / k**2 - vv * gap**2 - 2 * va * gap * slope - aa * slope**2 + 2 * a * slope / k
        return np.array([[-k * k * vv, cross], [cross, last]])[:, :, 0]

    def _fisher(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        """Gauss-Newton in v. The mean over y would need a model of when rows are censored."""
        G = self.distribution_at(F, W, rows, beta)
        k = G.shape.item()
        gap = np.log(y) - F[0, 0]
        by_v = np.array([np.full(len(y), -k), gap])
        vv = G.derivatives(y, second=True)[2]
        information = np.maximum(-vv, 0) * by_v * by_v[:, None]
        information[1, 1] += ~G.censored / k**2
        return information

    def why_no_optimum(self, w: Array | None, y: Array, rows: Rows, beta: float, free: Array) -> str | None:
        censored = rows.side.get("event", np.ones(len(y))) == 0
        if not self.architecture.linear:
            return None
        found = endless_ascent(rows.X[censored], self.space.names, free, rows.X, rows.X[~censored])
        return found and f"some rows hold only censored times, so the likelihood rises for ever along {found.names}"


def _log_tail(a: Array, z: Array) -> Array:
    """log P(Gamma(a) > z). Where that underflows, by its asymptotic series."""
    a, z = np.broadcast_arrays(a, z)
    # For a small z SciPy's upper tail is many times slower than its lower one, and where it is not small, no better.
    logs = np.log1p(-special.gammainc(a, np.minimum(z, 1)))
    upper = (z > 1) | (logs < -3)
    logs[upper] = np.log(special.gammaincc(a[upper], z[upper]))
    a = a[far := logs < -600]
    z = z[far]
    series = 1 + np.cumprod([(a - j) / z for j in range(1, 9)], axis=0).sum(0)
    logs[far] = np.where(z < np.inf, (a - 1) * np.log(z) - z - special.gammaln(a) + np.log(series), -np.inf)
    return logs


class Lifetime(Distribution):
    """The Weibull density to the power β, normalised: z = exp v = β (y / exp F)^shape is Gamma(a), and a = 1 at β = 1.

    F is (k, m), and `shape` broadcasts to it. `log_prob` of a `censored` row (m,) is that of lasting beyond y.
    """

    def __init__(self, F: Array, shape: Array, beta: float, censored: Array) -> None:
        self.F = F
        self.shape = shape
        self.beta = beta
        self.censored = censored
        self.cdf = self._cdf

    @cached_property
    def a(self) -> Array:
        """Where this is 0, the density to the power β has no finite integral near y = 0, and G_β vanishes."""
        return np.maximum(self.beta + (1 - self.beta) / self.shape, 0)

    def _v(self, y: Array) -> Array:
        return self.shape * (np.log(y) - self.F) + np.log(self.beta)

    def _cdf(self, y: Array) -> Array:
        z = np.exp(self._v(np.maximum(y, 0)))
        return -np.expm1(-z) if self.beta == 1 else special.gammainc(self.a, z)

    def _log_density(self, y: Array) -> Array:
        v = self._v(y)
        return np.log(self.shape) - special.gammaln(self.a) - np.log(y) + self.a * v - np.exp(v)

    def log_prob(self, y: Array) -> Array:
        v = self._v(y)
        z = np.exp(v)
        if self.beta == 1:
            return np.where(self.censored, 0, np.log(self.shape) - np.log(y) + v) - z
        logs = self._log_density(y)
        logs[:, self.censored] = _log_tail(self.a, z[:, self.censored])
        return logs

    def derivatives(self, y: Array, second: bool) -> Array:
        """Of `log_prob` in v and a; with `second`, also in vv, va and aa. Each is (k, m)."""
        v = self._v(y)
        a = self.a
        which = self.censored
        z = np.exp(v)
        if self.beta == 1:  # a is fixed, so its derivatives do not count
            return np.array([~which - z, 0 * z, -z, 0 * z, 0 * z] if second else [~which - z, 0 * z])
        found = np.array(np.broadcast_arrays(a - z, v - special.digamma(a), -z, 1.0, -special.zeta(2, a)))
        v = v[:, which]
        z = z[:, which]
        step = 1e-4 * a
        # The incomplete gamma function has no handy derivative in a.
        less, more = (_log_tail(a + move * step, z) for move in (-1, 1))
        tail = _log_tail(a, z) if second else (less + more) / 2
        hazard = np.exp(a * v - z - special.gammaln(a) - tail)
        by_a = (more - less) / (2 * step)
        cross = -hazard * (v - special.digamma(a) - by_a)
        found[..., which] = -hazard, by_a, -hazard * (a - z + hazard), cross, (more - 2 * tail + less) / step**2
        return found if second else found[:2]

    def moments(self) -> tuple[Array, Array]:
        first, second = (special.gammaln(self.a + j / self.shape) - special.gammaln(self.a) for j in (1, 2))
        mean = np.exp(self.F + first - np.log(self.beta) / self.shape)
        return mean, mean**2 * np.expm1(second - 2 * first)

    def sample(self, components: Array, levels: Array, rng: np.random.Generator) -> Array:
        z = -np.log1p(-levels) if self.beta == 1 else special.gammaincinv(self.a[components], levels)
        return np.exp(self.F[components] + np.log(z / self.beta) / self.shape[components]).clip(1e-300, 1e300)

    def mixed_density(self, y: Array, weights: Array) -> Array:
        log_shape = np.broadcast_to(np.log(self.shape), self.F.shape)
        # Cells are a twelfth of the width of log y, and narrow in both the shape and a.
        level = np.round(30 * (log_shape + np.log(self.a.clip(1e-9) / self.beta) * (self.beta > 1)))
        width = 1 / np.median(self.shape * np.sqrt(self.a.clip(1))) / 12
        merged, (F, log_shape) = merge(np.round(self.F / width) + 2.0**32 * level, weights, self.F, log_shape)
        few = Lifetime(F, np.exp(log_shape), self.beta, self.censored)
        # The density is heights · exp(a v − z) / y, and all but v and z is the same at every y.
        origin = few._v(np.ones(1))
        log_heights = log_shape - special.gammaln(few.a)
        found = np.empty(np.shape(y))
        # Merging has cost more digits than single precision does, in which exp is several times as fast.
        a, log_heights, merged = (each.astype(np.float32) for each in (few.a, log_heights, merged))
        for density, row in zip(found, y, strict=True):
            v = (few.shape * np.log(row) + origin).astype(np.float32)
            density[:] = np.einsum("km,km->m", merged, np.exp(a * v - np.exp(v) + log_heights)) / row
        return found


FAMILIES = [
    Family(
        "weibull",
        Weibull,
        "times",
        "Weibull regression",
        "the log of {target}",
        "time ratio",
        f"Shape: learned, under the prior log shape ~ N(0, {_SHAPE_SD:g}²).",
    )
]
