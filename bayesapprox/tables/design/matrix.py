"""The design matrix: from the inputs' values to named, standardised features."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesapprox.tables import limits
from bayesapprox.tables.design.formula import Formula, Term, parse_call
from bayesapprox.tables.design.transforms import Call, center_and_scale
from bayesapprox.tables.names import listing, quote

INTERCEPT = "intercept"


@dataclass(frozen=True)
class Factor:
    """A column of numbers, a column of categories (`levels`), or a call with what it learned in training (`state`)."""

    text: str
    levels: tuple[str, ...] | None = None
    state: tuple[float, ...] | None = None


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
        values: pd.DataFrame,
        levels: Mapping[str, tuple[str, ...]],
        formula: Formula | None,
        reserved: Collection[str],
        frequency: np.ndarray | None = None,
    ) -> "Design":
        """The formula's features, or else one for each column and level, as yet unscaled and without an intercept.

        `values` holds the training rows, a category as its position in `levels`. No feature takes a `reserved` name.
        """
        sources: Mapping[str, str | Call] = formula.factors if formula else {name: name for name in values}
        factors, names = [], []
        for text, source in sources.items():
            if isinstance(source, Call):
                if wrong := [name for name in source.columns.values() if name in levels]:
                    raise ValueError(f"Expected numbers in {quote(text)}, but {quote(wrong[0])} holds categories.")
                factors.append(Factor(text, state=source.learn(_arrays(values), frequency)))
                names.append([f"{text}[{i + 1}]" for i in range(source.size)] if source.size > 1 else [text])
            else:
                factors.append(Factor(text, levels.get(text)))
                names.append([f"{text}[{level}]" for level in levels[text]] if text in levels else [text])
        is_category = [factor.levels is not None for factor in factors]
        terms: Sequence[Term] = (
            formula.terms(is_category)
            if formula
            else [((i, slice(int(flag), None)),) for i, flag in enumerate(is_category)]
        )
        choices = [[[(i, part) for part in range(len(names[i]))[chosen]] for i, chosen in term] for term in terms]
        limits.check_design(len(values), sum(math.prod(map(len, choice)) for choice in choices))
        features, taken = [], set(reserved)
        for parts in itertools.chain.from_iterable(itertools.product(*choice) for choice in choices):
            name = ":".join(names[i][part] for i, part in parts)
            while name in taken:
                name += " (input)"
            taken.add(name)
            features.append(Feature(name, parts))
        return cls(tuple(factors), tuple(features))

    def standardised(
        self, values: pd.DataFrame, notices: list[str], frequency: np.ndarray | None = None, intercept: bool = True
    ) -> "Design":
        """The design with an intercept first, no constant features, and all but dummies scaled on these rows."""
        features, constant = [Feature(INTERCEPT)] * intercept, []
        for feature, column in zip(self.features, self.matrix(values).T, strict=True):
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

    def matrix(self, values: pd.DataFrame) -> np.ndarray:
        """The (n, features) matrix for rows with no missing values."""
        limits.check_design(len(values), len(self.features))
        arrays = _arrays(values)
        calls = {
            i: parse_call(factor.text, values.columns).apply(arrays, factor.state)
            for i, factor in enumerate(self.factors)
            if factor.state is not None
        }
        matrix = np.ones((len(values), len(self.features)))
        for column, feature in zip(matrix.T, self.features, strict=True):
            with np.errstate(all="ignore"):
                for i, part in feature.parts:
                    factor = self.factors[i]
                    if i in calls:
                        column *= calls[i][:, part]
                    else:
                        column *= arrays[factor.text] if factor.levels is None else arrays[factor.text] == part
                column[:] = (column - feature.center) / feature.scale
            if not np.isfinite(column).all():
                row = np.isfinite(column).argmin()
                raise ValueError(
                    f"Row {values.index[row]}: expected {quote(feature.name)} to be finite, got {column[row]}. "
                    "Correct the row, or change the formula."
                )
        return matrix


def offsets(calls: Sequence[str], values: pd.DataFrame) -> np.ndarray:
    """The sum (n,) of a formula's offset() terms."""
    factors = tuple(Factor(text, state=()) for text in calls)
    return Design(factors, tuple(Feature(text, ((i, 0),)) for i, text in enumerate(calls))).matrix(values).sum(1)


def _arrays(values: pd.DataFrame) -> dict[str, np.ndarray]:
    return {name: values[name].to_numpy() for name in values}
