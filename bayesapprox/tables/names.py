"""Comparing names and labels as people mean them, and quoting them in messages."""

import difflib
import re
import unicodedata
from collections.abc import Iterable

from bayesapprox.numerics.arrays import first_few

_INVISIBLE = dict.fromkeys(map(ord, "\0\ufeff\u200b\u200e\u200f\u00ad"))
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def tidy(text: str) -> str:
    """The text without invisible characters and stray white space, its accents composed."""
    if not text.isascii() or "\0" in text:
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE))
    return " ".join(text.split())


def key(text: str) -> str:
    """What two spellings of one label share: letter case, character width and a final full stop do not count."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold().removesuffix(".")


def matches(name: str, columns: Iterable[str]) -> list[str]:
    """The columns that `name` may mean: itself if present, else those spelled alike, with `_` read as a space."""
    columns = list(columns)
    if name in columns:
        return [name]
    wanted = key(name.replace("_", " "))
    return [column for column in columns if key(column.replace("_", " ")) == wanted]


def find_column(name: str, columns: Iterable[str]) -> str:
    """The one column that `name` means."""
    columns = list(columns)
    found = matches(str(name), columns)
    if len(found) == 1:
        return found[0]
    close = found or difflib.get_close_matches(str(name), columns, n=1)
    hint = f" Did you mean {' or '.join(map(quote, close))}?" if close else ""
    raise ValueError(f"Expected a column named {quote(name)}, but the columns are {listing(columns, 30)}.{hint}")


def quote(value: object) -> str:
    """A user's text as a message shows it: quoted, shortened, with control characters escaped."""
    if not isinstance(value, str):
        return str(value)
    return repr(value if len(value) <= 60 else value[:59] + "…")


def listing(values: Iterable[object], most: int = 8) -> str:
    """The first few values, quoted, and the number of the others."""
    return first_few(map(quote, values), most)


def rows_phrase(rows: Iterable[object]) -> str:
    """Such as "row 4" or "rows 4, 9"."""
    rows = list(rows)
    return f"row{'s' if len(rows) > 1 else ''} {listing(rows)}"


def printable(text: str) -> str:
    """The text with every character that a terminal would obey written out as an escape."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
