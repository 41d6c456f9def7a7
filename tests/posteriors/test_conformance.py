"""The bridges' contract. Each library is given one regression, and held to what SciPy makes of it."""

import pickle

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, stats

import bayesapprox as ba
from bayesapprox.core.capabilities import HasPrior
from bayesapprox.posteriors.libraries import BY_NAME, bridge_for
from bayesapprox.posteriors.predicts import Predicts
from bayesapprox.storage.fingerprint import fingerprint

pytestmark = pytest.mark.usefixtures("uncompiled")

X = np.linspace(0, 3, 9)
Y = 1 + X / 2 + np.random.default_rng(0).normal(size=9)
#: The noise, the intercept and the slope. The prior is on the line's height at the mean of x, as Bambi has it.
W = np.array([[1.2, 0.3, 0.8], [0.6, 1.5, -0.2], [2.5, -1.0, 0.4]])


def log_prior(W):
    sigma, intercept, slope = W.T
    return stats.halfnorm.logpdf(sigma) + stats.norm.logpdf([intercept + 1.5 * slope, slope], 0, 2).sum(0)


def log_likelihoods(W):
    return stats.norm.logpdf(Y, W[:, [1]] + W[:, [2]] * X, W[:, [0]])


def in_stan(y, folder):
    pytest.importorskip("stanli")
    (folder / "line.stan").write_text("""
        data { vector[9] x, y; real power; }
        parameters { real<lower=0> sigma; real intercept, slope; }
        model {
          sigma ~ normal(0, 1); slope ~ normal(0, 2); target += normal_lpdf(intercept + 1.5 * slope | 0, 2);
          target += power * normal_lpdf(y | intercept + slope * x, sigma);
        }""")
    return folder / "line.stan", {"data": {"x": X, "y": y}, "power": "power"}


def in_numpyro(y, folder):
    numpyro = pytest.importorskip("numpyro")

    def line(x, y):
        normal = numpyro.distributions.Normal
        sigma = numpyro.sample("sigma", numpyro.distributions.HalfNormal())
        intercept = numpyro.sample("intercept", normal().mask(False))
        slope = numpyro.sample("slope", normal(0, 2))
        numpyro.factor("height", normal(0, 2).log_prob(intercept + 1.5 * slope))
        numpyro.sample("y", normal(intercept + slope * x, sigma), obs=y)

    return line, {"args": (X, y), "prior_terms": ["height"]}


def in_pymc(y, folder):
    pm = pytest.importorskip("pymc")
    with pm.Model() as model:
        sigma, intercept, slope = pm.HalfNormal("sigma"), pm.Flat("intercept"), pm.Normal("slope", 0, 2)
        pm.Potential("height", pm.logp(pm.Normal.dist(0, 2), intercept + 1.5 * slope))
        pm.Normal("seen", intercept + slope * pm.Data("x", X), sigma, observed=pm.Data("y", y))
    return model, {"prior_terms": ["height"]}


def in_bambi(y, folder):
    bambi = pytest.importorskip("bambi")
    normal = bambi.Prior("Normal", mu=0, sigma=2)
    priors = {"sigma": bambi.Prior("HalfNormal", sigma=1), "Intercept": normal, "x": normal}
    return bambi.Model("y ~ x", pd.DataFrame({"x": X, "y": y}), priors=priors), {}


MODELS = {"Stan": in_stan, "NumPyro": in_numpyro, "PyMC": in_pymc, "Bambi": in_bambi}


@pytest.fixture(scope="module", params=sorted(BY_NAME))
def library(request):
    return request.param


@pytest.fixture(scope="module")
def opened(library, tmp_path_factory):
    def opened(y, **more):
        model, options = MODELS[library](y, tmp_path_factory.mktemp("model"))
        assert bridge_for(model) is BY_NAME[library]
        return BY_NAME[library].open(model, **options, **more)

    return opened


@pytest.fixture(scope="module")
def posterior(opened):
    return opened(Y)


def differences(values):
    """A library may drop constants."""
    return values - values[0]


