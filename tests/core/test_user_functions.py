"""Users' own functions: the answers that they lead to, and the messages when they misbehave."""

import math
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from oracles import log_integral, regression_data
from pytest import approx
from scipy import special, stats

import bayesapprox as ba

X, Y = regression_data(12, 2)


def squares(w, y, X):
    return (y - X @ w) ** 2 / 2


def posterior_of(energy=squares, init=(0.5, 0.5), regularizer=None, beta=1.0, **options):
    return ba.Posterior(ba.EnergyModel(energy, init, **options), X, Y, regularizer, beta=beta)


def in_place(w, y, X):
    y -= X @ w
    return y * y


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"energy": lambda w, y, X: squares(w, y, X).sum()}, r"must return.*shape \(12,\).*do not sum"),
        ({"energy": lambda w, y, X: (y - X[:, :1] * w[0]) ** 2}, r"returned shape \(12, 12\)"),
        ({"energy": lambda w, y, X: None}, "returned None"),
        ({"energy": lambda w, y: y}, "raised TypeError"),
        ({"energy": lambda w, y, X: squares(w, y, X) * w[2]}, r"raised IndexError.*w0 = 0.5, w1 = 0.5"),
        (
            {"energy": lambda w, y, X: y * y + np.sqrt(X[:, 1] + w[0])},
            r"NaN at w = \(w0 = 0.5.*β = 1, at row 4.*bounds",
        ),
        ({"energy": lambda w, y, X: y * y + [math.sqrt(x + w[0]) for x in X[:, 1]]}, "domain error.*at row 4"),
        ({"energy": lambda w, y, _: squares(w, y, X)}, "read its data from y and X"),
        ({"energy": lambda w, y, X: (y - y.mean() - w[0]) ** 2}, "rows independently"),
        ({"energy": lambda w, y, X: (np.log(y - Y.min() + 0.1) - w[0]) ** 2}, "Declare support"),
        ({"energy": lambda w, y, X: squares(w, y, X).astype("float32")}, "float32"),
        ({"energy": in_place}, "your function in_place.*changed one of its arguments"),
        ({"energy": "squares"}, "must be a function"),
        ({"init": [[1, 2]]}, "init must be"),
        ({"bounds": [(1, 2), None]}, "outside the bounds"),
        ({"bounds": [(0, 1)]}, "2 .low, high. pairs"),
        ({"names": ["a", "a"]}, "2 different names"),
        ({"regularizer": lambda w: w}, r"H\(w\) must return one number"),
        ({"regularizer": lambda w: np.inf}, "zero at the starting weights"),
        ({"regularizer": [stats.norm()]}, "one prior for each of the 2"),
        ({"regularizer": [stats.poisson(1), None]}, "continuous SciPy distribution"),
        ({"log_partition": lambda w, X, beta: 0.0}, "gives 0 at β = 1.*is 0.9189"),
        ({"log_partition": lambda w, X, beta: np.log(2 * np.pi) / 2, "beta": 2}, "at β = 2"),
        (
            {
                "energy": lambda w, y, X: (y / w[0]) ** 2,
                "init": [1],
                "log_partition": lambda w, X, b: np.log(np.pi) / 2,
            },
            "every β and w",
        ),
        ({"gradient": lambda w, y, X: (y - X @ w)[:, None] * X}, "finite differences give"),
        ({"gradient": "torch"}, '"jax" or None'),
    ],
)
def test_a_faulty_function_is_named_on_entry(options, message):
    with pytest.raises(ValueError, match=message):
        posterior_of(**options)


def test_a_normaliser_written_for_one_beta_loses_the_others_in_a_sweep():
    posterior = posterior_of(log_partition=lambda w, X, beta: np.log(2 * np.pi) / 2)
    table = ba.compare(posterior, "laplace", [1, 2], temperings=["energy", "posterior"]).table
    assert table.verdict.tolist() == ["ok", "failed", "ok", "ok"]


