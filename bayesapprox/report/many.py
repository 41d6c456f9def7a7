"""The report on many data sets."""

import base64
from collections.abc import Sequence
from functools import partial

from bayesapprox import plots
from bayesapprox.comparison.display import TextTable, alike
from bayesapprox.comparison.many.result import ManyComparisons
from bayesapprox.report import figures
from bayesapprox.report.page import MEANINGS, filled
from bayesapprox.storage import files

_MOST_DATA_SETS, _MOST_QUANTITIES, _MOST_FIGURES = 20, 12, 3


def write_report(result: ManyComparisons, path: files.PathLike) -> None:
    files.write(path, render(result))


def render(
    result: ManyComparisons, subject: str | None = None, assumptions: Sequence[str] = (), command: str | None = None
) -> bytes:
    """The page. `subject` is what is predicted, and `command` is what reproduces it."""
    beta, best = result.leading
    shares = result.shares[result.shares.beta == beta]
    failing = [method for method in shares.method[shares.off > 0] if method != best]
    has_estimates = best is not None and result.estimates["median"][result.estimates.beta == beta].notna().any()
    drawn = [best, *failing][:_MOST_FIGURES] if has_estimates else []
    pictures = {method: figures.png(partial(plots.failures, result, method)) for method in drawn}
    shares_table, *lists = result.summary(_MOST_DATA_SETS, _MOST_DATA_SETS)
    return filled(
        "many.html",
        result=result,
        subject=subject,
        best=best,
        meanings=MEANINGS,
        shares=shares_table,
        pictures={method: base64.b64encode(png).decode() for method, png in pictures.items()},
        lists=lists,
        spread=_spread(result, beta) if has_estimates else None,
        assumptions=assumptions,
        command=command,
    )


def _spread(result: ManyComparisons, beta: float) -> TextTable:
    """How the estimates of each quantity vary from one data set to another."""
    estimates = result.estimates[result.estimates.beta == beta].dropna(subset="median")
    quantities = estimates.groupby("quantity", sort=False)
    rows = [["quantity", "data sets", "lowest tenth", "middle", "highest tenth", "above zero", "below zero"]]
    for name, own in list(quantities)[:_MOST_QUANTITIES]:
        ends = own["median"].quantile([0.1, 0.5, 0.9]).to_numpy()
        counts = [f"{count:,}" for count in (len(own), (own.low > 0).sum(), (own.high < 0).sum())]
        rows.append([str(name), counts[0], *alike(ends, (own.high - own.low).median() / 3), *counts[1:]])
    notes = ["The last two columns count the data sets whose whole interval lies on that side of zero."]
    if quantities.ngroups > _MOST_QUANTITIES:
        notes.append(f"The first {_MOST_QUANTITIES} quantities are shown, of {quantities.ngroups:,}.")
    return TextTable("The medians, across the data sets", rows, notes=tuple(notes))
