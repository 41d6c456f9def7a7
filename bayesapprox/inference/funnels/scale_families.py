"""Funnels whose effects are not normal, such as double-exponential or Student's t.

Their curvature at the centre says nothing of their width, so `without_funnels` cannot measure them. But whatever their
shape, effects and their scale can shrink together without changing the fall from the centre. That finds the scale.
Normal effects with the same Fisher information then stand in for them, and the coordinates that suit those are used.
"""

from dataclasses import dataclass

import numpy as np

from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.inference.funnels.coordinates import POWERS
from bayesapprox.inference.funnels.noncentred import Noncentred
from bayesapprox.inference.funnels.scales import without_funnels
from bayesapprox.numerics.arrays import Array, blocks

#: Logarithms of the effects' sd: two far down the neck, and one at which their prior is all but flat.
_NECK, _WIDE = np.array([-12.0, -14.0]), 7.0
#: The share by which two figures may differ and still be the same.
_SAME = 0.02


@dataclass(frozen=True, eq=False)
class _Scale:
    """exp(`power` · the weight) is the width of effects that are centred where all the other weights are zero."""

    weight: int
    power: float
    is_normal: bool


class _WithNormalEffects(Density):
    """The `inner` density, with the prior of each scale's effects replaced by a normal one.

    `informations` (scales, d, d) are the precisions of those normals at a width of 1.
    """

    _inner: Density
    _weights: list[int]
    _powers: Array
    _informations: Array

    def __init__(self, inner: Density, scales: list[_Scale], informations: Array) -> None:
        self._set(_inner=inner, _informations=informations, space=inner.space, _meter=inner._meter)
        self._set(_weights=[each.weight for each in scales], _powers=np.array([each.power for each in scales]))
        self._set(has_gradient=inner.has_gradient, batched=inner.batched)

    @property
    def declared(self) -> Density:
        return self._inner.declared

    def _parts(self, W: Array) -> tuple[Array, Array, Array]:
        """W with wide scales, which leaves the rest of the model; W with its scales alone; and the normals' slopes."""
        wide, centre = W.copy(), np.zeros(W.shape)
        wide[:, self._weights] = _WIDE / self._powers
        centre[:, self._weights] = W[:, self._weights]
        precisions = np.exp(-2 * self._powers * W[:, self._weights])
        return wide, centre, -precisions.T[..., None] * (W @ self._informations)

    def _evaluate(self, W: Array) -> Array:
        wide, centre, slopes = self._parts(W)
        return self._inner._evaluate(wide) + self._inner._evaluate(centre) + np.vecdot(slopes.sum(0), W) / 2

    def _gradient(self, W: Array) -> Array:
        wide, centre, slopes = self._parts(W)
        gradients = self._inner._gradient(wide) + slopes.sum(0)
        of_scales = self._inner._gradient(centre)[:, self._weights]
        gradients[:, self._weights] = of_scales - self._powers * np.vecdot(slopes, W).T
        return gradients


@np.errstate(all="ignore")
def without_non_normal_funnels(density: Density, rng: np.random.Generator) -> Density | None:
    """A density without constraints as `Noncentred`. None unless it has a funnel whose effects are not normal."""
    d = len(density.space)
    if density.declared.concave or not policy.TINY < d <= (policy.MANY if density.has_gradient else 3 * policy.FEW):
        return None
    # These places are far from the mass, so it does not matter if the density is undefined at them.
    unrecorded = density._with(_findings=None)
    found = [_scale(unrecorded, weight, side, rng) for weight, side in _rising_ways(unrecorded)]
    scales = [scale for scale in found if scale]
    if all(scale.is_normal for scale in scales):
        return None
    others = ~np.isin(np.arange(d), [scale.weight for scale in scales])
    informations = np.array([_information(unrecorded, scale, others, rng) for scale in scales])
    if not np.isfinite(informations).all():
        return None
    normal = _WithNormalEffects(density, scales, informations)
    coordinates = without_funnels(normal, rng)
    if isinstance(coordinates, Noncentred) and coordinates._inner is normal:
        return Noncentred(density, coordinates.hierarchy)
    return None


def _rising_ways(density: Density) -> list[tuple[int, int]]:
    """The weights, each with a side, along which the density rises in a straight line, as it does up a neck."""
    d = len(density.space)
    places = np.outer([-1, 1], [3, 4, 5])
    heights = np.empty((d, *places.shape))
    for part in blocks(d, places.size * d, 2**20):
        points = np.eye(d)[part, None, None] * places[..., None]
        heights[part] = density.values(points.reshape(-1, d)).reshape(-1, *places.shape)
    first, second = np.moveaxis(np.diff(heights), 2, 0)
    rising = (second > 0.4) & (np.abs(second - first) < 0.2 * second)
    return [(weight, 2 * side - 1) for weight, side in np.argwhere(rising).tolist()]


def _scale(density: Density, weight: int, side: int, rng: np.random.Generator) -> _Scale | None:
    """None unless a move of the other weights, in proportion to some power of this one, always loses the same."""
    axis = np.arange(len(density.space)) == weight
    move = rng.standard_normal(len(axis)) * ~axis
    for power in POWERS[POWERS * side < 0]:
        moves = np.multiply.outer(np.outer(np.exp(_NECK), [0, 1, 3]), move)
        heights = density.values((moves + np.outer(_NECK / power, axis)[:, None]).reshape(-1, len(axis))).reshape(2, 3)
        (near, far), (deeper, _) = heights[:, :1] - heights[:, 1:]
        if near > 0.1 and abs(deeper / near - 1) < _SAME:
            return _Scale(weight, float(power), is_normal=abs(far / near / 9 - 1) < _SAME)
    return None


def _information(density: Density, scale: _Scale, others: Array, rng: np.random.Generator) -> Array:
    """The mean outer product (d, d) of the gradient in the `others`, for effects of width 1.

    It is taken far down the neck, where the gradient of the effects' prior dwarfs every other.
    """
    width = np.exp(_NECK[0])
    points = width * rng.standard_normal((64 + 8 * len(others), len(others))) * others
    points[:, scale.weight] = _NECK[0] / scale.power
    slopes = width * density.gradients(points) * others
    values, vectors = np.linalg.eigh(np.nan_to_num(slopes.T @ slopes) / len(slopes))
    return (vectors * np.where(values > 1e-6 * values[-1], values, 0)) @ vectors.T
