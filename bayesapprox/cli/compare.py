"""bayesapprox compare"""

import contextlib
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import bayesapprox as ba
from bayesapprox.cli import memory, terminal
from bayesapprox.cli.coefficients import chosen_coefficients
from bayesapprox.cli.flags import Json, Subject, TableFlags, betas_from, flag, listed, with_shared_flags
from bayesapprox.cli.runs import Run
from bayesapprox.comparison import metrics
from bayesapprox.comparison.planning import as_betas
from bayesapprox.comparison.scores import Scores
from bayesapprox.methods import BY_NAME, labelled
from bayesapprox.numerics.arrays import fraction, positive, whole
from bayesapprox.posteriors.predicts import Predicts
from bayesapprox.tables.names import listing

if TYPE_CHECKING:
    from bayesapprox.report.contents import Contents

_BETAS = "1/16,1/4,1,4,16"


@with_shared_flags
def compare(
    table: TableFlags,
    context: typer.Context,
    betas: Annotated[
        str | None, flag("A,B", f"The values of beta, the inverse temperature. By default, {_BETAS}; with --each, 1.")
    ] = None,
    methods: Annotated[str | None, flag("A,B", f"Any of: {', '.join(BY_NAME)}. By default, the usual ones.")] = None,
    tempering: Annotated[
        str | None, flag("A,B", "energy (a table's default), posterior or likelihood; or several, side by side.")
    ] = None,
    metric: Annotated[
        str | None, flag("NAME", f"One of: {', '.join(metrics.BY_NAME)}. By default, one that suits the model.")
    ] = None,
    coefficients: Annotated[
        str | None, flag("A,B", "Judge only the intervals of these coefficients, or of these columns' coefficients.")
    ] = None,
    tolerance: Annotated[float | None, flag("ERROR", "The largest error that is ok. Each metric has its own.")] = None,
    max_evaluations: Annotated[int | None, flag("N", "The most density evaluations for each fit.")] = None,
    max_seconds: Annotated[float | None, flag("S", "Stop then, and give what is settled.")] = None,
    folds: Annotated[int | None, flag("K", "Score the methods by cross-validation over K folds.")] = None,
    out: Annotated[Path | None, flag("DIR", "A folder for the report, the table, the figures and the fits.")] = None,
    jobs: Annotated[int, flag("N", "How many processes share the work; -1 for one on each core.")] = 1,
    checkpoint: Annotated[
        Path | None, flag("DIR", "Where finished work is kept, to resume from. By default, inside --out.")
    ] = None,
    level: Annotated[float, flag("SHARE", "The probability inside each interval.")] = 0.9,
    each: Annotated[
        str | None, flag("COLUMN", "Fit the rows of each label in this column apart; or, given a folder, each file.")
    ] = None,
    judged: Annotated[int | None, flag("N", "With --each: judge only a random N data sets, and fit the rest.")] = None,
    verbose: Annotated[bool, typer.Option("--verbose", help="Print every beta's table, note and coefficient.")] = False,
    json: Json = False,
) -> None:
    """Say which methods are good enough, at which beta and cost."""
    from bayesapprox.report.contents import Contents
    from bayesapprox.report.printout import printout
    from bayesapprox.tables.coefficients import coefficient_names

    _check(listed(methods), level, max_evaluations, {"--tolerance": tolerance, "--max-seconds": max_seconds})
    typed = listed(coefficients)
    _check_coefficients(typed, metric)
    temperings = listed(tempering) or None
    grid = as_betas(betas_from((_BETAS if each is None else "1") if betas is None else betas))
    run = Run(out, checkpoint, shlex.join(["bayesapprox", *context.obj]))
    options: dict[str, Any] = {"methods": listed(methods), "level": level, "tolerance": tolerance}
    options |= {"max_seconds": max_seconds, "n_jobs": jobs}
    if each is not None:
        from bayesapprox.cli.each import compare_each

        unsuited: dict[str, Any] = {"--folds": folds, "--max-evaluations": max_evaluations, "--test": table.test}
        unsuited |= {"--holdout": table.holdout or None, "--metric": None if metric == "intervals" else metric}
        _check_each(unsuited, temperings, judged)
        only = temperings[0] if temperings else None
        return compare_each(table, each, only, typed, run, json, betas=grid, judged=judged, **options)
    if judged is not None:
        raise ValueError("--judged chooses among the data sets of --each. Give that too, or leave it out.")
    # Whatever a user's own model prints must not end up in the JSON.
    with contextlib.redirect_stdout(sys.stderr if json else sys.stdout):
        problem = table.problem(temperings[0] if temperings else None, aside=not verbose, tempered=grid != [1])
        if betas is None and problem.posterior.no_tempering:
            grid = [1.0]
        quantities = None
        if typed:
            quantities = chosen_coefficients(typed, problem.posterior)
        elif table.file and metric == "intervals":
            quantities = coefficient_names(problem.posterior)
        chosen = labelled(listed(methods), problem.posterior)
        if out:  # naming the figures imports matplotlib
            run.check(_file_names(chosen))
        memory.check(problem.posterior, chosen, len(grid) * len(temperings or [None]), problem.test_rows)
        rows = int(problem.posterior.rows.counts.sum()) if isinstance(problem.posterior, Predicts) else 0
        if folds is not None and not 2 <= folds <= rows:
            raise ValueError(f"Expected --folds to be from 2 to the {rows:,} rows that are predicted, got {folds}.")
        result = run.settled(
            ba.compare,
            problem.posterior,
            betas=grid,
            temperings=temperings,
            X_test=problem.X_test,
            y_test=problem.y_test,
            metric=metric,
            quantities=quantities,
            max_evaluations=max_evaluations,
            seed=table.seed,
            **options,
        )
        stopped = any(done.stopped for done in result.rounds)
        if stopped and folds is not None:
            terminal.say("The run was stopped, so there is no cross-validation.", aside=True)
        contents = Contents(result, _scores(result, problem, None if stopped else folds), problem.test_rows)
        terminal.say(terminal.paragraphs(contents.doubts) if json else printout(contents, verbose))
    if json:
        terminal.say_json(result.records())
    run.finish(lambda: _files(contents, run.command), "the table, the figures and the fits", stopped)


