"""A small seeded slice of the audit: the verdicts are true, and with a poor reference they are not."""

from pathlib import Path

import pandas as pd
import pytest


def test_verdicts_are_true_and_the_control_fails(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    from experiments.audit import problems, products, run, scores

    seeds = [*range(6), *range(15, 21)]
    table = pd.concat(run.audit(seed, 5, ["map", "laplace", "taylor", "emcee"]) for seed in seeds)
    real, control = scores.summarise(table), scores.summarise(scores.control(table))
    assert set(table.kind) == set(problems.KINDS[: len(products.KINDS)]) and real["sampled"] >= 3
    assert real["false ok"] == real["false off"] == real["silent"] == real["crashed"] == 0 and real["unsure"] < 0.1
    assert real["within 2 se"] == pytest.approx(0.95, abs=0.15)  # of some twenty rows, which share their references
    assert control["false ok"] > 0 and not scores.passes(control)
