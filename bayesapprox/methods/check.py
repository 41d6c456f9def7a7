"""A fit's own check: how far its intervals are out, in the unit of a verdict on "intervals".

The fit's medians and 90% ends are set against those of a small sample of the posterior. That sample is weighted points
where importance sampling works, and short chains where it does not. It grows only until the answer is clear. A check
can show that a fit is off, but only a comparison can show that it is ok.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable, OutOfEvaluations
from bayesapprox.core.mode import Mode
from bayesapprox.core.wording import COMPARING, either
from bayesapprox.fits.approximation import Approximation, Gaussian
from bayesapprox.fits.quantities import Quantities
from bayesapprox.inference.check.chains import CHAINS, ShortChains
from bayesapprox.inference.check.importance import ImportanceSampler, smoothed_weights
from bayesapprox.inference.check.sample import Sample
from bayesapprox.inference.optimise.mode import FOR_A_HIERARCHY, local_mode, may_be_a_hierarchy
from bayesapprox.inference.probes.search import ModeSearch, climb_budget
from bayesapprox.inference.probes.survey import is_network
from bayesapprox.numerics import draws
from bayesapprox.numerics.arrays import Array, show
from bayesapprox.numerics.diagnostics import PARETO_LIMIT
from bayesapprox.posteriors.posterior import Posterior

#: The tolerance of a verdict on intervals; the error from which a fit warns; and one that it must not miss.
TOLERANCE = 0.05
WARNS_FROM = 0.06
_PLAINLY_OFF = 2 * TOLERANCE
#: The evaluations that a check may take, unless it is given more.
BUDGET = 6000

_LEVELS = np.array([0.05, 0.5, 0.95])
#: A quantile's change with its level, in units of the distance from the median to the nearer end, for a Gaussian.
_SLOPES = np.sqrt(2 * np.pi) * np.exp(ndtri(_LEVELS) ** 2 / 2) / ndtri(_LEVELS[-1])
#: The chance that noise alone makes some quantile of some quantity seem shifted.
_FALSE_ALARM = 0.1
#: Importance sampling goes beyond this many points only to settle whether to warn.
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


@dataclass(frozen=True, eq=False)
class Shifts:
    """How far the `own` quantiles (3, m) of a fit lie from the posterior's.

    `sizes` and their standard errors `se` (3, m) are in widths of the posterior's interval. `columns` (m,) are the
    places of the quantities. If the sample may not have reached the posterior, the sizes are `provisional`,
    and usually too small.
    """

    own: Array
    sizes: Array
    se: Array
    columns: Array
    provisional: bool

    @cached_property
    def _beyond_noise(self) -> Array:
        """The sizes, less what the largest of so many would be by chance."""
        noise = -ndtri(_FALSE_ALARM / 2 / self.se.size) * self.se
        return np.sqrt(np.clip(self.sizes**2 - noise**2, 0, None))

    @cached_property
    def worst(self) -> tuple[int, int]:
        """The place of the largest shift that is not noise."""
        level, column = np.unravel_index(self._beyond_noise.argmax(), self.sizes.shape)
        return int(level), int(column)

    @property
    def error(self) -> float:
        return float(self._beyond_noise[self.worst])

    @property
    def is_clear(self) -> bool:
        """Whether more points would change neither the warning nor much of its figure."""
        if self.error > WARNS_FROM:
            return bool(self.se[self.worst] < _PRECISE * self.error)
        return bool((self.sizes + 2 * self.se).max() < _PLAINLY_OFF)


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
    judged = _Judged(fit, density, gaussians)
    limit = density.meter.spent + budget
    warnings: list[str] = []
    figures: dict[str, float] = {}
    shifts = None
    if len(density.space) <= (policy.MODERATE if density.has_gradient else policy.MANY):
        sampler = ImportanceSampler(density, gaussians)
        figures["pareto_k"] = fit.diagnostics.get("pareto_k", smoothed_weights(sampler.gaussian_ratios)[1])
        impossible = float(np.mean(sampler.gaussian_ratios == -np.inf))
        if impossible > _MOST_IMPOSSIBLE and isinstance(fit, Gaussian):
            warnings.append(
                f"The density is zero or undefined under {impossible:.0%} of the Gaussian. Declare the weights' bounds."
            )
        shifts = _by_importance(sampler, judged, budget)
    if shifts is None:
        starts = density.from_declared(fit.sample(CHAINS, rng))
        chains = ShortChains(density, gaussians[0], starts, judged.values, rng)
        for shifts in _by_chains(chains, judged, lambda: density.meter.spent < limit):
            if shifts.is_clear:
                break
    assert shifts is not None
    figures["interval_error"] = shifts.error
    return fit.with_checks(density, warnings + _sentences(shifts, judged), figures)


def _by_importance(sampler: ImportanceSampler, judged: "_Judged", budget: float) -> Shifts | None:
    """None if the weights are too uneven to tell."""
    least = max(_LEAST_EFFECTIVE, _LEAST_EFFECTIVE_PER_WEIGHT * len(judged.density.space))
    first = len(sampler)
    while sampler.effective_size >= least:
        reliable = sampler.pareto_k <= PARETO_LIMIT
        shifts = judged.shifts(sampler.sample(judged.values), provisional=not reliable)
        # Where a fit is off, points that were drawn about it may not have reached the posterior's tail.
        if reliable and shifts.is_clear and (len(sampler) > first or shifts.error <= WARNS_FROM):
            return shifts
        if len(sampler) >= _ENOUGH_POINTS:
            if shifts.error > WARNS_FROM:
                return shifts
            if not reliable:
                return None
            if 2 * len(sampler) > budget:
                return shifts if shifts.se.max() < TOLERANCE / 2 else None
        sampler.extend()
    return None


def _by_chains(chains: ShortChains, judged: "_Judged", may_go_on: Callable[[], bool]) -> Iterator[Shifts]:
    """The shifts each time that the chains have doubled in length, and when they must stop."""
    length = _FIRST_TRANSITIONS
    while True:
        while len(chains) < _FIRST_TRANSITIONS or (len(chains) < length and may_go_on()):
            chains.advance()
        yield judged.shifts(chains.sample(), provisional=True)
        if not may_go_on():
            return
        length *= 2


class _Judged:
    """The quantities that a verdict would judge: the weights, or what a table's user knows them as."""

    def __init__(self, fit: Approximation, density: Density, gaussians: Sequence[Mode]) -> None:
        self.density = density
        self._quantities = _unless_weights(fit.posterior, density.to_declared(gaussians[0].w[None] + 1))
        self.names = self._quantities.names if self._quantities else fit.posterior.names
        self._own = self._quantiles(fit)
        control = gaussians[0]
        if isinstance(fit, Gaussian) and fit.curvature is control.curvature:
            self._control = self._own
        else:
            self._control = self._quantiles(Gaussian(density, control.w, control.curvature, method="control"))

    def values(self, points: Array) -> Array:
        """At points (k, d) in the density's coordinates: (k, m)."""
        return self._of_weights(self.density.to_declared(points))

    def _of_weights(self, W: Array) -> Array:
        return np.clip(self._quantities(W) if self._quantities else W, -1e300, 1e300)

    def _quantiles(self, fit: Approximation) -> Array:
        if self._quantities is None:
            return fit.quantiles(_LEVELS)
        points, weights = fit.nodes
        return draws.quantiles(self._of_weights(points), weights, _LEVELS)

    def shifts(self, sample: Sample, provisional: bool) -> Shifts:
        own = self._own[:, sample.columns]
        plain, plain_terms = _quantiles_with_terms(sample.values, sample.weights, sample.units)
        control, control_terms = _quantiles_with_terms(sample.control_values, sample.control_weights, sample.units)
        # The control's known error is taken off wherever that leaves less noise.
        plain_se = np.linalg.norm(plain_terms, axis=0)
        controlled_se = np.linalg.norm(plain_terms - control_terms, axis=0)
        controlled = controlled_se < plain_se
        estimate = np.where(controlled, plain - (control - self._control[:, sample.columns]), plain)
        se = np.where(controlled, controlled_se, plain_se)

        width = estimate[2] - estimate[0]
        if provisional:
            # A sample that has not yet spread out would make every shift look larger than it is.
            width = np.maximum(width, own[2] - own[0])
        varies = width > 1e-12 * np.abs(estimate[1])
        sizes = np.nan_to_num(np.where(varies, np.abs(estimate - own) / width, 0), posinf=0)
        se = np.nan_to_num(np.where(varies, se / width, 0), posinf=0)
        return Shifts(own, sizes, se, sample.columns, provisional)


