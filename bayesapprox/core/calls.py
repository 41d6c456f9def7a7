"""Calling a user's function at many points: here, on workers, or from the journal of a run that was stopped.

The function gets the same arguments wherever it runs, so the values are the same to the last bit. Clocks decide only
where the calls are made and whether they are kept.
"""

import contextlib
import hashlib
import inspect
import math
import os
import platform
import signal
import statistics
import threading
import time
import timeit
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Executor
from contextvars import ContextVar
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from bayesapprox.core.parcels import Parcel
from bayesapprox.core.records import RecordFile
from bayesapprox.core.wording import either
from bayesapprox.numerics.arrays import Array

#: Fills out[i] with function(W[i], *arguments).
Filler = Callable[[Array, Callable[..., Any], Array, tuple[Any, ...]], None]

#: In seconds: a call that is quicker is not worth sending or keeping.
SLOW_CALL = 5e-4
#: The seconds that sending a task is supposed to cost, and the most tasks in a batch, until they have been measured.
_TASK_OVERHEAD, _MOST_TASKS = 0.004, 64
#: One batch in this many is cut more finely than experience advises.
_RETRY = 8
_MOST_JOURNAL_BYTES = 2**29
#: On resuming, one in this many of a journal's values is computed again.
_RECOMPUTED = 16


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


def seconds_a_call(function: Callable[..., Any], *arguments: Any) -> float:
    """The lesser of two timings, since a first call may have to compile."""
    return min(timeit.repeat(partial(function, *arguments), number=1, repeat=2))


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


def shares_batches(evaluate: Callable[[], Any]) -> bool:
    """Whether workers could help with `evaluate`, which computes a density at two points."""
    sizes = []

    def counted(out: Array, function: Callable[..., Any], W: Array, arguments: tuple[Any, ...]) -> None:
        sizes.append(len(W))
        _here(out, function, W, arguments)

    with _filled_by(counted):
        evaluate()
    return max(sizes, default=0) > 1


def worker_count(n_jobs: int) -> int:
    """How many processes `n_jobs` stands for."""
    from joblib import effective_n_jobs

    return effective_n_jobs(n_jobs)


def this_worker() -> Hashable:
    return platform.node(), os.getpid(), threading.get_ident()


@contextlib.contextmanager
def local_workers(n_jobs: int) -> Iterator[Executor]:
    """Processes that start with the first task, leave Ctrl-C to this one, and end with the block or with this one."""
    from joblib.externals.loky import ProcessPoolExecutor

    one_thread = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    executor = ProcessPoolExecutor(worker_count(n_jobs), initializer=_serve, initargs=(os.getpid(),), env=one_thread)
    try:
        yield executor
    finally:
        executor.shutdown(kill_workers=True)


def _serve(parent: int) -> None:
    def end_with_the_parent() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.getppid() == parent:  # on Windows a launcher may stand between the two
        threading.Thread(target=end_with_the_parent, daemon=True).start()


@contextlib.contextmanager
def shared(n_jobs: int, executor: Executor | None) -> Iterator[None]:
    """Inside the block, batches of a slow function are shared among `n_jobs` processes or an `executor`'s workers."""
    with contextlib.ExitStack() as stack:
        if executor is None and n_jobs != 1:
            stack.enter_context(_filled_by(_Workers(stack.enter_context(local_workers(n_jobs)), worker_count(n_jobs))))
        elif executor is not None:
            stack.enter_context(_filled_by(_Workers(executor, None)))
        yield


class _Workers:
    """Cuts a batch into as many tasks as will finish it soonest, by what calls and tasks have been taking."""

    def __init__(self, executor: Executor, count: int | None) -> None:
        self._executor = executor
        self._count = count
        self._seen: set[Hashable] = set()  # the workers that have answered
        self._batches = 0
        self._overheads = deque([_TASK_OVERHEAD], maxlen=9)
        self._seconds: dict[Hashable, float] = {}  # for one call of each function
        self._parcels: dict[Hashable, tuple[Any, Parcel]] = {}  # holding the function keeps its id its own

    def __call__(self, out: Array, function: Callable[..., Any], W: Array, arguments: tuple[Any, ...]) -> None:
        key = _identity(function)
        tasks = self._tasks(self._seconds.get(key, 0.0), len(W))
        start = time.perf_counter()
        if tasks < 2:
            _here(out, function, W, arguments)
            self._seconds[key] = (time.perf_counter() - start) / max(len(W), 1)
            return
        if key not in self._parcels:
            trial = partial(_computed, shape=out.shape[1:], arguments=arguments, W=W[:2].copy())
            self._parcels[key] = function, Parcel.of(function, trial)
        work = partial(_on_a_worker, self._parcels[key][1], out.shape[1:], arguments)
        futures = [self._executor.submit(work, part) for part in np.array_split(W, tasks)]
        try:
            values, workers, seconds = zip(*(future.result() for future in futures), strict=True)
        finally:
            for future in futures:
                future.cancel()
        out[:] = np.concatenate(values)
        if self._seen.issuperset(workers):  # a worker's first task includes its start
            self._seconds[key] = sum(seconds) / len(W)
            self._overheads.append(_overhead(time.perf_counter() - start, workers, seconds))
        self._seen.update(workers)

    def _tasks(self, each: float, rows: int) -> int:
        """Work of w seconds in t tasks takes w / t + overhead · t, which is least at t = √(w / overhead)."""
        if each < SLOW_CALL or rows < 2:
            return 1
        self._batches += 1
        overhead, workers = statistics.median(self._overheads), len(self._seen)
        if self._batches % _RETRY == 0:  # a cluster may have grown, or become less busy
            overhead, workers = min(overhead, _TASK_OVERHEAD), 2 * workers
        return min(int(math.sqrt(each * rows / overhead)), rows, self._count or workers or _MOST_TASKS)


