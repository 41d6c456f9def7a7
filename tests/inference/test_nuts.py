"""NUTS as a method and as the reference. Tolerances are in Monte Carlo errors."""

import pickle

import numpy as np
import pytest
from scipy import special, stats

import bayesapprox as ba
from bayesapprox.inference.mcmc.nuts import transition
from bayesapprox.inference.mcmc.nuts.adaptation import StepSize, low_rank_metric
from bayesapprox.inference.mcmc.nuts.kernel import Nuts
from bayesapprox.inference.mcmc.nuts.trajectories import Settings
from bayesapprox.inference.mcmc.sampler import Sampler
from bayesapprox.numerics.curvature import LowRank


def density(log_prob, gradient, init, **options):
    return ba.LogDensity(log_prob, init, gradient=gradient, batched=True, **options)


def normal(d):
    return density(lambda W: -np.square(W).sum(1) / 2, lambda W: -W, np.zeros(d))


def two_normals(gap, log_share, sd):
    """A mode at 0, whose basin holds every start but the outermost, and one at `gap` with that sd and relative mass."""

    def parts(W):
        return -np.square(W).sum(1) / 2, log_share - 2 * np.log(sd) - np.square((W - gap) / sd).sum(1) / 2

    def gradient(W):
        share = special.expit(np.subtract(*parts(W)))[:, None]
        return -share * W - (1 - share) * (W - gap) / sd**2

    return density(lambda W: np.logaddexp(*parts(W)), gradient, np.zeros(2))


def sampler_on(posterior, limit=1e6, points=()):
    return Sampler(Nuts(posterior, np.random.default_rng(0), points=points), limit)


def neck_error(count=1000, duration=None):
    """From exact draws of a funnel, with steps far too long for its neck: the drift of log sd, in standard errors."""
    funnel = density(
        lambda W: -(W[:, 0] ** 2) / 2 - 2 * W[:, 0] - np.square(W[:, 1:]).sum(1) * np.exp(-2 * W[:, 0]) / 2,
        lambda W: np.c_[
            np.square(W[:, 1:]).sum(1) * np.exp(-2 * W[:, 0]) - W[:, 0] - 2, -W[:, 1:] * np.exp(-2 * W[:, :1])
        ],
        np.zeros(3),
    )
    rng = np.random.default_rng(0)
    start = rng.normal(size=(count, 3))
    start[:, 1:] *= np.exp(start[:, :1])
    settings = Settings(LowRank.diagonal(np.ones(3)), [StepSize(1.4)] * count, 3, 6, duration)
    trace = settings.run(funnel, start, rng.spawn(count), 14)
    assert np.abs(trace.draws[:, -1, 0] - start[:, 0]).mean() > 0.4
    change = trace.draws[:, -1, 0] - start[:, 0]
    return abs(change.mean()) / stats.sem(change)


@pytest.mark.parametrize("duration", [None, 2.0])
def test_split_steps_keep_the_distribution(duration):
    assert neck_error(duration=duration) < 3.5


class Lenient:
    """The control: a generator with which every end of a trajectory is accepted."""

    def __init__(self, rng):
        self.rng = rng

    def __getattr__(self, name):
        return (lambda: np.inf) if name == "standard_exponential" else getattr(self.rng, name)


@pytest.mark.parametrize(("wrap", "exact"), [(lambda rng: rng, True), (Lenient, False)])
def test_trajectories_of_a_set_length_keep_the_distribution_by_their_refusals(wrap, exact):
    rng, count = np.random.default_rng(0), 200
    settings = Settings(LowRank.diagonal(np.ones(3)), [StepSize(1.3)] * count, 3, 6, duration=1.6)
    trace = settings.run(normal(3), rng.normal(size=(count, 3)), list(map(wrap, rng.spawn(count))), 40)
    variances = np.square(trace.draws).mean((1, 2))
    assert (abs(variances.mean() - 1) < 3.5 * stats.sem(variances)) == exact


