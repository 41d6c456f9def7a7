"""Held-out scores, and the choice of β."""

import numpy as np
import pytest
from oracles import line, logistic_data, regression_data
from pytest import approx
from scipy import stats
from sklearn import metrics

import bayesapprox as ba


def test_scores_of_classifiers_agree_with_scikit_learn():
    X, y = logistic_data(400)
    posterior = ba.Posterior(ba.Logistic(), X[:30], y[:30], ba.Ridge(1))
    fits = [ba.MLE().fit(posterior), ba.Laplace().fit(posterior)]
    scores = ba.score(fits, X[30:], y[30:])
    p = [fit.predict(X[30:]).probabilities for fit in fits]
    assert scores.table.log_loss.tolist() == approx([metrics.log_loss(y[30:], each) for each in p])
    assert scores.table.accuracy.tolist() == approx([metrics.accuracy_score(y[30:], each.argmax(1)) for each in p])
    paired = np.log(p[0] / p[1])[np.arange(370), y[30:]]
    assert scores.table.log_loss_gap_se.max() == approx(stats.sem(paired))
    assert scores.table.log_loss_gap.max() == approx(abs(paired.mean()))
    assert scores.calibration.groupby("method")["count"].sum().tolist() == [370, 370]


def test_coverage_is_nominal_only_when_the_noise_is_right():
    X, y = regression_data(3000)
    fits = {
        noise: ba.ClosedForm().fit(ba.Posterior(ba.LeastSquares(noise=noise), X[:1000], y[:1000]))
        for noise in (0.5, 0.25)
    }
    right, wrong = ba.score(fits, X[1000:], y[1000:]).table.itertuples()
    assert right.coverage == approx(0.9, abs=4 * right.coverage_se)
    assert wrong.coverage == approx(2 * stats.norm.cdf(stats.norm.ppf(0.95) / 2) - 1, abs=4 * wrong.coverage_se)
    assert right.rmse == approx(0.5, abs=4 * right.rmse_se)
    assert right.rmse_se == approx(0.5 / np.sqrt(4000), rel=0.15)
    assert right.calibration_error < 0.03 < 0.2 < wrong.calibration_error


def test_cross_validation_by_single_rows_is_leave_one_out():
    posterior = ba.Posterior(ba.LeastSquares(), *regression_data(12), ba.Ridge(1), beta=3, tempering="likelihood")
    table = ba.cross_validate(posterior, ["closed-form"], folds=12).table
    assert -12 * table.log_loss[0] == approx(ba.ClosedForm().fit(posterior).loo())


def test_a_method_that_fails_on_a_fold_gets_a_note_and_no_score():
    table = ba.cross_validate(
        ba.Posterior(ba.Logistic(), [-2, -1, 1, 2, 3, 0.5], [0, 0, 1, 1, 1, 0], ba.Ridge(1)), ["map", "mle"], folds=3
    ).table
    assert table.log_loss.isna().tolist() == [False, True]
    assert "separation" in table.note[1]


def test_an_influential_row_is_flagged_in_leave_one_out():
    posterior = ba.Posterior(ba.StudentT(df=50), [0.1, 0.2, 0.1, 9], [0, 0.3, 0, 9], ba.Ridge(0.1))
    assert "row 3" in ba.Emcee().fit(posterior).loo().warnings[0]
    with pytest.raises(ba.NotApplicable, match="cross_validate"):
        ba.MAP().fit(posterior).loo()


def test_the_optima_of_the_linear_model():
    assert ba.choose_beta(line(), "evidence").beta == approx(15 / 7, rel=1e-3)
    X, y = regression_data(40)
    hat = X @ np.linalg.solve(X.T @ X + np.eye(3), X.T)
    choice = ba.choose_beta(ba.Posterior(ba.LeastSquares(), X, y, ba.Ridge(1)))
    assert choice.beta == approx(40 / ((y - hat @ y) ** 2 / (1 - np.diag(hat))).sum(), rel=1e-3)
    assert not any("edge" in warning for warning in choice.warnings)


def test_held_out_rows_recover_the_noise():
    X, y = regression_data(2000)
    choice = ba.choose_beta(
        ba.Posterior(ba.LeastSquares(), X[:500], y[:500]), "held-out", X_test=X[500:], y_test=y[500:]
    )
    assert choice.beta == approx(4, rel=4 * np.sqrt(2 / 1500))
    assert not choice.warnings


def test_safebayes_is_the_sequential_expected_log_loss():
    X, y = regression_data(15, 2, noise=3)
    posterior = ba.Posterior(ba.LeastSquares(), X, y, ba.Ridge(1), tempering="likelihood")

    def expected(beta):
        total = 0
        for i in range(1, 15):
            cov = np.linalg.inv(beta * X[:i].T @ X[:i] + np.eye(2))
            total += stats.norm.logpdf(y[i], X[i] @ cov @ (beta * X[:i].T @ y[:i])) - X[i] @ cov @ X[i] / 2
        return total

    assert ba.choose_beta(posterior, "safebayes", [0.2, 1]).table.score.tolist() == approx([expected(0.2), expected(1)])
    sampled = ba.choose_beta(posterior, "safebayes", [0.2, 1], method="emcee").table
    assert sampled.gap.min() == approx(-abs(expected(0.2) - expected(1)), abs=4 * sampled.gap_se.max())


def test_an_edge_and_a_flat_curve_are_said():
    posterior = ba.Posterior(ba.LeastSquares(), *regression_data(200), ba.Ridge(1))
    assert "edge" in ba.choose_beta(posterior, betas=[0.1, 0.3, 1]).warnings[0]
    assert "flat" in ba.choose_beta(posterior.at(1, tempering="posterior"), betas=[4, 16, 64]).warnings[0]


@pytest.mark.parametrize(
    ("by", "tempering"), [("evidence", "posterior"), ("evidence", "likelihood"), ("safebayes", "energy")]
)
def test_a_criterion_is_refused_where_it_is_not_valid(by, tempering):
    with pytest.raises(ba.NotApplicable, match=tempering):
        ba.choose_beta(line(tempering=tempering), by)


def test_evidence_needs_a_proper_prior():
    with pytest.raises(ba.NotApplicable, match="improper"):
        ba.choose_beta(ba.Posterior(ba.LeastSquares(), *regression_data()), "evidence")
