"""Fits from what a user gives to `Approximation.from_point`, `from_gaussian`, `from_draws` or `from_predictions`.

Their arguments are described there. `labels` are the keywords that every Approximation takes.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.doubts import Cause, because, stated
from bayesapprox.fits.approximation import CONSTRUCTORS, Approximation
from bayesapprox.fits.draws import Draws, Independent, Point
from bayesapprox.fits.gaussian import Gaussian
from bayesapprox.fits.predictions import Predictions
from bayesapprox.numerics import draws as weighted
from bayesapprox.numerics.arrays import Array, finite_array, show
from bayesapprox.numerics.curvature import Dense
from bayesapprox.posteriors.elements import unmasked
from bayesapprox.posteriors.fit_objects import draw_from, is_fit_object
from bayesapprox.posteriors.outside import exported_warnings, is_outside_fit, read_draws

if TYPE_CHECKING:
    pass


def _point(posterior: Density, w: Any, **labels: Any) -> Approximation:
    return Point(posterior, _checked(posterior, w, "w", 1)[None, None], None, **labels)


def _gaussian(posterior: Density, mean: Any, cov: Any, **labels: Any) -> Approximation:
    mean = _checked(posterior, mean, "mean", 1)
    cov = np.atleast_2d(finite_array(cov, "cov"))
    if posterior.space.constrained:
        raise ValueError("A Gaussian would reach beyond the bounds. Fit it to posterior.unconstrained().")
    if cov.shape != 2 * mean.shape:
        raise ValueError(f"cov must have shape {2 * mean.shape}, but has shape {cov.shape}.")
    sd = np.sqrt(np.abs(np.diag(cov)))
    correlation = cov / np.outer(sd + (sd == 0), sd + (sd == 0))
    values, vectors = np.linalg.eigh(correlation)
    if values.min() < -1e-8 or not np.allclose(correlation, correlation.T, atol=1e-6):
        raise ValueError("cov must be symmetric and positive semi-definite. From a Hessian H, it is inv(−H).")
    root = sd[:, None] * vectors * np.sqrt(values.clip(0))
    return Gaussian(posterior, mean, Dense(root), **labels)


def _draws(posterior: Density, draws: Any, log_weights: Any, **labels: Any) -> Approximation:
    if isinstance(posterior, Density) and is_fit_object(draws):
        if log_weights is not None:
            raise ValueError("log_weights go with draws, and a fit object is drawn from afresh. Leave them out.")
        return _from_fit_object(posterior.declared, draws, **labels)
    doubts = []
    if isinstance(posterior, Density) and is_outside_fit(draws):
        doubts = stated(exported_warnings(posterior, draws))
        draws = read_draws(posterior, draws)
        posterior = posterior.declared
        if len(draws) == 1 and np.ndim(log_weights) == 1:
            draws = draws[0]
    points = _checked(posterior, draws, "draws", 2, 3)
    weights = None if log_weights is None else _weights(log_weights, points.shape[:-1])
    chains = points if points.ndim == 3 else points[None]
    return Draws(posterior, chains, weights, doubts=doubts, **labels)


def _weights(log_weights: Any, shape: tuple[int, ...]) -> Array:
    """The weights in one row, scaled to sum to 1."""
    log_weights = np.ma.filled(np.ma.asarray(log_weights, float), np.nan)
    if log_weights.shape != shape or not np.isfinite(log_weights.max()):
        raise ValueError(
            f"log_weights must have shape {shape}, with no NaN, mask or +∞ and not all −∞, but has "
            f"shape {log_weights.shape} and maximum {log_weights.max()}."
        )
    return weighted.normalise(log_weights.ravel())[0]


def _from_fit_object(posterior: Density, source: Any, **labels: Any) -> Approximation:
    drawn = draw_from(posterior, source, np.random.default_rng(0))
    chains = _checked(posterior, drawn.chains, "The fit's draws", 3)
    labels["doubts"] = because(Cause.SAMPLER, drawn.warnings)
    if (chains == chains[0, 0]).all():
        return Point(posterior, chains[:1, :1], None, **labels)
    if drawn.independent:
        return Independent(posterior, chains, family=drawn.family, **labels)
    return Draws(posterior, chains, None, **labels)


def _checked(density: Density, values: Any, name: str, *ndim: int) -> Array:
    """The values as an array of weight vectors within the bounds, with one of these numbers of dimensions."""
    if not isinstance(density, Density):
        raise ValueError(
            f"The first argument must be the posterior that was approximated, got {type(density).__name__}."
        )
    points = np.atleast_1d(unmasked(values, name))
    d = len(density.names)
    if points.ndim not in ndim or points.shape[-1] != d or not points.size:
        expected = f"({d},)" if ndim == (1,) else f"(k, {d})"
        raise ValueError(f"{name} must have shape {expected}, but has {points.shape}.")
    rows = points.reshape(-1, d)
    outside = rows[~density.space.transform.contains(rows)]
    if len(outside):
        raise ValueError(f"{name} must lie within the bounds, but holds {show(outside[0], density.names)}.")
    return points


CONSTRUCTORS.update(point=_point, gaussian=_gaussian, draws=_draws, predictions=Predictions.given)
