"""One column of a DataFrame as a model needs it: finite numbers, or the codes of categories."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from bayesapprox.core.wording import option
from bayesapprox.tables import limits
from bayesapprox.tables.names import key, listing, quote, tidy
from bayesapprox.tables.reading.cells import EXACT, MISSING, are_padded, is_gap, is_number, split_unit, to_number

_CODE = r"(?i:(.*[ _.-])?id|id[ _.-].*|(patient|subject|participant|respondent)([ _.]?(id|number|no))?)|.*[a-z]I[Dd]"
_IDENTIFIER = re.compile(rf"{_CODE}|(?i:index|idx|row|rownames?|row[ _.]?(number|no)|no\.?|nr\.?|#)")
_DATE = re.compile(r"(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2})([ t].*)?")
_TIME = re.compile(r"(-?\d+ days?,? \+?)?\d+:\d\d(:\d\d)?(\.\d+)?( ?[ap]m)?", re.I)
_TIMES = "To use times as a quantity, write them as numbers, such as minutes."


def with_text_names(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with its columns named by distinct strings."""
    if not isinstance(frame, pd.DataFrame):
        raise ValueError(f"Expected a pandas DataFrame, got {type(frame).__name__}.")
    if frame.empty:
        raise ValueError(f"Expected rows and columns of data, got an empty table of shape {frame.shape}.")
    limits.check_shape(*frame.shape)
    names = frame.columns.tolist()
    if not all(type(name) is str and tidy(name) == name for name in names):
        frame = frame.set_axis([tidy(str(name)) for name in names], axis="columns")
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()].unique()
        raise ValueError(f"Expected each column to have its own name, but {listing(repeated)} repeats. Rename one.")
    return frame


def refuse(column: pd.Series, bad: np.ndarray, expected: str, advice: str = "Correct the cell, or empty it.") -> None:
    """Raise ValueError, naming the first row where `bad` holds, if there is one."""
    if bad.any():
        first = int(bad.argmax())
        others = int(bad.sum()) - 1
        value = column.iloc[first]
        raise ValueError(
            f"Row {column.index[first]}, column {quote(column.name)}: expected {expected}, got "
            f"{quote(value if isinstance(value, str) else label(value))}"
            f"{f' (and {others:,} more such)' if others else ''}. {advice}"
        )


def label(value: object) -> str:
    """A value as the name of a category: 7.0 is "7"."""
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0")
    return tidy(str(value))


def is_plain_number(name: str) -> bool:
    """Whether a category's name comes back unchanged from being read as a number."""
    return (value := to_number(name)) is not None and label(value) == name


def value_of(name: str) -> float | None:
    """The number that a label spells, with either decimal mark, unless a float would round it."""
    value = to_number(name) if "," not in name else to_number(name, ",")
    return value if value is not None and abs(value) < EXACT else None


def natural_order(name: str) -> tuple[bool, float, str, str]:
    """A key that sorts labels: numbers by their value, and then words."""
    value = to_number(name) if "," not in name else to_number(name, ",")
    return value is None, value or 0.0, key(name), name


def labels(column: pd.Series) -> np.ndarray:
    """Each cell as the name of a category, with "" where it is missing."""
    missing = column.isna().to_numpy()
    values = column[~missing].tolist()
    if column.dtype == object and pd.api.types.infer_dtype(values) != "string":
        values = list(map(label, values))  # as keys, True and 1 would be one, and a list none
    known = {value: "" if (name := label(value)) in MISSING else name for value in set(values)}
    names = np.full(len(column), "", dtype=object)
    names[~missing] = np.array(list(map(known.__getitem__, values)), dtype=object)
    return names


def is_missing(column: pd.Series) -> np.ndarray:
    """Where `labels` would be empty."""
    return np.asarray(column.array.isna()) if has_number_type(column) else labels(column) == ""


def gaps(column: pd.Series, categories: bool) -> np.ndarray:
    """Where a value is missing. Among numbers, a dash or the like is missing too."""
    return is_missing(column) if categories else np.isnan(numbers(column))


def gaps_among(column: pd.Series, known: Collection[str]) -> np.ndarray:
    """Where a label is missing. If the `known` ones are all numbers, a dash or the like is missing too."""
    if has_number_type(column) or not all(map(is_number, known)):
        return is_missing(column)
    names = labels(column)
    return np.isin(names, [name for name in set(names) if is_gap(name)])


