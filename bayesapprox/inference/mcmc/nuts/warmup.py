"""From dispersed starts to chains in the posterior's bulk, and settings that suit it."""

import math
from collections.abc import Sequence

import numpy as np

from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotConverged
from bayesapprox.core.mode import Mode
from bayesapprox.inference.mcmc.nuts.adaptation import (
    ACCEPTANCE,
    StepSize,
    diagonal_scale,
    log_mass_bounds,
    low_rank_metric,
)
from bayesapprox.inference.mcmc.nuts.trajectories import MAX_DEPTH, Settings, Trace
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import LowRank

CHAINS = policy.REPLICATES
#: A step may be split into 2⁸ parts before it counts as divergent.
_HALVINGS = 8
#: The windows in which the chains tune together: transitions, depth and halvings. The first are cheap, since a few
#: short moves with their gradients already say much about the metric.
_WINDOWS = (12, 4, 2), (16, 5, 2), (32, 6, _HALVINGS), (64, 8, _HALVINGS), (128, MAX_DEPTH, _HALVINGS)
#: A region with under e⁻¹⁰ of another's mass changes no answer.
_NEGLIGIBLE = 10.0
#: Chains whose means vary this many times as much as their own draws are in different modes.
_APART = 10.0
#: With no lag-one autocorrelation above this, the metric has made every direction alike. There is then no hard
#: region to allow for, and longer steps are worth their rejections.
_WHITENED, _WHITENED_ACCEPTANCE = 0.3, 0.75


