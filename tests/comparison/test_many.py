"""One model on many data sets: counts with a gamma prior, whose posterior and whose Laplace error are known exactly."""

import itertools
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from scipy import stats

import bayesapprox as ba
from bayesapprox.comparison.many.result import off_interval
from bayesapprox.comparison.progress import time_left
from bayesapprox.core import waiting

cloudpickle.register_pickle_by_value(sys.modules[__name__])  # a worker cannot import this module
LEVELS = [0.05, 0.5, 0.95]


def rate(y, hook=lambda: None):
    """The posterior of a Poisson rate under a flat prior, which is Gamma(1 + Σy, n)."""
    if min(y) < 0:
        raise ValueError("A count is negative.")

    def log_prob(W):
        hook()
        return sum(y) * np.log(W[:, 0]) - len(y) * W[:, 0]

    return ba.LogDensity(log_prob, [1.0], bounds=[(0, None)], names=["rate"], batched=True)


def counts(number):
    rng = np.random.default_rng(0)
    return {f"{k:03}": rng.poisson(10 ** rng.uniform(-1, 2.3), rng.integers(2, 9)) for k in range(number)}


def exact(y):
    return stats.gamma.ppf(LEVELS, 1 + sum(y), scale=1 / len(y))


def laplaces_error(y):
    ends = (1 + sum(y)) / len(y) * np.exp(stats.norm.ppf(LEVELS) / np.sqrt(1 + sum(y)))
    return np.abs(ends - exact(y)).max() / np.ptp(exact(y))


def shifts(result, datasets):
    estimates = result.estimates.set_index("dataset")[["low", "median", "high"]]
    return np.array([np.abs(estimates.loc[k] - exact(y)).max() / np.ptp(exact(y)) for k, y in datasets.items()])


def same(one, other):
    assert_frame_equal(one.table.drop(columns="seconds"), other.table.drop(columns="seconds"), check_exact=True)
    assert_frame_equal(one.estimates, other.estimates, check_exact=True)


@pytest.fixture(scope="module")
def serial():
    return ba.compare_many(rate, counts(12), ["laplace"])


def test_the_verdicts_are_true_and_the_estimates_right_where_the_shortcut_is_not(serial):
    datasets = counts(12)
    errors = np.array([laplaces_error(y) for y in datasets.values()])
    verdicts = serial.table.verdict.to_numpy()
    assert list(serial.table.dataset) == list(datasets) and serial.table.columns[0] == "dataset"
    assert set(verdicts[errors < 0.04]) == {"ok"} and set(verdicts[errors > 0.06]) == {"off"}
    assert errors.max() > 0.3 and shifts(serial, datasets).max() < 0.05
    assert (serial.estimates.method == np.where(verdicts == "ok", "laplace", "reference")).all()
    (row,) = serial.shares.itertuples()
    assert row.off_low == np.mean(verdicts == "off") and row.off_high == np.mean(verdicts != "ok")


def test_with_data_gives_the_rows_that_a_function_does():
    rng = np.random.default_rng(0)
    datasets = [{"X": rng.normal(size=(n, 2)), "y": rng.integers(2, size=n)} for n in (8, 30)]

    def make(data):
        return ba.Posterior(ba.Logistic(), data["X"], data["y"], ba.Ridge(1.0))

    result = ba.compare_many(make(datasets[0]), datasets, "laplace")
    same(result, ba.compare_many(make, datasets, "laplace"))
    assert result.sizes["size"].tolist() == [8, 30]
    with pytest.raises(ValueError, match="no variable"):
        ba.compare_many(make(datasets[0]), datasets, quantities=["slope"])


def test_a_row_depends_on_neither_the_others_nor_their_order_nor_the_workers(serial):
    some = dict(list(counts(12).items())[:5:-1])
    with ThreadPoolExecutor(2) as executor:
        found = ba.compare_many(rate, some, ["laplace"], executor=executor)
    expected = serial.table.set_index("dataset").loc[list(some)]
    assert found.table.error.tolist() == expected.error.tolist()
    assert ba.compare_many(rate, some, ["laplace"], seed=1).table.error.tolist() != expected.error.tolist()


def test_the_closed_form_stands_alone_by_default_and_no_default_samples():
    def line(y):
        return ba.Posterior(ba.LeastSquares(noise=1.0), np.ones((len(y), 1)), y, ba.Ridge(1.0))

    result = ba.compare_many(line, [np.full(3, 4.0)], betas=[1, 2])
    assert result.table.method.tolist() == ["closed-form"] * 2
    assert result.estimates["median"].tolist() == pytest.approx([3, 3], abs=0.01)
    assert ba.compare_many(rate, [[50, 60]]).table.method.tolist() == ["laplace", "taylor"]


def test_a_data_set_that_no_method_fits_still_gets_the_references_estimates():
    result = ba.compare_many(rate, [[3, 1]], ["closed-form"])
    assert result.table.verdict.tolist() == ["inapplicable"] and shifts(result, {0: [3, 1]}) < 0.05


