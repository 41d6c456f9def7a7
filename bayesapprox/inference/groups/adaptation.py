"""What the sampler of groups learns during warm-up: a proposal for the outer weights, and each row's range."""

from dataclasses import dataclass

import numpy as np
from scipy.special import boxcox, inv_boxcox

from bayesapprox.numerics.arrays import Array

_DF = 5
#: Box–Cox powers to choose among. Above 1, the density of an sd would be infinite at the end that stands for zero.
_POWERS = np.array([-0.5, -0.25, 0, 0.25, 0.5, 0.75, 1])
#: A slope is shrunk as if this many more draws had shown none, and this many for each z. The slopes' errors tie ε to
#: the outer weights, and they add up over the groups.
_SHRINKAGE, _SHRINKAGE_PER_EFFECT = 10, 2


@dataclass(frozen=True, eq=False)
class Proposal:
    """A Student-t with this `mean` and `root`, in a Box–Cox transform of exp(v − origin) that takes out the skew."""

    origin: Array
    powers: Array
    mean: Array
    root: Array

    @classmethod
    def around(cls, centre: Array, widths: Array) -> "Proposal":
        return cls(centre, 0 * centre, 0 * centre, np.diag(widths))

    def refitted(self, v: Array) -> "Proposal":
        """To draws (k, m). Few draws see too little, so it keeps some of its old spread."""
        origin, (k, m) = np.median(v, axis=0), v.shape
        tried = boxcox(np.exp(v - origin), _POWERS[:, None, None])
        centred = tried - tried.mean(1, keepdims=True)
        best = np.abs((centred**3).mean(1) / (centred.std(1) ** 3 + 1e-300)).argmin(0)
        straight, share = tried[best, :, np.arange(m)], 5 * m / (k + 5 * m)
        root = np.linalg.cholesky((1 - share) * 0.9 * np.cov(straight) + share * self.root @ self.root.T)
        return Proposal(origin, _POWERS[best], straight.mean(1), root)

    def move(self, v: Array, reach: float, rng: np.random.Generator) -> tuple[Array, Array]:
        """New points (k, m), and the log of q(old | new) / q(new | old).

        It is a Crank–Nicolson move that keeps the Student-t: a random walk at a small `reach`, and a fresh draw at 1.
        """
        k, m = v.shape
        here = np.linalg.solve(self.root, (boxcox(np.exp(v - self.origin), self.powers) - self.mean).T).T
        spread = np.sqrt((_DF + np.vecdot(here, here)) / rng.chisquare(_DF + m, k))
        # Some moves are short, for a chain that has strayed to where the long ones fail.
        reaches = reach * np.where(rng.random((k, 1)) < 0.15, 0.3, 1)
        there = np.sqrt(1 - reaches**2) * here + reaches * spread[:, None] * rng.standard_normal((k, m))
        new = self.origin + np.log(inv_boxcox(self.mean + there @ self.root.T, self.powers))
        ratio = (_DF + m) / 2 * np.log((_DF + np.vecdot(there, there)) / (_DF + np.vecdot(here, here)))
        allowed = np.isfinite(new).all(1)
        return np.where(allowed[:, None], new, v), np.where(allowed, ratio - (new - v) @ self.powers, -np.inf)


@dataclass(frozen=True, eq=False)
class Ranges:
    """The mean and sd of each row's outputs, each as a linear function of the outer weights about their `origin`.

    They matter where a group's rows bound its effect on one side only, so that it grows with the groups' sd.
    """

    origin: Array
    lines: Array  # (1 + m, 2, outputs, n): the values at the origin, then the slopes

    @classmethod
    def fixed(cls, origin: Array, mean: Array, sd: Array | float) -> "Ranges":
        lines = np.zeros((1 + len(origin), 2, *mean.shape))
        lines[0, 0], lines[0, 1] = mean, sd
        return cls(origin, lines)

    def _design(self, outer: Array) -> Array:
        return np.hstack([np.ones((len(outer), 1)), outer - self.origin])

    def at(self, outer: Array) -> tuple[Array, Array]:
        """Each (k, outputs, n)."""
        found = np.tensordot(self._design(outer), self.lines, 1)
        return found[:, 0], np.maximum(found[:, 1], self.lines[0, 1] / 4)

    def sums(self, outer: Array, F: Array) -> Array:
        """What `refitted` needs of k more draws, to be added up."""
        gap = F - self.at(outer)[0]
        return np.tensordot(self._design(outer).T, np.stack([F, np.sqrt(np.pi / 2) * np.abs(gap)], axis=1), 1)

    def refitted(self, outer: Array, sums: Array, effects: int) -> "Ranges":
        """By least squares, with the slopes shrunk, for a model with this many standardised `effects`."""
        shrinkage = _SHRINKAGE + _SHRINKAGE_PER_EFFECT * effects
        origin, means = outer.mean(0), sums[0] / len(outer)
        spread = outer.std(0) + 1e-12 * np.abs(origin) + 1e-100
        scaled = (outer - origin) / spread
        inverse = np.linalg.inv(scaled.T @ scaled + shrinkage * np.eye(len(origin))) / np.outer(spread, spread)
        slopes = np.tensordot(inverse, sums[1:] - np.multiply.outer(origin - self.origin, sums[0]), 1)
        means[1] = np.maximum(means[1], self.lines[0, 1] / 10)
        return Ranges(origin, np.concatenate([means[None], slopes]))
