import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import TEMPERINGS, line, logistic_on_grid, one_weight
from pytest import approx
from scipy import stats
from scipy.special import entr, logsumexp, softmax

import bayesapprox as ba
from bayesapprox import lectures

VALUES = st.lists(st.floats(-1e3, 1e3), min_size=1, max_size=6)
BETAS = st.floats(allow_nan=False)
DISTRIBUTIONS = st.lists(st.floats(-5, 5), min_size=4, max_size=4).map(softmax)


@pytest.mark.parametrize(
    ("beta", "expected"),
    [(0, 7 / 3), (np.inf, 1), (-np.inf, 4), (1, 1.7496000719), (-1, 3.0712337309), (1000, 1.0010986123)],
)
def test_logmean_values(beta, expected):
    assert lectures.logmean([1, 2, 4], beta) == approx(expected, abs=1e-10)
    assert lectures.logmean([[1, 2, 4], [14, 12, 11]], beta) == approx([expected, expected + 10], abs=1e-10)


@pytest.mark.parametrize("beta", [1e-8, -1e-8, 1e-13, 1e-300, 5e-324])
def test_logmean_keeps_its_digits_near_zero(beta):
    assert lectures.logmean([1, 2, 4], beta) == approx(7 / 3 - beta * np.var([1, 2, 4]) / 2, abs=2e-15)


@given(VALUES, BETAS, BETAS)
def test_logmean_falls_with_beta_from_the_maximum_to_the_minimum(values, a, b):
    warm, cold = (lectures.logmean(values, beta) for beta in sorted([a, b]))
    assert min(values) - 1e-9 <= cold <= warm + 1e-9 <= max(values) + 2e-9


def test_the_disease_test():
    chances, positive = lectures.bayes_rule([0.01, 0.99], [0.95, 0.05])
    assert (positive, chances[0]) == approx((0.059, 19 / 118), abs=1e-15)
    assert lectures.bayes_rule([0.01, 0.99], [[0.95, 0.05], [0.05, 0.95]])[1] == approx([0.059, 0.941])


@given(DISTRIBUTIONS, DISTRIBUTIONS)
def test_log_loss_is_entropy_plus_relative_entropy(p, q):
    assert (lectures.entropy(p), lectures.relative_entropy(p, q)) == approx((stats.entropy(p), stats.entropy(p, q)))
    assert lectures.log_loss(p, q) == approx(stats.entropy(p) + stats.entropy(p, q))


