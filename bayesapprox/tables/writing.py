"""A table as the bytes of a file, in which the user's text stays text."""

import csv
import datetime
import io
import json
import math
from collections.abc import Callable, Iterable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesapprox.tables.names import printable, quote
from bayesapprox.tables.reading.cells import is_number

_EXCEL_DIGITS = 15  # it rounds a longer whole number
_EXTRAS = {".xlsx": ("openpyxl", "excel"), ".parquet": ("pyarrow", "parquet")}


def writer(path: Path) -> Callable[[pd.DataFrame], bytes]:
    """What writes a table in the format that the file's name says. A name with no suffix means CSV."""
    writers: dict[str, Callable[[pd.DataFrame], bytes]] = {
        ".csv": csv_bytes,
        ".txt": csv_bytes,
        ".tsv": partial(csv_bytes, separator="\t"),
        ".xlsx": _workbook,
        ".parquet": _parquet,
        ".json": lambda table: json_text(table.to_dict("records")).encode(),
    }
    suffix = path.suffix.lower() or ".csv"
    if suffix not in writers:
        raise ValueError(f"Expected the output's name to end in {', '.join(writers)}, got {quote(path.name)}.")
    if suffix in _EXTRAS and not find_spec(_EXTRAS[suffix][0]):
        raise ValueError(f"To write {suffix}, run: pip install 'bayesapprox[{_EXTRAS[suffix][1]}]'. Or write a .csv.")
    return writers[suffix]


def csv_text(table: pd.DataFrame, separator: str = ",") -> str:
    """CSV in which no text can pass for a formula: such a cell gets a leading apostrophe."""

    def safe(cell: object) -> object:
        risky = isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@＝＋－＠")) and not is_number(cell)
        return f"'{cell}" if risky else cell

    table = table.copy()
    for name in table.select_dtypes(exclude=["number", "datetime"]):
        # Series.map would turn whole numbers with gaps into floats, and round the large ones.
        table[name] = np.fromiter(map(safe, table[name]), object)
    to_csv = partial(table.rename(columns=safe).to_csv, sep=separator, index=False, lineterminator="\n")
    text = to_csv()
    # Python may leave a carriage return unquoted, and a spreadsheet then starts a new row inside the cell.
    return to_csv(quoting=csv.QUOTE_NONNUMERIC) if "\r" in text else text


def csv_bytes(table: pd.DataFrame, separator: str = ",") -> bytes:
    """`csv_text` in UTF-8, with the mark that Excel needs if there is more than ASCII."""
    text = csv_text(table, separator)
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def json_text(records: Iterable[dict[str, Any]]) -> str:
    """Strict JSON, which has null where a value is missing or infinite, and dates as ISO text."""
    return json.dumps(_plain(list(records)), indent=1, allow_nan=False)


def _plain(value: Any) -> Any:
    """Parquet cells may hold dates, decimals, bytes, lists and records."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if pd.api.types.is_list_like(value):
        return [_plain(item) for item in (value.tolist() if hasattr(value, "tolist") else value)]
    if pd.isna(value) or value in (math.inf, -math.inf):
        return None
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return value if isinstance(value, str | int | float) else str(value)


def _workbook(table: pd.DataFrame) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = Workbook(write_only=True)
    buffer = io.BytesIO()
    sheet = book.create_sheet("table")

    def cell(value: Any) -> Any:
        if isinstance(value, datetime.date) and not pd.isna(value) and not getattr(value, "tzinfo", None):
            return value
        value = str(value) if isinstance(value, float) and math.isinf(value) else _plain(value)
        if value is None or isinstance(value, float) or (isinstance(value, int) and abs(value) < 10**_EXCEL_DIGITS):
            return value
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(lambda found: printable(found[0]), str(value)))
        text.data_type = "s"  # or "=1+1" would be a formula, and "#N/A" an error
        return text

    for row in [table.columns, *map(dict.values, table.to_dict("records"))]:
        sheet.append(list(map(cell, row)))
    book.save(buffer)
    return buffer.getvalue()


def _parquet(table: pd.DataFrame) -> bytes:
    return table.to_parquet(index=False)
