"""What a module does, read from the torch functions that it calls, and so whichever way its code is written."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from bayesapprox.models.mlp import ACTIVATIONS
from bayesapprox.models.network import Layer

_CONVOLUTIONS = {"conv1d", "conv2d", "conv3d"}
_RESHAPES = {"clone", "contiguous", "dropout", "flatten", "reshape", "squeeze", "unflatten", "unsqueeze", "view"}
#: They return no tensor, and yet what follows them can depend on a tensor's values.
_READS = {"bool", "float", "int", "item", "numpy", "setitem", "tolist"}
#: Known to have derivatives of every order. Any other function is taken to have kinks, as ReLU and max pooling have.
_SMOOTH = _CONVOLUTIONS | _RESHAPES | {"linear", "matmul", "einsum", "add", "sub", "mul", "div", "neg", "sum", "mean"}
_SMOOTH |= {"tanh", "sigmoid", "gelu", "silu", "softplus", "exp", "sin", "cos", "softmax", "log_softmax"}
_SMOOTH |= {"cat", "stack", "getitem", "permute", "transpose", "embedding", "batch_norm", "layer_norm", "group_norm"}
_SMOOTH |= {f"{kind}avg_pool{axes}d" for kind in ("", "adaptive_") for axes in (1, 2, 3)}


@dataclass(frozen=True, eq=False)
class Call:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    result: Any

    @property
    def name(self) -> str:
        """The same for `torch.relu`, `x.relu()` and `x.relu_()`."""
        return getattr(self.function, "__name__", "").strip("_")

    @property
    def weight(self) -> Tensor | None:
        """The matrix, if this is a linear layer or a convolution without groups."""
        if self.name not in {"linear", *_CONVOLUTIONS} or len(self.args) < 2 or self.args[1].ndim < 2:
            return None
        return self.args[1] if self.name == "linear" or self.args[0].shape[1] == self.args[1].shape[1] else None

    @property
    def bias(self) -> Tensor | None:
        return self.args[2] if len(self.args) > 2 else self.keywords.get("bias")

    def takes(self, tensor: Tensor) -> bool:
        return any(each is tensor for each in _tensors([self.args, list(self.keywords.values())]))

    def patches(self) -> Tensor:
        """What a layer's matrix multiplies, (inputs, uses)."""
        given = self.args[0].detach()
        weight = self.args[1]
        if self.name != "linear":
            picks = torch.eye(weight[0].numel(), dtype=weight.dtype).reshape(-1, *weight.shape[1:])
            settings = {name: value for name, value in self.keywords.items() if name != "bias"}
            given = self.function(given, picks, None, *self.args[3:], **settings)
        return self.by_use(given)

    def by_use(self, values: Tensor) -> Tensor:
        """Values shaped like a layer's result, as (units, uses)."""
        return values.movedim(-1 if self.name == "linear" else 1, 0).flatten(1)


class Trace(TorchFunctionMode):
    """Inside it, the calls that `wanted` accepts are recorded in `calls`."""

    def __init__(self, wanted: Callable[[Call], bool] = lambda call: True) -> None:
        super().__init__()
        self.wanted = wanted
        self.calls: list[Call] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = Call(function, args, kwargs or {}, function(*args, **(kwargs or {})))
        if (any(True for _ in _tensors(call.result)) or call.name in _READS) and self.wanted(call):
            self.calls.append(call)
            if call.result is not None and call.weight is not None and call.result.requires_grad:
                return call.result.clone()  # an activation may overwrite it, and its gradient is wanted
        return call.result


class ExactEmbeddings(TorchFunctionMode):
    """Inside it, an embedding has the gradient of its output.

    PyTorch gives the padding row no gradient, may scale the others by their frequency, and applies `max_norm` by
    overwriting the weights. `was_needed` says whether any of that was asked for.
    """

    was_needed = False

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is not torch.nn.functional.embedding:
            return function(*args, **(kwargs or {}))
        options = inspect.signature(function).bind(*args, **(kwargs or {})).arguments
        vectors = function(options["input"], options["weight"])
        self.was_needed |= options.get("padding_idx") is not None
        self.was_needed |= any(options.get(name) for name in ("max_norm", "scale_grad_by_freq", "sparse"))
        if most := options.get("max_norm"):
            norms = torch.linalg.vector_norm(vectors, options.get("norm_type", 2), -1, keepdim=True)
            return vectors * torch.where(norms > most, most / (norms + 1e-7), 1)  # The constant is PyTorch's own.
        return vectors


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)


