"""Running the temperatures of a sweep here, on local cores, or on any executor, with the same result."""

import io
import pickle
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Executor, as_completed
from numbers import Integral
from typing import Any

from threadpoolctl import threadpool_limits

from bayesapprox.comparison.judge import judge
from bayesapprox.comparison.rounds import Plan, Round

Temperature = tuple[float, str]


def check_workers(n_jobs: Any, executor: Any) -> None:
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or not n_jobs:
        raise ValueError(f"n_jobs must be a number of processes, or -1 for one on each core, got {n_jobs!r}.")
    if executor is not None and not isinstance(executor, Executor):
        raise ValueError(
            f"executor must be a concurrent.futures.Executor, got {type(executor).__name__}. From a Dask client, "
            "pass client.get_executor()."
        )
    if executor is not None and n_jobs != 1:
        raise ValueError("n_jobs and executor are two ways to spread the work. Give one of them.")


def finished_rounds(
    plan: Plan,
    temperatures: Sequence[Temperature],
    n_jobs: int,
    executor: Executor | None,
    report: Callable[[float, str], None],
) -> Generator[Round, None, None]:
    """Each temperature's round, as it finishes. `report` hears of each step that runs in this process.

    BLAS is held to one thread everywhere, since the number of threads changes the last bits of a sum.
    """
    with threadpool_limits(1, "blas"):
        if executor is None and (n_jobs == 1 or len(temperatures) < 2):
            yield from (judge(plan, *temperature, report) for temperature in temperatures)
            return
        packed = _pack(plan)
        if executor is None:
            from joblib import Parallel, delayed

            run = Parallel(n_jobs, return_as="generator_unordered", batch_size=1)
            for result in run(delayed(_judge_packed)(packed, *temperature) for temperature in temperatures):
                yield _unpack(result, plan)
            return
        futures = [executor.submit(_judge_packed, packed, *temperature) for temperature in temperatures]
        try:
            yield from (_unpack(future.result(), plan) for future in as_completed(futures))
        finally:
            for future in futures:
                future.cancel()


def _pack(plan: Plan) -> bytes:
    """As bytes, users' closures pass through executors that know only the standard pickle."""
    import cloudpickle

    try:
        return cloudpickle.dumps(plan)
    except (TypeError, pickle.PicklingError) as error:
        raise ValueError(
            f"The posterior or a method cannot be sent to a worker ({error}). Open files and locks inside your "
            "function, or leave out n_jobs and executor."
        ) from error


def _shared(plan: Plan) -> dict[str, Any]:
    """What both sides hold already. Fits refer to it by name, so that the data are not copied back with each."""
    parts = vars(plan.posterior).items()
    return {name: part for name, part in parts if not isinstance(part, float | int | str | None)}


def _judge_packed(packed: bytes, beta: float, tempering: str) -> bytes:
    import cloudpickle

    plan, result = pickle.loads(packed), io.BytesIO()
    names = {id(part): name for name, part in _shared(plan).items()}

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, value: Any) -> str | None:
            return names.get(id(value))

    with threadpool_limits(1, "blas"):
        Pickler(result).dump(judge(plan, beta, tempering))
    return result.getvalue()


def _unpack(result: bytes, plan: Plan) -> Round:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: str) -> Any:
            return _shared(plan)[name]

    return Unpickler(io.BytesIO(result)).load()