def holds_numbers(column: pd.Series) -> bool:
    """Whether the column is meant as numbers, even if some words have strayed into it."""
    if has_number_type(column):
        return True
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    counts = Counter({name: count for name, count in Counter(labels(column)).items() if not is_gap(name)})
    numeric = [name for name in counts if is_number(name)]
    most_cells = 2 * sum(counts[name] for name in numeric) >= max(counts.total(), 1)
    quantities = sum(split_unit(name) is not None for name in counts)
    return most_cells or len(numeric) + quantities > max(10, len(counts) / 2)


def is_padded(column: pd.Series) -> bool:
    """Whether the column holds codes of digits that are padded with zeros, such as 007."""
    return not has_number_type(column) and are_padded(set(labels(column)))


def has_spelling(column: pd.Series) -> bool:
    """Whether some label would change by being read as a number, as "1.10" would."""
    if has_number_type(column):
        return False
    return any(is_number(name) and not is_plain_number(_bare(name)) for name in set(labels(column)))


def is_named_as_codes(column: pd.Series) -> bool:
    """Whether the column holds more than two whole numbers, under a name such as "site_id"."""
    if not (re.fullmatch(_CODE, str(column.name)) and holds_numbers(column)):
        return False
    distinct = set(labels(column)) - {""}
    return len(distinct) > 2 and all(map(str.isdigit, distinct))


def numbers(column: pd.Series) -> np.ndarray:
    """The column as floats, NaN where a value is missing. A word or an infinity is refused."""
    if has_number_type(column):
        values = column.to_numpy(dtype=float, na_value=np.nan)
    else:
        names = labels(column)
        advice = f"Correct the cell or empty it; if the column holds categories, name it with {option('categorical')}."
        refuse(column, np.array([bool(_TIME.fullmatch(name)) for name in names]), "a number, not a time", _TIMES)
        refuse(column, np.array([not (is_gap(name) or is_number(name)) for name in names]), "a number", advice)
        refuse(column, np.array(["," in name for name in names]), "a number with a decimal point and no commas")
        values = np.array([to_number(name) for name in names], dtype=float)
        refuse(column, np.isnan(values) & np.array([not is_gap(name) for name in names]), "a number")
    refuse(column, np.abs(values) > 1e150, "a finite number, at most 1e150 in size")
    return values


def learn_levels(column: pd.Series, notices: list[str]) -> tuple[str, ...]:
    """The column's categories in order, each in its commonest spelling."""
    counts = Counter(filter(None, labels(column)))
    spellings: dict[str, list[str]] = {}
    for name, _ in counts.most_common():
        spellings.setdefault(key(name), []).append(name)
    times = bool(counts) and all(map(_TIME.fullmatch, counts))
    if times and len(spellings) > min(len(column) / 2, limits.LEVELS):
        raise ValueError(f"The column {quote(column.name)} holds times ({listing(counts, 2)}). {_TIMES}")
    if times:
        notices.append(f"Read the times in {quote(column.name)} as categories. {_TIMES}")
    if len(spellings) > limits.LEVELS:
        raise ValueError(
            f"Expected at most {limits.LEVELS} categories in the column {quote(column.name)}, got {len(spellings):,}. "
            f"Group them, or leave the column out with {option('features')}."
        )
    for first, *others in spellings.values():
        if others:
            notices.append(f"In {quote(column.name)}, read {listing(others)} as {quote(first)}.")
    if rare := [name for name, *others in spellings.values() if counts[name] == 1 and not others]:
        notices.append(f"In {quote(column.name)}, only one row has {listing(rare)}; check the spelling.")
    levels = sorted((names[0] for names in spellings.values()), key=key)
    if isinstance(column.dtype, pd.CategoricalDtype):
        order = [label(category) for category in column.cat.categories]
        return tuple(sorted(levels, key=order.index))
    if all(map(is_number, levels)):
        levels.sort(key=natural_order)
    return tuple(levels)


def by_value(names: Collection[str]) -> dict[float, list[str]]:
    """The labels that spell each number."""
    found: dict[float, list[str]] = {}
    for name in sorted(set(names)):
        if (value := value_of(name)) is not None:
            found.setdefault(value, []).append(name)
    return found


def notice_of_equals(name: str, known: Collection[str]) -> list[str]:
    """Where labels such as 1.1 and 1.10 are kept apart."""
    same = next((spellings for spellings in by_value(known).values() if len(spellings) > 1), None)
    return (
        [f"In {quote(name)}, {listing(same)} are different labels, though they are equal as numbers."] if same else []
    )


