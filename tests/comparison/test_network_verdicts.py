"""Verdicts and the cold-posterior curve on a network, against importance sampling from its prior."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from pytest import approx
from scipy.special import expit, softmax

import bayesapprox as ba

rng = np.random.default_rng(0)
X, NEW = rng.normal(size=(6, 2)), rng.normal(size=(12, 2))
Y, NEW_Y = (1.0 * (inputs[:, 0] * inputs[:, 1] > 0) for inputs in (X, NEW))
POSTERIOR = ba.Posterior(ba.Logistic(ba.MLP(3)), X, Y, ba.Ridge(0.5), tempering="posterior")


def exact(beta):
    """P(y = 1) at NEW, to about 0.001."""
    W = np.random.default_rng(1).normal(0, (0.5 * beta) ** -0.5, (200_000, 13))
    hidden = np.tanh(W[:, :6].reshape(-1, 3, 2) @ np.vstack([X, NEW]).T + W[:, 6:9, None])
    F = np.einsum("kh,khn->kn", W[:, 9:12], hidden) + W[:, 12:]
    return softmax(beta * (Y * F[:, :6] - np.logaddexp(0, F[:, :6])).sum(1)) @ expit(F[:, 6:])


def log_losses(p):
    return -np.log(np.where(NEW_Y == 1, p, 1 - p))


def test_the_default_shortcuts_are_judged_and_scored_at_each_beta():
    result = ba.compare(POSTERIOR, betas=[1, 2], X_test=NEW, y_test=NEW_Y, tolerance=0.005)
    truth = {beta: exact(beta) for beta in (1, 2)}
    assert {"ensemble", "last-layer-laplace", "kronecker-laplace"} < set(result.table.method)
    for row in result.table.itertuples():
        error = np.abs(result.fit(row.method, row.beta).predict(NEW).probabilities[:, 1] - truth[row.beta]).mean()
        assert row.error == approx(error, abs=4 * row.error_se + 0.001) and row.verdict == "off"

    curve = result.log_losses().set_index(["method", "beta"])
    gaps = log_losses(truth[2]) - log_losses(truth[1])
    assert curve.log_loss["reference", 1] == approx(log_losses(truth[1]).mean(), abs=0.02)
    assert curve.gap["reference", 2] == approx(gaps.mean(), abs=0.02)
    cold, warm = (-result.fit("kronecker-laplace", beta).predict(NEW).log_prob(NEW_Y) for beta in (2, 1))
    assert curve.gap_se["kronecker-laplace", 2] == approx(np.std(cold - warm, ddof=1) / np.sqrt(12))
    cold, warm = (-result.reference(beta).predict(NEW).log_prob(NEW_Y) for beta in (2, 1))
    assert curve.gap_se["reference", 2] > 1.001 * np.std(cold - warm, ddof=1) / np.sqrt(12)  # the chains' own noise
    assert len(ba.plots.log_loss_vs_beta(result, ax=Figure()).axes[0].get_legend().get_texts()) >= 6


def test_beta_is_chosen_by_the_sampled_predictions():
    choice = ba.choose_beta(POSTERIOR, "held-out", [2], X_test=NEW, y_test=NEW_Y)
    assert choice.method == "reference" and not choice.table.note[0]
    assert choice.table.score[0] / 12 == approx(-log_losses(exact(2)).mean(), abs=0.02)


def test_a_network_too_large_to_sample_is_refused_and_can_still_be_scored():
    large = ba.Posterior(ba.Logistic(ba.MLP((150, 150))), X, Y, ba.Ridge(0.5), tempering="posterior")
    with pytest.raises(ba.NotApplicable, match=r"too large to sample.*23,251.*weights=.*choose_beta"):
        ba.compare(large)
    with pytest.raises(ba.NotApplicable, match='Choose by "held-out"'):
        ba.choose_beta(large)
    choice = ba.choose_beta(large, "held-out", [1], X_test=NEW, y_test=NEW_Y)
    assert choice.method == "kronecker-laplace" and np.isfinite(choice.table.score).all()


def test_log_losses_need_targets():
    with pytest.raises(ba.NotApplicable, match="y_test"):
        ba.compare(ba.Posterior(ba.LeastSquares(), X, Y, ba.Ridge(1)), "map", 1).log_losses()
