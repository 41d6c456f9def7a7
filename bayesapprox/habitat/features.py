"""Maxent's feature classes and its default regularisation, as in Phillips and Dudík (2008) and R's maxnet."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from bayesapprox.core.wording import option
from bayesapprox.numerics.arrays import Array, one_of
from bayesapprox.tables.design import columns
from bayesapprox.tables.names import listing, quote

#: Each class of numeric features, and the number of presences from which Maxent uses it by default.
CLASSES = {"linear": 0, "quadratic": 10, "hinge": 15, "product": 80}

# A class's coefficient against the number of presences. The first three all take that of the richest among them.
_COEFFICIENTS = {
    "linear": ([10, 30, 100], [1.0, 0.2, 0.05]),
    "quadratic": ([0, 10, 17, 30, 100], [1.3, 0.8, 0.5, 0.25, 0.05]),
    "product": ([0, 10, 17, 30, 100], [2.6, 1.6, 0.9, 0.55, 0.05]),
    "hinge": ([0], [0.5]),
    "categorical": ([0, 10, 17], [0.65, 0.5, 0.25]),
}
_MOST_NUMBERS = 400_000_000


def chosen_classes(classes: Sequence[str] | None, presences: int) -> tuple[str, ...]:
    if classes is None:
        return tuple(name for name, least in CLASSES.items() if presences >= least)
    given = [
        one_of(name, list(CLASSES), "feature class") for name in ([classes] if isinstance(classes, str) else classes)
    ]
    return tuple(name for name in CLASSES if name in given)


@dataclass(frozen=True)
class _Feature:
    """The product of some variables; or a hinge of one at `knot`, rising in `direction`; or a category's indicator."""

    name: str
    kind: str
    variables: tuple[str, ...]
    knot: float = 0.0
    direction: int = 1

    def __call__(self, column: Callable[[str], Array]) -> Array:
        values = np.prod([column(name) for name in self.variables], axis=0)
        if self.kind == "hinge":
            return np.maximum(self.direction * (values - self.knot), 0)
        return 1.0 * (values == self.knot) if self.kind == "categorical" else values


class Features:
    """The features that vary over the training locations, each scaled to run from 0 to 1 there."""

    def __init__(self, variables: pd.DataFrame, categorical: Sequence[str], classes: Sequence[str], knots: int) -> None:
        self.notices: list[str] = []
        if constant := [name for name in variables if variables[name].nunique() == 1]:
            self.notices.append(f"Left out {listing(constant)}: constant over the training sites.")
        self.variables = [name for name in variables if name not in constant]
        self.levels = {name: columns.learn_levels(variables[name], []) for name in categorical if name not in constant}
        numeric = [name for name in self.variables if name not in self.levels]
        self.ranges = {name: (variables[name].min(), variables[name].max()) for name in numeric}
        candidates = list(self._candidates(classes, knots))
        if len(candidates) * len(variables) > _MOST_NUMBERS:
            raise ValueError(
                f"{len(candidates):,} features at {len(variables):,} locations would not fit in memory. Use fewer "
                f"{option('features')}, {option('classes')}, {option('knots')} or background sites."
            )
        column = self._numbers(variables, []).__getitem__
        ends = [(feature, (values := feature(column)).min(), values.max()) for feature in candidates]
        self._scaled = [(feature, low, high - low) for feature, low, high in ends if high > low]
        if not self._scaled:
            raise ValueError("No feature varies over the training sites. Add a variable, or a feature class.")
        self.names = [feature.name for feature, _, _ in self._scaled]
        self._kinds = np.array([feature.kind for feature, _, _ in self._scaled])

    def _candidates(self, classes: Sequence[str], knots: int) -> Iterator[_Feature]:
        for name, (low, high) in self.ranges.items():
            if "linear" in classes:
                yield _Feature(name, "linear", (name,))
            if "quadratic" in classes:
                yield _Feature(f"{name}²", "quadratic", (name, name))
            if "hinge" in classes:
                places = np.linspace(low, high, knots)
                yield from (_Feature(f"({name} − {at:.10g})₊", "hinge", (name,), at) for at in places[:-1])
                yield from (_Feature(f"({at:.10g} − {name})₊", "hinge", (name,), at, -1) for at in places[1:])
        if "product" in classes:
            yield from (_Feature(f"{a} × {b}", "product", (a, b)) for a, b in combinations(self.ranges, 2))
        for name, levels in self.levels.items():
            yield from (_Feature(f"{name}[{level}]", "categorical", (name,), i) for i, level in enumerate(levels))

    def _numbers(self, variables: pd.DataFrame, notices: list[str]) -> dict[str, Array]:
        """Quantities clamped to their training range, and categories as positions, with −1 for an unseen one."""
        found = {}
        clamped = {}
        for name, (low, high) in self.ranges.items():
            given = variables[name].to_numpy(float)
            found[name] = given.clip(low, high)
            if count := (found[name] != given).sum():
                clamped[name] = count
        if clamped:
            counts = ", ".join(f"{quote(name)} at {count:,}" for name, count in clamped.items())
            notices.append(f"Clamped to the training range: {counts} of {len(variables):,} sites.")
        for name, levels in self.levels.items():
            places = {label: columns.find_level(label, levels) for label in variables[name].unique()}
            found[name] = variables[name].map(places).to_numpy(float, na_value=-1)
            if unseen := [label for label, place in places.items() if place is None]:
                notices.append(
                    f"Training never saw {listing(unseen)} in {quote(name)}. Such a site is scored with no effect of "
                    "its category, and no uncertainty about that."
                )
        return found

    def outside(self, variables: pd.DataFrame, notices: list[str]) -> Array:
        """Which sites (n,) are clamped or have an unseen category."""
        found = self._numbers(variables, notices)
        changed = [found[name] != variables[name].to_numpy(float) for name in self.ranges]
        return np.any([*changed, *(found[name] < 0 for name in self.levels)], axis=0)

    def matrix(self, variables: pd.DataFrame) -> Array:
        """(n, d). A product can leave its range while both variables keep theirs, so features are clamped too."""
        column = self._numbers(variables, []).__getitem__
        matrix = np.empty((len(self._scaled), len(variables)))
        for row, (feature, low, span) in zip(matrix, self._scaled, strict=True):
            np.clip((feature(column) - low) / span, 0, 1, out=row)
        return matrix.T

    def widths(self, at_presences: Array) -> Array:
        """How far each feature's mean may miss the presences', (d,): about a standard error times its coefficient."""
        m = len(at_presences)
        spread = at_presences.std(0, ddof=1)
        richest = next(kind for kind in ("product", "quadratic", "linear") if kind in (*self._kinds, "linear"))
        tables = [_COEFFICIENTS[kind if kind in ("hinge", "categorical") else richest] for kind in self._kinds]
        spread = np.where(self._kinds == "hinge", np.maximum(spread, m**-0.5), spread)
        return np.maximum(np.array([np.interp(m, *table) for table in tables]) * spread / np.sqrt(m), 0.001)
