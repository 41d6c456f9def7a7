"""What to say once the verdicts are in: where a fit is off, what would cure it, and how far an ok reaches."""

import contextlib
from dataclasses import replace

import numpy as np

from bayesapprox.comparison import metrics
from bayesapprox.comparison.display import varies
from bayesapprox.comparison.families import Trials, beyond_a_gaussian, family_of
from bayesapprox.comparison.metrics.base import Distance
from bayesapprox.comparison.metrics.intervals import IntervalDistance
from bayesapprox.comparison.metrics.predictive import ClassDistance, LogRatio
from bayesapprox.comparison.rounds import Cell, Plan, Round
from bayesapprox.core.capabilities import HasPrior
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable, NotConverged
from bayesapprox.core.policy import SURE
from bayesapprox.fits import sensitivity
from bayesapprox.fits.draws import Point
from bayesapprox.fits.gaussian import Gaussian
from bayesapprox.fits.quantities import Quantities
from bayesapprox.methods.laplace import Laplace
from bayesapprox.methods.marginal_laplace import MarginalLaplace
from bayesapprox.methods.variational import Variational
from bayesapprox.numerics.bounds import Bounds

_MOST_FOR_SENSITIVITY = 100  # quantities; of more, some would be flagged by chance
_MOST_NAMED = 5


def advise(done: Round, plan: Plan, distance: Distance, density: Density) -> None:
    """Add to the round's notes and remarks."""
    off = [cell for cell in done.cells if cell.verdict == "off"]
    if isinstance(distance, IntervalDistance):
        done.intervals = {cell.method: distance.profile(cell.fit) for cell in done.cells if cell.fit and cell.measured}
        done.intervals["reference"] = distance.exact
        done.events = distance.events
    for cell in off:
        assert cell.fit and cell.measured
        place = int(cell.measured.each.argmax())
        name = plan.subject.places[place]
        where = f"at {name}" if plan.metric.place == "input" else f"for {name!r}"
        cell.notes.insert(0, f"It is worst {where}: {distance.fault(cell.fit, place)}.{_where_ok(done, cell, plan)}")
    if plan.for_estimates:  # the rest takes further fits, which one of many data sets is not worth
        return
    if not distance.reference.doubt:
        worth_curing = [cell for cell in off if not _is_outdone(cell, done.cells, plan)]
        _try_families(worth_curing, Trials(done.cells, plan, distance, density))
        _try_bounds(worth_curing, plan, distance, density)
    if isinstance(distance, IntervalDistance):
        done.remarks = _prior_remarks(distance, density)
    elif plan.metric.place == "input":
        _look_beyond(done, plan, distance, density)


def _is_outdone(cell: Cell, cells: list[Cell], plan: Plan) -> bool:
    """Whether a cure for it would be of no use, since a method that is ok costs no more than the cure would.

    A wider variational family costs more than the other shortcuts do. The cost of a fit that was made elsewhere is
    NaN, so such a fit is never outdone, and outdoes none.
    """

    def is_variational(cell: Cell) -> bool:
        return isinstance(plan.methods[cell.method], Variational)

    ok = [other for other in cells if other.verdict == "ok" and other.evaluations >= 0]
    other_shortcuts = [other for other in ok if other.fit and not other.fit.exact and not is_variational(other)]
    if other_shortcuts and is_variational(cell):
        return True
    return any(other.evaluations <= cell.evaluations for other in ok)


def _where_ok(done: Round, cell: Cell, plan: Plan) -> str:
    """A sentence on the quantities that a fit which is off still gets right, if there are any."""
    places = range(len(cell.verdicts)) if done.events is None else np.flatnonzero(varies(done))
    good = [plan.subject.places[j] for j in places if cell.verdicts[j] == "ok"]
    if len(good) > _MOST_NAMED:
        return f" It is ok for {len(good):,} of the {len(places):,}."
    return f" It is ok for {', '.join(map(repr, good))}." if good else ""


