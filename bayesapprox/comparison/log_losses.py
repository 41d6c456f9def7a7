"""Held-out log loss against β, for the posterior itself and for each shortcut: the cold-posterior curve."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesapprox.comparison.rounds import Round
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.draws import Draws
from bayesapprox.fits.predictive import Predictive
from bayesapprox.methods.ensemble import Optima
from bayesapprox.models.inputs import Rows
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.draws import log_sum_exp

if TYPE_CHECKING:
    import pandas as pd

_GROUPS = 8  # of chains or members, whose scatter gives the Monte Carlo error
_COLUMNS = "beta", "tempering", "method", "log_loss", "log_loss_se", "gap", "gap_se", "note"


@dataclass(frozen=True, eq=False)
class _Loss:
    each: Array  # (m,)
    noise: float  # the Monte Carlo error of their mean
    note: str

    def mean(self, less: "_Loss | None" = None) -> tuple[float, float]:
        """With its standard error: of the loss, or of its difference from another, row by row."""
        if less is self:
            return 0.0, 0.0
        with np.errstate(invalid="ignore"):
            values = self.each - (less.each if less else 0)
            of_rows = values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else np.nan
            return float(values.mean()), float(np.linalg.norm([of_rows, self.noise, less.noise if less else 0]))


def log_losses(rounds: list[Round], leads: dict[str, Round], rows: Rows, y: Array) -> "pd.DataFrame":
    """`leads` has, for each convention, the round that the gaps are from."""
    import pandas as pd

    losses = {id(done): {name: _loss(fit, rows, y, note) for name, fit, note in _fits(done)} for done in rounds}
    records = []
    for done in rounds:
        for name, loss in losses[id(done)].items():
            lead = losses[id(leads[done.tempering])].get(name)
            gap = loss.mean(lead) if lead else (np.nan, np.nan)
            records.append((done.beta, done.tempering, name, *loss.mean(), *gap, loss.note))
    return pd.DataFrame(records, columns=list(_COLUMNS))


def _fits(done: Round) -> Iterator[tuple[str, Approximation, str]]:
    if done.reference:
        yield "reference", done.reference, done.reference_note * done.reference_in_doubt
    for cell in done.cells:
        if cell.fit and not np.isnan(cell.log_loss):
            yield cell.method, cell.fit, " ".join(cell.fit.warnings)


def _loss(fit: Approximation, rows: Rows, y: Array, note: str) -> _Loss:
    log_prob = Predictive(fit, rows).log_prob(y)
    groups = _independent_groups(fit)
    noise = 0.0
    if (count := len(groups)) > 1:  # the jackknife
        by_group = np.array([Predictive(group, rows).log_prob(y) for group in groups])
        without = [log_sum_exp(np.delete(by_group, i, axis=0), axis=0).mean() for i in range(count)]
        with np.errstate(invalid="ignore"):
            noise = float(np.sqrt((count - 1) * np.var(without)))
    return _Loss(-log_prob - fit.supervised.log_jacobian(y), noise, note)


def _independent_groups(fit: Approximation) -> list[Approximation]:
    if isinstance(fit, Draws) and fit.exact and fit.weights is not None and "ess" in fit.diagnostics:
        points, weights = fit.nodes  # of importance sampling, whose points are independent
        some = [slice(start, None, _GROUPS) for start in range(_GROUPS)]
        return [Draws.weighted(fit.posterior, points[part], np.log(weights[part]), method=fit.method) for part in some]
    if isinstance(fit, Optima):  # each β has members from other starts
        independent = fit.chains.swapaxes(0, 1)
    elif isinstance(fit, Draws) and fit.sampler and fit.weights is None:
        independent = fit.chains
    else:
        return fit.parts(_GROUPS)
    groups = np.array_split(independent, min(len(independent), _GROUPS))
    return [Draws(fit.posterior, chains, None, method=fit.method) for chains in groups]
