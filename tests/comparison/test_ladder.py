"""The choice of a reference as a table, and what each rung promises."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import logistic_data
from pytest import approx
from scipy import special, stats

import bayesapprox as ba
from bayesapprox.comparison.ladder import PROBES, Situation, Step, next_step
from bayesapprox.core import policy

SMOOTH = Situation(5, has_gradient=True)
FOR_AN_OK = replace(SMOOTH, for_an_ok=True)


def route(now, passing):
    """The steps that are taken if only the rungs named in `passing` pass, and no probe finds anything new."""
    steps = []
    while step := next_step(now):
        steps.append(step.name.lower())
        assert len(steps) < 12
        if step in PROBES or step is Step.EXTEND:
            now = replace(now, done=now.done | {step})
            if step is Step.TEMPER:
                standing = None if now.standing is Step.ENSEMBLES else now.standing
                now = replace(now, failed=now.failed - {Step.ENSEMBLES}, standing=standing)
        elif step.name.lower() in passing:
            now = replace(now, standing=step)
        else:
            now = replace(now, failed=now.failed | {step})
    return " ".join(steps)


@pytest.mark.parametrize(
    ("situation", "passing", "expected"),
    [
        (Situation(1, for_quantiles=True), "lattice", "explore lattice"),
        (Situation(2), "lattice", "explore lattice"),
        (Situation(2, for_quantiles=True), "lattice", "explore importance lattice"),
        (Situation(3, in_pieces=True), "importance", "explore lattice importance"),
        (SMOOTH, "importance", "explore importance"),
        (FOR_AN_OK, "importance", "explore search importance extend"),
        (replace(FOR_AN_OK, log_concave=True), "importance", "explore importance extend"),
        (replace(FOR_AN_OK, rugged=True), "importance", "explore search temper importance extend"),
        (SMOOTH, "nuts", "explore importance latent nuts"),
        (SMOOTH, "ensembles", "explore importance latent nuts search temper ensembles"),
        (replace(SMOOTH, batched=True), "nuts", "explore importance latent ensembles search nuts"),
        (replace(SMOOTH, in_pieces=True), "", "explore importance ensembles search temper ensembles"),
        (replace(SMOOTH, in_doubt=True, improper=True), "", "explore ensembles"),
        (Situation(30, for_an_ok=True), "ensembles", "explore search importance temper ensembles extend"),
        (replace(FOR_AN_OK, weights=300), "latent", "latent"),
        (replace(SMOOTH, in_doubt=True), "latent nuts", "explore nuts"),
        (replace(SMOOTH, weights=300), "nuts", "latent explore importance nuts"),
        (replace(SMOOTH, weights=42, in_pieces=True, spread=True), "ensembles", "explore importance nuts search"),
        (replace(SMOOTH, weights=42, in_pieces=True, several_modes=True), "ensembles", "explore importance ensembles"),
        (replace(SMOOTH, weights=5000), "nuts", "latent explore nuts"),
        (replace(FOR_AN_OK, weights=50, countless_modes=True, unsearchable=True, has_mode=False), "", "explore nuts"),
    ],
)
def test_the_table_of_routes(situation, passing, expected):
    assert route(situation, passing) == expected


@settings(max_examples=200, derandomize=True)
@given(
    st.builds(
        Situation,
        st.sampled_from([1, 2, 3, 7, 40, 300, 3000]),
        **dict.fromkeys(["has_gradient", "batched", "in_pieces", "spread", "rugged", "in_doubt"], st.booleans()),
    ),
    st.sampled_from(["lattice", "importance", "nuts", "ensembles", ""]),
)
def test_every_route_to_an_ok_ends_and_has_the_thorough_search(situation, passing):
    steps = route(replace(situation, for_an_ok=True), passing).split()
    assert "search" in steps
    assert not (situation.in_doubt and {"lattice", "importance"} & set(steps))


def test_an_ok_for_a_nearly_gaussian_posterior_is_cheap():
    built_in = ba.Posterior(ba.Logistic(), *logistic_data(600, 5), ba.Ridge(1))
    opaque = ba.LogDensity(built_in.log_density, built_in.init, gradient=built_in.gradient, batched=True)
    result = ba.compare(opaque, "taylor", 1)
    cost = result.reference().diagnostics
    assert result.table[["verdict", "reference"]].iloc[0].tolist() == ["ok", "importance"]
    assert cost["evaluations"] < 12_000 and cost["ess"] >= policy.THOROUGH.ess and cost["seconds"] > 0


def test_tempering_precedes_an_ok_where_climbs_end_apart():
    def log_prob(W):
        return np.logaddexp(-np.square(W).sum(1) / 2, -40 - np.square(W - 8).sum(1) / 2)

    result = ba.compare(ba.LogDensity(log_prob, np.full(4, 0.1), batched=True), "laplace", 1)
    assert result.table.verdict[0] == "ok"
    assert "Tempered" in result.round().reference_note


def test_weights_that_stay_uneven_hand_over_to_chains():
    def log_prob(W):  # sixteen weights follow the square of the first, so no axis shows the shape
        return -(W[:, 0] ** 2 + np.square(W[:, 1:] - W[:, :1] ** 2 / 2).sum(1)) / 2

    result = ba.compare(ba.LogDensity(log_prob, np.full(17, 0.1), batched=True), "map", 1, max_evaluations=120_000)
    assert result.table.reference[0] == "sampling"


def log_gammas(*shapes):
    return ba.LogDensity(lambda W: (np.array(shapes) * W - np.exp(W)).sum(1), np.log(shapes) + 0.1, batched=True)


def test_each_quantity_has_its_own_verdict_and_error():
    shapes = np.array([5000, 1, 3000, 2])
    cell = ba.compare(log_gammas(*shapes), "laplace", 1, metric="intervals").round().cells[0]
    assert (cell.verdict, cell.verdicts) == ("off", ["ok", "off", "ok", "off"])
    levels = np.array([[0.05], [0.5], [0.95]])
    exact = stats.loggamma.ppf(levels, shapes)
    true = np.abs(np.log(shapes) + special.ndtri(levels) / np.sqrt(shapes) - exact).max(0) / np.ptp(exact, axis=0)
    errors, ses, _ = cell.measured.by_place
    assert (np.abs(errors - true) < 4 * ses).all()
    assert (np.abs(errors[::-1] - true) > 4 * ses[::-1]).all()


def test_a_reference_that_is_the_answer_is_as_precise_as_the_tolerance_or_says_so():
    density, levels = log_gammas(1, 1, 1, 1), np.array([0.05, 0.5, 0.95])
    exact = stats.loggamma.ppf(levels, 1)
    precise = ba.compare(density, "map", 1, quantities=["w0"], tolerance=0.004).best()
    assert not precise.warnings
    assert precise.quantiles(levels)[:, 0] == approx(exact, abs=0.004 * np.ptp(exact))
    starved = ba.compare(density, "map", 1, quantities=["w0"], tolerance=0.0005, max_evaluations=40_000).best()
    assert "The reference is rough" in starved.warnings[0]


@pytest.mark.parametrize("share", [1e-7, 1e-4, 1e-2])
def test_a_little_mass_far_away_does_not_excuse_a_point(share):
    def log_prob(W):
        return np.logaddexp(-(W[:, 0] ** 2) / 2, np.log(share * np.sqrt(2 * np.pi) / 1e6))

    row = ba.compare(ba.LogDensity(log_prob, [0.1], bounds=[(-10, 1e6)], batched=True), "map", 1).table.iloc[0]
    assert row.verdict == "off" and row.error > 0.45
