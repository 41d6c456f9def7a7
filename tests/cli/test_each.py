"""bayesapprox compare --each"""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import bayesapprox as ba

COUNTS = """data { int N; array[N] int<lower=0> y; real shape; } parameters { real<lower=0> rate; }
model { rate ~ gamma(shape, 1); y ~ poisson(rate); }"""


def written(name):
    return pd.read_csv(f"out/{name}.csv", dtype={"dataset": str}, keep_default_na=False, na_values=[""])


def test_each_group_gets_the_interval_of_its_own_rows_whatever_the_others_scale(run):
    rng = np.random.default_rng(0)
    scales = {"007": 1e-3, "7": 1.0, "NA": 1e5, "=A1": 10.0}
    table = pd.DataFrame({"store": np.tile(list(scales), 40), "week": np.repeat(np.arange(40), 4)})
    table["sales"] = table.store.map(scales) * (0.02 * table.week + rng.normal(size=160))
    pd.concat([table, pd.DataFrame({"store": ["", "new"], "week": 1, "sales": 2})]).to_csv("rows.csv", index=False)
    done = run("compare", "rows.csv", "--target", "sales", "--each", "store", "--out", "out")
    assert done.status == 0 and "with no label in 'store'" in done.err and len(done.out.splitlines()) < 24
    found = written("estimates").query("quantity == 'week'")
    assert found.dataset.tolist() == ["007", "7", "NA", "'=A1", "new"]
    for label, row in zip(scales, found.itertuples(), strict=False):
        line = stats.linregress(*table[table.store == label][["week", "sales"]].to_numpy().T)
        ends = stats.t.interval(0.9, 38, line.slope, line.stderr)
        assert (row.low, row.high) == pytest.approx(ends, abs=0.15 * line.stderr)
    assert written("table").verdict.tolist() == ["ok"] * 4 + ["failed"]
    assert ".unfinished" not in os.listdir("out") and len(ba.load("out/comparison.nc").sizes) == 5


def test_a_group_with_one_class_or_a_missing_level_gets_an_answer_or_a_true_reason(run):
    rows = [("mixed", arm, y) for arm in "abc" for y in ("well", "ill", "ill")]
    rows += [("one class", arm, "ill") for arm in "aabb"] + [
        ("no baseline", arm, y) for arm in "bc" for y in ("well", "ill")
    ]
    pd.DataFrame(rows, columns=["site", "arm", "y"]).to_csv("rows.csv", index=False)
    done = run("compare", "rows.csv", "--target", "y", "--each", "site", "--methods", "laplace", "--out", "out")
    assert done.status == 0, done.err
    estimates = written("estimates").set_index(["dataset", "quantity"])["median"]
    assert estimates["one class", "intercept"] < -2 and ("one class", "arm[c]") not in estimates
    assert estimates["mixed", "intercept"] == pytest.approx(-0.75, abs=0.4)
    refused = written("table").set_index("dataset").loc["no baseline"]
    assert refused.verdict == "failed" and "No row has 'a' in 'arm'" in refused.note


def test_a_value_that_the_model_refuses_costs_only_its_own_group(run):
    pd.DataFrame({"g": list("aaabbb"), "y": [3, -1, 4, 50, 60, 55]}).to_csv("rows.csv", index=False)
    rows = run(
        "compare", "rows.csv", "--target", "y", "--model", "poisson", "--each", "g", "--methods", "laplace", "--json"
    ).rows
    assert [row["verdict"] for row in rows] == ["failed", "ok"] and "-1" in rows[0]["note"]


def test_a_stan_program_on_a_folder_of_files(run):
    pytest.importorskip("stanli")
    Path("counts.stan").write_text(COUNTS)
    Path("shared.json").write_text('{"shape": 2}')
    os.mkdir("data")
    Path("data/a.json").write_text(json.dumps({"N": 2, "y": [0, 1]}))
    Path("data/b.csv").write_text("y\n200\n220\n210\n")
    Path("data/broken.json").write_text("{")
    Path("data/lacking.json").write_text('{"N": 2}')
    arguments = "--model", "counts.stan", "--data", "shared.json", "--each", "data", "--methods", "laplace"
    assert run("compare", *arguments, "--out", "out").status == 0
    assert written("table").verdict.tolist() == ["off", "ok", "failed", "failed"]
    expected = stats.gamma.median([3, 632], scale=[1 / 3, 1 / 4])
    assert written("estimates")["median"][:2].tolist() == pytest.approx(expected, rel=0.02)


