"""A saved fit of every form and family, and pickled estimators, with the numbers that they gave when written.

Run as a script, this writes version-N.zip for the present format. A pickle belongs to a release and not to a format, so
add --pickles only when releasing. The tests read every archive.
"""

import json
import pickle
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import bayesapprox as ba

AGE = np.array([-1.6, -1.1, -0.7, -0.4, -0.1, 0.2, 0.5, 0.7, 1.0, 1.3, 1.6, 2.1])
TABLE = pd.DataFrame({"constant": 1.0, "âge": AGE, "width": 0.6 + np.cos(3 * AGE) ** 2})
HEIGHT = 0.4 + 0.8 * AGE + np.sin(9 * AGE) / 2
BINARY, CODES = np.array([0, 0, 1, 0, 0, 1, 0, 1, 1, 0, 1, 1]), np.array([0, 1, 0, 2, 1, 0, 2, 1, 2, 0, 2, 1])
COUNTS, PRIOR = np.array([0, 1, 0, 2, 1, 3, 2, 5, 4, 6, 5, 9]), ba.Ridge(0.7, 0.1)
LAPLACE = ba.Laplace(diagnose=False)

#: Models that hold code, which `load` must be given again.
OWN = {
    "curve": ba.LeastSquares(ba.Curve(lambda w, x: w[0] + w[1] * x, [0.0, 1.0], [(-3, 3), (0, None)])),
    "residual": ba.Residual(lambda u: np.hypot(u, 1)),
    "energy": ba.EnergyModel(lambda w, y, X: (y - w[0] * X) ** 2, [0.5]),
    "far-bounds": ba.LeastSquares(ba.Curve(lambda w, x: w[0] * x, [1.0], [(-1e9, 1e10)])),
    "log-density": ba.LogDensity(lambda w: 3 * np.log(w[0]) - w[0] - w[1] ** 2, [1.0, 0.0], bounds=[(0, None), None]),
}
CASES = {
    "point": (ba.Absolute(), TABLE, HEIGHT, ba.Lasso(0.2), ba.MAP()),
    "draws": (ba.Logistic(labels=["no", "yes"]), TABLE, BINARY, PRIOR, ba.Emcee(min_ess=50)),
    "weighted": (ba.Poisson(exposure=ba.Column("width")), TABLE[["âge", "width"]], COUNTS, PRIOR, ba.Taylor()),
    "gaussian": (ba.LeastSquares(ba.Polynomial(2), 0.5), AGE, HEIGHT, PRIOR, ba.ClosedForm()),
    "linearised": (ba.LeastSquares(ba.MLP(1)), AGE, HEIGHT, PRIOR, ba.Laplace(linearised=True, diagnose=False)),
    "normal-gamma": (ba.LeastSquares(noise="learn"), TABLE, HEIGHT, ba.Ridge(2, relative=True), ba.ClosedForm()),
    "exact-family": (ba.Bernoulli(2, 3), None, BINARY, None, ba.ClosedForm()),
    "student-t": (ba.StudentT(ba.Spline(3), "learn", noise_prior=stats.gamma(3)), AGE, HEIGHT, PRIOR, LAPLACE),
    "huber": (ba.Huber(ba.Radial(3), delta=1), AGE, HEIGHT, PRIOR + stats.t(5), LAPLACE),
    "quantile": (ba.Quantile(noise=ba.Column(2), level=0.3), TABLE, HEIGHT, PRIOR, ba.MAP()),
    "softmax": (ba.Softmax(), TABLE, CODES, PRIOR, ba.Variational("mean-field")),
    "maxent": (ba.MaxEnt(TABLE[["âge", "width"]]), None, COUNTS, PRIOR, LAPLACE),
    "categorical": (ba.Categorical(concentration=2), None, CODES, None, ba.ClosedForm()),
    "normal": (ba.Gaussian(ba.NormalInverseWishart(0, 1)), None, np.c_[AGE, HEIGHT], None, ba.ClosedForm()),
    "classifier": (ba.GaussianClassifier(), TABLE[["âge", "width"]], BINARY, None, ba.ClosedForm()),
    "naive-bayes": (ba.NaiveBayes(), CODES, BINARY, None, ba.ClosedForm()),
    "mixture": (ba.GaussianMixture(2), None, HEIGHT + 9 * BINARY, None, LAPLACE),
    "hidden-markov": (ba.HiddenMarkov(2), None, [HEIGHT + 9 * BINARY, (AGE + 9 * BINARY)[:7]], None, LAPLACE),
    "curve": (OWN["curve"], AGE, HEIGHT, PRIOR, LAPLACE),
    "residual": (OWN["residual"], TABLE, HEIGHT, PRIOR, ba.MAP()),
    "energy": (OWN["energy"], AGE, HEIGHT, PRIOR, LAPLACE),
    # Since version 2.
    "low-rank": (ba.Logistic(), TABLE, BINARY, PRIOR, ba.Variational("low-rank")),
    "nuts": (ba.Logistic(), TABLE, BINARY, PRIOR, ba.NUTS(min_ess=50)),
    "labelled-prior": (ba.LeastSquares(), TABLE, HEIGHT, ba.Ridge(pd.Series([3, 2, 1], TABLE.columns[::-1])), LAPLACE),
    "far-bounds": (OWN["far-bounds"], AGE, HEIGHT, PRIOR, LAPLACE),
}

