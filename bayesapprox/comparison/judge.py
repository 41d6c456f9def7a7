"""One temperature of a comparison: fit every method, build the reference, and give the verdicts."""

import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from bayesapprox.comparison.advice import advise
from bayesapprox.comparison.ladder import best_reference
from bayesapprox.comparison.metrics.base import Distance
from bayesapprox.comparison.outside import Outside, belongs
from bayesapprox.comparison.references.base import Exact, Reference
from bayesapprox.comparison.references.given import Given
from bayesapprox.comparison.rounds import Cell, Plan, Round
from bayesapprox.comparison.verdicts import give_verdicts
from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.doubts import Cause, Doubt, because
from bayesapprox.core.errors import NotApplicable, NotConverged, OutOfTime
from bayesapprox.core.findings import Findings
from bayesapprox.core.undefined import nearest_undefined
from bayesapprox.core.waiting import ticking
from bayesapprox.core.wording import COMPARING, option
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.predictive import Predictive
from bayesapprox.inference.mcmc.sampler import Judged
from bayesapprox.methods.closed_form import ClosedForm
from bayesapprox.models.inputs import Rows

_JUDGED_ROWS = 64  # of the inputs, at which the predictions must mix
#: Told the round so far, the step, and the evaluations that the step has made: 0 as it begins, and then now and again.
Report = Callable[[Round, str, int], None]


def judge(plan: Plan, beta: float, tempering: str, report: Report = lambda *_: None) -> Round:
    """Unless it is stopped, the result depends on the plan and the temperature alone."""
    done = Round(beta, tempering, [Cell(label) for label in plan.methods])
    token = COMPARING.set(True)
    try:
        _judge(done, plan, partial(report, done))
    except OutOfTime:
        done.stop("max_seconds")
    except KeyboardInterrupt:
        done.stop("interrupt")
    finally:
        COMPARING.reset(token)
    return done


def _judge(done: Round, plan: Plan, report: Callable[[str, int], None]) -> None:
    if time.time() > plan.deadline:
        raise OutOfTime
    try:
        density = plan.posterior.at(done.beta, tempering=done.tempering).metered(findings=Findings())
    except ValueError as error:
        for cell in done.cells:
            cell.refuse(error)
        return
    _load_libraries(plan)
    for cell in done.cells:
        report(cell.method, 0)
        with ticking(partial(report, cell.method), plan.deadline):
            _fit(cell, plan, density)
    report("reference", 0)
    fitted = [cell for cell in done.cells if cell.fit and cell.verdict == "unsure"]
    if plan.only_if_warned and len(fitted) == len(done.cells) and not any(cell.notes for cell in fitted):
        return
    is_owed = plan.by_default and any(cell.verdict == "failed" for cell in done.cells)
    if fitted or plan.for_estimates or is_owed:
        try:
            with ticking(partial(report, "reference"), plan.deadline):
                _settle(done, fitted, plan, density)
        except (NotApplicable, NotConverged, ValueError) as error:
            done.reference = None
            done.reference_kind = "none"
            done.reference_note = "" if fitted else f"There is no reference. {error}"
            for cell in fitted:
                cell.verdict = "unsure"
                cell.measured = None
                cell.verdicts = []
                cell.notes.insert(0, f"There is no reference to judge it by. {error}")


def _load_libraries(plan: Plan) -> None:
    """Import now what the methods load on first use, so that no row's `seconds` pays for it."""
    if any(method.name == "emcee" for method in plan.methods.values()):
        import bayesapprox.inference.mcmc.ensembles.kernel  # noqa: F401


def _clock(density: Density) -> float:
    """Seconds that count shared work each time that it is used, so that a row shows what it would cost alone."""
    return time.perf_counter() + density.findings.seconds_saved


def _fit(cell: Cell, plan: Plan, density: Density) -> None:
    metered = density.metered(plan.max_evaluations or np.inf)
    start = _clock(density)
    try:
        fit = plan.methods[cell.method].fit(metered, plan.stream(density, f"method {cell.method}"))
        cell.seconds = _clock(density) - start
        if not isinstance(fit, Approximation):
            raise ValueError(
                f"fit must return an Approximation, such as Approximation.from_point gives, not {type(fit).__name__}."
            )
        cell.fit, cell.notes = fit.labelled(cell.method), list(fit.warnings)
        # These points guide the search for modes, which neither a log-concave nor a conjugate posterior needs.
        if fit.has_weights and not (density.concave or isinstance(plan.methods[cell.method], ClosedForm)):
            density.findings.points.append(fit.sample(32))
        if plan.test:
            rows, y = plan.test
            cell.log_loss = -float((Predictive(fit, rows).log_prob(y) + fit.supervised.log_jacobian(y)).mean())
    except Exception as error:  # one cell's failure, even in a user's own method, never stops the sweep
        cell.seconds = cell.seconds or _clock(density) - start
        cell.refuse(error)
    cell.evaluations = metered.meter.spent
    if isinstance(plan.methods[cell.method], Outside):
        cell.evaluations = cell.seconds = np.nan


