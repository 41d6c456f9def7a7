"""`compare`: its errors against independent ones, its verdicts, and its manners."""

import numpy as np
import pandas as pd
import pytest
from oracles import TEMPERINGS, gaussian, line, logistic_data, logistic_probability, one_weight, orings, regression_data
from pytest import approx
from scipy import special, stats

import bayesapprox as ba
from bayesapprox.comparison import metrics
from bayesapprox.comparison.metrics.base import Subject
from bayesapprox.comparison.references.given import Given


class Fixed:
    """A user's own method."""

    name = "fixed"

    def __init__(self, build):
        self.build = build

    def fit(self, posterior, seed):
        return self.build(posterior)


@pytest.mark.parametrize("tempering", TEMPERINGS)
def test_errors_on_the_orings_are_the_true_ones(tempering):
    posterior = orings(tempering=tempering)
    result = ba.compare(posterior, betas=[0.5, 4], X_test=posterior.X, y_test=posterior.y)
    assert result.table.method.tolist() == ["map", "mle", "closed-form", "laplace", "taylor", "emcee"] * 2
    for row in result.table.query("method != 'closed-form'").itertuples():
        p = result.fit(row.method, row.beta).predict(posterior.X).probabilities[:, 1]
        gaps = np.abs(p - logistic_probability(posterior.at(row.beta), 0.16, posterior.X))
        assert (row.error, row.worst_error) == approx((gaps.mean(), gaps.max()), abs=2e-4)
        assert row.verdict == ("ok" if gaps.mean() < 0.01 else "off")
        assert row.log_loss == approx(-np.log(np.where(posterior.y, p, 1 - p)).mean())
        assert (row.tempering, row.reference) == (tempering, "quadrature")


def test_the_other_metrics():
    posterior, X = orings(), np.array([[1, -3.9], [1, 0], [1, 3]])
    exact = logistic_probability(posterior, 0.16, X)
    fit = ba.MAP().fit(posterior).predict(X).probabilities
    ratio = np.abs(np.log(fit / np.c_[1 - exact, exact])).max()
    for metric, expected in [("max-tv", np.abs(fit[:, 1] - exact).max()), ("log-ratio", ratio)]:
        result = ba.compare(posterior, "map", 1, X_test=X, metric=metric)
        assert result.table.error[0] == approx(expected, rel=2e-3)
    assert ba.compare(posterior, "map", 1, X_test=X).errors()["map"].tolist() == approx(
        np.abs(fit[:, 1] - exact), abs=1e-4
    )


@pytest.mark.parametrize(("shift", "scale"), [(0.3, 1), (0, 1.5), (20, 1), (0, 0.2)])
def test_the_distance_between_weights(shift, scale):
    method = Fixed(lambda p: ba.Approximation.from_gaussian(p, [5 * shift, 0], np.diag([25 * scale**2, 1])))
    error = ba.compare(gaussian(np.diag([25, 1])), method, 1).table.error[0]
    assert error == approx(shift + abs(scale - 1) * np.sqrt(2 / np.pi), abs=0.02)


@pytest.mark.parametrize("x", [0.1, 3, 40])
def test_total_variation_between_gaussians(x):
    result = ba.compare(line(), ["map", "mle", "closed-form", "laplace"], 1, X_test=[[1, x]])
    exact, y = result.reference().predict([1, x]), np.linspace(-200, 200, 400_001)
    for row in result.table.itertuples():
        own = result.fit(row.method).predict([1, x])
        gap = stats.norm.pdf(y, own.mean, own.variance**0.5) - stats.norm.pdf(y, exact.mean, exact.variance**0.5)
        assert row.error == approx(np.abs(gap).sum() / 2000, abs=3 * row.error_se + 1e-9)
        assert row.error_se < 0.02 * row.error + 1e-9


@pytest.mark.parametrize(
    ("model", "y"),
    [(ba.StudentT(df=1), np.sinh(np.linspace(-11, 11, 4001))), (ba.Poisson(), np.arange(400.0))],
    ids=["two peaks and heavy tails", "counts"],
)
@pytest.mark.parametrize("beta", [1, 1.5])
def test_total_variation_between_mixtures(model, y, beta):
    result = ba.compare(ba.Posterior(model, [1, 1], [0, 9], ba.Ridge(0.05)), ["map", "laplace"], beta, X_test=[1])
    exact = np.exp(result.reference().predict([1]).log_prob(y))
    for row in result.table.itertuples():
        gap = np.maximum(exact - np.exp(result.fit(row.method).predict([1]).log_prob(y)), 0)
        expected = gap.sum() if isinstance(model, ba.Poisson) else np.trapezoid(gap, y)
        assert row.error == approx(expected, abs=4 * row.error_se + 1e-4)


