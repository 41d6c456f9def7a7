"""Calling a user's function at many points: here, on workers, or from the journal of a run that was stopped.

The function gets the same arguments wherever it runs, so the values are the same to the last bit. Clocks decide only
where the calls are made and whether they are kept.
"""

import contextlib
import hashlib
import inspect
import math
import pickle
import time
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Executor
from contextvars import ContextVar
from functools import lru_cache, partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from bayesapprox.core.wording import either
from bayesapprox.numerics.arrays import Array

#: Fills out[i] with function(W[i], *arguments).
Filler = Callable[[Array, Callable[..., Any], Array, tuple[Any, ...]], None]

# In seconds: a call that is quicker is not worth sending or keeping, and a task that is shorter is mostly overhead.
SLOW_CALL, _LEAST_TASK = 5e-4, 0.015
_MOST_JOURNAL_BYTES = 2**29


def _here(out: Array, function: Callable[..., Any], W: Array, arguments: tuple[Any, ...]) -> None:
    for i, w in enumerate(W):
        out[i : i + 1] = function(w, *arguments)


_FILLER: ContextVar[Filler] = ContextVar("filler", default=_here)


def fill(out: Array, function: Callable[..., Any], W: Array, *arguments: Any) -> Array:
    """Set out[i] to function(W[i], *arguments) for each of the points W (k, d), and return `out`."""
    _FILLER.get()(out, function, W, arguments)
    return out


def fill_at_once(out: Array, function: Callable[..., Any], W: Array, *arguments: Any) -> Array:
    """Set `out` to function(W, *arguments). The batch is never cut, since that could change the last bits."""
    return fill(out[None], function, W[None], *arguments)[0]


def _identity(function: Any) -> Hashable:
    """A bound method is a new object each time that it is named."""
    return (id(function.__self__), function.__name__) if inspect.ismethod(function) else id(function)


@contextlib.contextmanager
def _filled_by(filler: Filler) -> Iterator[None]:
    token = _FILLER.set(filler)
    try:
        yield
    finally:
        _FILLER.reset(token)


def check_workers(n_jobs: Any, executor: Any) -> None:
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or not n_jobs:
        raise ValueError(
            f"{either('n_jobs', '--jobs')} must be a number of processes, or -1 for one on each core, got {n_jobs!r}."
        )
    if executor is not None and not isinstance(executor, Executor):
        raise ValueError(
            f"executor must be a concurrent.futures.Executor, got {type(executor).__name__}. From a Dask client, "
            "pass client.get_executor()."
        )
    if executor is not None and n_jobs != 1:
        raise ValueError("n_jobs and executor are two ways to spread the work. Give one of them.")


def packed(work: Any) -> bytes:
    """As bytes, users' closures pass through executors that know only the standard pickle."""
    import cloudpickle

    try:
        return cloudpickle.dumps(work)
    except (TypeError, pickle.PicklingError) as error:
        raise ValueError(
            f"The posterior or a method cannot be sent to a worker ({error}). Open files and locks inside your "
            f"function, or leave out {either('n_jobs and executor', '--jobs')}."
        ) from error


@contextlib.contextmanager
def shared(n_jobs: int, executor: Executor | None) -> Iterator[None]:
    """Inside the block, batches of a slow function are shared among `n_jobs` processes or an `executor`'s workers."""
    with contextlib.ExitStack() as stack:
        if executor is None and n_jobs != 1:
            from joblib import effective_n_jobs
            from joblib.externals.loky import ProcessPoolExecutor

            n_jobs = effective_n_jobs(n_jobs)  # its processes start with the first task, if there is one
            one_thread = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
            executor = stack.enter_context(ProcessPoolExecutor(n_jobs, env=one_thread))
        if executor is not None:
            stack.enter_context(_filled_by(_Workers(executor, n_jobs if n_jobs > 1 else 64)))
        yield


