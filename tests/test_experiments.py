"""Every figure script runs in quick mode, writes a figure with its numbers, and leaves the committed ones alone."""

import runpy
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest

ROOT = Path(__file__).resolve().parent.parent
SCRIPTS = [path for path in sorted((ROOT / "experiments").glob("*.py")) if path.stem != "common"]


def committed():
    return {path.name: path.stat().st_mtime_ns for path in (ROOT / "figures").iterdir()}


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_quick_mode(script, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(script.parent)
    monkeypatch.setattr(sys, "argv", [str(script), "--quick"])
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before, open_figures = committed(), plt.get_fignums()

    runpy.run_path(str(script), run_name="__main__")

    pictures = list(tmp_path.rglob("*.png"))
    assert pictures
    for picture in pictures:
        assert plt.imread(picture).std() > 0
        numbers = pd.read_csv(picture.with_suffix(".csv"))
        assert numbers.select_dtypes("number").notna().any(axis=None)
    assert committed() == before
    assert plt.get_fignums() == open_figures


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_the_gallery_links_each_script(script):
    assert f"(../experiments/{script.name})" in (ROOT / "figures" / "README.md").read_text(encoding="utf-8")
