"""Fits that are a set of points: chains, weighted points, or a single one."""

import copy
from collections.abc import Mapping
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable
from bayesapprox.core.wording import either
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.leave_one_out import Score
from bayesapprox.inference.mcmc.chains import Chains
from bayesapprox.numerics import draws as weighted
from bayesapprox.numerics.arrays import Array

if TYPE_CHECKING:
    import pandas as pd


class Draws(Approximation):
    """`chains` (chains, k, d) in the user's coordinates, and `weights` (chains · k,) unless all are equal."""

    #: A sampler's statistics of each draw, (chains, k), by ArviZ's names.
    sample_stats: Mapping[str, Array] = MappingProxyType({})

    def __init__(self, density: Density, chains: Array, weights: Array | None, **labels: Any) -> None:
        super().__init__(density, **labels)
        self.chains = density.to_declared(chains)
        self.weights = weights

    @classmethod
    def weighted(cls, density: Density, points: Array, log_weights: Array, **labels: Any) -> Self:
        """From points (k, d) with unnormalised log weights (k,)."""
        return cls.shuffled(density, points, weighted.normalise(log_weights)[0], **labels)

    @classmethod
    def shuffled(cls, density: Density, points: Array, weights: Array, **labels: Any) -> Self:
        """From points (k, d) with weights (k,) that sum to 1, in a fixed random order.

        `sample` takes evenly spaced points, which in the order of a Sobol sequence would lie close together.
        """
        order = np.random.default_rng(0).permutation(len(points))
        return cls(density, points[order][None], weights[order], **labels)

    @classmethod
    def sampled(cls, density: Density, chains: Chains, diagnostics: Any = (), **labels: Any) -> Self:
        """From one of our samplers."""
        found = {"ess": chains.ess, "r_hat": chains.r_hat, **dict(diagnostics)}
        fit = cls(density, chains.draws, None, diagnostics=found, exact=True, sampler=chains.description, **labels)
        fit.sample_stats = chains.statistics
        return fit

    @cached_property
    def nodes(self) -> tuple[Array, Array]:  # type: ignore[override]
        points = self.chains.reshape(-1, self.chains.shape[2])
        if self.weights is None:
            return points, np.full(len(points), 1 / len(points))
        return points[self.weights > 0], self.weights[self.weights > 0]

    def _sample(self, count: int, rng: np.random.Generator) -> Array:
        points, weights = self.nodes
        return points[weighted.resample(weights, count, rng)]


class Point(Draws):
    def loo(self) -> Score:
        advice = either("Use cross_validate.", "Use --by held-out, or another --method.")
        raise NotApplicable(f"A point estimate has no leave-one-out score without refitting. {advice}")

    def sensitivity(self, **options: Any) -> "pd.DataFrame":
        raise NotApplicable("A point estimate has no draws to reweight. Use a fit with some spread, such as Laplace.")


class Independent(Draws):
    """Independent draws (1, k, d) that stand for another library's fit, so that their noise is no fault of that fit.

    Its `nodes` are the first few thousand, and those of `refined()` are all of them. `family` is as in `Drawn`.
    """

    from_nodes = True
    _used: int | None = 4096

    def __init__(self, density: Density, chains: Array, *, family: str | None = None, **labels: Any) -> None:
        super().__init__(density, chains, None, **labels)
        self.family = family

    @property
    def nodes(self) -> tuple[Array, Array]:  # type: ignore[override]
        points = self.chains[0, : self._used]
        return points, np.full(len(points), 1 / len(points))

    def refined(self) -> Approximation:
        whole = copy.copy(self)
        whole._used = None
        return whole

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return weighted.moments(*self.refined().nodes)

    def quantiles(self, levels: Array) -> Array:
        return weighted.quantiles(*self.refined().nodes, levels)

    def _sample(self, count: int, rng: np.random.Generator) -> Array:
        points, weights = self.refined().nodes
        return points[weighted.resample(weights, count, rng)]
