"""A `bridgestan.StanModel` at many points.

BridgeStan's Python methods check their arguments for about 30 µs, where a small model's gradient takes 1 µs. So its C
functions are called directly, on buffers whose addresses are converted once.
"""

import ctypes
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from bayesapprox.numerics.arrays import Array

_YES, _NO = ctypes.c_bool(True), ctypes.c_bool(False)
#: A buffer has at most this many rows, and fewer where they are long.
_MOST_ROWS, _MOST_NUMBERS = 64, 2**16


class _Batched(threading.local):
    """A C function that reads one row and writes another. Each thread has buffers of its own."""

    def __init__(self, function: Any, read: int, written: int, arguments: Callable[[int, int], tuple]) -> None:
        """`arguments` turns the addresses of the two rows into the function's arguments."""
        rows = int(np.clip(_MOST_NUMBERS // (1 + read + written), 1, _MOST_ROWS))
        given, found = np.zeros((rows, read)), np.zeros((rows, written))
        calls = [arguments(a.ctypes.data, b.ctypes.data) for a, b in zip(given, found, strict=True)]
        self._parts = function, given, found, calls

    def __call__(self, X: Array, refused: float, columns: Array | None = None) -> Array:
        """The written rows, or some `columns` of them. Where Stan raises an error, a row is all `refused`."""
        function, given, found, calls = self._parts
        count, size = len(X), len(calls)
        if count > size:
            return np.concatenate([self(X[i : i + size], refused, columns) for i in range(0, count, size)])
        given[:count] = X
        for i in range(count):
            if function(*calls[i]):
                found[i] = refused
        return found[:count].copy() if columns is None else found[:count].take(columns, 1)


class Model:
    """Its functions take batches, in Stan's own order of the coordinates."""

    def __init__(self, model: Any) -> None:
        self.model = model
        # A second handle to the library has none of the argument types that BridgeStan declares.
        self._library = library = ctypes.CDLL(model.lib_path)
        self._handle = handle = ctypes.c_void_p(model.model)
        at, free, declared = ctypes.c_void_p, model.param_unc_num(), model.param_num()
        self.value = _Batched(library.bs_log_density, free, 1, lambda u, v: (handle, _YES, _YES, at(u), at(v), None))
        #: The value is the first column.
        self.value_and_gradient = _Batched(
            library.bs_log_density_gradient,
            free,
            1 + free,
            lambda u, row: (handle, _YES, _YES, at(u), at(row), at(row + 8), None),
        )
        #: Only a compiled model gives this.
        self.without_jacobian = _Batched(
            library.bs_log_density_gradient,
            free,
            1 + free,
            lambda u, row: (handle, _YES, _NO, at(u), at(row), at(row + 8), None),
        )
        self.constrain = _Batched(
            library.bs_param_constrain, free, declared, lambda u, w: (handle, _NO, _NO, at(u), at(w), None, None)
        )
        self.unconstrain = _Batched(
            library.bs_param_unconstrain, declared, free, lambda w, u: (handle, at(w), at(u), None)
        )

    def generate(self, U: Array, columns: Array, seed: int) -> Array:
        """Some `columns` of the parameters, transformed parameters and generated quantities."""
        at, rng = ctypes.c_void_p, self.model.new_rng(seed)
        write = _Batched(
            self._library.bs_param_constrain,
            U.shape[1],
            self.model.param_num(include_tp=True, include_gq=True),
            lambda u, row: (self._handle, _YES, _YES, at(u), at(row), at(rng.ptr), None),
        )
        return write(U, np.nan, columns)

    def complaint(self, u: Array) -> str:
        """Stan's own message, if it rejects the point."""
        try:
            self.model.log_density_gradient(u.copy())
            self.model.param_constrain(u.copy())
        except RuntimeError as error:
            return f"Stan says: {str(error).strip()}"
        return ""
