"""The NumPyro bridge, against SciPy and closed forms."""

import json
import pickle
from functools import cache

import cloudpickle
import numpy as np
import pytest
from pytest import approx
from scipy import special, stats

import bayesapprox as ba
from bayesapprox.cli import main
from bayesapprox.core.errors import UnknownNormaliser

numpyro, jax = pytest.importorskip("numpyro"), pytest.importorskip("jax")
dist, sample, plate = numpyro.distributions, numpyro.sample, numpyro.plate

RNG = np.random.default_rng(0)
X, GROUP = np.arange(12) - 6, np.arange(12) % 3
Y = 0.3 * X + GROUP + RNG.normal(size=12)


def grouped(x, group, y=None):
    with plate("groups", len(np.unique(group))):  # NumPy on the data, as in the library's own tutorials
        level = sample("level", dist.Normal(0, 2))
    slope = sample("slope", dist.Normal(0, 2))
    numpyro.deterministic("gap", level[2] - level[0])
    with plate("rows", len(y)):
        sample("y", dist.Normal(level[group] + slope * x, 1), obs=y)


@cache
def regression():
    return ba.from_numpyro(grouped, (X, GROUP), {"y": Y})


def design(x, group):
    return np.c_[np.eye(3)[group], x]


def counts():
    rate = sample("rate", dist.Gamma(3, 1))
    numpyro.factor("penalty", -2 * rate)
    sample("y", dist.Poisson(rate), obs=np.array([2, 4]))


@pytest.mark.parametrize("tempering", ["likelihood", "posterior"])
def test_a_regression_agrees_with_its_closed_form(tempering):
    own = ba.Posterior(ba.LeastSquares(noise=1.0), design(X, GROUP), Y, ba.Ridge(1 / 4), beta=0.5, tempering=tempering)
    exact, fit = ba.ClosedForm().fit(own), ba.Laplace(diagnose=False).fit(regression().at(0.5, tempering=tempering))
    assert fit.posterior.names == ("level[0]", "level[1]", "level[2]", "slope")
    assert fit.mean == approx(exact.mean, abs=1e-6) and fit.cov == approx(exact.cov, abs=1e-6)
    found, known = fit.predict({"x": [0.5, 9], "group": [2, 0]}), exact.predict(design([0.5, 9], [2, 0]))
    assert found.mean == approx(known.mean, abs=1e-3) and found.variance == approx(known.variance, rel=5e-3)
    assert fit.loo() == approx(exact.loo(), abs=0.1)
    if tempering == "likelihood":
        assert fit.log_evidence == approx(exact.log_evidence, abs=1e-5)
    assert not jax.config.jax_enable_x64


def test_rows_can_be_left_out_and_the_prior_dropped():
    rows = np.array([0, 1, 2, 2, 7, 9, 11])
    part = regression().on_rows(np.arange(12)[::-1]).on_rows(11 - rows)
    assert ba.MLE().fit(part).mean == approx(np.linalg.lstsq(design(X, GROUP)[rows], Y[rows])[0], abs=1e-5)


def test_variables_keep_their_shapes_and_deterministics():
    draws = ba.Laplace(diagnose=False).fit(regression()).draws(20)
    assert draws["gap"] == approx(draws["level"][:, 2] - draws["level"][:, 0])
    assert regression().space.dims["level"] == ["groups"]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": [0]}, r"lacks \['group'\]"),
        ({"x": [0], "group": [3]}, "no weight for"),
        ({"x": [0], "group": [-1]}, "whole numbers from 0"),
        ({"x": [0], "group": [0.5]}, "whole numbers from 0"),
        ({"x": [0, 1], "group": [0, 1, 2]}, "one number of rows"),
        ({"x": [0], "group": [0], "z": [0]}, "'z', which the model was not given"),
        ({"x": [np.nan], "group": [0]}, r"X\['x'\]"),
    ],
)
def test_bad_inputs_are_named(inputs, message):
    with pytest.raises(ValueError, match=message):
        ba.Approximation.from_point(regression(), np.zeros(4)).predict(inputs)


def test_beta_multiplies_the_chosen_terms_and_never_the_jacobian():
    rate = 1.7
    prior, likelihood = stats.gamma(3).logpdf(rate), stats.poisson(rate).logpmf([2, 4]).sum()
    plain, moved = ba.from_numpyro(counts, beta=0.5), ba.from_numpyro(counts, beta=0.5, prior_terms=["penalty"])
    assert plain.log_density(rate) == approx(prior + (likelihood - 2 * rate) / 2, rel=1e-12)
    assert moved.log_density(rate) == approx(prior - 2 * rate + likelihood / 2, rel=1e-12)
    assert "y, penalty" in plain.describe()[1] and "rate, penalty" in moved.describe()[2]
    cold = plain.at(0.5, tempering="posterior").unconstrained()
    assert cold.log_density(np.log(rate)) == approx((prior + likelihood - 2 * rate) / 2 + np.log(rate), rel=1e-12)
    assert cold.gradient(np.log(rate)) == approx((8 - 5 * rate) / 2 + 1, rel=1e-12)
    assert plain.prior().log_density(rate) == approx(prior)
    assert ba.MAP().fit(plain.at(1)).mean == approx(8 / 5)
    assert (plain.log_prior_mass(), moved.log_prior_mass()) == (0, None)
    with pytest.raises(UnknownNormaliser):
        plain.at(2, tempering="energy")


