"""One temperature of a comparison: fit every method, build the reference, and give the verdicts."""

import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesapprox.comparison import metrics
from bayesapprox.comparison.metrics.base import Distance, Measurement, Metric, Subject
from bayesapprox.comparison.metrics.predictive import ClassDistance
from bayesapprox.comparison.references import best_reference
from bayesapprox.comparison.references.base import Given, Reference
from bayesapprox.core.density import Density
from bayesapprox.core.errors import DivergentIntegral, NotApplicable, NotConverged
from bayesapprox.core.findings import Findings
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.predictive import Predictive
from bayesapprox.methods.base import Method
from bayesapprox.models.inputs import Rows
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.diagnostics import array_stats

_SURE = 3.0  # standard errors
# As shares of the tolerance: a margin so thin that no effort is worth spending on it, and one put down to noise.
_THIN, _NOISY = 0.1, 0.2
_SAME_COST = 1.2  # counts of evaluations differ by this much for no reason that matters


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything about a comparison except the temperature."""

    posterior: Any
    methods: dict[str, Method]
    metric: Metric
    tolerance: float
    subject: Subject
    test: tuple[Rows, Array] | None
    reference: Approximation | None
    max_evaluations: int | None
    seed: int


@dataclass
class Cell:
    """One method at one temperature: a row of the table, and the fit behind it."""

    method: str
    verdict: str = "unsure"
    fit: Approximation | None = None
    measured: Measurement | None = None
    log_loss: float = np.nan
    evaluations: int = 0
    seconds: float = 0.0
    notes: list[str] = field(default_factory=list)

    def refuse(self, error: Exception) -> None:
        self.verdict = "inapplicable" if isinstance(error, NotApplicable | DivergentIntegral) else "failed"
        ours = isinstance(error, NotApplicable | ValueError | RuntimeError)
        self.notes.insert(0, str(error) if ours and str(error) else f"{type(error).__name__}: {error}")
        self.measured = None


@dataclass
class Round:
    """The cells of one temperature, and what judged them."""

    beta: float
    tempering: str
    cells: list[Cell]
    reference: Approximation | None = None
    reference_kind: str = "none"
    reference_note: str = ""
    #: For the cheapest method that is ok, its distance by the metrics that did not decide the verdict.
    beyond: dict[str, float] = field(default_factory=dict)

    @property
    def cheapest(self) -> Cell | None:
        """The ok cell with the fewest evaluations; among those within a fifth of that, the most accurate."""
        good = [(cell, cell.measured.error) for cell in self.cells if cell.verdict == "ok" and cell.measured]
        least = min((cell.evaluations for cell, _ in good), default=0)
        return min(
            (pair for pair in good if pair[0].evaluations <= _SAME_COST * least),
            key=lambda pair: pair[1],
            default=(None,),
        )[0]


def judge(plan: Plan, beta: float, tempering: str, report: Callable[[float, str], None] = lambda *_: None) -> Round:
    """`report` is told of each step as it begins. The result depends on the plan and the temperature alone."""
    done = Round(beta, tempering, [Cell(label) for label in plan.methods])
    try:
        density = plan.posterior.at(beta, tempering=tempering).metered(findings=Findings())
    except ValueError as error:
        for cell in done.cells:
            cell.refuse(error)
        return done
    _load_libraries(plan)
    for cell in done.cells:
        report(beta, cell.method)
        _fit(cell, plan, density)
    report(beta, "reference")
    if fitted := [cell for cell in done.cells if cell.fit and cell.verdict == "unsure"]:
        try:
            _give_verdicts(done, fitted, plan, _reference(plan, density))
        except (NotApplicable, NotConverged, ValueError) as error:
            for cell in fitted:
                cell.verdict, cell.measured = "unsure", None
                cell.notes.insert(0, f"There is no reference to judge it by. {error}")
    return done


def _load_libraries(plan: Plan) -> None:
    """Import now what the methods load on first use, so that no row's `seconds` pays for it."""
    if any(method.name not in ("map", "mle", "closed-form") for method in plan.methods.values()):
        array_stats()
    if any(method.name == "emcee" for method in plan.methods.values()):
        import bayesapprox.inference.sampling.ensembles  # noqa: F401


