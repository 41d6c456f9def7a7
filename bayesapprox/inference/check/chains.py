"""Many short chains that start from a fit's own draws (Wang, Kasprzak and Huggins 2023).

If the fit were the posterior, the chains would keep its distribution. So a change shows an error, however short they
are. The kernel is split Hamiltonian Monte Carlo (Shahbaba, Lan, Johnson and Neal 2014): the motion under a Gaussian is
exact, and only the difference from that Gaussian is integrated in steps. Without a gradient the difference is left to
the Metropolis test, which makes it the preconditioned Crank–Nicolson sampler.
"""

from collections.abc import Callable

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.mode import Mode
from bayesapprox.inference.check.sample import Sample
from bayesapprox.numerics.arrays import Array

CHAINS = 32
#: A quarter of a turn takes a Gaussian's draw to an independent one.
_QUARTER_TURN = np.pi / 2
#: The steps of a trajectory, and the acceptance rate at which the step is aimed, with a gradient and without.
_FEWEST_STEPS, _MOST_STEPS = 2, 12
_ACCEPTANCE, _ACCEPTANCE_WITHOUT_GRADIENT = 0.7, 0.3
#: The transitions that are always discarded, and the share of all that is.
_WARM_UP, _DISCARDED = 4, 0.3
#: Of more quantities, only those that move furthest in the warm-up are recorded.
_MOST_WATCHED = 512
#: A trajectory this many sds from the Gaussian has diverged.
_DIVERGED = 1e6


class ShortChains:
    """Chains on a density without bounds, from `starts` (CHAINS, d), in coordinates z that `gaussian` whitens.

    `watched` turns points (k, d) into quantities (k, m). Beside each chain, a control chain follows the Gaussian itself
    with the same momenta, which costs no evaluation.
    """

    def __init__(
        self,
        density: Density,
        gaussian: Mode,
        starts: Array,
        watched: Callable[[Array], Array],
        rng: np.random.Generator,
    ) -> None:
        self._density = density
        self._gaussian = gaussian
        self._watched = watched
        self._rng = rng
        self._angle = _QUARTER_TURN / _FEWEST_STEPS
        z = gaussian.curvature.pullback(gaussian.curvature.multiply(starts - gaussian.w))
        self._z = np.where(np.isfinite(z).all(1, keepdims=True), z, 0)
        self._control = rng.standard_normal(z.shape)
        self._excess, self._force = self._difference(self._z)
        for _ in range(_WARM_UP):
            self._transition()
        self._columns = self._most_moved()
        self._history: list[Array] = []

    def __len__(self) -> int:
        """The transitions since the warm-up."""
        return len(self._history)

    def advance(self) -> None:
        self._transition()
        self._history.append(np.array([self._values(z)[:, self._columns] for z in (self._z, self._control)]))

    def sample(self) -> Sample:
        discarded = max(int(_DISCARDED * (len(self) + _WARM_UP)) - _WARM_UP, 0)
        values, control_values = np.concatenate(self._history[discarded:], axis=1)
        weights = np.full(len(values), 1 / len(values))
        return Sample(values, weights, control_values, weights, CHAINS, self._columns)

    def _points(self, z: Array) -> Array:
        return self._gaussian.w + self._gaussian.curvature.draw(z)

    def _values(self, z: Array) -> Array:
        return self._watched(self._points(z))

    def _most_moved(self) -> Array:
        control = self._values(self._control)
        moved = np.abs((self._values(self._z) - control).mean(0)) / control.std(0)
        return np.sort(np.argsort(-np.nan_to_num(moved))[:_MOST_WATCHED])

    def _difference(self, z: Array) -> tuple[Array, Array]:
        """log(density / Gaussian) up to a constant, (k,), and its gradient (k, d), or zero if there is none."""
        if not self._density.has_gradient:
            return self._density.values(self._points(z)) + np.vecdot(z, z) / 2, np.zeros(z.shape)
        values, gradients = self._density.values_and_gradients(self._points(z))
        force = self._gaussian.curvature.pullback(gradients) + z
        return values + np.vecdot(z, z) / 2, np.where((values > -np.inf)[:, None], force, 0)

    def _transition(self) -> None:
        has_gradient = self._density.has_gradient
        steps = int(np.clip(np.ceil(_QUARTER_TURN / self._angle), _FEWEST_STEPS, _MOST_STEPS)) if has_gradient else 1
        # Steps of several sizes serve the narrow and the wide parts of a funnel.
        angle = self._angle * self._rng.uniform(0.6, 1.4, (CHAINS, 1))
        cos, sin = np.cos(angle), np.sin(angle)
        momentum = self._rng.standard_normal(self._z.shape)
        self._control = np.cos(steps * angle) * self._control + np.sin(steps * angle) * momentum

        z, force = self._z, self._force
        before = self._excess - (np.vecdot(z, z) + np.vecdot(momentum, momentum)) / 2
        diverged = np.zeros(CHAINS, bool)
        for _ in range(steps):
            momentum = momentum + angle / 2 * force
            z, momentum = cos * z + sin * momentum, cos * momentum - sin * z
            diverged |= ~(np.abs(z).max(1) < _DIVERGED)
            z[diverged] = self._z[diverged]
            excess, force = self._difference(z)
            momentum = momentum + angle / 2 * force
        after = excess - (np.vecdot(z, z) + np.vecdot(momentum, momentum)) / 2

        accepted = ~diverged & (np.log(self._rng.random(CHAINS)) < after - before)
        self._z = np.where(accepted[:, None], z, self._z)
        self._force = np.where(accepted[:, None], force, self._force)
        self._excess = np.where(accepted, excess, self._excess)
        # The step follows all the chains at once, so each chain has almost no effect on its own kernel.
        surplus = accepted.mean() - (_ACCEPTANCE if has_gradient else _ACCEPTANCE_WITHOUT_GRADIENT)
        widest = _QUARTER_TURN / _FEWEST_STEPS if has_gradient else _QUARTER_TURN
        self._angle = min(self._angle * np.exp(1.5 * surplus), widest)
