"""Regression energies that outliers move less than they move least squares."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from bayesapprox.core.user import UserFunction, first_exception
from bayesapprox.models.architectures import Architecture
from bayesapprox.models.distributions import Shape, student
from bayesapprox.models.family import Family
from bayesapprox.models.inputs import Column, Rows
from bayesapprox.models.regression import Noise, Regression, divergence
from bayesapprox.numerics.arrays import Array, fraction, positive


class StudentT(Regression):
    """ρ(u) = (df + 1)/2 · log(1 + u²/df), with u = (y − F)/noise. Other arguments are as in `LeastSquares`.

    G_β is a Student-t with β(df + 1) − 1 degrees of freedom, so Z_E is finite only for β > 1/(df + 1).
    """

    smooth = True

    def __init__(
        self,
        architecture: Architecture | None = None,
        noise: Noise = 1.0,
        *,
        df: float = 4.0,
        noise_prior: Any = None,
        offset: Column | None = None,
    ) -> None:
        super().__init__(architecture, noise, noise_prior=noise_prior, offset=offset)
        self.df = positive(df, "df")

    def _rho(self, u: Array) -> Array:
        return (self.df + 1) / 2 * np.log1p(u * u / self.df)

    def _rho_derivative(self, u: Array) -> Array:
        return (self.df + 1) * u / (self.df + u * u)

    def _rho_curvature(self, u: Array) -> Array:
        return (self.df + 1) * (self.df - u * u) / (self.df + u * u) ** 2

    def _new_shape(self, beta: float) -> Shape:
        df = beta * (self.df + 1) - 1
        if df <= 1e-12:
            raise divergence(beta, f"for StudentT(df={self.df:g}), which needs β above {1 / (self.df + 1):g}")
        return student(df, np.sqrt(self.df / df))


class Huber(Regression):
    """ρ(u) = u²/2 up to |u| = delta and straight beyond, with u = (y − F)/noise. See `LeastSquares` for the rest."""

    convex_in_output = True
    roughness = "Huber's energy has a curvature that jumps"

    def __init__(
        self,
        architecture: Architecture | None = None,
        noise: Noise = 1.0,
        *,
        delta: float = 1.345,
        noise_prior: Any = None,
        offset: Column | None = None,
    ) -> None:
        super().__init__(architecture, noise, noise_prior=noise_prior, offset=offset)
        self.delta = positive(delta, "delta")

    def _rho(self, u: Array) -> Array:
        return special.huber(self.delta, u)

    def _rho_derivative(self, u: Array) -> Array:
        return np.clip(u, -self.delta, self.delta)

    def _rho_curvature(self, u: Array) -> Array:
        return 1.0 * (np.abs(u) <= self.delta)

    def _log_z(self, beta: float) -> float:
        core = np.sqrt(2 * np.pi / beta) * special.erf(self.delta * np.sqrt(beta / 2))
        return np.log(core + 2 * np.exp(-beta * self.delta**2 / 2) / (beta * self.delta))


class _Kinked(Regression):
    """ρ(u) = above · u for u > 0, and −below · u otherwise."""

    convex_in_output = True
    above = below = 1.0
    _rounding = 0.0  # |u| becomes √(u² + rounding²)

    def _size(self, u: Array) -> Array:
        return np.hypot(u, self._rounding)

    def _rho(self, u: Array) -> Array:
        return (self.above + self.below) / 2 * self._size(u) + (self.above - self.below) / 2 * u

    def _rho_derivative(self, u: Array) -> Array:
        sign = u / self._size(u) if self._rounding else np.sign(u)
        return (self.above + self.below) / 2 * sign + (self.above - self.below) / 2

    def _rho_curvature(self, u: Array) -> Array:
        return (self.above + self.below) / 2 * self._rounding**2 / self._size(u) ** 3 if self._rounding else 0 * u

    def _new_shape(self, beta: float) -> Shape:
        right, left = beta * self.above, beta * self.below
        log_z = np.log(1 / right + 1 / left)
        negative = right / (right + left)

        def cdf(u: Array) -> Array:
            tail = np.exp(-beta * self._rho(u))
            return np.where(u < 0, negative * tail, 1 - (1 - negative) * tail)

        def quantile(p: Array) -> Array:
            return np.where(p < negative, np.log(p / negative) / left, -np.log((1 - p) / (1 - negative)) / right)

        return Shape(lambda u: -beta * self._rho(u) - log_z, cdf, quantile, 1 / right - 1 / left, right**-2 + left**-2)

    def smoothed(self, width: float) -> "_Kinked | None":
        if self._rounding:
            return None
        rounded = copy.copy(self)
        rounded._rounding = width
        rounded.smooth = self.architecture.smooth
        return rounded


class Absolute(_Kinked):
    """ρ(u) = |u|, with u = (y − F)/noise: F is the median of y. The arguments are those of `LeastSquares`."""


class Quantile(_Kinked):
    """The pinball loss ρ(u) = max(level · u, (level − 1) · u): F is that quantile of y. See `LeastSquares`."""

    def __init__(
        self,
        architecture: Architecture | None = None,
        noise: Noise = 1.0,
        *,
        level: float = 0.5,
        noise_prior: Any = None,
        offset: Column | None = None,
    ) -> None:
        super().__init__(architecture, noise, noise_prior=noise_prior, offset=offset)
        self.level = fraction(level, "level")
        self.above, self.below = self.level, 1 - self.level


class Residual(Regression):
    """Your own E = rho(u), with u = (y − F)/noise and `rho` elementwise on arrays. See `LeastSquares` for the rest.

    It needs only one numerical integral for each β, so prefer it to `EnergyModel` where it fits.
    """

    def __init__(
        self,
        rho: Callable[[Array], Any],
        architecture: Architecture | None = None,
        noise: Noise = 1.0,
        *,
        noise_prior: Any = None,
        offset: Column | None = None,
    ) -> None:
        super().__init__(architecture, noise, noise_prior=noise_prior, offset=offset)
        self._function = UserFunction(rho, "rho(u)")
        self._function.checked(np.array([-3.0, -0.7, 0.0, 0.4, 2.5]), [], ["u"], [(5,)])

    def _rho(self, u: Array) -> Array:
        return self._function.batched(u.ravel()).reshape(u.shape)

    def _rho_derivative(self, u: Array) -> Array:
        h = 1e-5 * (1 + np.abs(u))
        return (self._rho(u + h) - self._rho(u - h)) / (2 * h)

    def _rho_curvature(self, u: Array) -> Array:
        h = 2e-4 * (1 + np.abs(u))
        return (self._rho(u + h) + self._rho(u - h) - 2 * self._rho(u)) / h**2

    def check(self, w: Array, y: Array, rows: Rows, beta: float) -> None:
        super().check(w, y, rows, beta)
        u = self._standardised(self._outputs(w[None], rows), w[None], y, rows)[0][0]
        if len(bad := np.flatnonzero(np.isnan(self._rho(u)))):
            with first_exception() as raised:
                self._rho(u[bad[:1]])
            problem = f"{self._function} is undefined at u = {u[bad[0]]:g} (row {bad[0]}). Define it for all u."
            raise ValueError(" ".join([problem, *raised]))


FAMILIES = [
    Family("student-t", StudentT, "regression", "Student-t regression (4 degrees of freedom)"),
    Family("huber", Huber, "regression", "Huber regression (delta 1.345)"),
    Family("absolute", Absolute, "regression", "least-absolute-deviation regression"),
    Family("quantile", Quantile, "regression", "quantile regression (median)"),
]
