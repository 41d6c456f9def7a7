"""Filling the gaps of a proposal, after incremental mixture importance sampling (Raftery and Bao 2010).

A proposal fitted to the walkers has no reason to go where they have not been, such as the tips of a curved ridge. They
then never go there, and no diagnostic of the chains shows it.
"""

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.inference.probes.profile import derivatives_along
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.mixture import StudentMixture
from bayesapprox.numerics.spectrum import gaussian_log_volume

MOST_WEIGHTS = 12  # among more, a few components fill nothing
_MOST_ADDED = 32
_GAP = 4.0  # the ratio of density to proposal, over its median, at which walkers begin to stick
_SLIGHT = 0.003  # a gap's share of the mass times that ratio, below which it changes no estimate
#: So many of the points with the highest ratios are followed outwards, to these multiples of their distance.
_FOLLOWED, _FURTHER = 16, (1.4, 2.0)


@np.errstate(all="ignore")
def filled(
    density: Density, proposal: StudentMixture, visited: Array, rng: np.random.Generator, draws_afresh: bool = True
) -> StudentMixture:
    """`proposal`, with a component wherever it falls far short. `visited` (k, d + 1) has the log density last.

    The first gaps are sought beyond the points at which it falls shortest, and if it `draws_afresh`, at its own draws.
    Draws from each new component show the next gap, so that the components walk out along a ridge.
    """
    points = visited[:, :-1]
    heights = visited[:, -1]
    count = 256 if density.batched else 48
    proposed = proposal.log_prob(points)
    log_z = np.median(heights - proposed)
    fresh = _further_out(proposal, points[np.argsort(proposed - heights)[:_FOLLOWED]])
    if draws_afresh:
        fresh = np.vstack([fresh, proposal.sample(4 * count, rng)])
    log_volume = proposal.local_curvature.log_volume()
    for _ in range(_MOST_ADDED):
        points, heights = np.vstack([points, fresh]), np.append(heights, density.values(fresh))
        proposed = np.append(proposed, proposal.log_prob(fresh))
        ratios = heights - log_z - proposed
        harm = np.where(ratios > np.log(_GAP), ratios.clip(max=10) + heights - log_z + log_volume, -np.inf)
        if not harm[worst := harm.argmax()] > np.log(_SLIGHT):
            break
        w, height = points[worst], heights[worst]
        root = _local_root(density, w, height, proposal.roots[proposal.by_component(w[None]).argmax()])
        share = float(np.exp(height - log_z + gaussian_log_volume(root)).clip(1e-3, 0.1))
        added = StudentMixture(np.ones(1), w[None], root[None])
        proposal, fresh = proposal.blended(added, share), w + 1.5 * (added.sample(count, rng) - w)
        proposed = np.logaddexp(proposed + np.log1p(-share), added.log_prob(points) + np.log(share))
        heights[worst] = -np.inf  # it has had its turn
    return proposal


def _further_out(proposal: StudentMixture, points: Array) -> Array:
    """Each of the points (k, d), moved away from the centre of its own component by each of `_FURTHER`."""
    centres = proposal.means[proposal.by_component(points).argmax(0)]
    return np.concatenate([centres + factor * (points - centres) for factor in _FURTHER])


def _local_root(density: Density, w: Array, height: float, root: Array) -> Array:
    """From the curvature at w, but not much wider than `root`: along a ridge there may be none."""
    A = derivatives_along(density, w, height, root)[1]
    if not np.isfinite(A).all():
        return root / 2
    values, vectors = np.linalg.eigh(A)
    return root @ vectors / np.sqrt(np.abs(values).clip(0.4, 1e4))
