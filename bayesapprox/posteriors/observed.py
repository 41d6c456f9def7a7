"""The predictive of a bridged model: its named inputs as one table, and its observed variable as a `Model`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bayesapprox.core.space import Space
from bayesapprox.models.base import Model
from bayesapprox.models.distributions import (
    Binary,
    Categorical,
    Distribution,
    LocationScale,
    few_components,
    merge,
    normal,
)
from bayesapprox.models.inputs import Inputs, Rows
from bayesapprox.models.poisson import TemperedPoisson
from bayesapprox.models.supports import Counts, Real
from bayesapprox.numerics.arrays import Array, blocks, finite_array
from bayesapprox.numerics.partition.line import Line
from bayesapprox.posteriors.program import Observed, censored

#: Each number of rows may cost a compilation, so they are padded to this times a power of four.
_FEWEST_ROWS = 16
#: Components whose log densities agree this closely are merged. The error is of second order: under 0.1% of a density.
_ALIKE = 0.1


@dataclass(frozen=True, eq=False, kw_only=True)
class NamedInputs(Inputs):
    """X holds the model's `arrays` side by side; or, where they cannot be replaced, the number of the training row."""

    training: Array
    #: The training inputs with one entry a row.
    arrays: Mapping[str, Array] = field(default_factory=dict)
    model: "ObservedModel"
    #: Why only the training rows can be predicted, if that is so.
    fixed: str | None = None

    def parse(self, X: Any, name: str) -> Array:
        """New inputs as (m, p): from a dict or a DataFrame by name, or from a table like `training`."""
        if X is None:
            return self.training if self.width else np.empty((1, 0))
        by_name = isinstance(X, Mapping) or hasattr(X, "columns")
        if self.fixed:
            rows = None if by_name else np.asarray(X)
            if rows is None or rows.shape[1:] != (1,) or not np.isin(rows, self.training).all():
                raise ValueError(f"This model predicts only its training rows, so leave {name} out: {self.fixed}.")
            return rows.astype(float)
        X = self.model.observed.encoded(X) if by_name else X
        by_label = hasattr(X, "columns") and set(self.names) <= set(X.columns)
        table = self._joined(X, name) if by_name and not by_label else super().parse(X, name)
        self.model.check_inputs(table, name)
        return table

    def _joined(self, given: Any, name: str) -> Array:
        if not self.arrays:
            raise ValueError(f"The distribution of {self.model.observed.name!r} has no inputs, so leave {name} out.")
        if missing := [key for key in self.arrays if key not in given]:
            raise ValueError(f"{name} lacks {missing}. It needs new values for each of {list(self.arrays)}.")
        columns = []
        for key, old in self.arrays.items():
            new = np.atleast_1d(finite_array(given[key], f"{name}[{key!r}]"))
            new = new[None] if new.shape == old.shape[1:] else new
            if new.shape[1:] != old.shape[1:] or not len(new):
                shape = ", ".join(["rows", *map(str, old.shape[1:])])
                raise ValueError(f"{name}[{key!r}] must have shape ({shape}), but has shape {new.shape}.")
            columns.append(new.reshape(len(new), -1))
        lengths = {key: len(column) for key, column in zip(self.arrays, columns, strict=True)}
        if len(set(lengths.values()) - {1}) > 1:
            raise ValueError(f"The arrays in {name} must have one number of rows, but have {lengths}.")
        rows = max(lengths.values())
        if isinstance(given, Mapping):
            self._check_others(given, rows, name)
        return np.hstack([np.broadcast_to(column, (rows, column.shape[1])) for column in columns])

    def _check_others(self, given: Mapping[str, Any], rows: int, name: str) -> None:
        """y and the number of rows may be passed, as the library would want them. Nothing else may change."""
        known = self.model.observed.inputs
        for key in given.keys() - self.arrays.keys() - set(self.model.targets):
            if key not in known:
                raise ValueError(
                    f"{name} has {key!r}, which the model was not given. Its inputs are {list(self.arrays)}."
                )
            is_length = np.array_equal(known[key], len(self.training)) and np.array_equal(given[key], rows)
            if not is_length and not np.array_equal(given[key], known[key]):
                raise ValueError(
                    f"{name} changes {key!r}, but only {list(self.arrays)}, with one entry a row, can change."
                )


