"""The loss ΣE + H with log Z_E dropped or replaced, and its minimisation, which may well have no end."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from bayesapprox.models.base import Model
from bayesapprox.models.inputs import Rows
from bayesapprox.models.supports import Classes
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.draws import normalise
from bayesapprox.posteriors.posterior import Posterior

_FAR, _FAR_IN_LOGS = 1e7, 40.0  # the search's walls, for a free weight and for a bounded one


@np.errstate(all="ignore")
def energies(model: Model, W: Array, candidates: Array, rows: Rows) -> Array:
    """E at several y for each of n rows: W (k, d) and candidates (c, n) → (k, c, n)."""
    return np.stack([model.energy(W, y, rows) for y in candidates], axis=1)


def every_class(support: Classes, n: int) -> Array:
    return np.repeat(np.arange(support.k, dtype=float)[:, None], n, axis=1)


@dataclass(frozen=True, eq=False)
class Minimum:
    w: Array
    value: float
    converged: bool
    #: For each weight, how steeply the loss was still falling where it met the search's wall; 0 elsewhere.
    escape: Array


class EnergyLoss:
    """Σ (E(y) − contrast) + H. The contrast is 0 without a `margin`, and otherwise the least over the classes of their
    energy, less the margin for a wrong one."""

    def __init__(self, posterior: Posterior, margin: float | None) -> None:
        self.posterior = posterior
        self.margin = margin
        self.prior = posterior.prior()
        support = posterior.model.support
        y = posterior.y
        self.candidates = (
            every_class(support, len(y)) if isinstance(support, Classes) and margin is not None else y[None]
        )
        self.observed = self.candidates == y if margin is not None else np.ones((1, len(y)), bool)
        # The search runs in coordinates without bounds, and in units of each starting weight.
        self.origin = posterior.space.transform.unconstrain(posterior.init)
        self.in_logs = posterior.bounds.logarithmic
        self.unit = np.where(self.in_logs | (self.origin == 0), 1, np.abs(self.origin))

    def weights(self, Z: Array) -> Array:
        return self.posterior.space.transform.constrain(self.origin + self.unit * Z)

    def _terms(self, Z: Array) -> tuple[Array, Array]:
        """The candidates' energies (k, c, n), and H (k,)."""
        W = self.weights(Z)
        posterior = self.posterior
        H = -self.prior.evaluate(W) / posterior.temperatures.prior
        return energies(posterior.model, W, self.candidates, posterior.rows), H

    @np.errstate(all="ignore")
    def softened(self, z: Array, softness: float) -> tuple[float, Array]:
        """The loss with its minimum over the classes made a soft one, and its gradient."""
        (E,), (H,) = self._terms(z[None])
        value = E[self.observed].sum() + H
        shares = 1.0 * self.observed
        if self.margin is not None:
            rivals, log_sum = normalise((self.margin * ~self.observed - E) / softness, axis=0)
            value = value + softness * log_sum.sum()
            shares = shares - rivals
        # With the shares held fixed what is differenced is smooth, however sharp the minimum has become.
        steps = 1e-5 * np.maximum(np.abs(z), 1)
        moved = z + np.vstack([np.diag(steps), -np.diag(steps)])
        levels = []
        for batch in blocks(len(moved), E.size, 2**20):
            near, penalty = self._terms(moved[batch])
            levels.append(np.tensordot(near, shares, 2) + penalty)
        above, below = np.concatenate(levels).reshape(2, -1)
        gradient = (above - below) / (2 * steps)
        return (value, gradient) if np.isfinite([value, *gradient]).all() else (1e100, np.zeros(len(z)))

    def minimise(self) -> Minimum:
        walls = np.where(self.in_logs, _FAR_IN_LOGS, _FAR)
        z = np.zeros(len(walls))
        values = []
        options = {"maxiter": 2000, "maxcor": 30, "maxls": 60, "ftol": 1e-14, "gtol": 1e-10}
        # Without a contrast the softness does nothing, and the later passes only confirm the first.
        for softness in 10.0 ** -np.arange(3 if self.margin is None else 8):
            # Beyond a wall the loss is held level, since declared bounds make L-BFGS-B's first step a wild one.
            def inside(z: Array, softness: float = softness) -> tuple[float, Array]:
                value, gradient = self.softened(z.clip(-walls, walls), softness)
                return value, gradient * (np.abs(z) < walls)

            found = minimize(inside, z, jac=True, method="L-BFGS-B", options=options)
            z = found.x.clip(-walls, walls)
            values.append(self.softened(z, 1e-12)[0])
        outward = -self.softened(z, softness)[1] * z * (np.abs(z) >= walls)
        converged = found.status != 1 and abs(values[-1] - values[-2]) <= 1e-4 * (1 + abs(values[-1]))
        return Minimum(self.weights(z), float(values[-1]), bool(converged), outward * (outward > 0.01))
