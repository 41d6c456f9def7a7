"""Predictions made elsewhere, as a fit without weights."""

import numpy as np
import pytest
from oracles import line, logistic_data
from pytest import approx
from scipy import stats
from scipy.special import softmax

import bayesapprox as ba

X, Y = logistic_data(40, 2)
LOGISTIC = ba.Posterior(ba.Logistic(), X, Y, ba.Ridge(1.0))
SOFTMAX = ba.Posterior(ba.Softmax(), X, np.arange(40) % 3, ba.Ridge(1.0), beta=2)
from_predictions = ba.Approximation.from_predictions


def test_logits_are_averaged_as_probabilities_at_any_of_their_rows(tmp_path):
    logits = np.random.default_rng(0).normal(size=(5, 40, 3))
    expected = softmax(2 * logits, axis=2)
    for fit in from_predictions(SOFTMAX, X, logits), from_predictions(SOFTMAX, X, probabilities=expected):
        assert fit.predict(X[::-3].astype("float32")).probabilities == approx(expected.mean(0)[::-3])
        assert np.mean(fit.predict(X[:1]).sample(4000) == 0) == approx(expected[:, 0, 0].mean(), abs=0.03)
        fit.save(tmp_path / "fit.nc")
        assert ba.load(tmp_path / "fit.nc").predict(X).probabilities == approx(expected.mean(0))
    with pytest.raises(ba.NotApplicable, match="cannot predict at others"):
        fit.predict(X + 0.01).probabilities  # noqa: B018
    with pytest.raises(ba.NotApplicable, match="no weights"):
        fit.summary()


def test_outputs_get_the_models_noise():
    fit = from_predictions(line(beta=4), [[1, 3], [1, 5]], [[1, 2], [3, 2]])
    expected = [stats.norm([1, 3], 0.5).pdf(1.5).mean(), stats.norm(2, 0.5).pdf(0)]
    assert np.exp(fit.predict([[1, 3], [1, 5]]).log_prob([1.5, 0])) == approx(expected)


def test_the_noise_of_members_counts_only_if_they_are_a_sample():
    """Members drawn from the exact posterior are a faithful method, and yet an unfaithful dozen."""
    posterior, new = ba.Posterior(ba.Logistic(), X[:10], Y[:10], ba.Ridge(1.0)), X[10:]
    exact = ba.compare(posterior, "map", 1, X_test=new).reference()
    points, weights = exact.nodes
    rng, fits = np.random.default_rng(0), {}
    for k in range(10):
        outputs = points[rng.choice(len(points), 12, p=weights)] @ new.T
        fits |= {(k, sampled): from_predictions(posterior, new, outputs, sampled=sampled) for sampled in (False, True)}
    many = points[rng.choice(len(points), 40_000, p=weights)] @ new.T
    fits["many"] = from_predictions(posterior, new, many, sampled=True)
    fits["shifted"] = from_predictions(posterior, new, many[:400] + 0.5, sampled=True)
    table = ba.compare(posterior, fits, 1, X_test=new).table
    assert (table.verdict[:20:2] == "off").sum() >= 8 and (table.error_se[:20:2] < 1e-3).all()
    assert (table.verdict[1:20:2] == "unsure").all() and table.note[1:20:2].str.contains("too few members").all()
    assert table.verdict[20:].tolist() == ["ok", "off"]


def test_a_comparison_of_predictions_is_reported_and_saved(tmp_path):
    p = ba.compare(LOGISTIC, "map", 1, X_test=X).reference().predict(X).probabilities
    result = ba.compare(LOGISTIC, {"given": from_predictions(LOGISTIC, X, probabilities=p)}, 1, X_test=X, y_test=Y)
    assert result.table.verdict.tolist() == ["ok"]
    result.report(tmp_path / "report.html")
    result.save(tmp_path / "result.nc")
    assert ba.load(tmp_path / "result.nc").log_losses().equals(result.log_losses())


@pytest.mark.parametrize(
    ("posterior", "given", "message"),
    [
        (LOGISTIC, {}, "either outputs or probabilities"),
        (LOGISTIC, {"outputs": np.zeros((40, 5))}, r"shape \(members, 40\)"),
        (SOFTMAX, {"outputs": np.zeros((5, 40))}, r"shape \(members, 40, 3\)"),
        (LOGISTIC, {"probabilities": np.full(40, 0.5)}, r"shape \(40, 2\)"),
        (LOGISTIC, {"probabilities": np.full((40, 2), 0.6)}, "sum to 1"),
        (LOGISTIC, {"probabilities": np.full((40, 2), 0.5), "sampled": True}, "at least 4"),
        (ba.Posterior(ba.LeastSquares(), X, Y), {"probabilities": np.full((40, 2), 0.5)}, "no class"),
        (ba.Posterior(ba.LeastSquares(noise="learn"), X, Y), {"outputs": np.zeros((5, 40))}, "also learns 'noise'"),
    ],
)
def test_bad_predictions_are_refused(posterior, given, message):
    with pytest.raises(ValueError, match=message):
        from_predictions(posterior, X, **given)
