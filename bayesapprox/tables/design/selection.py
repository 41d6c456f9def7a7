"""Which of a table's columns play which part, from the arguments that name them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesapprox.core.wording import option
from bayesapprox.tables.design import columns
from bayesapprox.tables.design.formula import Formula
from bayesapprox.tables.design.frequencies import notice_of_counts, read_frequencies
from bayesapprox.tables.design.groups import Written, split_formula
from bayesapprox.tables.names import find_column, quote

# A row that is seen this often is not taken for an identifier, nor its label for a slip of the pen.
_ENOUGH_REPEATS = 3


@dataclass(frozen=True, eq=False)
class Selection:
    """Columns are named as the table spells them."""

    target: str
    roles: dict[str, str]  # the column that each argument such as "exposure" names
    inputs: list[str]
    coded: set[str]  # the columns whose numbers are categories
    baselines: dict[str, object]
    formula: Formula | None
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
        coded = {*_find_all(categorical, frame), *baselines}
        formula, groups = (None, []) if formula is None else split_formula(formula, frame.columns)
        groupings = [name for term in groups for name in term.by]
        taken = [target, *named.values(), *groupings]
        if "frequency" in named:
            counts = np.nan_to_num(read_frequencies(frame[named["frequency"]]))
        else:
            counts = np.ones(len(frame))
            notices += notice_of_counts(frame, taken)

        def useful() -> list[str]:
            return _useful(repeated(frame[[name for name in frame if name not in taken]], counts), coded, raw, notices)

        parsed = None
        if formula is None:
            inputs = useful() if features is None else _find_all(features, frame)
        else:
            parsed = Formula.parse(formula, frame.columns, useful() if Formula.has_dot(formula) else []).expanded()
            if parsed.response not in (None, target):
                raise ValueError(f"Expected the target {quote(target)} before '~', got {quote(parsed.response)}.")
            parts = [parsed, *(term.slopes for term in groups)]
            inputs = list(dict.fromkeys(name for part in parts for name in part.columns))
            coded = coded.union(*(part.categorical for part in parts))
            if any(part.offsets for part in parts[1:]):
                raise ValueError("An offset has no weight that could vary by group. Write it outside the group term.")
        for name, part in ((target, "is the target"), (named.get("event"), "marks the events")):
            if name in (*inputs, *groupings):
                raise ValueError(f"{quote(name)} {part}, and cannot also be an input. Take it out of the inputs.")
        return cls(target, named, inputs, coded, baselines, parsed, groups, counts)

    def complete(self, frame: pd.DataFrame, categories: Sequence[str]) -> np.ndarray:
        """A flag for each row that counts, and has a value in every column that is used."""
        labelled = [self.target, *categories, *(name for term in self.groups for name in term.by)]
        labelled += [name for role, name in self.roles.items() if role == "event"]
        used = dict.fromkeys([*self.inputs, *self.roles.values(), *labelled])
        return ~np.any([self.counts == 0, *(columns.gaps(frame[name], name in labelled) for name in used)], axis=0)


def repeated(frame: pd.DataFrame, counts: np.ndarray) -> pd.DataFrame:
    """Enough of the expanded table to learn its categories from."""
    if (counts == 1).all():
        return frame
    return frame.iloc[np.repeat(np.arange(len(frame)), counts.clip(max=_ENOUGH_REPEATS).astype(int))]


def _find_all(names: Iterable[str], frame: pd.DataFrame) -> list[str]:
    return list(dict.fromkeys(find_column(name, frame) for name in ([names] if isinstance(names, str) else names)))


def _roles(frame: pd.DataFrame, target: str, given: Mapping[str, str | None]) -> dict[str, str]:
    roles = {role: find_column(name, frame) for role, name in given.items() if name is not None}
    for role, name in roles.items():
        if name == target:
            raise ValueError(f"The target {quote(target)} cannot also be {option(role)}. Name another column.")
        if others := [other for other in roles if other != role and roles[other] == name]:
            raise ValueError(f"{quote(name)} cannot be both {option(role)} and {option(others[0])}. Leave one out.")
    return roles


def _useful(frame: pd.DataFrame, coded: set[str], raw: bool, notices: list[str]) -> list[str]:
    kept = []
    for name in frame:
        # A user's model finds its columns by position, so none that holds numbers may vanish.
        keep = name in coded or (raw and columns.holds_numbers(frame[name]) and frame[name].notna().any())
        if not keep and (reason := columns.why_useless(frame[name])):
            notices.append(f"Left out the column {quote(name)}: {reason}.")
        else:
            kept.append(name)
    return kept
