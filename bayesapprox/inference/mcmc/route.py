"""From a search to the starts of chains, and from chains to their doubts, for the samplers and the reference."""

from dataclasses import replace

import numpy as np

from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.doubts import Cause, Doubt
from bayesapprox.core.mode import Mode
from bayesapprox.core.undefined import nearest_undefined
from bayesapprox.inference.mcmc.chains import Chains
from bayesapprox.inference.mcmc.nuts.kernel import Nuts
from bayesapprox.inference.mcmc.sampler import Judged, Sampler
from bayesapprox.inference.probes.search import ModeSearch
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import LowRank


def nuts(search: ModeSearch, budget: float, judged: Judged | None = None, timed: bool = False) -> Nuts:
    """Chains that begin at the modes found. Unless those stand for all the mass, half begin at dispersed points."""
    density, complete = search.density, search.saturated and not search.no_mode and _is_near_the_mass(search)
    modes = (search.heavy or [search.heaviest]) if complete else sorted(search.modes, key=lambda mode: -mode.log_mass)
    count = policy.REPLICATES if complete else policy.REPLICATES // 2
    # With no mode to go by, a chain that starts in a fit and stays apart shows mass that the others missed.
    met = [points[density.values(points).argmax()] for points in search.met if len(points)]
    chosen = _most_unlike(modes, count, density, judged)
    chosen, met = (chosen * count)[:count] if complete else chosen, met[: count - len(chosen)]
    with density.meter.allowing(budget):
        return Nuts(density, search.rng, chosen, met + search.fresh_starts, timed)


def _is_near_the_mass(search: ModeSearch) -> bool:
    """Whether the density falls about the heaviest mode as its Gaussian does, roughly. A hierarchy's often does not."""
    if (d := len(search.density.space)) <= policy.MODERATE:  # chains then soon leave a mode that is not
        return True
    mode, z = search.heaviest, search.rng.standard_normal((policy.REPLICATES, d))
    falls = mode.height - search.density.values(mode.w + mode.curvature.draw(z))
    return bool(np.median(np.abs(falls - np.square(z).sum(1) / 2)) < d / 4)


def _most_unlike(modes: list[Mode], count: int, density: Density, judged: Judged | None) -> list[Mode]:
    """The first of them, and then each time the one that differs most from those taken, in what is judged."""
    if len(modes) <= count:
        return modes
    values = _at(modes, density, judged)
    values /= values.std(0) + 1e-4 * np.abs(values).mean(0) + 1e-300
    taken = [0]
    while len(taken) < count:
        taken.append(int(np.abs(values[:, None] - values[taken]).max(2).min(1).argmax()))
    return [modes[k] for k in taken]


def _at(modes: list[Mode], density: Density, judged: Judged | None) -> Array:
    points = np.array([mode.w for mode in modes])
    return judged.series(density.to_declared(points)) if judged else points


def doubts(search: ModeSearch, sampler: Sampler, chains: Chains) -> list[Doubt]:
    """Every reason to distrust the chains, apart from their mixing."""
    density, points = search.density, chains.draws.reshape(-1, chains.draws.shape[2])
    if search.no_mode and not search.fresh_starts:
        (level,) = density.values(points[-1:])
        search.look_at_tails(Mode(points[-1], level, LowRank.diagonal(points.std(0) + 1e-100), "slice"), False)
    found, some = search.doubts, density.to_declared(points[:: -(-len(points) // 500)])
    if not search.saturated and not search.unresolved and _modes_agree(search, sampler, some):
        found[-1] = replace(found[-1], weights_only=True)
    undefined = nearest_undefined(density, density.findings.undefined, some, np.full(len(some), 1 / len(some)))
    cut = [Doubt(Cause.UNDEFINED, undefined.message)] if undefined and undefined.cuts_mass else []
    return found + cut + sampler.kernel.doubts()


def _modes_agree(search: ModeSearch, sampler: Sampler, W: Array) -> bool:
    """Whether the many modes found are alike in what is judged, so that those not found may be taken to be."""
    if not sampler.judged or len(search.modes) < 2:
        return False
    if not sampler.kernel.jumps:
        return True  # chains that began in the least alike would otherwise be in doubt for not mixing
    spread = np.ptp(_at(search.heavy, search.density, sampler.judged), axis=0)
    return len(search.heavy) > 1 and bool((spread <= policy.SAME_MODE * sampler.judged.series(W).std(0)).all())
