"""Calling a user's function: quickly while it behaves, and with a useful message when it does not."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesapprox.core.traced import Traced
from bayesapprox.numerics.arrays import Array, show

BOUNDS_HINT = "If some weights are not allowed, declare bounds=[(low, high), ...], with None for an open end."
# These mean that the function cannot work at all. Any other exception may only mean that it cannot work at this w.
_FAULTS = TypeError, NameError, AttributeError, ImportError, MemoryError
_FAILED = np.float64(np.nan)
_RAISED: ContextVar[list[str] | None] = ContextVar("raised", default=None)


@contextmanager
def first_exception() -> Iterator[list[str]]:
    """A list that gets a sentence on the first exception that a user's function raises inside the block."""
    raised: list[str] = []
    token = _RAISED.set(raised)
    try:
        yield raised
    finally:
        _RAISED.reset(token)


@dataclass(frozen=True)
class UserFunction:
    """A function whose first argument is w. `role` is its name and signature in the manual."""

    function: Callable[..., Any]
    role: str
    #: Whether it is a derivative. Nothing would later report its failure, so only a numerical one is taken for NaN.
    derivative: bool = False

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ValueError(f"{self.role} must be a function, got {self.function!r}.")

    def __str__(self) -> str:
        name = getattr(self.function, "__name__", "<lambda>")
        return (
            self.role
            if name in ("<lambda>", "derivative", self.role.split("(")[0])
            else f"{self.role} (your function {name})"
        )

    def __call__(self, w: Array, *arguments: Any) -> Any:
        """Its value, or NaN where it raises: searches go to places that its author never meant it for."""
        try:
            value = self.function(w, *arguments)
        except Exception as error:
            if isinstance(error, _FAULTS) or (self.derivative and not isinstance(error, ArithmeticError | ValueError)):
                raise
            if (raised := _RAISED.get()) == []:
                raised.append(f"{self} raised {type(error).__name__}: {error}")
            return _FAILED
        return _unmasked(value)

    def batched(self, W: Array, shape: tuple[int, ...] = ()) -> Array:
        """Its values (k, *shape) for a batch of k. One that raises is halved, until only the culprits are NaN."""
        values = np.empty((len(W), *shape))
        found = self(W)
        if found is _FAILED and len(W) > 1:
            return np.concatenate([self.batched(half, shape) for half in np.array_split(W, 2)])
        values[:] = found
        return values

    def checked(
        self,
        w: Array,
        arguments: Sequence[Any],
        names: Sequence[str],
        shapes: Sequence[tuple[int, ...]],
        where: str = "",
        float32: bool = False,
    ) -> Array:
        """Its value at w, or a ValueError about an exception, a shape not among `shapes`, or a NaN.

        With `float32`, NumPy's single precision is let through, for a caller that can allow for the noise.
        """
        Traced.distrust_all()
        place = f"at w = {show(w.reshape(-1, len(names))[0], names)}{where}"
        given = [part.copy() if isinstance(part, np.ndarray) else part for part in (w, *arguments)]
        try:
            with np.errstate(all="ignore"):
                returned = self.function(*given)
                value = np.asarray(_unmasked(returned))
        except Exception as error:
            sizes = ", ".join(str(getattr(part, "shape", type(part).__name__)) for part in given)
            hint = "" if isinstance(error, _FAULTS) else BOUNDS_HINT
            raise ValueError(
                f"{self} raised {type(error).__name__}: {error}, {place}{self._failing_row(w, arguments, shapes[0])}. "
                f"It was called with arguments of shapes {sizes}, and must work on whole arrays. {hint}".strip()
            ) from error
        if value.shape not in shapes or value.dtype.kind not in "fiub":
            got = f"shape {value.shape}" if value.dtype.kind in "fiub" else repr(value.tolist())[:60]
            wanted = "one number" if shapes[0] == () else f"real numbers of shape {shapes[0]}"
            hint = " Give one value a row: do not sum, and take a column of X as X[:, j]." * (len(shapes[0]) == 1)
            raise ValueError(f"{self} must return {wanted}, but returned {got} {place}.{hint}")
        allowed = 4 if float32 and not type(returned).__module__.startswith("jax") else 8
        if value.dtype.kind == "f" and value.dtype.itemsize < allowed:
            raise ValueError(
                f"{self} returned {value.dtype}, too coarse for derivatives. Compute in float64; for a function "
                'written with jax.numpy, ask for "jax" derivatives, which run it so.'
            )
        if np.isnan(value).any():
            row = f", at row {np.argwhere(np.isnan(value))[0, 0]}" if value.ndim else ""
            what = "a masked value" if np.ma.is_masked(returned) else "NaN"
            raise ValueError(f"{self} returned {what} {place}{row}. {BOUNDS_HINT}")
        for before, after in zip((w, *arguments), given, strict=True):
            if isinstance(before, np.ndarray) and before.dtype == float and not np.array_equal(before, after, True):
                raise ValueError(f"{self} changed one of its arguments. Write `a = a - b` in place of `a -= b`.")
        return value.astype(float)

    def _failing_row(self, w: Array, arguments: Sequence[Any], shape: tuple[int, ...]) -> str:
        """Names the first row that fails alone, if the fault lies with some rows and not with all."""
        failing = []
        rows = min(shape[0], 1000) if shape and w.ndim == 1 else 0
        for row in range(rows):
            try:
                with np.errstate(all="ignore"):
                    self.function(w, *(a[row : row + 1] if isinstance(a, np.ndarray) else a for a in arguments))
            except Exception:
                failing.append(row)
        return f", at row {failing[0]}" if 0 < len(failing) < rows else ""


