"""bayesapprox predict"""

import contextlib
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

import bayesapprox as ba
from bayesapprox.cli import terminal
from bayesapprox.cli.flags import Json, ReadingFlags, flag, with_shared_flags
from bayesapprox.cli.own_model import load_own_model
from bayesapprox.comparison.rounds import Round
from bayesapprox.fits.draws import Point
from bayesapprox.storage import files

_FROM_PYTHON = "Predict with a NumPyro or PyMC model from Python. A Stan program has no predictive."


@with_shared_flags
def predict(
    reading: ReadingFlags,
    fit: Annotated[Path, Argument(metavar="FIT", help="A saved fit or comparison, such as laplace.nc from --out.")],
    file: Annotated[Path, Argument(metavar="NEW_FILE", help="A table with the input columns.")],
    level: Annotated[float, flag("SHARE", "The probability inside each interval.")] = 0.9,
    method: Annotated[
        str | None, flag("NAME", "From a comparison: a method, or reference. By default, one with good intervals.")
    ] = None,
    beta: Annotated[float | None, flag("B", "From a comparison: the beta. By default, the nearest to 1.")] = None,
    tempering: Annotated[str | None, flag("NAME", "From a comparison of several conventions: which one.")] = None,
    model: Annotated[str | None, flag("FILE.py:NAME", "Your own model, if the fit was made with one.")] = None,
    out: Annotated[Path | None, flag("FILE", "A new .csv, .tsv, .xlsx, .parquet or .json file to write.")] = None,
    json: Json = False,
) -> None:
    """Predict new rows from a saved fit, with intervals, as CSV."""
    from bayesapprox.tables.predictions import predict_table
    from bayesapprox.tables.writing import csv_text, writer

    to_bytes = writer(out) if out else None
    with contextlib.redirect_stdout(sys.stderr):  # whatever a user's own model prints
        own, regularizer = load_own_model(model, _FROM_PYTHON) if model else (None, None)
        chosen, remarks = _choose(ba.load(fit, model=own, regularizer=regularizer), method, beta, tempering)
        table, notices = predict_table(chosen, file, level=level, **vars(reading))
    posterior = chosen.posterior
    origin = f'From {chosen.method} at β = {posterior.beta:g} under "{posterior.tempering}" tempering'
    terminal.say(
        terminal.paragraphs(dict.fromkeys([f"{origin}, with {100 * level:g}% intervals.", *remarks, *notices])),
        aside=True,
    )
    if out and to_bytes:
        files.write_new(out, to_bytes(table))
        terminal.say(f"Wrote the predictions to {out}", aside=True)
    if json:
        terminal.say_json(table.to_dict("records"))
    elif not out:
        terminal.say_csv(csv_text(table))


def _choose(
    saved: Any, method: str | None, beta: float | None, tempering: str | None
) -> tuple[ba.Approximation, list[str]]:
    """The fit to predict with, and what the comparison had to say of it."""
    if isinstance(saved, ba.Approximation):
        if (method, beta, tempering) != (None, None, None):
            raise ValueError("--method, --beta and --tempering choose from a comparison, but this file holds one fit.")
        return saved, []
    done = saved.round(beta, tempering or saved.round().tempering)
    method = method or _with_intervals(saved, done)
    if method == "reference" and all(cell.method != method for cell in done.cells):
        doubt = [f"Warning: {done.reference_note}"] * done.reference_in_doubt
        return saved.reference(done.beta, tempering=done.tempering).labelled(
            f"the reference ({done.reference_kind})"
        ), doubt
    chosen = saved.fit(method, done.beta, tempering=done.tempering)
    verdict = next(cell.verdict for cell in done.cells if cell.method == method)
    remarks = [f'Its verdict was "{verdict}", judged on {saved.judged}.']
    spread = [cell.method for cell in done.cells if cell.verdict == "ok" and not isinstance(cell.fit, Point)]
    if isinstance(chosen, Point) and spread:
        remarks.append(f"Also ok, and with the uncertainty of the weights: --method {' or '.join(spread)}.")
    return chosen, remarks


def _with_intervals(result: ba.Comparison, done: Round) -> str:
    """The recommended method if its intervals were shown to be good, and otherwise a reference that can be trusted."""
    cell, judged = done.recommended, result.measure.place != "input"
    if cell and not isinstance(cell.fit, Point) and (judged or cell.method == done.for_intervals):
        return cell.method
    if done.reference and not done.reference_in_doubt:
        return "reference"
    if cell:
        return cell.method
    fitted = ", ".join(cell.method for cell in done.cells if cell.fit) or "none"
    raise ValueError(
        f"No method is surely good enough at β = {done.beta:g}, and no reference can be trusted. "
        f"Name one with --method: {fitted}."
    )
