"""From the bytes of a text file to rows of cells: its encoding and its separator."""

import csv
import io
import itertools
import re
from collections.abc import Iterator

import chardet

from bayesapprox.core.wording import option
from bayesapprox.tables import limits
from bayesapprox.tables.names import quote, tidy
from bayesapprox.tables.reading.cells import is_number, is_word
from bayesapprox.tables.reading.layout import Row

#: A table holds too little prose to tell one code page from another, so the commonest is the only one on offer.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_NO_SEPARATOR = "\x1f"
_EXCEL_HINT = re.compile(r'"?sep=([^\w\s"]|\t)"?[,;\t ]*(?=\n|$)', re.I)
_CONTROL = re.compile(r"[\0-\x08\x0e-\x19\x1c-\x1f]")


def decode(data: bytes, encoding: str | None) -> tuple[str, list[str]]:
    """The file's text, with every line ending in "\\n", and a notice if the encoding was a guess."""
    chosen = encoding or _detected_encoding(data)
    try:
        text = data.decode(chosen)
    except LookupError:
        raise ValueError(
            f"Expected {option('encoding')} to be a name such as utf-8 or cp1251, got {quote(encoding)}."
        ) from None
    except UnicodeDecodeError as error:
        if not encoding:
            _refuse_binary(data[:10_000].decode("latin-1"))
        row = data.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"Row {row} is not {chosen} text. Pass the file's {option('encoding')}, or save it as UTF-8."
        ) from None
    guessed = f"The file is not UTF-8, so it was read as Windows-1252. If text looks wrong, pass {option('encoding')}."
    notices = [guessed] if chosen == "cp1252" and not encoding else []
    _refuse_binary(text[:10_000])
    # DOS programs end a file with Ctrl-Z.
    return text.lstrip("\ufeff").removesuffix("\x1a").replace("\r\n", "\n").replace("\r", "\n"), notices


def _refuse_binary(head: str) -> None:
    if len(_CONTROL.findall(head)) > max(2, len(head) / 20):
        raise ValueError(
            "Expected a CSV, TSV, Excel or Parquet file, got binary data. Export the table as CSV; or if it is text, "
            f"pass {option('encoding')}."
        )


def split(text: str, separator: str | None) -> tuple[list[Row], str]:
    """The rows that are not empty, and the separator between their cells."""
    if hint := _EXCEL_HINT.match(text):
        text = text[hint.end() :]
        separator = separator or hint[1]
    if separator is None:
        separator = _detect_separator(text[:200_000])
    separator = _SEPARATOR_NAMES.get(separator, separator)
    if len(separator) != 1 or separator in '"\r\n':
        raise ValueError(
            f"Expected {option('separator')} to be one character, 'tab' or 'space', got {quote(separator)}."
        )
    lines = text.count("\n")
    # The margin leaves room for the header and for titles; the exact count is checked once they are known.
    limits.check_shape(max(lines - 1000, 1), text.count(separator) // (lines + 1) if separator != " " else 1)
    return list(_rows(text, separator)), separator


def _detected_encoding(data: bytes) -> str:
    found = chardet.detect(data, max_bytes=limits.FILE_BYTES, include_encodings=_ENCODINGS, compat_names=False)
    return found["encoding"] or "utf-8"


def _rows(text: str, separator: str) -> Iterator[Row]:
    lines = io.StringIO(text).readlines()
    if separator == " ":
        lines = [line.replace("\t", " ").strip() + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = 0
    try:
        for cells in reader:
            if reader.line_num > start + 1:
                # A stray quote swallows the rows below it, so a record of several lines must be quoted properly.
                next(
                    csv.reader(lines[start : reader.line_num], delimiter=separator, skipinitialspace=True, strict=True)
                )
            # Few rows need tidying, and one look at the whole row tells.
            if tidy(joined := " ".join(filter(None, cells))) != joined:
                cells = [tidy(cell) for cell in cells]
            if any(cells):
                yield Row(start + 1, cells)
            start = reader.line_num
    except csv.Error:
        raise ValueError(
            f"Row {start + 1} opens a quotation mark that does not close at the end of a cell, or holds a cell of more "
            "than 100,000 characters. Correct that row."
        ) from None


def _detect_separator(sample: str) -> str:
    """The separator that gives the longest run of equally wide rows. A wrong one fails at the header, if not before."""
    lines = [line for line in sample.split("\n")[:300] if line.strip()]
    heading = next((line for line in reversed(lines) if is_word(tidy(line).strip('"'))), "")
    if lines and heading != lines[-1] and not re.search(r"[,;\t|]", re.sub(r'".*"', "", heading)):
        numbers = lines[lines.index(heading) + 1 :] if heading else lines
        if heading and not any(re.search(r"\d\s+[-+\d]", line) for line in numbers):
            return _NO_SEPARATOR  # One column, whose commas are decimal marks.
    splits = {separator: _sample_rows(lines, separator) for separator in "\t;|, "}
    # Commas come last among equals, since they also occur in numbers and in prose.
    best = max("\t;|,", key=lambda separator: (_longest_run(splits[separator]), -_leftovers(splits[separator])))
    if _longest_run(splits[best]) < 2 <= _longest_run(splits[" "]) and any(map(is_number, splits[" "][-1])):
        return " "
    return best if _longest_run(splits[best]) else ","


def _sample_rows(lines: list[str], separator: str) -> list[list[str]]:
    try:
        lines = [line.strip(" ") for line in lines]
        return list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []


def _longest_run(rows: list[list[str]]) -> int:
    return max((len(list(run)) for width, run in itertools.groupby(map(len, rows)) if width > 1), default=0)


def _leftovers(rows: list[list[str]]) -> int:
    """The number of cells that still hold a separator, decimal commas aside."""
    return sum(bool(re.search(r"[;\t|]|,(?! )", cell)) and not is_number(cell.strip()) for row in rows for cell in row)
