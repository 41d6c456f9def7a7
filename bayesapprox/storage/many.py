"""The result of `compare_many` to netCDF and back."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesapprox.comparison.many.datasets import plain
from bayesapprox.comparison.many.result import ManyComparisons
from bayesapprox.numerics.arrays import Array
from bayesapprox.storage import netcdf
from bayesapprox.storage.description import Reader, Writer

#: Where such a result stands in a file's document.
KEY = "many"


def to_bytes(result: ManyComparisons) -> bytes:
    """A label that is not text, a number or a tuple of those is saved as text."""
    fields = {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    for name, value in fields.items():
        if isinstance(value, pd.DataFrame):
            labels = np.fromiter(map(plain, value.dataset), object, len(value))
            fields[name] = value.assign(dataset=labels)
    writer = Writer()
    document = {KEY: writer.describe(fields)}
    groups = {"estimates": _dataset(result.estimates), "shares": _dataset(result.shares)}
    return netcdf.pack(groups, document, writer.numbers)


def rebuild(document: Any, numbers: Array) -> ManyComparisons:
    return ManyComparisons(**Reader(numbers).build(document[KEY]))


def _dataset(table: pd.DataFrame) -> xr.Dataset:
    """What xarray sees. Loading reads none of it."""
    numeric = table.select_dtypes("number")
    text = {name: np.array([str(cell) for cell in table[name]], object) for name in table if name not in numeric}
    return xr.Dataset({name: ("row", text[name] if name in text else table[name].to_numpy()) for name in table})
