"""The flags that several commands share."""

import csv
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

from bayesapprox.cli import terminal
from bayesapprox.cli.own_model import load_own_model, load_own_posterior, names_a_file
from bayesapprox.core.wording import option
from bayesapprox.models import BY_NAME
from bayesapprox.report.assumptions import assumptions
from bayesapprox.tables.names import quote


def flag(metavar: str, description: str) -> Any:
    return Option(metavar=metavar, help=description)


Separator = Annotated[str | None, flag("CHAR", "What stands between cells: a character, tab or space.")]
Decimal = Annotated[str | None, flag("MARK", "The decimal mark: a point or a comma.")]
TextEncoding = Annotated[str | None, flag("NAME", "The text encoding, such as cp1251.")]
Json = Annotated[bool, Option("--json", help="Print only the table's rows, as a JSON list.")]


class Subject(NamedTuple):
    """A posterior and its test rows: encoded, and as a table gave them."""

    posterior: Any
    X_test: Any
    y_test: Any
    test_rows: Any = None


@dataclass(frozen=True, kw_only=True)
class ReadingFlags:
    """The arguments of `read_sheet`."""

    separator: Separator = None
    decimal: Decimal = None
    encoding: TextEncoding = None
    header_row: Annotated[int | None, flag("N", "The row of column names, counted from 1.")] = None
    sheet: Annotated[str | None, flag("NAME", "A workbook's sheet, by name or by position from 1.")] = None


@dataclass(frozen=True)
class TableFlags(ReadingFlags):
    """The arguments of `from_table`, as they are typed."""

    file: Annotated[
        Path | None, Argument(metavar="FILE", help="A CSV, TSV, Excel or Parquet table, unless --model holds the data.")
    ] = None
    target: Annotated[str | None, flag("COLUMN", "The column to predict.")] = None
    features: Annotated[str | None, flag("A,B", "The input columns. By default, all the others.")] = None
    formula: Annotated[str | None, flag("TEXT", "The inputs as a formula, such as 'a * b + log(c) + (1 | g)'.")] = None
    categorical: Annotated[str | None, flag("A,B", "Columns whose numbers are codes of categories.")] = None
    positive: Annotated[
        str | None, flag("CLASS", "The class coded as 1, against all others; or the --event that counts.")
    ] = None
    test: Annotated[Path | None, flag("FILE", "Rows to judge at. Their target column is optional.")] = None
    holdout: Annotated[float, flag("FRACTION", "The share of the rows to test on instead of fitting.")] = 0.0
    model: Annotated[
        str | None,
        flag("NAME", f"{', '.join(BY_NAME)}, FILE.py:NAME or FILE.stan. By default it suits the target."),
    ] = None
    data: Annotated[Path | None, flag("FILE", "The JSON data of a Stan program.")] = None
    power: Annotated[str | None, flag("NAME", "The data variable that multiplies a Stan program's log likelihood.")] = (
        None
    )
    noise: Annotated[
        str | None,
        flag("VALUE", "A number in the target's units, or a column of error bars. By default it is learned."),
    ] = None
    exposure: Annotated[str | None, flag("COLUMN", "The column of exposures, for a model of counts.")] = None
    trials: Annotated[str | None, flag("COLUMN", "The target counts successes out of these, as in binomial.")] = None
    event: Annotated[str | None, flag("COLUMN", "For weibull: whether each time is an event, or is censored.")] = None
    order: Annotated[str | None, flag("A,B", "For ordinal: the target's levels, from lowest to highest.")] = None
    frequency: Annotated[str | None, flag("COLUMN", "How many rows each row stands for.")] = None
    baseline: Annotated[str | None, flag("COLUMN=LEVEL", "The category to compare the others with; or a list.")] = None
    prior_sd: Annotated[
        float | None, flag("SD", "The prior's width on each standardised slope. By default 2.5, or what the rows need.")
    ] = None
    intercept_sd: Annotated[
        float | None, flag("SD", "The prior's width on the intercept. By default 10, or what the rows need.")
    ] = None
    group_sd: Annotated[float, flag("SD", "The prior mean of each group term's sd, on the standardised scale.")] = 1.0
    seed: Annotated[int, flag("N", "One seed gives one result.")] = 0
    test_header_row: Annotated[int | None, flag("N", "--header-row for the --test file, if it differs.")] = None
    test_sheet: Annotated[str | None, flag("NAME", "--sheet for the --test file, if it differs.")] = None

    def problem(self, tempering: str | None, aside: bool = False, tempered: bool = False) -> Subject:
        """Read the table or the user's model, and say what was assumed: on standard error, if `aside`.

        `tempering` is by default the model's own. `tempered` says whether any β will be other than 1.
        """
        if self.file is None and self.model is not None and names_a_file(self.model):
            return self._own_posterior(self.model, tempering, aside)
        if self.file is None or self.target is None:
            raise ValueError(
                "Name a table and the column to predict, as in: FILE --target COLUMN. For a Stan program or another "
                "library's model, give --model and no FILE."
            )
        from bayesapprox.tables.problem import from_table

        problem = from_table(self.file, tempering=tempering or "energy", **self.options())
        about_beta = problem.posterior.about_beta if tempered else ()
        terminal.say(terminal.paragraphs([*problem.assumptions, *about_beta, *problem.notices]) + "\n", aside=aside)
        return Subject(problem.posterior, problem.X_test, problem.y_test, problem.test_rows)

    def options(self) -> dict[str, Any]:
        """The arguments of `from_table` by name, but for its source and the temperature."""
        parsed: dict[str, Any] = {
            "features": listed(self.features),
            "categorical": listed(self.categorical) or (),
            "order": listed(self.order),
            "baseline": _baselines(self.baseline),
            "noise": _number_or_name(self.noise),
        }
        if self.model is not None and names_a_file(self.model):
            parsed["model"], parsed["regularizer"] = load_own_model(self.model)
        given = vars(self) | parsed
        if any([given.pop("data"), given.pop("power")]):
            raise ValueError("--data and --power go with --model FILE.stan, which takes no table. Leave out either.")
        del given["file"]
        return given

    def as_typed(self) -> list[str]:
        """The arguments that give these flags again."""
        typed = [str(self.file)] if self.file else []
        for name, default in vars(TableFlags(self.file)).items():
            if getattr(self, name) != default:
                typed += [option(name), str(getattr(self, name))]
        return typed

    def _own_posterior(self, model: str, tempering: str | None, aside: bool) -> Subject:
        flags = {"data": self.data, "power": self.power, "target": self.target}
        for name, default in vars(TableFlags(model=model, seed=self.seed)).items():
            if name not in flags and getattr(self, name) != default:
                raise ValueError(f"{option(name)} describes a table. Give that as FILE, or leave the flag out.")
        own = load_own_posterior(model, **flags)
        terminal.say(terminal.paragraphs(assumptions(own.posterior)) + "\n", aside=aside)
        return Subject(own.posterior.at(own.posterior.beta, tempering=tempering), own.X_test, own.y_test)


