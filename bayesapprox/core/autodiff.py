"""Exact derivatives of functions written with jax.numpy. Float64 is switched on around each call, never globally."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from bayesapprox.numerics.arrays import Array

try:
    import jax
except ImportError as error:
    raise ImportError('"jax" derivatives need the jax extra: run pip install ".[jax]" in the clone.') from error


def differentiate(function: Callable[..., Any], by_rows: bool) -> tuple[Callable[..., Array], Callable[..., Array]]:
    """`function` compiled, and its derivative in the first argument. `by_rows`: the others are arrays of rows."""
    derivative = jax.jacfwd(function) if by_rows else jax.grad(function)
    return wraps(function)(_compiled(function, by_rows)), _compiled(derivative, by_rows)


def _compiled(function: Callable[..., Any], by_rows: bool) -> Callable[..., Array]:
    jitted = jax.jit(function)

    def call(w: Array, *arguments: Array | None) -> Array:
        rows = next((len(a) for a in arguments if a is not None), None) if by_rows else None
        if rows:  # each new shape costs a compilation, so repeat rows up to a power of two
            padded = np.arange(1 << (rows - 1).bit_length()) % rows
            arguments = tuple(None if a is None else a[padded] for a in arguments)
        with jax.enable_x64(True):
            value = np.array(jitted(w, *arguments))
        return value[:rows] if rows and value.ndim else value

    return call
