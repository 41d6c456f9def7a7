"""Reading a table as people save it: CSV, TSV, Excel or Parquet."""

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, TypeAlias

import pandas as pd

from bayesapprox.core.wording import option
from bayesapprox.tables import limits
from bayesapprox.tables.names import matches, quote, tidy
from bayesapprox.tables.reading import binary, delimited
from bayesapprox.tables.reading.cells import EXACT, MISSING, as_labels, is_gap, is_number, is_respelled, parse_columns
from bayesapprox.tables.reading.layout import find_table

_UNREADABLE: dict[bytes | tuple[bytes, ...], str] = {
    b"\xd0\xcf\x11\xe0": "an old (.xls) or password-protected workbook. Save it as .xlsx or CSV",
    b"\x1f\x8b": "a gzip archive. Unpack it first",
    b"SQLite format 3\0": "a GeoPackage or another SQLite database. Export its table as CSV",
    b"\0\0\x27\x0a": "a shapefile. Export its attribute table as CSV",
    (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"): "a TIFF image or raster. Export its values at your sites as CSV",
    (b"\x89HDF", b"CDF\x01", b"CDF\x02"): "a netCDF or HDF5 file, such as a saved fit. Give the table of data",
    (b"$FL2", b"$FL3"): "an SPSS file. Export it as CSV",
    b"<stata_dta>": "a Stata file. Export it as CSV",
    b"%PDF": "a PDF document. Export the table as CSV",
}


class Table(NamedTuple):
    """A table whose index holds the rows' numbers in the file, and sentences on what the reader skipped or assumed."""

    frame: pd.DataFrame
    notices: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Sheet:
    """A table's cells as text, before any is taken for a number. A DataFrame's or Parquet's are `typed` already."""

    cells: pd.DataFrame
    notices: tuple[str, ...] = ()
    typed: bool = False
    decimal: str | None = None
    semicolons: bool = False

    @property
    def names(self) -> list[str]:
        return [tidy(str(name)) for name in self.cells.columns]

    def table(self, text_columns: Iterable[str] = ()) -> Table:
        """With floats in each column that holds only numbers and missing values.

        The `text_columns` stay text. So do codes padded with zeros, and whole numbers that a float would round.
        """
        if self.typed:
            return Table(self.cells, self.notices)
        frame, notices = parse_columns(
            self.cells, decimal=self.decimal, point_is_usual=not self.semicolons, text_columns=self._found(text_columns)
        )
        return Table(frame, (*self.notices, *notices))

    def respelled(self, besides: Iterable[str]) -> list[str]:
        """The columns, other than these, whose cells would not come back the same from being read as numbers."""
        used = self._found(besides)
        others = [] if self.typed else [name for name in self.cells if name not in used]
        return [name for name in others if is_respelled(set(self._with_points(name)))]

    def with_plain_numbers(self, names: Iterable[str]) -> "Sheet":
        """The sheet without what a program did to the labels in these columns: decimal commas, ".0" after each, or
        a mark such as "?" for a gap among numbers."""
        if self.typed:
            return self
        cells = self.cells.copy()
        for name in self._found(names):
            labels = self._with_points(name)
            if (others := [label for label in set(labels) if not is_gap(label)]) and all(map(is_number, others)):
                labels = ["" if is_gap(label) else label for label in labels]
            if all(re.fullmatch(r"-?(0|[1-9]\d*)\.0", label) for label in set(labels) - MISSING):
                labels = [label.removesuffix(".0") for label in labels]
            cells[name] = pd.Series(labels, cells.index, object)
        return replace(self, cells=cells)

    def passed_on(self, frame: pd.DataFrame, used: Iterable[str]) -> pd.DataFrame:
        """The columns of `table`'s frame that were not `used`, as text wherever numbers would spell them otherwise."""
        others = frame.drop(columns=list(self._found(used)), errors="ignore")
        for name in others.columns.intersection(self.respelled(besides=used)):
            written = pd.Series(as_labels(self.cells[name].tolist()), self.cells.index, object)
            others[name] = written.mask(written == "")
        return with_whole_numbers(others)

    def _with_points(self, name: str) -> list[str]:
        """The column's cells, with points if they are numbers that a program wrote with decimal commas."""
        labels = as_labels(self.cells[name].tolist())
        has_commas = self.decimal == "," or (self.semicolons and self.decimal is None)
        if not has_commas or any("." in label for label in labels):
            return labels
        pointed = [label.replace(",", ".") for label in labels]
        return labels if is_respelled(set(pointed)) else pointed

    def _found(self, names: Iterable[str]) -> set[str]:
        return {column for name in names for column in matches(str(name), self.names)}


Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Sheet


def with_whole_numbers(frame: pd.DataFrame) -> pd.DataFrame:
    """With integers in each column of floats that are all whole, so that 2007 is not written 2007.0."""
    floats = frame.select_dtypes("float").items()
    whole = [name for name, column in floats if (column.dropna() % 1 == 0).all() and column.abs().max() < EXACT]
    return frame.astype(dict.fromkeys(whole, "Int64"))


def beside(given: pd.DataFrame, taken: Collection[str]) -> pd.DataFrame:
    """The user's columns, under names that are not `taken` by ours."""
    return given.rename(columns=lambda name: f"{name} (given)" if name in taken else name)


def read_sheet(
    source: Source,
    *,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header_row: int | None = None,
    sheet: str | int | None = None,
) -> Sheet:
    """Read a CSV, TSV, Excel or Parquet file, whose kind is told from its contents.

    Whatever is not given is detected, and an ambiguous or broken file raises ValueError.

    Args:
        source: The file. A DataFrame is taken as it is.
        separator: The character between cells, or "tab" or "space".
        decimal: The decimal mark, "." or ",".
        encoding: The name of the text encoding, such as "cp1251".
        header_row: The row of column names, counted from 1 as an editor or a spreadsheet shows it.
        sheet: A workbook's sheet, by name or by position from 1. By default the one with the most cells.
    """
    if isinstance(source, Sheet):
        return source
    if isinstance(source, pd.DataFrame):
        return Sheet(source, typed=True)
    if decimal not in (None, ".", ","):
        raise ValueError(f"Expected {option('decimal')} to be '.' or ',', got {quote(decimal)}.")
    data = _read_bytes(Path(source))
    if data.startswith(b"PAR1") and b"\0" in data:
        return Sheet(binary.read_parquet(data), typed=True)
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
    return Sheet(cells, (*notices, *layout_notices), decimal=decimal, semicolons=separator == ";")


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
