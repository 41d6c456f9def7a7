"""Least squares, and its posterior in closed form."""

from typing import Any

import numpy as np
from scipy.special import gammaln

from bayesapprox.core.errors import NotApplicable
from bayesapprox.core.temperatures import Temperatures
from bayesapprox.models.base import Conjugate
from bayesapprox.models.distributions import Shape, normal
from bayesapprox.models.family import Family
from bayesapprox.models.inputs import Rows
from bayesapprox.models.noise import WithNoise
from bayesapprox.models.noise_marginal import IMPROPER_NOISE, NoiseMarginal
from bayesapprox.models.regression import Regression
from bayesapprox.models.regularizers import Regularizer
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.spectrum import Spectrum


class LeastSquares(Regression):
    """E = ½((y − F)/noise)², so G_β is Gaussian with sd noise/√β.

    `architecture` is F, linear by default. `noise` is a number, a `Column` of X with each row's error bar, or "learn",
    which appends a last weight, `noise`. The regularizer does not see that weight. Its `noise_prior` is a SciPy
    distribution or a `GammaPrecision`; the default is exponential with mean sd(y), or under a relative Ridge,
    GammaPrecision(½, var(y)/20000). `offset` is a `Column` of X that is added to F as it stands.
    """

    smooth = convex_in_output = True

    def _rho(self, u: Array) -> Array:
        return u * u / 2

    def _rho_derivative(self, u: Array) -> Array:
        return u

    def _rho_curvature(self, u: Array) -> Array:
        return np.ones_like(u)

    def _new_shape(self, beta: float) -> Shape:
        return normal(beta**-0.5)

    def gaussian_noise(self, rows: Rows, beta: float) -> Array:
        return np.full(len(rows), 1.0 if self.own else self._scale(np.empty(0), rows)) / np.sqrt(beta)

    def residuals(self, w: Array, y: Array, rows: Rows, beta: float) -> Array:
        """r (n,), where under a fixed noise −Σ log G_β is ½|r|² plus a constant."""
        return (self._outputs(w[None], rows)[0, 0] - y) * np.sqrt(rows.weighted(self.gaussian_noise(rows, beta) ** -2))

    def conjugate(self, regularizer: Regularizer, y: Array, rows: Rows, temperatures: Temperatures) -> Conjugate:
        # A comparison asks twice, for the method and for the reference, so the last answer is kept.
        last = rows.cache.get("conjugate")
        if not (last and last[0] is regularizer and last[1] is y and last[2] == temperatures):
            last = regularizer, y, temperatures, self._conjugate(regularizer, y, rows, temperatures)
            rows.cache["conjugate"] = last
        return last[3]

    def _conjugate(self, regularizer: Regularizer, y: Array, rows: Rows, temperatures: Temperatures) -> Conjugate:
        noise = regularizer if isinstance(regularizer, WithNoise) else None
        if not self.architecture.linear:
            raise NotApplicable("A non-linear architecture has no closed-form posterior.")
        if self.own and (noise is None or noise.other or (noise.relative and not noise.known.rate)):
            raise NotApplicable("A learned noise has a closed form only under its default prior or a GammaPrecision.")
        quadratic = (noise.inner if noise else regularizer).quadratic
        if quadratic is None:
            raise NotApplicable("Least squares has a closed-form posterior only under Ridge or a flat prior.")
        strength, center, constant = quadratic
        d = len(strength)
        power = temperatures.prior
        sd = self.gaussian_noise(rows, temperatures.energy)
        counts = temperatures.likelihood * rows.counts

        # Each is a triangle R with y as its last column, so that its part of the energy is ½|R · (w, −1)|².
        data = triangle(rows.X, y - rows.side.get("offset", 0.0), np.sqrt(counts) / sd)
        prior = np.sqrt(power * strength)[:, None] * np.c_[np.eye(d), center]
        typical_noise = self._spread if noise and not noise.relative else 1.0
        R: Any = np.linalg.qr(np.vstack([data / typical_noise, prior]), mode="r")
        curvature = Spectrum.from_root(R[:d, :d])
        if curvature.flat.any():
            raise NotApplicable(f"The posterior is improper: {curvature.describe(self.space.names)}. Add a Ridge.")
        mean = np.linalg.solve(R[:d, :d], R[:d, d])
        misfit = R[d, d] ** 2 / 2
        log_z = -counts @ np.log(sd * np.sqrt(2 * np.pi))
        if noise is None:
            return Conjugate(mean, curvature.root, log_z + curvature.log_volume - misfit - power * constant)

        log_z -= power * noise.known.constant
        power_of_noise = counts.sum() + power * noise.power
        if noise.relative:
            # What is left is ∫ s^−(2·shape + 1) exp(−rate/s²) ds.
            shape = (power_of_noise - d - 1) / 2
            rate = misfit + power * noise.known.rate
            if shape <= 0:
                raise NotApplicable(IMPROPER_NOISE)
            log_z += curvature.log_volume + gammaln(shape) - shape * np.log(rate) - np.log(2)
            return Conjugate(mean, curvature.root, log_z, (shape, rate))

        # The sum of the two precisions is the identity under `curvature.root`, so one rotation makes both diagonal.
        left, data_root, right = np.linalg.svd(data[:d, :d] @ curvature.root)
        basis = curvature.root @ right.T
        marginal = NoiseMarginal(
            data_root=data_root,
            projected=left.T @ (data[:d, d] - data[:d, :d] @ mean),
            squares=data[d, d] ** 2,
            prior_precision=power * strength @ np.square(basis),
            prior_slope=power * (strength * (mean - center)) @ basis,
            power=power_of_noise,
            rate=power * noise.known.rate,
            slope=power * noise.known.slope,
            spread=self._spread,
        )
        log_z += marginal.masses[1] + curvature.log_volume - d * np.log(2 * np.pi) / 2
        return Conjugate(mean, basis, log_z - power * noise.inner(mean[None])[0], marginal=marginal)


def triangle(X: Array, y: Array, weights: Array) -> Array:
    """R (d + 1, d + 1) of the QR decomposition of the weighted rows of [X, y], found a block of rows at a time."""
    R: Any = np.zeros((X.shape[1] + 1,) * 2)
    for part in blocks(len(y), X.shape[1], 2**20):
        R = np.linalg.qr(np.vstack([np.c_[X[part], y[part]] * weights[part, None], R]), mode="r")
    return R


FAMILIES = [Family("least-squares", LeastSquares, "regression", "least-squares regression")]
