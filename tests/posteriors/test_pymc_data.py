"""PyMC and Bambi models on other data."""

import pickle

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import bayesapprox as ba

pm = pytest.importorskip("pymc")
pytestmark = pytest.mark.usefixtures("uncompiled")


def test_only_new_shapes_of_the_weights_are_compiled(monkeypatch):
    with pm.Model(coords={"site": ["a", "b"], "row": range(3)}) as model:
        z = pm.Normal("z", pm.Data("guess", [0.0, 1.0], dims="site"), dims="site")
        site = pm.Data("code", [0, 1, 1], dims="row")
        pm.Poisson("count", pm.math.exp(z[site]), observed=pm.Data("y", [1, 2, 3], dims="row"), dims="row")
    first = ba.from_pymc(model)
    wider = first.with_data(guess=[3.0, 4.0, 5.0])
    assert wider.names == ("z[0]", "z[1]", "z[2]") and wider.init == approx([3, 4, 5])

    monkeypatch.setattr(pm, "compile", None)
    code, y = np.array([1, 0, 0, 1, 0]), np.array([5, 0, 2, 7, 1])
    for guess in [2.0, 2.0], [1.0, 0.0, -1.0]:
        other = first.with_data(guess=guess, code=code, y=y)
        z = np.array(guess) / 2 + 0.1
        known = stats.norm.logpdf(z, guess).sum() + stats.poisson.logpmf(y, np.exp(z[code])).sum()
        assert other.unconstrained().log_density(z) == approx(known)
        assert ba.Approximation.from_point(other, z).predict().mean == approx(np.exp(z[code]))
    assert first.names == ("z[a]", "z[b]") and first.y.tolist() == [1, 2, 3]
    for named, message in [
        ({"y": y}, "'code' has 3 entries"),
        ({"y": [1.5, 2, 3]}, "whole numbers"),
        ({"guess": [np.nan, 1]}, "missing"),
        ({"code": [0, 1, 2]}, "past the end"),
    ]:
        with pytest.raises(ValueError, match=message):
            first.with_data(**named)


def test_rows_of_unequal_length_are_refused():
    with pm.Model() as model:
        pm.Normal("seen", pm.Normal("b") * pm.Data("x", np.ones(3)), observed=pm.Data("y", np.ones(3)))
    with pytest.raises(ValueError, match="another length"):
        ba.from_pymc(model).with_data(x=np.ones(4))


def table(seed, groups):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"y": rng.normal(0, 1 + seed, 12), "x": rng.normal(seed, 1, 12), "g": np.resize(groups, 12)})


def test_bambi_scales_its_default_priors_again_and_keeps_the_users():
    bambi = pytest.importorskip("bambi")

    def posterior(rows):
        model = bambi.Model("y ~ x + (1|g)", rows, priors={"x": bambi.Prior("Laplace", mu=0, b=2)}, categorical="g")
        model.set_alias({"x": "slope"})
        return ba.from_pymc(model)

    sent = pickle.loads(cloudpickle.dumps(posterior(table(0, [1, 2]))))
    other = sent.with_data(data=table(4, [7, 8, 9]))
    fresh = posterior(table(4, [7, 8, 9]))
    assert other.names == fresh.names and other.log_density(fresh.init + 0.3) == approx(
        fresh.log_density(fresh.init + 0.3)
    )


def test_bambis_sparse_products_predict_the_training_rows(monkeypatch):
    bambi = pytest.importorskip("bambi")
    monkeypatch.setattr(bambi.config, "SPARSE_DOT", True)
    posterior = ba.from_pymc(bambi.Model("y ~ 0 + (1|g)", table(0, list("abc"))))
    w = posterior.init + np.linspace(0.1, 0.5, len(posterior.init))
    fit = ba.Approximation.from_point(posterior, w)
    assert fit.predict().mean == approx(np.resize(fit.draws(1)["1|g"][0], 12))
    with pytest.raises(ValueError, match="SPARSE_DOT"):
        fit.predict({"g": ["a"]})
