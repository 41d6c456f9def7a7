"""Warm-up: fitting the proposal to the walkers, and sharing the work among the moves."""

import emcee
import numpy as np

from bayesapprox.core import policy
from bayesapprox.inference.importance import gaps
from bayesapprox.inference.mcmc.ensembles.moves import Differential, Independent, Leapfrog, Move
from bayesapprox.inference.mcmc.ensembles.surrogate import Surrogate
from bayesapprox.inference.mcmc.ensembles.walkers import Walkers
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.mixture import StudentMixture

# Rates of acceptance at which a proposal needs no more components, and no tuning at all. They are higher unless the
# posterior is log-concave, since walkers stick in a tail that the average rate does not show.
_ENOUGH = {True: (0.55, 0.6), False: (0.7, 0.8)}
_CLOSE = 0.7  # the rate at which a log-concave posterior's proposal needs little defence
_WITHOUT_GRADIENT = 0.5  # the rate above which trajectories cannot repay their cost
_TRAVEL = 20  # variances of squared jumps that end the warm-up: about 10 independent draws for each walker
_MANY_WEIGHTS = 20  # beyond this, moves without a gradient hardly travel
_MANY_COMPONENTS = 12  # more than the warm-up adds by itself
_ANCHORED = 0.08  # the share of the proposal that stays as first given, so that no mode is forgotten


