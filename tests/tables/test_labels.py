"""A label is text from the file to the output."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesapprox as ba
from bayesapprox.cli import main
from bayesapprox.habitat import Habitat, read_sites

PLOTS = ["1.1", "1.10", "1.2", "1.20", "07", "007", "7"]


def saved(table, path):
    table.to_excel(path, index=False) if path.suffix == ".xlsx" else table.to_csv(path, index=False)
    return path


def with_means(labels):
    """The rows of the i-th label have a mean of i."""
    return pd.DataFrame(
        {"plot": np.repeat(labels, 2), "y": np.repeat(range(len(labels)), 2) + np.tile([-0.1, 0.1], len(labels))}
    )


def run(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main(list(map(str, arguments)))
    return stopped.value.code


@pytest.mark.parametrize("name", ["plots.csv", "plots.xlsx"])
@pytest.mark.parametrize("options", [{"formula": "factor(plot)"}, {"categorical": ["plot"]}, {"formula": "(1 | plot)"}])
def test_labels_that_are_equal_as_numbers_stay_apart(tmp_path, name, options):
    path = saved(with_means(PLOTS), tmp_path / name)
    problem = ba.from_table(path, "y", **options)
    found = ba.predict_table(ba.MLE().fit(problem.posterior), path).frame
    assert found["plot"].tolist() == np.repeat(PLOTS, 2).tolist()
    assert found.predicted[::2].tolist() == pytest.approx(range(len(PLOTS)), abs=0.02)
    assert "different labels" in " ".join(problem.notices)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    st.lists(
        st.from_regex(r"0{0,2}[1-3](\.[01]{1,2})?([eE]1)?", fullmatch=True), min_size=3, max_size=6, unique_by=str.lower
    )
)
def test_any_spellings_of_numbers_are_levels_of_their_own(tmp_path_factory, labels):
    path = saved(with_means(labels), tmp_path_factory.mktemp("labels") / "plots.csv")
    encoding = ba.from_table(path, "y", formula="factor(plot)").encoding
    assert len(encoding.levels["plot"]) == len(labels)


@pytest.mark.parametrize(
    "options, labels, y",
    [
        ({"model": "softmax"}, ("1.1", "1.10", "2"), [0, 1, 2]),
        ({"order": ["2", "1.10", "1.1"]}, ("2", "1.10", "1.1"), [2, 1, 0]),
        ({"positive": "1.10"}, ("not 1.10", "1.10"), [0, 1, 0]),
    ],
)
def test_a_targets_classes_are_labels_too(tmp_path, options, labels, y):
    table = with_means(["1.1", "1.10", "2"])
    for source in (table, saved(table, tmp_path / "plots.csv")):
        problem = ba.from_table(source, "plot", **options)
        assert problem.encoding.target.labels == labels and problem.posterior.y[::2].tolist() == y


def test_one_class_may_be_written_with_and_without_a_point(tmp_path):
    path = saved(with_means(["0", "1", "1.0", "?"]), tmp_path / "plots.csv")
    assert ba.from_table(path, "plot", positive=1).posterior.y.tolist() == [0, 0, 1, 1, 1, 1]


@pytest.mark.parametrize("formula", ["factor(plot)", "(1 | plot)"])
def test_a_mark_for_a_gap_among_numbers_is_no_label(tmp_path, formula):
    path = saved(with_means(["1", "2", "3", "."]), tmp_path / "plots.csv")
    problem = ba.from_table(path, "y", formula=formula)
    found = ba.predict_table(ba.MAP().fit(problem.posterior), path).frame
    assert problem.encoding.labels["plot"] == ("1", "2", "3")
    assert found.predicted.isna().tolist() == [False] * 6 + [True] * 2


def test_new_rows_that_lost_their_zeros_are_matched_aloud_or_refused(tmp_path):
    def fit(labels):
        return ba.MLE().fit(
            ba.from_table(saved(with_means(labels), tmp_path / "plots.csv"), "y", formula="C(plot)").posterior
        )

    found, notices = ba.predict_table(fit(["006", "007", "010"]), pd.DataFrame({"plot": [7, 10]}))
    assert found.predicted.tolist() == pytest.approx([1, 2], abs=1e-5) and "'007'" in notices[-1]
    with pytest.raises(ValueError, match="apart"):
        ba.predict_table(fit(PLOTS), pd.DataFrame({"plot": [7]}))


def test_padded_digits_are_an_identifier_or_a_category_and_never_a_slope(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"Tag": [f"{i:03}" for i in rng.permutation(228) + 1], "District": ["01", "02", "10"] * 76})
    problem = ba.from_table(saved(table.assign(y=rng.normal(size=228)), tmp_path / "table.csv"), "y")
    assert problem.encoding.names == ("intercept", "District[02]", "District[10]")
    assert "'Tag': it looks like an identifier" in " ".join(problem.notices)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet", "json"])
def test_predictions_are_written_as_the_name_says_with_the_text_that_came_in(tmp_path, suffix):
    ba.MAP().fit(ba.from_table(pd.DataFrame({"x": [1, 2, 3], "y": [1.1, 1.9, 3.2]}), "y").posterior).save(
        tmp_path / "fit.nc"
    )
    given = {"id": ["0007", "0010"], "version": ["1.10", "1.1"], "long": [str(2**60 + 1), "1"]}
    new, out = saved(pd.DataFrame(given | {"x": [1.5, None]}), tmp_path / "new.csv"), tmp_path / f"out.{suffix}"
    assert not run("predict", tmp_path / "fit.nc", new, "--out", out)
    found = {
        "csv": lambda: pd.read_csv(out, dtype=str),
        "tsv": lambda: pd.read_csv(out, dtype=str, sep="\t"),
        "xlsx": lambda: pd.read_excel(out, dtype=object),
        "parquet": lambda: pd.read_parquet(out),
        "json": lambda: pd.DataFrame(json.loads(out.read_text())),
    }[suffix]()
    assert found[list(given)].to_dict("list") == given
    assert found.predicted.astype(float).tolist() == pytest.approx([1.54, np.nan], abs=0.01, nan_ok=True)


def test_a_workbook_holds_no_formula_and_an_unknown_format_is_refused(tmp_path):
    ba.MAP().fit(ba.from_table(pd.DataFrame({"x": [1, 2, 3], "y": [1.1, 1.9, 3.2]}), "y").posterior).save(
        tmp_path / "fit.nc"
    )
    new = saved(pd.DataFrame({"=name": ["=1+1", "a\x07b"], "x": [1, 2]}), tmp_path / "new.csv")
    assert not run("predict", tmp_path / "fit.nc", new, "--out", tmp_path / "out.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in cells] == [("=name", "s"), ("=1+1", "s"), ("a\\x07b", "s")]
    assert run("predict", tmp_path / "fit.nc", new, "--out", tmp_path / "out.xls") == 2
    assert not (tmp_path / "out.xls").exists()


def test_a_habitat_keeps_the_names_of_its_sites_and_its_codes_apart(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"site": [f"{i:04}" for i in range(60)], "soil": ["1.1", "1.10", "2"] * 20, "rain": rng.random(60)}
    )
    path = saved(table.assign(presence=np.arange(60) < 20), tmp_path / "sites.csv")
    model = Habitat(read_sites(path, categorical=["soil"]), classes=["linear"])
    assert model.posterior.names == ("rain", "soil[1.1]", "soil[1.10]", "soil[2]")
    assert model.predict().frame.site.tolist() == table.site.tolist()
    new = saved(table[:2].assign(site=["3.10", "3.1"], raw=[None, "x"]), tmp_path / "new.csv")
    found = model.predict(new).frame
    assert found.site.tolist() == ["3.10", "3.1"] and found["raw (given)"].iloc[1] == "x"
    assert found.raw.tolist() == pytest.approx(model.predict().frame.raw[:2].tolist())
