import datetime
import re
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow.parquet
import pytest
from reading import read_table

from bayesapprox.tables import limits

TABLE = pd.DataFrame({"dose": [1.5, 2.25, 1200.0, -4.0], "age": [31.0, 45.0, 27.0, 60.0], "site": ["é", "b", "b", "é"]})
CLEAN = TABLE.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = TABLE.to_csv(index=False, sep=";", decimal=",")


@pytest.fixture
def read(tmp_path):
    def read(contents, **options):
        (tmp_path / "table").write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return read_table(tmp_path / "table", **options)

    return read


ORDINARY = {
    "clean": CLEAN,
    "decimal commas": EUROPEAN,
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "a title with commas": "Trial, first arm\nNorth, 2020\n" + EUROPEAN,
    "thousands": EUROPEAN.replace("1200,0", "1.200,0"),
    "currency": CLEAN.replace("1200.0", '"$1,200.00"').replace("-4.0", "-$4"),
    "spaces between cells": CLEAN.replace(",", "   "),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "UTF-32": CLEAN.encode("utf-32"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "separator line": "sep=;\n" + EUROPEAN,
    "padded title": "Trial,,\n,,\n" + CLEAN + ",,\n",
    "export details": "Exported,today,noon\nRows,4,\n\n" + CLEAN,
    "comments": "# one, two, three\n" + CLEAN.replace("\n2.25", "\n# checked\n2.25"),
    "header as a comment": "# " + CLEAN,
    "units": f"{HEADER}\n(mg),(years),\n{BODY}",
    "units in the cells": TABLE.assign(dose=[f"{dose} mg" for dose in TABLE.dose]).to_csv(index=False),
    "footnote": CLEAN + "\nSource: the clinic\n",
    "total": CLEAN + "Total,163,\n",
    "header repeated": CLEAN.replace("\n1200", f"\n{HEADER}\n1200"),
    "index": TABLE.to_csv(),
    "R's row names": TABLE.set_axis([1, 2, 3, 4]).to_csv(index_label=False),
    "stray spaces": CLEAN.replace(",", " , ").replace("\n", ",\n"),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_files_give_the_clean_table(read, name):
    assert read(ORDINARY[name]).frame.to_dict("list") == TABLE.to_dict("list")


@pytest.mark.parametrize("name", ["Windows", "padded title", "comments", "units", "footnote", "total", "index"])
def test_what_is_skipped_or_guessed_is_said(read, name):
    assert read(ORDINARY[name]).notices
    assert not read(CLEAN).notices


def test_rows_keep_the_numbers_that_an_editor_shows(read):
    assert read('Title\n\nx,note\n1,"two\nlines"\n\n2,b\n').frame.index.tolist() == [4, 7]


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        ("temperature\n31", {"temperature": [31]}),
        ("air temperature\n31,5\n28\n", {"air temperature": [31.5, 28]}),
        ("Forecast\n\ntemperature\n31\n", {"temperature": [31]}),
        ("island\nBiscoe", {"island": ["Biscoe"]}),
        ("island,sex\nBiscoe,male", {"island": ["Biscoe"], "sex": ["male"]}),
        ("mass, g;length, mm\n1,5;2,5\n", {"mass, g": [1.5], "length, mm": [2.5]}),
        ("x,tags\n1,a;b\n2,c;d\n", {"x": [1, 2], "tags": ["a;b", "c;d"]}),
        ("x,2020\n1,2\n3,4\n", {"x": [1, 3], "2020": [2, 4]}),
        ("x,colour\n1,None\n2,#fff\n", {"x": [1, 2], "colour": ["None", "#fff"]}),
        ("x;y\n1.234;0,5\n", {"x": [1234], "y": [0.5]}),
        ("drive\n2WD\n4WD\n", {"drive": ["2WD", "4WD"]}),
        ("share\n12%\n50%\n", {"share": [0.12, 0.5]}),
    ],
)
def test_small_files(read, contents, expected):
    assert read(contents).frame.to_dict("list") == expected


