"""bayesapprox choose-beta"""

import contextlib
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import bayesapprox as ba
from bayesapprox.cli import memory, terminal
from bayesapprox.cli.flags import Json, TableFlags, betas_from, flag, with_shared_flags
from bayesapprox.storage import files

_TABLE, _FIGURE = "beta.csv", "beta.png"


@with_shared_flags
def choose_beta(
    table: TableFlags,
    by: Annotated[
        str | None, flag("NAME", "loo, evidence, held-out or safebayes. By default loo, or held-out with test rows.")
    ] = None,
    betas: Annotated[str | None, flag("A,B", "The values of beta. By default, from 1/32 to 32.")] = None,
    method: Annotated[
        str | None, flag("NAME", "What stands for the posterior. By default the closed form, or else emcee.")
    ] = None,
    tempering: Annotated[str | None, flag("NAME", "energy (a table's default), posterior or likelihood.")] = None,
    out: Annotated[Path | None, flag("DIR", "A folder for the curve, as a table and as a figure.")] = None,
    json: Json = False,
) -> None:
    """Score each beta on the data, and choose the best."""
    if folder := out and files.Folder(out, "choose-beta"):
        folder.check([_TABLE, _FIGURE])
    with contextlib.redirect_stdout(sys.stderr if json else sys.stdout):
        problem = table.problem(tempering, tempered=True)
        by = by or ("loo" if problem.X_test is None and problem.y_test is None else "held-out")
        if (by == "held-out") != (problem.y_test is not None):
            raise ValueError(
                "--by held-out needs --holdout, or a --test file with the target column; no other criterion uses them."
            )
        memory.check(problem.posterior, [method or "emcee"], rounds=1)
        choice = ba.choose_beta(
            problem.posterior,
            by,
            betas_from(betas),
            method=method,
            X_test=problem.X_test,
            y_test=problem.y_test,
            seed=table.seed,
            progress=True,
        )
    recommendation = terminal.paragraphs([choice.recommendation], indent="")
    if json:
        terminal.say_json(choice.table.assign(by=by, best=choice.table.beta == choice.beta).to_dict("records"))
        terminal.say(recommendation, aside=True)
    else:
        terminal.say(str(choice).rpartition("\n\n")[0], recommendation)
    if folder:
        from bayesapprox.report.figures import png
        from bayesapprox.tables.writing import csv_bytes

        folder.write({_TABLE: csv_bytes(choice.table), _FIGURE: png(partial(ba.plots.beta_curve, choice))})
        terminal.say(f"\nWrote {_TABLE} and {_FIGURE} to {out}", aside=True)
