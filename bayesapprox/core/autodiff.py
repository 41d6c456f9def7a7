"""Exact derivatives of functions written with jax.numpy. Float64 is switched on around each call, never globally."""

import hashlib
import re
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from bayesapprox.core.traced import Traced
from bayesapprox.numerics.arrays import Array

try:
    import jax
except ImportError as error:
    raise ImportError('"jax" derivatives need the jax extra: run pip install ".[jax]" in the clone.') from error


#: A function keeps what it has compiled for this many shapes of its data.
KEPT_SHAPES = 64


def traceable(run: Callable[[dict[Any, Any]], Any], data: Mapping[Any, Any]) -> list[Any]:
    """The keys of those `data` that a compiled function can take as arguments, and so serve other values of.

    `run(some)` calls the user's function with some of the data replaced. Arrays and floats can be traced, unless the
    function hands them to NumPy or branches on them. Whole numbers are left alone, since they are usually sizes.
    """

    def works(keys: Sequence[Hashable]) -> bool:
        try:
            jax.eval_shape(lambda values: run(dict(zip(keys, values, strict=True))), [data[key] for key in keys])
        except Exception:  # The user's function may fail in any way on a tracer.
            return False
        return True

    candidates = [key for key, value in data.items() if _is_numeric(value)]
    if not candidates or works(candidates):
        return candidates
    found: list[Hashable] = []
    for key in candidates:
        if works([*found, key]):
            found.append(key)
    return found


def _is_numeric(value: Any) -> bool:
    if type(value) is np.ndarray or isinstance(value, jax.Array):
        return getattr(value.dtype, "kind", None) in ("b", "i", "u", "f")
    return isinstance(value, float)


def is_same_constant(one: Any, other: Any) -> bool:
    """Whether code that was compiled with one of them written into it is certainly right for the other."""
    if one is other or type(one) is not type(other):
        return one is other
    if isinstance(one, np.ndarray):
        return one.dtype == other.dtype and np.array_equal(one, other)
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(is_same_constant, one, other))
    return isinstance(one, int | float | str | np.generic) and bool(one == other)


class JaxFunction(Traced):
    """`function(w, *arguments, *data)`, called with w and any `arguments`, which are arrays of rows.

    With `pad`, those may be lengthened by repeating rows.
    """

    def __init__(self, function: Callable[..., Any], pad: bool, data: Sequence[Any] = ()) -> None:
        self.function = function
        self.pad = pad
        self.data = tuple(data)
        self.__name__ = getattr(function, "__name__", "<lambda>")
        #: The places of the data that the compiled functions take as arguments. The others are written into them.
        self._traced: list[int] | None = None
        #: The compiled functions of each trace that has been met, by its digest, and those of the present one.
        self._of_digest = _new_store()
        self._jitted: dict[str, Callable[..., Any]] = {}
        self._first_call: tuple[Any, ...] = ()
        self._digest = b""

    def __reduce__(self) -> tuple[Any, ...]:
        return JaxFunction, (self.function, self.pad, self.data)

    def with_data(self, data: Sequence[Any]) -> "JaxFunction":
        """On other data. It shares what has been compiled, unless data that were written into that have changed."""
        other = JaxFunction(self.function, self.pad, data)
        if self._traced is None or len(data) != len(self.data):
            return other
        for place, (old, new) in enumerate(zip(self.data, data, strict=True)):
            if not (_is_numeric(new) if place in self._traced else is_same_constant(old, new)):
                return other
        other._traced = self._traced
        other._of_digest = self._of_digest
        return other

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
        if self._traced is None:
            self._traced = traceable(lambda some: self._call(w, arguments, some), dict(enumerate(self.data)))
        inputs = w, arguments, {place: self.data[place] for place in self._traced}
        if self.is_due():
            self._check_trace(inputs)
        if name not in self._jitted:
            self._jitted[name] = self._compile(modes, inputs)
        value = np.array(self._jitted[name](*inputs))
        return value[:rows] if rows and value.ndim else value

    def _call(self, w: Any, arguments: tuple[Any, ...], traced: Mapping[int, Any]) -> Any:
        return self.function(w, *arguments, *(traced.get(place, value) for place, value in enumerate(self.data)))

    def _fresh(self) -> Callable[..., Any]:
        """JAX keeps a function's traces for as long as that object lives."""
        return lambda *inputs: self._call(*inputs)

    def _compile(self, modes: list[Callable[..., Any]], inputs: tuple[Any, ...]) -> Callable[..., Any]:
        jitted = jax.jit(modes[0](self._fresh()))
        try:
            jitted(*inputs)
        except (TypeError, ValueError, NotImplementedError):
            if len(modes) == 1:
                raise
            return self._compile(modes[1:], inputs)
        return jitted

    def _check_trace(self, inputs: tuple[Any, ...]) -> None:
        """Trace it again, which costs far less than compiling, and drop what was compiled if anything has changed."""
        self._first_call = self._first_call or (inputs[0].copy(), *inputs[1:])
        digest, float32 = self._trace()
        if digest == self._digest:
            return
        if float32:  # once the user's own jit has rounded a NumPy array, JAX reuses the rounded copy
            jax.clear_caches()
            digest, float32 = self._trace()
        self._digest = digest
        self._jitted = self._of_digest(digest)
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


def _new_store() -> Callable[[bytes], dict[str, Callable[..., Any]]]:
    """A function that gives each digest a dict of its own, and forgets the one that has been unused for longest."""
    return lru_cache(KEPT_SHAPES)(lambda digest: {})


def _bytes(array: Any) -> bytes:
    is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(array) if is_key else array).tobytes()
