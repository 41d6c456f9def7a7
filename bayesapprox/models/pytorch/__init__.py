"""PyTorch modules as architectures. Only the other files of this folder import torch."""

from collections.abc import Iterable, Sequence
from typing import Any

from bayesapprox.models.architectures import Architecture
from bayesapprox.models.inputs import Inputs
from bayesapprox.numerics.arrays import Array


class Torch(Architecture):
    """F is a `torch.nn.Module`, which maps inputs (n, …) to outputs (n,) or (n, 1); under Softmax, to a logit a class.

    It works on a float64 copy in evaluation mode, and starts from the module's weights as they are now. They keep
    their names, shapes and order. `weights` names the parameters or layers that are uncertain, and the rest stay as
    trained. The default is all that require a gradient, or all if none does. If only a last linear layer is left, the
    features are computed once and the model is a linear one.
    """

    takes_images = True

    def __init__(self, module: Any, weights: Iterable[str] | str | None = None) -> None:
        try:
            from bayesapprox.models.pytorch.module import Module
        except ImportError as error:
            raise ImportError("Torch needs PyTorch: pip install 'bayesapprox[torch]'.") from error
        names = [weights] if isinstance(weights, str) or not isinstance(weights, Iterable) else list(weights)
        if weights is not None and not (names and all(isinstance(name, str) for name in names)):
            raise ValueError('weights must list parameters or layers by name, such as ["fc"], or be None for all.')
        self._module = Module(module, None if weights is None else list(map(str, names)))
        # The user's module may be trained further, so a checkpoint must know this one by the copy.
        self._made_with = (self._module.module, list(self._module.shapes)), {}

    def bind(self, inputs: Inputs, X: Array, outputs: Sequence[str]) -> Architecture:
        from bayesapprox.models.pytorch.networks import bound

        return bound(self._module, inputs, X, outputs)
