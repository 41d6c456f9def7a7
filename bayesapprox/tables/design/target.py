"""The column to predict: which task it sets, and how its values become y. An event column is read likewise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesapprox.core.wording import option
from bayesapprox.models.family import Task
from bayesapprox.tables.design import columns
from bayesapprox.tables.design.formula import LOGARITHMS
from bayesapprox.tables.names import key, listing, quote

_YES = {"yes", "y", "true", "t", "1", "positive", "pos", "present", "success", "ja", "oui"}
_NO = {"no", "n", "false", "0", "negative", "neg", "absent", "none", "control"}
_PAIRS = [("0", "1"), ("no", "yes"), ("n", "y"), ("false", "true"), ("negative", "positive"), ("absent", "present")]
_OPPOSITES = dict(_PAIRS) | {yes: no for no, yes in _PAIRS}
_EVENT = _YES | {"event", "dead", "died", "death", "deceased", "failed", "failure"}
_CENSORED = _NO | {"censored", "alive", "living", "survived"}
_NUMBERS = ("regression", "counts", "times")
_MOST_PADDED_CLASSES = 20  # with more values, digits such as 007 are a measurement in a field of fixed width


@dataclass(frozen=True)
class Target:
    """How the target column becomes y. For numbers, `center + scale * y` is the value, or log(value + `shift`).

    `levels` are the classes found in the column, and `positive` is the one that a binary task codes as 1. `log` names
    the logarithm that is taken, if one is.
    """

    name: str
    task: Task
    levels: tuple[str, ...] = ()
    positive: str | None = None
    center: float = 0.0
    scale: float = 1.0
    log: str | None = None
    shift: float = 0.0

    @classmethod
    def learn(
        cls,
        column: pd.Series,
        task: Task | None,
        positive: object,
        notices: list[str],
        *,
        coded: bool,
        order: Sequence[object] | None = None,
    ) -> "Target":
        """Choose the task from the column's values, unless `task` or `positive` fixes it. Nothing is scaled yet.

        The numbers in a `coded` column are classes.
        """
        name = str(column.name)
        if task not in _NUMBERS and not coded and columns.is_padded(column):
            coded = column.nunique() <= _MOST_PADDED_CLASSES
        if task not in _NUMBERS and (task, positive) != (None, None):
            coded = coded or columns.has_spelling(column)
        numeric = task in _NUMBERS or (not coded and columns.holds_numbers(column))
        if numeric and order is None:
            column = pd.Series(columns.numbers(column), index=column.index, name=name)
        # Three different numbers are enough to tell the task.
        if numeric and order is None:
            values = column.to_numpy()
            some = list(map(columns.label, pd.unique(values[~np.isnan(values)])[:3]))
        else:
            some = columns.labels(column).tolist()
        distinct = {key(text): text for text in set(some) if text}
        if len(distinct) == 1 and (task == "binary" or (task is None and positive is not None)):
            return cls._with_unseen_class(name, min(distinct.values()), positive, notices)
        if len(distinct) < (1 if task == "counts" or order is not None else 2):
            raise ValueError(
                f"Expected at least two different values in the target column {quote(name)}, "
                f"got {'only ' + listing(distinct.values()) if distinct else 'none'}. Check the table."
            )
        if task is None:
            task = "binary" if len(distinct) == 2 or positive is not None else "regression" if numeric else "multiclass"
        if positive is not None and task != "binary":
            raise ValueError(f"{option('positive')} chooses one class of a binary task, not of {task}. Leave it out.")
        if task in _NUMBERS:
            return cls(name, task)
        levels = columns.learn_levels(column, notices)
        if task == "ordered":
            return cls(name, task, _in_order(column, levels, order, notices))
        if task == "multiclass":
            return cls(name, task, levels)
        if positive is None and len(levels) > 2:
            raise ValueError(
                f"Expected two classes in {quote(name)}, got {len(levels)} ({listing(levels)}). "
                f"Use {option('model', 'softmax')}, or set one class against the rest with {option('positive')}."
            )
        if positive is None and levels == ("1", "2"):
            notices.append(
                f"{quote(name)} is coded 1 and 2, and 1 is taken as the event. R would take 2, and give coefficients "
                f"of the opposite sign. For that, use {option('positive', 2)}."
            )
        return cls(name, task, levels, _chosen(name, levels, positive, _YES, _NO))

    @classmethod
    def _with_unseen_class(cls, name: str, seen: str, positive: object, notices: list[str]) -> "Target":
        """A binary target of which every row is in one class."""
        given = None if positive is None else columns.label(positive)
        if given is not None and columns.find_level(given, (seen,)) is None:
            other = given
        elif key(seen) in _OPPOSITES:
            other = _OPPOSITES[key(seen)]
            other = other.upper() if seen.isupper() else other.title() if seen.istitle() else other
        elif given is not None:
            other = f"not {seen}"
        else:
            raise ValueError(
                f"Every row has {quote(seen)} in {quote(name)}, so the other class is not known. Name the class that "
                f"is coded as 1 with {option('positive')}."
            )
        notices.append(f"No row has {quote(other)} in {quote(name)}, so the prior decides how rare that is.")
        levels = tuple(sorted([seen, other], key=columns.natural_order))
        return cls(name, "binary", levels, _chosen(name, levels, positive, _YES, _NO))

    @classmethod
    def learn_event(cls, column: pd.Series, positive: object, notices: list[str]) -> "Target":
        """Which value of a column marks an event. All the others mark a censored time."""
        name = str(column.name)
        levels = columns.learn_levels(column, notices)
        if positive is None and levels == ("1", "2"):  # as R's Surv reads them
            positive = 2
        # Unlike a target's classes, the two cannot be swapped at the price of a sign, so there is no guessing.
        known = [(key(level) in _EVENT) - (key(level) in _CENSORED) for level in levels]
        if positive is None and known == [-1]:
            raise ValueError(f"Every time is censored: {quote(name)} is {quote(levels[0])} on all rows. Check it.")
        if positive is None and not (known == [1] or (len(known) == 2 and known[0] != known[1])):
            raise ValueError(
                f"Expected {quote(name)} to hold 1 for an event and 0 for a censored time, got {listing(levels)}. Name "
                f"the value that means an event with {option('positive')}."
            )
        return cls(name, "binary", levels, _chosen(name, levels, positive, _EVENT, _CENSORED))

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the classes that y indexes; empty for numbers."""
        if self.positive is None:
            return self.levels
        others = [level for level in self.levels if level != self.positive]
        return (others[0] if len(others) == 1 else f"not {self.positive}", self.positive)

    @property
    def modelled(self) -> str:
        """The name of `center + scale * y`, such as "log(price)"."""
        return f"{self.log}({self.name}{f' + {self.shift:g}' if self.shift else ''})" if self.log else self.name

    def encode(self, column: pd.Series) -> np.ndarray:
        """The column as y, in floats, with NaN where it is missing."""
        if self.levels:
            codes = columns.codes(column, self.levels)
            if self.positive is None:
                return codes
            return np.where(np.isnan(codes), np.nan, codes == self.levels.index(self.positive))
        values = columns.numbers(column)
        advice = f"Correct it, or change {option('model')}."
        if self.task == "counts":
            if ((values > 0) & (values < 1)).any() and not (values > 1).any():
                advice = "These look like shares: multiply each by its number of trials."
            columns.refuse(column, (values < 0) | (values % 1 > 0), "a count (0, 1, 2, …)", advice)
        if self.task == "times":
            columns.refuse(column, values <= 0, "a time above 0", "Give it a small positive time, or empty the cell.")
        if self.log:
            advice = f"Correct it, or add a constant, as in {self.log}({self.name} + 1)."
            columns.refuse(column, values + self.shift <= 0, f"a number that has a {self.modelled}", advice)
            values = np.log(values + self.shift) / LOGARITHMS[self.log]
        return (values - self.center) / self.scale

    def decode(self, y: np.ndarray) -> np.ndarray:
        """Numbers y in the table's units."""
        values = self.center + self.scale * y
        return np.exp(LOGARITHMS[self.log] * values) - self.shift if self.log else values

    def log_jacobian(self, y: np.ndarray) -> np.ndarray:
        """log |dy / d decode(y)|."""
        if not self.log:
            return np.full(len(y), -np.log(self.scale))
        base = LOGARITHMS[self.log]
        return -np.log(base * self.scale) - base * (self.center + self.scale * y)


