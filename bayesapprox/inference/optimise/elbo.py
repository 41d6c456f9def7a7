"""The Gaussian with the highest evidence lower bound, for a density without constraints.

The expectation is taken over fixed nodes, so L-BFGS can maximise it (Giordano, Ingram and Broderick 2024). A mean-field
fit on eight nodes does the travelling. The Hessian averaged over those nodes then whitens the later stages. Unlike the
Hessian at a mode it exists in a funnel too, since it is the bound's own curvature in the centre.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.space import Space
from bayesapprox.inference.optimise.hessian import Hessian, NotPositive
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import Curvature, Dense, LowRank
from bayesapprox.numerics.draws import latin_nodes, normal_nodes
from bayesapprox.numerics.lbfgs import ascend

#: The nodes of each stage, and the gradient at which it ends.
_ROUGH, _MIDDLE, _FINE = (8, 0.1), (32, 0.02), (256, 0.003)
#: The iterations after which L-BFGS starts again, in the units of the Gaussian that it has reached.
_ROUGH_ROUNDS, _ROUNDS = (5, 10, 15, 20, 25, 30, 60, 120), (15, 30, 60)
#: A bound that falls by this many nats a weight from one stage to the next has met an overflow or a wall.
_COLLAPSE = 100


@dataclass(frozen=True, eq=False)
class Solution:
    """N(centre, curvature⁻¹), with its bound and the largest entry of the bound's gradient, in the Gaussian's sds."""

    centre: Array
    curvature: Curvature
    elbo: float = -np.inf
    gradient: float = np.inf


class Smoothed(Density):
    """A log density averaged over `offsets` (k, d) from each point. `widths` (d,) are roughly those of the weights."""

    has_gradient = batched = True
    _inner: Density
    _offsets: Array
    _widths: Array

    def __init__(self, inner: Density, offsets: Array, widths: Array) -> None:
        self._set(_inner=inner, _offsets=offsets, _widths=widths, space=Space.free(inner.names))

    def _evaluate(self, W: Array) -> Array:
        return np.mean([self._inner.values(W + offset) for offset in self._offsets], axis=0)

    def _gradient(self, W: Array) -> Array:
        total = np.zeros(W.shape)
        for offset in self._offsets:
            total += _evaluate(self._inner, W + offset, self._widths)[1]
        return total / len(self._offsets)

    def curvature(self, w: Array, rng: np.random.Generator) -> Curvature | None:
        """−Hessian at w, if it is positive definite."""
        scale = self._widths * (1 if self._inner.has_gradient else 300)  # differences of differences need a long step
        try:
            return Hessian(self, w, scale).curvature(rng)
        except (NotPositive, ValueError):
            return None


class Rough(NamedTuple):
    """A mean-field fit on few nodes, the density smoothed over them, and its curvature if that is positive."""

    solution: Solution
    smoothed: Smoothed
    metric: Curvature | None


@np.errstate(all="ignore")
def approach(density: Density, rng: np.random.Generator, start: Solution | None = None) -> Rough:
    """From a diagonal `start`, or else from `init`."""
    d = len(density.space)
    count, tolerance = _ROUGH
    z = _nodes(d, count, rng)
    found = _settle(density, start or _start(density, z, rng), z, None, tolerance, _ROUGH_ROUNDS)
    # Along a ridge a small gradient may still be far from the optimum, which only the curvature shows.
    for _ in range(4):
        smoothed = Smoothed(density, found.curvature.draw(z), found.curvature.sd())
        metric = smoothed.curvature(found.centre, rng)
        before = found.elbo
        found = _settle(density, found, z, metric, tolerance if metric else tolerance / 100, _ROUNDS)
        if not found.elbo > before + 1:
            break
    return Rough(found, smoothed, metric)


@np.errstate(all="ignore")
def refine(density: Density, rough: Rough, rank: int | None, rng: np.random.Generator) -> Solution:
    """The optimum among covariances with a diagonal and `rank` factors, or among all if that is None."""
    found, _, metric = rough
    d, widest = len(found.centre), metric or found.curvature
    if rank is None:
        count, tolerance = _FINE
        found = replace(found, curvature=Dense(widest.draw(np.eye(d)).T))
        return _settle(density, found, _nodes(d, max(count, 8 * d), rng), None, tolerance, _ROUNDS)
    found = replace(found, curvature=_factors(found.curvature.sd(), widest, rank, rng))
    for count, tolerance in _MIDDLE, _FINE:
        found = _settle(density, found, _nodes(d + rank, max(count, 8 * rank), rng), metric, tolerance, _ROUNDS)
    return found


def _start(density: Density, z: Array, rng: np.random.Generator) -> Solution:
    """About `init`, and narrow enough that the density falls no more over it than a Gaussian of its widths would."""
    w, d = density.init, len(density.space)
    widths = Hessian(density, w, np.ones(d)).equilibrated(rng).scale / 4
    height = density.values(w[None])[0]
    for _ in range(12):  # a weight may have no curvature at one point, and much beside it
        if density.values(w + widths * z).mean() > height - d - 1e-12 * abs(height):
            break
        widths = widths / 3
    return Solution(w, LowRank.diagonal(widths))


def _nodes(d: int, count: int, rng: np.random.Generator) -> Array:
    """Standard normals (count, d) in opposite pairs. Where there are enough, their covariance is exact."""
    if count >= 8 * d and d <= 32:  # Sobol points are more even than a Latin hypercube
        return normal_nodes(d, count)
    z = latin_nodes(d, count, rng)
    if count < 3 * d or count <= _ROUGH[0]:
        return z
    values, vectors = np.linalg.eigh(z.T @ z / count)
    return z @ (vectors / np.sqrt(values)) @ vectors.T


def _factors(scale: Array, metric: Curvature, rank: int, rng: np.random.Generator) -> LowRank:
    """`scale`, stretched along the directions in which `metric` is the widest beside it, by subspace iteration."""
    if not rank:
        return LowRank.diagonal(scale)
    basis = rng.standard_normal((len(scale), rank))
    for _ in range(30):
        basis, triangle = np.linalg.qr((metric.solve(basis.T / scale) / scale).T)
    return LowRank(scale, basis, np.sqrt(np.abs(np.diag(triangle)).clip(1.01)))  # no stretch at all is a saddle


def _settle(
    density: Density, found: Solution, z: Array, metric: Curvature | None, tolerance: float, rounds: tuple[int, ...]
) -> Solution:
    """The maximum on the nodes z. The centre moves in the units of `metric`, or else in those of the Gaussian."""
    for iterations in rounds:
        for _ in range(12):  # new nodes may reach a place where the density plunges
            moved = _maximise(density, found, z, metric or found.curvature, tolerance, iterations)
            if moved.elbo > found.elbo - _COLLAPSE * z.shape[1]:
                break
            found = replace(found, curvature=_narrowed(found.curvature))
        stalled = iterations > rounds[0] and not moved.elbo > found.elbo + 1e-3
        found = moved
        if found.gradient <= tolerance or stalled:
            break
    return found


def _narrowed(curvature: Curvature) -> Curvature:
    if isinstance(curvature, LowRank):
        return replace(curvature, scale=curvature.scale / 3)
    assert isinstance(curvature, Dense)
    return Dense(curvature.root / 3)


def _maximise(
    density: Density, start: Solution, z: Array, metric: Curvature, tolerance: float, iterations: int
) -> Solution:
    d, widths = len(start.centre), start.curvature.sd()
    family = _Factors(start.curvature, z) if isinstance(start.curvature, LowRank) else _Full(start.curvature, z)

    def bound(x: Array) -> tuple[float, Array]:
        offsets = family.offsets(x[d:])
        if not np.abs(offsets).max() < 1e150:
            return -np.inf, x
        values, gradients = _evaluate(density, start.centre + metric.draw(x[:d]) + offsets, widths)
        value = values.mean() + family.curvature(x[d:]).log_volume() + d / 2
        return value, np.append(metric.pullback(gradients.mean(0)), family.gradient(x[d:], gradients))

    x, elbo, gradient = ascend(bound, np.zeros(d + family.size), iterations, tolerance)
    curvature = family.curvature(x[d:])
    # The Gaussian may have outgrown `metric`, in whose units the centre's gradient would then look small.
    in_own_sds = curvature.pullback(metric.multiply(metric.draw(gradient[:d]))) if elbo > -np.inf else np.empty(0)
    left = float(np.abs(np.append(gradient, in_own_sds)).max())
    return Solution(start.centre + metric.draw(x[:d]), curvature, elbo, left)


def _evaluate(density: Density, points: Array, widths: Array) -> tuple[Array, Array]:
    """Values and gradients. Without exact ones, a fixed step on the posterior's scale serves every point."""
    if density.has_gradient:
        return density.values_and_gradients(points)
    rises = [density.values(points + step) - density.values(points - step) for step in np.diag(1e-3 * widths)]
    return density.values(points), np.nan_to_num(np.transpose(rises) / (2e-3 * widths), posinf=0, neginf=0)


