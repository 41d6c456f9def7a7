"""Frequency weights: a row stands for so many equal rows of an expanded table."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesapprox.models.inputs import Rows
from bayesapprox.models.supports import Counts, Real
from bayesapprox.numerics.arrays import Array, finite_array

#: The expanded table is written out only up to this many rows, for the sake of memory.
MOST_EXPANDED = 2_000_000


@dataclass(frozen=True, eq=False)
class Fractional:
    """Frequencies that need not be whole, as scikit-learn's sample weights are not: powers of each row's likelihood."""

    values: Any


def read_frequency(given: Any, rows: int) -> Array:
    """The user's frequencies as (n,), checked."""
    label = getattr(given, "name", None)
    name = "sample_weight" if isinstance(given, Fractional) else "frequency" + f" ({label!r})" * isinstance(label, str)
    values = finite_array(given.values if isinstance(given, Fractional) else given, name)
    if values.shape != (rows,):
        raise ValueError(f"{name} must hold one number for each of the {rows} rows, but has shape {values.shape}.")
    (Real(0) if isinstance(given, Fractional) else Counts()).check(values, name, "Correct that row.")
    if not values.any():
        raise ValueError(f"{name} is zero on every row, which leaves no data. At least one weight must be above zero.")
    return values


def expansion(frequency: Array) -> Array:
    """For each row of the expanded table, the row that it repeats."""
    if (frequency % 1).any():
        raise ValueError("This takes the rows one at a time, so it needs frequencies that are whole numbers.")
    if frequency.sum() > MOST_EXPANDED:
        raise ValueError(
            f"This takes the rows one at a time, and the frequencies stand for {frequency.sum():,.0f} of them, where "
            f"at most {MOST_EXPANDED:,} are possible. The fits and their leave-one-out scores have no such limit."
        )
    return np.repeat(np.arange(len(frequency)), frequency.astype(int))


def in_proportion(frequency: Array, most: float) -> Array:
    """The `expansion`; or where that is longer than `most`, about so many rows in the same proportions."""
    counts = np.round(frequency * min(1, most / frequency.sum())).clip(frequency > 0)
    return np.repeat(np.arange(len(counts)), counts.astype(int))


def merged(rows: Rows, y: Array, most: float) -> tuple[Rows, Array]:
    """With rows that are alike in every way as one, with a frequency, if at most the share `most` of them remains."""
    columns = [*rows.X.T, y, *rows.counted(None).side.values()]
    order = np.lexsort(columns)
    fresh = np.r_[True, np.any([np.diff(column[order]) != 0 for column in columns], axis=0)]
    if fresh.mean() > most:
        return rows, y
    counts = np.add.reduceat(rows.counts[order], np.flatnonzero(fresh))
    return rows[order[fresh]].counted(counts), y[order[fresh]]
