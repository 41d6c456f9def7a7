"""Text for a terminal, whatever its encoding and whatever the user's files hold."""

import codecs
import io
import sys
from collections.abc import Iterable
from typing import Any

from bayesapprox.comparison.display import columns, paragraphs
from bayesapprox.tables.names import printable

__all__ = ["columns", "paragraphs", "say", "say_csv", "say_json", "tolerate_any_encoding"]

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


def say(*blocks: object, aside: bool = False) -> None:
    """Write blocks of text with an empty line between them; an `aside` goes to standard error."""
    stream = sys.stderr if aside else sys.stdout
    if text := "\n\n".join(map(str, filter(None, blocks))):
        stream.write("\n".join(map(printable, text.split("\n"))) + "\n")
        stream.flush()


def say_csv(text: str) -> None:
    """Write data. Into a file or a pipe it goes unchanged, as UTF-8, whatever the console's code page."""
    if sys.stdout.isatty() or not hasattr(sys.stdout, "buffer"):
        say(text.removesuffix("\n"))
    else:
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))


def say_json(records: Iterable[dict[str, Any]]) -> None:
    from bayesapprox.tables.writing import json_text

    say(json_text(records))
