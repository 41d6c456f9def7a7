"""What the neural networks share: layers, fresh starts, and batches that suit their width."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from bayesapprox.models.architectures import Architecture
from bayesapprox.numerics.arrays import Array, blocks

ALL = slice(None)


@dataclass(frozen=True)
class Layer:
    """units = matrix · inputs + bias, and where the matrix (row by row) and the bias lie among the weights.

    A convolution is such a layer, applied to each patch of an image. A part that is not uncertain has no places.
    """

    units: int
    inputs: int
    matrix: slice
    bias: slice

    @property
    def span(self) -> slice:
        return slice(self.matrix.start, self.bias.stop)

    @property
    def has_bias(self) -> bool:
        return self.bias.stop > self.bias.start


class Network(Architecture, ABC):
    """A subclass gives `forward`, `jacobian` and `signals`."""

    #: In the order in which they run.
    layers: list[Layer]
    #: How many multiplications a forward pass takes for each row.
    operations: int
    #: How many numbers a forward pass holds for each row and weight vector, and the most to hold at once.
    activations: int
    _most_activations = 2**16
    #: How many outputs F has.
    outputs: int
    #: Whether its last units are one logit for every class, so that F is each later one less the first.
    every_class = False

    @abstractmethod
    def forward(self, W: Array, X: Array) -> tuple[Array, Callable[[Array], Array]]: ...

    @abstractmethod
    def jacobian(self, w: Array, X: Array, span: slice = ALL) -> Array:
        """∂F/∂w[span], (outputs, n, weights in the span). A span holds whole matrices and biases."""

    @abstractmethod
    def signals(self, w: Array, X: Array, gradients: Array, first: int = 0) -> list[tuple[Array, Array]]:
        """For each of `layers[first:]`: its inputs (inputs, uses), and `gradients` (c, outputs, n) carried back to it.

        Those are (c, units, uses). A layer is used once for each row, or for each patch of each image, row after row.
        """

    def last_layer(self) -> slice | None:
        """Where its weights lie, even if it is none of the `layers`. None if that cannot be told."""
        return self.layers[-1].span

    def other_spans(self) -> list[slice]:
        """Where each parameter lies that is in none of the `layers`."""
        return []

    def each_output(self, n: int) -> Array:
        """The gradients (outputs, outputs, n) whose `signals` are the derivatives of each output."""
        return np.broadcast_to(np.eye(self.outputs)[..., None], (self.outputs, self.outputs, n))

    def batches(self, k: int, n: int) -> Iterator[tuple[slice, list[slice]]]:
        # Fewer rows at a time than this would leave the matrix products of a wide network starved.
        most = max(self._most_activations, min(64 * self.activations, 2**22), len(self.space))
        for part in blocks(n, self.activations, most):
            yield part, list(blocks(k, (part.stop - part.start) * self.activations, most))

    def _predict(self, W: Array, X: Array) -> Array:
        """F for one of the `batches`."""
        return self.forward(W, X)[0]

    def __call__(self, W: Array, X: Array) -> Array:
        by_rows = [
            np.concatenate([self._predict(W[batch], X[part]) for batch in batches])
            for part, batches in self.batches(len(W), len(X))
        ]
        return by_rows[0] if len(by_rows) == 1 else np.concatenate(by_rows, axis=2)

    def pullback(self, W: Array, X: Array, gradients: Array) -> Array:
        total = np.zeros(W.shape, W.dtype)
        for part, batches in self.batches(len(W), len(X)):
            for batch in batches:
                total[batch] += self.forward(W[batch], X[part])[1](gradients[batch, :, part])
        return total

    def fresh_start(self, rng: np.random.Generator) -> Array:
        """Weights to train from. Those of a layer have a variance of one over the number of its inputs."""
        w = self.space.init.copy()
        for layer in self.layers:
            for span in layer.matrix, layer.bias:
                w[span] = rng.normal(0, layer.inputs**-0.5, span.stop - span.start)
        return w

    def _from_units(self, units: Array) -> Array:
        """F from the last units, both (k, ·, n)."""
        return units[:, 1:] - units[:, :1] if self.every_class else units

    def _to_units(self, gradients: Array) -> Array:
        """Gradients in the last units from those in F, both (k, ·, n)."""
        if not self.every_class:
            return gradients
        return np.concatenate([-gradients.sum(1, keepdims=True), gradients], axis=1)
