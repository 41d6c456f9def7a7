"""A Metropolis move along a funnel, which a trajectory of fixed energy can only creep along."""

from typing import Any, NamedTuple

import numpy as np

from bayesapprox.numerics.arrays import Array

#: A funnel's scale explains most of the log density's variance, and the gradients of its members grow as it shrinks.
_LEAST_CORRELATION, _LEAST_RATE = 0.7, 0.3
#: Where the scale is the members' own sd, the neck is slow to cross even if the data keep it short.
_CENTRED_CORRELATION = 0.3
#: Before each transition. They cost one evaluation each, where a transition costs tens.
MOVES = 3


class Funnel(NamedTuple):
    """Shift the weight `scale` by δ, and stretch the `members` about their own mean by exp(`rate` · δ).

    Those steps form a group, so the move is valid whatever was learned. A true funnel only makes it accepted.
    """

    scale: Array  # (d,), 1 at that weight and otherwise 0
    members: Array  # (d,), likewise
    rate: float

    @classmethod
    @np.errstate(all="ignore")
    def find(cls, draws: Array, gradients: Array, values: Array) -> "Funnel | None":
        """From draws (n, d), with their gradients and log densities."""
        centred = draws - draws.mean(0)
        correlations = np.nan_to_num(np.abs((values - values.mean()) @ centred) / centred.std(0) / values.std())
        scale = int(correlations.argmax())
        along = centred[:, scale]
        rates = np.nan_to_num(-along @ np.log(np.abs(gradients)) / (along @ along), posinf=0, neginf=0)
        is_scale = np.arange(len(rates)) == scale
        members = (np.abs(rates) > _LEAST_RATE) & ~is_scale
        if members.sum() < 2:
            return None
        # A scale is the log of an sd, a variance or a precision, so its rate is a multiple of a half.
        rate = round(2 * float(np.median(rates[members]))) / 2
        least = _CENTRED_CORRELATION if rate > 0 else _LEAST_CORRELATION
        return cls(1.0 * is_scale, 1.0 * members, rate) if correlations[scale] >= least * len(values) else None

    @staticmethod
    def chances(rng: np.random.Generator, shape: tuple[int, ...] | None = None) -> tuple[Any, Any]:
        """A random δ, and the log of the least ratio of densities at which its move is accepted."""
        return rng.normal(size=shape) * rng.lognormal(0, 0.7, shape), -rng.exponential(size=shape)

    def move(self, w: Array, shift: float) -> tuple[Array, float]:
        """The move from w (d,) for δ = `shift`, and the log of its Jacobian. It takes JAX's arrays too."""
        count, growth = self.members.sum(), np.e ** (self.rate * shift) - 1
        stretch = self.members * (w - w @ self.members / count) * growth
        return shift * self.scale + stretch, self.rate * shift * (count - 1)
