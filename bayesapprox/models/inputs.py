"""X as the user gave it, and the rows that a model makes of it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from bayesapprox.numerics.arrays import Array, finite_array


@dataclass(frozen=True)
class Inputs:
    """The layout of the training X, which new inputs must share. Inside the package X is always (n, p), p ≥ 0."""

    width: int
    labels: tuple[str, ...] | None = None  # a DataFrame's column names
    flat: bool = False  # X came as one dimension, and users' functions get it so

    #: The columns of the user's X that were taken out. An index in a `Column` still counts them.
    skipped: tuple[int, ...] = ()
    #: The shape of a row that came with several axes, as an image does. Its values are laid end to end.
    image: tuple[int, ...] = ()

    @classmethod
    def read(cls, X: Any, rows: int, images: bool = False) -> tuple["Inputs", Array]:
        """The layout of training inputs, and the inputs as (n, p). With `images`, a row may have any shape."""
        if X is None:
            return cls(0), np.empty((rows, 0))
        labels = _labels(X)
        if labels and len(set(labels)) < len(labels):
            repeated = next(label for label in labels if labels.count(label) > 1)
            raise ValueError(f"X has two columns named {repeated!r}. Columns name the weights, so rename one.")
        array = _array(X, "X", labels)
        if images and array.ndim > 2 and len(array) == rows:
            return cls(array[0].size, image=array.shape[1:]), array.reshape(rows, -1)
        if array.ndim not in (1, 2) or len(array) != rows:
            expected = f"({rows}, {'…' if images else 'inputs'})"
            raise ValueError(f"X must have shape {expected}, one row for each y, but has shape {array.shape}.")
        table = array[:, None] if array.ndim == 1 else array
        return cls(table.shape[1], labels, array.ndim == 1), table

    def parse(self, X: Any, name: str) -> Array:
        """New inputs as (m, p). A DataFrame's columns are matched by name, and so is a Series that is one row."""
        if X is None:
            if self.width:
                raise ValueError(f"This model has inputs: pass {name} with shape {self._expected}.")
            return np.empty((1, 0))
        if self.labels and hasattr(X, "to_frame") and hasattr(X, "iloc"):
            named = any(isinstance(label, str) for label in X.index)
            if named and (self.width > 1 or (self.labels[0] in X.index and X.name != self.labels[0])):
                X = X.to_frame().T
        labels = _labels(X)
        if self.labels and labels and hasattr(X, "columns"):
            if missing := [label for label in self.labels if label not in labels]:
                raise ValueError(f"{name} lacks the columns {missing} that the model was given; it has {list(labels)}.")
            X = X.iloc[:, [labels.index(label) for label in self.labels]]
            labels = self.labels
        array = _array(X, name, labels)
        if self.image and self.image in (array.shape, array.shape[1:]):
            array = array.reshape(-1, self.width)
        table = array.reshape((-1, 1) if self.width == 1 else (1, -1)) if array.ndim < 2 else array
        if table.ndim != 2 or table.shape[1] != self.width or not len(table):
            raise ValueError(
                f"{name} must have shape {self._expected}, with at least one row and the columns of the training "
                f"X, but has shape {array.shape}."
            )
        return table

    @property
    def _expected(self) -> str:
        return f"(rows, {', '.join(map(str, self.image or [self.width]))})"

    @property
    def names(self) -> tuple[str, ...]:
        return self.labels or tuple(f"x{j}" for j in range(self.width))

    def as_given(self, X: Array) -> Array | None:
        """Rows of X in the form in which users' functions expect them."""
        return None if not self.width else X[:, 0] if self.flat else self.shaped(X)

    def shaped(self, X: Array) -> Array:
        """Rows (n, p), each with the shape of an image again if it was one."""
        return X.reshape(len(X), *self.image) if self.image else X

    def without(self, columns: Sequence[int]) -> "Inputs":
        if self.image and columns:
            raise ValueError(
                f"A Column needs X to be a table, but X has shape {self._expected}. Flatten the rows, add the column, "
                "and begin the module with torch.nn.Unflatten."
            )
        kept = [j for j in range(self.width) if j not in columns]
        labels = self.labels and tuple(self.labels[j] for j in kept)
        return Inputs(len(kept), labels, self.flat, tuple(columns), self.image)