class ObservedModel(Model):
    """G(y | x, w) as the library gives it. The energy is −log G, and Z_E is known only at β = 1."""

    inputs: NamedInputs

    @classmethod
    def of(cls, observed: Observed, space: Space, alone: bool) -> "ObservedModel | str":
        """The model, once it has reproduced the library's own likelihood row by row; or why there is none.

        Unless it is `alone`, there are other observed variables, whose data may not be its inputs.
        """
        if not observed.support.holds(observed.y).all():
            return f"{observed.name!r} has values other than {observed.support}"
        model = cls(observed, space)
        try:
            model._find_inputs(alone)
            rows = model.prepare(model.inputs.training[model._some])
            found = model.log_prob(model._probes, observed.y[model._some], rows, 1.0)
            # A library may keep more digits of a vanishing probability.
            separate = _same([found.clip(-20)], [observed.pointwise(model._probes)[:, model._some].clip(-20)])
            if separate and observed.family == "other":
                observed.check_sampler(model._probes[0])
                if not observed.normalised and not model._integrates_to_one():
                    return censored(observed.name)
        except (TypeError, ValueError, NotImplementedError):
            separate = False
        return model if separate else f"the rows of {observed.name!r} cannot be evaluated and drawn one by one"

    def __init__(self, observed: Observed, space: Space) -> None:
        self.observed, self.space, self.support = observed, space, observed.support
        rng, u, n = np.random.default_rng(0), space.transform.unconstrain(space.init), len(observed.y)
        # Weights and rows with nothing special about them, on which to try the model.
        self._probes = space.transform.constrain(u + 0.1 * rng.normal(size=(2, len(u))))
        self._some = rng.choice(n, _FEWEST_ROWS, replace=n < _FEWEST_ROWS)
        #: The one number of rows that the model takes, if it takes no other.
        self._length: int | None = None
        given = {
            key: np.asarray(value) for key, value in observed.inputs.items() if isinstance(value, np.ndarray | list)
        }
        self._by_row = {key: a for key, a in given.items() if a.shape[:1] == (n,) and a.dtype.kind in "biuf"}
        #: The names under which the model is given y, or the data of its other observed variables.
        self.targets = [key for key, array in self._by_row.items() if np.array_equal(array, observed.y)]

    @np.errstate(all="ignore")
    def _integrates_to_one(self) -> bool:
        """On every row. A point mass may be slight at these weights, so the observed values are tried for one too."""
        y = self.observed.y
        distribution = _LibraryDistribution(self, self._probes[:1], self.prepare(self.inputs.training))
        if isinstance(self.support, Real):
            step = 1e-9 * (np.abs(y) + y.std())
            at, below, above = (distribution.log_prob(y + move)[0] for move in (0, -step, step))
            if not (np.isclose(at, below, 1e-3, 1e-3) | np.isclose(at, above, 1e-3, 1e-3)).all():
                return False
        # The observed values are mostly good enough starts, and spare compiling the sampler.
        tries = (distribution.lines(starts=starts) for starts in (y, None))
        return any(all(np.abs(line.log_z()).max() < 1e-3 for line in lines) for lines in tries)

    def _bind(self, X: Array, y: Array) -> None:
        raise ValueError("This model belongs to the posterior that from_numpyro or from_pymc made. Use that.")

    def _find_inputs(self, alone: bool) -> None:
        """Rows can be new only if each depends on its own inputs alone. That is tried, since no library says."""
        n = len(self.observed.y)
        self._lay_out({}, np.arange(n, dtype=float)[:, None], ("row",), "")
        known = self._parameters(self._probes, self.inputs.training)
        if not alone:
            self.targets += [key for key in self._by_row if key not in self.targets and self._is_unused(key, known)]
        if all((part == part[:, :1]).all() for part in known) and self._by_row.keys() <= set(self.targets):
            return self._lay_out({}, np.empty((n, 0)), None)
        arrays = {key: array for key, array in self._by_row.items() if key not in self.targets}
        if arrays:
            table = np.hstack([array.reshape(n, -1) for array in arrays.values()]).astype(float)
            self._lay_out(arrays, table, tuple(label for key in arrays for label in _labels(key, arrays[key])))
            trials = self._some, np.zeros(1, int), np.full(1, n - 1)
            for self._length in (None, n):
                if all(self._reproduces(table[index], [part[:, index] for part in known]) for index in trials):
                    return None
        reason = (
            f"a row of {self.observed.name!r} depends on more than its own entries of {list(arrays)}: on other rows, "
            "on a latent variable of its own, or on data written into the model"
            if arrays
            else f"the rows of {self.observed.name!r} differ by data written into the model, or by their own latents"
        )
        advice = f"{reason}. To predict new rows, {self.observed.advice}"
        return self._lay_out({}, np.arange(n, dtype=float)[:, None], ("row",), advice)

    def _is_unused(self, key: str, known: Sequence[Array]) -> bool:
        array, index = self._by_row[key], np.arange(len(self.observed.y))
        changes = np.roll(array, 1, 0), np.zeros_like(array), np.ones_like(array)
        try:
            return all(_same(self.observed.parameters(self._probes, {key: new}, index), known) for new in changes)
        except Exception:
            return False

    def _lay_out(self, arrays: Mapping[str, Array], table: Array, labels: Any, fixed: str | None = None) -> None:
        self.inputs = NamedInputs(table.shape[1], labels, training=table, arrays=arrays, model=self, fixed=fixed)

    def _reproduces(self, X: Array, expected: Sequence[Array]) -> bool:
        try:
            return _same(self._parameters(self._probes, X), expected)
        except Exception:  # the user's model may fail in any way on rows that it was not written for
            return False

    def _columns(self, X: Array) -> dict[str, Array]:
        """The table as named arrays."""
        arrays = self.inputs.arrays
        parts = np.split(X, np.cumsum([array[0].size for array in arrays.values()])[:-1], axis=1)
        return {key: part.reshape(-1, *arrays[key].shape[1:]) for key, part in zip(arrays, parts, strict=False)}

    def _data(self, X: Array) -> dict[str, Array]:
        data = {key: np.repeat(self._by_row[key][:1], len(X), 0) for key in self.targets}  # only its length may matter
        for key, column in self._columns(X).items():
            kind = self._by_row[key].dtype
            whole = kind.kind != "f" and (np.array_equal(column, column.astype(kind)) or key in self._indices)
            data[key] = column.round().astype(kind) if whole else column
        return data

    @cached_property
    def _indices(self) -> list[str]:
        """The inputs that must be whole numbers, as a group's number must."""
        data, found = self._data(self.inputs.training[np.resize(self._some, self._length or _FEWEST_ROWS)]), []
        for key in self.inputs.arrays:
            try:
                self.observed.parameters(self._probes, data | {key: data[key].astype(float)}, np.arange(len(data[key])))
            except Exception:
                found.append(key)
        return found

    def check_inputs(self, X: Array, name: str) -> None:
        """Refuse new inputs that the model cannot take, such as a group that it has no weight for."""
        for key, column in self._columns(X).items():
            known = self._by_row[key]
            fractional, negative = (column % 1).any(), column.min() < min(known.min(), 0)
            if known.dtype.kind != "f" and (fractional or negative) and key in self._indices:
                if not self.observed.may_be_negative(key):
                    raise ValueError(f"{name}[{key!r}] must hold whole numbers from 0 up, as an index or a count does.")
                if fractional:
                    raise ValueError(
                        f"{name}[{key!r}] must hold whole numbers, since the model was built with integers there. "
                        "Build it with floats to predict between them."
                    )
            if known.dtype.kind != "f" and column.max() > known.max():
                try:
                    self._by_blocks(self._check_indices, X)
                except IndexError as error:
                    raise ValueError(f"{name} points to a group that the model has no weight for: {error}") from None

    def _check_indices(self, data: Mapping[str, Array], index: Array) -> list[Array]:
        self.observed.check_indices(self._probes[0], data, index)
        return []

    def _by_blocks(self, read: Any, X: Array) -> list[Array]:
        """`read(data, index)` for the rows of X, padded to a length that the model has met."""
        length = _FEWEST_ROWS * 4 ** int(np.ceil(np.log2(max(len(X) / _FEWEST_ROWS, 1)) / 2))
        length, parts = self._length if self._length and self.inputs.arrays else length, []
        for start in range(0, len(X), length):
            block = X[np.minimum(np.arange(start, start + length), len(X) - 1)]
            if self.inputs.arrays:
                parts.append(read(self._data(block), np.arange(length)))
            else:
                parts.append(read(None, block.sum(1).round().astype(int)))
        return [np.concatenate(pieces, axis=1)[:, : len(X)] for pieces in zip(*parts, strict=True)]

    def _parameters(self, W: Array, X: Array) -> list[Array]:
        return self._by_blocks(lambda data, index: self.observed.parameters(W, data, index), X)

    def draw(self, W: Array, rows: Rows, rng: np.random.Generator) -> Array:
        """One y for each weight vector and row, by the library's own sampler: (k, m)."""
        found = self._by_blocks(lambda data, at: [self.observed.draw(W, data, at, int(rng.integers(2**31)))], rows.X)
        return found[0].astype(float)

    def log_prob(self, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        return self.distribution(W, rows, beta).log_prob(y)

    @np.errstate(divide="ignore")
    def distribution(self, W: Array, rows: Rows, beta: float) -> Distribution:
        if self.observed.family == "other":
            return _LibraryDistribution(self, W, rows)
        parameters = self._parameters(W, rows.X)
        match self.observed.family:
            case "normal":
                return LocationScale(parameters[0], parameters[1], normal())
            case "poisson":
                return TemperedPoisson(np.log(np.maximum(parameters[0], 1e-300)), 1.0)
            case "binary":
                return Binary(parameters[0].clip(-1e300, 1e300))
        return Categorical(np.moveaxis(parameters[0], 2, 1))

    def __repr__(self) -> str:
        return f"the model of {self.observed.name!r}"


class _LibraryDistribution(Distribution):
    """Any other family, through the library's log density and sampler."""

    def __init__(self, model: ObservedModel, W: Array, rows: Rows) -> None:
        self.model, self.W, self.rows, self.parameters = model, W, rows, model._parameters(W, rows.X)

    def _log_probs(self, y: Array, parameters: Sequence[Array]) -> Array:
        """At several y a row, (g, m), for parameters (k, m, …): (k, m, g)."""
        found = np.empty((len(parameters[0]), *y.T.shape))
        for part in blocks(len(found), y.size, 2**18):
            cells = [_flat(parameter[part]) for parameter in parameters]
            grid = np.tile(y.T, (part.stop - part.start, 1))
            found[part] = self.model.observed.log_prob(grid, cells).reshape(-1, *y.T.shape)
        return found

    def log_prob(self, y: Array) -> Array:
        return self._log_probs(y[None], self.parameters)[..., 0]

    def sample(self, components: Array, levels: Array, rng: np.random.Generator) -> Array:
        draws = self.model.draw(self.W[np.tile(components, len(levels))], self.rows, rng)
        return draws.reshape(len(levels), len(components), -1)

    def mixed_density(self, y: Array, weights: Array) -> Array:
        probes = np.quantile(y, [0.1, 0.5, 0.9], axis=0, method="nearest")
        levels = np.round(np.nan_to_num(self._log_probs(probes, self.parameters)).clip(-1e3, 1e3) / _ALIKE)
        columns = [parameter.reshape(*parameter.shape[:2], -1) for parameter in self.parameters]
        varying = [(i, j) for i, part in enumerate(columns) for j in np.flatnonzero((part != part[:1]).any((0, 1)))]
        shares, centres = merge(
            levels @ 2.0 ** np.array([0, 16, 32]), weights, *(columns[i][..., j] for i, j in varying)
        )
        merged = [part[: len(shares)].copy() for part in columns]
        for (i, j), centre in zip(varying, centres, strict=True):
            merged[i][..., j] = centre
        shaped = [new.reshape(-1, *old.shape[1:]) for new, old in zip(merged, self.parameters, strict=True)]
        return np.einsum("km,kmg->gm", shares, np.exp(self._log_probs(y, shaped)))

    def moments(self) -> tuple[Array, Array]:
        return self._moments

    def variance_parts(self, weights: Array) -> tuple[Array, Array]:
        some, weights = few_components(weights)
        return Distribution.variance_parts(_LibraryDistribution(self.model, self.W[some], self.rows), weights)

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        shape, found = self.parameters[0].shape[:2], self.model.observed.moments(list(map(_flat, self.parameters)))
        if found is None:
            found = list(np.hstack([line.moments() for line in self.lines()]))
        mean, variance = np.reshape(found, (2, *shape))
        return np.where(np.isfinite(mean), mean, np.nan), np.where(np.isnan(variance), np.inf, variance)

    def curve(self) -> Array:
        """The mean, or the median where the tails are too heavy for one."""
        mean = self._moments[0].flatten()
        if len(heavy := np.flatnonzero(np.isnan(mean))):
            medians = [line.quantile(np.array(0.5), np.arange(len(line.start))) for line in self.lines(heavy)]
            mean[heavy] = np.concatenate(medians)
        return mean.reshape(self._moments[0].shape)

    def lines(self, which: Array | slice = slice(None), starts: Array | None = None) -> Any:
        """The distributions, flattened and in blocks, for quadrature from `starts` or from a draw of each."""
        observed, support = self.model.observed, self.model.support
        assert isinstance(support, Real | Counts)
        cells = [_flat(parameter)[which] for parameter in self.parameters]
        if starts is None:
            starts = self.model.draw(self.W, self.rows, np.random.default_rng(0)).ravel()[which]
        for part in blocks(len(starts), 1, 4096):

            def energy(index: Array, y: Array, part: slice = part) -> Array:
                return -observed.log_prob(y, [cell[part][index] for cell in cells])

            spread = float(observed.y.std() or 1)
            yield Line(energy, starts[part], spread, *support.ends, discrete=isinstance(support, Counts))


def _flat(parameter: Array) -> Array:
    return parameter.reshape(-1, *parameter.shape[2:])


def _same(found: Sequence[Array], expected: Sequence[Array]) -> bool:
    pairs = zip(found, expected, strict=True)
    return all(a.shape == b.shape and np.allclose(a, b, rtol=1e-6, atol=1e-9, equal_nan=True) for a, b in pairs)


def _labels(key: str, array: Array) -> list[str]:
    return [f"{key}[{', '.join(map(str, place))}]" if place else key for place in np.ndindex(array.shape[1:])]
