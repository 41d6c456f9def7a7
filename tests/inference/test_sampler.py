"""emcee on the tuned path. Tolerances are in Monte Carlo errors."""

import emcee
import numpy as np
import pytest
from oracles import gaussian, line, log_integral, monte_carlo_errors, orings, regression_data
from pytest import approx
from scipy import stats

import bayesapprox as ba
from bayesapprox.core import waiting
from bayesapprox.inference.mcmc.ensembles import moves
from bayesapprox.inference.mcmc.ensembles.kernel import Ensembles
from bayesapprox.inference.mcmc.ensembles.surrogate import Surrogate
from bayesapprox.inference.mcmc.ensembles.tuning import Tuning
from bayesapprox.inference.mcmc.sampler import Sampler
from bayesapprox.numerics.curvature import Dense
from bayesapprox.numerics.diagnostics import mixing
from bayesapprox.numerics.mixture import StudentMixture

ASKEW = StudentMixture(
    np.array([0.3, 0.7]), np.array([[0.6] * 5, [-0.3] * 5]), np.array([0.8 * np.eye(5), 1.3 * np.eye(5)])
)


class Uncorrected(moves.Independent):
    """The control: a move that forgets its proposal's density."""

    def get_proposal(self, coords, walkers):
        return super().get_proposal(coords, walkers)[0], 0.0


def screened(rng):
    """By a surrogate of another density altogether."""
    points, move = rng.normal(size=(800, 5)), moves.Independent(ASKEW, rng)
    move.surrogate = Surrogate.fitted(np.c_[points, -np.square(points - 0.4).sum(1)], 3.0, rng)
    assert move.surrogate.log_prob(np.full((1, 5), 0.4)) == approx(-3, abs=0.05)
    return move


def variance_error(build):
    """From exact starts on a standard normal, in standard errors taken from the scatter of 32 ensembles."""
    density, rng = gaussian(np.eye(5), gradient=True), np.random.default_rng(0)
    state = emcee.State(rng.normal(size=(32 * 16, 5)))
    _, chain = moves.run(moves.Target(density), state, {build(density, rng): 1}, rng, 200)
    variances = np.square(chain[..., :-1]).reshape(200, 32, -1).mean((0, 2))
    return abs(variances.mean() - 1) / stats.sem(variances)


@pytest.mark.parametrize(
    "build",
    [
        lambda density, rng: moves.Independent(ASKEW, rng),
        lambda density, rng: screened(rng),
        lambda density, rng: moves.Differential(32, rng),
        lambda density, rng: moves.Leapfrog(density, Dense(np.tril(np.ones((5, 5))) * 0.5), rng),
    ],
    ids=["independent", "screened", "differential", "leapfrog"],
)
def test_every_move_keeps_the_distribution(build):
    assert variance_error(build) < 4


def test_a_wrong_move_would_be_caught():
    assert variance_error(lambda density, rng: Uncorrected(ASKEW, rng)) > 20


def test_the_proposal_is_the_density_that_it_samples():
    proposal = StudentMixture(ASKEW.weights, ASKEW.means[:, :2], ASKEW.roots[:, :2, :2] + [[0, 0], [0.5, 0]])
    assert log_integral(proposal.log_prob, [0, 0], [100, 100], 801) == approx(0, abs=1e-5)
    x = proposal.sample(50_000, np.random.default_rng(0))
    ratios = np.exp(stats.norm.logpdf(x, 0, 1.5).sum(1) - proposal.log_prob(x))
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios)
    step = np.array([1e-6, 0])
    assert proposal.gradient(x[:5])[:, 0] == approx(
        (proposal.log_prob(x[:5] + step) - proposal.log_prob(x[:5] - step)) / 2e-6, abs=1e-6
    )


def test_the_diagnostics_are_those_of_arviz():
    import arviz as az

    rng = np.random.default_rng(0)
    chains = np.exp(np.cumsum(rng.normal(size=(4, 1000)), axis=1) % 3 + rng.normal(size=(4, 1000)))
    ess, r_hat = mixing(chains.T[None], 4)
    assert ess[0] == approx(min(az.ess(chains), az.ess(chains, method="tail", prob=(0.05, 0.95))), rel=0.05)
    assert r_hat[0] == approx(az.rhat(chains), abs=1e-3)


def test_a_weight_that_never_moves_fails_its_diagnostics():
    assert mixing(np.ones((1, 100, 4)), 4) == (0, np.inf)


