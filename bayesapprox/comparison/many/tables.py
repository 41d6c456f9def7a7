"""The outcomes of many data sets as tables, with rows too for those that gave none."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesapprox.comparison.many.work import Outcome
from bayesapprox.comparison.result import record
from bayesapprox.comparison.rounds import Cell, Round

if TYPE_CHECKING:
    import pandas as pd

_ESTIMATES = ["dataset", "beta", "quantity", "low", "median", "high", "method", "verdict"]


def tables_of(
    outcomes: Sequence[Outcome],
    betas: Sequence[float],
    methods: Sequence[str],
    tolerance: float,
    shortcuts: Mapping[float, str],
) -> tuple["pd.DataFrame", "pd.DataFrame", "pd.DataFrame"]:
    """The verdicts, the estimates and the sizes.

    A data set without rows of its own gets the methods and the quantities that most of the others have.
    """
    import pandas as pd

    answered = [outcome for outcome in outcomes if outcome.rows]
    judged = [outcome for outcome in answered if outcome.is_judged]
    methods = methods or _usual([{row["method"]: None for row in outcome.rows} for outcome in judged]) or ["none"]
    quantities = _usual([{row[1]: None for row in outcome.estimates} for outcome in answered])
    tempering = answered[0].rows[0]["tempering"] if answered else ""
    rows: list[dict[str, Any]] = []
    estimates: list[tuple[Any, ...]] = []
    for outcome in outcomes:
        own_rows, own_estimates = outcome.rows, outcome.estimates
        if not own_rows:
            own_rows = tuple(
                _blank_row(outcome, beta, tempering, method, tolerance)
                for beta in betas
                for method in (methods if outcome.is_judged or beta not in shortcuts else [shortcuts[beta]])
            )
            blank = np.nan, np.nan, np.nan, "none", "failed" if outcome.verdict == "failed" else "unsure"
            own_estimates = tuple((beta, name, *blank) for beta in betas for name in quantities)
        rows += [{"dataset": outcome.label} | row for row in own_rows]
        estimates += [(outcome.label, *row) for row in own_estimates]
    sizes = pd.DataFrame([(outcome.label, outcome.size) for outcome in outcomes], columns=["dataset", "size"])
    return pd.DataFrame(rows), pd.DataFrame(estimates, columns=_ESTIMATES), sizes


def _usual(names: Sequence[Mapping[str, None]]) -> list[str]:
    """Those that at least half of the data sets have, in their first order."""
    counts = Counter(name for own in names for name in own)
    return [name for name, count in counts.items() if 2 * count >= len(names)]


def _blank_row(outcome: Outcome, beta: float, tempering: str, method: str, tolerance: float) -> dict[str, Any]:
    cell = Cell(method, outcome.verdict, notes=[outcome.reason])
    return record(Round(beta, tempering, [cell]), cell, "intervals", tolerance)
