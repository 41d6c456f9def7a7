"""A checkpoint is used only if the density, which may read a file, still gives the values that it gave."""

import numpy as np
import pytest
from scipy import stats

import bayesapprox as ba
from bayesapprox.core import calls
from bayesapprox.core.records import RecordFile


def walled(path):
    """A standard normal below the number in the file."""

    def log_prob(W):
        return np.where(W[:, 0] < float(path.read_text()), -(W[:, 0] ** 2) / 2, -np.inf)

    return ba.LogDensity(log_prob, [-0.1], batched=True)


def mean(result):
    return result.reference().mean[0]


@pytest.mark.parametrize(("before", "after"), [(9, 1.9), (1.2, 9), (1.2, 1.6)])
def test_a_wall_that_has_moved_is_noticed(tmp_path, before, after):
    path = tmp_path / "wall.txt"
    for wall in before, after:
        path.write_text(str(wall))
        result = ba.compare(walled(path), "map", 1, checkpoint=tmp_path / "kept")
        assert mean(result) == pytest.approx(stats.truncnorm.mean(-np.inf, wall), abs=0.02)


def test_a_quantity_that_reads_a_changed_file_is_noticed(tmp_path):
    path = tmp_path / "dose.txt"
    normal = ba.LogDensity(lambda W: -(W[:, 0] ** 2) / 2, [0.1], names=["a"], batched=True)
    quantities = {"shifted": lambda v: v["a"] + float(path.read_text())}
    for dose in 0, 5:
        path.write_text(str(dose))
        result = ba.compare(normal, "laplace", 1, quantities=quantities, checkpoint=tmp_path / "kept")
        assert result.intervals()["median"].tolist() == pytest.approx([dose, dose], abs=0.05)


def test_an_unfinished_rounds_values_are_dropped_if_the_function_changed_away_from_its_start(tmp_path, monkeypatch):
    monkeypatch.setattr(calls, "SLOW_CALL", 0)
    path = tmp_path / "wall.txt"

    def log_prob(w):
        return -(w[0] ** 2) / 2 if w[0] < float(path.read_text()) else -np.inf

    path.write_text("9")
    with monkeypatch.context() as patch:
        patch.setattr("bayesapprox.storage.checkpoint.Checkpoint.keep_round", lambda *_: None)
        ba.compare(ba.LogDensity(log_prob, [-0.1]), "map", 1, checkpoint=tmp_path / "kept")
    assert [file.suffix for file in (tmp_path / "kept").iterdir()] == [".calls"]
    path.write_text("1")
    result = ba.compare(ba.LogDensity(log_prob, [-0.1]), "map", 1, checkpoint=tmp_path / "kept")
    assert mean(result) == pytest.approx(stats.truncnorm.mean(-np.inf, 1), abs=0.02)


def test_a_file_cut_anywhere_keeps_its_whole_records_and_can_grow_again(tmp_path):
    path, keys = tmp_path / "records", [bytes([k]) * 32 for k in range(3)]
    records = RecordFile(path)
    records.append(keys[0], b"first")
    first = records.size
    records.append(keys[1], b"second")
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        RecordFile(path).append(keys[2], b"third")
        assert list(map(RecordFile(path).get, keys)) == [b"first" if length >= first else None, None, b"third"]
    path.write_bytes(whole.replace(b"first", b"worst"))
    assert list(map(RecordFile(path).get, keys)) == [None, b"second", None]
