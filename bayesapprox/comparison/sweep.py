"""`compare`: methods × β, each judged against the best reference."""

import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesapprox.comparison.jobs import Work, Workers
from bayesapprox.comparison.judge import Report, judge
from bayesapprox.comparison.planning import Temperature, has_closed_form, planned, samples
from bayesapprox.comparison.progress import Progress, Steps, reporter
from bayesapprox.comparison.proof import near_the_start
from bayesapprox.comparison.result import Comparison
from bayesapprox.comparison.rounds import Cell, Plan, Round
from bayesapprox.core import calls
from bayesapprox.core.density import Density
from bayesapprox.core.waiting import announced
from bayesapprox.core.wording import either, option
from bayesapprox.fits.quantities import QuantitiesGiven
from bayesapprox.numerics.arrays import Array, positive

if TYPE_CHECKING:
    from bayesapprox.storage.checkpoint import Checkpoint

#: About the fewest evaluations that a reference or a sampler takes, which is for a small and nearly Gaussian posterior.
_LEAST_SAMPLING = 7000


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during `compare` or `compare_many`. Its `result` holds what was settled."""

    def __init__(self, result: Any) -> None:
        super().__init__()
        self.result = result


def compare(
    posterior: Density,
    methods: Any = None,
    betas: Iterable[float] | float | None = None,
    *,
    temperings: Iterable[str] | str | None = None,
    X_test: Any = None,
    y_test: Any = None,
    quantities: QuantitiesGiven | None = None,
    level: float = 0.9,
    metric: str | None = None,
    tolerance: float | None = None,
    reference: Any = None,
    max_evaluations: int | None = None,
    max_seconds: float | None = None,
    seed: int = 0,
    n_jobs: int = 1,
    executor: Executor | None = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: bool | Progress | None = None,
) -> Comparison:
    """Fit each method at each β, and say which are within `tolerance` of the exact answer, and at what cost.

    methods: names or method objects, in a list or a dict by label. The default is MAP, MLE, closed form, Laplace,
        Taylor and emcee, which then has a budget. In a dict, a value may be a fit made elsewhere, in any form
        that `from_draws` takes.
    betas: the default is `posterior.beta` × (1/16, 1/4, 1, 4, 16).
    temperings: conventions to sweep side by side. The default is the posterior's own.
    X_test: the inputs (m, p) at which predictives are compared. The default is the training inputs, thinned if many.
    y_test: targets (m,) for `X_test`, which add the held-out log loss.
    quantities: what you will publish: by name, functions from what `fit.draws` gives to (k,) or (k, m); or a list of
        variables' names. Their central intervals at `level` are then what is judged.
    metric: "mean-tv", the total variation distance averaged over the inputs, and the default; "max-tv", at the worst
        input; "log-ratio", the largest |log p/p_ref| of a class; or "weights", the largest Wasserstein-1 distance of
        a weight in the reference's sds, which is the default without a model; or "intervals", the largest shift of a
        quantity's median or of either end of its interval, over the width of the reference's.
        For a hierarchy that predicts, the default is "intervals" of its coefficients and sds.
    tolerance: the default is 0.01 for total variation, 0.05 for intervals and 0.1 for the others.
    reference: your own Approximation or draws, such as a long chain, to judge by at its β.
    max_evaluations: the most density evaluations for each row, and for each reference.
    max_seconds: return what is settled by then. The other rows are "unsure", and say why.
    n_jobs: how many local processes share the work; -1 for one on each core. They share the values of β, or at a single
        β the calls of your own function.
    executor: a `concurrent.futures.Executor` to share it instead, such as Dask's `client.get_executor()`. The table,
        `seconds` apart, is the same however the work is spread.
    checkpoint: a folder that keeps each β as it finishes, and meanwhile the values of a slow function.
        The same call, made again, resumes from it.
    progress: by default, a run of more than a few seconds shows each verdict as it comes, in a terminal or a notebook.
        True shows it in a log too, and False nowhere. A function is told (steps done, steps in all, what is running).
    """
    deadline = deadline_after(max_seconds)
    calls.check_workers(n_jobs, executor)
    sweep = planned(
        posterior,
        methods,
        betas,
        temperings=temperings,
        X_test=X_test,
        y_test=y_test,
        quantities=quantities,
        level=level,
        metric=metric,
        tolerance=tolerance,
        reference=reference,
        max_evaluations=max_evaluations,
        seed=seed,
    )
    kept = open_checkpoint(checkpoint, sweep.plan)
    rounds = _sweep(replace(sweep.plan, deadline=deadline), sweep.temperatures, n_jobs, executor, kept, progress)
    result = sweep.result(rounds)
    result.mark_fits()
    if any(done.stopped == "interrupt" for done in rounds):
        raise Interrupted(result)
    return result


def deadline_after(max_seconds: float | None) -> float:
    """When to stop, as from `time.time`."""
    return np.inf if max_seconds is None else time.time() + positive(max_seconds, "max_seconds")


def open_checkpoint(folder: str | PathLike[str] | None, work: Any) -> "Checkpoint | None":
    if folder is None:
        return None
    from bayesapprox.storage.checkpoint import Checkpoint

    return Checkpoint(folder, work)


@dataclass(frozen=True)
class _Temperatures(Work):
    """Each job is a temperature, and its result a round. `report` hears of its steps, if it runs in this process."""

    plan: Plan
    journals: Mapping[Temperature, Path]
    report: Report = lambda *_: None

    def run(self, job: Temperature) -> Round:
        while True:
            with suppress(calls.StaleJournal), calls.journalled(self.journals.get(job)):
                return judge(self.plan, *job, self.report)

    def lost(self, job: Temperature, reason: str) -> Round:
        cells = [Cell(label, "failed", notes=[reason]) for label in self.plan.methods]
        return Round(*job, cells, stopped="lost")

    def trial(self) -> Array:
        return near_the_start(self.plan.posterior)

    def shared(self) -> dict[str, Any]:
        parts = vars(self.plan.posterior).items()
        return {name: part for name, part in parts if not isinstance(part, float | int | str | None)}


def _sweep(
    plan: Plan,
    temperatures: list[Temperature],
    n_jobs: int,
    executor: Executor | None,
    checkpoint: "Checkpoint | None",
    progress: bool | Progress | None,
) -> list[Round]:
    rounds = {at: kept for at in temperatures if checkpoint and (kept := checkpoint.find_round(plan, *at))}
    pending = [at for at in temperatures if at not in rounds]
    pending.sort(key=lambda at: abs(np.log(at[0] / plan.posterior.beta)))  # most users wait for the posterior's own β
    journals = {at: checkpoint.journal(*at) for at in pending} if checkpoint else {}
    has_workers = executor is not None or n_jobs != 1
    with _announced(plan, len(pending), n_jobs, executor), reporter(progress) as tell, suppress(KeyboardInterrupt):
        steps = Steps(tell, len(plan.methods) + 1, len(temperatures), len(rounds))
        if rounds or has_workers:
            steps.say(f"resuming, with {len(rounds)} of {len(temperatures)} done" if rounds else "starting")
        # Several temperatures are shared out whole. A single one stays here, and shares out its batches instead.
        if has_workers and len(pending) > 1:
            workers = Workers(_Temperatures(plan, journals), n_jobs, executor)
        else:
            workers = Workers(_Temperatures(plan, journals, steps.report))
            workers.enter_context(calls.shared(n_jobs, executor))
        with workers, closing(workers.results(pending)) as finished:
            for done in finished:
                rounds[done.beta, done.tempering] = done
                if done.stopped == "interrupt":
                    break
                if checkpoint and not done.stopped:
                    checkpoint.keep_round(plan, done)
                steps.finished(done)
        if len(rounds) == len(temperatures):
            steps.say("done")
    return [rounds.get(at) or Round(*at, list(map(Cell, plan.methods))).stop("interrupt") for at in temperatures]


def _announced(plan: Plan, rounds: int, n_jobs: int, executor: Executor | None) -> AbstractContextManager[None]:
    """Warn of a long wait, and name only those arguments that would shorten it."""
    needs_a_reference = plan.reference is None and not has_closed_form(plan.posterior)
    runs = needs_a_reference + sum(map(samples, plan.methods.values()))
    evaluations = rounds * runs * min(_LEAST_SAMPLING, plan.max_evaluations or np.inf)
    most_workers = np.inf if rounds == 1 and _shares_batches(plan.posterior) else rounds
    ways = []
    if n_jobs != 1:
        evaluations /= np.clip(most_workers, 1, calls.worker_count(n_jobs))
    elif most_workers > 1:
        ways.append(either("n_jobs", "--jobs"))
    if rounds > 1:
        ways.append(f"fewer {option('betas')}")
    if runs > needs_a_reference:
        ways.append(f"{option('methods')} that do not sample")
    ways.append(option("max_seconds"))
    # The size of a cluster is not known, and with a deadline the user has already said how long to wait.
    if executor is not None or plan.deadline < np.inf:
        evaluations = 0
    return announced(
        plan.posterior, evaluations, "the comparison", f"To shorten it, give {', or '.join(ways)}.", depth=2
    )


def _shares_batches(posterior: Density) -> bool:
    """Whether workers can help at a single β. They take the single calls of a slow function, never part of a batch."""
    free = posterior.unconstrained()
    return not free.batched and calls.shares_batches(lambda: free.values(np.tile(free.init, (2, 1))))
