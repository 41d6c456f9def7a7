"""Work that is sent to another process computes the same numbers there, or is refused."""

import os

import numpy as np
import pytest

from bayesapprox.core.parcels import Parcel


def called(function):
    return np.array([function()])


def test_jax_arrays_keep_their_digits_where_float64_is_off():
    jax = pytest.importorskip("jax")
    with jax.enable_x64(True):
        date = jax.numpy.asarray(2460000.1)
        switched_on = Parcel.of(lambda: float(jax.numpy.asarray(0.1) + date), called)
    with Parcel.of(lambda: float(date), called).opened() as function:
        assert function() == 2460000.1
    with switched_on.opened() as function:
        assert function() == 2460000.1 + 0.1
    assert not jax.config.jax_enable_x64


def test_a_worker_that_computes_another_number_is_refused(monkeypatch):
    monkeypatch.setenv("SCALE", "2")
    parcel = Parcel.of(lambda: float(os.environ["SCALE"]), called)
    monkeypatch.setenv("SCALE", "2.00001")
    with pytest.raises(ValueError, match=r"2\.00001 in place of 2\."), parcel.opened():
        pass


def test_a_random_function_cannot_be_held_to_one_value():
    with Parcel.of(np.random.default_rng(0).normal, called).opened() as function:
        assert function() != function()
