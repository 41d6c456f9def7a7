"""Looking for the modes that a climb from `init` does not reach."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from bayesapprox.core.capabilities import HasPrior
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable
from bayesapprox.inference import climb
from bayesapprox.inference.mode import Mode, find_mode, local_mode
from bayesapprox.numerics import derivatives
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.draws import normalise
from bayesapprox.numerics.mixture import StudentMixture

if TYPE_CHECKING:
    from bayesapprox.inference.sampling.ensembles import Ensembles

_MOST_MODES = 96
#: A mode with less than this share of the mass changes no verdict.
_MATTERS = 1e-4


@dataclass
class ModeSearch:
    """The modes found so far of a density without bounds, the first being the one that `init` leads to."""

    density: Density
    rng: np.random.Generator
    modes: list[Mode] = field(default_factory=list)
    starts: int = 0
    #: Whether the last starts had stopped finding new modes.
    saturated: bool = True
    #: Set if a climb ended higher than any mode without reaching one.
    doubt: str | None = None

    def __post_init__(self) -> None:
        self.modes = self.modes or [find_mode(self.density, self.rng)]

    @property
    def shares(self) -> Array:
        """Each mode's share of the mass, by Laplace's approximation."""
        return normalise(np.array([mode.log_mass for mode in self.modes]))[0]

    @property
    def heaviest(self) -> Mode:
        return self.modes[self.shares.argmax()]

    def mixture(self) -> StudentMixture:
        """One heavy-tailed component a mode. A light mode gets more than its share, which is only an estimate."""
        keep = self.shares > 1e-20
        modes = [mode for mode, kept in zip(self.modes, keep, strict=True) if kept]
        weights = 0.9 * self.shares[keep] + 0.1 * normalise(0.25 * np.log(self.shares[keep]))[0]
        return StudentMixture(weights, np.array([mode.w for mode in modes]), np.array([mode.root for mode in modes]))

    def ensembles(self, count: int, budget: float) -> "Ensembles":
        """A sampler whose walkers start among the modes."""
        from bayesapprox.inference.sampling.ensembles import WALKERS, Ensembles

        start = self.mixture().sample(count * WALKERS, self.rng).reshape(count, WALKERS, -1)
        return Ensembles(self.density, start, self.rng, budget, self.mixture(), self.heaviest)

    def wide(self) -> StudentMixture:
        """Where to start from: the prior's bulk; or, along a weight that it leaves free, far around the first mode."""
        mode = self.modes[0]
        sd = mode.curvature.sd()
        centre, width = mode.w.copy(), np.maximum(10 * sd, np.abs(mode.w))
        if isinstance(declared := self.density.declared, HasPrior):
            prior = declared.prior().unconstrained()
            with np.errstate(all="ignore"):
                top = climb.quasi_newton(prior, mode.w, rounds=2)
            reach = sd * derivatives.reach(prior.values, top, np.diag(sd))
            held = np.isfinite(reach.max(0)) & (reach.max(0) > sd / 4)
            centre[held], width[held] = top[held], np.maximum(reach.max(0), np.abs(mode.w - top) / 2)[held]
        return StudentMixture.diagonal(centre, width)

    def around_init(self) -> StudentMixture:
        """A start that owes nothing to any mode, for a funnel, whose mode lies deep in the neck and holds no mass."""
        init = self.density.init
        unit = np.where(init == 0, 1, np.abs(init))
        reach = derivatives.reach(self.density.values, init, np.diag(unit))
        return StudentMixture.diagonal(init, unit * np.clip(2 * reach.min(0), 1, 1e6))

    def run(self, patience: int, most: int, budget: float = np.inf) -> "ModeSearch":
        """Climb from wide starts until `patience` in a row find nothing new that matters, or the starts run out."""
        if self.density.declared.concave:
            return self
        wide, quiet, limit = self.wide(), 0, self.density.meter.spent + budget
        for attempt in range(most):
            quiet = 0 if self.climb_from(self._start(attempt, wide)) else quiet + 1
            # Among many modes, a run of repeats is likely even while some are unseen.
            if quiet >= patience + 3 * ((self.shares > _MATTERS).sum() - 1):
                return self
            if self.density.meter.spent > limit:
                break
        self.saturated = quiet >= patience
        return self

    def _start(self, attempt: int, wide: StudentMixture) -> Array:
        mode, d = self.modes[self.rng.choice(len(self.modes), p=self.shares)], len(self.modes[0].w)
        if attempt == 0:  # many models cannot tell a weight's sign
            return -mode.w
        match attempt % 4:
            case 0:
                candidates = mode.w * self.rng.choice([-1, 1, 1], (8, d))
            case 2:
                candidates = mode.w + mode.curvature.draw(self.rng.normal(size=(8, d))) * 10 ** self.rng.uniform(
                    0.5, 1.7
                )
            case _:
                candidates = wide.sample(8, self.rng)
        return candidates[np.argmax(self.density.values(candidates) > -np.inf)]

    @np.errstate(all="ignore")
    def climb_from(self, start: Array) -> bool:
        """Whether `start` leads to a new mode that matters. Any new mode is kept."""
        self.starts += 1
        w = climb.quasi_newton(self.density, start, self.modes[0].root, rounds=3)
        level, best = climb.height(self.density, w), max(mode.height for mode in self.modes)
        if level < best - 40 - 5 * len(w) or self._is_known(w, level):
            return False
        if len(self.modes) == _MOST_MODES:
            return True
        try:
            mode = local_mode(self.density, w, self.rng)
        except (NotApplicable, np.linalg.LinAlgError):
            return False
        if mode.kind not in ("peak", "corner", "flat"):
            if mode.height > best + 1e-3 or (mode.kind != "failed" and mode.height > best - 10):
                self.doubt = f"One start led to a place that is no mode, yet may hold much of the mass: {mode.reason}."
            return False
        if self._is_known(mode.w, mode.height):
            return False
        self.modes.append(mode)
        return bool(self.shares[-1] > _MATTERS)

    def _is_known(self, w: Array, level: float) -> bool:
        """Whether a straight path leads from w to the nearest known mode without going down."""
        distances = [np.linalg.norm(np.linalg.solve(mode.root, w - mode.w)) for mode in self.modes]
        nearest = self.modes[int(np.argmin(distances))]
        if min(distances) < 0.3:
            return True
        path = w + np.array([0.03, 0.2, 0.5, 0.8, 0.97])[:, None] * (nearest.w - w)
        return level <= nearest.height + 1e-3 and self.density.values(path).min() > level - 1e-3

    def describe(self) -> str:
        """What was searched, and what it gave."""
        if self.density.declared.concave:
            return "The posterior is log-concave, so it has one mode."
        count = int((self.shares > _MATTERS).sum())
        found = (
            f"{self.starts} climbs from the prior and from wide starts found {count} mode{'s' * (count > 1)} with mass"
        )
        return found + (
            "; a narrow one elsewhere could still be missed."
            if self.saturated
            else ", and ended too soon to rule out more."
        )
