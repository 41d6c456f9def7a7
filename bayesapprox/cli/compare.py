"""bayesapprox compare"""

import contextlib
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import bayesapprox as ba
from bayesapprox.cli import memory, terminal
from bayesapprox.cli.flags import Json, TableFlags, betas_from, flag, listed, with_shared_flags
from bayesapprox.comparison import metrics
from bayesapprox.comparison.display import verdicts
from bayesapprox.comparison.scores import Scores
from bayesapprox.comparison.sweep import as_betas
from bayesapprox.methods import BY_NAME, labelled
from bayesapprox.storage import files

if TYPE_CHECKING:
    from bayesapprox.tables.problem import Problem


@with_shared_flags
def compare(
    table: TableFlags,
    context: typer.Context,
    betas: Annotated[str, flag("A,B", "The values of beta, the inverse temperature.")] = "1/16,1/4,1,4,16",
    methods: Annotated[str, flag("A,B", f"Any of: {', '.join(BY_NAME)}.")] = "map,mle,closed-form,laplace,taylor,emcee",
    tempering: Annotated[str, flag("A,B", "energy, posterior or likelihood; or several, side by side.")] = "energy",
    metric: Annotated[str, flag("NAME", f"One of: {', '.join(metrics.BY_NAME)}.")] = "mean-tv",
    tolerance: Annotated[float | None, flag("ERROR", "The largest error that is ok. Each metric has its own.")] = None,
    max_evaluations: Annotated[int | None, flag("N", "The most density evaluations for each fit.")] = None,
    folds: Annotated[int | None, flag("K", "Score the methods by cross-validation over K folds.")] = None,
    out: Annotated[Path | None, flag("DIR", "A folder for the report, the table, the figures and the fits.")] = None,
    jobs: Annotated[int, flag("N", "How many processes share the values of beta; -1 for one on each core.")] = 1,
    checkpoint: Annotated[
        Path | None, flag("DIR", "Where finished values of beta are kept, to resume from. By default, inside --out.")
    ] = None,
    json: Json = False,
) -> None:
    """Say which methods are good enough, at which beta and cost."""
    from bayesapprox.report import display
    from bayesapprox.tables import units

    temperings, chosen, grid = listed(tempering) or [tempering], labelled(listed(methods)), as_betas(betas_from(betas))
    if folder := out and files.Folder(out, "compare"):
        from bayesapprox.report import figures, page
        from bayesapprox.storage import saving
        from bayesapprox.storage.checkpoint import discard

        fits, pictures = [f"{name}.nc" for name in chosen], [f"{name}.png" for name in figures.CAPTIONS]
        folder.check(["report.html", "table.csv", "scores.csv", "comparison.nc", *fits, *pictures])
    unfinished = out / ".unfinished" if out and not checkpoint else None
    # Whatever a user's own model prints must not end up in the JSON.
    with contextlib.redirect_stdout(sys.stderr if json else sys.stdout):
        problem = table.problem(temperings[0])
        test_rows = 0 if problem.X_test is None else len(problem.X_test)
        memory.check(problem.posterior, chosen, len(grid) * len(temperings), test_rows)
        if folds is not None and not 2 <= folds <= len(problem.posterior.y):
            raise ValueError(f"Expected --folds to be from 2 to the {len(problem.posterior.y):,} rows, got {folds}.")
        result = ba.compare(
            problem.posterior,
            chosen,
            grid,
            temperings=temperings,
            X_test=problem.X_test,
            y_test=problem.y_test,
            metric=metric,
            tolerance=tolerance,
            max_evaluations=max_evaluations,
            seed=table.seed,
            n_jobs=jobs,
            checkpoint=checkpoint or unfinished,
            progress=True,
        )
        scores = _scores(result, problem, folds)
        panels = [display.scores(units.scores(scores, result.posterior))] if scores else []
        panels += display.predictions(result, problem.test_rows)
    shown = units.comparison(result)
    if json:
        terminal.say_json(shown.records())
    else:
        terminal.say(*verdicts(shown), *panels, terminal.paragraphs([result.recommendation], indent=""))
    if out and folder:
        with contextlib.redirect_stdout(sys.stderr):
            written = page.render(result, scores, problem.test_rows, shlex.join(["bayesapprox", *context.obj]))
            written |= {"table.csv": files.csv_bytes(shown.table), "comparison.nc": saving.to_bytes(result)}
            written |= {f"{cell.method}.nc": saving.to_bytes(cell.fit) for cell in result.round().cells if cell.fit}
        if scores:
            written["scores.csv"] = files.csv_bytes(units.scores(scores, result.posterior).table)
        folder.write(written)
        if unfinished:
            discard(unfinished)
        terminal.say(f"\nWrote {out / 'report.html'}, with the table, the figures and the fits beside it.", aside=True)


def _scores(result: ba.Comparison, problem: "Problem", folds: int | None) -> Scores | None:
    """At the leading β: by cross-validation if asked for, or else on the test rows if they have targets."""
    done = result.round()
    fits = {cell.method: cell.fit for cell in done.cells if cell.fit and cell.measured}
    if fits and folds is not None:
        posterior = problem.posterior.at(done.beta, tempering=done.tempering)
        return ba.cross_validate(posterior, list(fits), folds=folds, seed=result.seed)
    return ba.score(fits, problem.X_test, problem.y_test) if fits and problem.y_test is not None else None
