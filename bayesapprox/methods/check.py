"""A fit's own check: how far its intervals are out, in the unit of a verdict on "intervals".

The fit's medians and 90% ends are set against those of a small sample of the posterior. That sample is weighted points
where importance sampling works, and short chains where it does not. It grows only until the answer is clear. A check
can show that a fit is off, but only a comparison can show that it is ok.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain

import numpy as np

from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.doubts import Cause, Doubt, because
from bayesapprox.core.errors import NotApplicable, OutOfEvaluations
from bayesapprox.core.mode import Mode
from bayesapprox.core.wording import COMPARING, either, option
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.draws import Draws
from bayesapprox.fits.gaussian import Gaussian
from bayesapprox.fits.shifts import IntervalGauge, Shifts
from bayesapprox.inference.check.chains import CHAINS, ShortChains
from bayesapprox.inference.check.importance import Controlled, ever_better, smoothed_weights
from bayesapprox.inference.importance.sampler import FIRST_PILOT
from bayesapprox.inference.optimise.mode import FOR_A_HIERARCHY, local_mode, may_be_a_hierarchy
from bayesapprox.inference.probes.search import ModeSearch, climb_budget, every_call_counts
from bayesapprox.inference.survey import is_network
from bayesapprox.numerics.arrays import Array, show
from bayesapprox.numerics.diagnostics import PARETO_LIMIT

#: The tolerance of a verdict on intervals; the error from which a fit warns; and one that it must not miss.
TOLERANCE = 0.05
WARNS_FROM = 0.06
_PLAINLY_OFF = 2 * TOLERANCE
#: The evaluations that a check may take, unless it is given more; and where there is no gradient and no batching.
BUDGET, _BUDGET_FOR_SLOW_CALLS = 6000, 2200

#: Importance sampling goes beyond this many evaluations only to settle whether to warn.
_ENOUGH_POINTS = 2048
#: It is given up below this effective size, or this many for each weight.
_LEAST_EFFECTIVE, _LEAST_EFFECTIVE_PER_WEIGHT = 25, 2
#: The chains are first measured after this many transitions, and again whenever that has doubled.
_FIRST_TRANSITIONS = 8
#: An error is known well enough for a warning once its standard error is this share of it.
_PRECISE = 0.15
#: With a larger standard error, in widths, the check has not been able to tell.
_UNINFORMATIVE = 0.08
#: The most weights among which a fit without a mode looks for any, and the most other modes that are sampled.
_MOST_FOR_SEARCH, _MOST_MODES = 30, 4
#: An expansion about the mode that is this far out is taken for a sign of a hierarchy.
_FAR_OUT = 0.3
#: The shares of the mass that other modes may hold, and of a Gaussian under which the density may be zero.
_MOST_ELSEWHERE, _MOST_IMPOSSIBLE = 0.01, 0.005


@np.errstate(all="ignore")
def check_intervals(
    fit: Approximation,
    density: Density,
    gaussians: Sequence[Mode],
    rng: np.random.Generator,
    budget: float = BUDGET,
) -> Approximation:
    """`fit`, with `diagnostics["interval_error"]`, and with a warning if that is beyond the tolerance.

    `density` is the posterior in any coordinates without bounds, with `to_declared` and `from_declared`. `gaussians`
    are in those coordinates, one for each known mode; the first is the one that best describes the posterior. The
    check takes about 500 evaluations if the posterior is close to that Gaussian, and otherwise up to about `budget`.
    """
    if is_network(density):
        return fit.with_checks(density, [], {})
    if every_call_counts(density):
        budget = min(budget, _BUDGET_FOR_SLOW_CALLS)
    limit = density.meter.spent + budget
    enough = density.meter.spent + _ENOUGH_POINTS
    gauge = IntervalGauge(fit, density, gaussians[0])
    doubts: list[Doubt] = []
    figures: dict[str, float] = {}
    found: list[Shifts] = []
    try:
        settled = False
        if len(density.space) <= (policy.MODERATE if density.has_gradient else policy.MANY):
            samples = ever_better(density, gaussians, limit)
            first = next(samples)
            figures["pareto_k"] = fit.diagnostics.get("pareto_k", smoothed_weights(first.gaussian_ratios)[1])
            doubts += because(Cause.UNDEFINED, _about_zero_density(fit, first.gaussian_ratios))
            settled = _by_importance(chain([first], samples), gauge, enough, found)
        if not settled:
            starts = density.from_declared(_starts(fit, rng))
            chains = ShortChains(density, gaussians[0], starts, gauge.values, rng)
            _by_chains(chains, gauge, lambda: density.meter.spent < limit, found)
    except OutOfEvaluations:
        # The fit itself is finished, so the user's limit ends only its check.
        if not found or found[-1].error <= WARNS_FROM:
            cut_short = f"The fit's check of its intervals was cut short. Raise {option('max_evaluations')}."
            doubts.append(Doubt(Cause.UNCHECKED, cut_short))
    if found:
        figures["interval_error"] = found[-1].error
        doubts += _about_shifts(found[-1], gauge)
    # Only a fit that is itself importance-weighted comes with a Pareto k. A high one is then the likely cause.
    if doubts and (k := fit.diagnostics.get("pareto_k", 0)) > PARETO_LIMIT:
        uneven = f"The importance weights cannot be trusted: Pareto k is {k:.2f}, above {PARETO_LIMIT}."
        doubts.insert(0, Doubt(Cause.INACCURATE, uneven))
    return fit.with_checks(density, doubts, figures)


def _is_clear(shifts: Shifts) -> bool:
    """Whether a larger sample would change neither the warning nor much of its figure."""
    if shifts.error > WARNS_FROM:
        return bool(shifts.se[shifts.worst] < _PRECISE * shifts.error)
    return bool((shifts.sizes + 2 * shifts.se).max() < _PLAINLY_OFF)


def _by_importance(samples: Iterable[Controlled], gauge: IntervalGauge, enough: float, found: list[Shifts]) -> bool:
    """Add each sample's shifts to `found`, until they are clear. False if the weights are too uneven to tell.

    Once the density's meter is at `enough`, it goes on only to settle whether to warn.
    """
    for each in samples:
        density = each.weighted.density
        if each.effective_size < max(_LEAST_EFFECTIVE, _LEAST_EFFECTIVE_PER_WEIGHT * len(density.space)):
            return False
        reliable = each.pareto_k <= PARETO_LIMIT
        shifts = gauge.shifts(each.sample(gauge.values), provisional=not reliable)
        found.append(shifts)
        is_off = shifts.error > WARNS_FROM
        # Where a fit is off, the first points, which were drawn about it, may not have reached the posterior's tail.
        if reliable and _is_clear(shifts) and (len(each.weighted) > FIRST_PILOT or not is_off):
            return True
        if density.meter.spent >= enough and (is_off or not reliable):
            return is_off
    return is_off or (reliable and shifts.se.max() < TOLERANCE / 2)


def _starts(fit: Approximation, rng: np.random.Generator) -> Array:
    """Draws of the fit, for the chains. Its heaviest point is among them, since that is where it may lack mass."""
    starts = fit.sample(CHAINS, rng)
    if isinstance(fit, Draws) and fit.weights is not None:
        points, weights = fit.nodes
        starts[0] = points[weights.argmax()]
    return starts


def _by_chains(chains: ShortChains, gauge: IntervalGauge, may_go_on: Callable[[], bool], found: list[Shifts]) -> None:
    """Add the shifts to `found` each time that the chains have doubled in length, and when they must stop."""
    length = _FIRST_TRANSITIONS
    while True:
        while len(chains) < _FIRST_TRANSITIONS or (len(chains) < length and may_go_on()):
            chains.advance()
        found.append(gauge.shifts(chains.sample(), provisional=True))
        if _is_clear(found[-1]) or not may_go_on():
            return
        length *= 2


def _about_zero_density(fit: Approximation, log_ratios: Array) -> list[str]:
    share = float(np.mean(log_ratios == -np.inf))
    if share <= _MOST_IMPOSSIBLE or not isinstance(fit, Gaussian):
        return []
    return [f"The density is zero or undefined under {share:.0%} of the Gaussian. Declare the weights' bounds."]


def _about_shifts(shifts: Shifts, gauge: IntervalGauge) -> list[Doubt]:
    if shifts.error > WARNS_FROM:
        level, column = shifts.worst
        part = (
            "the low end of the 90% interval",
            "the median in the 90% interval",
            "the high end of the 90% interval",
        )[level]
        name = gauge.names[shifts.columns[column]]
        if shifts.provisional:
            found = f"a short run of a sampler already moves {part} of {name} by {shifts.error:.2g}"
        else:
            found = f"{part} of {name} is out by about {shifts.error:.2g}"
        off = f"The intervals are off: {found} of that interval's width, where {TOLERANCE} is tolerated."
        return [Doubt(Cause.INACCURATE, off + _advice())]
    if shifts.se.max() > _UNINFORMATIVE:
        name = gauge.names[shifts.columns[shifts.se.max(0).argmax()]]
        unsettled = f"The interval of {name} could not be checked: a short run of a sampler did not settle it."
        return [Doubt(Cause.UNCHECKED, unsettled + _advice())]
    return []


def _advice() -> str:
    """What to do about a doubt. A comparison gives advice that it has measured."""
    return "" if COMPARING.get() else either(" Check it with compare, or use a sampler.", "")


def check_at_mode(fit: Approximation, density: Density, mode: Mode, rng: np.random.Generator) -> Approximation:
    """`check_intervals` for a fit about one `mode`, after a quick search for mass that lies far from it."""
    if is_network(density):
        many = "A network has many modes, and this fit is at one. Its weights do not follow the posterior's."
        return fit.with_checks(density, [Doubt(Cause.MISSING_MASS, many)], {"mass_elsewhere": np.nan})
    search = ModeSearch(density, rng, [mode]).quick_look()
    elsewhere = float(1 - search.shares[0])
    doubts = [*search.doubts, *_about_other_modes(search)]
    if search.cut_short and not doubts:
        cut_short = f"The look for other modes and far tails ran out of its budget.{_advice()}"
        doubts.append(Doubt(Cause.UNCHECKED, cut_short))
    others = [each for each in search.heavy if each is not mode][:_MOST_MODES]
    fit = fit.with_checks(density, doubts, {"mass_elsewhere": elsewhere})
    # A fit that is known to leave out a mode needs only a rough figure.
    fit = check_intervals(fit, density, [mode, *others], rng, 0 if elsewhere > _MOST_ELSEWHERE else BUDGET)
    if (
        fit.diagnostics.get("interval_error", 0) > _FAR_OUT
        and elsewhere <= _MOST_ELSEWHERE
        and may_be_a_hierarchy(density)
    ):
        far = Doubt(Cause.INACCURATE, f"The posterior is far from Gaussian. {FOR_A_HIERARCHY}")
        return fit.with_checks(density, [far], {})
    return fit


def check_without_a_mode(
    fit: Approximation, density: Density, gaussian: Mode, rng: np.random.Generator, budget: float = BUDGET
) -> Approximation:
    """`check_intervals` for a fit that needed no mode. Among a few weights, it first looks for several all the same."""
    search = _look_about(density, gaussian.w, rng, budget)
    modes = search.heavy[:_MOST_MODES] if search and search.shares[0] < 1 - _MOST_ELSEWHERE else []
    return check_intervals(fit, density, [gaussian, *modes], rng, budget)


def modes_left_out(density: Density, w: Array, draws: Array, rng: np.random.Generator) -> list[Doubt]:
    """A doubt about a fit with its peak at w, if a quick search finds other modes that its `draws` (k, d) neglect."""
    search = _look_about(density, w, rng, 0)
    if not search:
        return []
    nearest = np.argmin([mode.distance(draws) for mode in search.modes], axis=0)
    return _about_other_modes(search) if np.mean(nearest > 0) < (1 - search.shares[0]) / 2 else []


def _look_about(density: Density, w: Array, rng: np.random.Generator, spare: float) -> ModeSearch | None:
    """A quick search from the mode nearest to w, if there is one and the search would leave `spare` evaluations."""
    if len(density.space) > _MOST_FOR_SEARCH or density.declared.concave or is_network(density):
        return None
    allowed = climb_budget(density)
    # With little left of the user's own limit, the look must not be what uses it up.
    if density.meter.left > 6 * allowed + spare:
        with suppress(OutOfEvaluations, NotApplicable), density.meter.allowing(6 * allowed):
            with density.meter.allowing(allowed):
                nearest = local_mode(density, w, rng)
            if nearest.kind == "peak":
                return ModeSearch(density, rng, [nearest]).quick_look()
    return None


def _about_other_modes(search: ModeSearch) -> list[Doubt]:
    """For a fit about the first of the search's modes."""
    elsewhere = 1 - search.shares[0]
    if elsewhere <= _MOST_ELSEWHERE:
        return []
    density = search.density
    other = search.modes[1 + search.shares[1:].argmax()]
    left_out = (
        f"There is another mode at w = {show(density.to_declared(other.w), density.names)}; the modes left out "
        f"hold about {elsewhere:.0%} of the mass.{either(' Use LaplaceMixture or Emcee.', '')}"
    )
    return [Doubt(Cause.MISSING_MASS, left_out)]
