"""The atlas runs on any folder of Stan programs, resumes, keeps to its time limit, and notices a wrong answer."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("stanli")
pytest.importorskip("resource")
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from experiments.atlas import audit, jobs, run

RATES = """
data { array[2] int seen; }
parameters { vector<lower=0>[2] rate; }
model { rate ~ exponential(1); seen ~ poisson(rate); }
"""


def test_a_folder_is_judged_audited_and_resumed(tmp_path, capsys):
    (tmp_path / "rates.stan").write_text(RATES)
    (tmp_path / "rates.json").write_text(json.dumps({"seen": [400, 900]}))
    (tmp_path / "broken.stan").write_text("parameters { real x }")
    work, arguments = tmp_path / "work", [str(tmp_path), "--methods", "map,laplace", "--work", str(tmp_path / "work")]
    run.main(arguments)
    table = pd.read_csv(work / "atlas.csv").set_index("posterior")
    assert table.verdict["rates"].tolist() == ["off", "ok"]
    assert table.warned["rates"].tolist() == [False, False]  # MAP is off, but it is only the comparison that says so
    assert table.agrees["rates"].all() and not table.contradicted["rates"].any()
    assert table.status["broken"].tolist() == ["failed"] * 2
    assert "1 of those got an ok or an off" in capsys.readouterr().out
    assert (work / "atlas.png").stat().st_size

    # Draws of another posterior are the control. The program is gone, so the rest must come from what was kept.
    (tmp_path / "rates.stan").write_text("")
    wrong = np.random.default_rng(0).gamma([430, 901], 0.5, (4, 1000, 2))
    (work / "rates.json").write_text(json.dumps([{"rate[1]": a, "rate[2]": b} for a, b in wrong.mT.tolist()]))
    run.main([*arguments, "--draws", str(work)])
    table = pd.read_csv(work / "atlas.csv").set_index("posterior")
    assert not table.agrees["rates"].any() and table.contradicted["rates"].tolist() == [False, True]


def test_the_verdicts_are_reported_without_any_run_of_stans(tmp_path, capsys):
    (tmp_path / "rates.stan").write_text(RATES)
    (tmp_path / "rates.json").write_text(json.dumps({"seen": [400, 900]}))
    run.main([str(tmp_path), "--methods", "map,laplace", "--work", str(tmp_path), "--stan-seconds", "0"])
    assert pd.read_csv(tmp_path / "atlas.csv").verdict.tolist() == ["off", "ok"]
    printed = capsys.readouterr().out
    assert "Of the other 1, 1 got an ok or an off" in printed and "times Stan's" not in printed
    assert (tmp_path / "atlas.png").stat().st_size


@pytest.mark.parametrize(("method", "verdict"), [("map", "off"), ("closed-form", "inapplicable")])
def test_the_figure_is_drawn_where_no_fit_checks_itself(tmp_path, method, verdict):
    (tmp_path / "rates.stan").write_text(RATES)
    (tmp_path / "rates.json").write_text(json.dumps({"seen": [400, 900]}))
    run.main([str(tmp_path), "--methods", method, "--work", str(tmp_path)])
    assert pd.read_csv(tmp_path / "atlas.csv").verdict.tolist() == [verdict]
    assert (tmp_path / "atlas.png").stat().st_size


def test_a_job_out_of_time_is_tried_again_only_with_more(tmp_path):
    def endless():
        while True:
            pass

    path = tmp_path / "job.json"
    assert jobs.cached(path, 1, lambda: jobs.capped(1, endless))["status"] == "out of time"
    assert jobs.cached(path, 1, dict)["status"] == "out of time"
    assert jobs.cached(path, 2, dict)["status"] == "done"


def test_the_errors_of_quantiles_are_those_of_theory():
    found, se = audit.quantiles(np.random.default_rng(0).normal(size=(8000, 50)))
    assert se.mean(1) == pytest.approx(np.array([2.113, 1.253, 2.113]) / np.sqrt(8000), rel=0.1)
    assert found.mean(1) == pytest.approx([-1.645, 0, 1.645], abs=0.015)
