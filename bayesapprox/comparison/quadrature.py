"""The posterior on a lattice, in up to three dimensions.

Each mode gets a lattice, whitened by its Laplace fit and stretched outward by sinh, which grows from the mode for as
long as it meets mass. The modes share the density by their Student-t responsibilities. A lattice shifted at random
gives an unbiased sum, so the scatter of several shifts is an honest error.
"""

from itertools import product

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotConverged
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import gaussian_log_volume
from bayesapprox.numerics.draws import log_sum_exp
from bayesapprox.numerics.mixture import StudentMixture

_STRETCH = 3.0  # the lattice is even for about this many sds
_REACH = 50.0  # in lattice units: ten million sds
_NEGLIGIBLE = 21.0  # nats below the heaviest node


def lattice(density: Density, modes: StudentMixture, step: float, shift: Array, most: float) -> tuple[Array, Array]:
    """Nodes (k, d) and the logs (k,) of their shares of the density's integral, using at most `most` evaluations."""
    d, spent = len(shift), density.meter.spent
    half = int(_REACH / step)
    strides = (2 * half + 3) ** np.arange(d)
    neighbours = np.array(list(product((-1, 0, 1), repeat=d))) @ strides
    points, logs, top = [], [], -np.inf
    for k in np.argsort(-modes.weights):
        volume = gaussian_log_volume(modes.roots[k]) + d * np.log(step / np.sqrt(2 * np.pi))
        before, frontier = np.empty(0, int), (half + 1) * strides.sum() + neighbours
        while len(frontier):
            index = frontier[:, None] // strides % (2 * half + 3) - (half + 1)
            if np.abs(index).max() > half:
                raise NotConverged("its tails are too heavy for a lattice, and it may be improper")
            if density.meter.spent - spent + len(frontier) > most:
                raise NotConverged("the lattice would need too many nodes")
            t = (index + shift) * step / _STRETCH
            x = modes.means[k] + _STRETCH * np.sinh(t) @ modes.roots[k].T
            log_mass = density.values(x) + volume + np.log(np.cosh(t)).sum(1)
            if len(modes.weights) > 1:
                each = modes.by_component(x)
                log_mass += each[k] - log_sum_exp(each, axis=0)
            top = max(top, log_mass.max())
            alive = log_mass > top - _NEGLIGIBLE
            points.append(x[alive])
            logs.append(log_mass[alive])
            before = np.concatenate([before, frontier])
            frontier = np.setdiff1d(frontier[alive, None] + neighbours, before)
    if top == -np.inf:
        raise NotConverged("the lattice met no mass")
    return np.concatenate(points), np.concatenate(logs)
