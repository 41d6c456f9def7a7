"""Reading a table as people save it: CSV, TSV, Excel or Parquet."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from bayesapprox.core.wording import option
from bayesapprox.tables import limits
from bayesapprox.tables.names import matches, quote
from bayesapprox.tables.reading import binary, delimited
from bayesapprox.tables.reading.cells import parse_columns
from bayesapprox.tables.reading.layout import find_table

__all__ = ["Table", "read_table"]

_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an old (.xls) or password-protected workbook. Save it as .xlsx or CSV",
    b"\x1f\x8b": "a gzip archive. Unpack it first",
    b"%PDF": "a PDF document. Export the table as CSV",
}


class Table(NamedTuple):
    """A table whose index holds the rows' numbers in the file, and sentences on what the reader skipped or assumed."""

    frame: pd.DataFrame
    notices: tuple[str, ...]


def read_table(
    path: str | os.PathLike[str],
    *,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header_row: int | None = None,
    sheet: str | int | None = None,
    text_columns: Iterable[str] = (),
) -> Table:
    """Read a CSV, TSV, Excel or Parquet file, whose kind is told from its contents.

    A column that holds only numbers and missing values becomes floats; any other stays text, as do whole numbers that
    a float would round. Whatever is not given is detected, and an ambiguous or broken file raises ValueError.

    Args:
        path: The file.
        separator: The character between cells, or "tab" or "space".
        decimal: The decimal mark, "." or ",".
        encoding: The name of the text encoding, such as "cp1251".
        header_row: The row of column names, counted from 1 as an editor or a spreadsheet shows it.
        sheet: A workbook's sheet, by name or by position from 1. By default the one with the most cells.
        text_columns: Columns to keep as text even if they hold only digits, such as `Encoding.text_columns`.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"Expected {option('decimal')} to be '.' or ',', got {quote(decimal)}.")
    data = _read_bytes(Path(path))
    if data.startswith(b"PAR1") and b"\0" in data:
        return Table(binary.read_parquet(data), ())
    if workbook := data.startswith(b"PK\x03\x04"):
        rows, notices = binary.read_workbook(data, sheet, decimal)
        separator = None
    else:
        text, notices = delimited.decode(data, encoding)
        rows, separator = delimited.split(text, separator)
    try:
        cells, layout_notices = find_table(rows, header_row)
    except ValueError as error:  # the cause may be the sheet that was chosen, or merged cells
        raise ValueError(" ".join([str(error), *notices])) from None
    if workbook:
        binary.refuse_uncomputed(cells)
    frame, cell_notices = parse_columns(
        cells,
        decimal=decimal,
        point_is_usual=separator != ";",
        text_columns={column for name in text_columns for column in matches(name, cells.columns)},
    )
    return Table(frame, (*notices, *layout_notices, *cell_notices))


def _read_bytes(path: Path) -> bytes:
    try:
        limits.check_bytes(path.stat().st_size)
        with path.open("rb") as file:
            data = file.read(limits.FILE_BYTES + 1)  # A pipe has no size to check beforehand.
    except OSError as error:
        raise ValueError(f"Cannot read {str(path)!r}: {error.strerror}. Check the path.") from None
    limits.check_bytes(len(data))
    for signature, description in _UNREADABLE.items():
        if data.startswith(signature):
            raise ValueError(f"Expected a CSV, TSV, Excel or Parquet file, got {description}.")
    return data
