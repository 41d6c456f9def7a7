"""Telling the user how far long work has come, only when asked."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

#: Told the steps done, the steps in all, and what is running.
Progress = Callable[[int, int, str], None]


@contextmanager
def reporter(progress: bool | Progress) -> Iterator[Progress]:
    """The user's own function, a bar on standard error for True, or silence."""
    if callable(progress):
        yield progress
    elif not progress:
        yield lambda done, total, what: None
    else:
        from rich import progress as bars
        from rich.console import Console

        console = Console(stderr=True)
        if not (console.is_terminal or console.is_jupyter):
            last = time.monotonic()

            def log(done: int, total: int, what: str) -> None:
                nonlocal last
                if time.monotonic() - last > 3:  # a log keeps every line, so quick work gets none
                    last = time.monotonic()
                    console.print(f"[{done}/{total}] {what}", markup=False, highlight=False)

            yield log
            return
        columns = bars.BarColumn(), bars.TimeElapsedColumn(), bars.TextColumn("{task.description}", markup=False)
        with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("")
            yield lambda done, total, what: bar.update(task, completed=done, total=total, description=what)
