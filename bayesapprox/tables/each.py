"""A long table as many data sets, one for each label in a column, all with the same model."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesapprox.core.wording import option
from bayesapprox.posteriors.posterior import Posterior
from bayesapprox.tables.design import columns
from bayesapprox.tables.design.encoding import Encoding
from bayesapprox.tables.names import find_column, listing, matches, quote, rows_phrase, tidy
from bayesapprox.tables.posterior import TablePosterior
from bayesapprox.tables.problem import Problem, from_table
from bayesapprox.tables.reading.cells import as_labels
from bayesapprox.tables.reading.reader import Sheet, with_whole_numbers

#: If the whole table gives no model, so many groups are tried alone, in case only a few of them are at fault.
_TRIED_ALONE = 50


@dataclass(frozen=True, eq=False)
class Groups(Mapping[str, pd.DataFrame]):
    """Each label's rows of a table, in the order in which the labels first come. They are cut out when asked for."""

    frame: pd.DataFrame
    positions: dict[str, np.ndarray]

    def __getitem__(self, label: str) -> pd.DataFrame:
        return self.frame.take(self.positions[label])

    def __iter__(self) -> Iterator[str]:
        return iter(self.positions)

    def __len__(self) -> int:
        return len(self.positions)


def split(sheet: Sheet, column: str) -> tuple[Sheet, dict[str, np.ndarray]]:
    """The rows that have a label, without the labels' column; and each label's positions among them.

    A label is the text of its cell, so 007 is not 7, and only an empty cell has none.
    """
    name = find_column(column, sheet.names)
    place = sheet.names.index(name)
    cells = sheet.cells.iloc[:, place]
    if sheet.typed:
        cells = with_whole_numbers(cells.to_frame()).iloc[:, 0]
        labels = ["" if missing else tidy(str(cell)) for cell, missing in zip(cells, cells.isna(), strict=True)]
    else:
        labels = as_labels(cells.tolist())
    has_label = np.array(list(map(bool, labels)), bool)
    if not has_label.any():
        raise ValueError(f"Expected labels in the column {quote(name)}, but it is empty.")
    notices = sheet.notices
    if not has_label.all():
        rows = rows_phrase(sheet.cells.index[~has_label].tolist())
        notices = (*notices, f"Left out {rows}, with no label in {quote(name)}.")
    positions: dict[str, list[int]] = {}
    for position, label in enumerate(filter(None, labels)):
        positions.setdefault(label, []).append(position)
    rest = sheet.cells.drop(columns=sheet.cells.columns[place])[has_label]
    return replace(sheet, cells=rest, notices=notices), {label: np.array(rows) for label, rows in positions.items()}


@dataclass(frozen=True)
class GroupModel:
    """Makes a group's posterior as `from_table` would from its rows alone, with its own scaling and noise.

    The `options` fix what the whole table decided: the model, the inputs, the classes and the baselines. So a
    coefficient means the same in every group.
    """

    options: dict[str, Any]
    inputs: tuple[str, ...]

    def __call__(self, rows: pd.DataFrame) -> Posterior:
        for name, baseline in self.options["baseline"].items():
            if name in rows and not _has_level(rows[name], baseline):
                raise ValueError(
                    f"No row has {quote(baseline)} in {quote(name)}, which is the level that the others are compared "
                    f"with. Choose one that every group has, with {option('baseline')}."
                )
        problem = from_table(rows, **self.options)
        dropped = [name for name in self.inputs if name not in problem.encoding.inputs and rows[name].nunique() > 1]
        if dropped:
            raise ValueError(
                f"In these rows alone, {listing(dropped)} would not be taken for an input. Name the inputs in "
                f"{option('formula')}, in place of the dot."
            )
        return problem.posterior


def _has_level(column: pd.Series, level: object) -> bool:
    return columns.find_level(columns.label(level), tuple(set(columns.labels(column)))) is not None


def by_group(sheet: Sheet, column: str, options: dict[str, Any]) -> tuple[Groups, GroupModel, Problem]:
    """The groups of a long table, their model, and the whole table's problem. `options` are `from_table`'s."""
    for role, name in options.items():
        if role in ("target", "exposure", "trials", "event", "frequency") and name and matches(name, [column]):
            raise ValueError(
                f"{quote(column)} cannot be both {option('each')} and {option(role)}. Name another column."
            )
    sheet, positions = split(sheet, column)
    whole = _whole(sheet, positions, options)
    encoding = whole.encoding
    frame = sheet.with_plain_numbers(encoding.labels).table(encoding.text_columns).frame
    frame = frame.set_axis(sheet.names, axis=1)
    used = [name for name in frame if name in (*encoding.sources, encoding.target.name, encoding.frequency)]
    model = GroupModel(options | _decided(whole, options), encoding.inputs)
    return Groups(frame[used], positions), model, whole


def _whole(sheet: Sheet, positions: dict[str, np.ndarray], options: dict[str, Any]) -> Problem:
    """The problem of the whole table; or, if some group's rows prevent that, of a few groups that are sound."""

    def of(rows: np.ndarray) -> Problem:
        return from_table(replace(sheet, cells=sheet.cells.iloc[rows]), **options)

    def is_sound(rows: np.ndarray) -> bool:
        try:
            return bool(of(rows))
        except ValueError:
            return False

    try:
        return from_table(sheet, **options)
    except ValueError as error:
        sound = list(filter(is_sound, itertools.islice(positions.values(), _TRIED_ALONE)))
        if not sound or not is_sound(np.concatenate(sound)):
            raise
        problem = of(np.concatenate(sound))
        notice = f"The model was chosen from {len(sound)} of the groups, since some other has a fault: {error}"
        return replace(problem, notices=(*problem.notices, notice))


def _decided(whole: Problem, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments that give a part of the table the same model as the whole."""
    encoding: Encoding = whole.encoding
    target = encoding.target
    categories = {name: levels for name, levels in encoding.levels.items() if name in encoding.inputs}
    decided: dict[str, Any] = {
        "categorical": [*given.get("categorical", ()), *categories],
        "baseline": {name: levels[0] for name, levels in categories.items()} | (given.get("baseline") or {}),
    }
    if encoding.formula is None:
        decided["features"] = list(encoding.inputs)
    if isinstance(whole.posterior, TablePosterior) and whole.posterior.family:
        decided["model"] = whole.posterior.family.name
    if encoding.event or target.task == "binary":
        decided["positive"] = (encoding.event or target).positive
    elif target.task == "ordered":
        decided["order"] = list(target.levels)
    elif target.task == "multiclass":
        decided["baseline"][target.name] = target.levels[0]
    return decided