SURVEY = TABLE.drop(columns="constant").assign(
    height=np.exp(HEIGHT), alive=BINARY, count=COUNTS, tries=COUNTS + CODES + 1
)
SURVEY = SURVEY.assign(times=CODES + 1, grade=np.array(["low", "mid", "top"])[CODES], plot=list("abcd") * 3)
#: The options of `from_table`, and the method.
TABLES = {
    "binomial": ({"target": "count", "features": ["âge"], "trials": "tries"}, LAPLACE),
    "negative-binomial": (
        {"target": "count", "formula": "âge + offset(log(width))", "model": "negative-binomial"},
        LAPLACE,
    ),
    "ordinal": ({"target": "grade", "features": ["âge"], "model": "ordinal", "order": ["low", "mid", "top"]}, LAPLACE),
    "weibull": ({"target": "height", "features": ["âge"], "model": "weibull", "event": "alive"}, LAPLACE),
    "frequency": (
        {"target": "alive", "features": ["âge", "grade"], "frequency": "times", "baseline": {"grade": "mid"}},
        LAPLACE,
    ),
    "logged": ({"target": "height", "formula": "log(height) ~ âge"}, ba.ClosedForm()),
    "intercepts": ({"target": "count", "formula": "âge + (1 | plot)", "model": "poisson"}, ba.MarginalLaplace()),
    "slopes": ({"target": "height", "formula": "log(height) ~ âge + (âge | plot)"}, ba.MAP()),
}


def estimators():
    from bayesapprox.sklearn import BayesianClassifier, BayesianRegressor

    X = TABLE[["âge", "width"]]
    for method in ("map", "laplace", "linearised-laplace", ba.Emcee(min_ess=50)):
        yield BayesianClassifier(method, beta=2).fit(X, np.array(["a", "b"])[BINARY])
    yield BayesianClassifier("mean-field-vi").fit(X, CODES)
    yield BayesianRegressor("closed-form").fit(X, HEIGHT)
    yield BayesianRegressor(ba.Laplace(), model="student-t", noise="learn").fit(X, HEIGHT)
    for model in ("huber", "absolute", "quantile"):
        yield BayesianRegressor("map", model=model).fit(X, HEIGHT)


def numbers(path):
    """What the file at `path` gives once it is loaded."""
    if path.suffix == ".pickle":
        found, X = pickle.loads(path.read_bytes()), TABLE[["âge", "width"]]
        return np.ravel(found.predict_proba(X) if hasattr(found, "classes_") else found.predict(X, True)).tolist()
    fit = ba.load(path, model=OWN.get(path.stem))
    if isinstance(fit, ba.Comparison):
        return [*fit.table.error, *fit.intervals(1)[["low", "median", "high"]].to_numpy().ravel(), *fit.best().mean]
    values = [*fit.mean, *fit.cov.ravel(), *fit.summary().low, *fit.sample(2).ravel(), fit.log_evidence or 0.0]
    if path.stem in CASES:
        values += [*fit.predict(CASES[path.stem][1]).log_prob(CASES[path.stem][2])]
    if path.stem in TABLES:
        values += [*ba.coefficients(fit)["mean"], *fit.predict(fit.posterior.X).log_prob(fit.posterior.y)]
        values += [*ba.predict_table(fit, SURVEY[:2]).frame.select_dtypes("number").to_numpy(float).ravel()]
    return values


def small(fit):
    """A few draws test the format as well as thousands do."""
    if hasattr(fit, "chains") and fit.weights is None:
        fit.chains = fit.chains[:, :40]
        vars(fit).pop("nodes", None)
    return fit


def write(folder, pickles):
    for name, (model, X, y, regularizer, method) in CASES.items():
        posterior = ba.Posterior(model, X, y, regularizer, beta=1.5, tempering="posterior")
        small(method.fit(posterior)).save(folder / f"{name}.nc")
    LAPLACE.fit(OWN["log-density"].at(2)).save(folder / "log-density.nc")
    for name, (options, method) in TABLES.items():
        small(method.fit(ba.from_table(SURVEY, **options).posterior)).save(folder / f"{name}.nc")
    quantities = {"doubling": lambda v: np.log(2) / v["âge"], "steep": lambda v: v["âge"] > 0.8}
    logged = ba.from_table(SURVEY, **TABLES["logged"][0]).posterior
    ba.compare(logged, ["map", "laplace"], 1, quantities=quantities).save(folder / "quantities.nc")
    for number, estimator in enumerate(estimators() if pickles else ()):
        (folder / f"estimator-{number}.pickle").write_bytes(pickle.dumps(estimator))
    (folder / "numbers.json").write_text(json.dumps({path.name: numbers(path) for path in sorted(folder.iterdir())}))


if __name__ == "__main__":
    from bayesapprox.storage import saving, schema

    saving._DRAWS = 16  # loading reads none of ArviZ's groups, so they may be tiny
    name = Path(__file__).with_name(f"version-{schema.VERSION}.zip")
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        write(Path(folder), "--pickles" in sys.argv)
        for path in sorted(Path(folder).iterdir()):
            archive.write(path, path.name)
