"""Frozen dataclasses that hold a batch: every array in them, however deeply nested, has one row for each member."""

from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

import numpy as np

from bayesapprox.numerics.arrays import Array

Record = TypeVar("Record")


def rows_of(record: Record, which: Any) -> Record:
    """The members that an index, a slice or a mask picks."""
    return _mapped(lambda array: array[which], record)


def joined(records: Sequence[Record]) -> Record:
    """The members of several batches, in order."""
    return records[0] if len(records) == 1 else _mapped(lambda *arrays: np.concatenate(arrays), *records)


def chosen(mask: Array, where_true: Record, where_false: Record) -> Record:
    """Each member from one batch or the other."""

    def pick(a: Array, b: Array) -> Array:
        return np.where(mask.reshape((-1,) + (1,) * (a.ndim - 1)), a, b)

    return _mapped(pick, where_true, where_false)


def _mapped(function: Callable[..., Array], first: Any, *others: Any) -> Any:
    if isinstance(first, np.ndarray):
        return function(first, *others)
    if not is_dataclass(first) or isinstance(first, type):
        return first
    names = [field.name for field in fields(first)]
    parts = {name: _mapped(function, *(getattr(each, name) for each in (first, *others))) for name in names}
    return replace(first, **parts)
