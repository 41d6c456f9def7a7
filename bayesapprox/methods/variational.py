"""Gaussian variational inference."""

import contextlib
from dataclasses import KW_ONLY, dataclass

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.doubts import Cause, Doubt
from bayesapprox.core.errors import NoMode, NotApplicable, NotConverged
from bayesapprox.core.mode import Mode
from bayesapprox.core.waiting import announced
from bayesapprox.core.wording import COMPARING
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.gaussian import Gaussian
from bayesapprox.inference.optimise import elbo
from bayesapprox.inference.optimise.mode import find_mode
from bayesapprox.methods import check, evidence
from bayesapprox.methods.base import working
from bayesapprox.numerics.arrays import Seed, generator, one_of, whole
from bayesapprox.numerics.curvature import LowRank
from bayesapprox.numerics.draws import latin_nodes

#: Beyond these a fit takes millions of evaluations: a full covariance has d²/2 entries to learn from 8d nodes, and
#: without a gradient each node costs 2d.
MOST_FOR_FULL, _MOST_WITHOUT_GRADIENT = 256, 128
#: The gradient of the bound, in the fit's own sds, above which it has not converged.
UNFINISHED = 0.05
#: An sd under this share of the true one fails the default tolerances by itself.
_NARROW = 0.85
#: A ridge this many times as long as it is wide may be endless.
_FLAT = 1e3
#: About as many gradients as a fit of a few weights takes.
_USUAL_COST = 3000


@dataclass(frozen=True)
class Variational:
    """The Gaussian q that minimises KL(q ‖ posterior), in coordinates without bounds. It needs no mode.

    Its `covariance` is "full", "mean-field" (diagonal), or "low-rank": a diagonal plus a matrix of rank `rank`. The
    last two serve thousands of weights. `log_evidence` is the evidence lower bound.

    The fit warns if it has not converged, if correlations that it cannot hold leave an sd under 0.85 of the true one,
    or if its intervals are out. Its `diagnostics` include `elbo_gradient`, `sd_ratio` and `interval_error`.
    """

    covariance: str = "full"
    _: KW_ONLY
    rank: int = 4

    def __post_init__(self) -> None:
        one_of(self.covariance, ("full", "mean-field", "low-rank"), "covariance")
        whole(self.rank, "rank")

    @property
    def name(self) -> str:
        return f"{self.covariance}-vi"

    @np.errstate(all="ignore")
    def fit(self, posterior: Density, seed: Seed = 0) -> Approximation:
        density = working(posterior).unconstrained()
        rng = generator(seed)
        d = len(density.space)
        if self.covariance == "full" and d > MOST_FOR_FULL:
            raise NotApplicable(f"A full covariance of {d:,} weights would take too long to fit. Use low-rank-vi.")
        if not density.has_gradient and d > _MOST_WITHOUT_GRADIENT:
            raise NotApplicable(f"Without an exact gradient, a variational fit of {d:,} weights would take too long.")
        cost = (_USUAL_COST + 30 * d) * (1 if density.has_gradient else 2 * d + 1)
        with announced(density, cost, "the variational fit", "Laplace takes far fewer evaluations."):
            spent = density.meter.spent
            rough = elbo.approach(density, rng)
            found = elbo.refine(density, rough, factors(self, d), rng)
            flat = rough.metric is None or (rough.metric.sd() > _FLAT * rough.solution.curvature.sd()).any()
            if flat or not found.gradient < UNFINISHED:
                _refuse_if_improper(density, rng, cost)
            _refuse_if_walled_in(density, found, rng)
            fit = self._gaussian(density, found, rough)
            return _checked(fit, density, found, rough, rng, spent=density.meter.spent - spent)

    def _gaussian(self, density: Density, found: elbo.Solution, rough: elbo.Rough) -> Gaussian:
        doubts = []
        if not found.gradient < UNFINISHED:
            unfinished = f"The variational fit has not converged: the gradient is still {found.gradient:.2g}."
            doubts.append(Doubt(Cause.OPTIMUM, unfinished))
        weight, ratio = _narrowest(found, rough)
        if ratio < _NARROW:
            wider = "full-vi" if len(found.centre) <= MOST_FOR_FULL else "low-rank-vi, or a higher rank"
            advice = "" if COMPARING.get() else f" Use {wider}."
            narrow = (
                f"The weights are correlated in a way that this fit cannot hold: its sd of {density.names[weight]} is "
                f"about {ratio:.2g} of the posterior's.{advice}"
            )
            doubts.append(Doubt(Cause.INACCURATE, narrow))
        place = Mode(found.centre, density.values(found.centre[None])[0], found.curvature, "slice")
        return Gaussian(
            density,
            found.centre,
            found.curvature,
            method=self.name,
            doubts=doubts,
            diagnostics={"elbo_gradient": found.gradient, "sd_ratio": ratio},
            log_evidence=evidence.known(density, found.elbo, place),
        )


