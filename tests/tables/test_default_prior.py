"""A table's default prior does not depend on an input's origin, and yields to rows that show an effect clearly."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import special, stats

import bayesapprox as ba
from bayesapprox.sklearn import BayesianClassifier, BayesianRegressor

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "x": RNG.integers(-5, 6, 90).astype(float),
        "z": RNG.normal(size=90).round(2),
        "arm": RNG.choice(["a", "b", "c"], 90),
        "site": np.repeat(list("pqrstu"), 15),
    }
)
CURVE = 0.1 * ROWS.x * (ROWS.arm == "b") + 0.02 * ROWS.x**2 + 0.1 * ROWS.x * ROWS.z
TARGETS = {
    "least-squares": CURVE + RNG.normal(size=90),
    "logistic": 1 * (RNG.logistic(size=90) < CURVE),
    "poisson": RNG.poisson(np.exp(CURVE)),
    "ordinal": np.digitize(CURVE + RNG.logistic(size=90), [-0.5, 1]),
    "softmax": np.digitize(CURVE + RNG.logistic(size=90), [-0.5, 1]),
    "weibull": np.exp(CURVE) * RNG.weibull(2, 90),
}
FORMULAS = [
    "x * arm",
    "arm / x",
    "x * z * arm",
    "I(x^3) + I(x^2) + x",
    "(x + I(x^2)) * arm",
    "x + z + I(x * z) + I((x - 3)^2 / 10)",
    "bs(z, df=4) * x",
    "poly(x, 2) * z + offset(z / 10)",
    "x * z + (x * z | site)",
]


def moved(model, formula, shift, **options):
    return ba.from_table(
        ROWS.assign(x=ROWS.x + shift, y=TARGETS[model]), "y", formula=formula, model=model, **options
    ).posterior


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.sampled_from(list(TARGETS)), st.sampled_from(FORMULAS), st.sampled_from([7, -300, 2015]))
def test_an_inputs_origin_does_not_change_the_posterior(model, formula, shift):
    model = "logistic" if model == "softmax" and "offset" in formula else model
    here, there = moved(model, formula, 0), moved(model, formula, shift)
    assert np.abs(there.X - here.X).max() < 1e-6
    assert there.regularizer.strength == approx(here.regularizer.strength, rel=1e-3)


def test_under_a_regularizer_each_feature_is_standardised_alone():
    posterior = moved("least-squares", "x * z", 2015, regularizer=ba.Ridge(1.0))
    assert posterior.X[:, 3] == approx(stats.zscore((ROWS.x + 2015) * ROWS.z, ddof=1))


@pytest.mark.parametrize("model", ["least-squares", "ordinal"])
def test_coefficients_and_predictions_are_those_of_the_bare_products(model, tmp_path):
    posterior = moved(model, "x * z * arm + I(x^2)", 40)
    alone = moved(model, "x * z * arm + I(x^2)", 40, regularizer=ba.Ridge(1.0))
    fit, expected = ba.MLE().fit(posterior), ba.MLE().fit(alone)
    assert ba.coefficients(fit)["mean"].tolist() == approx(ba.coefficients(expected)["mean"].tolist(), rel=1e-3)
    fit.save(tmp_path / "fit.nc")
    new = ROWS.head(3).assign(x=[30, 41, 50])
    found, wanted = (ba.predict_table(each, new).frame for each in (ba.load(tmp_path / "fit.nc"), expected))
    pd.testing.assert_frame_equal(found, wanted, rtol=1e-3, atol=1e-6)


def test_the_groups_effects_are_those_of_the_bare_products():
    posterior = moved("least-squares", "(x * z | site)", 3)
    w = posterior.unconstrained().to_declared(np.random.default_rng(0).normal(size=(1, len(posterior.names))))
    found = {name: values[0] for name, values in posterior.variables(w).items()}
    site, x = ROWS.site.factorize(sort=True)[0], ROWS.x + 3
    columns = {"intercept": 1, "x": x, "z": ROWS.z, "x:z": x * ROWS.z}
    curve = found["intercept"] + sum(found[f"{name}|site"][site] * column for name, column in columns.items())
    assert posterior.to_target(ba.Approximation.from_point(posterior, w[0]).predict().curve) == approx(curve)


def test_a_power_that_its_lower_terms_determine_is_left_out():
    table = ROWS.assign(x=2010 + (ROWS.x > 0), y=CURVE)
    problem = ba.from_table(table, "y", formula="x + I(x^2)")
    assert problem.posterior.names == ("intercept", "x", "noise")
    assert "lower terms determine it" in " ".join(problem.notices)


def clear_effect(kind, model):
    """A table in which the rows clearly show a coefficient of `x` that is large on the standardised scale."""
    rng = np.random.default_rng(1)
    n = 600
    z = rng.normal(size=n)
    if kind == "skewed":
        x = rng.lognormal(0, 2.5, n)
        curve = 0.5 * x - 1
    elif kind == "mostly zero":
        x = rng.lognormal(0, 2.5, n) * (rng.random(n) < 0.24)
        curve = x - 1
    elif kind == "steep":
        x = rng.normal(size=n)
        curve = 15 * x
    elif kind == "collinear":
        x = z + rng.normal(0, 0.003, n)
        curve = 200 * (x - z)
    else:
        x = np.where(np.arange(n) < 3, "rare", "common")
        curve = 30.0 * (x == "rare")
    latent = curve + rng.logistic(size=n)
    y = {
        "least-squares": lambda: latent,
        "student-t": lambda: latent,
        "logistic": lambda: 1 * (latent > 0),
        "ordinal": lambda: np.digitize(latent, [-1, 1]),
        "softmax": lambda: np.digitize(latent, [-1, 1]),
        "poisson": lambda: rng.poisson(np.exp(curve)),
        "negative-binomial": lambda: rng.poisson(np.exp(curve) * rng.gamma(2, 0.5, n)),
        "weibull": lambda: np.exp(curve) * rng.weibull(1, n),
    }[model]()
    return pd.DataFrame({"x": x, "z": z, "y": y})


CLEAR = [
    *[(kind, model) for kind in ("skewed", "mostly zero", "steep") for model in ("logistic", "ordinal", "softmax")],
    *[("collinear", model) for model in TARGETS],
    ("collinear", "student-t"),
    ("collinear", "negative-binomial"),
    ("rare", "least-squares"),
]


@pytest.mark.parametrize("kind, model", CLEAR)
def test_the_default_prior_yields_to_a_clear_effect(kind, model):
    def fitted(**widths):
        posterior = ba.from_table(clear_effect(kind, model), "y", model=model, **widths).posterior
        return ba.coefficients(ba.Laplace(diagnose=False).fit(posterior))

    flat = fitted(prior_sd=1e5, intercept_sd=1e5)
    assert ((fitted()["mean"] - flat["mean"]) / flat.sd).abs().max() < 0.3
    assert ((fitted(prior_sd=2.5)["mean"] - flat["mean"]) / flat.sd).abs().max() > 0.6


def test_it_yields_with_groups_too():
    rng = np.random.default_rng(0)
    group, x = np.repeat(np.arange(40), 15), rng.lognormal(0, 2.5, 600) * (rng.random(600) < 0.24)
    table = pd.DataFrame(
        {"x": x, "g": group, "y": 1 * (x - 1 + 2 * rng.normal(size=40)[group] > rng.logistic(size=600))}
    )

    def slope(**widths):
        return ba.coefficients(ba.MAP().fit(ba.from_table(table, "y", formula="x + (1 | g)", **widths).posterior)).loc[
            "x", "mean"
        ]

    assert slope() == approx(slope(prior_sd=1e4, intercept_sd=1e4), rel=0.05)
    assert slope(prior_sd=2.5) < slope() / 2


def test_the_estimators_yield_too():
    table = clear_effect("steep", "logistic")
    wide, default = (BayesianClassifier("map", prior_sd=sd).fit(table[["x"]], table.y) for sd in (1e4, None))
    assert default.approximation_.mean[1] == approx(wide.approximation_.mean[1], rel=0.02)
    table = clear_effect("collinear", "least-squares")
    wide, default = (BayesianRegressor(prior_sd=sd).fit(table[["x", "z"]], table.y) for sd in (1e4, None))
    assert default.approximation_.mean[1] == approx(wide.approximation_.mean[1], rel=0.02)


def test_it_stays_as_it_is_where_the_rows_say_little():
    rng = np.random.default_rng(0)
    separated = pd.DataFrame({"drug": np.repeat([0, 1], 500), "y": 1 * (np.arange(1000) < 8)})
    spectra = pd.DataFrame(rng.normal(size=(60, 1)) + rng.normal(0, 0.01, (60, 30))).assign(y=rng.normal(size=60))
    for source, target in (separated, "y"), (spectra, "y"), (ba.datasets.path("orings"), "damaged"):
        problem = ba.from_table(source, target)
        assert problem.posterior.regularizer.strength[1:] ** -0.5 == approx(2.5)
        assert "wider" not in " ".join(problem.assumptions)


def test_a_widened_prior_is_stated():
    assert "a large effect: 'x' (" in " ".join(ba.from_table(clear_effect("steep", "logistic"), "y").assumptions)


@pytest.mark.parametrize("rows, slope", [(5, 0.0), (5, 50.0), (12, 1.0)])
def test_small_tables_have_students_intervals(rows, slope):
    rng = np.random.default_rng(rows)
    ratios = []
    for x, noise in rng.normal(size=(15, 2, rows)):
        table = pd.DataFrame({"x": x, "y": slope * x + noise})
        found = ba.coefficients(ba.ClosedForm().fit(ba.from_table(table, "y").posterior)).loc["x"]
        ratios.append((found.high - found.low) / 2 / stats.linregress(table.x, table.y).stderr)
    assert np.median(ratios) == approx(special.stdtrit(rows - 2, 0.95), rel=0.12)
    assert np.median(ratios) > 1.05 * special.ndtri(0.95)


def test_the_regressor_has_students_interval():
    x, y = np.arange(6.0), np.array([0.1, 1.3, 1.8, 3.4, 3.7, 5.2])
    low, high = BayesianRegressor().fit(x[:, None], y).predict_interval([[2.5]])
    sd = np.sqrt(np.sum(np.square(y - np.polyval(np.polyfit(x, y, 1), x))) / 4)
    assert (high - low) / 2 == approx(special.stdtrit(4, 0.95) * sd * np.sqrt(1 + 1 / 6), rel=0.02)


@pytest.mark.parametrize("tempering", ["energy", "posterior", "likelihood"])
@pytest.mark.parametrize("beta", [1 / 32, 1, 32])
def test_a_default_table_has_a_closed_form_at_any_temperature(beta, tempering):
    fit = ba.ClosedForm().fit(
        ba.from_table(ROWS.head(6).assign(y=CURVE), "y", formula="z").posterior.at(beta, tempering=tempering)
    )
    assert np.isfinite([fit.log_evidence, fit.loo(), *fit.mean, *fit.sd()]).all()


def test_the_mean_of_a_logged_target_is_not_set_by_the_tail_of_the_noise():
    table = pd.DataFrame({"x": np.arange(8.0), "y": np.exp([0.2, 1.4, 1.7, 3.5, 3.6, 5.3, 5.6, 7.2])})
    fit = ba.ClosedForm().fit(ba.from_table(table, "y", formula="log(y) ~ x").posterior)
    assert ba.predict_table(fit, table.assign(x=3.5)).frame.predicted[0] == approx(np.exp(3.5625 + 0.1), rel=0.05)


def test_a_target_that_the_groups_fit_exactly_is_refused_for_that_reason():
    rng = np.random.default_rng(0)
    effect = dict(zip("pqrstuabc", rng.normal(size=9), strict=True))
    constant = ROWS.assign(y=ROWS.site.map(effect))
    with pytest.raises(ValueError, match="constant within each level of 'site'"):
        ba.from_table(constant, "y", formula="x + (1 | site)")
    for y, formula in [
        (constant.y + ROWS.arm.map(effect) + ROWS.z, "z + (1 | site) + (1 | arm)"),
        (constant.y * ROWS.x, "(x | site)"),
    ]:
        with pytest.raises(ValueError, match="fit 'y' exactly"):
            ba.from_table(ROWS.assign(y=y), "y", formula=formula)
    assert "noise" not in ba.from_table(constant, "y", formula="x + (1 | site)", noise=0.1).posterior.names
    assert "noise" in ba.from_table(constant.drop_duplicates("site"), "y", formula="(1 | site)").posterior.names


def test_a_target_that_is_mostly_tied_is_refused_under_students_noise():
    table = ROWS.assign(y=np.where(np.arange(90) < 12, TARGETS["weibull"], 0))
    with pytest.raises(ValueError, match="87% of the rows have the same 'y'"):
        ba.from_table(table, "y", model="student-t")
    fewer = ba.from_table(table.head(40), "y", formula="z", model="student-t").posterior
    assert ba.coefficients(ba.MAP().fit(fewer)).loc["noise", "mean"] > 1e-3
