"""A search for other modes of the field and of θ, from dispersed starts."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesapprox.core import policy
from bayesapprox.core.errors import NotConverged, OutOfEvaluations
from bayesapprox.inference.latent import corrections
from bayesapprox.inference.latent.conditional import ROUGHLY, ascend, conditional_modes
from bayesapprox.inference.latent.marginal import VALLEY, Marginal, climb
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.records import joined, rows_of

#: How far the coefficients start from their mode, in sds and in opposite directions.
_DISTANCES = np.array([10, 30, 100, 300, 1000])
#: The distances at which each effect's slope is read, in sds on either side.
_SCAN = np.outer([-1, 1], np.geomspace(1.5, 300, 28)).ravel()
#: A climb that comes this close to a mode, in sds of any whitened coordinate, has found it again.
_SAME = 0.5
#: θ is scattered this many spans from the peak, and looked at these shares of the way there.
_REACH, _ALONG = 4.0, np.array([0.25, 0.5, 0.75, 1])
#: The evaluations for that, in a fit and in a reference.
_BRIEF, _THOROUGH = 800, 4000
#: The runs of steps that a start takes by the peak's curvature.
_ASCENTS = 4
#: Of the starts of each kind that lead away from the peak, this many are climbed.
_MOST_FOLLOWED = 3


@np.errstate(all="ignore")
def other_peaks(peak: Marginal, rng: np.random.Generator, thorough: bool) -> list[Marginal]:
    """This peak and any others that were found, the heaviest first."""
    peaks = [peak]
    # A mode of the field counts however light it is, since it may differ in many groups, of which each could go alone.
    for starts, least_share in (
        (_other_fields(peak, rng), 0),
        (_beyond_valleys(peak, rng, thorough), policy.HEAVY_SHARE),
    ):
        for start in starts:
            try:
                other = climb(start)
            except OutOfEvaluations:
                raise
            except NotConverged:  # it led away from the peak all the same
                other = replace(start, root=peak.root)
            if np.exp(other.log_mass - peak.log_mass) < least_share or any(_is_same(other, p) for p in peaks):
                continue
            if other.height < peak.height and _is_on_its_slope(other, peak):
                # The integral over θ must reach this place, which the reference checks for all that was found.
                density = peak.structure.density
                density.findings.points.append(density.to_declared(other.modes.points))
            else:
                peaks.append(other)
    return sorted(peaks, key=lambda each: -each.log_mass)


@np.errstate(all="ignore")
def is_elsewhere(peak: Marginal, points: Array) -> bool:
    """Whether the field, from any of these points (k, d), climbs to another mode than the peak's at the same θ."""
    structure = peak.structure
    if structure.is_concave:
        return False
    for part, ours in peak.modes_at(points[:, structure.hyper], roughly=True):
        theirs = conditional_modes(structure, points[part], ours.curvature, roughly=True)
        gaps = np.abs(theirs.points - ours.points)[:, structure.field] / ours.curvature.sd()
        if (ours.found & theirs.found & (gaps.max(1) > 2 * _SAME)).any():
            return True
    return False


def _other_fields(peak: Marginal, rng: np.random.Generator) -> Iterator[Marginal]:
    """Other modes of the field at the peak's θ."""
    structure, anchor = peak.structure, peak.modes
    if structure.is_concave:
        return
    points = _starts(peak, rng)
    heights, gradients = structure.density.values_and_gradients(points)
    # Most starts come back by the peak's own curvature, which spares them any Hessian.
    for _ in range(_ASCENTS):
        ascend(structure, anchor.curvature, points, heights, gradients, ROUGHLY)
        apart = np.isfinite(heights) & _is_apart(peak, points, gradients)
        points, heights, gradients = points[apart], heights[apart], gradients[apart]
        if not len(points):
            return

    modes, sds = conditional_modes(structure, points), anchor.curvature.sd()
    known = [anchor.points[0, structure.field]]
    for row in np.flatnonzero(modes.found)[np.argsort(-modes.log_marginal[modes.found])]:
        x = modes.points[row, structure.field]
        if len(known) <= _MOST_FOLLOWED and (np.abs((x - np.array(known)) / sds).max(1) > _SAME).all():
            known.append(x)
            yield Marginal.about(structure, rows_of(modes, [row]), peak.spans, peak.seed, peak.corrected)


