"""Work for another process, which must prove that it computes the same numbers before it is trusted."""

import contextlib
import io
import pickle
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from bayesapprox.core.wording import either
from bayesapprox.numerics.arrays import Array

#: Another machine may round differently. These are too small to matter in a log density, and float32 exceeds them.
_RELATIVE, _ABSOLUTE = 1e-9, 1e-7


class Parcel(NamedTuple):
    """As bytes, users' closures pass through executors that know only the standard pickle."""

    contents: bytes
    #: JAX's switch for float64, which no pickle holds.
    x64: bool

    @classmethod
    def of(cls, work: Any, trial: Callable[[Any], Array]) -> "Parcel":
        """`trial(work)` gives some numbers here, and must give the same wherever the parcel is opened."""
        expected = trial(work)
        try:
            contents = dumps((work, trial, expected))
        except (TypeError, pickle.PicklingError) as error:
            raise ValueError(
                f"The posterior or a method cannot be sent to a worker ({error}). Open files and locks inside your "
                f"function, or leave out {either('n_jobs and executor', '--jobs')}."
            ) from error
        jax = sys.modules.get("jax")
        return cls(contents, bool(jax and jax.config.jax_enable_x64))

    @contextlib.contextmanager
    def opened(self) -> Iterator[Any]:
        """The work, under the sender's settings. A process keeps it, and so compiles and proves it only once."""
        with _settings(self.x64):
            yield _proved(self.contents)


def dumps(value: Any) -> bytes:
    """A pickle that holds the user's closures, and JAX's arrays at their full precision."""
    import cloudpickle

    jax = sys.modules.get("jax")

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if jax and isinstance(value, jax.Array) and value.dtype.itemsize > 4 and _is_numeric(value):
                return _jax_array, (np.asarray(value),)
            return super().reducer_override(value)

    file = io.BytesIO()
    Pickler(file).dump(value)
    return file.getvalue()


def _is_numeric(array: Any) -> bool:
    """A random key is an array too."""
    return isinstance(array.dtype, np.dtype)


def _jax_array(values: Array) -> Any:
    """JAX's own pickle would round it to 32 bits, in a process where float64 is off."""
    import jax

    with jax.enable_x64(True):
        return jax.numpy.asarray(values)


def _settings(x64: bool) -> contextlib.AbstractContextManager:
    if not x64:
        return contextlib.nullcontext()
    import jax

    return jax.enable_x64(True)


@lru_cache(maxsize=4)
@np.errstate(all="ignore")
def _proved(contents: bytes) -> Any:
    work, trial, expected = pickle.loads(contents)
    found = trial(work)
    check_same(found, expected, lambda: np.array_equal(found, trial(work), equal_nan=True))
    return work


def check_same(found: Array, expected: Array, is_repeatable: Callable[[], bool]) -> None:
    """Refuse what a worker `found` if it is not as expected. Of a random function, nothing can be proved."""
    wrong = ~np.isclose(found, expected, _RELATIVE, _ABSOLUTE, equal_nan=True)
    if wrong.any() and is_repeatable():
        raise ValueError(
            f"A worker computes another density than this process does: {found[wrong][0]:.12g} in place of "
            f"{expected[wrong][0]:.12g}. The model depends on something that was not sent, such as a setting, a "
            "variable of an imported module, a file or a library's version. Set that inside the model, or leave out "
            f"{either('n_jobs and executor', '--jobs')}."
        )
