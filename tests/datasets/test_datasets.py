import pandas as pd
import pytest
from reading import read_table

from bayesapprox import datasets


@pytest.mark.parametrize("name", datasets.NAMES)
def test_each_table_is_credited_and_reads_as_pandas_reads_it(name):
    frame, notices = read_table(datasets.path(name))
    pd.testing.assert_frame_equal(frame.reset_index(drop=True), datasets.load(name), check_dtype=False)
    assert not notices
    assert f"| `{name}` | {len(frame):,} |" in datasets.path(name).with_name("README.md").read_text(encoding="utf-8")


def test_an_unknown_name_lists_the_tables():
    with pytest.raises(ValueError, match="penguins"):
        datasets.load("iris")