def _settle(done: Round, cells: list[Cell], plan: Plan, density: Density) -> None:
    rng = np.random.default_rng(plan.stream(density, "reference"))
    start = _clock(density)
    closed_forms = [cell.fit for cell in cells if cell.fit and isinstance(plan.methods[cell.method], ClosedForm)]
    reference: Reference
    if plan.reference and belongs(plan.reference, density.beta, density.tempering):
        reference = Given(plan.reference, density, rng)
    elif closed_forms:
        reference = Exact(closed_forms[0])
    else:
        for_quantiles = plan.metric.place == "quantity"
        reference = best_reference(density, plan.max_evaluations, rng, _judged(plan, density), for_quantiles)
    places = density.findings.undefined
    undefined = nearest_undefined(density, places, *reference.fit.nodes) if places else None
    if undefined and undefined.cuts_mass and not reference.has(Cause.UNDEFINED):
        density.findings.doubts.append(Doubt(Cause.UNDEFINED, undefined.message))
    aside = undefined.message if undefined and not undefined.cuts_mass else None
    rough = None
    try:
        distance = give_verdicts(cells, plan, reference, density)
        rough = _how_rough(distance, plan)
    finally:  # the rows that were settled before a stop keep their reference
        _record(done, reference, aside, rough, _clock(density) - start)
    advise(done, plan, distance, density)


def _how_rough(distance: Distance, plan: Plan) -> str | None:
    """A warning for a reference that is less precise than the question, in the metric's unit or in its weights."""
    reference = distance.reference
    error = distance.own_error(plan.metric.worst)
    remedy = "Give a longer one." if reference.kind == "given" else f"A large {option('max_evaluations')} may help."
    if error > policy.ROUGH_ERROR * plan.tolerance:
        return (
            f'The reference is rough: its own error by "{plan.metric.name}" is about {error:.2g}, where the tolerance '
            f"is {plan.tolerance:g}. {remedy}"
        )
    ess = reference.fit.diagnostics.get("ess", np.inf)
    if ess < policy.STANDARD.ess:
        return f"Its effective sample size is only {ess:.0f}, so its intervals are rough."
    return None


def _judged(plan: Plan, density: Density) -> Judged | None:
    """What must mix, unless that is the weights. So it is for the predictions of a posterior with no symmetry."""
    if quantities := plan.subject.quantities:
        are_weights = not quantities.chosen and len(quantities.names) == len(density.space)
        return None if are_weights else Judged(quantities, quantities.names)
    if plan.metric.place != "input" or density.concave or plan.subject.rows is None:
        return None
    return judged_predictions(density, plan.subject.rows, plan.subject.places)


def judged_predictions(density: Density, rows: Rows, places: Sequence[str]) -> Judged:
    """The log probability of a fixed y at some of the rows. A mean might not exist."""
    some = np.unique(np.linspace(0, len(rows) - 1, _JUDGED_ROWS).astype(int))
    start, rows = Approximation.from_point(density, density.init), rows[some]
    (y,) = start.simulate(density.init[None], rows, np.random.default_rng(0))
    return Judged(lambda W: start.distributions(W, rows).log_prob(y), [places[i] for i in some])


def _record(done: Round, reference: Reference, aside: str | None, rough: str | None, seconds: float) -> None:
    doubts = {doubt.message: doubt for doubt in reference.doubts}
    done.reference_kind = reference.kind
    done.reference_in_doubt = bool(reference.doubt)
    done.reference_note = " ".join(filter(None, [reference.note, aside, *doubts]))
    done.reference = reference.fit.labelled(reference.fit.method, *doubts.values(), *because(Cause.INACCURATE, [rough]))
    if reference.kind != "given":
        cost = {"evaluations": reference.evaluations, "seconds": seconds}
        done.reference.diagnostics = reference.fit.diagnostics | cost
