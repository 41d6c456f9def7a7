"""What do marginal Laplace, and verdicts on the coefficients, cost on a large NumPyro logistic regression?

It has two crossed groupings: a person for every 100 rows, and 100 items.
The seconds are CPU time, and the fit's include building and compiling.
"""

import resource
import time

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import bayesapprox as ba
from experiments import common

ITEMS, SLOPES, PERSON_SD = 100, np.array([0.5, -0.3, 0.2, 0]), 0.8


def model(X, person, item, y):
    intercept = numpyro.sample("intercept", dist.Normal(0, 3))
    slopes = numpyro.sample("slopes", dist.Normal(0, 2).expand([X.shape[1]]))
    person_sd = numpyro.sample("person_sd", dist.HalfNormal(1))
    item_sd = numpyro.sample("item_sd", dist.HalfNormal(1))
    by_person = numpyro.sample("by_person", dist.Normal(0, 1).expand([len(y) // 100]))
    by_item = numpyro.sample("by_item", dist.Normal(0, 1).expand([ITEMS]))
    logits = intercept + X @ slopes + person_sd * by_person[person] + item_sd * by_item[item]
    numpyro.sample("y", dist.Bernoulli(logits=logits), obs=y)


def measured(rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, len(SLOPES)))
    person, item = rng.integers(rows // 100, size=rows), rng.integers(ITEMS, size=rows)
    logits = X @ SLOPES + rng.normal(0, PERSON_SD, rows // 100)[person] + rng.normal(0, 0.4, ITEMS)[item]
    start = time.process_time()
    posterior = ba.from_numpyro(model, (X, person, item, 1 * (logits > rng.logistic(size=rows)))).metered()
    fit = ba.MarginalLaplace().fit(posterior)
    seconds = time.process_time() - start
    row = {
        "rows": rows,
        "weights": len(posterior.names),
        "seconds": seconds,
        "gradients": posterior.meter.spent,
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000,
        "person_sd": fit.mean[posterior.names.index("person_sd")],
    }
    start = time.process_time()
    verdicts = ba.compare(posterior.unmetered(), betas=1, quantities=["intercept", "slopes"], progress=False).table
    return row | {"compare_seconds": time.process_time() - start, "verdicts": " ".join(verdicts.verdict)}


if __name__ == "__main__":
    options = common.options(__doc__, "benchmarks")
    sizes = [3000] if options.quick else [30_000, 300_000]
    common.save_table(options, "crossed", pd.DataFrame(map(measured, sizes)))
