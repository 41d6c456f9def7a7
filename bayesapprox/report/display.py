"""Predictions and scores in the user's units, as the terminal and the report both show them."""

import numpy as np
import pandas as pd

from bayesapprox.comparison.display import TextTable, alike, at_temperature, percent, probability
from bayesapprox.comparison.result import Comparison
from bayesapprox.comparison.scores import Scores
from bayesapprox.tables.names import quote
from bayesapprox.tables.predictions import prediction_table, target_of

#: The most test rows whose predictions are shown one by one.
FEW_ROWS = 3
_CHANCE = "chance of "


def predictions(result: Comparison, rows: pd.DataFrame | None) -> list[TextTable]:
    """If the test rows are few: what the reference and each method predict at each. `rows` is as the user gave it."""
    if rows is None or result.inputs is None or len(rows) > FEW_ROWS:
        return []
    done = result.round()
    fits = [(f"reference ({done.reference_kind})", "", done.reference)]
    fits += [(cell.method, cell.verdict, cell.fit) for cell in done.cells if cell.measured]
    tables = [(name, verdict, prediction_table(fit, result.inputs, result.level)) for name, verdict, fit in fits if fit]
    panels = []
    for i in range(len(rows) if tables else 0):
        place = ", ".join(f"{name} = {_plain(value)}" for name, value in rows.iloc[i].items()) or "any row"
        found = pd.DataFrame([table.iloc[i] for _, _, table in tables])
        cells = (_numbers if "sd" in found else _classes)(found, f"{percent(result.level)} interval")
        title = f"Predicted {target_of(result.posterior).name} at {place}{at_temperature(result, done)}"
        names = [["method", "verdict"], *([name, verdict] for name, verdict, _ in tables)]
        lines = [first + rest for first, rest in zip(names, cells, strict=True)]
        panels.append(TextTable(title, lines, words=2, notes=_disagreement(lines) if done.reference else ()))
    return panels


def _disagreement(lines: list[list[str]]) -> tuple[str, ...]:
    """For two classes: the chance of the rarer by the reference, and by the methods that are off."""
    header, reference, *methods = lines
    off = [f"{line[0]} says {line[-1]}" for line in methods if line[1] == "off"]
    if not (off and header[-1].startswith(_CHANCE)):
        return ()
    return (f"The {header[-1]} is {reference[-1]} by the reference, but {', '.join(off)}.",)


def _plain(value: object) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def _numbers(found: pd.DataFrame, interval: str) -> list[list[str]]:
    spread = float((found.high - found.low).min()) / 3
    cells = [alike(row, spread) for row in found[["predicted", "sd", "low", "high"]].to_numpy(float)]
    return [["mean", "sd", interval], *([mean, sd, f"{low} to {high}"] for mean, sd, low, high in cells)]


def _classes(found: pd.DataFrame, interval: str) -> list[list[str]]:
    names = list(found.columns[1::3])
    p = found[names].to_numpy(float)
    if len(names) > 2:
        return [names, *(list(map(probability, row)) for row in p)]
    # Near certainty, it is the odds of the other class that tell methods apart.
    rare = int(p[0].argmin())
    odds = [f"1 in {1 / q:,.{int(q > 0.1)}f}" if q > 1e-9 else "under 1e-9" for q in p[:, rare]]
    ends = [[probability(end) for end in pair] for pair in found.iloc[:, -2:].to_numpy(float)]
    intervals = ["none" if low == high and low[0].isdigit() else f"{low} to {high}" for low, high in ends]
    rows = zip(map(probability, p[:, 1]), intervals, odds, strict=True)
    return [[names[1], interval, _CHANCE + quote(names[rare][2:-1])], *map(list, rows)]


def scores(found: Scores) -> TextTable:
    """Held-out scores, each with its standard error."""
    table = found.table
    names = {"log_loss": "log loss", "log_loss_gap": "above the best", "accuracy": "accuracy", "rmse": "RMSE"}
    names = {key: name for key, name in (names | {"coverage": f"{found.level:.0%} coverage"}).items() if key in table}
    rows = [[row["method"], *(_with_error(row[key], row[f"{key}_se"]) for key in names)] for _, row in table.iterrows()]
    title = f"Scores on {found.data}"
    if table.beta[0] != 1:
        title += f' (β = {table.beta[0]:g}, "{table.tempering[0]}" tempering)'
    notes = tuple(f"{row.method}: {row.note}" for row in table.itertuples() if row.note)
    return TextTable(title, [["method", *names.values()], *rows], notes=notes)


def _with_error(value: float, se: float) -> str:
    if not (np.isfinite(value) and se > 0):
        return "" if np.isnan(value) else f"{value:.3g}"
    return " ± ".join(alike(np.array([value, se]), 10 * se))