def _chosen(name: str, levels: tuple[str, ...], positive: object, yes: set[str], no: set[str]) -> str:
    if positive is None:
        return max(reversed(levels), key=lambda level: (key(level) in yes) - (key(level) in no))
    return columns.named_level(name, levels, positive, "positive")


def _in_order(
    column: pd.Series, levels: tuple[str, ...], order: Sequence[object] | None, notices: list[str]
) -> tuple[str, ...]:
    """The levels from lowest to highest. Numbers and an ordered Categorical bring their own order."""
    if order is None:
        if not (len(columns.by_value(levels)) == len(levels) or getattr(column.dtype, "ordered", False)):
            raise ValueError(
                f"The order of the levels of {quote(column.name)} ({listing(levels)}) is not known. List them from "
                f"lowest to highest with {option('order')}."
            )
        return levels
    listed = tuple(map(columns.label, [order] if isinstance(order, str) else order))
    if len({key(level) for level in listed}) < max(len(listed), 2):
        raise ValueError(f"Expected {option('order')} to list two or more levels, each once, got {listing(listed)}.")
    places = {level: columns.find_level(level, listed) for level in levels}
    for missing in (level for level in levels if places[level] is None):
        expected = f"one of the levels in {option('order')} ({listing(listed, 20)})"
        columns.refuse(column, columns.labels(column) == missing, expected, "Add it there, or correct the cell.")
    spelled = {place: level for level, place in places.items()}
    if absent := [level for place, level in enumerate(listed) if place not in spelled]:
        notices.append(f"No row has {listing(absent)} in {quote(column.name)}, so the prior alone gives it a share.")
    return tuple(spelled.get(place, level) for place, level in enumerate(listed))
