"""Do time and memory grow no faster than the job? Each job runs in a process of its own."""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd

import bayesapprox as ba
from experiments import common
from experiments.benchmarks import samplers


def inputs(rows, weights):
    """Made in place, so that making them sets no peak of memory."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, weights))
    return X, X @ rng.normal(0, 1.5 / weights**0.5, weights) > rng.logistic(size=rows)


def logistic(X, y):
    return ba.Posterior(ba.Logistic(), X, y, ba.Ridge(samplers.prior_sd(X) ** -2))


def compare(rows=1000, weights=8, tests=200, betas=1):
    data, X_test = inputs(rows, weights), inputs(tests, weights)[0]
    return lambda: ba.compare(logistic(*data), betas=np.geomspace(1, 2, betas), X_test=X_test)


def sample(draws):
    X, y = inputs(1000, 8)
    return lambda: ba.Emcee(draws).fit(logistic(X, y)).predict(X).probabilities


def laplace(rows, weights):
    data = inputs(rows, weights)
    return lambda: ba.Laplace().fit(logistic(*data))


def maximum_entropy(locations, features):
    F, seen = inputs(locations, features)
    samples = np.flatnonzero(seen)[:2000]
    return lambda: ba.MAP().fit(ba.Posterior(ba.MaxEnt(F), None, samples, ba.Lasso(20.0)))


JOBS = [
    *((compare, {"rows": n}) for n in (1000, 10_000)),
    *((compare, {"tests": m}) for m in (2000, 20_000)),
    *((sample, {"draws": k}) for k in (10_000, 100_000)),
    *((compare, {"betas": count}) for count in (3, 30)),
    *((compare, {"weights": d}) for d in (4, 8, 16, 32, 64, 128)),
    *((laplace, {"rows": n, "weights": 50}) for n in (100_000, 1_000_000)),
    (compare, {"rows": 100_000, "weights": 20}),
    (maximum_entropy, {"locations": 100_000, "features": 200}),
]


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def measure(job, sizes):
    """The peak is the whole process's, with the libraries and the caller's own copy of the data."""
    compare(rows=50, weights=4)()  # loads the libraries
    idle, work = peak_megabytes(), job(**sizes)
    start = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - start
    undecided = result.table.verdict.isin(["unsure", "failed"]).sum() if job is compare else None
    described = ", ".join(f"{size:,} {name}" for name, size in sizes.items())
    return job.__name__, described, seconds, peak_megabytes(), idle, undecided


if __name__ == "__main__":
    options = common.options(__doc__, "benchmarks")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = pool.map(measure, *zip(*JOBS[: 1 if options.quick else None], strict=True))
        table = pd.DataFrame(rows, columns=["job", "size", "seconds", "peak_mb", "idle_mb", "undecided_rows"])
    common.save_table(options, "scale", table)
