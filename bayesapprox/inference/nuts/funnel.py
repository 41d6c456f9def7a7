"""A Metropolis move along a funnel, which a trajectory of fixed energy can only creep along."""

from dataclasses import dataclass

import numpy as np

from bayesapprox.numerics.arrays import Array

#: A funnel's scale explains most of the log density's variance, and the gradients of its members grow as it shrinks.
_LEAST_CORRELATION, _LEAST_RATE = 0.7, 0.3


@dataclass(frozen=True, eq=False)
class Funnel:
    """Shift the weight `scale` by δ, and stretch the `members` about their own mean by exp(`rate` · δ).

    Those steps form a group, so the move is valid whatever was learned. A true funnel only makes it accepted.
    """

    scale: int
    members: Array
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
        members = np.flatnonzero((np.abs(rates) > _LEAST_RATE) & (np.arange(len(rates)) != scale))
        if correlations[scale] < _LEAST_CORRELATION * len(values) or len(members) < 2:
            return None
        # A scale is the log of an sd, a variance or a precision, so its rate is a multiple of a half.
        return cls(scale, members, round(2 * float(np.median(rates[members]))) / 2)

    def propose(self, w: Array, rng: np.random.Generator) -> tuple[Array, float]:
        """A move from w (d,), and the log of its Jacobian."""
        delta, move = rng.normal() * np.exp(rng.normal(0, 0.7)), np.zeros(len(w))
        move[self.members] = (w[self.members] - w[self.members].mean()) * np.expm1(self.rate * delta)
        move[self.scale] = delta
        return move, self.rate * delta * (len(self.members) - 1)
