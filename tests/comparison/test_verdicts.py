"""The verdict as a function, and the evidence that reaches it at any size."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import gaussian
from pytest import approx
from scipy import special, stats

import bayesapprox as ba
from bayesapprox.comparison.metrics.base import Measurement
from bayesapprox.comparison.verdicts import verdict
from bayesapprox.core.doubts import Cause, Doubt
from bayesapprox.core.findings import standing
from bayesapprox.core.mode import Mode
from bayesapprox.inference.probes import tails
from bayesapprox.inference.probes.search import ModeSearch
from bayesapprox.numerics.curvature import Dense
from bayesapprox.numerics.diagnostics import pareto_smooth

#: For errors of 0.5, 1, 2 and 4 tolerances, each ± 0.1.
TABLE = [
    (None, False, "ok unsure off off"),
    (Cause.UNCHECKED, False, "unsure unsure off off"),
    (Cause.IMPROPER, False, "unsure unsure unsure off"),
    (Cause.UNDEFINED, False, "unsure unsure unsure off"),
    (Cause.MISSING_MASS, False, "unsure unsure unsure off"),
    (Cause.SAMPLER, False, "unsure unsure unsure off"),
    (Cause.UNMIXED, False, "unsure unsure unsure unsure"),
    (Cause.UNMIXED, True, "unsure unsure unsure off"),
    (Cause.LOST, True, "unsure unsure unsure unsure"),
]


def across_errors(doubts, contradicted=False, wider=False):
    measured = [Measurement(error, 0.1, np.empty(0)) for error in (0.5, 1, 2, 4)]
    return " ".join(verdict(each, 1, doubts, contradicted, wider) for each in measured)


@pytest.mark.parametrize(("cause", "contradicted", "expected"), TABLE)
def test_the_table_of_verdicts(cause, contradicted, expected):
    assert across_errors([Doubt(cause, "")] if cause else [], contradicted) == expected


@pytest.mark.parametrize(
    ("cause", "contradicted", "far_off"),
    [(Cause.MISSING_MASS, False, "unsure"), (Cause.MISSING_MASS, True, "off"), (Cause.SAMPLER, False, "off")],
)
def test_a_wider_fit_may_hold_the_mass_that_the_reference_lacks(cause, contradicted, far_off):
    assert across_errors([Doubt(cause, "")], contradicted, wider=True) == f"unsure unsure unsure {far_off}"


@pytest.mark.parametrize("cause", Cause)
def test_a_doubt_about_the_weights_alone_changes_nothing(cause):
    assert across_errors([Doubt(cause, "", weights_only=True)]) == across_errors([])


@given(st.floats(0, 5), st.floats(0, 1), st.lists(st.sampled_from(Cause)), st.sampled_from(Cause), st.booleans())
def test_one_more_doubt_can_only_make_it_unsure(error, se, causes, another, contradicted):
    measured, doubts = Measurement(error, se, np.empty(0)), [Doubt(cause, "") for cause in causes]
    before = verdict(measured, 1, doubts, contradicted)
    assert verdict(measured, 1, [*doubts, Doubt(another, "")], contradicted) in (before, "unsure")


def test_only_a_mode_far_above_it_lifts_a_doubt_about_a_place():
    doubts = [Doubt(Cause.IMPROPER, "a plateau", height=-30.0), Doubt(Cause.UNDEFINED, "no place")]
    low, high = (Mode(np.zeros(1), height, Dense(np.eye(1))) for height in (60.0, 80.0))
    assert standing(doubts, [low]) == doubts
    assert standing(doubts, [low, high]) == doubts[1:]


def beside_normals(log_prob, slope, d, start=0.2):
    """A density of the last of d weights."""
    return ba.LogDensity(
        lambda W: log_prob(W[:, -1]) - np.square(W[:, :-1]).sum(1) / 2,
        np.full(d, start),
        gradient=lambda W: np.c_[-W[:, :-1], slope(W[:, -1])],
        batched=True,
    )


def wells(d, left=0.0, right=9.0):
    def slope(w):
        return left - w + (right - left) * special.expit(((w - left) ** 2 - (w - right) ** 2) / 2)

    return beside_normals(lambda w: np.logaddexp(-((w - left) ** 2) / 2, -((w - right) ** 2) / 2), slope, d)


@pytest.mark.parametrize("d", [4, 130])
def test_a_second_mode_counts_at_any_size(d):
    result = ba.compare(wells(d), "laplace", 1, quantities=[f"w{d - 1}"])
    assert result.table.verdict[0] == "off"
    assert "another mode" in result.table.note[0]
    assert "Check it with compare" not in " ".join(result.fit("laplace").warnings)
    assert np.mean(result.reference().nodes[0][:, -1] > 4.5) == approx(0.5, abs=4 * 0.5 / 1000**0.5)


def test_modes_that_a_quantity_ignores_cast_doubt_on_the_weights_alone():
    """Among so many weights the reference is NUTS, whose chains stay in the modes where they began."""
    density = wells(520, -7.0, 7.0)
    result = ba.compare(density, "laplace", 1, quantities={"size": lambda v: np.abs(v["w519"])}, tolerance=0.2)
    assert result.table.verdict[0] == "ok"
    assert "in its weights" in result.reference().warnings[0]


@pytest.mark.parametrize("method", [ba.Laplace(), ba.Emcee(200), ba.NUTS(200, max_evaluations=60_000)], ids=str)
def test_every_method_that_looks_warns_of_the_same_plateau(method):
    density = beside_normals(lambda w: np.logaddexp(-(w**2) / 2, -30), lambda w: -w * special.expit(30 - w**2 / 2), 110)
    assert "does not fall off along w109" in method.fit(density).warnings[0]


@pytest.mark.parametrize("method", [ba.Emcee(200), ba.NUTS(100, max_evaluations=40_000)], ids=["emcee", "nuts"])
def test_both_samplers_warn_where_the_density_is_undefined_beside_its_mass(method):
    density = beside_normals(lambda w: np.where(w < 2, -(w**2) / 2, np.nan), lambda w: -w, 2)
    assert "undefined beside its mass" in " ".join(method.fit(density).warnings)


def test_a_rare_event_is_not_rounded():
    density = beside_normals(lambda w: 2 * w - np.exp(w), lambda w: 2 - np.exp(w), 5)
    edge = np.log(stats.gamma.ppf(0.004, 2))
    result = ba.compare(density, ["map", "laplace"], 1, quantities={"low": lambda v: v["w4"] < edge})
    assert result.table.verdict.tolist() == ["off", "off"]


def test_an_event_that_no_draw_meets_is_unsure():
    row = ba.compare(gaussian(np.eye(4)), "laplace", 1, quantities={"never": lambda v: v["w0"] > 9}).table.iloc[0]
    assert row.verdict == "unsure"
    assert "too near to 0 or 1" in row.note
    assert row.error_se == np.inf


@pytest.mark.parametrize("origin", [0, 6e4, -3e9])
def test_a_distance_does_not_depend_on_the_origin(origin):
    density = gaussian(np.eye(1))
    fits = {"aside": ba.Approximation.from_gaussian(density, [1.0], np.eye(1))}
    result = ba.compare(density, fits, 1, quantities={"time": lambda v: origin + 1e-3 * v["w0"]})
    assert result.table.error[0] == approx(1 / (2 * stats.norm.ppf(0.95)), abs=0.01)


def test_resampled_draws_count_once():
    rng, density = np.random.default_rng(0), gaussian(np.eye(3))
    copies = rng.normal(size=(200, 3))[rng.integers(200, size=6000)]
    assert ba.compare(density, "laplace", 1, reference=copies).reference().diagnostics["ess"] == approx(200, rel=0.1)


def test_a_shortcuts_own_checks_have_a_budget():
    rough = ba.LogDensity(
        lambda W: (4 * np.cos(3 * W) - W**2 / 8).sum(1),
        np.full(21, 0.1),
        gradient=lambda W: -12 * np.sin(3 * W) - W / 4,
        batched=True,
    ).metered()
    assert "another mode" in " ".join(ba.Laplace().fit(rough).warnings)
    assert rough.meter.spent < 14_000


@pytest.mark.parametrize("wrong", [60, 333, 449])
def test_a_gradient_is_checked_for_every_weight(wrong):
    with pytest.raises(ValueError, match=f"for w{wrong} near init"):
        ba.LogDensity(
            lambda W: -np.square(W - 2).sum(1) / 2,
            np.zeros(500),
            gradient=lambda W: (2 - W) * np.where(np.arange(500) == wrong, 1.1, 1),
            batched=True,
        )


@pytest.mark.parametrize("spread", [0.5, 1.5, 3])
def test_pareto_smoothing_is_that_of_arviz(spread):
    from arviz_stats.base import array_stats

    logs = spread * np.random.default_rng(0).normal(size=2000)
    (weights, k), (smoothed, theirs) = pareto_smooth(logs), array_stats.psislw(-logs)
    assert k == approx(theirs, abs=1e-6)
    assert weights == approx(special.softmax(smoothed), rel=1e-5)


@pytest.mark.parametrize("plateau", [True, False])
def test_a_plateau_in_an_oblique_direction_is_found_among_many_weights(plateau):
    way = np.random.default_rng(0).normal(size=120)
    way /= np.linalg.norm(way)

    def log_prob(W):  # it levels off 12 nats down, and slopes towards the peak all the way
        t = W @ way
        along = np.logaddexp(-(t**2) / 2, 3 / np.hypot(1, t) - 12) if plateau else -(t**2) / 2
        return along - np.square(W - np.outer(t, way)).sum(1) / 2

    def gradient(W):
        t = W @ way
        share = special.expit(t**2 / 2 + 3 / np.hypot(1, t) - 12) * plateau
        return np.outer(share * (t - 3 * t / np.hypot(1, t) ** 3), way) - W

    density = ba.LogDensity(log_prob, np.full(120, 0.1), gradient=gradient, batched=True).metered().unconstrained()
    search = ModeSearch(density, np.random.default_rng(0)).begin()
    found = tails.profiles(density, search.heaviest, thorough=True)
    assert any(abs(profile.slices[-1].w @ way) > 1000 for profile in found) == plateau
