"""Architectures that are linear in w over fixed functions of the inputs. Each starts with a constant feature."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from bayesapprox.models.architectures import Linear
from bayesapprox.models.inputs import Inputs
from bayesapprox.numerics.arrays import Array, finite_array, positive, whole


def _varying(inputs: Inputs, X: Array) -> list[int]:
    """The columns to expand. A constant one, such as the user's own intercept, would only repeat ours."""
    columns = [j for j in range(inputs.width) if np.ptp(X[:, j]) > 0]
    if not columns:
        raise ValueError("A basis needs an input that varies, but every column of X is constant.")
    return columns


class Polynomial(Linear):
    """F = w · (1, and every product of inputs up to `degree`). Inputs are not scaled."""

    def __init__(self, degree: int) -> None:
        self.degree = whole(degree, "degree")

    def _learn(self, inputs: Inputs, X: Array) -> Sequence[str]:
        columns = _varying(inputs, X)
        self._terms = [term for k in range(self.degree + 1) for term in combinations_with_replacement(columns, k)]
        return [
            "·".join(inputs.names[j] + f"^{power}" * (power > 1) for j, power in Counter(term).items()) or "constant"
            for term in self._terms
        ]

    def features(self, X: Array) -> Array:
        return np.column_stack([X[:, list(term)].prod(1) for term in self._terms])


class Spline(Linear):
    """F = a constant plus one natural cubic spline an input, straight beyond the data.

    The `knots` stand at quantiles of each training input. A weight is the spline's height at a knot above the first.
    """

    def __init__(self, knots: int = 5) -> None:
        self.knots = whole(knots, "knots", least=2)

    def _learn(self, inputs: Inputs, X: Array) -> Sequence[str]:
        levels = np.linspace(0, 1, self.knots)
        self._knots = {j: np.unique(np.quantile(X[:, j], levels, method="nearest")) for j in _varying(inputs, X)}
        return ["constant", *(f"{inputs.names[j]}[{i}]" for j, at in self._knots.items() for i in range(1, len(at)))]

    def features(self, X: Array) -> Array:
        from scipy.interpolate import CubicSpline

        parts = [np.ones((len(X), 1))]
        for j, knots in self._knots.items():
            spline = CubicSpline(knots, np.eye(len(knots))[:, 1:], bc_type="natural")
            inside = np.clip(X[:, j], knots[0], knots[-1])
            parts.append(spline(inside) + spline(inside, 1) * (X[:, j] - inside)[:, None])
        return np.hstack(parts)


class Radial(Linear):
    """F = w · (1, exp(−|x − c|² / 2 width²) for each centre c).

    `centres` is an array (k, p), or how many training rows to take, each the farthest from those before it. `width`
    defaults to the median distance between neighbouring centres. Distances are in X's own units.
    """

    def __init__(self, centres: Any = 10, *, width: float | None = None) -> None:
        self.centres = finite_array(centres, "centres") if np.ndim(centres) else whole(centres, "centres", least=2)
        self.width = None if width is None else positive(width, "width")

    def _learn(self, inputs: Inputs, X: Array) -> Sequence[str]:
        if isinstance(self.centres, int):
            chosen = [X[X[:, _varying(inputs, X)[0]].argmin()]]
            distance = np.full(len(X), np.inf)
            while len(chosen) < self.centres:
                distance = np.minimum(distance, np.linalg.norm(X - chosen[-1], axis=1))
                if not distance.any():
                    raise ValueError(f"X has {len(chosen)} different rows, too few for {self.centres} centres.")
                chosen.append(X[distance.argmax()])
            self._centres = np.unique(chosen, axis=0)
        else:
            self._centres = inputs.parse(self.centres, "centres")
        apart = cdist(self._centres, self._centres)
        self._width = self.width or np.median(np.where(apart > 0, apart, np.inf).min(1))
        if np.isinf(self._width):
            raise ValueError("A single centre has no neighbour to take a width from. Pass width=.")
        return ["constant", *(f"centre[{i}]" for i in range(len(self._centres)))]

    def features(self, X: Array) -> Array:
        return np.c_[np.ones(len(X)), np.exp(-cdist(X, self._centres, "sqeuclidean") / (2 * self._width**2))]
