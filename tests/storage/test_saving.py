import dataclasses
import inspect
import json
import re
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayesapprox as ba
from bayesapprox.storage import netcdf, schema

RNG = np.random.default_rng(0)
X = pd.DataFrame({"one": 1.0, "x/y": RNG.normal(size=30), "bar": RNG.uniform(0.5, 2, 30)})
x = X["x/y"]
REAL, COUNTS = x.to_numpy() + RNG.normal(size=30), RNG.poisson(3, 30)
TWO, THREE = np.arange(30) % 2, np.arange(30) % 3
RIDGE, LAPLACE, EXACT = ba.Ridge(1.0), ba.Laplace(diagnose=False), ba.ClosedForm()
FROZEN = Path(__file__).with_name("saved")

CASES = {
    "error bars": (ba.LeastSquares(noise=ba.Column("bar")), X, REAL, ba.Ridge([1, 2], center=[0, 1]), EXACT),
    "normal-gamma": (
        ba.LeastSquares(noise="learn", noise_prior=ba.GammaPrecision(2, 2)),
        X,
        REAL,
        ba.Ridge(1, relative=True),
        EXACT,
    ),
    "bounded noise": (ba.StudentT(noise="learn", df=3, noise_prior=stats.halfnorm(scale=2)), X, REAL, RIDGE, LAPLACE),
    "polynomial": (ba.Huber(ba.Polynomial(2), delta=1), x, REAL, None, ba.MAP()),
    "spline": (ba.LeastSquares(ba.Spline(3)), x.to_numpy(), REAL, RIDGE + ba.Lasso(0.5), ba.MAP()),
    "radial": (ba.Quantile(ba.Radial([-1.0, 1.0], width=1), level=0.3), x, REAL, RIDGE, ba.MAP()),
    "absolute": (ba.Absolute(), X.to_numpy(), REAL, [stats.norm(0, 3), None, stats.t(4)], ba.MLE()),
    "network": (ba.LeastSquares(ba.MLP(2, seed=3)), x, REAL, RIDGE, ba.Laplace(linearised=True, diagnose=False)),
    "exposure": (ba.Poisson(exposure=ba.Column(-1)), X, COUNTS, RIDGE, ba.Taylor()),
    "logistic": (ba.Logistic(), X, TWO, RIDGE, ba.Emcee(min_ess=100)),
    "binomial": (ba.Binomial(trials=ba.Column("n")), X.assign(n=COUNTS + 2), COUNTS, RIDGE, LAPLACE),
    "negative binomial": (ba.NegativeBinomial(offset=ba.Column("bar")), X, COUNTS**2, RIDGE, LAPLACE),
    "ordinal": (ba.Ordinal(), X[["x/y"]], THREE, RIDGE, LAPLACE),
    "weibull": (ba.Weibull(event=ba.Column("seen")), X.assign(seen=TWO), np.exp(REAL), RIDGE, LAPLACE),
    "groups": (ba.LeastSquares(ba.Grouped([ba.Group("g")])), X.assign(g=THREE), REAL + THREE, RIDGE, ba.MAP()),
    "low rank": (ba.Logistic(), X, TWO, RIDGE, ba.Variational("low-rank")),
    "softmax": (ba.Softmax(labels=["a", "b", "c"]), X, THREE, RIDGE, LAPLACE),
    "maxent": (ba.MaxEnt(X[["x/y", "bar"]]), None, COUNTS, ba.Lasso(0.1), ba.MAP()),
    "bernoulli": (ba.Bernoulli(2, 3), None, TWO, None, EXACT),
    "categorical": (ba.Categorical(concentration=[1, 2, 3]), None, THREE, None, EXACT),
    "gaussian": (ba.Gaussian(ba.NormalInverseWishart(df=5)), None, np.c_[x, REAL], None, EXACT),
    "generative": (ba.GaussianClassifier("separate"), X[["x/y", "bar"]], TWO, None, EXACT),
    "naive Bayes": (ba.NaiveBayes(), THREE, TWO, None, LAPLACE),
    "mixture": (ba.GaussianMixture(), None, REAL + 8 * TWO, None, ba.MAP()),
    "sequences": (ba.HiddenMarkov(), None, [REAL[:20] + 8 * TWO[:20], REAL[20:] + 8 * TWO[20:]], None, ba.MAP()),
}


