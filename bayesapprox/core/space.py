"""What is known about the weights before any data: their names, a place to start, and their bounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesapprox.numerics.arrays import Array, finite_array, show
from bayesapprox.numerics.bounds import Bounds


@dataclass(frozen=True, eq=False)
class Space:
    names: tuple[str, ...]
    init: Array
    bounds: Bounds

    @classmethod
    def declared(cls, init: Any, bounds: Any, names: Sequence[str] | None) -> "Space":
        """From the arguments that every user-defined model or density takes."""
        start = np.atleast_1d(finite_array(init, "init"))
        if start.ndim != 1 or not len(start):
            raise ValueError(f"init must be one starting value a weight, of shape (d,), but has shape {start.shape}.")
        labels = default_names(len(start)) if names is None else tuple(map(str, names))
        if len(labels) != len(start) or len(set(labels)) < len(labels):
            raise ValueError(f"names must be {len(start)} different names, one a weight, got {names!r}.")
        box = Bounds.parse(bounds, len(start))
        if not box.contains(start):
            raise ValueError(f"init {show(start, labels)} lies outside the bounds {bounds!r}. Start inside them.")
        return cls(labels, box.interior(start), box)

    @classmethod
    def free(cls, names: Sequence[str]) -> "Space":
        """Unbounded weights that start at zero."""
        return cls(tuple(names), np.zeros(len(names)), Bounds.free(len(names)))

    def __len__(self) -> int:
        return len(self.names)

    def within(self, bounds: Bounds) -> "Space":
        """Confined further."""
        box = self.bounds & bounds
        if len(empty := np.flatnonzero(box.low >= box.high)):
            raise ValueError(f"The bounds of {self.names[empty[0]]} lie outside its prior's support. Widen either.")
        return Space(self.names, box.interior(self.init), box)


def default_names(d: int) -> tuple[str, ...]:
    return tuple(f"w{j}" for j in range(d))
