"""From distances to verdicts: each fit is measured, and the reference improved while that could settle a call."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from bayesapprox.comparison.metrics.base import Distance, Measurement
from bayesapprox.comparison.references.base import Reference
from bayesapprox.comparison.references.given import check_against_density
from bayesapprox.comparison.rounds import Cell, Plan
from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.doubts import Cause, Doubt, unchecked
from bayesapprox.core.errors import NotConverged
from bayesapprox.core.findings import standing
from bayesapprox.core.policy import SURE
from bayesapprox.core.wording import option
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.draws import Draws, Point
from bayesapprox.numerics.draws import effective_size


def verdict(
    measured: Measurement, tolerance: float, doubts: Iterable[Doubt], contradicted: bool = False, wider: bool = False
) -> str:
    """Ok, off or unsure, given the `doubts` about the reference.

    A fit is `contradicted` if evidence that owes nothing to the reference shows it wrong. That is needed for an off
    where the reference did not mix. It is also needed where the reference may lack some mass and the fit is much
    `wider`, since the fit may hold that very mass.
    """
    causes = {doubt.cause for doubt in doubts if not doubt.weights_only}
    margin = SURE * measured.se
    if max(measured.error + margin, measured.ceiling) <= tolerance and not causes:
        return "ok"
    needs_contradiction = Cause.UNMIXED in causes or (wider and Cause.MISSING_MASS in causes)
    if Cause.LOST in causes or (needs_contradiction and not contradicted):
        return "unsure"
    in_doubt = bool(causes - {Cause.UNCHECKED})
    return "off" if measured.error - margin > tolerance * (policy.IN_SPITE_OF_DOUBT if in_doubt else 1) else "unsure"


def give_verdicts(cells: list[Cell], plan: Plan, reference: Reference, density: Density) -> Distance:
    """Returns the distance by which the verdicts were given."""
    while True:
        reference.added_doubts = standing(density.findings.doubts, density.findings.modes)
        if reference.has(Cause.LOST):
            raise NotConverged(reference.doubt)
        distance = plan.metric.distance(reference, plan.subject)
        distance.gaps(distance.replicates[0])  # a fault here is the reference's, not a cell's
        for cell in cells:
            _decide(cell, distance, plan, density)
        cells = [cell for cell in cells if cell.measured]
        # Estimates from the reference are handed out as right, so they need the checks of an ok too.
        if reference.provisional and (plan.for_estimates or any(_could_be_ok(cell, plan) for cell in cells)):
            reference.check_thoroughly()
        elif not (_refined_for_a_call(cells, reference, plan) or _refined_as_the_answer(cells, distance, plan)):
            break
    for cell in cells:
        if cell.verdict == "unsure" and cell.measured:
            why = reference.doubt or _why_unsure(cell, reference, plan.tolerance)
            cell.notes = list(dict.fromkeys([why, *cell.notes]))
            if cell.measured.ceiling == np.inf:  # what was measured is only the least that the distance can be
                cell.measured = replace(cell.measured, se=np.inf)
    return distance


def _is_open(cell: Cell) -> bool:
    """Whether it is unsure, and more draws could settle it. None show that two probabilities are both nearly zero."""
    assert cell.measured
    return cell.verdict == "unsure" and (cell.measured.error > 0 or cell.measured.ceiling < np.inf)


def _could_be_ok(cell: Cell, plan: Plan) -> bool:
    """Whether the row could; or one of its quantities, where a reader will look at each."""
    quantities = plan.subject.quantities
    if _is_open(cell) or not (quantities and cell.measured):
        return _is_open(cell)
    is_listed = quantities.chosen or len(quantities.names) <= policy.LISTED_QUANTITIES
    return is_listed and "unsure" in cell.verdicts


def _refined_for_a_call(cells: list[Cell], reference: Reference, plan: Plan) -> bool:
    """Improve the reference if that could settle a call soon. False if it was left as it is."""
    tolerance = plan.tolerance
    open_calls = [cell.measured for cell in cells if cell.measured and _is_open(cell)]
    noisy = [measured for measured in open_calls if _is_noisy(measured, policy.THIN_MARGIN * tolerance)]
    if not noisy:
        return False
    # Once some method is ok, a verdict near the tolerance changes no advice.
    is_settled = any(cell.verdict == "ok" for cell in cells)
    if all(_is_close(measured, tolerance, margin=not is_settled) for measured in noisy):
        most = policy.CLOSE_CALL_COST * reference.first_cost
    else:
        most = policy.NOISY_CALL_COST * max(reference.first_cost, policy.LEAST_FIRST_COST)
    return reference.refine(_one_step(min(_growth(measured, tolerance) for measured in noisy)), most)


def _is_close(measured: Measurement, tolerance: float, margin: bool = True) -> bool:
    """Whether the distance is near the tolerance; with a `margin`, even one standard error further from it."""
    return abs(measured.error - tolerance) + margin * measured.se < policy.CLOSE_CALL * tolerance


def _refined_as_the_answer(cells: list[Cell], distance: Distance, plan: Plan) -> bool:
    """If no fit is ok, users are handed the reference. Improve it until its own error is well inside the tolerance."""
    if any(cell.verdict == "ok" for cell in cells):
        return False
    # A finer lattice gains so much for so little that it aims higher.
    share = policy.PUBLISHED_LATTICE_ERROR if distance.reference.kind == "quadrature" else policy.PUBLISHED_ERROR
    growth = (distance.own_error(plan.metric.worst) / (share * plan.tolerance)) ** 2
    most = policy.PUBLISHING_COST * max(distance.reference.first_cost, policy.LEAST_FIRST_COST)
    return growth > 1 and distance.reference.refine(_one_step(growth), most)


def _one_step(growth: float) -> float:
    """A little more than seems needed, but not so much at once that a noisy estimate of the need wastes work."""
    return float(np.clip(1.3 * growth, 1.7, 3))


def _growth(measured: Measurement, tolerance: float) -> float:
    """How many times as many draws would settle the call, if the error stayed as it is."""
    return (SURE * measured.se / max(abs(measured.error - tolerance), policy.THIN_MARGIN * tolerance)) ** 2


def _why_unsure(cell: Cell, reference: Reference, tolerance: float) -> str:
    measured = cell.measured
    assert measured
    remedy = "give a longer one" if reference.kind == "given" else f"raise {option('max_evaluations')}"
    if measured.ceiling == np.inf or measured.error + SURE * measured.se <= tolerance:
        return "A probability is too near to 0 or 1 for the draws to resolve. Judge the quantity behind the event."
    is_hopeless = _is_close(measured, tolerance) and _growth(measured, tolerance) > policy.HOPELESS_GROWTH
    if _is_noisy(measured, policy.NOISY_MARGIN * tolerance) and not is_hopeless:
        if spent := reference.evaluations:
            remedy += f" to about {float(f'{spent * max(_growth(measured, tolerance), 2):.1g}'):,.0f}"
        return f"The reference is too noisy to decide; {remedy}."
    if isinstance(cell.fit, Draws) and cell.fit.from_nodes and SURE * measured.floor > policy.NOISY_MARGIN * tolerance:
        return "The fit has too few draws to decide; ask its library for more."
    if cell.fit and len(cell.fit.parts(2)) > 1 and SURE * measured.floor > policy.NOISY_MARGIN * tolerance:
        return "The fit has too few members to decide; give it more."
    if not _is_close(measured, tolerance, margin=False):
        return "Its distance from the reference could be integrated only roughly."
    return "Too close to the tolerance to call."


def _is_noisy(measured: Measurement, limit: float) -> bool:
    """Whether its margin exceeds `limit`, and a better reference would narrow it."""
    return (
        SURE * measured.se > limit and measured.se > policy.ABOVE_THE_FLOOR * measured.floor
    ) or limit < measured.ceiling < np.inf


def _decide(cell: Cell, distance: Distance, plan: Plan, density: Density) -> None:
    assert cell.fit
    try:
        measured = distance.measure(cell.fit, plan.metric.worst)
        # Where it is the fit's own few nodes that leave the call open, more are worth their cost.
        is_open = abs(measured.error - plan.tolerance) < SURE * measured.se
        if cell.fit.from_nodes and is_open and measured.se < policy.NEAR_THE_FLOOR * measured.floor:
            measured = distance.measure(cell.fit.refined(), plan.metric.worst)
    except ValueError as error:
        cell.refuse(error)
        return
    reference = distance.reference
    doubts = reference.doubts + [unchecked()] * reference.provisional
    wider = bool(reference.doubt) and _is_wider(cell.fit, reference.fit)
    judge = partial(verdict, tolerance=plan.tolerance, doubts=doubts, wider=wider)
    # A contradiction takes evaluations, so it is sought only where it would decide.
    decisive = judge(measured, contradicted=True) != judge(measured)
    cell.measured = measured
    cell.verdict = judge(measured, contradicted=decisive and _is_contradicted(cell, plan, density))
    if plan.metric.place != "input":
        cell.verdicts = _each_verdict(measured, cell.verdict, judge)


def _is_wider(fit: Approximation, reference: Approximation) -> bool:
    return fit.has_weights and bool((fit.sd() > policy.WIDER * reference.sd()).any())


def _each_verdict(measured: Measurement, of_row: str, judge: Callable[[Measurement], str]) -> list[str]:
    """Of each place alone. A row is judged at its worst place, so it is ok only if all are, and off if that one is."""
    if of_row == "ok":
        return ["ok"] * len(measured.each)
    verdicts = [judge(place) for place in measured.places()]
    if of_row == "off":
        verdicts[measured.each.argmax()] = "off"
    return verdicts


def _is_contradicted(cell: Cell, plan: Plan, density: Density) -> bool:
    assert cell.fit
    if not cell.fit.has_weights:
        return False
    if isinstance(cell.fit, Point):
        return plan.metric.place != "input"  # it has no width, but may still predict well
    rng = np.random.default_rng(plan.stream(density, f"check {cell.method}"))
    ess = cell.fit.diagnostics.get("ess", effective_size(cell.fit.nodes[1]))
    return check_against_density(cell.fit, density, ess, rng) is not None
