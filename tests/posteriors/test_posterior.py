"""The posterior's value, derivatives and identities under the three conventions, and its refusals."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import TEMPERINGS, differences, grid, line, logistic_data, logistic_on_grid, one_weight, regression_data
from pytest import approx
from scipy import stats
from scipy.special import expit, logsumexp, softmax

import bayesapprox as ba

betas = st.floats(0.02, 50)


@given(betas, st.sampled_from(TEMPERINGS), st.integers(0, 99))
def test_log_density_is_the_formula(beta, tempering, seed):
    X, y = logistic_data(12, 3, seed)
    W = np.random.default_rng(seed).normal(0, 3, (5, 3))
    posterior = ba.Posterior(ba.Logistic(), X, y, ba.Ridge(0.3), beta=beta, tempering=tempering)
    expected = logistic_on_grid(X, y, 0.3, W, beta, tempering)
    assert posterior.log_density(W) == approx(expected)
    assert posterior.log_density(W[0]) == approx(expected[0])
    assert posterior.loss(W) == approx(-expected / beta)


def test_many_rows_are_summed_in_blocks_without_loss():
    X, y = logistic_data(50_000, 3)
    posterior, w = ba.Posterior(ba.Logistic(), X, y, ba.Ridge(1.0)), np.array([0.1, -0.4, 0.7])
    p = expit(X @ w)
    assert posterior.log_density(w) == approx(logistic_on_grid(X, y, 1.0, w[None])[0])
    assert posterior.gradient(w) == approx(X.T @ (y - p) - w)
    assert posterior.hessian(w) == approx(-(X.T * p * (1 - p)) @ X - np.eye(3))


def curve(w, X):
    return w[0] * np.exp(w[1] * X[:, 1])


MODELS = {
    "least squares": lambda: ba.LeastSquares(noise=0.7),
    "error bars": lambda: ba.LeastSquares(noise=ba.Column(0)),
    "learned noise": lambda: ba.LeastSquares(noise="learn"),
    "noise prior": lambda: ba.LeastSquares(noise="learn", noise_prior=stats.lognorm(1)),
    "student": lambda: ba.StudentT(noise="learn", df=6),
    "huber": lambda: ba.Huber(noise="learn"),
    "own rho": lambda: ba.Residual(lambda u: np.log(np.cosh(u))),
    "logistic": ba.Logistic,
    "softmax": ba.Softmax,
    "poisson": ba.Poisson,
    "polynomial": lambda: ba.Logistic(ba.Polynomial(2)),
    "spline": lambda: ba.Poisson(ba.Spline(3)),
    "radial": lambda: ba.Softmax(ba.Radial(3)),
    "curve": lambda: ba.StudentT(ba.Curve(curve, [1, 0.1], [(0, 5), (None, 2)]), noise="learn"),
    "network": lambda: ba.Softmax(ba.MLP((3, 2))),
    "noisy network": lambda: ba.LeastSquares(ba.MLP(2), noise="learn"),
    "energy": lambda: ba.EnergyModel(lambda w, y, X: np.cosh((y - curve(w, X)) / w[0]), [1.0, 0.1]),
}


@pytest.mark.parametrize("tempering", ["energy", "posterior"])
@pytest.mark.parametrize("name", MODELS)
def test_derivatives_match_differences(name, tempering):
    X, _ = regression_data(15)
    model = MODELS[name]()
    y = np.arange(15) % (2 if isinstance(model, ba.Logistic) else 3)
    posterior = ba.Posterior(model, X, y, ba.Ridge(0.5, center=0.1), beta=1.7, tempering=tempering)
    for density in (posterior, posterior.unconstrained()):
        w = density.init + np.random.default_rng(1).uniform(0.05, 0.2, len(density.init))
        assert density.gradient(w) == approx(differences(density.log_density, w), rel=1e-5, abs=1e-5)
        assert density.hessian(w) == approx(differences(density.gradient, w, 1e-4), rel=1e-3, abs=1e-3)
        values, gradients = density.values_and_gradients(W := np.array([w, density.init]))
        assert values == approx(density.log_density(W), rel=1e-9)
        assert gradients == approx(density.gradient(W), rel=1e-9, abs=1e-9)
        assert density.gradient([w, w]).shape == (2, len(w))
        assert density.hessian([w, w]).shape == (2, len(w), len(w))


@pytest.mark.parametrize("frequency", [None, [1, 2, 3] * 5])
@pytest.mark.parametrize("model", [ba.Logistic(), ba.Softmax(), ba.Logistic(ba.MLP(2))], ids=repr)
def test_one_pass_keeps_its_digits_far_out(model, frequency):
    X, _ = regression_data(15)
    posterior = ba.Posterior(model, X, X[:, 1] > 0, ba.Lasso(0.1), frequency=frequency).metered()
    W = np.random.default_rng(0).normal(size=(3, len(posterior.names))) * [[1], [50], [5000]]
    before = posterior.meter.spent
    values, gradients = posterior.values_and_gradients(W)
    assert posterior.meter.spent - before == 3
    assert values == approx(posterior.log_density(W), rel=1e-12)
    assert gradients == approx(posterior.gradient(W), rel=1e-9, abs=1e-12)


def test_a_relative_ridge_has_the_right_derivatives():
    posterior = ba.Posterior(
        ba.LeastSquares(noise="learn"), *regression_data(), ba.Ridge([0, 1, 2], relative=True), beta=2
    )
    w = np.array([0.3, -0.2, 0.5, 0.8])
    assert posterior.gradient(w) == approx(differences(posterior.log_density, w), rel=1e-6)
    assert posterior.hessian(w) == approx(differences(posterior.gradient, w), rel=1e-6)


@pytest.mark.parametrize("tempering", TEMPERINGS)
def test_derivatives_of_log_z_in_beta(tempering):
    """d log Z/dβ = −⟨D⟩, d⟨w⟩/dβ = −Cov(w, D), and the second derivative is Var D, less a term under "energy"."""
    W, step = grid([0], [12], 4001)
    posterior, beta, h = one_weight(tempering=tempering), 1.6, 1e-3
    logs = np.array([posterior.at(beta + shift).log_density(W) for shift in (-h, 0, h)])
    log_z, weights, means = logsumexp(logs, axis=1) + np.log(step), softmax(logs[1]), softmax(logs, axis=1) @ W[:, 0]
    a, H = W @ posterior.X.T, W[:, 0] ** 2 / 2
    untempered, p = (posterior.y * a - np.logaddexp(0, a)).sum(1), expit(beta * a)
    D = {"energy": ((p - posterior.y) * a).sum(1) + H, "posterior": H - untempered, "likelihood": -untempered}[
        tempering
    ]
    inner = weights @ (p * (1 - p) * a * a).sum(1) if tempering == "energy" else 0
    centred = D - weights @ D
    assert (log_z[2] - log_z[0]) / (2 * h) == approx(-weights @ D, abs=1e-5)
    assert (means[2] - means[0]) / (2 * h) == approx(-weights @ (centred * W[:, 0]), abs=1e-5)
    assert (log_z[0] - 2 * log_z[1] + log_z[2]) / h**2 == approx(weights @ centred**2 - inner, abs=1e-5)
    entropy = -weights @ (logs[1] - log_z[1])
    assert (entropy == approx(log_z[1] + beta * weights @ D, abs=1e-6)) == (tempering == "posterior")
    assert entropy == approx(log_z[1] + beta * weights @ posterior.at(beta).loss(W))


def test_a_cold_gaussian_has_heat_capacity_half_a_weight():
    posterior = line(beta=3.0, tempering="posterior")
    W = ba.ClosedForm().fit(posterior).sample(40_000)
    assert 9 * posterior.loss(W).var() == approx(1, abs=4 * np.sqrt(8 / 40_000))


def test_the_evidence_is_the_integral_of_the_mean_log_likelihood():
    def mean_log_likelihood(beta):
        fit = ba.ClosedForm().fit(line(beta=beta, tempering="likelihood"))
        curve = fit.predict(fit.posterior.X)
        return (stats.norm.logpdf(fit.posterior.y, curve.mean) - curve.weight_variance / 2).sum(), fit

    nodes, weights = np.polynomial.legendre.leggauss(30)
    integral = sum(
        weight / 2 * mean_log_likelihood((node + 1) / 2)[0] for node, weight in zip(nodes, weights, strict=True)
    )
    assert integral == approx(ba.ClosedForm().fit(line()).log_evidence, abs=1e-8)
    mean, fit = mean_log_likelihood(2.5)
    divergence = (np.trace(fit.cov) + fit.mean @ fit.mean - 2 - np.linalg.slogdet(fit.cov)[1]) / 2
    assert divergence == approx(2.5 * mean - fit.log_evidence)


@given(betas)
def test_under_energy_a_classifiers_beta_is_its_priors_strength(beta):
    X, y = logistic_data(20)
    tempered = ba.Laplace(diagnose=False).fit(ba.Posterior(ba.Logistic(), X, y, ba.Ridge(1.0), beta=beta))
    weakened = ba.Laplace(diagnose=False).fit(ba.Posterior(ba.Logistic(), X, y, ba.Ridge(1 / beta)))
    assert tempered.predict(X).probabilities == approx(weakened.predict(X).probabilities, abs=1e-8)


def test_the_jacobian_is_not_tempered():
    """Seven ones and three zeros under a Beta(2, 2) prior: the cold posterior is Beta(8β + 1, 4β + 1)."""
    model = ba.EnergyModel(lambda w, y, X: -np.log(np.where(y, w[0], 1 - w[0])), [0.5], ba.Classes(2), bounds=[(0, 1)])
    posterior = ba.Posterior(model, None, [1] * 7 + [0] * 3, stats.beta(2, 2), beta=3.0, tempering="posterior")
    assert ba.MAP().fit(posterior).mean == approx([8 / 12])
    assert ba.Laplace().fit(posterior).quantiles(np.array([0.5]))[0] == approx([25 / 38])
    reference = ba.compare(posterior, "map", 3.0).reference(3.0)
    assert reference.predict().probabilities[0, 1] == approx(25 / 38, abs=1e-6)


def test_it_is_immutable_and_keeps_its_own_data():
    X, y = regression_data()
    posterior = ba.Posterior(ba.LeastSquares(), X, y)
    before = posterior.log_density(np.ones(3))
    X[:], y[:] = 0, 0
    assert posterior.at(4).beta == 4
    assert (posterior.beta, posterior.log_density(np.ones(3))) == (1, before)
    with pytest.raises(AttributeError, match="immutable"):
        posterior.beta = 2
    with pytest.raises(ValueError, match="read-only"):
        posterior.y[0] = 1
    assert pickle.loads(pickle.dumps(posterior)).log_density(np.ones(3)) == before


def test_one_model_serves_several_posteriors():
    model = ba.LeastSquares(ba.Spline(3), noise="learn")
    small, large = (ba.Posterior(model, *regression_data(p=p), ba.Ridge(1)) for p in (2, 4))
    assert (len(small.names), len(large.names)) == (4, 8)
    assert np.isfinite(small.log_density(small.init))


def test_a_dataframe_names_the_weights_and_is_matched_by_name():
    X, y = regression_data()
    frame = pd.DataFrame(X, columns=["one", "dose", "age"])
    fit = ba.ClosedForm().fit(ba.Posterior(ba.LeastSquares(), frame, pd.Series(y)))
    assert list(fit.summary().index) == ["one", "dose", "age"]
    assert fit.predict(frame[["age", "one", "dose"]].assign(note="text")).mean == approx(X @ fit.mean)
    with pytest.raises(ValueError, match=r"lacks the columns.*dose"):
        fit.predict(frame.drop(columns="dose"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": [[1, np.nan], [1, 2]]}, "nan at row 0, column 1"),
        ({"X": pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})}, "Column 'b'"),
        ({"X": pd.DataFrame([[1, 2], [3, 4]], columns=["a", "a"])}, "two columns named 'a'"),
        ({"X": [[1, 2], [1]]}, "rectangular"),
        ({"X": [[1, 2]]}, r"shape \(2, inputs\).*\(1, 2\)"),
        ({"X": None}, "column of ones"),
        ({"y": [0, np.inf]}, "inf at row 1"),
        ({"X": np.empty((0, 2)), "y": []}, "at least one row"),
        ({"y": [-1, 1]}, "classes 0 and 1.*-1 at row 0"),
        ({"y": [0, 0.5]}, "0.5 at row 1"),
        ({"y": ["no", "yes"]}, "Encode text"),
        ({"model": ba.Softmax(), "y": [1, 2]}, "classes 0 to k−1"),
        ({"model": ba.Poisson(), "y": [1, -2]}, "counts"),
        ({"model": ba.Logistic}, "model must be"),
        ({"model": ba.LeastSquares(noise=ba.Column("sd"))}, "not in X"),
        ({"model": ba.LeastSquares(noise=ba.Column(1))}, "above 0.*row 0"),
        ({"beta": 0}, "above 0"),
        ({"beta": -1.0}, "above 0"),
        ({"beta": np.nan}, "above 0"),
        ({"tempering": "cold"}, "energy, posterior, likelihood"),
        ({"regularizer": 0.1}, r"Ridge\(strength\)"),
        ({"regularizer": ba.Ridge([1, 2, 3])}, "each of the 2 weights"),
        ({"regularizer": ba.Ridge(1, relative=True)}, "learned noise"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        ba.Posterior(**{"model": ba.Logistic(), "X": [[1, 0], [1, 2]], "y": [0, 1]} | change)
