import csv

import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from reading import read_table

from bayesapprox.tables.design.encoding import Encoding

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)
WORDS = st.sampled_from(["red", "New York", "Zoë", "a,b", "a;b", 'say "hi"', "route 5", "x|y"])
NUMBERS = st.integers(-(10**6), 10**6).map(lambda i: i / 100) | st.floats(1e-12, 0.9) | st.integers(0, 5000)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "table.csv"


@st.composite
def tables(draw):
    rows = draw(st.integers(1, 8))
    names = draw(st.lists(st.sampled_from(["x", "body mass", "größe", "len, mm", "y"]), min_size=1, unique=True))
    assume(names != ["len, mm"])  # alone and unquoted, it is also exactly how two columns would be written
    kinds = [NUMBERS] + [draw(st.sampled_from([NUMBERS, WORDS])) for _ in names[1:]]
    cells = [draw(st.lists(kind, min_size=rows, max_size=rows)) for kind in kinds]
    return pd.DataFrame(dict(zip(names, cells, strict=True)))


@seeded
@given(
    table=tables(),
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    above=st.sampled_from(["", "Field notes\n\n", "# made on Monday\n"]),
    index=st.booleans(),
)
def test_every_dialect_reads_back(path, table, separator, decimal, encoding, newline, quoting, above, index):
    text = above + table.to_csv(sep=separator, decimal=decimal, quoting=quoting, index=index, lineterminator="\n")
    path.write_bytes(text.replace("\n", newline).encode(encoding))
    assert read_table(path).frame.to_dict("list") == table.to_dict("list")


PIECES = st.sampled_from([*',;\t\n\n\n"# .-%', "y", "x", "1", "2.5", "1,234", "NA", "inf", "sep=", "\0", "é"])


@settings(seeded, max_examples=400)
@given(st.binary(max_size=60) | st.lists(PIECES, max_size=40).map(lambda pieces: "".join(pieces).encode()))
def test_any_bytes_give_a_table_or_a_message(path, data):
    path.write_bytes(data)
    try:
        frame = read_table(path).frame
        rows = Encoding.learn(frame, frame.columns[-1]).encode(frame)
    except ValueError as error:
        assert type(error) is ValueError and str(error).endswith((".", "?"))
    else:
        assert len(rows.X) == rows.usable.sum() > 0


TOKENS = st.sampled_from([*"+-*/:()~.,^", "+", "x", "x", "g", "y", "1", "2", "**", "log(", "poly(", "C(", "I(", "`"])


@settings(seeded, max_examples=400)
@given(st.lists(TOKENS, max_size=7).map(" ".join))
def test_any_formula_gives_a_design_or_a_message(formula):
    frame = pd.DataFrame({"x": [1, 2, 3, 5], "g": list("abab"), "y": [2, 1, 4, 3]})
    try:
        encoding = Encoding.learn(frame, "y", formula=formula)
    except ValueError as error:
        assert type(error) is ValueError and str(error).endswith(".")
    else:
        assert Encoding.from_json(encoding.to_json()) == encoding