class _Family(Protocol):
    """Covariances near a given one, at x = 0, with `size` parameters x; and the fixed nodes that they spread."""

    size: int

    def offsets(self, x: Array) -> Array:
        """The nodes' places about the centre, (k, d)."""

    def curvature(self, x: Array) -> Curvature: ...

    def gradient(self, x: Array, gradients: Array) -> Array:
        """Of the ELBO in x, from the log density's gradients (k, d) at the nodes."""


class _Full(_Family):
    """The root is that of `base` times a triangle, whose log diagonal and lower entries are x."""

    def __init__(self, base: Curvature, z: Array) -> None:
        self.z = z
        self.d = z.shape[1]
        self.root = base.draw(np.eye(self.d)).T
        self.below = np.tril_indices(self.d, -1)
        self.size = self.d + len(self.below[0])

    def curvature(self, x: Array) -> Curvature:
        triangle = np.diag(np.exp(x[: self.d]))
        triangle[self.below] = x[self.d :]
        return Dense(self.root @ triangle)

    def offsets(self, x: Array) -> Array:
        return self.curvature(x).draw(self.z)

    def gradient(self, x: Array, gradients: Array) -> Array:
        whole = self.root.T @ (gradients.T @ self.z) / len(self.z)
        return np.append(np.diag(whole) * np.exp(x[: self.d]) + 1, whole[self.below])


