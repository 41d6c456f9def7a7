from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import TEMPERINGS, differences, log_integral
from pytest import approx
from scipy import stats
from scipy.special import betaln, gammaln, logsumexp
from sklearn import mixture

import bayesapprox as ba

FLIPS = [1] * 7 + [0] * 3
POINTS = np.random.default_rng(0).normal(size=(12, 2)) @ [[1, 0.7], [0, 2]] + [3, -1]
CLUMPS = np.random.default_rng(0).normal([4] * 40 + [-2] * 80, [0.5] * 40 + [1] * 80)


def density(model, y, **options):
    return ba.Posterior(model, None, y, **options)


def chains(count, length, seed=0):
    """Sequences from two sticky states with means 2 and −1."""
    rng = np.random.default_rng(seed)
    states = (rng.integers(2, size=(count, 1)) + np.cumsum(rng.random((count, length)) < 0.15, axis=1)) % 2
    return rng.normal(np.array([2, -1])[states], 0.7)


@given(st.lists(st.integers(0, 1), min_size=1, max_size=30))
def test_the_coins_mle_is_its_share_of_heads_even_on_the_boundary(flips):
    assert ba.MLE().fit(density(ba.Bernoulli(2, 5), flips)).mean == approx([np.mean(flips)])


@pytest.mark.parametrize(("beta", "expected"), [(0.5, 0.5983141985), (1, 9 / 14), (4, 0.6865714875)])
def test_the_coin_under_the_lectures_convention(beta, expected):
    result = ba.compare(density(ba.Bernoulli(2, 2), FLIPS), ["map", "closed-form"], beta)
    assert result.reference(beta).predict().probabilities[0, 1] == approx(expected, abs=1e-6)
    assert result.table.verdict[1] == ("ok" if beta == 1 else "inapplicable")


@pytest.mark.parametrize(("tempering", "a", "b"), [("posterior", 33, 17), ("likelihood", 30, 14)])
def test_the_coins_beta_posterior(tempering, a, b):
    fit = ba.ClosedForm().fit(density(ba.Bernoulli(2, 2), FLIPS, beta=4, tempering=tempering))
    assert (fit.mean[0], fit.cov[0, 0]) == approx(stats.beta(a, b).stats())
    assert fit.predict().probabilities[0, 1] == approx(a / (a + b))
    assert fit.log_evidence == approx(betaln(a, b) - (betaln(5, 5) if tempering == "posterior" else betaln(2, 2)))
    assert fit.summary().iloc[0, 2:].tolist() == approx(stats.beta(a, b).interval(0.9), abs=1e-3)


def test_a_cold_coin_can_be_improper():
    with pytest.raises(ba.NotApplicable, match="improper"):
        ba.ClosedForm().fit(density(ba.Bernoulli(0.5, 0.5), [1, 1], beta=4, tempering="posterior"))


def test_a_die():
    posterior, counts = density(ba.Categorical(4, concentration=0.5), [0, 0, 1, 3, 3, 3]), np.array([2, 1, 0, 3])
    exact, mle = ba.ClosedForm().fit(posterior), ba.MLE().fit(posterior)
    assert exact.predict().probabilities[0] == approx((counts + 0.5) / 8)
    assert exact.log_evidence == approx((gammaln(counts + 0.5) - gammaln(0.5)).sum() - gammaln(8) + gammaln(2))
    assert mle.predict().probabilities[0] == approx(counts / 6) and "the value 2" in mle.warnings[0]


@pytest.mark.parametrize("tempering", ["posterior", "likelihood"])
def test_the_gaussians_evidence_against_a_grid(tempering):
    posterior = density(ba.Gaussian(), POINTS[:, 0], beta=2, tempering=tempering)
    assert posterior.conjugate().log_z == approx(log_integral(posterior.log_density, [3, 3], [4, 2.99]), abs=1e-5)


