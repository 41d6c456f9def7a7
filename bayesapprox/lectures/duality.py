"""The other side of the duality theorem: maximise the entropy over the probabilities, with no Gibbs form assumed."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import entr

from bayesapprox.core.errors import NotConverged
from bayesapprox.lectures.constraints import Constraints
from bayesapprox.numerics.arrays import Array
from bayesapprox.posteriors.posterior import Posterior


@dataclass(frozen=True, eq=False)
class MaximumEntropy:
    """The distribution (N,) and its entropy. There are `warnings` if it lies only in the Gibbs family's closure."""

    probabilities: Array = field(repr=False)
    entropy: float
    warnings: tuple[str, ...]


def maximum_entropy(posterior: Posterior) -> MaximumEntropy:
    """Among the distributions whose feature means are the samples', the one of greatest entropy.

    `posterior` is of a `MaxEnt` model. Under `Lasso(m · b)` each mean may miss by b. By duality the answer is the MAP's
    distribution, and its entropy is the least mean log loss plus Σ b|w|. Where no finite weights exist it is their
    limit, which is exactly 0 at some locations.
    """
    problem = Constraints.of(posterior)
    f = problem.features[problem.support]
    varies = np.ptp(f, axis=0) > 0
    spread = f.std(0)
    f = (f - problem.features[problem.samples].mean(0))[:, varies] / spread[varies]
    b = problem.widths[varies] / spread[varies]
    p = np.zeros(len(problem.features))
    p[problem.support] = _solve(np.c_[np.ones(len(f)), f], np.append(1, 0 * b), np.append(0, b))
    return MaximumEntropy(p, float(entr(p).sum()), problem.warnings)


def _solve(f: Array, means: Array, b: Array) -> Array:
    """Minimise Σ p log p subject to p · f + b · (u − v) = means and u + v = 1, with p, u and v positive.

    This is a primal-dual interior-point method. Its Hessian is diagonal, so a step costs N · d², where SciPy's general
    solvers take N³. `z` holds the multipliers of positivity, and `nu` those of the equations.
    """
    N = len(f)
    loose = np.diag(b)[:, b > 0]
    r = loose.shape[1]
    A = np.block([[f.T, loose, -loose], [np.zeros((r, N)), np.eye(r), np.eye(r)]])
    target = np.append(means, np.ones(r))
    is_p = np.arange(N + 2 * r) < N
    x = np.where(is_p, 1 / N, 0.5)
    z = np.where(is_p, 1, 2 / N)
    nu = np.zeros(len(A))
    for _ in range(300):
        slope = is_p * (np.log(x) + 1) + nu @ A
        miss = target - A @ x
        if max(x @ z, np.abs(miss).max(), x @ np.abs(slope - z)) < 1e-10:
            return x[:N]
        barrier = 0.2 * (x @ z) / len(x)
        give = x / (is_p + z)
        descent = barrier / x - slope
        normal = (A * give) @ A.T
        unit = np.diag(normal) ** -0.5
        # Least squares, because collinear features repeat an equation.
        d_nu = unit * np.linalg.lstsq(normal * unit * unit[:, None], unit * (A @ (give * descent) - miss))[0]
        dx = give * (descent - d_nu @ A)
        dz = (barrier - z * dx) / x - z
        step = 1 / max(1, (-dx / x).max() / 0.95, (-dz / z).max() / 0.95)
        x = x + step * dx
        z = z + step * dz
        nu = nu + step * d_nu
    raise NotConverged("The entropy did not reach its maximum in 300 steps. Remove nearly collinear features.")
