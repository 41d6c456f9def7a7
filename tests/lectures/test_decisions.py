import numpy as np
import pytest
from oracles import regression_data
from pytest import approx
from sklearn.svm import LinearSVC

import bayesapprox as ba
from bayesapprox.lectures import score_decisions, train_energy

X = np.c_[np.ones(80), np.random.default_rng(0).normal(size=(80, 2))]
Y = 1 * (np.random.default_rng(1).logistic(size=80) < X @ [0.3, 2, -1])
INPUTS, TARGETS = regression_data()
LOG_BARRIER = ba.EnergyModel(lambda w, y, X: (y / w[0]) ** 2 / 2 + np.log(w[0]), [1], bounds=[(0, None)])


def test_dropping_a_constant_free_energy_is_harmless():
    rule = train_energy(ba.Posterior(ba.LeastSquares(), INPUTS, TARGETS, ba.Ridge(2.0), beta=7))
    ridge = np.linalg.solve(INPUTS.T @ INPUTS + 2 * np.eye(3), INPUTS.T @ TARGETS)
    assert rule.weights == approx(ridge, abs=1e-6) and rule.collapse is None and not rule.warnings
    assert rule.decide(100 * INPUTS) == approx(100 * INPUTS @ rule.weights, abs=1e-5)
    assert not hasattr(rule, "predict")


def test_the_margin_loss_is_the_support_vector_machine():
    theirs = LinearSVC(loss="hinge", C=0.5, fit_intercept=False, tol=1e-9, max_iter=10**6, random_state=0).fit(X, Y)
    rule = train_energy(ba.Posterior(ba.Logistic(), X, Y, ba.Ridge(2.0)), "margin")
    assert rule.weights == approx(theirs.coef_[0], abs=1e-3) and not rule.warnings
    assert rule.value == approx(np.maximum(0, 1 - (2 * Y - 1) * (X @ rule.weights)).sum() + rule.weights @ rule.weights)
    assert rule.decide(X).tolist() == theirs.predict(X).tolist()


def test_the_margin_loss_over_three_classes():
    classes = np.digitize(X[:, 1] + X[:, 2] ** 2, [0, 1.2])
    model = ba.EnergyModel(lambda w, y, X: -(w.reshape(3, 3)[y] * X).sum(1), np.zeros(9), ba.Classes(3))
    theirs = LinearSVC(multi_class="crammer_singer", fit_intercept=False, tol=1e-8, random_state=0).fit(X, classes)
    rule = train_energy(ba.Posterior(model, X, classes, ba.Ridge(1.0)), "margin")
    assert rule.weights == approx(theirs.coef_.ravel(), abs=5e-3)


def test_the_perceptron_separates_what_can_be_separated():
    classes = X[:, 1] > 0.3
    assert train_energy(ba.Posterior(ba.Logistic(), X, classes), "perceptron").decide(X).tolist() == classes.tolist()


def learned_scale(bound):
    def energy(w, y, X):
        return (y - w[0]) ** 2 / (2 * w[1] ** 2) if bound else (y - w[0]) ** 2 * np.exp(-2 * w[1]) / 2

    return ba.Posterior(ba.EnergyModel(energy, [0, 1], bounds=[None, (0, None) if bound else None]), None, TARGETS)


@pytest.mark.parametrize(
    ("posterior", "loss", "collapse"),
    [
        (ba.Posterior(ba.Logistic(), X, Y), "energy", "unbounded"),
        (ba.Posterior(ba.Logistic(), X, Y, ba.Ridge([0, 1, 1])), "energy", "unbounded"),
        (ba.Posterior(ba.Logistic(), X, Y, ba.Lasso(1.0)), "energy", "unbounded"),
        (ba.Posterior(ba.Gaussian(), None, [1.0, 2.0]), "energy", None),
        (ba.Posterior(LOG_BARRIER, None, [0.0, 0.0]), "energy", "unbounded"),
        (ba.Posterior(ba.Logistic(), X, Y, ba.Ridge(1.0)), "perceptron", "flat"),
        (ba.Posterior(ba.Logistic(), X, Y), "perceptron", "flat"),
        (learned_scale(True), "energy", "flat"),
        (learned_scale(False), "energy", "flat"),
    ],
)
def test_a_collapse_is_named(posterior, loss, collapse):
    rule = train_energy(posterior, loss)
    assert rule.collapse == collapse
    if collapse:
        with pytest.raises(ba.NotApplicable, match=f"Collapse: .*{collapse}"):
            rule.decide(X if posterior.X.size else None)


def test_a_rule_that_ignores_its_inputs_says_so():
    rule = train_energy(ba.Posterior(ba.Logistic(), X, Y, ba.Ridge([0.01, 10, 10])))
    assert rule.weights == approx(X.T @ Y / [0.01, 10, 10], rel=1e-4)
    assert rule.collapse is None and "same class" in rule.warnings[0]


def test_a_count_is_decided_by_its_least_energy():
    posterior = ba.Posterior(ba.Poisson(), [[1, 0], [1, 1], [1, 2], [1, 3]], [1, 2, 8, 19])
    rule = train_energy(posterior)
    assert rule.weights == approx(ba.MLE().fit(posterior).mean, abs=1e-5)
    assert rule.decide([[1, -3], [1, 6]]).tolist() == np.floor(np.exp([[1, -3], [1, 6]] @ rule.weights)).tolist()


def test_scores_beside_map():
    posterior = ba.Posterior(ba.Logistic(), X[:50], Y[:50], ba.Ridge(1.0))
    table = score_decisions(posterior, X[50:], Y[50:]).set_index("loss")
    assert table.error["map"] == approx(np.mean((X[50:] @ ba.MAP().fit(posterior).mean > 0) != Y[50:]))
    assert table.gap["margin"] == approx(table.error["margin"] - table.error["map"])
    assert table.collapse["perceptron"] == "flat" and np.isnan(table.error["perceptron"])


def test_refusals():
    posterior = ba.Posterior(ba.LeastSquares(), INPUTS, TARGETS)
    with pytest.raises(ba.NotApplicable, match="compares classes"):
        train_energy(posterior, "margin")
    with pytest.raises(ValueError, match="Choose from: energy, perceptron, margin"):
        train_energy(posterior, "hinge")
    with pytest.raises(ValueError, match="Pass y_test"):
        score_decisions(posterior, INPUTS, None)
