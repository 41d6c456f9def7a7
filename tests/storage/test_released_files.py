"""Whatever a release saved or pickled still loads, and gives the numbers that it gave then."""

import json
import runpy
import zipfile
from pathlib import Path

import pytest

from bayesapprox.storage import schema

SAVED = Path(__file__).with_name("saved")
numbers = runpy.run_path(str(SAVED / "examples.py"))["numbers"]


def test_every_version_of_the_format_has_its_archive():
    assert {path.stem for path in SAVED.glob("*.zip")} == {f"version-{n + 1}" for n in range(schema.VERSION)}


def members():
    for archive in sorted(SAVED.glob("version-*.zip")):
        for name, expected in json.loads(zipfile.Path(archive, "numbers.json").read_text()).items():
            yield pytest.param(archive, name, expected, id=f"{archive.stem}/{name}")


@pytest.mark.parametrize("archive, name, expected", list(members()))
def test_it_gives_the_same_numbers(archive, name, expected, tmp_path):
    (tmp_path / name).write_bytes(zipfile.Path(archive, name).read_bytes())
    assert numbers(tmp_path / name) == pytest.approx(expected, rel=1e-6, abs=1e-9)