class _Workers:
    def __init__(self, executor: Executor, most_tasks: int) -> None:
        self._executor, self._most_tasks = executor, most_tasks
        self._seconds: dict[Hashable, float] = {}  # for one call of each function
        self._packed: dict[Hashable, tuple[Any, bytes]] = {}  # holding the function keeps its id its own

    def __call__(self, out: Array, function: Callable[..., Any], W: Array, arguments: tuple[Any, ...]) -> None:
        key = _identity(function)
        each = self._seconds.get(key, 0.0)
        tasks = min(int(each * len(W) / _LEAST_TASK), len(W), self._most_tasks)
        if each < SLOW_CALL or tasks < 2:
            start = time.perf_counter()
            _here(out, function, W, arguments)
            self._seconds[key] = (time.perf_counter() - start) / max(len(W), 1)
            return
        if key not in self._packed:
            self._packed[key] = function, packed(function)
        work = partial(_on_a_worker, self._packed[key][1], out.shape[1:], arguments)
        out[:] = np.concatenate(list(self._executor.map(work, np.array_split(W, tasks))))


_unpacked = lru_cache(maxsize=4)(pickle.loads)


@np.errstate(all="ignore")
def _on_a_worker(function: bytes, shape: tuple[int, ...], arguments: tuple[Any, ...], W: Array) -> Array:
    _here(out := np.empty((len(W), *shape)), _unpacked(function), W, arguments)
    return out


@contextlib.contextmanager
def journalled(path: Path | None) -> Iterator[None]:
    """Inside the block a slow function's values are kept in a file, and those already there are not computed again.

    One seed asks for the same points in the same order, so a stopped run catches up at once and goes on from there.
    """
    with _filled_by(_Journal(path, _FILLER.get())) if path else contextlib.nullcontext():
        yield


class _Journal:
    """The file is a run of pairs of arrays: the digest of a batch, and its values."""

    def __init__(self, path: Path, inner: Filler) -> None:
        self._path, self._inner, self._size = path, inner, 0
        self._kept: dict[bytes, Array] = {}
        self._confirmed: set[Hashable] = set()
        self._functions: dict[Hashable, tuple[int, Any]] = {}  # its place in the order of first calls, and itself
        with contextlib.suppress(OSError, ValueError, EOFError), path.open("rb") as file:
            while True:  # until the end, or a record that a kill cut short
                key, values = np.load(file, allow_pickle=False), np.load(file, allow_pickle=False)
                self._kept[key.tobytes()], self._size = values, file.tell()

    def __call__(self, out: Array, function: Callable[..., Any], W: Array, arguments: tuple[Any, ...]) -> None:
        number = self._functions.setdefault(_identity(function), (len(self._functions), function))[0]
        key = self._key(number, W, arguments) if self._kept else b""
        if (values := self._kept.get(key)) is not None and self._still_holds(values, out, function, W, arguments):
            out[:] = values
            return
        start = time.perf_counter()
        self._inner(out, function, W, arguments)
        if time.perf_counter() - start > SLOW_CALL * math.prod(W.shape[:-1]) and self._size < _MOST_JOURNAL_BYTES:
            with contextlib.suppress(OSError):  # a worker on another machine may not see the folder
                self._append(key or self._key(number, W, arguments), out)

    @staticmethod
    def _key(number: int, W: Array, arguments: tuple[Any, ...]) -> bytes:
        digest = hashlib.sha256(str(number).encode())
        for part in (W, *arguments):
            digest.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
        return digest.digest()

    def _still_holds(self, values: Array, out: Array, function: Any, W: Array, arguments: tuple[Any, ...]) -> bool:
        """Each function is called once more, since it may read a file that has changed."""
        if _identity(function) not in self._confirmed:
            _here(out[:1], function, W[:1], arguments)
            self._confirmed.add(_identity(function))
            if not np.array_equal(out[:1], values[:1], equal_nan=True):
                self._kept, self._size = {}, 0
        return bool(self._kept) and values.shape == out.shape

    def _append(self, key: bytes, values: Array) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("ab") as file:
            file.truncate(self._size)
            np.save(file, np.frombuffer(key, np.uint8))
            np.save(file, np.ascontiguousarray(values))
        self._size = self._path.stat().st_size
