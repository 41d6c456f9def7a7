"""What a run of any kernel gives, and how well it has mixed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.diagnostics import mixing

_EXAMINED = 32  # series for each sign of slowness, where there are too many to rank-normalise them all


@dataclass(frozen=True)
class Mixing:
    """The least bulk or tail effective sample size over some series, the one that has it, and the largest R-hat."""

    ess: float
    r_hat: float
    slowest: str

    @classmethod
    def of(cls, chain: Array, names: Sequence[str], replicates: int) -> "Mixing":
        """From `chain` (steps, walkers, series), whose walkers make up so many independent `replicates`."""
        chosen = _suspects(chain, replicates) if len(names) > 3 * _EXAMINED else np.arange(len(names))
        ess, r_hat = mixing(chain[..., chosen].transpose(2, 0, 1), replicates)
        return cls(float(ess.min()), float(r_hat.max()), names[chosen[ess.argmin()]])

    def shortfall(self, min_ess: float, most_r_hat: float) -> float:
        """How many times as long the run needs to be."""
        return max(min_ess / max(self.ess, 1), min((self.r_hat - 1) / (most_r_hat - 1), 100))


@dataclass(frozen=True, eq=False)
class Chains:
    """Independent chains, in the coordinates of the density that was sampled.

    The R-hats of the `weights` and of what is `judged` include that of the log density, which no relabelling changes.
    """

    draws: Array  # (chains, k, d)
    weights: Mixing
    judged: Mixing
    density_r_hat: float
    description: str  # what a chain is, for ArviZ
    statistics: dict[str, Array]  # of each draw, (chains, k), by the names in ArviZ's sample_stats

    @property
    def ess(self) -> float:
        return self.weights.ess

    @property
    def r_hat(self) -> float:
        return self.weights.r_hat


@np.errstate(all="ignore")
def _suspects(chain: Array, replicates: int) -> Array:
    """The series whose values or squares move least in a step, and those whose replicates differ most."""
    z = chain - chain.mean((0, 1))
    z /= z.std((0, 1))
    apart = z.reshape(len(z), replicates, -1, z.shape[2]).mean((0, 2)).var(0)
    signs = [apart, (z[1:] * z[:-1]).mean((0, 1)), np.square(z[1:] * z[:-1]).mean((0, 1))]
    return np.unique(np.argsort(-np.nan_to_num(signs, nan=np.inf))[:, :_EXAMINED])
