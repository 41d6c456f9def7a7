"""bayesapprox habitat"""

import contextlib
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from typer import Argument, Option

import bayesapprox as ba
from bayesapprox.cli import terminal
from bayesapprox.cli.flags import Decimal, Separator, TextEncoding, flag, listed
from bayesapprox.comparison.progress import reporter
from bayesapprox.core.waiting import ticking
from bayesapprox.numerics.arrays import fraction, positive, whole
from bayesapprox.storage import files

if TYPE_CHECKING:
    import pandas as pd

    from bayesapprox.habitat import Habitat

_TABLES = "locations", "predictions", "response-curves", "weights", "cross-validation"
_FIGURES = "locations", "predictions", "response-curves"


def habitat(
    file: Annotated[Path, Argument(metavar="FILE", help="A table with a presence column, or samples-with-data.")],
    background: Annotated[
        Path | None, Argument(metavar="[BACKGROUND]", help="The background for samples-with-data.")
    ] = None,
    presence: Annotated[
        str | None, flag("COLUMN", "1 at a presence and 0 at background. By default, presence.")
    ] = None,
    species: Annotated[str | None, flag("NAME", "Which species of the samples-with-data.")] = None,
    features: Annotated[str | None, flag("A,B", "The variables to use. By default, all the other columns.")] = None,
    categorical: Annotated[str | None, flag("A,B", "Columns whose numbers are codes of categories.")] = None,
    coordinates: Annotated[str | None, flag("EAST,NORTH", "The map's columns, if their names are unusual.")] = None,
    keep_duplicates: Annotated[
        bool, Option("--keep-duplicates", help="Count every presence, even those with the same coordinates.")
    ] = False,
    classes: Annotated[
        str | None, flag("A,B", "Any of linear, quadratic, product and hinge. By default, as the presences allow.")
    ] = None,
    multiplier: Annotated[float, flag("FACTOR", "Scales Maxent's regularisation; larger is smoother.")] = 1.0,
    knots: Annotated[int, flag("N", "The knots of each variable's hinges.")] = 10,
    folds: Annotated[int, flag("K", "The folds of cross-validation, or 0 for none.")] = 5,
    predict: Annotated[Path | None, flag("FILE", "New sites to score, into --out.")] = None,
    posterior: Annotated[bool, Option(help="Sample the posterior, for bands and a verdict. It takes minutes.")] = True,
    level: Annotated[float, flag("SHARE", "The probability inside each interval.")] = 0.9,
    tolerance: Annotated[float, flag("ERROR", "The largest total variation from the posterior that is ok.")] = 0.01,
    min_ess: Annotated[int, flag("N", "The effective sample size at which sampling stops.")] = 400,
    max_evaluations: Annotated[int, flag("N", "The most density evaluations for sampling.")] = 2_000_000,
    seed: Annotated[int, flag("N", "One seed gives one result.")] = 0,
    out: Annotated[Path | None, flag("DIR", "A folder for the tables, the response curves and the maps.")] = None,
    separator: Separator = None,
    decimal: Decimal = None,
    encoding: TextEncoding = None,
) -> None:
    """Model a species' habitat by maximum entropy, and say how sure the answer is."""
    # Whatever can be refused is refused before the minutes of sampling.
    fraction(level, "--level"), positive(tolerance, "--tolerance"), whole(seed, "--seed", least=0)
    sampler = ba.Emcee(min_ess, max_evaluations=max_evaluations)
    if predict and not out:
        raise ValueError("--predict writes predictions.csv, so it needs a folder. Add --out DIR.")
    if out:
        files.Folder(out, "habitat").check([*(f"{n}.csv" for n in _TABLES), *(f"{n}.png" for n in _FIGURES)])
    reading: dict[str, Any] = {"separator": separator, "decimal": decimal, "encoding": encoding}
    sites = ba.habitat.read_sites(
        file,
        background,
        presence=presence,
        species=species,
        features=listed(features),
        categorical=listed(categorical) or (),
        coordinates=listed(coordinates),
        keep_duplicates=keep_duplicates,
        **reading,
    )
    model = ba.habitat.Habitat(sites, classes=listed(classes), multiplier=multiplier, knots=knots)
    terminal.say(terminal.paragraphs([*model.assumptions, *model.notices]) + "\n")
    tables = {}
    if predict:
        try:
            tables["predictions"], notices = model.predict(predict, **reading)
        except ValueError as error:
            raise ValueError(f"In the --predict table: {error}") from error
        if notices:
            terminal.say(terminal.paragraphs(f"In the --predict table: {notice}" for notice in notices) + "\n")
    kept = f"Maxent's estimate keeps {np.count_nonzero(model.point.mean)} of the {len(model.point.mean):,} features."
    if folds:
        tables["cross-validation"] = model.cross_validate(folds, seed=seed)
    terminal.say(terminal.paragraphs([kept, *model.point.warnings]), _scores(tables.get("cross-validation")))
    if out:  # so that stopping the sampler loses nothing
        _write(out, tables | _tables(model, None, level))
    if posterior:
        terminal.say("\n" + terminal.paragraphs([_forecast(model, max_evaluations)]), aside=True)
        with (
            reporter(True) as tell,
            ticking(lambda made: tell(made, max_evaluations, "sampling: evaluations made, of the most allowed")),
        ):
            fit = sampler.fit(model.posterior, seed)
        tables |= _tables(model, fit, level)
        terminal.say("\n" + terminal.paragraphs(_verdict(model, fit, tables["locations"], level, tolerance)))
        if predict:
            tables["predictions"] = model.predict(predict, fit, level=level, **reading).frame
        if out:
            _write(out, tables)
    where = f"Wrote the tables and figures to {out}." if out else "Add --out DIR for the tables and figures."
    unmapped = " There is no map without coordinates." * (sites.coordinates.columns.empty and bool(out))
    terminal.say(f"\n{where}{unmapped}", aside=True)


