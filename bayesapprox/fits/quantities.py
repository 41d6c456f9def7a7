"""Derived quantities: the numbers that people publish, as functions of the named variables."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.numerics import draws
from bayesapprox.numerics.arrays import Array, blocks, first_few, show

#: By name, functions of what `fit.draws` gives; or the names of some variables.
QuantitiesGiven = Mapping[str, Callable[[dict[str, Array]], Any] | str] | Iterable[str] | str

_PROBES = 7  # an unusual count, so that a transposed answer shows
#: With fewer points than this, as a point estimate or an ensemble has, one random draw at each would not do.
_FEW_POINTS = 32
#: Random quantities get so many draws in all, unless those would come to too many numbers.
_MOST_DRAWS, _FEWEST_DRAWS, _MOST_NUMBERS = 2**15, 2**12, 2**22


class _Watched(dict[str, Array]):
    """Read-only views of some variables. It adds each name that is looked up to a set."""

    def __init__(self, variables: Mapping[str, Array], looked_up: set[str]) -> None:
        super().__init__({name: np.broadcast_to(values, values.shape) for name, values in variables.items()})
        self._looked_up = looked_up

    def __getitem__(self, name: str) -> Array:
        values = super().__getitem__(name)
        self._looked_up.add(name)
        return values


class Quantities:
    """The user's quantities, tried at once so that a fault shows before any sampling. None stands for the main ones.

    `names` has an entry for each element of each, and `events` says which of those are true or false.
    """

    def __init__(self, posterior: Density, given: QuantitiesGiven | None = None, *, may_be_nan: bool = False) -> None:
        self._may_be_nan = may_be_nan
        self.posterior = posterior.declared.unmetered()
        free = posterior.declared.unconstrained()
        jitter = np.random.default_rng(0).normal(0, 0.01, (_PROBES, len(free.space)))
        W = free.to_declared(free.init + jitter * np.where(free.init == 0, 1, free.init))
        main = self.posterior.main_variables(W)
        self.chosen = given is not None
        self.given = _by_name(list(main) if given is None else given)
        self._only_main = all(isinstance(each, str) and each in main for each in self.given.values())
        variables = main if self._only_main else self.posterior.variables(W)
        self._looked_up: set[str] = set()
        found = {name: self._one(name, variables, W) for name in self.given}
        self._needed = self._variables_needed(variables, W, found)
        self._shapes = {name: values.shape[1:] for name, values in found.items()}
        self.names = tuple(each for name, shape in self._shapes.items() for each in self._elements(name, shape))
        self.events = np.concatenate([np.full(values[0].size, values.dtype == bool) for values in found.values()])

    def of(self, posterior: Density) -> "Quantities":
        """The same, of the posterior at another temperature."""
        other = copy.copy(self)
        other.posterior = posterior.declared.unmetered()
        return other

    def _variables(self, W: Array) -> dict[str, Array]:
        """Those beyond the main ones may be costly, as Stan's generated quantities are."""
        if self._only_main:
            return self.posterior.main_variables(W)
        if self._needed is None:
            return self.posterior.variables(W)
        return self.posterior.named_variables(W, self._needed)

    def _variables_needed(self, variables: dict[str, Array], W: Array, found: dict[str, Array]) -> list[str] | None:
        """The names that the quantities look up at the weights W, or None if those alone do not give what was `found`.

        A function that goes through all the variables, say, looks none up by name.
        """
        looked_up = {each for each in self.given.values() if isinstance(each, str)} | self._looked_up
        fewer = {name: values for name, values in variables.items() if name in looked_up}
        try:
            same = all(np.array_equal(self._one(name, fewer, W), found[name], equal_nan=True) for name in found)
        except ValueError:
            return None
        return list(fewer) if same else None

    @cached_property
    def random(self) -> bool:
        """Whether any of them is drawn at random given the weights, as a Stan program's `_rng` quantities are."""
        random = self.posterior.random_variables
        names = [each for each in self.given.values() if isinstance(each, str)]
        if not random or len(names) == len(self.given):
            return any(name in random for name in names)
        table = self._table(np.tile(self.posterior.init, (_FEWEST_DRAWS, 1)))
        return not np.array_equal(table[1:], table[:-1], equal_nan=True)

    @property
    def random_draws(self) -> int:
        """How many draws `tabulated` makes of random quantities. It is 0 if there are none."""
        return self.random * int(np.clip(_MOST_NUMBERS // len(self.names), _FEWEST_DRAWS, _MOST_DRAWS))

    def tabulated(self, points: Array, weights: Array) -> tuple[Array, Array]:
        """Weighted values that stand for the quantities' distribution under a fit's weighted points (k, d).

        A point that carries much weight, as on a lattice, gets draws of any random quantities in proportion to it.
        """
        if (len(points) < _FEW_POINTS or np.ptp(weights) > 0) and self.random:
            repeats = np.ceil(weights * self.random_draws).astype(int).clip(1)
            points = np.repeat(points, repeats, axis=0)
            weights = np.repeat(weights / repeats, repeats)
        return self(points), weights

    def events_among(self, values: Array) -> Array:
        """Which are true or false, given their values (k, m). Those given as 0 and 1 count too.

        A 0 or a 1 that never changes is a constant if it is a weight, or if the rest of its variable holds other
        numbers, as with the diagonal of a correlation matrix.
        """
        binary = ((values == 0) | (values == 1)).all(0)
        varies = (values != values[0]).any(0)
        weights = {*self.posterior.names, *(self.posterior.space.shapes or ())}
        ends = np.cumsum([math.prod(shape) for shape in self._shapes.values()])
        for given, part, moves in zip(
            self.given.values(), np.split(binary, ends), np.split(varies, ends), strict=False
        ):
            if not part.all() or (isinstance(given, str) and given in weights):
                part &= moves
        return self.events | binary

    def _elements(self, name: str, shape: tuple[int, ...]) -> list[str]:
        space = self.posterior.space
        dims = space.dims.get(name, ()) if isinstance(self.given[name], str) else ()
        axes = [space.coords.get(dims[i] if i < len(dims) else "", range(size)) for i, size in enumerate(shape)]
        labels = (",".join(str(axis[i]) for axis, i in zip(axes, index, strict=True)) for index in np.ndindex(shape))
        return [f"{name}[{label}]" for label in labels] if shape else [name]

    def _one(self, name: str, variables: dict[str, Array], W: Array) -> Array:
        function = self.given[name]
        if isinstance(function, str):
            if function in variables or function not in self.posterior.names:
                return variables[function] if function in variables else _unknown(name, function, variables)
            return W[:, self.posterior.names.index(function)]
        try:
            with np.errstate(all="ignore"):
                values = np.asanyarray(function(_Watched(variables, self._looked_up)))
        except KeyError as error:
            return _unknown(name, error.args[0] if error.args else "", variables)
        except Exception as error:
            raise ValueError(
                f"The quantity {name!r} raised {type(error).__name__}: {error}. It gets a dict of read-only arrays, "
                "each with the draws along its first axis, and must work on all the draws at once."
            ) from error
        if values.dtype.kind not in "fiub" or values.shape[:1] != (len(W),) or not values.size:
            got = f"shape {values.shape}" if values.dtype.kind in "fiub" else f"values of type {values.dtype}"
            raise ValueError(
                f"The quantity {name!r} must return real numbers of shape (k,) or (k, m) for k draws, but for "
                f"{len(W)} draws it returned {got}. Do not average over the draws."
            )
        return np.ma.filled(values.astype(float), np.nan) if np.ma.is_masked(values) else np.asarray(values)

    def __call__(self, W: Array) -> Array:
        """At weights (k, d): (k, len(names))."""
        table = self._table(W)
        if not self._may_be_nan and np.isnan(table).any():
            draw, column = np.argwhere(np.isnan(table))[0]
            raise ValueError(
                f"The quantity {self.names[column]!r} is NaN on {np.isnan(table[:, column]).sum():,} of {len(W):,} "
                f"draws, such as w = {show(W[draw], self.posterior.names)}. Define it there, or declare bounds."
            )
        return table

    def _table(self, W: Array) -> Array:
        table = np.empty((len(W), len(self.names)), order="F")
        for part in blocks(len(W), W.shape[1], 2**22):
            variables = self._variables(W[part])
            start = 0
            for name, shape in self._shapes.items():
                if (values := self._one(name, variables, W[part])).shape[1:] != shape:
                    raise ValueError(f"The shape of the quantity {name!r} changes with the draws. It must be (k, m).")
                table[part, start : (start := start + math.prod(shape))] = values.reshape(len(values), -1)
        return table

    @np.errstate(all="ignore")
    def summary(self, points: Array, weights: Array, level: float) -> dict[str, Array]:
        """Over weighted points: `mean`, `sd`, and the `low` and `high` ends of the central interval."""
        values, weights = self.tabulated(points, weights)
        mean = weights @ values
        low, _, high = np.where(np.isnan(values).any(0), np.nan, central(values, weights, level))
        return {"mean": mean, "sd": np.sqrt(weights @ np.square(values - mean)), "low": low, "high": high}


def central(values: Array, weights: Array, level: float) -> Array:
    """The low end, the median and the high end (3, m) of the central intervals of weighted values (k, m)."""
    return draws.quantiles(np.clip(values, -1e300, 1e300), weights, draws.central_levels(level))


def central_or_probability(values: Array, weights: Array, level: float, events: Array) -> Array:
    """As `central`, but each of the `events` (m,) has its probability in all three rows."""
    found = central(values, weights, level)
    found[:, events] = weights @ (np.abs(values[:, events]) > 1e-9)
    return found


def _by_name(given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping):
        named = {str(name): function for name, function in given.items()}
    else:
        listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        named = {name: name for name in listed} if all(isinstance(name, str) for name in listed) else {}
    if not named:
        raise ValueError(f"quantities must be a dict from name to function, or a list of names, got {given!r}.")
    for name, function in named.items():
        if not (callable(function) or isinstance(function, str)):
            raise ValueError(f"The quantity {name!r} must be a function or a variable's name, got {function!r}.")
    return named


def _unknown(quantity: str, key: object, variables: Mapping[str, Array]) -> Array:
    known = first_few(map(repr, variables), 30)
    raise ValueError(f"The quantity {quantity!r} asks for {key!r}, which is no variable. The variables are {known}.")
