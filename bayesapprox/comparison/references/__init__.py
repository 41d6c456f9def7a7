"""The references, one a file, and the choice among them."""

from contextlib import suppress

import numpy as np

from bayesapprox.comparison.references.base import Exact, Reference
from bayesapprox.comparison.references.quadrature import Quadrature
from bayesapprox.comparison.references.sampled import Sampled
from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable, NotConverged
from bayesapprox.inference.groups import has_groups
from bayesapprox.inference.mcmc.sampler import Judged
from bayesapprox.inference.probes import survey
from bayesapprox.inference.probes.search import every_call_counts
from bayesapprox.methods.closed_form import ClosedForm


def best_reference(
    density: Density, max_evaluations: int | None, rng: np.random.Generator, judged: Judged | None = None
) -> Reference:
    """The closed form; else quadrature, in up to three dimensions and if it converges; else sampling.

    It begins from the `findings` of the methods, and adds its own.
    """
    working = density.metered(max_evaluations or np.inf)
    budget = max_evaluations or (policy.SLOW_BUDGET if every_call_counts(density) else policy.BUDGET)
    if has_groups(density):
        return Sampled(working.declared, None, rng, budget, judged)
    with suppress(NotApplicable):
        return Exact(ClosedForm().fit(density))
    free, meter = working.unconstrained(), working.meter
    d = len(free.space)
    search = survey.explored(free, rng, _first_patience(free), budget / 3, take_findings=True)
    if d <= policy.TINY and not search.doubts and not search.no_mode:
        with suppress(NotConverged):
            return Quadrature(search, min(budget / 3, meter.left / 2))
    # A long search for a mode that does not exist must not leave nothing to sample with.
    return Sampled(search.density, search, rng, min(max(budget, meter.spent + budget / 2), meter.limit), judged)


def _first_patience(density: Density) -> int:
    """A lattice is never provisional, so its search is the thorough one. Batches make climbs cheap."""
    d = len(density.space)
    if policy.TINY < d <= policy.FEW and every_call_counts(density):
        return policy.BRIEF_PATIENCE
    patience = (policy.THOROUGH if d <= policy.TINY else policy.STANDARD).patience
    return 2 * patience if density.batched and d <= policy.FEW else patience