def test_zero_probabilities():
    assert lectures.relative_entropy([1, 0], [0.5, 0.5]) == approx(np.log(2))
    assert lectures.relative_entropy([0.5, 0.5], [1, 0]) == lectures.log_loss([0.5, 0.5], [1, 0]) == np.inf
    assert lectures.log_loss([1, 0], [1, 0]) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lectures.logmean([], 1), "empty"),
        (lambda: lectures.logmean([1], np.nan), "beta"),
        (lambda: lectures.entropy([3, 1]), "Divide counts"),
        (lambda: lectures.log_loss([1], [0.5, 0.5]), "one entry an outcome"),
        (lambda: lectures.bayes_rule([1, 0], [0, 1]), "probability 0"),
        (lambda: lectures.bayes_rule([0.5, 0.5], [-1, -2]), "pass its exp"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_output_thermodynamics_of_two_levels():
    posterior, w = one_weight(), 0.8
    for row in lectures.output_thermodynamics(posterior, [w], [0.1, 1, 5]).itertuples():
        E = np.c_[np.zeros(4), -w * posterior.X]
        G = softmax(-row.beta * E, axis=1)
        U = (G * E).sum(1)
        assert (row.energy, row.entropy) == approx((U.sum(), entr(G).sum()), rel=1e-6)
        assert row.free_energy == approx(-logsumexp(-row.beta * E, axis=1).sum() / row.beta)
        assert row.heat_capacity == approx(row.beta**2 * ((G * E**2).sum(1) - U**2).sum(), rel=1e-5)
        assert row.loss == approx(posterior.at(row.beta).loss([w]) - w * w / 2)


def test_the_loss_is_temperature_times_entropy_only_at_the_likeliest_beta():
    w = np.array([7 / 6, 0.5])
    best = 3 / np.square(line().y - line().X @ w).sum()
    table = lectures.output_thermodynamics(line(), w, [1, best])
    assert table.energy.tolist() == approx([1.5, 1.5 / best])
    assert table.heat_capacity.tolist() == approx([1.5, 1.5])
    assert (table.loss - table.entropy / table.beta).tolist() == approx([1.5 / best - 1.5, 0], abs=1e-6)


@pytest.mark.parametrize("tempering", TEMPERINGS)
def test_weight_thermodynamics_against_a_grid(tempering):
    posterior, W = one_weight(tempering=tempering), np.linspace(-12, 12, 4801)[:, None]

    def exact(beta):
        logs = logistic_on_grid(posterior.X, posterior.y, 1, W, beta, tempering)
        return np.array([logsumexp(logs), entr(softmax(logs)).sum()]) + np.log(0.005)

    (log_z, entropy), slopes = exact(2), (exact(2.001) - exact(1.999)) / 0.002
    row = lectures.weight_thermodynamics(posterior, 2).iloc[0]
    truth = {"free_energy": -log_z / 2, "entropy": entropy, "energy": -slopes[0], "heat_capacity": -2 * slopes[1]}
    for name, value in truth.items():
        assert abs(row[name] - value) < 4 * row[f"{name}_se"] < 0.2


def test_a_gaussian_has_half_a_unit_of_heat_capacity_for_each_weight():
    table = lectures.weight_thermodynamics(line(tempering="posterior"), [0.5, 4])
    assert (-table.beta * table.free_energy).tolist() == approx([-0.5514086534, -14.7297047937])
    assert table.heat_capacity.tolist() == approx([1, 1], abs=0.02)


def test_the_free_energy_needs_no_proper_prior():
    posterior = ba.Posterior(ba.Logistic(), [-1, 1, 2, 0.5], [0, 1, 1, 0])
    logs = logistic_on_grid(posterior.X, posterior.y, 0, np.linspace(-20, 60, 8001)[:, None])
    row = lectures.weight_thermodynamics(posterior, 1, min_ess=500).iloc[0]
    assert row.free_energy == approx(-logsumexp(logs) - np.log(0.01), abs=0.02)


def test_the_logistic_mle():
    assert ba.MLE().fit(one_weight()).mean == approx([1.7543786310], abs=1e-8)


def test_the_lectures_take_a_table_with_frequencies_as_its_expansion():
    table = pd.DataFrame({"x": [0.0, 1, 2, 3], "y": [100.0, 420, 610, 1150], "n": [1, 3, 2, 1]})
    short = ba.from_table(table, "y", frequency="n", noise=90).posterior
    long = ba.from_table(table.loc[table.index.repeat(table.n)], "y", features=["x"], noise=90).posterior
    ours, theirs = (ba.lectures.output_thermodynamics(each, [0, 1], [1, 2]) for each in (short, long))
    pd.testing.assert_frame_equal(ours, theirs)
    assert ba.lectures.train_energy(short).weights == approx(ba.lectures.train_energy(long).weights, abs=1e-5)


def test_the_free_energy_of_a_table_is_the_same_by_sampling(monkeypatch):
    """The evidence is in the table's units and Z_W is not, which only the sampled route could confuse."""
    posterior = ba.from_table(pd.DataFrame({"x": [0, 1, 2, 3], "y": [100, 420, 610, 1150]}), "y", noise=90).posterior
    exact = ba.lectures.weight_thermodynamics(posterior, 1).iloc[0]
    monkeypatch.setattr("bayesapprox.lectures.thermodynamics.ClosedForm", _Refusing)
    sampled = ba.lectures.weight_thermodynamics(posterior, 1, min_ess=200).iloc[0]
    assert sampled.free_energy == approx(exact.free_energy, abs=4 * sampled.free_energy_se + 1e-3)
    assert (exact.method, sampled.method) == ("closed-form", "emcee")


class _Refusing:
    def fit(self, posterior):
        raise ba.NotApplicable
