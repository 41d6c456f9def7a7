"""The values that y may take."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesapprox.numerics.arrays import Array, finite_array, whole
from bayesapprox.numerics.bounds import Bounds


class Support(ABC):
    """A set of values of y, with the measure under which Z_E is taken."""

    #: Whether y is one number a row.
    scalar = True

    @abstractmethod
    def holds(self, y: Array) -> Array:
        """Which entries of y belong to it."""

    def check(
        self, y: Array, name: str = "y", advice: str = "Recode it, or choose a model with another support."
    ) -> None:
        """Raise a ValueError that names the first entry outside it."""
        if len(outside := np.flatnonzero(~self.holds(y))):
            raise ValueError(
                f"{name} must hold {self}, but has {y[outside[0]]:g} at row {outside[0]}, counting from 0 "
                f"({len(outside)} such in all). {advice}"
            )


@dataclass(frozen=True)
class Real(Support):
    """Real numbers from `low` to `high`; None leaves an end open. Z_E is an integral."""

    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        try:
            Bounds.parse([(self.low, self.high)], 1)
        except ValueError:
            raise ValueError(f"Real needs numbers or None with low < high, got {self.low!r}, {self.high!r}.") from None

    @property
    def ends(self) -> tuple[float, float]:
        return -np.inf if self.low is None else float(self.low), np.inf if self.high is None else float(self.high)

    def holds(self, y: Array) -> Array:
        return (y >= self.ends[0]) & (y <= self.ends[1])

    def __str__(self) -> str:
        return "numbers from {:g} to {:g}".format(*self.ends)


@dataclass(frozen=True)
class Counts(Support):
    """0, 1, 2, … Z_E is an infinite sum, and the energy is only ever asked about whole numbers."""

    ends = (0.0, np.inf)

    def holds(self, y: Array) -> Array:
        return (y >= 0) & (y == np.floor(y))

    def __str__(self) -> str:
        return "the counts 0, 1, 2, …"


@dataclass(frozen=True)
class Classes(Support):
    """The classes 0 … k−1. Z_E is a finite sum."""

    k: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "k", whole(self.k, "The number of classes", least=2))

    @classmethod
    def of(cls, y: Array, labels: Sequence[str] | None) -> "Classes":
        """One for each of the `labels`, or else those that y holds, none of which may be skipped."""
        Counts().check(y)
        if not labels and (y.max() > 1000 or len(np.unique(y)) <= y.max()):
            raise ValueError(
                f"Expected rows of all the classes 0 to k−1, but y holds {np.unique(y)[:10].astype(int).tolist()}. "
                "Recode it with np.unique(y, return_inverse=True), or pass labels= if a class has no rows."
            )
        return cls(len(labels) if labels else max(int(y.max()) + 1, 2))

    def holds(self, y: Array) -> Array:
        return Counts().holds(y) & (y < self.k)

    def __str__(self) -> str:
        return "the classes 0 and 1" if self.k == 2 else f"the classes 0 to {self.k - 1}"


@dataclass(frozen=True)
class Vectors(Support):
    """A vector or a sequence a row, so that y is (n, length). Z_E cannot be computed, and the model must give it.

    `length` fixes the length. Without it, sequences may differ in length, and the shorter are padded with NaN.
    """

    length: int | None = None
    scalar = False

    def __post_init__(self) -> None:
        if self.length is not None:
            object.__setattr__(self, "length", whole(self.length, "length"))

    def read(self, y: Any, name: str) -> Array:
        """The user's y as (n, length). A single vector is one row."""
        try:
            listed = list(y) if isinstance(y, list | tuple) else list(np.asarray(y))
            vectors = [np.asarray(row, float) for row in (listed if np.ndim(listed[0]) else [listed])]
            table = np.full((len(vectors), max(map(len, vectors))), np.nan)
            for row, vector in zip(table, vectors, strict=True):
                row[: len(vector)] = vector
        except (TypeError, ValueError, IndexError):
            raise ValueError(f"{name} must hold {self}, as a table or a list of lists of numbers.") from None
        padding = np.logical_and.accumulate(np.isnan(table[:, ::-1]), axis=1)[:, ::-1] & (self.length is None)
        finite_array(np.where(padding, 0, table), name)
        if padding.all(1).any():
            raise ValueError(f"{name} holds an empty sequence. Remove it.")
        table.flags.writeable = False
        return table

    def holds(self, y: Array) -> Array:
        return np.full(len(y), self.length in (None, y.shape[1]))

    def check(self, y: Array, name: str = "y", advice: str = "") -> None:
        if not self.holds(y).all():
            raise ValueError(f"{name} must hold {self}, but has shape {y.shape}.")

    def __str__(self) -> str:
        return "one sequence a row" if self.length is None else f"one vector of length {self.length} a row"
