"""Looking for the mass that a climb from `init` does not reach: other modes, far tails, and the mouth of a funnel."""

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.errors import NoMode, NotApplicable, NotConverged, OutOfEvaluations
from bayesapprox.core.mode import Mode
from bayesapprox.inference.explore import starts, tails
from bayesapprox.inference.explore.profile import BULK, Profile, fit_slice, trace
from bayesapprox.inference.optimise import climb
from bayesapprox.inference.optimise.mode import find_mode, local_mode
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import Dense
from bayesapprox.numerics.draws import log_sum_exp, normalise
from bayesapprox.numerics.mixture import StudentMixture

if TYPE_CHECKING:
    from bayesapprox.inference.mcmc.ensembles.ensembles import Ensembles

_MOST_MODES = 96
_MATTERS = 1e-4  # a mode with less than this share of the mass changes no verdict
_NEGLIGIBLE = 1e-7  # and one with less than this, by a rough estimate, is not worth an exact climb
_NEAR = 4.5  # sds from a mode, within which its own Gaussian stands for the density
_DISPLACED = 1.0  # nats by which a profile must outweigh the modes before it takes their place
_IN_STEP = 8  # climbs that share each batch of evaluations
_MOST_SCANNED = 30  # weights; among more, one line through a mode seldom meets another


