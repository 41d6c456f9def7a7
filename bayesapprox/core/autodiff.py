"""Exact derivatives of functions written with jax.numpy. Float64 is switched on around each call, never globally."""

import hashlib
import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from bayesapprox.core.traced import Traced
from bayesapprox.numerics.arrays import Array

try:
    import jax
except ImportError as error:
    raise ImportError('"jax" derivatives need the jax extra: run pip install ".[jax]" in the clone.') from error


class JaxFunction(Traced):
    """A function of w and of arrays of rows, if any. With `pad`, those may be lengthened by repeating rows."""

    def __init__(self, function: Callable[..., Any], pad: bool) -> None:
        self.function, self.pad, self.__name__ = function, pad, getattr(function, "__name__", "<lambda>")
        self._jitted: dict[str, Callable[..., Any]] = {}
        self._first_call: tuple[Any, ...] = ()
        self._digest = b""

    def __reduce__(self) -> tuple[Any, ...]:
        return JaxFunction, (self.function, self.pad)

    def __call__(self, w: Array, *arguments: Array | None) -> Array:
        return self._run("value", [lambda function: function], w, arguments)

    def derivative(self, w: Array, *arguments: Array | None) -> Array:
        """Forward mode suits many outputs and reverse mode one, but odeint has only reverse, and while_loop forward."""
        return self._run("derivative", [jax.jacfwd, jax.jacrev] if arguments else [jax.grad, jax.jacfwd], w, arguments)

    @jax.enable_x64(True)
    def _run(self, name: str, modes: list[Callable[..., Any]], w: Array, arguments: tuple[Any, ...]) -> Array:
        rows = len(arguments[0]) if self.pad else 0
        if rows:  # each new shape costs a compilation, so repeat rows up to a power of two
            padded = np.arange(1 << (rows - 1).bit_length()) % rows
            arguments = tuple(None if a is None else a[padded] for a in arguments)
        if self.is_due():
            self._check_trace(w, arguments)
        if name not in self._jitted:
            self._jitted[name] = self._compile(modes, w, arguments)
        value = np.array(self._jitted[name](w, *arguments))
        return value[:rows] if rows and value.ndim else value

    def _fresh(self) -> Callable[..., Any]:
        """JAX keeps a function's traces for as long as that object lives."""
        return lambda *arguments: self.function(*arguments)

    def _compile(self, modes: list[Callable[..., Any]], w: Array, arguments: tuple[Any, ...]) -> Callable[..., Any]:
        jitted = jax.jit(modes[0](self._fresh()))
        try:
            jitted(w, *arguments)
        except (TypeError, ValueError, NotImplementedError):
            if len(modes) == 1:
                raise
            return self._compile(modes[1:], w, arguments)
        return jitted

    def _check_trace(self, w: Array, arguments: tuple[Any, ...]) -> None:
        """Trace it again, which costs far less than compiling, and drop what was compiled if anything has changed."""
        self._first_call = self._first_call or (w.copy(), *arguments)
        digest, float32 = self._trace()
        if digest == self._digest:
            return
        if float32:  # once the user's own jit has rounded a NumPy array, JAX reuses the rounded copy
            jax.clear_caches()
            digest, float32 = self._trace()
        self._jitted, self._digest = {}, digest
        if float32:
            warnings.warn(
                "Your JAX function uses float32 arrays, which hold only 7 digits. jax.numpy rounds data to float32 "
                "unless it is told otherwise, so keep them in NumPy arrays of float64.",
                stacklevel=2,
            )

    def _trace(self) -> tuple[bytes, bool]:
        """A digest of the computation with its constants, and whether it has float32 arrays."""
        trace = jax.make_jaxpr(self._fresh())(*self._first_call)
        text = re.sub("0x[0-9a-f]+", "", str(trace))  # without the addresses of objects
        digest = hashlib.sha256(b"".join([text.encode(), *map(_bytes, trace.consts)])).digest()
        return digest, bool(re.search(r"f32\[\d", text))


def _bytes(array: Any) -> bytes:
    is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(array) if is_key else array).tobytes()
