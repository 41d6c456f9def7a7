"""The PyMC bridge, against SciPy and closed forms. PyTensor runs uncompiled here; the manual's pages compile."""

import pickle

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from executors import Counting
from matplotlib.figure import Figure
from pytest import approx
from scipy import special, stats

import bayesapprox as ba
from bayesapprox.comparison.result import Comparison
from bayesapprox.comparison.rounds import Round
from bayesapprox.core import calls
from bayesapprox.posteriors.outside import read_draws
from bayesapprox.report.contents import Contents
from bayesapprox.storage.fingerprint import fingerprint

pm = pytest.importorskip("pymc")
pt = pytest.importorskip("pytensor.tensor")
pytestmark = pytest.mark.usefixtures("uncompiled")

X, GROUP = np.linspace(-2, 2, 12), np.arange(12) % 3
Y = 0.3 * X + GROUP + np.random.default_rng(0).normal(size=12)


def regression(y=Y):
    with pm.Model(coords={"site": ["north", "south", "east"]}) as model:
        level, slope = pm.Normal("level", 0, 2, dims="site"), pm.Normal("slope", 0, 2)
        pm.Deterministic("doubled", 2 * level, dims="site")
        pm.Normal("y", level[pm.Data("group", GROUP)] + slope * pm.Data("x", X), 1, observed=y)
    return model


def test_a_regression_agrees_with_its_closed_form():
    model = regression()
    posterior = pickle.loads(cloudpickle.dumps(ba.from_pymc(model, beta=0.5)))
    pm.set_data({"x": -X}, model)
    own = ba.Posterior(
        ba.LeastSquares(noise=1.0), np.c_[np.eye(3)[GROUP], X], Y, ba.Ridge(1 / 4), tempering="likelihood"
    )
    exact, fit = ba.ClosedForm().fit(own.at(0.5)), ba.Laplace(diagnose=False).fit(posterior)
    assert posterior.names == ("level[north]", "level[south]", "level[east]", "slope")
    assert fit.mean == approx(exact.mean, abs=1e-6) and fit.cov == approx(exact.cov, abs=1e-6)
    assert fit.log_evidence == approx(exact.log_evidence, abs=1e-5)
    assert fit.predict({"x": [9.0], "group": [2]}).variance == approx(exact.predict([[0, 0, 1, 9]]).variance, rel=5e-3)
    draws = fit.draws(20)
    assert draws["doubled"] == approx(2 * draws["level"])
    assert fit.to_arviz(100).posterior["doubled"].site.values.tolist() == ["north", "south", "east"]
    with pytest.raises(ValueError, match="no weight for"):
        fit.predict({"x": [0], "group": [3]})


def test_a_checkpoint_knows_the_same_model_and_no_other():
    first, again, other = (ba.from_pymc(regression(y)) for y in (Y, Y, Y + (X > 1.9)))
    ba.Approximation.from_point(again, again.init).predict().sample(1)
    again.log_density(again.init)
    assert fingerprint(first) == fingerprint(again) != fingerprint(other)


def test_beta_multiplies_the_chosen_terms_and_never_the_jacobian():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 3, 1)
        pm.Potential("penalty", -2 * rate)
        pm.Poisson("y", rate, observed=[2, 4])
    prior, likelihood = stats.gamma(3).logpdf(1.7), stats.poisson(1.7).logpmf([2, 4]).sum()
    plain, moved = ba.from_pymc(model, beta=0.5), ba.from_pymc(model, beta=0.5, prior_terms="penalty")
    assert moved.log_density(1.7) == approx(prior - 3.4 + likelihood / 2)
    cold = plain.at(0.5, tempering="posterior").unconstrained()
    assert cold.log_density(np.log(1.7)) == approx((prior + likelihood - 3.4) / 2 + np.log(1.7))
    assert cold.gradient(np.log(1.7)) == approx((8 - 5 * 1.7) / 2 + 1)
    assert ba.MAP().fit(plain.at(1)).mean == approx(8 / 5)