class _Factors(_Family):
    """An offset is s · (z + Mε), with z (d,) and ε (rank,) from one node (Ong, Nott and Smith 2018).

    x holds the change in log s, and then that in Mᵀ (rank, d), in units of the stretch of `base`.
    """

    def __init__(self, base: LowRank, nodes: Array) -> None:
        self.scale = base.scale
        self.d = len(base.scale)
        self.stretch = replace(base, scale=np.ones(self.d))
        self.loadings = base.basis * np.sqrt(base.stretch**2 - 1)
        self.size = self.d + self.loadings.size
        z, e = np.split(nodes, [self.d], axis=1)
        # Left in, the nodes' chance correlation of z with ε is something that M would learn to exploit.
        q, r = np.linalg.qr(e)
        z = z - q @ (q.T @ z)
        self.e = q * np.sign(np.diag(r)) * np.sqrt(len(e))
        self.z = z / np.sqrt(np.square(z).mean(0))

    def _parts(self, x: Array) -> tuple[Array, Array]:
        change = self.stretch.draw(x[self.d :].reshape(-1, self.d)).T
        return self.scale * np.exp(x[: self.d]), self.loadings + change

    def curvature(self, x: Array) -> Curvature:
        scale, loadings = self._parts(x)
        basis, sizes, _ = np.linalg.svd(loadings, full_matrices=False)
        return LowRank(scale, basis, np.hypot(1, sizes))

    def offsets(self, x: Array) -> Array:
        scale, loadings = self._parts(x)
        return scale * (self.z + self.e @ loadings.T)

    def gradient(self, x: Array, gradients: Array) -> Array:
        scale, loadings = self._parts(x)
        basis, sizes, turn = np.linalg.svd(loadings, full_matrices=False)
        of_entropy = basis * (sizes / (1 + sizes**2)) @ turn
        in_loadings = (scale * gradients).T @ self.e / len(self.e) + of_entropy
        return np.append((gradients * self.offsets(x)).mean(0) + 1, self.stretch.pullback(in_loadings.T))
