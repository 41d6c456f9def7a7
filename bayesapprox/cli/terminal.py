"""Text for a terminal, whatever its encoding and whatever the user's files hold."""

import codecs
import io
import json
import math
import sys
from collections.abc import Iterable
from typing import Any

from bayesapprox.comparison.display import columns, paragraphs
from bayesapprox.tables.names import printable

__all__ = ["columns", "paragraphs", "say", "say_json", "tolerate_any_encoding"]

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


def say_json(records: Iterable[dict[str, Any]]) -> None:
    """Write strict JSON, which has null where a number is NaN or infinite."""
    strict = [
        {key: None if isinstance(value, float) and not math.isfinite(value) else value for key, value in row.items()}
        for row in records
    ]
    say(json.dumps(strict, indent=1, allow_nan=False))