def test_steps_that_could_not_be_retraced_would_be_caught(monkeypatch):
    monkeypatch.setattr(transition, "reversed", lambda _: (), raising=False)
    assert neck_error() > 4.5


def test_the_metric_of_a_gaussian_is_exact_from_few_draws():
    rng = np.random.default_rng(0)
    turn = np.linalg.qr(rng.normal(size=(4, 4)))[0] * [1e-2, 0.1, 10, 100]
    draws = rng.normal(size=(12, 4)) * [1, 1, 0.1, 0.1] @ turn.T  # as from a chain that has explored little
    metric = low_rank_metric(draws, -draws @ np.linalg.inv(turn @ turn.T), np.ones(4), None)
    assert np.linalg.svd(np.linalg.solve(turn, metric.draw(np.eye(4)).T))[1] == pytest.approx(1, rel=0.5)


def test_a_ridge_among_many_weights_of_unequal_scales_is_cheap():
    d, rng = 520, np.random.default_rng(0)
    ridge = np.linalg.qr(rng.normal(size=(d, 2)))[0]
    truth, mean = LowRank(10 ** rng.uniform(-2, 2, d), ridge, np.array([60, 0.2])), rng.normal(size=d)
    posterior = density(
        lambda W: -(truth.multiply(W - mean) * (W - mean)).sum(1) / 2, lambda W: -truth.multiply(W - mean), mean
    )
    fits = [ba.NUTS(400).fit(posterior, seed=seed) for seed in range(3)]
    assert not any(fit.warnings for fit in fits)
    # The cost varies twofold with the seed. A diagonal metric needs some two hundred steps for each draw.
    assert np.median([fit.diagnostics["evaluations"] for fit in fits]) < 200_000
    for fit in fits:
        assert np.abs((fit.mean - mean) / truth.sd()).max() < 4.5 / np.sqrt(fit.diagnostics["ess"])
        assert np.abs(fit.sd() / truth.sd() - 1).max() < 4.5 / np.sqrt(fit.diagnostics["ess"])


def test_bounds_the_evidence_and_the_seed():
    gamma = density(lambda W: 2 * np.log(W[:, 0]) - 2 * W[:, 0], lambda W: 2 / W - 2, [1.0], bounds=[(0, None)])
    fit = ba.NUTS().fit(gamma, seed=3)
    assert not fit.warnings
    assert abs(fit.mean[0] - 1.5) < 4 * np.sqrt(0.75 / fit.diagnostics["ess"])
    assert fit.log_evidence == pytest.approx(np.log(2 / 8), abs=0.02)
    assert np.array_equal(ba.NUTS(100).fit(gamma, seed=3).chains, ba.NUTS(100).fit(gamma, seed=3).chains)


def test_chains_in_a_poor_mode_do_not_count_by_their_number():
    heavy = np.array([30.0, 30.0])
    sampler = sampler_on(two_normals(heavy, 40, 0.1).metered(), points=[heavy])
    found = sampler.sample(400)
    assert "7 of them" in sampler.kernel.note
    assert found.draws.mean((0, 1)) == pytest.approx(heavy, abs=4 * 0.1 / np.sqrt(found.ess))


def test_a_high_mode_with_little_mass_does_not_draw_the_chains_in():
    spike = np.array([30.0, 30.0])
    posterior = two_normals(spike, -20, 1e-8)
    assert posterior.log_density(spike) > posterior.log_density([0, 0]) + 15
    found = sampler_on(posterior.metered(), points=[spike]).sample(400)
    assert np.abs(found.draws).max() < 6


def test_modes_of_like_mass_are_kept_apart_and_reported_early():
    other, posterior = np.array([30.0, 30.0]), two_normals(30, 0, 1).metered()
    sampler = sampler_on(posterior, 1e7, np.tile(other, (4, 1)))
    assert sampler.sample(1000).r_hat > 1.3
    assert not sampler.kernel.diagnostics()["restarted"]
    assert posterior.meter.spent < 3e5


