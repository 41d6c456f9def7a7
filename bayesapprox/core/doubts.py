"""Reasons to distrust what is known of a posterior."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from bayesapprox.core.wording import option


class Cause(Enum):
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


@dataclass(frozen=True)
class Doubt:
    """One that is `weights_only` leaves the judged predictions or quantities alone.

    A doubt about a place has the log density there as its `height`.
    """

    cause: Cause
    message: str
    weights_only: bool = False
    height: float = np.inf


def unchecked() -> Doubt:
    """The doubt about a reference that has not had all the checks that an ok needs."""
    message = f"The evaluations ran out before the reference was fully checked. Raise {option('max_evaluations')}."
    return Doubt(Cause.UNCHECKED, message)