def _check_coefficients(typed: list[str] | None, metric: str | None) -> None:
    if typed == []:
        raise ValueError("Expected --coefficients to name one or more coefficients, got none.")
    if typed and metric not in (None, "intervals"):
        raise ValueError(
            f"--coefficients are judged by their intervals, and not by --metric {metric}. Leave out either."
        )


def _check_each(unsuited: dict[str, Any], temperings: list[str] | None, judged: int | None) -> None:
    for name, value in unsuited.items():
        if value is not None:
            raise ValueError(f"--each judges the intervals of each data set's own fit, and takes no {name}.")
    if temperings and len(temperings) > 1:
        raise ValueError(f"With --each, expected one --tempering, got {listing(temperings)}.")
    if judged is not None:
        whole(judged, "--judged")


def _file_names(methods: Iterable[str]) -> list[str]:
    """Every file that a run with these methods may write."""
    from bayesapprox.report.figures import CAPTIONS

    fits, pictures = [f"{name}.nc" for name in ("comparison", *methods)], [f"{name}.png" for name in CAPTIONS]
    return ["report.html", "table.csv", "coefficients.csv", "groups.csv", "scores.csv", *fits, *pictures]


def _files(contents: "Contents", command: str) -> dict[str, bytes]:
    """By name. Each method's own file is its fit at the leading β."""
    from bayesapprox.report import page
    from bayesapprox.storage import saving
    from bayesapprox.tables.writing import csv_bytes

    result, written = contents.result, page.render(contents, command)
    written |= {"table.csv": csv_bytes(result.table), "comparison.nc": saving.to_bytes(result)}
    written |= contents.estimates.files() if contents.estimates else {}
    if contents.scores:
        written["scores.csv"] = csv_bytes(contents.scores.table)
    return written | {f"{cell.method}.nc": saving.to_bytes(cell.fit) for cell in result.round().cells if cell.fit}


def _check(
    methods: list[str] | None, level: float, max_evaluations: int | None, sizes: dict[str, float | None]
) -> None:
    """The library checks these too, but later, and under their Python names."""
    if methods is not None and not 0 < len(methods) == len({name.lower() for name in methods}):
        raise ValueError(
            f"Expected --methods to name one or more methods, each once, got {listing(methods) or 'none'}."
        )
    fraction(level, "--level")
    for name, size in sizes.items():
        if size is not None:
            positive(size, name)
    if max_evaluations is not None:
        whole(max_evaluations, "--max-evaluations")


def _scores(result: ba.Comparison, problem: Subject, folds: int | None) -> Scores | None:
    """At the leading β: by cross-validation if asked for, or else on the test rows if they have targets."""
    done = result.round()
    fits = {cell.method: cell.fit for cell in done.cells if cell.fit and cell.measured}
    if fits and folds is not None:
        posterior = problem.posterior.at(done.beta, tempering=done.tempering)
        return ba.cross_validate(posterior, list(fits), folds=folds, seed=result.seed)
    return ba.score(fits, problem.X_test, problem.y_test) if fits and problem.y_test is not None else None
