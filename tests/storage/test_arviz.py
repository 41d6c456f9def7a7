"""ArviZ gets a fit in the user's own names and units."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pytest import approx
from scipy import stats

import bayesapprox as ba
from bayesapprox.storage import arviz

RNG = np.random.default_rng(1)
TABLE = pd.DataFrame({"dose": RNG.uniform(10, 50, 60), "n": np.arange(60) % 3 + 1, "g": list("abcdef") * 10})
TABLE["y"] = np.exp(5 + 0.05 * TABLE.dose + RNG.normal(0, 0.2, 60))
TABLE["count"] = RNG.binomial(TABLE.n, 0.4)
EXACT, LAPLACE = ba.ClosedForm(), ba.Laplace(diagnose=False)


def elpd(data):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import arviz as az

        loo = az.loo(data)
    return loo.elpd_loo if az.__version__.startswith("0.") else loo.elpd


def test_a_regression_from_a_table_is_in_its_units():
    fit = EXACT.fit(ba.from_table(TABLE, "y", features=["dose"], noise=100).posterior)
    data = fit.to_arviz(2000)
    curve = data.posterior["intercept"].values[..., None] + data.posterior["dose"].values[..., None] * TABLE.dose.values
    assert data.observed_data["y"].values == approx(TABLE.y)
    assert data.log_likelihood["y"].values == approx(stats.norm(curve, 100).logpdf(TABLE.y))
    assert (data.posterior_predictive["y"].values - curve).std() == approx(100, rel=0.02)
    assert data.posterior["w"].mean(["chain", "draw"]).values == approx(fit.mean, abs=0.01)


def test_a_logged_target_has_the_density_of_the_target_itself():
    data = EXACT.fit(ba.from_table(TABLE, "y", formula="log(y) ~ dose", noise=0.2).posterior).to_arviz(400)
    curve = data.posterior["intercept"].values[..., None] + data.posterior["dose"].values[..., None] * TABLE.dose.values
    assert data.log_likelihood["y"].values == approx(stats.lognorm(0.2, scale=np.exp(curve)).logpdf(TABLE.y))
    assert np.log(data.posterior_predictive["y"].values).mean() == approx(np.log(TABLE.y).mean(), abs=0.02)


def test_frequencies_give_the_expanded_table():
    options = {"target": "count", "features": ["dose"], "model": "poisson"}
    short = ba.from_table(TABLE, frequency="n", **options).posterior
    long = ba.from_table(TABLE.loc[TABLE.index.repeat(TABLE.n)], **options).posterior
    short, long = (LAPLACE.fit(posterior).to_arviz(400) for posterior in (short, long))
    assert elpd(short) == approx(elpd(long), abs=1e-4)
    assert short.observed_data["y"].values.tolist() == TABLE["count"].repeat(TABLE.n).tolist()
    vast = LAPLACE.fit(ba.from_table(TABLE.assign(n=10**6), frequency="n", **options).posterior).to_arviz(400)
    assert "log_likelihood" not in vast and "60,000,000" in vast.posterior.attrs["log_likelihood_note"]


@pytest.mark.parametrize("options", [{"model": "poisson"}, {"model": "negative-binomial"}, {"trials": "n"}])
def test_counts_are_integers(options):
    data = LAPLACE.fit(ba.from_table(TABLE, "count", features=["dose"], **options).posterior).to_arviz(40)
    assert data.observed_data["y"].dtype.kind == data.posterior_predictive["y"].dtype.kind == "i"
    assert ("constant_data" in data) == ("trials" in options)


def test_any_column_name_can_be_saved(tmp_path):
    names = ["w", "weight", "chain", "mg/l", "mg_l"]
    table = pd.DataFrame(RNG.normal(size=(60, 5)), columns=names)
    fit = EXACT.fit(ba.from_table(table.assign(y=table @ np.arange(1, 6)), "y", noise=0.01).posterior)
    fit.save(tmp_path / "fit.nc")
    found = xr.load_datatree(tmp_path / "fit.nc")["posterior"]
    shown = ["w_", "weight_", "chain_", "mg_l_", "mg_l"]
    assert [float(found[name].mean()) for name in shown] == approx([1, 2, 3, 4, 5], abs=0.01)
    assert [found[name].attrs.get("long_name", name) for name in shown] == names


def test_group_effects_have_their_levels():
    posterior = ba.from_table(TABLE, "y", formula="log(y) ~ dose + (1 | g)").posterior
    found = ba.MAP().fit(posterior).to_arviz(40).posterior
    assert found["intercept|g"].coords["g"].values.tolist() == list("abcdef") and found["sd(intercept|g)"].ndim == 2


def test_many_weights_are_thinned_to_fit():
    density = ba.LogDensity(lambda W: -(W * W).sum(1) / 2, np.zeros(500), batched=True)
    fit = ba.Approximation.from_draws(density, RNG.normal(size=(4, 500, 500)))
    found = arviz.groups(fit, 2000, RNG, weights=200_000)["posterior"]["w"]
    assert np.array_equal(found, fit.chains[:, ::5])


@pytest.mark.parametrize(("beta", "tempering"), [(1, "energy"), (2, "energy"), (2, "likelihood")])
def test_the_evidence_is_a_density_of_the_tables_own_target(beta, tempering):
    """The same model and prior, written out by hand in the table's units."""
    table = ba.from_table(TABLE, "y", features=["dose"], noise=100).posterior.at(beta, tempering=tempering)
    center, scale = table.encoding.target.center, table.encoding.target.scale
    prior = ba.Ridge(np.array([10, 2.5]) ** -2.0 / scale**2, [center, 0])
    by_hand = ba.Posterior(ba.LeastSquares(noise=100), table.X, TABLE.y, prior, beta=beta, tempering=tempering)
    assert EXACT.fit(table).log_evidence == approx(EXACT.fit(by_hand).log_evidence)