def test_a_simplex_and_a_bound_that_moves():
    def model():
        shares = sample("shares", dist.Dirichlet(np.ones(3)))
        sample(
            "below",
            dist.TransformedDistribution(
                dist.Beta(2, 2), dist.transforms.AffineTransform(0, shares[0], dist.constraints.unit_interval)
            ),
        )
        sample("y", dist.Categorical(shares), obs=np.array([0, 0, 1, 2, 2, 2]))

    posterior = ba.from_numpyro(model)
    # The density of `below` peaks at 1.5 / shares[0], which takes one count from the first class.
    assert ba.MAP().fit(posterior).mean == approx([0.2, 0.2, 0.6, 0.1], abs=1e-5)
    free, axis = posterior.unconstrained(), np.linspace(-8, 8, 33)
    U = np.stack(np.meshgrid(axis, axis, axis), -1).reshape(-1, 3)
    log_z = special.logsumexp(free.log_density(U)) + 3 * np.log(0.5)
    assert log_z == approx(special.gammaln([3, 3, 2, 4]).sum() - special.gammaln(9), abs=1e-4)


def test_any_other_family_comes_from_the_library():
    def model(x, y):
        sample("y", dist.Laplace(sample("slope", dist.Normal()) * x, sample("scale", dist.HalfNormal())), obs=y)

    W = np.c_[RNG.normal(0.3, 0.1, 2000), RNG.uniform(0.8, 1.2, 2000)]
    fit = ba.Approximation.from_draws(ba.from_numpyro(model, (X, Y)), W)
    found, parts = fit.predict({"x": [5.0]}), stats.laplace(5 * W[:, 0], W[:, 1])
    assert found.mean == approx(parts.mean().mean()) and found.noise_variance == approx(parts.var().mean())
    assert found.log_prob([2.0]) == approx(np.log(parts.pdf(2).mean()))
    assert parts.cdf(found.interval(0.8)[1]).mean() == approx(0.9, abs=4 * 0.3 / np.sqrt(8192))
    grid = np.linspace(-4, 7, 23)[:, None]
    density = fit.distributions(W, fit.model.prepare(np.array([[5.0]]))).mixed_density(grid, np.full(2000, 1 / 2000))
    assert density[:, 0] == approx(parts.pdf(grid).mean(1), rel=0.01)


@pytest.mark.parametrize("mean", [lambda x, y: x - x.mean(), lambda x, y: np.roll(y, 1), lambda x, y: x + Y[::-1]])
def test_rows_that_lean_on_others_predict_only_themselves(mean):
    def model(x, y):
        sample("y", dist.Normal(sample("slope", dist.Normal()) * mean(x, y)), obs=y)

    fit = ba.Approximation.from_point(ba.from_numpyro(model, (X, Y)), [2.0])
    assert fit.predict().mean == approx(2 * mean(X, Y))
    with pytest.raises(ValueError, match="only its training rows"):
        fit.predict({"x": X})


def test_vectors_have_no_predictive():
    posterior = ba.from_numpyro(lambda: sample("y", dist.Normal(sample("m", dist.Normal())), obs=np.ones((2, 2))))
    with pytest.raises(ba.NotApplicable, match="not one number a row"):
        ba.Approximation.from_point(posterior, [0.0]).predict()


def test_an_enumerated_latent_is_summed_out_before_beta_applies():
    pytest.importorskip("funsor")

    def model():
        mean = sample("mean", dist.Normal())
        with plate("rows", 12):
            on = sample("on", dist.Bernoulli(0.3), infer={"enumerate": "parallel"})
            sample("y", dist.Normal(numpyro.deterministic("shifted", mean + 2 * on)), obs=Y)

    posterior = ba.from_numpyro(model, beta=0.5)
    likelihood = np.log(stats.norm.pdf(Y[:, None], [0.4, 2.4]) @ [0.7, 0.3]).sum()
    assert posterior.log_density([0.4]) == approx(stats.norm.logpdf(0.4) + likelihood / 2)
    assert list(posterior.variables(np.zeros((1, 1)))) == ["mean"]


