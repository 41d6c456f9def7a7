"""Models whose energy sees the weights only through an architecture's outputs. The chain rule is written here once."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from bayesapprox.models.architectures import Architecture, Linear
from bayesapprox.models.base import Model
from bayesapprox.models.distributions import Distribution
from bayesapprox.models.inputs import Column, Rows
from bayesapprox.models.own_weights import WithOwn
from bayesapprox.models.regularizers import Regularizer
from bayesapprox.models.supports import Classes, Counts
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.bounds import Bounds

#: What a side column must hold, by its role: in words, and as a test.
SIDE_COLUMNS: dict[str, tuple[str, Callable[[Array], Array]]] = {
    "noise": ("above 0", lambda values: values > 0),
    "exposure": ("above 0", lambda values: values > 0),
    "trials": ("a count (0, 1, 2, …)", Counts().holds),
    "event": ("0 or 1", Classes(2).holds),
}


class OutputModel(Model):
    """E = E(y, F(x, w)). A subclass gives log G and its derivatives in F, which is (k, outputs, n).

    A subclass with weights of its own puts them last, and treats each as one more output, the same on every row.
    Its derivatives are those of single rows: frequencies, and an `offset` column that adds to F, are applied here.
    """

    has_hessian = True
    #: Whether −log G is known to be convex in F, which spares the search for other modes.
    convex_in_output = False
    #: How many weights of its own the model has.
    own = 0
    _own_prior: Regularizer
    #: The side columns of X, by role. The architecture skips them, and they are in `Rows.side`.
    columns: Mapping[str, Column] = MappingProxyType({})

    def __init__(self, architecture: Architecture | None, **columns: Column | None) -> None:
        if architecture is not None and not isinstance(architecture, Architecture):
            raise ValueError(
                f"The first argument of {type(self).__name__} is its architecture: None for a linear one, Polynomial, "
                f"Spline, Radial, MLP, Torch(module), or Curve(f, init) for your own function. Got {architecture!r}."
            )
        for role, column in columns.items():
            if column is not None and not isinstance(column, Column):
                raise ValueError(f"{role} must be Column(name or index), a column of X, or None; got {column!r}.")
        self.architecture = architecture or Linear()
        self.columns = {role: column for role, column in columns.items() if column is not None}

    @abstractmethod
    def distribution_at(self, F: Array, W: Array, rows: Rows, beta: float) -> Distribution:
        """G_β given the architecture's outputs."""

    def _log_prob(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        """log G_β, (k, n). It may overwrite F."""
        return self.distribution_at(F, W, rows, beta).log_prob(y)

    @abstractmethod
    def _output_gradient(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        """Its first derivatives, (k, outputs + own, n)."""

    def _sum_and_gradient(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> tuple[Array, Array]:
        """Σ log G_β (k,), and `_output_gradient`. A subclass may share their work. It may overwrite F."""
        gradients = self._output_gradient(F, W, y, rows, beta)
        return rows.weighted(self._log_prob(F, W, y, rows, beta)).sum(1), gradients

    @abstractmethod
    def _output_hessian(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        """Minus its second derivatives for k = 1, (outputs + own, outputs + own, n)."""

    def _fisher(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        """The mean of `_output_hessian` over y. In an exponential family they do not depend on y."""
        return self._output_hessian(F, W, y, rows, beta)

    def _bind(self, X: Array, y: Array) -> None:
        self._bind_architecture(X)

    def _bind_architecture(self, X: Array, outputs: Sequence[str] = ("",)) -> None:
        inputs = self.inputs.without([column.position(self.inputs) for column in self.columns.values()])
        self.architecture = architecture = self.architecture.bind(inputs, self._split(X)[0], outputs)
        self.space = architecture.space
        self._seen = len(architecture.space)
        self.has_gradient = architecture.has_gradient
        self.batched = architecture.batched
        self.smooth = self.smooth and architecture.smooth
        self.convex = self.convex_in_output and architecture.linear
        # Whether a Gaussian over the weights makes the one output exactly Gaussian.
        self.linear = architecture.linear and len(outputs) == 1

    def _add_own(self, names: Sequence[str], init: Any, low: float = 0.0) -> None:
        """Append the model's own weights, which lie above `low`, to the architecture's."""
        known = self.space
        self.own = len(names)
        if taken := [name for name in names if name in known.names]:
            raise ValueError(f"This model adds a weight named {taken[0]!r}, a name already in use. Rename that one.")
        bounds = Bounds(
            np.append(known.bounds.low, [low] * self.own), np.append(known.bounds.high, [np.inf] * self.own)
        )
        shapes = known.shapes and {**known.shapes, **dict.fromkeys(names, ())}
        init = np.append(known.init, init)
        self.space = replace(known, names=(*known.names, *names), init=init, bounds=bounds, shapes=shapes)
        self.convex = self.linear = False

    def full_regularizer(self, regularizer: Regularizer) -> Regularizer:
        H = self.architecture.regularizer(regularizer)
        return WithOwn(H, self._own_prior, self.space, self.own) if self.own else H.bind(self.space)

    def variables(self, W: Array) -> dict[str, Array]:
        own = zip(self.space.names[self._seen :], W[:, self._seen :].T, strict=True)
        return self.architecture.variables(W[:, : self._seen]) | dict(own)

    def own_in_units(self, own: Array, shift: Array, scale: float) -> Array:
        """Its own weights (k, own), once F has lost the constant `shift` (k, 1) and y is `scale` times as large."""
        return own

    def _split(self, X: Array) -> tuple[Array, dict[str, Array]]:
        """What the architecture sees, and the side columns."""
        places = {role: column.position(self.inputs) for role, column in self.columns.items()}
        side = {role: X[:, place] for role, place in places.items()}
        for role in side.keys() & SIDE_COLUMNS:
            values = side[role]
            expected, holds = SIDE_COLUMNS[role]
            if len(bad := np.flatnonzero(~holds(values))):
                raise ValueError(
                    f"{self.columns[role]} must be {expected} on every row, but is {values[bad[0]]:g} at row {bad[0]}, "
                    "counting from 0. Correct or remove that row."
                )
        return np.delete(X, list(places.values()), axis=1) if places else X, side

    def prepare(self, X: Array) -> Rows:
        seen, side = self._split(X)
        return Rows(self.architecture.features(seen), side)

    def _outputs(self, W: Array, rows: Rows) -> Array:
        return self.with_offset(self.architecture(W[:, : self._seen], rows.X), rows)

    def with_offset(self, F: Array, rows: Rows) -> Array:
        return F + rows.side["offset"] if "offset" in rows.side else F

    def check(self, w: Array, y: Array, rows: Rows, beta: float) -> None:
        self.architecture.check(w[: self._seen], rows.X)

    def check_on_entry(self, w: Array, y: Array, rows: Rows, beta: float) -> None:
        self.architecture.check(w[: self._seen], rows.X, on_entry=True)

    def log_prob(self, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        return self._log_prob(self._outputs(W, rows), W, y, rows, beta)

    def distribution(self, W: Array, rows: Rows, beta: float) -> Distribution:
        return self.distribution_at(self._outputs(W, rows), W, rows, beta)

    def linearised(self, w: Array, rows: Rows) -> tuple[Array, Array]:
        """The outputs (outputs, n) at w, and their derivatives (outputs, n, d)."""
        return self._outputs(w[None], rows)[0], self.architecture.jacobian(w[: self._seen], rows.X)

    def gradient(self, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        return self._backpropagate(W, y, rows, beta, with_values=False)[1]

    def values_and_gradients(self, W: Array, y: Array, rows: Rows, beta: float) -> tuple[Array, Array]:
        """`log_likelihood` and `gradient`, from one pass forward and one back."""
        return self._backpropagate(W, y, rows, beta, with_values=True)

    def _backpropagate(self, W: Array, y: Array, rows: Rows, beta: float, with_values: bool) -> tuple[Array, Array]:
        values = np.zeros(len(W))
        total = np.zeros(W.shape)
        for part, batches in self.architecture.batches(len(W), len(y)):
            some = rows[part]
            for batch in batches:
                F, pullback = self.architecture.forward(W[batch, : self._seen], some.X)
                at = self.with_offset(F, some), W[batch], y[part], some, beta
                summed, gradients = self._sum_and_gradient(*at) if with_values else (0.0, self._output_gradient(*at))
                gradients = some.weighted(gradients)
                values[batch] += summed
                total[batch, : self._seen] += pullback(gradients[:, : F.shape[1]])
                if self.own:
                    total[batch, self._seen :] += gradients[:, F.shape[1] :].sum(2)
        return values, total

    def _by_block(
        self, w: Array, y: Array, rows: Rows, beta: float
    ) -> Iterator[tuple[Array, Array, Array, Rows, float]]:
        """The arguments of `_output_gradient` and `_output_hessian` at w, a block of rows at a time."""
        # Each block adds a d × d array, which would cost more than the block if it had only a few rows.
        for part in blocks(len(y), min(len(w), 512), 2**17):
            yield self._outputs(w[None], rows[part]), w[None], y[part], rows[part], beta

    def _sandwich(self, w: Array, rows: Rows, hessians: Array) -> Array:
        seen = w[: self._seen]
        outputs = len(hessians) - self.own
        hessians = rows.weighted(hessians)
        inner = self.architecture.sandwich(seen, rows.X, hessians[:outputs, :outputs])
        if not self.own:
            return inner
        cross = self.architecture.pullback(np.tile(seen, (self.own, 1)), rows.X, hessians[outputs:, :outputs])
        return np.block([[inner, cross.T], [cross, hessians[outputs:, outputs:].sum(2)]])

    def _architecture_hessian(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        if self.architecture.linear:
            return np.zeros((W.shape[1], W.shape[1]))
        gradients = rows.weighted(self._output_gradient(F, W, y, rows, beta)[0, : F.shape[1]])
        return np.pad(self.architecture.hessian(W[0, : self._seen], rows.X, gradients), (0, self.own))

    def hessian(self, w: Array, y: Array, rows: Rows, beta: float) -> Array:
        total = np.zeros((len(w), len(w)))
        for at in self._by_block(w, y, rows, beta):
            total += self._architecture_hessian(*at) - self._sandwich(w, at[3], self._output_hessian(*at))
        return total

    def gauss_newton(self, w: Array, y: Array, rows: Rows, beta: float) -> Array:
        total = np.zeros((len(w), len(w)))
        for at in self._by_block(w, y, rows, beta):
            total += self._sandwich(w, at[3], self._fisher(*at))
        return total

    def output_curvature(self, w: Array, y: Array, rows: Rows, beta: float, observed: bool) -> Array:
        """What `gauss_newton` puts between the Jacobians, or if `observed` what `hessian` does: (c, c, n)."""
        curvature = self._output_hessian if observed else self._fisher
        return rows.weighted(curvature(self._outputs(w[None], rows), w[None], y, rows, beta))

    def curvature_root(self, w: Array, y: Array, rows: Rows, beta: float) -> Array | None:
        """M (n, d), where −Hessian is MᵀM plus the architecture's own curvature. It is the residuals' Jacobian."""
        hessians = self._output_hessian(self._outputs(w[None], rows), w[None], y, rows, beta)
        if len(hessians) > 1 or not self.convex_in_output:
            return None
        return np.sqrt(rows.weighted(hessians[0, 0]))[:, None] * self.architecture.jacobian(w, rows.X)[0]

    def gaussian_noise(self, rows: Rows, beta: float) -> Array | None:
        """Where y is the output plus Gaussian noise: its sd (n,), in units of the learned noise if there is one."""
        return None

    def smoothed(self, width: float) -> "OutputModel | None":
        """Where E has kinks: the model with them rounded off over `width`."""
        return None

    def __repr__(self) -> str:
        architecture = "" if type(self.architecture) is Linear else self.architecture.name
        return f"{type(self).__name__}({architecture})"
