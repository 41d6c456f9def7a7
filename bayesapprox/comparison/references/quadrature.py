"""The posterior on a lattice, in up to three dimensions.

Each mode gets a lattice, whitened by its Laplace fit and stretched outward by sinh, which grows from the mode for as
long as it meets mass. The modes share the density by their Student-t responsibilities. A lattice shifted at random
gives an unbiased sum, so the scatter of several is an honest error. Each is also turned at random: along its own axes
a lattice has few distinct values, and quantiles read off them would be coarse.
"""

from contextlib import suppress
from itertools import product

import numpy as np

from bayesapprox.comparison.references.base import Rung
from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotConverged
from bayesapprox.fits.draws import Draws
from bayesapprox.inference.probes.search import ModeSearch
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.draws import log_sum_exp
from bayesapprox.numerics.mixture import StudentMixture
from bayesapprox.numerics.spectrum import gaussian_log_volume

_STRETCH = 3.0  # the lattice is even for about this many sds
_REACH = 50.0  # in lattice units: ten million sds
#: Users publish the reference's intervals, even where no verdict needs them. So their ends are refined to this error,
#: in sds, where that takes no more than so many evaluations.
_QUANTILE_ERROR, _SPARE = 0.02, 8000
#: The evaluations that a lattice may take where some mass lies far from every mode.
_BESIDE_SLICES = 150_000
#: In lattice units, how far a lattice of one weight grows at a time; and the most nodes that this may be.
_LINE_LAYER, _MOST_IN_A_LAYER = 1.0, 64
_NEGLIGIBLE = 21.0  # nats below the heaviest node


def lattice(
    density: Density, modes: StudentMixture, step: float, shift: Array, turn: Array, most: float
) -> tuple[Array, Array]:
    """Nodes (k, d) and the logs (k,) of their shares of the density's integral, using at most `most` evaluations."""
    d = len(shift)
    spent = density.meter.spent
    # Along one weight a layer would be two nodes, and a fine lattice would take thousands of calls.
    thickness = min(int(np.ceil(_LINE_LAYER / step)), _MOST_IN_A_LAYER) if d == 1 else 1
    half = int(_REACH / step)
    middle = half + thickness
    strides = (2 * middle + 1) ** np.arange(d)
    neighbours = np.array(list(product(range(-thickness, thickness + 1), repeat=d))) @ strides
    points, logs, top = [], [], -np.inf
    for k in np.argsort(-modes.weights):
        volume = gaussian_log_volume(modes.roots[k]) + d * np.log(step / np.sqrt(2 * np.pi))
        before, frontier = np.empty(0, int), middle * strides.sum() + neighbours
        while len(frontier):
            index = frontier[:, None] // strides % (2 * middle + 1) - middle
            if np.abs(index).max() > half:
                raise NotConverged("the tails are too heavy for a lattice")
            if density.meter.spent - spent + len(frontier) > most:
                raise NotConverged("the lattice would need too many nodes")
            t = (index + shift) * step / _STRETCH
            x = modes.means[k] + _STRETCH * np.sinh(t) @ turn @ modes.roots[k].T
            log_mass = density.values(x) + volume + np.log(np.cosh(t)).sum(1)
            if len(modes.weights) > 1:
                each = modes.by_component(x)
                log_mass += each[k] - log_sum_exp(each, axis=0)
            top = max(top, log_mass.max())
            alive = log_mass > top - _NEGLIGIBLE
            points.append(x[alive])
            logs.append(log_mass[alive])
            # Of the nodes that hold mass, only those of the last two layers can border on the next.
            beside = np.sort(frontier[alive, None] + neighbours, axis=None)
            fresh = (np.diff(beside, prepend=-1) > 0) & ~np.isin(beside, np.append(before, frontier), kind="sort")
            before, frontier = frontier, beside[fresh]
    if top == -np.inf:
        raise NotConverged("the lattice met no mass")
    return np.concatenate(points), np.concatenate(logs)


