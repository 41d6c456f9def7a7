"""Which of a table's columns play which part, from the arguments that name them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesapprox.core.wording import option
from bayesapprox.tables.design import columns
from bayesapprox.tables.design.formula import Formula, Terms, columns_of
from bayesapprox.tables.design.frequencies import notice_of_counts, read_frequencies
from bayesapprox.tables.design.groups import Written, split_formula
from bayesapprox.tables.design.transforms import Call
from bayesapprox.tables.names import find_column, listing, quote

# A row that is seen this often is not taken for an identifier, nor its label for a slip of the pen.
_ENOUGH_REPEATS = 3


@dataclass(frozen=True, eq=False)
class Selection:
    """Columns are named as the table spells them."""

    target: str
    roles: dict[str, str]  # the column that each argument such as "exposure" names
    inputs: list[str]
    coded_target: bool  # whether its numbers are classes
    baselines: dict[str, object]
    terms: Terms
    log: tuple[str, float] | None  # the target's logarithm, and what is added to the target inside it
    offsets: tuple[str, ...]
    groups: list[Written]
    counts: np.ndarray  # how many rows each row stands for

    @classmethod
    def choose(
        cls,
        frame: pd.DataFrame,
        target: str,
        roles: Mapping[str, str | None],
        features: Sequence[str] | None,
        formula: str | None,
        categorical: Sequence[str],
        baseline: Mapping[str, object] | None,
        raw: bool,
        notices: list[str],
    ) -> "Selection":
        if features is not None and formula is not None:
            raise ValueError(f"Expected {option('features')} or {option('formula')}, got both. Leave one out.")
        if baseline is not None and not isinstance(baseline, Mapping):
            raise ValueError(f"Expected baseline to be a dict such as {{'column': 'level'}}, got {baseline!r}.")
        target = find_column(target, frame)
        named = _roles(frame, target, roles)
        baselines = {find_column(name, frame): level for name, level in (baseline or {}).items()}
        coded = set(_find_all(categorical, frame))
        formula, groups = (None, []) if formula is None else split_formula(formula, frame.columns)
        groupings = [name for term in groups for name in term.by]
        taken = [target, *named.values(), *groupings]
        if "frequency" in named:
            counts = np.nan_to_num(read_frequencies(frame[named["frequency"]]))
        else:
            counts = np.ones(len(frame))
            notices += notice_of_counts(frame, taken)

        def useful() -> list[str]:
            rest = [name for name in frame if name not in taken]
            return _useful(repeated(frame, counts), rest, {*coded, *baselines}, raw, notices)

        if formula is None:
            terms = Terms.of(useful() if features is None else _find_all(features, frame))
            transform = None
            offsets = {}
        else:
            parsed = Formula.parse(formula, frame.columns, useful() if Formula.has_dot(formula) else ())
            if parsed.response not in (None, target):
                raise ValueError(f"Expected the target {quote(target)} before '~', got {quote(parsed.response)}.")
            terms = parsed.expanded()
            transform = parsed.transform
            offsets = parsed.offsets
            if not terms.intercept:
                raise ValueError("The model always has an intercept: take the '0' or '- 1' out of the formula.")
        parts = [terms, Terms(tuple(offsets.values()), ()), *(term.slopes for term in groups)]
        inputs = list(dict.fromkeys(name for part in parts for name in part.columns))
        # A baseline for factor(x) leaves x a number in its other terms.
        coded |= baselines.keys() - {name for part in parts for name in part.categories}
        if transform == ("C", 0.0):
            coded.add(target)
            transform = None
        categories = _categories(frame, parts, coded, raw, notices)
        terms = terms.with_categories(categories)
        groups = [replace(term, slopes=term.slopes.with_categories(categories)) for term in groups]
        for name, part in ((target, "is the target"), (named.get("event"), "marks the events")):
            if name in (*inputs, *groupings):
                raise ValueError(f"{quote(name)} {part}, and cannot also be an input. Take it out of the inputs.")
        return cls(target, named, inputs, target in coded, baselines, terms, transform, tuple(offsets), groups, counts)

    @property
    def categories(self) -> list[str]:
        """The inputs that some term takes as categories."""
        parts = [self.terms, *(term.slopes for term in self.groups)]
        return list(dict.fromkeys(name for part in parts for name in part.categories))

    def complete(self, frame: pd.DataFrame) -> np.ndarray:
        """A flag for each row that counts, and has a value in every column that is used."""
        parts = [self.terms, *(term.slopes for term in self.groups)]
        quantities = {name for part in parts for name in part.quantities}
        labelled = [self.target, *self.categories, *(name for term in self.groups for name in term.by)]
        labelled += [name for role, name in self.roles.items() if role == "event"]
        used = dict.fromkeys([*self.inputs, *self.roles.values(), *labelled])
        gaps = [columns.gaps(frame[name], name in labelled and name not in quantities) for name in used]
        return ~np.any([self.counts == 0, *gaps], axis=0)


def label_columns(formula: str | None, baselines: Iterable[str], names: Sequence[str]) -> list[str]:
    """Those of the columns `names` that have a baseline, make groups or stand in factor(), and are nowhere numbers."""
    based = _find_all(baselines, names)
    if formula is None:
        return based
    rest, groups = split_formula(formula, names)
    # The columns that "." stands for are not yet known, and do not matter here.
    parsed = Formula.parse(rest, names)
    parts = [parsed.expanded().with_categories([]), *(term.slopes for term in groups)]
    labels = [name for part in parts for name in part.categories] + [name for term in groups for name in term.by]
    labels += [parsed.response] if parsed.response and parsed.transform == ("C", 0.0) else []
    quantities = {name for part in parts for name in part.quantities}
    quantities |= {name for call in parsed.offsets.values() for name in columns_of(call)}
    return [name for name in labels if name not in quantities] + [name for name in based if name not in labels]


def _categories(
    frame: pd.DataFrame, parts: Sequence[Terms], coded: set[str], raw: bool, notices: list[str]
) -> set[str]:
    """The columns that are categories without factor(): those `coded`, those of text, and codes padded with zeros."""
    factors = dict.fromkeys(factor for part in parts for factor in part.factors)
    names = dict.fromkeys(name for part in parts for name in part.quantities)
    found = {name for name in names if name in coded or not columns.holds_numbers(frame[name])}
    for call in (factor for factor in factors if isinstance(factor, Call)):
        if wrong := [name for name in columns_of(call) if name in found]:
            raise ValueError(f"Expected numbers in {quote(call.text)}, but {quote(wrong[0])} holds categories.")
    # A user's model finds its columns by position, so none that holds numbers may be split.
    plain = [name for name in names if name in factors and name not in found and not raw]
    if padded := [name for name in plain if columns.is_padded(frame[name])]:
        notices.append(
            f"Read {listing(padded)} as categories, for the zeros that pad the digits. For a quantity, write "
            f"as.numeric(x) in {option('formula')}."
        )
    return found.union(padded)


def repeated(frame: pd.DataFrame, counts: np.ndarray) -> pd.DataFrame:
    """Enough of the expanded table to learn its categories from."""
    if (counts == 1).all():
        return frame
    return frame.iloc[np.repeat(np.arange(len(frame)), counts.clip(max=_ENOUGH_REPEATS).astype(int))]


def _find_all(names: Iterable[str], frame: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(find_column(name, frame) for name in ([names] if isinstance(names, str) else names)))


def _roles(frame: pd.DataFrame, target: str, given: Mapping[str, str | None]) -> dict[str, str]:
    roles = {role: find_column(name, frame) for role, name in given.items() if name is not None}
    for role, name in roles.items():
        if name == target:
            raise ValueError(f"The target {quote(target)} cannot also be {option(role)}. Name another column.")
        if others := [other for other in roles if other != role and roles[other] == name]:
            raise ValueError(f"{quote(name)} cannot be both {option(role)} and {option(others[0])}. Leave one out.")
    return roles


def _useful(frame: pd.DataFrame, names: list[str], coded: set[str], raw: bool, notices: list[str]) -> list[str]:
    kept = []
    for name in names:
        column = frame[name]
        # A user's model finds its columns by position, so none that holds numbers may vanish.
        keep = name in coded or (raw and columns.holds_numbers(column) and column.notna().any())
        if not keep and (reason := columns.why_useless(column)):
            notices.append(f"Left out the column {quote(name)}: {reason}.")
            continue
        kept.append(name)
        if not keep and columns.is_named_as_codes(column) and not columns.is_padded(column):
            notices.append(
                f"Read {quote(name)} as a quantity, with a slope. If its numbers are codes, name it with "
                f"{option('categorical')}, or write a group term for it in {option('formula')}."
            )
    return kept
