"""Results in the user's units: weights, scores, predictions and the report."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesapprox as ba
from bayesapprox.report import display

ENGEL = ba.datasets.load("engel")
DESIGN = np.c_[np.ones(len(ENGEL)), ENGEL.income]
WIDE = {"prior_sd": 1e4, "intercept_sd": 1e4}


@pytest.fixture(scope="module")
def pair():
    """The same regression through the table route, which standardises, and on the raw arrays."""
    problem = ba.from_table(ENGEL, "foodexp", noise=100, test=ENGEL.head(20), **WIDE)
    return problem, ba.Posterior(ba.LeastSquares(noise=100), DESIGN, ENGEL.foodexp)


def test_coefficients_are_those_of_the_raw_regression(pair):
    found, raw = ba.coefficients(ba.ClosedForm().fit(pair[0].posterior)), ba.ClosedForm().fit(pair[1]).summary()
    assert found[["mean", "sd"]].to_numpy() == pytest.approx(raw[["mean", "sd"]].to_numpy(), rel=1e-6)
    assert found[["low", "high"]].to_numpy() == pytest.approx(raw[["low", "high"]].to_numpy(), rel=5e-3)


def test_a_learned_noise_and_each_class_are_mapped_too():
    fit = ba.MAP().fit(ba.from_table(ENGEL, "foodexp", noise="learn").posterior)
    assert ba.coefficients(fit).loc["noise", "mean"] == pytest.approx(114, rel=0.02)
    penguins = ba.datasets.load("penguins").dropna()
    fit = ba.MAP().fit(ba.from_table(penguins, "species", features=["body_mass_g"]).posterior)
    p = ba.predict_table(fit, pd.DataFrame({"body_mass_g": [4500]})).frame.iloc[0]
    odds = np.exp(ba.coefficients(fit)["mean"].to_numpy().reshape(2, 2) @ [1, 4500])
    assert odds == pytest.approx([p["P(Chinstrap)"] / p["P(Adelie)"], p["P(Gentoo)"] / p["P(Adelie)"]])


def test_scores_are_those_of_the_raw_regression(pair):
    problem, raw = pair
    test = {"X_test": problem.X_test, "y_test": problem.y_test}
    result = ba.compare(problem.posterior, "closed-form", 1, **test)
    expected = ba.score(ba.ClosedForm().fit(raw), DESIGN[:20], ENGEL.foodexp[:20]).table
    found = ba.score(result.fit("closed-form"), *test.values()).table
    for key in ("log_loss", "rmse", "rmse_se"):
        assert found[key][0] == pytest.approx(expected[key][0], rel=1e-6)
    assert result.table.log_loss[0] == pytest.approx(expected.log_loss[0], rel=1e-6)


def test_predictions_keep_every_row_in_its_place(pair):
    new = pd.DataFrame({"sd": ["a", "b", "c"], "Income ": [500, None, 900]}, index=[7, 7, 3])
    table, notices = ba.predict_table(ba.ClosedForm().fit(pair[0].posterior), new, level=0.5)
    raw = ba.ClosedForm().fit(pair[1]).predict([[1, 500], [1, 900]])
    expected = np.c_[raw.mean, np.sqrt(raw.variance), *raw.interval(0.5), *raw.mean_interval(0.5)]
    assert table.iloc[[0, 2], 2:].to_numpy() == pytest.approx(expected, rel=1e-6)
    assert table.iloc[1, 2:].isna().all() and "Left out 1 of 3 rows" in notices[0]
    assert table["sd (given)"].tolist() == ["a", "b", "c"]


def test_a_fit_on_a_dataframe_predicts_a_table_by_column_name():
    X = pd.DataFrame({"a": [1.0, 2, 3], "b": [0.0, 1, 0]})
    fit = ba.MLE().fit(ba.Posterior(ba.LeastSquares(), X, X.a - X.b))
    table, notices = ba.predict_table(fit, pd.DataFrame({"b": [2], "a": [7]}))
    assert table.loc[0, ["predicted", "high"]].tolist() == pytest.approx([5, stats.norm.ppf(0.95, 5)], abs=1e-4)
    assert "point estimate" in notices[0]
    with pytest.raises(ValueError, match="without column names"):
        ba.predict_table(ba.MLE().fit(ba.Posterior(ba.LeastSquares(), X.to_numpy(), X.a)), X)


def test_a_probability_is_never_rounded_to_a_certainty():
    assert list(map(display.probability, [1e-9, 0.5, 1 - 1e-9])) == ["<0.0001", "0.5000", ">0.9999"]


def test_the_report_is_self_contained_and_keeps_text_as_text(tmp_path):
    name = "<script>$^$ {{ 7*7 }}"
    rows = ba.datasets.load("orings").rename(columns={"temperature": name}).replace("yes", "<b>")
    problem = ba.from_table(rows, "damaged", test=pd.DataFrame({name: [31]}))
    result = ba.compare(problem.posterior, ["map", "laplace"], 1, X_test=problem.X_test)
    result.report(tmp_path / "report.html", test_rows=problem.test_rows)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page and "P(&lt;b&gt;)" in page and "&lt;script&gt;$^$ {{ 7*7 }} = 31" in page
    assert set(re.findall(r'(?:src|href)="(.{15})', page)) == {"data:image/png;"}
    assert page.index("Use the reference.") < page.index("<table")
    assert "is left out" not in page


def test_the_report_leads_with_the_quantities_that_were_judged(tmp_path):
    density = ba.LogDensity(lambda w: -w @ w / 2, [1.0], names=["a"])
    quantities = {"<exp>": lambda v: np.exp(v["a"]), "large": lambda v: v["a"] > 1}
    ba.compare(density, "laplace", 1, quantities=quantities).report(tmp_path / "r.html")
    text = " ".join(re.sub("<.*?>", " ", (tmp_path / "r.html").read_text(encoding="utf-8")).split())
    found = re.search(r"&lt;exp&gt; ok (\S+) (\S+) to (\S+) large ok probability (\S+)", text).groups()
    assert list(map(float, found)) == pytest.approx([1, *stats.lognorm(1).interval(0.9), stats.norm.sf(1)], rel=0.04)


def test_the_report_of_a_log_density(tmp_path):
    ba.compare(ba.LogDensity(lambda w: -w @ w / 2, [1.0], names=["mass"]), "laplace", 1).report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "Use laplace" in page and ">mass<" in page and "is left out" not in page
