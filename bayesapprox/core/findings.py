"""What has been learned about one posterior at one β."""

from collections import deque
from dataclasses import dataclass, field

from bayesapprox.core.mode import Mode
from bayesapprox.numerics.arrays import Array


@dataclass
class Findings:
    """Every method and the reference add to it, and the reference and the verdict read it.

    No method reads it, so that a fit's values and cost are the same whatever else is in the comparison.
    """

    #: Why no row may be called ok, whatever the reference says: a direction in which the density does not fall off.
    doubt: str | None = None
    #: Local maxima with their masses, in coordinates without constraints. One may be listed more than once.
    modes: list[Mode] = field(default_factory=list)
    #: Places (k, d) where the fits put their mass, in the declared coordinates.
    points: list[Array] = field(default_factory=list)
    #: The latest batches of places (k, d) where the density was NaN, in the declared coordinates.
    undefined: deque[Array] = field(default_factory=lambda: deque(maxlen=1000))
