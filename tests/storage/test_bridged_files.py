"""Models from NumPyro and PyMC keep their variables in ArviZ, in saved files and in checkpoints."""

import numpy as np
import pytest
import xarray as xr

import bayesapprox as ba
from bayesapprox.storage.fingerprint import fingerprint

Y, LAPLACE = np.array([0, 0, 1, 2, 2, 2]), ba.Laplace(diagnose=False)


def in_numpyro(y=Y, concentration=1.0):
    numpyro = pytest.importorskip("numpyro")

    def model(y):
        shares = numpyro.sample("shares", numpyro.distributions.Dirichlet(np.full(3, concentration)))
        numpyro.deterministic("w", shares[0] / shares[1])
        numpyro.sample("colour", numpyro.distributions.Categorical(shares), obs=y)

    return ba.from_numpyro(model, (y,))


def pymc_model(y=Y, concentration=1.0):
    pm = pytest.importorskip("pymc")
    with pm.Model(coords={"kind": ["red", "green", "blue"]}) as model:
        shares = pm.Dirichlet("shares", np.full(3, concentration), dims="kind")
        pm.Deterministic("w", shares[0] / shares[1])
        pm.Categorical("colour", shares, observed=y)
    return model


def in_pymc(**changes):
    return ba.from_pymc(pymc_model(**changes))


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("build", [in_numpyro, in_pymc])
def test_a_bridged_fit(build, tmp_path):
    posterior, path = build(), tmp_path / "fit.nc"
    digest = fingerprint(posterior)
    fit = LAPLACE.fit(posterior.at(2, tempering="posterior"))
    data = fit.to_arviz(40)
    shares = data.posterior["shares"]
    assert set(data.posterior.data_vars) == {"shares", "w"} and shares.shape == (4, 10, 3)
    assert np.allclose(data.posterior["w"], shares[..., 0] / shares[..., 1])
    assert data.observed_data["colour"].values.tolist() == Y.tolist()

    fit.save(path)
    if build is in_pymc:
        assert xr.load_datatree(path)["posterior"]["kind"].values.tolist() == ["red", "green", "blue"]
    loaded = ba.load(path, model=pymc_model() if build is in_pymc else posterior)
    assert np.array_equal(loaded.sample(5), fit.sample(5)) and repr(loaded) == repr(fit)
    with pytest.raises(ValueError, match=r"model, and code is never saved.*model="):
        ba.load(path)
    with pytest.raises(ValueError, match="log density that was saved"):
        ba.load(path, model=(other := build(y=Y[::-1] // 2)))
    assert fingerprint(posterior) == digest
    assert len({digest, fingerprint(other), fingerprint(build(concentration=1 + 1e-12))}) == 3
