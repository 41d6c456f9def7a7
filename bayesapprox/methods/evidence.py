"""From a method's log Z_W to the evidence, log(Z_W / Z_H)."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bayesapprox.core.capabilities import HasPrior, log_prior_mass
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable, NotConverged
from bayesapprox.core.mode import Mode
from bayesapprox.fits.approximation import Evidence
from bayesapprox.inference import survey
from bayesapprox.inference.probes import tails
from bayesapprox.numerics.mixture import StudentMixture
from bayesapprox.posteriors.predicts import Predicts

_IMPROPER = "The prior exp(−βH) is improper at this β, so there is no evidence. Use a proper prior, such as Ridge."


def known(density: Density, log_z: float, mode: Mode | None = None) -> Callable[[], Evidence]:
    """The evidence of a method that has its log Z_W already, to be worked out when first asked for. There is none if
    the density does not fall off from `mode`."""
    return partial(_if_proper, density.unmetered(), log_z, mode)


def annealed(density: Density, proposal: StudentMixture, seed: int, doubt: str | None = None) -> Callable[[], Evidence]:
    """The evidence by tempered sampling from `proposal`, to be worked out when first asked for."""
    return partial(_evidence, density.unmetered(), None, proposal, seed, doubt)


def _if_proper(density: Density, log_z: float, mode: Mode | None) -> Evidence:
    found = _evidence(density, log_z, None, 0)
    # A proper prior leaves little room for an improper posterior, and the look is not free.
    if mode is None or found.value is None or isinstance(density.declared, HasPrior):
        return found
    endless = [profile for profile in tails.profiles(density, mode, thorough=True) if profile.endless]
    return Evidence(None, note=tails.why_improper(density, endless[0])) if endless else found


def change_of_units(density: Density) -> float:
    """What the evidence gains when a table's standardised target is put back into its own units."""
    if not isinstance(posterior := density.declared, Predicts):
        return 0.0
    return float(posterior.temperatures.likelihood * posterior.rows.counts @ posterior.log_jacobian(posterior.y))


def _evidence(
    density: Density, log_z: float | None, proposal: StudentMixture | None, seed: int, doubt: str | None = None
) -> Evidence:
    if reason := density.declared.no_evidence:
        return Evidence(None, note=f"There is no evidence: {reason}.")
    rng = np.random.default_rng(seed)
    errors = []
    try:
        if (log_prior := log_prior_mass(density)) is None:
            log_prior, se = _sampled_prior_mass(density, rng)
            errors.append(se)
        if not np.isfinite(log_prior):
            return Evidence(None, note=_IMPROPER)
        if proposal is not None:
            log_z, se = _log_integral(density, proposal, rng)
            errors.append(se)
    except (NotApplicable, NotConverged) as error:
        return Evidence(None, note=f"The evidence could not be computed, and the prior may be improper. {error}")
    assert log_z is not None
    se = float(np.linalg.norm(errors))
    note = f"The replicates disagree, so the evidence may be too low by more than its error of {se:.2g}." * (se > 0.3)
    return Evidence(float(log_z - log_prior + change_of_units(density)), se if errors else None, doubt or note or None)


def _log_integral(density: Density, proposal: StudentMixture, rng: np.random.Generator) -> tuple[float, float]:
    from bayesapprox.inference.mcmc.ensembles.annealing import anneal

    replicates, particles = 12, 1024
    if len(density.space) <= 12:
        # Few weights need few particles, and more replicates make the standard error itself steadier.
        replicates, particles = 24, 2048 if density.batched else 512
    return anneal(density.metered(), proposal, replicates, particles, rng).log_integral


def _sampled_prior_mass(density: Density, rng: np.random.Generator) -> tuple[float, float]:
    """log Z_H of a prior given as a function, after a look at its tails: sampling would miss a divergence."""
    from bayesapprox.inference.mcmc.ensembles.kernel import Ensembles

    assert isinstance(density.declared, HasPrior)
    search = survey.explored(density.declared.prior().metered().unconstrained(), rng, 8, np.inf)
    prior = search.density
    mode = search.heaviest
    d = len(prior.space)
    axes = np.diag(mode.curvature.sd())
    rays = np.vstack([axes, -axes, mode.curvature.draw(rng.normal(size=(32, d)))])
    with np.errstate(invalid="ignore"):
        near, far = (prior.values(mode.w + distance * rays) for distance in (1e6, 1e8))
        exponents = np.where(far == -np.inf, np.inf, (near - far) / np.log(100))
    # The tail must fall faster than 1/r along each axis, and than 1/r^d at large.
    if search.improper or exponents[: 2 * d].min() < 1.001 or exponents[2 * d :].min() < d + 0.001:
        return np.inf, 0.0
    return _log_integral(prior, Ensembles.around(search, 4, 200_000).proposal, rng)
