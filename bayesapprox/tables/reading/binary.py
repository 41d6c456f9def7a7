"""Excel workbooks and Parquet files, each read by an optional library."""

import contextlib
import datetime
import importlib
import io
import re
import zipfile
from collections.abc import Iterator
from functools import partial
from types import ModuleType
from typing import Any

import pandas as pd
from pandas.api.types import infer_dtype

from bayesapprox.core.wording import option
from bayesapprox.tables import limits
from bayesapprox.tables.names import listing, quote, rows_phrase, tidy
from bayesapprox.tables.reading.cells import EXACT, Stored
from bayesapprox.tables.reading.layout import Row

#: Stands in a cell whose formula no spreadsheet program has worked out.
UNCOMPUTED = "uncomputed formula"
_WORKBOOK = "an Excel workbook (.xlsx)"
# In its fast mode openpyxl reports neither of these, so they are looked up in the sheet's XML.
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell [^>]*?ref="([A-Z]+\d+:[A-Z]+\d+)"')
_FORMULA = re.compile(
    rb'<(?:\w+:)?c (?![^>]*t="str")[^>]*?r="([A-Z]+\d+)"[^>]*>\s*<(?:\w+:)?f\b(?:[^>]*/>|[^<]*<[^>]*>)'
    rb"\s*(?:<(?:\w+:)?v>([^<]*))?"
)


def read_workbook(data: bytes, sheet: str | int | None, decimal: str | None) -> tuple[list[Row], list[str]]:
    """The rows of one sheet as text, and notices of the workbook's other sheets and of merged cells."""
    openpyxl = _extra("openpyxl", "excel")
    with _readable(_WORKBOOK):
        archive = zipfile.ZipFile(io.BytesIO(data))
    limits.check_bytes(sum(member.file_size for member in archive.infolist()), unpacked=True)
    with _readable(_WORKBOOK):
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        # A program that cannot calculate saves no result, or saves 0 and asks Excel to calculate on opening.
        asks = "xl/workbook.xml" in archive.namelist() and b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
    read = partial(_sheet_rows, decimal=decimal or ".", placeholders=(b"", b"0") if asks else (b"",))
    if sheet is not None:
        return read(_chosen_sheet(book, sheet))
    # A workbook's other sheets are mostly notes and summaries, so the fullest one is the table.
    visible = ((page.title, *read(page)) for page in book.worksheets if page.sheet_state == "visible")
    title, rows, notices = max(visible, key=lambda page: sum(len(row.cells) for row in page[1]), default=("", [], []))
    titles = [page.title for page in book.worksheets]
    notice = f"Read the sheet {quote(title)}, the largest of {listing(titles)}; {option('sheet')} chooses another."
    return rows, [notice] * (len(titles) > 1) + notices


def refuse_uncomputed(cells: pd.DataFrame) -> None:
    for name in cells:
        if len(rows := cells.index[cells[name] == UNCOMPUTED]):
            raise ValueError(
                f"The column {quote(name)} holds formulas that were never calculated, in {rows_phrase(rows)}. Open "
                "the workbook in Excel or LibreOffice, recalculate it, and save it."
            )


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
        frame = file.read().to_pandas(integer_object_nulls=True)
    if frame.empty:
        raise ValueError("Expected rows of data, but the Parquet file is empty.")
    for name, column in frame.items():  # whole numbers with gaps become floats, unless that would round them
        if column.dtype == object and infer_dtype(column) == "integer" and column.dropna().abs().max() < EXACT:
            frame[name] = column.astype(float)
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


def _chosen_sheet(book: Any, sheet: str | int) -> Any:
    """Positions count every tab, as Excel does, charts included."""
    titles = book.sheetnames
    known = {str(i + 1): title for i, title in enumerate(titles)} | {title.casefold(): title for title in titles}
    if (title := known.get(str(sheet).casefold())) is None:
        raise ValueError(
            f"Expected {option('sheet')} to be one of {listing(titles, 30)} or a position from 1, got {quote(sheet)}."
        )
    if book[title] not in book.worksheets:
        others = listing(page.title for page in book.worksheets)
        raise ValueError(
            f"The sheet {quote(title)} is a chart, with no cells. Set {option('sheet')} to one of {others}."
        )
    return book[title]


def _sheet_values(sheet: Any) -> Iterator[tuple[object, ...]]:
    with _readable(_WORKBOOK):
        sheet.reset_dimensions()  # Some writers record a wrong size, which would cut the table short.
        for row in sheet.iter_rows():
            yield tuple(map(_as_shown, row))


def _as_shown(cell: Any) -> object:
    """The cell's value, with the zeros that a format such as 0000 pads it with."""
    if type(cell.value) is int and re.fullmatch(r"00+", cell.number_format or ""):
        return str(cell.value).zfill(len(cell.number_format))
    return cell.value


def _sheet_rows(sheet: Any, decimal: str, placeholders: tuple[bytes, ...]) -> tuple[list[Row], list[str]]:
    from openpyxl.utils import coordinate_to_tuple

    with _readable(_WORKBOOK), sheet._get_source() as source:
        xml = source.read()
        formulas = [coordinate_to_tuple(at.decode()) for at, saved in _FORMULA.findall(xml) if saved in placeholders]
        merged = {at.decode(): [*map(coordinate_to_tuple, at.decode().split(":"))] for at in _MERGED.findall(xml)}
    rows = {}
    width = 0
    uncomputed = set(formulas)
    for number, values in enumerate(_sheet_values(sheet), 1):
        cells = [UNCOMPUTED if (number, i) in uncomputed else _cell_text(x, decimal) for i, x in enumerate(values, 1)]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows[number] = Row(number, cells)
            width = max(width, len(cells))
            limits.check_shape(len(rows) - 1, width)
    notices = _fill_merged(rows, merged)
    margin = min((next(i for i, cell in enumerate(row.cells) if cell) for row in rows.values()), default=0)
    return [Row(row.number, [row.at(i) for i in range(margin, width)]) for row in rows.values()], notices


def _fill_merged(rows: dict[int, Row], merged: dict[str, list[tuple[int, int]]]) -> list[str]:
    """Repeat each merged cell's value down its rows. One with nothing beside it is a title or a note."""
    inside = []
    last = max(rows, default=0)
    for name, ((top, left), (bottom, _)) in merged.items():
        if top in rows and sum(map(bool, rows[top].cells)) > 1 and (value := rows[top].at(left - 1)):
            inside.append(name)
            for row in filter(None, map(rows.get, range(top + 1, min(bottom, last) + 1))):
                row.cells.extend([""] * (left - len(row.cells)))
                row.cells[left - 1] = value
    said = f"The cells {listing(inside, 4)} are merged. A merged value counts in each of its rows, but in one column."
    return [said] if inside else []


def _cell_text(value: object, decimal: str) -> str:
    if isinstance(value, float):
        # A fourth decimal keeps 1.234 from ever being taken for a thousand and more.
        text = Stored(re.sub(r"(\.\d{3})$", r"\g<1>0", repr(value)).replace(".", decimal))
        text.label = repr(value).removesuffix(".0")
        return text
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return "" if value is None else tidy(str(value))
