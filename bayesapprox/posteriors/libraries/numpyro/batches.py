"""Running a JAX function on any number of points, with few compilations. Float64 is on only around each call."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesapprox.numerics.arrays import Array

#: A loop's buffer has at most this many rows, and fewer where they are long.
_MOST_ROWS, _MOST_NUMBERS = 256, 2**12


def jit(function: Callable[..., Any]) -> Any:
    return jax.jit(function, compiler_options=_compiler_options())


@cache
def _compiler_options() -> dict[str, bool]:
    """XLA's plainer code generator compiles in about half the time, and small models run no slower for it."""
    options = {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(jnp.negative, compiler_options=options).lower(0.0).compile()
    except jax.errors.JaxRuntimeError:  # XLA does not promise to keep its options
        return {}
    return options


def in_this_thread(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, in a form that JAX runs in the caller's thread once it is compiled.

    JAX otherwise hands each call to another thread, which takes several times as long as a small model's gradient, and
    its switch for that is global. It never does so for a program with a callback, even one that cannot be reached.
    """

    def with_a_callback(*arguments: Any) -> Any:
        found = function(*arguments)
        return jax.lax.cond(False, lambda: jax.pure_callback(lambda same: same, found, found), lambda: found)

    return with_a_callback


def in_batches(function: Callable[[Any], Any], X: Any, sizes: Sequence[int]) -> Any:
    """`function` of X, an array or a list of them, cut along the first axis and padded to one of a few `sizes`."""
    count = len(X if isinstance(X, np.ndarray) else X[0])
    with jax.enable_x64(True):
        if count in sizes:
            return jax.tree.map(np.array, function(X))
        size = max(size for size in sizes if size <= 4 * count or size == sizes[0])
        cuts = np.minimum(np.arange(-(-count // size) * size), count - 1).reshape(-1, size)
        parts = [function(X[cut] if isinstance(X, np.ndarray) else [each[cut] for each in X]) for cut in cuts]
        return jax.tree.map(lambda *pieces: np.concatenate(pieces)[:count], *parts)


class Loop:
    """`function(inputs, x, shared)`, a vector, for each row x. One compilation serves any number of rows.

    A row's result does not depend on its batch, and no work is spent on padding.
    """

    def __init__(self, function: Callable[..., Any], width: int) -> None:
        def loop(inputs: Any, X: Any, shared: Any) -> Any:
            def step(i: Any, found: Any) -> Any:
                return found.at[i].set(function(inputs, X[i], shared))

            return jax.lax.fori_loop(0, X[-1, 0].astype(int), step, jnp.zeros((len(X) - 1, width)))

        self._compiled = jit(in_this_thread(loop))
        self._rows = int(np.clip(_MOST_NUMBERS // width, 8, _MOST_ROWS))

    def __call__(self, inputs: Any, X: Array, shared: Any) -> Array:
        parts = []
        with jax.enable_x64(True):
            for start in range(0, len(X), self._rows):
                part = X[start : start + self._rows]
                # Each argument costs some microseconds, so the number of rows travels in a last row of its own.
                padded = np.empty((self._rows + 1, X.shape[1]))
                padded[: len(part)] = part
                padded[-1] = len(part)
                parts.append(np.asarray(self._compiled(inputs, padded, shared))[: len(part)])
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