def test_nan_in_the_bulk_is_an_error_and_far_from_it_harmless():
    def build(y):
        return ba.Posterior(
            ba.EnergyModel(lambda w, y, X: (y - np.sqrt(w[0])) ** 2, [1.0]), None, y, ba.Ridge(0.1), beta=2
        )

    with pytest.raises(ValueError, match=r"NaN at w = \(w0 = -1\) and β = 2, at row 0.*bounds"):
        build([1.0]).log_density([-1])
    with pytest.raises(ValueError, match=r"NaN at w.*bounds"):
        ba.Emcee(500).fit(build([0.3]))
    assert not ba.Emcee().fit(build([1.5] * 8)).warnings  # at the edge, the density has fallen by 36 nats


@pytest.mark.parametrize("beta", [0.5, 3])
def test_an_energy_gives_what_the_built_in_model_gives(beta):
    def student(w, y, X):
        return 4.5 * np.log1p(((y - X @ w[:2]) / w[2]) ** 2 / 8)

    own = ba.EnergyModel(student, [0, 0, 1], bounds=[None, None, (0, None)])
    built_in = ba.StudentT(noise="learn", df=8, noise_prior=stats.expon())
    prior = stats.norm(0, 3)
    fits = [
        ba.Laplace(diagnose=False).fit(ba.Posterior(model, X, Y, regularizer, beta=beta))
        for model, regularizer in [(own, [prior, prior, stats.expon()]), (built_in, ba.Ridge(1 / 9))]
    ]
    assert fits[0].mean == approx(fits[1].mean, abs=1e-5)
    assert fits[0].log_evidence == approx(fits[1].log_evidence, abs=1e-4)
    found, expected = (fit.predict(X[:2]) for fit in fits)
    assert found.log_prob(Y[:2]) == approx(expected.log_prob(Y[:2]), abs=1e-4)
    assert found.mean == approx(expected.mean, abs=1e-4)
    assert found.variance == approx(expected.variance, rel=1e-3)
    assert np.array(found.interval(0.8)) == approx(np.array(expected.interval(0.8)), abs=0.03)
    assert stats.ks_2samp(found.sample(800, 1)[:, 0], expected.sample(800, 2)[:, 0]).pvalue > 1e-3


@pytest.mark.parametrize("support", [ba.Real(), ba.Real(-9, 9), ba.Counts(), ba.Classes(4)])
def test_given_gradients_include_the_normaliser(support):
    def energy(w, y, X):
        return np.sqrt(1 + (y - X @ w) ** 2) * np.exp(w[0])

    def gradient(w, y, X):
        r = y - X @ w
        return (-r / np.sqrt(1 + r * r) * np.exp(w[0]))[:, None] * X + np.outer(energy(w, y, X), [1, 0])

    given, numerical = (
        ba.Posterior(ba.EnergyModel(energy, [0, 0], support, gradient=g), X, np.arange(12) % 4, beta=1.5)
        for g in (gradient, None)
    )
    assert given.gradient([0.2, 0.4]) == approx(numerical.gradient([0.2, 0.4]), rel=1e-5)
    assert given.hessian([0.2, 0.4]) == approx(numerical.hessian([0.2, 0.4]), rel=1e-3)


def test_jax_derivatives_leave_its_settings_alone():
    import jax
    import jax.numpy as jnp

    w, exact = np.array([0.3, -0.7]), ba.Posterior(ba.LeastSquares(), X, Y)
    for density in [
        posterior_of(lambda w, y, X: jnp.square(y - jnp.dot(X, w)) / 2, gradient="jax"),
        ba.Posterior(ba.LeastSquares(ba.Curve(lambda w, X: jnp.dot(X, w), w, jacobian="jax")), X, Y),
        ba.LogDensity(lambda w, y: -jnp.square(y - jnp.dot(X, w)).sum() / 2, w, args=(Y,), gradient="jax"),
    ]:
        assert density.gradient(w) == approx(exact.gradient(w), rel=1e-11)
        assert ba.Laplace().fit(density).cov == approx(ba.ClosedForm().fit(exact).cov, rel=1e-7)
    assert not jax.config.jax_enable_x64
    with pytest.raises(ValueError, match='"jax"'):
        posterior_of(lambda w, y, X: jnp.square(y - jnp.dot(X, w)))


