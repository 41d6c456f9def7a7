"""Posteriors of 100 to 1,000 weights, with exact gradients and exact marginals.

Only the marginals are judged, so every weight's draws share the same few quasi-random levels.
"""

import numpy as np
from scipy import sparse, special

from experiments.audit.densities import hierarchy
from experiments.audit.targets import Target
from experiments.audit.truth import Problem, sobol

_DRAWS = 2**13


def generate(rng, largest, shape, d):
    log_prob, gradient, draws, weights = shape(rng, d)
    return Problem(Target(log_prob, gradient, np.zeros(d)).density(), draws, weights, joint=False)


def _gaussian(rng, precision, information):
    cov = np.linalg.inv(precision.toarray())
    return (
        lambda W: W @ information - ((precision @ W.T).T * W).sum(1) / 2,
        lambda W: information - (precision @ W.T).T,
        cov @ information + np.sqrt(np.diag(cov)) * special.ndtri(sobol(rng, 1, _DRAWS)),
        None,
    )


def latent_field(rng, d):
    """A random walk, seen with noise at a third of its steps."""
    steps, step_sd = sparse.eye_array(d) - sparse.eye_array(d, k=-1), rng.uniform(0.2, 0.6)
    seen, y = 1.0 * (rng.random(d) < 1 / 3), np.cumsum(rng.normal(0, step_sd, d)) + rng.normal(size=d)
    return _gaussian(rng, (steps.T @ steps / step_sd**2 + sparse.diags_array(seen)).tocsr(), seen * y)


def crossed_effects(rng, d):
    """Abilities less difficulties, as in item response theory: a shift of both is one long ridge."""
    rows, items = 15 * d, d // 5
    person, item = rng.integers(items, d, rows), rng.integers(items, size=rows)
    X = sparse.eye_array(d).tocsr()
    X = X[person] - X[item]
    y = X @ rng.normal(size=d) + rng.normal(size=rows)
    return _gaussian(rng, (X.T @ X + sparse.eye_array(d)).tocsr(), X.T @ y)


def skewed_rates(rng, d):
    """Log rates with gamma posteriors, shifted by a share of the first weight. A few may rest on very few events."""
    events, shares = rng.uniform(300, 3000, d - 1), rng.normal(0, 0.02, d - 1)
    events[:3] = rng.choice([3, 10, 300])

    def log_prob(W):
        U = W[:, 1:] - shares * W[:, :1]
        return (U - np.expm1(U)) @ events - W[:, 0] ** 2 / 2

    def gradient(W):
        G = -events * np.expm1(W[:, 1:] - shares * W[:, :1])
        return np.c_[-W[:, 0] - G @ shares, G]

    z, nodes = special.ndtri(sobol(rng, 2, _DRAWS)), np.linspace(-5, 5, 201)
    exact = np.log(special.gammaincinv(events[:, None], special.ndtr(nodes)) / events[:, None])
    rates = np.column_stack([np.interp(z[:, 1], nodes, each) for each in exact])
    return log_prob, gradient, np.c_[z[:, 0], rates + shares * z[:, :1]], None


def groups(rng, d):
    """A hierarchy in its centred form: μ, log τ and the groups' effects."""
    errors = rng.uniform(0.3, 1, d - 2)
    y = rng.normal(0, np.hypot(errors, 1))

    def log_prob(W):
        mu, log_tau, theta = W[:, 0], W[:, 1], W[:, 2:]
        spread = np.square(theta - mu[:, None]).sum(1) * np.exp(-2 * log_tau)
        return (3 - d) * log_tau - (mu**2 + np.exp(2 * log_tau) + spread + np.square((y - theta) / errors).sum(1)) / 2

    def gradient(W):
        gaps = W[:, 2:] - W[:, :1]
        shrinkage = gaps * np.exp(-2 * W[:, 1:2])
        of_log_tau = 3 - d - np.exp(2 * W[:, 1]) + (shrinkage * gaps).sum(1)
        return np.c_[shrinkage.sum(1) - W[:, 0], of_log_tau, (y - W[:, 2:]) / errors**2 - shrinkage]

    draws, weights, _ = hierarchy(y, errors, lambda tau: -(tau**2) / 2, sobol(rng, 3, _DRAWS))
    draws[:, 1] = np.log(draws[:, 1])
    return log_prob, gradient, draws, weights
