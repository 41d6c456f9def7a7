"""Z = ∫exp(−E(y))dy for many black-box energies at once, over an interval of the real line or over the counts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.bounds import Bounds
from bayesapprox.numerics.partition import shortcuts
from bayesapprox.numerics.partition.panels import Energies
from bayesapprox.numerics.partition.search import search
from bayesapprox.numerics.partition.series import Series
from bayesapprox.numerics.partition.template import LEVELS, Template

_HERMITE = np.polynomial.hermite_e.hermegauss(8)


@dataclass(frozen=True)
class Piece:
    """Nodes and normalised masses (P, q) of integrals `index` (P,). An integral may span several rows."""

    index: Array
    y: Array
    mass: Array


@dataclass(frozen=True, eq=False)
class Line:
    """N distributions ∝ exp(−energy) of one variable, known only through `energy(index, y)`.

    `start` (N,) holds a plausible y for each and `spread` a plausible distance; they affect only the cost. A bounded
    y is integrated in t = g⁻¹(y), where a singular end becomes an exponential tail. A NaN energy counts as +∞.
    A `template` is a shape that the energies are likely to have, and a `series` says that they are smooth in a count.
    """

    energy: Energies
    start: Array
    spread: float
    low: float = -np.inf
    high: float = np.inf
    discrete: bool = False
    template: Template | None = None
    series: Series | None = None

    @np.errstate(all="ignore")
    def log_z(self) -> Array:
        """(N,), to 1e-6: +∞ where the integral diverges, NaN where it could not be resolved."""
        if self.template or self.series:
            if self.template:
                log_z, _, _, holds = self.template.match(self.energy, self.start)
            elif self.series:
                log_z, holds, _ = self.series.sum(self.energy, len(self.start))
            if len(rest := np.flatnonzero(~holds)):
                log_z[rest] = self._only(rest).log_z()
            return log_z
        log_z = np.empty(len(self.start))
        for index, values, _ in self._routes():
            log_z[index] = values
        return log_z

    @np.errstate(all="ignore")
    def pieces(self) -> list[Piece]:
        """Quadrature rules for averages under the distributions."""
        return [piece() for index, _, piece in self._routes() if len(index)]

    @np.errstate(all="ignore")
    def gradient_pieces(self) -> list[Piece]:
        """Rules for the average of the energy's own gradient. They may be shorter, with some negative masses."""
        if not self.series:
            return self.pieces()
        _, holds, mass = self.series.sum(self.energy, len(self.start), rule=True)
        own, rest = np.flatnonzero(holds), np.flatnonzero(~holds)
        others = [replace(piece, index=rest[piece.index]) for piece in self._only(rest).pieces()] if len(rest) else []
        return [Piece(own, np.tile(self.series.nodes, (len(own), 1)), mass[own])] * bool(len(own)) + others

    def _only(self, some: Array) -> "Line":
        """Some of the distributions, with nothing assumed of them."""
        energy = self.energy
        return replace(
            self, energy=lambda index, y: energy(some[index], y), start=self.start[some], template=None, series=None
        )

    @np.errstate(all="ignore")
    def location_scale(self) -> tuple[Array, Array] | None:
        """The locations and scales, if every distribution has the template's shape, or without one a Gaussian's."""
        if self.discrete or self._bounds:
            return None
        if self.template:
            _, location, scale, holds = self.template.match(self.energy, self.start)
        else:
            _, location, scale, holds = shortcuts.parabola(self.energy, self.start, self.spread)
        return (location, scale) if holds.all() else None

    @np.errstate(all="ignore")
    def as_template(self) -> Template | None:
        """For a single distribution: its shape, unless that is Gaussian or is not found again from a little way off."""
        if self.discrete or self._bounds or self.location_scale() is not None:
            return None
        if not np.isfinite(log_z := search(self._f, self.start, self.spread).log_z[0]):
            return None
        (mean,), (median,) = self.moments()[0], self.quantile(np.array([0.5]))
        found = Template.of(self.energy, median if np.isnan(mean) else mean, self.quantile(LEVELS), log_z)
        return found if found and found.match(self.energy, np.array([found.centre + found.scale]))[3][0] else None

    @np.errstate(all="ignore")
    def moments(self) -> tuple[Array, Array]:
        """Means and variances, (N,). A tail too heavy for them gives NaN and +∞."""
        count = len(self.start)
        mean, variance = np.zeros(count), np.zeros(count)
        for piece in self.pieces():
            own, index = np.unique(piece.index, return_inverse=True)
            mass = np.where(piece.mass > 1e-200, piece.mass, 0)
            y = np.where(mass > 0, piece.y, 0)
            mean[own] = np.bincount(index, (mass * y).sum(1))
            variance[own] = np.bincount(index, (mass * (y - mean[piece.index, None]) ** 2).sum(1))
        exponent = self._tail_exponent()
        return np.where(exponent > 2 + 1e-6, mean, np.nan), np.where(exponent > 3 + 1e-6, variance, np.inf)

    @np.errstate(all="ignore")
    def quantile(self, levels: Array, index: Array | int = 0) -> Array:
        """The quantiles at `levels` of distributions `index`, which broadcast together."""
        edges, cumulative = self._table
        t = np.interp(index + np.clip(levels, 1e-10, 1 - 1e-10), cumulative, edges)
        return np.floor(t) if self.discrete else self._to_y(t)

    @np.errstate(all="ignore")
    def cdf(self, y: Array) -> Array:
        """P(Y ≤ y), for a single distribution over the whole real line."""
        return np.interp(y, *self._table)

    @cached_property
    def _table(self) -> tuple[Array, Array]:
        return search(self._f, self._start, self._spread, self.discrete).panels.cumulative()

    def _tail_exponent(self) -> Array:
        """The power of |y| at which each density falls towards its open ends."""
        ends = np.array([side for side, end in ((-1.0, self.low), (1.0, self.high)) if np.isinf(end)])
        if not len(ends):
            return np.full(len(self.start), np.inf)
        far = np.round(np.outer(1e12 * (np.abs(self.start) + self.spread + 1), ends))
        outer, inner = (self.energy(np.arange(len(far)), y) for y in (4 * far, far))
        return np.where(outer < np.inf, (outer - inner) / np.log(4), np.inf).min(1)

    def _routes(self) -> Iterator[tuple[Array, Array, Callable[[], Piece]]]:
        """From the cheapest route to the most thorough: the integrals that each settles, their logs, and their rule."""
        f, index = self._f, np.arange(len(self.start))
        if not (self.discrete or self._bounds):
            log_z, mean, sd, holds = shortcuts.parabola(self.energy, self.start, self.spread)
            z, weights = _HERMITE
            own = np.flatnonzero(holds)
            yield (
                own,
                log_z[own],
                lambda: Piece(
                    own, mean[own, None] + sd[own, None] * z, np.tile(weights / weights.sum(), (len(own), 1))
                ),
            )
            if len(own) == len(index):
                return
            index = index[~holds]
        centre, least, width, found = shortcuts.single_peak(f, index, self._start[index], self._spread)
        lost, pending = index[~found], np.flatnonzero(found)
        for route in (shortcuts.window,) if self.discrete else shortcuts.TRAPEZOIDS:
            if not len(pending):
                break
            quick = route(f, index[pending], centre[pending], least[pending], width[pending])
            yield self._settled(index[pending], quick)
            pending = pending[~quick.holds]
        if len(lost := np.sort(np.concatenate([lost, index[pending]]))):
            result = search(lambda i, t: f(lost[i], t), self._start[lost], self._spread, self.discrete)
            panels = result.panels
            yield lost, result.log_z, lambda: self._piece(lost[panels.index], panels.x, panels.mass)

    def _settled(self, index: Array, quick: shortcuts.Quick) -> tuple[Array, Array, Callable[[], Piece]]:
        holds = quick.holds
        return index[holds], quick.log_z[holds], lambda: self._piece(index[holds], quick.x[holds], quick.mass[holds])

    def _piece(self, index: Array, t: Array, mass: Array) -> Piece:
        return Piece(index, self._to_y(t), mass / np.bincount(index, mass.sum(1))[index, None])

    @cached_property
    def _bounds(self) -> Bounds:
        return Bounds.free(1) if self.discrete else Bounds(np.array([self.low]), np.array([self.high]))

    @cached_property
    def _limits(self) -> Array:
        """The range of t in which y = g(t) is neither lost in rounding beside an end nor at risk of overflow."""
        scale = self.high - self.low if self._bounds.interval[0] else 1.0
        nearest = [np.log(max(1e-10 * abs(end) / scale, 1e-40)) for end in (self.low, self.high) if np.isfinite(end)]
        return np.array([nearest[0], -nearest[1] if len(nearest) == 2 else 70.0])

    @cached_property
    def _start(self) -> Array:
        if not self._bounds:
            return self.start
        return np.clip(self._bounds.unconstrain(self.start[:, None])[:, 0], *(self._limits + np.array([5, -5])))

    @property
    def _spread(self) -> float:
        return 0.5 if self._bounds else max(self.spread, 20.0) if self.discrete else self.spread

    @cached_property
    def _slopes(self) -> Array:
        """How fast f rises outward at each limit of t, (N, 2). Continuing it straight is exact for a power law."""
        index = np.arange(len(self.start))
        outer, inner = (
            self._inside(index, np.tile(self._limits + step, (len(index), 1))) for step in ([0, 0], [2, -2])
        )
        slopes = np.where(outer < np.inf, (outer - inner) / 2, 1)
        return np.where(np.abs(slopes) < 1e-5, 0, slopes)

    def _to_y(self, t: Array) -> Array:
        return self._bounds.constrain(np.clip(t, *self._limits)[..., None])[..., 0] if self._bounds else t

    def _inside(self, index: Array, t: Array) -> Array:
        return np.fmin(self.energy(index, self._to_y(t)) - self._bounds.log_jacobian(t[..., None]), np.inf)

    def _f(self, index: Array, t: Array) -> Array:
        """The energy in the variable of integration, Jacobian included, defined on the whole real line."""
        if self.discrete:
            y = np.round(t)
            return np.where(y < 0, np.inf, np.fmin(self.energy(index, np.maximum(y, 0)), np.inf))
        if not self._bounds:
            return np.fmin(self.energy(index, t), np.inf)
        inside = np.clip(t, *self._limits)
        slopes = np.where(t < inside, self._slopes[index, :1], self._slopes[index, 1:])
        return self._inside(index, inside) + slopes * np.abs(t - inside)


def single(energy: Callable[[Array], Array], low: float = -np.inf, high: float = np.inf, start: float = 0.0) -> Line:
    """The one distribution ∝ exp(−energy(y)) on an interval, for an elementwise `energy`."""
    inside = Bounds(np.array([low]), np.array([high])).interior(np.array([start]))
    return Line(lambda _, y: energy(y), inside, 1.0, low, high)
