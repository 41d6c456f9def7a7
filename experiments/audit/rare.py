"""An event of probability 0.0005 to 0.02: the first weight lies beyond an edge, far out in one of its tails."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from experiments.audit.targets import Target
from experiments.audit.truth import Problem, sobol, up_to

# A fit's probability is read between 1e-5 and 1 − 1e-5. Beyond that it is plainly off, and no distance is checked.
_PROBITS = np.linspace(-1, 1, 2001) * special.ndtri(1 - 1e-5)
_DRAWS = 2**13


@dataclass(kw_only=True)
class RareEvent(Problem):
    edge: float
    #: The exact probability that the first weight lies below the edge.
    below: float

    def interval_error(self, fit):
        """Read off the fit's quantiles, since any affordable sample would meet the event too seldom."""
        ends = fit.quantiles(special.ndtr(_PROBITS))[:, 0]
        probit = np.interp(self.edge, ends, _PROBITS, left=-np.inf, right=np.inf)
        return abs(probit - special.ndtri(self.below)) / np.ptp(special.ndtri(self.levels))


def gaussian(rng):
    return stats.norm(), lambda W: -np.square(W[:, 0]) / 2


def log_gamma(rng):
    """One tail is heavier than a Gaussian's, and the other lighter."""
    shape = rng.choice([3, 10, 100, 1000])
    return stats.loggamma(shape, -np.log(shape)), lambda W: shape * (W[:, 0] - np.exp(W[:, 0]))


def student(rng):
    df = rng.choice([4, 8, 30])
    return stats.t(df), lambda W: -(df + 1) / 2 * np.log1p(np.square(W[:, 0]) / df)


def event(rng, largest, shape):
    exact, log_prob = shape(rng)
    chance = np.exp(rng.uniform(np.log(0.0005), np.log(0.02)))
    below = rng.choice([chance, 1 - chance])
    edge = exact.ppf(below)
    d = up_to(rng, largest, (1, 2, 5, 5, 12, 12, 60))
    spare = 10 ** rng.uniform(-1, 1, d - 1)
    levels = sobol(rng, d, _DRAWS)
    return RareEvent(
        Target.of(log_prob, [0.1]).padded(spare).density(with_gradient=d > 12 or rng.random() < 0.5),
        np.c_[exact.ppf(levels[:, 0]), spare * special.ndtri(levels[:, 1:])],
        metrics=("intervals",),
        quantities={"rare": lambda W: W[:, 0] < edge if below < 0.5 else W[:, 0] > edge},
        edge=edge,
        below=below,
    )
