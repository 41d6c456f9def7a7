"""Text for a terminal, whatever its encoding and whatever the user's files hold."""

import codecs
import io
import json
import math
import shutil
import sys
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from bayesapprox.tables.names import printable

if TYPE_CHECKING:
    from bayesapprox.report.display import Panel

_SPELLED = {"β": "beta", "±": "+/-", "²": "^2", "×": "x", "−": "-", "–": "-", "·": "*", "…": "...", "∞": "inf"}


def _spell(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    missing = error.object[error.start : error.end]
    spelled = "".join(_SPELLED.get(character, character) for character in missing)
    return spelled.encode("ascii", "backslashreplace").decode(), error.end


def tolerate_any_encoding() -> None:
    """Have the standard streams spell out the characters that their encoding lacks."""
    codecs.register_error("bayesapprox.spell", _spell)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="bayesapprox.spell")


def say(*blocks: str, aside: bool = False) -> None:
    """Write blocks of text with an empty line between them; an `aside` goes to standard error."""
    stream = sys.stderr if aside else sys.stdout
    if text := "\n\n".join(filter(None, blocks)):
        stream.write("\n".join(map(printable, text.split("\n"))) + "\n")
        stream.flush()


def say_json(records: Iterable[dict[str, Any]]) -> None:
    """Write strict JSON, which has null where a number is NaN or infinite."""
    strict = [
        {key: None if isinstance(value, float) and not math.isfinite(value) else value for key, value in row.items()}
        for row in records
    ]
    say(json.dumps(strict, indent=1, allow_nan=False))


def paragraphs(sentences: Iterable[str], indent: str = "  ") -> str:
    """Each on its own lines, wrapped to the terminal."""
    width = max(40, min(100, shutil.get_terminal_size((100, 24)).columns))
    options: dict[str, Any] = {"subsequent_indent": indent, "break_on_hyphens": False, "break_long_words": False}
    return "\n".join(textwrap.fill(sentence, width, **options) for sentence in sentences)


def columns(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Rows of cells as an indented table. The first `left` columns are aligned left, and the others right."""
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def pad(position: int, cell: str) -> str:
        space = " " * (widths[position] - _width(cell))
        return cell + space if position < left else space + cell

    return "\n".join("  ".join(["", *(pad(*each) for each in enumerate(row))]).rstrip() for row in rows)


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def panel(table: "Panel") -> str:
    """A titled table with its notes."""
    parts = paragraphs([table.title]), columns(table.rows, table.words), paragraphs(table.notes)
    return "\n".join(filter(None, parts))
