"""A private float64 copy of a module, as a function from NumPy arrays to NumPy arrays, with its derivatives.

Weights are (k, d), inputs are (n, …), and the module's outputs, its last units, are (k, units, n).
"""

import copy
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call, vmap

from bayesapprox.models.network import Layer
from bayesapprox.models.pytorch.trace import Call, ExactEmbeddings, Trace
from bayesapprox.numerics.arrays import Array, first_few

#: `functional_call` lends the weights to the module for as long as it runs.
_RUNNING = threading.RLock()


@contextmanager
def _recording(gradients: bool) -> Iterator[None]:
    """Whatever the caller has switched off."""
    with _RUNNING, torch.inference_mode(False), torch.set_grad_enabled(gradients):
        yield


class Module:
    """`shapes` and `spans` are those of the uncertain parameters, in the module's order, and `start` their values."""

    #: Token numbers for an embedding must be integers.
    input_type: type = np.float64
    #: Whether it drew random numbers when it was last `traced`.
    is_random = False
    #: Whether it has been seen to need `ExactEmbeddings`, which slows every call a little.
    _mends_embeddings = False

    def __init__(self, module: Any, weights: Sequence[str] | None) -> None:
        if not isinstance(module, torch.nn.Module):
            raise ValueError(f"Torch takes a torch.nn.Module, such as nn.Sequential(...), but got {module!r}.")
        if isinstance(module, torch.jit.ScriptModule):
            raise ValueError("A TorchScript module cannot be run with other weights. Pass the module it was made from.")
        if any(map(torch.nn.parameter.is_lazy, module.parameters())):
            raise ValueError("The module has lazy layers, which have no weights yet. Call it once on some rows first.")
        if any(parameter.is_complex() for parameter in module.parameters()):
            raise ValueError("The module has complex parameters, but weights must be real. Split each in two.")
        chosen = _chosen(module, weights)
        try:
            with _recording(False):
                self.module = copy.deepcopy(module).to("cpu", torch.float64).eval().requires_grad_(False)
        except Exception as error:
            raise ValueError(f"Torch works on a copy of the module, but it cannot be copied: {error}") from error
        self.module.zero_grad()
        #: Until it fails, as on a recurrent layer or a branch on the data. Under vmap, attention cannot tell that
        #: gradients are wanted, and takes a fused path that has none.
        self._can_vmap = not any(isinstance(part, torch.nn.MultiheadAttention) for part in module.modules())
        parameters = {name: self.module.get_parameter(name) for name in chosen}
        self.shapes = {name: tuple(parameter.shape) for name, parameter in parameters.items()}
        ends = pairwise(accumulate(map(math.prod, self.shapes.values()), initial=0))
        self.spans = {name: slice(*pair) for name, pair in zip(chosen, ends, strict=True)}
        names = {parameter: name for name, parameter in parameters.items()}
        #: For every name of an uncertain parameter, its first: layers may share one.
        self._aliases = {
            alias: names[parameter]
            for alias, parameter in self.module.named_parameters(remove_duplicate=False)
            if parameter in names
        }

    @property
    def start(self) -> Array:
        return np.concatenate([self.module.get_parameter(name).numpy().ravel() for name in self.shapes])

    def _inputs(self, X: Array) -> Tensor:
        return torch.from_numpy(np.array(X, self.input_type, order="C"))

    def _parameters(self, w: Tensor, names: Sequence[str] = ()) -> dict[str, Tensor]:
        """From the values of those `names`, or by default of all, end to end."""
        shapes = {name: self.shapes[name] for name in names} or self.shapes
        pieces = zip(shapes.items(), w.split_with_sizes(list(map(math.prod, shapes.values()))), strict=True)
        return {name: piece if len(shape) == 1 else piece.view(shape) for (name, shape), piece in pieces}

    def _mended(self) -> AbstractContextManager[Any]:
        return ExactEmbeddings() if self._mends_embeddings else nullcontext()

    def _run(self, parameters: dict[str, Tensor], inputs: Tensor) -> Tensor:
        """(n, units)."""
        lent = {alias: parameters[name] for alias, name in self._aliases.items()}
        with self._mended():
            return functional_call(self.module, lent, inputs, tie_weights=False).reshape(len(inputs), -1)

    def _mapped(self, function: Callable[..., Tensor], *batches: Tensor) -> Tensor:
        if self._can_vmap and len(batches[0]) > 1:
            try:
                return vmap(function)(*batches)
            except RuntimeError:
                self._can_vmap = False
        return torch.stack(list(map(function, *batches)))

    def _outputs(self, W: Tensor, X: Array) -> Tensor:
        """(k, n, units). Each run gets its own inputs, which it may overwrite."""
        return self._mapped(lambda w: self._run(self._parameters(w), self._inputs(X)), W)

    def traced(self, X: Array) -> tuple[list[Call], Tensor, Any]:
        """At its own weights: the calls that it makes, its input, and whatever it returns."""
        inputs = self._inputs(X)
        with _recording(False), torch.random.fork_rng(devices=[]):
            state = torch.get_rng_state()
            with Trace() as trace, ExactEmbeddings() as embeddings:
                output = self.module(inputs)
            self._mends_embeddings |= embeddings.was_needed
            self.is_random = not torch.equal(state, torch.get_rng_state())
        return trace.calls, inputs, output

    def uncertain(self) -> dict[Tensor, slice]:
        return {self.module.get_parameter(name): span for name, span in self.spans.items()}

    def fixed_and_uncertain(self) -> dict[Tensor, str | None]:
        """Every parameter and buffer, with its name if it is uncertain."""
        fixed = dict.fromkeys([*self.module.parameters(), *self.module.buffers()])
        return fixed | {self.module.get_parameter(name): name for name in self.spans}

    def at_random_parameters(self, X: Array, scale: float, rng: np.random.Generator) -> Array:
        """The outputs (n, units) with every parameter, fixed or not, drawn with this sd."""
        drawn = {name: _tensor(rng.normal(0, scale, old.shape)) for name, old in self.module.named_parameters()}
        try:
            with _recording(False), self._mended():
                return functional_call(self.module, drawn, self._inputs(X)).reshape(len(X), -1).numpy()
        except Exception:  # The user's forward may refuse such parameters in any way, which shows nothing.
            return np.full((len(X), 1), np.nan)

    def _matrix_name(self, layer: Layer) -> str:
        return next(name for name, span in self.spans.items() if span == layer.matrix)

    def features(self, X: Array, layer: Layer) -> Array:
        """What feeds a layer before which no weight is uncertain, (n, inputs)."""
        matrix = self.module.get_parameter(self._matrix_name(layer))
        inputs = self._inputs(X)
        with _recording(False), Trace(lambda call: call.weight is matrix) as trace, self._mended():
            self.module(inputs)
        return trace.calls[0].args[0].reshape(len(X), -1).numpy()

    def __call__(self, W: Array, X: Array) -> Array:
        with _recording(False):
            return self._outputs(_tensor(W), X).numpy().swapaxes(1, 2)

    def forward(self, W: Array, X: Array) -> tuple[Array, Callable[[Array], Array]]:
        """The outputs, and a function that carries gradients in them back to the weights, once."""
        if len(W) == 1:
            return self._forward_alone(W[0], X)
        with _recording(True):
            outputs = self._outputs(leaf := _tensor(W).requires_grad_(), X)

        def pullback(gradients: Array) -> Array:
            return _gradient(outputs, leaf, _tensor(gradients.swapaxes(1, 2))).numpy()

        return outputs.detach().numpy().swapaxes(1, 2).copy(), pullback

    @cached_property
    def _twin(self) -> tuple[torch.nn.Module, Array, list[Tensor]]:
        """The module again, with an array of weights, and its uncertain parameters, which are views of that array."""
        weights = self.start
        views = [torch.nn.Parameter(view) for view in self._parameters(torch.from_numpy(weights)).values()]
        shared = {id(tensor): tensor for tensor in (*self.module.parameters(), *self.module.buffers())}
        shared |= {id(self.module.get_parameter(name)): view for name, view in zip(self.shapes, views, strict=True)}
        return copy.deepcopy(self.module, shared), weights, list(views)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_twin"}  # a copy's views would come loose

    def _forward_alone(self, w: Array, X: Array) -> tuple[Array, Callable[[Array], Array]]:
        """`forward` for one weight vector, as an optimiser asks. Lending the weights would cost as much as running."""
        with _recording(True):
            twin, weights, parameters = self._twin
            weights[:] = w
            with self._mended():
                outputs = twin(self._inputs(X))

        def pullback(gradients: Array) -> Array:
            if not outputs.requires_grad:
                return np.zeros((1, len(w)))
            with _RUNNING:
                weights[:] = w  # another call may have come between
                given = _tensor(gradients[0].T.reshape(outputs.shape))
                found = torch.autograd.grad(outputs, parameters, given, materialize_grads=True)
            return np.concatenate([each.numpy() for each in found], axis=None)[None]

        return outputs.detach().numpy().reshape(1, len(X), -1).swapaxes(1, 2).copy(), pullback

    def hessian_products(self, w: Array, X: Array, gradients: Array, V: Array) -> Array:
        """Σ gradients · ∂²units/∂w², times each row of V: (units, n) and (k, d) → (k, d)."""
        with _recording(True):
            W = _tensor(np.tile(w, (len(V), 1))).requires_grad_()
            first = _gradient((self._outputs(W, X) * _tensor(gradients.T)).sum(), W, create_graph=True)
            return _gradient(first, W, _tensor(V)).numpy()

    def jacobian(self, w: Array, X: Array, span: slice) -> Array:
        """(units, n, weights in the span). Each row runs with its own copy of them, and so gets its own gradient."""
        with _recording(True):
            fixed = self._parameters(_tensor(w))
            copies = _tensor(np.tile(w[span], (len(X), 1))).requires_grad_()
            varied = [name for name, own in self.spans.items() if span.start <= own.start < span.stop]

            def at_row(values: Tensor, row: Tensor) -> Tensor:
                return self._run(fixed | self._parameters(values, varied), row[None].clone())[0]

            units = self._mapped(at_row, copies, self._inputs(X)).sum(0)
            return np.array([_gradient(unit, copies, retain_graph=True).numpy() for unit in units])

    def signals(self, w: Array, X: Array, gradients: Array, layers: list[Layer]) -> list[tuple[Array, Array]]:
        """As `Network.signals`, for gradients (c, units, n)."""
        with _recording(True):
            parameters = self._parameters(_tensor(w))
            matrices = [parameters[self._matrix_name(layer)].detach().requires_grad_() for layer in layers]
            parameters |= dict(zip(map(self._matrix_name, layers), matrices, strict=True))
            inputs = self._inputs(X)
            wanted = set(matrices)
            with Trace(lambda call: call.weight in wanted) as trace:
                outputs = self._run(parameters, inputs)
            results = [call.result for call in trace.calls]
            carried = [
                torch.autograd.grad(outputs, results, _tensor(each.T), retain_graph=True, materialize_grads=True)
                for each in gradients
            ]
            return [
                (call.patches().numpy(), np.array([call.by_use(each[depth]).numpy() for each in carried]))
                for depth, call in enumerate(trace.calls)
            ]