def again(saved, folder, **own):
    saved.save(folder / "saved.nc")
    return ba.load(folder / "saved.nc", **own)


def line(w, x):
    return w[0] + w[1] * x


@pytest.fixture(scope="module")
def fit():
    return LAPLACE.fit(ba.Posterior(ba.Logistic(), X, TWO, RIDGE))


@pytest.fixture(scope="module")
def file(fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit.nc"
    fit.save(path)
    return path


@pytest.mark.parametrize("name", CASES)
def test_a_loaded_fit_predicts_to_the_last_bit(name, tmp_path):
    model, inputs, y, regularizer, method = CASES[name]
    fit = method.fit(ba.Posterior(model, inputs, y, regularizer, beta=2, tempering="likelihood"), seed=0)
    loaded = again(fit, tmp_path)
    assert np.array_equal(loaded.predict(inputs).log_prob(y), fit.predict(inputs).log_prob(y))
    assert np.array_equal(loaded.sample(5), fit.sample(5))
    assert (repr(loaded), loaded.warnings, loaded.diagnostics) == (repr(fit), fit.warnings, fit.diagnostics)
    assert loaded.posterior.names == fit.posterior.names


def test_every_built_in_model_is_among_the_cases():
    public = [getattr(ba.models, name) for name in ba.models.__all__]
    models = {kind for kind in public if issubclass(kind, ba.models.base.Model)}
    assert models - {type(case[0]) for case in CASES.values()} == {ba.EnergyModel, ba.Residual}


def test_warnings_and_evidence_travel_with_the_fit(tmp_path):
    fit = ba.Laplace().fit(ba.Posterior(ba.Logistic(), [-2, -1, 1, 2], [0, 0, 1, 1], ba.Ridge(1e-4)))
    loaded = again(fit, tmp_path)
    assert loaded.warnings == fit.warnings != []
    assert loaded.log_evidence == fit.log_evidence


def test_a_comparison_comes_back_whole(tmp_path):
    problem = ba.from_table(ba.datasets.path("engel"), "foodexp", formula="log(income)", holdout=0.02)
    result = ba.compare(
        problem.posterior,
        ["map", "closed-form"],
        [1, 4],
        temperings=["energy", "posterior"],
        X_test=problem.X_test,
        y_test=problem.y_test,
    )
    loaded = again(result, tmp_path)
    pd.testing.assert_frame_equal(loaded.table, result.table, check_exact=True)
    assert str(loaded) == str(result) and loaded.errors().equals(result.errors())
    new = pd.DataFrame({"income": [500, 900]})
    tables = [ba.predict_table(each.fit("map", 4, tempering="posterior"), new).frame for each in (loaded, result)]
    pd.testing.assert_frame_equal(*tables, check_exact=True)
    assert xr.load_datatree(tmp_path / "saved.nc")["comparison"].verdict.values.tolist() == list(result.table.verdict)


def test_arviz_opens_the_file(file, fit):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        import arviz as az
    data = az.from_netcdf(file)
    assert az.summary(data)["mean"].astype(float).tolist() == pytest.approx(fit.mean, abs=0.07)
    assert az.loo(data).pareto_k.size == 30


def test_own_code_is_passed_back_in_and_checked(tmp_path):
    def model(f):
        return ba.LeastSquares(ba.Curve(f, [0.0, 0.0]))

    def prior(w):
        return w @ w

    fit = ba.MAP().fit(ba.Posterior(model(line), x, REAL, prior))
    loaded = again(fit, tmp_path, model=model(line), regularizer=prior)
    assert np.array_equal(loaded.predict(x).mean, fit.predict(x).mean)
    with pytest.raises(ValueError, match="your own model and regularizer"):
        ba.load(tmp_path / "saved.nc")
    for f, H in [(lambda w, x: line(w, x) + 0.01 * x**2, prior), (line, lambda w: 2 * w @ w)]:
        with pytest.raises(ValueError, match="do not give the log density that was saved"):
            ba.load(tmp_path / "saved.nc", model=model(f), regularizer=H)


def test_a_log_density_is_passed_back_in(tmp_path):
    density = ba.LogDensity(lambda w: 3 * np.log(w[0]) - w[0], [1.0], bounds=[(0, None)])
    fit = LAPLACE.fit(density.at(2))
    assert np.array_equal(again(fit, tmp_path, model=density).sample(5), fit.sample(5))
    with pytest.raises(ValueError, match="LogDensity"):
        ba.load(tmp_path / "saved.nc")


def test_a_gaussian_is_not_read_in_other_coordinates(tmp_path):
    """The two densities agree wherever the fit goes, but map u to w differently."""

    def density(low):
        return ba.LogDensity(lambda w: -50 * (w[0] - 3) ** 2, [3.0], bounds=[(low, None)])

    with pytest.raises(ValueError, match="have the bounds"):
        again(LAPLACE.fit(density(0)), tmp_path, model=density(1))
    document, numbers = netcdf.unpack(tmp_path / "saved.nc")
    numbers[document["space"]["transform"]["array"]] += 0.1
    (tmp_path / "other.nc").write_bytes(netcdf.pack({}, document, numbers))
    with pytest.raises(ValueError, match="have the transform"):
        ba.load(tmp_path / "other.nc", model=density(0))


@pytest.mark.parametrize("name", schema.RECORDS)
def test_the_schema_lists_every_field(name):
    kind, fields = schema.RECORDS[name]
    if dataclasses.is_dataclass(kind):
        needed = {field.name for field in dataclasses.fields(kind) if field.init}
    else:
        inherited = [ba.Approximation] * issubclass(kind, ba.Approximation)
        needed = {each for part in [kind, *inherited] for each in inspect.signature(part).parameters}
    worked_out = {"family"} if name == "exact-family" else set()
    assert set(fields.split()) == needed - {"density", "posterior", "labels", "log_evidence", "warnings"} - worked_out


@pytest.mark.parametrize(
    ("note", "doubted"), [("Found 1 mode.", False), ("The reference did not mix (R-hat 2).", True)]
)
def test_a_doubt_survives_from_version_1(note, doubted):
    old = {"posterior": {"names": []}, "contents": {"class": "Round", "with": {"reference_note": note}}}
    assert schema.migrated(old, 1)["contents"]["with"]["reference_in_doubt"] == doubted


def test_quantities_come_back_with_their_comparison(fit, tmp_path):
    quantities = {"odds": lambda v: np.exp(v["x/y"]), "rises": lambda v: v["x/y"] > 0}
    result = ba.compare(fit.posterior, ["map", "laplace"], 1, quantities=quantities, level=0.8)
    loaded = again(result, tmp_path)
    pd.testing.assert_frame_equal(loaded.intervals(1), result.intervals(1), check_exact=True)
    assert (str(loaded), loaded.level, loaded.best().method) == (str(result), 0.8, result.best().method)


def test_a_gaussian_keeps_its_own_form_of_the_map(tmp_path):
    """Bounds far from the start get a map centred on zero, and the same bounds nearer to it get the logit."""

    def density(init):
        return ba.LogDensity(lambda w: -50 * (w[0] - 3) ** 2, [init], bounds=[(-1e8, 1e9)])

    for saved, given in ((1.0, 100.0), (100.0, 1.0)):
        fit = ba.Approximation.from_gaussian(free := density(saved).unconstrained(), free.init, [[1e-16]])
        assert again(fit, tmp_path, model=density(given)).mean == pytest.approx([saved])


def test_frequencies_and_row_labels_are_kept(tmp_path):
    table = X.assign(y=np.exp(REAL), n=THREE).set_axis(pd.date_range("2020-01-01", periods=30))
    fit = EXACT.fit(ba.from_table(table, "y", formula="log(y) ~ bar", frequency="n").posterior)
    loaded = again(fit, tmp_path)
    assert loaded.loo() == fit.loo() and np.array_equal(loaded.posterior.frequency, THREE[THREE > 0])
    assert loaded.posterior.row_labels[0].startswith("2020-01-02")
    pd.testing.assert_frame_equal(*(ba.predict_table(each, X).frame for each in (loaded, fit)), check_exact=True)


def test_a_log_loss_from_version_1_comes_to_the_tables_units():
    table = [json.dumps({"target": {"scale": 100.0}})]
    old = {"posterior": {"names": [], "table": table}, "contents": {"class": "Cell", "with": {"log_loss": 1.0}}}
    assert schema.migrated(old, 1)["contents"]["with"]["log_loss"] == pytest.approx(1 + np.log(100))


def test_a_prior_keeps_the_labels_by_which_it_is_matched(tmp_path):
    fit = EXACT.fit(ba.Posterior(ba.LeastSquares(), X, REAL, ba.Ridge(pd.Series({"bar": 1, "one": 50, "x/y": 9}))))
    assert again(fit, tmp_path).posterior.log_density([1, 2, 3]) == fit.posterior.log_density([1, 2, 3])


def test_a_field_that_a_file_lacks_takes_its_default(file, fit, tmp_path):
    document, numbers = netcdf.unpack(file)
    del document["contents"]["with"]["diagnostics"]
    (tmp_path / "older.nc").write_bytes(netcdf.pack({}, document, numbers))
    older = ba.load(tmp_path / "older.nc")
    assert older.diagnostics == {} and np.array_equal(older.mean, fit.mean)


def test_what_could_not_be_loaded_is_not_saved(tmp_path):
    model = ba.LeastSquares()
    model.noise = 2.0
    with pytest.raises(ValueError, match="could not be loaded again"):
        EXACT.fit(ba.Posterior(model, X, REAL)).save(tmp_path / "saved.nc")
    assert not list(tmp_path.iterdir())


def test_foreign_damaged_and_newer_files_are_named(file, fit, tmp_path):
    whole, other = file.read_bytes(), tmp_path / "other.nc"
    at = whole.rindex(fit.mean[:1].tobytes())
    for contents, message in [
        (b"a,b\n1,2\n", "not a netCDF-4 file"),
        (bytes(xr.Dataset({"a": 1}).to_netcdf(engine="h5netcdf")), "another kind of netCDF"),
        (whole[: len(whole) // 2], "damaged"),
        (whole[:at] + bytes(8) + whole[at + 8 :], "damaged"),
    ]:
        other.write_bytes(contents)
        with pytest.raises(ValueError, match=message):
            ba.load(other)
    shutil.copy(file, other)
    with h5py.File(other, "r+") as opened:
        opened["bayesapprox"].attrs["format_version"] = schema.VERSION + 1
    with pytest.raises(ValueError, match="Upgrade bayesapprox"):
        ba.load(other)


@pytest.mark.parametrize("model", [{"class": "Path", "with": {}}, {"scipy": "describe", "args": [], "keywords": []}])
def test_only_listed_classes_are_built(model, file, tmp_path):
    document, numbers = netcdf.unpack(file)
    document["posterior"]["model"] = model
    (tmp_path / "other.nc").write_bytes(netcdf.pack({}, document, numbers))
    with pytest.raises(ValueError, match="does not know"):
        ba.load(tmp_path / "other.nc")


def test_a_comparison_from_the_first_release_still_loads():
    """That release wrote the file, which is never regenerated."""
    result = ba.load(FROZEN / "version-1.nc")
    expected = json.loads((FROZEN / "version-1.json").read_text(encoding="utf-8"))
    assert list(result.table.verdict) == expected["verdicts"]
    assert "standardised target" in result.fit("laplace").evidence.note
    for method, row in expected["predictions"].items():
        found = ba.predict_table(result.fit(method), pd.DataFrame([expected["row"]])).frame
        assert found[["predicted", "sd"]].iloc[0].tolist() == pytest.approx(row, rel=1e-9)


def test_a_zeroed_stretch_of_any_heap_is_damage(file, tmp_path):
    """HDF5 itself would never return."""
    whole, other = file.read_bytes(), tmp_path / "other.nc"
    heaps = [found.start() for found in re.finditer(b"GCOL", whole)]
    assert heaps
    for start in heaps:
        other.write_bytes(whole[: start + 16] + bytes(512) + whole[start + 528 :])
        with pytest.raises(ValueError, match="damaged"):
            ba.load(other)


SHORT_OF_MEMORY = """
import resource, sys, numpy as np
from bayesapprox.storage import netcdf
numbers = np.ones(4_000_000)
netcdf.pack({}, {}, numbers[:9])
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + numbers.nbytes // 2, -1))
try:
    netcdf.pack({}, {}, numbers)
except MemoryError:
    sys.exit(3)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It limits the address space.")
def test_saving_with_too_little_memory_raises_and_does_not_crash():
    assert subprocess.run([sys.executable, "-c", SHORT_OF_MEMORY], timeout=120).returncode == 3
