"""From distances to verdicts: each fit is measured, and the reference improved while that could settle a call."""

import numpy as np

from bayesapprox.comparison.metrics.base import Distance, Measurement
from bayesapprox.comparison.references.base import Reference
from bayesapprox.comparison.references.given import check_against_density
from bayesapprox.comparison.rounds import Cell, Plan
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotConverged
from bayesapprox.core.wording import option
from bayesapprox.fits.approximation import Point

SURE = 3.0  # standard errors
# As shares of the tolerance: a margin so thin that no effort is worth spending on it, and one put down to noise.
_THIN, _NOISY = 0.1, 0.2
_IN_SPITE_OF_DOUBT = 3.0  # tolerances: how far off a fit must be to be called so by a reference in doubt


def give_verdicts(cells: list[Cell], plan: Plan, reference: Reference, density: Density) -> Distance:
    """Returns the distance by which the verdicts were given."""
    while True:
        reference.doubt = reference.doubt or density.findings.doubt
        if reference.lost:
            raise NotConverged(reference.doubt)
        distance = plan.metric.distance(reference, plan.subject)
        distance.gaps(distance.replicates[0])  # a fault here is the reference's, not a cell's
        for cell in cells:
            _decide(cell, distance, plan, density)
        cells = [cell for cell in cells if cell.measured]
        if not (_wants_more(cells, distance, plan) and reference.refine()):
            break
    if reference.provisional and any(cell.verdict == "unsure" for cell in cells):
        spent = f"The evaluations ran out before the reference was fully checked. Raise {option('max_evaluations')}."
        reference.doubt = reference.doubt or density.findings.doubt or spent
    for cell in cells:
        if cell.verdict == "unsure" and cell.measured:
            why = reference.doubt or _why_unsure(cell.measured, reference, plan.tolerance)
            cell.notes = list(dict.fromkeys([why, *cell.notes]))
    return distance


def _why_unsure(measured: Measurement, reference: Reference, tolerance: float) -> str:
    if _is_noisy(measured, _NOISY * tolerance):
        remedy = "give a longer one" if reference.kind == "given" else f"raise {option('max_evaluations')}"
        return f"The reference is too noisy to decide; {remedy}."
    if abs(measured.error - tolerance) > tolerance / 2:
        return "Its distance from the reference could be integrated only roughly."
    return "Too close to the tolerance to call."


def _wants_more(cells: list[Cell], distance: Distance, plan: Plan) -> bool:
    reference = distance.reference
    close = [cell.measured for cell in cells if cell.measured and cell.verdict == "unsure"]
    if any(reference.provisional or _is_noisy(measured, _THIN * plan.tolerance) for measured in close):
        return True
    # A lattice that integrates smooth functions well may still be too coarse to read quantiles off.
    coarse = reference.kind == "quadrature" and plan.metric.place == "quantity"
    return coarse and distance.noise() > _THIN * plan.tolerance


def _is_noisy(measured: Measurement, limit: float) -> bool:
    """Whether its margin exceeds `limit`, and a better reference would narrow it."""
    return SURE * measured.se > limit and measured.se > 1.5 * measured.floor


def _decide(cell: Cell, distance: Distance, plan: Plan, density: Density) -> None:
    assert cell.fit
    try:
        measured = distance.measure(cell.fit, plan.metric.worst)
        # Where it is the fit's own few nodes that leave the call open, more are worth their cost.
        if (
            cell.fit.from_nodes
            and abs(measured.error - plan.tolerance) < SURE * measured.se < 2 * SURE * measured.floor
        ):
            measured = distance.measure(cell.fit.refined(), plan.metric.worst)
        cell.measured = measured
    except ValueError as error:
        cell.refuse(error)
        return
    reference, margin = distance.reference, SURE * measured.se
    if measured.error + margin <= plan.tolerance and not (reference.doubt or reference.provisional):
        cell.verdict = "ok"
    elif measured.error - margin > plan.tolerance * (_IN_SPITE_OF_DOUBT if reference.doubt else 1):
        cell.verdict = "off" if not reference.unmixed or _is_off_anyway(cell, plan, density) else "unsure"
    else:
        cell.verdict = "unsure"


def _is_off_anyway(cell: Cell, plan: Plan, density: Density) -> bool:
    """Whether the fit is at fault by evidence that owes nothing to the reference."""
    assert cell.fit
    if isinstance(cell.fit, Point):
        return plan.metric.place != "input"  # it has no width, but may still predict well
    rng = np.random.default_rng(plan.stream(density, f"check {cell.method}"))
    ess = cell.fit.diagnostics.get("ess", 1 / np.square(cell.fit.nodes[1]).sum())
    return check_against_density(cell.fit, density, ess, rng) is not None
