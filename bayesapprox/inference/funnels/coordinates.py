"""A density in other coordinates; and the ones that undo a hierarchy's non-centred form."""

from abc import abstractmethod
from typing import Any

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.findings import Findings
from bayesapprox.core.space import Space
from bayesapprox.numerics.arrays import Array

#: The power of exp(s) that is an sd, for the logarithm s of an sd, of a variance and of a precision.
POWERS = np.array([1.0, 0.5, -0.5])


class Reparameterised(Density):
    """A density without constraints, through a smooth map from these coordinates to those of the `inner` one."""

    _inner: Density

    def __init__(self, inner: Density, init: Array) -> None:
        shared = "_meter", "_findings", "beta", "tempering", "has_gradient", "batched", "smooth"
        self._set(_inner=inner, space=Space(inner.names, init, inner.bounds))
        self._set(**{name: getattr(inner, name) for name in shared})

    @abstractmethod
    def _to_inner(self, U: Array) -> tuple[Array, Array, tuple[Array, ...]]:
        """The inner density's points, the log Jacobians, and what `_pulled_back` needs."""

    @abstractmethod
    def _from_inner(self, points: Array) -> Array: ...

    @abstractmethod
    def _pulled_back(self, gradients: Array, *parts: Array) -> Array:
        """The gradients here, with the log Jacobian's, from the inner density's."""

    @abstractmethod
    def _around(self, inner: Density) -> Density:
        """The same map on another copy of the inner density."""

    def _evaluate(self, W: Array) -> Array:
        points, log_jacobian, _ = self._to_inner(W)
        return self._inner._evaluate(points) + log_jacobian

    def _gradient(self, W: Array) -> Array:
        points, _, parts = self._to_inner(W)
        return self._pulled_back(self._inner._gradient(points), *parts)

    def values_and_gradients(self, W: Array) -> tuple[Array, Array]:
        points, log_jacobian, parts = self._to_inner(W)
        values, gradients = self._inner.values_and_gradients(points)
        return values + log_jacobian, self._pulled_back(gradients, *parts)

    @property
    def declared(self) -> Density:
        return self._inner.declared

    def to_declared(self, W: Array) -> Array:
        return self._inner.to_declared(self._to_inner(W.reshape(-1, W.shape[-1]))[0].reshape(W.shape))

    def from_declared(self, W: Array) -> Array:
        return self._from_inner(self._inner.from_declared(W))

    def metered(self, limit: float = np.inf, findings: Findings | None = None) -> Any:
        return self._around(self._inner.metered(limit, findings))

    def unmetered(self) -> Any:
        return self._around(self._inner.unmetered())

    def explain(self, w: Array) -> None:
        self.declared.explain(self.to_declared(w))


class Centred(Reparameterised):
    """Each effect z that its `scales` s (J,) multiply becomes x = z · exp(s · powers), with `powers` (J, d)."""

    scales: Array
    powers: Array

    def __init__(self, inner: Density, scales: Array, powers: Array) -> None:
        self._set(scales=scales, powers=powers)
        super().__init__(inner, self._from_inner(inner.init[None])[0])

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, density: Density, besides: Array) -> "Centred | None":
        """None unless some weight, `besides` those given, is the logarithm of a scale that multiplies others.

        At z = 0 an effect's own prior has no slope, so the gradient along it is in proportion to its sd.
        """
        d = len(density.space)
        growth = _growth(density, np.zeros(d), np.arange(d))
        powers = _as_powers(growth)
        powers[besides] = 0
        for scale in np.flatnonzero(powers.any(1)).tolist():
            powers[scale] *= _multiplies(density, scale, powers[scale])
        # One such weight alone may be chance, unless it is already known for an effect.
        effects = powers[np.count_nonzero(powers, axis=1) > 1].any(0)
        scales = np.flatnonzero(powers[:, effects].any(1))
        if not len(scales):
            return None
        powers = powers[scales]
        # An effect has no slope if its data are just what the origin predicts, as a count of 1 is under a log link.
        # It gains one once the coefficients have moved.
        level = np.isnan(growth[scales]).all(0)
        if np.delete(level, scales).any():
            moved = np.where(level | powers.any(0), 0.0, 0.1)
            powers[:, level] = _as_powers(_growth(density, moved, scales)[:, level])
        powers[:, np.append(scales, besides)] = 0
        return cls(density, scales, powers)

    @property
    def shared(self) -> Array:
        """The scales that multiply several effects."""
        return self.scales[np.count_nonzero(self.powers, axis=1) > 1]

    @np.errstate(all="ignore")
    def _to_inner(self, U: Array) -> tuple[Array, Array, tuple[Array, ...]]:
        logs = -U[:, self.scales] @ self.powers
        factors = np.exp(logs)
        points = U * factors
        lost = ~np.isfinite(points).all(1)
        points[lost] = self._inner.init
        return points, np.where(lost, -np.inf, logs.sum(1)), (factors, points)

    @np.errstate(all="ignore")
    def _from_inner(self, points: Array) -> Array:
        return points * np.exp(points[:, self.scales] @ self.powers)

    @np.errstate(all="ignore")
    def _pulled_back(self, gradients: Array, *parts: Array) -> Array:
        factors, points = parts
        pulled = gradients * factors
        pulled[:, self.scales] -= (gradients * points + 1) @ self.powers.T
        return pulled

    def _around(self, inner: Density) -> Density:
        return Centred(inner, self.scales, self.powers)


def _growth(density: Density, point: Array, weights: Array) -> Array:
    """The logarithm of the factor by which each slope grows as each of `weights` (J,) rises by 1: (J, d)."""
    gradients = density.gradients(np.vstack([point, point + np.eye(len(point))[weights]]))
    return np.log(gradients[1:] / gradients[0])


def _as_powers(growth: Array) -> Array:
    """Zero wherever the growth is not one of `POWERS`."""
    return (np.abs(growth[..., None] - POWERS) < 1e-6) @ POWERS


def _multiplies(density: Density, scale: int, powers: Array) -> bool:
    """Whether effects that shrink as the scale grows change only their prior. A noise's precision fails this."""
    axis = np.eye(len(powers))[scale]
    steps = np.arange(3)[:, None]
    powers = powers * (1 - axis)
    power = powers[np.abs(powers).argmax()]
    effects = 0.1 * (powers == power) * np.exp(-power * steps)
    first, second = np.diff(density.values(steps * axis + effects) - density.values(steps * axis))
    return bool(abs(np.log(second / first) + 2 * power) < 0.1 * abs(power))
