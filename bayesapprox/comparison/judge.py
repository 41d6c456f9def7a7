"""One temperature of a comparison: fit every method, build the reference, and give the verdicts."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from bayesapprox.comparison.advice import advise
from bayesapprox.comparison.outside import Outside, belongs
from bayesapprox.comparison.references import best_reference
from bayesapprox.comparison.references.base import Reference
from bayesapprox.comparison.references.given import Given
from bayesapprox.comparison.rounds import Cell, Plan, Round
from bayesapprox.comparison.verdicts import give_verdicts
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable, NotConverged
from bayesapprox.core.findings import Findings
from bayesapprox.core.undefined import nearest_undefined
from bayesapprox.core.waiting import ticking
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.predictive import Predictive
from bayesapprox.numerics.diagnostics import array_stats

_USABLE_ESS = 1000
#: Told the β, the step, and the evaluations that the step has made: 0 as it begins, and again every few seconds.
Report = Callable[[float, str, int], None]


def judge(plan: Plan, beta: float, tempering: str, report: Report = lambda *_: None) -> Round:
    """The result depends on the plan and the temperature alone."""
    done = Round(beta, tempering, [Cell(label) for label in plan.methods])
    try:
        density = plan.posterior.at(beta, tempering=tempering).metered(findings=Findings())
    except ValueError as error:
        for cell in done.cells:
            cell.refuse(error)
        return done
    _load_libraries(plan)
    for cell in done.cells:
        report(beta, cell.method, 0)
        with ticking(partial(report, beta, cell.method)):
            _fit(cell, plan, density)
    report(beta, "reference", 0)
    if fitted := [cell for cell in done.cells if cell.fit and cell.verdict == "unsure"]:
        try:
            with ticking(partial(report, beta, "reference")):
                _settle(done, fitted, plan, density)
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
        import bayesapprox.inference.mcmc.ensembles.ensembles  # noqa: F401


def _fit(cell: Cell, plan: Plan, density: Density) -> None:
    metered, start = density.metered(plan.max_evaluations or np.inf), time.perf_counter()
    try:
        fit = plan.methods[cell.method].fit(metered, plan.stream(density, f"method {cell.method}"))
        cell.seconds = time.perf_counter() - start
        if not isinstance(fit, Approximation):
            raise ValueError(
                f"fit must return an Approximation, such as Approximation.from_point gives, not {type(fit).__name__}."
            )
        cell.fit, cell.notes = fit.labelled(cell.method), list(fit.warnings)
        if not density.concave:
            density.findings.points.append(fit.sample(32))
        if plan.test:
            rows, y = plan.test
            cell.log_loss = -float((Predictive(fit, rows).log_prob(y) + fit.supervised.log_jacobian(y)).mean())
    except Exception as error:  # one cell's failure, even in a user's own method, never stops the sweep
        cell.seconds = cell.seconds or time.perf_counter() - start
        cell.refuse(error)
    cell.evaluations = metered.meter.spent
    if isinstance(plan.methods[cell.method], Outside):
        cell.evaluations = cell.seconds = np.nan


def _settle(done: Round, cells: list[Cell], plan: Plan, density: Density) -> None:
    rng = np.random.default_rng(plan.stream(density, "reference"))
    reference: Reference | None = None
    if plan.reference and belongs(plan.reference, density.beta, density.tempering):
        reference = Given(plan.reference, density, rng)
    reference = reference or best_reference(density, plan.max_evaluations, rng)
    undefined = nearest_undefined(density, density.findings.undefined, *reference.fit.nodes)
    if undefined and undefined.cuts_mass:
        density.findings.doubt = density.findings.doubt or undefined.message
    distance = give_verdicts(cells, plan, reference, density)
    if undefined and undefined.message != reference.doubt:
        reference.note = f"{reference.note} {undefined.message}".strip()
    _record(done, distance.reference)
    advise(done, plan, distance, density)


def _record(done: Round, reference: Reference) -> None:
    fit = reference.fit
    done.reference_kind, done.reference_in_doubt = reference.kind, bool(reference.doubt)
    done.reference_note = " ".join(filter(None, [reference.note, reference.doubt]))
    ess = fit.diagnostics.get("ess", np.inf)
    short = f"Its effective sample size is only {ess:.0f}, so its intervals are rough." if ess < _USABLE_ESS else None
    done.reference = fit.labelled(fit.method, *filter(None, [reference.doubt or short]))
