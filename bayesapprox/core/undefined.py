"""Does it matter that a density was undefined at some of the places that were tried?

Searches and samplers take such a place for one of zero density. That is right beyond a natural limit, such as a
negative variance, where the density has already died away. It is a guess where the density is still high.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.draws import resample

# Below a typical draw, in nats. A Gaussian has a ten-thousandth of its mass beyond the place where it is this far down.
_NEGLIGIBLE = 7.0
_FARTHEST = 1e4  # sds
_ANCHORS, _PLACES, _HALVINGS = 16, 4, 24


@dataclass(frozen=True)
class Undefined:
    """What to tell the user, and whether the density is still high at the edge of the region where it is undefined."""

    message: str
    cuts_mass: bool


@np.errstate(all="ignore")
def nearest_undefined(density: Density, met: Sequence[Array], points: Array, weights: Array) -> Undefined | None:
    """From the places `met`, each (m, d), and a fit's weighted points, all in the declared coordinates.

    None if there is nothing to tell: the places are far from the mass, and gave only a NaN or an overflow.
    """
    if not met:
        return None
    density = density.declared.unmetered()
    anchors = points[resample(weights, _ANCHORS, np.random.default_rng(0))]
    heights = density.values(anchors)
    places = np.concatenate(met)
    best = anchors[heights.argmax()]
    scale = anchors.std(0) + 1e-6 * np.abs(best) + 1e-12
    # A NaN on a declared bound, such as 0 · log 0, has no region behind it.
    places = places[density.space.transform.contains(places + 1e-3 * (places - best))]
    outside = places[np.argsort(np.square((places - best) / scale).sum(1))[:_PLACES]]
    if not len(outside):
        return None
    inside = np.tile(best, (len(outside), 1))
    shown = outside
    # A place may have overflowed, or lie so far out that halving would never bring it back to the mass.
    outside = np.fmin(np.fmax(outside, best - _FARTHEST * scale), best + _FARTHEST * scale)
    for _ in range(_HALVINGS):
        middle = (inside + outside) / 2
        defined = (density.evaluate(middle) < np.inf)[:, None]
        inside = np.where(defined, middle, inside)
        outside = np.where(defined, outside, middle)
    edges = density.values(inside)
    cuts_mass = bool(edges.max() >= np.median(heights) - _NEGLIGIBLE)
    try:
        density.explain(shown[edges.argmax()])
    except ValueError as error:
        if cuts_mass or (error.__cause__ and not isinstance(error.__cause__, OverflowError)):
            where = "beside" if cuts_mass else "away from"
            return Undefined(f"The density is undefined {where} its mass, and was taken as 0 there. {error}", cuts_mass)
    return None