def is_smooth(calls: list[Call], uncertain: Mapping[Tensor, slice]) -> bool:
    """Whether all that follows the first use of an uncertain weight is."""
    return all(call.name in _SMOOTH for call in _from_first_use(calls, uncertain))


def _from_first_use(calls: list[Call], uncertain: Mapping[Tensor, slice]) -> list[Call]:
    return next((calls[i:] for i, call in enumerate(calls) if any(map(call.takes, uncertain))), [])


def activations(calls: list[Call]) -> int:
    """How many numbers they made."""
    return sum(tensor.numel() for call in calls for tensor in _tensors(call.result))


def operations(calls: list[Call]) -> int:
    """Roughly, how many multiplications they took."""
    products = [call for call in calls if call.name in {"linear", *_CONVOLUTIONS} and len(call.args) > 1]
    return activations(calls) + sum(call.result.numel() * call.args[1][0].numel() for call in products)


def entries(calls: list[Call], parameters: Mapping[Tensor, str | None]) -> list[tuple[int, set[str]]]:
    """The places of the calls at which uncertain parameters meet the data, each with the names of those parameters.

    `parameters` has None for one that is fixed. What is computed from parameters alone, as a transpose or a normalised
    matrix is, stands for them.
    """
    made_of = {tensor: {name} if name else set() for tensor, name in parameters.items()}
    found = []
    for place, call in enumerate(calls):
        given = list(_tensors([call.args, list(call.keywords.values())]))
        names = {name for tensor in given for name in made_of.get(tensor, ())}
        if given and all(tensor in made_of for tensor in given):
            made_of |= dict.fromkeys(_tensors(call.result), names)
            continue
        for tensor in _tensors(call.result):  # A call may overwrite its first argument with data.
            made_of.pop(tensor, None)
        if names:
            found.append((place, names))
    return found


def layers(calls: list[Call], alone: list[list[Call]], uncertain: Mapping[Tensor, slice]) -> dict[Call, Layer]:
    """In order, the linear layers and convolutions whose matrix is uncertain and is used nowhere else.

    Their inputs must come row after row, each as it is among the calls that its row makes `alone`.
    """

    def is_by_row(call: Call) -> bool:
        given = call.args[0].flatten()
        parts = [each.args[0].flatten() for row in alone for each in row if each.weight is call.weight]
        if len(parts) != len(alone) or any(len(part) * len(parts) != len(given) for part in parts):
            return False
        return bool((torch.cat(parts) - given).abs().max() <= 1e-8 * given.abs().max())

    def own_span(tensor: Tensor | None) -> slice | None:
        used_once = tensor in uncertain and sum(call.takes(tensor) for call in calls) == 1
        return uncertain[tensor] if used_once and tensor is not None else None

    found = {}
    for call in calls:
        if (matrix := own_span(call.weight)) and is_by_row(call):
            bias = own_span(call.bias)
            bias = bias if bias and bias.start == matrix.stop else slice(matrix.stop, matrix.stop)
            found[call] = Layer(len(call.args[1]), call.args[1][0].numel(), matrix, bias)
    return found


def only_reshapes(calls: list[Call], given: Tensor, result: Tensor) -> bool:
    """Whether the calls lead from `given` to `result` and change no value."""
    for call in calls:
        if not _reshapes(call) or call.args[0] is not given:
            return False
        given = call.result
    return given is result


def _reshapes(call: Call) -> bool:
    """`x[:, 0]` of a single column does too."""
    one_column = call.name == "getitem" and call.result.numel() == call.args[0].numel() == len(call.args[0])
    return call.name in _RESHAPES or one_column


def fully_connected(calls: list[Call], found: dict[Call, Layer], output: Tensor, every_class: bool) -> str | None:
    """The activation, if all that happens from the first layer on is that one between plain linear layers."""
    if not found or any(call.name != "linear" or call.args[0].shape[:-1] != (len(output),) for call in found):
        return None
    if any(call.bias is not None and not layer.has_bias for call, layer in found.items()):
        return None
    first = next(iter(found))
    steps = []
    value = first.args[0]
    for call in calls[calls.index(first) :]:
        if not call.args or call.args[0] is not value or (call.name == "linear" and call not in found):
            return None
        if not _reshapes(call):
            steps.append(call.name)
        value = call.result
    if every_class and steps[-1] == "log_softmax":  # it changes no difference between two logits
        steps.pop()
    activation = steps[1] if len(steps) > 1 else "tanh"
    alternate = steps == ["linear", *[activation, "linear"] * (len(found) - 1)]
    return activation if alternate and activation in ACTIVATIONS and value is output else None
