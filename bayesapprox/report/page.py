"""The report: one HTML file with no script and no link, which opens offline."""

import base64
import platform
from importlib.metadata import version
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup

from bayesapprox.comparison.display import error, fraction, is_tempered, verdicts
from bayesapprox.comparison.recommendation import headline, recommend
from bayesapprox.comparison.result import Comparison
from bayesapprox.comparison.scores import Scores
from bayesapprox.report import display, figures
from bayesapprox.report.assumptions import assumptions
from bayesapprox.report.contents import Contents
from bayesapprox.storage import files
from bayesapprox.tables.names import printable

_LIBRARIES = "bayesapprox", "numpy", "scipy", "emcee", "pandas"
#: The rows of a table's coefficients and of the quantities judged; and of any other weights, and of each group term.
_MOST_ROWS, _MOST_WEIGHTS, _MOST_GROUPS = 40, 12, 20
_MOST_EFFECTS = 4
MEANINGS = {
    "map": "the single most probable set of weights, with no allowance for their uncertainty",
    "mle": "the single set of weights that fits the data best, with no prior and no allowance for their uncertainty",
    "closed-form": "the exact answer, which this model gives by a formula",
    "laplace": "a bell curve about the most probable weights",
    "taylor": "a bell curve about the most probable weights, corrected for skew",
    "marginal-laplace": "a bell curve for the groups' effects, averaged over how much the groups may differ",
    "corrected-marginal-laplace": "a bell curve for the groups' effects, skewed and averaged over their spread",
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
    result = contents.result
    posterior = contents.result.posterior
    table = contents.table
    lead = result.round()
    scores = contents.scores
    conventions = list(dict.fromkeys(done.tempering for done in result.rounds))
    explains_tempering = is_tempered(result) and len(posterior.temperings) > 1
    page = filled(
        "page.html",
        result=result,
        lead=lead,
        headline=headline(result),
        recommendation=recommend(result, in_python=False),
        tempered=is_tempered(result),
        subject=table.encoding.target.name if table else None,
        meanings=MEANINGS,
        grids={name: [done for done in result.rounds if done.tempering == name] for name in conventions},
        predictions=display.predictions(result, contents.test_rows),
        scores=display.scores(scores) if scores else None,
        pictures={name: base64.b64encode(png).decode() for name, png in pictures.items()},
        captions=figures.CAPTIONS,
        missing=missing,
        coefficients=contents.coefficient_table(_MOST_ROWS if table else _MOST_WEIGHTS),
        quantities=contents.quantity_table(_MOST_ROWS if len(result.places) <= _MOST_ROWS else _MOST_WEIGHTS),
        doubts=contents.doubts,
        clearest=contents.clearest(_MOST_EFFECTS),
        groups=contents.estimates.group_tables(_MOST_GROUPS) if contents.estimates else [],
        diagnostics=verdicts(result, diagnostics=True),
        table=table,
        assumptions=[
            *(table.assumptions if table else assumptions(posterior)),
            *(table.about_beta if table and is_tempered(result) else ()),
            *(f'"{name}" tempering: {_TEMPERINGS[name]}' for name in conventions if explains_tempering),
        ],
        command=command,
    )
    return {"report.html": page, **{f"{name}.png": png for name, png in pictures.items()}}


def filled(template: str, **values: Any) -> bytes:
    """A page from one of this folder's templates. Whatever text the `values` hold stays text."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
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
    versions = [f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in _LIBRARIES)]
    return environment.get_template(template).render(versions=versions, **values).encode()
