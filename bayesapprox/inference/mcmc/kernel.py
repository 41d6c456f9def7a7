"""What the run loop asks of a way to move chains."""

from abc import ABC, abstractmethod

from bayesapprox.core.density import Density
from bayesapprox.core.doubts import Doubt
from bayesapprox.numerics.arrays import Array


class Kernel(ABC):
    """It has tuned itself once it is built. Its walkers make up `replicates` independent sets of equal size."""

    density: Density
    replicates: int
    #: What a chain is, for ArviZ; and how they began, for a reference's note.
    description: str
    note = ""
    #: Whether a replicate's walkers are listed as one chain.
    pooled = False
    #: Whether walkers move between the modes that are known.
    jumps = False

    @abstractmethod
    def first_steps(self, min_ess: float) -> float:
        """The least that could give such an effective sample size."""

    @abstractmethod
    def advance(self, steps: int, thin: int) -> Array:
        """Make steps · thin moves, and return (steps, walkers, d + 1), with the log density last."""

    def retuned(self, chain: Array, shortfall: float) -> bool:
        """Tune again, if that is worth more than a run `shortfall` times as long. The `chain` is then thrown away."""
        return False

    def doubts(self) -> list[Doubt]:
        """The faults that it has seen in its own moves."""
        return []

    def statistics(self, kept: Array) -> dict[str, Array]:
        """By ArviZ's names, what it knows of the moves numbered `kept` (k,) since it was tuned: each (chains, k)."""
        return {}

    def diagnostics(self) -> dict[str, float]:
        return {}
