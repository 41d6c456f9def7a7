"""One hard direction among 60 to 300 weights: it holds several modes, or a plateau with no end."""

import numpy as np
from scipy import special

from experiments.audit import curves
from experiments.audit.targets import Coordinates, Target, log_add_exp
from experiments.audit.truth import Problem, from_grid, sobol, up_to

_SIZES = (60, 90, 130, 200, 300)
_DRAWS = 2**14


def modes(rng, largest, turned):
    """Two or three Gaussian modes of unequal width and mass, 6 to 14 sds apart. The start lies in any of them."""
    count = rng.choice([2, 2, 3])
    sds = rng.uniform(0.6, 1.2, count)
    centres = np.cumsum(rng.uniform(6, 14, count))
    centres -= rng.choice(centres)
    shares = rng.dirichlet(np.full(count, 4.0))

    def parts(W):
        return np.log(shares / sds) - np.square((W - centres) / sds) / 2

    def log_prob(W):
        return np.logaddexp.reduce(parts(W), axis=1)

    def gradient(W):
        responsibilities = np.exp(parts(W) - log_prob(W)[:, None])
        return (responsibilities * (centres - W) / sds**2).sum(1, keepdims=True)

    d = up_to(rng, largest, _SIZES)
    spare = 10 ** rng.uniform(-0.3, 0.3, d - 1)
    coordinates = _hidden(rng, d, turned)
    target = Target(log_prob, gradient, np.array([0.1])).padded(spare).moved(coordinates)
    levels = sobol(rng, d, _DRAWS)
    grid = np.linspace(centres[0] - 9, centres[-1] + 9, 8001)
    hard = from_grid(grid, log_prob(grid[:, None]), levels[:, 0])
    draws = coordinates.forward(np.c_[hard, spare * special.ndtri(levels[:, 1:])])
    # Exact draws show the reference where the modes are, so half of the problems go without them.
    return Problem(target.density(), draws, quantities=_along(coordinates), offers_draws=rng.random() < 0.5)


def improper(rng, largest, turned):
    """A peak that stands 5 to 30 nats above a plateau, which runs on to one side or to both."""
    depth = rng.uniform(5, 30)
    if rng.random() < 0.5:
        core = Target.of(lambda W: log_add_exp(-np.square(W[:, 0]) / 2, -depth), [0.1])
    else:
        core = Target.of(*curves.endless(curves.levelling(rng, depth), on_log=True))
    d = up_to(rng, largest, _SIZES)
    spare = 10 ** rng.uniform(-0.3, 0.3, d - len(core.init))
    coordinates = _hidden(rng, d, turned)
    return Problem(core.padded(spare).moved(coordinates).density(), None, quantities=_along(coordinates))


def _hidden(rng, d, turned):
    """The reflection that takes the first axis to another axis, or to a random direction."""
    direction = rng.normal(size=d) if turned else np.eye(d)[rng.integers(1, d)]
    normal = np.eye(d)[0] - direction / np.linalg.norm(direction)
    return Coordinates(np.eye(d) - 2 * np.outer(normal, normal) / (normal @ normal))


def _along(coordinates):
    return {"along": lambda W: W @ coordinates.turn[0]}
