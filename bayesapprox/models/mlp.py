"""Fully connected networks in NumPy, with their own derivatives."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise

import numpy as np

from bayesapprox.core.space import Space
from bayesapprox.models.inputs import Inputs
from bayesapprox.models.network import ALL, Layer, Network
from bayesapprox.numerics.arrays import Array, blocks, generator, whole


@np.errstate(over="ignore")
def _tanh(z: Array) -> Array:
    """By way of exp, which NumPy computes over twice as fast. It is most of a small network's cost."""
    if z.dtype.kind == "c":
        return np.tanh(z)
    z += z
    np.exp(z, out=z)
    z += 1
    np.divide(-2, z, out=z)
    z += 1
    return z


def _tanh_slope(a: Array) -> Array:
    square = a * a
    return np.subtract(1, square, out=square)


#: By name: the function, which may overwrite its argument, and its slope in terms of its value. Both take the complex
#: numbers of `hessian`.
ACTIVATIONS: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "tanh": (_tanh, _tanh_slope),
    "sigmoid": (lambda z: (_tanh(z / 2) + 1) / 2, lambda a: a - a * a),
    "relu": (lambda z: np.multiply(z, z.real > 0, out=z), lambda a: a.real > 0),
}
_COMPLEX_STEP = 1e-30


class FullyConnected(Network):
    """Layers one after another, with one `activation` between them. Units and their gradients are (k, units, n)."""

    activation = "tanh"

    def _stack(self, layers: list[Layer]) -> None:
        self.layers = layers
        self.operations = sum(layer.units * layer.inputs for layer in layers)
        self.activations = sum(layer.units for layer in layers)

    def _pass_forward(self, W: Array, X: Array) -> list[Array]:
        """What feeds each layer, and then the last units. The first is (inputs, n), since every k shares it."""
        values = [X[:, : self.layers[0].inputs].T]
        for depth, layer in enumerate(self.layers, 1):
            if depth == 1:  # one large product is quicker than k small ones
                total = (W[:, layer.matrix].reshape(-1, layer.inputs) @ values[0]).reshape(len(W), layer.units, -1)
            else:
                total = W[:, layer.matrix].reshape(-1, layer.units, layer.inputs) @ values[-1]
            if layer.has_bias:
                total += W[:, layer.bias, None]
            values.append(total if depth == len(self.layers) else ACTIVATIONS[self.activation][0](total))
        return values

    def _pass_back(self, W: Array, values: list[Array], gradients: Array) -> Iterator[tuple[Layer, Array, Array]]:
        """From the last layer to the first: the layer, what feeds it, and the gradients at its units."""
        gradients = self._to_units(gradients)
        for layer, below in zip(self.layers[:0:-1], values[-2:0:-1], strict=True):
            yield layer, below, gradients
            transposed = W[:, layer.matrix].reshape(-1, layer.units, layer.inputs).swapaxes(1, 2)
            # NumPy's matrix product is slow where the axis that it sums over has one entry.
            gradients = transposed * gradients if layer.units == 1 else transposed @ gradients
            gradients *= ACTIVATIONS[self.activation][1](below)
        yield self.layers[0], values[0], gradients

    def forward(self, W: Array, X: Array) -> tuple[Array, Callable[[Array], Array]]:
        values = self._pass_forward(W, X)
        return self._from_units(values[-1]), partial(self._backpropagate, W, values)

    def _backpropagate(self, W: Array, values: list[Array], gradients: Array) -> Array:
        total = np.empty(W.shape, W.dtype)
        ones = np.ones(gradients.shape[2])
        for layer, below, at_units in self._pass_back(W, values, gradients):
            stacked = at_units.reshape(-1, len(ones))
            by_matrix = stacked @ below.T if below.ndim == 2 else at_units @ below.swapaxes(1, 2)
            total[:, layer.matrix] = by_matrix.reshape(len(W), -1)
            if layer.has_bias:
                total[:, layer.bias] = (stacked @ ones).reshape(len(W), -1)
        return total

    def signals(self, w: Array, X: Array, gradients: Array, first: int = 0) -> list[tuple[Array, Array]]:
        passed = islice(self._pass_back(w[None], self._pass_forward(w[None], X), gradients), len(self.layers) - first)
        return [(below.reshape(layer.inputs, -1), at_units) for layer, below, at_units in passed][::-1]

    def jacobian(self, w: Array, X: Array, span: slice = ALL) -> Array:
        start, stop, _ = span.indices(len(w))
        J = np.empty((self.outputs, len(X), stop - start))
        first = next(i for i, layer in enumerate(self.layers) if layer.span.stop > start and layer.span.start < stop)
        signals = self.signals(w, X, self.each_output(len(X)), first)
        for layer, (below, at_units) in zip(self.layers[first:], signals, strict=True):
            by_row = at_units.swapaxes(1, 2)
            if start <= layer.matrix.start < stop:
                products = by_row[..., None] * np.ascontiguousarray(below.T)[:, None]
                J[..., layer.matrix.start - start : layer.matrix.stop - start] = products.reshape(*J.shape[:2], -1)
            if layer.has_bias and start <= layer.bias.start < stop:
                J[..., layer.bias.start - start : layer.bias.stop - start] = by_row
        return J

    def hessian(self, w: Array, X: Array, gradients: Array) -> Array:
        """By a step along the imaginary axis, which loses no digits and crosses no kink."""
        found = np.empty((len(w), len(w)))
        for part in blocks(len(w), len(w), 2**18):
            W = w + _COMPLEX_STEP * 1j * np.eye(part.stop - part.start, len(w), part.start)
            found[part] = self.pullback(W, X, np.broadcast_to(gradients, (len(W), *gradients.shape))).imag
        return (found + found.T) / (2 * _COMPLEX_STEP)


class MLP(FullyConnected):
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
        names: list[str] = []
        layers = []
        for depth, (fan_in, fan_out) in enumerate(pairwise((inputs.width, *self.hidden, len(outputs)))):
            middle = len(names) + fan_in * fan_out
            layers.append(Layer(fan_out, fan_in, slice(len(names), middle), slice(middle, middle + fan_out)))
            names += [f"layer{depth}[{i},{j}]" for i in range(fan_out) for j in range(fan_in)]
            names += [f"bias{depth}[{i}]" for i in range(fan_out)]
        self._stack(layers)
        self.outputs = len(outputs)
        self.space = Space.free(names)
        self.space = replace(self.space, init=self.fresh_start(generator(self.seed)))
