"""Whatever the new rows hold beside their inputs comes back unchanged from `predict`."""

import datetime
import decimal
import io
import json
import sys

import pandas as pd
import pyarrow.parquet
import pytest

import bayesapprox as ba
from bayesapprox.cli import main

IDS = [2**60 + 1, None]


@pytest.fixture
def predict(tmp_path, monkeypatch):
    table = pd.DataFrame({"x": [1, 2, 3, 4], "y": [1.1, 1.9, 3.2, 3.9]})
    ba.ClosedForm().fit(ba.from_table(table, "y").posterior).save(tmp_path / "fit.nc")

    def predict(*arguments):
        """The bytes that reach a file, when Windows redirects the output."""
        monkeypatch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), "cp1252"))
        with pytest.raises(SystemExit) as stopped:
            main(["predict", str(tmp_path / "fit.nc"), *map(str, arguments)])
        assert not stopped.value.code
        stdout.flush()
        return stdout.buffer.getvalue()

    return predict


def test_csv(predict, tmp_path):
    (path := tmp_path / "new.csv").write_bytes(f"self,id,x\nŁódź,{IDS[0]},1\nβ,,2\n".encode())
    found = pd.read_csv(io.BytesIO(predict(path)), dtype=str, keep_default_na=False)
    assert found[["self", "id"]].to_numpy().tolist() == [["Łódź", str(IDS[0])], ["β", ""]]


def test_parquet_as_json(predict, tmp_path):
    given = {
        "id": IDS,
        "day": [datetime.date(2020, 1, 2), None],
        "moment": [datetime.datetime(2020, 1, 2, 3, 4), None],
        "wait": [datetime.timedelta(hours=1), None],
        "price": [decimal.Decimal("1.10"), None],
        "list": [[1.5, float("nan")], None],
    }
    pyarrow.parquet.write_table(pyarrow.table(given | {"x": [1, 2]}), path := tmp_path / "new.parquet")
    first, second = ([row[name] for name in given] for row in json.loads(predict(path, "--json")))
    assert first == [IDS[0], "2020-01-02", "2020-01-02T03:04:00", "0 days 01:00:00", "1.10", [1.5, None]]
    assert second == [None] * len(given)
    assert predict(path).splitlines()[1].startswith(f"{IDS[0]},2020-01-02,".encode())