def _scores(folds: "pd.DataFrame | None") -> str:
    if folds is None:
        return ""
    rows = [["", "mean", "sd", "least", "most"]] + [
        [label, *(f"{x:.3f}" for x in folds[name].agg(["mean", "std", "min", "max"]))]
        for name, label in (("auc", "AUC"), ("log_loss", "log loss"), ("gain", "gain over uniform"))
    ]
    notes = [f"Fold {row.fold}: {row.note}" for row in folds.itertuples() if row.note]
    title = f"On held-out sites, over {len(folds)} folds:"
    return "\n".join(filter(None, [title, terminal.columns(rows), terminal.paragraphs(notes)]))


def _forecast(model: "Habitat", max_evaluations: int) -> str:
    """The clock decides only this message."""
    batch, start = np.tile(model.point.mean, (128, 1)), time.perf_counter()
    model.posterior.gradient(batch)
    minutes = np.ceil((time.perf_counter() - start) / len(batch) * max_evaluations / 60)
    return (
        f"Sampling the posterior, for up to about {minutes:,.0f} minute{'s' * bool(minutes > 1)}. Fewer --classes or "
        "--features are faster, and --no-posterior skips it."
    )


def _verdict(
    model: "Habitat", fit: ba.Approximation, locations: "pd.DataFrame", level: float, tolerance: float
) -> list[str]:
    (row,) = ba.compare(model.posterior, ["map"], 1, reference=fit, tolerance=tolerance).records()
    answer = {"ok": "Yes", "off": "No"}.get(row["verdict"], "Unsure")
    low, high = locations.posterior_low, locations.posterior_high
    return [
        f"Was Maxent's estimate enough? {answer}. Its distribution over the locations is {row['error']:.3f} ± "
        f"{row['error_se']:.3f} from the posterior's in total variation, and the tolerance is {tolerance:g}.",
        f"A location's {100 * level:g}% interval of cloglog is {(high - low).mean():.2f} wide on average, and spans "
        f"0.5 at {((low < 0.5) & (high > 0.5)).mean():.0%} of them.",
        f"The sampler reached an effective sample size of {fit.diagnostics['ess']:,.0f}, with R-hat "
        f"{fit.diagnostics['r_hat']:.3f}.",
        *(f"Warning: {warning}" for warning in fit.warnings),
    ]


def _tables(model: "Habitat", fit: ba.Approximation | None, level: float) -> dict[str, "pd.DataFrame"]:
    weights = model.point.summary()[["mean"]].rename(columns={"mean": "map"})
    weights = weights.join(fit.summary(level).add_prefix("posterior_")) if fit else weights
    return {
        "locations": model.predict(fit=fit, level=level).frame,
        "response-curves": model.response_curves(fit, level=level),
        "weights": weights.rename_axis("feature"),
    }


def _write(out: Path, tables: dict[str, "pd.DataFrame"]) -> None:
    from bayesapprox.report.figures import png
    from bayesapprox.tables.writing import csv_bytes

    contents = {"response-curves.png": png(partial(ba.plots.response_curves, tables["response-curves"]), "axes")}
    for name, table in tables.items():
        if name in ("locations", "predictions"):
            table = table.rename_axis("row")
            with contextlib.suppress(ba.NotApplicable):  # it has no coordinates
                contents[f"{name}.png"] = png(partial(ba.plots.suitability_map, table), "axes")
        contents[f"{name}.csv"] = csv_bytes(table.reset_index(drop=not table.index.name))
    files.Folder(out, "habitat").write(contents)