def warn_if_misaligned(**given: Any) -> None:
    """Rows are paired by position, which is seldom what is meant where pandas objects hold one index in two orders."""
    indices = [(name, value.index) for name, value in given.items() if hasattr(value, "iloc")]
    for (first, one), (second, other) in pairwise(indices):
        if len(one) == len(other) and not one.equals(other) and one.isin(other).all() and other.isin(one).all():
            warnings.warn(
                f"{first} and {second} have the same index in different orders, and their rows are paired by position. "
                f"To pair them by index, pass {second}.loc[{first}.index]; to keep the order, {second}.to_numpy().",
                stacklevel=3,
            )


def _labels(X: Any) -> tuple[str, ...] | None:
    columns = X.columns if hasattr(X, "columns") else [getattr(X, "name", None)]
    return tuple(map(str, columns)) if any(isinstance(column, str) for column in columns) else None


def detached(values: Any) -> Any:
    """A torch tensor in a form that NumPy can read, and anything else as it is."""
    return values.detach().cpu().double() if hasattr(values, "requires_grad") else values


def _array(X: Any, name: str, labels: Sequence[str] | None) -> Array:
    try:
        return finite_array(detached(X), name)
    except ValueError:
        if labels and hasattr(X, "iloc") and X.ndim == 2:
            for j, label in enumerate(labels):
                finite_array(X.iloc[:, j], f"Column {label!r} of {name}")
        raise


@dataclass(frozen=True)
class Column:
    """A column of X, by name or index, that gives each row its error bar, exposure or the like. F does not see it."""

    key: str | int

    def position(self, inputs: Inputs) -> int:
        if isinstance(self.key, str) and self.key in (inputs.labels or ()):
            return inputs.names.index(self.key)
        width = inputs.width + len(set(inputs.skipped))
        if isinstance(self.key, int | np.integer) and -width <= self.key < width:
            kept = [j for j in range(width) if j not in inputs.skipped]
            if self.key % width in kept:
                return kept.index(int(self.key) % width)
        known = f"the columns {list(inputs.labels)}" if inputs.labels else f"{inputs.width} unnamed columns"
        raise ValueError(f"Column({self.key!r}) is not in X, which has {known}. Give one of its names or indices.")


@dataclass(frozen=True, eq=False)
class Rows:
    """Inputs prepared for one model: what its architecture sees, and whatever else it needs of each row."""

    X: Array
    side: Mapping[str, Array] = field(default_factory=dict)  # by role, such as "noise" or "exposure": each (n, …)
    shared: Any = None  # the same for every slice
    cache: dict[Any, Any] = field(default_factory=dict, repr=False)  # what a model derives from these rows alone

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, which: slice | Array) -> "Rows":
        if isinstance(which, slice) and which.indices(len(self)) == (0, len(self), 1):
            return self
        return Rows(self.X[which], {role: values[which] for role, values in self.side.items()}, self.shared)

    @property
    def frequency(self) -> Array | None:
        """How many rows each stands for, (n,); None for one each."""
        return self.side.get("frequency")

    @property
    def counts(self) -> Array:
        """The same, with ones for None."""
        return self.weighted(np.ones(len(self)))

    def counted(self, frequency: Array | None) -> "Rows":
        """These rows with other frequencies."""
        side = {role: values for role, values in self.side.items() if role != "frequency"}
        return Rows(self.X, side if frequency is None else side | {"frequency": frequency}, self.shared)

    def weighted(self, values: Array) -> Array:
        """Values (…, n), each counted as often as its row."""
        return values if self.frequency is None else values * self.frequency
