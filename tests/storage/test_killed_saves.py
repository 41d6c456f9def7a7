"""A save that is killed leaves a temporary file, which the next save in that folder removes."""

import os
import subprocess
import sys

from bayesapprox.storage import files

PAUSED_SAVE = """
import os, sys
from bayesapprox.storage import files

def pause(descriptor):
    print(flush=True)
    input()

os.fsync = pause
files.write(sys.argv[1], b"theirs")
"""


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_killed_saves_file_is_removed_and_a_running_ones_is_not(tmp_path):
    (tmp_path / ".bayesapprox-notes.tmp").write_text("the user's own")
    command = [sys.executable, "-c", PAUSED_SAVE, tmp_path / "theirs.nc"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        files.write(tmp_path / "ours.nc", b"ours")
        assert len(names(tmp_path)) == 3
        other.kill()
    files.write(tmp_path / "ours.nc", b"ours")
    assert names(tmp_path) == [".bayesapprox-notes.tmp", "ours.nc"]


def test_without_locks_only_old_files_are_removed(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "fcntl", None)
    old, recent = (tmp_path / f".bayesapprox-{12 * digit}.tmp" for digit in "01")
    old.touch()
    recent.touch()
    os.utime(old, (0, 0))
    files.write(tmp_path / "ours.nc", b"ours")
    assert names(tmp_path) == [recent.name, "ours.nc"]