def test_the_gaussian_against_the_textbooks_normal_inverse_wishart():
    prior = ba.NormalInverseWishart([1, 0], [2, 3], count=0.5, df=4)

    def predictive(y):
        n, shift = len(y), (y.mean(0) - [1, 0] if len(y) else np.zeros(2))
        scatter = np.diag([4, 9]) + (n * np.cov(y.T, bias=True) if n > 1 else 0)
        scatter = scatter + 0.5 * n / (0.5 + n) * np.outer(shift, shift)
        return stats.multivariate_t([1, 0] + n * shift / (n + 0.5), scatter * (n + 1.5) / (n + 0.5) / (4 + n), 4 + n)

    fit = ba.ClosedForm().fit(density(ba.Gaussian(prior), POINTS))
    assert fit.predict().log_prob(POINTS + 1) == approx(predictive(POINTS).logpdf(POINTS + 1))
    assert fit.log_evidence == approx(sum(predictive(POINTS[:i]).logpdf(POINTS[i]) for i in range(12)))
    assert np.cov(fit.predict().sample(20_000)[:, 0].T) == approx(predictive(POINTS).shape * 16 / 14, rel=0.08)
    found = fit.model.parameters(ba.MLE().fit(fit.posterior).mean)
    assert found["mean"] == approx(POINTS.mean(0)) and found["covariance"] == approx(np.cov(POINTS.T, bias=True))


def test_the_closed_forms_moments_are_the_samplers():
    posterior = density(ba.Gaussian(), POINTS, beta=2, tempering="posterior")
    exact, sampled = ba.ClosedForm().fit(posterior), ba.Emcee(3000).fit(posterior)
    sd = np.sqrt(np.diag(exact.cov))
    assert (sampled.mean - exact.mean) / sd == approx(0, abs=0.08)
    assert (sampled.cov - exact.cov) / np.outer(sd, sd) == approx(0, abs=0.12)


@pytest.mark.parametrize("beta", [0.4, 3])
def test_tempered_densities_are_normalised(beta):
    y = np.linspace(-30, 30, 6001)
    fit = ba.MLE().fit(density(ba.Gaussian(), POINTS[:, 0], beta=beta))
    assert fit.predict().log_prob(y) == approx(stats.norm(*stats.norm.fit(POINTS[:, 0])).logpdf(y))
    assert fit.posterior.gradient([2, 1.5]) == approx(differences(fit.posterior.log_density, np.array([2, 1.5])))


@pytest.mark.parametrize("y", [CLUMPS, np.c_[CLUMPS, np.random.default_rng(1).normal(CLUMPS**2 / 4)]], ids=["1", "2"])
def test_a_mixture_against_scikit_learn(y):
    theirs = mixture.GaussianMixture(2, reg_covar=0, tol=1e-10, random_state=0).fit(y.reshape(120, -1))
    fit, order = ba.MLE().fit(density(ba.GaussianMixture(2), y)), theirs.means_[:, 0].argsort()
    ours = fit.model.parameters(fit.mean)
    assert ours["means"] == approx(theirs.means_[order], abs=1e-4)
    assert ours["covariances"] == approx(theirs.covariances_[order], abs=1e-4)
    assert fit.predict().log_prob(y) == approx(theirs.score_samples(y.reshape(120, -1)), abs=1e-3)
    assert "only local" in fit.warnings[0]


def test_a_mixtures_states_are_ordered_and_its_predictive_is_consistent():
    fit = ba.Emcee(500).fit(density(ba.GaussianMixture(2), CLUMPS))
    means = np.array([fit.model.parameters(w)["means"][:, 0] for w in fit.sample(200)])
    assert not fit.warnings and np.abs(means - [-2, 4]).max() < 0.6
    predictive = fit.predict()
    assert predictive.mean == approx(CLUMPS.mean(), abs=0.1)
    assert np.ravel(predictive.interval(0.8)) == approx(np.quantile(predictive.sample(8000), [0.1, 0.9]), abs=0.1)


def test_the_forward_algorithm_sums_over_every_path():
    y = [[0.3, 2.0, 1.1, -1.0], [2.2, -0.4]]
    posterior = density(ba.HiddenMarkov(2), y)
    fit = ba.Approximation.from_point(posterior, [-1, 0.5, -0.8, 2.5, 0.7, 1.2])
    moves, means, sds = fit.model.parameters(fit.mean).values()

    def brute(values):
        paths = np.array(list(product([0, 1], repeat=len(values))))
        emitted = stats.norm(means[paths], sds[paths]).logpdf(values).sum(1)
        return logsumexp(emitted + np.log(moves[paths[:, :-1], paths[:, 1:]]).sum(1) - np.log(2))

    assert means == approx([-0.8, 1.7])
    assert fit.predict().log_prob(y) == approx([brute(values) for values in y])


