"""Small problems, and brute-force answers that share no code with the package."""

import numpy as np
from scipy.special import expit, logsumexp, softmax

import bayesapprox as ba

TEMPERINGS = ["energy", "posterior", "likelihood"]


def line(**options):
    """Three points and a straight line, under a unit Ridge."""
    return ba.Posterior(ba.LeastSquares(), [[1, 0], [1, 1], [1, 2]], [1, 2, 2], ba.Ridge(1.0), **options)


def one_weight(**options):
    """Four labels and one logistic weight, under a unit Ridge."""
    return ba.Posterior(ba.Logistic(), [-1, 1, 2, 0.5], [0, 1, 1, 0], ba.Ridge(1.0), **options)


def orings(sd=2.5, **options):
    table = ba.datasets.load("orings")
    X = np.c_[np.ones(len(table)), (table.temperature - 70) / 10]
    return ba.Posterior(ba.Logistic(), X, table.damaged == "yes", ba.Ridge(sd**-2), **options)


def regression_data(n=30, p=3, noise=0.5, seed=0):
    rng = np.random.default_rng(seed)
    X = np.c_[np.ones(n), rng.normal(size=(n, p - 1))]
    return X, X @ rng.normal(size=p) + noise * rng.normal(size=n)


def logistic_data(n=60, p=3, seed=0):
    rng = np.random.default_rng(seed)
    X = np.c_[np.ones(n), rng.normal(size=(n, p - 1))]
    return X, (rng.random(n) < expit(X @ rng.normal(size=p) * np.sqrt(2 / p))).astype(int)


def powers(beta, tempering):
    """β inside G, on the likelihood, and on the prior."""
    return {"energy": (beta, 1, beta), "posterior": (1, beta, beta), "likelihood": (1, beta, 1)}[tempering]


def grid(centre, half_width, points):
    """A box of points (k, d), and the volume of each cell."""
    axes = [np.linspace(c - h, c + h, points) for c, h in zip(centre, half_width, strict=True)]
    return np.stack(np.meshgrid(*axes), -1).reshape(-1, len(axes)), np.prod([axis[1] - axis[0] for axis in axes])


def logistic_on_grid(X, y, strength, W, beta=1.0, tempering="energy"):
    """The unnormalised log posterior at each row of W."""
    inside, power, prior = powers(beta, tempering)
    a = inside * W @ np.transpose(X)
    return power * (np.asarray(y) * a - np.logaddexp(0, a)).sum(1) - prior * strength * np.square(W).sum(1) / 2


def logistic_probability(posterior, strength, X_new, half_width=20.0, points=401):
    """The exact P(y = 1) for one or two weights."""
    d = len(posterior.names)
    W, _ = grid(np.zeros(d), np.full(d, half_width), points)
    logs = logistic_on_grid(posterior.X, posterior.y, strength, W, posterior.beta, posterior.tempering)
    return softmax(logs) @ expit(powers(posterior.beta, posterior.tempering)[0] * W @ np.transpose(X_new))


def log_integral(log_density, centre, half_width, points=301):
    W, volume = grid(centre, half_width, points)
    return logsumexp(log_density(W)) + np.log(volume)


def differences(f, w, step=1e-5):
    """Central differences of f along each weight, in the last axis."""
    return np.stack([(f(w + move) - f(w - move)) / (2 * step) for move in step * np.eye(len(w))], axis=-1)


def gaussian(cov, mean=None, gradient=False):
    """A normalised Gaussian as a batched LogDensity."""
    cov = np.atleast_2d(cov)
    mean = np.zeros(len(cov)) if mean is None else np.asarray(mean, float)
    sd = np.sqrt(np.diag(cov))
    precision = np.linalg.inv(cov / np.outer(sd, sd))
    constant = np.linalg.slogdet(precision / (2 * np.pi))[1] / 2 - np.log(sd).sum()

    def log_prob(W):
        z = (W - mean) / sd
        return constant - (z @ precision * z).sum(1) / 2

    slopes = (lambda W: -((W - mean) / sd) @ precision / sd) if gradient else None
    return ba.LogDensity(log_prob, mean + sd, gradient=slopes, batched=True)


def monte_carlo_errors(fit, mean, sd):
    """How many of its own standard errors a chain's means, and its variances, are from those of a Gaussian."""
    ess = fit.diagnostics["ess"]
    return np.abs((fit.mean - mean) / sd).max() * ess**0.5, np.abs(np.diag(fit.cov) / np.square(sd) - 1).max() * (
        ess / 2
    ) ** 0.5
