"""Other libraries' fit objects are taken as they come, and an off for a variational fit says what to do."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import bayesapprox as ba

MEAN, SD = np.array([3.0, -1.0]), np.array([2.0, 0.5])


def covariance(rho):
    return np.array([[1, rho], [rho, 1]]) * np.outer(SD, SD)


def gaussian(rho):
    precision = np.linalg.inv(covariance(rho))
    return ba.LogDensity(
        lambda W: -((W - MEAN) @ precision * (W - MEAN)).sum(1) / 2,
        [0.0, 0],
        names=["b[1]", "b[2]"],
        gradient=lambda W: (MEAN - W) @ precision,
        batched=True,
    )


def cmdstan_fit(mean, cov, count=1000, kind="CmdStanVB"):
    """Shaped like CmdStanPy's, whose own fits need a compiler: draws rounded to six digits, each with its log q."""
    z = np.random.default_rng(0).normal(size=(count, 2))
    table = np.c_[np.zeros(count), -np.square(z).sum(1) / 2, mean + z @ np.linalg.cholesky(cov).T]
    table = np.char.mod("%.6g", table).astype(float)
    members = {"column_names": ("lp__", "log_g__", "b[1]", "b[2]"), "variational_sample": table}
    return type(kind, (), members | {"__module__": "cmdstanpy.stanfit", "draws": lambda _: table})()


def judged(posterior, fit):
    table = ba.compare(posterior, {"fit": fit}, 1, metric="intervals").table
    return table.verdict[0], table.note[0]


def test_cmdstans_gaussian_is_recovered_from_a_few_draws():
    fit = ba.Approximation.from_draws(gaussian(0.9), cmdstan_fit(MEAN, covariance(0.9), count=30))
    assert (fit.mean - MEAN) / SD == approx(0, abs=0.025)  # four errors of the new draws, and a seventh of the old's
    assert fit.cov == approx(covariance(0.9), rel=0.035)


def test_the_noise_of_a_fits_few_draws_is_not_held_against_it():
    fit = cmdstan_fit(MEAN, covariance(0), count=40, kind="CmdStanPathfinder")
    fit.column_names = ("lp__", "lp_approx__", "b[1]", "b[2]")
    assert judged(gaussian(0), fit)[0] == "unsure"
    assert judged(gaussian(0), pd.DataFrame(fit.draws(), columns=fit.column_names))[0] == "off"


@pytest.mark.parametrize(
    ("rho", "shift", "said"),
    [
        (0.0, 1.0, ["has not converged: the best mean-field Gaussian would pass"]),
        (0.9, 0.0, ["has converged", "(full-vi) would pass"]),
        (0.9, 1.0, ["has not converged, and even", "(full-vi) would pass"]),
    ],
)
def test_an_off_says_whether_to_train_on_or_to_widen_the_family(rho, shift, said):
    verdict, note = judged(gaussian(rho), cmdstan_fit(MEAN + shift * SD, covariance(0) * (1 - rho**2)))
    assert verdict == "off"
    assert all(words in note for words in said), note


def test_our_own_fit_gets_the_same_advice():
    assert "(full-vi) would pass" in judged(gaussian(0.9), "mean-field-vi")[1]
    skewed = ba.LogDensity(lambda W: (W / 2 - np.exp(W)).sum(1), [0.0], batched=True)
    assert "The posterior is not Gaussian" in judged(skewed, "mean-field-vi")[1]


def test_a_fit_object_is_saved_and_exported(tmp_path):
    fit = ba.Approximation.from_draws(gaussian(0), cmdstan_fit(MEAN, covariance(0)))
    fit.save(tmp_path / "fit.nc")
    assert ba.load(tmp_path / "fit.nc", model=gaussian(0)).sample(5) == approx(fit.sample(5))
    assert fit.to_arviz(400)["posterior"]["w"].shape == (4, 100, 2)


def test_numpyros_guides():
    numpyro, jax = pytest.importorskip("numpyro"), pytest.importorskip("jax")
    from numpyro import distributions as dist
    from numpyro.infer import autoguide

    def model(y):
        numpyro.sample("y", dist.Normal(0, numpyro.sample("sd", dist.HalfNormal(5))), obs=y)

    def by_hand(y):
        numpyro.sample("sd", dist.LogNormal(numpyro.param("centre", 0.0), 0.25))

    y, normal, delta = np.ones(3), autoguide.AutoNormal(model), autoguide.AutoDelta(model)
    for guide in normal, delta:
        numpyro.handlers.seed(guide, jax.random.key(0))(y)
    posterior = ba.from_numpyro(model, (y,))
    for pair in (normal, {"sd_auto_loc": 1.0, "sd_auto_scale": 0.25}), (by_hand, {"centre": 1.0}):
        logs = np.log(ba.Approximation.from_draws(posterior, pair).draws(30_000)["sd"])
        assert (logs.mean(), logs.std()) == approx((1, 0.25), abs=0.006)
    assert ba.Approximation.from_draws(posterior, (delta, {"sd_auto_loc": np.array(2.0)})).sd() == 0
    with pytest.raises(ValueError, match=r"the pair \(guide, result\)"):
        ba.compare(posterior, {"guide": normal}, 1)


def test_bambis_approximation_gets_the_intercept_that_bambi_reports():
    bambi, pymc = pytest.importorskip("bambi"), pytest.importorskip("pymc")
    model = bambi.Model("y ~ x", pd.DataFrame({"x": [9.0, 10, 11, 10], "y": [1.0, 2, 4, 2]}))
    model.build()
    start = {"Intercept": 2.0, "x": 1.5, "sigma": 0.5}
    widths = {"Intercept": np.array(0.01), "x": np.array(0.01), "sigma_log__": np.array(0.01)}
    approximation = pymc.MeanField(model=model.backend.model, start=start, start_sigma=widths)
    draws = ba.Approximation.from_draws(ba.from_pymc(model), approximation).draws()
    assert {name: draws[name].mean() for name in start} == approx(start | {"Intercept": 2 - 1.5 * 10}, abs=0.01)
