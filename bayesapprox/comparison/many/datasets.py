"""The data sets of a run, read one at a time, and what follows from each one's label."""

import hashlib
import inspect
import itertools
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesapprox.core.errors import reason_for

#: An iterator that raises this many times in a row is taken to be broken, and not to be skipping bad data sets.
_MOST_ERRORS = 1000


class DataSet(NamedTuple):
    """An `item` as the user gave it, or else the `fault` that kept it from being read."""

    position: int
    label: Hashable
    item: Any = None
    fault: str = ""


class DataSets:
    """The user's mapping or iterable. `labels` is None for an iterator, whose length is not known."""

    def __init__(self, given: Any) -> None:
        if isinstance(given, str | bytes) or hasattr(given, "iloc") or not isinstance(given, Iterable):
            raise ValueError(
                f"datasets must be a dict by label, or a list or another iterable, got {type(given).__name__}. For "
                "the groups of a DataFrame, give dict(iter(frame.groupby(column)))."
            )
        self._given: Any = given
        self._listed: list[DataSet] | None = None
        self.labels: Sequence[Hashable] | None = None
        if isinstance(given, Mapping):
            self.labels = list(given)
        elif isinstance(given, Sequence | np.ndarray):
            self.labels = range(len(given))

    def read(self, positions: Iterable[int] | None = None) -> Iterator[DataSet]:
        """All of them; or, once they have been counted, those at some `positions`."""
        if self.labels is None:
            return self._streamed()
        return map(self._at, range(len(self.labels)) if positions is None else positions)

    def counted(self) -> Sequence[Hashable]:
        """The labels. An iterator is read into memory to find them."""
        if self.labels is None:
            self._listed = list(self._streamed())
            self.labels = range(len(self._listed))
        return self.labels

    def _at(self, position: int) -> DataSet:
        assert self.labels is not None
        if self._listed is not None:
            return self._listed[position]
        label = self.labels[position]
        try:
            return DataSet(position, label, self._given[label])
        except Exception as error:  # a mapping may read each item from a file
            return DataSet(position, label, fault=_unreadable(error))

    def _streamed(self) -> Iterator[DataSet]:
        items = iter(self._given)
        errors_in_a_row = 0
        for position in itertools.count():
            try:
                dataset = DataSet(position, position, next(items))
                errors_in_a_row = 0
            except StopIteration:
                return
            except Exception as error:
                errors_in_a_row += 1
                if errors_in_a_row > _MOST_ERRORS:
                    raise
                dataset = DataSet(position, position, fault=_unreadable(error))
                if inspect.isgenerator(items):
                    dataset = _the_last(dataset)
            yield dataset


def _unreadable(error: Exception) -> str:
    return f"It could not be read. {reason_for(error)}"


def _the_last(dataset: DataSet) -> DataSet:
    """A generator ends when it raises, which must not pass for the end of the data."""
    advice = "The generator ended there, so any later data sets are missing. Give paths, and a function that reads one."
    fault = f"{dataset.fault.rstrip('.')}. {advice}"
    warnings.warn(f"Data set {dataset.position}: {fault}", stacklevel=2)
    return dataset._replace(fault=fault)


def plain(label: Any) -> Hashable:
    """A label in Python's own types, or else as text, so that it is the same in every process and in a file."""
    if isinstance(label, tuple):
        return tuple(map(plain, label))
    if isinstance(label, np.number | np.bool_):
        return label.item()
    return label if type(label) in (int, float, bool) else str(label)


def seed_of(label: Hashable, seed: int, purpose: str) -> int:
    """It depends on nothing else, so a data set's rows do not change with the other data sets or with their order."""
    digest = hashlib.sha256(ascii((purpose, seed, plain(label))).encode()).digest()
    return int.from_bytes(digest[:7])
