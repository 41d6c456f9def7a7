"""What a comparison tells its reader: each quantity's verdict, the costs, and advice that is true."""

import re

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.special import ndtr

import bayesapprox as ba
from bayesapprox.comparison import planning
from bayesapprox.core import waiting


def half_skewed(count=2):
    """The last weight is the logarithm of a gamma variable, and the others are standard normal."""

    def log_prob(W):
        return 1.5 * W[:, -1] - np.exp(W[:, -1]) - np.square(W[:, :-1]).sum(1) / 2

    return ba.LogDensity(
        log_prob, np.full(count, 0.3), names=[*(f"z[{i}]" for i in range(count - 1)), "s"], batched=True
    )


@pytest.fixture(scope="module")
def result():
    quantities = {"normal": "z[0]", "skewed": "s", "two": lambda v: 2 + 0 * v["s"]}
    return ba.compare(half_skewed(), {"quick": ba.Laplace(diagnose=False)}, 1, quantities=quantities)


def text_of(path):
    page = re.sub(r"<style>.*</style>|<img [^>]*>", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)
    return " ".join(re.sub("<.*?>", " ", page).split())


def test_each_quantity_has_its_own_verdict_wherever_it_is_shown(result, tmp_path):
    assert result.table.verdict.tolist() == ["off"] and "It is ok for 'normal'" in result.table.note[0]
    assert result.intervals().query("method == 'quick'").verdict.tolist()[:2] == ["ok", "off"]
    result.report(tmp_path / "report.html")
    for text in str(result), text_of(tmp_path / "report.html"):
        assert re.search(r"normal +ok .*skewed +off", text, re.DOTALL)


def test_a_report_of_ordinary_bayes_has_no_tempering_no_constant_and_no_python(result, tmp_path):
    result.report(tmp_path / "report.html")
    text = text_of(tmp_path / "report.html")
    assert not re.search(r"β|temper|best\(\)| two (ok|off|unsure) ", text)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.index("beside the reference&#39;s") < page.index("<h2>Verdicts")
    assert "best()" in result.recommendation


def test_a_single_number_comes_before_a_long_vector():
    found = ba.compare(half_skewed(14), "map", 1, metric="intervals")
    assert re.search(r"interval\n  s +off", str(found)) and "4 are shown, of 14" in str(found)


def test_a_fit_keeps_its_verdict_in_arviz_and_in_a_file(result, tmp_path):
    result.fit("quick").save(tmp_path / "fit.nc")
    for fit in result.fit("quick"), ba.load(tmp_path / "fit.nc", model=result.posterior):
        assert fit.verdict == "off" and "'skewed'" in fit.to_arviz(50).posterior.attrs["warnings"]
    alone = ba.Laplace(diagnose=False).fit(result.posterior)
    assert alone.verdict is None and not alone.warnings
    good = ba.compare(result.posterior, {"mine": alone}, 1, quantities=["z[0]"]).best()
    assert good.verdict == "ok" and not good.warnings and alone.verdict is None


def test_the_references_cost_stands_beside_the_methods(result):
    cost = result.reference().diagnostics["evaluations"]
    assert re.search(rf"reference +{cost:,.0f} ", str(result))
    lines = ba.plots.error_vs_cost(result, ax=Figure()).axes[0].lines
    assert any(list(line.get_xdata()) == [cost, cost] for line in lines)


def test_it_says_what_a_shortcut_saves_or_to_just_sample(result):
    assert "just sample" in result.recommendation
    cheap = ba.compare(half_skewed(), {"quick": ba.Laplace(diagnose=False)}, 1, quantities=["z[0]"])
    saving = cheap.reference().diagnostics["evaluations"] / cheap.table.evaluations[0]
    said = re.search(r"([\d,.]+) times fewer", cheap.recommendation)[1]
    assert float(said.replace(",", "")) == pytest.approx(saving, rel=0.05) and "sample" not in cheap.recommendation
    sampled = ba.compare(half_skewed(), "emcee", 1, quantities=["z[0]"], tolerance=0.2)
    assert sampled.table.verdict[0] == "ok" and "just sample" in sampled.recommendation


def test_a_default_sampler_has_a_budget_and_one_that_is_named_has_none(monkeypatch):
    monkeypatch.setattr(planning, "DEFAULT_SAMPLER_BUDGET", 6000)
    by_default = ba.compare(half_skewed(), betas=1).table.set_index("method").loc["emcee"]
    assert by_default.evaluations <= 6000 < ba.compare(half_skewed(), "emcee", 1).table.evaluations[0]
    assert "name it in methods" in by_default.note


def test_workers_are_advised_only_where_they_would_help(monkeypatch):
    monkeypatch.setattr(waiting, "ANNOUNCED_FROM", 0)
    for betas, helps in (1, False), ([1, 2], True):
        with pytest.warns(UserWarning, match="will take") as caught:
            ba.compare(half_skewed(), "map", betas)
        assert ("n_jobs" in str(caught[0].message)) == helps


def test_quantities_that_were_given_are_not_asked_for():
    stopped = ba.compare(half_skewed(), "map", 1, quantities=["s"], max_seconds=1e-9)
    with pytest.raises(ba.NotApplicable, match="max_seconds ran out") as refusal:
        stopped.intervals()
    assert "quantities" not in str(refusal.value)


def test_an_event_that_no_draw_met_is_bounded_by_the_number_of_draws():
    draws = np.random.default_rng(0).normal(size=(4, 500, 1))
    edge = draws.max() + 1e-9
    posterior = ba.LogDensity(lambda w: -w @ w / 2, [0.1], names=["w"])
    result = ba.compare(posterior, ["laplace"], 1, quantities={"far": lambda v: v["w"] > edge}, reference=draws)
    bound = float(re.search(r"probability <([\d.]+)", str(result))[1])
    assert 1e-4 < ndtr(-edge) < bound < 0.003