def test_divergences_are_reported_after_smaller_steps_were_tried():
    walled = density(lambda W: np.where(W[:, 0] > -2, -(W[:, 0] ** 2) / 2, -np.inf), lambda W: -W, [1.0])
    sampler = sampler_on(walled.metered())
    first = sampler.kernel.settings.step_sizes[0].size
    sampler.sample(50)
    assert "diverged" in sampler.kernel.doubts()[0].message
    assert sampler.kernel.settings.step_sizes[0].size == first / 4


def test_the_budget_is_kept_and_a_shortfall_is_said():
    fit = ba.NUTS(10**5, max_evaluations=15_000).fit(normal(3))
    assert fit.diagnostics["evaluations"] <= 15_000
    assert "too short" in " ".join(fit.warnings)
    with pytest.raises(ba.NotConverged, match="max_evaluations"):
        ba.NUTS(max_evaluations=500).fit(normal(3))
    with pytest.raises(ba.NotApplicable, match="gradient"):
        ba.NUTS().fit(ba.LogDensity(lambda w: -w @ w, [0.0]))


def test_a_run_goes_on_where_it_stopped():
    posterior = ba.Posterior(ba.Logistic(), [[1.0], [-1.0], [2.0]], [1, 0, 0], ba.Ridge(1.0))
    sampler = sampler_on(posterior.metered())
    first = sampler.sample(100)
    longer = pickle.loads(pickle.dumps(sampler)).sample(2 * first.ess)
    assert longer.ess >= 2 * first.ess
    assert np.array_equal(longer.draws[:, : first.draws.shape[1]], first.draws)


def test_one_wrong_weight_among_many_is_found_and_noise_is_not():
    """At an ESS of 1,000, noise alone puts the largest of these 150 distances near the tolerance."""
    d = 150
    posterior, shift = normal(d), np.eye(d)[7]
    fits = {
        label: ba.Approximation.from_gaussian(posterior, size * shift, np.eye(d))
        for label, size in {"exact": 0, "shifted": 0.25}.items()
    }
    result = ba.compare(posterior, fits, 1)
    assert result.table.verdict.tolist() == ["ok", "off"]
    assert "w7" in result.table.note[1]
    assert (np.abs(result.table.error - [0, 0.25]) < 3 * result.table.error_se).all()


def test_straight_tails_do_not_upset_the_tuning():
    laplace = density(lambda W: -np.abs(W).sum(1), lambda W: -np.sign(W), np.full(10, 3.0))
    fit = ba.NUTS(300).fit(laplace)
    assert not fit.warnings
    assert not fit.diagnostics["restarted"]
    assert np.abs(fit.mean).max() < 4 * np.sqrt(2 / fit.diagnostics["ess"])


def test_a_centred_hierarchy_comes_out_right_down_its_neck():
    """log τ, with τ half-normal, and six effects seen with unit noise. Its marginal is an integral along a line."""
    y = np.array([0.3, -1.1, 0.8, 0.1, -0.4, 1.2])

    def log_prob(W):
        spread = np.square(W[:, 1:]).sum(1) * np.exp(-2 * W[:, 0])
        return -5 * W[:, 0] - (np.exp(2 * W[:, 0]) + spread + np.square(y - W[:, 1:]).sum(1)) / 2

    def gradient(W):
        pull = W[:, 1:] * np.exp(-2 * W[:, :1])
        return np.c_[-5 - np.exp(2 * W[:, 0]) + (pull * W[:, 1:]).sum(1), y - W[:, 1:] - pull]

    u = np.linspace(-15, 3, 2000)
    exact = special.softmax(u - np.exp(2 * u) / 2 + stats.norm.logpdf(y[:, None], 0, np.hypot(1, np.exp(u))).sum(0))
    fit = ba.NUTS(300).fit(density(log_prob, gradient, np.zeros(7)))
    mean, error = exact @ u, fit.diagnostics["ess"] ** -0.5
    assert abs(fit.mean[0] - mean) < 4 * np.sqrt(exact @ (u - mean) ** 2) * error
    assert np.mean(fit.chains[..., 0] < -2.5) == pytest.approx(exact[u < -2.5].sum(), abs=4 * 0.35 * error)
