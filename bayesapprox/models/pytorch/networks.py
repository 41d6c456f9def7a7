"""A module bound to its data: in NumPy where its uncertain part is fully connected, and otherwise through autograd."""

import copy
import math
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch

from bayesapprox.core.space import Space
from bayesapprox.models.architectures import Architecture
from bayesapprox.models.inputs import Inputs
from bayesapprox.models.mlp import FullyConnected
from bayesapprox.models.network import ALL, Layer, Network
from bayesapprox.models.pytorch import checks, trace
from bayesapprox.models.pytorch.module import Module
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.bounds import Bounds

_MOST_NAMES = 2**17  # held as strings; ten million would take a gigabyte
#: Every module is traced on so many rows, both together and alone.
_TRACED_ROWS = 4
#: One that runs through autograd is checked on more, as far as their activations are few enough.
_MOST_ROWS, _MOST_ACTIVATIONS = 64, 2**22


def bound(module: Module, inputs: Inputs, X: Array, outputs: Sequence[str]) -> Network:
    """The network for these inputs, once a few rows have shown that the module can serve."""
    if not inputs.width:
        raise ValueError("A Torch module needs inputs, but X has none.")
    module = copy.copy(module)
    every_class = outputs[0] != ""  # Only Softmax names its outputs.
    rows = inputs.shaped(checks.varied_rows(X, _TRACED_ROWS))
    calls, given, output = _tried(module, rows, whole_numbers=not (rows % 1).any())
    checks.check_shape(output, len(rows), len(outputs) + every_class, every_class)
    checks.check_not_random(module)
    alone = [_tried(module, row[None])[0] for row in rows]
    layers = trace.layers(calls, alone, module.uncertain())
    covered = sum(layer.span.stop - layer.span.start for layer in layers.values()) == len(module.start)
    network: Converted | Differentiated
    if covered and (activation := trace.fully_connected(calls, layers, output, every_class)):
        # These layers are known to treat rows alone and to have their gradient, so a large body is run no further.
        first = next(iter(layers))
        has_body = not trace.only_reshapes(calls[: calls.index(first)], given, first.args[0])
        network = Converted(list(layers.values()), activation, has_body)
    else:
        head, last_call = _head(module, calls, rows)
        # A layer that runs after the head has no effect on the output.
        used = [layer for call, layer in layers.items() if calls.index(call) <= last_call]
        network = Differentiated(used, head, calls, len(rows))
        network.smooth = trace.is_smooth(calls, module.uncertain())
    network.module = module
    network.inputs = inputs
    network.outputs = len(outputs)
    network.every_class = every_class
    network.module_activations = max(trace.activations(calls) // len(rows), 1)
    network.space = _space(module)
    if isinstance(network, Differentiated):
        more = checks.varied_rows(X, int(np.clip(_MOST_ACTIVATIONS // network.activations, len(rows), _MOST_ROWS)))
        checks.check_rows(module, inputs.shaped(more))
        checks.check_gradient(network, module, more)
        network.gives_probabilities = checks.gives_probabilities(module, rows)
    return network


def _head(module: Module, calls: list[trace.Call], rows: Array) -> tuple[slice | None, int]:
    """The weights of the last layer, however it is written, and the place of the call at which they meet the data.

    That is the last call to bring in a matrix that moves the output, or a vector longer than the output. A bias of the
    same submodule may come in later. The span is None if these parameters do not lie together among the weights.
    """
    start = module.start
    outputs = module(start[None], rows)
    rng = np.random.default_rng(0)

    def moves_output(names: Iterable[str]) -> bool:
        w = start.copy()
        for span in map(module.spans.__getitem__, names):
            w[span] += rng.standard_normal(span.stop - span.start)
        return not np.array_equal(module(w[None], rows), outputs)

    def mixes_features(name: str) -> bool:
        return len(module.shapes[name]) > 1 or math.prod(module.shapes[name]) > outputs.shape[1]

    later: set[str] = set()
    for place, names in reversed(trace.entries(calls, module.fixed_and_uncertain())):
        if not moves_output(names):
            continue
        if any(map(mixes_features, names)):
            owners = {name.rpartition(".")[0] for name in names}
            biases = {name for name in later if name.rpartition(".")[0] in owners}
            return _joined(module, names | biases) or _joined(module, names), place
        later |= names
    return _joined(module, later), len(calls)


def _joined(module: Module, names: Collection[str]) -> slice | None:
    """The span of these parameters, if no other lies between them."""
    spans = [span for name, span in module.spans.items() if name in names]
    together = spans and all(before.stop == after.start for before, after in pairwise(spans))
    return slice(spans[0].start, spans[-1].stop) if together else None


class FromModule(Network):
    module: Module
    inputs: Inputs
    #: How many numbers the whole module makes for each row.
    module_activations: int
    takes_images = True

    @property
    def name(self) -> str:
        return "Torch"

    def bind(self, inputs: Inputs, X: Array, outputs: Sequence[str]) -> Architecture:
        return bound(self.module, inputs, X, outputs)


class Converted(FromModule, FullyConnected):
    """NumPy runs these layers several times as fast as torch. A fixed body before them is run once, for features."""

    def __init__(self, layers: list[Layer], activation: str, has_body: bool) -> None:
        self._stack(layers)
        self.activation = activation
        self._has_body = has_body
        self.linear = len(layers) == 1
        self.smooth = activation != "relu"

    def features(self, X: Array) -> Array:
        if self._has_body:
            parts = blocks(len(X), self.module_activations, 2**24)
            X = np.vstack([self.module.features(self.inputs.shaped(X[part]), self.layers[0]) for part in parts])
        if len(bad := np.flatnonzero(~np.isfinite(X).all(1))):
            raise ValueError(
                f"The module's fixed layers give NaN or ∞ at row {bad[0]}, counting from 0. Check that row."
            )
        # The families that know a linear model's formulas read its features as one column a weight.
        return np.c_[X, np.ones(len(X))] if self.linear and self.layers[0].has_bias else X


class Differentiated(FromModule):
    """Any module, by torch's own derivatives."""

    _most_activations = 2**20

    def __init__(self, layers: list[Layer], head: slice | None, calls: list[trace.Call], rows: int) -> None:
        self._head = head
        self.layers = layers
        self.activations = max(trace.activations(calls) // rows, 1)
        self.operations = max(trace.operations(calls) // rows, 1)

    def last_layer(self) -> slice | None:
        return self._head

    def _predict(self, W: Array, X: Array) -> Array:
        return self._from_units(self.module(W, self.inputs.shaped(X)))

    def forward(self, W: Array, X: Array) -> tuple[Array, Callable[[Array], Array]]:
        units, pullback = self.module.forward(W, self.inputs.shaped(X))
        return self._from_units(units), lambda gradients: pullback(self._to_units(gradients))

    def jacobian(self, w: Array, X: Array, span: slice = ALL) -> Array:
        span = slice(*span.indices(len(w))[:2])
        parts = [self.module.jacobian(w, self.inputs.shaped(X[part]), span) for part, _ in self.batches(1, len(X))]
        return self._from_units(np.concatenate(parts, axis=1)[None])[0]

    def signals(self, w: Array, X: Array, gradients: Array, first: int = 0) -> list[tuple[Array, Array]]:
        return self.module.signals(w, self.inputs.shaped(X), self._to_units(gradients), self.layers[first:])

    def hessian(self, w: Array, X: Array, gradients: Array) -> Array:
        found = np.zeros((len(w), len(w)))
        at_units = self._to_units(gradients[None])[0]
        try:
            for part, batches in self.batches(len(w), len(X)):
                for batch in batches:
                    axes = np.eye(batch.stop - batch.start, len(w), batch.start)
                    found[batch] += self.module.hessian_products(
                        w, self.inputs.shaped(X[part]), at_units[:, part], axes
                    )
        except RuntimeError:  # torch lacks the second derivatives of some fused layers
            return super().hessian(w, X, gradients)
        return (found + found.T) / 2

    def fresh_start(self, rng: np.random.Generator) -> Array:
        """A parameter outside the layers, such as an embedding, is drawn again with the mean and sd that it has."""
        w = super().fresh_start(rng)
        for span in self.other_spans():
            w[span] = rng.normal(w[span].mean(), w[span].std(), span.stop - span.start)
        return w

    def other_spans(self) -> list[slice]:
        taken = [span for layer in self.layers for span in (layer.matrix, layer.bias)]
        return [span for span in self.module.spans.values() if span not in taken]


def _tried(module: Module, rows: Array, whole_numbers: bool = False) -> tuple[list[trace.Call], torch.Tensor, Any]:
    try:
        return module.traced(rows)
    except Exception as error:  # the user's forward may raise anything
        if whole_numbers and "indices" in str(error):
            module.input_type = np.int64
            return _tried(module, rows)
        raise checks.failure(rows, error) from error


def _space(module: Module) -> Space:
    names: Any = _Names(module.shapes)
    names = tuple(names) if len(names) <= _MOST_NAMES else names
    return Space(names, module.start, Bounds.free(len(names)), shapes=module.shapes)


class _Names(Sequence[str]):
    """`fc.weight[0,1]` and so on, each written when it is read."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self._shapes = list(shapes.items())
        self._starts = [0, *accumulate(map(math.prod, shapes.values()))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[str]:
        return (_element(name, place) for name, shape in self._shapes for place in np.ndindex(shape))

    def __getitem__(self, which: Any) -> Any:
        if isinstance(index := range(len(self))[which], range):
            return tuple(map(self.__getitem__, index))
        number = bisect_right(self._starts, index) - 1
        name, shape = self._shapes[number]
        return _element(name, np.unravel_index(index - self._starts[number], shape))

    def __eq__(self, other: object) -> bool:
        return self._shapes == other._shapes if isinstance(other, _Names) else tuple(self) == other


def _element(name: str, place: tuple[Any, ...]) -> str:
    return f"{name}[{','.join(map(str, place))}]" if place else name
