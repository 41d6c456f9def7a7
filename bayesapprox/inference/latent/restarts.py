"""A search for other modes of the field, from dispersed starts."""

import numpy as np

from bayesapprox.core.errors import NotConverged
from bayesapprox.inference.latent.conditional import ascend, conditional_modes
from bayesapprox.inference.latent.marginal import Marginal, climb
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.records import rows_of

#: How far the coefficients start from their mode, in sds. Each distance is tried in opposite directions.
_DISTANCES = np.array([10, 30, 100, 300, 1000])
#: A climb that comes this close to a mode, in sds of any whitened coordinate, has found it again.
_SAME = 0.5
#: Other modes are followed over θ if they are no more than this many nats lower, and at most this many of them.
_DEPTH, _MOST_FOLLOWED = 30.0, 3


@np.errstate(all="ignore")
def other_peaks(peak: Marginal, rng: np.random.Generator) -> list[Marginal]:
    """This peak and any others that were found, the heaviest first."""
    structure, anchor = peak.structure, peak.modes
    if structure.is_concave or peak.is_gaussian:
        return [peak]
    points = _starts(peak, rng)
    heights, gradients = structure.density.values_and_gradients(points)
    ascend(structure, anchor.curvature, points, heights, gradients)
    points = points[np.isfinite(heights) & _is_apart(peak, points, gradients)]
    if not len(points):
        return [peak]

    modes = conditional_modes(structure, points)
    sds = anchor.curvature.sd()
    known, peaks = [anchor.points[0, structure.field]], [peak]
    for row in np.argsort(-np.nan_to_num(modes.log_marginal, nan=-np.inf)):
        if not modes.log_marginal[row] > anchor.log_marginal[0] - _DEPTH or len(known) > _MOST_FOLLOWED:
            break
        x = modes.points[row, structure.field]
        if (np.abs((x - np.array(known)) / sds).max(1) > _SAME).all():
            known.append(x)
            try:
                other = climb(Marginal.about(structure, rows_of(modes, [row]), peak.spans, peak.seed, peak.corrected))
            except NotConverged:
                continue
            if not any(is_same(other, each) for each in peaks):
                peaks.append(other)
    return sorted(peaks, key=lambda each: -each.log_mass)


def is_same(one: Marginal, other: Marginal) -> bool:
    """Whether two climbs have found one peak. Each ends within an sd or so of it in θ."""
    field = one.structure.field
    gap = (one.modes.points - other.predicted(one.theta[None]))[:, field] / other.modes.curvature.sd()
    return bool(other.distances(one.theta[None])[0] < 2 and np.abs(gap).max() < 2)


def _starts(peak: Marginal, rng: np.random.Generator) -> Array:
    """Points (k, d) at the peak's θ: far along the coefficients, and with the whole field scattered or reflected."""
    structure, anchor = peak.structure, peak.modes
    n, c, x = len(structure.field), structure.coefficients, anchor.points[:, structure.field]
    changes = [anchor.curvature.draw(3 * rng.standard_normal((2, n))), rng.uniform(-2, 2, (3, n)) - x, -2 * x]
    if c:
        t = np.zeros((len(_DISTANCES) * min(c, 3), n))
        t[:, -c:] = rng.standard_normal((len(t), c))
        t *= np.resize(_DISTANCES, len(t))[:, None] / np.linalg.norm(t, axis=1, keepdims=True)
        changes += [anchor.curvature.draw(t), anchor.curvature.draw(-t)]
    return structure.moved(anchor.points, np.vstack(changes)[:, None])[:, 0]


def _is_apart(peak: Marginal, points: Array, gradients: Array) -> Array:
    """Whether a Newton step by the peak's curvature would leave each point away from it."""
    curvature, field = peak.modes.curvature, peak.structure.field
    gaps = (points - peak.modes.points)[:, field] + curvature.draw(curvature.pullback(gradients[:, field]))
    return ~(np.abs(gaps / curvature.sd()).max(1) < _SAME)
