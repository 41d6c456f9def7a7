"""Gaussian variational inference."""

from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.optimize import minimize

from bayesapprox.core.density import Density
from bayesapprox.core.errors import Improper, NoMode, NotApplicable, NotConverged, OutOfEvaluations
from bayesapprox.core.mode import Mode
from bayesapprox.core.waiting import announced
from bayesapprox.fits.approximation import Approximation, Gaussian
from bayesapprox.inference.groups import has_groups
from bayesapprox.inference.optimise.hessian import Hessian
from bayesapprox.inference.optimise.mode import find_mode
from bayesapprox.methods import evidence
from bayesapprox.methods.base import working
from bayesapprox.numerics.arrays import Array, Seed, generator, one_of, whole
from bayesapprox.numerics.curvature import Curvature, Dense, LowRank
from bayesapprox.numerics.draws import latin_nodes, normal_nodes

#: Up to this many weights, 512 nodes have the exact covariance, and the mode is a cheap start.
_FEW = 64
#: Among more, the nodes of each stage and the gradient at which it ends. The cheap ones do most of the travelling.
_STAGES = (8, 0.1), (8, 0.03), (32, 0.01), (256, 0.003)
#: Beyond these a fit takes millions of evaluations: a full covariance has d²/2 entries to learn from 8d nodes, and
#: without a gradient each node costs 2d.
_MOST_FOR_FULL, _MOST_WITHOUT_GRADIENT = 256, 128
#: The gradient of the KL divergence, in the fit's own sds, above which it has not converged.
_UNFINISHED = 0.05


@dataclass(frozen=True)
class Variational:
    """The Gaussian q that minimises KL(q ‖ posterior), in coordinates without bounds.

    Its `covariance` is "full", "mean-field" (diagonal), or "low-rank": a diagonal plus a matrix of rank `rank`. The
    last two serve thousands of weights. The expectation is taken over fixed nodes, so L-BFGS solves it
    deterministically. It needs no mode. `log_evidence` is the evidence lower bound.
    """

    covariance: str = "full"
    _: KW_ONLY
    rank: int = 4

    def __post_init__(self) -> None:
        one_of(self.covariance, ("full", "mean-field", "low-rank"), "covariance")
        whole(self.rank, "rank")

    @property
    def name(self) -> str:
        return f"{self.covariance}-vi"

    @np.errstate(all="ignore")
    def fit(self, posterior: Density, seed: Seed = 0) -> Approximation:
        density, rng = working(posterior).unconstrained(), generator(seed)
        d, full = len(density.space), self.covariance == "full"
        if full and d > _MOST_FOR_FULL:
            raise NotApplicable(f"A full covariance of {d:,} weights would take too long to fit. Use low-rank-vi.")
        if not density.has_gradient and d > _MOST_WITHOUT_GRADIENT:
            raise NotApplicable(f"Without an exact gradient, a variational fit of {d:,} weights would take too long.")
        rank = min(int(self.rank), d) * (self.covariance == "low-rank")
        staged = (d > _FEW or has_groups(density)) and density.has_gradient and not full
        # About twenty iterations, each over all the nodes.
        cost = 20 * (256 if staged else max(512, 8 * d)) * (1 if density.has_gradient else 2 * d + 1)
        with announced(density, cost, "the variational fit", "Laplace takes far fewer evaluations."):
            found = _in_stages(density, rng, rank) if staged else _from_the_mode(density, rng, None if full else rank)
        place = Mode(found.centre, density.values(found.centre[None])[0], found.curvature, "slice")
        unfinished = f"The variational optimum was not reached: the gradient is still {found.gradient:.2g}."
        labels = {"warnings": [unfinished] * (not found.gradient < _UNFINISHED), "method": self.name}
        return Gaussian(
            density, found.centre, found.curvature, log_evidence=evidence.known(density, found.elbo, place), **labels
        )


class _Family(Protocol):
    """Covariances with parameters x, from `start` on, and the fixed standard normal nodes that they spread."""

    start: Array

    def offsets(self, x: Array) -> Array:
        """The nodes' places about the centre, (k, d)."""

    def curvature(self, x: Array) -> Curvature: ...

    def gradient(self, x: Array, gradients: Array) -> Array:
        """Of the ELBO in x, from the log density's gradients (k, d) at the nodes."""


class _Full:
    """The root is `base` times a triangle, whose log diagonal and lower entries are x."""

    def __init__(self, base: Array, z: Array) -> None:
        self.base, self.z, self.below = base, z, np.tril_indices(len(base), -1)
        self.start = np.zeros(len(base) + len(self.below[0]))

    def curvature(self, x: Array) -> Curvature:
        triangle = np.diag(np.exp(x[: len(self.base)]))
        triangle[self.below] = x[len(self.base) :]
        return Dense(self.base @ triangle)

    def offsets(self, x: Array) -> Array:
        return self.curvature(x).draw(self.z)

    def gradient(self, x: Array, gradients: Array) -> Array:
        whole = self.base.T @ gradients.T @ self.z / len(self.z)
        return np.append(np.diag(whole) * np.exp(x[: len(self.base)]) + 1, whole[self.below])


