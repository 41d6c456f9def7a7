"""A long command's folder of results, its checkpoint, and how it ends when it is stopped."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import typer

from bayesapprox.cli import terminal
from bayesapprox.comparison.sweep import Interrupted
from bayesapprox.storage import files


class Run:
    """Without a `checkpoint` of the user's, one is kept inside `out` until the run is finished.

    `command` is what was typed.
    """

    def __init__(self, out: Path | None, checkpoint: Path | None, command: str) -> None:
        self.command = command
        self._folder = files.Folder(out, "compare") if out else None
        self._is_temporary = checkpoint is None
        self._checkpoint = checkpoint or (out / ".unfinished" if out else None)
        self._interrupted = False

    def check(self, names: Iterable[str]) -> None:
        """Refuse now if these files could not be written at the end."""
        if self._folder:
            self._folder.check(names)

    def settled(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """What `compare` or `compare_many` settled, even if Ctrl-C ended it."""
        try:
            return function(*arguments, checkpoint=self._checkpoint, progress=True, **options)
        except Interrupted as stop:
            self._interrupted = True
            return stop.result

    def finish(self, contents: Callable[[], Mapping[str, bytes]], what: str, stopped: bool) -> None:
        """Write the files, which hold the report and `what`. A run that was broken off replaces no earlier files."""
        if self._folder and not self._interrupted:
            from bayesapprox.storage.checkpoint import discard

            with contextlib.redirect_stdout(sys.stderr):
                self._folder.write(contents())
            if self._checkpoint and self._is_temporary and not stopped:
                discard(self._checkpoint)
            terminal.say(f"\nWrote {self._folder.path / 'report.html'}, with {what} beside it.", aside=True)
        if stopped and self._checkpoint and self._checkpoint.exists():
            terminal.say(f"\nThe same command resumes from {self._checkpoint}.", aside=True)
        if self._interrupted:
            raise typer.Exit(130)
