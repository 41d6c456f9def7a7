"""The check of the model: silent on data that it could have made, and specific on data that it could not."""

import numpy as np
import pytest
from scipy.special import expit

import bayesapprox as ba
from bayesapprox.comparison.model_check import check_model

LEARNED = ba.LeastSquares(noise="learn")
SOUND = {
    "normal": (LEARNED, lambda x, rng: x + rng.normal(size=len(x))),
    "rare counts": (ba.Poisson(), lambda x, rng: rng.poisson(np.exp(x - 2))),
    "two classes": (ba.Logistic(), lambda x, rng: rng.random(len(x)) < expit(3 * x)),
    "three classes": (ba.Softmax(), lambda x, rng: (np.outer(x, [0, 1, 2]) + rng.gumbel(size=(len(x), 3))).argmax(1)),
}
UNSOUND = [
    ("overdispersed", ba.Poisson(), lambda x, rng: 3 * rng.poisson(np.exp(1 + x / 2))),
    ("overdispersed", ba.LeastSquares(noise=0.5), lambda x, rng: x + rng.normal(size=len(x))),
    ("underdispersed", ba.Poisson(), lambda x, rng: rng.binomial(10, 0.8, len(x))),
    ("coverage", LEARNED, lambda x, rng: x + rng.standard_t(2, len(x))),
    ("calibration", LEARNED, lambda x, rng: 2 * x + x**2 / 2 + rng.normal(size=len(x))),
    ("calibration", ba.Logistic(), lambda x, rng: rng.random(len(x)) < expit(x + 2 * x**2 - 2)),
]


def checked(model, simulate, n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    return check_model(ba.Laplace().fit(ba.Posterior(model, np.c_[np.ones(n), x], simulate(x, rng), ba.Ridge(0.01))))


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_model_is_left_in_peace_and_lies_in_the_band(name):
    checks = [checked(*SOUND[name], n, seed) for n in (40, 400) for seed in range(3)]
    assert not any(check.misfits for check in checks)
    assert np.mean([np.mean((c.band[0] <= c.observed) & (c.observed <= c.band[1])) for c in checks]) > 0.9


@pytest.mark.parametrize("kind, model, simulate", UNSOUND)
def test_each_misfit_is_named(kind, model, simulate):
    assert [misfit.kind for misfit in checked(model, simulate, 600).misfits] == [kind]


def test_the_size_of_overdispersion_is_pearsons():
    (misfit,) = checked(ba.Poisson(), lambda x, rng: 13 * rng.poisson(2, len(x)), 2000).misfits
    assert float(misfit.sentence.split(" times")[0].split()[-1]) == pytest.approx(13, rel=0.1)


def test_many_weights_for_few_rows_raise_no_alarm():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 80))
    posterior = ba.Posterior(ba.LeastSquares(), X, X @ rng.normal(size=80) + rng.normal(size=100), ba.Ridge(1))
    assert not check_model(ba.ClosedForm().fit(posterior)).misfits
    assert check_model(ba.MLE().fit(posterior)).misfits  # the control: a point's own residuals are too small