def _unmasked(value: Any) -> Any:
    """NumPy would read a masked value as whatever lies under the mask, which is often 0."""
    return np.ma.filled(value.astype(float), np.nan) if isinstance(value, np.ma.MaskedArray) else value


def with_derivative(
    function: Callable[..., Any], derivative: Any, roles: tuple[str, str], pad: bool = False
) -> tuple[UserFunction, UserFunction | None]:
    """A function and its derivative in w, which is None, a function with the same arguments, or "jax".

    `pad` says that the function treats rows independently, so that JAX may repeat some to spare a compilation.
    """
    own = UserFunction(function, roles[0])
    if isinstance(derivative, str) and derivative == "jax":
        from bayesapprox.core.autodiff import JaxFunction

        compiled = JaxFunction(function, pad)
        own = UserFunction(compiled, roles[0])
        derivative = compiled.derivative
    elif derivative is not None and not callable(derivative):
        raise ValueError(f'{roles[1]} must be a function, "jax" or None, got {derivative!r}.')
    return own, None if derivative is None else UserFunction(derivative, roles[1], derivative=True)


def check_derivative(derivative: UserFunction, given: Array, numerical: Array, names: Sequence[str]) -> None:
    """Refuse a derivative (..., d) that finite differences contradict."""
    given = given.reshape(-1, len(names))
    numerical = numerical.reshape(-1, len(names))
    size = np.maximum(np.abs(given), np.abs(numerical)).max(0)
    wrong = np.abs(given - numerical) > 1e-3 * size + 1e-7 * size.max() + 1e-9
    # A few rows may sit on a kink, where the two rightly differ.
    if len(columns := np.flatnonzero(wrong.mean(0) > 0.25)):
        j = columns[0]
        row = wrong[:, j].argmax()
        raise ValueError(
            f"{derivative} gives {given[row, j]:.6g} for {names[j]} near init, where finite differences give "
            f"{numerical[row, j]:.6g}. Correct it, or leave it out to have it computed."
        )


def nudged(w: Array, bounds: Any) -> Array:
    """A point near w with no special values, such as 0 or 1, at which a wrong formula could be right by luck."""
    u = bounds.unconstrain(w)
    return bounds.constrain(u + 0.03 * np.where(u == 0, 1, np.abs(u)) * (1.5 + np.sin(np.arange(len(w)))) / 2.5)
