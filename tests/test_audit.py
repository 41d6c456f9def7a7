"""A small seeded slice of the audit, and checks that its exact answers and its scoring are themselves right."""

from collections import Counter
from functools import partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special, stats

import bayesapprox as ba


@pytest.fixture
def audit(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    return SimpleNamespace(
        **{name: import_module(f"experiments.audit.{name}") for name in ("problems", "run", "scores")}
    )


def test_verdicts_are_true_and_the_control_fails(audit):
    """Two problems of each kind of regression, and one of each other shape that takes only a second or two."""
    seeds = [*range(6), *range(15, 21), 6, 38, 8, 9, 11]
    table = pd.concat(audit.run.audit(seed, 5, ["map", "laplace", "taylor", "emcee"]) for seed in seeds)
    real, control = audit.scores.summarise(table), audit.scores.summarise(audit.scores.control(table))
    assert table.kind.nunique() >= 11 and real["sampled"] >= 3 and "intervals" in set(table.metric)
    assert real["false ok"] == real["false off"] == real["silent"] == real["crashed"] == 0 and real["unsure"] < 0.1
    # The rows of a problem share a reference and miss together, so the share has the binomial error of the references.
    least = 0.95 - 3 * np.sqrt(0.95 * 0.05 / real["sampled"])
    overconfident = audit.scores.summarise(table.assign(error_se=table.error_se / 3))
    assert real["within 2 se"] > least > overconfident["within 2 se"]
    assert control["false ok"] > 0 and not audit.scores.passes(control)


def test_a_whole_audit_has_enough_of_every_kind(audit):
    kinds = Counter(map(audit.problems.kind_of, audit.problems.seeds(910_000)))
    assert kinds.total() >= 400 and kinds.pop("many-weights") == 12 and min(kinds.values()) >= 20 and len(kinds) == 15


@pytest.mark.parametrize("kind", ["periodic", "labels", "curved-ridge", "bound", "plateau", "wide-funnel"])
def test_the_exact_draws_and_integral_belong_to_the_density(audit, kind):
    """For any density q, the posterior mean of q / exp(log density) is 1 / Z. Here q is narrow, about one draw."""
    for seed in audit.problems.seeds(0, [kind], 6):
        problem = audit.problems.generate(seed, 3)
        if problem.log_z is None:
            continue
        draws, rng = problem.draws, np.random.default_rng(0)
        free = problem.posterior.unconstrained()
        u = problem.posterior.space.transform.unconstrain(draws)
        heights = free.values(u)
        centre = u[rng.choice(len(u), p=problem.weights)]
        near = u[np.argsort(np.square((u - centre) / stats.iqr(u, axis=0)).sum(1))[:3000]]
        q = stats.multivariate_normal(near.mean(0), np.cov(near.T) / 4)
        found = -special.logsumexp(q.logpdf(u) - heights, b=problem.weights)
        assert found == approx(problem.log_z, abs=0.1), seed


def test_the_large_problems_draws_belong_to_their_densities(audit):
    """Where the density is Gaussian, the marginals are Laplace's."""
    for seed in (35, 71):
        problem = audit.problems.generate(seed)
        d = len(problem.posterior.names)
        pull = problem.posterior.gradient(np.zeros(d))
        cov = np.linalg.inv(pull - problem.posterior.gradient(np.eye(d)))
        exact, wide = (ba.Approximation.from_gaussian(problem.posterior, cov @ pull, s * cov) for s in (1, 4))
        assert problem.true_error(exact, "weights") < 0.002
        assert problem.true_error(wide, "weights") == approx(np.sqrt(2 / np.pi), abs=0.003)
        assert problem.true_error(wide, "intervals") == approx(0.5, abs=0.003)


@pytest.mark.parametrize(
    ("row", "counted"),
    [
        ({"verdict": "ok", "true_error": 0.13}, "false ok"),
        ({"verdict": "ok", "true_error": np.inf, "kind": "improper"}, "false ok"),
        ({"verdict": "off", "true_error": 0.08}, "false off"),
        ({"verdict": "unsure", "true_error": 0.01}, "unsure"),
        ({"verdict": "no warning", "method": "emcee alone", "true_error": 0.2}, "silent"),
        ({"verdict": "no warning", "method": "emcee alone", "evidence_error": -22, "evidence_se": 0.01}, "silent"),
        ({"verdict": "crashed"}, "crashed"),
        ({"verdict": "ok", "true_error": 0.11}, None),
        ({"verdict": "warned", "method": "emcee alone", "true_error": 9}, None),
    ],
)
def test_each_fault_fails_the_audit(audit, row, counted):
    summary = audit.scores.summarise(pd.DataFrame([{"seed": 0, "tolerance": 0.1} | row], columns=audit.run.COLUMNS))
    assert summary[counted] == 1 and not audit.scores.passes(summary) if counted else audit.scores.passes(summary)


def test_a_stopped_audit_resumes(audit, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(audit.run, "audit", partial(audit.run.audit, largest=1, methods=["laplace"]))
    options = ["--first", "0", "--kinds", "regular", "--jobs", "1", "--out", str(tmp_path), "--problems"]
    audit.run.main([*options, "1"])
    first = (tmp_path / "audit.csv").read_text()
    capsys.readouterr()
    audit.run.main([*options, "2", "--resume"])
    printed = capsys.readouterr()
    assert (tmp_path / "audit.csv").read_text().startswith(first) and "seed 0," not in printed.err
    assert "| **all** | 2 |" in printed.out
