"""Mass that one climb does not reach: other modes, plateaus and funnels. The truths are sums over grids."""

from itertools import permutations

import numpy as np
import pytest
from oracles import gaussian, logistic_data
from pytest import approx
from scipy import special, stats

import bayesapprox as ba
from bayesapprox.core import policy
from bayesapprox.core.errors import Improper, NoMode
from bayesapprox.core.findings import Findings
from bayesapprox.inference.optimise import climb
from bayesapprox.inference.probes.search import ModeSearch
from bayesapprox.inference.survey import explored
from bayesapprox.numerics.curvature import Dense
from experiments.audit import curves, densities


def searched(density, seed=0):
    return explored(density.metered().unconstrained(), np.random.default_rng(seed), 32, np.inf)


def padded(core, init, bounds, spare):
    """With `spare` standard normal weights after those of `core`."""
    d = len(init)

    def log_prob(W):
        return core(*W[:, :d].T) - np.square(W[:, d:]).sum(1) / 2

    return ba.LogDensity(log_prob, [*init, *[0.2] * spare], bounds=[*bounds, *[None] * spare], batched=True)


TIMES = np.sort(np.random.default_rng(2).uniform(0, 150, 30))
SIGNAL = np.cos(5.1 * TIMES) + 0.4 * np.random.default_rng(3).normal(size=30)


def frequency(w):
    return -np.square(SIGNAL - np.cos(np.outer(w, TIMES))).sum(1) / 0.32


@pytest.mark.parametrize(("spare", "seed"), [(0, 0), (0, 1), (3, 2)])
def test_the_main_peak_among_hundreds(spare, seed):
    density, grid = padded(frequency, [0.9], [(0, 8)], spare), np.linspace(5.05, 5.15, 4001)
    mean, log_z = special.softmax(frequency(grid)) @ grid, special.logsumexp(frequency(grid)) + np.log(0.1 / 4000)
    result = ba.compare(density, "laplace", 1, seed=seed)
    assert result.table.verdict[0] == "off"
    assert result.reference().mean[0] == approx(mean, abs=2e-4)
    fit = ba.Emcee(500).fit(density, seed)
    assert not fit.warnings
    assert fit.mean[0] == approx(mean, abs=4 * fit.sd()[0] / 500**0.5)
    assert fit.log_evidence == approx(log_z + spare / 2 * np.log(2 * np.pi), abs=0.02)


def test_a_scan_that_cannot_resolve_the_peaks_says_so():
    density = ba.LogDensity(lambda w: 3 * np.cos(1e6 * w[0] ** 2), [0.5], bounds=[(0, 1)])
    search = ModeSearch(density.metered().unconstrained(), np.random.default_rng(0)).run(8, budget=10_000)
    assert "w0 has more peaks than a scan could resolve" in search.doubts[0].message


@pytest.mark.parametrize("seed", range(3))
def test_every_ordering_of_four_labels(seed):
    centres = np.array(list(permutations([-5.0, 1, 4, 9])))

    def log_prob(W):
        return special.logsumexp(-np.square(W[:, None] - centres).sum(2) / 0.08, axis=1)

    search = searched(ba.LogDensity(log_prob, centres[0] + 0.1, batched=True), seed)
    assert not search.doubts
    assert search.shares == approx(np.full(24, 1 / 24), rel=1e-3)


def test_an_angle_whose_peak_is_cut_by_walls():
    density = ba.LogDensity(lambda w: 40 * np.cos(w[0] + np.pi - 0.1) if abs(w[0]) < np.pi else -np.inf, [-2.0])
    grid = np.linspace(-np.pi, np.pi, 100_000)
    share = special.softmax(40 * np.cos(grid + np.pi - 0.1)) @ (grid > 0)
    fit = ba.Emcee(1000).fit(density)
    assert not fit.warnings
    assert np.mean(fit.nodes[0] > 0) == approx(share, abs=4 * np.sqrt(share * (1 - share) / 1000))


@pytest.mark.parametrize(("strength", "init"), [(90, 2.8), (90, 0.01), (20_000, 0.001)])
def test_mass_against_one_wall_is_sought_at_the_other(strength, init):
    def log_prob(w):
        return np.where((w >= 0) & (w < 2 * np.pi), strength * np.cos(w + strength**-0.5), -np.inf)

    search = searched(padded(log_prob, [init], [None], 0))
    assert search.heaviest.w[0] == approx(2 * np.pi - strength**-0.5, abs=1e-3)


