"""Results in the units of the user's table. A posterior that did not come from a table keeps its own."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesapprox.comparison.result import Comparison
from bayesapprox.comparison.scores import Scores
from bayesapprox.comparison.temperature import BetaChoice
from bayesapprox.core.density import Density
from bayesapprox.fits.approximation import Approximation
from bayesapprox.tables.design.target import Target
from bayesapprox.tables.problem import TablePosterior

_DRAWS = 20_000


def target_of(posterior: Density) -> Target:
    """How y maps to the target column."""
    return posterior.encoding.target if isinstance(posterior, TablePosterior) else Target("y", "regression")


def comparison(result: Comparison) -> Comparison:
    """A copy for display, whose log losses are of densities in the target's units."""
    shift, shown = float(np.log(target_of(result.posterior).scale)), copy.copy(result)
    vars(shown).pop("table", None)
    shown.rounds = [
        replace(done, cells=[replace(cell, log_loss=cell.log_loss + shift) for cell in done.cells])
        for done in result.rounds
    ]
    return shown


def scores(found: Scores, posterior: Density) -> Scores:
    """The scores with log loss and RMSE in the target's units."""
    table, scale = found.table.copy(), target_of(posterior).scale
    if "log_loss" in table:
        table["log_loss"] += np.log(scale)
    table[[name for name in table if name.startswith("rmse")]] *= scale
    return replace(found, table=table)


def choice(found: BetaChoice, posterior: Density, rows: int) -> BetaChoice:
    """The curve of β, whose scores sum over `rows` rows, for densities in the target's units."""
    shift = rows * np.log(target_of(posterior).scale)
    return replace(found, table=found.table.assign(score=found.table.score - shift))


def weights(fit: Approximation, level: float = 0.9) -> pd.DataFrame:
    """`fit.summary()` for the unscaled inputs and target. An intercept's interval is read off draws."""
    table, posterior = fit.summary(level), fit.posterior
    if not isinstance(posterior, TablePosterior) or not posterior.standardised:
        return table
    block, offset = posterior.encoding.raw_weights()
    own = int("noise" in table.index)
    blocks = (len(table) - own) // len(block)
    A, b = np.pad(np.kron(np.eye(blocks), block), (0, own)), np.pad(np.tile(offset, blocks), (0, own))
    if own:
        A[-1, -1] = posterior.encoding.target.scale
    tails = 0.5 + np.array([-0.5, 0.5]) * level
    ends = table[["low", "high"]].to_numpy().T * np.diag(A) + b
    if (mixed := np.count_nonzero(A, axis=1) > 1).any():
        ends[:, mixed] = np.quantile(fit.sample(_DRAWS) @ A[mixed].T + b[mixed], tails, axis=0)
    with np.errstate(invalid="ignore"):
        variance = np.nan_to_num(((A @ fit.cov) * A).sum(1), nan=np.inf, posinf=np.inf)
    table["mean"], table["sd"], (table["low"], table["high"]) = A @ fit.mean + b, np.sqrt(variance.clip(0)), ends
    return table
