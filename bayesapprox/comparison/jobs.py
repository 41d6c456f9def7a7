"""Keyed work, done here, on local cores or on any executor, with the same results. A key is a β or a data set.

Jobs are read only as workers become free. They travel in tasks that take about half a second, and each worker opens
what the jobs share only once. BLAS is held to one thread everywhere, since the number of threads changes the last
bits of a sum.
"""

import contextlib
import io
import pickle
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator, Hashable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from bayesapprox.core import calls, parcels
from bayesapprox.core.parcels import Parcel
from bayesapprox.core.wording import COMMAND_LINE
from bayesapprox.numerics.arrays import Array

_TASK_SECONDS = 0.5
#: The most jobs and the most bytes in one task.
_MOST_JOBS, _MOST_BYTES = 256, 2**24
#: So many tasks are under way for each worker. An executor is taken to have a few workers until more have answered.
_TASKS_EACH, _PRESUMED_WORKERS = 2, 4


class Work(ABC):
    """What every job of a run shares. It is sent to the workers."""

    @abstractmethod
    def run(self, job: Any) -> Any:
        """A job's result, which must not depend on the other jobs or on where it runs."""

    @abstractmethod
    def lost(self, job: Any, reason: str) -> Any:
        """The result of a job that could not be sent, or that killed its worker."""

    @abstractmethod
    def trial(self) -> Array:
        """Some numbers that a worker must reproduce before it is trusted."""

    def confirms(self, job: Any, result: Any) -> bool:
        """Whether a worker is now proved, where `trial` cannot do that beforehand. It raises if the worker is wrong."""
        return True

    def shared(self) -> dict[str, Any]:
        """Large objects that both sides hold. Results refer to them by name, so that they are not copied back."""
        return {}


class _Packed(NamedTuple):
    job: Any
    contents: bytes


class _Done(NamedTuple):
    """A task's pickled results, and who took how many seconds over them."""

    results: bytes
    worker: Hashable
    seconds: float


class Workers(contextlib.ExitStack):
    """Inside its block, `results` may be called several times with the same workers."""

    def __init__(self, work: Work, n_jobs: int = 1, executor: Executor | None = None) -> None:
        super().__init__()
        self._work = work
        self._n_jobs = n_jobs
        self._executor = executor
        self._is_local = executor is None
        self._parcel: Parcel | None = None
        self._seen: set[Hashable] = set()
        self._proved: set[Hashable] = set()
        self._jobs_a_task = 1

    def results(self, jobs: Iterable[Any]) -> Generator[Any, None, None]:
        """Each job's result, as it finishes."""
        with threadpool_limits(1, "blas"):
            if self._is_local and self._n_jobs == 1:
                yield from map(self._work.run, jobs)
            else:
                yield from self._spread(iter(jobs))

    def _spread(self, jobs: Iterator[Any]) -> Iterator[Any]:
        running: dict[Future, list[_Packed]] = {}
        unsent: deque[Any] = deque()
        try:
            while True:
                while len(running) < self._most_tasks and (task := self._next_task(jobs, unsent)):
                    running[self._submit(task)] = task
                while unsent:
                    yield unsent.popleft()
                if not running:
                    return
                finished = wait(running, return_when=FIRST_COMPLETED).done
                if any(map(_lost_its_worker, finished)):
                    finished = wait(running).done  # the death of one local worker ends the others' tasks too
                suspects = []
                for future in finished:
                    task = running.pop(future)
                    if _lost_its_worker(future):
                        suspects += task
                    else:
                        yield from self._unpacked(future.result(), task)
                yield from self._one_at_a_time(suspects)
        finally:
            for future in running:
                future.cancel()

    @property
    def _most_tasks(self) -> int:
        if self._is_local:
            return _TASKS_EACH * calls.worker_count(self._n_jobs)
        return _TASKS_EACH * max(len(self._seen), _PRESUMED_WORKERS)

    def _next_task(self, jobs: Iterator[Any], unsent: deque[Any]) -> list[_Packed]:
        """Each job is pickled as it is read, since the iterator may go on to change what it gave."""
        task: list[_Packed] = []
        size = 0
        for job in jobs:
            try:
                task.append(_Packed(job, parcels.dumps(job)))
                size += len(task[-1].contents)
            except (TypeError, pickle.PicklingError) as error:
                unsent.append(self._work.lost(job, f"It cannot be sent to a worker ({error})."))
            if len(task) >= self._jobs_a_task or size >= _MOST_BYTES:
                break
        return task

    def _submit(self, task: list[_Packed]) -> Future:
        if self._parcel is None:
            self._parcel = Parcel.of(self._work, type(self._work).trial)
        if self._executor is None:
            self._executor = self.enter_context(calls.local_workers(self._n_jobs))
        try:
            return self._executor.submit(_run_task, self._parcel, COMMAND_LINE.get(), [each.contents for each in task])
        except BrokenExecutor:
            if not self._is_local:
                raise
            self._executor = None
            return self._submit(task)

    def _one_at_a_time(self, suspects: list[_Packed]) -> Iterator[Any]:
        """Run again the jobs that were under way when a worker died, so that only one which kills it again is lost."""
        for suspect in suspects:
            future = self._submit([suspect])
            if _lost_its_worker(future):
                reason = "Its worker died each time that it was tried. The model may crash, or run out of memory."
                yield self._work.lost(suspect.job, reason)
            else:
                yield from self._unpacked(future.result(), [suspect])

    def _unpacked(self, done: _Done, task: list[_Packed]) -> list[Any]:
        """A task's results. Its time sets the size of the next, which may at most double."""
        self._seen.add(done.worker)
        fitting = int(_TASK_SECONDS * len(task) / max(done.seconds, 1e-6))
        self._jobs_a_task = max(1, min(fitting, 2 * self._jobs_a_task, _MOST_JOBS))
        shared = self._work.shared()

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, name: str) -> Any:
                return shared[name]

        results = Unpickler(io.BytesIO(done.results)).load()
        if done.worker not in self._proved and any(map(self._confirms, task, results)):
            self._proved.add(done.worker)
        return results

    def _confirms(self, packed: _Packed, result: Any) -> bool:
        return self._work.confirms(pickle.loads(packed.contents), result)


def _lost_its_worker(future: Future) -> bool:
    """Dask repeats such a task a few times itself, and then raises its own KilledWorker."""
    error = future.exception()
    return isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker"


def _run_task(parcel: Parcel, command_line: bool, jobs: list[bytes]) -> _Done:
    import cloudpickle

    COMMAND_LINE.set(command_line)
    with parcel.opened() as work, threadpool_limits(1, "blas"):
        start = time.perf_counter()
        results = [work.run(pickle.loads(job)) for job in jobs]
        seconds = time.perf_counter() - start
        names = {id(part): name for name, part in work.shared().items()}

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, value: Any) -> str | None:
                return names.get(id(value))

        file = io.BytesIO()
        Pickler(file).dump(results)
    return _Done(file.getvalue(), calls.this_worker(), seconds)
