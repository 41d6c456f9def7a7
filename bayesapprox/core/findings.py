"""What has been learned about one posterior at one β."""

from collections import deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from bayesapprox.core import policy
from bayesapprox.core.doubts import Doubt
from bayesapprox.core.mode import Mode
from bayesapprox.numerics.arrays import Array


@dataclass
class Findings:
    """Every method and the reference add to it and never take from it, and the reference and the verdict read it.

    No method reads what another has found, so that a fit's values and cost are the same whatever else is in
    the comparison.
    """

    doubts: list[Doubt] = field(default_factory=list)
    #: Local maxima with their masses, in coordinates without constraints. One may be listed more than once.
    modes: list[Mode] = field(default_factory=list)
    #: Places (k, d) where the fits put their mass, in the declared coordinates.
    points: list[Array] = field(default_factory=list)
    #: The latest batches of places (k, d) where the density was NaN, in the declared coordinates.
    undefined: deque[Array] = field(default_factory=lambda: deque(maxlen=1000))
    #: The results that `core.sharing` has kept, and the seconds that giving them again has saved so far.
    shared_work: dict[Hashable, Any] = field(default_factory=dict)
    seconds_saved: float = 0.0


def standing(doubts: Iterable[Doubt], modes: Iterable[Mode]) -> list[Doubt]:
    """The distinct doubts that are not lifted. One about a place is lifted by a mode that stands far above it."""
    top = max((mode.height for mode in modes), default=-float("inf"))
    return [doubt for doubt in dict.fromkeys(doubts) if doubt.height > top - policy.DEPTH]
