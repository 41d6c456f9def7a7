"""Which input a figure varies, and the user's own units for it."""

import numpy as np

from bayesapprox.comparison.result import Comparison
from bayesapprox.core.errors import NotApplicable
from bayesapprox.inference.groups import groups_of
from bayesapprox.models.outputs import OutputModel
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
        raise NotApplicable("This figure needs a predictive, which this density lacks. Use corner for its weights.")
    return result.posterior, result.inputs


def varying(result: Comparison) -> list[int]:
    """The columns of X that move the fitted curve: not an intercept, a group, nor error bars, trials and the like."""
    posterior, judged = with_data(result)
    groups = groups_of(posterior)
    aside = {*side_columns(posterior).values()}
    columns = [j for j in range(posterior.X.shape[1]) if j not in aside]  # the architecture sees only these
    aside |= {columns[term.column] for term in (groups.terms if groups else [])}
    return [j for j, column in enumerate(np.vstack([posterior.X, judged]).T) if np.ptp(column) > 0 and j not in aside]


def side_columns(posterior: Predicts) -> dict[str, int]:
    """By role, such as "noise" or "trials": their places in X."""
    columns = posterior.model.columns if isinstance(posterior.model, OutputModel) else {}
    return {role: column.position(posterior.model.inputs) for role, column in columns.items()}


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