def _unless_weights(posterior: Density, W: Array) -> Quantities | None:
    """The main variables of a built-in model, unless at the point W (1, d) they are just its weights."""
    if not isinstance(posterior, Posterior):
        return None
    values = np.concatenate([each.ravel() for each in posterior.main_variables(W).values()])
    return None if np.array_equal(values, W[0]) else Quantities(posterior)


def _quantiles_with_terms(values: Array, weights: Array, units: int) -> tuple[Array, Array]:
    """The quantiles (3, m), and each independent unit's contribution to their errors, (units, 3, m)."""
    low, median, high = found = draws.quantiles(values, weights, _LEVELS)
    slopes = _SLOPES[:, None] * np.array([median - low, (high - low) / 2, high - median])
    terms = weights[:, None, None] * (_LEVELS[:, None] - (values[:, None] <= found))
    return found, slopes * terms.reshape(-1, units, *found.shape).sum(0)


def _sentences(shifts: Shifts, judged: _Judged) -> list[str]:
    if shifts.error > WARNS_FROM:
        level, column = shifts.worst
        part = (
            "the low end of the 90% interval",
            "the median in the 90% interval",
            "the high end of the 90% interval",
        )[level]
        name = judged.names[shifts.columns[column]]
        if shifts.provisional:
            found = f"a short run of a sampler already moves {part} of {name} by {shifts.error:.2g}"
        else:
            found = f"{part} of {name} is out by about {shifts.error:.2g}"
        return [f"The intervals are off: {found} of that interval's width, where {TOLERANCE} is tolerated.{advice()}"]
    if shifts.se.max() > _UNINFORMATIVE:
        name = judged.names[shifts.columns[shifts.se.max(0).argmax()]]
        return [f"The interval of {name} could not be checked: a short run of a sampler did not settle it.{advice()}"]
    return []