def as_known(column: pd.Series, known: Sequence[str], verbatim: bool, notices: list[str]) -> pd.Series:
    """A column of new rows, with each number spelled as the `known` label of its value.

    Where those labels were text (`verbatim`), that is done only if the whole column has lost its spelling, as it does
    in a spreadsheet, which turns 007 into 7.
    """
    names = labels(column)
    given = by_value(names)
    spelled = [name for spellings in given.values() for name in spellings]
    if verbatim and not all(is_plain_number(_bare(name)) for name in spelled):
        return column
    values = by_value(known)
    changes = {}
    for value, spellings in given.items():
        alike = values.get(value, [])
        for name in spellings:
            if len(alike) > 1 and (name not in alike or has_number_type(column)):
                advice = "Give the column as text, spelled as it was in training."
                refuse(column, names == name, f"a label that tells {listing(alike)} apart", advice)
            if alike and name not in alike:
                changes[name] = alike[0]
    if lost := [name for name in changes if verbatim and _bare(name) != _bare(changes[name])]:
        notices.append(f"In {quote(column.name)}, read {listing(lost, 3)} as {listing(map(changes.get, lost), 3)}.")
    if not changes:
        return column
    return pd.Series([changes.get(name, name) for name in names], column.index, object, column.name)


def _bare(name: str) -> str:
    """A number's text without what a program may add in writing it: a decimal comma, or ".0"."""
    return name.replace(",", ".").removesuffix(".0")


def find_level(name: str, levels: tuple[str, ...]) -> int | None:
    """The position of the category that the user means. Digits also match by value, so that 7 finds "07"."""
    found = [i for i, level in enumerate(levels) if key(level) == key(name)]
    if not found and (value := value_of(name)) is not None:
        found = [i for i, level in enumerate(levels) if value_of(level) == value]
    return found[0] if len(found) == 1 else None


def named_level(column: str, levels: tuple[str, ...], given: object, argument: str) -> str:
    """The category that the user gave for an argument."""
    if (position := find_level(label(given), levels)) is None:
        raise ValueError(
            f"Expected {option(argument)} to be a value of {quote(column)} ({listing(levels)}), got {quote(given)}."
        )
    return levels[position]


def codes(column: pd.Series, levels: tuple[str, ...]) -> np.ndarray:
    """Each cell's position among the levels as a float, NaN where it is missing. An unseen category is refused."""
    names = labels(column)
    known = {key(level): i for i, level in enumerate(levels)}
    positions = {}
    for name in dict.fromkeys(names):
        positions[name] = known.get(key(name)) if name else np.nan
        if positions[name] is None:
            expected = f"a category seen in training ({listing(levels)})"
            refuse(column, names == name, expected, "Correct the cell, or fit again on rows that include it.")
    return np.array(list(map(positions.__getitem__, names)), dtype=float)


def why_useless(column: pd.Series) -> str | None:
    """Why the column makes no sense as an input that nobody asked for, or None if it does."""
    missing = is_missing(column)
    present = column[~missing] if missing.any() else column
    numeric = has_number_type(column)
    distinct = present.unique() if numeric else set(map(key, set(labels(present))))
    if present.empty:
        return "it is empty"
    if 2 * len(present) < len(column):
        return "most of its values are missing"
    if len(distinct) == 1:
        return "it is constant"
    if is_padded(column):
        is_identifier = len(distinct) == len(present) or len(distinct) > min(max(20, len(present) / 2), limits.LEVELS)
    elif holds_numbers(column):
        is_named_so = _IDENTIFIER.fullmatch(str(column.name)) is not None
        is_identifier = is_named_so and len(distinct) == len(present) and all(label(x).isdigit() for x in distinct)
    elif all(_DATE.fullmatch(cell) for cell in distinct):
        return "it holds dates"
    elif all(map(_TIME.fullmatch, distinct)) and len(distinct) > len(present) / 2:
        return "it holds times, which must be written as numbers, such as minutes, to be used"
    else:
        is_identifier = len(distinct) == len(present) or len(distinct) > max(20, len(present) / 2)
    return "it looks like an identifier" if is_identifier else None


def has_number_type(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf" or pd.api.types.is_any_real_numeric_dtype(column.dtype)
