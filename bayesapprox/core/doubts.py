"""Reasons to distrust a reference or a fit. Code decides by a doubt's cause, and users read its message."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum, auto

import numpy as np

from bayesapprox.core.wording import option


class Cause(StrEnum):
    """Saved files hold these by name, so a name must not change."""

    #: The density does not fall off in some direction, or may not.
    IMPROPER = auto()
    #: It is undefined where it is still high.
    UNDEFINED = auto()
    #: Some of its mass may lie where no chain or lattice went.
    MISSING_MASS = auto()
    #: The evaluations ran out before the checks that an ok needs.
    UNCHECKED = auto()
    #: A sampler reports a fault of its own, such as divergences.
    SAMPLER = auto()
    #: The chains disagree, or are too short to tell.
    UNMIXED = auto()
    #: The chains are not even in the same region, so nothing can be measured by them.
    LOST = auto()
    #: An optimiser stopped short, or at a point that is no single smooth peak.
    OPTIMUM = auto()
    #: The fit's shape is not the posterior's, or is known only roughly.
    INACCURATE = auto()
    #: A comparison did not find the fit ok.
    VERDICT = auto()
    #: A caveat of the model, which would hold for any method.
    MODEL = auto()
    #: Only the sentence is known, since it came from a user or from an earlier release's file.
    STATED = auto()


@dataclass(frozen=True)
class Doubt:
    """One that is `weights_only` leaves the judged predictions or quantities alone.

    A doubt about a place has the log density there as its `height`.
    """

    cause: Cause
    message: str
    weights_only: bool = False
    height: float = np.inf

    def __post_init__(self) -> None:
        object.__setattr__(self, "cause", Cause(self.cause))  # a file gives its name


def because(cause: Cause, messages: Iterable[str | None]) -> list[Doubt]:
    """A doubt of this cause for each of the messages that is not empty."""
    return [Doubt(cause, message) for message in messages if message]


def stated(warnings: Iterable[Doubt | str]) -> list[Doubt]:
    """Doubts from one sentence or several. Any that is a doubt already keeps its cause."""
    listed = [warnings] if isinstance(warnings, str) else warnings
    return [each if isinstance(each, Doubt) else Doubt(Cause.STATED, each) for each in listed]


def unchecked() -> Doubt:
    """The doubt about a reference that has not had all the checks that an ok needs."""
    message = f"The evaluations ran out before the reference was fully checked. Raise {option('max_evaluations')}."
    return Doubt(Cause.UNCHECKED, message)
