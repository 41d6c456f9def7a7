"""The marginal likelihood, its maximum, MarginalLaplace and the reference, against independent answers."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, special, stats

import bayesapprox as ba
from bayesapprox.comparison.ladder import best_reference
from bayesapprox.inference.groups.multilevel import Multilevel
from bayesapprox.inference.groups.optimum import Objective

SD = "sd(intercept|g)"


def crossed(seed=0, rows=150):
    """Inputs with two crossed groupings, and an output in which an intercept and a slope vary."""
    rng = np.random.default_rng(seed)
    g, h, x = rng.integers(12, size=rows), rng.integers(5, size=rows), rng.normal(size=rows)
    F = 0.3 + (0.5 + rng.normal(0, 0.6, 12)[g]) * x + rng.normal(0, 0.9, 12)[g] + rng.normal(0, 0.7, 5)[h]
    return pd.DataFrame({"one": 1.0, "x": x, "g": g, "h": h}), F, rng


def both():
    return ba.Grouped([ba.Group("g", ["x"]), "h"])


def family(name, groups, X, F, rng):
    """A model, with inputs and targets that suit it."""
    noise = rng.logistic(size=len(F))
    if name == "binomial":
        return ba.Binomial(groups, trials=ba.Column("n")), X.assign(n=5), rng.binomial(5, special.expit(F))
    if name == "weibull":
        return ba.Weibull(groups, event=ba.Column("e")), X.assign(e=noise < 1), np.exp(F) * rng.weibull(2, len(F))
    if name == "poisson":
        return ba.Poisson(groups, offset=ba.Column("o")), X.assign(o=noise / 4), rng.poisson(np.exp(F + noise / 4))
    if name == "ordinal":
        return ba.Ordinal(groups), X.drop(columns="one"), np.digitize(F + noise, [-1, 0.5, 2])
    return {
        "least-squares": (ba.LeastSquares(groups, noise="learn"), X, F + noise / 2),
        "student-t": (ba.StudentT(groups, noise="learn"), X, F + noise / 2),
        "absolute": (ba.Absolute(groups, noise="learn"), X, F + noise / 2),
        "logistic": (ba.Logistic(groups), X, F + noise > 0),
        "softmax": (ba.Softmax(groups), X, np.digitize(F + noise, [-1, 1])),
        "negative-binomial": (ba.NegativeBinomial(groups), X, rng.poisson(np.exp(F) * rng.gamma(2, 1, len(F)))),
    }[name]


SMOOTH = [
    "least-squares",
    "student-t",
    "logistic",
    "softmax",
    "poisson",
    "binomial",
    "negative-binomial",
    "ordinal",
    "weibull",
]


@pytest.mark.parametrize("name", SMOOTH)
def test_the_marginal_is_laplaces_integral_of_the_density_and_has_its_gradient(name):
    X, F, rng = crossed()
    tempering = "posterior" if name in ("negative-binomial", "logistic") else "energy"
    arguments = {"beta": 1.5, "tempering": tempering, "frequency": rng.integers(1, 3, len(X))}
    posterior = ba.Posterior(*family(name, both(), X, F, rng), ba.Ridge(0.3), **arguments)
    problem = Multilevel(posterior)
    objective = Objective(problem)
    point = objective.start + rng.normal(0, 0.1, len(objective.start))
    marginal, (value,) = objective.marginal(point[None])

    outer, effects = objective.unpack(point[None, problem.p :])[0], problem.groups.effects
    w = problem.weights(point[None, : problem.p], outer, marginal.z)[0]
    moves = 1e-5 * np.eye(len(w))[effects]
    A = (posterior.gradient(w - moves) - posterior.gradient(w + moves))[:, effects] / 2e-5
    if name == "negative-binomial":  # lme4 takes the expected curvature
        A = posterior.gauss_newton(w)[effects, effects]
    assert np.abs(posterior.gradient(w)[effects]).max() < 1e-5
    assert value == approx(posterior.log_density(w) - np.linalg.slogdet(A / 1.5)[1] / 2, abs=1e-5)

    moves = 1e-4 * np.eye(len(point))
    expected = (objective.marginal(point + moves)[1] - objective.marginal(point - moves)[1]) / 2e-4
    assert objective.gradient(point[None], marginal)[0] == approx(expected, rel=1e-4, abs=2e-3)


def test_least_squares_has_the_maximum_of_the_exact_gaussian_likelihood():
    X, F, rng = crossed(rows=90)
    y = 1000 + 50 * (F + rng.normal(size=len(F)))
    by_g, by_h, design = X.g.values == X.g.values[:, None], X.h.values == X.h.values[:, None], X[["one", "x"]].values

    def loss(v):
        own = design @ (50 * np.array([[v[2], 0], [v[3], v[4]]]))
        cov = by_g * (own @ own.T) + by_h * (50 * v[5]) ** 2 + (50 * v[6]) ** 2 * np.eye(len(y))
        residual = y - 1000 - design @ v[:2] * 50
        return (residual @ np.linalg.solve(cov, residual) + np.linalg.slogdet(cov)[1]) / 2

    v = 50 * optimize.minimize(loss, [0, 0, 1, 0, 1, 1, 1]).x
    fit = ba.MLE().fit(ba.Posterior(ba.LeastSquares(both(), noise="learn"), X, y))
    found = fit.summary()["mean"]
    expected = {"one": 1000 + v[0], "x": v[1], SD: abs(v[2]), "sd(x|g)": np.hypot(v[3], v[4]), "noise": abs(v[6])}
    assert found[list(expected)].tolist() == approx(list(expected.values()), rel=1e-3)
    assert found["cor(intercept,x|g)"] == approx(np.sign(v[2]) * v[3] / np.hypot(v[3], v[4]), abs=1e-3)
    assert len(fit.warnings) == 1 and "Laplace's method" in fit.warnings[0]


def intercepts(model, y, regularizer=None, **more):
    """For y (groups, rows)."""
    X = pd.DataFrame({"one": 1.0, "g": np.repeat(np.arange(len(y)), y.shape[1])} | more)
    return ba.Posterior(model, X, y.ravel(), regularizer)


def binary(groups, size, spread, seed=0):
    rng = np.random.default_rng(seed)
    return rng.logistic(size=(groups, size)) < 0.4 + spread * rng.normal(size=(groups, 1))


@pytest.mark.parametrize("method", [ba.MLE(), ba.MAP()])
def test_an_sd_at_zero_is_said(method):
    y = np.tile([0, 1, 1, 0, 1], (8, 1))
    fit = method.fit(intercepts(ba.Logistic(ba.Grouped("g")), y))
    assert fit.mean[:2] == approx([np.log(1.5), 0], abs=1e-4) and fit.mean[1] == 0
    assert f"{SD} at zero" in fit.warnings[0]


def test_a_perfect_correlation_is_said():
    rng, x = np.random.default_rng(0), np.tile([-1.0, 0, 1, 2], 10)
    noise = rng.normal(size=(10, 1)) * [1, -1, -1, 1]  # which no intercept or slope can fit
    y = rng.normal(0, 3, (10, 1)) * (2 + x[:4]) + noise
    fit = ba.MLE().fit(intercepts(ba.LeastSquares(ba.Grouped(ba.Group("g", "x")), noise="learn"), y, x=x))
    assert fit.summary()["mean"]["cor(intercept,x|g)"] == approx(1) and "singular" in fit.warnings[0]


def test_an_mle_that_does_not_exist_or_is_not_unique_is_refused():
    y, rng = binary(10, 6, 1), np.random.default_rng(0)
    with pytest.raises(ba.NotApplicable, match=r"rises for ever along .*x"):
        ba.MLE().fit(intercepts(ba.Logistic(ba.Grouped("g")), y, x=y.ravel() & (rng.random(60) < 0.3)))
    with pytest.raises(ba.NotApplicable, match=r"not unique.*one, x"):
        ba.MLE().fit(intercepts(ba.Logistic(ba.Grouped("g")), y, x=2.0))
    with pytest.raises(ba.NotApplicable, match=r"level along sd\(intercept\|g\), noise"):
        ba.MLE().fit(intercepts(ba.LeastSquares(ba.Grouped("g"), noise="learn"), rng.normal(size=(40, 1))))


def exact_sd(log_likelihood, sds):
    """The posterior's mass at each of `sds`, from a function of the outputs (…, nodes) → (groups, …, nodes)."""
    b, z = np.linspace(-8, 8, 81)[:, None], np.linspace(-6, 6, 61)
    heights = [special.logsumexp(log_likelihood(b + sd * z) - z**2 / 2, axis=-1).sum(0) - sd for sd in sds]
    return special.softmax(np.array(heights) - b[:, 0] ** 2 / 8).sum(1)