def test_a_missing_jax_says_how_to_install_it():
    code = "import sys; sys.modules['jax'] = None; import bayesapprox as ba; ba.LogDensity(sum, [1], gradient='jax')"
    assert 'pip install ".[jax]"' in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


def test_a_log_prob_written_for_emcee():
    def log_prob(w, X, y):
        return (-np.inf, None) if abs(w[1]) > 50 else (stats.norm.logpdf(y, X @ w).sum(), "blob")

    density, exact = (
        ba.LogDensity(log_prob, [0, 0], args=(X, Y)),
        ba.ClosedForm().fit(ba.Posterior(ba.LeastSquares(), X, Y)),
    )
    assert ba.Laplace().fit(density.at(4)).cov == approx(exact.cov / 4, rel=1e-5)
    table = ba.compare(density, ["map", "mle", "laplace"], 1).table
    assert table.verdict.tolist() == ["off", "inapplicable", "ok"]
    assert table.error[0] == approx(np.sqrt(2 / np.pi), abs=0.02)
    with pytest.raises(ba.NotApplicable, match="no predictive"):
        ba.MAP().fit(density).predict()


@pytest.mark.parametrize("beta", [0.7, 2])
@pytest.mark.parametrize(
    ("regularizer", "bounds"),
    [
        (ba.Ridge([1, 2], center=0.3), [(0, None), (-1, 1)]),
        (ba.Ridge([0, 2]), [(-2, 3), None]),
        (None, [(-2, 3), (0, 1)]),
        (ba.Lasso(2), None),
        (ba.Lasso(2) + ba.Ridge(1) + stats.t(3), [(0, None), None]),
        ([stats.gamma(3), stats.uniform(0, 2)], None),
        (lambda w: (w[0] - w[1]) ** 2 + w[0] ** 4, None),
    ],
)
def test_the_priors_normaliser(regularizer, bounds, beta):
    """With a likelihood that ignores the weights, the evidence is that likelihood whatever the prior."""
    posterior = ba.Posterior(
        ba.LeastSquares(ba.Curve(lambda w, X: 0.0, [0.5, 0.5], bounds)), None, [1.0], regularizer, beta=beta
    )
    fit = ba.Emcee(500).fit(posterior)
    assert fit.evidence.se < 0.02
    assert fit.log_evidence == approx(stats.norm.logpdf(1, 0, beta**-0.5), abs=4.5 * fit.evidence.se)


@pytest.mark.parametrize("d", [1, 2])
def test_heating_can_make_the_prior_improper(d):
    posterior = ba.Posterior(ba.LeastSquares(), X[:, :d], Y, lambda w: np.log1p(w * w).sum())
    hot, cold = ba.Laplace().fit(posterior.at(0.4)), ba.Importance().fit(posterior.at(2))
    assert hot.log_evidence is None
    assert "improper" in hot.evidence.note
    expected = log_integral(posterior.at(2).log_density, cold.mean, [2] * d, 81) - d * special.betaln(0.5, 1.5)
    assert cold.log_evidence == approx(expected, abs=0.03)
    assert ba.Laplace().fit(ba.Posterior(ba.LeastSquares(), X, Y)).log_evidence is None


@pytest.mark.parametrize(
    ("regularizer", "each"),
    [(ba.Ridge(1), np.log(2 * np.pi) / 2), (ba.Lasso(1) + ba.Lasso(3), np.log(0.5)), (stats.gamma(2), 0)],
)
def test_a_prior_over_thousands_of_weights_builds_no_square_array(regularizer, each):
    d = 6000
    tracemalloc.start()
    posterior = ba.Posterior(ba.LeastSquares(), np.ones((1, d)), [1.0], regularizer)
    assert posterior.log_prior_mass() / d == approx(each, abs=1e-6)
    if posterior.has_gradient:
        posterior.gradient(posterior.init)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * d * d
