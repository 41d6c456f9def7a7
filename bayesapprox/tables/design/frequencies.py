"""A column that says how many rows each row stands for."""

import math
import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from bayesapprox.core.wording import option
from bayesapprox.tables.design import columns
from bayesapprox.tables.names import quote

_NAME = re.compile(
    r"(?i)fre?q\w*|fr|counts?|n|nn|num|number|total|cases|tally|n[ _.]?(obs|rows|cases)|.*[ _.](freq|count)"
)
# A table of counts has a row for each combination of categories, and so few values in each of its other columns.
_MOST_CATEGORIES = 20


def read_frequencies(column: pd.Series) -> np.ndarray:
    """The column as whole numbers, with NaN where it is missing."""
    values = columns.numbers(column)
    advice = "A frequency is the number of rows that this one stands for."
    columns.refuse(column, (values < 0) | (values % 1 > 0), "a frequency (0, 1, 2, …)", advice)
    if not np.nansum(values):
        raise ValueError(f"Expected a frequency above 0 on some row of {quote(column.name)}, got none.")
    return values


def notice_of_counts(frame: pd.DataFrame, taken: Collection[str]) -> list[str]:
    """Where a column other than those `taken` looks like the counts of a cross-tabulation."""
    whole = [name for name in frame if name not in taken and _holds_counts(frame[name])]
    if not whole:
        return []
    numeric = [name for name in frame if pd.api.types.is_any_real_numeric_dtype(frame[name])]
    for name in whole:
        named = _NAME.fullmatch(name) is not None
        if not (named or numeric == [name]):
            continue
        others = pd.DataFrame({other: columns.labels(frame[other]) for other in frame if other != name})
        if others.shape[1] > 2:  # a column of row numbers would make any rows look distinct
            others = others.drop(columns=[each for each in whole if each != name and frame[each].is_unique])
        sizes = others.nunique().tolist()
        few = all(size <= max(_MOST_CATEGORIES, len(frame) / 2) for size in sizes)
        crossed = len(sizes) > 1 and len(frame) >= max(8, 0.75 * math.prod(sizes))
        if sizes and (few if named else crossed) and not others.duplicated().any():
            return [
                f"The column {quote(name)} looks like counts of rows, but each row is counted once. If each stands for "
                f"that many, use {option('frequency', name)}."
            ]
    return []


def _holds_counts(column: pd.Series) -> bool:
    if not columns.has_number_type(column):
        return False
    values = column.to_numpy(float, na_value=np.nan)
    values = values[~np.isnan(values)]
    return bool(np.isfinite(values).all() and ((values >= 0) & (values % 1 == 0)).all() and len(np.unique(values)) > 1)
