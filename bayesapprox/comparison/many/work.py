"""The job for one data set: `compare`'s own plan and verdicts, of which only the rows are kept."""

import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bayesapprox.comparison.jobs import Work
from bayesapprox.comparison.judge import judge
from bayesapprox.comparison.many.datasets import DataSet, seed_of
from bayesapprox.comparison.planning import Planned, has_closed_form, planned, samples
from bayesapprox.comparison.proof import Proof, near_the_start
from bayesapprox.comparison.result import record
from bayesapprox.comparison.rounds import Cell, Plan, Round
from bayesapprox.core.density import Density
from bayesapprox.core.errors import OutOfTime, reason_for
from bayesapprox.core.parcels import check_same
from bayesapprox.core.waiting import announced, cut_off
from bayesapprox.core.wording import option
from bayesapprox.fits.quantities import QuantitiesGiven, central_or_probability
from bayesapprox.methods import labelled
from bayesapprox.methods.base import Method
from bayesapprox.numerics.arrays import Array
from bayesapprox.posteriors.predicts import Predicts

#: A point has no interval to judge, and the closed form stands alone where it applies.
_NO_SHORTCUTS = "map", "mle", "closed-form"
#: The points at which a data set's density is compared, on resuming and between processes.
_PROOF_POINTS = 64
#: What is judged, or a function that chooses it from a data set's posterior. None stands for the main variables.
QuantitiesOfEach = QuantitiesGiven | Callable[[Density], QuantitiesGiven | None] | None


class Job(NamedTuple):
    """Outside the random sample, a data set has only one method at each β, which `shortcuts` names.

    `kept` is what a checkpoint holds for it.
    """

    dataset: DataSet
    shortcuts: dict[float, str] | None = None
    kept: Any = None


class Outcome(NamedTuple):
    """A data set's `rows` of the table, and its `estimates`. If it has none, `verdict` and `reason` say why."""

    position: int
    label: Hashable
    #: Whether it was to get verdicts, as every data set is unless only a sample is judged.
    is_judged: bool
    size: float = np.nan
    rows: tuple[dict[str, Any], ...] = ()
    #: Each is (beta, quantity, low, median, high, method, verdict).
    estimates: tuple[tuple[Any, ...], ...] = ()
    verdict: str = ""
    reason: str = ""
    #: What cut it short, if anything did.
    stopped: str | None = None
    #: One for each β, if the outcome is finished, and a checkpoint or the check of a worker needs them.
    proofs: tuple[Proof, ...] = ()

    @classmethod
    def of(cls, job: Job, *fields: Any, **named: Any) -> "Outcome":
        return cls(job.dataset.position, job.dataset.label, job.shortcuts is None, *fields, **named)

    def to_keep(self) -> Any:
        """As plain data, for `Job.kept`."""
        return self.size, self.rows, self.estimates, self.proofs


@dataclass(frozen=True)
class Question:
    """The arguments of `compare_many` that decide a data set's rows."""

    posterior: Density | Callable[[Any], Density]
    methods: dict[str, Method] | None
    betas: list[float]
    quantities: QuantitiesOfEach
    level: float
    tolerance: float
    seed: int
    #: The default methods, where one posterior stands for the model. A function's are chosen for each data set.
    defaults: dict[str, Method] | None = None

    def posterior_for(self, item: Any) -> Density:
        if not isinstance(self.posterior, Density):
            made = self.posterior(item)
            if not isinstance(made, Density):
                raise ValueError(f"The function must return a posterior, but returned {type(made).__name__}.")
            return made
        if not isinstance(item, Mapping):
            raise ValueError(f"A data set must be a dict of the data by name, got {type(item).__name__}.")
        return self.posterior.with_data(**item)

    def planned(self, posterior: Density, label: Hashable) -> Planned:
        return planned(
            posterior,
            self.methods or self.defaults or default_shortcuts(posterior),
            self.betas,
            quantities=self.quantities(posterior) if callable(self.quantities) else self.quantities,
            level=self.level,
            metric="intervals",
            tolerance=self.tolerance,
            seed=seed_of(label, self.seed, "fits"),
        )


