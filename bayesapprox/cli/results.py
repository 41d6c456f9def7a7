"""What `compare --out` writes."""

from collections.abc import Iterable

import pandas as pd

from bayesapprox.comparison.result import Comparison
from bayesapprox.comparison.scores import Scores
from bayesapprox.report import figures, page
from bayesapprox.storage import files, saving
from bayesapprox.tables import units


def names(methods: Iterable[str]) -> list[str]:
    """Every file that a run with these methods may write."""
    fits = (f"{method}.nc" for method in ("comparison", *methods))
    return ["report.html", "table.csv", "scores.csv", *fits, *(f"{name}.png" for name in figures.CAPTIONS)]


def contents(
    result: Comparison, scores: Scores | None, test_rows: pd.DataFrame | None, command: str
) -> dict[str, bytes]:
    """The files by name. Each method's own file is its fit at the leading β."""
    pictures, missing = figures.pictures(result, scores)
    return {
        "report.html": page.render(result, scores, test_rows, pictures, missing, command),
        "table.csv": files.csv_bytes(units.comparison(result).table),
        **({"scores.csv": files.csv_bytes(units.scores(scores, result.posterior).table)} if scores else {}),
        **{f"{picture.name}.png": picture.png for picture in pictures},
        "comparison.nc": saving.to_bytes(result),
        **{f"{cell.method}.nc": saving.to_bytes(cell.fit) for cell in result.round().cells if cell.fit},
    }
