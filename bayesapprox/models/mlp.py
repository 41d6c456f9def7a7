"""A small neural network, with its own gradient."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from bayesapprox.core.space import Space
from bayesapprox.models.architectures import Architecture
from bayesapprox.models.inputs import Inputs
from bayesapprox.numerics.arrays import Array, blocks, generator, whole
from bayesapprox.numerics.bounds import Bounds


class MLP(Architecture):
    """A fully connected network with tanh units and biases, and a linear last layer.

    `hidden` is the width of each hidden layer, and `seed` fixes the starting weights. It expects inputs and outputs
    of order 1, and a regularizer. Its weights are named `layer{l}[to,from]` and `bias{l}[to]`.
    """

    def __init__(self, hidden: int | Sequence[int] = 8, *, seed: int = 0) -> None:
        self.hidden = tuple(whole(width, "hidden") for width in np.atleast_1d(hidden).tolist())
        self.seed = whole(seed, "seed", least=0)

    def _bind(self, inputs: Inputs, X: Array, outputs: Sequence[str]) -> None:
        if not inputs.width:
            raise ValueError("An MLP needs inputs, but X has none.")
        self._sizes = list(pairwise((inputs.width, *self.hidden, len(outputs))))
        names, spread = [], []
        for layer, (fan_in, fan_out) in enumerate(self._sizes):
            names += [f"layer{layer}[{i},{j}]" for i in range(fan_out) for j in range(fan_in)]
            names += [f"bias{layer}[{i}]" for i in range(fan_out)]
            spread += [fan_in**-0.5] * (fan_in + 1) * fan_out
        self.space = Space(tuple(names), generator(self.seed).normal(0, spread), Bounds.free(len(names)))

    def _layers(self, W: Array) -> Iterator[tuple[Array, Array]]:
        start = 0
        for fan_in, fan_out in self._sizes:
            middle, end = start + fan_in * fan_out, start + (fan_in + 1) * fan_out
            yield W[:, start:middle].reshape(len(W), fan_out, fan_in), W[:, middle:end, None]
            start = end

    def _activations(self, W: Array, X: Array) -> list[Array]:
        """The input and each layer's output, (k, units, n)."""
        activations = [X.T[None]]
        for depth, (matrix, bias) in enumerate(self._layers(W)):
            total = matrix @ activations[-1] + bias
            activations.append(np.tanh(total) if depth < len(self.hidden) else total)
        return activations

    def _backward(self, W: Array, X: Array, gradients: Array) -> list[tuple[Array, Array]]:
        """For each layer, the gradients at its units and the activations that feed it."""
        pairs = []
        for (matrix, _), below in reversed(list(zip(self._layers(W), self._activations(W, X), strict=False))):
            pairs.append((gradients, below))
            gradients = matrix.swapaxes(1, 2) @ gradients * (1 - below * below)
        return pairs[::-1]

    def __call__(self, W: Array, X: Array) -> Array:
        return np.concatenate([self._activations(W[part], X)[-1] for part in blocks(len(W), len(X) * 8)])

    def pullback(self, W: Array, X: Array, gradients: Array) -> Array:
        pairs = self._backward(W, X, gradients)
        return np.hstack([p.reshape(len(W), -1) for s, below in pairs for p in (s @ below.swapaxes(1, 2), s.sum(2))])

    def jacobian(self, w: Array, X: Array) -> Array:
        outputs = self._sizes[-1][1]
        pairs = self._backward(w[None], X, np.repeat(np.eye(outputs)[..., None], len(X), axis=2))
        parts = [p.reshape(outputs, -1, len(X)) for s, below in pairs for p in (s[:, :, None] * below[:, None], s)]
        return np.concatenate(parts, axis=1).swapaxes(1, 2)

    def _steps(self, w: Array, X: Array) -> Array:
        steps = 1e-3 * np.ones(len(w))
        fan_in, fan_out = self._sizes[0]
        steps[: fan_in * fan_out] /= np.tile(np.maximum(np.abs(X).max(0), 1), fan_out)
        return steps