class Tuning:
    """`moves` and their shares."""

    gradient_wins = False

    def __init__(self, walkers: Walkers, proposal: StudentMixture) -> None:
        self.walkers, self._anchor, self._fitted = walkers, proposal, proposal
        density, rng, self._concave = walkers.density, walkers.rng, walkers.density.declared.concave
        self.independent, self._differential = Independent(proposal, rng), Differential(walkers.ensembles, rng)
        self._leapfrog = Leapfrog(density, proposal.local_curvature, rng) if density.has_gradient else None
        self.moves: dict[Move, float] = {self.independent: 0.9, self._differential: 0.1}
        chain, (self._fair, good) = walkers.run({self.independent: 1}, 5), _ENOUGH[self._concave]
        if self.independent.acceptance > good:
            self._settle(np.concatenate(chain[2:]))
        else:
            # Among more weights it is trajectories that free a walker from a tail.
            if self.independent.acceptance > _WITHOUT_GRADIENT and len(density.space) <= 2 * policy.FEW:
                self._leapfrog = None
            self._adapt()
        self._fill_gaps()
        self._screen()

    def _settle(self, visited: Array) -> None:
        """Finish the warm-up of a posterior that independent draws from the proposal will sample."""
        # With one mode and light tails no walker can be stuck for long, so the defences may be thinner.
        if not (self._concave and self.independent.acceptance > _CLOSE):
            self.walkers.run(self.moves, 7)
            return
        if len(visited) > 10 * visited.shape[1]:
            self.independent.proposal = self._anchor.sharpened(visited[:, :-1], visited[:, -1])
        self.independent.reset()
        self.moves = {self.independent: 0.98, self._differential: 0.02}
        # A step's overhead rivals its density, so each walker's last few places become walkers of their own.
        places = np.concatenate(self.walkers.run({self.independent: 1}, 3).swapaxes(0, 1))
        self.walkers.state = emcee.State(places[:, :-1].copy(), log_prob=places[:, -1].copy())

    def _adapt(self) -> None:
        """Run in ever longer rounds, until the walkers are steady and the proposal has stopped improving."""
        travelled, best, steps = np.zeros(1), 0.0, 8
        for round_ in range(12):
            chain = self._try_moves(steps)
            travelled = travelled + sum(move.travel for move in self.moves) / _variances(chain)
            acceptance = self.independent.acceptance
            self._choose_moves(chain)
            learning = 1.15 * best + 0.01 < acceptance < self._fair and not self.gradient_wins
            if round_ and travelled.min() > _TRAVEL and not learning and _is_steady(chain):
                break
            if self.walkers.step_cost(self.moves) * steps * 12 > self.walkers.left:
                break
            self._learn(chain, grow=round_ > 0 and acceptance < self._fair)
            best, steps = max(best, acceptance), min(int(1.5 * steps), 150)

    def again(self, chain: Array) -> None:
        """Tune once more, from a run that is then thrown away."""
        self.independent.surrogate = None
        self._learn(chain, grow=True)
        self._choose_moves(self._try_moves(8))
        self._fill_gaps()
        self._screen()

    def _screen(self) -> None:
        """Where every call counts, let a surrogate screen the independent draws, if more of them are then taken."""
        walkers, move, state = self.walkers, self.independent, self.walkers.state
        if not walkers.target.seen or state.coords.shape[1] > policy.FEW:
            return
        log_z = np.median(state.log_prob - move.proposal.log_prob(state.coords))
        if surrogate := Surrogate.fitted(np.vstack(list(walkers.target.seen)), log_z, walkers.rng):
            screened = Independent(move.proposal, walkers.rng)
            screened.surrogate = surrogate
            walkers.run({screened: 1}, 3)
            if screened.acceptance > max(move.acceptance, _ENOUGH[True][0]):
                self.independent, self.moves = screened, {screened: 0.9, self._differential: 0.1}

    def _fill_gaps(self) -> None:
        state, before = self.walkers.state, self.independent.proposal
        if self._concave or state.coords.shape[1] > gaps.MOST_WEIGHTS:
            return
        visited = np.c_[state.coords, state.log_prob]
        self.independent.proposal = gaps.filled(self.walkers.density, before, visited, self.walkers.rng)
        if self.independent.proposal is not before:  # the walkers must reach the new places before they are counted
            self.walkers.run({self.independent: 1}, 6)

    def _try_moves(self, steps: int) -> Array:
        """Give every move a turn, and then run the present mix."""
        every = self._leapfrog, self._differential, self.independent
        candidates: list[Move] = [move for move in every if move]
        for move in candidates:
            move.reset()
        trials = [self.walkers.run({move: 1}, 5 if move is self._leapfrog else 3, tune=True) for move in candidates]
        self.moves = {move: self.moves.get(move, 0.2) for move in candidates}
        return np.concatenate([*trials[1:], self.walkers.run(self.moves, steps, tune=True)])

    def _choose_moves(self, chain: Array) -> None:
        """Most of the work goes to the move that carries the slowest weight furthest for its cost."""
        variances = _variances(chain)
        pace = {move: (move.travel / variances).min() / move.steps / move.cost for move in self.moves}
        # An independent draw that is seldom taken leaves some walkers stuck for far longer than its average suggests.
        pace[self.independent] *= min(1, 3 * self.independent.acceptance)
        fastest = max(pace, key=lambda move: pace[move])
        if fastest is self._leapfrog and self._concave and len(variances) > _MANY_WEIGHTS:
            self.moves, self.gradient_wins = {move: 1 if move is fastest else 0.05 for move in pace}, True
            return
        self.moves = {
            move: (0.7 if move is fastest else 0.15 + 0.2 * pace[move] / (pace[fastest] + 1e-300)) / move.cost
            for move in pace
        }

    def _learn(self, chain: Array, grow: bool) -> None:
        """Refit the proposal to the walkers' recent places, with more components if they can `grow` and be fitted."""
        walkers, d = chain.shape[1], chain.shape[2] - 1
        jumps = np.square(np.diff(chain[..., :-1], axis=0)).mean(1).sum(0) / _variances(chain)
        points = chain[:: -max(1, len(chain) * walkers // 6000), :, :-1].reshape(-1, d)
        effective, size = min(walkers * min(1 + np.median(jumps) / 4, len(chain)), len(points)), len(self._fitted.means)
        if size > _MANY_COMPONENTS and effective < size * d * d / 2:  # a fit to so few points would only spoil them
            return
        room = min(int(effective / (30 + d * (d + 3))), len(self._anchor.weights) + 11) - size
        fitted = self._fitted.split(points, min(room, size)) if grow and room > 0 else self._fitted
        self._fitted = fitted.refitted(points, effective, iterations=1 if len(fitted.weights) == 1 else 6)
        self.independent.proposal = self._fitted.blended(self._anchor, _ANCHORED)
        if self._leapfrog:
            self._leapfrog.curvature = self._fitted.local_curvature


def _variances(chain: Array) -> Array:
    return chain[..., :-1].var((0, 1)) + 1e-300


def _is_steady(chain: Array) -> bool:
    """Whether the walkers' averages are the same in both halves of a round, judged by their own scatter."""
    half = len(chain) // 2
    change = chain[-half:].mean(0) - chain[:half].mean(0)
    return bool((np.abs(change.mean(0)) <= 4 * change.std(0) / np.sqrt(len(change))).all())