def test_a_bad_data_set_costs_only_its_own_rows():
    def make(y):
        if y == "flat":
            return ba.LogDensity(lambda w: 0.0, [1.0], names=["rate"])
        return None if y == "nothing" else rate(y)

    datasets = {"first": [300], "negative": [3, -1], "wrong type": 7, "none": "nothing", "flat": "flat", "last": [400]}
    result = ba.compare_many(make, datasets, ["laplace"])
    table = result.table.set_index("dataset")
    assert table.verdict.drop("flat").tolist() == ["ok", "failed", "failed", "failed", "ok"]
    assert table.note["negative"] == "A count is negative." and table.note["wrong type"].startswith("TypeError")
    assert result.estimates["median"].notna().tolist() == [True, False, False, False, False, True]
    assert "negative: A count is negative." in str(result)


def test_an_iterator_that_raises_loses_one_data_set_and_a_generator_says_that_it_ended():
    table = ba.compare_many(rate, map(lambda text: [int(text)], ["300", "x", "400"]), ["laplace"]).table  # noqa: C417
    assert table.verdict.tolist() == ["ok", "failed", "ok"]
    with pytest.warns(UserWarning, match="later data sets are missing"):
        result = ba.compare_many(rate, ([int(text)] for text in ["300", "x", "400"]), ["laplace"])
    assert result.table.verdict.tolist() == ["ok", "failed"]


def test_an_endless_data_set_leaves_time_for_the_others(monkeypatch):
    monkeypatch.setattr(waiting, "_GRACE", 0)

    def make(y):
        while y == "endless":
            time.sleep(0.01)
        return rate(y)

    result = ba.compare_many(make, ["endless", [300]], ["laplace"], max_seconds=4)
    assert result.table.verdict.tolist() == ["unsure", "ok"] and result.stopped == "max_seconds"
    assert "max_seconds ran out" in result.table.note[0]


def test_an_endless_stream_is_read_as_it_is_needed_and_ctrl_c_keeps_what_is_settled():
    read, told = [], []

    def stream():
        for count in itertools.count(300):
            read.append(count)
            yield [count]

    def progress(done, total, what):
        told.append((done, total, len(read)))
        if done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as stop:
        ba.compare_many(rate, stream(), ["laplace"], progress=progress)
    assert told == [(1, None, 1), (2, None, 2), (3, None, 3)]
    assert stop.value.result.table.verdict.tolist() == ["ok"] * 3


def test_a_stopped_run_resumes_and_notices_a_changed_file(tmp_path, serial):
    datasets = counts(12)
    for label, y in datasets.items():
        np.savetxt(tmp_path / label, y)
    paths = {label: tmp_path / label for label in datasets}

    class Counted:
        name = "laplace"

        def fit(self, posterior, seed):
            os.environ["FITTED"] += "."  # a list would be part of the method, and so of the checkpoint's name
            return ba.Laplace().fit(posterior, seed)

    def stop_at_ten(done, total, what):
        if done == 8:
            raise KeyboardInterrupt

    def run(**options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("FITTED", "")
            result = ba.compare_many(lambda path: rate(np.loadtxt(path)), paths, Counted(), **options)
            return result, len(os.environ["FITTED"])

    with pytest.raises(KeyboardInterrupt) as stop:
        run(checkpoint=tmp_path / "kept", progress=stop_at_ten)
    assert stop.value.result.table.note[8:].str.contains("interrupted").all()
    (file,) = (tmp_path / "kept").iterdir()
    file.write_bytes(file.read_bytes()[:-5])  # as a kill in mid-write would leave it
    resumed, fitted = run(checkpoint=tmp_path / "kept")
    assert fitted == 5
    same(resumed, serial)
    np.savetxt(paths["003"], [500, 501])
    changed, fitted = run(checkpoint=tmp_path / "kept")
    assert fitted == 1 and changed.estimates["median"][3] == pytest.approx(501, abs=1)


def test_a_data_set_that_kills_its_local_worker_costs_only_its_own_row(serial):
    def make(y):
        return os._exit(1) if y is None else rate(y)

    datasets = counts(12)
    result = ba.compare_many(make, {"fatal": None} | datasets, ["laplace"], n_jobs=2)
    fatal = result.table.dataset == "fatal"
    assert result.table.note[fatal].str.contains("worker died").all()
    assert result.table.error[~fatal].tolist() == serial.table.error.tolist()


def test_a_dask_cluster_that_loses_a_worker_midway(serial, tmp_path):
    distributed = pytest.importorskip("distributed")
    home, marker, midway = os.getpid(), tmp_path / "killed", counts(12)["007"]

    def make(y):
        if np.array_equal(y, midway) and os.getpid() != home and not marker.exists():
            marker.touch()
            os._exit(1)
        return rate(y)

    where = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, **where)
    with cluster, distributed.Client(cluster) as client:
        same(ba.compare_many(make, counts(12), ["laplace"], executor=client.get_executor()), serial)
    assert marker.exists()


def test_a_worker_that_makes_another_posterior_is_refused():
    home = threading.get_ident()
    with ThreadPoolExecutor(1) as executor, pytest.raises(ValueError, match="another density"):
        ba.compare_many(lambda y: rate([y + (threading.get_ident() == home)]), [-5, 300], "map", executor=executor)


