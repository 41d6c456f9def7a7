"""Ensembles, last-layer and Kronecker Laplace, against matrices and integrals that are written out in full."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import TEMPERINGS, powers
from pytest import approx
from scipy import linalg
from scipy.special import softmax

import bayesapprox as ba
from bayesapprox.fits.gaussian import Gaussian
from bayesapprox.numerics.curvature import Kronecker

rng = np.random.default_rng(0)
X = rng.normal(size=(30, 2))
CLASSES = (X[:, 0] > 0).astype(int) + (X[:, 0] * X[:, 1] > 0.2)
REAL = np.sin(2 * X[:, 0]) + 0.3 * rng.normal(size=30)
NEW = rng.normal(size=(4, 2))


def classifier(**options):
    return ba.Posterior(ba.Softmax(ba.MLP(3)), X, CLASSES, ba.Ridge(0.5), **options)


@given(st.integers(1, 4), st.integers(1, 4), st.integers(0, 1000))
def test_a_kronecker_curvature_is_the_product_written_out(rows, columns, seed):
    rng = np.random.default_rng(seed)
    left, right = (root @ root.T for root in (rng.normal(size=(rows, 2)), rng.normal(size=(columns, 2))))
    d = rows * columns
    curvature, A = Kronecker.from_factors(left, right, np.full(d, 0.7)), np.kron(left, right) + 0.7 * np.eye(d)
    assert curvature.multiply(np.eye(d)) == approx(A, abs=1e-9)
    assert curvature.solve(np.eye(d)) == approx(np.linalg.inv(A), abs=1e-9)
    assert curvature.sd() ** 2 == approx(np.diag(np.linalg.inv(A)))
    assert curvature.log_volume() == approx(-np.linalg.slogdet(A / (2 * np.pi))[1] / 2)


@pytest.mark.parametrize("tempering", TEMPERINGS)
def test_kronecker_laplace_has_the_factors_of_its_definition(tempering):
    fit = ba.Laplace(curvature="kronecker").fit(posterior := classifier(beta=2, tempering=tempering))
    inner, likelihood, prior = powers(2, tempering)
    first, bias, last, last_bias = np.split(fit.mean, [6, 9, 15])
    hidden = np.tanh(X @ first.reshape(3, 2).T + bias)
    p = softmax(inner * np.c_[np.zeros(30), hidden @ last.reshape(2, 3).T + last_bias], axis=1)[:, 1:]
    H = likelihood * inner**2 * (p[..., None] * np.eye(2) - p[..., None] * p[:, None])
    back = last.reshape(2, 3) * (1 - hidden**2)[:, None]
    G = np.einsum("nai,nab,nbj->ij", back, H, back)
    A = linalg.block_diag(np.kron(G, X.T @ X / 30), G, np.kron(H.sum(0), hidden.T @ hidden / 30), H.sum(0))
    assert fit.mean == approx(ba.MAP().fit(posterior).mean)
    assert fit.cov == approx(np.linalg.inv(A + 0.5 * prior * np.eye(17)), abs=1e-9)


@pytest.mark.parametrize(
    ("model", "y", "free"),
    [(ba.Softmax, CLASSES, 8), (ba.Ordinal, CLASSES, 6), (lambda F: ba.StudentT(F, noise="learn"), REAL, 5)],
)
def test_last_layer_laplace_is_laplace_given_the_other_layers(model, y, free):
    posterior = ba.Posterior(model(ba.MLP(3)), X, y, ba.Ridge(0.5), beta=2, tempering="posterior")
    fit = ba.Laplace(last_layer=True).fit(posterior)
    hessian = posterior.unconstrained().hessian(fit.centre)[-free:, -free:]
    covariance = fit.curvature.solve(np.eye(len(fit.centre)))
    assert covariance == approx(np.pad(np.linalg.inv(-hessian), (len(covariance) - free, 0)), abs=1e-6)


@pytest.mark.parametrize("method", ["kronecker-laplace", "last-layer-laplace", "last-layer-kronecker-laplace"])
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (ba.Softmax, CLASSES),
        (ba.Logistic, CLASSES > 0),
        (ba.Ordinal, CLASSES),
        (lambda F: ba.LeastSquares(F, "learn"), REAL),
    ],
)
def test_the_predictive_is_that_of_draws_through_the_linearised_network(model, y, method):
    posterior = ba.Posterior(model(ba.MLP(3)), X, y, ba.Ridge(0.5))
    fit = ba.methods.as_method(method).fit(posterior)
    densities = np.exp(fit.distributions(fit.sample(20_000), fit.model.prepare(NEW)).log_prob(1.0 * y[:4]))
    expected, error = densities.mean(0), densities.std(0) / np.sqrt(20_000)
    assert (np.abs(np.exp(fit.predict(NEW).log_prob(y[:4])) - expected) < 4 * error).all()
    at_the_mode = ba.Approximation.from_point(posterior, fit.density.to_declared(fit.centre))
    assert (np.abs(np.exp(at_the_mode.predict(NEW).log_prob(y[:4])) - expected) > 4 * error).any()


def test_frequencies_count_as_repeated_rows():
    counts = np.arange(30) % 3 + 1
    repeated = ba.Posterior(ba.Softmax(ba.MLP(3)), X.repeat(counts, 0), CLASSES.repeat(counts), ba.Ridge(0.5))
    method = ba.Laplace(curvature="kronecker", optimise=False)
    assert method.fit(classifier(frequency=counts)).cov == approx(method.fit(repeated).cov)


def test_a_convolution_and_a_normalisation_get_their_own_blocks():
    torch = pytest.importorskip("torch")
    nn = torch.nn
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        module = nn.Sequential(
            nn.Conv1d(2, 3, 2, stride=2), nn.ReLU(True), nn.Flatten(), nn.LayerNorm(6), nn.Linear(6, 3)
        )
    signals = np.random.default_rng(1).normal(size=(30, 2, 4))
    posterior = ba.Posterior(ba.Softmax(ba.Torch(module)), signals, CLASSES, ba.Ridge(0.5))
    fit = ba.Laplace(curvature="kronecker", optimise=False).fit(posterior)

    units = module.double()[0](torch.tensor(signals)).detach()
    p = module[2:](units.relu()).softmax(1).detach().numpy()
    back = torch.autograd.functional.jacobian(lambda units: module[2:](units.relu()).sum(0), units).numpy()
    G = np.einsum("anit,nab,bnjt->ij", back, p[..., None] * np.eye(3) - p[..., None] * p[:, None], back)
    patches = signals.reshape(30, 2, 2, 2).swapaxes(1, 2).reshape(60, 4)
    precision = fit.curvature.multiply(np.eye(len(fit.mean)))
    assert precision[:15, :15] == approx(linalg.block_diag(np.kron(G, patches.T @ patches / 60), G) + 0.5 * np.eye(15))
    assert precision[15:27, 15:27] == approx(np.diag(np.diag(posterior.gauss_newton(fit.mean))[15:27]))
    over_weights = Gaussian.mixture(fit.refined(), rows := fit.model.prepare(signals[:4].reshape(4, -1)))
    assert fit.mixture(rows).probabilities() == approx(over_weights.probabilities(), abs=0.004)


def test_a_relu_network_is_trained_to_one_optimum_for_every_shortcut():
    torch = pytest.importorskip("torch")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        module = torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.ReLU(), torch.nn.Linear(8, 3))
    posterior = ba.Posterior(ba.Softmax(ba.Torch(module)), X, CLASSES, ba.Ridge(0.5))
    fit = ba.MAP().fit(posterior)
    nearby = fit.mean + 0.01 * np.random.default_rng(0).normal(size=(200, len(fit.mean)))
    assert not fit.warnings and posterior.log_density(nearby).max() < posterior.log_density(fit.mean) + 0.01
    for method in ba.Laplace(last_layer=True), ba.Laplace(curvature="gauss-newton", diagnose=False):
        assert method.fit(posterior).mean == approx(fit.mean)
    assert "Add a Ridge" in ba.MLE().fit(posterior).warnings[-1]


def test_the_cold_posterior_has_one_optimum_for_every_beta():
    posterior = ba.Posterior(ba.Softmax(ba.MLP(10)), X, CLASSES, ba.Ridge(0.1), tempering="posterior")
    warm, cold = (ba.MAP().fit(posterior.at(beta)).mean for beta in (0.3, 10))
    assert warm == approx(cold, abs=1e-4)


def test_an_ensemble_is_of_optima_from_different_starts():
    posterior = classifier()
    fit = ba.Ensemble(3).fit(posterior, seed=1)
    W, weights = fit.nodes
    assert weights == approx(np.full(3, 1 / 3)) and np.abs(posterior.gradient(W)).max() < 1e-3
    assert len(np.unique(W.round(2), axis=0)) == 3
    each = [ba.Approximation.from_point(posterior, w).predict(NEW).probabilities for w in W]
    assert fit.predict(NEW).probabilities == approx(np.mean(each, axis=0))
    assert (ba.Ensemble(3).fit(posterior, seed=1).nodes[0] == W).all()
    with pytest.raises(ba.NotApplicable, match="no leave-one-out"):
        fit.loo()


def test_an_ensemble_finds_both_wells_of_a_plain_density():
    members = ba.Ensemble(8).fit(ba.LogDensity(lambda w: -((w[0] ** 2 - 1) ** 2), [0.1])).nodes[0]
    assert set(members.round(3).ravel()) == {-1, 1}


@pytest.mark.parametrize(
    ("method", "posterior", "message"),
    [
        (ba.Laplace(last_layer=True), ba.Posterior(ba.Softmax(), X, CLASSES, ba.Ridge(1)), "needs a network"),
        (ba.Laplace(optimise=False), ba.Posterior(ba.Softmax(), X, CLASSES, ba.Ridge(1)), "no network"),
        (ba.Laplace(optimise=False), classifier(), "not that of a peak"),
        (ba.Laplace(curvature="kronecker", optimise=False), ba.Posterior(ba.Softmax(ba.MLP(40)), X, CLASSES), "Ridge"),
        (ba.Laplace(last_layer=True), ba.Posterior(ba.Softmax(ba.MLP(3001)), X, CLASSES), 'Add curvature="kronecker"'),
    ],
)
def test_a_shortcut_that_cannot_serve_says_why(method, posterior, message):
    with pytest.raises(ba.NotApplicable, match=message):
        method.fit(posterior)
