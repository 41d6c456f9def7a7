"""The column to predict: which task it sets, and how its values become y."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesapprox.core.wording import option
from bayesapprox.models.family import Task
from bayesapprox.tables.design import columns
from bayesapprox.tables.names import key, listing, quote

_YES = {"yes", "y", "true", "t", "1", "positive", "pos", "present", "success", "ja", "oui"}
_NO = {"no", "n", "false", "0", "negative", "neg", "absent", "none", "control"}


@dataclass(frozen=True)
class Target:
    """How the target column becomes y. For numbers, a value in the user's units is `center + scale * y`.

    `levels` are the classes found in the column, and `positive` is the one that a binary task codes as 1.
    """

    name: str
    task: Task
    levels: tuple[str, ...] = ()
    positive: str | None = None
    center: float = 0.0
    scale: float = 1.0

    @classmethod
    def learn(
        cls, column: pd.Series, task: Task | None, positive: object, notices: list[str], *, coded: bool
    ) -> "Target":
        """Choose the task from the column's values, unless `task` or `positive` fixes it. Nothing is scaled yet.

        The numbers in a `coded` column are classes.
        """
        name = str(column.name)
        numeric = task in ("regression", "counts") or (not coded and columns.holds_numbers(column))
        if numeric:
            column = pd.Series(columns.numbers(column), index=column.index, name=name)
        # Three different numbers are enough to tell the task.
        some = column.dropna().drop_duplicates().head(3) if numeric else column
        distinct = {key(text): text for text in set(columns.labels(some)) if text}
        if len(distinct) < 2:
            raise ValueError(
                f"Expected at least two different values in the target column {quote(name)}, "
                f"got {'only ' + listing(distinct.values()) if distinct else 'none'}. Check the table."
            )
        if task is None:
            task = "binary" if len(distinct) == 2 or positive is not None else "regression" if numeric else "multiclass"
        if positive is not None and task != "binary":
            raise ValueError(f"{option('positive')} chooses one class of a binary task, not of {task}. Leave it out.")
        if task in ("regression", "counts"):
            return cls(name, task)
        levels = columns.learn_levels(column, notices)
        return cls(name, task, levels, _positive_class(name, levels, positive) if task == "binary" else None)

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the classes that y indexes; empty for numbers."""
        if self.positive is None:
            return self.levels
        others = [level for level in self.levels if level != self.positive]
        return (others[0] if len(others) == 1 else f"not {self.positive}", self.positive)

    def encode(self, column: pd.Series) -> np.ndarray:
        """The column as y, in floats, with NaN where it is missing."""
        if self.levels:
            codes = columns.codes(column, self.levels)
            if self.positive is None:
                return codes
            return np.where(np.isnan(codes), np.nan, codes == self.levels.index(self.positive))
        values = columns.numbers(column)
        if self.task == "counts":
            advice = f"Correct it, or change {option('model')}."
            columns.refuse(column, (values < 0) | (values % 1 > 0), "a count (0, 1, 2, …)", advice)
        return (values - self.center) / self.scale


def _positive_class(name: str, levels: tuple[str, ...], positive: object) -> str:
    if positive is not None:
        position = columns.find_level(columns.label(positive), levels)
        if position is None:
            raise ValueError(
                f"Expected {option('positive')} to be a value of {quote(name)} ({listing(levels)}), "
                f"got {quote(positive)}."
            )
        return levels[position]
    if len(levels) > 2:
        raise ValueError(
            f"Expected two classes in {quote(name)}, got {len(levels)} ({listing(levels)}). "
            f"Use {option('model', 'softmax')}, or set one class against the rest with {option('positive')}."
        )
    return max(reversed(levels), key=lambda level: (key(level) in _YES) - (key(level) in _NO))
