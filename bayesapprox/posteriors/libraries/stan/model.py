"""A `bridgestan.StanModel` at many points.

BridgeStan's Python methods check their arguments for about 30 µs, where a small model's gradient takes 1 µs. So its C
functions are called directly, on buffers whose addresses are converted once.
"""

import contextlib
import ctypes
import threading
from collections.abc import Callable
from functools import cache, cached_property
from itertools import islice, starmap
from typing import Any

import numpy as np

from bayesapprox.numerics.arrays import Array

_YES, _NO = ctypes.c_bool(True), ctypes.c_bool(False)
_at = ctypes.c_void_p
#: A buffer has at most this many rows, and fewer where they are long.
_MOST_ROWS, _MOST_NUMBERS = 64, 2**16
#: Stan's automatic differentiation has one tape for the whole process, unless it was compiled for threads.
_ONE_AT_A_TIME = threading.RLock()


class _Batched(threading.local):
    """A C function that reads one row and writes another. Each thread has buffers of its own."""

    def __init__(self, function: Any, lock: Any, read: int, written: int, arguments: Callable[..., tuple]) -> None:
        """`arguments` turns the addresses of the two rows into the function's arguments."""
        rows = min(max(_MOST_NUMBERS // (1 + read + written), 1), _MOST_ROWS)
        given = np.zeros((rows, read))
        found = np.zeros((rows, written))
        addresses = (
            range(part.ctypes.data, part.ctypes.data + part.nbytes, part.strides[0]) for part in (given, found)
        )
        #: The arguments for each row are made when that row is first used, since many models are used for few calls.
        self._unmade = map(arguments, *addresses)
        self._parts: tuple[Any, Any, Array, Array, list[tuple]] = function, lock, given, found, []

    def __call__(self, X: Array, refused: float, columns: Array | slice = slice(None)) -> Array:
        """The written rows, or some `columns` of them. Where Stan raises an error, a row is all `refused`."""
        function, lock, given, found, calls = self._parts
        count = len(X)
        size = len(given)
        if count > size:
            return np.concatenate([self(X[i : i + size], refused, columns) for i in range(0, count, size)])
        if count > len(calls):
            calls += islice(self._unmade, count - len(calls))
        given[:count] = X
        with lock:
            errors = list(starmap(function, calls[:count]))
        if any(errors):
            found[np.flatnonzero(errors)] = refused
        return found[:count, columns].copy()


class CompiledStan:
    """Its functions take batches, in Stan's own order of the coordinates."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self._lock = contextlib.nullcontext() if "STAN_THREADS=true" in model.model_info() else _ONE_AT_A_TIME
        self._library = _library(model.lib_path)
        self._handle = ctypes.c_void_p(model.model)
        self._free = model.param_unc_num()

    def _batched(self, name: str, read: int, written: int, arguments: Callable[[int, int], tuple]) -> _Batched:
        """The functions take the model first and a place for an error message last."""
        handle = self._handle
        function = getattr(self._library, name)
        return _Batched(function, self._lock, read, written, lambda a, b: (handle, *arguments(a, b), None))

    @cached_property
    def value(self) -> _Batched:
        return self._batched("bs_log_density", self._free, 1, lambda u, value: (_YES, _YES, _at(u), _at(value)))

    def _with_gradient(self, jacobian: ctypes.c_bool) -> _Batched:
        def arguments(u: int, row: int) -> tuple:
            return _YES, jacobian, _at(u), _at(row), _at(row + 8)

        return self._batched("bs_log_density_gradient", self._free, 1 + self._free, arguments)

    @cached_property
    def value_and_gradient(self) -> _Batched:
        """The value is the first column."""
        return self._with_gradient(_YES)

    @cached_property
    def without_jacobian(self) -> _Batched:
        """As `value_and_gradient`. Only a compiled model gives this."""
        return self._with_gradient(_NO)

    @cached_property
    def constrain(self) -> _Batched:
        size = self.model.param_num()
        return self._batched("bs_param_constrain", self._free, size, lambda u, w: (_NO, _NO, _at(u), _at(w), None))

    @cached_property
    def unconstrain(self) -> _Batched:
        return self._batched("bs_param_unconstrain", self.model.param_num(), self._free, lambda w, u: (_at(w), _at(u)))

    def generate(self, U: Array, columns: Array | slice, seed: int, include_gq: bool = True) -> Array:
        """Some `columns` of the parameters, transformed parameters and generated quantities. NaN where Stan throws."""
        rng = self.model.new_rng(seed)
        size = self.model.param_num(include_tp=True, include_gq=include_gq)

        def arguments(u: int, row: int) -> tuple:
            return _YES, ctypes.c_bool(include_gq), _at(u), _at(row), _at(rng.ptr)

        return self._batched("bs_param_constrain", self._free, size, arguments)(U, np.nan, columns)

    def complaint(self, u: Array) -> str:
        """Stan's own message, if it rejects the point."""
        try:
            with self._lock:
                self.model.log_density_gradient(u.copy())
                self.model.param_constrain(u.copy())
        except RuntimeError as error:
            return f"Stan says: {str(error).strip()}"
        return ""


@cache
def _library(path: str) -> ctypes.CDLL:
    """A second handle to the library, which has none of the argument types that BridgeStan declares."""
    return ctypes.CDLL(path)