def test_the_time_left_goes_by_the_recent_pace():
    resumed, fitted = np.linspace(30, 30.1, 10), 30 + 6 * np.arange(1, 21)
    assert time_left(resumed, 100) == "" and time_left([*resumed, *fitted], 100) == "about 10 minutes left"


def test_quick_data_sets_travel_in_tasks_of_many():
    class Counting(ThreadPoolExecutor):
        tasks = 0

        def submit(self, *arguments):
            self.tasks += 1
            return super().submit(*arguments)

    with Counting(1) as executor:
        result = ba.compare_many(rate, [[-1]] * 2000, ["laplace"], executor=executor)
    assert len(result.table) == 2000 and executor.tasks < 100


def test_a_sample_is_judged_and_the_rest_are_right_all_the_same():
    datasets = counts(24)
    result = ba.compare_many(rate, datasets, ["map", "laplace"], judged=12)
    rest = result.table[result.table.verdict == "unjudged"]
    assert len(rest) == 12 and set(rest.method) == {"laplace"}
    assert shifts(result, datasets).max() < 0.08 < rest.error.max()
    assert "ok" not in set(result.estimates.verdict[result.estimates.dataset.isin(rest.dataset[rest.error.isna()])])
    row = result.shares.set_index("method").loc["laplace"]
    assert row.off_low < np.mean([laplaces_error(y) > 0.05 for y in datasets.values()]) < row.off_high
    backwards = ba.compare_many(rate, dict(reversed(datasets.items())), ["map", "laplace"], judged=12).table
    assert set(backwards.dataset[backwards.verdict == "unjudged"]) == set(rest.dataset)


@given(st.integers(2, 60), st.data())
def test_the_interval_covers_the_true_share_as_often_as_it_claims(total, data):
    judged, off = data.draw(st.integers(1, min(total, 12))), data.draw(st.integers(0, total))
    ends = np.array([off_interval(seen, 0, judged, total) for seen in range(judged + 1)])
    covers = (ends[:, 0] <= off / total) & (off / total <= ends[:, 1])
    assert stats.hypergeom.pmf(range(judged + 1), total, off, judged) @ covers >= 0.95 - 1e-9


def test_the_interval_is_clopper_and_pearsons_among_very_many():
    expected = stats.beta.ppf(0.025, 20, 81), stats.beta.ppf(0.975, 26, 75)
    assert off_interval(20, 5, 100, 10**6) == pytest.approx(expected, abs=1e-3)


def test_it_is_saved_loaded_and_reported_with_its_labels_as_text(tmp_path):
    datasets = {"<script>$^$": [0, 1], ("a", np.int64(1)): [300], 7: [2], "7": [-1], pd.Timestamp("2020-01-01"): [90]}
    result = ba.compare_many(rate, datasets, ["laplace"])
    assert result.table.dataset.tolist() == list(datasets)
    result.save(tmp_path / "many.nc")
    loaded = ba.load(tmp_path / "many.nc")
    assert loaded.table.dataset.tolist() == ["<script>$^$", ("a", 1), 7, "7", "2020-01-01 00:00:00"]
    assert_frame_equal(loaded.estimates.iloc[:, 1:], result.estimates.iloc[:, 1:], check_exact=True)
    assert str(loaded) == str(result) and len(str(result).splitlines()) < 24
    loaded.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page and "&lt;script&gt;$^$" in page and page.count("<img") == 2 and "β" not in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((rate, []), "is empty"),
        ((rate, pd.DataFrame({"y": [1]})), "groupby"),
        (("model.stan", [[1]]), "or a function that makes one"),
        ((rate, [[1]], ["laplas"]), "laplas"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        ba.compare_many(*arguments)


def test_an_unjudged_data_set_gets_the_probability_of_an_event_given_as_a_number():
    def normal(centre):
        return ba.LogDensity(lambda W: -np.square(W[:, 0] - centre) / 2, [0.1], names=["w"], batched=True)

    positive = {"positive": lambda v: 1.0 * (v["w"] > 0)}
    estimates = ba.compare_many(normal, [0.5, 0.6, 0.7], "laplace", quantities=positive, judged=1).estimates
    assert "unjudged" in set(estimates.verdict)
    assert estimates["median"].to_numpy() == pytest.approx(stats.norm.cdf([0.5, 0.6, 0.7]), abs=0.01)


def test_methods_share_the_climb_to_the_mode_and_each_is_charged_for_it():
    points = []

    def log_density(w):
        points.append(w)
        return 50 * w[0] - np.exp(w[0])

    def compared(*methods):
        points.clear()
        table = ba.compare(ba.LogDensity(log_density, [1.0]), methods, 1).table
        return table.set_index("method").evaluations, sum(w[0] == 1 for w in points)

    laplace, taylor = ba.Laplace(diagnose=False), ba.Taylor(diagnose=False)
    alone, visits_to_init = compared(taylor)
    together, shared_visits_to_init = compared(laplace, taylor)
    assert together["taylor"] == alone["taylor"] and shared_visits_to_init == visits_to_init
