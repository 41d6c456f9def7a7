"""A module bound to its data: in NumPy where its uncertain part is fully connected, and otherwise through autograd."""

import copy
import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from bayesapprox.core.space import Space
from bayesapprox.models.architectures import Architecture
from bayesapprox.models.inputs import Inputs
from bayesapprox.models.mlp import FullyConnected
from bayesapprox.models.network import ALL, Layer, Network
from bayesapprox.models.pytorch import trace
from bayesapprox.models.pytorch.module import Module
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.bounds import Bounds

_MOST_NAMES = 2**17  # held as strings; ten million would take a gigabyte


def bound(module: Module, inputs: Inputs, X: Array, outputs: Sequence[str]) -> Network:
    """The network for these inputs, once a few rows have shown that the module can serve."""
    if not inputs.width:
        raise ValueError("A Torch module needs inputs, but X has none.")
    module, every_class = copy.copy(module), outputs[0] != ""  # only Softmax names its outputs
    rows = X[[0, len(X) // 2, -1]]
    calls, given, output = _tried(module, inputs.shaped(rows), whole_numbers=not (rows % 1).any())
    _check_shape(output, len(rows), len(outputs) + every_class, every_class)
    _check_rows(module, inputs.shaped(rows), output)
    layers = trace.layers(calls, module.uncertain(), len(rows))
    covered = sum(layer.span.stop - layer.span.start for layer in layers.values()) == len(module.start)
    network: Converted | Differentiated
    if covered and (activation := trace.fully_connected(calls, layers, output, every_class)):
        first = next(iter(layers))
        has_body = not trace.only_reshapes(calls[: calls.index(first)], given, first.args[0])
        network = Converted(list(layers.values()), activation, has_body)
    else:
        network = Differentiated(list(layers.values()), calls, len(rows))
        network.smooth = trace.is_smooth(calls, module.uncertain())
    network.module, network.inputs = module, inputs
    network.outputs, network.every_class = len(outputs), every_class
    network.module_activations = max(trace.activations(calls) // len(rows), 1)
    network.space = _space(module)
    network.gives_probabilities = trace.last_step(calls) in ("sigmoid", "softmax")
    if isinstance(network, Differentiated):
        _check_gradient(network, rows)
    return network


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
        self.activation, self._has_body = activation, has_body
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

    def __init__(self, layers: list[Layer], calls: list[trace.Call], rows: int) -> None:
        self.layers = layers
        self.activations = max(trace.activations(calls) // rows, 1)
        self.operations = max(trace.operations(calls) // rows, 1)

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
        found, at_units = np.zeros((len(w), len(w))), self._to_units(gradients[None])[0]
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
        raise ValueError(
            f"The module fails on inputs of shape {rows.shape}. It must take any number of rows of X as its one "
            f"argument, in float64, and treat each row alone. It raised {type(error).__name__}: {error}"
        ) from error


def _check_shape(output: Any, rows: int, units: int, every_class: bool) -> None:
    if not isinstance(output, torch.Tensor) or output.dtype != torch.float64:
        kind = f"a tensor of {output.dtype}" if isinstance(output, torch.Tensor) else f"a {type(output).__name__}"
        raise ValueError(
            f"The module must return one tensor, of the type of its inputs, but returns {kind}. Wrap it in a module "
            "that returns the outputs alone, and remove any cast."
        )
    if output.shape[:1] != (rows,) or output.numel() != rows * units:
        advice = (
            f"Softmax takes one logit for each of the {units} classes. If y lacks the last classes, name them all "
            "with labels=; for a single logit, use Logistic."
            if every_class
            else "This model takes one output a row. For one logit a class, use Softmax."
        )
        raise ValueError(f"For {rows} rows the module returns shape {tuple(output.shape)}, not {rows, units}. {advice}")
    if not output.isfinite().all():
        raise ValueError("The module gives NaN or ∞ at its own weights. Check them, and the scale of X.")


def _check_rows(module: Module, rows: Array, output: torch.Tensor) -> None:
    if module.is_random:
        raise ValueError(
            "The module draws random numbers even in evaluation mode, so its weights have no one likelihood. Let that "
            "step follow self.training. To judge MC dropout itself, use Approximation.from_predictions."
        )
    alone, together = _tried(module, rows[-1:])[2].ravel(), output[-1].ravel()
    if alone.shape != together.shape or (alone - together).abs().max() > 1e-8 * output.abs().max():
        raise ValueError(
            "The module's output at a row depends on the other rows of the batch, or on earlier calls, so the "
            "likelihood is no sum over rows. A BatchNorm needs track_running_stats=True."
        )


def _check_gradient(network: Differentiated, rows: Array) -> None:
    rng, step = np.random.default_rng(0), 1e-7
    w = network.space.init + 1e-3 * rng.standard_normal(len(network.space))  # off any kink that it began on
    try:
        F, pullback = network.forward(w[None], rows)
        gradient = pullback(mix := rng.standard_normal(F.shape))[0]
    except RuntimeError as error:
        raise ValueError(f"Torch cannot differentiate the module: {error}") from error
    direction = rng.standard_normal(len(w)) / np.sqrt(len(w))
    ahead, behind = (network((w + sign * step * direction)[None], rows) for sign in (1, -1))
    slope, rounding = np.sum(mix * (ahead - behind)) / (2 * step), 1e-13 * np.abs(F).sum() / step
    if abs(slope - gradient @ direction) > 1e-2 * np.linalg.norm(gradient) / np.sqrt(len(w)) + rounding:
        raise ValueError(
            "The module's gradient does not match its outputs, as happens after detach() or under no_grad(). Remove "
            "that, or list in weights= only the parameters that come after it."
        )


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