class Warmup:
    """After it is built, `settings` are fixed and `positions` (chains, d) hold the chains' places.

    A chain begins at each of the `modes`, then at each of the `points`, and the rest are dispersed about `init`.
    `restarted` holds the chains that were found in a region of negligible mass, and set beside another. `duration` is
    a time for trajectories of a set length: half of what the last ones spanned, and at least a quarter of an orbit.
    """

    def __init__(
        self, density: Density, rng: np.random.Generator, modes: Sequence[Mode], points: Sequence[Array]
    ) -> None:
        self.density, self.rng, self.rngs = density, rng, rng.spawn(CHAINS)
        self.restarted: set[int] = set()
        # The sd of the log density over a Gaussian's draws.
        self._scatter = math.sqrt(len(density.space) / 2)
        self._one_mode = len({id(mode) for mode in modes}) == 1 and len(modes) == CHAINS
        self._approach(self._disperse(modes, points))
        self.settings = self._tune()
        self.duration = max(self._trace.steps.mean() * self._step_size, math.pi) / 2

    def _disperse(self, modes: Sequence[Mode], points: Sequence[Array]) -> Array:
        """Start as a mode's Gaussian says, or within 2 of `init` in every weight as Stan does; or nearer if need be.

        Returns a first scale for each chain.
        """
        density, d = self.density, len(self.density.space)
        centres, moves = np.tile(density.init, (CHAINS, 1)), self.rng.uniform(-2, 2, (CHAINS, d))
        floors = np.full(CHAINS, density.values(density.init[None])[0] - 1e4 * d)
        for chain, point in enumerate(points[: CHAINS - len(modes)], len(modes)):
            centres[chain], moves[chain] = point, 0
        for chain, mode in enumerate(modes):
            centres[chain], floors[chain] = mode.w, mode.height - 10 - 2 * d
            moves[chain] = mode.curvature.draw(self.rng.standard_normal(d))
        for _ in range(100):
            values, gradients = density.values_and_gradients(centres + moves)
            if not (poor := ~((values > floors) & np.isfinite(gradients).all(1))).any():
                self.positions, scale = centres + moves, np.abs(gradients).clip(1) ** -0.5
                if self._one_mode:  # each weight's sd when the others are held
                    curvature = modes[0].curvature
                    slopes = curvature.multiply(curvature.draw(self.rng.standard_normal((32, d))))
                    scale[:] = 1 / slopes.std(0)
                return scale
            centres[poor & ~moves.any(1)] = density.init
            moves[poor] *= self.rng.uniform(-1, 1, (poor.sum(), 1))
        raise NotConverged("No chain could start: the density or its gradient is undefined all around init.")

    def _run(self, settings: Settings, count: int) -> Trace:
        self._trace = settings.run(self.density, self.positions, self.rngs, count)
        self.positions = self._trace.draws[:, -1].copy()
        return self._trace

    def _approach(self, scale: Array) -> None:
        """Each chain climbs alone, with a step size and a diagonal metric of its own, until none is still rising."""
        sizes, before = [0.25] * CHAINS, np.full(CHAINS, -np.inf)
        for window in range(24):
            tuned = [StepSize(size, gain=2.0) for size in sizes]
            trace = self._run(Settings(LowRank.diagonal(scale), tuned, 3 if window < 2 else 4, 0), 8)
            scale, sizes = diagonal_scale(trace.draws, trace.gradients, scale), [each.average for each in tuned]
            level = trace.values.mean(1)
            if (level - before < 3 + 2 * self._scatter).all() and not trace.stayed.all(1).any():
                break
            before = level
        self._scale, self._step_size = np.median(scale, 0), float(np.median(sizes))

    def _tune(self) -> Settings:
        """Learn one metric from all the chains, in growing windows, for as long as that is cheap beside sampling."""
        for count, depth, halvings in _WINDOWS:
            metric = self._learn()
            draws = self._tune_step(metric, count, depth, halvings).draws
            with np.errstate(all="ignore"):
                correlation = 1 - np.min(np.square(np.diff(draws, axis=1)).mean((0, 1)) / draws.var((0, 1))) / 2
            if count >= 32 and count * (1 - correlation) > 13 * (1 + correlation):
                break
        metric, whitened = self._learn(), correlation < _WHITENED
        target = _WHITENED_ACCEPTANCE if whitened else ACCEPTANCE
        self._tune_step(metric, 12, self._quarter_orbit() if whitened else MAX_DEPTH, _HALVINGS, target)
        depth = self._quarter_orbit() if whitened else MAX_DEPTH
        return Settings(metric, [StepSize(self._step_size)] * CHAINS, depth, _HALVINGS)

    def _quarter_orbit(self) -> int:
        """The depth at which a draw from a standard normal is independent. Waiting for the U-turn can cost double."""
        return min(max(2, math.ceil(math.log2(2.6 / self._step_size))), MAX_DEPTH)

    def _tune_step(self, metric: LowRank, count: int, depth: int, halvings: int, target: float = ACCEPTANCE) -> Trace:
        shared = StepSize(self._step_size, 0.2, target)
        trace = self._run(Settings(metric, [shared] * CHAINS, depth, halvings), count)
        self._step_size = shared.average
        return trace

    def _learn(self) -> LowRank:
        good, d = self._regroup(), len(self._scale)
        draws, gradients = self._trace.draws[good], self._trace.gradients[good]

        def hessian(v: Array) -> Array:
            """By a difference of gradients, averaged over the chains' last places."""
            moved = self.density.values_and_gradients(draws[:, -1] + 1e-3 * v)[1]
            return (moved - gradients[:, -1]).mean(0) / 1e-3

        # Chains in different modes would otherwise make the metric as wide as the gap between those.
        means = draws.mean(1, keepdims=True)
        apart = means.var(0) > _APART * draws.var(1).mean(0)
        within = np.where(apart & (len(self._trace) >= 32) & ~np.bool(self._one_mode), draws - means, draws)
        metric = low_rank_metric(within.reshape(-1, d), gradients.reshape(-1, d), self._scale, hessian)
        self._scale = metric.scale
        return metric

    def _regroup(self) -> Array:
        """Move each chain that is in a region of negligible mass to another's. Returns those that were not.

        How many chains fall into a mode says how wide its basin is, and nothing about its mass.
        """
        trace = self._trace
        if len(trace) < 16 and len(self._scale) > policy.MODERATE:  # so few draws of so many weights show no mass
            return np.ones(CHAINS, bool)
        low, high = np.array(
            [log_mass_bounds(*own) for own in zip(trace.draws, trace.gradients, trace.values, strict=True)]
        ).T
        poor = high < low.max() - _NEGLIGIBLE - 3 * self._scatter
        for chain in np.flatnonzero(poor).tolist():
            self.positions[chain] = trace.draws[self.rng.choice(np.flatnonzero(~poor)), self.rng.integers(len(trace))]
            self.restarted.add(chain)
        return ~poor
