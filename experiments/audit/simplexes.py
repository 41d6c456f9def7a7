"""Shares that sum to one, some of them seen seldom or never. Dirichlet draws give the truth."""

import numpy as np
from scipy import special

import bayesapprox as ba
from experiments.audit.targets import Target
from experiments.audit.truth import Problem, sobol, up_to


def counts(rng, largest):
    """The counts of 3 to 12 categories, and the concentration of their prior."""
    size = up_to(rng, largest + 1, (3, 4, 5, 5, 8, 12))
    shares = rng.dirichlet(np.full(size, rng.choice([0.7, 5])))
    return rng.multinomial(size * rng.choice([2, 10, 200]), shares), rng.choice([0.5, 1, 2])


def dirichlet(rng, shapes):
    gammas = special.gammaincinv(shapes, sobol(rng, len(shapes)))
    return gammas / gammas.sum(1, keepdims=True)


def _blurred(rng, largest):
    """Five more rows, whose category is uncertain, leave no closed form. They reweight the Dirichlet draws.

    It gives the log density of the shares, their draws and weights, and the log integral.
    """
    seen, concentration = counts(rng, largest)
    shapes = seen + concentration
    blur = rng.uniform(0.2, 1, (len(shapes), 5))

    def log_prob(P):
        return np.log(P) @ (shapes - 1) + np.log(P @ blur).sum(1)

    P = dirichlet(rng, shapes)
    weights = (P @ blur).prod(1)
    log_z = special.gammaln(shapes).sum() - special.gammaln(shapes.sum()) + np.log(weights.mean())
    return log_prob, P, weights / weights.sum(), log_z


def walled(rng, largest):
    """As people write it for emcee: all the shares but the first, and −∞ where they sum to more than one."""
    of_shares, P, weights, log_z = _blurred(rng, largest)
    d = P.shape[1] - 1

    @np.errstate(all="ignore")
    def log_prob(W):
        first = 1 - W.sum(1)
        return np.where(first.real > 0, of_shares(np.c_[first, W]), -np.inf)

    target = Target.of(log_prob, np.full(d, 1 / (d + 1)), [(0, 1)] * d)
    return Problem(target.density(rng.random() < 0.5), P[:, 1:], weights, log_z)


def log_odds(rng, largest):
    of_shares, P, weights, log_z = _blurred(rng, largest)

    def shares(W):
        scores = np.c_[np.zeros(len(W)), W]
        odds = np.exp(scores - scores.real.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    @np.errstate(all="ignore")
    def log_prob(W):
        P = shares(W)
        return np.where(P.real.min(1) > 0, of_shares(P) + np.log(P).sum(1), -np.inf)

    density = Target.of(log_prob, np.zeros(P.shape[1] - 1)).density(rng.random() < 0.5)
    quantities = {"first": lambda W: shares(W)[:, 0], "largest": lambda W: shares(W).max(1)}
    return Problem(density, np.log(P[:, 1:] / P[:, :1]), weights, log_z, quantities=quantities)


def categorical(rng, largest):
    """The package's own model, whose weights are log odds."""
    seen, concentration = counts(rng, largest)
    P = dirichlet(rng, seen + concentration)
    y = np.repeat(np.arange(len(seen)), seen)
    posterior = ba.Posterior(ba.Categorical(len(seen), concentration=concentration), None, y)
    return Problem(posterior, np.log(P[:, 1:] / P[:, :1]))
