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
#: Variation that is this small a share of a column's values is rounding error.
_ROUNDING = 1e-14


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

    def columns_and_degree(self, names: Collection[str]) -> tuple[set[str], int]:
        """Which of the columns `names` it reads, and its degree as a polynomial."""
        if self.state is None:
            return {self.text}, 1
        call = parse_call(self.text, names)
        return set(call.columns.values()), call.degree


@dataclass(frozen=True)
class Feature:
    """One column of the design: a product of (factor, part) pairs, less `center`, over `scale`.

    A part is one level of a category or one column of a basis. The empty product is the intercept. From the result
    are subtracted the features that `lower` names, each times its number.
    """

    name: str
    parts: tuple[tuple[int, int], ...] = ()
    center: float = 0.0
    scale: float = 1.0
    lower: tuple[tuple[str, float], ...] = ()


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
        factors = []
        names = []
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
        features = []
        taken = set(reserved)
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
        features = [Feature(INTERCEPT)] * intercept
        constant = []
        for feature, column in zip(self.features, self.matrix(rows).T, strict=True):
            if is_constant(column):
                constant.append(feature.name)
            elif not self.is_numeric(feature):
                features.append(feature)
            else:
                center, scale = center_and_scale(column, frequency)
                features.append(replace(feature, center=center, scale=scale))
        if constant:
            notices.append(f"Left out {listing(constant)}: constant over the training rows.")
        return replace(self, features=tuple(features))

    def is_numeric(self, feature: Feature) -> bool:
        """Whether the feature holds a quantity, as opposed to the intercept or a 0/1 column of categories."""
        return any(self.factors[i].levels is None for i, _ in feature.parts)

    def is_quantity(self, feature: Feature) -> bool:
        """Whether the feature holds no category and no spline, which are zero on most rows by design."""
        factors = [self.factors[i] for i, _ in feature.parts]
        return bool(factors) and all(each.levels is None and not each.text.startswith("bs(") for each in factors)

    def free_of_lower_terms(
        self, rows: pd.DataFrame, notices: list[str], frequency: np.ndarray | None = None
    ) -> "Design":
        """A standardised design in which each product or power keeps only what its lower terms leave unexplained.

        The features span what they did. But moving an input's origin adds only lower terms to a product, so the new
        features do not depend on that origin, and nor does a prior on their weights. A term is lower than another if
        its degree is smaller and it reads no other column.
        """
        terms = self._terms(list(rows.columns))
        if all(degree < 2 for _, degree in terms):
            return self
        matrix = self.matrix(rows)
        root = np.ones(len(rows)) if frequency is None else np.sqrt(frequency)
        features = dict(enumerate(self.features))
        for (names, degree), members in sorted(terms.items(), key=lambda term: term[0][1]):
            lower = [j for (read, less), some in terms.items() if read <= names and 0 < less < degree for j in some]
            lower = [j for j in lower if j in features]
            numeric = [j for j in members if self.is_numeric(features[j])]
            if not (lower and numeric):
                continue
            basis = np.c_[np.ones(len(rows)), matrix[:, lower]]
            fitted = np.linalg.lstsq(basis * root[:, None], matrix[:, numeric] * root[:, None])[0]
            for j, shares in zip(numeric, fitted.T, strict=True):
                feature = features.pop(j)
                left = matrix[:, j] - basis @ shares
                size = np.abs(matrix[:, j] + feature.center / feature.scale).max()
                if np.ptp(left) <= _ROUNDING * len(shares) * size:
                    notices.append(
                        f"Left out {quote(feature.name)}: on the training rows its lower terms determine it, to "
                        "within rounding. For high powers of large numbers, use poly()."
                    )
                    continue
                sd = center_and_scale(left, frequency)[1]
                matrix[:, j] = left / sd
                features[j] = replace(
                    feature,
                    center=feature.center + feature.scale * float(shares[0]),
                    scale=feature.scale * sd,
                    lower=tuple(zip([features[i].name for i in lower], (shares[1:] / sd).tolist(), strict=True)),
                )
        return replace(self, features=tuple(features[j] for j in sorted(features)))

    def _terms(self, names: Collection[str]) -> dict[tuple[frozenset[str], int], list[int]]:
        """The features' positions, by the columns that they read and their degree."""
        factors = [factor.columns_and_degree(names) for factor in self.factors]
        terms: dict[tuple[frozenset[str], int], list[int]] = {}
        for j, feature in enumerate(self.features):
            read = frozenset(name for i, _ in feature.parts for name in factors[i][0])
            terms.setdefault((read, sum(factors[i][1] for i, _ in feature.parts)), []).append(j)
        return terms

    def _subtraction(self) -> np.ndarray:
        """The matrix that, from the right, subtracts each feature's `lower` ones."""
        position = {feature.name: j for j, feature in enumerate(self.features)}
        matrix = np.eye(len(self.features))
        # A lower term has fewer lower terms of its own, so this order completes it before it is used.
        for feature in sorted((each for each in self.features if each.lower), key=lambda each: len(each.lower)):
            names, shares = zip(*feature.lower, strict=True)
            matrix[:, position[feature.name]] -= matrix[:, [position[name] for name in names]] @ shares
        return matrix

    def from_unscaled(self) -> tuple[np.ndarray, np.ndarray]:
        """`(A, c)` such that the features are `P @ A + c`, where P holds the bare products of their parts."""
        centers = np.array([feature.center for feature in self.features])
        scales = np.array([feature.scale for feature in self.features])
        matrix = self._subtraction() / scales[:, None]
        return matrix, -centers @ matrix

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
        return matrix @ self._subtraction() if any(feature.lower for feature in self.features) else matrix


def is_constant(column: np.ndarray) -> bool:
    return bool(np.ptp(column) <= _ROUNDING * np.abs(column).max())


def offsets(calls: Sequence[str], rows: pd.DataFrame) -> np.ndarray:
    """The sum (n,) of a formula's offset() terms."""
    if not calls:
        return np.zeros(len(rows))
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
