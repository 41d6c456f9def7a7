"""Looking for the mass that a climb from `init` does not reach: other modes, and far tails.

The probes, in the modules beside this one, keep no state and return what they find. `ModeSearch` decides which to run
next, and gathers their findings in a `KnownMass`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.doubts import Cause, Doubt
from bayesapprox.core.errors import NoMode, NotConverged, OutOfEvaluations
from bayesapprox.core.findings import standing
from bayesapprox.core.mode import Mode
from bayesapprox.inference.optimise import climb
from bayesapprox.inference.optimise.mode import find_mode
from bayesapprox.inference.probes import arrivals, starts, tails
from bayesapprox.inference.probes.known import KnownMass
from bayesapprox.inference.probes.levels import LevelRegion, level_regions
from bayesapprox.inference.probes.profile import Profile, Slice
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.mixture import StudentMixture

#: The climbs that share each batch of evaluations.
_IN_STEP = 8
_MOST_SYMMETRIES = 8
#: A mode is surveyed in its turn if its log mass exceeds that of the last one surveyed by more than this.
_HEAVIER = 1.0


def climb_budget(density: Density) -> float:
    """The evaluations that a climb or a profile deserves in a quick look."""
    gradients = policy.QUICK_LOOK + policy.QUICK_LOOK_PER_WEIGHT * min(len(density.space), policy.MODERATE)
    return gradients * density._gradient_cost


def every_call_counts(density: Density) -> bool:
    """Whether there is no gradient and a batch saves nothing, as for a plain Python function of one point."""
    return not (density.batched or density.has_gradient)


class _Tally(NamedTuple):
    """Counts of climbs."""

    total: int = 0
    #: Those that ended far below every mode.
    stranded: int = 0
    #: Those from wide starts since the last that found a mode that matters.
    fruitless: int = 0


@dataclass(frozen=True, eq=False)
class _Survey:
    """How closely the tails and lines of the heaviest mode are probed, and what that showed."""

    #: Whether it scans through the mode, and whether it follows every weight's tails or only the suspect ones.
    scans: bool = False
    every_tail: bool = False
    #: The mode that was last probed so.
    centre: Mode | None = None
    #: The weights that have more peaks than a scan could resolve.
    unresolved: tuple[int, ...] = ()
    #: The level regions that a grid has covered.
    covered: tuple[LevelRegion, ...] = ()
    #: Whether a valley lies between the mode and the slices.
    beyond_a_valley: bool = False


class ModeSearch:
    """A search of a density without bounds, which begins with the `modes` given and can be taken further."""

    #: Whether the last starts had stopped finding new modes, and whether its budget cut some work short.
    saturated = True
    cut_short = False
    #: Why it began without a mode, if it did.
    no_mode: str | None = None

    def __init__(self, density: Density, rng: np.random.Generator, modes: Sequence[Mode] = ()) -> None:
        self.density = density
        self.rng = rng
        #: Batches of places (k, d) that someone else has met, and that have not been examined yet.
        self.met: list[Array] = []
        #: Where chains should start, if the modes cannot be listed.
        self.fresh_starts: list[Array] = []
        self._known = KnownMass(tuple(modes))
        self._climbs = _Tally()
        self._survey = _Survey()
        self._doubts: list[Doubt] = []
        #: Signed permutation matrices that have carried one mode onto another.
        self._symmetries: list[Array] = []

    # What has been found. `KnownMass` describes the first few.

    @property
    def modes(self) -> list[Mode]:
        return list(self._known.modes)

    @property
    def slices(self) -> list[Mode]:
        return list(self._known.slices)

    @property
    def shares(self) -> Array:
        return self._known.shares

    @property
    def heaviest(self) -> Mode:
        return self._known.heaviest

    @property
    def heavy(self) -> list[Mode]:
        return self._known.heavy

    @property
    def log_total(self) -> float:
        return self._known.log_total

    def mixture(self, slices: bool = True) -> StudentMixture:
        return self._known.mixture(slices)

    @property
    def unresolved(self) -> tuple[int, ...]:
        """The weights that have more peaks than a scan could resolve."""
        return self._survey.unresolved

    @property
    def covered(self) -> tuple[LevelRegion, ...]:
        """The level regions that a grid has covered."""
        return self._survey.covered

    @property
    def is_in_pieces(self) -> bool:
        """Whether valleys divide the mass."""
        return len(self.heavy) + (bool(self.slices) and self._survey.beyond_a_valley) > 1 or bool(self.unresolved)

    @property
    def is_rugged(self) -> bool:
        """Whether climbs end in more than one place, so that they may have stopped short of where the mass is."""
        is_stranding = self._climbs.stranded > policy.MOST_STRANDED * self._climbs.total
        return len(self._known.modes + self._known.minor) > 1 or is_stranding

    @property
    def doubts(self) -> list[Doubt]:
        """Why a sampler that covers all that was found may still be wrong."""
        doubts = standing(self._doubts, self.modes)
        if self.unresolved or not self.saturated:
            doubts.append(Doubt(Cause.MISSING_MASS, f"Some modes may be missing: {self.describe()}"))
        return doubts

    @property
    def improper(self) -> str | None:
        """Why the mass may be infinite."""
        return next((doubt.message for doubt in self.doubts if doubt.cause is Cause.IMPROPER), None)

    def describe(self) -> str:
        """What was searched, and what it gave."""
        if self.density.declared.concave:
            return "The posterior is log-concave, so it has one mode."
        if self.no_mode and not self._climbs.total:
            return self.no_mode
        count = len(self.heavy)
        what = f"{count} mode{'s' * (count > 1)} with mass" if count else "the mass spread far from any mode"
        found = f"{self._climbs.total} climbs from scans and wide starts found {what}"
        if self.covered:
            found += f", also on a grid over {' and '.join(self.covered[-1].names)}"
        if self.unresolved:
            return f"{found}, and {self.density.names[self.unresolved[0]]} has more peaks than a scan could resolve."
        if not self.saturated:
            return f"{found}, and ended too soon to rule out more."
        return f"{found}; a narrow one elsewhere could still be missed."

    # Where it begins.

    def take_findings(self) -> "ModeSearch":
        """Take over the modes that the methods found, and the places where their fits lie."""
        density = self.density
        points = list(density.findings.points)
        for mode in density.findings.modes:
            # A user's own method may have fitted some other density on the way.
            if len(mode.w) != len(density.space):
                continue
            if abs(climb.height(density, mode.w) - mode.height) > 1e-6:
                points.append(density.declared.unconstrained().to_declared(mode.w[None]))
            elif self._known.distances(mode.w).min() > policy.AT_A_MODE:
                self._known = self._known.with_mode(mode)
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
        if self._known.parts:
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
        self.no_mode = reason
        self._known = replace(self._known, slices=(starts.at_init(self.density),))
        return self

    # Searching.

    def quick_look(self) -> "ModeSearch":
        """The quick look that a shortcut can afford."""
        if self.density.declared.concave:
            return self
        first = self.heaviest
        region = starts.wide(self.density, first)
        budget = climb_budget(self.density)
        points = [first.w]
        with self._within(budget + 8 * len(first.w)):
            points += [profile.summits for profile in self.look_at_tails(first, thorough=False)]
        if len(first.w) <= 3 * policy.FEW:
            with self._within(max(budget, 2**12)):
                points.append(starts.scan(self.density, first, region, 32, 512).peaks)
        with self._within(3 * budget):
            self._climb(self._known.new_among(np.vstack(points))[:4])
            self._climb(self._random_starts(4, region))
        return self

    def run(self, patience: int, budget: float = np.inf) -> "ModeSearch":
        """Survey the heaviest mode, and climb from wide starts until `patience` in a row find nothing that matters.

        Run again with more patience, it goes on where it stopped.
        """
        if self.begin(budget).density.declared.concave:
            return self
        most_climbs = self._climbs.total + 16 * patience + 200
        # Among many weights, a line through a mode seldom meets another.
        scans = len(self.density.space) <= (policy.MANY if patience >= policy.THOROUGH.patience else 3 * policy.FEW)
        every_tail = patience > policy.BRIEF_PATIENCE
        if scans > self._survey.scans or every_tail > self._survey.every_tail:
            self._survey = replace(self._survey, scans=scans, every_tail=every_tail, centre=None)
        finished = False
        with self._within(1.5 * budget):
            region = starts.wide(self.density, self.heaviest)
            self._survey_the_heaviest(region)
            self._examine_what_was_met(region, patience, budget)
            self._survey_the_heaviest(region)
            while self._climbs.total < most_climbs and self._may_go_on:
                # Among many modes, a run of repeats is likely even while some are unseen.
                if self._climbs.fruitless >= patience + 3 * (len(self.heavy) - 1):
                    break
                self._count(self._climb(self._random_starts(_IN_STEP, region)), _IN_STEP)
                self._survey_the_heaviest(region)
            finished = self._may_go_on
        self.saturated = finished and self._climbs.fruitless >= patience
        return self

    def examine(self, points: Array) -> None:
        """Climb from those of `points` (k, d) where the density most exceeds what the modes account for."""
        self._work_through(starts.most_promising_first(self.density, self._known, points))

    def look_at_tails(self, start: Mode, thorough: bool) -> list[Profile]:
        """The profiles from `start` that end. Any that does not is a doubt."""
        found = tails.profiles(self.density, start, thorough, self._survey.every_tail)
        for profile in found:
            if profile.endless:
                self.doubt(Cause.IMPROPER, tails.why_improper(self.density, profile), profile.slices[-1])
                self._known = replace(self._known, endless=(*self._known.endless, profile))
        return [profile for profile in found if not profile.endless]

    def doubt(self, cause: Cause, message: str, place: Slice | Mode) -> None:
        """Record a doubt about a place, unless there is one of its kind about a place as high.

        Infinite mass is a fact about the posterior, so that doubt goes into the findings, where every verdict reads it.
        Of any other place the findings keep only the position, for the reference's own search to examine.
        """
        if any(cause is known.cause and not place.height > known.height + 1 for known in self._doubts):
            return
        doubt = Doubt(cause, message, height=place.height)
        self._doubts.append(doubt)
        if cause is Cause.IMPROPER:
            self.density.findings.doubts.append(doubt)
        else:
            self.density.findings.points.append(self.density.to_declared(place.w[None]))

    @contextmanager
    def _within(self, budget: float) -> Iterator[None]:
        """The search's own budget ends the block quietly. The user's limit does not."""
        is_own = budget < self.density.meter.left
        try:
            with self.density.meter.allowing(budget):
                yield
        except OutOfEvaluations:
            if not is_own:
                raise
            self.cut_short = True

    @property
    def _may_go_on(self) -> bool:
        """Among more than a few weights, it is hopeless to list the modes once many climbs reach a new one."""
        count = len(self._known.modes)
        are_many = count > max(_IN_STEP / 2, policy.MOST_NEW_MODES * self._climbs.total)
        return count <= policy.MOST_MODES and not (are_many and len(self.density.space) > policy.FEW)

    def _add(self, mode: Mode) -> None:
        self._known = self._known.with_mode(mode)
        self.density.findings.modes.append(mode)

    def _count(self, found: bool, wide_starts: int) -> None:
        self._climbs = self._climbs._replace(fruitless=0 if found else self._climbs.fruitless + wide_starts)

    def _examine_what_was_met(self, region: starts.Region, patience: int, budget: float) -> None:
        """A thorough search among few weights examines a sample of the region too."""
        is_few = len(self.density.space) <= policy.FEW
        if is_few and patience >= policy.THOROUGH.patience:
            count = policy.SCREENED_IN_BATCHES if self.density.batched and self.is_rugged else policy.SCREENED
            self.met.append(region.sample(int(min(count, budget / 8)), self.rng))
        queues = [starts.most_promising_first(self.density, self._known, points) for points in self.met]
        wide_starts = patience - self._climbs.fruitless
        # Among few weights a step of the climbs costs mostly its overhead, so the first of all of them go together.
        if is_few and wide_starts > 0 and not self.is_rugged:
            firsts = [self._known.new_among(queue[:_IN_STEP]) for queue in queues]
            found = self._climb(np.vstack([*firsts, self._random_starts(wide_starts, region)]))
            self._count(found, wide_starts)
            queues = queues if found else []
        for queue in queues:
            self._work_through(queue)
        self.met = []

    def _survey_the_heaviest(self, region: starts.Region) -> None:
        """Follow the tails of the heaviest mode and scan through it; and again, if that leads to a heavier one."""
        while self._known.modes:
            centre = max(self._known.modes, key=lambda mode: mode.log_mass)
            last = self._survey.centre
            if last and not centre.log_mass > last.log_mass + _HEAVIER:
                return
            self._survey = replace(self._survey, centre=centre)
            self._survey_around(centre, region)

    def _survey_around(self, centre: Mode, region: starts.Region) -> None:
        self._known = replace(self._known, slices=())
        profiles = self.look_at_tails(centre, thorough=True)
        necks = [profile for profile in profiles if profile.is_a_neck]
        self._known = replace(self._known, necks=(*self._known.necks, *necks))
        scanned = starts.Scan(np.empty((0, len(centre.w))), [], [])
        if self._survey.scans:
            scanned = starts.scan(self.density, centre, region, *starts.scan_sizes(self.density))
            self._survey = replace(self._survey, unresolved=tuple(scanned.unresolved))
        summits = np.vstack([*(profile.summits for profile in profiles), scanned.peaks])
        self._work_through(self._known.new_among(summits))
        if self.heaviest.log_mass <= centre.log_mass + _HEAVIER and self._survey.every_tail:
            for level in level_regions(self.density, centre, scanned.flattening):
                self._search_level(level, centre)
        if self.heaviest.log_mass <= centre.log_mass + _HEAVIER:
            self._add_far_mass(profiles, centre)

    @np.errstate(all="ignore")
    def _search_level(self, region: LevelRegion, centre: Mode) -> None:
        """Cover a level region with a grid, and climb from its summits. One that is too large for that is a doubt."""
        if region.is_coverable:
            summits = self.density.from_declared(region.density.to_declared(region.summits()))
            self._survey = replace(self._survey, covered=(*self.covered, region))
            self._climb(self._known.new_among(summits))
        elif not region.leads_back(self.density, centre, self._known, self.rng):
            self.doubt(
                Cause.MISSING_MASS,
                f"The density is level along {' and '.join(region.names)}, over a region that could hold "
                f"{region.cells:.1g} peaks as narrow as the one found. That is too many to search, so narrow the "
                "bounds or the prior.",
                centre,
            )

    def _add_far_mass(self, profiles: list[Profile], centre: Mode) -> None:
        """As slices; or as a doubt, among more weights than slices can be afforded for."""
        far = tails.far_mass(self.density, profiles, centre, self._known)
        if far is None:
            return
        self._survey = replace(self._survey, beyond_a_valley=far.beyond_a_valley)
        if len(centre.w) > policy.MODERATE:
            message = f"Along {self.density.names[far.weight]}, some of the mass lies far from every mode."
            self.doubt(Cause.MISSING_MASS, message, far.slice)
        else:
            self._known = replace(self._known, slices=tuple(far.slices(self.density, centre)))

    def _random_starts(self, count: int, region: starts.Region) -> Array:
        return starts.at_random(self.density, self._known, region, count, self.rng, self._climbs.total)

    def _work_through(self, points: Array) -> None:
        """Climb from `points` in order, for as long as each few lead to a mode that matters."""
        for first in range(0, len(points), _IN_STEP):
            batch = self._known.new_among(points[first : first + _IN_STEP])
            if (len(batch) and not self._climb(batch)) or not self._may_go_on:
                return

    @np.errstate(all="ignore")
    def _climb(self, points: Array) -> bool:
        """Whether any of `points` leads to a new mode that matters. Its images under every symmetry are tried too."""
        found = False
        while len(points) and self._may_go_on:
            self._climbs = self._climbs._replace(total=self._climbs.total + len(points))
            best = self.heaviest
            ends, heights = climb.together(self.density, points, best.curvature, best.noise, self._known.explains)
            explained = self._known.explains(ends, heights)
            arrived = [self._arrive(ends[k], heights[k], explained[k]) for k in np.argsort(-heights)]
            new_modes = list(filter(None, arrived))
            if not new_modes:
                break
            found = True
            points = self._images(new_modes)
        return found

    def _images(self, new_modes: list[Mode]) -> Array:
        """Learn the symmetries that lead to the new modes, and return the new places to which all modes are carried."""
        first = self._known.modes[0].w
        for matrix in (starts.symmetry(first, mode.w) for mode in new_modes):
            if matrix is not None and len(self._symmetries) < _MOST_SYMMETRIES:
                self._symmetries.append(matrix)
        images = np.array([matrix @ mode.w for mode in self._known.modes for matrix in self._symmetries])
        images = self._known.new_among(images.reshape(-1, len(first)))
        return np.unique(images.round(6), axis=0)[: 4 * _IN_STEP]

    def _arrive(self, w: Array, height: float, is_explained: bool) -> Mode | None:
        """Record the end of a climb, and return the mode there if it is new and matters."""
        if -np.inf < height < arrivals.least_height(self._known):
            self._climbs = self._climbs._replace(stranded=self._climbs.stranded + 1)
        if is_explained or not self._may_go_on:
            return None
        match arrivals.arrival(self.density, self._known, w, height, self.rng):
            case (arrivals.Kind.MODE, mode):
                self._add(mode)
                return mode if mode in self.heavy else None
            case (arrivals.Kind.MINOR, mode):
                self._known = replace(self._known, minor=(*self._known.minor, mode))
            case (arrivals.Kind.DOUBTFUL, place):
                message = f"One start led to a place that is no mode, yet may hold much of the mass: {place.reason}."
                self.doubt(Cause.MISSING_MASS, message, place)
        return None
