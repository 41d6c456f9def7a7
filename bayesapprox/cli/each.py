"""bayesapprox compare --each: one model on each group of a long table, or on each file of a folder."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import bayesapprox as ba
from bayesapprox.cli import terminal
from bayesapprox.cli.coefficients import chosen_coefficients, those_present
from bayesapprox.cli.flags import ReadingFlags, TableFlags
from bayesapprox.cli.own_model import NeedsTable, load_own_posterior, names_a_file
from bayesapprox.cli.runs import Run
from bayesapprox.comparison.planning import has_closed_form
from bayesapprox.core.density import Density
from bayesapprox.core.wording import option
from bayesapprox.posteriors.libraries import BY_NAME
from bayesapprox.posteriors.libraries.stan.data import read_named
from bayesapprox.tables.each import Groups, by_group, split
from bayesapprox.tables.names import listing, quote
from bayesapprox.tables.reading.reader import Sheet, read_sheet
from bayesapprox.tables.writing import csv_bytes

_TABLES = ".csv", ".tsv", ".txt", ".xlsx", ".parquet"
_FILES = ["report.html", "estimates.csv", "table.csv", "shares.csv", "comparison.nc"]
_READING = [field.name for field in fields(ReadingFlags)]


class _Many(NamedTuple):
    """The first two arguments of `compare_many`, and what the report says of them."""

    posterior: Density | Callable[[Any], Density]
    datasets: Mapping[str, Any]
    assumptions: list[str]
    subject: str | None = None
    #: The default methods, where they need not be chosen again for each data set.
    methods: list[str] | None = None
    #: The posterior of a whole long table, which has every coefficient that any of its groups has.
    whole: Density | None = None


def compare_each(
    table: TableFlags,
    each: str,
    tempering: str | None,
    coefficients: list[str] | None,
    run: Run,
    as_json: bool,
    **options: Any,
) -> None:
    """`options` go to `compare_many`."""
    from bayesapprox.report.many import render
    from bayesapprox.storage.saving import to_bytes

    run.check(_FILES)
    # Whatever a user's own model prints must not end up in the JSON.
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        many = _many(table, each, tempering)
        terminal.say(terminal.paragraphs(many.assumptions) + "\n", aside=True)
        options["methods"] = options["methods"] or many.methods
        if coefficients and many.whole:
            options["quantities"] = partial(those_present, chosen_coefficients(coefficients, many.whole))
        elif coefficients:
            options["quantities"] = partial(chosen_coefficients, coefficients)
        result = run.settled(ba.compare_many, many.posterior, many.datasets, seed=table.seed, **options)
    if (result.table.verdict == "failed").all():
        raise ValueError(f"No data set could be fitted. For {quote(result.table.dataset[0])}: {result.table.note[0]}")
    if as_json:
        terminal.say_json(result.table.to_dict("records"))
    else:
        terminal.say(result)

    def files() -> dict[str, bytes]:
        page = render(result, many.subject, many.assumptions, run.command)
        tables = map(csv_bytes, [result.estimates, result.table, result.shares])
        return dict(zip(_FILES, [page, *tables, to_bytes(result)], strict=True))

    run.finish(files, "estimates.csv, which has each data set's intervals, and table.csv", result.stopped is not None)


def _many(table: TableFlags, each: str, tempering: str | None) -> _Many:
    reading = {name: getattr(table, name) for name in _READING}
    folder = None if table.file else _folder(each, table.data)
    if table.model and names_a_file(table.model):
        with contextlib.suppress(NeedsTable):
            return _of_own_posterior(table, table.model, each, folder, reading, tempering)
    if table.target is None:
        raise ValueError("Name the column to predict with --target, or give a --model that holds its own data.")
    options = {name: value for name, value in table.options().items() if name not in reading}
    options["tempering"] = tempering or "energy"
    if folder:
        sheets = _Files.of(folder, _TABLES, partial(read_sheet, **reading))
        said = f"Each of the {len(sheets):,} tables in {str(folder)!r} is fitted as if it were the only one."
        return _Many(partial(_table_posterior, options), sheets, [said], table.target)
    assert table.file
    groups, model, whole = by_group(read_sheet(table.file, **reading), each, options)
    apart = (
        f"The {len(groups):,} values of {quote(each)} are fitted apart. The model below was chosen from all the rows, "
        "but each group has its own weights, scaling and noise, and its own rows may widen its prior."
    )
    methods = ["closed-form"] if has_closed_form(whole.posterior) else None
    return _Many(model, groups, [apart, *whole.assumptions, *whole.notices], table.target, methods, whole.posterior)


def _folder(each: str, data: Path | None) -> Path:
    for path in Path(each), data:
        if path and path.is_dir():
            return path
    raise ValueError(f"Without a table as FILE, --each must name a folder of data files, but {quote(each)} is none.")


def _table_posterior(options: dict[str, Any], sheet: Sheet) -> Density:
    return ba.from_table(sheet, **options).posterior


def _of_own_posterior(
    table: TableFlags, model: str, each: str, folder: Path | None, reading: dict[str, Any], tempering: str | None
) -> _Many:
    """Each data set is a dict of variables by name: a JSON file's, or a table's columns."""
    datasets: Mapping[str, dict[str, Any]]
    if folder:
        datasets = _Files.of(folder, (".json", *_TABLES), partial(_read_variables, reading))
    else:
        assert table.file
        sheet, positions = split(read_sheet(table.file, **reading), each)
        datasets = _Columns(Groups(sheet.table().frame, positions))
    assumptions = [f"The model {quote(model)} is fitted to each of {len(datasets):,} data sets apart."]
    shared_data = None if table.data == folder else table.data
    make: Density | Callable[[Any], Density]
    if BY_NAME["Stan"].recognises(model):
        shared = _read_json(shared_data) if shared_data else {}
        make = partial(_stan_posterior, Path(model).resolve(), shared, table.power, tempering or "likelihood")
    else:
        flags = {"data": shared_data, "power": table.power, "target": table.target}
        posterior = load_own_posterior(model, _first_readable(datasets), **flags).posterior
        make = posterior.at(posterior.beta, tempering=tempering)
    for name, default in vars(TableFlags(table.file, model=model, seed=table.seed)).items():
        if name not in ("data", "power", "target", *_READING) and getattr(table, name) != default:
            raise ValueError(f"{option(name)} is for the models of a table, and not for {quote(model)}. Leave it out.")
    return _Many(make, datasets, assumptions)


def _stan_posterior(
    program: Path, shared: dict[str, Any], power: str | None, tempering: str, data: dict[str, Any]
) -> Density:
    """Unlike `with_data`, it takes nothing from another data set. A table's number of rows is both N and n."""
    lengths = {len(values) if isinstance(values, np.ndarray) and values.ndim else None for values in data.values()}
    rows = dict.fromkeys("Nn", *lengths) if len(lengths) == 1 and None not in lengths else {}
    return ba.from_stan(program, rows | shared | data, power=power, tempering=tempering)


