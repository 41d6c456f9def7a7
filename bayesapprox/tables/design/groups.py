"""A formula's group terms, such as `(1 | g)`, `(x || g)` and `(1 | a/b)`, which mean what they do in lme4."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesapprox.models.groups import INTERCEPT, Group, Grouped
from bayesapprox.models.inputs import Column
from bayesapprox.tables.design import columns
from bayesapprox.tables.design.formula import _NAME, _TOKEN, Formula, Terms, _column
from bayesapprox.tables.design.matrix import Design, Factor, Feature, is_constant
from bayesapprox.tables.design.transforms import center_and_scale, skew_factor
from bayesapprox.tables.names import listing, quote

_FORMS = "(1 | g), (x | g), (x || g) or (1 | a/b)"


@dataclass(frozen=True)
class Written:
    """A group term as the formula has it: the columns to group `by`, and what varies between the groups."""

    by: tuple[str, ...]
    slopes: Terms
    correlated: bool


def split_formula(text: str, names: Collection[str] | None) -> tuple[str, list[Written]]:
    """The formula with a 1 in place of each group term, and those terms, checked against the table's `names`."""
    found = list(_TOKEN.finditer(text))
    written = []
    tokens = [token[0] for token in found]
    rest = ""
    depth = 0
    start = 0
    end = 0
    for i, token in enumerate(tokens):
        start = i if token == "(" and not depth else start
        depth += (token == "(") - (token == ")")
        if token == "|" and depth != 1:
            raise ValueError(f"Expected each group term in brackets of its own, as in {_FORMS}, got {quote(text)}.")
        if token == ")" and not depth and "|" in tokens[start:i]:
            shown = text[found[start].start() : found[i].end()]
            if tokens[start - 1 : start] not in ([], ["+"], ["~"]) or tokens[i + 1 : i + 2] not in ([], ["+"], ["-"]):
                raise ValueError(f"A group term can only be added to a formula: write x + {shown}.")
            written += _terms(tokens[start + 1 : i], shown, names)
            rest = f"{rest}{text[end : found[start].start()]}1"
            end = found[i].end()
    return rest + text[end:], written


def _terms(tokens: list[str], shown: str, names: Collection[str] | None) -> list[Written]:
    bar = tokens.index("|")
    correlated = tokens[bar + 1 : bar + 2] != ["|"]
    left, right = tokens[:bar], tokens[bar + 2 - correlated :]
    # Any column is taken for categories here, so factor() changes nothing.
    while calls := [
        i
        for i in range(len(right))
        if right[i] in ("C", "factor", "as.factor") and right[i + 1 : i + 4 : 2] == ["(", ")"]
    ]:
        right[calls[0] : calls[0] + 4] = [right[calls[0] + 2]]
    if not left or len(right) % 2 == 0 or not all(map(_NAME.fullmatch, right[::2])) or set(right[1::2]) - {":", "/"}:
        raise ValueError(
            f"Expected a group term such as {_FORMS}, got {quote(shown)}. After the bar come columns joined by : or /; "
            "crossed groups are written (1 | a) + (1 | b)."
        )
    if "." in left:
        raise ValueError(f"Name the columns that vary by group in {quote(shown)}: a '.' cannot stand before the bar.")
    formula = Formula.parse(" ".join(left), names)
    if formula.offsets:
        raise ValueError("An offset has no weight that could vary by group. Write it outside the group term.")
    if "~" in left:
        raise ValueError(f"Expected a group term such as {_FORMS}, got {quote(shown)}. Take its '~' out.")
    slopes = formula.expanded()
    if not (slopes.intercept or slopes.factors):
        raise ValueError(f"The group term {quote(shown)} has neither an intercept nor a slope. Write {_FORMS}.")
    by = [_column(token, names) for token in right[::2]]
    ends = [i + 1 for i, joint in enumerate([*right[1::2], "/"]) if joint == "/"]
    return [Written(tuple(dict.fromkeys(by[:end])), slopes, correlated) for end in ends]