@pytest.mark.parametrize("seed", [4033, 4372, 6902, 8599])
def test_a_frequency_with_free_amplitudes_from_a_slight_peak(seed):
    """Its width depends on the amplitude, as in a funnel; and other peaks have other phases."""
    problem = curves.periodic(np.random.default_rng(seed), 50)
    search = searched(problem.posterior, seed)
    heights = search.density.values(search.density.declared.space.transform.unconstrain(problem.draws[::16]))
    assert max(mode.height for mode in search.modes) >= heights.max()


def test_a_neck_far_from_the_bulk_leaves_no_doubt():
    funnel = densities.wide_funnel(np.random.default_rng(1063), 50).posterior
    posterior = ba.LogDensity(funnel.log_density, funnel.init, bounds=[None, (0, None), *[None] * 4], batched=True)
    result = ba.compare(posterior, "emcee", posterior.beta, seed=1063)
    assert result.table.verdict[0] == "ok"


class Told:
    """A method that knows of a needle which no search would meet."""

    name = "told"

    def fit(self, posterior, seed):
        return ba.Approximation.from_gaussian(posterior, NEEDLE, 1e-8 * np.eye(4))


NEEDLE = np.array([2.0, -1, 3, 1])


def test_what_one_method_found_discredits_the_others():
    def log_prob(W):
        return np.logaddexp(-np.square(W).sum(1) / 2, 50 - np.square(W - NEEDLE).sum(1) / 2e-8)

    density = ba.LogDensity(log_prob, np.full(4, 0.1), batched=True)
    assert ba.compare(density, "laplace", 1).table.verdict[0] == "ok"  # the control: alone, the reference misses it
    result = ba.compare(density, ["laplace", Told()], 1)
    assert result.table.verdict.tolist() == ["off", "ok"]
    assert result.reference().mean == approx(NEEDLE, abs=1e-4)


def test_the_reference_takes_over_only_the_modes_of_its_own_density():
    density = ba.LogDensity(lambda w: 3 * w[0] - np.exp(w[0]), [0.0]).metered(findings=Findings())
    ba.Laplace().fit(gaussian(1.0, [9.0]).metered(findings=density.findings))
    ba.Laplace().fit(density)
    own = density.findings.modes[-1]
    assert ModeSearch(density, np.random.default_rng(0)).take_findings().modes == [own]


def test_a_log_concave_posterior_pays_for_one_climb():
    posterior = ba.Posterior(ba.Logistic(), *logistic_data(), ba.Ridge(1)).metered()
    search = ModeSearch(posterior, np.random.default_rng(0)).begin()
    spent = posterior.meter.spent
    assert not search.quick_look().run(32).doubts
    assert posterior.meter.spent == spent


def test_climbs_in_step_reach_the_top_in_few_batches():
    sizes, cov = [], np.array([[9, 2.9], [2.9, 1]])
    density = ba.LogDensity(lambda W: sizes.append(len(W)) or gaussian(cov).values(W), [1.0, 1], batched=True)
    starts, before = 30 * np.random.default_rng(0).normal(size=(16, 2)), len(sizes)
    ends, _ = climb.together(density, starts, Dense(np.eye(2)), 0.0, lambda *_: False)
    assert np.abs(ends).max() < 0.1
    assert len(sizes) - before < 60


def saturation(k):
    """A half-saturation constant, whose likelihood levels off 12 nats down."""
    x = np.array([0.5, 1, 2, 4])
    return -np.square(x / (1 + x) - x / (k[:, None] + x)).sum(1) / 0.06


@pytest.mark.parametrize("spare", [0, 3, 11])
def test_a_plateau_without_end_is_improper(spare):
    density = padded(saturation, [2.0], [(0, None)], spare)
    for method in (ba.Laplace(), ba.Taylor(), ba.Importance(), ba.Emcee(100)):
        assert "does not fall off along w0" in method.fit(density).warnings[0]
    for method in (ba.Taylor(), ba.Emcee(100)):
        assert method.fit(density).log_evidence is None
    row = ba.compare(density, "laplace", 1, tolerance=5).table.iloc[0]
    assert row.verdict == "unsure"
    assert "does not fall off along w0" in row.note


def test_a_plateau_that_only_two_weights_together_reach():
    def log_prob(w):
        fall = np.logaddexp(-(w[0] ** 2) / 2, -15.0)
        return fall - (w[1] - np.abs(w[0]) ** 0.5 * np.tanh(w[0] ** 2 / 50)) ** 2 / 2

    assert "does not fall off along w0" in searched(ba.LogDensity(log_prob, [0.3, 0.3])).improper