def test_a_noisy_references_bias_is_corrected_and_owned_up_to():
    """The exact posterior, judged by a few of its own draws, is truly at distance 0."""
    posterior = ba.Posterior(ba.Logistic(), *logistic_data(40, 8), ba.Ridge(1))
    fit, scores = ba.Laplace().fit(posterior), []
    for seed in range(30):
        noisy = Given(
            ba.Approximation.from_draws(posterior, fit.sample(400, seed)), posterior, np.random.default_rng(0)
        )
        measured = metrics.BY_NAME["mean-tv"].distance(noisy, Subject(posterior.rows)).measure(fit, worst=False)
        scores.append([measured.error, measured.se, measured.each.mean()])
    error, se, uncorrected = np.transpose(scores)
    assert error.mean() < 0.75 * uncorrected.mean()
    assert np.mean(error < 3 * se) > 0.8


def test_a_sampled_reference_shares_no_draws_with_the_row_that_it_judges():
    result = ba.compare(ba.Posterior(ba.Logistic(), *logistic_data(80, 5), ba.Ridge(1)), "emcee", 1)
    assert result.table[["verdict", "reference"]].iloc[0].tolist() == ["ok", "importance"]
    assert not np.intersect1d(result.fit("emcee").nodes[0], result.reference().nodes[0]).size


@pytest.mark.parametrize("d", [2, 5])
def test_the_reference_finds_a_mode_that_no_shortcut_saw(d):
    def log_prob(W):
        return np.logaddexp(-np.square(W - 1).sum(1) * 8, -np.square(W - [4, *[1] * (d - 1)]).sum(1) * 8 - 1)

    result = ba.compare(ba.LogDensity(log_prob, np.ones(d), batched=True), ["laplace", "laplace-mixture"], 1)
    assert result.table.verdict.tolist() == ["off", "ok"]
    assert result.reference().mean[0] == approx(1 + 3 / (1 + np.e), abs=0.06)
    assert "found 2 modes" in str(result)


def test_a_close_call_earns_more_effort_and_then_says_why_it_is_unsure():
    X, y = logistic_data(60, 5)
    posterior = ba.Posterior(ba.Logistic(), X, y, ba.Ridge(0.2))
    clear = ba.compare(posterior, "taylor", 1, tolerance=0.5)
    # The tolerance must be the true error to well within the reference's own, which no affordable chain would give.
    laplace = ba.Laplace().fit(posterior)
    proposal = stats.multivariate_normal(laplace.mean, 2 * laplace.cov)
    W = stats.qmc.MultivariateNormalQMC(proposal.mean, proposal.cov, rng=0).random(2**18)
    exact = special.softmax(posterior.log_density(W) - proposal.logpdf(W)) @ special.expit(W @ X.T)
    truth = np.abs(clear.fit("taylor").predict(X).probabilities[:, 1] - exact).mean()
    close = ba.compare(posterior, "taylor", 1, tolerance=truth, max_evaluations=150_000)
    assert close.table.verdict[0] == "unsure"
    assert close.table.note[0]
    assert close.table.error_se[0] < clear.table.error_se[0]


def test_the_budget_is_never_passed():
    table = ba.compare(
        ba.Posterior(ba.Logistic(), *logistic_data(60, 5), ba.Ridge(0.2)), betas=1, max_evaluations=1000
    ).table
    assert table.evaluations.max() <= 1000
    assert table.verdict.tolist() == ["unsure", "unsure", "inapplicable", "unsure", "unsure", "failed"]
    assert table.note[table.verdict != "inapplicable"].str.contains("max_evaluations").all()


def test_a_users_own_method_and_its_failures():
    def newton(posterior):
        w = posterior.init
        for _ in range(20):
            w = w - np.linalg.solve(posterior.hessian(w), posterior.gradient(w))
        return ba.Approximation.from_gaussian(posterior, w, np.linalg.inv(-posterior.hessian(w)), warnings=["mine"])

    methods = {
        "own": Fixed(newton),
        "raises": Fixed(lambda p: 1 / 0),
        "wrong": Fixed(lambda p: p.init),
        "ours": "laplace",
    }
    table = ba.compare(orings(), methods, 1).table.set_index("method")
    assert table.error["own"] == approx(table.error["ours"])
    assert (table.note["own"].partition(". ")[2], table.evaluations["own"]) == ("mine", 62)
    assert table.verdict[["raises", "wrong"]].tolist() == ["failed", "failed"]
    assert "ZeroDivisionError" in table.note["raises"]