def test_a_simplex_a_bound_that_moves_and_an_order():
    with pm.Model() as model:
        shares = pm.Dirichlet("shares", np.ones(3))
        pm.Uniform("below", 0, shares[0])
        pm.Normal("pair", shape=2, transform=pm.distributions.transforms.ordered, initval=[-1, 1])
        pm.Categorical("y", shares, observed=GROUP[:7])
    posterior = ba.from_pymc(model)
    u = np.array([0.3, -0.2, 0.5, 0.1, -0.4])
    point = dict(zip(model.initial_point(), [u[:2], u[2], u[3:]], strict=True))
    assert posterior.unconstrained().log_density(u) == approx(model.compile_logp()(point))
    w = posterior.unconstrained().to_declared(u)
    assert posterior.space.transform.unconstrain(w) == approx(u)
    assert ba.Approximation.from_point(posterior, w).predict().probabilities[0] == approx(w[:3])
    assert posterior.log_prior_mass() is None  # ordering cuts away half of the prior


#: Each makes the observed variable from a weight a, and gives the distribution that it has at a = 2.5.
FAMILIES = {
    "bernoulli": (lambda a, y: pm.Bernoulli("y", logit_p=a, observed=y), stats.bernoulli(special.expit(2.5))),
    "beta": (lambda a, y: pm.Beta("y", a, 2, observed=y), stats.beta(2.5, 2)),
    "binomial": (lambda a, y: pm.Binomial("y", 9, 1 / (1 + a), observed=y), stats.binom(9, 1 / 3.5)),
    "exponential": (lambda a, y: pm.Exponential("y", a, observed=y), stats.expon(scale=0.4)),
    "gamma": (lambda a, y: pm.Gamma("y", a, 2, observed=y), stats.gamma(2.5, scale=0.5)),
    "lognormal": (lambda a, y: pm.LogNormal("y", a, 0.5, observed=y), stats.lognorm(0.5, scale=np.exp(2.5))),
    "negative": (lambda a, y: pm.NegativeBinomial("y", mu=a, alpha=5, observed=y), stats.nbinom(5, 5 / 7.5)),
    "student": (lambda a, y: pm.StudentT("y", 6, mu=a, sigma=2, observed=y), stats.t(6, 2.5, 2)),
    "truncated": (
        lambda a, y: pm.Truncated("y", pm.Exponential.dist(a), upper=1, observed=y),
        stats.truncexpon(2.5, scale=0.4),
    ),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_predicts_as_scipy_says(name):
    (observe, known), count = FAMILIES[name], 400
    y = known.ppf([0.3, 0.9])
    with pm.Model() as model:
        observe(pm.HalfNormal("a"), y)
    found = ba.Approximation.from_point(ba.from_pymc(model), [2.5]).predict()
    assert (found.mean[0], found.variance[0]) == approx((known.mean(), known.var()), rel=1e-4)
    assert found.log_prob(y) == approx((known.logpmf if hasattr(known, "pmf") else known.logpdf)(y), rel=1e-6)
    draws = found.sample(count, seed=1)
    assert draws.mean() == approx(known.mean(), abs=4 * known.std() / np.sqrt(count))
    assert np.array_equal(draws, found.sample(count, seed=1)) and draws.std() > known.std() / 2


@pytest.mark.parametrize(
    "observe",
    [
        lambda m: pm.Censored("y", pm.Normal.dist(m), None, 30, observed=Y),  # far from the start and from the data
        lambda m: pm.HurdleGamma("y", 1 - 1e-6, 2, 1 + m**2, observed=Y.clip(0)),
    ],
)
def test_a_variable_with_a_point_mass_has_no_predictive(observe):
    with pm.Model() as model:
        observe(pm.Normal("m"))
    assert "does not integrate to 1" in ba.from_pymc(model).no_predictive


RING = np.roll(np.eye(4, dtype=int), 1, 0) + np.roll(np.eye(4, dtype=int), -1, 0)


@pytest.mark.parametrize(
    ("prior", "mass"),
    [
        (lambda: pm.CAR("u", np.zeros(4), RING, 0.9, 1), None),
        (lambda: pm.LKJCholeskyCov("u", n=2, eta=2, sd_dist=pm.Exponential.dist(1)), None),
        (lambda: pm.Uniform("u", 0, 3, default_transform=pm.distributions.transforms.Interval(0, 2)), None),
        (lambda: pm.GaussianRandomWalk("u", init_dist=pm.Flat.dist(), steps=3), np.inf),
        (lambda: pm.GaussianRandomWalk("u", init_dist=pm.Normal.dist(), steps=3), 0),
        (lambda: pm.Uniform("u", 0, pm.HalfCauchy("end", 1)), 0),
    ],
)
def test_only_a_prior_that_is_known_to_be_normalised_is_taken_to_be(prior, mass):
    from bayesapprox.posteriors.libraries.pymc.normalised import log_prior_mass

    with pm.Model() as model:
        prior()
    assert log_prior_mass(model) == mass


def test_named_dimensions():
    named = pytest.importorskip("pymc.dims")
    with pm.Model(coords={"site": ["north", "south", "east"], "row": range(12)}) as model:
        spread = named.HalfNormal("spread")
        level = named.Normal("level", 0, spread, dims="site")
        mean = level.isel(site=named.Data("group", GROUP, dims="row"))
        named.Normal("y", mean, 1, observed=named.as_xtensor(Y, dims=("row",)))
    posterior, w = ba.from_pymc(model), np.array([2.0, 0.1, 0.2, 0.3])
    known = stats.halfnorm.logpdf(2) + stats.norm.logpdf(w[1:], 0, 2).sum() + stats.norm.logpdf(Y, w[1:][GROUP]).sum()
    assert posterior.names[1] == "level[north]" and posterior.log_density(w) == approx(known)
    assert ba.Approximation.from_point(posterior, w).predict({"group": [2]}).mean == approx(0.3)


def test_a_target_needs_only_its_own_inputs_and_a_year_may_be_negative():
    with pm.Model() as model:
        slope = pm.Normal("slope")
        pm.Normal("other", slope * pm.Data("x", X), observed=pm.Data("seen", Y))
        pm.Binomial("y", pm.Data("trials", GROUP + 2), logit_p=slope * pm.Data("year", np.arange(12)), observed=GROUP)
    fit = ba.Approximation.from_point(ba.from_pymc(model, target="y"), [0.5])
    assert fit.predict({"year": [-3], "trials": [8]}).mean == approx(8 * special.expit(-1.5))
    with pytest.raises(ValueError, match="from 0 up"):
        fit.predict({"year": [3], "trials": [-8]})
    with pytest.raises(ValueError, match=r"observed variables, \['other', 'y'\]"):
        ba.from_pymc(model, target="z")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pm.Normal("y", pm.Poisson("count", 2), observed=Y), "'count' is discrete"),
        (lambda: pm.Normal("y", pm.Normal("m"), observed=pm.Minibatch(Y, batch_size=3), total_size=12), "minibatch"),
        (lambda: pm.Normal("m"), "observes nothing"),
    ],
)
def test_what_cannot_be_judged_is_refused(build, message):
    with pm.Model() as model:
        build()
    with pytest.raises(ValueError, match=message):
        ba.from_pymc(model)