def test_missing_values_stay_in_place(read):
    frame = read("x,g\nNA,a\n-,NA\n3,b\n").frame
    assert frame.isna().to_dict("list") == {"x": [True, True, False], "g": [False, True, False]}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    "rows", ["x,y\n€71,9\n€24,1\n€71,4\n", "T (°C),y\n5°,8\n21°,9\n20°,9\n", "°C\r\n95\r\n", "é\r1\r2\r"]
)
def test_short_files_that_look_little_like_prose(read, rows, encoding):
    found, expected = read(rows.encode(encoding)), read(rows, encoding="utf-8")
    pd.testing.assert_frame_equal(found.frame, expected.frame)
    assert any("Windows-1252" in notice for notice in found.notices) == (encoding == "cp1252")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_unmarked_utf_16_that_is_too_short_to_tell_is_refused(read, encoding):
    with pytest.raises(ValueError, match="pass encoding"):
        read("é\r1\r".encode(encoding))
    assert read("é\r1\r".encode(encoding), encoding=encoding).frame.to_dict("list") == {"é": [1]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("labels", ["✓✗", "男女", "♂♀", ["≤5", ">5"], ["да", "нет"]])
def test_symbols_and_other_scripts(read, labels, encoding):
    frame = read(f"Δt,σ²\n{labels[0]},1\n{labels[1]},2\n".encode(encoding)).frame
    assert frame.to_dict("list") == {"Δt": list(labels), "σ²": [1, 2]}


def test_digits_can_stay_text(read):
    assert read("Code\n007\n", text_columns=["code"]).frame["Code"].tolist() == ["007"]


@pytest.mark.parametrize(
    ("contents", "message", "option", "expected"),
    [
        ("x;y\n1.234;2\n", r"Row 2, column 'x'.*decimal=", {"decimal": ","}, [1234]),
        ('x,y\n"1,234",2\n', r"Row 2, column 'x'.*decimal=", {"decimal": "."}, [1234]),
        ("Size,Weight\nx,y\n1,2\n", "header_row=1 or header_row=2", {"header_row": 2}, [1]),
        ("x,y\nkg,cm\n1,2\n", "header_row=1 or header_row=2", {"header_row": 1}, [1]),
        ("x,y\n1,Ѓ\n".encode("cp1251"), "Row 2.*file's encoding", {"encoding": "cp1251"}, [1]),
    ],
)
def test_ambiguity_names_the_argument_that_settles_it(read, contents, message, option, expected):
    with pytest.raises(ValueError, match=message):
        read(contents)
    assert read(contents, **option).frame["x"].tolist() == expected


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "empty"),
        ("x,y\n", "empty"),
        (BODY, "Add a row of names"),
        ("x,x\n1,2\n", "'x' is used more than once"),
        ("x,y\n1,2\n3,4\n5,6,7\n", "Row 4 has 3 cells"),
        ('x,y\n1,"a\n2,b\n3,c\n', "Row 2 opens a quotation mark"),
        ("x;y\n1,5;1\n2.5;1\n3,5;1\n", "Row 3, column 'x'"),
        (bytes(range(32)) * 9, "binary"),
        (b"\xd0\xcf\x11\xe0", "xlsx"),
        (b"PK\x03\x04", "damaged"),
        (b"PAR1\0", "damaged"),
    ],
)
def test_broken_files(read, contents, message):
    with pytest.raises(ValueError, match=message):
        read(contents)


@pytest.mark.parametrize("option", ["separator", "decimal", "encoding", "header_row"])
def test_bad_options_are_named(read, option):
    with pytest.raises(ValueError, match=rf"(?<!-){option}"):
        read(CLEAN, **{option: "nonsense"})


def test_a_path_that_is_no_file(tmp_path):
    for path in (tmp_path, tmp_path / "absent.csv"):
        with pytest.raises(ValueError, match="Cannot read"):
            read_table(path)


