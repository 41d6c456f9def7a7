"""Finding the table among a sheet's rows: its header, and the titles, comments and totals around it."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesapprox.core.wording import option
from bayesapprox.tables import limits
from bayesapprox.tables.names import key, listing, quote, rows_phrase
from bayesapprox.tables.reading.cells import is_gap, is_number, is_word

_SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average"}
_BRACKETED = re.compile(r"[(\[].*[)\]]")
_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?")


class Row(NamedTuple):
    """A row that is not empty, with the number that an editor or a spreadsheet shows beside it."""

    number: int
    cells: list[str]

    def at(self, column: int) -> str:
        """The cell in this column; empty beyond the row's end."""
        return self.cells[column] if column < len(self.cells) else ""


class _Pattern(NamedTuple):
    """What the rows of data look like: the columns that are usually filled, and those that usually hold numbers."""

    filled: list[int]
    numeric: list[int]

    @classmethod
    def of(cls, rows: list[Row]) -> "_Pattern":
        sample = [row for row in rows[:200] if not row.cells[0].startswith("#")] or rows[:200]
        width = Counter(len(row.cells) for row in reversed(sample)).most_common(1)[0][0]
        width = max(width, len(sample[-1].cells)) if len(sample) < 10 else width
        sample = [row for row in sample if len(row.cells) == width]
        sample = sample[len(sample) // 2 :]
        columns = [[row.cells[column] for row in sample] for column in range(width)]
        return cls(
            [i for i, cells in enumerate(columns) if 2 * sum(map(bool, cells)) >= len(cells)],
            [i for i, cells in enumerate(columns) if sum(map(is_number, cells)) >= max(1, sum(map(is_word, cells)))],
        )

    def is_full(self, row: Row) -> bool:
        # A saved index leaves the first name empty.
        return all(row.at(column) for column in self.filled if column > 0 or len(self.filled) == 1)

    def is_data(self, row: Row) -> bool:
        return any(is_number(row.at(column)) for column in self.numeric) and len(row.cells) > self.filled[-1]

    def has_words_for_numbers(self, row: Row) -> bool:
        cells = [row.at(column) for column in self.numeric]
        return any(map(is_word, cells)) and not any(map(is_number, cells))


def find_table(rows: list[Row], header_row: int | None) -> tuple[pd.DataFrame, list[str]]:
    """The table's cells as text, indexed by row number, and notices of what was passed over."""
    if not rows:
        raise ValueError("Expected a row of column names and rows of data, but the file is empty.")
    limits.check_shape(1, max(len(row.cells) for row in rows[:200]))
    pattern = _Pattern.of(rows)
    start = _find_header(rows, pattern) if header_row is None else _position(rows, header_row)
    header = rows[start]
    notices = []
    if start:
        notices.append(
            f"Took the names from row {header.number} and skipped the text above; {option('header_row')} changes that."
        )
    body = _without_asides(header, rows[start + 1 :], pattern, notices)
    if not body:
        raise ValueError(
            f"Expected rows of data under the column names in row {header.number} ({listing(header.cells)}), "
            "but the table is empty."
        )
    names = _names(header, body)
    limits.check_shape(len(body), len(names))
    _check_widths(body, names, notices)
    width = len(names)
    cells = pd.DataFrame(
        [row.cells if len(row.cells) == width else [row.at(i) for i in range(width)] for row in body],
        index=pd.Index(np.array([row.number for row in body]), name="row"),
        dtype=object,
    )
    return _named_columns(cells, names, notices), notices


def _position(rows: list[Row], number: int) -> int:
    for position, row in enumerate(rows):
        if row.number == number:
            return position
    raise ValueError(f"Expected column names in row {number!r}, but it is empty. {option('header_row')} counts from 1.")


def _find_header(rows: list[Row], pattern: _Pattern) -> int:
    plain = [i for i, row in enumerate(rows[:200]) if not row.cells[0].startswith(("#", "```"))]
    data = [i for i in plain if pattern.filled and pattern.is_data(rows[i])]
    if not data:
        return next((i for i in plain if pattern.is_full(rows[i])), 0)
    # Details of an export ("Rows,235") can pass for data, but not for three rows of it.
    end = data[min(2, len(data) - 1)]
    candidates = [i for i in plain if i < end and pattern.is_full(rows[i]) and pattern.has_words_for_numbers(rows[i])]
    if not candidates:
        return _irregular_header(rows, data[0], pattern)
    after_empty_row = [i for i in candidates if i and rows[i].number > rows[i - 1].number + 1]
    first = after_empty_row[-1] if after_empty_row else candidates[0]
    rivals = [
        i
        for i in candidates
        if i > first and not any(first < j < i for j in data) and not _is_bracketed(rows[i], pattern)
        if rows[i].cells != rows[first].cells
    ]
    if rivals:
        upper = rows[first]
        lower = rows[rivals[-1]]
        raise ValueError(
            f"Row {upper.number} ({listing(upper.cells, 4)}) and row {lower.number} ({listing(lower.cells, 4)}) both "
            f"hold words above columns of numbers. Say which has the column names: "
            f"{option('header_row', upper.number)} or {option('header_row', lower.number)}."
        )
    return first


def _irregular_header(rows: list[Row], first_data: int, pattern: _Pattern) -> int:
    """A header with a number among its names, with a name missing, or written as a comment."""
    row = rows[first_data]
    words = [column for column in pattern.numeric if is_word(row.at(column))]
    if first_data and not (words and pattern.is_full(row) and not pattern.is_full(rows[first_data - 1])):
        return first_data - 1
    if words:
        return first_data
    raise ValueError(
        f"Expected column names above the data, but row {row.number} already holds numbers ({listing(row.cells, 4)}). "
        f"Add a row of names, or pass {option('header_row', row.number)} if these are the names."
    )


def _is_bracketed(row: Row, pattern: _Pattern) -> bool:
    return all(is_gap(row.at(column)) or _BRACKETED.fullmatch(row.at(column)) for column in pattern.numeric)


def _without_asides(header: Row, body: list[Row], pattern: _Pattern, notices: list[str]) -> list[Row]:
    """The rows under the header, less comments, repeated headers, a row of units, footnotes and a total."""
    width = len(header.cells)

    def skip(what: str, rows: list[Row]) -> list[Row]:
        numbers = {row.number for row in rows}
        if numbers:
            notices.append(f"Skipped {rows_phrase(sorted(numbers))}: {what}.")
        return [row for row in body if row.number not in numbers] if numbers else body

    def is_lone(row: Row) -> bool:
        return width > 1 and not any(row.cells[1:]) and is_word(row.cells[0])

    def is_comment(row: Row) -> bool:
        first = row.cells[0]
        return first.startswith(("# ", "```")) or (first.startswith("#") and (len(row.cells) != width or is_lone(row)))

    body = skip("a comment", [row for row in body if is_comment(row)])
    if pattern.numeric:
        body = skip("the column names again", [row for row in body if row.cells == header.cells])
    if len(body) > 1 and pattern.has_words_for_numbers(body[0]):
        several = sum(is_word(body[0].at(column)) for column in pattern.numeric) > 1
        body = skip(
            f"units ({listing(body[0].cells, 4)})", body[:1] if several or _is_bracketed(body[0], pattern) else []
        )
    end = len(body)
    while end > 1 and is_lone(body[end - 1]):
        end -= 1
    if end < len(body) and (body[end].number > body[end - 1].number + 1 or len(body[end].cells) == 1):
        body = skip("a note under the table", body[end:])
    if len(body) > 2 and key(label := body[-1].cells[0]).rstrip(":") in _SUMMARIES:
        is_category = any(row.cells[0] == label for row in body[:-1])
        body = skip(f"a summary ({quote(label)})", [] if is_category else body[-1:])
    return body


def _names(header: Row, body: list[Row]) -> list[str]:
    names = list(header.cells)
    # NumPy writes its header as a comment; "# of eggs" is a name.
    if re.match(r"# (?!of )", names[0]):
        names[0] = names[0][2:]
    elif names[0] == "#" and all(len(row.cells) == len(names) - 1 for row in body):
        del names[0]
    # R writes row names with no cell above them.
    if len(body) > 1 and all(len(row.cells) == len(names) + 1 for row in body) and any(row.cells[-1] for row in body):
        first = [row.cells[0] for row in body]
        counts = first == [str(i + 1) for i in range(len(body))]
        if counts or (len(set(first)) == len(first) and all(map(is_word, first))):
            names.insert(0, "")
    return names


def _check_widths(body: list[Row], names: list[str], notices: list[str]) -> None:
    body = [row for row in body if len(row.cells) != len(names)]
    for row in body:
        if any(row.cells[len(names) :]):
            raise ValueError(
                f"Row {row.number} has {len(row.cells)} cells ({listing(row.cells, 4)}), but there are names for "
                f"{len(names)} ({listing(names, 4)}). Put quotes around cells that hold the separator, or pass "
                f"{option('separator')} or {option('header_row')}."
            )
    if short := [row.number for row in body if any(names[len(row.cells) :])]:
        notices.append(f"There are fewer cells than column names in {rows_phrase(short)}; the last count as missing.")


def _named_columns(cells: pd.DataFrame, names: list[str], notices: list[str]) -> pd.DataFrame:
    named = {i: name for i, name in enumerate(names) if not _UNNAMED.fullmatch(name)}
    for i in range(len(names)):
        if i not in named and any(cells[i]):
            notices.append(f"Left out column {i + 1}, which has no name{' and is taken for a row index' * (i == 0)}.")
    if not named:
        raise ValueError(f"Expected column names, but the header has none. Name their row with {option('header_row')}.")
    if repeated := [name for name, count in Counter(named.values()).items() if count > 1]:
        raise ValueError(
            f"Expected each column to have its own name, but {listing(repeated)} is used more than once. "
            f"Rename the columns, or pass {option('header_row')} if the names are in another row."
        )
    return cells[list(named)].rename(columns=named)
