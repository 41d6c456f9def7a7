"""Chains that move a hierarchy's latent field along with the scales that it depends on."""

import numpy as np

from bayesapprox.comparison.references.chains import Sampled
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotConverged
from bayesapprox.inference.groups import has_groups
from bayesapprox.inference.groups.sampler import GroupKernel
from bayesapprox.inference.mcmc.sampler import Judged


def latent_rung(
    density: Density, rng: np.random.Generator, judged: Judged | None, min_ess: float, limit: float
) -> Sampled:
    """For a working copy without constraints, up to `limit` on its meter. Raises NotConverged if it has no field."""
    if not has_groups(density):
        raise NotConverged("No latent field was found.")
    return Sampled(GroupKernel(density.declared, rng), lambda sampler, chains: [], judged, min_ess, limit)
