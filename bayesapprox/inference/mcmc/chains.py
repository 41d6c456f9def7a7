"""What every sampler is: it takes a density and starting points, needs no mode, and returns chains."""

from dataclasses import dataclass
from typing import Protocol

from bayesapprox.core.wording import option
from bayesapprox.numerics.arrays import Array

#: Above this R-hat, a method's chains have not mixed (Vehtari et al. 2021).
R_HAT_LIMIT = 1.01


@dataclass(frozen=True, eq=False)
class Chains:
    """Independent chains, in the coordinates of the density that was sampled."""

    draws: Array  # (chains, k, d)
    ess: float  # the least bulk or tail effective sample size over the weights
    r_hat: float  # the largest over the weights and the log density
    density_r_hat: float  # that of the log density alone, which relabelling does not change
    slowest: str  # the weight with the least ESS
    description: str  # what a chain is, for ArviZ
    warnings: tuple[str, ...] = ()  # the sampler's own reasons for doubt, such as divergences

    def doubts(self, min_ess: int, spent: int) -> list[str]:
        """Every reason to distrust a run that was asked for `min_ess`, and has `spent` so many evaluations."""
        short = (
            f"The chain is too short: {self.slowest} has an effective sample size of {self.ess:.0f}, against "
            f"min_ess = {min_ess}. That would take about {spent * min_ess / max(self.ess, 1):,.0f} evaluations or "
            f"more, where it had {spent:,}. Raise {option('max_evaluations')}."
        )
        apart = (
            f"The chains have not mixed: R-hat across them is {self.r_hat:.3f}, above {R_HAT_LIMIT}. They are still "
            "drifting, or some are stranded in different modes."
        )
        return [*self.warnings, *[short] * (self.ess < min_ess), *[apart] * (self.r_hat > R_HAT_LIMIT)]


class Sampler(Protocol):
    """It is built from a density without constraints, its starting points, a random generator and a budget."""

    def sample(self, min_ess: float) -> Chains:
        """Run on until every weight has `min_ess`, or that is out of the budget's reach. It may be called again."""
