"""Independent emcee ensembles that tune themselves, then freeze their moves and sample until they have enough."""

import emcee
import numpy as np

from bayesapprox.core.errors import NotConverged, OutOfEvaluations
from bayesapprox.inference.mode import Mode
from bayesapprox.inference.mode_search import ModeSearch
from bayesapprox.inference.sampler import R_HAT_LIMIT, Chains
from bayesapprox.inference.sampling.funnel import rescaling
from bayesapprox.inference.sampling.moves import Differential, Independent, Leapfrog, Move, Target, run
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.diagnostics import mixing
from bayesapprox.numerics.mixture import StudentMixture

WALKERS = 32
_MOST_STORED = 1024  # steps; beyond this the chain is thinned


class Ensembles:
    """`count` ensembles of a density without bounds. They share their tuning, but never a walker or a random draw."""

    _gradient_wins = False

    def __init__(
        self,
        search: ModeSearch,
        count: int,
        budget: float,
        start: Array | None = None,
        proposal: StudentMixture | None = None,
    ) -> None:
        density, rng, proposal = search.density, search.rng, proposal or search.mixture()
        self.density, self.count, self.rng, self.target = density, count, rng, Target(density)
        self.limit = min(density.meter.limit, density.meter.spent + budget)
        self._anchor = self._fitted = proposal
        self.state = self._scatter(proposal.sample(count * WALKERS, rng) if start is None else start)
        self._independent, self._differential = Independent(proposal, rng), Differential(count, rng)
        self._leapfrog = Leapfrog(density, proposal.local_root, rng) if density.has_gradient else None
        self.moves: dict[Move, float] = {self._independent: 0.9, self._differential: 0.1}
        self._rescale: Move | None = None
        self._warm_up(search.modes[search.shares.argmax()])
        self.chain, self.thin = np.empty((0, len(self.state.coords), proposal.means.shape[1] + 1)), 1

    @property
    def proposal(self) -> StudentMixture:
        return self._independent.proposal

    @property
    def left(self) -> float:
        return self.limit - self.density.meter.spent

    @property
    def run_cost(self) -> float:
        """The evaluations behind the present chain."""
        return len(self.chain) * self.thin * self._step_cost(self.moves)

    def _scatter(self, coords: Array) -> emcee.State:
        """A start at which every walker has positive density, by drawing the others in towards the heaviest mode."""
        log_prob, centre = self.density.values(coords), self._anchor.means[self._anchor.weights.argmax()]
        for attempt in range(200):
            if not (dead := log_prob == -np.inf).any():
                return emcee.State(coords, log_prob=log_prob)
            coords[dead] = centre + 0.8**attempt * (self._anchor.sample(dead.sum(), self.rng) - centre)
            log_prob[dead] = self.density.values(coords[dead])
        raise NotConverged("No walker could start: the density is zero all around its mode. Declare its bounds.")

    def _step_cost(self, moves: dict[Move, float]) -> float:
        return len(self.state.coords) * sum(move.cost * share for move, share in moves.items()) / sum(moves.values())

    def _run(self, moves: dict[Move, float], steps: int, thin: int = 1, tune: bool = False) -> Array:
        self.state, chain = run(self.target, self.state, moves, self.rng, steps, thin=thin, tune=tune)
        return chain

    def _warm_up(self, mode: Mode) -> None:
        chain = self._run({self._independent: 1}, 5)
        if self._independent.acceptance > 0.6:  # the proposal is as good as any that a short run could learn
            self._settle(chain[2:].reshape(-1, chain.shape[2]))
            return
        self._rescale = rescaling(self.density, mode, self.rng)
        travelled, best, steps = np.zeros(chain.shape[2] - 1), 0.0, 8
        for round_ in range(12):
            chain = self._try_moves(steps)
            spread = chain[..., :-1].var((0, 1)) + 1e-300
            travelled += sum(move.travel for move in self.moves) / spread
            acceptance = self._independent.acceptance
            self._choose_moves(spread)
            learning = acceptance > 1.15 * best + 0.01 and acceptance < 0.55 and not self._gradient_wins
            # A walker's squared jumps add up to about 2 variances for each independent draw.
            if round_ and travelled.min() > 20 and not learning and _is_steady(chain):
                break
            if self._step_cost(self.moves) * steps * 12 > self.left:
                break
            self._learn(chain, grow=round_ > 0 and acceptance < 0.55)
            best, steps = max(best, acceptance), min(int(1.5 * steps), 150)

    def _settle(self, visited: Array) -> None:
        """Finish the warm-up of a posterior that independent draws from the proposal will sample."""
        # With one mode and light tails no walker can be stuck for long, so the defences may be thinner.
        tame = self.density.declared.concave and self._independent.acceptance > 0.7
        if not tame:
            self._run(self.moves, 7)
            return
        if len(visited) > 10 * visited.shape[1]:
            self._independent.proposal = self.proposal.sharpened(visited[:, :-1], visited[:, -1])
        self._independent.reset()
        self.moves = {self._independent: 0.98, self._differential: 0.02}
        chain = self._run({self._independent: 1}, 3)
        # A step's overhead rivals its density, so each walker's last few places become walkers of their own.
        crowd = chain.swapaxes(0, 1).reshape(-1, chain.shape[2])
        self.state = emcee.State(crowd[:, :-1].copy(), log_prob=crowd[:, -1].copy())

    def _try_moves(self, steps: int) -> Array:
        """Give every move a turn, and then run the present mix."""
        every = self._leapfrog, self._rescale, self._differential, self._independent
        candidates: list[Move] = [move for move in every if move]
        for move in candidates:
            move.reset()
        trials = [self._run({move: 1}, 5 if move is self._leapfrog else 3, tune=True) for move in candidates]
        self.moves = {move: self.moves.get(move, 0.2) for move in candidates}
        return np.concatenate([*trials[1:], self._run(self.moves, steps, tune=True)])

    def _choose_moves(self, spread: Array) -> None:
        """Most of the work goes to the move that carries the slowest weight furthest for its cost."""
        pace = {move: (move.travel / spread).min() / move.steps / move.cost for move in self.moves}
        # An independent draw that is seldom taken leaves some walkers stuck for far longer than its average suggests.
        pace[self._independent] *= min(1, 3 * self._independent.acceptance)
        fastest = max(pace, key=lambda move: pace[move])
        if fastest is self._leapfrog and self.density.declared.concave and len(spread) > 20:
            # Among so many weights the others hardly move, and there is no second mode for them to find.
            self.moves, self._gradient_wins = {move: 1 if move is fastest else 0.05 for move in pace}, True
            return
        self.moves = {
            move: (0.7 if move is fastest else 0.15 + 0.2 * pace[move] / (pace[fastest] + 1e-300)) / move.cost
            for move in pace
        }
        if self._rescale:  # it moves few weights far, and no other move reaches the neck
            self.moves[self._rescale] = max(self.moves[self._rescale], self._rescale.acceptance)

    def _learn(self, chain: Array, grow: bool) -> None:
        """Refit the proposal to the walkers' recent places. A part of it always stays at the modes first given."""
        walkers, d = chain.shape[1], chain.shape[2] - 1
        jumps = np.square(np.diff(chain[..., :-1], axis=0)).mean(1).sum(0) / (chain[..., :-1].var((0, 1)) + 1e-300)
        effective = walkers * min(1 + np.median(jumps) / 4, len(chain))
        points = chain[:: -max(1, len(chain) * walkers // 6000), :, :-1].reshape(-1, d)
        effective, size = min(effective, len(points)), len(self._fitted.weights)
        room = min(int(effective / (30 + d * (d + 3))), len(self._anchor.weights) + 11) - size
        fitted = self._fitted.split(points, min(room, size)) if grow and room > 0 else self._fitted
        self._fitted = fitted.refitted(points, effective, iterations=1 if len(fitted.weights) == 1 else 6)
        self._independent.proposal = self._fitted.blended(self._anchor, 0.08)
        if self._leapfrog:
            self._leapfrog.root = self._fitted.local_root

    def sample(self, min_ess: float) -> Chains:
        """Extend the run until it has `min_ess` and the ensembles agree, or that is out of the budget's reach."""
        walkers, began = len(self.state.coords), self.density.meter.spent
        if len(self.chain):
            found = self.mixing()
        else:
            self.target.calls = self.target.undefined = 0
            acceptance = 0.8 if self._gradient_wins else max(self._independent.acceptance, 0.4)
            # An independence sampler's autocorrelation time, with a margin for the tails that grows as it fits worse.
            self._extend(max(min_ess / walkers * (2 - acceptance) / acceptance * (2.1 - acceptance), 12))
            found = self.mixing()
        while (factor := self.shortfall(found, min_ess)) > 1:
            run_cost, spent = self.run_cost, self.density.meter.spent - began
            if (factor - 1) * run_cost > self.left and 2 * spent > self.left:
                break
            steps = len(self.chain) * np.clip(1.08 * factor - 1, 0.15, 2)
            if factor > 6 and 8 * run_cost < self.left:  # far to go: what was drawn is worth more as further tuning
                steps = len(self.chain) * 2.5
                self._learn(self.chain, grow=True)
                self._choose_moves(self._try_moves(8)[..., :-1].var((0, 1)) + 1e-300)
                self.chain = self.chain[:0]
            if not self._extend(steps):
                break
            found = self.mixing()
        return found

    @staticmethod
    def shortfall(found: Chains, min_ess: float) -> float:
        """How many times as long the run needs to be."""
        return max(min_ess / max(found.ess, 1), min((found.r_hat - 1) / (R_HAT_LIMIT - 1), 100))

    def _extend(self, steps: float) -> bool:
        while len(self.chain) + steps > _MOST_STORED:
            self.chain, self.thin, steps = self.chain[1::2], 2 * self.thin, steps / 2
        dearest = max(move.cost for move in self.moves) * len(self.state.coords)
        # Moves are chosen at random, so leave a margin for a run that costs more than expected.
        affordable = max(0.85 * self.left - 6 * dearest, 0) / (self._step_cost(self.moves) * self.thin)
        steps = int(min(np.ceil(steps), affordable))
        if steps < 4 and not len(self.chain):
            raise OutOfEvaluations("The evaluations ran out during warm-up. Raise max_evaluations.")
        if steps:
            self.chain = np.concatenate([self.chain, self._run(self.moves, steps, self.thin)])
        return steps > 0

    def mixing(self) -> Chains:
        ess, r_hat = mixing(self.chain.transpose(2, 0, 1), self.count)
        level = 1.0 if np.ptp(self.chain[..., -1]) == 0 else r_hat[-1]
        slowest = self.density.names[ess[:-1].argmin()]
        least, worst = float(ess[:-1].min()), float(max(r_hat[:-1].max(), level))
        description = "independent emcee ensembles, each listed walker after walker"
        return Chains(self.draws(least), least, worst, float(level), slowest, description)

    def draws(self, ess: float) -> Array:
        """(ensembles, draws, d), walker after walker, thinned only where that loses next to nothing."""
        stride = max(1, int(len(self.chain) * self.chain.shape[1] / (2 * max(ess, 4000))))
        kept = self.chain[::-stride, :, :-1][::-1]
        return kept.swapaxes(0, 1).reshape(self.count, -1, kept.shape[2])

    def undefined(self) -> list[str]:
        """A warning if some proposals met an undefined density; an error if it borders on the posterior's bulk."""
        if not self.target.undefined or self.target.example is None:
            return []
        try:
            self.density.explain(self.target.example)
        except ValueError as error:
            if self.target.undefined > 0.01 * self.target.calls and not self._leapfrog:
                raise
            return [f"The density was undefined at {self.target.undefined} proposals, and taken as zero there. {error}"]
        return []


def _is_steady(chain: Array) -> bool:
    """Whether the walkers' averages are the same in both halves of a round, judged by their own scatter."""
    half = len(chain) // 2
    change = chain[-half:].mean(0) - chain[:half].mean(0)
    return bool((np.abs(change.mean(0)) <= 4 * change.std(0) / np.sqrt(len(change))).all())
