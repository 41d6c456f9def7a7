"""Least squares, and its posterior in closed form."""

import numpy as np
from scipy.special import gammaln

from bayesapprox.core.errors import NotApplicable
from bayesapprox.core.temperatures import Temperatures
from bayesapprox.models.base import Conjugate
from bayesapprox.models.distributions import Shape, normal
from bayesapprox.models.family import Family
from bayesapprox.models.inputs import Rows
from bayesapprox.models.noise import WithNoise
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
        noise = regularizer if isinstance(regularizer, WithNoise) else None
        if not self.architecture.linear:
            raise NotApplicable("A non-linear architecture has no closed-form posterior.")
        if self.own and not (noise and noise.relative and noise.known.rate):
            raise NotApplicable("A learned noise has a closed form only under Ridge(relative=True) and GammaPrecision.")
        quadratic = (noise.inner if noise else regularizer).quadratic
        if quadratic is None:
            raise NotApplicable("Least squares has a closed-form posterior only under Ridge or a flat prior.")
        strength, center, constant = quadratic
        d, power, sd = len(strength), temperatures.prior, self.gaussian_noise(rows, temperatures.energy)
        frequency, y = rows.counts, y - rows.side.get("offset", 0.0)

        # QR of the data's rows stacked on the prior's. With y as a last column, R also holds the residual's length.
        R = np.sqrt(power * strength)[:, None] * np.c_[np.eye(d), center]
        for part in blocks(len(y), d, 2**20):
            data = (
                np.c_[rows.X[part], y[part]] * (np.sqrt(temperatures.likelihood * frequency[part]) / sd[part])[:, None]
            )
            R = np.linalg.qr(np.vstack([data, R]), mode="r")
        curvature = Spectrum.from_root(R[:d, :d])
        if curvature.flat.any():
            raise NotApplicable(f"The posterior is improper: {curvature.describe(self.space.names)}. Add a Ridge.")
        mean, misfit = np.linalg.solve(R[:d, :d], R[:d, d]), R[d, d] ** 2 / 2
        log_z = curvature.log_volume - temperatures.likelihood * frequency @ np.log(sd * np.sqrt(2 * np.pi))
        if noise is None:
            return Conjugate(mean, curvature.root, log_z - misfit - power * constant)

        # What is left is ∫ s^−(2·shape + 1) exp(−rate/s²) ds.
        shape = (temperatures.likelihood * frequency.sum() + power * noise.power - d - 1) / 2
        rate = misfit + power * noise.known.rate
        if shape <= 0:
            raise NotApplicable("The posterior of the noise is improper at this β. Use a larger β or a firmer prior.")
        log_z += gammaln(shape) - shape * np.log(rate) - np.log(2) - power * noise.known.constant
        return Conjugate(mean, curvature.root, log_z, (shape, rate))


FAMILIES = [Family("least-squares", LeastSquares, "regression", "least-squares regression")]