class Quadrature(Rung):
    """Shifted lattices over every mode found, refined until they agree with each other and with coarser ones."""

    kind = "quadrature"

    def __init__(self, search: ModeSearch, budget: float) -> None:
        self._density, self._modes, self._rng = search.density, search.mixture(slices=False), search.rng
        # Where there are slices the shape is far from a ball, and sampling from them is the quicker way.
        self._limit = self._density.meter.spent + min(budget, _BESIDE_SLICES if search.slices else budget)
        self._step, self.cost, self._log_z = (0.5, 1.0, 1.4)[len(self._density.space) - 1], 0, np.inf
        while self._sum() > policy.LATTICE_AGREEMENT:
            self._step /= 1.5
        # A lattice stops growing in a deep valley, beyond which there may be a plateau.
        nodes = self._density.from_declared(self.fit.nodes[0])
        beyond = [part.log_mass for part in search.slices if ((part.w < nodes.min(0)) | (part.w > nodes.max(0))).any()]
        if max(beyond, default=-np.inf) > self._log_z + np.log(policy.BEYOND_THE_LATTICE):
            raise NotConverged("some mass lies beyond the lattice")
        spare = _SPARE if self._density.batched else _SPARE / 3
        with suppress(NotConverged):
            while self.cost * 1.5 ** nodes.shape[1] < spare and self._quantile_error() > _QUANTILE_ERROR:
                self._step /= 1.5
                self._sum()

    def _quantile_error(self) -> float:
        """The largest standard error of an end of a weight's 90% interval, in sds."""
        ends = np.array([each.quantiles(np.array([0.05, 0.95])) for each in self.replicates])
        sd = self.fit.sd()
        varies = sd > 1e-12 * np.abs(self.fit.mean)
        return float((ends.std(0, ddof=1)[:, varies] / sd[varies]).max(initial=0) / np.sqrt(len(ends)))

    def _sum(self) -> float:
        """Build the lattices at the present step, and return the largest disagreement in log Z."""
        meter, d, count = self._density.meter, len(self._density.space), 4
        before = meter.spent
        if self.cost * 1.5**d > self._limit - before:
            raise NotConverged("the lattice would need too many nodes")
        # Evenly spaced shifts make the lattices of one weight, which cannot turn, into one finer lattice.
        shifts = (self._rng.random(d) + np.arange(count)[:, None] / count) % 1 - 0.5
        turns = np.linalg.qr(self._rng.normal(size=(count, d, d)))[0] if d > 1 else np.ones((count, 1, 1))
        grids = [
            lattice(self._density, self._modes, self._step, shift, turn, self._limit - meter.spent)
            for shift, turn in zip(shifts, turns, strict=True)
        ]
        log_z = np.array([log_sum_exp(logs) for _, logs in grids])
        kept = [_pruned(points, logs - total) for (points, logs), total in zip(grids, log_z, strict=True)]
        self.replicates = [Draws.weighted(self._density, *grid, method="reference") for grid in kept]
        points, logs = (np.concatenate(part) for part in zip(*kept, strict=True))
        self.fit = Draws.weighted(self._density, points, logs, method="reference", exact=True)
        change = max(log_z.std(ddof=1), abs(log_z.mean() - self._log_z) / 10)
        self._log_z, self.cost = log_z.mean(), meter.spent - before
        return change

    def grow(self, growth: float, limit: float) -> None:
        """Its error falls so fast with the step that one finer lattice serves for any `growth`."""
        self._step /= 1.5
        with suppress(NotConverged):
            self._sum()


def _pruned(points: Array, logs: Array) -> tuple[Array, Array]:
    """Drop the lightest nodes, up to 1e-8 of the mass in all."""
    order = np.argsort(logs)
    kept = order[np.cumsum(np.exp(logs[order])) > 1e-8]
    return points[kept], logs[kept]
