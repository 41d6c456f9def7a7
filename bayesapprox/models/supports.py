"""The values that y may take."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from bayesapprox.arrays import Array, whole
from bayesapprox.numerics.bounds import Bounds


class Support(ABC):
    """A set of values of y, with the measure under which Z_E is taken."""

    @abstractmethod
    def holds(self, y: Array) -> Array:
        """Which entries of y belong to it."""

    def check(self, y: Array, name: str = "y") -> None:
        """Raise a ValueError that names the first entry outside it."""
        outside = np.flatnonzero(~self.holds(y))
        if len(outside):
            raise ValueError(
                f"{name} must hold {self}, but has {y[outside[0]]:g} at row {outside[0]}, counting from 0 "
                f"({len(outside)} such in all). Recode {name}, or choose a model with another support."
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

    def holds(self, y: Array) -> Array:
        return Counts().holds(y) & (y < self.k)

    def __str__(self) -> str:
        return "the classes 0 and 1" if self.k == 2 else f"the classes 0 to {self.k - 1}"
