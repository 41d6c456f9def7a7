"""The prior of a model that learns its noise, the last of its weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln

from bayesapprox.core.space import Space
from bayesapprox.models.own_weights import WithOwn
from bayesapprox.models.regularizers import Distributions, Regularizer, Ridge
from bayesapprox.numerics.arrays import Array, positive
from bayesapprox.numerics.bounds import Bounds
from bayesapprox.numerics.partition.line import single


@dataclass(frozen=True)
class GammaPrecision:
    """A prior on a learned noise s under which the precision 1/s² is Gamma(shape, rate).

    With `Ridge(relative=True)` it makes linear least squares conjugate, with a Student-t predictive.
    """

    shape: float
    rate: float

    def __post_init__(self) -> None:
        positive(self.shape, "shape")
        positive(self.rate, "rate")


@dataclass(frozen=True)
class NoiseEnergy:
    """−log p(s) = power · log s + rate / s² + slope · s + constant, which covers the priors with known derivatives."""

    power: float = 0.0
    rate: float = 0.0
    slope: float = 0.0
    constant: float = 0.0

    @classmethod
    def of(cls, prior: GammaPrecision) -> "NoiseEnergy":
        constant = gammaln(prior.shape) - prior.shape * np.log(prior.rate) - np.log(2)
        return cls(power=2 * prior.shape + 1, rate=prior.rate, constant=constant)


class WithNoise(WithOwn):
    """H(w, s) = H(w) − log p(s); for a relative Ridge, H(w)/s² + (penalised weights) · log s − log p(s).

    All of it is tempered, as any H is. `prior` is a NoiseEnergy or a SciPy distribution.
    """

    def __init__(self, regularizer: Regularizer, prior: Any, space: Space) -> None:
        self.relative = isinstance(regularizer, Ridge) and regularizer.relative
        if isinstance(regularizer, Ridge) and self.relative:
            regularizer = Ridge(regularizer.strength, regularizer.center)
        self.known = prior if isinstance(prior, NoiseEnergy) else NoiseEnergy()
        super().__init__(regularizer, Ridge(0.0) if prior is self.known else Distributions([prior]), space, 1)
        self.other = None if prior is self.known else self.own
        self.convex = False
        #: The power of s in exp(H).
        self.power = self.known.power + self.relative * (~self.inner.flat).sum()

    def _noise_terms(self, s: Array, power: float) -> Array:
        own = power * np.log(s) + self.known.rate / s**2 + self.known.slope * s + self.known.constant
        return own + self.other(s[:, None]) if self.other else own

    def __call__(self, W: Array) -> Array:
        s = W[:, -1]
        return self.inner(W[:, :-1]) / (s**2 if self.relative else 1) + self._noise_terms(s, self.power)

    def gradient(self, W: Array) -> Array:
        s = W[:, -1]
        inner = self.inner.gradient(W[:, :-1])
        rate = np.full(len(W), self.known.rate)
        if self.relative:
            inner = inner / s[:, None] ** 2
            rate = rate + self.inner(W[:, :-1])
        return np.c_[inner, self.power / s - 2 * rate / s**3 + self.known.slope]

    def hessian(self, w: Array) -> Array:
        s = w[-1]
        hessian = np.pad(self.inner.hessian(w[:-1]), (0, 1))
        rate = self.known.rate
        if self.relative:
            hessian = hessian / s**2
            rate = rate + self.inner(w[None, :-1])[0]
            hessian[-1, :-1] = hessian[:-1, -1] = -2 * self.inner.gradient(w[None, :-1])[0] / s**3
        hessian[-1, -1] = 6 * rate / s**4 - self.power / s**2
        return hessian

    @property
    def flat(self) -> Array:
        return np.append(self.inner.flat, False)

    def log_z(self, power: float, bounds: Bounds) -> float | None:
        inner = self.inner.log_z(power, bounds[:-1])
        if inner is None or (self.relative and bounds[:-1] and inner < np.inf):
            return None
        # Integrating a relative Ridge over its weights leaves a factor s for each.
        left = self.power - (self.power - self.known.power) / power

        def energy(s: Array) -> Array:
            return power * self._noise_terms(s.ravel(), left).reshape(s.shape)

        return inner + single(energy, bounds.low[-1], bounds.high[-1], self.space.init[-1]).log_z()[0]
