"""Results in the units of the user's table. A posterior that did not come from a table keeps its own."""

import copy
from dataclasses import replace

import numpy as np

from bayesapprox.comparison.result import Comparison
from bayesapprox.comparison.scores import Scores
from bayesapprox.comparison.temperature import BetaChoice
from bayesapprox.core.density import Density
from bayesapprox.tables.design.target import Target
from bayesapprox.tables.problem import TablePosterior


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
