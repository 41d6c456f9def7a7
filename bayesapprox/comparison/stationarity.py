"""Whether some draws could have come from a density, asked of the density alone.

A Metropolis step leaves the true distribution as it is. So if the draws are right, the change that one step is expected
to make in any function of them averages to zero. Where there is a gradient and no wall, the limit of a short step,
Stein's identity, says the same with less noise.
"""

import numpy as np

from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.draws import DENSE_LIMIT
from bayesapprox.posteriors.free_draws import free_draws


@np.errstate(all="ignore")
def contradiction(density: Density, W: Array, effective: float, rng: np.random.Generator) -> str | None:
    """How draws W (k, d) in the declared coordinates, worth `effective` independent ones, contradict the density."""
    free = density.declared.metered().unconstrained()
    U = free_draws(free, W, rng)
    U = U[np.isfinite(U).all(1)]
    heights, d = free.values(U) if len(U) else np.empty(0), U.shape[1]
    if (heights > -np.inf).sum() < 0.99 * len(W):
        return "the density is zero at some of its draws"
    U, heights = U[heights > -np.inf], heights[heights > -np.inf]
    sd = U.std(0)
    z = (U - U.mean(0)) / sd
    step = rng.standard_normal(U.shape) * 1.5 / np.sqrt(d)
    if d <= min(DENSE_LIMIT, len(U) / 10):
        values, vectors = np.linalg.eigh(z.T @ z / len(z))
        step = step * np.sqrt(values.clip(0)) @ vectors.T
    rises = np.array([free.values(U + sign * step * sd) - heights for sign in (1, -1)])
    if free.has_gradient and np.isfinite(rises).all():
        slopes = free.gradients(U) * sd
        means, spreads = slopes, 1 + z * slopes
    else:
        forth, back = np.exp(np.minimum(rises, 0))[..., None]
        means, spreads = (forth - back) * step, (forth - back) * 2 * z * step + (forth + back) * step**2
    level = (np.exp(np.minimum(rises, 0)) * np.maximum(rises, -1e3)).sum(0)
    changes = np.c_[means, spreads, level]
    scores = np.nan_to_num(changes.mean(0) / changes.std(0)) * np.sqrt(min(effective, len(U)))
    if abs(scores[worst := int(np.abs(scores).argmax())]) < policy.CONTRADICTION_ERRORS:
        return None
    if worst == 2 * d:
        return f"its draws lie too {'low' if scores[worst] > 0 else 'high'} on the density"
    name = free.names[worst % d]
    return f"its draws of {name} are {'shifted' if worst < d else 'too narrow' if scores[worst] > 0 else 'too wide'}"
