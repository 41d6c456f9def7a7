"""Whatever a fit exports comes back as the same fit, for every kind of posterior."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import bayesapprox as ba

RNG = np.random.default_rng(0)
ROWS = 48
TABLE = pd.DataFrame(
    {
        "x": RNG.normal(70, 9, ROWS),
        "km/h": RNG.normal(-3, 0.01, ROWS),  # netCDF allows no slash
        "w": RNG.normal(5, 2, ROWS),  # the export has a `w` of its own
        "chain": RNG.choice(["3", "1", "07", "7"], ROWS),  # and an axis of this name
        "site": RNG.choice(["north, high", "south", "east"], ROWS),
        "y": RNG.lognormal(4, 1, ROWS),
        "yes": RNG.integers(2, size=ROWS),
        "count": RNG.poisson(3, ROWS),
        "grade": RNG.choice(["low", "mid", "top"], ROWS),
    }
)
X = TABLE[["x", "w"]].to_numpy() / 50
CODED = np.c_[X, np.arange(ROWS) % 4]


def tabled(target, formula="x + `km/h` + w", **options):
    return lambda: ba.from_table(TABLE, target, formula=formula, **options).posterior


def numpyro_model():
    numpyro = pytest.importorskip("numpyro")
    dist = numpyro.distributions

    def model():
        share = numpyro.sample("w", dist.Dirichlet(np.ones((2, 3))).to_event(1))
        numpyro.deterministic("odds", share / (1 - share))
        numpyro.factor("pull", -numpyro.sample("draw", dist.HalfNormal(1)))

    return ba.from_numpyro(model)


POSTERIORS = {
    "function": lambda: ba.LogDensity(
        lambda w: -w @ w, [0, 1, 0, 0], names=["w", "a.1", "b[2]", "b[1]"], bounds=[(None, None), (0, None)] * 2
    ),
    "arrays": lambda: ba.Posterior(ba.LeastSquares(noise="learn"), X, TABLE.y, ba.Ridge(1)),
    "network": lambda: ba.Posterior(ba.LeastSquares(ba.MLP([2]), noise="learn"), X, TABLE.y, ba.Ridge(1)),
    "arrays with groups": lambda: ba.Posterior(ba.Logistic(ba.Grouped(ba.Group(2, [0]))), CODED, TABLE.yes),
    "mixture": lambda: ba.Posterior(ba.GaussianMixture(2), None, X[:, 0]),
    "logistic": tabled("yes"),
    "learned noise": tabled("y", "log(x) + site", noise="learn"),
    "softmax": tabled("grade"),
    "ordinal": tabled("grade", order=["low", "mid", "top"]),
    "negative binomial": tabled("count", model="negative-binomial"),
    "weibull": tabled("y", event="yes"),
    "correlated groups": tabled("y", "x + (x + w | chain) + (1 | site)"),
    "uncorrelated groups": tabled("yes", "x + (x || site)"),
    "ordinal with groups": tabled("grade", "x + (x | site)", order=["low", "mid", "top"]),
    "softmax with groups": tabled("grade", "x + (x | site)"),
    "numpyro": numpyro_model,
}


@cache
def built(kind):
    return POSTERIORS[kind]()


def scattered(posterior, seed, **options):
    free = posterior.unconstrained()
    chains = free.init + np.random.default_rng(seed).normal(0, 0.3, (2, 8, len(free.names)))
    return ba.Approximation.from_draws(free, chains, **options)


@pytest.mark.parametrize("kind", POSTERIORS)
@settings(max_examples=2)
@given(seed=st.integers(1, 1000))
def test_each_export_is_read_back_as_the_same_weights(kind, seed):
    posterior = built(kind)
    fit = scattered(posterior, seed)
    exported = fit.to_arviz()
    for source in exported, exported["posterior"]:
        assert ba.Approximation.from_draws(posterior, source).chains == approx(fit.chains, abs=1e-7)
    named = fit.draws(9, seed)
    assert ba.Approximation.from_draws(posterior, named).chains[0] == approx(fit.sample(9, seed), abs=1e-7)
    if all(values.ndim == 1 for values in named.values()):
        table = pd.DataFrame(named).iloc[:, ::-1]
        assert ba.Approximation.from_draws(posterior, table).chains[0] == approx(fit.sample(9, seed), abs=1e-7)


def test_a_saved_file_comes_back_with_its_warnings(tmp_path):
    posterior = built("correlated groups")
    fit = scattered(posterior, 0, warnings=["The chains did not mix."])
    fit.save(tmp_path / "fit.nc")
    again = ba.Approximation.from_draws(posterior, xr.load_datatree(tmp_path / "fit.nc"))
    assert again.chains == approx(fit.chains, abs=1e-7)
    assert again.warnings == ["The chains did not mix."]
    assert "made for β = 1" in ba.Approximation.from_draws(posterior.at(2), fit.to_arviz()).warnings[1]


def test_names_are_in_the_tables_units_whatever_it_was_standardised_by():
    fit = scattered(built("logistic"), 0)
    fewer = ba.from_table(TABLE[:20], "yes", formula="x + `km/h` + w").posterior
    again = ba.Approximation.from_draws(fewer, fit.to_arviz())
    assert again.draws()["x"] == approx(fit.draws()["x"])
    assert again.mean != approx(fit.mean, abs=0.001)


def test_effects_come_back_where_their_sd_is_zero_but_not_where_it_is_negative():
    posterior = built("uncorrelated groups")
    named = scattered(posterior, 0).draws(5)
    none = named | {"sd(x|site)": np.zeros(5), "x|site": np.zeros((5, 3))}
    assert ba.Approximation.from_draws(posterior, none).draws(5)["x|site"] == approx(0)
    with pytest.raises(ValueError, match=r"'sd\(x\|site\)' in draws holds -"):
        ba.Approximation.from_draws(posterior, named | {"sd(x|site)": -named["sd(x|site)"]})
