"""No silent wait: long work says so before it starts, and shows that it is moving.

Unless the user sets a deadline, clocks never change a result.
"""

import contextlib
import ctypes
import threading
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
#: The sizes of the batches that are timed for a forecast, and the most seconds to spend on one.
_TIMED_BATCHES, _MOST_TIMING = (1, 1, 8, 64, 64), 1.0
_GRACE = 1.0  # seconds after a deadline in which work may still stop by itself
_ANNOUNCED = ContextVar("announced", default=False)


@contextlib.contextmanager
def announced(density: Density, evaluations: float, what: str, remedy: str, depth: int = 1) -> Iterator[None]:
    """Warn if `what`, which needs about so many evaluations, will be long. Work inside it does not warn again.

    `depth` counts the calls between the user's code and the block.
    """
    each = None
    if evaluations > 0 and not _ANNOUNCED.get():
        each = _seconds_each(density, ANNOUNCED_FROM / evaluations)
    if each is not None:
        span = duration(each * evaluations)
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


def duration(seconds: float) -> str:
    """In seconds, minutes or hours."""
    if seconds < 90:
        return f"{max(seconds, 2):.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 90 * 60 else f"{seconds / 3600:,.1f} hours"


def _seconds_each(density: Density, quick: float) -> float | None:
    """The time of one evaluation, unless it is under `quick`. The first may include compiling, so it is tried again."""
    free = density.unmetered().unconstrained()
    each = np.inf
    for size in _TIMED_BATCHES:
        # A single call has an overhead that a batch shares, but a slow function should not be called many times.
        W = np.tile(free.init, (size if each * size < _MOST_TIMING else 1, 1))
        start = time.perf_counter()
        free.values(W)
        each = min(each, (time.perf_counter() - start) / len(W))
        if each < quick:
            return None
    return each


@contextlib.contextmanager
def ticking(report: Callable[[int], None], deadline: float = np.inf) -> Iterator[None]:
    """Inside the block, `report` hears every few seconds how many evaluations have been made.

    An evaluation after the `deadline`, a time as from `time.time`, raises OutOfTime.
    """
    count = 0
    last = time.monotonic()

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


@contextlib.contextmanager
def cut_off(deadline: float) -> Iterator[None]:
    """Raise OutOfTime in the block soon after the `deadline`, even inside a Python function that never returns."""
    if deadline == np.inf:
        yield
        return
    target = ctypes.c_ulong(threading.get_ident()), ctypes.py_object(OutOfTime)
    timer = threading.Timer(deadline + _GRACE - time.time(), ctypes.pythonapi.PyThreadState_SetAsyncExc, target)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
