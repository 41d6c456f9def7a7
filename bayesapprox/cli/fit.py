"""bayesapprox fit"""

import contextlib
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import bayesapprox as ba
from bayesapprox.cli import terminal
from bayesapprox.cli.flags import Json, Subject, TableFlags, betas_from, flag, with_shared_flags
from bayesapprox.core.density import Density
from bayesapprox.inference.groups import has_groups
from bayesapprox.methods import BY_NAME, as_method
from bayesapprox.numerics.arrays import fraction
from bayesapprox.posteriors.posterior import Posterior
from bayesapprox.storage import files

if TYPE_CHECKING:
    from bayesapprox.report.estimates import Estimates

_FILES = "fit.nc", "coefficients.csv", "groups.csv"
_MOST_ROWS, _MOST_EFFECTS = 60, 3
# Taylor's correction for skew matters where there are few rows for each weight, and is quick if the weights are few.
_FEW_ROWS_A_WEIGHT, _FEW_WEIGHTS = 100, 20


@with_shared_flags
def fit(
    table: TableFlags,
    method: Annotated[
        str | None, flag("NAME", f"One of: {', '.join(BY_NAME)}. By default, a quick one that suits the model.")
    ] = None,
    beta: Annotated[str, flag("B", "The inverse temperature. 1 is ordinary Bayes.")] = "1",
    tempering: Annotated[str | None, flag("NAME", "energy (a table's default), posterior or likelihood.")] = None,
    level: Annotated[float, flag("SHARE", "The probability inside each interval.")] = 0.9,
    out: Annotated[Path | None, flag("PATH", "A new .nc file for the fit, or a folder for it and its tables.")] = None,
    json: Json = False,
) -> None:
    """Give the coefficients at once, by one shortcut, without checking it."""
    from bayesapprox.report.estimates import Estimates

    fraction(level, "--level")
    if len(betas := betas_from(beta, "--beta") or []) != 1:
        raise ValueError("--beta takes one number. For several, use bayesapprox compare --betas.")
    named = as_method(method).name if method else None
    _check_out(out)
    with contextlib.redirect_stdout(sys.stderr if json else sys.stdout):
        problem = table.problem(tempering)
        posterior = problem.posterior.at(betas[0])
        fitted = _first_that_applies([named] if named else _suited(posterior), posterior, table.seed)
        estimates = Estimates(fitted, fitted.method, level)
        check = ["--methods", fitted.method, "--betas", beta, "--metric", "intervals"]
        check += ["--tempering", tempering] if tempering else []
        command = shlex.join(["bayesapprox", "compare", *table.as_typed(), *check])
        terminal.say(
            *_printout(estimates, problem, json), f"To check this shortcut against the exact answer:\n  {command}"
        )
    if json:
        terminal.say_json(estimates.coefficients.reset_index().to_dict("records"))
    _save_and_say(estimates, out, predicts=table.file is not None)


def _save_and_say(estimates: "Estimates", out: Path | None, predicts: bool) -> None:
    """`predicts` says whether it was fitted to a table, as the predict command needs."""
    if out is None:
        terminal.say(f"\nAdd --out fit.nc to save the fit{' for bayesapprox predict' * predicts}.", aside=True)
        return
    saved = shlex.quote(str(_save(estimates, out)))
    hint = f". For new rows:\n  bayesapprox predict {saved} NEW_FILE" if predicts else f" as {saved}."
    terminal.say(f"\nSaved the fit{hint}", aside=True)


def _suited(posterior: Density) -> list[str]:
    """The methods to try, in order. The last serves where the others need a smooth peak that is not there."""
    if has_groups(posterior):
        return ["marginal-laplace", "nuts"]
    d = len(posterior.space)
    small = isinstance(posterior, Posterior) and d <= _FEW_WEIGHTS and len(posterior.y) < _FEW_ROWS_A_WEIGHT * d
    expansions = [] if posterior.roughness else ["taylor"] * small + ["laplace"]
    return ["closed-form", *expansions, "nuts" if posterior.has_gradient else "emcee"]


def _first_that_applies(methods: list[str], posterior: Density, seed: int) -> ba.Approximation:
    for name in methods[:-1]:
        with contextlib.suppress(ba.NotApplicable):
            return BY_NAME[name].fit(posterior, seed)
    if len(methods) > 1:
        terminal.say(f"No quick method applies to this model, so {methods[-1]} samples it.\n", aside=True)
    return BY_NAME[methods[-1]].fit(posterior, seed)


def _printout(estimates: "Estimates", problem: Subject, json: bool) -> list[object]:
    from bayesapprox.report import display

    fitted = estimates.fit
    warnings = terminal.paragraphs(f"Warning: {each}" for each in [*fitted.warnings, *estimates.doubts])
    if json:
        return [warnings]
    shown, left_out = estimates.surest(_MOST_ROWS)
    table = estimates.text_table(shown, [f"{left_out} --out DIR writes them all."] * bool(left_out))
    scores = problem.y_test is not None and display.scores(
        ba.score({fitted.method: fitted}, problem.X_test, problem.y_test)
    )
    return [terminal.paragraphs(estimates.clearest(_MOST_EFFECTS)), table, scores, warnings]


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
