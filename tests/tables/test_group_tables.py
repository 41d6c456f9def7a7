"""Group terms in formulas: against lme4, in the table's units, and through prediction and saving."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import bayesapprox as ba


def generated():
    """x is far from zero, b is nested in a, and c is crossed with both."""
    rng, rows = np.random.RandomState(0), 480  # whose stream NumPy keeps fixed, as lme4's answers below need
    a, b, c = np.arange(rows) % 12, np.arange(rows) // 12 % 4, rng.randint(8, size=rows)
    x, kind = rng.normal(20, 4, rows), rng.choice(["p", "q"], rows)
    F = (0.1 + rng.normal(0, 0.08, 12)[a]) * (x - 18) + rng.normal(0, 0.7, 12)[a] + rng.normal(0, 0.5, (12, 4))[a, b]
    F += rng.normal(0, 0.5, 8)[c] + np.where(kind == "q", rng.normal(0, 0.6, 12)[a], 0)
    targets = {"y": 300 + 20 * (F + rng.normal(size=rows)), "yes": 1 * (rng.logistic(size=rows) < F)}
    targets["count"] = rng.poisson(np.exp(F) * rng.gamma(3, 1, rows))
    return pd.DataFrame(targets | {"x": x, "kind": kind, "a": [f"site {i}" for i in a], "b": b, "c": c})


TABLE = generated()
#: From lme4 1.1-31, by lmer with REML = FALSE, glmer and glmer.nb, with bobyqa run to rhoend = 1e-9.
LME4 = {
    "y ~ x + (x | a)": {"x": 1.05824, "sd(intercept|a)": 19.8852, "sd(x|a)": 1.1602, "cor(intercept,x|a)": -0.79264},
    "y ~ x + (x || a) + (1 | c)": {"sd(intercept|a)": 8.82586, "sd(x|a)": 0.611401, "noise": 22.5407},
    "y ~ kind + (0 + kind | a)": {"kind[q]": -1.27255, "sd(kind[p]|a)": 10.1105, "cor(kind[p],kind[q]|a)": 0.694919},
    "yes ~ x + (1 | a/b) + (1 | c)": {"intercept": -0.949855, "sd(intercept|a:b)": 0.783812, "sd(intercept|c)": 0.622},
    "count ~ kind + (0 + x | c) + (1 | a:b)": {"intercept": 1.09093, "sd(x|c)": 0.0263236, "shape": 1.89959},
}


def fitted(formula, table=TABLE, method=None, **options):
    target = formula.split()[0]
    options |= {"model": "negative-binomial"} if target == "count" else {}
    return (method or ba.MLE()).fit(ba.from_table(table, target, formula=formula, **options).posterior)


@pytest.mark.parametrize("formula", LME4)
def test_the_mle_is_lme4s(formula):
    found = ba.coefficients(fitted(formula))["mean"]
    assert found[list(LME4[formula])].to_dict() == approx(LME4[formula], rel=2e-4)


def test_the_effects_are_in_the_tables_units():
    fit = fitted("y ~ x + (x | a)")
    v, labels = {name: values[0] for name, values in fit.draws(1).items()}, fit.posterior.space.coords["a"]
    a = [labels.index(label) for label in TABLE.a]
    expected = v["intercept"] + v["intercept|a"][a] + (v["x"] + v["x|a"][a]) * TABLE.x
    assert ba.predict_table(fit, TABLE)[0].predicted.tolist() == approx(expected.tolist())


def test_frequencies_give_what_the_expanded_table_does():
    table = TABLE[:120].assign(n=np.arange(120) % 5)
    weighted = fitted("y ~ x + (1 | a)", table, ba.MAP(), frequency="n")
    expanded = fitted("y ~ x + (1 | a)", table.loc[table.index.repeat(table.n)].reset_index(), ba.MAP())
    assert weighted.mean == approx(expanded.mean, abs=1e-4)


def test_a_saved_fit_predicts_for_known_groups_and_new_ones(tmp_path):
    fit = fitted("y ~ x + (1 | a/b)", TABLE[:150], ba.MarginalLaplace())
    fit.save(tmp_path / "fit.nc")
    new = pd.DataFrame({"x": 20, "a": ["site 3", "site 3", "elsewhere", None], "b": [1, 9, 1, 1]})
    found, notices = ba.predict_table(fit, new)
    pd.testing.assert_frame_equal(ba.predict_table(ba.load(tmp_path / "fit.nc"), new)[0], found)
    assert found.sd[0] < found.sd[1] < found.sd[2] and np.isnan(found.sd[3])
    assert any("elsewhere" in notice and "new group" in notice for notice in notices)


def test_a_grouping_may_have_many_levels_and_look_like_an_identifier():
    problem = ba.from_table(TABLE.assign(id=np.arange(480))[["count", "x", "id"]], "count", formula=". + (1 | id)")
    assert problem.encoding.names == ("intercept", "x") and len(problem.posterior.space.coords["id"]) == 480


@pytest.mark.parametrize(
    "formula, message",
    [
        ("x + (1 | one)", "'one' has only one level"),
        ("x + 1 | a", "in brackets of its own"),
        ("x * (1 | a)", r"write x \+ \(1 \| a\)"),
        ("(1 | a + c)", "crossed groups are written"),
        ("(1 | )", "Expected a group term"),
        ("(0 | a)", "neither an intercept nor a slope"),
        ("(1 | nowhere)", "nowhere"),
        ("(one | a)", "constant"),
        ("(1 | a) + (x | a)", r"\(x \|\| g\)"),
        ("(1 | y)", "target"),
    ],
)
def test_a_bad_term_is_refused_with_what_to_write(formula, message):
    with pytest.raises(ValueError, match=message):
        ba.from_table(TABLE.assign(one=1), "y", formula=formula)
