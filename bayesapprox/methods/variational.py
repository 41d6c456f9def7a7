"""Gaussian variational inference."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable
from bayesapprox.fits.approximation import Approximation, Gaussian
from bayesapprox.inference.mode import find_mode
from bayesapprox.methods import evidence
from bayesapprox.methods.base import working
from bayesapprox.numerics.arrays import Array, Seed, generator, one_of
from bayesapprox.numerics.curvature import Dense
from bayesapprox.numerics.draws import normal_nodes
from bayesapprox.numerics.spectrum import gaussian_log_volume


@dataclass(frozen=True)
class Variational:
    """The Gaussian q that minimises KL(q ‖ posterior), with a "full" or a "mean-field" (diagonal) covariance.

    The expectation is taken over fixed Sobol nodes, so L-BFGS solves it deterministically, starting at the mode.
    `log_evidence` is the evidence lower bound.
    """

    covariance: str = "full"

    def __post_init__(self) -> None:
        one_of(self.covariance, ("full", "mean-field"), "covariance")

    @property
    def name(self) -> str:
        return f"{self.covariance}-vi"

    @np.errstate(all="ignore")
    def fit(self, posterior: Density, seed: Seed = 0) -> Approximation:
        density = working(posterior).unconstrained()
        mode, full = find_mode(density, generator(seed)), self.covariance == "full"
        d = len(mode.w)
        z, below = normal_nodes(d, 512), np.tril_indices(d if full else 0, -1)
        base = mode.root if full else np.diag(1 / np.linalg.norm(np.linalg.inv(mode.root), axis=0))

        def gaussian(x: Array) -> tuple[Array, Array]:
            """x holds the shift, the scale's log diagonal and its entries below that, relative to the start."""
            scale = np.diag(np.exp(x[d : 2 * d]))
            scale[below] = x[2 * d :]
            return mode.w + mode.root @ x[:d], base @ scale

        def loss(x: Array) -> tuple[float, Array]:
            centre, root = gaussian(x)
            points = centre + z @ root.T
            value = mode.height - density.values(points).mean() - x[d : 2 * d].sum()
            if not np.isfinite(value):
                return 1e10, np.zeros(len(x))
            gradients = _gradients(density, points, mode.root)
            in_scale = base.T @ gradients.T @ z / len(z)
            parts = gradients.mean(0) @ mode.root, np.diag(in_scale) * np.exp(x[d : 2 * d]) + 1, in_scale[below]
            return value, -np.concatenate(parts)

        found = minimize(
            loss,
            np.zeros(2 * d + len(below[0])),
            jac=True,
            method="L-BFGS-B",
            options={"gtol": 1e-4, "ftol": 1e-12, "maxiter": 500},
        )
        if not found.fun < 1e10:
            raise NotApplicable(
                "The density is zero under part of the Gaussian, so the KL is infinite. Declare bounds."
            )
        left = np.abs(found.jac).max()
        warnings = [f"The variational optimum was not reached: the gradient is still {left:.2g}."] * bool(
            not left < 0.05
        )
        bound = mode.height - found.fun + gaussian_log_volume(base) + d / 2
        (centre, root), log_evidence = gaussian(found.x), evidence.known(density, bound)
        return Gaussian(density, centre, Dense(root), method=self.name, warnings=warnings, log_evidence=log_evidence)


def _gradients(density: Density, points: Array, root: Array) -> Array:
    """Gradients (k, d). Without exact ones, a fixed step on the posterior's scale serves every point."""
    if density.has_gradient:
        return density.gradients(points)
    along = [(density.values(points + step) - density.values(points - step)) / 2e-3 for step in 1e-3 * root.T]
    return np.nan_to_num(np.linalg.solve(root.T, along).T, posinf=0, neginf=0)


METHODS = [Variational("mean-field"), Variational("full")]
