"""The capability of predicting, on which the predictive, the scores and leave-one-out rest."""

from typing import Self

from bayesapprox.core.density import Density
from bayesapprox.models.base import Model
from bayesapprox.models.inputs import Rows
from bayesapprox.numerics.arrays import Array


class Predicts(Density):
    """A density with a `model` of y, and the training data: `X` (n, p), the `rows` made of it, and `y` (n,)."""

    model: Model
    X: Array
    y: Array
    rows: Rows

    def on_rows(self, which: Array) -> Self:
        """The posterior from some of the training rows, with the same weights, classes and features."""
        return self._with(X=self.X[which], y=self.y[which], rows=self.rows[which])