def _first_readable(datasets: Mapping[str, dict[str, Any]]) -> dict[str, Any] | None:
    for label in datasets:
        with contextlib.suppress(ValueError):
            return datasets[label]
    return None


@dataclass(frozen=True, eq=False)
class _Files(Mapping[str, Any]):
    """A folder's data files, each read when it is asked for."""

    paths: dict[str, Path]
    read: Callable[[Path], Any]

    @classmethod
    def of(cls, folder: Path, suffixes: tuple[str, ...], read: Callable[[Path], Any]) -> "_Files":
        """A file's label is its name, without the suffix unless another file would then have the same."""
        visible = (path for path in sorted(folder.iterdir()) if not path.name.startswith((".", "~$")))
        paths = [path for path in visible if path.suffix.lower() in suffixes and path.is_file()]
        if not paths:
            raise ValueError(f"Expected data files in {str(folder)!r}, whose names end in {listing(suffixes)}.")
        by_stem = {path.stem: path for path in paths}
        return cls(by_stem if len(by_stem) == len(paths) else {path.name: path for path in paths}, read)

    def __getitem__(self, label: str) -> Any:
        return self.read(self.paths[label])

    def __iter__(self) -> Iterator[str]:
        return iter(self.paths)

    def __len__(self) -> int:
        return len(self.paths)


@dataclass(frozen=True, eq=False)
class _Columns(Mapping[str, dict[str, Any]]):
    """Each group of a long table, as its columns by name."""

    groups: Groups

    def __getitem__(self, label: str) -> dict[str, Any]:
        return _columns(self.groups[label])

    def __iter__(self) -> Iterator[str]:
        return iter(self.groups)

    def __len__(self) -> int:
        return len(self.groups)


def _read_variables(reading: dict[str, Any], path: Path) -> dict[str, Any]:
    if path.suffix.lower() != ".json":
        return _columns(read_sheet(path, **reading).table().frame)
    return _read_json(path)


def _columns(frame: pd.DataFrame) -> dict[str, Any]:
    """Those that hold numbers. Whole numbers are integers, since a model may count or index with them."""
    columns = {str(name): column.to_numpy(float) for name, column in frame.select_dtypes(["number", "bool"]).items()}
    return {name: values.astype(int) if (values % 1 == 0).all() else values for name, values in columns.items()}


def _read_json(path: Path) -> dict[str, Any]:
    """Its variables, with lists of numbers as arrays."""
    return {name: _array(value) for name, value in read_named(path, "data").items()}


def _array(value: Any) -> Any:
    with contextlib.suppress(ValueError):  # a ragged list is left for the model to take or refuse
        if isinstance(value, list) and (array := np.array(value)).dtype.kind in "bif":
            return array
    return value