@dataclass(frozen=True)
class EachDataSet(Work):
    """With `proves`, outcomes have proofs."""

    question: Question
    deadline: float
    proves: bool

    def run(self, job: Job) -> Outcome:
        if job.dataset.fault:
            return self.lost(job, job.dataset.fault)
        now = time.time()
        if now > self.deadline:
            return unsettled(job, "max_seconds")
        deadline = (now + self.deadline) / 2  # so that an endless data set leaves time for the others
        try:
            with cut_off(deadline):
                return self._outcome(job, deadline)
        except OutOfTime:
            return unsettled(job, "max_seconds")
        except Exception as error:  # whatever the user's function or library raises costs only this data set
            return self.lost(job, reason_for(error))

    def lost(self, job: Job, reason: str) -> Outcome:
        return Outcome.of(job, verdict="failed", reason=reason)

    def trial(self) -> Array:
        posterior = self.question.posterior
        return near_the_start(posterior) if isinstance(posterior, Density) else np.empty(0)

    def confirms(self, job: Job, result: Outcome) -> bool:
        """A function is tried here only on a data set that a worker has finished, since another might crash or hang."""
        if isinstance(self.question.posterior, Density):
            return True
        if not result.proofs:
            return False

        def here() -> Array:
            sweep = self.question.planned(self.question.posterior_for(job.dataset.item), job.dataset.label)
            return result.proofs[0].again(sweep.plan, *sweep.temperatures[0]).densities

        expected = here()
        check_same(result.proofs[0].densities, expected, lambda: np.array_equal(expected, here(), equal_nan=True))
        return True

    def _outcome(self, job: Job, deadline: float) -> Outcome:
        item = job.dataset.item
        posterior = self.question.posterior_for(item)
        sweep = self.question.planned(posterior, job.dataset.label)
        plan = replace(sweep.plan, deadline=deadline, for_estimates=True)
        if job.kept is not None:
            size, rows, estimates, proofs = job.kept
            if all(Proof(*proof).holds(plan, *at) for proof, at in zip(proofs, sweep.temperatures, strict=True)):
                return Outcome.of(job, size, rows, estimates)
        with announced(posterior, 0, "", ""):  # the run's progress tells the time, and no method should
            rounds = [self._round(plan, job, *at) for at in sweep.temperatures]
        rows = [_row(plan, done, cell) for done in rounds for cell in done.cells]
        if job.shortcuts is not None:
            rows = list(map(_outside_the_sample, rows, rounds))
        estimates = [row for done in rounds for row in _estimates(plan, done, job.shortcuts is not None)]
        outcome = Outcome.of(job, _size(posterior, item), tuple(rows), tuple(estimates))
        if any(done.stopped for done in rounds):
            return outcome._replace(stopped="max_seconds")
        if self.proves:
            return outcome._replace(proofs=tuple(Proof.of(plan, done, _PROOF_POINTS) for done in rounds))
        return outcome

    def _round(self, plan: Plan, job: Job, beta: float, tempering: str) -> Round:
        if job.shortcuts is not None:
            label = job.shortcuts.get(beta) or next(iter(plan.methods))
            method = {label: self.question.methods[label]} if self.question.methods else labelled(label)
            plan = replace(plan, methods=method, only_if_warned=True)
        done = judge(plan, beta, tempering)
        if done.stopped == "interrupt":
            raise KeyboardInterrupt
        return done


def unsettled(job: Job, cause: str) -> Outcome:
    """For a data set that "max_seconds" or an "interrupt" left without rows."""
    why = "It was interrupted first." if cause == "interrupt" else f"{option('max_seconds')} ran out first."
    verdict = "unsure" if job.shortcuts is None else "unjudged"
    return Outcome.of(job, verdict=verdict, reason=why, stopped=cause)


def default_shortcuts(posterior: Density) -> dict[str, Method]:
    """Those of `compare`'s default methods that could save anything. The reference stands in for the samplers."""
    if has_closed_form(posterior):
        return labelled("closed-form")
    usual = labelled(None, posterior).items()
    return {label: _unchecked(method) for label, method in usual if label not in _NO_SHORTCUTS and not samples(method)}


def _unchecked(method: Any) -> Method:
    """A method need not check itself where the reference is about to judge it."""
    return replace(method, diagnose=False) if hasattr(method, "diagnose") else method


def _size(posterior: Density, item: Any) -> float:
    """The number of rows; for a model that does not say, the length of the data set's longest array."""
    if isinstance(posterior, Predicts):
        return float(posterior.rows.counts.sum())
    return float(max(_lengths(item), default=np.nan))


def _lengths(item: Any) -> list[int]:
    if isinstance(item, Mapping | tuple):
        return [length for part in (item.values() if isinstance(item, Mapping) else item) for length in _lengths(part)]
    return [len(item)] if isinstance(item, list) else list(getattr(item, "shape", ()))[:1]


def _row(plan: Plan, done: Round, cell: Cell) -> dict[str, Any]:
    """The reference is not kept. So where the estimates depend on it, the note has whatever is wrong with it."""
    row = record(done, cell, plan.metric.name, plan.tolerance)
    faults = [] if done.recommended else done.reference.warnings if done.reference else [done.reference_note]
    notes = [row["note"], *(fault for fault in faults if fault not in row["note"])]
    return row | {"note": " ".join(filter(None, notes))}


def _outside_the_sample(row: dict[str, Any], done: Round) -> dict[str, Any]:
    """Only the random sample has verdicts in the table, so that counting them gives a fair share."""
    (cell,) = done.cells
    if cell.verdict in ("failed", "inapplicable"):
        return row
    note = row["note"]
    if cell.measured:
        note = f"Its fit warned, so it was judged outside the random sample, and found {cell.verdict}. {note}".strip()
    return row | {"verdict": "unjudged", "note": note}


def _estimates(plan: Plan, done: Round, may_be_unjudged: bool) -> list[tuple[Any, ...]]:
    """From what `best` would return. They are NaN where it would raise."""
    places, first = plan.subject.places, done.cells[0]
    if done.recommended and done.recommended.method in done.intervals:
        method, verdict = done.recommended.method, "ok"
        intervals = done.intervals[method]
    elif done.reference and not done.reference_in_doubt and "reference" in done.intervals:
        method, verdict = "reference", "unsure" if done.reference.warnings else "ok"
        intervals = done.intervals[method]
    elif may_be_unjudged and first.fit and not first.fit.warnings and not done.stopped:
        method, verdict = first.method, "unjudged"
        intervals = _intervals(plan, first)
    else:
        method, verdict = "none", "unsure"
        intervals = np.full((3, len(places)), np.nan)
    return [(done.beta, name, *ends, method, verdict) for name, ends in zip(places, intervals.T.tolist(), strict=True)]


def _intervals(plan: Plan, cell: Cell) -> Array:
    """The low end, the median and the high end (3, m) of each quantity; for an event, its probability."""
    quantities = plan.subject.quantities
    assert quantities and cell.fit
    values, weights = quantities.tabulated(*cell.fit.nodes)
    return central_or_probability(values, weights, plan.subject.level, quantities.events_among(values))
