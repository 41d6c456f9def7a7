"""Which input a figure varies, and the user's own units for it."""

import numpy as np

from bayesapprox.comparison.result import Comparison
from bayesapprox.core.errors import NotApplicable
from bayesapprox.models.inputs import Column
from bayesapprox.numerics.arrays import Array, finite_array
from bayesapprox.posteriors.predicts import Predicts

#: (centre, scale): a value v is shown as centre + scale · v.
Units = tuple[float, float]


def checked_units(units: Units, name: str) -> Units:
    pair = finite_array(units, name)
    if pair.shape != (2,) or pair[1] <= 0:
        raise ValueError(f"{name} must be (centre, scale) with a scale above 0, got {units!r}.")
    return pair[0], pair[1]


def with_data(result: Comparison) -> tuple[Predicts, Array]:
    """The posterior, and the inputs at which it was judged."""
    if not isinstance(result.posterior, Predicts) or result.inputs is None:
        raise NotApplicable("This figure needs a predictive, which a LogDensity lacks. Use corner for its weights.")
    return result.posterior, result.inputs


def varying(result: Comparison) -> list[int]:
    """The columns of X that move the fitted curve: not an intercept, nor the error bars."""
    posterior, judged = with_data(result)
    noise = getattr(posterior.model, "noise", None)
    bars = noise.position(posterior.model.inputs) if isinstance(noise, Column) else None
    return [j for j, column in enumerate(np.vstack([posterior.X, judged]).T) if np.ptp(column) > 0 and j != bars]


def chosen_input(result: Comparison, along: str | int | None) -> int | None:
    """The column `along`. By default the one most correlated with y, indicators last; None if none varies."""
    posterior, _ = with_data(result)
    names = posterior.model.inputs.names
    if along is None:

        def interest(j: int) -> tuple[bool, float]:
            x = posterior.X[:, j]
            return len(np.unique(x)) > 2, abs((x - x.mean()) @ posterior.y) / (x.std() or 1)

        return max(varying(result), key=interest, default=None)
    if along in names:
        return names.index(along)
    if isinstance(along, int | np.integer) and -len(names) <= along < len(names):
        return int(along) % len(names)
    raise ValueError(f"along must be the name or index of a column of X, among {list(names)}; got {along!r}.")
