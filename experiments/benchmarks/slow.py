"""What a plain `off` costs when the likelihood is slow: in calls, and in time on one core, on two, and on Dask."""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from distributed import Client

import bayesapprox as ba
from experiments import common

rng = np.random.default_rng(16)
DOSE = np.repeat(np.geomspace(0.1, 10, 6), 2)
RESPONSE = 0.2 + 1.5 / (1 + (4 / DOSE) ** 1.3) + 0.1 * rng.normal(size=len(DOSE))
PLACES = rng.uniform(0, 4, (20, 2))
FIELD = np.sin(2 * PLACES[:, 0]) + 0.3 * PLACES[:, 1] + 0.2 * rng.normal(size=len(PLACES))


def curve(w):
    """A dose-response curve: its floor, its rise, and the logs of its ED50 and its steepness."""
    fitted = w[0] + w[1] / (1 + np.exp(np.exp(w[3]) * (w[2] - np.log(DOSE))))
    return -np.sum((RESPONSE - fitted) ** 2) / 0.02 - np.sum((w / [2, 3, 2, 1]) ** 2) / 2


def gaussian_process(w):
    """Its mean, and the logs of two length scales, the amplitude and the noise."""
    gaps = (PLACES[:, None] - PLACES) / np.exp(w[1:3])
    cov = np.exp(2 * w[3] - np.sum(gaps**2, axis=2) / 2) + (np.exp(2 * w[4]) + 1e-8) * np.eye(len(FIELD))
    root = np.linalg.cholesky(cov)
    return -np.sum(np.linalg.solve(root, FIELD - w[0]) ** 2) / 2 - np.log(np.diag(root)).sum() - w @ w / 4.5


def judged(log_prob, init, **options):
    row = ba.compare(ba.LogDensity(log_prob, init), ["laplace"], 1, **options).table.iloc[0]
    if row.verdict != "off":
        sys.exit(f"Laplace should be plainly off here, but is {row.verdict}. {row.note}")
    return row


def calls(function, init, seed):
    made = []
    judged(lambda w: made.append(None) or function(w), init, seed=seed)
    return len(made)


def seconds(function, init, delay, **options):
    def slow(w):
        time.sleep(delay)
        return function(w)

    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        error = judged(slow, init, **options).error
    return time.perf_counter() - start, error


if __name__ == "__main__":
    options, rows = common.options(__doc__, "benchmarks"), []
    for function, init in [(curve, [0, 1, 1, 0.0]), (gaussian_process, [0.1, 0, 0, 0, -1.0])]:
        counts = [calls(function, init, seed) for seed in range(1 if options.quick else 5)]
        rows.append({"function": function.__name__, "median calls": np.median(counts), "most calls": max(counts)})
    job = curve, [0, 1, 1, 0.0], 0.001 if options.quick else 0.02
    runs = {"one core": seconds(*job), "two": seconds(*job, n_jobs=2)}
    with Client(n_workers=4, threads_per_worker=1, dashboard_address=None) as client:
        runs["four Dask workers"] = seconds(*job, executor=client.get_executor(pure=False))
    if len({error for _, error in runs.values()}) > 1:
        sys.exit("Sharing the work changed the error.")
    rows[0] |= {f"seconds on {name}": taken for name, (taken, _) in runs.items()}
    common.save_table(options, "slow", pd.DataFrame(rows))
