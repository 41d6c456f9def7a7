"""Frequencies, offsets, baselines, a logged target and the columns that some families need, from a table."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import special, stats

import bayesapprox as ba

N, RNG = 30, np.random.default_rng(1)
TABLE = pd.DataFrame({"x": RNG.normal(5, 2, N), "g": np.tile(list("abc"), N // 3), "k": RNG.integers(0, 5, N)})
TABLE = TABLE.assign(
    price=np.exp(3 + 0.3 * TABLE.x + RNG.normal(0, 0.4, N)),
    sold=RNG.random(N) < 0.5,
    visits=RNG.poisson(RNG.gamma(2, 3, N)),
    tries=RNG.integers(25, 40, N),
    grade=RNG.choice(["low", "mid", "high"], N),
)
EXPANDED = TABLE.loc[TABLE.index.repeat(TABLE.k)]
GRADES = ["low", "mid", "high"]
FITS = {
    "least squares": ("price", {"formula": "poly(x, 2) + g"}),
    "logged": ("price", {"formula": "log(price) ~ g + offset(x / 4)", "noise": "learn"}),
    "robust": ("price", {"formula": "x", "model": "student-t"}),
    "logistic": ("sold", {"formula": "x + g"}),
    "softmax": ("grade", {"formula": "x"}),
    "poisson": ("visits", {"formula": "x", "exposure": "tries"}),
    "binomial": ("visits", {"formula": "x", "trials": "tries"}),
    "negative binomial": ("visits", {"formula": "x", "model": "negative-binomial"}),
    "ordinal": ("grade", {"formula": "x", "order": GRADES}),
    "weibull": ("price", {"formula": "x", "event": "sold"}),
}
LAPLACE = ba.Laplace(diagnose=False)


def both(name, **more):
    target, options = FITS[name]
    return ba.from_table(TABLE, target, frequency="k", **options, **more), ba.from_table(
        EXPANDED, target, **options, **more
    )


@pytest.mark.parametrize("name", FITS)
def test_frequencies_give_what_the_expanded_table_does(name):
    counted, written = (LAPLACE.fit(problem.posterior) for problem in both(name, beta=0.7, tempering="likelihood"))
    assert len(counted.posterior.y) == (TABLE.k > 0).sum()
    assert counted.mean == approx(written.mean, abs=1e-5)
    assert counted.cov == approx(written.cov, rel=1e-4, abs=1e-7)
    assert counted.log_evidence == approx(written.log_evidence, abs=1e-4)
    # The same draws on both sides, so that no Monte Carlo error comes between them.
    draws = counted.sample(400)
    ours, theirs = (ba.Approximation.from_draws(fit.posterior, draws).loo() for fit in (counted, written))
    assert (ours, ours.se, *ours.pointwise) == approx((theirs, theirs.se, *theirs.pointwise))


@pytest.mark.parametrize("name", ["least squares", "ordinal", "weibull"])
def test_frequencies_are_held_out_and_cross_validated_one_row_at_a_time(name):
    counted, written = both(name, holdout=0.3, seed=4)
    assert counted.X_test.to_numpy() == approx(written.X_test.to_numpy())
    assert counted.y_test == approx(written.y_test)
    ours, theirs = (ba.cross_validate(each.posterior, ["map"], folds=2).table for each in (counted, written))
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-4)


@pytest.mark.parametrize("by, tempering", [("loo", "posterior"), ("evidence", "energy"), ("safebayes", "likelihood")])
def test_frequencies_choose_the_same_beta(by, tempering):
    problems = both("least squares", tempering=tempering)
    ours, theirs = (ba.choose_beta(each.posterior, by, [0.5, 1]).table for each in problems)
    pd.testing.assert_frame_equal(ours, theirs)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 4), min_size=N, max_size=N).filter(lambda counts: np.count_nonzero(counts) > 8))
def test_frequencies_from_arrays(counts):
    x, y, each = TABLE.x.to_numpy(), np.log(TABLE.price.to_numpy()), np.repeat(np.arange(N), counts)
    for model, X, prior in [
        (ba.LeastSquares(ba.Spline(3), noise="learn"), x, ba.Ridge(0.1, relative=True)),
        (ba.Gaussian(), None, None),
    ]:
        counted = ba.ClosedForm().fit(ba.Posterior(model, X, y, prior, frequency=counts))
        written = ba.ClosedForm().fit(ba.Posterior(model, None if X is None else X[each], y[each], prior))
        assert (*counted.mean, counted.log_evidence) == approx((*written.mean, written.log_evidence))
        assert X is None or counted.loo() == approx(written.loo())


def test_frequencies_too_many_to_write_out():
    table = pd.DataFrame({"sick": [0, 1, 0, 1], "smokes": [0, 0, 1, 1], "people": [9e8, 1e7, 2e8, 1e7]})
    fit = LAPLACE.fit(ba.from_table(table, "sick", frequency="people", categorical=["smokes"]).posterior)
    assert (fit.mean[1], fit.sd()[1]) == approx((np.log(4.5), np.sqrt((1 / table.people).sum())), rel=1e-4)
    assert fit.loo() == approx(table.people @ np.log([90 / 91, 1 / 91, 20 / 21, 1 / 21]), rel=1e-6)
    with pytest.raises(ValueError, match="1,120,000,000"):
        ba.cross_validate(fit.posterior, ["map"])


def test_a_column_of_counts_is_noticed():
    cross = pd.MultiIndex.from_product([["no", "yes"], list("abc"), list("uv")], names=["y", "a", "b"]).to_frame(False)
    for name in ("Freq", "passengers"):
        notices = ba.from_table(cross.assign(**{name: range(12)}), "y", formula="a").notices
        assert [notice for notice in notices if f"frequency={name!r}" in notice]
    for table, target in [(TABLE.rename(columns={"k": "n"}), "sold"), (ba.datasets.load("penguins"), "species")]:
        assert "counts of rows" not in " ".join(ba.from_table(table, target).notices)


def test_a_logged_target_is_lognormal_in_the_tables_units():
    problem = ba.from_table(TABLE, "price", formula="log10(price) ~ x", noise=0.2, test=TABLE)
    fit, line = ba.MLE().fit(problem.posterior), np.polyfit(TABLE.x, np.log10(TABLE.price), 1)
    assert ba.coefficients(fit)["mean"].tolist() == approx(line[::-1])
    truth = stats.lognorm(0.2 * np.log(10), scale=10 ** np.polyval(line, TABLE.x))
    predicted = ba.predict_table(fit, TABLE).frame
    assert predicted[["predicted", "sd", "high"]].T.to_numpy() == approx(
        np.array([truth.mean(), truth.std(), truth.ppf(0.95)]), rel=1e-4
    )
    (scored,) = ba.score(fit, problem.X_test, problem.y_test).table.itertuples()
    assert scored.log_loss == approx(-truth.logpdf(TABLE.price).mean())
    assert scored.rmse == approx(np.sqrt(np.mean((truth.mean() - TABLE.price) ** 2)))


def test_without_a_mean_a_logged_target_is_predicted_by_its_median():
    fit = ba.MAP().fit(ba.from_table(TABLE, "price", formula="log(price + 1) ~ 1", model="student-t").posterior)
    row = ba.predict_table(fit, TABLE[:1]).frame.iloc[0]
    assert (row.predicted, row.sd) == (approx(np.expm1(ba.coefficients(fit)["mean"].iloc[0])), np.inf)


def test_leave_one_out_is_in_the_tables_units():
    def loo(table, formula):
        return ba.ClosedForm().fit(ba.from_table(table, "price", formula=formula).posterior).loo()

    logged = loo(TABLE.assign(price=np.log(TABLE.price)), "x")
    assert loo(TABLE, "log(price) ~ x") == approx(logged - np.log(TABLE.price).sum())
    assert loo(TABLE.assign(price=TABLE.price / 100), "x") == approx(loo(TABLE, "x") + N * np.log(100))


def mle(target, table=TABLE, **options):
    return ba.coefficients(ba.MLE().fit(ba.from_table(table, target, **options).posterior))["mean"]


def test_an_offset_has_a_weight_of_one():
    with_exposure = mle("visits", formula="x", exposure="tries")
    assert mle("visits", formula="offset(log(tries)) + x", model="poisson").tolist() == approx(with_exposure.tolist())
    far = TABLE.assign(price=TABLE.price + 1e6 + TABLE.tries, base=1e6 + TABLE.tries)
    assert mle("price", far, formula="x + offset(base)").tolist() == approx(mle("price", formula="x").tolist())
    near, shifted = (
        ba.ClosedForm().fit(ba.from_table(table, "price", formula=formula).posterior)
        for table, formula in ((TABLE, "x"), (far, "x + offset(base)"))
    )
    assert ba.predict_table(shifted, far).frame.predicted.tolist() == approx(
        (ba.predict_table(near, TABLE).frame.predicted + far.base).tolist(), abs=1e-6
    )


def test_a_baseline_is_what_the_others_are_compared_with():
    means = TABLE.groupby("g").price.mean()
    found = mle("price", formula="factor(g)", baseline={"g": "B"}).drop("noise")
    assert found.to_dict() == approx({"intercept": means.b, "g[a]": means.a - means.b, "g[c]": means.c - means.b})
    shares = TABLE.grade.value_counts()
    assert mle("grade", formula="1", baseline={"grade": "mid"})["low:intercept"] == approx(
        np.log(shares.low / shares.mid)
    )


def test_cut_points_are_in_the_tables_units():
    problem = ba.from_table(TABLE, "grade", formula="x", order=GRADES)
    fit = ba.MLE().fit(problem.posterior)
    found = ba.coefficients(fit)["mean"]
    assert ba.predict_table(fit, TABLE).frame["P(low)"].tolist() == approx(
        special.expit(found["cut[low|mid]"] - found.x * TABLE.x).tolist()
    )


@pytest.mark.parametrize("name, column", [("weibull", "sold"), ("binomial", "tries")])
def test_new_rows_need_no_events_or_trials(name, column):
    fit = ba.MAP().fit(both(name)[0].posterior)
    expected = ba.predict_table(fit, TABLE).frame.predicted / (TABLE.tries if name == "binomial" else 1)
    assert ba.predict_table(fit, TABLE[["x"]]).frame.predicted.tolist() == approx(expected.tolist())
    with pytest.raises(ValueError, match=column):
        both(name, test=TABLE.drop(columns=column))


def test_coverage_allows_for_censoring():
    rng = np.random.default_rng(0)
    time, end = rng.weibull(2, 3000), rng.uniform(0, 1.5, 3000)
    table = pd.DataFrame({"t": np.minimum(time, end), "status": 1 + (time < end)})
    problem = ba.from_table(table, "t", event="status", holdout=0.5)
    scores = ba.score(ba.MAP().fit(problem.posterior), problem.X_test, problem.y_test).table
    assert "rmse" not in scores
    assert scores.coverage[0] == approx(0.9, abs=4 * scores.coverage_se[0])


def test_a_target_coded_one_and_two_is_noticed():
    table = TABLE.assign(sold=TABLE.sold + 1)
    assert "R would take 2" in " ".join(ba.from_table(table, "sold", formula="x").notices)
    assert not ba.from_table(table, "sold", formula="x", positive=1).notices


def test_a_logged_offset_under_the_default_model_is_noticed():
    assert "poisson" in ba.from_table(TABLE, "visits", formula="offset(log(tries))").notices[0]


def test_equal_successes_are_fitted():
    found = mle("visits", TABLE.assign(visits=3), formula="1", trials="tries")
    assert special.expit(found.intercept) == approx(3 / TABLE.tries.mean())


def test_every_input_is_listed():
    wide = pd.DataFrame(RNG.normal(size=(40, 21))).add_prefix("v")
    assert "'v20'" in ba.from_table(wide, "v0").assumptions[0]


@pytest.mark.parametrize(
    "target, options, cell, message",
    [
        ("visits", {"trials": "tries"}, ("visits", 99), "Row 7, column 'visits'.*trials in 'tries', got '99'"),
        ("visits", {"trials": "tries"}, ("tries", 30.5), "Row 7, column 'tries'"),
        ("sold", {"frequency": "k"}, ("k", -1), "Row 7, column 'k': expected a frequency"),
        ("sold", {"frequency": "k"}, ("k", 0.5), "Row 7, column 'k': expected a frequency"),
        ("price", {"event": "sold"}, ("price", 0), "Row 7, column 'price': expected a time above 0"),
        ("price", {"formula": "log(price) ~ x"}, ("price", 0), "Row 7, column 'price'.*log\\(price \\+ 1\\)"),
        ("grade", {"order": GRADES}, ("grade", "top"), "Row 7, column 'grade'.*order.*'top'"),
        ("visits", {"formula": "offset(log(tries))"}, ("tries", 0), "Row 7.*tries"),
        ("grade", {"model": "ordinal"}, None, "lowest to highest with order"),
        ("visits", {"model": "binomial"}, None, "name it with trials"),
        ("visits", {"model": "poisson", "trials": "tries"}, None, "trials applies to binomial"),
        ("grade", {"formula": "offset(x)"}, None, "offset.*not softmax"),
        ("price", {"event": "g"}, None, "means an event with positive"),
        ("price", {"event": "sold", "formula": "sold"}, None, "marks the events"),
        ("visits", {"trials": "k", "frequency": "k"}, None, "cannot be both"),
        ("price", {"baseline": {"g": "z"}}, None, "baseline to be a value of 'g'"),
        ("price", {"baseline": {"g": "a"}, "formula": "x"}, None, "not an input"),
        ("price", {"formula": "x * offset(k)"}, None, "term of its own"),
        ("price", {"formula": "x - offset(k)"}, None, "offset\\(-x\\)"),
        ("price", {"formula": "Surv(price, sold) ~ x"}, None, "with event"),
        ("visits", {"formula": "cbind(visits, tries - visits) ~ x"}, None, "with trials"),
        ("price", {"formula": "relevel(g, ref = 'b')"}, None, "baseline="),
        ("price", {"formula": "poly(x, 2, raw = TRUE)"}, None, "raw powers"),
        ("price", {"formula": "s(x)"}, None, "bs\\(x"),
        ("price", {"formula": "sqrt(price) ~ x"}, None, "add a column"),
        ("visits", {"formula": "log(visits) ~ x", "model": "poisson"}, None, "regression on numbers only"),
    ],
)
def test_refusals(target, options, cell, message):
    table = TABLE.astype({"k": float, "tries": float})
    if cell:
        table.loc[7, cell[0]] = cell[1]
    with pytest.raises(ValueError, match=message):
        ba.from_table(table, target, **options)


@pytest.mark.parametrize(
    "counts, message", [([1, -1, 2], "-1 at row 1"), ([1, 0.5, 2], "0.5 at row 1"), ([0] * 3, "zero")]
)
def test_refusals_from_arrays(counts, message):
    with pytest.raises(ValueError, match=message):
        ba.Posterior(ba.Poisson(), np.ones(3), [1, 2, 3], frequency=counts)


@pytest.mark.parametrize("beta", [1 / 64, 1 / 16, 0.1, 1 / 4, 1 / 2, 4, 64])
def test_a_tempered_poisson_sums_to_one_at_any_rate(beta):
    y, rates = np.arange(6000.0), np.array([1e-3, 0.7, 27, 57, 245, 2000])
    fit = ba.Approximation.from_point(ba.Posterior(ba.Poisson(), [[1.0]], [3], beta=beta), [1.0])
    for rate in rates:
        expected = special.log_softmax(beta * stats.poisson(rate).logpmf(y))[int(rate)]
        assert fit.predict([[np.log(rate)]]).log_prob([int(rate)]) == approx(expected, abs=1e-7)


def test_an_offset_that_lacks_its_logarithm_is_refused_or_queried():
    def problem(formula):
        return ba.from_table(TABLE, "visits", formula=formula, model="poisson")

    with pytest.raises(ValueError, match=r"reaches 3\d00 at row .* offset\(log\(x\)\)"):
        problem("x + offset(100 * tries)")
    assert "write offset(log(x))" in problem("x + offset(tries)").notices[0]
    assert not problem("x + offset(log(tries))").notices


@pytest.mark.parametrize(
    "value, options, labels",
    [
        (0, {"model": "logistic"}, ("0", "1")),
        ("No", {"model": "logistic"}, ("No", "Yes")),
        (True, {"model": "logistic"}, ("False", "True")),
        ("alive", {"positive": "dead"}, ("alive", "dead")),
        ("dead", {"positive": "dead"}, ("not dead", "dead")),
    ],
)
def test_a_named_classifier_needs_only_one_class(value, options, labels):
    problem = ba.from_table(TABLE.assign(y=value), "y", formula="1", **options)
    assert problem.encoding.target.labels == labels and "No row has" in problem.notices[0]
    (w,), sign = ba.MAP().fit(problem.posterior).mean, 1 if str(value) == labels[1] else -1
    assert sign * N * special.expit(-sign * w) == approx(w / 100, rel=1e-4)  # the likelihood's pull, and the prior's


@pytest.mark.parametrize("beta", [1, 0.5])
@pytest.mark.parametrize("name", ["logistic", "poisson", "softmax", "ordinal"])
def test_repeated_rows_count_as_often_as_they_come(name, beta):
    """Enough of them to be merged. Far from the mode, an ordinal model takes its more careful route."""
    target, options = FITS[name]
    posterior = ba.from_table(pd.concat([TABLE] * 40), target, beta=beta, **options).posterior
    for size in (0.3, 5 if name == "poisson" else 400):
        W = posterior.init + size * (np.arange(len(posterior.init)) == 0) * np.array([[1], [-0.5]])
        rows = posterior.model.log_prob(W, posterior.y, posterior.rows, beta)
        values, gradients = posterior.metered().values_and_gradients(W)
        assert values == approx(rows.sum(1) + posterior.prior().values(W))
        assert values == approx(posterior.log_density(W))
        steps = 1e-5 * np.eye(W.shape[1])
        slopes = (posterior.log_density(W[0] + steps) - posterior.log_density(W[0] - steps)) / 2e-5
        assert gradients[0] == approx(slopes, rel=1e-4, abs=1e-2)


def test_without_new_rows_a_fit_predicts_its_own():
    fit = ba.MLE().fit(ba.from_table(TABLE, "visits", formula="g", model="poisson").posterior)
    assert fit.predict().mean == approx(TABLE.groupby("g").visits.transform("mean"), rel=1e-5)
