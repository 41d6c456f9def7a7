"""`bayesapprox fit` stops at the first method that passes its own check."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special

import bayesapprox as ba


@pytest.fixture
def fit(run):
    def fit(table, *flags):
        table.to_csv("rows.csv", index=False)
        done = run("fit", "rows.csv", "--target", "y", *flags)
        assert done.status == 0, done.err
        return done

    return fit


RARE = pd.DataFrame({"drug": np.repeat(["no", "yes"], 300), "y": 1 * (np.arange(600) < 10)})


def test_a_shortcut_that_fails_gives_way_to_a_better_method(fit):
    a, b = np.linspace(-7, -1, 301)[:, None], np.linspace(-16, 4, 1001)
    log_p = 10 * a - 300 * np.logaddexp(0, a) - 300 * np.logaddexp(0, a + b) - a**2 / 200 - b**2 / 12.5
    mass = special.softmax(log_p).sum(0)
    exact = np.interp([0.05, 0.95], np.cumsum(mass) - mass / 2, b)

    def ends(printed):
        row = printed.rows[1]
        return [row["low"], row["high"]]

    printed = fit(RARE, "--json")
    assert ends(printed) == approx(exact, abs=0.04 * np.ptp(exact))
    assert "laplace did not pass its own check" in printed.err
    assert "The prior on 'drug[yes]' moves" in printed.err
    assert ends(fit(RARE, "--json", "--method", "laplace")) != approx(exact, abs=0.08 * np.ptp(exact))


def test_an_easy_table_takes_one_shortcut(fit):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    printed = fit(pd.DataFrame({"x": x, "y": 1 * (x > rng.logistic(size=2000))}))
    assert "by laplace" in printed.out and "own check" not in printed.err and "The prior on" not in printed.out
    assert "by closed-form" in fit(pd.DataFrame({"x": x, "y": x + rng.normal(size=2000)})).out


def test_if_sampling_fails_the_shortcut_is_given_with_its_warning(fit, monkeypatch):
    def fail(*_):
        raise ba.NotConverged("It did not work.")

    monkeypatch.setattr(ba.NUTS, "fit", fail)
    monkeypatch.setattr(ba.Importance, "fit", fail)
    printed = " ".join(fit(RARE).out.split())
    assert "by laplace" in printed and "The intervals are off" in printed and "It did not work." in printed


def test_groups_take_the_corrected_marginal_laplace(fit):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"g": np.repeat(np.arange(20), 8), "x": rng.normal(size=160)})
    table["y"] = rng.poisson(np.exp(1 + 0.3 * table.x + rng.normal(0, 0.7, 20)[table.g]))
    assert "by corrected-marginal-laplace" in fit(table, "--formula", "x + (1 | g)", "--model", "poisson").out


def test_beta_is_explained_only_where_it_is_not_1(fit):
    table = pd.DataFrame({"x": [1, 2, 3, 4, 5], "y": [1.2, 1.7, 3.6, 3.5, 5.3]})
    assert "tempering" not in fit(table).out
    assert "a learned noise makes up for β" in " ".join(fit(table, "--beta", "2").out.split())
