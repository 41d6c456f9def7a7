"""Level regions, heavy tails, and funnels whose effects are not normal."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import bayesapprox as ba
from bayesapprox.inference.funnels.scale_families import without_non_normal_funnels
from bayesapprox.inference.survey import explored


def searched(density, seed=0):
    return explored(density.metered().unconstrained(), np.random.default_rng(seed), 32, np.inf)


def needles(d, span, heights, walled=False):
    """Peaks of width 0.3 on a floor 60 nats down, in a cube. The climb starts at the first."""
    places = span * np.array([[0.2], [0.77]]) + np.arange(d)

    def log_prob(W):
        squares = np.square(W[:, None] - places[: len(heights)]).sum(2)
        inside = ((W >= 0) & (span >= W)).all(1)
        return np.where(inside, np.exp(-squares / 8) @ heights, -np.inf)

    bounds = None if walled else [(0, span)] * d
    return ba.LogDensity(log_prob, places[0] + 0.1, bounds=bounds, batched=True), places


@pytest.mark.parametrize(("d", "span", "walled"), [(1, 20_000, False), (2, 300, False), (2, 300, True), (3, 80, False)])
def test_a_higher_peak_on_a_level_floor_is_found(d, span, walled):
    density, places = needles(d, span, np.array([60.0, 90]), walled)
    search = searched(density)
    assert not search.doubts
    assert search.density.to_declared(search.heaviest.w) == approx(places[1], abs=0.01)


def test_a_lone_peak_on_a_floor_that_can_be_covered_leaves_no_doubt():
    search = searched(needles(2, 300, np.array([60.0]))[0])
    assert not search.doubts and "grid over w0 and w1" in search.describe()


def test_a_floor_too_wide_to_cover_is_a_doubt():
    row = ba.compare(needles(4, 300, np.array([90.0]))[0], "laplace", 1, max_evaluations=200_000).table.iloc[0]
    assert row.verdict == "unsure" and "level along w0 and w1 and w2 and w3" in row.note


def test_a_slowly_falling_tail_is_no_level_region():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 5)), rng.standard_cauchy(60)

    def log_prob(W):
        return -np.log1p(np.square(y - W @ X.T)).sum(1) - np.square(W).sum(1) / 2e8

    search = searched(ba.LogDensity(log_prob, np.zeros(5), batched=True))
    assert not search.doubts and not search.covered


@pytest.mark.parametrize(
    ("rows", "proper", "seed"), [*[(rows, True, seed) for rows in (2, 3) for seed in range(6)], (1, False, 0)]
)
def test_a_students_mean_is_improper_only_without_a_degree_of_freedom(rows, proper, seed):
    y = np.random.default_rng(seed).normal(60, 2, max(rows, 2))

    def log_prob(W):  # the mean and the precision
        return (
            (rows / 2 - 1) * np.log(W[:, 1])
            - np.square(y - W[:, :1]).sum(1) * W[:, 1] / 2
            - (not proper) * np.log(W[:, 1]) / 4
        )

    density = ba.LogDensity(log_prob, [10, 1], bounds=[None, (0, None)], batched=True)
    assert (searched(density, seed).improper is None) == proper


SEEN = np.array([1.9, -0.4, 0.8, 0.1, -1.2, 0.5])


def centred(effects):
    """The log of a scale that is exponential, and six effects about zero that are seen with an error of 1."""

    def log_prob(W):
        log_scale, x = W[:, :1], W[:, 1:]
        each = effects.logpdf(x * np.exp(-log_scale)) - log_scale - np.square(SEEN - x) / 2
        return each.sum(1) + W[:, 0] - np.exp(W[:, 0])

    return ba.LogDensity(log_prob, np.append(0, SEEN / 2), batched=True)


@pytest.mark.parametrize("effects", [stats.logistic(), stats.t(4)], ids=["logistic", "student"])
def test_a_funnel_of_effects_that_are_not_normal(effects):
    rng, levels = np.random.default_rng(0), np.array([0.05, 0.5, 0.95])
    scale = rng.exponential(size=(200_000, 1))
    likelihood = np.exp(-np.square(SEEN - scale * effects.rvs((200_000, 6), random_state=rng)).sum(1) / 2)
    exact = np.quantile(np.log(scale[:, 0]), levels, weights=likelihood, method="inverted_cdf")
    best = ba.compare(centred(effects), {"zero": np.zeros((1, 7))}, 1, quantities=["w0"]).best()
    assert best.quantiles(levels)[:, 0] == approx(exact, abs=0.05 * np.ptp(exact))


@pytest.mark.parametrize(("effects", "found"), [(stats.laplace(), True), (stats.norm(), False)])
def test_normal_effects_are_left_to_their_curvature(effects, found):
    assert (without_non_normal_funnels(centred(effects).metered(), np.random.default_rng(0)) is not None) == found