@dataclass(frozen=True)
class GroupTerm:
    """What was learned of a term: its `levels`, each with a label for every column in `by`, and its slopes."""

    by: tuple[str, ...]
    levels: tuple[tuple[str, ...], ...]
    slopes: Design
    intercept: bool
    correlated: bool

    @classmethod
    def learn(
        cls,
        written: Written,
        rows: pd.DataFrame,
        levels: Mapping[str, tuple[str, ...]],
        notices: list[str],
        each_alone: bool = False,
    ) -> "GroupTerm":
        """From the training `rows`, and the `levels` of categories. `each_alone` is as in `Encoding.learn`."""
        design = Design.learn(rows, levels, written.slopes, [INTERCEPT], notices)
        features = list(design.features)
        intercept = written.slopes.intercept
        # Only a correlated intercept can absorb a shift. Anywhere else, centring would change the model.
        centred = intercept and written.correlated
        for j, column in enumerate(design.matrix(rows).T):
            if is_constant(column):
                raise ValueError(
                    f"{quote(features[j].name)} is constant over the training rows, so it has no slope to vary by "
                    f"{quote(':'.join(written.by))}. Take it out of that group term."
                )
            if design.is_numeric(features[j]):
                center, scale = center_and_scale(column)
                if design.is_quantity(features[j]) and not each_alone:
                    scale /= skew_factor(column)
                features[j] = replace(features[j], center=center * centred, scale=scale)
        slopes = replace(design, features=tuple(features))
        if centred and not each_alone:
            slopes = slopes.free_of_lower_terms(rows, notices)
        seen = set(zip(*(columns.labels(rows[name]) for name in written.by), strict=True))
        ordered = sorted(seen, key=lambda level: list(map(columns.natural_order, level)))
        return cls(written.by, tuple(ordered), slopes, intercept, written.correlated)

    @classmethod
    def from_fields(cls, saved: Mapping[str, Any]) -> "GroupTerm":
        """From what `dataclasses.asdict` made of it."""
        factors = saved["slopes"]["factors"]
        features = saved["slopes"]["features"]
        slopes = Design(tuple(Factor(**each) for each in factors), tuple(Feature(**each) for each in features))
        if not all(np.isfinite([each.center, each.scale]).all() and each.scale > 0 for each in slopes.features):
            raise ValueError("a centre or a scale is out of range")
        return cls(**{**saved, "slopes": slopes})

    @property
    def name(self) -> str:
        return ":".join(self.by)

    @property
    def column(self) -> str:
        """The column of X that holds each row's group."""
        return f"group({self.name})"

    @property
    def slope_columns(self) -> list[str]:
        """The columns of X that its slopes multiply."""
        return [f"{feature.name}|{self.name}" for feature in self.slopes.features]

    def encode(self, rows: pd.DataFrame, notices: list[str]) -> dict[str, np.ndarray]:
        """Its columns of X. A group that training never saw gets a code beyond those of `levels`."""
        codes = {level: code for code, level in enumerate(self.levels)}
        given = zip(*(columns.labels(rows[name]) for name in self.by), strict=True)
        found = {self.column: np.array([codes.setdefault(level, len(codes)) for level in given], float)}
        if new := [":".join(level) for level in list(codes)[len(self.levels) :]]:
            notice = (
                f"In {quote(self.name)}, the training rows have no {listing(new)}. Each is predicted as a new group, "
                "over the whole spread of the groups' effects."
            )
            notices += [notice] * (notice not in notices)
        return found | dict(zip(self.slope_columns, self.slopes.matrix(rows).T, strict=True))


def architecture(terms: Sequence[GroupTerm], group_sd: float) -> Grouped:
    """For the X that these terms `encode`."""
    groups = [
        Group(
            term.column,
            {each.name: Column(name) for each, name in zip(term.slopes.features, term.slope_columns, strict=True)},
            intercept=term.intercept,
            correlated=term.correlated,
            labels=[":".join(level) for level in term.levels],
            name=term.name,
        )
        for term in terms
    ]
    return Grouped(groups, group_sd=group_sd)


def in_table_units(terms: Sequence[GroupTerm], groups: Grouped, W: np.ndarray, scale: float) -> dict[str, np.ndarray]:
    """The sds, correlations and effects at weights W, for unscaled inputs and a target whose unit is `scale`."""
    return groups.group_variables(W, change_of_units(terms, groups, scale))


def change_of_units(terms: Sequence[GroupTerm], groups: Grouped, scale: float) -> np.ndarray:
    """The matrix that takes a group's standardised effects to the table's units."""
    from scipy.linalg import block_diag

    changes = []
    for term in terms:
        change, constants = term.slopes.from_unscaled()
        if term.intercept:
            change = block_diag(1.0, change) if len(constants) else np.ones((1, 1))
            change[0, 1:] = constants
        changes += [scale * change] * groups.outputs
    return block_diag(*changes)


def describe(terms: Sequence[GroupTerm], group_sd: float) -> list[str]:
    """Sentences for a problem's assumptions."""
    parts = []
    for term in terms:
        slopes = listing([feature.name for feature in term.slopes.features])
        what = " and ".join(["an intercept"] * term.intercept + [f"a slope in {slopes}"] * bool(slopes))
        if term.intercept + len(term.slopes.features) > 1:
            what += ", correlated," if term.correlated else ", not correlated,"
        parts.append(f"{what} for each of the {len(term.levels):,} levels of {quote(term.name)}")
    return [
        f"Groups: {'; '.join(parts)}. The effects are Gaussian. Each sd has an exponential prior with mean "
        f"{group_sd:g} on the standardised scale, and any correlations are LKJ(1). MLE and MAP integrate the effects "
        "out by Laplace's method, as lme4 does (not REML)."
    ]
