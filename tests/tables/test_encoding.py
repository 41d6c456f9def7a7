import json

import formulaic
import numpy as np
import pandas as pd
import pytest
from reading import read_table

import bayesapprox as ba
from bayesapprox import datasets
from bayesapprox.tables import limits
from bayesapprox.tables.design.encoding import Encoding

rng = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": rng.uniform(1, 9, 30), "z": rng.normal(900, 50, 30), "g": list("abc") * 10})
FRAME = FRAME.assign(h=["u", "v"] * 15, y=3 * FRAME.x + rng.normal(size=30))


def test_the_design_is_standardised_and_named():
    X, y, usable, notices = Encoding.learn(FRAME, "y").encode(FRAME)
    assert list(X) == ["intercept", "x", "z", "g[b]", "g[c]", "h[v]"]
    assert [X.x.mean(), X.x.std(), y.mean(), y.std(ddof=1)] == pytest.approx([0, 1, 0, 1])
    assert X["g[b]"].tolist() == [0, 1, 0] * 10
    assert usable.all() and not notices


def test_raw_weights_are_those_of_a_fit_to_the_raw_columns():
    encoding = Encoding.learn(FRAME, "y", features=["x", "z", "h"])
    X, y, *_ = encoding.encode(FRAME)
    A, b = encoding.raw_weights()
    raw = np.column_stack([np.ones(30), FRAME.x, FRAME.z, FRAME.h == "v"])
    assert A @ np.linalg.lstsq(X, y)[0] + b == pytest.approx(np.linalg.lstsq(raw, FRAME.y)[0])


@pytest.mark.parametrize("noise", [None, 2.0])
def test_raw_weights_take_all_of_a_regressions_weights(noise):
    problem = ba.from_table(FRAME, "y", features=["x", "z"], noise=noise)
    fit = ba.ClosedForm().fit(problem.posterior)
    A, b = problem.encoding.raw_weights()
    assert A @ fit.mean + b == pytest.approx(ba.coefficients(fit)["mean"].to_numpy(), rel=1e-3)


def test_penguins_as_published():
    frame = read_table(datasets.path("penguins")).frame
    encoding = Encoding.learn(frame, "species")
    rows = encoding.encode(frame)
    assert encoding.target.labels == ("Adelie", "Chinstrap", "Gentoo")
    assert np.bincount(rows.y).tolist() == [146, 68, 119]
    assert "11 of 344" in rows.notices[0] and "'sex' in 11" in rows.notices[0] and "rows 5, 10" in rows.notices[0]
    assert rows.X.index.equals(frame.index[rows.usable])


@pytest.mark.parametrize(
    ("values", "positive", "labels"),
    [
        (["Yes", "no"], None, ("no", "Yes")),
        ([True, False], None, ("False", "True")),
        ([1.0, 0.0], None, ("0", "1")),
        ([10, 9], None, ("9", "10")),
        (["damaged", "none"], None, ("none", "damaged")),
        (["male", "female"], None, ("female", "male")),
        (["male", "female"], "FEMALE", ("male", "female")),
        (["a", "b", "c"], "b", ("not b", "b")),
    ],
)
def test_the_positive_class(values, positive, labels):
    frame = FRAME.assign(y=(values * 15)[:30])
    encoding = Encoding.learn(frame, "y", positive=positive)
    assert encoding.target.labels == labels
    assert encoding.encode(frame).y.tolist() == [str(value).removesuffix(".0") == labels[1] for value in frame.y]


def test_useless_columns_are_left_out_aloud():
    extra = {"name": [f"p{i}" for i in range(30)], "patient_id": range(30), "site": 3, "blank": np.nan}
    frame = FRAME.assign(**extra, day=pd.date_range("2020", periods=30), dose=range(30))
    encoding = Encoding.learn(frame, "y")
    assert encoding.inputs == ("x", "z", "g", "h", "dose")
    assert all(repr(name) in " ".join(encoding.notices) for name in [*extra, "day"])


def test_uneven_labels_merge():
    encoding = Encoding.learn(FRAME.assign(g=["A ", "B.", *FRAME.g[2:]]), "y")
    assert encoding == Encoding.learn(FRAME, "y")
    assert "read 'A' as 'a'" in encoding.notices[0]


def test_a_word_among_numbers_matters_only_in_a_column_that_is_used(tmp_path):
    (path := tmp_path / "table.csv").write_text("Title\n\nx;z;y\n1,5;1;1\nhigh;2;2\n2,5;4;4\n3;3;3\n")
    frame = read_table(path).frame
    with pytest.raises(ValueError, match="Row 5, column 'x': expected a number, got 'high'"):
        Encoding.learn(frame, "y")
    assert Encoding.learn(frame, "y", features=["z"]).names == ("intercept", "z")


def test_new_rows():
    encoding = Encoding.learn(FRAME, "y", features=["x", "g"])
    new = pd.DataFrame({"G": ["C", "a", "b"], "X": [FRAME.x[2], np.nan, 1.0]})
    X, y, usable, _ = encoding.encode(new)
    assert X.iloc[0].equals(encoding.encode(FRAME).X.iloc[2]) and y is None
    assert usable.tolist() == [True, False, True]
    partly_known = new.assign(y=[1, 2, None])
    assert encoding.encode(partly_known).usable.tolist() == [True, False, False]
    assert encoding.encode(partly_known, with_target=False).usable.tolist() == [True, False, True]
    with pytest.raises(ValueError, match="Expected a column named 'x'"):
        encoding.encode(new[["G"]])
    with pytest.raises(ValueError, match=r"Row 0, column 'g'.*got 'd'"):
        encoding.encode(new.assign(G="d"))


