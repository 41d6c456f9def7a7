"""The design matrix: from a table's rows to named, standardised features."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesapprox.tables import limits
from bayesapprox.tables.design import columns
from bayesapprox.tables.design.coding import Term, coded
from bayesapprox.tables.design.formula import Category, Terms, parse_call
from bayesapprox.tables.design.transforms import Call, center_and_scale
from bayesapprox.tables.names import listing, quote

INTERCEPT = "intercept"


@dataclass(frozen=True)
class Factor:
    """A column of numbers, a column of categories (`levels`), or a call with what it learned in training (`state`)."""

    text: str
    levels: tuple[str, ...] | None = None
    state: tuple[float, ...] | None = None

    def values(self, rows: pd.DataFrame) -> np.ndarray:
        """Numbers (n, columns); or for a category, each row's position (n,) among the levels."""
        if self.levels is not None:
            return columns.codes(rows[self.text], self.levels)
        if self.state is None:
            return columns.numbers(rows[self.text])[:, None]
        call = parse_call(self.text, rows.columns)
        return call.apply(_numbers(rows, call), self.state)


@dataclass(frozen=True)
class Feature:
    """One column of the design: a product of (factor, part) pairs, less `center`, over `scale`.

    A part is one level of a category or one column of a basis. The empty product is the intercept.
    """

    name: str
    parts: tuple[tuple[int, int], ...] = ()
    center: float = 0.0
    scale: float = 1.0


@dataclass(frozen=True)
class Design:
    """The features, and the factors that they multiply."""

    factors: tuple[Factor, ...]
    features: tuple[Feature, ...]

    @classmethod
    def learn(
        cls,
        rows: pd.DataFrame,
        levels: Mapping[str, tuple[str, ...]],
        terms: Terms,
        reserved: Collection[str],
        notices: list[str],
        frequency: np.ndarray | None = None,
    ) -> "Design":
        """The features of the `terms` on the training `rows`, as yet unscaled and without an intercept.

        `levels` holds those of each category. No feature takes a `reserved` name.
        """
        factors, names = [], []
        for source in terms.factors:
            if isinstance(source, Call):
                text = source.text
                factors.append(Factor(text, state=source.learn(_numbers(rows, source), frequency, notices)))
                names.append([f"{text}[{i + 1}]" for i in range(source.size)] if source.size > 1 else [text])
            elif isinstance(source, Category):
                factors.append(Factor(source.column, levels[source.column]))
                names.append([f"{source.column}[{level}]" for level in levels[source.column]])
            else:
                factors.append(Factor(source))
                names.append([source])
        choices = [
            [[(i, part) for part in range(len(names[i]))[chosen]] for i, chosen in term] for term in _coded(terms)
        ]
        limits.check_design(len(rows), sum(math.prod(map(len, choice)) for choice in choices))
        features, taken = [], set(reserved)
        for parts in itertools.chain.from_iterable(itertools.product(*choice) for choice in choices):
            name = ":".join(names[i][part] for i, part in parts)
            while name in taken:
                name += " (input)"
            taken.add(name)
            features.append(Feature(name, parts))
        return cls(tuple(factors), tuple(features))

    def standardised(
        self, rows: pd.DataFrame, notices: list[str], frequency: np.ndarray | None = None, intercept: bool = True
    ) -> "Design":
        """The design with an intercept first, no constant features, and all but dummies scaled on these rows."""
        features, constant = [Feature(INTERCEPT)] * intercept, []
        for feature, column in zip(self.features, self.matrix(rows).T, strict=True):
            # Rounding error alone is no variation.
            if np.ptp(column) <= 1e-14 * np.abs(column).max():
                constant.append(feature.name)
            elif all(self.factors[i].levels is not None for i, _ in feature.parts):
                features.append(feature)
            else:
                center, scale = center_and_scale(column, frequency)
                features.append(replace(feature, center=center, scale=scale))
        if constant:
            notices.append(f"Left out {listing(constant)}: constant over the training rows.")
        return replace(self, features=tuple(features))

    def quantities(self, names: Collection[str]) -> list[str]:
        """Those of the columns `names` that it reads as numbers."""
        plain = [factor.text for factor in self.factors if factor.levels is None and factor.state is None]
        calls = [parse_call(factor.text, names) for factor in self.factors if factor.state is not None]
        return plain + [name for call in calls for name in call.columns.values()]

    def matrix(self, rows: pd.DataFrame) -> np.ndarray:
        """The (n, features) matrix for rows with no missing values."""
        limits.check_design(len(rows), len(self.features))
        values = [factor.values(rows) for factor in self.factors]
        matrix = np.ones((len(rows), len(self.features)))
        for column, feature in zip(matrix.T, self.features, strict=True):
            with np.errstate(all="ignore"):
                for i, part in feature.parts:
                    column *= values[i][:, part] if self.factors[i].levels is None else values[i] == part
                column[:] = (column - feature.center) / feature.scale
            if not np.isfinite(column).all():
                row = np.isfinite(column).argmin()
                raise ValueError(
                    f"Row {rows.index[row]}: expected {quote(feature.name)} to be finite, got {column[row]}. "
                    "Correct the row, or change the formula."
                )
        return matrix


def offsets(calls: Sequence[str], rows: pd.DataFrame) -> np.ndarray:
    """The sum (n,) of a formula's offset() terms."""
    factors = tuple(Factor(text, state=()) for text in calls)
    return Design(factors, tuple(Feature(text, ((i, 0),)) for i, text in enumerate(calls))).matrix(rows).sum(1)


def _numbers(rows: pd.DataFrame, call: Call) -> dict[str, np.ndarray]:
    return {name: columns.numbers(rows[name]) for name in call.columns.values()}


def _coded(terms: Terms) -> list[Term]:
    position = {factor: i for i, factor in enumerate(terms.factors)}
    products = [tuple(position[factor] for factor in product) for product in terms.products]
    is_category = [isinstance(factor, Category) for factor in terms.factors]
    if terms.intercept and all(len(product) == 1 for product in products):  # formulaic is slow to load
        return [((i, slice(int(is_category[i]), None)),) for (i,) in products]
    return coded(products, is_category, terms.intercept)
