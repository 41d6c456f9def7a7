"""The lecture's fifth shortcut, in a form that is always a distribution.

A polynomial cannot be integrated over all of space, and a Gaussian times a polynomial can go negative. So the quadratic
term stays a Gaussian, and the later terms enter through tanh, which agrees with the polynomial to their order.
"""

from dataclasses import KW_ONLY, dataclass
from functools import cache
from itertools import combinations_with_replacement
from math import comb

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable
from bayesapprox.core.mode import Mode
from bayesapprox.core.wording import either
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.draws import Draws
from bayesapprox.methods import check, evidence, expansion
from bayesapprox.methods.base import working
from bayesapprox.numerics.arrays import Array, Seed, generator
from bayesapprox.numerics.draws import normal_nodes

_STEPS = 0.2 * 0.4 ** np.arange(8)
_MOST_WEIGHTS = 200  # among more, the terms are so large that tanh leaves nothing of them


@dataclass(frozen=True)
class Taylor:
    """P(W|S) ≈ Laplace's Gaussian × ω, with T₃ and T₄ the next terms of −log P about the mode.

    At order 3, ω = 1 − tanh T₃. At order 4, ω = (1 − tanh T₃)(1 + tanh(T₃²/2 − T₄)). The fit is 4096 fixed Sobol nodes
    weighted by ω. `diagnose` is as for `Laplace`.
    """

    order: int = 4
    _: KW_ONLY
    diagnose: bool = True
    name = "taylor"

    def __post_init__(self) -> None:
        if self.order not in (3, 4):
            raise ValueError(f"order must be 3 or 4, got {self.order!r}. Order 2 is Laplace().")

    def fit(self, posterior: Density, seed: Seed = 0) -> Approximation:
        density = working(posterior).unconstrained()
        rng = generator(seed)
        mode, doubts = expansion.smooth_mode(density, rng, _MOST_WEIGHTS)
        z = normal_nodes(len(mode.w))
        omega = self.correction(*_terms(density, mode, z[: len(z) // 2], self._step(density, mode, z[:8])))
        if not np.isfinite(omega).all() or not omega.any():
            raise NotApplicable("The density is zero or undefined close beside its mode. Declare the weights' bounds.")
        log_evidence = evidence.known(density, mode.log_mass + np.log(omega.mean()), mode)
        points = mode.w + mode.curvature.draw(z)
        weights = omega / omega.sum()
        fit = Draws.shuffled(density, points, weights, method=self.name, doubts=doubts, log_evidence=log_evidence)
        return check.check_at_mode(fit, density, mode, rng) if self.diagnose else fit

    def correction(self, third: Array, fourth: Array) -> Array:
        """ω at the nodes z (k,) and then at −z, where T₃ changes sign: (2k,)."""
        even = 1 + np.tanh(third**2 / 2 - fourth) if self.order == 4 else 1
        return np.concatenate([(1 - np.tanh(third)) * even, (1 + np.tanh(third)) * even])

    @np.errstate(invalid="ignore")
    def _step(self, density: Density, mode: Mode, z: Array) -> float:
        """The step at which truncation and rounding together do least harm: where halving it changes least."""
        # Below this step, the fourth difference of the noise is over a ten-thousandth of a nat.
        least = (4e3 * mode.resolution) ** 0.25
        if least > 1:
            raise NotApplicable(
                f"The log density is known only to about {mode.resolution:.1g}, which is too coarse for higher "
                "derivatives. Compute it in float64, and leave out any large constant."
            )
        steps = _STEPS[least < _STEPS] if least < _STEPS[1] else least * np.array([1.3, 1])
        terms = expansion.taylor_terms(density, mode, np.tile(z, (len(steps), 1)), np.repeat(steps, len(z)))
        third, fourth = np.reshape(terms, (2, len(steps), len(z)))
        omegas = self.correction(third.T, fourth.T).T
        changes = np.nan_to_num(np.abs(np.diff(omegas, axis=0)).mean(1), nan=np.inf)
        if changes.min() > 0.05 and not density.smooth:
            raise NotApplicable(
                "The third and fourth derivatives at the mode depend on the step that measures them, so the log "
                "density is not smooth enough there." + either(" Use Laplace or Emcee.", "")
            )
        return steps[changes.argmin() + 1]


def _terms(density: Density, mode: Mode, z: Array, step: float) -> tuple[Array, Array]:
    """T₃ and T₄ at the nodes z. They are polynomials, so with few weights a few of the nodes settle them at all."""
    d = z.shape[1]
    count = 8 + 3 * comb(d + 3, 4) // 2
    if count > len(z) // 4:
        return expansion.taylor_terms(density, mode, z, step)
    third, fourth = expansion.taylor_terms(density, mode, z[:count], step)
    with np.errstate(invalid="ignore"):
        return _extension(d, 3, count) @ third, _extension(d, 4, count) @ fourth


@cache
def _extension(d: int, degree: int, count: int) -> Array:
    """The matrix from a homogeneous polynomial's values at the first `count` nodes to those at half of all nodes."""
    z = normal_nodes(d)
    monomials = z[: len(z) // 2, list(combinations_with_replacement(range(d), degree))].prod(2)
    known = monomials[:count]
    return monomials @ np.linalg.solve(known.T @ known, known.T)


METHODS = [Taylor()]