def errors_of_mean(reference, values):
    """In Monte Carlo standard errors, for a function of the sd whose exact mean is zero."""
    means = np.array([each.nodes[1] @ values(each.nodes[0][:, 1]) for each in reference.replicates])
    return abs(means.mean()) / stats.sem(means)


@pytest.mark.parametrize("groups, size, spread", [(6, 8, 0.0), (60, 2, 3.0)])
def test_the_reference_is_exact_whether_the_sd_is_small_or_large(groups, size, spread):
    y = binary(groups, size, spread)
    k, sds = y.sum(1)[:, None, None], np.arange(0.04, 9, 0.08)
    mass = exact_sd(lambda F: k * F + size * special.log_expit(-F), sds)
    posterior = intercepts(ba.Logistic(ba.Grouped("g")), y, ba.Ridge(0.25))
    reference = best_reference(posterior, None, np.random.default_rng(0))
    assert reference.fit.diagnostics["ess"] >= 1000 and not reference.doubt
    for power in (1, 2):
        assert errors_of_mean(reference, lambda sd, power=power: sd**power - mass @ sds**power) < 4
    if spread:  # the control: Laplace's method is wrong here
        wrong = ba.MarginalLaplace().fit(posterior).mean[1]
        assert errors_of_mean(reference, lambda sd: sd - wrong) > 10


