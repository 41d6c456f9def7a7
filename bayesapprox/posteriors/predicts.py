"""The capability of predicting, on which the predictive, the scores and leave-one-out rest."""

from typing import Any, Self

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.models.base import Model
from bayesapprox.models.frequencies import expansion
from bayesapprox.models.inputs import Rows
from bayesapprox.numerics.arrays import Array


class Predicts(Density):
    """A density with a `model` of y, and the training data: `X` (n, p), the `rows` made of it, and `y` (n,)."""

    model: Model
    X: Array
    y: Array
    rows: Rows
    #: What the user calls each row, (n,): a DataFrame's index, or a file's row numbers.
    row_labels: Any = None

    @property
    def frequency(self) -> Array | None:
        """How many rows each stands for, (n,); None for one each."""
        return self.rows.frequency

    @property
    def default_inputs(self) -> Array | None:
        """What `predict` takes when it is given no X."""
        return None

    def on_rows(self, which: Array) -> Self:
        """The posterior from some of the training rows, with the same weights, classes and features."""
        labels = None if self.row_labels is None else self.row_labels[which]
        return self._with(X=self.X[which], y=self.y[which], rows=self.rows[which], row_labels=labels)

    def expansion(self) -> Array:
        """For each row of the expanded table, the training row that it repeats."""
        return np.arange(len(self.y)) if self.frequency is None else expansion(self.frequency)

    def on_expanded(self, which: Array) -> Self:
        """The posterior from a part of the `expansion`, in which a row may come several times."""
        if self.frequency is None:
            return self.on_rows(which)
        distinct, counts = np.unique(which, return_counts=True)
        return self.on_rows(distinct)._counted(1.0 * counts)

    def expanded(self) -> Self:
        """The same posterior, with each row written out as often as its frequency says."""
        return self if self.frequency is None else self.on_rows(self.expansion())._counted(None)

    def some_rows(self, most: int) -> Array:
        """The `expansion`, or `most` of its entries, drawn once and for all."""
        ends = np.cumsum(np.ceil(self.rows.counts))
        total = int(ends[-1])
        chosen = np.arange(total) if total <= most else np.random.default_rng(0).choice(total, most, replace=False)
        return np.searchsorted(ends, np.sort(chosen), "right")

    def _counted(self, frequency: Array | None) -> Self:
        return self._with(rows=self.rows.counted(frequency))

    def to_target(self, y: Array) -> Array:
        """y in the user's own units. It is a rising function, so it carries quantiles too."""
        return y

    def log_jacobian(self, y: Array) -> Array:
        """What to add to the log density of each y (n,), to have that of `to_target(y)`."""
        return np.zeros(len(y))

    def target_moments(self, predictive: Any) -> tuple[Array, Array]:
        """The mean and sd (m,) of a `Predictive` in the user's units. Where it has no mean, its centre stands in."""
        return np.where(np.isnan(predictive.mean), predictive.curve, predictive.mean), np.sqrt(predictive.variance)
