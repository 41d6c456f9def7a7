"""A hint for words on the command line that belong to no flag, which usually come from a value with spaces in it."""

import os
import shlex
from itertools import takewhile
from typing import Any

from typer.core import TyperCommand

from bayesapprox.tables.names import listing

#: How the help writes the value of a flag that takes a list.
_LISTS = "A,B", "COLUMN=LEVEL"


class HintingCommand(TyperCommand):
    allow_extra_args = True

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        typed = list(args)
        extra = super().parse_args(ctx, args)
        if extra:
            ctx.fail(self._hint(typed) or f"Got more arguments than it takes: {listing(extra)}.")
        return extra

    def _hint(self, typed: list[str]) -> str | None:
        """For the first flag whose value is followed by words that are neither flags nor files."""
        metavars = {name: each.metavar for each in self.params for name in each.opts if name.startswith("--")}
        words = [part for word in typed for part in (word.split("=", 1) if word.startswith("--") else [word])]
        for place, name in enumerate(words[:-1]):
            others = list(
                takewhile(lambda word: not (word.startswith("--") or os.path.isfile(word)), words[place + 2 :])
            )
            if not (metavars.get(name) and others):
                continue
            values = [words[place + 1], *others]
            if metavars[name] in _LISTS:
                joined = ",".join(filter(None, (value.strip(",") for value in values)))
                return (
                    f"{name} takes one list, with commas and no spaces between its items: {name} {shlex.quote(joined)}"
                )
            return f"{name} takes one value, but got {listing(values)}. If they are one, put quotes around them."
        return None
