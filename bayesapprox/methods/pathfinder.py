"""Pathfinder (Zhang, Carpenter, Gelman and Vehtari 2022): Gaussians along optimisers' paths, importance-weighted.

It departs from the paper in three ways. The climbs and their estimates of the curvature are in units of the weights'
widths. The bound is estimated at only some of the iterates, on shared nodes. And a draw is weighted against the mixture
of all the paths' Gaussians, which gives steadier weights than its own Gaussian does.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable, NotConverged
from bayesapprox.core.mode import Mode
from bayesapprox.core.waiting import announced
from bayesapprox.fits.approximation import Approximation
from bayesapprox.inference.optimise import climb
from bayesapprox.methods import check, importance
from bayesapprox.methods.base import working
from bayesapprox.numerics.arrays import Array, Seed, generator, whole
from bayesapprox.numerics.curvature import LowRank
from bayesapprox.numerics.draws import latin_nodes
from bayesapprox.numerics.lbfgs import Iterate

#: The steps from which the inverse Hessian is estimated.
_HISTORY = 10
#: A Gaussian whose bound is this many nats below the best one's would only waste its share of the draws.
_USELESS = 20.0
#: A width that has shrunk by this factor along a path is that of a funnel's neck.
_NECK = 1e-6
#: The iterates of a path that are tried, the nodes on which each is scored, and how far apart the paths start.
_CANDIDATES, _NODES, _JITTER = 24, 16, 2.0


@dataclass(frozen=True)
class Pathfinder:
    """Draws from the best Gaussian on each of several L-BFGS `paths`, with Pareto-smoothed importance weights.

    At each iterate, L-BFGS's own estimate Σ of the inverse Hessian gives N(w + Σ∇log P, Σ). A path keeps the one with
    the highest evidence lower bound. It needs a gradient but no mode, and works in coordinates without bounds.
    The fit warns if its intervals are out, and names `diagnostics["pareto_k"]` as the cause if that exceeds 0.7.
    """

    paths: int = 4
    name = "pathfinder"

    def __post_init__(self) -> None:
        whole(self.paths, "paths")

    @np.errstate(all="ignore")
    def fit(self, posterior: Density, seed: Seed = 0) -> Approximation:
        density = working(posterior).unconstrained()
        rng = generator(seed)
        if not density.has_gradient:
            raise NotApplicable("Pathfinder needs an exact gradient. Give one, or use Laplace or Importance.")
        cost = importance.DRAWS + self.paths * (100 + _CANDIDATES * _NODES)
        with announced(density, cost, "Pathfinder", "Laplace takes fewer evaluations."):
            starts = [_jittered(density, rng) for _ in range(self.paths)]
            found = [best for start in starts if (best := _best_on_path(density, start, rng))]
            if not found:
                raise NotConverged(
                    "No path gave a Gaussian under which the density is positive. If a weight has limits, declare them."
                )
            found.sort(key=lambda each: each.log_mass, reverse=True)
            found = [each for each in found if each.log_mass > found[0].log_mass - _USELESS]
            fit = importance.reweighted(density, found, rng, self.name, [])
            return check.check_without_a_mode(fit, density, found[0], rng)


def _jittered(density: Density, rng: np.random.Generator) -> Array:
    """A start near `init` at which the density is positive."""
    for radius in _JITTER * 0.5 ** np.arange(40):
        start = density.init + rng.uniform(-radius, radius, len(density.space))
        if density.values(start[None])[0] > -np.inf:
            return start
    return density.init


def _best_on_path(density: Density, start: Array, rng: np.random.Generator) -> Mode | None:
    """The Gaussian with the highest bound on the climb from `start`."""
    d = len(start)
    path: list[Iterate] = []
    climb.quasi_newton(density, start, visit=path.append)
    if len(path) < 2:
        return None
    z = latin_nodes(d, _NODES, rng)
    candidates = []
    for iterate, curvature in _curvatures(path, _widths(density, start, path[-1].x)):
        centre = iterate.x + curvature.solve(iterate.gradient)
        height = density.values(centre + curvature.draw(z)).mean() + d / 2  # which makes its log_mass the bound
        candidates.append(Mode(centre, height, curvature, "slice"))
    finite = [each for each in candidates if np.isfinite(each.log_mass)]
    return max(finite, key=lambda each: each.log_mass, default=None)


def _widths(density: Density, start: Array, end: Array) -> Array:
    """The weights' widths at the end of a climb, or at its start if it ran into the neck of a funnel."""
    first = climb.rough_widths(density, start)
    last = climb.rough_widths(density, end)
    return first if (last < _NECK * first).any() else last


def _curvatures(path: list[Iterate], widths: Array) -> Iterator[tuple[Iterate, LowRank]]:
    """Iterates spread along the path, each with the estimate that the steps up to it give.

    The estimate begins with the weights' `widths`, so that it does not depend on their units.
    """
    chosen = set(np.linspace(1, len(path) - 1, _CANDIDATES).round())
    pairs: deque[tuple[Array, Array]] = deque(maxlen=_HISTORY)
    diagonal = widths**2
    for i in range(1, len(path)):
        s = path[i].x - path[i - 1].x
        y = path[i - 1].gradient - path[i].gradient
        if s @ y > 1e-12 * np.linalg.norm(s / widths) * np.linalg.norm(y * widths):
            pairs.append((s, y))
            diagonal = _updated_diagonal(diagonal, s, y)
        if i in chosen and pairs and (estimate := _bfgs(np.sqrt(diagonal), list(pairs))):
            yield path[i], estimate


def _updated_diagonal(diagonal: Array, s: Array, y: Array) -> Array:
    """Of the inverse Hessian, after a step s that lowered the gradient by y (Gilbert and Lemaréchal 1989, 4.9)."""
    precision = (y @ (diagonal * y)) / (s @ y) / diagonal
    return 1 / (precision + y**2 / (s @ y) - (precision * s) ** 2 / (s @ (precision * s)))


def _bfgs(scale: Array, pairs: list[tuple[Array, Array]]) -> LowRank | None:
    """BFGS updates of diag(scale²), made in the span of the pairs, since they change nothing outside it."""
    steps, changes = np.array(pairs).transpose(1, 0, 2)
    vectors = np.vstack([steps / scale, changes * scale])
    if not np.isfinite(vectors).all():
        return None
    basis, inside = np.linalg.qr(vectors.T)
    inverse = identity = np.eye(basis.shape[1])
    for s, y in zip(*np.split(inside.T, 2), strict=True):
        projection = identity - np.outer(s, y) / (s @ y)
        inverse = projection @ inverse @ projection.T + np.outer(s, s) / (s @ y)
    if not np.isfinite(inverse).all():
        return None
    values, directions = np.linalg.eigh(inverse)
    return LowRank(scale, basis @ directions, np.sqrt(values)) if values[0] > 0 else None


METHODS = [Pathfinder()]