@pytest.mark.parametrize("keep_text", [True, False])
def test_new_rows_whose_categories_are_all_digits(tmp_path, keep_text):
    encoding = Encoding.learn(FRAME.assign(g=["007", "A1", "B2"] * 10), "y", features=["g"])
    (path := tmp_path / "new.csv").write_text("g\n007\n")
    frame = read_table(path, text_columns=encoding.text_columns if keep_text else ()).frame
    assert encoding.encode(frame).X.to_numpy().tolist() == [[1, 0, 0]]


def test_codes_as_categories():
    frame = FRAME.assign(g=[13, 1, 2] * 10)
    for options in ({"features": ["g"], "categorical": ["g"]}, {"formula": "C(g)"}):
        assert Encoding.learn(frame, "y", **options).names == ("intercept", "g[2]", "g[13]")


def test_error_bars_follow_the_scale_of_y_and_raw_columns_do_not_change():
    encoding = Encoding.learn(FRAME, "y", features=["x"], noise="z")
    assert encoding.encode(FRAME).X.z.to_numpy() == pytest.approx(FRAME.z / FRAME.y.std())
    X, y, *_ = Encoding.learn(FRAME, "y", features=["z", "x"], raw=True).encode(FRAME)
    assert X.equals(FRAME[["z", "x"]]) and np.array_equal(y, FRAME.y)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"y": "no"}, {}, "two different values in the target column 'y'"),
        ({"y": np.nan}, {}, "two different values in the target column 'y'"),
        ({"x": [np.inf, *range(29)]}, {}, "Row 0, column 'x': expected a finite number"),
        ({"x": ["1 kg", *(f"{i % 12} g" for i in range(29))]}, {}, "expected a number, got '1 kg'"),
        ({"x": np.nan}, {"features": ["x"]}, "Every row has a missing value"),
        ({"y": list("abc") * 10}, {"task": "binary"}, "positive"),
        ({"y": list("ab") * 15}, {"positive": "c"}, "positive"),
        ({}, {"features": ["y"]}, "cannot also be an input"),
        ({}, {"features": ["zz"]}, "Did you mean 'z'"),
        ({}, {"features": ["x"], "formula": "x"}, "got both"),
        ({}, {"task": "counts"}, "expected a count"),
        ({"z": 0}, {"noise": "z"}, "column 'z': expected a positive number"),
    ],
)
def test_bad_tables(changes, options, message):
    frame = FRAME.assign(**changes)
    with pytest.raises(ValueError, match=message):
        Encoding.learn(frame, "y", **options).encode(frame)


@pytest.mark.parametrize("limit", ["LEVELS", "DESIGN_CELLS"])
def test_limits(monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(ValueError, match="at most"):
        Encoding.learn(FRAME, "y")


@pytest.mark.parametrize(
    "formula",
    [
        "x * g",
        "g:h",
        "x:g",
        "g / x",
        "(x + z + h)**2",
        "log(x) + I(x**2 / z)",
        "poly(x, 3) * h",
        "bs(x, df=3) + scale(z)",
    ],
)
def test_formulas_span_the_same_columns_as_formulaic(formula):
    encoding = Encoding.from_json(Encoding.learn(FRAME, "y", formula=f"y ~ {formula}").to_json())
    ours = encoding.encode(FRAME).X.to_numpy()
    theirs = formulaic.Formula(formula).get_model_matrix(FRAME).to_numpy()
    assert ours.shape == theirs.shape
    assert ours @ np.linalg.lstsq(ours, theirs)[0] == pytest.approx(theirs, abs=1e-6)
    assert encoding.encode(FRAME[:1]).X.to_numpy() == pytest.approx(ours[:1])


def test_a_dot_is_the_other_columns_and_a_removed_one_is_not_needed():
    encoding = Encoding.learn(FRAME, "y", formula=". - z - g")
    assert Encoding.from_json(encoding.to_json()).inputs == ("x", "h")


def test_column_names_stay_text():
    name = "`{1/0}` + __import__('os')"
    frame = FRAME.rename(columns={"x": name, "z": "intercept"})
    quoted = "`" + name.replace("`", "``") + "`"
    encoding = Encoding.learn(frame, "y", formula=f"{quoted} + log({quoted}) + intercept")
    assert encoding.names == ("intercept", name, f"log({quoted})", "intercept (input)")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("print(x)", "Expected a transform"),
        ("I(x.mean())", "Expected a transform"),
        ("I(x[0])", "Expected columns"),
        ("{x}", "Expected columns"),
        ("I(x + 9**9**9**9)", "finite"),
        ("log(x - 5)", r"Row \d+: expected 'log\(x-5\)' to be finite"),
        ("log(g)", "'g' holds categories"),
        ("poly(x, 99)", "from 1 to 10"),
        ("x^2", r"write I\(x\*\*2\)"),
        ("x - 1", "intercept"),
        ("z ~ x", "before '~'"),
        ("x +", "operators and brackets"),
        ("*".join("x" * 20), "terms"),
    ],
)
def test_refused_formulas(formula, message):
    with pytest.raises(ValueError, match=message):
        Encoding.learn(FRAME, "y", formula=formula)


@pytest.mark.parametrize(
    "change",
    [
        lambda saved: saved.update(formula="print(x)"),
        lambda saved: saved["design"]["factors"][0].update(text="print(x)"),
        lambda saved: saved["design"]["features"][1].update(parts=[[7, 0]]),
        lambda saved: saved["target"].update(scale=0),
        lambda saved: saved.update(version=99),
        lambda saved: saved.pop("inputs"),
    ],
)
def test_a_damaged_encoding_is_refused(change):
    saved = json.loads(Encoding.learn(FRAME, "y", formula="log(x)").to_json())
    change(saved)
    with pytest.raises(ValueError, match="saved encoding cannot be used"):
        Encoding.from_json(json.dumps(saved))
