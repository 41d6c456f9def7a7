"""bayesapprox fit"""

import contextlib
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import bayesapprox as ba
from bayesapprox.cli import terminal
from bayesapprox.cli.escalation import first_that_passes
from bayesapprox.cli.flags import Json, Subject, TableFlags, betas_from, flag, with_shared_flags
from bayesapprox.methods import BY_NAME, as_method
from bayesapprox.numerics.arrays import fraction
from bayesapprox.storage import files

if TYPE_CHECKING:
    from bayesapprox.report.estimates import Estimates

_FILES = "fit.nc", "coefficients.csv", "groups.csv"
_MOST_ROWS, _MOST_EFFECTS = 60, 3


@with_shared_flags
def fit(
    table: TableFlags,
    method: Annotated[
        str | None, flag("NAME", f"One of: {', '.join(BY_NAME)}. By default, the quickest that passes its own check.")
    ] = None,
    beta: Annotated[str, flag("B", "The inverse temperature. 1 is ordinary Bayes.")] = "1",
    tempering: Annotated[str | None, flag("NAME", "energy (a table's default), posterior or likelihood.")] = None,
    level: Annotated[float, flag("SHARE", "The probability inside each interval.")] = 0.9,
    out: Annotated[Path | None, flag("PATH", "A new .nc file for the fit, or a folder for it and its tables.")] = None,
    json: Json = False,
) -> None:
    """Give the coefficients, by the quickest method that passes its own check."""
    from bayesapprox.report.estimates import Estimates

    fraction(level, "--level")
    if len(betas := betas_from(beta, "--beta") or []) != 1:
        raise ValueError("--beta takes one number. For several, use bayesapprox compare --betas.")
    named = as_method(method) if method else None
    _check_out(out)
    with contextlib.redirect_stdout(sys.stderr if json else sys.stdout):
        problem = table.problem(tempering, tempered=betas[0] != 1)
        posterior = problem.posterior.at(betas[0])
        fitted = named.fit(posterior, table.seed) if named else first_that_passes(posterior, table.seed)
        estimates = Estimates(fitted, fitted.method, level)
        terminal.say(*_printout(estimates, problem, json), _how_to_check(fitted, table, beta, tempering))
    if json:
        terminal.say_json(estimates.coefficients.reset_index().to_dict("records"))
    _save_and_say(estimates, out, predicts=table.file is not None)


def _how_to_check(fitted: ba.Approximation, table: TableFlags, beta: str, tempering: str | None) -> str:
    """The command that would give a verdict on the fit. The closed form needs none."""
    if fitted.exact and not fitted.sampler:
        return ""
    check = ["--methods", fitted.method, "--betas", beta, "--metric", "intervals"]
    check += ["--tempering", tempering] if tempering else []
    command = shlex.join(["bayesapprox", "compare", *table.as_typed(), *check])
    return f"To check {'these draws' if fitted.sampler else 'this shortcut'} against the exact answer:\n  {command}"


def _save_and_say(estimates: "Estimates", out: Path | None, predicts: bool) -> None:
    """`predicts` says whether it was fitted to a table, as the predict command needs."""
    if out is None:
        terminal.say(f"\nAdd --out fit.nc to save the fit{' for bayesapprox predict' * predicts}.", aside=True)
        return
    saved = shlex.quote(str(_save(estimates, out)))
    hint = f". For new rows:\n  bayesapprox predict {saved} NEW_FILE" if predicts else f" as {saved}."
    terminal.say(f"\nSaved the fit{hint}", aside=True)


def _printout(estimates: "Estimates", problem: Subject, json: bool) -> list[object]:
    from bayesapprox.report import display
    from bayesapprox.tables.prior_remarks import prior_remarks

    fitted = estimates.fit
    warnings = terminal.paragraphs(f"Warning: {each}" for each in [*fitted.warnings, *estimates.doubts])
    remarks = terminal.paragraphs(prior_remarks(fitted))
    if json:
        return [remarks, warnings]
    shown, left_out = estimates.surest(_MOST_ROWS)
    table = estimates.text_table(shown, [f"{left_out} --out DIR writes them all."] * bool(left_out))
    scores = problem.y_test is not None and display.scores(
        ba.score({fitted.method: fitted}, problem.X_test, problem.y_test)
    )
    return [terminal.paragraphs(estimates.clearest(_MOST_EFFECTS)), table, remarks, scores, warnings]


def _is_file(out: Path) -> bool:
    return bool(out.suffix) and not out.is_dir()


def _check_out(out: Path | None) -> None:
    if out and not _is_file(out):
        files.Folder(out, "fit").check(_FILES)
    elif out and out.suffix.lower() != ".nc":
        raise ValueError(f"Expected --out to be a file such as fit.nc, or a folder, got {str(out)!r}.")


def _save(estimates: "Estimates", out: Path) -> Path:
    """Returns the fit's file."""
    from bayesapprox.storage.saving import to_bytes

    if _is_file(out):
        files.write_new(out, to_bytes(estimates.fit))
        return out
    files.Folder(out, "fit").write({_FILES[0]: to_bytes(estimates.fit), **estimates.files()})
    return out / _FILES[0]
