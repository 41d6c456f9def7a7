"""Networks of 7 to 33 weights on a few rows, judged by their predictions.

So few rows leave the posterior near enough to the prior for importance sampling from the prior. Unlike a chain, that
cannot miss a mode. A regression's last layer is Gaussian given the first, and is drawn exactly. The sampling goes on to
an effective size of 200,000, and a jackknife gives the error that is left.
"""

import numpy as np
from scipy import special, stats

import bayesapprox as ba
from experiments.audit.truth import Problem, additive, logistic, up_to

_ESS = 200_000
_BLOCK = 2**14
_PARTS = 8
_INPUTS = 4
_KEPT = 2**14
# The outputs at the test inputs are gathered in bins far narrower than anything that a predictive could show.
_BINS_A_UNIT = 100
_REACH = 40


def classifier(rng, largest):
    architecture, beta = _architecture(rng, largest)
    X = rng.normal(size=(int(rng.choice([6, 10]) / beta), architecture.inputs))
    y = 1.0 * (rng.random(len(X)) < special.expit(3 * np.sin(1.5 * X).sum(1)))
    family = logistic(ba.Logistic(architecture.mlp), 1)

    def weighted(W, sd):
        return W, -beta * np.log1p(np.exp((1 - 2 * y[:, None]) * architecture.outputs(W, X))).sum(0)

    return _problem(rng, architecture, family, weighted, X, y, beta)


def regression(rng, largest):
    architecture, beta = _architecture(rng, largest)
    X = rng.normal(size=(rng.choice([3, 4]), architecture.inputs))
    noise = 0.7 * np.sqrt(beta)
    y = np.sin(1.5 * X).sum(1) + rng.normal(0, 0.3, len(X))
    family = additive(ba.LeastSquares(architecture.mlp, noise=noise), stats.norm(scale=noise))
    variance = noise**2 / beta

    def weighted(W, sd):
        """The first layer is weighted by its marginal likelihood. Matheron's rule moves the last to its posterior."""
        units = architecture.units(W, X)
        cov = sd**2 * np.einsum("hnk,hmk->knm", units, units) + variance * np.eye(len(y))
        residuals = y[:, None] - architecture.outputs(W, X) - rng.normal(0, np.sqrt(variance), units.shape[1:])
        solved = np.linalg.solve(cov, np.stack(np.broadcast_arrays(y, residuals.T), axis=2))
        W[-len(units) :] += sd**2 * np.einsum("hnk,kn->hk", units, solved[..., 1])
        return W, -(solved[..., 0] @ y + np.linalg.slogdet(cov)[1]) / 2

    return _problem(rng, architecture, family, weighted, X, y, beta)


class _Architecture:
    """One layer of tanh units, with its weights in the order of the package's `MLP`."""

    def __init__(self, inputs, hidden, seed):
        self.inputs = inputs
        self.hidden = hidden
        self.size = (inputs + 2) * hidden + 1
        self.mlp = ba.MLP(hidden, seed=seed)

    def units(self, W, X):
        """What the last layer multiplies, (hidden + 1, rows, k), for weights (d, k). The last unit is constant."""
        first, biases, _ = np.split(W, np.cumsum([self.inputs * self.hidden, self.hidden]))
        inner = X.astype(W.dtype) @ first.reshape(self.hidden, self.inputs, -1) + biases[:, None]
        return np.concatenate([np.tanh(inner), np.ones_like(inner[:1])])

    def outputs(self, W, X):
        """(rows, k), for weights (d, k)."""
        return np.einsum("hk,hnk->nk", W[-self.hidden - 1 :], self.units(W, X))


def _architecture(rng, largest):
    inputs = int(rng.choice([1, 2]))
    hidden = up_to(rng, (largest - 1) / (inputs + 2), (2, 4, 8))
    return _Architecture(inputs, hidden, int(rng.integers(1000))), float(rng.choice([0.5, 1, 1, 2]))


def _problem(rng, architecture, family, weighted, X, y, beta):
    """From draws (d, k) of the prior and its sd, `weighted` gives points of the posterior and their log weights."""
    sd = float(rng.choice([1, 1.25]))
    X_test = rng.normal(0, 1.5, (_INPUTS, X.shape[1]))
    centres = (np.arange(2 * _REACH * _BINS_A_UNIT) + 0.5) / _BINS_A_UNIT - _REACH
    masses = np.zeros((_PARTS, _INPUTS, len(centres)))
    squares = 0.0
    draws = []
    while masses[:, 0].sum() ** 2 <= _ESS * squares or len(draws) % _PARTS:
        W, log_weights = weighted(sd * rng.standard_normal((architecture.size, _BLOCK), np.float32), sd)
        weights = np.exp(log_weights)
        bins = ((architecture.outputs(W, X_test) + _REACH) * _BINS_A_UNIT).astype(int).clip(0, len(centres) - 1)
        masses[len(draws) % _PARTS] += [np.bincount(each, weights, len(centres)) for each in bins]
        squares += weights @ weights
        # The blocks hold nearly equal mass, so each may give the same number of draws.
        draws.append(W.T[rng.choice(_BLOCK, _BLOCK // 16, p=weights / weights.sum())])

    def predictive(x):
        mass = masses[:, (X_test == x).all(1).argmax()].sum(0)
        return family.predictive(centres[mass > 0], mass[mass > 0] / mass.sum())

    def jackknife(x, y):
        parts = masses[:, (X_test == x).all(1).argmax()]
        met = parts.any(0)
        others = parts.sum(0)[met] - parts[:, met]
        return others / others.sum(1, keepdims=True) @ np.exp(family.log_g(y, centres[met, None]))

    return Problem(
        ba.Posterior(family.model, X, y, ba.Ridge(sd**-2), beta=beta, tempering="likelihood"),
        np.vstack(draws)[:_KEPT].astype(float),
        X_test=X_test,
        predictive=predictive,
        jackknife=jackknife,
        metrics=("mean-tv", "mean-tv", "max-tv"),
        offers_draws=True,
    )
