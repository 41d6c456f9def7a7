"""The report on many data sets."""

import base64
from collections.abc import Sequence
from functools import partial

from bayesapprox import plots
from bayesapprox.comparison.display import TextTable, alike
from bayesapprox.comparison.many.estimates import by_quantity, estimates_table
from bayesapprox.comparison.many.result import ManyComparisons
from bayesapprox.report import figures
from bayesapprox.report.page import MEANINGS, filled
from bayesapprox.storage import files

_MOST_DATA_SETS, _MOST_QUANTITIES, _MOST_FIGURES = 20, 12, 3
#: The size of the table of each data set's estimates.
_MOST_ROWS, _MOST_COLUMNS = 40, 6


def write_report(result: ManyComparisons, path: files.PathLike) -> None:
    files.write(path, render(result))


def render(
    result: ManyComparisons, subject: str | None = None, assumptions: Sequence[str] = (), command: str | None = None
) -> bytes:
    """The page. `subject` is what is predicted, and `command` is what reproduces it."""
    beta, best = result.leading
    shares = result.shares[result.shares.beta == beta]
    failing = [method for method in shares.method[shares.off > 0] if method != best]
    has_estimates = best is not None and result.estimates_at()["median"].notna().any()
    drawn = [best, *failing][:_MOST_FIGURES] if has_estimates else []
    pictures = {method: figures.png(partial(plots.failures, result, method)) for method in drawn}
    estimates = estimates_table(result.estimates_at(), result.level, _MOST_ROWS, _MOST_COLUMNS)
    forest = figures.png(partial(plots.forest, result), "axes") if estimates else b""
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
        forest=base64.b64encode(forest).decode(),
        estimates=estimates,
        spread=_spread(result) if estimates and len(result.sizes) > _MOST_DATA_SETS else None,
        assumptions=assumptions,
        command=command,
    )


def _spread(result: ManyComparisons) -> TextTable:
    """How the estimates of each quantity vary from one data set to another."""
    quantities = by_quantity(result.estimates_at())
    rows = [["quantity", "data sets", "lowest tenth", "middle", "highest tenth", "above zero", "below zero"]]
    for name, own in list(quantities.items())[:_MOST_QUANTITIES]:
        ends = own["median"].quantile([0.1, 0.5, 0.9]).to_numpy()
        counts = [f"{count:,}" for count in (len(own), (own.low > 0).sum(), (own.high < 0).sum())]
        rows.append([name, counts[0], *alike(ends, (own.high - own.low).median() / 3), *counts[1:]])
    notes = ["The last two columns count the data sets whose whole interval lies on that side of zero."]
    if len(quantities) > _MOST_QUANTITIES:
        notes.append(f"The first {_MOST_QUANTITIES} quantities are shown, of {len(quantities):,}.")
    return TextTable("The medians, across the data sets", rows, notes=tuple(notes))
