"""The parameter space: named, shaped variables laid end to end as one flat vector of weights."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesapprox.core.labels import by_name, labels_of, pairs_by_name
from bayesapprox.numerics.arrays import Array, finite_array, show
from bayesapprox.numerics.bounds import Bounds
from bayesapprox.numerics.transforms import Blocks, Transform


@dataclass(frozen=True, eq=False)
class Space:
    """`names`, `init` and `bounds` have an entry for each weight."""

    names: tuple[str, ...]
    init: Array
    bounds: Bounds
    #: Stretches of the weights that a box cannot describe, in order, each with its transform.
    blocks: tuple[tuple[slice, Transform], ...] = ()
    #: The variables in order, with their shapes. By default each weight is a scalar variable.
    shapes: Mapping[str, tuple[int, ...]] | None = None
    #: As in ArviZ: the names of some variables' axes, and the labels along some axes.
    dims: Mapping[str, Sequence[str]] = field(default_factory=dict)
    coords: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.bounds.centred is None:
            object.__setattr__(self, "bounds", self.bounds.about(self.init))

    @classmethod
    def declared(cls, init: Any, bounds: Any, names: Sequence[str] | None) -> "Space":
        """From the arguments that every user-defined model or density takes."""
        # Without `names`, the labels of `init` still say which bounds are whose.
        order = labels_of(init) if names is None else list(map(str, names))
        start = np.atleast_1d(finite_array(by_name(init, order, "init") if order else init, "init"))
        if start.ndim != 1 or not len(start):
            raise ValueError(f"init must be one starting value a weight, of shape (d,), but has shape {start.shape}.")
        labels = default_names(len(start)) if names is None else tuple(map(str, names))
        if len(labels) != len(start) or len(set(labels)) < len(labels):
            raise ValueError(f"names must be {len(start)} different names, one a weight, got {names!r}.")
        box = Bounds.parse(pairs_by_name(bounds, order or labels), len(start))
        if not box.contains(start):
            raise ValueError(f"init {show(start, labels)} lies outside the bounds {bounds!r}. Start inside them.")
        return cls(labels, box.interior(start), box)

    @classmethod
    def free(cls, names: Sequence[str]) -> "Space":
        """Unbounded weights that start at zero."""
        return cls(tuple(names), np.zeros(len(names)), Bounds.free(len(names)))

    def __len__(self) -> int:
        return len(self.names)

    @property
    def constrained(self) -> bool:
        return bool(self.blocks or self.bounds)

    @cached_property
    def transform(self) -> Transform:
        """The map onto the allowed weights from coordinates without constraints."""
        parts: list[tuple[Transform, int, int]] = []
        end = 0
        for span, own in self.blocks:
            parts.append((self.bounds[end : span.start], span.start - end, span.start - end))
            parts.append((own, len(own.unconstrain(self.init[span])), span.stop - span.start))
            end = span.stop
        parts.append((self.bounds[end:], len(self) - end, len(self) - end))
        parts = [part for part in parts if part[2]]
        return Blocks(parts) if len(parts) > 1 else parts[0][0]

    def split(self, W: Array) -> dict[str, Array]:
        """Weights (k, d) as variables, each (k, *shape)."""
        shapes = self.shapes or dict.fromkeys(self.names, ())
        pieces = np.split(W, np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1], axis=1)
        return {name: piece.reshape(len(W), *shapes[name]) for name, piece in zip(shapes, pieces, strict=True)}

    def within(self, bounds: Bounds) -> "Space":
        """Confined further."""
        box = self.bounds & bounds
        if len(empty := np.flatnonzero(box.low >= box.high)):
            raise ValueError(f"The bounds of {self.names[empty[0]]} lie outside its prior's support. Widen either.")
        return replace(self, init=box.interior(self.init), bounds=box)


def default_names(d: int) -> tuple[str, ...]:
    return tuple(f"w{j}" for j in range(d))
