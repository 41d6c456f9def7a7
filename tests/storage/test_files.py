import csv
import errno
import io
import json
import os

import pandas as pd
import pytest

from bayesapprox.storage import files
from bayesapprox.tables.writing import csv_text


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != files.LEDGER}


def fail_on_call(monkeypatch, name, number, error):
    real, calls = getattr(os, name), []

    def failing(*arguments):
        calls.append(arguments)
        if len(calls) == number:
            raise error
        return real(*arguments)

    monkeypatch.setattr(os, name, failing)


@pytest.fixture
def folder(tmp_path):
    made = files.Folder(tmp_path, "compare")
    made.write({"a": b"old", "b": b"old"})
    return made


def test_a_second_run_replaces_only_its_own_files(folder, tmp_path):
    (tmp_path / "notes").write_bytes(b"mine")
    files.Folder(tmp_path, "other command").write({"c": b"kept"})
    folder.write({"a": b"new"})
    assert contents(tmp_path) == {"a": b"new", "c": b"kept", "notes": b"mine"}


def test_a_file_that_the_user_edited_is_theirs(folder, tmp_path):
    (tmp_path / "b").write_bytes(b"edited")
    with pytest.raises(ValueError, match="'b'"):
        folder.write({"a": b"new", "b": b"new"})
    assert contents(tmp_path) == {"a": b"old", "b": b"edited"}
    folder.write({"a": b"new"})
    assert contents(tmp_path) == {"a": b"new", "b": b"edited"}


def test_the_ledger_cannot_reach_outside_its_folder(folder, tmp_path):
    inner = tmp_path / "inner"
    inner.mkdir()
    digest = json.loads((tmp_path / files.LEDGER).read_text())["written"]["compare"][0][1]
    (inner / files.LEDGER).write_text(json.dumps({"written": {"compare": [["../a", digest]]}}))
    files.Folder(inner, "compare").write({"c": b"new"})
    assert (tmp_path / "a").read_bytes() == b"old"


def test_a_full_disk_leaves_the_earlier_results(folder, tmp_path, monkeypatch):
    fail_on_call(monkeypatch, "fsync", 2, OSError(errno.ENOSPC, "No space left on device"))
    with pytest.raises(OSError, match="No space"):
        folder.write({"a": b"new", "b": b"new"})
    assert contents(tmp_path) == {"a": b"old", "b": b"old"}


@pytest.mark.parametrize("held", ["b", "d"])
def test_a_file_held_open_leaves_all_the_earlier_results(folder, tmp_path, monkeypatch, held):
    """As on Windows, where b cannot be replaced, nor the outdated d removed, while Excel shows it."""
    folder.write(before := {"a": b"old", "b": b"old", "d": b"old"})

    def refusing(real):
        def call(*paths):
            if tmp_path / held in paths:
                raise PermissionError(errno.EACCES, "Access is denied")
            return real(*paths)

        return call

    with monkeypatch.context() as windows:
        windows.setattr(os, "replace", refusing(os.replace))
        windows.setattr(os, "unlink", refusing(os.unlink))
        with pytest.raises(PermissionError, match=f"open in another program.*{held}'"):
            folder.write({"a": b"new", "c": b"new", "b": b"new"})
    assert contents(tmp_path) == before
    folder.write({"a": b"new"})
    assert contents(tmp_path) == {"a": b"new"}


def test_a_run_that_was_killed_while_swapping_files_does_not_block_the_next(folder, tmp_path, monkeypatch):
    fail_on_call(monkeypatch, "replace", 3, KeyboardInterrupt())
    monkeypatch.setattr(files.ExitStack, "callback", lambda *_: None)  # a kill undoes nothing
    with pytest.raises(KeyboardInterrupt):
        folder.write({"a": b"new", "b": b"new"})
    assert contents(tmp_path) == {"a": b"new", "b": b"old"}
    folder.write({"a": b"newer", "b": b"newer"})
    assert contents(tmp_path) == {"a": b"newer", "b": b"newer"}


def test_text_cannot_pass_for_a_formula():
    table = pd.DataFrame({"=name": ["=1+1", "@x", " +A1", "-2", "a\r=1", None], "number": -1.5})
    rows = list(csv.reader(io.StringIO(csv_text(table), newline="")))
    assert [row[0] for row in rows] == ["'=name", "'=1+1", "'@x", "' +A1", "-2", "a\r=1", ""]
    assert rows[1][1] == "-1.5"


def test_any_name_and_any_whole_number_reach_a_csv_file():
    table = pd.DataFrame({"self": ["a", "b"], "id": pd.Series([2**60 + 1, None], dtype=object), "day": pd.NaT})
    table.loc[0, "day"] = pd.Timestamp("2020-01-02")
    assert csv_text(table) == f"self,id,day\na,{2**60 + 1},2020-01-02\nb,,\n"