def factors(method: Variational, d: int) -> int | None:
    """The rank of what its covariance has beyond a diagonal; None if it is full."""
    return {"full": None, "mean-field": 0, "low-rank": min(int(method.rank), d)}[method.covariance]


def _refuse_if_improper(density: Density, rng: np.random.Generator, evaluations: int) -> None:
    """A fit that runs away, or is flat in some direction, may have no optimum. The search for a mode can tell."""
    with contextlib.suppress(NoMode, NotConverged), density.meter.allowing(evaluations):
        find_mode(density, rng)


def _refuse_if_walled_in(density: Density, found: elbo.Solution, rng: np.random.Generator) -> None:
    """A fit that has not converged may have met a place where the density is zero."""
    if found.gradient < UNFINISHED:
        return
    points = found.centre + found.curvature.draw(latin_nodes(len(found.centre), 512, rng))
    impossible = (density.values(points) == -np.inf).any()
    if found.elbo == -np.inf and not impossible:
        raise NotConverged("The variational fit could not start: the gradient is not finite near the starting weights.")
    if impossible and _is_walled_in(density, found, rng):
        raise NotApplicable("The density is zero under part of the Gaussian, so the KL is infinite. Declare bounds.")


def _checked(
    fit: Gaussian, density: Density, found: elbo.Solution, rough: elbo.Rough, rng: np.random.Generator, spent: int
) -> Approximation:
    """The fit after its own check, which may cost half of the evaluations that were `spent` on it."""
    # The averaged Hessian has the correlations that a diagonal or a low rank leaves out.
    curvature = rough.metric if rough.metric and isinstance(found.curvature, LowRank) else found.curvature
    gaussian = Mode(found.centre, density.values(found.centre[None])[0], curvature, "slice")
    return check.check_without_a_mode(fit, density, gaussian, rng, max(check.BUDGET, spent / 2))


def _is_walled_in(density: Density, found: elbo.Solution, rng: np.random.Generator) -> bool:
    """Whether the density drops to zero while it is still high, as at a bound. An overflow lies far below the peak."""
    offsets = found.curvature.draw(latin_nodes(len(found.centre), 512, rng))
    ends = offsets[density.values(found.centre + 1.5 * offsets) == -np.inf][:8]
    if not len(ends):
        return False
    typical = np.median(density.values(found.centre + offsets[:32]))
    lines = np.array([density.values(found.centre + share * ends) for share in np.linspace(0, 1.5, 31)])
    return bool(np.where(lines > -np.inf, lines, np.inf).min(0).max() > typical - 50)


def _narrowest(found: elbo.Solution, rough: elbo.Rough) -> tuple[int, float]:
    """The weight whose sd falls the furthest short of the posterior's, and their ratio.

    The inverse of the averaged Hessian is the linear-response covariance (Giordano, Broderick and Jordan 2018).
    """
    if rough.metric is None or not isinstance(found.curvature, LowRank):
        return 0, 1.0
    sd = rough.metric.sd()
    ratios = found.curvature.sd() / sd
    weight = int(ratios.argmin())
    # A Hessian does not see kinks, so move that weight by an sd, with the others following and then alone. The
    # first should lower a Gaussian by ½ on each side, and the second by more only if the weights are correlated.
    axis = 1.0 * (np.arange(len(sd)) == weight)
    steps = np.array([rough.metric.solve(axis) / sd[weight], axis * sd[weight]])
    heights = rough.smoothed.values(found.centre + np.vstack([0 * axis, steps, -steps]))
    together, alone = 2 * heights[0] - heights[1:3] - heights[3:]
    ratio = np.fmax(ratios[weight] * np.sqrt(max(together, 1)), np.sqrt(together / alone))
    return weight, float(np.fmin(ratio, 1))


METHODS = [Variational("mean-field"), Variational("low-rank"), Variational("full")]
