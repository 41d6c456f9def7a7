"""The one L-BFGS, and the search for a width, against answers that are known."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from bayesapprox.numerics import derivatives
from bayesapprox.numerics.lbfgs import Limits, _Memory, ascend, ascend_together


@settings(max_examples=10)
@given(st.integers(1, 45))
def test_the_compact_form_is_the_bfgs_update_over_the_pairs_that_it_remembers(count):
    rng = np.random.default_rng(count)
    steps = rng.normal(size=(count, 30))
    falls = steps * rng.uniform(0.5, 2, steps.shape)
    memory = _Memory(np.ones((1, 30)), Limits())
    for s, y in zip(steps, falls, strict=True):
        memory.add(s[None], y[None], np.array([True]))
    inverse = np.eye(30) * (steps[-1] @ falls[-1]) / (falls[-1] @ falls[-1])
    for s, y in zip(steps[-20:], falls[-20:], strict=True):
        projection = np.eye(30) - np.outer(s, y) / (s @ y)
        inverse = projection @ inverse @ projection.T + np.outer(s, s) / (s @ y)
    gradient = rng.normal(size=30)
    assert memory.solve(gradient[None])[0] == approx(inverse @ gradient)


def test_climbs_in_step_keep_to_their_own_basins_and_leave_an_impossible_start():
    def double_well(X, floors):
        values = np.where(X[:, 0] < 50, -np.square(X**2 - 100).sum(1) / 400, -np.inf)
        return values, -X * (X**2 - 100) / 100

    starts = np.array([[-3.0, 20], [2, -1], [60, 0], [30, 30]])
    ends, tops = ascend_together(double_well, starts, 100, lambda *_: False, Limits(gain=1e-12))
    assert ends == approx(np.array([[-10, 10], [10, -10], [60, 0], [10, 10]]), abs=1e-4)
    assert tops == approx([0, 0, -np.inf, 0], abs=1e-9)


def test_a_ridge_a_million_times_as_long_as_it_is_wide_is_followed_to_its_top():
    axes = np.array([[1, 1], [1, -1]]) * np.array([[1e3], [1e-3]])

    def ridge(x):
        z = axes @ (x - [500, -500])
        return -z @ z / 2, -z @ axes

    assert ascend(ridge, np.array([1.0, 2]), 100, 1e-9).x == approx([500, -500], abs=0.1)


@given(st.floats(-25, 25), st.sampled_from([1, 2, 6]))
def test_reach_is_right_within_its_factor_and_infinite_where_nothing_falls(log_width, power):
    def falling_on_the_right(W):
        return -((W[:, 0].clip(0) / np.exp(log_width)) ** power) / 2

    forwards, backwards = derivatives.reach(falling_on_the_right, np.zeros(1), np.ones((1, 1)))[:, 0]
    assert abs(np.log2(forwards) - log_width / np.log(2)) <= 0.5 + 1e-9 and backwards == np.inf
