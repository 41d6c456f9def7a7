"""The report: one HTML file with no script and no link, which opens offline."""

import base64
import platform
from importlib.metadata import version
from importlib.resources import files as package_files
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup

from bayesapprox.comparison.display import TextTable, error, verdicts
from bayesapprox.comparison.judge import Round
from bayesapprox.comparison.result import Comparison
from bayesapprox.comparison.scores import Scores
from bayesapprox.posteriors.posterior import Posterior
from bayesapprox.report import display, figures
from bayesapprox.storage import files
from bayesapprox.tables import units
from bayesapprox.tables.names import printable
from bayesapprox.tables.problem import TablePosterior

_LIBRARIES = "bayesapprox", "numpy", "scipy", "emcee", "pandas"
_MOST_WEIGHTS = 200
_MEANINGS = {
    "map": "the single most probable set of weights, with no allowance for their uncertainty",
    "mle": "the single set of weights that fits the data best, with no prior and no allowance for their uncertainty",
    "closed-form": "the exact answer, which this model gives by a formula",
    "laplace": "a bell curve about the most probable weights",
    "taylor": "a bell curve about the most probable weights, corrected for skew",
    "emcee": "sampling from the posterior, which is slow but takes no shortcut",
}
_TEMPERINGS = {
    "energy": "β stands inside the energy and on the prior, and the model at that β predicts.",
    "posterior": "The whole posterior is raised to the power β, and the model at β = 1 predicts.",
    "likelihood": "The likelihood alone is raised to the power β, and the model at β = 1 predicts.",
}


def write_report(
    result: Comparison, path: files.PathLike, scores: Scores | None, test_rows: pd.DataFrame | None
) -> None:
    files.write(path, render(result, scores, test_rows)["report.html"])


def render(
    result: Comparison, scores: Scores | None, test_rows: pd.DataFrame | None, command: str | None = None
) -> dict[str, bytes]:
    """The page and its figures, by file name. `command` is what reproduces it."""
    pictures, missing = figures.pictures(result, scores)
    result, posterior = units.comparison(result), result.posterior
    lead, table = result.round(), posterior if isinstance(posterior, TablePosterior) else None
    conventions = list(dict.fromkeys(done.tempering for done in result.rounds))
    page = _template().render(
        result=result,
        lead=lead,
        subject=table.encoding.target.name if table else None,
        meanings=_MEANINGS,
        grids={name: [done for done in result.rounds if done.tempering == name] for name in conventions},
        predictions=display.predictions(result, test_rows),
        scores=display.scores(units.scores(scores, posterior)) if scores else None,
        pictures={name: base64.b64encode(png).decode() for name, png in pictures.items()},
        captions=figures.CAPTIONS,
        missing=missing,
        weights=_weights(lead),
        diagnostics=verdicts(result, diagnostics=True),
        table=table,
        assumptions=[
            *(table.assumptions if table else _assumptions(posterior)),
            *(f'"{name}" tempering: {_TEMPERINGS[name]}' for name in conventions if isinstance(posterior, Posterior)),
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
    environment.filters |= {"error": error, "table": lambda table: Markup(printable(table.html()))}
    return environment.from_string(package_files(__package__).joinpath("page.html").read_text(encoding="utf-8"))


def _assumptions(posterior: Any) -> list[str]:
    if not isinstance(posterior, Posterior):
        return [f"A log density of {len(posterior.names)} weights with no model of the data, raised to the power β."]
    prior = posterior.regularizer
    named = "flat" if prior is None else getattr(prior, "__name__", repr(prior))
    named = "your own" if " at 0x" in named or named == "<lambda>" else named
    return [f"Model: {posterior.model!r}, fitted to {len(posterior.y):,} rows.", f"Prior: {named}."]


def _weights(done: Round) -> TextTable | None:
    """By the reference, since a method that predicts well enough may still misstate them."""
    fit = done.reference or next((cell.fit for cell in reversed(done.cells) if cell.fit), None)
    if fit is None:
        return None
    table, rows = units.weights(fit), [["weight", "mean", "sd", "90% interval"]]
    for name, row in table.head(_MOST_WEIGHTS).iterrows():
        mean, sd, low, high = display.alike(row.to_numpy(), (row.high - row.low) / 3)
        rows.append([str(name), mean, sd, f"{low} to {high}"])
    source = f"the reference ({done.reference_kind})" if done.reference else f"{fit.method}, which was not checked"
    notes = [*fit.warnings, *[f"These are the first {_MOST_WEIGHTS} of {len(table):,}."] * (len(table) > _MOST_WEIGHTS)]
    if isinstance(posterior := fit.posterior, TablePosterior) and posterior.standardised:
        target = posterior.encoding.target
        effect = {"regression": target.name, "counts": f"the log of the mean of {target.name}"}.get(target.task)
        effect = effect or f"the log odds of {'the class' if target.positive is None else target.positive}"
        against = f" against {target.labels[0]}" if target.levels else ""
        notes.append(f"A weight is the change in {effect}{against} for one unit of its input, in the table's units.")
        if target.task != "regression" and done.tempering == "energy" and done.beta != 1:
            notes.append(f'Under "energy" tempering that reading holds only at β = 1, and here β = {done.beta:g}.')
    return TextTable(f'By {source}, at β = {done.beta:g} under "{done.tempering}" tempering', rows, notes=tuple(notes))