@pytest.mark.parametrize("limit", ["FILE_BYTES", "ROWS", "COLUMNS", "CELLS"])
def test_limits(read, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(ValueError, match="at most"):
        read(CLEAN)


def test_excel(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Exported on Monday"])
    sheet = book.create_sheet("Trial")
    for row in (["Results"], [], ["x", "typed", "day"], [1.234, "2,5", datetime.datetime(2020, 1, 2)], [2, "3,5"]):
        sheet.append([None, *row])
    book.create_sheet("Other").append(["z"])
    book["Other"].append([7])
    book.save(path := tmp_path / "book.xlsx")
    frame, notices = read_table(path)
    assert frame[["x", "typed"]].to_dict("index") == {4: {"x": 1.234, "typed": 2.5}, 5: {"x": 2, "typed": 3.5}}
    assert frame["day"][4] == "2020-01-02" and "sheet chooses" in notices[0]
    assert read_table(path, sheet="other").frame["z"][2] == read_table(path, sheet=3).frame["z"][2] == 7
    with pytest.raises(ValueError, match="'Trial'"):
        read_table(path, sheet="absent")


def workbook(path, rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(path / "book.xlsx")
    return path / "book.xlsx"


def test_sheets_are_counted_as_their_tabs_are(tmp_path):
    book = openpyxl.Workbook()
    for sheet, value in ((book.active, 2), (book.create_sheet("Third"), 3)):
        sheet.append(["x"]), sheet.append([value])
    book.create_chartsheet("Figure", 0).add_chart(openpyxl.chart.BarChart())
    book.save(path := tmp_path / "book.xlsx")
    assert [read_table(path, sheet=position).frame.x[2] for position in (2, 3)] == [2, 3]
    with pytest.raises(ValueError, match=r"'Figure' is a chart.*'Sheet', 'Third'"):
        read_table(path, sheet=1)


@pytest.mark.parametrize(
    ("saved", "expected"), [("<v />", None), ("", None), ("<v>0</v>", None), ("<v>4</v>", 4), ("as Excel saves 0", 0)]
)
def test_formulas_need_their_results(tmp_path, saved, expected):
    path = workbook(tmp_path, [["x", "y"], [1, 2], [2, "=2*A3"], [3, 6]])
    with zipfile.ZipFile(path) as original, zipfile.ZipFile(path := tmp_path / "other.xlsx", "w") as edited:
        for name in original.namelist():
            xml = re.sub(r"<v ?/>|<v></v>", "<v>0</v>" if expected == 0 else saved, original.read(name).decode())
            edited.writestr(name, xml.replace('fullCalcOnLoad="1"', "") if expected == 0 else xml)
    if expected is None:
        with pytest.raises(ValueError, match="'y' holds formulas that were never calculated, in row 3"):
            read_table(path)
    else:
        assert read_table(path).frame.y.tolist() == [2, expected, 6]


def test_a_formula_outside_the_table_needs_no_result(tmp_path):
    path = workbook(tmp_path, [["site", "y"], ["a", 2], ["b", 4], ["c", 6], ["Total", "=SUM(B2:B4)"]])
    assert read_table(path).frame.y.tolist() == [2, 4, 6]


def test_merged_cells(tmp_path):
    rows = [["Trial"], ["y", "site"], [1, "north"], [2], [3], [4, "south"], [5]]
    frame, notices = read_table(workbook(tmp_path, rows, ["A1:B1", "B3:B5"]))
    assert frame.site.fillna("").tolist() == ["north", "north", "north", "south", ""]
    assert notices[0].startswith("The cells 'B3:B5' are merged")
    rows = [["site", "size", None], [None, "length", "width"], ["a", 1, 2], ["b", 3, 4], ["c", 5, 6]]
    frame, notices = read_table(workbook(tmp_path, rows, ["A1:A2", "B1:C1"]))
    assert list(frame) == ["site", "length", "width"] and "'B1:C1'" in notices[0]
    with pytest.raises(ValueError, match="'A1:A2' are merged"):
        read_table(workbook(tmp_path, [["x", "y"], [None, "z"], [1, 2]], ["A1:A2"]))


def test_long_identifiers_keep_every_digit(read, tmp_path):
    ids = [2**60 + 1, None, 2**60 + 2]
    frame = read(f"id,n\n{ids[0]},1\n,2\n{ids[2]},3\n").frame
    assert frame.id.dropna().tolist() == [str(ids[0]), str(ids[2])] and frame.n.dtype == float
    pyarrow.parquet.write_table(pyarrow.table({"id": ids, "n": [1, None, 3]}), tmp_path / "ids.parquet")
    frame = read_table(tmp_path / "ids.parquet").frame
    assert frame.id.tolist() == ids and frame.n.dtype == float


def test_parquet(tmp_path):
    TABLE.set_index("site").to_parquet(tmp_path / "table.parquet")
    frame = read_table(tmp_path / "table.parquet").frame
    assert frame.to_dict("list") == TABLE.to_dict("list")
    assert np.array_equal(frame.index, [1, 2, 3, 4])


def test_a_missing_extra_says_how_to_install_it(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(ValueError, match=r'pip install "\.\[excel\]"'):
        read(b"PK\x03\x04")