def _seed(plan: Plan, density: Density, purpose: str) -> int:
    """A stream of its own for each piece of work, whatever else is in the sweep."""
    key = zlib.crc32(f"{purpose} {density.beta!r} {density.tempering}".encode())
    return int(np.random.SeedSequence([plan.seed, key]).generate_state(1)[0])


def _fit(cell: Cell, plan: Plan, density: Density) -> None:
    metered, start = density.metered(plan.max_evaluations or np.inf), time.perf_counter()
    try:
        fit = plan.methods[cell.method].fit(metered, _seed(plan, density, f"method {cell.method}"))
        cell.seconds = time.perf_counter() - start
        if not isinstance(fit, Approximation):
            raise ValueError(
                f"fit must return an Approximation, such as Approximation.from_point gives, not {type(fit).__name__}."
            )
        cell.fit, cell.notes = fit.labelled(cell.method), list(fit.warnings)
        if plan.test:
            cell.log_loss = -float(Predictive(fit, plan.test[0]).log_prob(plan.test[1]).mean())
    except Exception as error:  # one cell's failure, even in a user's own method, never stops the sweep
        cell.seconds = cell.seconds or time.perf_counter() - start
        cell.refuse(error)
    cell.evaluations = metered.meter.spent


def _reference(plan: Plan, density: Density) -> Reference:
    given = plan.reference
    if (
        given
        and given.posterior.beta == density.beta
        and (given.posterior.tempering == density.tempering or density.beta == 1)
    ):
        return Given(given, "given")
    found = best_reference(density, plan.max_evaluations, np.random.default_rng(_seed(plan, density, "reference")))
    found.doubt = found.doubt or density.findings.doubt
    return found


def _give_verdicts(done: Round, cells: list[Cell], plan: Plan, reference: Reference) -> None:
    """Measure each fit, and improve the reference for as long as that could settle a close call."""
    if reference.lost:
        raise NotConverged(reference.doubt)
    while True:
        distance = plan.metric.distance(reference, plan.subject)
        distance.replicates  # noqa: B018  (a fault here is the reference's, not a cell's)
        for cell in cells:
            _decide(cell, distance, plan)
        cells = [cell for cell in cells if cell.measured]
        close = [cell.measured for cell in cells if cell.measured and cell.verdict == "unsure"]
        if not any(_is_noisy(measured, _THIN * plan.tolerance) for measured in close) or not reference.refine():
            break
    for cell in cells:
        if cell.verdict == "unsure" and cell.measured:
            noisy = _is_noisy(cell.measured, _NOISY * plan.tolerance)
            remedy = "give a longer one" if reference.kind == "given" else "raise max_evaluations"
            why = f"The reference is too noisy to decide; {remedy}." if noisy else "Too close to the tolerance to call."
            cell.notes.insert(0, reference.doubt or why)
    done.reference, done.reference_kind = reference.fit, reference.kind
    done.reference_note = " ".join(filter(None, [reference.note, reference.doubt]))
    if (best := done.cheapest) and best.fit:
        for name in ["weights"] * (plan.metric.place == "input") + ["log-ratio"] * (type(distance) is ClassDistance):
            other = metrics.BY_NAME[name].distance(reference, plan.subject)
            if isinstance(other, ClassDistance):
                other.replicates = distance.replicates  # they are the costly part
            measured = other.measure(best.fit, worst=True)
            if measured.error - 2 * measured.se > metrics.BY_NAME[name].tolerance:
                done.beyond[name] = measured.error


def _is_noisy(measured: Measurement, limit: float) -> bool:
    """Whether its margin exceeds `limit`, and a better reference would narrow it."""
    return _SURE * measured.se > limit and measured.se > 1.5 * measured.floor


def _decide(cell: Cell, distance: Distance, plan: Plan) -> None:
    assert cell.fit
    try:
        cell.measured = measured = distance.measure(cell.fit, plan.metric.worst)
    except ValueError as error:
        cell.refuse(error)
        return
    reference, margin = distance.reference, _SURE * measured.se
    if measured.error + margin <= plan.tolerance and not reference.doubt:
        cell.verdict = "ok"
    elif measured.error - margin > plan.tolerance * (3 if reference.doubt else 1):
        cell.verdict = "off"
    else:
        cell.verdict = "unsure"