def test_a_param_that_priors_replace_is_let_through():
    def model(used):
        weights = numpyro.param("net$params", {"w": 1.0})  # as Flax's and Equinox's modules register theirs
        sample("y", dist.Normal(sample("w", dist.Normal()) + (weights["w"] if used else 0)), obs=np.ones((2, 2)))

    assert ba.from_numpyro(model, (False,)).names == ("w",)
    with pytest.raises(ValueError, match="every weight of the module a prior"):
        ba.from_numpyro(model, (True,))


def test_only_the_missing_rows_of_an_obs_mask_are_weights():
    def model(y):
        mean = sample("mean", dist.Normal())
        with plate("rows", 3):
            sample("y", dist.Normal(mean), obs=y, obs_mask=~np.isnan(y))

    posterior = ba.from_numpyro(model, (np.array([1, np.nan, 2]),))
    assert posterior.names == ("mean", "y_unobserved[1]") and posterior.log_prior_mass() == 0
    fit = ba.Approximation.from_draws(posterior, {"mean": [0.5], "y_unobserved": [[1e9, 0.7, -1e9]]})
    assert posterior.unconstrained().log_density(fit.mean) == approx(stats.norm.logpdf([0, 1, 0.7, 2], 0.5).sum())


def test_a_scale_leaves_the_jacobian_alone_and_numpyro_is_said_to_differ():
    posterior = ba.from_numpyro(numpyro.handlers.scale(counts, scale=0.25))
    declared = stats.gamma(3).logpdf(np.e) - 2 * np.e + stats.poisson(np.e).logpmf([2, 4]).sum()
    assert posterior.unconstrained().log_density([1.0]) == approx(declared / 4 + 1)
    assert "own samplers" in " ".join(posterior.describe()) and "own samplers" not in " ".join(regression().describe())


def subsampled():
    with plate("rows", 12, subsample_size=4) as index:
        sample("y", dist.Normal(sample("m", dist.Normal())), obs=Y[index])


@pytest.mark.parametrize(
    ("model", "keywords", "message"),
    [
        (lambda: sample("count", dist.Poisson(0.5)), {}, "'count' is discrete"),
        (subsampled, {}, "leave out subsample_size"),
        (lambda: numpyro.param("m", 0.0), {}, "no prior"),
        (lambda: sample("m", dist.Normal()), {}, "observes nothing"),
        (counts, {"prior_terms": ["y"]}, r"Its factors are \['penalty'\]"),
        (counts, {"init": {"rate": -1}}, "inside the variable's support"),
        (counts, {"init": {"mean": 1}}, "init names 'mean'"),
        (grouped, {"args": (X, GROUP, Y * np.nan)}, "observed 'y' must be finite"),
        (grouped, {"args": (X, GROUP + 1, Y)}, "must count from 0"),
        (grouped, {"args": X}, "must be a tuple"),
    ],
)
def test_what_cannot_be_judged_is_refused(model, keywords, message):
    with pytest.raises(ValueError, match=message):
        ba.from_numpyro(model, **keywords)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr("bayesapprox.posteriors.bridge.find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r"\[pymc\]"):
        ba.from_pymc(None)


def test_it_pickles_and_compiles_once_for_all_beta(compilations):
    w = np.arange(4.0)
    value = regression().at(3).log_density(w)
    compilations.clear()
    copy = pickle.loads(cloudpickle.dumps(regression()))
    assert copy.at(3).log_density(w) == value != copy.at(5, tempering="posterior").prior().log_density(w)
    assert not compilations and copy.program._compiled is regression().program._compiled


def test_a_fit_is_saved_and_opened_with_its_model(tmp_path):
    fit = ba.Laplace(diagnose=False).fit(regression().at(2))
    fit.save(tmp_path / "fit.nc")
    back = ba.load(tmp_path / "fit.nc", model=regression())
    assert back.posterior.beta == 2 and back.predict().mean == approx(fit.predict().mean)
    with pytest.raises(ValueError, match="code is never saved"):
        ba.load(tmp_path / "fit.nc")


def test_the_command_line_takes_the_function(tmp_path, capsys):
    (tmp_path / "coin.py").write_text(
        "import numpy as np, numpyro, numpyro.distributions as dist\n"
        "def coin(y):\n"
        "    numpyro.sample('y', dist.Bernoulli(numpyro.sample('p', dist.Beta(2, 2))), obs=y)\n"
        "args = (np.array([1, 1, 1, 0]),)\n"
    )
    with pytest.raises(SystemExit) as stopped:
        main(["compare", "--model", f"{tmp_path / 'coin.py'}:coin", "--methods", "map", "--betas", "1", "--json"])
    assert stopped.value.code == 0
    assert json.loads(capsys.readouterr().out)[0]["error"] == approx(4 / 6 - 5 / 8, abs=1e-4)