@pytest.mark.parametrize("beta, tempering", [(1, "energy"), (3, "energy"), (0.4, "posterior"), (3, "likelihood")])
def test_marginal_laplace_is_exact_for_least_squares(beta, tempering):
    y = np.random.default_rng(3).normal(size=(6, 1)) + np.random.default_rng(4).normal(size=(6, 4))
    posterior = intercepts(ba.LeastSquares(ba.Grouped("g", group_sd=2)), y, ba.Ridge(0.25)).at(
        beta, tempering=tempering
    )
    c, sds = 1 if tempering == "likelihood" else beta, np.arange(0.01, 15, 0.02)
    covs = [(4 + sd**2 * np.kron(np.eye(6), np.ones((4, 4)))) / c + np.eye(24) / beta for sd in sds]
    heights = np.array([stats.multivariate_normal(cov=cov).logpdf(y.ravel()) for cov in covs]) - c * sds / 2
    mass, fit = special.softmax(heights), ba.MarginalLaplace().fit(posterior)
    expected = np.interp([0.05, 0.5, 0.95], np.cumsum(mass), sds + 0.01)
    assert fit.quantiles(np.array([0.05, 0.5, 0.95]))[:, 1] == approx(expected, abs=0.015 * np.ptp(expected))
    assert not fit.warnings
    if tempering == "energy":
        assert fit.log_evidence == approx(special.logsumexp(heights) + np.log(0.02 * c / 2), abs=0.01)


def test_marginal_laplace_follows_the_skew_of_a_coefficient():
    """With an sd held near zero by its prior, the rate under a flat prior on its log is Gamma(total count, rows)."""
    y = np.array([[1, 0, 0, 1], [0, 2, 0, 1], [1, 0, 1, 1]])
    fit, levels = ba.MarginalLaplace().fit(intercepts(ba.Poisson(ba.Grouped("g", group_sd=1e-3)), y)), [0.05, 0.5, 0.95]
    expected = np.log(stats.gamma(y.sum(), scale=1 / y.size).ppf(levels))
    assert fit.quantiles(np.array(levels))[:, 0] == approx(expected, abs=0.02)  # a Gaussian misses by 0.12


@pytest.mark.parametrize("seed", range(4))
def test_the_reference_refines_and_agrees_with_marginal_laplace_where_that_is_exact(seed):
    X, F, rng = crossed(rows=60)
    posterior = ba.Posterior(*family("least-squares", ba.Grouped(ba.Group("g", "x")), X, F, rng), ba.Ridge(0.1), beta=2)
    reference, fit = best_reference(posterior, None, np.random.default_rng(seed)), ba.MarginalLaplace().fit(posterior)
    assert np.abs((fit.mean - reference.fit.mean) / fit.sd()).max() < 0.15
    assert fit.sd() == approx(reference.fit.sd(), rel=0.12)
    before = reference.fit.diagnostics["ess"]
    assert reference.refine() and reference.fit.diagnostics["ess"] > 3 * before


