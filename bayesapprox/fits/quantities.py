"""Derived quantities: the numbers that people publish, as functions of the named variables."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.numerics import draws
from bayesapprox.numerics.arrays import Array, blocks, first_few, show

#: By name, functions of what `fit.draws` gives; or the names of some variables.
QuantitiesGiven = Mapping[str, Callable[[dict[str, Array]], Any] | str] | Iterable[str] | str

_PROBES = 7  # an unusual count, so that a transposed answer shows


class Quantities:
    """The user's quantities, tried at once so that a fault shows before any sampling. None stands for the main ones.

    `names` has an entry for each element of each, and `events` says which of those are true or false.
    """

    def __init__(self, posterior: Density, given: QuantitiesGiven | None = None) -> None:
        self.posterior, free = posterior.declared.unmetered(), posterior.declared.unconstrained()
        jitter = np.random.default_rng(0).normal(0, 0.01, (_PROBES, len(free.space)))
        W = free.to_declared(free.init + jitter * np.where(free.init == 0, 1, free.init))
        main = self.posterior.main_variables(W)
        self.chosen = given is not None
        self.given = _by_name(list(main) if given is None else given)
        self._only_main = all(isinstance(each, str) and each in main for each in self.given.values())
        variables = self._variables(W)
        found = {name: self._one(name, variables, W) for name in self.given}
        self._shapes = {name: values.shape[1:] for name, values in found.items()}
        self.names = tuple(each for name, shape in self._shapes.items() for each in self._elements(name, shape))
        self.events = np.concatenate([np.full(values[0].size, values.dtype == bool) for values in found.values()])

    def of(self, posterior: Density) -> "Quantities":
        """The same, of the posterior at another temperature."""
        other = copy.copy(self)
        other.posterior = posterior.declared.unmetered()
        return other

    def _variables(self, W: Array) -> dict[str, Array]:
        """Those beyond the main ones may be dear, as Stan's generated quantities are."""
        return self.posterior.main_variables(W) if self._only_main else self.posterior.variables(W)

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
                values = np.asanyarray(
                    function({key: np.broadcast_to(each, each.shape) for key, each in variables.items()})
                )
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
        table = np.empty((len(W), len(self.names)), order="F")
        for part in blocks(len(W), W.shape[1], 2**22):
            variables, start = self._variables(W[part]), 0
            for name, shape in self._shapes.items():
                if (values := self._one(name, variables, W[part])).shape[1:] != shape:
                    raise ValueError(f"The shape of the quantity {name!r} changes with the draws. It must be (k, m).")
                table[part, start : (start := start + math.prod(shape))] = values.reshape(len(values), -1)
        for draw, column in np.argwhere(np.isnan(table))[:1]:
            raise ValueError(
                f"The quantity {self.names[column]!r} is NaN on {np.isnan(table[:, column]).sum():,} of {len(W):,} "
                f"draws, such as w = {show(W[draw], self.posterior.names)}. Define it there, or declare bounds."
            )
        return table

    @np.errstate(all="ignore")
    def summary(self, points: Array, weights: Array, level: float) -> dict[str, Array]:
        """Over weighted points: `mean`, `sd`, and the `low` and `high` ends of the central interval."""
        values = self(points)
        mean, (low, _, high) = weights @ values, central(values, weights, level)
        return {"mean": mean, "sd": np.sqrt(weights @ np.square(values - mean)), "low": low, "high": high}


def central(values: Array, weights: Array, level: float) -> Array:
    """The low end, the median and the high end (3, m) of the central intervals of weighted values (k, m)."""
    return draws.quantiles(np.clip(values, -1e300, 1e300), weights, 0.5 + np.array([-0.5, 0, 0.5]) * level)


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