def advice() -> str:
    """What to do about a doubt. A comparison gives advice that it has measured."""
    return "" if COMPARING.get() else either(" Check it with compare, or use a sampler.", "")


def check_at_mode(
    fit: Approximation, density: Density, mode: Mode, rng: np.random.Generator, budget: float = BUDGET
) -> Approximation:
    """`check_intervals` for a fit about one `mode`, after a quick search for mass that lies far from it."""
    if is_network(density):
        many = "A network has many modes, and this fit is at one. Its weights do not follow the posterior's."
        return fit.with_checks(density, [many], {"mass_elsewhere": np.nan})
    search = ModeSearch(density, rng, [mode]).quick_look()
    elsewhere = float(1 - search.shares[0])
    warnings = [doubt.message for doubt in search.doubts]
    if elsewhere > _MOST_ELSEWHERE:
        other = search.modes[1 + search.shares[1:].argmax()]
        warnings.append(
            f"There is another mode at w = {show(density.to_declared(other.w), density.names)}; the modes left out "
            f"hold about {elsewhere:.0%} of the mass.{either(' Use LaplaceMixture or Emcee.', '')}"
        )
    elif search.cut_short and not warnings:
        warnings.append(f"The look for other modes and far tails ran out of its budget.{advice()}")
    others = [each for each in search.heavy if each is not mode][:_MOST_MODES]
    fit = fit.with_checks(density, warnings, {"mass_elsewhere": elsewhere})
    fit = check_intervals(fit, density, [mode, *others], rng, budget)
    if fit.diagnostics["interval_error"] > _FAR_OUT and elsewhere <= _MOST_ELSEWHERE and may_be_a_hierarchy(density):
        return fit.with_checks(density, [f"The posterior is far from Gaussian. {FOR_A_HIERARCHY}"], {})
    return fit


def check_without_a_mode(
    fit: Approximation, density: Density, gaussian: Mode, rng: np.random.Generator, budget: float = BUDGET
) -> Approximation:
    """`check_intervals` for a fit that needed no mode. Among a few weights, it first looks for several all the same."""
    modes: list[Mode] = []
    if len(density.space) <= _MOST_FOR_SEARCH and not (density.declared.concave or is_network(density)):
        allowed = climb_budget(density)
        # With little left of the user's own limit, the look must not be what uses it up.
        if density.meter.left > 6 * allowed + budget:
            with suppress(OutOfEvaluations, NotApplicable), density.meter.allowing(6 * allowed):
                with density.meter.allowing(allowed):
                    nearest = local_mode(density, gaussian.w, rng)
                if nearest.kind == "peak":
                    search = ModeSearch(density, rng, [nearest]).quick_look()
                    modes = search.heavy[:_MOST_MODES] if search.shares[0] < 1 - _MOST_ELSEWHERE else []
    return check_intervals(fit, density, [gaussian, *modes], rng, budget)
