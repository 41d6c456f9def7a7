"""No silent wait: long work says so before it starts, and shows that it is moving.

Unless the user sets a deadline, clocks never change a result.
"""

import contextlib
import time
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.errors import OutOfTime
from bayesapprox.core.meter import LISTENER

#: Work that is expected to take this many seconds is announced. Estimates are for easy posteriors, so it is set low.
ANNOUNCED_FROM = 20.0
_TICK = 2.0  # seconds between reports of progress
_ANNOUNCED = ContextVar("announced", default=False)


@contextlib.contextmanager
def announced(density: Density, evaluations: float, what: str, remedy: str, depth: int = 1) -> Iterator[None]:
    """Warn if `what`, which needs about so many evaluations, will be long. Work inside it does not warn again.

    `depth` counts the calls between the user's code and the block.
    """
    if not _ANNOUNCED.get() and (each := _seconds_each(density, ANNOUNCED_FROM / evaluations)) is not None:
        seconds = each * evaluations
        span = f"{seconds:.0f} seconds" if seconds < 90 else f"{seconds / 60:,.0f} minutes"
        warnings.warn(
            f"One evaluation of this density takes {each * 1000:.3g} ms, so {what} will take about {span} if the "
            f"posterior is nearly Gaussian, and several times that if not. {remedy}",
            stacklevel=3 + depth,
        )
    token = _ANNOUNCED.set(True)
    try:
        yield
    finally:
        _ANNOUNCED.reset(token)


def _seconds_each(density: Density, quick: float) -> float | None:
    """The time of one evaluation, unless it is under `quick`. The first may include compiling, so it is tried again."""
    free, each = density.unmetered().unconstrained(), np.inf
    for _ in range(3):
        # A single call has an overhead that a batch shares, but a slow function should not be called eight times.
        W = np.tile(free.init, (8 if free.batched or each < 0.01 else 1, 1))
        start = time.perf_counter()
        free.values(W)
        if (each := min(each, (time.perf_counter() - start) / len(W))) < quick:
            return None
    return each


@contextlib.contextmanager
def ticking(report: Callable[[int], None], deadline: float = np.inf) -> Iterator[None]:
    """Inside the block, `report` hears every few seconds how many evaluations have been made.

    An evaluation after the `deadline`, a time as from `time.time`, raises OutOfTime.
    """
    count, last = 0, time.monotonic()

    def listen(more: int) -> None:
        nonlocal count, last
        count += more
        if time.time() > deadline:
            raise OutOfTime
        if time.monotonic() - last > _TICK:
            last = time.monotonic()
            report(count)

    token = LISTENER.set(listen)
    try:
        yield
    finally:
        LISTENER.reset(token)