class ModeSearch:
    """Where the mass of a density without bounds has been found so far. It begins from `modes`, or else from `init`."""

    #: Whether the last starts had stopped finding new modes.
    saturated = True
    #: Why the mass may be infinite; and why some may lie at a place that is no mode.
    improper: str | None = None
    _astray: str | None = None
    _displaced = False
    #: The evaluations at which even a round of climbs that is under way must stop.
    _limit = np.inf

    def __init__(self, density: Density, rng: np.random.Generator, modes: Sequence[Mode] = ()) -> None:
        self.density, self.rng, self.modes, self.climbs = density, rng, list(modes), 0
        #: Gaussians along a profile, which stand for mass that is far from every mode.
        self.slices: list[Mode] = []
        self._minor: list[Mode] = []
        self._symmetries: list[Array] = []
        self._surveyed: list[Mode] = []
        self._met: list[Array] = []
        self._crowded: list[int] = []
        self._necks: list[Profile] = []
        self._follow = cache(partial(trace, density))  # the funnel and the far field ask for the same profiles
        # Beyond this box lie only necks and endless plateaus, up which a climb would go on for ever.
        self._box = _everywhere(len(density.space))
        if not self.modes:
            try:
                self.modes = [find_mode(density, rng)]
                density.findings.modes.append(self.modes[0])
            except OutOfEvaluations:
                raise
            except (NoMode, NotConverged) as error:
                if density.declared.concave:
                    raise
                self._without_a_mode(error)

    @classmethod
    def from_findings(cls, density: Density, rng: np.random.Generator) -> "ModeSearch":
        """A search that takes over the modes that the methods found, and climbs from where their fits lie."""
        if density.declared.concave:
            return cls(density, rng)
        findings, modes = density.findings, list[Mode]()
        for mode in findings.modes:
            # A user's own method may have fitted some other density on the way.
            own = len(mode.w) == len(density.space) and abs(climb.height(density, mode.w) - mode.height) < 1e-6
            if own and _distances(modes, mode.w).min() > 0.3:
                modes.append(mode)
        search = cls(density, rng, modes)
        for points in findings.points:
            points = density.declared.space.transform.unconstrain(np.unique(points, axis=0))
            search._met.append(points[np.isfinite(points).all(1)])
        return search

    @property
    def shares(self) -> Array:
        """Each mode's share of the mass that the modes hold, by Laplace's approximation."""
        return normalise(_log_masses(self.modes))[0]

    @property
    def heaviest(self) -> Mode:
        return max(self.modes + self.slices, key=_log_mass)

    @property
    def in_a_funnel(self) -> bool:
        """Whether most mass lies in a funnel's mouth. A slice can also be heaviest on a ridge between modes."""
        return self.heaviest not in self.modes and (self._displaced or not self.modes)

    @property
    def doubt(self) -> str | None:
        """Why a sampler that covers all that was found may still be wrong."""
        lacking = None if self.saturated and not self._crowded else f"Some modes may be missing: {self.describe()}"
        return self.improper or self._astray or lacking

    def mixture(self, slices: bool = True) -> StudentMixture:
        """One heavy-tailed component a mode or slice. A light one gets more than its estimated share."""
        shares = normalise(_log_masses(parts := self.modes + self.slices * slices))[0]
        parts = [part for part, share in zip(parts, shares, strict=True) if share > 1e-10]
        weights = 0.9 * shares[shares > 1e-10] + 0.1 * normalise(0.25 * np.log(shares[shares > 1e-10]))[0]
        return StudentMixture(weights, np.array([part.w for part in parts]), np.array([part.root for part in parts]))

    def ensembles(self, count: int, budget: float) -> "Ensembles":
        """A sampler whose walkers start where the mass was found."""
        from bayesapprox.inference.mcmc.ensembles.ensembles import WALKERS, Ensembles

        walkers = WALKERS if self.density.batched or count < 8 else WALKERS // 2  # warm-up costs as much for each
        start = self.mixture().sample(count * walkers, self.rng).reshape(count, walkers, -1)
        return Ensembles(self.density, start, self.rng, budget, self.mixture(), self.heaviest)

    def glance(self) -> "ModeSearch":
        """The quick look that a shortcut can afford."""
        if not self.density.declared.concave:
            first = self.heaviest
            self._judge_tails(tails.profiles(self.density, first, False, self._follow))
            region = starts.wide(self.density, first)
            if len(first.w) <= _MOST_SCANNED:
                self._climb(self._unknown(starts.scan(self.density, first, region, 32, 512)[0])[:4])
            self._climb(self._random_starts(4, region))
        return self

    def run(self, patience: int, budget: float = np.inf) -> "ModeSearch":
        """Survey the heaviest mode, and climb from wide starts until `patience` in a row find nothing that matters."""
        if self.density.declared.concave:
            return self
        quiet, limit, most = 0, self.density.meter.spent + budget, self.climbs + 16 * patience + 200
        self._limit, region = limit + budget / 2, starts.wide(self.density, self.heaviest)
        self._survey(region)
        while self._met:
            self.examine(self._met.pop())
        if len(self.density.space) <= 3:
            self.examine(region.sample(4096 if self.density.batched else 256, self.rng))
        # Among many modes, a run of repeats is likely even while some are unseen.
        while quiet < patience + 3 * (self._count - 1) and self.density.meter.spent < limit and self.climbs < most:
            quiet = 0 if self._climb(self._random_starts(_IN_STEP, region)) else quiet + _IN_STEP
            self._survey(region)
            if not self._may_go_on:
                break
        self.saturated, self._limit = quiet >= patience and self._may_go_on, np.inf
        return self

    def examine(self, points: Array) -> None:
        """Climb from those of `points` (k, d) where the density most exceeds what the modes account for."""
        if not len(points):
            return
        heights = self.density.values(points)
        excess = np.nan_to_num(heights - self.mixture().log_prob(points), nan=-np.inf, neginf=-np.inf)
        order = np.array(list(dict.fromkeys([heights.argmax(), *np.argsort(-excess)])))
        self._work_through(points[order[heights[order] > -np.inf]])

    def describe(self) -> str:
        """What was searched, and what it gave."""
        if self.density.declared.concave:
            return "The posterior is log-concave, so it has one mode."
        count = self._count
        found = (
            f"{self.climbs} climbs from scans and wide starts found {count or 'no'} mode{'s' * (count > 1)} with mass"
        )
        if self._crowded:
            return f"{found}, and {self.density.names[self._crowded[0]]} has more peaks than a scan could resolve."
        if not self.saturated:
            return f"{found}, and ended too soon to rule out more."
        return f"{found}; a narrow one elsewhere could still be missed."

    @property
    def log_total(self) -> float:
        """A rough log of the density's integral."""
        return float(log_sum_exp(_log_masses(self.modes + self.slices)))

    @property
    def _may_go_on(self) -> bool:
        return len(self.modes) <= _MOST_MODES and self.density.meter.spent < self._limit

    @property
    def _count(self) -> int:
        return int((_log_masses(self.modes) > self.log_total + np.log(_MATTERS)).sum())

    def _without_a_mode(self, error: Exception) -> None:
        """Start from the bulk of a funnel, if that is why there is no mode; and otherwise from `init`."""
        start = starts.at_init(self.density)
        if not self._follow_funnel(start):
            self.slices, self._surveyed = [start], [start]
            self._astray = f"The mass was sought only from init, and may not be finite. {error}"

    def _follow_funnel(self, start: Mode) -> bool:
        """Whether some weight makes a funnel whose mass lies far from every mode. If so, slices now cover it."""
        if (weight := tails.funnel_weight(self.density, start)) is None:
            return False
        first = start
        if start.is_maximum:  # it may lie a long way down the neck
            coarse = [self._follow(start, weight, side) for side in (-1, 1)]
            self._judge_tails(coarse)
            found = [part for profile in coarse if not profile.endless for part in profile.parts()]
            start = max([start, *found], key=_log_mass)
        parts, sides = self._bulk(start, weight)
        if len(parts) < 3:
            return False
        self._judge_tails(sides)
        displaced = not self.modes or float(log_sum_exp(_log_masses(parts))) > self.log_total + _DISPLACED
        for side, profile in enumerate(sides):
            # A neck may begin only beyond the bulk, where the data no longer hold the weights apart.
            if profile.is_a_neck or self._follow(first, weight, 2 * side - 1).is_a_neck:
                centre = max(parts, key=_log_mass).w[weight]
                self._box[side, weight] = centre if displaced else profile.places[-1]
        self.slices, self._displaced = parts if displaced else [], displaced
        return displaced

    def _survey(self, region: StudentMixture) -> None:
        """Follow the tails of the heaviest mode and scan through it; and again, if that leads to a heavier one."""
        while not self._surveyed or self.heaviest.log_mass > self._surveyed[-1].log_mass + 1:
            centre = self.heaviest
            funnel = centre.kind == "slice"
            if not funnel:
                self._box, self.slices, self.improper, self._displaced = _everywhere(len(centre.w)), [], None, False
                funnel = self._follow_funnel(centre)
            # In a funnel, every slice of another weight has a neck of its own.
            found = tails.profiles(self.density, centre := self.heaviest, not funnel, self._follow)
            self._judge_tails(found)
            finite = [profile for profile in found if not profile.endless]
            self._necks += [profile for profile in finite if profile.is_a_neck]
            if len(centre.w) <= _MOST_SCANNED:
                sizes = (512 if len(centre.w) <= 3 else 128, 2**15) if self.density.batched else (64, 2**12)
                peaks, self._crowded = starts.scan(self.density, centre, region, *sizes)
                self._work_through(np.vstack([*map(_summits, finite), peaks]))
            if not funnel and self.heaviest.log_mass <= centre.log_mass + 1:
                self._cover(finite, centre)
                centre = self.heaviest
            self._surveyed.append(centre)

    def _judge_tails(self, found: list[Profile]) -> None:
        self.improper = self.improper or tails.why_improper(self.density, found)
        self.density.findings.doubt = self.improper or self.density.findings.doubt
        for profile in filter(lambda each: each.endless, found):
            places = profile.places
            self._box[int(places[-1] > places[0]), profile.weight] = places[len(places) // 3]

    def _cover(self, found: list[Profile], centre: Mode) -> None:
        """Add slices along the weight whose variance owes most to places far from every mode, if it owes much."""
        worst, start, weight = 0.0, None, 0
        for profile in found:
            for part in profile.parts():
                share, sds = part.log_mass - self.log_total, np.abs(part.w - centre.w) / centre.curvature.sd()
                effect = share + 2 * np.log(sds[profile.weight] + 1e-9)
                if effect > worst and share > np.log(_NEGLIGIBLE) and _distances(self.modes, part.w).min() > _NEAR:
                    worst, start, weight = effect, part, profile.weight
        if start:
            self.slices = self._bulk(start, weight)[0]

    def _bulk(self, start: Mode, weight: int) -> tuple[list[Mode], list[Profile]]:
        """Slices close enough to overlap, for as far as they hold mass; and the profiles down and up from `start`."""
        down, up = (trace(self.density, start, weight, side, fine=True) for side in (-1, 1))
        parts = Profile(weight, down.slices[:0:-1] + up.slices).parts()
        top = _log_masses(parts).max(initial=-np.inf)
        return [part for part in parts if part.log_mass > top - BULK], [down, up]

    def _random_starts(self, count: int, region: StudentMixture) -> Array:
        parts, d = self.modes or self.slices, len(self.density.space)
        candidates = region.sample(4 * count, self.rng).reshape(count, 4, d)
        for k, tries in enumerate(candidates):
            mode = parts[self.rng.choice(len(parts), p=normalise(_log_masses(parts))[0])]
            if k % 4 == 1:
                tries[:] = mode.w + mode.curvature.draw(self.rng.normal(size=(4, d))) * 10 ** self.rng.uniform(0.5, 1.7)
            elif k % 8 == 2:  # many models cannot tell a weight's sign
                tries[:] = mode.w * (self.rng.choice([-1, 1, 1], (4, d)) if self.climbs > 32 else -1)
            elif k % 8 == 6:  # or the order of their parts
                tries[:] = self.rng.permuted(np.tile(mode.w, (4, 1)), axis=1)
        possible = self.density.values(np.concatenate(candidates)).reshape(count, 4) > -np.inf
        return candidates[np.arange(count), possible.argmax(1)]

    def _unknown(self, points: Array) -> Array:
        return points[np.array([_distances(self.modes + self._minor, w).min() > 1 for w in points], bool)]

    def _work_through(self, points: Array) -> None:
        """Climb from `points` in order, for as long as each few lead to a mode that matters."""
        for first in range(0, len(points), _IN_STEP):
            batch = self._unknown(points[first : first + _IN_STEP])
            if (len(batch) and not self._climb(batch)) or not self._may_go_on:
                return

    @np.errstate(all="ignore")
    def _climb(self, points: Array) -> bool:
        """Whether any of `points` leads to a new mode that matters. Its images under every symmetry are tried too."""
        found = False
        while len(points) and self._may_go_on:
            self.climbs += len(points)
            if not (fresh := self._reached(points)):
                break
            found, first = True, self.modes[0].w
            for matrix in (starts.symmetry(first, mode.w) for mode in fresh):
                if matrix is not None and len(self._symmetries) < 8:
                    self._symmetries.append(matrix)
            images = np.array([matrix @ mode.w for mode in self.modes for matrix in self._symmetries])
            images = self._unknown(images.reshape(-1, len(first)))
            points = np.unique(images.round(6), axis=0)[: 4 * _IN_STEP]
        return found

    def _reached(self, points: Array) -> list[Mode]:
        """The new modes that matter, from one round of climbs. The search's own limit cuts it short."""
        meter, best, fresh = self.density.meter, self.heaviest, list[Mode]()
        try:
            with meter.allowing(self._limit - meter.spent):
                ends, heights = climb.together(self.density, points, best.root, best.noise, self._is_done)
                for k in np.argsort(-heights):
                    fresh += filter(None, [self._arrive(ends[k], heights[k])])
        except OutOfEvaluations:
            if self._limit >= meter.limit:
                raise
            self._limit = meter.spent
        return fresh

    def _is_done(self, w: Array, height: float) -> bool:
        """Whether a climb has left the box, or is so plainly on the slope of a known mode that it need not go on."""
        if ((w < self._box[0]) | (w > self._box[1])).any():
            return True
        known = self.modes + self._minor
        distances = _distances(known, w)
        if (distance := distances.min()) > 3:
            return False
        fall = known[distances.argmin()].height - height
        return bool(distance < 0.3 or abs(fall - distance**2 / 2) < 0.1 * distance**2)

    def _arrive(self, w: Array, height: float) -> Mode | None:
        """The mode at the end of a climb, if it is new and matters. A lighter one is kept too."""
        best = self.heaviest.height
        if height < best - 40 - 5 * len(w) or self._is_done(w, height) or self._is_joined(w, height):
            return None
        if height < best - 5:
            rough = fit_slice(self.density, w, height, self.heaviest.root)
            minor = Mode(w := rough.w, rough.height, Dense(rough.root))
            if self._is_done(w, rough.height):
                return None
            if rough.settled and minor.log_mass < self.log_total + np.log(_NEGLIGIBLE):
                self._minor.append(minor)
                return None
        try:
            mode = local_mode(self.density, w, self.rng)
        except (NotApplicable, np.linalg.LinAlgError):
            return None
        if not mode.is_maximum:
            level = mode.kind in ("ridge", "endless") and mode.height > best - 10
            weighed = mode.kind == "spike" and any(neck.leads_to(mode.w) for neck in self._necks)
            if (level or mode.height > best + 1e-3) and not weighed and not self._is_done(mode.w, mode.height):
                self._astray = (
                    f"One start led to a place that is no mode, yet may hold much of the mass: {mode.reason}."
                )
            return None
        if self._is_done(mode.w, mode.height) or self._is_joined(mode.w, mode.height):
            return None
        self.modes.append(mode)
        self.density.findings.modes.append(mode)
        if len(self.modes) > _MOST_MODES and self.shares.min() < _MATTERS / 10:  # make room for heavier ones
            self._minor.append(self.modes.pop(self.shares.argmin()))
        return mode if mode.log_mass > self.log_total + np.log(_MATTERS) else None

    def _is_joined(self, w: Array, height: float) -> bool:
        """Whether a straight path leads from w to the nearest known mode without going down."""
        if not self.modes:
            return False
        nearest = self.modes[_distances(self.modes, w).argmin()]
        path, slack = w + np.array([0.03, 0.2, 0.5, 0.8, 0.97])[:, None] * (nearest.w - w), 1e-3 + 5 * nearest.noise
        return height <= nearest.height + slack and self.density.values(path).min() > height - slack


def _everywhere(d: int) -> Array:
    return np.outer([-1, 1], np.full(d, np.inf))


def _log_mass(part: Mode) -> float:
    return part.log_mass


def _log_masses(parts: Sequence[Mode]) -> Array:
    return np.array([part.log_mass for part in parts])


def _distances(modes: Sequence[Mode], w: Array) -> Array:
    """From each mode, in its own sds."""
    return np.array([math.hypot(*mode.whitener @ (w - mode.w)) for mode in modes] or [np.inf])


def _summits(profile: Profile) -> Array:
    """The slices (k, d) that are higher than the one before and the one after."""
    points, rises = np.array([each.w for each in profile.slices]), np.diff([each.height for each in profile.slices]) > 0
    return points[1:-1][rises[:-1] & ~rises[1:]]
