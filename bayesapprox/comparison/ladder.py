"""The way to a reference: probes of the density, and then rungs from the cheapest up, until one passes its own test.

`next_step` chooses each step, as a pure function of the `Situation`. `Ladder` takes the steps.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesapprox.comparison.references.base import Exact, Reference, Rung
from bayesapprox.comparison.references.chains import Sampled
from bayesapprox.comparison.references.importance import Weighted
from bayesapprox.comparison.references.latent import Latent
from bayesapprox.comparison.references.quadrature import Quadrature
from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.doubts import Cause, Doubt, unchecked
from bayesapprox.core.errors import Improper, NotApplicable, NotConverged
from bayesapprox.inference import survey
from bayesapprox.inference.mcmc import route
from bayesapprox.inference.mcmc.sampler import Judged
from bayesapprox.inference.probes.search import ModeSearch, every_call_counts
from bayesapprox.methods.closed_form import ClosedForm

if TYPE_CHECKING:
    from bayesapprox.inference.mcmc.ensembles.annealing import Annealed


class Step(Enum):
    #: The probes: the first search for modes and tails, the thorough one, and tempered sampling from a wide start.
    EXPLORE = auto()
    SEARCH = auto()
    TEMPER = auto()
    #: The rungs. LATENT probes a hierarchy for itself, and the others stand on the probes above.
    LATTICE = auto()
    IMPORTANCE = auto()
    LATENT = auto()
    NUTS = auto()
    ENSEMBLES = auto()
    #: Go on with the present rung, to the effective sample size that an ok needs.
    EXTEND = auto()


PROBES = frozenset({Step.EXPLORE, Step.SEARCH, Step.TEMPER})
CHAINS = frozenset({Step.NUTS, Step.ENSEMBLES})


@dataclass(frozen=True)
class Situation:
    """What the density can do, what has been found, and what has been done."""

    weights: int
    has_gradient: bool = False
    batched: bool = False
    log_concave: bool = False
    #: Whether it is quantiles that are judged. They converge slowly on a lattice, unlike smooth integrals.
    for_quantiles: bool = False

    has_mode: bool = True
    #: Whether the model is known to have more modes than any sampler could jump between.
    countless_modes: bool = False
    #: Whether there are no modes to list, or too many, so that a longer search is of no use.
    unsearchable: bool = False
    #: Whether the last climbs found nothing new.
    saturated: bool = True
    #: Whether valleys divide the mass, and whether some of it lies far from every mode.
    in_pieces: bool = False
    spread: bool = False
    several_modes: bool = False
    #: Whether climbs end in more than one place, even if only one has any mass.
    rugged: bool = False
    #: Whether the search has left a doubt, and whether that is of infinite mass.
    in_doubt: bool = False
    improper: bool = False

    #: Whether some verdict could be ok, which needs more than an off does.
    for_an_ok: bool = False
    #: The probes that have run, and EXTEND if the present rung has been extended.
    done: frozenset[Step] = frozenset()
    #: The rungs that have failed their own tests, and the one that has passed.
    failed: frozenset[Step] = frozenset()
    standing: Step | None = None


def next_step(now: Situation) -> Step | None:
    """None if the standing rung will do, or if nothing is left to try."""
    if now.standing is Step.LATENT:  # it has made its own probes
        return None
    if Step.EXPLORE not in now.done:
        # Among many weights, a search that knows nothing of a hierarchy costs more than sampling one does.
        is_first = now.weights > policy.FEW and _may_be_a_hierarchy(now) and Step.LATENT not in now.failed
        return Step.LATENT if is_first else Step.EXPLORE
    chains_failed = bool(now.failed & CHAINS)
    if now.improper and (chains_failed or now.standing):
        return None
    # Users publish the reference itself, so chains that fail are worth the thorough probes whatever the verdicts.
    if (now.for_an_ok or chains_failed) and Step.SEARCH not in now.done and not (now.log_concave or now.unsearchable):
        return Step.SEARCH
    untried = [rung for rung in _rungs(now) if rung not in now.failed]
    rung: Step | None = now.standing or (untried[0] if untried else None)
    if Step.TEMPER not in now.done and _needs_tempering(now, rung):
        return Step.TEMPER
    if not now.standing:
        return rung
    return Step.EXTEND if now.for_an_ok and Step.EXTEND not in now.done else None


def _may_be_a_hierarchy(now: Situation) -> bool:
    return now.has_gradient and not (now.log_concave or now.countless_modes or now.in_doubt or now.in_pieces)


def _rungs(now: Situation) -> list[Step]:
    """Those that could serve, in the order in which they are tried."""
    return _weighted_rungs(now) + [Step.LATENT] * _may_be_a_hierarchy(now) + _chain_rungs(now)


def _weighted_rungs(now: Situation) -> list[Step]:
    """Their points go only where the search has been, so they need a search that left no doubt."""
    if now.in_doubt or not now.has_mode:
        return []
    is_compact = not (now.in_pieces or now.spread)
    if now.weights <= policy.TINY:
        lattice_first = not is_compact or now.weights <= (1 if now.for_quantiles else policy.PLANE)
        return [Step.LATTICE, Step.IMPORTANCE] if lattice_first else [Step.IMPORTANCE, Step.LATTICE]
    return [Step.IMPORTANCE] if now.weights <= (policy.MOST_FOR_IMPORTANCE if is_compact else policy.MANY) else []


def _chain_rungs(now: Situation) -> list[Step]:
    """Trajectories serve any number of weights, but do not cross between modes, where the ensembles jump."""
    if now.improper or not now.has_gradient:
        return [Step.ENSEMBLES]
    is_few = now.weights <= policy.FEW
    if now.weights > policy.MODERATE or now.countless_modes:
        return [Step.NUTS]
    # Among more weights, walkers can agree on a wrong shape, so they are used only where they must jump.
    if now.weights > 2 * policy.FEW and not (now.several_modes or now.log_concave):
        return [Step.NUTS]
    if not now.has_mode or not (now.saturated or is_few):
        return [Step.NUTS, Step.ENSEMBLES]
    if now.in_pieces and is_few:
        return [Step.ENSEMBLES]
    # Among few weights, a batch of hundreds of walkers costs little more than one of eight chains.
    if now.in_pieces or now.log_concave or (is_few and now.batched):
        return [Step.ENSEMBLES, Step.NUTS]
    return [Step.NUTS, Step.ENSEMBLES]


def _needs_tempering(now: Situation, rung: Step | None) -> bool:
    """Whether to look for mass by a way that owes nothing to the modes, before `rung` is built or trusted."""
    if now.log_concave or now.improper or now.weights > policy.MODERATE:
        return False
    if now.failed & CHAINS and not now.standing:
        return rung not in (Step.NUTS, Step.LATENT) and Step.ENSEMBLES in _rungs(now)
    # Among more than a few weights, climbs by the gradient search as well for less.
    if not now.for_an_ok or (now.has_gradient and now.weights > policy.FEW):
        return False
    # Where every climb from the wide region reaches the same mode, tempering would only follow them there.
    return rung is Step.ENSEMBLES or (rung is Step.IMPORTANCE and now.rugged and now.weights > policy.TINY)


def best_reference(
    density: Density,
    max_evaluations: int | None,
    rng: np.random.Generator,
    judged: Judged | None = None,
    for_quantiles: bool = False,
) -> Reference:
    """The closed form, or else the first rung that passes. It begins from the `findings` of the methods."""
    with suppress(NotApplicable):
        return Exact(ClosedForm().fit(density))
    return Ladder(density, max_evaluations, rng, judged, for_quantiles)


class Ladder(Reference):
    """The rung that stands; or, if all have failed, the one that came nearest, with its doubts."""

    #: It exists once EXPLORE is done.
    _search: ModeSearch

    def __init__(
        self,
        density: Density,
        max_evaluations: int | None,
        rng: np.random.Generator,
        judged: Judged | None,
        for_quantiles: bool,
    ) -> None:
        self._density = density.metered(max_evaluations or np.inf).unconstrained()
        self._meter = self._density.meter
        self._rng = rng
        self._judged = judged
        self._for_quantiles = for_quantiles
        self._limit: float = max_evaluations or (policy.SLOW_BUDGET if every_call_counts(density) else policy.BUDGET)
        self._for_an_ok = False
        self._done: set[Step] = set()
        self._failed: set[Step] = set()
        self._standing: Step | None = None
        self._tempered: Annealed | None = None
        self._probe_doubts: list[Doubt] = []
        #: The best rung so far.
        self._rung: Rung | None = None
        self._climb()
        self.first_cost = self._meter.spent
        improper = Step.EXPLORE in self._done and self._search.improper
        if improper and (self.has(Cause.UNMIXED) or not np.isfinite(self.fit.sd()).all()):
            raise Improper(improper)

    def check_thoroughly(self) -> None:
        self._for_an_ok = True
        self._climb()
        self.first_cost = self._meter.spent

    def refine(self, growth: float = 4.0, most_evaluations: float = np.inf) -> bool:
        rung, before = self._rung, self._meter.spent
        assert rung
        if self._meter.limit == np.inf and rung.ess < np.inf:
            most_ess = max(policy.MOST_NUMBERS / len(self._density.space), policy.THOROUGH.ess)
            growth = min(growth, 1 + (most_evaluations - before) / rung.cost, most_ess / rung.ess)
        if min(growth, 1 + self._left / rung.cost) < policy.LEAST_GROWTH or self.doubt:
            return False
        rung.grow(growth, self._limit)
        self._climb()
        if self._rung is not rung:
            self.first_cost = self._meter.spent
        return self._meter.spent > before

    @property
    def _left(self) -> float:
        return self._limit - self._meter.spent

    @property
    def _ess_for_an_ok(self) -> int:
        """Among many weights it starts lower, and more is added only if the verdict is still open."""
        return policy.THOROUGH.ess if len(self._density.space) <= policy.MODERATE else policy.STANDARD.ess

    def _situation(self, for_an_ok: bool) -> Situation:
        density = self._density
        unexplored = Situation(
            weights=len(density.space),
            has_gradient=density.has_gradient,
            batched=density.batched,
            log_concave=density.declared.concave,
            for_quantiles=self._for_quantiles,
            countless_modes=survey.is_network(density),
            for_an_ok=for_an_ok,
            done=frozenset(self._done),
            failed=frozenset(self._failed),
            standing=self._standing,
        )
        if Step.EXPLORE not in self._done:
            return unexplored
        search = self._search
        return replace(
            unexplored,
            has_mode=not search.no_mode,
            unsearchable=bool(search.no_mode) or (not search.saturated and len(search.heavy) > 1),
            saturated=search.saturated,
            in_pieces=search.is_in_pieces,
            several_modes=len(search.heavy) > 1,
            spread=bool(search.slices),
            rugged=search.is_rugged,
            in_doubt=bool(search.doubts),
            improper=bool(search.improper),
        )

    def _climb(self) -> None:
        """Take steps until there is none to take, and then stand for the rung that was reached."""
        fault = NotConverged()
        while True:
            if self._standing and self._rung and self._rung.has_failed:
                self._failed.add(self._standing)
                self._standing = None
            if not (step := next_step(self._situation(self._for_an_ok))):
                break
            try:
                self._take(step)
            except NotConverged as error:
                if step is Step.EXPLORE:
                    raise
                fault = error
                self._give_up(step)
        if not self._rung:
            raise fault
        self._stand_for(self._rung)

    def _stand_for(self, rung: Rung) -> None:
        self.kind = rung.kind
        self.fit = rung.fit
        self.replicates = rung.replicates
        self.independent = rung.independent
        self.provisional = next_step(self._situation(for_an_ok=True)) is not None
        self.evaluations = self._meter.spent
        notes = [rung.note]
        doubts = [*rung.own_doubts, *self._probe_doubts]
        if Step.EXPLORE in self._done:
            tempered = f"Tempered sampling from a wide start ran {policy.REPLICATES} times." if self._tempered else ""
            notes = [self._search.describe(), tempered, rung.note]
            # A later probe may have raised a doubt that the rung does not know of.
            known = {doubt.cause for doubt in rung.own_doubts}
            doubts += [doubt for doubt in self._search.doubts if doubt.cause not in known]
        if not self._standing and not rung.has_failed:
            doubts.append(Doubt(Cause.MISSING_MASS, f"A probe overruled the reference. {unchecked().message}"))
        self.note = " ".join(filter(None, notes))
        self.own_doubts = doubts

    def _give_up(self, step: Step) -> None:
        """A rung that could not be built has failed. A check that could not be finished leaves a doubt."""
        if step in PROBES or step is Step.EXTEND:
            self._done.add(step)
            self._probe_doubts.append(unchecked())
        else:
            self._failed.add(step)

    def _take(self, step: Step) -> None:
        if step is Step.EXPLORE:
            self._explore()
        elif step in PROBES:
            self._probe(step)
        elif step is Step.EXTEND:
            assert self._rung
            self._rung.reach(self._ess_for_an_ok, self._limit)
            self._done.add(step)
        else:
            self._adopt(self._build(step), step)

    def _adopt(self, rung: Rung, step: Step) -> None:
        if rung.has_failed:
            self._failed.add(step)
        else:
            self._standing = step
        if self._rung and self._rung.has_failed and _shortfall(rung) > _shortfall(self._rung):
            return
        self._rung = rung
        self._done.discard(Step.EXTEND)
        if rung.ess >= self._ess_for_an_ok:
            self._done.add(Step.EXTEND)

    def _explore(self) -> None:
        """The first search. Where the thorough one costs little, it is made at once."""
        density, budget = self._density, self._limit
        d = len(density.space)
        is_cheap = density.declared.concave or d <= policy.TINY or (density.batched and d <= policy.FEW)
        if is_cheap:
            patience = policy.THOROUGH.patience
        elif d <= policy.FEW and every_call_counts(density):
            patience = policy.BRIEF_PATIENCE
        else:
            patience = policy.STANDARD.patience
        self._search = survey.explored(density, self._rng, patience, budget / 3, take_findings=True)
        # A long search for a mode that does not exist must not leave nothing to sample with.
        self._limit = min(max(budget, self._meter.spent + budget / 2), self._meter.limit)
        self._done |= {Step.EXPLORE, Step.SEARCH} if is_cheap else {Step.EXPLORE}
        # One pass then spares measuring every fit twice.
        self._for_an_ok |= is_cheap and not (self._search.doubts or self._search.is_rugged or self._search.no_mode)

    def _probe(self, step: Step) -> None:
        """Every rung begins again if the probe finds more mass."""
        search = self._search
        known = search.heavy, search.saturated, bool(search.slices)
        if step is Step.SEARCH:
            if self._failed & CHAINS and self._rung:  # chains that disagree may have found another mode
                search.meet(self._rung.fit.sample(4 * policy.REPLICATES))
            search.run(policy.THOROUGH.patience, self._left / 4)
        else:
            from bayesapprox.inference.mcmc.ensembles.kernel import temper

            self._tempered = temper(search, 0.6 * self._left)
            # Walkers that start from its particles owe nothing to the modes, so they deserve another try.
            self._failed.discard(Step.ENSEMBLES)
            if self._standing is Step.ENSEMBLES:
                self._standing = None
            if isinstance(self._rung, Weighted) and self._lacks_mass(self._rung):
                self._failed.add(Step.IMPORTANCE)
                self._standing = None
        self._done.add(step)
        if search.saturated and (search.heavy, search.saturated, bool(search.slices)) != known:
            self._failed.clear()
            self._standing = None

    def _lacks_mass(self, rung: Weighted) -> bool:
        """Whether tempered sampling has surely found more mass than the weighted points have."""
        if not self._tempered:
            return False
        log_integral, se = self._tempered.log_integral
        return log_integral - policy.SURE * se > rung.log_integral + policy.MISSED_LOG_MASS

    def _build(self, step: Step) -> Rung:
        if step is Step.LATENT:
            return Latent(self._density, self._rng, self._judged, policy.STANDARD.ess, self._limit)
        search = self._search
        doubts_of = partial(route.doubts, search)
        if step is Step.LATTICE:
            return Quadrature(search, self._left / 3)
        if step is Step.IMPORTANCE:
            min_ess = self._ess_for_an_ok if self._for_an_ok else policy.STANDARD.ess
            with self._meter.allowing(self._left / 2):
                rung = Weighted(search, min_ess, self._limit)
            if self._lacks_mass(rung):
                raise NotConverged("Tempered sampling found more mass than importance sampling did.")
            return rung
        if step is Step.NUTS:
            kernel = route.nuts(search, self._left, self._judged, timed=True)
            return Sampled(kernel, doubts_of, self._judged, policy.STANDARD.ess, self._limit)

        from bayesapprox.inference.mcmc.ensembles.kernel import Ensembles

        spent = self._meter.spent
        if self._tempered:
            budget = self._left
            ensembles = Ensembles.tempered(search, self._tempered, budget)
        else:
            budget = min(self._left, self._trial_budget())
            ensembles = Ensembles.around(search, policy.REPLICATES, budget)
        return Sampled(ensembles, doubts_of, self._judged, policy.STANDARD.ess, spent + budget)

    def _trial_budget(self) -> float:
        """For ensembles that start from the modes. If they fail, a second try must still be possible."""
        density = self._density
        if self._search.improper:
            return policy.TRIAL_BUDGET
        if density.declared.concave or len(density.space) > policy.MODERATE:
            return np.inf
        return 3 * policy.TRIAL_BUDGET if density.has_gradient else max(self._left / 3, policy.TRIAL_BUDGET)


def _shortfall(rung: Rung) -> tuple[bool, bool, bool, float]:
    """How badly a rung has failed, for choosing the better of two."""
    return rung.has(Cause.LOST), rung.has(Cause.UNMIXED), rung.has_failed, -rung.ess