def test_a_users_own_reference_serves_its_beta():
    posterior = orings()
    chain = ba.Approximation.from_draws(posterior, ba.Emcee().fit(posterior).nodes[0])
    table = ba.compare(posterior, "map", [1, 2], reference=chain).table
    assert table.reference.tolist() == ["given", "quadrature"]
    assert table.error[0] == approx(ba.compare(posterior, "map", 1).table.error[0], abs=4 * table.error_se[0])
    doubtful = ba.Approximation.from_draws(posterior, chain.nodes[0], warnings=["It did not mix."])
    assert ba.compare(posterior, "taylor", 1, reference=doubtful).table.verdict[0] == "unsure"


def test_a_row_depends_on_the_seed_and_not_on_the_rest_of_the_sweep():
    small, large, other = (
        ba.compare(one_weight(), methods, betas, seed=seed).table.drop(columns="seconds").iloc[-1]
        for methods, betas, seed in [("emcee", 2, 1), (["map", "emcee"], [1, 2], 1), ("emcee", 2, 2)]
    )
    pd.testing.assert_series_equal(small, large, check_names=False)
    assert small.error != other.error


def test_the_recommendation_says_where_an_ok_stops():
    x = np.linspace(-2, 2, 60)
    posterior = ba.Posterior(ba.Logistic(), np.c_[np.ones(60), x], np.isin(np.arange(60), [45, 53, 58]), ba.Ridge(0.16))
    text = ba.compare(posterior, ["map", "taylor"]).recommendation
    assert text.startswith("At β = 1 (ordinary Bayes), map is the cheapest")
    assert all(
        part in text for part in ["the 60 training inputs", "worst input", "rare classes", "the weights", "Elsewhere"]
    )
    assert "no method is surely within" in ba.compare(posterior, "mle", 1, tolerance=1e-6).recommendation


def test_conventions_side_by_side_and_the_display(capsys):
    steps = []
    result = ba.compare(
        line(), {"<b>": "map"}, [1, 4], temperings=TEMPERINGS, progress=lambda *step: steps.append(step)
    )
    errors = result.table.query("beta == 4").set_index("tempering").error
    assert errors["energy"] == approx(result.table.error[0])
    assert errors["posterior"] < errors["energy"] / 2
    assert result.fit("<b>", 4, tempering="likelihood").posterior.tempering == "likelihood"
    with pytest.raises(ValueError, match="several conventions"):
        result.fit("<b>", 4)
    assert "&lt;b&gt;" in result._repr_html_()
    assert "<b>" not in result._repr_html_()
    assert [done for done, _, _ in steps] == sorted(done for done, _, _ in steps)
    assert steps[-1][0] == steps[-1][1]
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["map", "gibbs"]}, "Unknown method 'gibbs'.*laplace"),
        ({"methods": [ba.Taylor(3), ba.Taylor(4)]}, "dict from label"),
        ({"methods": [ba.MAP]}, "such as Laplace"),
        ({"methods": []}, "empty"),
        ({"betas": [1, 0]}, "above 0"),
        ({"betas": []}, "empty"),
        ({"metric": "kl"}, "mean-tv"),
        ({"metric": "log-ratio"}, "class probabilities"),
        ({"tolerance": -1}, "above 0"),
        ({"y_test": [1]}, "X_test too"),
        ({"X_test": np.ones((2, 3)), "y_test": [1]}, "each of the 2 rows"),
        ({"reference": ba.ClosedForm().fit(line())}, "other weights or other data"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        ba.compare(ba.Posterior(ba.LeastSquares(), *regression_data()), **options)


def test_no_cure_is_sought_for_a_method_that_a_cheaper_one_outdoes():
    precision = np.array([[1.0, 0.9], [0.9, 1.0]])
    posterior = ba.LogDensity(lambda w: -w @ precision @ w / 2, [0.1, 0.1], gradient=lambda w: -precision @ w)
    alone = ba.compare(posterior, ["mean-field-vi"], 1).table
    beside = ba.compare(posterior, ["mean-field-vi", ba.Laplace(diagnose=False)], 1).table
    assert beside.verdict.tolist() == ["off", "ok"]
    assert "would pass" in alone.note[0] and "would pass" not in beside.note[0]
    costlier = ba.compare(posterior, ["mean-field-vi", "pathfinder"], 1).table
    assert costlier.verdict[1] == "ok" and costlier.evaluations[1] > costlier.evaluations[0]
    assert "would pass" not in costlier.note[0]