def test_bambi_keeps_its_own_intercept_and_takes_new_rows():
    bambi = pytest.importorskip("bambi")
    table = pd.DataFrame({"y": Y, "x": X + 10, "site": np.array(["a", "b", "c"])[GROUP]})
    model = bambi.Model("y ~ x + (1 | site)", table)
    posterior = ba.from_pymc(model)
    draw = {
        "sigma": [1.0],
        "Intercept": [-3.0],
        "x": [[0.5]],
        "1|site_sigma": [2.0],
        "1|site_offset": [[0.1, 0.2, 0.4]],
    }
    fit = ba.Approximation.from_draws(posterior, draw)
    assert fit.predict(pd.DataFrame({"x": [0.0, 4.0], "site": ["c", "a"]})).mean == approx([-3 + 0.8, -1 + 0.2])
    with pytest.raises(ValueError, match="new rows"):
        fit.predict({"x": [0.0], "site": ["d"]})
    with pytest.raises(ValueError, match="omit_offsets=False"):
        read_draws(posterior, {name: value for name, value in draw.items() if "offset" not in name})
    with pytest.raises(ValueError, match=r"bambi\.Model itself"):
        read_draws(
            ba.from_pymc(model.backend.model), xr.Dataset({"x": ("draw", [0.5])}, attrs={"modeling_interface": "bambi"})
        )