def _overhead(elapsed: float, workers: Sequence[Hashable], seconds: Sequence[float]) -> float:
    """For each task: what a batch took beyond the work of its busiest worker."""
    busy: dict[Hashable, float] = defaultdict(float)
    for worker, spent in zip(workers, seconds, strict=True):
        busy[worker] += spent
    return max(elapsed - max(busy.values()), 1e-6) / len(workers)


@np.errstate(all="ignore")
def _computed(function: Callable[..., Any], shape: tuple[int, ...], arguments: tuple[Any, ...], W: Array) -> Array:
    _here(out := np.empty((len(W), *shape)), function, W, arguments)
    return out


def _on_a_worker(
    parcel: Parcel, shape: tuple[int, ...], arguments: tuple[Any, ...], W: Array
) -> tuple[Array, Hashable, float]:
    """The values, who computed them, and in how many seconds."""
    start = time.perf_counter()
    with parcel.opened() as function:
        values = _computed(function, shape, arguments, W)
    return values, this_worker(), time.perf_counter() - start


class StaleJournal(BaseException):
    """Values were read from a journal that the function has since contradicted. It is now empty: begin again.

    Like Ctrl-C, it is not to be caught by a method as a failure of its own.
    """


@contextlib.contextmanager
def journalled(path: Path | None) -> Iterator[None]:
    """Inside the block a slow function's values are kept in a file, and those already there are not computed again.

    One seed asks for the same points in the same order, so a stopped run soon catches up and goes on from there.
    """
    with _filled_by(_Journal(path, _FILLER.get())) if path else contextlib.nullcontext():
        yield


class _Journal:
    """It holds each batch's values under the digest of its points.

    The function may read a file that has changed, and the change may show in one region only. So a share of the old
    values is computed again, from the first to the last.
    """

    def __init__(self, path: Path, inner: Filler) -> None:
        self._records = RecordFile(path)
        self._inner = inner
        self._resumes = bool(self._records)
        #: Each function's place in the order of first calls. Holding the function keeps its id its own.
        self._functions: dict[Hashable, tuple[int, Any]] = {}
        #: How many of each function's values have been read back.
        self._replayed: Counter[int] = Counter()

    def __call__(self, out: Array, function: Callable[..., Any], W: Array, arguments: tuple[Any, ...]) -> None:
        number = self._functions.setdefault(_identity(function), (len(self._functions), function))[0]
        key = self._key(number, W, arguments) if self._resumes else b""
        if self._read_back(key, out) and self._still_holds(number, out, function, W, arguments):
            return
        start = time.perf_counter()
        self._inner(out, function, W, arguments)
        is_slow = time.perf_counter() - start > SLOW_CALL * math.prod(W.shape[:-1])
        if is_slow and self._records.size < _MOST_JOURNAL_BYTES:
            with contextlib.suppress(OSError):  # a worker on another machine may not see the folder
                self._records.append(key or self._key(number, W, arguments), out.tobytes())

    @staticmethod
    def _key(number: int, W: Array, arguments: tuple[Any, ...]) -> bytes:
        digest = hashlib.sha256(str(number).encode())
        for part in (W, *arguments):
            digest.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
        return digest.digest()

    def _read_back(self, key: bytes, out: Array) -> bool:
        kept = self._records.get(key)
        if kept is None or len(kept) != out.nbytes:
            return False
        out[:] = np.frombuffer(kept, out.dtype).reshape(out.shape)
        return True

    def _still_holds(self, number: int, kept: Array, function: Any, W: Array, arguments: tuple[Any, ...]) -> bool:
        some = slice(-self._replayed[number] % _RECOMPUTED, None, _RECOMPUTED)
        found = np.empty_like(kept[some])
        if len(found):
            self._inner(found, function, W[some], arguments)
        if np.array_equal(found, kept[some], equal_nan=True):
            self._replayed[number] += len(W)
            return True
        self._records.clear()
        self._resumes = False
        if self._replayed:
            raise StaleJournal
        return False
