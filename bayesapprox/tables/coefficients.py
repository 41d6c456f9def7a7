"""A fit's coefficients, in the table's own units."""

import numpy as np
import pandas as pd

from bayesapprox.core.density import Density
from bayesapprox.fits.approximation import Approximation
from bayesapprox.inference.groups import has_groups
from bayesapprox.numerics import draws
from bayesapprox.numerics.arrays import Array, blocks, fraction
from bayesapprox.tables.posterior import TablePosterior

_COLUMNS = ["mean", "sd", "low", "high"]
_BATCH = 2**19


def coefficients(fit: Approximation, level: float = 0.9) -> pd.DataFrame:
    """A row for each coefficient: `mean`, `sd`, and the `low` and `high` ends of the central interval at `level`.

    For a fit from a table they are in the table's units, as if nothing had been standardised, and the groups' own
    effects are left out. For any other fit this is `fit.summary(level)`.
    """
    if not isinstance(fit, Approximation):
        raise ValueError(
            f"Expected a fit, such as result.best() or Laplace().fit(posterior), got {type(fit).__name__}."
        )
    posterior = fit.posterior
    levels = draws.central_levels(fraction(level, "level"))[::2]
    if not isinstance(posterior, TablePosterior):
        return fit.summary(level)
    points, weights = fit.nodes
    values = _values(posterior, points)
    table = _summary(values, weights, levels)
    if len(points) > 1 and points.shape[1] <= draws.DENSE_LIMIT:
        _use_formulas(table, fit, values, levels)
    return pd.DataFrame(table, pd.Index(coefficient_names(posterior), name="coefficient"), _COLUMNS)


@np.errstate(over="ignore")
def ratios(table: pd.DataFrame, posterior: Density) -> pd.DataFrame:
    """The exponential of each slope's mean and ends, where the family gives that a meaning, such as an odds ratio."""
    if not (isinstance(posterior, TablePosterior) and posterior.ratio):
        return table[[]]
    if posterior.temperatures.energy != 1 and posterior.encoding.target.task != "regression":  # β rescales the slopes
        return table[[]]
    names = [posterior.ratio, f"{posterior.ratio} low", f"{posterior.ratio} high"]
    return np.exp(table.loc[list(posterior.slopes), ["mean", "low", "high"]]).set_axis(names, axis=1)


def group_effects(fit: Approximation, level: float = 0.9) -> dict[str, pd.DataFrame]:
    """For each group term, such as "intercept|g": the same columns, with a row a group. Empty without groups."""
    if not has_groups(fit.posterior):
        return {}
    points, weights = fit.nodes
    space = fit.posterior.space
    tables = {}
    for name, values in fit.posterior.variables(points).items():
        if values.ndim == 2:
            (column,) = space.dims[name]
            table = _summary(values, weights, draws.central_levels(level)[::2])
            tables[name] = pd.DataFrame(table, pd.Index(space.coords[column], name=column), _COLUMNS)
    return tables


def coefficient_names(posterior: Density) -> list[str]:
    """The variables that are single numbers."""
    return [name for name, values in posterior.variables(posterior.init[None]).items() if values.ndim == 1]


def _summary(values: Array, weights: Array, levels: Array) -> Array:
    """Of each column of `values`: (columns, 4)."""
    mean = weights @ values
    return np.c_[mean, np.sqrt(weights @ (values - mean) ** 2), draws.quantiles(values, weights, levels).T]


def _values(posterior: Density, W: Array) -> Array:
    """(k, coefficients). Few weights are taken at a time, since the variables include every group's effects."""
    parts = (posterior.variables(W[part]).values() for part in blocks(len(W), W.shape[1], _BATCH))
    return np.vstack([np.column_stack([values for values in part if values.ndim == 1]) for part in parts])


@np.errstate(all="ignore")
def _use_formulas(table: Array, fit: Approximation, values: Array, levels: Array) -> None:
    """Most coefficients are linear in the weights. For those the fit's own moments and quantiles beat its nodes'."""
    points = fit.nodes[0]
    start = fit.posterior.init
    origin = _values(fit.posterior, start[None])[0]
    slopes = _values(fit.posterior, start + np.eye(len(start))) - origin
    linear = np.abs(origin + (points - start) @ slopes - values).max(0) <= 1e-9 * np.abs(values).max(0)
    mean = fit.mean - start
    cov = fit.cov
    ends = fit.quantiles(levels) - start
    for row in np.flatnonzero(linear):
        used = np.flatnonzero(slopes[:, row])
        a = slopes[used, row]
        variance = np.nan_to_num(a @ cov[np.ix_(used, used)] @ a, nan=np.inf, posinf=np.inf)
        table[row, :2] = origin[row] + mean[used] @ a, np.sqrt(max(variance, 0))
        if len(used) == 1:
            table[row, 2:] = np.sort(origin[row] + ends[:, used] @ a)