def test_bambis_inputs_are_told_apart_though_their_values_agree():
    bambi = pytest.importorskip("bambi")
    table = pd.DataFrame({"y": np.arange(12) % 2, "n": 1, "shift": 1.0, "g": list("abc") * 4, "h": list("def") * 4})
    model = bambi.Model("p(y, n) ~ offset(shift) + (1 | g) + (1 | h)", table, family="binomial", noncentered=False)
    draw = {"Intercept": [0.1], "1|g_sigma": [1], "1|g": [[0.2, 0, 0]], "1|h_sigma": [1], "1|h": [[0, 0, 0.4]]}
    found = ba.Approximation.from_draws(ba.from_pymc(model), draw).predict({"n": [20], "shift": -2, "g": "a", "h": "f"})
    assert found.mean == approx(20 * special.expit(0.1 - 2 + 0.2 + 0.4))


def test_a_slow_model_is_shared_out_and_journalled(tmp_path, monkeypatch):
    monkeypatch.setattr(calls, "SLOW_CALL", 0)
    monkeypatch.setattr(calls, "_TASK_OVERHEAD", 1e-9)
    posterior, W = ba.from_pymc(regression()), np.random.default_rng(0).normal(size=(6, 4))
    with Counting() as executor:
        for _ in range(2):
            with calls.shared(1, executor), calls.journalled(tmp_path / "journal"):
                found = [posterior.values(W[:1]), posterior.values(W)]  # the first call is timed here
            assert np.array_equal(found[1], posterior.values(W)) and executor.tasks > 1


def test_a_centred_hierarchy_from_the_model_to_its_report():
    rng = np.random.default_rng(0)
    school, hours = np.repeat(np.arange(45), 4), rng.normal(size=180)
    marks = rng.normal(size=45)[school] + 0.5 * hours + rng.normal(size=180)
    with pm.Model() as model:
        own = pm.Normal("own", 0, pm.HalfNormal("spread", 1), shape=45)
        expected = own[pm.Data("school", school)] + pm.Normal("slope") * pm.Data("hours", hours)
        pm.Normal("marks", expected, 1, observed=marks)
    posterior = ba.from_pymc(model)
    draws = ba.Approximation.from_draws(posterior, posterior.init + rng.uniform(0, 0.3, (200, 47)))
    result = Comparison(posterior, [Round(1, "likelihood", [], draws)], "mean-tv", 0.01, posterior.X, "the rows", 0)

    (axes,) = ba.plots.predictive(result, ax=Figure()).axes
    assert axes.get_xlabel().startswith("training rows")  # nothing lies between two schools' codes
    assert max(len(line.get_xdata()) for line in axes.lines if line.get_linestyle() != "None") == 61
    shown = [row[0] for row in Contents(result).coefficient_table(10).rows[1:]]
    assert shown == ["spread", "slope", "own[0]", "own[1]", "own[2]"]


def test_a_long_sum_is_left_to_numpy_in_pairs():
    from bayesapprox.posteriors.libraries.pymc.graphs import UNCOMPILED

    a, b, c = pt.dvectors("a", "b", "c")
    total = pt.add(a, b, pt.mul(a, b, c))
    function = pm.compile([a, b, c], total, mode=UNCOMPILED)
    assert max(len(node.inputs) for node in function.maker.fgraph.apply_nodes) == 2
    assert function([2.0], [3.0], [5.0]) == 35
