"""Regressions whose posterior is a product of one-dimensional factors, and a funnel under a Gaussian likelihood.

Each training row lies along one of d orthogonal directions, and the prior is isotropic. So a fine grid gives each
factor exactly, while the directions are turned at random so that the package meets d dependent weights. The funnel is
Gaussian once its width is given, and needs one grid too.
"""

from functools import partial

import numpy as np
from scipy import special, stats

import bayesapprox as ba
from experiments.audit.targets import Target
from experiments.audit.truth import Family, Problem, additive, from_grid, logistic, powers, sobol, up_to

_ALSO_HOT = ("regular", "skew", "separation")
_SIZES = (2, 2, 3, 3, 4, 4, 4, 5, 5, 6, 6, 8, 8, 12, 20)
_INPUTS = 3


def generate(kind, rng, largest):
    # Fifty weights take many times as long as the rest, so they are rare.
    d = up_to(rng, largest, 2 * _SIZES + (50,) + 3 * (1,) * (kind != "funnel"))
    beta = float(rng.choice([0.5, 1, 1, 2, 4] + [0.25] * (kind in _ALSO_HOT)))
    tempering = str(rng.choice(["energy", "posterior", "likelihood"]))
    temperatures = powers(beta, tempering)
    build = _funnel if kind == "funnel" else _regression
    family, X, y, regularizer, X_test, draws, log_prob = build(kind, rng, sobol(rng, d), temperatures)
    if d <= 8 and rng.random() < 0.3:
        # As models, the regressions have a gradient and the funnel has none. As log densities it is the reverse.
        return Problem(Target.of(log_prob, np.zeros(d)).density(with_gradient=kind == "funnel"), draws)
    return Problem(
        ba.Posterior(family.model, X, y, regularizer, beta=beta, tempering=tempering),
        draws,
        X_test=X_test,
        predictive=lambda x: family.predictive(draws @ x),
        metrics=("mean-tv",) * 3
        + ("max-tv", "weights", "intervals")
        + ("log-ratio",) * (type(family.model) is ba.Logistic),
    )


def _logistic(inside):
    return logistic(ba.Logistic(), inside)


def _poisson():
    def counts(F):
        y = np.arange(int(30 + 2 * np.exp(F[-20])))
        return y, np.ones(len(y))

    return Family(ba.Poisson(), lambda y, F: y * F - np.exp(F) - special.gammaln(y + 1), counts)


def _student(df, inside, count=241):
    tempered = inside * (df + 1) - 1
    return additive(ba.StudentT(df=df), stats.t(tempered, scale=np.sqrt(df / tempered)), count)


def _gaussian(inside):
    return additive(ba.LeastSquares(), stats.norm(scale=inside**-0.5))


def _along(rng, n):
    return rng.uniform(0.5, 1.5, n) * rng.choice([-1, 1], n)


def labelled_rows(rng, n, strength):
    """The distances of n rows along one direction, and their classes."""
    x = _along(rng, n)
    return x, 1.0 * (rng.random(n) < special.expit(rng.normal(0, strength) * x))


def _groups(kind, rng, d, inside):
    """A family, the prior's sd, and for each direction the rows' distances along it and their y."""
    along = partial(_along, rng)
    labels = partial(labelled_rows, rng)

    def noisy(n, df):
        return (x := along(n)), x * rng.normal() + rng.standard_t(df, n)

    def split():
        x, n = along(1), rng.integers(1, 3)
        return np.repeat(x, 2 * n), rng.normal() + np.repeat([-1, 1], n) * rng.uniform(3, 9) + rng.normal(0, 0.3, 2 * n)

    plenty, some = int(min(rng.choice([15, 40, 100]), 600 / d)), rng.integers(1, min(d, 3) + 1)
    match kind:
        case "regular" if rng.random() < 0.25:
            return _gaussian(inside), 2.5, [noisy(plenty, 100) for _ in range(d)]
        case "regular":
            return _logistic(inside), 2.5, [labels(plenty, 1) for _ in range(d)]
        case "skew" if inside == 1 and rng.random() < 0.4:
            return _poisson(), 1.5, [(np.ones(n), rng.poisson(0.7, n)) for n in rng.integers(2, 6, d)]
        case "skew":
            return _logistic(inside), rng.choice([2.5, 5]), [labels(n, 2) for n in rng.integers(3, 9, d)]
        case "separation":
            apart = [((x := along(n)), 1.0 * (x > 0)) for n in rng.integers(3, 12, some)]
            return _logistic(inside), rng.choice([5, 20, 100]), apart + [labels(12, 1) for _ in range(d - some)]
        case "heavy tails":
            df = rng.choice([2, 3]) if inside >= 1 else 4
            return _student(df, inside), rng.choice([5, 20]), [noisy(n, 100) for n in rng.integers(1, 6, d)]
    df = rng.choice([1, 2]) if inside >= 1 else 4
    # A predictive with several peaks needs a finer grid.
    return _student(df, inside, 481), 10, [split() for _ in range(some)] + [noisy(10, 100) for _ in range(d - some)]