@pytest.mark.parametrize(("tempering", "beta"), [("likelihood", 1), ("likelihood", 0.3), ("posterior", 3)])
def test_the_density_and_its_gradient_in_both_coordinates(posterior, tempering, beta):
    def declared(W):
        return (beta if tempering == "posterior" else 1) * log_prior(W) + beta * log_likelihoods(W).sum(1)

    def free(U):
        return declared(np.c_[np.exp(U[:, 0]), U[:, 1:]]) + U[:, 0]

    tempered = posterior.at(beta, tempering=tempering)
    U = posterior.space.transform.unconstrain(W)
    assert posterior.space.transform.constrain(U) == approx(W)
    shift = (U[:, 1] - W[:, 1])[:, None] * [0, 1, 0]  # Bambi's intercept is centred in u
    assert differences(tempered.log_density(W)) == approx(differences(declared(W)))
    assert differences(tempered.unconstrained().log_density(U)) == approx(differences(free(U - shift)))
    for density, points in ((tempered, W), (tempered.unconstrained(), U)):
        numerical = [optimize.approx_fprime(point, density.log_density, 1e-7) for point in points]
        values, gradients = density.values_and_gradients(points)
        assert gradients == approx(np.array(numerical), rel=1e-4, abs=1e-4)
        assert values == approx(density.log_density(points))


def test_a_row_does_not_depend_on_its_batch(posterior):
    free, U = posterior.unconstrained(), np.random.default_rng(0).normal(size=(70, 3))
    together = np.column_stack(free.values_and_gradients(U))
    assert np.array_equal(together[[0, 69]], np.column_stack(free.values_and_gradients(U[[0, 69]])))


def test_the_space(posterior):
    assert posterior.names[0] == "sigma" and posterior.log_density([-1, 0, 0]) == -np.inf
    assert np.hstack([part.reshape(3, -1) for part in posterior.main_variables(W).values()]) == approx(W)
    assert np.isfinite(posterior.log_density(posterior.init))


def test_the_mode_has_no_jacobian_and_is_saved(posterior, tmp_path):
    def loss(w):
        return -log_prior(w[None])[0] - log_likelihoods(w[None]).sum()

    known = optimize.minimize(loss, W[0], bounds=[(0.1, 9), (-9, 9), (-9, 9)], tol=1e-12)
    ba.MAP().fit(posterior).save(tmp_path / "fit.nc")
    assert ba.load(tmp_path / "fit.nc", model=posterior).mean == approx(known.x, abs=1e-4)


def test_the_source_travels_and_tells_models_apart(posterior, opened):
    copy = pickle.loads(cloudpickle.dumps(posterior.at(0.5)))
    assert np.array_equal(copy.log_density(W), posterior.at(0.5).log_density(W))
    assert fingerprint(opened(Y)) == fingerprint(posterior) != fingerprint(opened(Y + (X == 3)))


def test_other_data_give_the_posterior_that_they_would_have(posterior):
    before = posterior.log_density(W)
    other = posterior.at(0.5).with_data(y=-Y)
    known = log_prior(W) + 0.5 * stats.norm.logpdf(-Y, W[:, [1]] + W[:, [2]] * X, W[:, [0]]).sum(1)
    for each in other, pickle.loads(cloudpickle.dumps(other)):
        assert differences(each.log_density(W)) == approx(differences(known))
    assert np.array_equal(posterior.log_density(W), before) and fingerprint(other.at(1)) != fingerprint(posterior)
    with pytest.raises(ValueError, match="'yy', which is not among"):
        posterior.with_data(yy=Y)


def test_a_start_is_given_by_name(posterior, opened):
    names = list(posterior.space.shapes)
    assert opened(Y, init=dict(zip(names, W[0], strict=True))).init == approx(W[0])
    with pytest.raises(ValueError, match="inside"):
        opened(Y, init={"sigma": -1})


def test_what_is_optional_is_right_or_has_a_reason(posterior):
    if isinstance(posterior, HasPrior):
        assert posterior.prior().log_density(W) == approx(log_prior(W))
    else:
        assert posterior.no_evidence and ba.Laplace(diagnose=False).fit(posterior).log_evidence is None
    fit = ba.Approximation.from_point(posterior, W[0])
    if isinstance(posterior, Predicts):
        assert fit.predict().log_prob(Y) == approx(log_likelihoods(W)[0])
        assert fit.predict({"x": [10.0]}).mean == approx(8.3)
    else:
        with pytest.raises(ba.NotApplicable, match=posterior.no_predictive):
            fit.predict()
