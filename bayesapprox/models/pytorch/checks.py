"""Whether a module can serve as an architecture, found by running it on some of the training rows."""

from typing import Any

import numpy as np
import torch

from bayesapprox.models.network import Network
from bayesapprox.models.pytorch.module import Module
from bayesapprox.numerics.arrays import Array

#: So many of the rows are run alone.
_ALONE = 6
#: Logits that take either sign with equal chance keep one sign through all these trials once in 10¹² modules.
_TRIALS = 40
#: A probability may have been moved this far past 0 or 1, as by a constant that guards a logarithm.
_SLACK = 1e-3


def varied_rows(X: Array, count: int) -> Array:
    """So many rows of X (n, p). Those with the most extreme entries come first, and the rest are random."""
    largest = X.max(1)
    smallest = X.min(1)
    extremes = [largest.argmax(), smallest.argmin(), np.maximum(largest, -smallest).argmin()]
    others = np.random.default_rng(0).choice(len(X), min(len(X), count), replace=False)
    return X[np.resize(list(dict.fromkeys([*extremes, *others])), count)]


def check_shape(output: Any, rows: int, units: int, every_class: bool) -> None:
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


def check_not_random(module: Module) -> None:
    if module.is_random:
        raise ValueError(
            "The module draws random numbers even in evaluation mode, so its weights have no one likelihood. Let that "
            "step follow self.training. To judge MC dropout itself, use Approximation.from_predictions."
        )


def check_rows(module: Module, rows: Array) -> None:
    """Each row must give the same alone as among others. The weights are moved first, since a head may start at 0."""
    W = _near_start(module, np.random.default_rng(0))[None]
    together = _outputs(module, W, rows)
    allowed = 1e-8 * np.abs(np.nan_to_num(together, posinf=0, neginf=0)).max()
    for row in range(min(len(rows), _ALONE)):
        alone = _outputs(module, W, rows[row : row + 1])
        if alone.shape != (1, together.shape[1]) or not np.allclose(alone, together[row], 0, allowed, equal_nan=True):
            raise ValueError(
                "The module's output at a row depends on the other rows of the batch, or on earlier calls, so the "
                "likelihood is no sum over rows. Scale the inputs beforehand, by fixed numbers. A BatchNorm needs "
                "track_running_stats=True."
            )


def _outputs(module: Module, W: Array, rows: Array) -> Array:
    """(n, units)."""
    try:
        return module(W, rows)[0].T
    except Exception as error:  # The user's forward may raise anything.
        raise failure(rows, error) from error


def failure(rows: Array, error: Exception) -> ValueError:
    return ValueError(
        f"The module fails on inputs of shape {rows.shape}. It must take any number of rows of X as its one "
        f"argument, in float64, and treat each row alone. It raised {type(error).__name__}: {error}"
    )


def _near_start(module: Module, rng: np.random.Generator) -> Array:
    """Weights off any kink or zero at which the module began."""
    start = module.start
    return start + 1e-3 * rng.standard_normal(len(start))


def gives_probabilities(module: Module, rows: Array) -> bool:
    """Whether, however large its parameters, its outputs stay between 0 and 1; or its one output stays below 0."""
    rng = np.random.default_rng(0)
    probabilities = True
    logarithms = True
    seen = False
    for scale in np.resize([30.0, 3.0, 0.3], _TRIALS):
        outputs = module.at_random_parameters(rows, scale, rng)
        logarithms &= outputs.shape[1] == 1
        outputs = outputs[np.isfinite(outputs)]
        seen |= bool(outputs.any())
        probabilities &= bool(((outputs >= -_SLACK) & (outputs <= 1 + _SLACK)).all())
        logarithms &= bool((outputs <= _SLACK).all())
        if not (probabilities or logarithms):
            return False
    return seen


def check_gradient(network: Network, module: Module, rows: Array) -> None:
    """A difference may straddle a kink by chance, so a gradient is refused only if it is wrong at two points."""
    rng = np.random.default_rng(0)
    if not any(_gradient_matches(network, _near_start(module, rng), rows, rng) for _ in range(2)):
        raise ValueError(
            "The module's gradient does not match its outputs, as happens after detach(), under no_grad() or with a "
            "backward of its own. Remove that, or list in weights= only the parameters that come after it."
        )


def _gradient_matches(network: Network, w: Array, rows: Array, rng: np.random.Generator) -> bool:
    """Along a random direction, for a random sum of the outputs."""
    step = 1e-7
    try:
        F, pullback = network.forward(w[None], rows)
        mix = rng.standard_normal(F.shape)
        gradient = pullback(mix)[0]
    except RuntimeError as error:
        raise ValueError(f"Torch cannot differentiate the module: {error}") from error
    direction = rng.standard_normal(len(w)) / np.sqrt(len(w))
    ahead, behind = (network((w + sign * step * direction)[None], rows) for sign in (1, -1))
    slope = np.sum(mix * (ahead - behind)) / (2 * step)
    rounding = 1e-13 * np.linalg.norm(F) / step
    return not abs(slope - gradient @ direction) > 1e-3 * np.linalg.norm(gradient) / np.sqrt(len(w)) + rounding