def with_shared_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of the command's first parameter, a dataclass, in its place."""
    first, *own = inspect.signature(command).parameters.values()
    shared = inspect.signature(first.annotation).parameters.values()

    @functools.wraps(command)
    def run(**given: Any) -> None:
        command(first.annotation(**{each.name: given.pop(each.name) for each in shared}), **given)

    ordered = sorted([*own, *shared], key=lambda each: each.default is not each.empty)  # the required ones first
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in ordered]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def listed(text: str | None) -> list[str] | None:
    """The items between commas. Double quotes keep a comma inside one."""
    if text is None:
        return None
    items = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True), [])
    return [item.strip() for item in items if item.strip()]


def betas_from(text: str | None, name: str = "--betas") -> list[float] | None:
    """The numbers in --betas, which may be fractions such as 1/16."""
    if text is None:
        return None
    try:
        parts = [item.partition("/") for item in listed(text) or [""]]
        return [float(top) / float(bottom if slash else 1) for top, slash, bottom in parts]
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"Expected {name} to list numbers, such as 1/4,1,2.5, got {quote(text)}.") from None


def _baselines(text: str | None) -> dict[str, str] | None:
    pairs = [item.partition("=") for item in listed(text) or []]
    if text is not None and not (pairs and all(map(all, pairs))):
        raise ValueError(f"Expected --baseline to list COLUMN=LEVEL, such as diet=control,sex=F, got {quote(text)}.")
    return {column.strip(): level.strip() for column, _, level in pairs} or None


def _number_or_name(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text
