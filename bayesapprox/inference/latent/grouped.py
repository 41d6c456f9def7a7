"""The latent structure of a model with `Grouped` effects, whose Hessian is known."""

import copy
from typing import Self, cast

import numpy as np

from bayesapprox.core.capabilities import SumOverRows
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable
from bayesapprox.inference.groups.multilevel import Multilevel
from bayesapprox.inference.latent.structure import Hessians, Structure
from bayesapprox.numerics.arrays import Array

#: A kink in a row's energy is rounded off over this share of the noise.
_ROUNDING = 0.3


class Analytic(Structure):
    """The sds, the correlations and the family's own weights are always in θ, and the effects never are."""

    def __init__(self, density: Density, corrected: bool) -> None:
        self.density = self.smooth = density
        if rounded := cast(SumOverRows, density.declared).smoothed(_ROUNDING):
            self.smooth = rounded.unconstrained()
        self._problem = problem = Multilevel(self.smooth)
        if not corrected:
            Multilevel(density).refuse_kinks()
        if problem.coefficient_prior.l1.any() or problem.coefficient_prior.space.constrained:
            raise NotApplicable(
                "The coefficients' prior has a kink or a bound, which their Gaussian cannot follow. Use a Ridge, or "
                "sample with nuts."
            )
        self.pattern = problem.pattern
        self.shared = np.ones(len(density.space), bool)
        self.shared[problem.groups.effects] = False
        self.required = self.shared & (np.arange(len(self.shared)) >= problem.p)
        self.scales = np.ones(len(self.shared))
        self.start = density.from_declared(problem.rough_fit[None])[0]
        self.is_concave = problem.model.convex_in_output and problem.coefficient_prior.concave

    def split(self, hyper: Array) -> Self:
        other, effects = copy.copy(self), self._problem.groups.effects
        border = np.setdiff1d(np.arange(self._problem.p), hyper)
        other.hyper, other.field = hyper, np.concatenate([np.arange(effects.start, effects.stop), border])
        other.coefficients = len(border)
        return other

    @property
    def cost(self) -> int:
        return 2 + self.coefficients // 4 + len(self.pattern.dense) // 20

    @np.errstate(all="ignore")
    def hessians(self, U: Array, gradients: Array) -> Hessians:
        problem, groups = self._problem, self._problem.groups
        W, border = self.density.to_declared(U), self.field[problem.q :]
        loadings = problem.loadings(groups.roots(W[:, groups.scales]))
        outputs = problem.shared(W[:, : problem.p]) + problem.spread(loadings, W[:, groups.effects])
        rows = problem.row_curvatures(outputs, W[:, groups.effects.stop :])[:, : groups.outputs, : groups.outputs]
        inner = problem.entries(loadings, rows)
        if not len(border):
            return Hessians(self.pattern, inner, np.empty((len(U), 0, problem.q)), np.empty((len(U), 0, 0)))
        corner = problem.information(rows) + problem.prior_curvature(W[:, : problem.p].mean(0))
        return Hessians(self.pattern, inner, problem.cross(loadings, rows)[:, border], corner[:, border][:, :, border])
