"""Times and long identifiers are never mistaken for something else."""

import datetime

import numpy as np
import pandas as pd
import pytest

import bayesapprox as ba
from bayesapprox.tables.design.columns import find_level

TABLE = pd.DataFrame({"x": np.arange(12.0), "y": np.sin(np.arange(12))})


@pytest.mark.parametrize(
    "time", [lambda i: datetime.time(9, i), lambda i: datetime.timedelta(hours=5 * i), lambda i: f"{i + 1}:30 PM"]
)
def test_times_are_named(time):
    table = TABLE.assign(lap=[time(i) for i in range(12)], shift=[time(i % 2) for i in range(12)])
    notices = " ".join(ba.from_table(table, "y").notices)
    assert "'lap': it holds times" in notices and "times in 'shift' as categories" in notices
    for options in ({"target": "lap"}, {"target": "lap", "model": "huber"}, {"target": "y", "features": ["lap"]}):
        with pytest.raises(ValueError, match="write them as numbers"):
            ba.from_table(table, **options)


def test_a_long_identifier_does_not_pass_for_its_neighbour():
    assert find_level(str(2**60 + 1), (str(2**60), "7")) is None
