"""The estimates of many data sets, laid out for a reader."""

from typing import TYPE_CHECKING, Any

from bayesapprox.comparison import display
from bayesapprox.comparison.display import TextTable
from bayesapprox.comparison.many.datasets import plain
from bayesapprox.core.wording import either

if TYPE_CHECKING:
    import pandas as pd

_LONGEST_LABEL = 40


def shown(label: Any) -> str:
    """A data set's label on one short line."""
    text = str(plain(label))
    text = text if text.isprintable() and text.strip() else repr(text)
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}…"


def by_quantity(estimates: "pd.DataFrame") -> dict[str, "pd.DataFrame"]:
    """Each quantity's rows that have numbers. Intercepts come last, since the slopes are usually the question."""
    answered = estimates.dropna(subset="median")
    found = {str(name): rows for name, rows in answered.groupby("quantity", sort=False)}
    return {name: found[name] for name in sorted(found, key=lambda name: "intercept" in name.lower())}


def ranked(quantities: dict[str, "pd.DataFrame"]) -> list[Any]:
    """The data sets' labels, by their estimate of the first quantity, highest first. Any that lack it come last."""
    in_order = (rows.sort_values("median", ascending=False, kind="stable").dataset for rows in quantities.values())
    return list(dict.fromkeys(label for labels in in_order for label in labels))


def estimates_table(
    estimates: "pd.DataFrame", level: float, most_rows: int, most_columns: int, width: int | None = None
) -> TextTable | None:
    """A row for each data set, or for the highest and the lowest, and a column for each quantity that fits `width`."""
    quantities = by_quantity(estimates)
    if not quantities:
        return None
    names = list(quantities)[:most_columns]
    labels = ranked({name: quantities[name] for name in names})
    left_out = len(labels) - (most_rows - 1) if len(labels) > most_rows else 0
    top = most_rows // 2
    if left_out:
        labels = labels[:top] + labels[top + left_out :]
    columns = [["data set", *map(shown, labels)]]
    for name in names:
        columns.append([shown(name), *_cells(quantities[name], labels)])
    rows = [list(row) for row in zip(*columns, strict=True)]
    if left_out:
        rows.insert(1 + top, [f"({left_out:,} more)", *[""] * len(names)])
    while width and len(rows[0]) > 2 and max(map(len, display.columns(rows).splitlines())) > width:
        rows = [row[:-1] for row in rows]

    notes = []
    if any(cell.endswith("?") for row in rows[1:] for cell in row[1:]):
        notes.append("? marks an estimate that is unjudged or unsure.")
    more = len(quantities) - (len(rows[0]) - 1)
    if more or left_out:
        whole = either("The table `estimates` has", "With --out, estimates.csv has")
        others = f", and {more:,} more quantit{'ies' if more > 1 else 'y'}" if more else ""
        notes.append(f"{whole} every data set{others}.")
    title = f"Medians and {display.percent(level)} intervals, in the order of {shown(names[0])}:"
    return TextTable(title, rows, notes=(" ".join(notes),) if notes else ())


def _cells(rows: "pd.DataFrame", labels: list[Any]) -> list[str]:
    """Each data set's numbers have the decimals that suit its own interval, since their scales may differ widely."""
    wanted = set(labels)
    cells = {}
    for row, ends in zip(rows.itertuples(), rows[["median", "low", "high"]].to_numpy(), strict=True):
        if row.dataset in wanted:
            median, low, high = display.alike(ends, 3 * (row.high - row.low))
            interval = f" ({low} to {high})" if row.high > row.low else ""
            cells[row.dataset] = median + interval + " ?" * (row.verdict != "ok")
    return [cells.get(label, "") for label in labels]
