"""Looking for the mass that a climb from `init` does not reach: other modes, and far tails."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.doubts import Cause, Doubt
from bayesapprox.core.errors import NoMode, NotApplicable, NotConverged, OutOfEvaluations
from bayesapprox.core.findings import standing
from bayesapprox.core.mode import Mode
from bayesapprox.inference.optimise import climb
from bayesapprox.inference.optimise.mode import find_mode, local_mode
from bayesapprox.inference.probes import starts, tails
from bayesapprox.inference.probes.levels import LevelRegion, level_regions
from bayesapprox.inference.probes.profile import BULK, Profile, Slice, fit_slice, trace
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import Dense
from bayesapprox.numerics.draws import log_sum_exp, normalise
from bayesapprox.numerics.mixture import StudentMixture

_NEAR = 4.5  # sds from a mode, within which its own Gaussian stands for the density
_VALLEY = 5.0  # nats: a dip that trajectories seldom cross
_IN_STEP = 8  # climbs that share each batch of evaluations
#: A thorough search among few weights looks at this many points of the wide region, and climbs from the most promising.
_SCREENED, _SCREENED_IN_BATCHES = 1024, 4096


def climb_budget(density: Density) -> float:
    """The evaluations that a climb or a profile deserves in a quick look."""
    gradients = policy.QUICK_LOOK + policy.QUICK_LOOK_PER_WEIGHT * min(len(density.space), policy.MODERATE)
    return gradients * density._gradient_cost


def every_call_counts(density: Density) -> bool:
    """Whether there is no gradient and a batch saves nothing, as for a plain Python function of one point."""
    return not (density.batched or density.has_gradient)


class ModeSearch:
    """Where the mass of a density without bounds has been found so far, beginning with the `modes` given."""

    #: Whether the last starts had stopped finding new modes, and whether its budget cut some work short.
    saturated, cut_short = True, False
    #: Why it began without a mode, if it did.
    no_mode: str | None = None
    #: The evaluations at which even a round of climbs that is under way must stop.
    _limit = np.inf
    _beyond_a_valley = False
    #: Whether a survey scans through the mode, and whether it follows every weight's tails or only the suspect ones.
    _scans = _every_tail = False

    def __init__(self, density: Density, rng: np.random.Generator, modes: Sequence[Mode] = ()) -> None:
        self.density, self.rng, self.modes, self.climbs = density, rng, list(modes), 0
        #: Gaussians along a profile, which stand for mass that is far from every mode.
        self.slices: list[Mode] = []
        #: Batches of places (k, d) that someone else has met, and that have not been examined yet.
        self.met: list[Array] = []
        #: The weights that have more peaks than a scan could resolve.
        self.unresolved: list[int] = []
        #: The level regions that a grid has covered.
        self.covered: list[LevelRegion] = []
        #: Where chains should start, if the modes cannot be listed.
        self.fresh_starts: list[Array] = []
        #: The climbs that ended far below every mode.
        self._stranded = 0
        self._doubts: list[Doubt] = []
        #: Modes that hold next to no mass. They are kept so that later climbs can stop at them.
        self._minor: list[Mode] = []
        #: Signed permutation matrices that have carried one mode onto another.
        self._symmetries: list[Array] = []
        #: The modes whose tails and lines have been probed, and those of the profiles that ran up a funnel's neck.
        self._surveyed: list[Mode] = []
        self._necks: list[Profile] = []
        #: The climbs from wide starts since the last that found a mode that matters.
        self._fruitless = 0
        # Beyond this box lie only endless plateaus, up which a climb would go on for ever.
        self._box = np.outer([-1, 1], np.full(len(density.space), np.inf))

    def take_findings(self) -> "ModeSearch":
        """Take over the modes that the methods found, and the places where their fits lie."""
        density, findings = self.density, self.density.findings
        points = list(findings.points)
        for mode in findings.modes:
            # A user's own method may have fitted some other density on the way.
            if len(mode.w) != len(density.space):
                continue
            if abs(climb.height(density, mode.w) - mode.height) > 1e-6:
                points.append(density.declared.unconstrained().to_declared(mode.w[None]))
            elif _distances(self.modes, mode.w).min() > 0.3:
                self.modes.append(mode)
        for batch in points:
            self.meet(batch)
        return self

    @np.errstate(all="ignore")
    def meet(self, W: Array) -> None:
        """Take note of places (k, d), in the declared coordinates, for the next run to examine."""
        places = self.density.from_declared(np.unique(W, axis=0))
        self.met.append(places[np.isfinite(places).all(1)])

    def begin(self, budget: float = np.inf) -> "ModeSearch":
        """Climb from `init`, unless a mode is known already. If there is none, a slice at `init` stands in."""
        if self.modes or self.slices:
            return self
        try:
            with self.density.meter.allowing(budget):
                self._add(find_mode(self.density, self.rng))
        except (NoMode, NotConverged):
            if self.density.declared.concave or self.density.meter.left < 1 + budget / 10 < np.inf:
                raise
            self.without_a_mode("The optimiser reached no mode, so no other was sought.")
        return self

    def without_a_mode(self, reason: str) -> "ModeSearch":
        self.no_mode, self.slices = reason, [starts.at_init(self.density)]
        return self

    @property
    def shares(self) -> Array:
        """Each mode's share of the mass that the modes hold, by Laplace's approximation."""
        return normalise(_log_masses(self.modes))[0]

    @property
    def heaviest(self) -> Mode:
        return max(self.modes + self.slices, key=_log_mass)

    @property
    def heavy(self) -> list[Mode]:
        """The modes that matter, heaviest first."""
        least = self.log_total + np.log(policy.HEAVY_SHARE)
        return sorted((mode for mode in self.modes if mode.log_mass > least), key=_log_mass, reverse=True)

    @property
    def is_in_pieces(self) -> bool:
        """Whether valleys divide the mass."""
        return len(self.heavy) + (bool(self.slices) and self._beyond_a_valley) > 1 or bool(self.unresolved)

    @property
    def is_rugged(self) -> bool:
        """Whether climbs end in more than one place, so that they may have stopped short of where the mass is."""
        return len(self.modes + self._minor) > 1 or self._stranded > self.climbs / _IN_STEP

    @property
    def log_total(self) -> float:
        """A rough log of the density's integral."""
        return float(log_sum_exp(_log_masses(self.modes + self.slices)))

    @property
    def doubts(self) -> list[Doubt]:
        """Why a sampler that covers all that was found may still be wrong."""
        lacking = [Doubt(Cause.MISSING_MASS, f"Some modes may be missing: {self.describe()}")]
        return standing(self._doubts, self.modes) + lacking * (not self.saturated or bool(self.unresolved))

    @property
    def improper(self) -> str | None:
        """Why the mass may be infinite."""
        return next((doubt.message for doubt in self.doubts if doubt.cause is Cause.IMPROPER), None)

    def describe(self) -> str:
        """What was searched, and what it gave."""
        if self.density.declared.concave:
            return "The posterior is log-concave, so it has one mode."
        if self.no_mode and not self.climbs:
            return self.no_mode
        count = len(self.heavy)
        what = f"{count} mode{'s' * (count > 1)} with mass" if count else "the mass spread far from any mode"
        found = f"{self.climbs} climbs from scans and wide starts found {what}"
        if self.covered:
            found += f", also on a grid over {' and '.join(self.covered[-1].names)}"
        if self.unresolved:
            return f"{found}, and {self.density.names[self.unresolved[0]]} has more peaks than a scan could resolve."
        if not self.saturated:
            return f"{found}, and ended too soon to rule out more."
        return f"{found}; a narrow one elsewhere could still be missed."

    def mixture(self, slices: bool = True) -> StudentMixture:
        """One heavy-tailed component a mode or slice. A light one gets more than its estimated share."""
        shares = normalise(_log_masses(parts := self.modes + self.slices * slices))[0]
        parts = [part for part, share in zip(parts, shares, strict=True) if share > 1e-10]
        weights = 0.9 * shares[shares > 1e-10] + 0.1 * normalise(0.25 * np.log(shares[shares > 1e-10]))[0]
        return StudentMixture(weights, np.array([part.w for part in parts]), np.array([part.root for part in parts]))

    def quick_look(self) -> "ModeSearch":
        """The quick look that a shortcut can afford."""
        if self.density.declared.concave:
            return self
        first, region, points = self.heaviest, starts.wide(self.density, self.heaviest), list[Array]()
        with self._within((budget := climb_budget(self.density)) + 8 * len(first.w)):
            points += map(_summits, self.look_at_tails(first, thorough=False))
        if len(first.w) <= 3 * policy.FEW:
            with self._within(max(budget, 2**12)):
                points.append(starts.scan(self.density, first, region, 32, 512).peaks)
        with self._within(3 * budget):
            self._climb(self._unknown(np.vstack([first.w, *points]))[:4])
            self._climb(self._random_starts(4, region))
        return self

    def run(self, patience: int, budget: float = np.inf) -> "ModeSearch":
        """Survey the heaviest mode, and climb from wide starts until `patience` in a row find nothing that matters.

        Run again with more patience, it goes on where it stopped.
        """
        if self.begin(budget).density.declared.concave:
            return self
        d, most, finished = len(self.density.space), self.climbs + 16 * patience + 200, False
        # Among many weights, a line through a mode seldom meets another.
        scans = d <= (policy.MANY if patience >= policy.THOROUGH.patience else 3 * policy.FEW)
        every_tail = patience > policy.BRIEF_PATIENCE
        if scans > self._scans or every_tail > self._every_tail:
            self._surveyed, self._scans, self._every_tail = [], scans, every_tail
        with self._within(1.5 * budget):
            self._survey(region := starts.wide(self.density, self.heaviest))
            if d <= policy.FEW and patience >= policy.THOROUGH.patience:
                count = _SCREENED_IN_BATCHES if self.density.batched and self.is_rugged else _SCREENED
                self.met.append(region.sample(int(min(count, budget / 8)), self.rng))
            queues = [self._most_promising_first(points) for points in self.met]
            # Among few weights a step of the climbs costs mostly its overhead, so the first of all of them go together.
            if d <= policy.FEW and self._fruitless < patience and not self.is_rugged:
                count = patience - self._fruitless
                firsts = [self._unknown(queue[:_IN_STEP]) for queue in queues]
                found = self._climb(np.vstack([*firsts, self._random_starts(count, region)]))
                self._fruitless = 0 if found else patience
                queues = queues if found else []
            for queue in queues:
                self._work_through(queue)
            self.met = []
            self._survey(region)
            # Among many modes, a run of repeats is likely even while some are unseen.
            while self._fruitless < patience + 3 * (len(self.heavy) - 1) and self.climbs < most and self._may_go_on:
                self._fruitless = (
                    0 if self._climb(self._random_starts(_IN_STEP, region)) else self._fruitless + _IN_STEP
                )
                self._survey(region)
            finished = self._may_go_on
        self.saturated = finished and self._fruitless >= patience
        return self

    def examine(self, points: Array) -> None:
        """Climb from those of `points` (k, d) where the density most exceeds what the modes account for."""
        self._work_through(self._most_promising_first(points))

    def _most_promising_first(self, points: Array) -> Array:
        """Without those at which the density is zero."""
        if not len(points):
            return points
        heights, parts = self.density.values(points), self.modes + self.slices
        # A Student's t about each, so that mere distance does not decide the order.
        tail = 6 + 3 * points.shape[1]
        explained = [part.height - tail * np.log1p(part.distance(points) ** 2 / (2 * tail)) for part in parts]
        excess = np.nan_to_num(heights - np.max(explained, axis=0), nan=-np.inf, neginf=-np.inf)
        order = np.argsort(-excess)
        order = np.append(heights.argmax(), order[order != heights.argmax()])
        return points[order[heights[order] > -np.inf]]

    def look_at_tails(self, start: Mode, thorough: bool) -> list[Profile]:
        """The profiles from `start` that end. Any that does not is a doubt."""
        found = tails.profiles(self.density, start, thorough, self._every_tail)
        for profile in filter(lambda each: each.endless, found):
            self.doubt(Cause.IMPROPER, tails.why_improper(self.density, profile), profile.slices[-1])
            places = profile.places
            self._box[int(places[-1] > places[0]), profile.weight] = places[len(places) // 3]
        return [profile for profile in found if not profile.endless]

    def doubt(self, cause: Cause, message: str, place: Slice | Mode) -> None:
        """Record a doubt about a place, unless there is one of its kind about a place as high.

        Infinite mass is a fact about the posterior, so that doubt goes into the findings, where every verdict reads it.
        Of any other place the findings keep only the position, for the reference's own search to examine.
        """
        if all(cause is not known.cause or place.height > known.height + 1 for known in self._doubts):
            self._doubts.append(doubt := Doubt(cause, message, height=place.height))
            if cause is Cause.IMPROPER:
                self.density.findings.doubts.append(doubt)
            else:
                self.density.findings.points.append(self.density.to_declared(place.w[None]))

    @contextmanager
    def _within(self, budget: float) -> Iterator[None]:
        """The search's own budget ends the block quietly. The user's limit does not."""
        meter = self.density.meter
        own, self._limit = budget < meter.left, meter.spent + budget
        try:
            with meter.allowing(budget):
                yield
        except OutOfEvaluations:
            if not own:
                raise
            self.cut_short = True
        self._limit = np.inf

    @property
    def _may_go_on(self) -> bool:
        """Among more than a few weights, it is hopeless to list the modes once most climbs reach a new one."""
        hopeless = len(self.density.space) > policy.FEW and len(self.modes) > max(_IN_STEP / 2, 0.4 * self.climbs)
        return len(self.modes) <= policy.MOST_MODES and not hopeless and self.density.meter.spent < self._limit

    def _add(self, mode: Mode) -> None:
        self.modes.append(mode)
        self.density.findings.modes.append(mode)

    def _survey(self, region: starts.Region) -> None:
        """Follow the tails of the heaviest mode and scan through it; and again, if that leads to a heavier one."""
        while self.modes and (centre := max(self.modes, key=_log_mass)) not in self._surveyed:
            if self._surveyed and centre.log_mass <= self._surveyed[-1].log_mass + 1:
                return
            self._surveyed.append(centre)
            self.slices, found = [], self.look_at_tails(centre, thorough=True)
            self._necks += [profile for profile in found if profile.is_a_neck]
            d = len(centre.w)
            scanned = starts.Scan(np.empty((0, d)), [], [])
            if self._scans:
                least = 512 if d <= policy.TINY else 128 if d <= policy.FEW else 64
                sizes = (least, 2**15) if self.density.batched else (64 if d <= policy.FEW else 32, 2**12)
                scanned = starts.scan(self.density, centre, region, *sizes)
                self.unresolved = scanned.unresolved
            self._work_through(self._unknown(np.vstack([*map(_summits, found), scanned.peaks])))
            if self.heaviest.log_mass <= centre.log_mass + 1 and self._every_tail:
                for level in level_regions(self.density, centre, scanned.flattening):
                    self._search_level(level, centre)
            if self.heaviest.log_mass <= centre.log_mass + 1:
                self._add_slices(found, centre)

    @np.errstate(all="ignore")
    def _search_level(self, region: LevelRegion, centre: Mode) -> None:
        """Cover a level region with a grid, and climb from its summits. One that is too large for that is a doubt."""
        density = self.density
        most = policy.MOST_CELLS if density.batched else policy.MOST_SLOW_CELLS
        if region.cells <= min(most, density.meter.left / 2):
            summits = region.summits()
            self.covered.append(region)
            self._climb(self._unknown(density.from_declared(region.density.to_declared(summits))))
            return
        # A region that only seems level along the lines through the mode leads climbs back to the known modes.
        points = region.density.to_declared(region.at(self.rng.random((2 * _IN_STEP, len(region.levels)))))
        ends, heights = climb.together(density, density.from_declared(points), centre.curvature, 0.0, self._is_done)
        possible = heights > -np.inf
        returned = [_distances(self.modes, end).min() < _NEAR for end in ends[possible]]
        if sum(returned) < len(returned) / 2:
            self.doubt(
                Cause.MISSING_MASS,
                f"The density is level along {' and '.join(region.names)}, over a region that could hold "
                f"{region.cells:.1g} peaks as narrow as the one found. That is too many to search, so narrow the "
                "bounds or the prior.",
                centre,
            )

    def _add_slices(self, found: list[Profile], centre: Mode) -> None:
        """Add slices along the weight whose variance owes most to places far from every mode, if it owes much."""
        worst, start, weight, sd = 0.0, None, 0, centre.curvature.sd()
        for profile in found:
            for place, part in enumerate(parts := profile.parts(centre)):
                share, sds = part.log_mass - self.log_total, abs(part.w - centre.w)[profile.weight] / sd[profile.weight]
                effect = share + 2 * np.log(sds + 1e-9)
                if (
                    effect > worst
                    and share > np.log(policy.NEGLIGIBLE_SHARE)
                    and _distances(self.modes, part.w).min() > _NEAR
                ):
                    worst, start, weight = effect, part, profile.weight
                    self._beyond_a_valley = _log_masses(parts[: place + 1]).min() < part.log_mass - _VALLEY
        if start and len(sd) > policy.MODERATE:
            far = f"Along {self.density.names[weight]}, some of the mass lies far from every mode."
            self.doubt(Cause.MISSING_MASS, far, start)
        elif start:
            # Close enough to overlap, for as far as they hold mass.
            down, up = (trace(self.density, start, weight, side, fine=True) for side in (-1, 1))
            parts = Profile(weight, down.slices[:0:-1] + up.slices).parts(centre)
            top = _log_masses(parts).max(initial=-np.inf)
            self.slices = [part for part in parts if part.log_mass > top - BULK]

    def _random_starts(self, count: int, region: starts.Region) -> Array:
        parts, d = self.modes or self.slices, len(self.density.space)
        candidates = region.sample(4 * count, self.rng).reshape(count, 4, d)
        chosen = self.rng.choice(len(parts), count, p=normalise(_log_masses(parts))[0])
        for k, tries in enumerate(candidates):
            mode = parts[chosen[k]]
            if k % 4 == 1:
                tries[:] = mode.w + mode.curvature.draw(self.rng.normal(size=(4, d))) * 10 ** self.rng.uniform(0.5, 1.7)
            elif k % 8 == 2:  # many models cannot tell a weight's sign
                tries[:] = mode.w * (self.rng.choice([-1, 1, 1], (4, d)) if self.climbs + k > 32 else -1)
            elif k % 8 == 6:  # or the order of their parts
                tries[:] = self.rng.permuted(np.tile(mode.w, (4, 1)), axis=1)
        possible = self.density.values(np.concatenate(candidates)).reshape(count, 4) > -np.inf
        return candidates[np.arange(count), possible.argmax(1)]

    def _unknown(self, points: Array) -> Array:
        far = [mode.distance(points) > 1 for mode in self.modes + self._minor]
        return points[np.all(far, axis=0)] if far else points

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
            self.climbs, best = self.climbs + len(points), self.heaviest
            ends, heights = climb.together(self.density, points, best.curvature, best.noise, self._is_done)
            if not (fresh := list(filter(None, (self._arrive(ends[k], heights[k]) for k in np.argsort(-heights))))):
                break
            found, first = True, self.modes[0].w
            for matrix in (starts.symmetry(first, mode.w) for mode in fresh):
                if matrix is not None and len(self._symmetries) < 8:
                    self._symmetries.append(matrix)
            images = np.array([matrix @ mode.w for mode in self.modes for matrix in self._symmetries])
            images = self._unknown(images.reshape(-1, len(first)))
            points = np.unique(images.round(6), axis=0)[: 4 * _IN_STEP]
        return found

    def _is_done(self, w: Array, height: float) -> bool:
        """Whether a climb has left the box, or is so plainly on the slope of a known mode that it need not go on."""
        if ((w < self._box[0]) | (w > self._box[1])).any():
            return True
        # A distance costs d², and the height alone shows that most of a climb is beyond 3 sds.
        known = [mode for mode in self.modes + self._minor if height > mode.height - 5.5]
        distances = _distances(known, w)
        if (distance := distances.min()) > 3:
            return False
        fall = known[distances.argmin()].height - height
        return bool(distance < 0.3 or abs(fall - distance**2 / 2) < 0.1 * distance**2)

    def _arrive(self, w: Array, height: float) -> Mode | None:
        """The mode at the end of a climb, if it is new and matters. A lighter one is kept too."""
        best = self.heaviest.height
        lowest = best - 40 - 5 * min(len(w), policy.MODERATE)
        self._stranded += bool(-np.inf < height < lowest)
        if height < lowest or not self._may_go_on or self._is_done(w, height) or self._is_joined(w, height):
            return None
        if height < best - 5 and len(w) <= policy.MODERATE:
            rough = fit_slice(self.density, w, height, self.heaviest.root)
            minor = Mode(w := rough.w, rough.height, Dense(rough.root))
            if self._is_done(w, rough.height):
                return None
            if rough.settled and minor.log_mass < self.log_total + np.log(policy.NEGLIGIBLE_SHARE):
                self._minor.append(minor)
                return None
        try:
            mode = local_mode(self.density, w, self.rng)
        except (NotApplicable, np.linalg.LinAlgError):
            return None
        if self._is_done(mode.w, mode.height):
            return None
        if not mode.is_maximum:
            # Among few weights a deep plateau is left to the profiles, which can tell whether it ends.
            deepest = policy.DEPTH if len(w) > policy.MODERATE else 10
            level = mode.kind in ("ridge", "endless") and mode.height > best - deepest
            weighed = mode.kind == "spike" and any(neck.leads_to(mode.w) for neck in self._necks)
            if (level or mode.height > best + 1e-3) and not weighed:
                message = f"One start led to a place that is no mode, yet may hold much of the mass: {mode.reason}."
                self.doubt(Cause.MISSING_MASS, message, mode)
            return None
        if self._is_joined(mode.w, mode.height):
            return None
        self._add(mode)
        if (
            len(self.modes) > policy.MOST_MODES and self.shares.min() < policy.HEAVY_SHARE / 10
        ):  # make room for heavier ones
            self._minor.append(self.modes.pop(self.shares.argmin()))
        return mode if mode in self.heavy else None

    def _is_joined(self, w: Array, height: float) -> bool:
        """Whether a straight path leads from w to the nearest known mode without going down."""
        if not self.modes:
            return False
        nearest = self.modes[_distances(self.modes, w).argmin()]
        path, slack = w + np.array([0.03, 0.2, 0.5, 0.8, 0.97])[:, None] * (nearest.w - w), 1e-3 + 5 * nearest.noise
        return height <= nearest.height + slack and self.density.values(path).min() > height - slack


def _log_mass(part: Mode) -> float:
    return part.log_mass


def _log_masses(parts: Sequence[Mode]) -> Array:
    return np.array([part.log_mass for part in parts])


def _distances(modes: Sequence[Mode], w: Array) -> Array:
    """From each mode, in its own sds."""
    return np.array([float(mode.distance(w)) for mode in modes] or [np.inf])


def _summits(profile: Profile) -> Array:
    """The slices (k, d) that are higher than the one before and the one after."""
    points = np.array([each.w for each in profile.slices])
    heights = np.array([each.height for each in profile.slices])
    rises = heights[1:] > heights[:-1]
    return points[1:-1][rises[:-1] & ~rises[1:]]
