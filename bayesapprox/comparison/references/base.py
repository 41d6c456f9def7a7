"""The best available stand-in for the true posterior, in independent replicates that show its error."""

from abc import ABC
from collections.abc import Sequence

from bayesapprox.core.doubts import Cause, Doubt
from bayesapprox.fits.approximation import Approximation


class Reference(ABC):
    """`fit` is the mean of the `replicates`; an exact reference is its own only replicate."""

    kind: str
    fit: Approximation
    replicates: list[Approximation]
    note = ""
    #: What its own evidence leaves open, and what the methods and the density have added.
    own_doubts: Sequence[Doubt] = ()
    added_doubts: Sequence[Doubt] = ()
    #: Whether it has so far done only what a plain `off` needs. `refine` then does the rest.
    provisional = False

    @property
    def doubts(self) -> list[Doubt]:
        return list(dict.fromkeys([*self.own_doubts, *self.added_doubts]))

    @property
    def doubt(self) -> str | None:
        """Why what is judged may be wrong by it, if it may."""
        return " ".join(dict.fromkeys(doubt.message for doubt in self.doubts if not doubt.weights_only)) or None

    def has(self, cause: Cause) -> bool:
        return any(doubt.cause is cause and not doubt.weights_only for doubt in self.doubts)

    def refine(self, growth: float = 4.0, most_cost: float = float("inf")) -> bool:
        """Divide its variance by `growth`, within its budget and within `most_cost` times what it first took.

        False if nothing more could be done.
        """
        return False


class Exact(Reference):
    kind, note = "closed-form", "The reference is exact."

    def __init__(self, fit: Approximation) -> None:
        self.fit, self.replicates = fit, [fit]
