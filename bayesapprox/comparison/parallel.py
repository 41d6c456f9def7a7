"""Running the temperatures of a sweep here, on local cores, or on any executor, with the same result."""

import io
import pickle
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Executor, as_completed
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bayesapprox.comparison.judge import Report, judge
from bayesapprox.comparison.rounds import Plan, Round
from bayesapprox.core import calls
from bayesapprox.core.parcels import Parcel
from bayesapprox.core.wording import COMMAND_LINE
from bayesapprox.numerics.arrays import Array

Temperature = tuple[float, str]


def finished_rounds(
    plan: Plan,
    temperatures: Sequence[Temperature],
    n_jobs: int,
    executor: Executor | None,
    report: Report,
    journals: Mapping[Temperature, Path],
) -> Generator[Round, None, None]:
    """Each temperature's round, as it finishes. `report` hears of each step that runs in this process.

    Several temperatures are shared out whole; a single one stays here, and shares out its batches instead.
    BLAS is held to one thread everywhere, since the number of threads changes the last bits of a sum.
    """
    with threadpool_limits(1, "blas"):
        if (executor is None and n_jobs == 1) or len(temperatures) < 2:
            for at in temperatures:
                with calls.shared(n_jobs, executor), calls.journalled(journals.get(at)):
                    done = judge(plan, *at, report)
                yield done
            return
        work = partial(_judge_packed, Parcel.of(plan, _trial), COMMAND_LINE.get(), dict(journals))
        if executor is None:
            from joblib import Parallel, delayed

            run = Parallel(n_jobs, return_as="generator_unordered", batch_size=1)
            for result in run(delayed(work)(*temperature) for temperature in temperatures):
                yield _unpack(result, plan)
            return
        futures = [executor.submit(work, *temperature) for temperature in temperatures]
        try:
            yield from (_unpack(future.result(), plan) for future in as_completed(futures))
        finally:
            for future in futures:
                future.cancel()


def _trial(plan: Plan) -> Array:
    """The density at its start and near it, where a worker must agree with this process."""
    density = plan.posterior.declared.metered().unconstrained()
    start = density.space.init
    steps = np.outer([0, 0.01, -0.1], (np.abs(start) + 0.1) * np.sin(1 + np.arange(len(start))))
    return density.values(start + steps)


def _shared(plan: Plan) -> dict[str, Any]:
    """What both sides hold already. Fits refer to it by name, so that the data are not copied back with each."""
    parts = vars(plan.posterior).items()
    return {name: part for name, part in parts if not isinstance(part, float | int | str | None)}


def _judge_packed(
    parcel: Parcel, command_line: bool, journals: Mapping[Temperature, Path], beta: float, tempering: str
) -> bytes:
    import cloudpickle

    COMMAND_LINE.set(command_line)
    with threadpool_limits(1, "blas"), parcel.opened() as plan, calls.journalled(journals.get((beta, tempering))):
        names = {id(part): name for name, part in _shared(plan).items()}

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, value: Any) -> str | None:
                return names.get(id(value))

        Pickler(result := io.BytesIO()).dump(judge(plan, beta, tempering))
    return result.getvalue()


def _unpack(result: bytes, plan: Plan) -> Round:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: str) -> Any:
            return _shared(plan)[name]

    return Unpickler(io.BytesIO(result)).load()