@pytest.mark.parametrize("sd", [[1e-8, 1e8], [1.0]], ids=["scales", "one weight"])
def test_a_mode_at_zero_on_any_scale(sd):
    fit = ba.Emcee().fit(gaussian(np.diag(np.square(sd))))
    assert max(monte_carlo_errors(fit, 0, sd)) < 4
    assert fit.diagnostics["ess"] >= 4000
    assert not fit.warnings


def test_the_stated_sample_size_is_the_real_one():
    """Across seeds, the means scatter as the effective sample size says that they should."""
    density = ba.LogDensity(lambda W: (2 * W - np.exp(W)).sum(1), np.zeros(4), batched=True)
    fits = [ba.Emcee(1000).fit(density, seed) for seed in range(20)]
    mean, variance = stats.loggamma.stats(2)
    scores = [(fit.mean - mean) ** 2 / variance * fit.diagnostics["ess"] for fit in fits]
    assert 0.35 < np.mean(scores) < stats.chi2.ppf(0.9999, 80) / 80


def test_many_correlated_skewed_weights():
    mixer = np.linalg.inv(np.linalg.cholesky(0.9 ** np.abs(np.subtract.outer(range(60), range(60)))))
    posterior = ba.Posterior(ba.Poisson(), mixer, np.full(60, 2))
    fit = ba.Emcee(2000).fit(posterior)
    mean, variance = stats.loggamma.stats(2)
    assert not fit.warnings
    assert np.abs(mixer @ fit.mean - mean).max() < 4.5 * np.sqrt(variance / 2000)


def test_a_wall_beside_the_mode():
    posterior = ba.Posterior(ba.LeastSquares(), [1.0], [0.001], lambda w: 0.0 if w[0] >= 0 else np.inf)
    fit, exact = ba.Emcee().fit(posterior), stats.truncnorm(-0.001, np.inf, 0.001)
    assert monte_carlo_errors(fit, exact.mean(), exact.std())[0] < 4


def test_a_box_given_by_minus_infinity():
    fit = ba.Emcee(2000).fit(
        ba.LogDensity(lambda w, high: 0.0 if ((w > 0) & (w < high)).all() else -np.inf, [0.3, 1], args=([1, 5],))
    )
    assert max(monte_carlo_errors(fit, [0.5, 2.5], np.array([1, 5]) / 12**0.5)) < 4
    assert fit.log_evidence == approx(np.log(5), abs=4 * fit.evidence.se)


def test_a_funnel():
    def log_prob(W):
        return -(W[:, 0] ** 2) / 4.5 - np.square(W[:, 1:]).sum(1) * np.exp(-W[:, 0]) / 2 - 2 * W[:, 0]

    fit = ba.Emcee(2000).fit(ba.LogDensity(log_prob, np.ones(5), batched=True))
    assert abs(fit.mean[0]) < 4 * 1.5 / 2000**0.5
    assert fit.cov[0, 0] == approx(2.25, abs=4 * 2.25 * (2 / 2000) ** 0.5)


def wells(depth):
    return ba.LogDensity(
        lambda W: np.logaddexp(-np.square(W - 20).sum(1) / 2, -np.square(W + 20).sum(1) / 2 - depth),
        [-19, -19],
        batched=True,
    )


@pytest.mark.parametrize(("depth", "share"), [(30, 1.0), (np.log(3), 0.75)])
def test_walkers_find_the_other_well_and_share_themselves_by_mass(depth, share):
    fit = ba.Emcee().fit(wells(depth))
    assert np.mean(fit.nodes[0][:, 0] > 0) == approx(share, abs=4 * np.sqrt(share * (1 - share) / 4000))
    assert not fit.warnings


def test_ensembles_trapped_in_different_modes_are_seen(monkeypatch):
    """Each ensemble alone looks perfect. The proposal is kept from learning of the second mode."""
    monkeypatch.setattr(Tuning, "_learn", lambda *_, **__: None)
    monkeypatch.setattr(Tuning, "_fill_gaps", lambda *_: None)
    rng, proposal = np.random.default_rng(0), StudentMixture(np.ones(1), np.full((1, 2), 20.0), np.eye(2)[None])
    start = rng.normal(size=(128, 2)) + np.repeat([20, 20, -20, -20], 32)[:, None]
    found = Sampler(Ensembles(wells(0).metered(), start.reshape(4, 32, 2), rng, 30_000, proposal), 30_000).sample(1000)
    assert found.r_hat > 1.5
    assert found.ess < 2 * len(start)


