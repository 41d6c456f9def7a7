"""The lecture's fourth shortcut: sample, here with emcee."""

import time
import warnings
from dataclasses import KW_ONLY, dataclass

from bayesapprox.core.density import Density
from bayesapprox.fits.approximation import Approximation, Draws
from bayesapprox.inference.mode_search import ModeSearch
from bayesapprox.inference.sampler import R_HAT_LIMIT
from bayesapprox.methods import evidence
from bayesapprox.methods.base import working
from bayesapprox.numerics.arrays import Seed, generator, whole

_ENSEMBLES = 4
_SLOW = 30  # seconds


@dataclass(frozen=True)
class Emcee:
    """MCMC by four independent emcee ensembles, which tune themselves and stop at `min_ess`.

    `min_ess` is the least bulk and tail effective sample size over the weights. A run that cannot reach it within
    `max_evaluations` (500 · min_ess by default, and at least a million) says how much more it needs in its
    `warnings`, as does one whose ensembles disagree.
    """

    min_ess: int = 4000
    _: KW_ONLY
    max_evaluations: int | None = None
    name = "emcee"

    def __post_init__(self) -> None:
        whole(self.min_ess, "min_ess")
        if self.max_evaluations is not None:
            whole(self.max_evaluations, "max_evaluations")

    def fit(self, posterior: Density, seed: Seed = 0) -> Approximation:
        density, rng = working(posterior).unconstrained(), generator(seed)
        before, budget = density.meter.spent, self.max_evaluations or max(500 * self.min_ess, 10**6)
        self._warn_if_slow(density)
        search = ModeSearch(density, rng).run(patience=6, most=60, budget=budget / 3)
        sampler = search.ensembles(_ENSEMBLES, budget - (density.meter.spent - before))
        found = sampler.sample(self.min_ess)
        spent, doubts = density.meter.spent - before, [*search.modes[0].warnings, *sampler.walkers.target.warnings()]
        if found.ess < self.min_ess:
            doubts.append(
                f"The chain is too short: {found.slowest} has an effective sample size of {found.ess:.0f}, against "
                f"min_ess = {self.min_ess}. That would take about {spent * self.min_ess / max(found.ess, 1):,.0f} "
                f"evaluations or more, where it had {spent:,}. Raise max_evaluations."
            )
        if found.r_hat > R_HAT_LIMIT:
            doubts.append(
                f"The ensembles have not mixed: R-hat across them is {found.r_hat:.3f}, above {R_HAT_LIMIT}. They are "
                "still drifting, or some walkers are stranded in different modes."
            )
        doubts += [search.doubt] if search.doubt else [] if search.saturated else [search.describe()]
        log_evidence = evidence.annealed(density, sampler.proposal, int(rng.integers(2**63)))
        labels = {"method": self.name, "warnings": doubts, "log_evidence": log_evidence}
        return Draws.sampled(density, found, {"evaluations": spent}, **labels)

    def _warn_if_slow(self, density: Density) -> None:
        """Time one evaluation. The clock decides only this message, never the result."""
        if density.batched:
            return
        each, least = float("inf"), 4 * self.min_ess + 4000
        for _ in range(3):
            start = time.perf_counter()
            density.metered().values(density.space.init[None])
            each = min(each, time.perf_counter() - start)
            if each * least < _SLOW:
                return
        warnings.warn(
            f"One evaluation of this density takes {each * 1000:.3g} ms, so sampling will take about "
            f"{each * least / 60:.2g} minutes if the posterior is nearly Gaussian, and ten or more times that if not. "
            "Lower min_ess, or try Laplace first.",
            stacklevel=3,
        )


METHODS = [Emcee()]
