"""The cost of a fit, and the limit on it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from bayesapprox.core.errors import OutOfEvaluations
from bayesapprox.core.wording import option

#: Told of each charge, by whichever meter.
LISTENER: ContextVar[Callable[[int], None] | None] = ContextVar("listener", default=None)


@dataclass
class Meter:
    """Work done, in evaluations: a value or an exact gradient counts 1, and an exact Hessian d."""

    limit: float = np.inf
    spent: int = 0

    @property
    def left(self) -> float:
        return self.limit - self.spent

    def charge(self, count: int) -> None:
        if count > self.left:
            raise OutOfEvaluations(
                f"It needs more than {self.limit:,.0f} evaluations. Raise {option('max_evaluations')}."
            )
        self.spent += count
        if listener := LISTENER.get():
            listener(count)

    @contextmanager
    def allowing(self, count: float) -> Iterator[None]:
        """Hold the work inside the block to `count` evaluations, so that it leaves some for what follows."""
        limit = self.limit
        self.limit = min(self.limit, self.spent + count)
        try:
            yield
        finally:
            self.limit = limit
