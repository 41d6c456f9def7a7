"""What the text in a table's cells means: a number, in either decimal convention, a missing value or a word."""

import re
import unicodedata
from collections.abc import Collection

import numpy as np
import pandas as pd

from bayesapprox.core.wording import option
from bayesapprox.tables.names import listing, quote

MISSING = frozenset({"", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "\\N"})
# Among labels these may be real values ("None", the element "Na"); among numbers they cannot be.
_MISSING_NUMBER = {text.lower() for text in MISSING} | {"none", "missing", "n.a.", "-", "--", "–", "—", "?", "."}
#: Above this, a float cannot tell neighbouring whole numbers apart.
EXACT = 2**53
_PLAIN = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_PLAIN_LINES = {mark: re.compile(rf"(?:(?:-?\d++(?:[{mark}]\d++)?(?:[eE][-+]?\d++)?|NA)?\n)*+", re.A) for mark in ".,"}
_WRITTEN_BY_A_PROGRAM = re.compile(r"-?(0|[1-9]\d*)(\.(0|\d*[1-9])|(\.\d+)?[eE][-+]\d+)?|-?[iI]nf", re.A)
_CURRENCY = "$€£¥"
_QUANTITY = re.compile(r"([-+−]?\d[\d.,]*) ?((?:[^\W\d]|°)[^\d\s]{0,11})")


class Stored(str):
    """A workbook's number as text that can be read in one way only. `label` is how it is written as a name."""

    label: str


