"""A guess of the log density from the calls made so far, with which a proposal wastes fewer calls.

It only shapes the proposal. Every move is still accepted or refused on the density itself.
"""

from dataclasses import dataclass

import numpy as np

from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.mixture import StudentMixture

_CENTRES = 300
#: Points more nats than the first below the highest are left out, and those more than the second count for less.
_DEEPEST, _BULK = 18.0, 5.0
#: The logs of the least and the greatest factor on the proposal. So where the guess is wrong it can do little harm.
_LEAST, _MOST = -1.5, 2.5


@dataclass(frozen=True, eq=False)
class Surrogate:
    """Radial basis functions (r² + 4)^(3/2) about `centres`, and a plane, in the coordinates (w − mean) · whitener."""

    mean: Array
    whitener: Array
    centres: Array
    coefficients: Array

    @classmethod
    def fitted(cls, seen: Array, log_z: float, rng: np.random.Generator) -> "Surrogate | None":
        """To the density over its integral, by least squares. `seen` (k, d + 1) has the log density last.

        None if too few of those points are near enough to the top.
        """
        depths = seen[:, -1].max() - seen[:, -1]
        seen, depths = seen[depths < _DEEPEST], depths[depths < _DEEPEST]
        if len(seen) < 2 * _CENTRES:
            return None
        points, high = seen[:, :-1], seen[depths <= np.median(depths) + 1, :-1]
        mean, sd = high.mean(0), high.std(0)
        whitener = np.linalg.pinv(np.linalg.qr((high - mean) / sd, mode="r")) * np.sqrt(len(high)) / sd[:, None]
        z, weights = (points - mean) @ whitener, 1 / (1 + np.square(depths / _BULK))
        centres = rng.choice(z, _CENTRES, replace=False)
        basis = np.column_stack([_radial(z, centres), np.ones(len(z)), z])
        coefficients = np.linalg.lstsq(basis * weights[:, None], (seen[:, -1] - log_z) * weights, 1e-10)[0]
        return cls(mean, whitener, centres, coefficients)

    def log_prob(self, x: Array) -> Array:
        z = (x - self.mean) @ self.whitener
        of_radial, constant, slopes = np.split(self.coefficients, [_CENTRES, _CENTRES + 1])
        # Small blocks stay in the processor's cache.
        radial = [_radial(z[part], self.centres) @ of_radial for part in blocks(len(z), _CENTRES, 2**15)]
        return np.concatenate(radial) + constant + z @ slopes


@dataclass(frozen=True, eq=False)
class Screened:
    """A `proposal` times the ratio of the `surrogate` to it, within limits. `log_prob` is not normalised."""

    proposal: StudentMixture
    surrogate: Surrogate

    def _log_factor(self, x: Array) -> Array:
        return np.nan_to_num(self.surrogate.log_prob(x) - self.proposal.log_prob(x)).clip(_LEAST, _MOST)

    def log_prob(self, x: Array) -> Array:
        return self.proposal.log_prob(x) + self._log_factor(x)

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """By rejection."""
        kept = np.empty((0, len(self.surrogate.mean)))
        while len(kept) < count:
            tried = self.proposal.sample(int((count - len(kept)) * np.exp(_MOST)), rng)
            kept = np.vstack([kept, tried[self._log_factor(tried) > _MOST - rng.standard_exponential(len(tried))]])
        return kept[:count]


def _radial(z: Array, centres: Array) -> Array:
    """(r² + 4)^(3/2) for the distance r from each point (k, d) to each centre, with r² + 4 from one matrix product."""
    left = np.column_stack([z, np.vecdot(z, z) + 4, np.ones(len(z))])
    right = np.vstack([-2 * centres.T, np.ones(len(centres)), np.vecdot(centres, centres)])
    squares = left @ right
    squares *= np.sqrt(squares)
    return squares
