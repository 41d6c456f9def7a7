"""Excel workbooks and Parquet files, each read by an optional library."""

import contextlib
import datetime
import importlib
import io
import re
import zipfile
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import pandas as pd

from bayesapprox.core.wording import option
from bayesapprox.tables import limits
from bayesapprox.tables.names import listing, quote, tidy
from bayesapprox.tables.reading.layout import Row


def read_workbook(data: bytes, sheet: str | int | None, decimal: str | None) -> tuple[list[Row], list[str]]:
    """The rows of one sheet as text, and a notice if the workbook has others."""
    openpyxl = _extra("openpyxl", "excel")
    with _readable("an Excel workbook (.xlsx)"), zipfile.ZipFile(io.BytesIO(data)) as archive:
        size = sum(member.file_size for member in archive.infolist())
    limits.check_bytes(size, unpacked=True)
    with _readable("an Excel workbook (.xlsx)"):
        sheets = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets
    titles = [page.title for page in sheets]
    if sheet is not None:
        return _sheet_rows(sheets[_sheet_position(sheet, titles)], decimal), []
    # A workbook's other sheets are mostly notes and summaries, so the fullest one is the table.
    visible = ((page.title, _sheet_rows(page, decimal)) for page in sheets if page.sheet_state == "visible")
    title, rows = max(visible, key=lambda page: sum(len(row.cells) for row in page[1]), default=("", []))
    notice = f"Read the sheet {quote(title)}, the largest of {listing(titles)}; {option('sheet')} chooses another."
    return rows, [notice] if len(sheets) > 1 else []


def read_parquet(data: bytes) -> pd.DataFrame:
    """The table with its stored types, and its rows numbered from 1. A named index becomes a column."""
    parquet = _extra("pyarrow.parquet", "parquet")
    with _readable("a Parquet file"):
        file = parquet.ParquetFile(io.BytesIO(data))
        meta = file.metadata
        size = sum(meta.row_group(i).total_byte_size for i in range(meta.num_row_groups))
    limits.check_shape(meta.num_rows, meta.num_columns)
    limits.check_bytes(size, unpacked=True)
    with _readable("a Parquet file"):
        frame = file.read().to_pandas()
    if frame.empty:
        raise ValueError("Expected rows of data, but the Parquet file is empty.")
    if named := [name for name in frame.index.names if name is not None and name not in frame]:
        frame = frame.reset_index(named)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def _extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ValueError(
            f'Reading this file needs the {extra} extra. In a clone of bayesapprox, run: pip install ".[{extra}]"'
        ) from None


@contextlib.contextmanager
def _readable(kind: str) -> Iterator[None]:
    # On a damaged file these libraries raise whatever their inner parsers do.
    try:
        yield
    except Exception as error:
        raise ValueError(
            f"Expected {kind}, but it is damaged or of another kind ({quote(str(error))}). Save it again, or as CSV."
        ) from error


def _sheet_position(sheet: str | int, titles: list[str]) -> int:
    for spellings in ([title.casefold() for title in titles], [str(i + 1) for i in range(len(titles))]):
        if str(sheet).casefold() in spellings:
            return spellings.index(str(sheet).casefold())
    raise ValueError(
        f"Expected {option('sheet')} to be one of {listing(titles, 30)} or a position from 1, got {quote(sheet)}."
    )


def _sheet_values(sheet: Any) -> Iterator[tuple[object, ...]]:
    with _readable("an Excel workbook (.xlsx)"):
        sheet.reset_dimensions()  # Some writers record a wrong size, which would cut the table short.
        yield from sheet.iter_rows(values_only=True)


def _sheet_rows(sheet: Any, decimal: str | None) -> list[Row]:
    rows, width = [], 0
    for number, values in enumerate(_sheet_values(sheet), 1):
        cells = [_cell_text(value, decimal or ".") for value in values]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append(Row(number, cells))
            width = max(width, len(cells))
            limits.check_shape(len(rows) - 1, width)
    margin = min((next(i for i, cell in enumerate(row.cells) if cell) for row in rows), default=0)
    return [Row(row.number, [row.at(i) for i in range(margin, width)]) for row in rows]


def _cell_text(value: object, decimal: str) -> str:
    if isinstance(value, float):
        # A fourth decimal keeps 1.234 from ever being taken for a thousand and more.
        return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(value)).replace(".", decimal)
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return "" if value is None else tidy(str(value))
