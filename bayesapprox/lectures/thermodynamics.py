"""Energy, free energy, entropy and heat capacity across β: of y given the weights, and of the weights themselves."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesapprox.comparison.planning import as_betas
from bayesapprox.core.capabilities import log_prior_mass
from bayesapprox.core.density import Density
from bayesapprox.core.doubts import Cause, because
from bayesapprox.core.errors import NotApplicable
from bayesapprox.fits.approximation import Approximation
from bayesapprox.methods.base import as_density
from bayesapprox.methods.closed_form import ClosedForm
from bayesapprox.methods.evidence import change_of_units
from bayesapprox.methods.mcmc import Emcee
from bayesapprox.numerics.arrays import Array
from bayesapprox.posteriors.log_density import LogDensity
from bayesapprox.posteriors.posterior import Posterior

if TYPE_CHECKING:
    import pandas as pd

_STEP = 0.01  # relative to β


def output_thermodynamics(posterior: Posterior, w: Any, betas: Any) -> "pd.DataFrame":
    """The ensemble G_β(y | x, w) at the weights w (d,), summed over the training rows. One row a β.

    `energy` is U, the mean of E under G_β; `free_energy` is F = −(log Z_E)/β; `entropy` is S = β(U − F); and
    `heat_capacity` is β² Var E. The data's own ΣE is `observed_energy`, and `loss` is L_MLE = ΣE − F. That equals S/β
    only where the observed energy equals U, which is at the β of greatest likelihood.
    """
    import pandas as pd

    point = Approximation.from_point(posterior, w)
    whole = point.supervised.expanded()
    model = whole.model
    data = (point.mean[None], whole.y, whole.rows)
    observed = model.energy(*data).sum()
    rows = []

    def log_z(beta: float) -> Array:
        model.check_on_entry(point.mean, *data[1:], beta)
        return -beta * observed - model.log_prob(*data, beta).sum()

    for beta in as_betas(betas):
        value, slope, curvature = _with_derivatives(log_z, beta)
        rows.append(
            (beta, -slope, -value / beta, value - beta * slope, beta**2 * curvature, observed, observed + value / beta)
        )
    return pd.DataFrame(
        rows, columns=["beta", "energy", "free_energy", "entropy", "heat_capacity", "observed_energy", "loss"]
    )


def weight_thermodynamics(posterior: Density, betas: Any, *, min_ess: int = 4000, seed: int = 0) -> "pd.DataFrame":
    """The ensemble P(W|S), under the posterior's own convention, in closed form or else by `Emcee`. One row a β.

    With L the `log_density` and D = −∂L/∂β: `energy` is ⟨D⟩ = −d log Z_W/dβ, `free_energy` is −(log Z_W)/β, `entropy`
    is S = log Z_W − ⟨L⟩, and `heat_capacity` is −β dS/dβ = −β Cov(L, D). Only under "posterior" is L = −βD, which makes
    these the textbook S = β(⟨D⟩ − F) and β² Var D. Each has a standard error, `_se`; `note` holds any warnings.
    """
    import pandas as pd

    declared: Any = as_density(posterior).declared
    return pd.DataFrame([_of_weights(declared.at(beta), Emcee(min_ess), seed) for beta in as_betas(betas)])


def _of_weights(density: Any, sampler: Emcee, seed: int) -> dict[str, Any]:
    try:
        fit = ClosedForm().fit(density)
        log_z = density.conjugate().log_z
        log_z_se = 0.0
    except NotApplicable:
        fit = sampler.fit(density, seed)
        log_prior = log_prior_mass(density)
        if log_prior is None or not np.isfinite(log_prior):
            # The evidence divides by Z_H, which this prior lacks. That of a bare density is Z_W itself.
            bounds = zip(density.bounds.low, density.bounds.high, strict=True)
            bare = LogDensity(density.values, fit.mean, bounds=list(bounds), names=density.names, batched=True)
            fit = sampler.fit(bare, seed)
            log_prior = 0.0
        found = fit.evidence
        log_prior = log_prior - change_of_units(fit.posterior)
        log_z, log_z_se = (np.nan, np.nan) if found.value is None else (found.value + log_prior, found.se or 0.0)
        fit = fit.labelled(fit.method, *because(Cause.INACCURATE, [found.note]))
    W, weights = fit.nodes
    beta = density.beta
    L, slope, _ = _with_derivatives(lambda beta: density.at(beta).log_density(W), beta)

    def average(values: Array) -> tuple[Any, Any]:
        mean = weights @ values
        return mean, np.sqrt(weights @ (values - mean) ** 2 / fit.diagnostics.get("ess", len(W)))

    (level, level_se), energy = average(L), average(-slope)
    estimates = {
        "energy": energy,
        "free_energy": (-log_z / beta, log_z_se / beta),
        "entropy": (log_z - level, np.hypot(log_z_se, level_se)),
        "heat_capacity": average(beta * (L - level) * (slope + energy[0])),
    }
    columns = {name + end: x for name, pair in estimates.items() for end, x in zip(("", "_se"), pair, strict=True)}
    return {
        "beta": beta,
        "tempering": density.tempering,
        **columns,
        "method": fit.method,
        "note": " ".join(fit.warnings),
    }


def _with_derivatives(function: Callable[[float], Array], beta: float) -> tuple[Array, Array, Array]:
    """The value at β and its first two derivatives, by five-point differences, which serve every model alike."""
    h = _STEP * beta
    a, b, value, c, d = (function(beta + k * h) for k in range(-2, 3))
    return value, (8 * (c - b) - (d - a)) / (12 * h), (16 * (b + c) - (a + d) - 30 * value) / (12 * h * h)
