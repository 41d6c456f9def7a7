"""`with_data` gives what building the posterior afresh would, and leaves the first as it was."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import bayesapprox as ba

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(12, 2)), columns=["a", "b"])
Y = RNG.normal(size=12)
W = RNG.normal(size=(3, 2))


def line(X, y, **options):
    return ba.Posterior(ba.LeastSquares(noise=1.0), X, y, ba.Ridge([1.0, 50.0]), beta=0.5, **options)


def test_what_is_not_named_stays():
    counts = np.arange(12) % 3
    first = line(X, Y, frequency=counts, tempering="likelihood")
    before = first.log_density(W)
    for named in {"y": -Y}, {"X": 2 * X}, {"frequency": counts[::-1]}, {"frequency": None}:
        fresh = line(**{"X": X, "y": Y, "frequency": counts} | named, tempering="likelihood")
        assert first.with_data(**named).log_density(W) == approx(fresh.log_density(W))
    assert np.array_equal(first.log_density(W), before)


def test_columns_are_matched_by_name_and_rows_must_agree():
    first = line(X, Y)
    assert first.with_data(X=X[["b", "a"]][:5], y=Y[:5]).log_density(W) == approx(line(X[:5], Y[:5]).log_density(W))
    for named, message in [({"y": Y[:5]}, "y has 5 rows, but X has 12"), ({"Y": Y}, "'Y', which is not among")]:
        with pytest.raises(ValueError, match=message):
            first.with_data(**named)


def test_what_a_model_learned_from_its_data_is_learned_again():
    first = ba.Posterior(ba.Softmax(), X, np.arange(12) % 3, ba.Ridge(1.0))
    assert len(first.with_data(y=np.arange(12) % 4).names) == 6 and len(first.names) == 4


def log_prob(w, y, count, scale):
    return -((y[:count] - w[0]) ** 2).sum() / 2 / scale**2


@pytest.mark.parametrize("gradient", [None, lambda w, y, count, scale: [(y[:count] - w[0]).sum() / scale**2], "jax"])
def test_a_log_density_takes_all_its_arguments_or_some_by_name(gradient):
    first = ba.LogDensity(log_prob, [0.0], (Y, 12, 1.0), gradient).at(2)
    for named, (y, count, scale) in [
        ({"args": (Y[:5], 4, 3.0)}, (Y, 4, 3)),
        ({"y": Y + 1}, (Y + 1, 12, 1)),
        ({}, (Y, 12, 1)),
    ]:
        assert first.with_data(**named).gradient([0.0]) == approx(2 * y[:count].sum() / scale**2, rel=1e-5)
    with pytest.raises(ValueError, match="'yy'"):
        first.with_data(yy=Y)


def test_jax_compiles_nothing_for_data_of_the_same_shape(compilations):
    first = ba.LogDensity(log_prob, [0.0], (Y, 12, 1.0), "jax")
    assert compilations
    compilations.clear()
    assert first.with_data(y=Y + 1, scale=2.0).gradient([0.0]) == approx((Y + 1).sum() / 4)
    assert not compilations


def test_data_that_jax_cannot_trace_are_not_kept_from_the_first():
    first = ba.LogDensity(lambda w, y: -((np.median(y) - w[0]) ** 2) / 2, [0.0], (Y,), "jax")
    assert first.with_data(y=Y + 3).gradient([0.0]) == approx(np.median(Y) + 3)


def test_a_stan_program_follows_its_data_in_its_bounds_and_shapes(tmp_path):
    pytest.importorskip("stanli")
    (tmp_path / "top.stan").write_text("""data { int n; vector[n] y; real power; }
        parameters { real<lower=max(y)> top; vector[n] z; }
        model { z ~ normal(y, 1); target += power * normal_lpdf(top | 50, 1); top ~ normal(0, 1); }""")
    first = ba.from_stan(tmp_path / "top.stan", {"n": 2, "y": [1, 2]}, power="power", beta=0.25, init={"top": 3})
    other = first.with_data(n=3, y=[4, 5, 6])
    assert other.bounds.low[0] == 6 and ba.MAP().fit(other).mean == approx([10, 4, 5, 6], abs=1e-4)
    assert first.with_data(y=[0, 1]).init[0] == approx(3) and ba.MAP().fit(first).mean == approx([10, 1, 2], abs=1e-4)
    with pytest.raises(ValueError, match="'m', which is not among"):
        first.with_data(m=3)
