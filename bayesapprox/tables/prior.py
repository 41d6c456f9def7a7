"""The default prior of a built-in model: independent Gaussians that are widened where the rows clearly call for it.

The widths start from fixed values on the standardised scale. A pilot fit with next to no prior then shows whether they
would hold back an effect that the rows establish by themselves. This is a mild form of empirical Bayes. It does what a
heavy-tailed prior would, but a Gaussian keeps the posterior log-concave, proper at every β, and in closed form.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bayesapprox.core.errors import NotApplicable, NotConverged
from bayesapprox.inference.optimise.mode import find_mode
from bayesapprox.models import Ridge
from bayesapprox.models.base import Model
from bayesapprox.models.frequencies import Fractional
from bayesapprox.models.least_squares import triangle
from bayesapprox.models.noise import NoiseEnergy
from bayesapprox.numerics.arrays import Array
from bayesapprox.posteriors.posterior import Posterior

SLOPE_SD = 2.5
INTERCEPT_SD = 10.0
#: The pilot's prior is this many times as wide as the default, which keeps its estimate finite.
PILOT_WIDTH = 1e4
#: The chance that rows with no effect at all seem to show one clearly, along any direction.
_FALSE_ALARM = 0.05
#: A prior holds an estimate back if it moves it by this many standard errors.
_MOST_SHIFT = 0.25
#: A widened sd is this many times the estimate, which it then moves by at most a few hundredths of a standard error.
_ROOM = 4.0
#: Where groups are left out of the pilot its errors are not known, and an estimate beyond so many prior sds counts.
_LARGE_WITH_GROUPS = 0.5
#: An iterative pilot costs as much as the fit. Beyond this many weights the prior's shrinkage is also what is wanted.
_MOST_WEIGHTS = 500

#: p(s) ∝ 1/s, which gives the classical Student intervals. It falls away above 100 times the target's sd and at the
#: size of rounding errors, which keeps it proper when it is raised to any power.
LOG_UNIFORM_NOISE = NoiseEnergy(power=1.0, rate=1e-24, slope=0.01)
#: A standardised target whose residuals have a smaller sd than this is fitted exactly.
EXACT_FIT = 1e-10


@dataclass(frozen=True, eq=False)
class Pilot:
    """What the rows say with next to no prior, along directions whose errors are independent.

    The `directions` (k, k) are orthonormal columns, in units of each weight's prior sd. Along each there is an
    `estimate`, its `precision`, and whether it is `clear` that it is not zero.
    """

    directions: Array
    estimate: Array
    precision: Array
    clear: Array

    def widening(self, ignores_groups: bool = False) -> Array:
        """By what factor (k,) each prior sd must grow to leave the clear effects alone. It is 1 for most tables."""
        size = np.abs(self.estimate)
        held_back = size * np.sqrt(self.precision) / (1 + self.precision) > _MOST_SHIFT
        if ignores_groups:
            held_back |= size > _LARGE_WITH_GROUPS
        needed = np.linalg.norm(self.directions * np.where(self.clear & held_back, size, 0), axis=1)
        return np.maximum(_ROOM * needed, 1)


@dataclass(frozen=True, eq=False)
class LinearPilot(Pilot):
    """By least squares. `freedom` counts the residuals' degrees of freedom, and without any `residual_sd` is zero."""

    residual_sd: float
    freedom: float

    @property
    def noise_prior(self) -> NoiseEnergy | None:
        """Without residuals nothing keeps the noise from zero, and the model's own exponential prior has to."""
        return LOG_UNIFORM_NOISE if self.freedom else None

    @classmethod
    def fit(cls, X: Array, y: Array, counts: Array, sds: Array, noise: Array | float | None = None) -> "LinearPilot":
        """`X` (n, k) holds the features, whose priors have the `sds` (k,). `noise` is None where it is not known."""
        root = np.sqrt(counts) / (1.0 if noise is None else noise)
        R = triangle(X, y, root)
        left, singular, right = np.linalg.svd(R[:, :-1] * sds, full_matrices=False)
        seen = singular > singular[0] * np.finfo(float).eps * max(X.shape)
        projected = (left.T @ R[:, -1]) * seen
        # Weights that add up to 1 do not make one row of many.
        freedom = max(counts.sum(), len(y)) - seen.sum()
        residual_sd = float(np.linalg.norm(R[:, -1] - left @ projected) / np.sqrt(freedom)) if freedom else 0.0

        estimate = projected / np.where(seen, singular, 1)
        if noise is None and not freedom:
            return cls(right.T, estimate, singular**2, np.zeros(len(seen), bool), residual_sd, freedom)
        scale = max(residual_sd, EXACT_FIT) if noise is None else 1.0
        clear = np.abs(projected) / scale > _least_clear(len(seen), freedom if noise is None else np.inf)
        return cls(right.T, estimate, (singular / scale) ** 2, clear, residual_sd, freedom)


def _least_clear(directions: int, freedom: float) -> float:
    """How many standard errors from zero an estimate must lie, with Bonferroni's correction."""
    return float(-special.stdtrit(freedom, _FALSE_ALARM / (2 * directions)))


def likelihood_widening(
    model: Model, X: Any, y: Array, counts: Array, sds: Array, cuts: int = 0, grouped: bool = False
) -> Array:
    """`Pilot.widening` for any model. `sds` (k,) are those of its coefficients, and then of any `cuts` cut-points.

    The model's other weights, such as a shape, come after those, and are integrated out.
    """
    k = len(sds)
    if not 0 < k <= _MOST_WEIGHTS:
        return np.ones(k)
    wide = Ridge((PILOT_WIDTH * sds[: k - cuts]) ** -2.0)
    posterior = Posterior(model, X, y, wide, frequency=None if (counts == 1).all() else Fractional(counts))
    searched = posterior.metered().unconstrained(jacobian=False)
    try:
        w = searched.to_declared(find_mode(searched, np.random.default_rng(0)).w)
    except (NotApplicable, NotConverged):  # the rows then say nothing clearly
        return np.ones(k)
    hessian = -posterior.hessian(w)
    follows = np.linalg.solve(hessian[k:, k:], hessian[k:, :k])
    precision, directions = np.linalg.eigh((hessian[:k, :k] - hessian[:k, k:] @ follows) * np.outer(sds, sds))
    precision = precision.clip(0)
    estimate = directions.T @ (w[:k] / sds)

    # A steep logistic curve has a wide standard error however clear it is, so clarity is judged by the likelihood
    # ratio against zero. Under separation the estimate is arbitrary, and lies within one standard error of zero.
    distance = np.abs(estimate) * np.sqrt(precision)
    at_zero = np.tile(w, (k, 1))
    at_zero[:, :k] -= (directions * estimate).T * sds
    ratio = np.sqrt(2 * (posterior.log_density(w) - posterior.metered().values(at_zero)).clip(0))
    clear = (distance > 1) & (ratio > _least_clear(k, np.inf))
    return Pilot(directions, estimate, precision, clear).widening(grouped)
