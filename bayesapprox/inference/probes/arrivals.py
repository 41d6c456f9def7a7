"""What a rough climb of the search has arrived at: a new mode, a place to doubt, or nothing of interest."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable
from bayesapprox.core.mode import Mode
from bayesapprox.inference.optimise.mode import local_mode
from bayesapprox.inference.probes.known import KnownMass
from bayesapprox.inference.probes.profile import fit_slice
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import Dense

#: The places at which a straight path is tested for a dip, as shares of the way.
_ALONG_A_PATH = np.array([0.03, 0.2, 0.5, 0.8, 0.97])
#: In nats: heights that differ by less than this count as equal.
_SAME_HEIGHT = 1e-3
#: A climb that ends this many nats below the heaviest mode is weighed roughly first, which may spare an exact climb.
_LOW = 5.0


class Kind(Enum):
    MODE = auto()
    #: A mode with next to no mass, which is known only roughly.
    MINOR = auto()
    #: A place that is no mode, and yet may hold much of the mass.
    DOUBTFUL = auto()


class Arrival(NamedTuple):
    kind: Kind
    place: Mode


def least_height(known: KnownMass) -> float:
    """A climb that ends below this is stranded, far below every mode."""
    best = known.heaviest
    return best.height - policy.STRANDED - policy.STRANDED_PER_WEIGHT * min(len(best.w), policy.MODERATE)


def arrival(density: Density, known: KnownMass, w: Array, height: float, rng: np.random.Generator) -> Arrival | None:
    """What the climb that ended at w has found, unless that is known already or is of no account."""
    best = known.heaviest
    if height < least_height(known) or _is_explained(known, w, height) or _is_joined(density, known, w, height):
        return None
    if height < best.height - _LOW and len(w) <= policy.MODERATE:
        rough = fit_slice(density, w, height, best.root)
        w = rough.w
        if _is_explained(known, w, rough.height):
            return None
        minor = Mode(w, rough.height, Dense(rough.root))
        if rough.settled and minor.log_mass < known.log_total + np.log(policy.NEGLIGIBLE_SHARE):
            return Arrival(Kind.MINOR, minor)
    try:
        mode = local_mode(density, w, rng)
    except (NotApplicable, np.linalg.LinAlgError):
        return None
    if _is_explained(known, mode.w, mode.height):
        return None
    if not mode.is_maximum:
        return Arrival(Kind.DOUBTFUL, mode) if _may_hold_mass(known, mode) else None
    return None if _is_joined(density, known, mode.w, mode.height) else Arrival(Kind.MODE, mode)


def _is_explained(known: KnownMass, w: Array, height: float) -> bool:
    return bool(known.explains(w[None], np.array([height]))[0])


def _is_joined(density: Density, known: KnownMass, w: Array, height: float) -> bool:
    """Whether a straight path leads from w to the nearest known mode without going down."""
    if not known.modes:
        return False
    nearest = known.modes[known.distances(w).argmin()]
    path = w + _ALONG_A_PATH[:, None] * (nearest.w - w)
    slack = _SAME_HEIGHT + 5 * nearest.noise
    return height <= nearest.height + slack and density.values(path).min() > height - slack


def _may_hold_mass(known: KnownMass, place: Mode) -> bool:
    """Whether a place that is no maximum is level and high, or is the highest yet. A known neck has been weighed."""
    if place.kind == "spike" and any(neck.leads_to(place.w) for neck in known.necks):
        return False
    best = known.heaviest.height
    # Among few weights a deep plateau is left to the profiles, which can tell whether it ends.
    deepest = policy.DEPTH if len(place.w) > policy.MODERATE else policy.SHALLOW_PLATEAU
    is_level = place.kind in ("ridge", "endless") and place.height > best - deepest
    return is_level or place.height > best + _SAME_HEIGHT