def _try_families(off: list[Cell], trials: Trials) -> None:
    for cell in off:
        if (family := family_of(cell, trials.plan)) and (advice := trials.advice(cell, family)):
            cell.notes.insert(1, advice)


def _try_bounds(off: list[Cell], plan: Plan, distance: Distance, density: Density) -> None:
    """A weight of the user's own function that never changes sign is often nearer to Gaussian in its logarithm."""
    curable = [
        cell
        for cell in off
        if cell.fit and not (isinstance(cell.fit, Point) or cell.fit.exact) and cell.evaluations > 0
    ]
    # A marginal fit integrates its hyperparameters whatever their shape, so a logarithm would gain it little.
    curable = [cell for cell in curable if not isinstance(plan.methods[cell.method], MarginalLaplace)]
    if density.smooth or density.concave or density.space.blocks or not curable:
        return
    cell = min(curable, key=lambda cell: cell.evaluations)
    exact = distance.reference.fit
    low, middle, high = exact.quantiles(np.array([1e-4, 0.5, 1 - 1e-4]))
    # Further than this from zero, the logarithm is too straight to change anything.
    near = ~density.bounds.bounded & (np.abs(middle) < 12 * exact.sd())
    positive = near & (low > 0)
    negative = near & (high < 0)
    if not (positive | negative).any():
        return
    box = Bounds(np.where(positive, 0, -np.inf), np.where(negative, 0, np.inf))
    bounded = density.unmetered()._with(space=replace(density.space, init=middle).within(box))
    with contextlib.suppress(NotApplicable, NotConverged, ValueError):
        if isinstance(cell.fit, Gaussian) and beyond_a_gaussian(bounded, distance, plan):
            return
        method = plan.methods[cell.method]
        method = replace(method, diagnose=False) if isinstance(method, Laplace) else method  # the reference checks it
        fit = method.fit(bounded.metered(3 * cell.evaluations), plan.stream(density, "bounds"))
        measured = distance.measure(fit, plan.metric.worst)
        if measured.error + SURE * measured.se <= plan.tolerance:
            names = np.array(density.names)
            pairs = [f"(0, None) for {n}" for n in names[positive]] + [f"(None, 0) for {n}" for n in names[negative]]
            cell.notes.insert(
                1, f"Declaring the bounds {', '.join(pairs)} cures it: the error is then {measured.error:.2g}."
            )


def _prior_remarks(distance: IntervalDistance, density: Density) -> list[str]:
    quantities = distance.quantities.of(density)
    # Among all of a model's variables are latent ones, which their prior is meant to hold.
    few = quantities.chosen and len(quantities.names) <= _MOST_FOR_SENSITIVITY
    if not (few and isinstance(density, HasPrior)) or distance.reference.doubt:
        return []
    W = distance.reference.fit.sample(4000 if density.batched else 1000)
    return list(map(str, sensitivity.remarks(quantities, W)))


def _look_beyond(done: Round, plan: Plan, distance: Distance, density: Density) -> None:
    """A good predictive says little of rare classes, or of the weights' intervals."""
    ranked = done.ranked()
    reference = distance.reference
    if ranked and ranked[0].fit and type(distance) is ClassDistance:
        ratio = LogRatio(reference, plan.subject)
        ratio.replicates = distance.replicates  # they are the costly part
        measured = ratio.measure(ranked[0].fit, worst=True)
        if measured.error - 2 * measured.se > metrics.BY_NAME["log-ratio"].tolerance:
            done.beyond["log-ratio"] = measured.error
    intervals = IntervalDistance(reference, replace(plan.subject, quantities=Quantities(density)))
    for cell in ranked:
        if cell.fit and cell.fit.has_weights and not isinstance(cell.fit, Point):
            with contextlib.suppress(ValueError):  # a deterministic variable may be NaN
                measured = intervals.measure(cell.fit, worst=True)
                if measured.error + measured.se <= metrics.BY_NAME["intervals"].tolerance:
                    done.for_intervals = cell.method
                    return
