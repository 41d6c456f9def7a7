"""The curvature −∇²log density at a point, from its products with vectors."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from bayesapprox.core.density import Density
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.curvature import MOST_DENSE, Curvature, Dense, LowRank

#: The step of a central difference of gradients, in each weight's own width.
_STEP = 1e-4
#: Such differences cannot tell a curvature this much smaller than the diagonal's from none.
FLAT = 1e-9
#: The Krylov space from which the low-rank part is taken, as blocks of vectors, and the most directions kept.
_BLOCKS, _BLOCK, _MOST_RANK = 24, 8, 128
#: A direction whose curvature is within this factor of the diagonal's has an sd within 5% of it.
_DISTINCT = 1.1


class NotPositive(Exception):
    """Along `direction`, in units of the weights' widths, the curvature is `value`, which is at most `FLAT`."""

    def __init__(self, value: float, direction: Array) -> None:
        super().__init__(value, direction)
        self.value, self.direction = value, direction


@dataclass(frozen=True, eq=False)
class Hessian:
    """Of −log density at `w`, with each weight measured in its `scale`. One whose scale is 0 is held fixed."""

    density: Density
    w: Array
    scale: Array

    @np.errstate(all="ignore")
    def times(self, V: Array) -> Array:
        """(k, d) → (k, d), for two gradients a row."""
        steps = _STEP / np.abs(V).max(1, keepdims=True).clip(1e-300)
        moves = steps * V * self.scale
        gradients = self.density.gradients(self.w + np.vstack([-moves, moves]))
        return np.where(self.scale > 0, (gradients[: len(V)] - gradients[len(V) :]) * self.scale / (2 * steps), V)

    def equilibrated(self, rng: np.random.Generator, rounds: int = 6) -> "Hessian":
        """In a scale that gives every row about unit length (Ruiz 2001), whether or not the curvature is positive."""
        hessian = self
        for _ in range(rounds):
            lengths = np.sqrt(np.square(hessian.times(_signs(4, len(self.w), rng))).mean(0))
            factor = np.where(np.isfinite(lengths), np.where(lengths > 0, lengths, 1).clip(1e-4, 1e12), 1e4) ** -0.5
            hessian = Hessian(self.density, self.w, hessian.scale * factor)
        return hessian

    def least_steady(self, count: int, rng: np.random.Generator) -> Array:
        """The axes (count, d) whose curvature changes most with the step that measures it, as it does at a kink.

        Each is one sd long, by the curvature along it.
        """
        longer = 100
        probe = _signs(1, len(self.w), rng)
        change = self.times(probe) - Hessian(self.density, self.w, longer * self.scale).times(probe) / longer**2
        free = np.flatnonzero(self.scale)
        chosen = free[np.argsort(-np.abs(change[0, free]))[:count]]
        axes = 1.0 * (chosen[:, None] == np.arange(len(self.w)))
        return axes * self.scale / np.sqrt(np.vecdot(axes, self.times(axes)))[:, None]

    def curvature(self, rng: np.random.Generator) -> Curvature:
        """All of it while that is cheap, and otherwise a diagonal with a low-rank part. Raises NotPositive."""
        return self._dense() if len(self.w) <= MOST_DENSE else self._low_rank(rng)

    def _dense(self) -> Dense:
        d = len(self.w)
        if self.density.has_hessian:
            A = -self.density.hessian_at(self.w) * self.scale * self.scale[:, None] + np.diag(self.scale == 0)
        else:
            A = np.vstack([self.times(np.eye(part.stop - part.start, d, part.start)) for part in blocks(d, 1, 128)])
            A = (A + A.T) / 2
        factor, failed = linalg.lapack.dpotrf(np.asarray_chkfinite(A), clean=True)
        if not failed:
            root = linalg.lapack.dtrtri(factor, overwrite_c=True)[0]
            if np.abs(root).max() ** -2 > FLAT:
                return Dense(self.scale[:, None] * root)
        value, vector = linalg.eigh(A, subset_by_index=[0, 0])
        raise NotPositive(float(value[0]), vector[:, 0])

    def _low_rank(self, rng: np.random.Generator) -> LowRank:
        """Fit the diagonal to what the low-rank part leaves, and that part to what the diagonal leaves, in turn."""
        hessian, basis, values = self, np.empty((len(self.w), 0)), np.empty(0)
        for count in 32, 64, 128, 128:
            probes = _signs(count, len(self.w), rng)
            rest = hessian.times(probes) - probes @ basis * (values - 1) @ basis.T
            diagonal = np.asarray_chkfinite(probes * rest).mean(0).clip(0.1)  # Hutchinson's estimate
            hessian = Hessian(self.density, self.w, hessian.scale / np.sqrt(diagonal))
            values, basis = hessian._distinct_directions(rng)
        return LowRank(hessian.scale, basis, values**-0.5)

    def _distinct_directions(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """The eigenvalues furthest from 1 at either end, with their vectors, by the block Lanczos method."""
        space, images = np.empty((0, len(self.w))), np.empty((0, len(self.w)))
        block = rng.standard_normal((_BLOCK, len(self.w)))
        for _ in range(_BLOCKS):
            for _ in range(2):  # once leaves rounding errors that grow
                block = np.linalg.qr((block - block @ space.T @ space).T)[0].T
            space, block = np.vstack([space, block]), np.asarray_chkfinite(self.times(block))
            images = np.vstack([images, block])
        values, vectors = np.linalg.eigh((space @ images.T + images @ space.T) / 2)
        if values[0] <= FLAT:
            raise NotPositive(float(values[0]), vectors[:, 0] @ space)
        strength = np.abs(np.log(values))
        kept = np.argsort(-strength)[: min(_MOST_RANK, (strength > np.log(_DISTINCT)).sum())]
        return values[kept], space.T @ vectors[:, kept]

    def sd_error(self, curvature: LowRank, rng: np.random.Generator) -> float:
        """The largest relative error of `curvature.sd()` in eight weights, whose true sds conjugate gradients find.

        Half are the weights that it seems to fit worst, and half are chosen at random.
        """
        d = len(self.w)

        def whitened(Z: Array) -> Array:
            return curvature.pullback(self.times(curvature.draw(Z) / self.scale) / self.scale)

        probes = _signs(32, d, rng)
        misfit = np.linalg.norm(curvature.draw(whitened(probes) - probes), axis=0) / curvature.sd()
        chosen = np.append(np.argsort(misfit)[-4:], rng.choice(d, 4, replace=False))
        residual = curvature.pullback(1.0 * (chosen[:, None] == np.arange(d))) / curvature.sd()[chosen, None]
        direction, size, variance = residual, np.square(residual).sum(1), np.zeros(len(chosen))
        for _ in range(100):
            image = whitened(direction)
            step = size / (direction * image).sum(1).clip(1e-300)
            variance, residual = variance + step * size, residual - step[:, None] * image
            previous, size = size, np.square(residual).sum(1)
            if size.max() < 1e-6:
                break
            direction = residual + (size / previous.clip(1e-300))[:, None] * direction
        return float(np.abs(variance**-0.5 - 1).max())


def _signs(count: int, d: int, rng: np.random.Generator) -> Array:
    return rng.choice([-1.0, 1.0], (count, d))
