"""`compare_many`: one model on many data sets, each with its verdicts and its estimates."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesapprox.comparison import metrics
from bayesapprox.comparison.jobs import Workers
from bayesapprox.comparison.many.datasets import DataSet, DataSets, plain, seed_of
from bayesapprox.comparison.many.result import ManyComparisons, best_shortcuts
from bayesapprox.comparison.many.tables import tables_of
from bayesapprox.comparison.many.work import (
    EachDataSet,
    Job,
    Outcome,
    QuantitiesOfEach,
    Question,
    default_shortcuts,
    unsettled,
)
from bayesapprox.comparison.planning import as_betas
from bayesapprox.comparison.progress import Progress, Reporter, reporter, time_left
from bayesapprox.comparison.sweep import Interrupted, deadline_after, open_checkpoint
from bayesapprox.core.calls import check_workers
from bayesapprox.core.density import Density
from bayesapprox.methods import default_quantities, labelled
from bayesapprox.numerics.arrays import fraction, positive, whole

if TYPE_CHECKING:
    from bayesapprox.storage.checkpoint import Checkpoint


def compare_many(
    posterior: Density | Callable[[Any], Density],
    datasets: Mapping[Any, Any] | Iterable[Any],
    methods: Any = None,
    betas: Iterable[float] | float = 1,
    *,
    quantities: QuantitiesOfEach = None,
    level: float = 0.9,
    tolerance: float | None = None,
    judged: int | None = None,
    seed: int = 0,
    n_jobs: int = 1,
    executor: Executor | None = None,
    checkpoint: str | PathLike[str] | None = None,
    max_seconds: float | None = None,
    progress: bool | Progress | None = None,
) -> ManyComparisons:
    """Run `compare` on each data set, by the metric "intervals", and keep its verdicts and its best estimates.

    posterior: the model on any one data set; or a function that takes a data set and returns its posterior.
    datasets: a mapping by label, or any iterable, whose labels are then positions. Each item is the dict that
        `posterior.with_data` takes, or the function's argument. They are read one at a time.
    methods: as in `compare`. The default is the closed form if there is one, and otherwise `compare`'s default
        methods that neither sample nor give only a point.
    betas, quantities, level, tolerance: as in `compare`. Where data sets differ in their variables, `quantities` may
        also be a function that takes a data set's posterior and returns them.
    judged: give verdicts on a random sample of this many. The others are fitted by the method that fared best, and are
        "unjudged". Where such a fit warns, it is checked all the same, so that its estimates are right.
    seed: a data set's rows depend on it and on the label, and not on the other data sets or the workers.
    n_jobs, executor: local processes, or a `concurrent.futures.Executor`, to share the data sets.
    checkpoint: a folder that keeps each data set's rows. The same call, made again, resumes from it.
    max_seconds: return what is settled by then. No one data set may take more than half of the time that is left.
    progress: as in `compare`. A function is told (data sets done, their number or None, a description).
    """
    deadline = deadline_after(max_seconds)
    check_workers(n_jobs, executor)
    if not (isinstance(posterior, Density) or callable(posterior)):
        raise ValueError(f"Expected a posterior, or a function that makes one, got {type(posterior).__name__}.")
    if quantities is None:
        quantities = default_quantities(posterior.declared) if isinstance(posterior, Density) else default_quantities
    elif isinstance(quantities, Iterable) and not isinstance(quantities, str | Mapping):
        quantities = list(quantities)
    question = Question(
        posterior.declared if isinstance(posterior, Density) else posterior,
        None if methods is None else labelled(methods),
        as_betas(betas),
        quantities,
        fraction(level, "level"),
        metrics.BY_NAME["intervals"].tolerance if tolerance is None else positive(tolerance, "tolerance"),
        whole(seed, "seed", least=0),
    )
    if isinstance(posterior, Density):
        question = replace(question, defaults=default_shortcuts(posterior.declared) if methods is None else None)
        question.planned(posterior, 0)  # a fault in the arguments is raised now, and not once for each data set
    source = DataSets(datasets)
    sample = None if judged is None else _sample(source, whole(judged, "judged"), question.seed)
    kept = open_checkpoint(checkpoint, question)
    checks_workers = (executor is not None or n_jobs != 1) and not isinstance(posterior, Density)
    work = EachDataSet(question, deadline, proves=kept is not None or checks_workers)
    with reporter(progress) as tell, Workers(work, n_jobs, executor) as workers:
        run = _Run(question, source, workers, kept, deadline, tell)
        run.judge(sample)
    result = run.result(sample)
    if run.stopped == "interrupt":
        raise Interrupted(result)
    return result


def _sample(source: DataSets, size: int, seed: int) -> list[int] | None:
    """The positions of a simple random sample, drawn by the labels alone. None if it would hold every data set."""
    labels = source.counted()
    if size >= len(labels):
        return None
    return sorted(np.argsort([seed_of(label, seed, "sample") for label in labels])[:size].tolist())


class _Run:
    """Hands the data sets to the workers, and collects, keeps and reports their outcomes."""

    def __init__(
        self,
        question: Question,
        source: DataSets,
        workers: Workers,
        checkpoint: "Checkpoint | None",
        deadline: float,
        tell: Reporter,
    ) -> None:
        self._question = question
        self._source = source
        self._workers = workers
        self._checkpoint = checkpoint
        self._deadline = deadline
        self._tell = tell
        self._outcomes: dict[int, Outcome] = {}
        #: By position, the name in the checkpoint of each data set that is under way.
        self._names: dict[int, bytes] = {}
        self._read = 0
        self._shortcuts: dict[float, str] = {}
        self.stopped: str | None = None

    def judge(self, sample: list[int] | None) -> None:
        """Give every data set its verdicts; or give them to a `sample`, and then fit the others."""
        try:
            jobs = self._jobs(self._source.read(sample), None)
            if sample is None:
                self._collect(jobs, "", self._total)
            else:
                self._collect(jobs, "judging the sample", len(sample))
                others = sorted(set(range(self._total or 0)) - set(sample))
                self._shortcuts = self._best_shortcuts()
                self._collect(self._jobs(self._source.read(others), self._shortcuts), "fitting the rest", len(others))
        except KeyboardInterrupt:
            self.stopped = "interrupt"

    def _best_shortcuts(self) -> dict[float, str]:
        """By β. One at which no method could be judged is missing."""
        outcomes = [outcome for _, outcome in sorted(self._outcomes.items())]
        return best_shortcuts(self._tables(outcomes)[0]) if outcomes else {}

    @property
    def _total(self) -> int | None:
        return None if self._source.labels is None else len(self._source.labels)

    def _jobs(self, datasets: Iterable[DataSet], shortcuts: dict[float, str] | None) -> Iterator[Job]:
        for dataset in datasets:
            self._read += 1
            if time.time() > self._deadline:
                self.stopped = "max_seconds"
                return
            kept = None
            if self._checkpoint:
                name = self._checkpoint.name([plain(dataset.label), dataset.item, shortcuts])
                self._names[dataset.position] = name
                kept = self._checkpoint.find(name)
            yield Job(dataset._replace(label=plain(dataset.label)), shortcuts, kept)

    def _collect(self, jobs: Iterator[Job], stage: str, count: int | None) -> None:
        finishes: list[float] = []
        with closing(self._workers.results(jobs)) as outcomes:
            for outcome in outcomes:
                if self._checkpoint:
                    name = self._names.pop(outcome.position)
                    if outcome.proofs:
                        self._checkpoint.keep(name, outcome.to_keep())
                self._outcomes[outcome.position] = outcome._replace(proofs=())
                if outcome.stopped:
                    self.stopped = outcome.stopped
                finishes.append(time.monotonic())
                done = len(self._outcomes)
                left = time_left(finishes, count - len(finishes)) if count else ""
                what = ", ".join(filter(None, [f"{done:,} data set{'s' * (done > 1)} done", stage, left]))
                self._tell(done, self._total, what)

    def _tables(self, outcomes: list[Outcome]) -> tuple[Any, Any, Any]:
        question = self._question
        return tables_of(outcomes, question.betas, list(question.methods or ()), question.tolerance, self._shortcuts)

    def result(self, sample: list[int] | None) -> ManyComparisons:
        """A data set that was not reached has rows that say so. Of an iterator, only those that were read do."""
        labels = range(self._read) if self._source.labels is None else self._source.labels
        if not labels and self.stopped == "interrupt":
            raise KeyboardInterrupt
        if not labels:
            raise ValueError("datasets is empty. Give at least one.")
        in_sample = set(range(len(labels)) if sample is None else sample)
        outcomes = []
        for position, label in enumerate(labels):
            job = Job(DataSet(position, label), None if position in in_sample else self._shortcuts)
            outcome = self._outcomes.get(position) or unsettled(job, self.stopped or "interrupt")
            outcomes.append(outcome._replace(label=label))
        table, estimates, sizes = self._tables(outcomes)
        question = self._question
        return ManyComparisons(table, estimates, sizes, len(in_sample), question.level, question.seed, self.stopped)
