"""What a run of the ensembles is worth, and how much longer it must be."""

from collections.abc import Sequence

import numpy as np

from bayesapprox.inference.mcmc.chains import R_HAT_LIMIT, Chains
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.diagnostics import mixing

_DESCRIPTION = "independent emcee ensembles, each listed walker after walker"


def diagnosed(chain: Array, ensembles: int, names: Sequence[str]) -> Chains:
    """From `chain` (steps, walkers, d + 1), which is thinned only where that loses next to nothing."""
    ess, r_hat = mixing(chain.transpose(2, 0, 1), ensembles)
    least, level = float(ess[:-1].min()), 1.0 if np.ptp(chain[..., -1]) == 0 else float(r_hat[-1])
    stride = max(1, int(len(chain) * chain.shape[1] / (2 * max(least, 4000))))
    draws = chain[::-stride, :, :-1][::-1].swapaxes(0, 1).reshape(ensembles, -1, len(names))
    return Chains(draws, least, max(float(r_hat[:-1].max()), level), level, names[int(ess[:-1].argmin())], _DESCRIPTION)


def shortfall(found: Chains, min_ess: float) -> float:
    """How many times as long the run needs to be."""
    return max(min_ess / max(found.ess, 1), min((found.r_hat - 1) / (R_HAT_LIMIT - 1), 100))