class _Factors:
    """An offset is s · (z + Mε), with z (d,) and ε (rank,) from one node (Ong, Nott and Smith 2018).

    x holds log(s / `scale`), and then M (d, rank).
    """

    def __init__(self, scale: Array, loadings: Array, nodes: Array) -> None:
        self.scale, self.start = scale, np.append(np.zeros(len(scale)), loadings)
        z, e = np.split(nodes, [len(scale)], axis=1)
        # Left in, the nodes' chance correlation of z with ε is something that M would learn to exploit.
        q, r = np.linalg.qr(e)
        self.e, z = q * np.sign(np.diag(r)) * np.sqrt(len(e)), z - q @ (q.T @ z)
        self.z = z / np.sqrt(np.square(z).mean(0))

    def parts(self, x: Array) -> tuple[Array, Array]:
        d = len(self.scale)
        return self.scale * np.exp(x[:d]), x[d:].reshape(d, -1)

    def curvature(self, x: Array) -> Curvature:
        scale, loadings = self.parts(x)
        basis, sizes, _ = np.linalg.svd(loadings, full_matrices=False)
        return LowRank(scale, basis, np.hypot(1, sizes))

    def offsets(self, x: Array) -> Array:
        scale, loadings = self.parts(x)
        return scale * (self.z + self.e @ loadings.T)

    def gradient(self, x: Array, gradients: Array) -> Array:
        scale, loadings = self.parts(x)
        entropy = loadings @ np.linalg.inv(np.eye(loadings.shape[1]) + loadings.T @ loadings)
        in_loadings = (scale * gradients).T @ self.e / len(self.e) + entropy
        return np.append((gradients * self.offsets(x)).mean(0) + 1, in_loadings)


class _Found(NamedTuple):
    centre: Array
    curvature: Curvature
    x: Array
    elbo: float
    gradient: float  # the largest that is left


def _from_the_mode(density: Density, rng: np.random.Generator, rank: int | None) -> _Found:
    """With a full covariance if `rank` is None. Where there is no mode, a mean-field fit is the start."""
    d = len(density.space)
    try:
        mode = find_mode(density, rng)
        centre, root = mode.w, mode.root
    except (Improper, OutOfEvaluations):
        raise
    except (NoMode, NotConverged) as error:
        rough = _in_stages(density, rng, 0, _STAGES[:-1])
        if not rough.gradient < 10 * _UNFINISHED:
            raise error
        centre, root = rough.centre, np.diag(rough.curvature.sd())
    if rank is None:
        return _maximise(density, centre, Dense(root), _Full(root, normal_nodes(d, 512)), 1e-4)
    scale = 1 / np.linalg.norm(np.linalg.inv(root), axis=0)
    directions, widths, _ = np.linalg.svd(root / scale[:, None])
    loadings = directions[:, :rank] * np.sqrt((widths[:rank] ** 2 - 1).clip(0.01))
    return _maximise(density, centre, Dense(root), _Factors(scale, loadings, normal_nodes(d + rank, 512)), 1e-4)


def _in_stages(
    density: Density, rng: np.random.Generator, rank: int, stages: tuple[tuple[int, float], ...] = _STAGES
) -> _Found:
    """From `init`, on more nodes at each stage. The first are mean-field."""
    centre, d = density.init, len(density.space)
    scale, loadings = Hessian(density, centre, np.ones(d)).equilibrated(rng).scale / 4, np.empty((d, 0))
    for count, tolerance in stages:
        if count > 8 and loadings.shape[1] < rank:
            loadings = rng.normal(0, d**-0.5, (d, rank))  # zero is a saddle
        family = _Factors(scale, loadings, latin_nodes(d + loadings.shape[1], max(count, 8 * loadings.shape[1]), rng))
        found = _maximise(density, centre, family.curvature(family.start), family, tolerance)
        centre, (scale, loadings) = found.centre, family.parts(found.x)
    return found


def _maximise(density: Density, centre: Array, metric: Curvature, family: _Family, tolerance: float) -> _Found:
    """The ELBO's maximum, by L-BFGS. The centre moves in the coordinates of `metric`."""
    d, level = len(centre), density.values(centre[None])[0] + metric.log_volume()
    highest = 0.0

    def loss(x: Array) -> tuple[float, Array]:
        nonlocal highest
        values, gradients = _evaluate(density, centre + metric.draw(x[:d]) + family.offsets(x[d:]), metric)
        if not np.isfinite(values.sum() + gradients.sum()):
            return highest + 1e3, np.zeros(len(x))  # the line search backs off a low wall, but not an endless one
        value = level - values.mean() - family.curvature(x[d:]).log_volume()
        highest = max(highest, value)
        return value, -np.append(metric.pullback(gradients.mean(0)), family.gradient(x[d:], gradients))

    options = {"gtol": tolerance, "ftol": 1e-12, "maxiter": 500, "maxcor": 20}
    found = minimize(loss, np.append(np.zeros(d), family.start), jac=True, method="L-BFGS-B", options=options)
    if found.fun > highest:
        raise NotApplicable("The density is zero under part of the Gaussian, so the KL is infinite. Declare bounds.")
    x, left = found.x[d:], float(np.abs(found.jac).max())
    return _Found(centre + metric.draw(found.x[:d]), family.curvature(x), x, level - found.fun + d / 2, left)


def _evaluate(density: Density, points: Array, metric: Curvature) -> tuple[Array, Array]:
    """Values and gradients. Without exact ones, a fixed step on the posterior's scale serves every point."""
    if density.has_gradient:
        return density.values_and_gradients(points)
    steps = metric.draw(np.eye(points.shape[1]))
    along = [(density.values(points + step) - density.values(points - step)) / 2e-3 for step in 1e-3 * steps]
    return density.values(points), np.nan_to_num(np.linalg.solve(steps, along).T, posinf=0, neginf=0)


METHODS = [Variational("mean-field"), Variational("low-rank"), Variational("full")]
