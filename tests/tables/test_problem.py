import numpy as np
import pandas as pd
import pytest

from bayesapprox import datasets
from bayesapprox.models import LeastSquares
from bayesapprox.tables.problem import MODELS, from_table

STACKLOSS = datasets.load("stackloss")


def log_density_change(problem, w):
    return problem.posterior.log_density(np.array(w)) - problem.posterior.log_density(np.zeros(len(w)))


def test_orings_with_the_launch_temperature():
    problem = from_table(datasets.path("orings"), "damaged", test=datasets.path("orings-launch"))
    table = datasets.load("orings")
    mean, sd = table.temperature.mean(), table.temperature.std()
    assert problem.X_test.to_numpy() == pytest.approx(np.array([[1, (31 - mean) / sd]])) and problem.y_test is None
    logit = -1 - 2 * (table.temperature - mean) / sd
    likelihood = np.sum(logit * (table.damaged == "yes") - np.logaddexp(0, logit) + np.log(2))
    assert log_density_change(problem, [-1.0, -2.0]) == pytest.approx(likelihood - (1 / 10**2 + 4 / 2.5**2) / 2)
    said = " ".join(problem.assumptions)
    assert all(words in said for words in ("logistic", "N(0, 2.5²)", "Positive class: 'yes'"))
    assert "β" not in said and "prior's strength" in problem.posterior.about_beta[0]


def test_penguins_are_held_out_by_class_and_scaled_on_the_rest():
    first, again, other = (from_table(datasets.path("penguins"), "species", holdout=0.25, seed=s) for s in (1, 1, 2))
    assert np.bincount(first.y_test).tolist() == [36, 17, 30]
    assert len(first.posterior.names) == 2 * len(first.encoding.names)
    assert first.X_test.equals(again.X_test) and not first.X_test.index.equals(other.X_test.index)
    training = datasets.load("penguins").dropna().drop(first.X_test.index - 2)
    assert first.encoding.design.features[-1].center == pytest.approx(training.year.mean())


def test_noise_is_in_the_users_units_as_a_number_or_a_column():
    number = from_table(STACKLOSS, "STACKLOSS", noise=2.0)
    column = from_table(STACKLOSS.assign(error=2.0), "STACKLOSS", noise="error")
    residuals = STACKLOSS.STACKLOSS - STACKLOSS.STACKLOSS.mean()
    expected = (np.sum(residuals**2) - np.sum((residuals - residuals.std()) ** 2)) / (2 * 2.0**2) - 1 / (2 * 10**2)
    for problem in (number, column):
        assert log_density_change(problem, [1.0, 0, 0, 0]) == pytest.approx(expected)
    assert list(from_table(STACKLOSS, "STACKLOSS", noise="learn").posterior.names)[-1] == "noise"


@pytest.mark.parametrize("model", sorted(set(MODELS) - {"binomial", "negative-binomial", "ordinal", "weibull"}))
def test_every_built_in_model(model):
    table = STACKLOSS.assign(STACKLOSS=STACKLOSS.STACKLOSS > 15) if model in ("logistic", "softmax") else STACKLOSS
    posterior = from_table(table, "STACKLOSS", model=model).posterior
    assert len(posterior.names) == (4 if model in ("logistic", "softmax", "poisson") else 5)
    assert np.isfinite(posterior.log_density(posterior.init))


def test_exposure_multiplies_the_rate():
    problem = from_table(pd.DataFrame({"cases": [3, 8], "years": [2, 5]}), "cases", model="poisson", exposure="years")
    assert log_density_change(problem, [1.0]) == pytest.approx(11 - 7 * (np.e - 1) - 1 / (2 * 10**2))


def test_a_users_model_sees_raw_columns_under_a_flat_prior():
    problem = from_table(pd.DataFrame({"x": [1, 2], "y": [10, 30]}), "y", model=LeastSquares())
    assert log_density_change(problem, [10.0]) == pytest.approx((10**2 + 30**2 - 10**2) / 2)
    assert "flat" in problem.assumptions[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "probit"}, "logistic, softmax, least-squares"),
        ({"holdout": 1}, "holdout"),
        ({"holdout": 0.001}, "holds out 0 of 21"),
        ({"holdout": 0.2, "test": STACKLOSS}, "got both"),
        ({"noise": -1}, "noise"),
        ({"noise": 1, "model": "poisson"}, "noise applies to regression"),
        ({"exposure": "AIRFLOW", "model": "huber"}, "exposure"),
        ({"prior_sd": 0}, "prior_sd"),
        ({"seed": -1}, "seed"),
        ({"test": STACKLOSS[["AIRFLOW"]]}, "In the test table.*'WATERTEMP'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        from_table(STACKLOSS, "STACKLOSS", **options)


def test_an_exact_fit_asks_for_the_noise():
    with pytest.raises(ValueError, match="Give noise"):
        from_table(STACKLOSS.assign(copy=STACKLOSS.STACKLOSS), "STACKLOSS")


def test_the_test_table_shares_the_layout_unless_it_has_its_own(tmp_path):
    book, plain = tmp_path / "book.xlsx", tmp_path / "plain.csv"
    with pd.ExcelWriter(book) as writer:
        STACKLOSS[:15].to_excel(writer, sheet_name="fit", startrow=2, index=False)
        STACKLOSS[15:].to_excel(writer, sheet_name="new", startrow=2, index=False)
    STACKLOSS[15:].to_csv(plain, index=False)
    expected = from_table(STACKLOSS[:15], "STACKLOSS", test=STACKLOSS[15:]).y_test
    layout = {"header_row": 3, "sheet": "fit"}

    assert from_table(book, "STACKLOSS", test=book, test_sheet="new", **layout).y_test == pytest.approx(expected)
    assert from_table(book, "STACKLOSS", test=plain, test_header_row=1, **layout).y_test == pytest.approx(expected)
    assert "sheet='fit' applies to the test table too" in from_table(book, "STACKLOSS", test=book, **layout).notices[-1]
    with pytest.raises(ValueError, match="test_header_row"):
        from_table(book, "STACKLOSS", test=plain, **layout)
