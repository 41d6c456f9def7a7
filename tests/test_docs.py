"""The manual's code runs, its links lead somewhere, and its reference is complete."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import bayesapprox as ba
from bayesapprox.cli import main

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), ROOT / "figures/README.md"]


def text(page):
    return page.read_text(encoding="utf-8")


def code_blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", text(page), re.MULTILINE | re.DOTALL)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", list(filter(code_blocks, PAGES)), ids=name_of)
def test_the_code_runs(page, tmp_path, monkeypatch, capsys):
    """In order, with one namespace a page. Of the shell commands, those of this program are run."""
    for library in re.findall(r"^import (numpyro|pymc|blackjax|torch)\b", text(page), re.MULTILINE):
        pytest.importorskip(library)
    shutil.copytree(ROOT / "bayesapprox/datasets", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    namespace = {"__name__": "manual"}
    for language, code in code_blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        for command in re.findall(r"^bayesapprox (.*)", code, re.MULTILINE):
            with pytest.raises(SystemExit) as stopped:
                main(shlex.split(command.replace("bayesapprox/datasets", "data")))
            assert stopped.value.code == 0, command
    plt.close("all")
    assert capsys.readouterr().out or len(list(tmp_path.iterdir())) > 1
    if page == ROOT / "README.md":
        verdicts = namespace["result"].table.query("beta == 1").set_index("method").verdict
        assert verdicts[["map", "laplace", "taylor"]].tolist() == ["off", "off", "ok"]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#\s]*)#?([^)\s]*)\)", text(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_reference_names_everything_public():
    named = set(re.findall(r"`(\w+)", text(ROOT / "docs/api.md")))
    for module in (ba, ba.plots, ba.habitat, ba.lectures):
        assert set(module.__all__) <= named
