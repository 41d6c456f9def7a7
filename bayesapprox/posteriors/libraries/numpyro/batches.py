"""Running a JAX function on any number of points, with few compilations. Float64 is on only around each call."""

from collections.abc import Callable, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesapprox.numerics.arrays import Array

#: A loop's buffer has at most this many rows, and fewer where they are long.
_MOST_ROWS, _MOST_NUMBERS = 64, 2**12


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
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


def in_batches(function: Callable[[Any], Any], X: Any, sizes: Sequence[int]) -> Any:
    """`function` of X, an array or a list of them, cut along the first axis and padded to one of a few `sizes`."""
    count = len(X if isinstance(X, np.ndarray) else X[0])
    with jax.enable_x64(True):
        if count in sizes:
            return jax.tree.map(np.array, function(X))
        size = max(size for size in sizes if size <= 4 * count or size == sizes[0])
        cuts = np.minimum(np.arange(-(-count // size) * size), count - 1).reshape(-1, size)
        parts = [function(jax.tree.map(itemgetter(cut), X)) for cut in cuts]
        return jax.tree.map(lambda *pieces: np.concatenate(pieces)[:count], *parts)


class Loop:
    """`function(x, *shared)`, a vector, for each row x. The number of rows is data, so one compilation serves them all.

    A row's result does not depend on its batch, and no work is spent on padding.
    """

    def __init__(self, function: Callable[..., Any], width: int) -> None:
        def loop(X: Any, count: Any, *shared: Any) -> Any:
            def step(i: Any, found: Any) -> Any:
                return found.at[i].set(function(X[i], *shared))

            return jax.lax.fori_loop(0, count, step, jnp.zeros((len(X), width)))

        self._compiled = jit(loop)
        self._rows = int(np.clip(_MOST_NUMBERS // width, 8, _MOST_ROWS))

    def __call__(self, X: Array, *shared: Array) -> Array:
        count = len(X)
        if count > self._rows:
            return np.concatenate([self(X[i : i + self._rows], *shared) for i in range(0, count, self._rows)])
        padded = np.empty((self._rows, X.shape[1]))
        padded[:count] = X
        with jax.enable_x64(True):
            return np.asarray(self._compiled(padded, count, *shared))[:count]
