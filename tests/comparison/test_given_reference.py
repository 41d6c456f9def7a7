"""A reference or a contender made elsewhere is checked, and not trusted blindly."""

import numpy as np
import pytest
from pytest import approx
from scipy import signal

import bayesapprox as ba
from bayesapprox.comparison.stationarity import contradiction

SD = np.array([0.1, 1, 20, 3])


def gaussian(gradient=False, centre=0.0):
    slope = (lambda W: (centre - W) / SD**2) if gradient else None
    return ba.LogDensity(lambda W: -np.square((W - centre) / SD).sum(1) / 2, SD / 3, gradient=slope, batched=True)


def walk(seed, chains=32, steps=1000, memory=0.9):
    """Exact chains (chains, steps, 4) with an autocorrelation time of (1 + memory) / (1 − memory)."""
    noise = np.random.default_rng(seed).normal(size=(chains, steps + 500, 4))
    return SD * signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise, axis=1)[:, 500:]


def judged_by(draws, method="laplace", density=None):
    density = density or gaussian()
    return ba.compare(density, [method], 1, reference=ba.Approximation.from_draws(density, draws)).table.iloc[0]


def test_every_layout_of_one_run_gives_an_honest_error():
    draws = walk(0)
    by_walker, by_step = judged_by(draws), judged_by(draws.swapaxes(0, 1))
    flat = judged_by(draws.swapaxes(0, 1).reshape(-1, 4))
    assert (by_step.error, by_step.error_se) == approx((by_walker.error, by_walker.error_se))
    assert all(row.error < 4 * row.error_se and row.verdict != "off" for row in (by_step, flat))


@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize(
    "shift, stretch, said", [(0.6, 1, "w2 are shifted"), (0, 0.6, "w2 are too narrow"), (0, 1.6, "w2 are too wide")]
)
def test_draws_of_another_posterior_cast_doubt(shift, stretch, said, gradient):
    draws = walk(1, memory=0) * [1, 1, stretch, 1] + [0, 0, 20 * shift, 0]
    row = judged_by(draws, density=gaussian(gradient))
    assert row.verdict == "unsure" and said in row.note


@pytest.mark.parametrize("seed", range(20))
def test_right_draws_raise_no_alarm_beside_a_wall_or_in_heavy_tails(seed):
    rng = np.random.default_rng(seed)
    W = np.c_[rng.exponential(size=2000), rng.standard_t(2, 2000), rng.gumbel(size=2000)]

    def log_prob(W):
        return np.where(W[:, 0] > 0, -W[:, 0] - 1.5 * np.log(2 + W[:, 1] ** 2) - W[:, 2] - np.exp(-W[:, 2]), -np.inf)

    assert contradiction(ba.LogDensity(log_prob, [1, 0, 0], batched=True), W, 2000, rng) is None


def test_a_fit_of_another_density_is_refused():
    with pytest.raises(ValueError, match="reference was fitted to another"):
        ba.compare(gaussian(), "laplace", 1, reference=ba.Laplace().fit(gaussian(centre=1.0)))


def test_a_frozen_weight_is_named():
    row = judged_by(walk(2) * [1, 0, 1, 1] + [0, 0.3, 0, 0])
    assert row.verdict == "unsure" and "w1 never moves" in row.note


def test_chains_that_disagree_give_off_only_where_it_holds_without_them():
    stuck = walk(3, chains=4) + np.array([3, 3, 3, 2.0])[:, None, None] * [0, 1, 0, 0]
    assert judged_by(stuck).verdict == "unsure" and "did not mix" in judged_by(stuck).note
    assert judged_by(stuck, "map").verdict == "off"


def test_a_contender_made_elsewhere_has_one_beta_and_no_cost():
    draws = walk(4, memory=0)
    result = ba.compare(gaussian(), {"mine": draws, "narrow": draws / 2, "laplace": "laplace"}, [1, 2])
    assert result.table.verdict.tolist() == ["ok", "off", "ok", "inapplicable", "inapplicable", "ok"]
    assert result.table.evaluations[:2].isna().all() and result.best(1).method == "laplace"
    assert "nan" not in str(result)


def test_antithetic_chains_that_disagree_are_not_read_sideways():
    apart = walk(5, chains=8, memory=-0.3) + np.array([-0.5, 0.5] * 4)[:, None, None] * [0, 1, 0, 0]
    assert "did not mix" in judged_by(apart).note


def test_weighted_draws_may_come_in_order_of_their_density():
    density, draws = gaussian(), 1.5 * walk(6, memory=0).reshape(-1, 4)
    draws = draws[np.argsort(density.log_density(draws))]
    reference = ba.Approximation.from_draws(density, draws, density.log_density(draws) * (1 - 1.5**-2))
    assert ba.compare(density, "laplace", 1, reference=reference).table.verdict[0] == "ok"
