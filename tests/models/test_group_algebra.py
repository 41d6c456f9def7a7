"""The sparse factor against dense algebra, and the architecture and its prior against brute force."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import bayesapprox as ba
from bayesapprox.models.group_prior import Correlations
from bayesapprox.numerics.sparse import Pattern, scatter


def differences(f, w, step=1e-6):
    return np.array([(f(w + move) - f(w - move)) / (2 * step) for move in step * np.eye(len(w))])


@given(st.lists(st.integers(1, 150), min_size=1, max_size=3), st.booleans(), st.integers(1, 400), st.integers(0, 99))
def test_the_sparse_factor_agrees_with_dense_algebra(sizes, nested, rows, seed):
    rng, sizes = np.random.default_rng(seed), sorted(sizes, reverse=True)
    levels = [rng.integers(size, size=rows) for size in sizes]
    levels = [levels[0] * size // sizes[0] for size in sizes] if nested else levels
    places, q = np.array(levels) + np.cumsum([0, *sizes[:-1]])[:, None], sum(sizes)
    first, second = np.triu_indices(len(sizes))
    pattern = Pattern(np.arange(q) if seed % 3 else rng.permutation(q), places[first], places[second])
    slots, values = pattern.slots(places[first], places[second]), rng.normal(size=(2, len(sizes), rows))
    entries = scatter((values[:, first] * values[:, second]).reshape(2, -1), slots.ravel(), len(pattern))
    entries[:, pattern.diagonal] += 1
    factor, v = pattern.factor(entries), rng.normal(size=(2, q))

    M = np.zeros((2, rows, q))
    M[:, np.arange(rows), places] = values
    inverse = np.linalg.inv(A := M.swapaxes(1, 2) @ M + np.eye(q))
    assert np.allclose(factor.solve(v), (inverse @ v[..., None])[..., 0])
    assert np.allclose(factor.multiply(v), (A @ v[..., None])[..., 0])
    assert np.allclose(factor.log_volume(), np.linalg.slogdet(2 * np.pi * inverse)[1] / 2)
    assert np.allclose(factor.selected_inverse()[:, slots], inverse[:, places[first], places[second]])
    assert np.allclose(factor.sd() ** 2, np.diagonal(inverse, 0, 1, 2))


def test_nested_groups_leave_nothing_dense_and_crossed_ones_only_the_smaller():
    pupils = np.arange(20_000)
    assert not len(Pattern(np.arange(22_000), pupils, 20_000 + pupils // 10).dense)
    items = np.random.default_rng(0).integers(100, size=(5, len(pupils)))
    assert len(Pattern(np.arange(20_100), np.tile(pupils, 5), 20_000 + items.ravel()).dense) <= 100


def test_a_matrix_that_is_not_positive_definite_spoils_only_its_own_factor():
    pattern = Pattern(np.arange(2), np.array([0]), np.array([1]))
    volumes = pattern.factor(np.array([[1.0, 2.0, 1.0], [1.0, 0.0, 1.0]])).log_volume()
    assert np.isnan(volumes[0]) and volumes[1] == approx(np.log(2 * np.pi))


@given(st.integers(2, 5), st.integers(0, 99))
def test_correlations_map_both_ways_with_the_right_jacobian(size, seed):
    transform = Correlations(size)
    u = np.random.default_rng(seed).normal(0, 0.7, size * (size - 1) // 2)
    assert transform.contains(w := transform.constrain(u)) and transform.unconstrain(w) == approx(u)
    assert transform.log_jacobian(u) == approx(np.linalg.slogdet(differences(transform.constrain, u))[1], abs=1e-6)


def test_the_volume_of_correlation_matrices_is_the_share_of_the_cube_that_is_positive_definite():
    w = np.random.default_rng(0).uniform(-1, 1, (40_000, 3))
    definite = 1 + 2 * w.prod(1) - np.square(w).sum(1) > 0
    assert np.mean(Correlations(3).contains(w) != definite) < 1e-4
    assert np.exp(Correlations(3).log_volume()) == approx(np.pi**2 / 2)
    assert 8 * definite.mean() == approx(np.pi**2 / 2, rel=0.02)


def inputs(rng, rows=40):
    numbers = {"one": 1.0, "x": rng.normal(size=rows), "t": rng.normal(size=rows)}
    return pd.DataFrame(numbers | {"a": rng.integers(4, size=rows) * 10, "b": rng.integers(3, size=rows)})


TERMS = [ba.Group("a", ["x", ba.Column("t")]), ba.Group("b", ["x"], correlated=False)]


@pytest.mark.parametrize("family", [ba.Poisson, ba.Softmax])
def test_the_density_and_its_derivatives(family):
    rng = np.random.default_rng(1)
    X, y = inputs(rng), rng.integers(3, size=40)
    posterior = ba.Posterior(family(ba.Grouped(TERMS, group_sd=2)), X, y, ba.Ridge(0.5), beta=0.7)
    free = posterior.unconstrained()
    u = rng.normal(0, 0.4, len(free.names))
    assert free.gradient(u) == approx(differences(free.log_density, u), abs=1e-5)
    w, groups, features = free.to_declared(u), posterior.model.architecture, posterior.rows.X
    expected = differences(lambda w: groups(w[None], features)[0], w).transpose(1, 2, 0)
    assert np.allclose(groups.jacobian(w, features), expected, atol=1e-6)


def test_the_variables_rebuild_the_outputs():
    rng = np.random.default_rng(2)
    X = inputs(rng)
    posterior = ba.Posterior(ba.LeastSquares(ba.Grouped(TERMS)), X, rng.normal(size=40), ba.Ridge(1))
    w = posterior.unconstrained().to_declared(rng.normal(size=len(posterior.names)))
    fit = ba.Approximation.from_point(posterior, w)
    v = {name: values[0] for name, values in fit.draws(1).items()}
    a, b = X.a // 10, X.b
    expected = v["one"] + v["intercept|a"][a] + v["intercept|b"][b] + v["t|a"][a] * X.t
    assert fit.predict(X).mean == approx((expected + (v["x"] + v["x|a"][a] + v["x|b"][b]) * X.x).to_numpy())
    assert "t" not in v and "cor(x,t|a)" in v and "cor(intercept,x|b)" not in v
    assert posterior.space.coords["a"] == ("0", "10", "20", "30")


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: ba.Grouped("one"), "'one' has only one level"),
        (lambda: ba.Grouped("x"), "'x' must hold whole numbers"),
        (lambda: ba.Grouped("c"), "is not in X"),
        (lambda: ba.Grouped(["a", ba.Group("a", "x")]), r"both hold 'intercept\|a'"),
        (lambda: ba.Grouped(ba.Group("a", labels=["p", "q"])), "must hold 0 to 1"),
        (lambda: ba.Grouped(ba.Group("a", intercept=False)), "neither an intercept nor slopes"),
        (lambda: ba.Grouped("a", ba.Curve(lambda w, X: w[0] + 0 * X[:, 0], [0])), "must be linear in its weights"),
        (lambda: ba.Grouped("a", group_sd=0), "group_sd must be"),
        (lambda: ba.Grouped([]), "groups must be"),
    ],
)
def test_bad_groups_are_refused_by_name(build, message):
    with pytest.raises(ValueError, match=message):
        ba.Posterior(ba.LeastSquares(build()), inputs(np.random.default_rng(0)), np.arange(40))
