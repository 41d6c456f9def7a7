"""Smooth maps w = g(u) from all of space onto the values that weights may take. Vectors lie along the last axis."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bayesapprox.numerics.arrays import Array


class Transform(ABC):
    """It need not be elementwise, and u may be shorter than w, as for a simplex.

    Its derivatives are by central differences unless a subclass knows them: u is of order 1, and g touches no data.
    """

    @abstractmethod
    def constrain(self, u: Array) -> Array:
        """w = g(u)."""

    @abstractmethod
    def unconstrain(self, w: Array) -> Array:
        """u = g⁻¹(w): not finite where w is not allowed."""

    @abstractmethod
    def log_jacobian(self, u: Array) -> Array:
        """log |det g′(u)|, over the coordinates of w in which its density is stated."""

    @np.errstate(all="ignore")
    def contains(self, w: Array) -> Array:
        return np.asarray(np.isclose(self.constrain(self.unconstrain(w)), w, rtol=1e-4, atol=1e-6).all(-1))

    def pullback(self, u: Array, gradient: Array) -> Array:
        """The gradient in u of a function whose gradient in w is given."""
        return _differences(lambda v: (self.constrain(v) * gradient).sum(-1), u)

    def log_jacobian_gradient(self, u: Array) -> Array:
        return _differences(self.log_jacobian, u)

    def hessian(self, u: Array, gradient: Array, jacobian: bool) -> Array:
        """The map's own share of a Hessian at one u: that of gradient · g(u), plus that of `log_jacobian` if asked."""
        return _differences(lambda v: self.pullback(v, gradient) + jacobian * self.log_jacobian_gradient(v), u, 1e-3)


def _differences(f: Callable[[Array], Array], u: Array, step: float = 1e-5) -> Array:
    return np.stack([f(u + move) - f(u - move) for move in step * np.eye(u.shape[-1])], axis=-1) / (2 * step)


@dataclass(frozen=True, eq=False)
class Blocks(Transform):
    """Transforms side by side. Each of `parts` holds one, with its lengths of u and of w."""

    parts: Sequence[tuple[Transform, int, int]]

    def _split(self, values: Array, side: int) -> list[tuple[Transform, Array]]:
        pieces = np.split(values, np.cumsum([part[side] for part in self.parts])[:-1], axis=-1)  # type: ignore[arg-type]
        return [(part[0], piece) for part, piece in zip(self.parts, pieces, strict=True)]

    def constrain(self, u: Array) -> Array:
        return np.concatenate([transform.constrain(piece) for transform, piece in self._split(u, 1)], axis=-1)

    def unconstrain(self, w: Array) -> Array:
        return np.concatenate([transform.unconstrain(piece) for transform, piece in self._split(w, 2)], axis=-1)

    def log_jacobian(self, u: Array) -> Array:
        return np.sum([transform.log_jacobian(piece) for transform, piece in self._split(u, 1)], axis=0)

    def pullback(self, u: Array, gradient: Array) -> Array:
        pairs = zip(self._split(u, 1), self._split(gradient, 2), strict=True)
        return np.concatenate([transform.pullback(piece, own) for (transform, piece), (_, own) in pairs], axis=-1)

    def log_jacobian_gradient(self, u: Array) -> Array:
        return np.concatenate([transform.log_jacobian_gradient(piece) for transform, piece in self._split(u, 1)], -1)
