"""Telling the user how far long work has come, and each verdict as soon as it is known."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from bayesapprox.comparison.rounds import Cell, Round
from bayesapprox.core.waiting import duration

#: Told the steps done, the steps in all if that is known, and what is running.
Progress = Callable[[int, int | None, str], None]

_QUIET = 3.0  # seconds: work that is quicker shows nothing unasked, and a log gets no more lines than this apart
_LEAST_TIMED = 1.0  # seconds, from which a forecast is made


class Reporter:
    """It passes each step to a `Progress`, and drops what is settled."""

    def __init__(self, tell: Progress = lambda done, total, what: None) -> None:
        self._tell = tell

    def __call__(self, done: int, total: int | None, what: str) -> None:
        self._tell(done, total, what)

    def settled(self, line: str) -> None:
        """A result that should stay on the screen."""


class _OnScreen(Reporter):
    """On standard error: a bar in a terminal or a notebook, and otherwise a line every few seconds."""

    def __init__(self, stack: ExitStack, at_once: bool) -> None:
        from rich.console import Console

        self._console = Console(stderr=True, markup=False, highlight=False)
        self._stack = stack
        self._lines = list[str]()
        self._is_live = self._console.is_terminal or self._console.is_jupyter
        self._began = self._last = time.monotonic()
        self._bar: Any = self._started_bar() if at_once and self._is_live else None

    def _started_bar(self) -> Any:
        from rich import progress as bars

        columns = bars.BarColumn(), bars.TimeElapsedColumn(), bars.TextColumn("{task.description}", markup=False)
        bar = bars.Progress(*columns, console=self._console, transient=True, redirect_stdout=False)
        self._task = self._stack.enter_context(bar).add_task("")
        return bar

    def __call__(self, done: int, total: int | None, what: str) -> None:
        now = time.monotonic()
        if is_long := now - self._began > _QUIET:
            while self._lines:
                self._console.print(self._lines.pop(0), soft_wrap=True)
        if self._is_live and (self._bar or is_long):
            self._bar = self._bar or self._started_bar()
            self._bar.update(self._task, completed=done, total=total, description=what)
        elif now - self._last > _QUIET:
            self._last = now
            self._console.print(what if total is None else f"[{done}/{total}] {what}", soft_wrap=True)

    def settled(self, line: str) -> None:
        self._lines.append(line)


@contextmanager
def reporter(progress: bool | Progress | None) -> Iterator[Reporter]:
    """The user's own function; standard error for True; silence for False; and for None, a screen if there is one."""
    watched = progress is None and ("ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty()))
    with ExitStack() as stack:
        if callable(progress):
            yield Reporter(progress)
        else:
            yield _OnScreen(stack, at_once=not watched) if progress or watched else Reporter()


def time_left(finishes: Sequence[float], remaining: int) -> str:
    """A forecast in words from the times at which jobs finished, or "" while it would be a guess.

    It goes by the later half of them, since the first include starting the workers and resuming.
    """
    middle = (len(finishes) - 1) // 2
    elapsed = finishes[-1] - finishes[middle]
    if elapsed < _LEAST_TIMED or not remaining:
        return ""
    return f"about {duration(elapsed * remaining / (len(finishes) - 1 - middle))} left"


class Steps:
    """Counts the steps of a sweep, `each` to a round, and tells of each row once it is settled."""

    def __init__(self, tell: Reporter, each: int, rounds: int, finished: int) -> None:
        self._tell = tell
        self._each = each
        self._total = each * rounds
        self._finished = finished
        self._begun = each * finished
        self._told = set[tuple[float, str, str]]()

    def say(self, what: str) -> None:
        self._tell(self._begun, self._total, what)

    def report(self, done: Round, step: str, evaluations: int) -> None:
        self._begun += not evaluations
        self._tell_settled(done, [cell for cell in done.cells if cell.verdict in ("ok", "off")])
        open_rows = [
            f"; {cell.method} {_error(cell)}" for cell in done.cells if cell.measured and cell.verdict == "unsure"
        ]
        what = f"β = {done.beta:g}: {step}" + f", {evaluations:,} evaluations" * bool(evaluations)
        self._tell(self._begun - 1, self._total, what + "".join(open_rows))

    def finished(self, done: Round) -> None:
        self._finished += 1
        self._tell_settled(done, [cell for cell in done.cells if cell.measured])
        if self._begun < (begun := self._each * self._finished) < self._total:
            self._tell(begun, self._total, f"β = {done.beta:g}: done")
        self._begun = begun

    def _tell_settled(self, done: Round, cells: list[Cell]) -> None:
        for cell in cells:
            if (key := (done.beta, done.tempering, cell.method)) not in self._told:
                self._told.add(key)
                self._tell.settled(f"β = {done.beta:g}: {cell.method} is {cell.verdict}, {_error(cell)}")


def _error(cell: Cell) -> str:
    assert cell.measured
    return f"at {cell.measured.error:.2g} ± {cell.measured.se:.1g}"