@pytest.mark.parametrize("d", [2, 5, 25])
@pytest.mark.parametrize("level", [True, False])
def test_a_narrow_direction_that_levels_off_among_wide_ones(d, level):
    turn = stats.ortho_group.rvs(d, random_state=d)

    def log_prob(W):
        narrow, wide = np.split(W @ turn, [1], axis=1)
        beyond = -40.0 - (not level) * np.abs(narrow[:, 0])
        return (
            np.logaddexp(-(narrow[:, 0] ** 2) / 0.02, beyond - np.logaddexp(0, -narrow[:, 0])) - (wide**2).sum(1) / 50
        )

    improper = searched(ba.LogDensity(log_prob, np.full(d, 0.01), batched=True)).improper
    assert ("does not fall off" in (improper or "")) == level


@pytest.mark.parametrize("seed", [1955, 2757, 3328])
def test_a_climb_that_ends_in_overflow_found_no_mode(seed):
    posterior = curves.improper(np.random.default_rng(seed), 50).posterior
    assert "does not fall off along w0" in ba.Emcee(100).fit(posterior, seed=seed).warnings[0]


def test_a_fit_in_the_valley_between_two_modes_is_measured_exactly():
    density = ba.LogDensity(lambda W: -((np.abs(W[:, 0]) - 1) ** 2) / 2e-4, [1.0], batched=True)
    in_the_valley = ba.Approximation.from_point(density, [0.1])
    row = ba.compare(density, {"between": in_the_valley}, 1).table.iloc[0]
    assert (row.verdict, row.error) == ("off", approx(1, abs=0.02))


@pytest.mark.parametrize("spare", [0, 3])
def test_a_plateau_that_ends_holds_its_share(spare):
    density, grid = padded(saturation, [2.0], [(0, 2e10)], spare), np.geomspace(1e-4, 2e10, 200_001)
    share = special.softmax(saturation(grid) + np.log(grid)) @ (grid > 1e3)
    assert 0.2 < share < 0.8
    points, weights = ba.compare(density, "laplace", 1).reference().nodes
    assert weights @ (points[:, 0] > 1e3) == approx(share, abs=4 * 0.5 / 1000**0.5)
    fit = ba.Emcee(1000).fit(density)
    assert not fit.warnings
    assert np.mean(fit.nodes[0][:, 0] > 1e3) == approx(share, abs=4 * 0.5 / 1000**0.5)


@pytest.mark.parametrize(("power", "proper"), [(0.45, False), (0.5, False), (0.6, True), (1, True)])
def test_heavy_tails_are_improper_only_if_they_diverge(power, proper):
    density = ba.LogDensity(lambda W: -power * np.log1p(W[:, 0] ** 2), [0.4], batched=True)
    assert (searched(density).improper is None) == proper


EFFECTS = np.array([1.9, -0.4, 0.8, 0.1, -1.2])


def hierarchy(log_prior):
    """Five effects about zero, each seen with an error of 1. The density rises for ever as their sd falls."""

    def log_prob(W):
        sd, effects = W[:, :1], W[:, 1:]
        return log_prior(sd[:, 0]) - (np.log(sd) + ((effects / sd) ** 2 + (effects - EFFECTS) ** 2) / 2).sum(1)

    return ba.LogDensity(log_prob, [1, *EFFECTS / 2], bounds=[(0, None)] + [None] * 5, batched=True)


def test_no_mode_is_not_improper():
    density, grid = hierarchy(lambda sd: -sd), np.linspace(0, 20, 20_001)
    marginal = special.softmax(-grid - 2.5 * np.log1p(grid**2) - EFFECTS @ EFFECTS / 2 / (1 + grid**2))
    for method in (ba.MAP(), ba.Laplace()):
        with pytest.raises(NoMode, match=r"cannot be found: the density (keeps rising|rises without limit)") as refusal:
            method.fit(density)
        assert "improper" not in str(refusal.value)
    fit = ba.Emcee(2000).fit(density)
    assert not fit.warnings
    assert fit.mean[0] == approx(marginal @ grid, abs=4 * fit.sd()[0] / 2000**0.5)


@pytest.mark.parametrize("seed", range(3))
def test_the_bottom_of_a_neck_is_no_mode(seed):
    """About a common mean that is not zero, the effects run out of digits and the density looks level."""
    around_zero = hierarchy(lambda sd: -sd)
    density = ba.LogDensity(
        lambda W: around_zero.values(W - [0, *[7.3] * 5]), [1, *[7] * 5], bounds=[(0, None)] + [None] * 5, batched=True
    )
    search = ModeSearch(density.metered().unconstrained(), np.random.default_rng(seed)).begin()
    assert not search.modes
    assert not searched(density, seed).doubts


