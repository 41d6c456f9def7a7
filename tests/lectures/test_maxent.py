import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import TEMPERINGS, differences, powers
from pytest import approx
from scipy.special import log_softmax, softmax

import bayesapprox as ba
from bayesapprox.lectures import iterative_scaling, maximum_entropy

FACES, ROLLS = np.arange(1.0, 7), [5, 5, 1, 3]


def problem(features, samples, regularizer=None, **options):
    return ba.Posterior(ba.MaxEnt(features), None, samples, regularizer, **options)


def scattered(seed, m=15):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(30, 3)) * [1, 100, 0.01] + [0, 500, -3], rng.integers(30, size=m)


def distribution(posterior):
    return ba.MAP().fit(posterior).predict().probabilities[0]


def test_the_loaded_die_three_ways():
    die = problem(FACES, ROLLS)
    scaled, direct = iterative_scaling(die, tolerance=1e-12), maximum_entropy(die)
    assert [*ba.MLE().fit(die).mean, *scaled.weights] == approx([0.3710489381] * 2, abs=1e-9)
    assert [q[5] for q in (distribution(die), scaled.probabilities, direct.probabilities)] == approx([0.3474940658] * 3)
    assert (direct.entropy, scaled.losses[-1]) == approx((1.6135810982, 1.6135810982), abs=1e-9)
    assert scaled.converged and scaled.warnings == direct.warnings == ()


@given(st.integers(0, 1000), st.sampled_from([0, 0.02, 0.3]))
def test_duality(seed, width):
    features, samples = scattered(seed)
    b = width * features.std(0)
    posterior = problem(features, samples, ba.Lasso(15 * b))
    w, direct, scaled = ba.MAP().fit(posterior).mean, maximum_entropy(posterior), iterative_scaling(posterior)
    assert direct.probabilities == approx(softmax(features @ w), abs=1e-6)
    assert direct.entropy == approx(posterior.loss(w) / 15, abs=1e-8)
    assert (np.abs(direct.probabilities @ features - features[samples].mean(0)) <= b + 1e-7).all()
    assert scaled.converged and scaled.probabilities == approx(direct.probabilities, abs=1e-5)
    assert np.diff(scaled.losses).max(initial=0) < 1e-13 and scaled.losses[-1] == approx(direct.entropy)
    assert (scaled.weights == 0).tolist() == (w == 0).tolist()


def test_a_round_is_the_lectures_update():
    f = np.array([[0.0, 1], [0.5, 0.25], [1, 0], [0, 0]])
    full, samples = np.c_[f, 1 - f.sum(1)], [0, 1, 1, 2, 3]
    once = iterative_scaling(problem(f, samples), rounds=1)
    assert once.probabilities == approx(softmax(full @ np.log(full[samples].mean(0) / full.mean(0))))
    assert not once.converged and "not converged" in once.warnings[0] and len(once.losses) == 2


@pytest.mark.parametrize("tempering", TEMPERINGS)
def test_the_constraints_follow_the_temperature(tempering):
    posterior = problem(FACES, ROLLS, ba.Lasso(1.0), beta=2, tempering=tempering)
    width = 1 / 8 if tempering == "likelihood" else 1 / 4
    assert maximum_entropy(posterior).probabilities @ FACES == approx(4.5 - width)
    assert iterative_scaling(posterior).weights == approx(ba.MAP().fit(posterior).mean, abs=1e-6)


@pytest.mark.parametrize("width", [0, 0.05])
def test_duality_on_the_sloths(width):
    table = ba.datasets.load("bradypus")
    features = table.drop(columns=["presence", "ecoreg"])
    posterior = problem(features, np.flatnonzero(table.presence), ba.Lasso(116 * width * features.std()))
    assert maximum_entropy(posterior).probabilities == approx(distribution(posterior), abs=1e-7)


@pytest.mark.parametrize(
    ("features", "samples", "limit", "names"),
    [
        ([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1], [0.25, 0.75, 0, 0], "rain,"),
        ([[0, 0], [0, 1], [1, 0], [1, 1]], [3, 3], [0, 0, 0, 1], "rain, heat,"),
        ([[0, 0], [0, 2], [2, 0], [1, 1], [2, 1.5]], [1, 4], [0, 0.5, 0, 0, 0.5], "rain, heat,"),
        ([[0, 0], [0, 2], [2, 0], [1, 1]], [3], [0, 1 / 3, 1 / 3, 1 / 3], "rain, heat,"),
    ],
)
def test_a_solution_in_the_closure(features, samples, limit, names):
    posterior = ba.Posterior(ba.MaxEnt(features, names=["rain", "heat"]), None, samples)
    with pytest.raises(ba.NotApplicable, match=f"extreme of {names} .*closure"):
        ba.MLE().fit(posterior)
    direct, scaled = maximum_entropy(posterior), iterative_scaling(posterior, rounds=2000)
    assert direct.probabilities == approx(limit, abs=1e-9) and (direct.probabilities == 0).sum() == limit.count(0)
    assert scaled.probabilities == approx(limit, abs=0.01) and scaled.weights is None
    assert names in direct.warnings[0] and names in scaled.warnings[0]
    assert distribution(problem(features, samples, ba.Lasso(0.1))).min() > 0


def test_collinear_and_constant_features_change_no_distribution():
    twice = np.c_[FACES, 2 * FACES, np.ones(6)]
    for solve in (maximum_entropy, iterative_scaling):
        assert solve(problem(twice, ROLLS)).probabilities[5] == approx(0.3474940658, abs=1e-6)
    assert distribution(problem(twice, ROLLS, ba.Lasso([1, 2, 1]))) @ FACES == approx(4.25)


def test_derivatives():
    posterior, w = problem(np.random.default_rng(0).normal(size=(9, 3)), [1, 4, 4], beta=2), np.array([0.3, -1, 0.5])
    assert posterior.gradient(w) == approx(differences(posterior.log_density, w))
    assert posterior.hessian(w) == approx(differences(posterior.gradient, w))


@pytest.mark.parametrize("tempering", TEMPERINGS)
def test_the_posterior_predictive(tempering):
    (inside, power, prior), w = powers(2, tempering), np.linspace(-5, 5, 2001)
    log_q = log_softmax(inside * np.outer(w, FACES), axis=1)
    exact = softmax(power * log_q[:, ROLLS].sum(1) - prior * np.abs(w)) @ np.exp(log_q)
    result = ba.compare(problem(FACES, ROLLS, ba.Lasso(1.0), tempering=tempering), ["map"], 2)
    predictive = result.reference(2).predict()
    assert predictive.probabilities[0] == approx(exact, abs=1e-3)
    assert predictive.mean == approx(exact @ np.arange(6), abs=5e-3)
    assert np.bincount(predictive.sample(4000).ravel()) / 4000 == approx(exact, abs=0.025)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: problem(FACES, [6]), "indices of locations"),
        (lambda: ba.MaxEnt([[1.0]]), "two or more locations"),
        (lambda: ba.Posterior(ba.MaxEnt(FACES), [[1.0]], [0]), "takes no inputs"),
        (lambda: iterative_scaling(problem(FACES, ROLLS, ba.Ridge(1))), "use MAP"),
        (lambda: maximum_entropy(ba.Posterior(ba.Bernoulli(), None, [1])), "MaxEnt"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
