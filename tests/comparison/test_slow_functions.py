"""A slow function at one β: its calls are shared out, kept for a later run, and announced."""

import os
import time

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesapprox as ba
from bayesapprox.core import calls, waiting
from bayesapprox.core.user import UserFunction


@pytest.fixture(autouse=True)
def every_function_is_slow(monkeypatch):
    monkeypatch.setattr(calls, "SLOW_CALL", 0)


def banana(folder=None, scale=1.0, batched=False):
    """In `folder`, each process that calls it leaves its id."""

    def log_prob(w):
        if folder:
            (folder / str(os.getpid())).touch()
        return -scale * w[0] ** 2 / 2 - (w[1] - w[0] ** 2 / 2) ** 2

    return ba.LogDensity(lambda w: log_prob(w.T), [0.3, 0.1], batched=batched)


def rows(density, **options):
    return ba.compare(density, ["laplace", "psis"], 1, **options).table.drop(columns="seconds")


def test_two_processes_give_the_same_table(tmp_path, monkeypatch):
    monkeypatch.setattr(calls, "_TASK_OVERHEAD", 2e-4)
    pd.testing.assert_frame_equal(rows(banana(tmp_path), n_jobs=2), rows(banana()), check_exact=True)
    assert len(list(tmp_path.iterdir())) > 1


def test_a_dask_cluster_that_loses_a_worker_at_one_beta(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(calls, "_TASK_OVERHEAD", 0.002)
    here, mark = os.getpid(), tmp_path / "killed"

    def log_prob(w):
        if os.getpid() != here and not mark.exists():
            mark.touch()
            os._exit(1)
        time.sleep(1e-5)
        return -(w[0] ** 2) / 2 - (w[1] - w[0] ** 2 / 2) ** 2

    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, distributed.Client(cluster) as client:
        found = rows(ba.LogDensity(log_prob, [0.3, 0.1]), executor=client.get_executor(pure=False))
    assert mark.exists()
    pd.testing.assert_frame_equal(found, rows(banana()), check_exact=True)


def counted(folder, monkeypatch, stop_at=None, **options):
    """The table and the number of calls, with the run stopped once it has made `stop_at`."""
    made = []

    def here(out, function, W, arguments):
        made.extend(W.reshape(-1, 2))
        if stop_at and len(made) > stop_at:
            raise KeyboardInterrupt
        calls._here(out, function, W, arguments)

    with calls._filled_by(here):
        return rows(banana(**options), checkpoint=folder), len(made)


@pytest.mark.parametrize("batched", [False, True])
def test_a_stopped_reference_goes_on_from_where_it_was(tmp_path, monkeypatch, batched):
    whole, total = counted(tmp_path / "whole", monkeypatch, batched=batched)
    with pytest.raises(KeyboardInterrupt):
        counted(tmp_path / "parts", monkeypatch, stop_at=int(0.9 * total), batched=batched)
    (journal,) = (tmp_path / "parts").iterdir()
    journal.write_bytes(journal.read_bytes()[:-5])  # as a kill in mid-write would leave it
    resumed, rest = counted(tmp_path / "parts", monkeypatch, batched=batched)
    pd.testing.assert_frame_equal(resumed, whole, check_exact=True)
    assert rest < 0.25 * total and not journal.exists()


def test_a_journal_is_dropped_if_the_function_now_gives_other_values(tmp_path):
    setting, W = {"scale": 1.0}, np.arange(6.0).reshape(3, 2)

    def function(w):
        return setting["scale"] * w.sum()

    for setting["scale"] in (1.0, 2.0):
        with calls.journalled(tmp_path / "journal"):
            assert calls.fill(np.empty(3), function, W).tolist() == (setting["scale"] * W.sum(1)).tolist()


def test_long_work_is_announced_once_before_it_starts_and_then_keeps_moving(monkeypatch):
    monkeypatch.setattr(waiting, "ANNOUNCED_FROM", 0)
    monkeypatch.setattr(waiting, "_TICK", 0)
    said = []
    with pytest.warns(UserWarning, match="comparison will take about.*n_jobs") as caught:
        ba.compare(banana(), "laplace", 1, progress=lambda *step: said.append((len(caught), *step)))
    assert len(caught) == 1 and said[0][0] == 1
    assert len({what for *_, what in said if "reference, " in what}) > 10


def test_a_journal_keeps_two_functions_of_one_name_apart(tmp_path):
    W, functions = np.array([[0.0], [2.0]]), [UserFunction(lambda w, k=k: k * w[0], "H(w)") for k in (1, 5)]
    for _ in range(2):
        with calls.journalled(tmp_path / "journal"):
            assert [calls.fill(np.empty(2), function, W)[1] for function in functions] == [2, 10]


def test_a_plain_off_among_five_weights_takes_few_calls_and_has_a_true_reference():
    made, shapes = [], np.array([0.8, 1.5, 3, 5, 9])
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 5)))[0]

    def log_prob(w):  # of the logarithms of gamma variables, turned
        made.append(None)
        return shapes @ (turn @ w) - np.exp(turn @ w).sum()

    result = ba.compare(ba.LogDensity(log_prob, np.zeros(5)), ["laplace"], 1)
    assert result.table.verdict[0] == "off" and len(made) <= 15_000
    reference, mean = result.reference(), special.digamma(shapes)
    limit = 4 * np.sqrt(special.polygamma(1, shapes) / reference.diagnostics["ess"])
    assert (np.abs(turn @ reference.mean - mean) < limit).all()
    assert (np.abs(turn @ result.fit("laplace").mean - mean) > limit).any()


def test_every_tail_is_followed_before_an_ok():
    visited = []

    def log_prob(w):
        visited.append(w.copy())
        return -w @ w / 2

    assert ba.compare(ba.LogDensity(log_prob, np.zeros(4)), ["laplace"], 1).table.verdict[0] == "ok"
    # Only a profile visits the corners of a small stencil far out along one weight.
    far = np.array([w for w in visited if np.sort(np.abs(w))[-1] > 10 and (np.abs(np.abs(w) - 0.3) < 1e-3).sum() == 2])
    assert (far.max(0) > 10).all() and (far.min(0) < -10).all()
