"""The report: one HTML file with no script and no link, which opens offline."""

import base64
import platform
from importlib.metadata import version
from importlib.resources import files as package_files

import jinja2
import pandas as pd
from markupsafe import Markup

from bayesapprox.comparison.display import error, fraction, verdicts
from bayesapprox.comparison.recommendation import headline
from bayesapprox.comparison.result import Comparison
from bayesapprox.comparison.scores import Scores
from bayesapprox.report import display, figures
from bayesapprox.report.assumptions import assumptions
from bayesapprox.report.contents import Contents
from bayesapprox.storage import files
from bayesapprox.tables.names import printable

_LIBRARIES = "bayesapprox", "numpy", "scipy", "emcee", "pandas"
_MOST_ROWS, _MOST_GROUPS, _MOST_EFFECTS = 40, 20, 4
_MEANINGS = {
    "map": "the single most probable set of weights, with no allowance for their uncertainty",
    "mle": "the single set of weights that fits the data best, with no prior and no allowance for their uncertainty",
    "closed-form": "the exact answer, which this model gives by a formula",
    "laplace": "a bell curve about the most probable weights",
    "taylor": "a bell curve about the most probable weights, corrected for skew",
    "marginal-laplace": "a bell curve for the groups' effects, averaged over how much the groups may differ",
    "mean-field-vi": "the nearest bell curve in which the weights are independent",
    "low-rank-vi": "the nearest bell curve in which the weights share a few correlations",
    "full-vi": "the nearest bell curve, with all its correlations",
    "pathfinder": "draws from bell curves along the optimiser's path, reweighted to fit",
    "ensemble": "the average of several optima, each reached from its own random start",
    "nuts": "sampling from the posterior, which is slow but takes no shortcut",
    "emcee": "sampling from the posterior, which is slow but takes no shortcut",
}
_TEMPERINGS = {
    "energy": "β stands inside the energy and on the prior, and the model at that β predicts.",
    "posterior": "The whole posterior is raised to the power β, and any predictions use the model at β = 1.",
    "likelihood": "The likelihood alone is raised to the power β, and any predictions use the model at β = 1.",
}


def write_report(
    result: Comparison, path: files.PathLike, scores: Scores | None, test_rows: pd.DataFrame | None
) -> None:
    files.write(path, render(Contents(result, scores, test_rows))["report.html"])


def render(contents: Contents, command: str | None = None) -> dict[str, bytes]:
    """The page and its figures, by file name. `command` is what reproduces it."""
    pictures, missing = figures.pictures(contents)
    result, posterior, table = contents.result, contents.result.posterior, contents.table
    lead, scores = result.round(), contents.scores
    conventions = list(dict.fromkeys(done.tempering for done in result.rounds))
    page = _template().render(
        result=result,
        lead=lead,
        headline=headline(result),
        subject=table.encoding.target.name if table else None,
        meanings=_MEANINGS,
        grids={name: [done for done in result.rounds if done.tempering == name] for name in conventions},
        predictions=display.predictions(result, contents.test_rows),
        scores=display.scores(scores) if scores else None,
        pictures={name: base64.b64encode(png).decode() for name, png in pictures.items()},
        captions=figures.CAPTIONS,
        missing=missing,
        coefficients=contents.coefficient_table(_MOST_ROWS),
        quantities=contents.quantity_table(_MOST_ROWS),
        doubts=contents.doubts,
        clearest=contents.clearest(_MOST_EFFECTS),
        groups=contents.estimates.group_tables(_MOST_GROUPS) if contents.estimates else [],
        diagnostics=verdicts(result, diagnostics=True),
        table=table,
        assumptions=[
            *(table.assumptions if table else assumptions(posterior)),
            *(f'"{name}" tempering: {_TEMPERINGS[name]}' for name in conventions if len(posterior.temperings) > 1),
        ],
        command=command,
        versions=[f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in _LIBRARIES)],
    )
    return {"report.html": page.encode(), **{f"{name}.png": png for name, png in pictures.items()}}


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {
        "error": error,
        "fraction": fraction,
        "table": lambda table: Markup(printable(table.html())),
    }
    return environment.from_string(package_files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
