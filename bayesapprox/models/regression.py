"""Regression energies E = ρ((y − F)/noise). For these log Z_E = log noise + log z(β), whatever w and x."""

from abc import abstractmethod
from typing import Any, Literal

import numpy as np

from bayesapprox.core.errors import DivergentIntegral
from bayesapprox.models.architectures import Architecture
from bayesapprox.models.distributions import LocationScale, Shape, numerical
from bayesapprox.models.inputs import Column, Rows
from bayesapprox.models.noise import GammaPrecision, NoiseEnergy, WithNoise
from bayesapprox.models.outputs import OutputModel
from bayesapprox.models.regularizers import Regularizer
from bayesapprox.models.supports import Real
from bayesapprox.numerics.arrays import Array, positive
from bayesapprox.numerics.partition.line import single

Noise = float | Column | Literal["learn"]


class Regression(OutputModel):
    """A subclass gives ρ and its two derivatives; and z(β) = ∫exp(−βρ(u))du, where that is known."""

    support = Real()

    def __init__(
        self,
        architecture: Architecture | None = None,
        noise: Noise = 1.0,
        *,
        noise_prior: Any = None,
        offset: Column | None = None,
    ) -> None:
        super().__init__(architecture, noise=noise if isinstance(noise, Column) else None, offset=offset)
        if isinstance(noise, str) and noise != "learn":
            raise ValueError(f'noise must be a number, Column(name or index) or "learn", got {noise!r}.')
        self.noise = noise if isinstance(noise, Column | str) else positive(noise, "noise")
        self.own = int(noise == "learn")
        if noise_prior is not None and not self.own:
            raise ValueError(f'noise_prior needs noise="learn", but noise is fixed at {noise!r}.')
        self.noise_prior = noise_prior
        self._shapes: dict[float, Shape] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_shapes": {}}  # closures do not pickle, and a copy with another ρ must not inherit them

    @abstractmethod
    def _rho(self, u: Array) -> Array: ...

    @abstractmethod
    def _rho_derivative(self, u: Array) -> Array: ...

    @abstractmethod
    def _rho_curvature(self, u: Array) -> Array: ...

    def _log_z(self, beta: float) -> float:
        return single(lambda u: beta * self._rho(u)).log_z()[0]

    def _new_shape(self, beta: float) -> Shape:
        """The distribution of u, ∝ exp(−βρ(u))."""
        if not np.isfinite(log_z := self._log_z(beta)):
            raise divergence(beta, "for this ρ")
        return numerical(lambda u: beta * self._rho(u), log_z)

    def _shape(self, beta: float) -> Shape:
        if beta not in self._shapes:
            self._shapes[beta] = self._new_shape(beta)
        return self._shapes[beta]

    def _bind(self, X: Array, y: Array) -> None:
        self._bind_architecture(X)
        if self.own:
            self._spread = float(y.std() or abs(y[0]) or 1)
            self._add_own(["noise"], self._spread)

    def own_in_units(self, own: Array, shift: Array, scale: float) -> Array:
        return own * scale

    def full_regularizer(self, regularizer: Regularizer) -> Regularizer:
        if not self.own:
            return super().full_regularizer(regularizer)
        prior = self.noise_prior
        if prior is None and getattr(regularizer, "relative", False):
            prior = GammaPrecision(0.5, 0.5 * (self._spread / 100) ** 2)
        if prior is None:  # an exponential stays proper under any tempering, which heavy-tailed priors do not
            prior = NoiseEnergy(slope=1 / self._spread, constant=np.log(self._spread))
        prior = NoiseEnergy.of(prior) if isinstance(prior, GammaPrecision) else prior
        return WithNoise(self.architecture.regularizer(regularizer), prior, self.space)

    def check_on_entry(self, w: Array, y: Array, rows: Rows, beta: float) -> None:
        super().check_on_entry(w, y, rows, beta)
        self._shape(beta)

    def _scale(self, W: Array, rows: Rows) -> Any:
        """The noise, in a shape that broadcasts to (k, n)."""
        return W[:, -1:] if self.own else rows.side.get("noise", self.noise)

    def _standardised(self, F: Array, W: Array, y: Array, rows: Rows) -> tuple[Array, Any]:
        scale = self._scale(W, rows)
        return (y - F[:, 0]) * (1 / np.asarray(scale)), scale

    def energy(self, W: Array, y: Array, rows: Rows) -> Array:
        return self._rho(self._standardised(self._outputs(W, rows), W, y, rows)[0])

    def distribution_at(self, F: Array, W: Array, rows: Rows, beta: float) -> LocationScale:
        return LocationScale(F[:, 0], self._scale(W, rows), self._shape(beta))

    def _log_prob(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        u, scale = self._standardised(F, W, y, rows)
        return self._shape(beta).log_prob(u) - np.log(scale)

    def _output_gradient(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        u, scale = self._standardised(F, W, y, rows)
        influence = self._rho_derivative(u) * (beta / scale)
        return np.stack([influence, influence * u - 1 / scale], axis=1) if self.own else influence[:, None]

    def _second_derivatives(self, u: Array, beta: float) -> Array:
        """Minus those of log G in F and in a learned noise, at unit noise."""
        second = beta * self._rho_curvature(u)
        if not self.own:
            return second[None, None]
        slope = beta * self._rho_derivative(u)
        return np.array([[second, second * u + slope], [second * u + slope, second * u * u + 2 * slope * u - 1]])

    def _output_hessian(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        u, scale = self._standardised(F, W, y, rows)
        return self._second_derivatives(u[0], beta) / np.square(scale)

    def _fisher(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        information = np.zeros((1 + self.own, 1 + self.own))
        for piece in single(lambda u: beta * self._rho(u)).pieces():
            u = piece.y[piece.mass > 1e-30]
            mass = piece.mass[piece.mass > 1e-30]
            influence = beta * self._rho_derivative(u)
            scores = np.array([influence, influence * u - 1][: 1 + self.own])
            information += scores * mass @ scores.T
        return information[..., None] * np.ones(len(y)) / np.square(self._scale(W, rows))


def divergence(beta: float, where: str) -> DivergentIntegral:
    return DivergentIntegral(
        f"Z_E = ∫exp(−βE)dy diverges at β = {beta:g} {where}: βE must grow faster than log|y| in both tails. "
        'Use a larger β, a narrower support, or tempering="posterior" or "likelihood", which keep Z_E at β = 1.'
    )