def _tensor(values: Array) -> Tensor:
    return torch.from_numpy(np.array(values, float, order="C"))


def _gradient(outputs: Tensor, leaf: Tensor, gradients: Tensor | None = None, **options: bool) -> Tensor:
    if not outputs.requires_grad:
        return torch.zeros_like(leaf)
    return torch.autograd.grad(outputs, leaf, gradients, materialize_grads=True, **options)[0]


def _chosen(module: torch.nn.Module, weights: Sequence[str] | None) -> list[str]:
    """The names of the uncertain parameters, in the module's order."""
    parameters = {name: parameter for name, parameter in module.named_parameters() if parameter.numel()}
    if not parameters:
        raise ValueError("The module has no parameters, so there is nothing to be uncertain about.")
    if weights is None:
        return [name for name, parameter in parameters.items() if parameter.requires_grad] or list(parameters)
    chosen = set()
    for given in weights:
        named = module.named_parameters(remove_duplicate=False)
        if not (found := {parameter for name, parameter in named if f"{name}.".startswith(f"{given}.")}):
            raise ValueError(
                f"weights names {given!r}, but the module has no such parameter or layer. From its last, its "
                f"parameters are {first_few(reversed(parameters))}."
            )
        chosen |= found
    return [name for name, parameter in parameters.items() if parameter in chosen]
