"""Verdicts on derived quantities, the next step after a verdict, and sensitivity to the prior."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import special, stats

import bayesapprox as ba
from bayesapprox.fits.quantities import Quantities

ENDS = [0.05, 0.5, 0.95]


def gammas(*shapes, bounded=True):
    def log_prob(W):
        return np.where(W.min(1) > 0, stats.gamma.logpdf(np.abs(W), shapes).sum(1), -np.inf)

    bounds = [(0, None)] * len(shapes) if bounded else None
    return ba.LogDensity(log_prob, shapes, bounds=bounds, names=list("pqrst")[: len(shapes)], batched=True)


def share(v):
    return v["p"] / (v["p"] + v["q"])


@pytest.mark.parametrize("shapes", [(1.2, 6), (300, 200), (1.2, 6, 3, 9, 2)])
def test_the_error_is_the_shift_of_a_beta_distributed_share(shapes):
    result = ba.compare(gammas(*shapes), ["map", "laplace", "emcee"], 1, quantities={"share": share})
    truth = stats.beta(*shapes[:2]).ppf(ENDS)
    # Laplace's fit is Gaussian in the logarithms, so its share is logit-normal.
    laplace = special.expit(stats.norm(np.log(shapes[0] / shapes[1]), np.sqrt(1 / shapes[0] + 1 / shapes[1])).ppf(ENDS))
    error, rows = np.abs(laplace - truth).max() / np.ptp(truth), result.table.set_index("method")
    assert rows.error["laplace"] == approx(error, abs=4 * rows.error_se["laplace"] + 0.002)
    assert rows.verdict.to_dict() == {"map": "off", "laplace": "ok" if error < 0.02 else "off", "emcee": "ok"}
    assert "'share'" in rows.note["map"] and "narrow" in rows.note["map"]
    found = result.intervals().set_index("method").loc["reference", ["low", "median", "high"]]
    assert found.to_numpy(float) == approx(truth, abs=0.04 * np.ptp(truth))
    assert result.best().method == ("laplace" if error < 0.02 else "emcee")


@pytest.mark.parametrize("as_number", [bool, float])
def test_an_event_is_judged_in_probits(as_number):
    result = ba.compare(gammas(3), "laplace", 1, quantities={"large": lambda v: (v["p"] > 7).astype(as_number)})
    gap = stats.norm.isf(stats.gamma(3).sf(7)) - np.log(7 / 3) * np.sqrt(3)
    row = result.table.iloc[0]
    assert row.error == approx(gap / (2 * 1.645), abs=4 * row.error_se + 0.002) and row.verdict == "off"
    assert result.best().method == "reference" and "reference itself" in result.recommendation


def test_an_event_too_rare_for_any_draws_decides_nothing():
    result = ba.compare(gammas(50, 40, 30, 20), "laplace", 1, quantities={"never": lambda v: v["p"] > 500})
    assert result.table.error[0] == 0


def test_heavy_tails_need_no_variance():
    cauchy = ba.LogDensity(lambda W: -np.log1p(W[:, 0] ** 2), [0.3], batched=True)
    row = ba.compare(cauchy, "laplace", 1, metric="intervals").table.iloc[0]
    end = stats.cauchy.ppf(0.95)
    assert row.error == approx((end - 1.645 / np.sqrt(2)) / (2 * end), abs=4 * row.error_se + 0.005)
    assert "too narrow" in row.note


@given(st.floats(0.01, 100), st.floats(-1000, 1000))
def test_a_summary_follows_a_change_of_units(scale, shift):
    fit = ba.Approximation.from_gaussian(ba.LogDensity(lambda w: -w @ w, [0.0], names=["a"]), [2], [[9]])
    row = fit.summary(0.8, quantities={"b": lambda v: shift + scale * v["a"]}).loc["b"]
    assert (row - np.array([1, 0, 1, 1]) * shift).to_numpy() / scale == approx(fit.summary(0.8).loc["a"], abs=0.002)


def test_a_vector_has_a_row_for_each_element():
    fit = ba.Laplace().fit(gammas(4, 5))
    assert fit.draws(10)["q"].shape == (10,)
    table = fit.summary(quantities={"both": lambda v: np.c_[v["p"], 2 * v["q"]]})
    assert list(table.index) == ["p", "q", "both[0]", "both[1]"]
    assert table["mean"]["both[1]"] == approx(2 * table["mean"]["q"], rel=0.005)


@pytest.mark.parametrize(
    "function, said",
    [
        (lambda v: v["x"], "asks for 'x'.*'p', 'q'"),
        (lambda v: 1 / 0, "ZeroDivisionError"),
        (lambda v: v["p"].mean(), r"shape \(\)"),
        (lambda v: [v["p"], v["q"]], r"shape \(2, 7\)"),
        (lambda v: np.multiply(v["p"], 2, out=v["p"]), "read-only"),
        (3, "must be a function"),
    ],
)
def test_a_bad_quantity_is_named_before_any_fit(function, said, monkeypatch):
    monkeypatch.setattr(ba.MAP, "fit", pytest.fail)
    with pytest.raises(ValueError, match=f"'mine'.*{said}"):
        ba.compare(gammas(4, 5), "map", 1, quantities={"mine": function})


def test_a_quantity_that_is_sometimes_nan_is_named_and_the_fits_are_kept():
    result = ba.compare(gammas(4, 5), "laplace", 1, quantities={"root": lambda v: np.sqrt(v["p"] - 3)})
    assert result.table.verdict[0] == "unsure" and "'root' is NaN" in result.table.note[0]
    assert result.fit("laplace").mean.shape == (2,)
    with pytest.raises(ba.NotConverged, match="root"):
        result.best()


def test_a_bound_is_advised_only_where_it_cures():
    def log_normal(W):
        return np.where(W[:, 0] > 0, stats.lognorm.logpdf(np.abs(W[:, 0]), 0.4), -np.inf)

    cured = ba.compare(ba.LogDensity(log_normal, [1.0], names=["rate"], batched=True), "laplace", 1).table.iloc[0]
    assert cured.verdict == "off" and "(0, None) for rate cures it" in cured.note
    uncured = ba.compare(gammas(2.5, bounded=False), "laplace", 1).table.iloc[0]
    assert uncured.verdict == "off" and "cures" not in uncured.note


def test_points_for_predictions_and_a_spread_for_intervals():
    rng = np.random.default_rng(3)
    X = np.c_[np.ones(900), rng.normal(size=900)]
    posterior = ba.Posterior(ba.Logistic(), X, rng.random(900) < special.expit(X[:, 1]), ba.Ridge(0.1))
    result = ba.compare(posterior, ["map", "laplace", "emcee"], 1)
    assert "map is the cheapest method that is good enough for point predictions" in result.recommendation
    assert result.recommendation.count("use laplace.") == 1 and result.best().method == "laplace"


@pytest.mark.parametrize(
    "rows, centre, diagnosis", [(400, 0.0, ""), (4, 5.0, "conflict"), (1e-3, 0.0, "prior-driven")], ids=str
)
def test_power_scaling_on_a_normal_mean(rows, centre, diagnosis):
    posterior = ba.Posterior(ba.LeastSquares(noise=rows**-0.5), [[1.0]], [centre], ba.Ridge(1))
    result = ba.compare(posterior, "closed-form", 1, quantities=["w0"])
    found = result.best().sensitivity().loc["w0"]
    assert found.diagnosis == diagnosis and ("prior" in result.recommendation) == bool(diagnosis)

    def cdf(power, w):
        precision = rows + power
        return stats.norm.cdf(w, rows * centre / precision, precision**-0.5)

    # The same distance, from the exact distributions, over the range that 4,000 draws cover.
    w = result.best().mean + np.linspace(-3.7, 3.7, 2001) / np.sqrt(rows + 1)
    p, q = cdf(1, w), cdf(1.01, w)
    halves = [(a * np.log2(2 * a / (a + b)) + b * np.log2(2 * b / (a + b))).sum() for a, b in [(p, q), (1 - p, 1 - q)]]
    assert found.prior == approx(np.sqrt(max(halves) / len(w)) / np.log2(1.01), rel=0.2)


def shifted_against_a_normal(quantity):
    density = ba.LogDensity(lambda W: -np.square(W[:, 0]) / 2, [0.2], names=["w"], batched=True)
    wrong = ba.Approximation.from_gaussian(density, [0], [[16]])
    return ba.compare(density, {"wide": wrong}, 1, quantities={"mine": quantity}).table.iloc[0]


def test_an_event_given_as_numbers_that_the_reference_never_meets():
    assert shifted_against_a_normal(lambda v: 1.0 * (v["w"] > 7)).verdict == "off"


@pytest.mark.parametrize(
    "quantity, said",
    [(lambda v: np.where(v["w"] > 1, np.inf, v["w"]), "infinite end"), (lambda v: np.ma.log(v["w"]), "NaN")],
)
def test_an_infinite_or_masked_quantity_is_never_ok(quantity, said):
    row = shifted_against_a_normal(quantity)
    assert row.verdict == "unsure" and said in row.note and "'mine'" in row.note


def test_a_function_gets_only_the_costly_variables_that_it_reads():
    class Deriving(ba.LogDensity):
        def variables(self, W):
            return self.named_variables(W, ["double", "costly"])

        def named_variables(self, W, names):
            computed.extend(names)
            return self.space.split(W) | {name: 2 * W[:, 0] for name in ("double", "costly") if name in names}

    computed = []
    fit = ba.Approximation.from_gaussian(Deriving(lambda w: -w @ w / 2, [0.0]), [1.0], [[1.0]])
    quantities = Quantities(fit.posterior, {"q": lambda v: v["double"] + 1})
    computed.clear()
    assert quantities(np.array([[3.0]])) == 7
    assert computed == ["double"]

    every = Quantities(fit.posterior, {"q": lambda v: sum(each.reshape(len(each)) for each in v.values())})
    assert every(np.array([[3.0]])) == 15