def test_a_neck_with_infinite_mass_is_improper():
    assert "does not fall off along w0" in searched(hierarchy(lambda sd: -sd - np.log(sd))).improper


def test_a_funnel_at_its_full_width():
    def log_prob(W):
        return -(W[:, 0] ** 2 / 9 + 9 * W[:, 0] + np.square(W[:, 1:]).sum(1) * np.exp(-W[:, 0])) / 2

    fit = ba.Emcee(2000).fit(ba.LogDensity(log_prob, np.ones(10), batched=True))
    assert not fit.warnings
    assert (fit.mean[0], fit.sd()[0]) == approx((0, 3), abs=4 * 3 / 2000**0.5)
    assert fit.log_evidence == approx(np.log(3) + 5 * np.log(2 * np.pi), abs=0.02)


def test_the_tips_of_a_curved_ridge():
    turn = stats.ortho_group.rvs(5, random_state=1)

    def log_prob(W):
        Z = W @ turn
        return -(Z[:, 0] ** 2 + np.square(Z[:, 1:] - 1.5 * Z[:, :1] ** 2).sum(1)) / 2

    fit = ba.Emcee().fit(ba.LogDensity(log_prob, np.full(5, 0.3), batched=True))
    share = 2 * stats.norm.sf(2.3)
    assert np.mean(np.abs(fit.nodes[0] @ turn[:, 0]) > 2.3) == approx(share, abs=4 * np.sqrt(share / 4000))
    assert fit.log_evidence == approx(2.5 * np.log(2 * np.pi), abs=0.015)


def test_refusals_give_the_true_reason():
    with pytest.raises(NoMode, match="without limit towards the bound of p"):
        ba.MAP().fit(ba.LogDensity(lambda w: -np.log(w[0]) / 2 - 9 * w[0], [0.5], bounds=[(0, 1)], names=["p"]))
    with pytest.raises(Improper, match="never falls along w0"):
        ba.Laplace().fit(ba.LogDensity(lambda w: -np.logaddexp(0, -w[0]) - w[1] ** 2, [0.0, 1]))


def test_a_start_at_the_mode():
    def log_prob(w):
        return 3 * w[0] - np.exp(w[0]) - (w[1] - 2) ** 2

    for gap in (0, 1e-9, 1e-6):
        assert ba.MAP().fit(ba.LogDensity(log_prob, [np.log(3) + gap, 2])).mean == approx([np.log(3), 2])


def test_a_plain_off_is_cheap_and_an_ok_is_not():
    calls = []
    density = ba.LogDensity(lambda w: calls.append(None) or (2 * w - np.exp(w)).sum(), np.zeros(5))
    plain = ba.compare(density, "laplace", 1)
    assert plain.table.verdict[0] == "off"
    assert len(calls) < 40_000
    assert plain.reference().diagnostics["ess"] >= 1000
    lenient = ba.compare(density, "laplace", 1, tolerance=1)
    assert lenient.table.verdict[0] == "ok"
    assert lenient.reference().diagnostics["ess"] >= 4000
    few, many = (int(result.round().reference_note.split()[0]) for result in (plain, lenient))
    assert few < policy.THOROUGH.patience <= many  # the climbs from wide starts


def test_ridges_between_modes_are_no_funnel():
    turn, centres = np.array([[1, 1], [1, -1]]) / np.sqrt(2), np.array([[-3, -4], [7, 8]])

    def log_prob(W):
        return -np.log1p(((W @ turn)[:, None] - centres) ** 2).sum((1, 2)) - (W**2).sum(1) / 200

    density = ba.LogDensity(log_prob, [0.0, 0.0], batched=True)
    search = searched(density)
    assert search.heaviest.kind == "slice"
    result, grid = ba.compare(density, ["map"], 1), np.linspace(-80, 80, 4001)[:, None]
    mass = np.exp(-np.log1p((grid[:, None] - centres) ** 2).sum(1) - grid**2 / 200)
    assert result.table.reference[0] == "quadrature"
    assert result.reference(1).mean @ turn == approx((grid * mass).sum(0) / mass.sum(0), abs=0.01)


def test_a_search_among_a_networks_modes_leaves_enough_to_sample_with():
    x = np.linspace(-2, 2, 20)
    posterior = ba.Posterior(ba.LeastSquares(ba.MLP(4), noise=0.15), x, np.sin(1.5 * x), ba.Ridge(0.5))
    fit = ba.Emcee(200, max_evaluations=300_000).fit(posterior)
    assert fit.diagnostics["evaluations"] <= 300_000 and "Some modes may be missing" in fit.warnings[0]