def test_a_model_of_the_users_own_on_a_folder_of_tables(run):
    Path("mine.py").write_text(
        "import bayesapprox as ba\nline = ba.LeastSquares(noise=0.1)\nregularizer = ba.Ridge(1e-6)"
    )
    os.mkdir("data")
    for slope in 2, 5:
        pd.DataFrame({"x": [1, 2, 4], "y": slope * np.array([1, 2, 4])}).to_csv(f"data/{slope}.csv", index=False)
    assert run("compare", "--model", "mine.py:line", "--target", "y", "--each", "data", "--out", "out").status == 0
    assert written("estimates")["median"].tolist() == pytest.approx([2, 5], abs=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("rows.csv --target y --each shop", "column named 'shop'"),
        ("rows.csv --target y --each y", "cannot be both"),
        ("rows.csv --target y --each g --folds 2", "takes no --folds"),
        ("rows.csv --target y --judged 2", "--judged chooses"),
        ("--model m.stan --each g", "must name a folder"),
    ],
)
def test_bad_arguments(run, arguments, message):
    pd.DataFrame({"g": list("aabb"), "y": [1.5, 2, 4, 7]}).to_csv("rows.csv", index=False)
    done = run("compare", *arguments.split())
    assert done.status == 2 and message in done.err


def stores(count):
    """Each store's slope is its number. The last has no promotions."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"store": np.repeat(np.arange(count), 24), "price": rng.normal(size=24 * count)})
    table["deal"] = np.where(table.store == count - 1, "none", np.resize(["none", "sale"], len(table)))
    table["sales"] = table.store * table.price + 0.1 * rng.normal(size=len(table))
    table.assign(store="s" + table.store.astype(str)).to_csv("rows.csv", index=False)


@pytest.mark.parametrize("count", [4, 45])
def test_the_printout_and_the_forest_plot_show_each_groups_estimate(run, count):
    stores(count)
    done = run("compare", "rows.csv", "--target", "sales", "--each", "store", "--out", "out")
    rows = [line.split() for line in done.out.splitlines() if line.startswith("  s")]
    assert len(done.out.splitlines()) < 24
    assert (rows[0][0], rows[-1][0]) == (f"s{count - 1}", "s0")
    assert [float(row[1]) for row in rows] == pytest.approx([int(row[0][1:]) for row in rows], abs=0.1)
    assert "medians and intervals" in Path("out/report.html").read_text(encoding="utf-8")
    (ax,) = ba.plots.forest(ba.load("out/comparison.nc"), ["price"], axes=Figure()).axes
    medians, places = ax.collections[1].get_offsets().T
    assert np.asarray(medians) == pytest.approx(count - 1 - np.asarray(places), abs=0.1)


def test_only_the_chosen_coefficients_are_judged_where_a_group_has_them(run):
    stores(3)
    command = "compare", "rows.csv", "--target", "sales", "--each", "store", "--coefficients"
    assert run(*command, "price,deal", "--out", "out").status == 0
    found = written("estimates").groupby("dataset").quantity.agg(list).to_dict()
    assert found == {"s0": ["price", "deal[sale]"], "s1": ["price", "deal[sale]"], "s2": ["price"]}
    assert "Did you mean 'price'?" in run(*command, "prices").err
    single = "compare", "rows.csv", "--target", "sales", "--betas", "1", "--methods", "laplace", "--coefficients"
    assert "the 90% interval of 'price'" in " ".join(run(*single, "price").out.split())
    assert "Leave out either" in run(*single, "price", "--metric", "weights").err


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("rows.csv --features price deal", "--features price,deal"),
        ("--features=price, deal rows.csv", "--features price,deal"),
        ("rows.csv --formula price + deal", "put quotes around them"),
        ("--features price rows.csv rows.csv", "more arguments than it takes: 'rows.csv'"),
    ],
)
def test_a_value_with_spaces_gets_a_true_hint(run, typed, hint):
    stores(2)
    done = run("compare", "--target", "sales", *typed.split())
    assert done.status == 2 and hint in done.err
