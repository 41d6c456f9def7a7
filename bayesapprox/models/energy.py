"""Any energy, written in plain NumPy, with Z_E found numerically."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from bayesapprox.core.calls import fill
from bayesapprox.core.errors import DivergentIntegral, UnknownNormaliser
from bayesapprox.core.space import Space
from bayesapprox.core.user import UserFunction, check_derivative, first_exception, nudged, with_derivative
from bayesapprox.models.base import Model
from bayesapprox.models.distributions import (
    Categorical,
    Distribution,
    LocationScale,
    Shape,
    VectorDistribution,
    few_components,
    normal,
    numerical,
)
from bayesapprox.models.inputs import Rows
from bayesapprox.models.regression import divergence
from bayesapprox.models.supports import Classes, Counts, Real, Support, Vectors
from bayesapprox.numerics import derivatives
from bayesapprox.numerics.arrays import Array, blocks, show
from bayesapprox.numerics.draws import log_sum_exp, normalise
from bayesapprox.numerics.partition.line import Line, Piece
from bayesapprox.numerics.partition.series import Series
from bayesapprox.numerics.partition.template import Template

_INTEGRALS = 1024  # how many are worked on at once
_SAME = 1e-5  # two values of log Z_E, each computed to 1e-6
_NORMALISED_HINT = "If the energy is the −log likelihood as it stands, as with censored rows, pass normalised=True."


class EnergyModel(Model):
    """G_β(y | x, w) = exp(−β · energy) / Z_E, for any `energy(w, y, X) -> (n,)`.

    The energy takes one weight vector and any n rows, and treats rows independently: it is called with repeated rows
    of X and with y anywhere in `support`, which is `Real(low, high)`, `Counts()` or `Classes(k)`. Without inputs X is
    None. `init` (d,) is where the optimiser starts, and `bounds` holds a (low, high) pair a weight, None for an open
    end.

    `log_partition(w, X, beta) -> (n,)` or a number is log Z_E = log ∫exp(−βE)dy. It is computed to 1e-6 when omitted,
    and checked at each β when given. `gradient` is `gradient(w, y, X) -> (n, d)`, the energy's derivative in w;
    "jax" for an energy written with jax.numpy; or None for finite differences.

    Under `support=Vectors()`, y is (n, length) and `log_partition` must be given, unchecked. With `only_beta_one`,
    `log_partition` holds at β = 1 alone, and tempering="energy" is refused at any other β.

    With `normalised=True` the energy is the −log likelihood as it stands, and no Z_E enters the posterior. Use it where
    a row's term is no density of y, as for a censored time. tempering="energy" is then refused unless β = 1.
    """

    batched = False
    normalised = _surveyed = False
    _series: Series | None = None

    def __init__(
        self,
        energy: Callable[[Array, Array, Any], Any],
        init: Any,
        support: Support = Real(),  # noqa: B008
        log_partition: Callable[[Array, Any, float], Any] | None = None,
        bounds: Any = None,
        names: Sequence[str] | None = None,
        *,
        gradient: Callable[[Array, Array, Any], Any] | str | None = None,
        only_beta_one: bool = False,
        normalised: bool = False,
    ) -> None:
        if not isinstance(support, Support):
            raise ValueError(f"support must be Real(low, high), Counts(), Classes(k) or Vectors(), got {support!r}.")
        if normalised and log_partition is not None:
            raise ValueError("With normalised=True there is no Z_E to give. Drop either that or log_partition.")
        if log_partition is None and not normalised and (only_beta_one or not support.scalar):
            raise ValueError(f"With Vectors() or only_beta_one, give log_partition(w, X, beta). {_NORMALISED_HINT}")
        self.normalised = bool(normalised)
        self.only_beta_one = bool(only_beta_one or normalised)
        roles = "energy(w, y, X)", "gradient(w, y, X)"
        self._energy, self._gradient = with_derivative(energy, gradient, roles, pad=True)
        self._partition = None if log_partition is None else UserFunction(log_partition, "log_partition(w, X, beta)")
        self.support = support
        self.space = Space.declared(init, bounds, names)
        self.has_gradient = gradient is not None

    def _bind(self, X: Array, y: Array) -> None:
        if self.support.scalar:
            self._typical = float(np.median(y))
            self._spread = max(float(y.std() or abs(y[0]) or 1), 1e-30)
        self._first_row = Rows(X[:1])
        self._templates = dict[float, Template | None]()
        self._shapes: dict[float, Shape] = {}
        self.caveats: tuple[str, ...] = ()
        self.predicts_every_row = True
        self._surveyed = False
        self._series = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_shapes": {}}  # closures do not pickle

    def read_targets(self, y: Any, name: str) -> Array:
        return self.support.read(y, name) if isinstance(self.support, Vectors) else super().read_targets(y, name)

    def energy(self, W: Array, y: Array, rows: Rows) -> Array:
        return self._energies(W, y, rows.X)

    def __repr__(self) -> str:
        return f"EnergyModel({getattr(self._energy.function, '__name__', 'energy')})"

    def _arguments(self, y: Array, X: Array) -> tuple[Array, Array | None]:
        return y.astype(int) if isinstance(self.support, Classes) else y, self.inputs.as_given(X)

    def _energies(self, W: Array, y: Array, X: Array) -> Array:
        return fill(np.empty((len(W), len(y))), self._energy, W, *self._arguments(y, X))

    def _repeated(self, rows: Rows, times: int) -> Array:
        """X, `times` over. The few sizes that every evaluation asks for are kept."""
        if times not in rows.cache:
            repeated = np.tile(rows.X, (times, 1))
            if times > 128:
                return repeated
            rows.cache[times] = repeated
        return rows.cache[times]

    def _template(self, beta: float) -> Template | None:
        """The shape of the first row's energy at `init`. Most energies keep it, at other places and scales."""
        if beta not in self._templates:
            init = self.space.init
            template = self._line(init[None], self._first_row, beta).as_template()
            near = self._line(nudged(init, self.space.bounds)[None], self._first_row, beta)
            # Where a weight changes the shape, looking for it again would be wasted work.
            self._templates[beta] = template if replace(near, template=template).location_scale() else None
        return self._templates[beta]

    def _shape(self, beta: float) -> Shape:
        """The template's distribution, or a Gaussian where there is none."""
        if (template := self._template(beta)) is None:
            return normal()
        first = self._line(self.space.init[None], self._first_row, beta)

        def rho(u: Array) -> Array:
            y = template.centre + template.scale * u.reshape(1, -1)
            return np.fmin(first.energy(np.zeros(1, int), y), np.inf).reshape(u.shape)

        if beta not in self._shapes:
            self._shapes[beta] = numerical(rho, template.log_z)
        return self._shapes[beta]

    def _line(self, W: Array, rows: Rows, beta: float, start: Array | None = None) -> Line:
        """The distributions of y for each weight vector and row, numbered weight by weight."""
        assert isinstance(self.support, Real | Counts)
        n = len(rows)

        def energy(index: Array, y: Array) -> Array:
            values = np.empty(y.shape[::-1])
            times = y.shape[1]
            whole = len(index) == len(W) * n and bool((index[1:] > index[:-1]).all())
            cuts = range(0, len(index) + 1, n) if whole else np.searchsorted(index, n * np.arange(len(W) + 1))
            for w, (a, b) in zip(W, pairwise(cuts), strict=True):
                if a < b:
                    X = self._repeated(rows, times) if whole else np.tile(rows.X[index[a:b] % n], (times, 1))
                    found = np.asarray(self._energy(w, y[a:b].T.ravel(), self.inputs.as_given(X)))
                    np.multiply(found.reshape(times, b - a) if found.ndim else found, beta, out=values[:, a:b])
            return values.T

        start = np.full(n, self._typical) if start is None else start
        starts = start if len(W) == 1 else np.tile(start, len(W))
        discrete = isinstance(self.support, Counts)
        return Line(energy, starts, self._spread, *self.support.ends, discrete=discrete, series=self._series)

    def _lines(
        self, W: Array, rows: Rows, beta: float, start: Array | None = None
    ) -> Iterator[tuple[slice, slice, Line]]:
        for part in blocks(len(rows), 1, _INTEGRALS):
            some = rows[part]
            for batch in blocks(len(W), len(some), _INTEGRALS):
                line = self._line(W[batch], some, beta, None if start is None else start[part])
                yield batch, part, replace(line, template=self._template(beta))

    def _class_energies(self, W: Array, rows: Rows, beta: float) -> Array:
        """βE of every class, (k, classes, n)."""
        assert isinstance(self.support, Classes)
        k = self.support.k
        energies = self._energies(W, np.repeat(np.arange(k), len(rows)), self._repeated(rows, k))
        return beta * energies.reshape(len(W), k, len(rows))

    def _numerical_log_z(self, W: Array, rows: Rows, beta: float, y: Array | None = None) -> Array:
        if isinstance(self.support, Classes):
            return log_sum_exp(-self._class_energies(W, rows, beta), axis=1)
        distinct, first, which = _distinct(rows)
        log_z = np.empty((len(W), len(distinct)))
        for batch, part, line in self._lines(W, distinct, beta, None if y is None else y[first]):
            log_z[batch, part] = line.log_z().reshape(batch.stop - batch.start, -1)
        return log_z[:, which]

    def _log_z(self, W: Array, rows: Rows, beta: float, y: Array | None = None) -> Array:
        """log Z_E, (k, n)."""
        if self.normalised:
            return np.zeros((len(W), len(rows)))
        if self._partition is None:
            return self._numerical_log_z(W, rows, beta, y)
        return fill(np.empty((len(W), len(rows))), self._partition, W, self.inputs.as_given(rows.X), beta)

    def log_prob(self, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        energies = self._energies(W, y, rows.X)
        alive = np.isfinite(energies.sum(1))
        energies *= -beta
        # Where the data are impossible or the energy undefined, the costly integrals would add nothing.
        which = slice(None) if alive.all() else alive | (len(W) == 1)
        if len(V := W[which]):
            log_z = self._log_z(V, rows, beta, y)
            energies[which] -= np.where(log_z < np.inf, log_z, np.nan)
        return energies

    def _pieces(self, w: Array, rows: Rows, beta: float, y: Array) -> list[Piece]:
        if not isinstance(self.support, Classes):
            return self._line(w[None], rows, beta, y).gradient_pieces()
        mass = normalise(-self._class_energies(w[None], rows, beta)[0].T)[0]
        return [Piece(np.arange(len(rows)), np.tile(np.arange(self.support.k), (len(rows), 1)), mass)]

    def gradient(self, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        """β Σ (the mean of ∂E/∂w under G_β, minus its value at the observed y)."""
        assert self._gradient
        total = np.zeros(W.shape)
        for i, w in enumerate(W):
            total[i] -= np.sum(self._gradient(w, *self._arguments(y, rows.X)), axis=0)
            if self.normalised:
                continue
            if not self.support.scalar:  # there are no nodes to average over, but log Z_E is given
                total[i] -= derivatives.gradient_and_steps(
                    lambda V: self._log_z(V, rows, beta).sum(1) / beta, w, self.space.bounds
                )[0]
                continue
            for part in blocks(len(y), 1, _INTEGRALS):
                for piece in self._pieces(w, rows[part], beta, y[part]):
                    row, node = np.nonzero(np.abs(piece.mass) > 1e-20)
                    gradients = self._gradient(w, *self._arguments(piece.y[row, node], rows.X[part][piece.index[row]]))
                    total[i] += piece.mass[row, node] @ np.broadcast_to(gradients, (len(row), len(w)))
        return beta * total

    def distribution(self, W: Array, rows: Rows, beta: float) -> Distribution:
        if not self.support.scalar:
            return VectorDistribution(lambda y: self.log_prob(W, y, rows, beta))
        if isinstance(self.support, Classes):
            scores = -self._class_energies(W, rows, beta)
            return Categorical(scores if self.normalised else scores - log_sum_exp(scores, axis=1)[:, None])
        if self.normalised and not (np.abs(self._two_log_z(rows)) < _SAME).all():
            return _AsItStands(self, W, rows, beta)
        distinct, _, which = _distinct(rows)
        placed = np.empty((2, len(W), len(distinct)))
        for batch, part, line in self._lines(W, distinct, beta):
            if (found := line.location_scale()) is None:
                return _Numerical(self, W, rows, beta)
            placed[:, batch, part] = np.reshape(found, (2, batch.stop - batch.start, -1))
        return LocationScale(placed[0][:, which], placed[1][:, which], self._shape(beta))

    def check(self, w: Array, y: Array, rows: Rows, beta: float) -> None:
        names = self.space.names
        where = f" and β = {beta:g}"
        self._energy.checked(w, self._arguments(y, rows.X), names, [y.shape[:1]], where)
        if self._partition:
            self._partition.checked(w, [self.inputs.as_given(rows.X), beta], names, [y.shape[:1], ()], where)
        with first_exception() as raised:
            log_z = self._log_z(w[None], rows, beta, y)[0]
        self._check_finite(log_z, np.arange(len(y)), w, beta, raised)

    def _check_finite(self, log_z: Array, row_numbers: Array, w: Array, beta: float, raised: list[str]) -> None:
        if len(bad := np.flatnonzero(~np.isfinite(log_z))):
            place = f"for row {row_numbers[bad[0]]} and w = {show(w, self.space.names)}"
            if raised:
                raise ValueError(
                    f"Z_E could not be computed at β = {beta:g}, {place}: {raised[0]}. The energy must work for every "
                    "y in the support, however large. Narrow the support, or give log_partition."
                )
            if log_z[bad[0]] == np.inf:
                error = divergence(beta, f"{place} (if those weights are not allowed, declare bounds)")
                raise DivergentIntegral(f"{error} {_NORMALISED_HINT}")
            raise ValueError(
                f"Z_E could not be computed to 1e-6 at β = {beta:g}, {place}: {self._energy} is too noisy there, or "
                "nowhere finite. Start from other weights, rescale y, or give log_partition."
            )

    def check_on_entry(self, w: Array, y: Array, rows: Rows, beta: float) -> None:
        if self.only_beta_one and beta != 1:
            raise UnknownNormaliser
        names = self.space.names
        few = np.unique(np.linspace(0, len(y) - 1, 5).astype(int))
        energies = self._energy.checked(w, self._arguments(y, rows.X), names, [y.shape[:1]], f" and β = {beta:g}")
        self._check_rows_are_independent(w, y, rows, few, energies)
        self.check(w, y, rows, beta)
        near = nudged(w, self.space.bounds)
        if self._partition and self.support.scalar:
            self._check_partition(np.array([w, near]), y, rows, beta, few)
        if self.support.scalar and not self._surveyed:
            some = np.unique(np.linspace(0, len(y) - 1, _INTEGRALS).astype(int))
            self._surveyed = True
            if isinstance(self.support, Counts):
                self._find_series(y, rows[some])
            if not self._partition:
                self._survey_rows(y[some], rows[some], some)
        if self._gradient:
            arguments = self._arguments(y, rows.X)
            self._gradient.checked(w, arguments, names, [(len(y), len(w))])
            gradients, _ = derivatives.jacobian_and_steps(
                lambda W: self._energies(W, y, rows.X), near, self.space.bounds
            )
            check_derivative(self._gradient, np.asarray(self._gradient(near, *arguments)), gradients.T, names)

    @property
    def _two_points(self) -> Array:
        return np.array([self.space.init, nudged(self.space.init, self.space.bounds)])

    @np.errstate(all="ignore")
    def _two_log_z(self, rows: Rows, y: Array | None = None) -> Array:
        """log ∫exp(−E)dy at two weight vectors, (2, n). Where the energy has its own normaliser, they are equal."""
        if "two log Z" not in rows.cache:
            rows.cache["two log Z"] = self._numerical_log_z(self._two_points, rows, 1.0, y)
        return rows.cache["two log Z"]

    def _find_series(self, y: Array, rows: Rows) -> None:
        """Use the quick sum if the energy is smooth through the low counts and the observed ones."""
        series = Series(32 * max(y.max(), 8))
        seen = np.unique(y)
        line = self._line(self._two_points, rows, 1.0)
        if series.suits(line.energy, 2 * len(rows), np.union1d(np.arange(128), seen[:: len(seen) // 128 + 1])):
            self._series = series

    def _survey_rows(self, y: Array, rows: Rows, numbers: Array) -> None:
        """Notice an energy that is normalised in some rows and not in others, as a censored likelihood is."""
        log_z = self._two_log_z(rows, y)
        fixed = np.abs(log_z[0] - log_z[1]) < _SAME
        if self.normalised:
            self.predicts_every_row = bool(fixed.all())
            return
        varies = np.isfinite(log_z).all(0) & ~fixed
        fixed &= np.ptp(self._energies(self._two_points, y, rows.X), axis=0) > 0  # a row may simply ignore the weights
        if not (fixed.any() and varies.any()):
            return
        # Constants are often dropped from a density. The log of a survival function still shows, by starting from 0.
        ends = np.clip(getattr(self.support, "ends", (0, 0)), -1e300, 1e300) + np.array([1e-300, 0])
        at_ends = [self._energies(self._two_points, np.full(varies.sum(), end), rows.X[varies]) for end in ends]
        if (np.abs(log_z[:, fixed]) < _SAME).all() or (np.abs(at_ends) < _SAME).all((1, 2)).any():
            self.caveats = (
                f"The energy is already normalised in some rows, such as row {numbers[fixed][0]}, but not in others, "
                f"such as row {numbers[varies][0]}. Those were divided by their Z_E, which changes the fit. "
                + _NORMALISED_HINT,
            )

    def _check_rows_are_independent(self, w: Array, y: Array, rows: Rows, few: Array, energies: Array) -> None:
        """Call the energy as the integrals will: on other rows than the data's, and at other y."""
        again = np.concatenate([few[::-1], few[:1], few[:1]])
        where = " when given a few repeated rows (it must read its data from y and X alone)"
        repeated = self._energy.checked(
            w, self._arguments(y[again], rows.X[again]), self.space.names, [again.shape], where
        )
        if not np.allclose(repeated, energies[again], rtol=1e-7, atol=1e-9):
            raise ValueError(
                f"{self._energy} must treat rows independently, but a row's energy changed with the rows beside it. "
                "Compute statistics of the data, such as y.mean(), outside it."
            )
        if isinstance(self.support, Real) and not self.normalised:
            others = self._typical + self._spread * np.array([-8.1, -2.3, 2.3, 8.1])
            others = others[self.support.holds(others)]
            with np.errstate(all="ignore"):
                undefined = np.isnan(self._energies(w[None], others, np.tile(rows.X[:1], (len(others), 1)))[0])
            if undefined.any():
                raise ValueError(
                    f"{self._energy} is undefined at y = {others[undefined][0]:g}, w = {show(w, self.space.names)}, "
                    "but Z_E integrates over every y in the support. Declare support=Real(low, high) or Counts()."
                )

    def _check_partition(self, W: Array, y: Array, rows: Rows, beta: float, few: Array) -> None:
        with first_exception() as raised:
            given = self._log_z(W, rows[few], beta)
            found = self._numerical_log_z(W, rows[few], beta, y[few])
        self._check_finite(found[0], few, W[0], beta, raised)
        for i, row in np.argwhere(np.abs(given - found) > 1e-5 * (1 + np.abs(found)))[:1]:
            raise ValueError(
                f"{self._partition} gives {given[i, row]:.8g} at β = {beta:g}, for row {few[row]} and w = "
                f"{show(W[i], self.space.names)}, but log ∫exp(−βE)dy is {found[i, row]:.8g}. It must hold at every "
                f"β and w, constants included. Correct it, or leave it out to have it computed. {_NORMALISED_HINT}"
            )


def _distinct(rows: Rows) -> tuple[Rows, Array | slice, Array | slice]:
    """Equal rows share their integrals. The different rows, where each is first found, and which one each row is."""
    if "distinct" not in rows.cache:
        _, first, which = np.unique(rows.X, axis=0, return_index=True, return_inverse=True)
        rows.cache["distinct"] = (rows[first], first, which.ravel()) if len(first) < len(rows) else None
    return rows.cache["distinct"] or (rows, slice(None), slice(None))


class _Numerical(Distribution):
    sampled_components = 512

    def __init__(self, model: EnergyModel, W: Array, rows: Rows, beta: float) -> None:
        self.model = model
        self.W = W
        self.rows = rows
        self.beta = beta

    @cached_property
    def _log_z(self) -> Array:
        log_z = self.model._log_z(self.W, self.rows, self.beta)
        return np.where(np.isfinite(log_z), log_z, np.nan)

    def log_prob(self, y: Array) -> Array:
        return -self.beta * self.model._energies(self.W, y, self.rows.X) - self._log_z

    def mixed_density(self, y: Array, weights: Array) -> Array:
        X = np.tile(self.rows.X, (len(y), 1))
        total = np.zeros(y.shape)
        for batch in blocks(len(self.W), y.size):
            energies = self.model._energies(self.W[batch], y.ravel(), X).reshape(-1, *y.shape)
            total += np.tensordot(weights[batch], np.exp(-self.beta * energies - self._log_z[batch, None]), 1)
        return total

    def moments(self) -> tuple[Array, Array]:
        return self._moments

    def curve(self) -> Array:
        """The mean, or the median where the tails are too heavy for one."""
        mean = self._moments[0]
        if np.isnan(mean).any():
            mean = self.sample(np.arange(len(mean)), np.full((1, 1, 1), 0.5), np.random.default_rng(0))[0]
        return np.where(np.isnan(self._log_z), np.nan, mean)

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        rows, _, which = _distinct(self.rows)
        moments = np.empty((2, len(self.W), len(rows)))
        for batch, part, line in self.model._lines(self.W, rows, self.beta):
            moments[:, batch, part] = np.reshape(line.moments(), (2, batch.stop - batch.start, -1))
        return moments[0][:, which], moments[1][:, which]

    def variance_parts(self, weights: Array) -> tuple[Array, Array]:
        some, weights = few_components(weights)
        return Distribution.variance_parts(_Numerical(self.model, self.W[some], self.rows, self.beta), weights)

    def sample(self, components: Array, levels: Array, rng: np.random.Generator) -> Array:
        y = np.empty((len(levels), len(components), len(self.rows)))
        levels = np.broadcast_to(levels, y.shape)
        distinct, which = np.unique(components, return_inverse=True)
        for batch, part, line in self.model._lines(self.W[distinct], self.rows, self.beta):
            chosen = (which >= batch.start) & (which < batch.stop)
            n = part.stop - part.start
            index = (which[chosen, None] - batch.start) * n + np.arange(n)
            y[:, chosen, part] = line.quantile(levels[:, chosen, part], index)
        return y


class _AsItStands(_Numerical):
    """Under `normalised=True`, some rows whose term may be no density of y. It can still score a y that is given."""

    def _no_density(self) -> Array:
        log_z = self.model._two_log_z(self.rows)
        return np.flatnonzero(~(np.abs(log_z[0] - log_z[1]) < _SAME))

    def variance_parts(self, weights: Array) -> tuple[Array, Array]:
        undefined = np.full(len(self.rows), np.nan)
        return (undefined, undefined) if len(self._no_density()) else super().variance_parts(weights)

    def _require_densities(self) -> None:
        if len(bad := self._no_density()):
            raise ValueError(
                f"At the inputs {show(self.rows.X[bad[0]], self.model.inputs.names)} the energy is no −log density of "
                "y, as in a censored row, so y has no distribution there. Predict at inputs that mark y as observed."
            )

    @np.errstate(all="ignore")
    def moments(self) -> tuple[Array, Array]:
        self._require_densities()
        return super().moments()

    @np.errstate(all="ignore")
    def sample(self, components: Array, levels: Array, rng: np.random.Generator) -> Array:
        self._require_densities()
        return super().sample(components, levels, rng)
