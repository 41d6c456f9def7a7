"""How often does the check of the model speak on tables that the model made, and on tables that it did not?"""

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesapprox as ba
from bayesapprox.comparison.model_check import check_model
from experiments import common

options = common.options(__doc__, "benchmarks")
SIZES, TABLES = (25, 150, 1000), 2 if options.quick else 30

# The model that is fitted, and how the target is made from the linear predictor F.
SOUND = {
    "least-squares": lambda F, rng: rng.normal(F, 0.7),
    "student-t": lambda F, rng: F + rng.standard_t(4, len(F)),
    "logistic": lambda F, rng: rng.random(len(F)) < expit(2 * F),
    "ordinal": lambda F, rng: np.digitize(rng.logistic(F), [-1, 0, 1]),
    "poisson": lambda F, rng: rng.poisson(np.exp(F)),
    "binomial": lambda F, rng: rng.binomial(8, expit(F)),
    "negative-binomial": lambda F, rng: rng.poisson(np.exp(F + 2) * rng.gamma(2, 1 / 2, len(F))),
    "weibull": lambda F, rng: np.exp(F) * rng.weibull(1.5, len(F)),
}
UNSOUND = {"poisson": SOUND["negative-binomial"], "least-squares": lambda F, rng: np.exp(rng.normal(F, 0.7))}


def speaks(model, simulate, rows, seed):
    rng = np.random.default_rng([rows, seed])
    table = pd.DataFrame({"a": rng.uniform(0, 2, rows), "b": rng.normal(size=rows), "c": rng.choice([*"xyz"], rows)})
    F = (table.a - 1) * rng.normal() + table.b * rng.normal(0, 0.4) + (table.c == "x") * rng.normal(0, 0.5)
    table["y"], given = simulate(F.to_numpy(), rng), {}
    if model == "binomial":
        table["trials"], given = 8, {"trials": "trials"}
    if model == "weibull":
        end = rng.exponential(3, rows)
        table["event"], table["y"], given = table.y < end, np.minimum(table.y, end), {"event": "event"}
    posterior = ba.from_table(table, "y", model=model, **given).posterior
    return bool(check_model(ba.Laplace().fit(posterior)).misfits)


found = [
    (model, sound, rows, TABLES, sum(speaks(model, simulate, rows, seed) for seed in range(TABLES)))
    for sound, cases in ((True, SOUND), (False, UNSOUND))
    for model, simulate in cases.items()
    for rows in SIZES
]
common.save_table(options, "model_check", pd.DataFrame(found, columns=["model", "sound", "rows", "tables", "warnings"]))
