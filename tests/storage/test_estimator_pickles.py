"""An estimator is pickled as plain data, and the names that old pickles need exist only while one is read."""

import copy
import gc
import inspect
import io
import pickle
import pickletools
import sys
import zipfile
from pathlib import Path

import joblib
import numpy as np
import pytest

import bayesapprox as ba
from bayesapprox.methods import laplace
from bayesapprox.sklearn import BayesianClassifier, BayesianRegressor

X = np.random.default_rng(0).normal(size=(40, 2))
OLD = zipfile.Path(Path(__file__).with_name("saved") / "version-1.zip", "estimator-1.pickle").read_bytes()


def has_stand_ins():
    return "bayesapprox.weights" in sys.modules


@pytest.mark.parametrize("protocol", [0, 2, 5])
@pytest.mark.parametrize("estimator", [BayesianRegressor(), BayesianClassifier(ba.Taylor(3, diagnose=False))], ids=repr)
def test_a_pickle_names_only_the_estimators_own_class(estimator, protocol):
    estimator.fit(X, 1 * (np.arange(40) % 3 > 0), sample_weight=np.linspace(0.5, 2, 40))
    pickled = pickle.dumps(estimator, protocol)
    texts = [argument for _, argument, _ in pickletools.genops(pickled) if isinstance(argument, str)]
    assert {text.split()[0] for text in texts if text.startswith("bayesapprox.")} == {"bayesapprox.sklearn"}
    for other in pickle.loads(pickled), copy.deepcopy(estimator):
        assert other.get_params() == estimator.get_params()
        assert np.array_equal(other.approximation_.cov, estimator.approximation_.cov)
        assert np.array_equal(other.predict(X), estimator.predict(X))


def test_joblib_keeps_an_estimator(tmp_path):
    estimator = BayesianRegressor().fit(X, X[:, 0] + np.arange(40) % 3)
    joblib.dump(estimator, tmp_path / "kept")
    assert np.array_equal(joblib.load(tmp_path / "kept", "r").predict_interval(X), estimator.predict_interval(X))


def test_old_names_exist_only_while_an_old_pickle_is_read():
    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            seen.append(has_stand_ins())
            return super().find_class(module, name)

    seen, before = [], set(vars(laplace))
    BayesianClassifier()
    assert not has_stand_ins()
    estimator = Watching(io.BytesIO(OLD)).load()
    assert not seen[0] and all(seen[1:])
    assert not has_stand_ins() and set(vars(laplace)) == before
    assert isinstance(estimator.approximation_, ba.Approximation)


def test_a_pickle_that_breaks_off_leaves_no_old_names():
    with pytest.raises(pickle.UnpicklingError):
        pickle.loads(OLD[:2] + OLD[11:-400] + b"\xff")
    gc.collect()
    assert not has_stand_ins()


def test_the_signature_shows_the_parameters():
    assert list(inspect.signature(BayesianRegressor).parameters)[:2] == ["method", "beta"]