def _grammar(decimal: str, thousands: str) -> re.Pattern[str]:
    mark = re.escape(decimal)
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?P<gap>[{thousands} '’])\d{{3}}(?:(?P=gap)\d{{3}})*)"
    return re.compile(rf"[+-]?(?:(?:{whole}(?:{mark}\d*)?|{mark}\d+)(?:e[+-]?\d+)?|inf|infinity)", re.I | re.A)


_NUMBER = {".": _grammar(".", ","), ",": _grammar(",", ".")}


def to_number(text: str, decimal: str = ".") -> float | None:
    """The number that `text` spells with this decimal mark, or None. "12%" is 0.12, as in a spreadsheet."""
    if decimal == "." and _PLAIN.fullmatch(text):
        return float(text)
    if not text.isascii():
        # Only width is folded: full compatibility folding would turn 10² into 102.
        text = "".join(unicodedata.normalize("NFKC", c) if "！" <= c <= "～" else c for c in text).replace("−", "-")
    bare = text.removesuffix("%").strip(_CURRENCY + " ")
    if len(bare) > 1 and bare[0] == "-" and bare[1] in _CURRENCY:
        bare = "-" + bare[2:]
    match = _NUMBER[decimal].fullmatch(bare)
    if match is None:
        return None
    value = float((bare.replace(match["gap"], "") if match["gap"] else bare).replace(",", "."))
    return value / 100 if text.endswith("%") else value


def is_number(text: str) -> bool:
    """Whether the text is a number under either decimal mark."""
    return to_number(text, ".") is not None or to_number(text, ",") is not None


def is_gap(text: str) -> bool:
    """Whether the text, in a column of numbers, stands for a missing value."""
    return text.lower() in _MISSING_NUMBER


def is_word(text: str) -> bool:
    """Whether the text is neither a number nor a missing one."""
    return not is_gap(text) and not is_number(text)


def are_padded(distinct: Collection[str]) -> bool:
    """Whether these cells are codes of digits that are padded with zeros, and not numbers with a stray "07"."""
    cells = [cell for cell in distinct if not is_gap(cell)]
    padded = [cell for cell in cells if cell.startswith("0") and cell != "0"]
    if not padded or not all(map(str.isdecimal, cells)):
        return False
    return min(map(len, cells)) == min(map(len, padded)) or 2 * len(padded) >= len(cells)


def is_respelled(distinct: Collection[str]) -> bool:
    """Whether these cells would lose something as numbers, as "1.10" would, or "1" beside "1.0"."""
    cells = [cell for cell in distinct if cell not in MISSING]
    if not all(_WRITTEN_BY_A_PROGRAM.fullmatch(cell) for cell in cells):
        return True
    return len({float(cell) for cell in cells}) < len(set(cells))


def as_labels(cells: Collection[str]) -> list[str]:
    return [cell.label if isinstance(cell, Stored) else cell for cell in cells]


def split_unit(text: str) -> tuple[str, str] | None:
    """The number and the unit in a cell such as "39.1 mm", or None."""
    match = _QUANTITY.fullmatch(text)
    if match is None or not is_number(match[1]) or (" " not in text and match[2][0].isupper()):
        return None  # "4WD" is a name.
    return match[1], match[2]


def parse_columns(
    cells: pd.DataFrame, *, decimal: str | None, point_is_usual: bool, text_columns: Collection[str]
) -> tuple[pd.DataFrame, list[str]]:
    """Turn each column that holds only numbers, and not padded codes, into floats. Return the table with notices.

    A column such as "1,234" reads two ways. `decimal` settles it, or else the table's other columns; failing both,
    "1.234" has a decimal point if `point_is_usual`, and anything else is refused.
    """
    cells = cells.copy()
    notices = []
    for name in cells:
        if name not in text_columns and (unit := _shared_unit(cells[name])):
            cells[name] = [cell if is_gap(cell) else cell.removesuffix(unit).rstrip() for cell in cells[name]]
            notices.append(f"Read {quote(name)} as numbers, without the unit {quote(unit)} that follows each.")
    readings = {name: {} if name in text_columns else _readings(cells[name], decimal) for name in cells}
    marks_seen = {mark for found in readings.values() if len(found) == 1 for mark in found}
    columns = {}
    with_commas = []
    with_percent = []
    for name, found in readings.items():
        text = cells[name]
        if not found or _would_round(text, found) or _has_padding(text):
            columns[name] = pd.Series(as_labels(text.tolist()), text.index, object).mask(text.isin(MISSING))
            continue
        mark = next(iter(found)) if len(found) == 1 else _settle(text, found, marks_seen, point_is_usual)
        columns[name] = pd.Series(found[mark], index=text.index)
        joined = "".join(text.tolist())
        if mark == "," and "," in joined:
            with_commas.append(name)
        if "%" in joined:
            with_percent.append(name)
    if with_commas and not decimal:
        notices.append(f"Read decimal commas in {listing(with_commas)}.")
    if with_percent:
        notices.append(f"Read the percentages in {listing(with_percent)} as fractions: 12% is 0.12.")
    return pd.DataFrame(columns, index=cells.index), notices


def _would_round(text: pd.Series, found: dict[str, np.ndarray]) -> bool:
    """Whether the column holds whole numbers too long for a float, as identifiers often are."""
    large = any((np.abs(values) >= EXACT).any() for values in found.values())
    return large and all(cell.removeprefix("-").isdecimal() or cell in MISSING for cell in text)


def _has_padding(text: pd.Series) -> bool:
    # One search spares most columns a look at each cell.
    cells = text.tolist()
    return re.search(r"\n0\d", "\n" + "\n".join(cells)) is not None and are_padded(set(cells))


def _shared_unit(text: pd.Series) -> str | None:
    units = set()
    for cell in text:
        if not is_gap(cell):
            if (quantity := split_unit(cell)) is None:
                return None
            units.add(quantity[1])
    return units.pop() if len(units) == 1 else None


def _readings(text: pd.Series, decimal: str | None) -> dict[str, np.ndarray]:
    """For each decimal mark under which the whole column is numbers, its values. Empty for text."""
    cells = text.tolist()
    if all(map(is_gap, cells)) and not text.isin(MISSING).all():
        return {}
    found = {mark: values for mark in decimal or ".," if (values := _read(cells, mark)) is not None}
    if not found and all(is_gap(cell) or is_number(cell) for cell in cells):
        distinct = [cell for cell in dict.fromkeys(cells) if not is_gap(cell)]
        mark = decimal or max(".,", key=lambda mark: sum(to_number(cell, mark) is not None for cell in distinct))
        odd = next(cell for cell in distinct if to_number(cell, mark) is None)
        raise ValueError(
            f"{_place(text, odd)}: expected a number with the decimal mark {mark!r}, got {quote(odd)}. "
            f"Write the whole column one way, or change {option('decimal')}."
        )
    return found


def _read(cells: list[str], mark: str) -> np.ndarray | None:
    """The cells as numbers, with NaN for a gap, or None if one is neither."""
    # Most columns are plain throughout, which one pass of a regular expression shows.
    if _PLAIN_LINES[mark].fullmatch(lines := "\n".join(cells) + "\n"):
        return np.array(
            [cell if cell and cell != "NA" else "nan" for cell in lines.replace(",", ".").split("\n")[:-1]], float
        )
    values = []
    for cell in cells:
        if (value := np.nan if is_gap(cell) else to_number(cell, mark)) is None:
            return None
        values.append(value)
    return np.array(values)


def _settle(text: pd.Series, found: dict[str, np.ndarray], marks_seen: set[str], point_is_usual: bool) -> str:
    differing = np.flatnonzero((found["."] != found[","]) & ~np.isnan(found["."]))
    if not len(differing):
        return "."
    unclear = text.iloc[differing[0]]
    if len(marks_seen) == 1:
        return next(iter(marks_seen))
    if point_is_usual and not any("," in cell for cell in text):
        return "."
    point, comma = (np.format_float_positional(found[mark][differing[0]], trim="-") for mark in ".,")
    raise ValueError(
        f"{_place(text, unclear)}: {quote(unclear)} can be read in two ways, and nothing else in the file settles it. "
        f"Pass {option('decimal', '.')} for {point}, or {option('decimal', ',')} for {comma}."
    )


def _place(text: pd.Series, cell: str) -> str:
    return f"Row {text.index[text == cell][0]}, column {quote(text.name)}"
