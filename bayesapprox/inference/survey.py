"""The search that `Emcee`, `NUTS` and the reference all begin with."""

import numpy as np

from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.doubts import Cause
from bayesapprox.inference.funnels.noncentred import Noncentred
from bayesapprox.inference.funnels.scale_families import without_non_normal_funnels
from bayesapprox.inference.funnels.scales import without_funnels
from bayesapprox.inference.probes import tails
from bayesapprox.inference.probes.search import ModeSearch, climb_budget
from bayesapprox.posteriors.networks import network_of


def explored(
    density: Density,
    rng: np.random.Generator,
    patience: int,
    budget: float,
    take_findings: bool = False,
    for_ensembles: bool = False,
) -> ModeSearch:
    """A search of a density without constraints, in coordinates without funnels. Its `density` is the one to sample."""
    if is_network(density) and not for_ensembles:
        search = ModeSearch(density, rng).without_a_mode("A network's modes are too many to list, so none was sought.")
        network = network_of(density)
        assert network
        fresh = [network.fresh_start(rng) for _ in range(policy.REPLICATES)]
        search.fresh_starts = [np.append(w, density.init[len(w) :]) for w in fresh]
        return search.take_findings() if take_findings else search
    search = ModeSearch(without_non_normal_funnels(density, rng) or without_funnels(density, rng), rng)
    for neck in search.density.endless_necks() if isinstance(search.density, Noncentred) else ():
        search.doubt(Cause.IMPROPER, tails.why_improper(search.density, neck), neck.slices[-1])
    if take_findings:
        search.take_findings()
    # Where NUTS can do without a mode, a long hunt for one is wasted.
    needs_no_mode = density.has_gradient and len(density.space) > policy.FEW
    if (
        search.begin(min(budget, 5 * climb_budget(density)) if needs_no_mode else budget).no_mode
        and density.has_gradient
    ):
        return search  # chains from dispersed starts then search as they go
    return search.run(patience, budget)


def is_network(density: Density) -> bool:
    """Whether its modes are a network's: countless, mostly copies of each other, and often on kinks."""
    return network_of(density) is not None and density.has_gradient and len(density.space) > policy.FEW
