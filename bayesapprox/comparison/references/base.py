"""The best available stand-in for the true posterior, in independent replicates that show its error."""

from abc import ABC
from collections.abc import Sequence

from bayesapprox.core.doubts import Cause, Doubt
from bayesapprox.fits.approximation import Approximation


class Reference(ABC):
    """`fit` pools the `replicates`. An exact reference is its own only replicate."""

    kind: str
    fit: Approximation
    replicates: list[Approximation]
    note = ""
    #: Whether its points are weighted and were each drawn alone, so that the weights show the error of any mean.
    independent = False
    #: What its own evidence leaves open, and what the methods and the density have added.
    own_doubts: Sequence[Doubt] = ()
    added_doubts: Sequence[Doubt] = ()
    #: Whether it has so far done only what an `off` needs. `check_thoroughly` does the rest.
    provisional = False
    #: The evaluations of the density that it has taken, and those that it took before it was refined.
    evaluations = 0
    first_cost = 0

    @property
    def doubts(self) -> list[Doubt]:
        return list(dict.fromkeys([*self.own_doubts, *self.added_doubts]))

    @property
    def doubt(self) -> str | None:
        """Why what is judged may be wrong by it, if it may."""
        return " ".join(dict.fromkeys(doubt.message for doubt in self.doubts if not doubt.weights_only)) or None

    def has(self, cause: Cause) -> bool:
        return any(doubt.cause is cause and not doubt.weights_only for doubt in self.doubts)

    def check_thoroughly(self) -> None:
        """Do all that an `ok` needs. Whatever it cannot finish becomes a doubt."""
        self.provisional = False

    def refine(self, growth: float = 4.0, most_evaluations: float = float("inf")) -> bool:
        """Divide its variance by `growth`, within its budget. Unless the user set that, `most_evaluations` holds too.

        False if nothing more could be done.
        """
        return False


class Exact(Reference):
    kind, note = "closed-form", "The reference is exact."

    def __init__(self, fit: Approximation) -> None:
        self.fit = fit
        self.replicates = [fit]


class Rung(Reference):
    """A reference that tests itself, and that more evaluations can improve."""

    #: The effective sample size of what is judged.
    ess = float("inf")
    #: The evaluations behind its present points, without the search or the tuning before them.
    cost: float

    @property
    def has_failed(self) -> bool:
        """Whether it has failed its own test, so that another rung should be tried."""
        return self.has(Cause.UNMIXED) or self.has(Cause.SAMPLER)

    def reach(self, min_ess: float, limit: float) -> None:
        """Go on until it has that effective sample size, or the density's meter is at `limit`."""

    def grow(self, growth: float, limit: float) -> None:
        """Divide its variance by `growth`, unless the density's meter reaches `limit` first."""
        self.reach(growth * self.ess, limit)