def test_the_sampler_needs_only_starting_points():
    rng, sd = np.random.default_rng(0), np.array([1.0, 30.0])
    kernel = Ensembles(gaussian(np.diag(sd**2)).metered(), rng.uniform(2, 3, (4, 32, 2)), rng, 10**6)
    found = Sampler(kernel, 10**6).sample(2000)
    assert found.ess >= 2000
    assert found.draws.mean((0, 1)) / sd == approx([0, 0], abs=4 / 2000**0.5)
    assert found.draws.std((0, 1)) / sd == approx([1, 1], abs=4 / 4000**0.5)


def test_a_hierarchy_whose_mode_holds_no_mass():
    """Eight groups about a common mean. Their log spread is N(0, 1), and the mode has it at −8."""

    def log_prob(W):
        spread, mean, groups = W[:, 0], W[:, 1], W[:, 2:]
        return stats.norm.logpdf(W[:, :2]).sum(1) + stats.norm.logpdf(groups.T, mean, np.exp(spread)).sum(0)

    density = ba.LogDensity(log_prob, np.zeros(10), batched=True)
    fit = ba.Emcee(min_ess=400).fit(density)
    assert not fit.warnings
    assert fit.mean[:2] == approx([0, 0], abs=4 / 400**0.5)
    assert np.diag(fit.cov)[:2] ** 0.5 == approx([1, 1], abs=4 / 800**0.5)


def test_an_exception_inside_the_sampler_prints_nothing(capsys):
    density, state = gaussian(np.eye(2)).metered(100), emcee.State(np.ones((32, 2)), log_prob=np.zeros(32))
    rng = np.random.default_rng(0)
    with pytest.raises(ba.NotConverged):
        moves.run(moves.Target(density), state, {moves.Differential(1, rng): 1}, rng, 10)
    assert capsys.readouterr() == ("", "")


def test_a_short_run_says_how_much_more_it_needs():
    cov = 0.9 ** np.abs(np.subtract.outer(range(50), range(50)))
    fit = ba.Emcee(max_evaluations=6000).fit(
        ba.Posterior(ba.LeastSquares(), np.linalg.cholesky(np.linalg.inv(cov)).T, np.zeros(50))
    )
    assert fit.diagnostics["evaluations"] <= 6000
    assert "too short" in fit.warnings[0]
    assert "would take about" in fit.warnings[0]
    with pytest.raises(ba.NotConverged, match="max_evaluations"):
        ba.Emcee(max_evaluations=100).fit(line())


def test_one_seed_gives_one_result_and_global_state_is_left_alone():
    posterior, results = orings(), []
    for disturbance in (1, 2):
        np.random.seed(disturbance)  # noqa: NPY002
        before = np.random.get_state()[1].copy(), np.geterr()  # noqa: NPY002
        fit = ba.Emcee(500).fit(posterior, seed=7)
        results.append((fit.chains.tolist(), fit.log_evidence))
        assert (np.random.get_state()[1] == before[0]).all()  # noqa: NPY002
        assert np.geterr() == before[1]
    assert results[0] == results[1]
    assert ba.Emcee(500).fit(posterior, seed=8).chains.tolist() != results[0][0]
    with pytest.raises(ValueError, match="seed"):
        ba.Emcee().fit(posterior, seed=1.5)


def test_evidence_and_leave_one_out_from_draws():
    X, y = regression_data(25)
    posterior = ba.Posterior(ba.LeastSquares(noise=0.5), X, y, ba.Ridge(0.5), beta=2, tempering="posterior")
    fit, exact = ba.Emcee().fit(posterior), ba.ClosedForm().fit(posterior)
    assert fit.evidence.se < 0.01
    assert fit.log_evidence == approx(exact.log_evidence, abs=4 * fit.evidence.se)
    assert fit.loo() == approx(exact.loo(), abs=0.25)
    harmonic = -np.log(np.mean(1 / stats.norm.pdf(y, fit.nodes[0] @ X.T, 0.5), axis=0)).sum()
    assert harmonic != approx(exact.loo(), abs=0.5)


def test_a_slow_density_gets_an_estimate(monkeypatch):
    monkeypatch.setattr(waiting, "ANNOUNCED_FROM", 0)
    with pytest.warns(UserWarning, match="sampling will take about"):
        ba.Emcee(100).fit(ba.LogDensity(lambda w: -w @ w, [1.0]))