def _regression(kind, rng, levels, temperatures):
    inside, power, prior = temperatures
    family, sd, groups = _groups(kind, rng, levels.shape[1], inside)
    X, y, X_test, draws = turned(rng, family, sd, groups, levels, temperatures)

    def log_prob(W):
        return power * family.log_g(y, W @ X.T).sum(1) - prior * np.square(W / sd).sum(1) / 2

    return family, X, y, ba.Ridge(sd**-2.0), X_test, draws, log_prob


def turned(rng, family, sd, groups, levels, temperatures):
    """Give each group of rows a random direction: X, y, some test inputs, and exact draws."""
    _, power, prior = temperatures
    d = len(groups)
    reach = np.arcsinh(8 * sd / np.sqrt(min(prior, 1)))
    u = np.sinh(np.linspace(-reach, reach, 4001))
    draws = np.empty(levels.shape)
    for j, (x, y) in enumerate(groups):
        log_density = power * family.log_g(y[:, None], x[:, None] * u).sum(0) - prior * (u / sd) ** 2 / 2
        draws[:, j] = from_grid(u, log_density, levels[:, j])
    turn = stats.ortho_group.rvs(d, random_state=rng) if d > 1 else np.eye(1)
    X = np.vstack([np.outer(x, direction) for (x, _), direction in zip(groups, turn, strict=True)])
    # The hard directions come first, and each test input leans a little towards one other.
    X_test = np.array(
        [rng.uniform(0.4, 1.2) * turn[j % d] + rng.normal(0, 0.3) * rng.choice(turn) for j in range(_INPUTS)]
    )
    return X, np.concatenate([y for _, y in groups]), X_test, draws @ turn


def _funnel(kind, rng, levels, temperatures):
    """Group means whose log spread is the first weight, each seen through one noisy row."""
    (inside, power, prior), groups = temperatures, levels.shape[1] - 1
    spread = 1.5 / max(1, (prior - 1) * groups / 2) ** 0.5  # a cold prior would otherwise collapse the funnel
    y, precision = rng.normal(0, rng.choice([1, 1.5, 3]), groups), inside * power

    def H(w):
        return w[0] ** 2 / (2 * spread**2) + groups * w[0] + np.exp(-2 * w[0]) * np.square(w[1:]).sum(0) / 2

    def log_prob(W):
        return -precision * np.square(y - W[:, 1:]).sum(1) / 2 - prior * H(W.T)

    t = np.linspace(-14, 8, 4001)
    variance = np.exp(2 * t) / prior
    seen = stats.norm.logpdf(y[:, None], scale=np.sqrt(variance + 1 / precision)).sum(0)
    first = from_grid(t, seen + (1 - prior) * groups * t - prior * t**2 / (2 * spread**2), levels[:, :1])
    within = 1 / (precision + prior * np.exp(-2 * first))
    draws = np.c_[first, within * precision * y + np.sqrt(within) * special.ndtri(levels[:, 1:])]
    X = np.eye(groups + 1)[1:]
    return _gaussian(inside), X, y, H, X[:_INPUTS], draws, log_prob