@pytest.mark.parametrize("name", ["absolute", "ordinal"])
def test_the_reference_satisfies_steins_identity(name):
    """Under the posterior, the gradient of its log has mean zero, and its product with a weight has mean −1."""
    X, F, rng = crossed(rows=60)
    posterior = ba.Posterior(*family(name, ba.Grouped(["g", "h"]), X, F, rng), ba.Ridge(0.5))
    reference, free = best_reference(posterior, None, rng), posterior.unconstrained()
    assert not reference.doubt
    centre, products = reference.fit.nodes[1] @ free.from_declared(reference.fit.nodes[0]), []
    for replicate in reference.replicates:
        points, weights = replicate.nodes
        u = free.from_declared(points)
        gradients = free.gradient(u)
        products.append(weights @ np.c_[gradients, gradients * (u - centre) + 1])
    errors = np.mean(products, axis=0) / stats.sem(products)
    assert np.sqrt(np.mean(errors**2)) < 1.8 and np.abs(errors).max() < 7  # Student's t, with seven degrees of freedom
    assert (np.abs(np.mean(products, axis=0) - 1) / stats.sem(products))[len(centre) :].max() > 10


def test_the_default_verdict_covers_the_sd():
    result = ba.compare(intercepts(ba.Logistic(ba.Grouped("g")), binary(150, 2, 3), ba.Ridge(0.1)), betas=1)
    table = result.table.set_index("method")
    assert table.verdict["marginal-laplace"] == "off" and SD in table.note["marginal-laplace"]
    assert table.verdict["corrected-marginal-laplace"] == "ok"
    assert "inapplicable" not in set(table.verdict)


def test_methods_that_need_a_joint_mode_refuse_groups_at_once():
    posterior = intercepts(ba.Logistic(ba.Grouped("g")), binary(10, 2, 3), ba.Ridge(0.1))
    table = ba.compare(posterior, ["closed-form", "laplace", "taylor", "emcee"], betas=1).table
    assert set(table.verdict) == {"inapplicable"} and table.evaluations.sum() == 0


def test_marginal_laplace_says_why_it_does_not_apply():
    y = np.random.default_rng(0).normal(size=(5, 4))
    for posterior, reason in [
        (intercepts(ba.LeastSquares(), y), "no groups"),
        (intercepts(ba.Absolute(ba.Grouped("g")), y), "curvature is not continuous"),
        (intercepts(ba.LeastSquares(ba.Grouped("g")), y, ba.Lasso(1)), "kink or a bound"),
    ]:
        with pytest.raises(ba.NotApplicable, match=reason):
            ba.MarginalLaplace().fit(posterior)


def test_new_groups_get_the_whole_spread_and_share_their_effect():
    y = np.random.default_rng(0).normal(size=(8, 1)) * 2 + np.random.default_rng(1).normal(size=(8, 5))
    fit = ba.MLE().fit(intercepts(ba.LeastSquares(ba.Grouped("g")), y))
    (mean, sd), effect = fit.mean[:2], fit.draws(1)["intercept|g"][0, 3]
    predictive = fit.predict(pd.DataFrame({"one": 1, "g": [3, 99, 99, 50]}))
    assert predictive.mean == approx([mean + effect, mean, mean, mean])
    assert predictive.variance == approx([1, *[1 + sd**2] * 3])
    assert predictive.log_prob(np.full(4, 2.0))[1] == approx(stats.norm(mean, np.hypot(1, sd)).logpdf(2), abs=2e-3)
    cov = np.cov(predictive.sample(4000).T)
    assert cov[1] / (1 + sd**2) == approx([0, 1, sd**2 / (1 + sd**2), 0], abs=0.08)


def test_many_groups_get_fewer_draws_which_are_still_right():
    """Under a known noise of 1, a group's mean of two rows is shrunk by sd² / (sd² + 1/2)."""
    rng = np.random.default_rng(5)
    y = rng.normal(size=(3000, 1)) + rng.normal(size=(3000, 2))
    fit = ba.MarginalLaplace().fit(intercepts(ba.LeastSquares(ba.Grouped("g")), y))
    draws, variance = fit.draws(fit.size), y.mean(1).var()
    shrinkage = 1 - 0.5 / variance
    assert fit.size == 2048 and ba.coefficients(fit)["sd"].iloc[0] == approx(np.sqrt(variance / 3000), rel=0.02)
    assert draws["intercept|g"].mean(0) == approx(shrinkage * (y.mean(1) - y.mean()), abs=0.02)
    assert draws["intercept|g"].std(0) == approx(np.sqrt(shrinkage / 2), rel=0.03)