def test_a_hidden_markov_model_is_recovered_and_swept():
    posterior = density(ba.HiddenMarkov(2), chains(30, 10))
    fit = ba.Laplace().fit(posterior)
    found = fit.model.parameters(fit.mean)
    assert found["means"] == approx([-1, 2], abs=0.2) and np.diag(found["transitions"]) == approx(0.85, abs=0.08)
    drawn = fit.predict().sample(500)[:, 0]
    assert np.corrcoef(drawn[:, 1:].ravel(), drawn[:, :-1].ravel())[0, 1] == approx(0.7 * 2.25 / 2.74, abs=0.1)
    cold = ba.Laplace(diagnose=False).fit(posterior.at(2, tempering="posterior"))
    table = ba.compare(posterior, ["map"], 2, temperings=TEMPERINGS[:2], reference=cold).table
    assert table.verdict.tolist() == ["inapplicable", "off"] and set(table.metric) == {"weights"}
    assert "only at β = 1" in table.note[0]


def test_an_energy_over_vectors_with_its_own_normaliser():
    def model(**options):
        return ba.EnergyModel(lambda w, y, X: np.square(y - w).sum(1) / 2, [0, 0], ba.Vectors(2), **options)

    every = model(log_partition=lambda w, X, beta: np.log(2 * np.pi / beta))
    fit = ba.Laplace().fit(density(every, POINTS, beta=3))
    assert fit.mean == approx(POINTS.mean(0)) and fit.cov == approx(np.eye(2) / 36, abs=1e-6)
    one = model(log_partition=lambda w, X, beta: np.log(2 * np.pi), only_beta_one=True)
    assert ba.Laplace().fit(density(one, POINTS, beta=3, tempering="likelihood")).cov == approx(fit.cov, abs=1e-6)
    with pytest.raises(ValueError, match="only at β = 1"):
        density(one, POINTS, beta=3)
    with pytest.raises(ValueError, match="give log_partition"):
        model()


X_CODES = np.random.default_rng(0).integers(3, size=(12, 2))
SAVED = {
    "coin": lambda: density(ba.Bernoulli(2, 3), FLIPS),
    "die": lambda: density(ba.Categorical(3), FLIPS),
    "gaussian": lambda: density(ba.Gaussian(ba.NormalInverseWishart(0, [1, 2])), POINTS),
    "mixture": lambda: density(ba.GaussianMixture(), CLUMPS),
    "markov": lambda: density(ba.HiddenMarkov(), [*chains(5, 8).tolist(), [1.0, 2.0]]),
    "maxent": lambda: ba.Posterior(ba.MaxEnt(POINTS, names="ab"), None, [1, 5, 5], ba.Ridge(1)),
    "classifier": lambda: ba.Posterior(ba.GaussianClassifier("separate", labels="ab"), POINTS, [0, 1] * 6),
    "naive": lambda: ba.Posterior(ba.NaiveBayes(), X_CODES, [0, 1] * 6),
}


@pytest.mark.parametrize("name", SAVED)
def test_saving_and_export(name, tmp_path):
    posterior = SAVED[name]()
    method = ba.Laplace(diagnose=False) if name in ("mixture", "markov", "maxent") else ba.ClosedForm()
    fit, X = method.fit(posterior), posterior.X[:3] if posterior.X.size else None
    fit.save(tmp_path / "fit.nc")
    y = posterior.y[:3]
    assert ba.load(tmp_path / "fit.nc").predict(X).log_prob(y) == approx(fit.predict(X).log_prob(y), rel=1e-12)
    exported = fit.to_arviz(draws=40)
    assert exported.posterior_predictive["y"].shape == (4, 10, *posterior.y.shape)
    assert hasattr(exported, "log_likelihood") == (X is None)
