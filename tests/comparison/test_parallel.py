"""A sweep gives one table wherever it runs, and resumes only its own work."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from oracles import gaussian, logistic_data, regression_data
from pandas.testing import assert_frame_equal
from scipy import stats
from threadpoolctl import threadpool_info

import bayesapprox as ba

METHODS, BETAS = ["map", "laplace", ba.Emcee(300)], [0.5, 1, 2]


def same(one, other):
    assert_frame_equal(one.table.drop(columns="seconds"), other.table.drop(columns="seconds"), check_exact=True)


def curve(power=1.0, hook=lambda: None, **options):
    """A posterior that holds a closure, which the standard pickle refuses."""
    X, y = regression_data(12, 2)

    def f(w, X):
        hook()
        return w[0] + power * w[1] * X[:, 1]

    return ba.Posterior(ba.LeastSquares(ba.Curve(f, [0.1, 0.1])), X, y, **{"regularizer": ba.Ridge(1.0)} | options)


@pytest.fixture(scope="module")
def serial():
    return ba.compare(curve(), METHODS, BETAS)


def test_local_processes_with_a_sampled_reference():
    posterior, threads = ba.Posterior(ba.Logistic(), *logistic_data(40, 5), ba.Ridge(1.0)), threadpool_info()
    spread = ba.compare(posterior, METHODS, BETAS, n_jobs=2)
    same(spread, ba.compare(posterior, METHODS, BETAS))
    assert spread.fit("laplace", 2).posterior.X is posterior.X
    assert spread.fit("emcee", 2).log_evidence == pytest.approx(spread.fit("laplace", 2).log_evidence, abs=0.5)
    assert [pool for pool in threadpool_info() if pool in threads] == threads


@pytest.mark.parametrize(
    "pool",
    [ThreadPoolExecutor, lambda count: ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))],
    ids=["threads", "processes"],
)
def test_the_standard_executors_run_closures(pool, serial):
    with pool(2) as executor:
        same(ba.compare(curve(), METHODS, BETAS, executor=executor), serial)


def test_a_dask_cluster_that_loses_a_worker(serial, tmp_path):
    from distributed import Client, LocalCluster

    home, calls, marker = os.getpid(), [], tmp_path / "killed"

    def die_once():
        calls.append(None)
        if os.getpid() != home and len(calls) == 1000 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGTERM)

    where = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with LocalCluster(n_workers=2, threads_per_worker=1, **where) as cluster, Client(cluster) as client:
        with pytest.raises(ValueError, match="get_executor"):
            ba.compare(curve(), executor=client)
        same(ba.compare(curve(hook=die_once), METHODS, BETAS, executor=client.get_executor()), serial)
    assert marker.exists()


def test_bad_ways_to_spread():
    lock = threading.Lock()
    with pytest.raises(ValueError, match="n_jobs must be"):
        ba.compare(curve(), n_jobs=0)
    with ThreadPoolExecutor() as executor, pytest.raises(ValueError, match="one of them"):
        ba.compare(curve(), n_jobs=2, executor=executor)
    with pytest.raises(ValueError, match="cannot be sent to a worker"):
        ba.compare(curve(hook=lambda: lock), n_jobs=2)


def computed(posterior, folder, methods="map", betas=1, **options):
    """The values of β that a sweep had to work out."""
    heard = []
    ba.compare(posterior, methods, betas, checkpoint=folder, progress=lambda *step: heard.append(step[2]), **options)
    return [float(step.split()[2][:-1]) for step in heard if step.endswith("reference")]


def test_an_interrupted_sweep_resumes(serial, tmp_path):
    def interrupt(done, total, what):
        if what == "β = 2: laplace":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ba.compare(curve(), METHODS, BETAS, checkpoint=tmp_path, progress=interrupt)
    assert computed(curve(), tmp_path, METHODS, BETAS) == [2]
    resumed = ba.compare(curve(), METHODS, BETAS, checkpoint=tmp_path)
    same(resumed, serial)
    assert resumed.recommendation == serial.recommendation
    assert np.array_equal(*(result.fit("emcee", 1).predict([1, 2]).mean for result in (resumed, serial)))


SCRIPT = """
import os, sys
import numpy as np
import bayesapprox as ba

SCALE = {scale}

def log_prob(w):
    return -np.sum((w / SCALE) ** 2)

class Origin:
    name = "origin"

    def fit(self, posterior, seed):
        print(posterior.beta, flush=True)
        if posterior.beta == float(sys.argv[1]):
            os._exit(9)
        return ba.Approximation.from_point(posterior, [0])

ba.compare(ba.LogDensity(log_prob, [1]), Origin(), [1, 2, 3], checkpoint="kept")
"""


def test_a_killed_process_resumes_until_its_code_changes(tmp_path):
    def run(scale, dies_at):
        (tmp_path / "sweep.py").write_text(SCRIPT.format(scale=scale))
        done = subprocess.run([sys.executable, "sweep.py", dies_at], cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stdout.split()

    assert run(1, "2") == (9, ["1.0", "2.0"])
    assert run(1, "0") == (0, ["2.0", "3.0"])
    assert run(2, "0") == (0, ["1.0", "2.0", "3.0"])


class Guess:
    name = "guess"

    def __init__(self, value):
        self.value = value

    def fit(self, posterior, seed):
        return ba.Approximation.from_point(posterior, [self.value, 0])


def walled(far):
    """Priors that differ only where no fit goes."""
    return lambda w: w @ w / 2 if w[0] < far else np.inf


def test_nothing_else_is_reused(tmp_path):
    X, y = regression_data(12, 2)
    runs = [
        lambda: (curve(), {}),
        lambda: (curve(1.001), {}),
        lambda: (curve().on_rows(np.arange(11)), {}),
        lambda: (curve(regularizer=ba.Ridge(2.0)), {}),
        lambda: (curve(regularizer=stats.norm(0, 3)), {}),
        lambda: (curve(regularizer=walled(1e9)), {}),
        lambda: (curve(regularizer=walled(1e10)), {}),
        lambda: (curve(tempering="posterior"), {}),
        lambda: (ba.Posterior(ba.LeastSquares(), X, y), {}),
        lambda: (ba.Posterior(ba.LeastSquares(noise=2), X, y), {}),
        lambda: (gaussian(np.eye(2)), {}),
        lambda: (curve(), {"seed": 1}),
        lambda: (curve(), {"tolerance": 0.02}),
        lambda: (curve(), {"metric": "max-tv"}),
        lambda: (curve(), {"X_test": X[:3]}),
        lambda: (curve(), {"X_test": X[:3], "y_test": y[:3]}),
        lambda: (curve(), {"methods": Guess(0)}),
        lambda: (curve(), {"methods": Guess(1)}),
    ]
    for expected in ([1], []):
        for number, run in enumerate(runs):
            posterior, options = run()
            assert computed(posterior, tmp_path, **options) == expected, number


def test_a_damaged_round_is_worked_out_again(tmp_path):
    computed(curve(), tmp_path)
    (kept,) = tmp_path.iterdir()
    kept.write_bytes(kept.read_bytes()[:500])
    assert computed(curve(), tmp_path) == [1]
    with pytest.raises(ValueError, match="must be a folder"):
        ba.compare(curve(), checkpoint=kept)