def _beyond_valleys(peak: Marginal, rng: np.random.Generator, thorough: bool) -> Iterator[Marginal]:
    """Scattered values of θ from which the straight way to the peak leads through a valley."""
    m, structure = len(peak.theta), peak.structure
    meter, most = structure.density.meter, (8 if thorough else 4) * m
    theta = peak.theta + _ALONG[:, None] * _REACH * peak.spans * rng.uniform(-1, 1, (most, 1, m))

    def heights_at(some: Array) -> Array:
        found = [modes.log_marginal for _, modes in peak.modes_at(some.reshape(-1, m), roughly=True)]
        return np.concatenate(found).reshape(some.shape[:2])

    # The first two ways show what one costs.
    before = meter.spent
    heights = heights_at(theta[:2])
    affordable = 2 * (_THOROUGH if thorough else _BRIEF) // max(meter.spent - before, 1)
    if affordable > 2:
        heights = np.vstack([heights, heights_at(theta[2:affordable])])
    beyond = heights > np.fmin.accumulate(heights, axis=1) + VALLEY
    for place in np.argsort(-heights[beyond])[:_MOST_FOLLOWED]:
        yield peak.moved_to(theta[: len(heights)][beyond][place])


def _is_same(one: Marginal, other: Marginal) -> bool:
    """Whether two climbs have found one peak. Each ends within an sd or so of it in θ."""
    field = one.structure.field
    gap = (one.modes.points - other.predicted(one.theta[None]))[:, field] / other.modes.curvature.sd()
    return bool(other.distances(one.theta[None])[0] < 2 and np.abs(gap).max() < 2)


def _is_on_its_slope(other: Marginal, peak: Marginal) -> bool:
    """Whether the peak's own field leads to the other's without a valley. A climb can stall so on a curved ridge."""
    way = peak.theta + _ALONG[:, None] * (other.theta - peak.theta)
    along = joined([modes for _, modes in peak.modes_at(way, roughly=True)])
    has_no_valley = (along.log_marginal <= np.minimum.accumulate(along.log_marginal) + VALLEY).all()
    gaps = (along.points[-1] - other.modes.points)[:, peak.structure.field] / other.modes.curvature.sd()
    return bool(has_no_valley and np.abs(gaps).max() < _SAME)


def _starts(peak: Marginal, rng: np.random.Generator) -> Array:
    """Points (k, d) at the peak's θ: far along the coefficients, and with the whole field scattered or reflected."""
    structure, anchor = peak.structure, peak.modes
    n, c, x = len(structure.field), structure.coefficients, anchor.points[:, structure.field]
    far = np.zeros((len(_DISTANCES) * min(c, 3 if n <= policy.MANY else 1), n))
    far[:, n - c :] = rng.standard_normal((len(far), c))
    far *= np.resize(_DISTANCES, len(far))[:, None] / np.linalg.norm(far, axis=1, keepdims=True)
    whitened = np.vstack([far, -far, 3 * rng.standard_normal((2, n)), _lone_effects(peak, rng)])
    changes = np.vstack([anchor.curvature.draw(whitened), rng.uniform(-2, 2, (3, n)) - x, -2 * x])
    return structure.moved(anchor.points, changes[:, None])[:, 0]


def _lone_effects(peak: Marginal, rng: np.random.Generator) -> Array:
    """Whitened points (k, n), each with one effect moved to where its slope leads away from the mode.

    A group that is at odds with the others may have a second mode. One gradient gives every effect's slope at once.
    """
    structure, n = peak.structure, len(peak.structure.field)
    is_effect = np.arange(n) < n - structure.coefficients
    t = _SCAN[:, None] * rng.choice([-1.0, 1.0], n) * is_effect
    gradients = corrections.evaluated(structure, peak.modes, t[:, None])[1][..., structure.field]
    outward = np.nan_to_num(peak.modes.curvature.pullback(gradients)[:, 0] * np.sign(t))
    effects = np.argsort(-outward.max(0))[:_MOST_FOLLOWED]
    effects = effects[outward.max(0)[effects] > 0]
    return t[outward.argmax(0), np.arange(n)] * (effects[:, None] == np.arange(n))


def _is_apart(peak: Marginal, points: Array, gradients: Array) -> Array:
    """Whether a Newton step by the peak's curvature would leave each point away from it."""
    curvature, field = peak.modes.curvature, peak.structure.field
    gaps = (points - peak.modes.points)[:, field] + curvature.draw(curvature.pullback(gradients[:, field]))
    return ~(np.abs(gaps / curvature.sd()).max(1) < _SAME)
