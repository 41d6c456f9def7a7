"""A move along a funnel: where one weight sets the spread of others, it changes, and they stretch with it."""

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.mode import Mode
from bayesapprox.inference.explore.tails import funnel_weight
from bayesapprox.inference.mcmc.ensembles.moves import Move
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.spectrum import Spectrum


class Rescale(Move):
    """Shift `weight` by δ, and stretch the rest about the mode by exp(δ · rates) along `axes`.

    Those steps form a group, so the move is valid whatever the rates are. Good ones only make it accepted.
    """

    def __init__(
        self, mode: Mode, weight: int, axes: Array, inverse: Array, rates: Array, rng: np.random.Generator
    ) -> None:
        super().__init__(rng)
        self.centre, self.weight, self.size = mode.w, weight, mode.curvature.sd()[weight]
        self.rest, self.axes, self.inverse, self.rates = np.arange(len(mode.w)) != weight, axes, inverse, rates

    def get_proposal(self, coords: Array, walkers: slice) -> tuple[Array, Array]:
        delta = self.size * self.rng.normal(size=len(coords)) * np.exp(self.rng.normal(-0.3, 0.7, len(coords)))
        along, new = (coords - self.centre)[:, self.rest] @ self.inverse.T, coords.copy()
        new[:, self.rest] += (along * np.expm1(np.outer(delta, self.rates))) @ self.axes.T
        new[:, self.weight] += delta
        return new, delta * self.rates.sum()


@np.errstate(all="ignore")
def rescaling(density: Density, mode: Mode, rng: np.random.Generator) -> Rescale | None:
    """The move for the weight that most changes the others' curvature at the mode, if any does so by much."""
    if mode.kind not in ("peak", "slice") or (weight := funnel_weight(density, mode)) is None:
        return None
    d, here, steps = len(mode.w), -density.hessian_at(mode.w), mode.curvature.sd() / 4
    if not np.isfinite(here).all():
        return None
    rest = np.ix_(*[np.arange(d) != weight] * 2)
    there, base = -density.hessian_at(mode.w + np.diag(steps)[weight])[rest], Spectrum.from_matrix(here[rest], 1e-13)
    if not (base.positive and np.isfinite(there).all()):
        return None
    ratios, turn = np.linalg.eigh(base.root.T @ there @ base.root)
    if not ratios.min() > 0:
        return None
    return Rescale(mode, weight, base.root @ turn, turn.T @ base.whitener, -np.log(ratios) / 2 / steps[weight], rng)
