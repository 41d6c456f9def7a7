"""Presences and background, from one table or from Maxent's two samples-with-data files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesapprox.core.wording import either, option
from bayesapprox.habitat import no_data
from bayesapprox.numerics.arrays import Array
from bayesapprox.tables.design import columns
from bayesapprox.tables.names import find_column, key, listing, matches, quote, rows_phrase
from bayesapprox.tables.reading.reader import Sheet, Source, read_sheet

_PRESENT, _BACKGROUND = ("1", "yes", "true", "presence", "present"), ("0", "no", "false", "background")
_COORDINATES = [
    ("longitude", "latitude"),
    ("decimalLongitude", "decimalLatitude"),
    ("dd long", "dd lat"),
    ("long", "lat"),
    ("lon", "lat"),
    ("easting", "northing"),
    ("x", "y"),
]


@dataclass(frozen=True, eq=False)
class Sites:
    """The n places where the species was seen, or that stand for the region. Made by `read_sites`.

    `variables` (n rows) holds numbers, and text in the `categorical` columns. `present` is (n,). `coordinates` has two
    columns, east and north, or none. `notices` say what was skipped or assumed. `others` has the table's remaining
    columns, such as the sites' names.
    """

    variables: pd.DataFrame
    present: Array
    categorical: tuple[str, ...]
    coordinates: pd.DataFrame
    notices: tuple[str, ...] = ()
    others: pd.DataFrame | None = None

    def __getitem__(self, which: Array) -> "Sites":
        return replace(
            self,
            variables=self.variables.iloc[which],
            present=self.present[which],
            coordinates=self.coordinates.iloc[which],
            others=None if self.others is None else self.others.iloc[which],
        )

    def coordinates_in(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Another table's coordinates, under these sites' names for them or the usual ones; or no columns."""
        own = [found[0] for name in self.coordinates if (found := matches(name, frame))]
        return _places(frame, own if len(own) == 2 else _coordinate_columns(frame, None))

    def __repr__(self) -> str:
        counts = self.present.sum(), (~self.present).sum(), self.variables.shape[1]
        return "Sites({:,} presences, {:,} background, {} variables)".format(*counts)


def read_sites(
    source: Source,
    background: Source | None = None,
    *,
    presence: str | None = None,
    species: str | None = None,
    features: Sequence[str] | None = None,
    categorical: Sequence[str] = (),
    coordinates: Sequence[str] | None = None,
    keep_duplicates: bool = False,
    **reading: Any,
) -> Sites:
    """Read one table with a presence column, or samples and their background.

    Args:
        source: A file or a DataFrame. With `background`, both are samples-with-data tables: the species, two
            coordinates, and then the variables.
        presence: In one table, the column that is 1 for a presence and 0 for background. The default is "presence".
        species: In samples of several species, the one to model.
        features: The variables to use. By default, all the other columns.
        categorical: The variables whose numbers are codes of categories. Text always is.
        coordinates: In one table, the east and north columns. The usual names are found without it.
        keep_duplicates: Count every presence. By default, as in Maxent, those with the same coordinates count once.
        reading: `separator`, `decimal` and `encoding`, as in `from_table`.
    """
    sheet, frame, notices = as_table(source, _names(categorical), **reading)
    if background is None:
        if species is not None:
            raise ValueError(f"{option('species')} is for samples-with-data, which need a background file too.")
        flag = find_column(presence or "presence", frame)
        present = _presences(frame[flag])
        frame = frame.drop(columns=flag)
        place = _coordinate_columns(frame, coordinates)
    else:
        if presence is not None or coordinates is not None:
            raise ValueError(f"With a background file, leave out {option('presence')} and {option('coordinates')}.")
        _, rest, more = as_table(background, _names(categorical), **reading)
        frame, present = _joined(frame, rest, species)
        place = list(frame.columns[:2])
        notices = (*notices, *(f"In the background: {notice}" for notice in more))
    said = list(notices)
    coded = [find_column(name, frame) for name in _names(categorical)]
    if features is None:
        names = _useful([name for name in frame if name not in place], frame, coded, said)
    else:
        names = list(dict.fromkeys(find_column(name, frame) for name in _names(features)))
    if not names:
        raise ValueError("Expected at least one variable that describes the sites, but none is left. Add a column.")
    if padded := [name for name in names if name not in coded and columns.is_padded(frame[name])]:
        said.append(f"Read {listing(padded)} as categories, for the zeros that pad the digits.")
    coded = [name for name in names if name in (*coded, *padded) or not columns.holds_numbers(frame[name])]
    variables, complete = as_variables(frame, names, coded, said)
    for name in (name for name in names if name not in coded):
        said += no_data.suspects(variables[name])
        if 2 < len(seen := variables[name].dropna().unique()) <= 15 and not (seen % 1).any():
            said.append(
                f"Read {quote(name)} as a quantity, though it has only {len(seen)} whole values. If they are codes, "
                f"name it with {option('categorical')}."
            )
    others = sheet.passed_on(frame, [*names, *place]) if background is None else None
    sites = Sites(variables, present, tuple(coded), _places(frame, place), tuple(said), others)[complete]
    sites = sites if keep_duplicates else _without_duplicates(sites)
    if min(sites.present.sum(), (~sites.present).sum()) < 2:
        raise ValueError(
            f"Expected at least two presences and two background sites, distinct and complete, got {sites}."
        )
    return sites


def _without_duplicates(sites: Sites) -> Sites:
    """Repeated records of one place say more about where people look than about the species."""
    if sites.coordinates.columns.empty:
        seen, rest = (sites.variables[which].duplicated() for which in (sites.present, ~sites.present))
        # Where the background repeats itself as often, the variables are merely coarse.
        if not seen.mean() > 2 * rest.mean():
            return sites
        notice = (
            f"Kept {rows_phrase(seen.index[seen])}: presences with the variables of an earlier one. Without "
            "coordinates there is no telling whether they are duplicates, which Maxent would drop."
        )
        return replace(sites, notices=(*sites.notices, notice))
    placed = sites.present & sites.coordinates.notna().all(axis=1).to_numpy()
    repeated = np.zeros_like(placed)
    repeated[placed] = sites.coordinates[placed].duplicated()
    if not repeated.any():
        return sites
    notice = (
        f"Left out {rows_phrase(sites.variables.index[repeated])}: duplicate presences, at the coordinates of an "
        f"earlier one. Maxent drops them too, and {either('keep_duplicates=True', '--keep-duplicates')} keeps them."
    )
    return replace(sites[~repeated], notices=(*sites.notices, notice))


def as_table(source: Source, labels: Sequence[str], **reading: Any) -> tuple[Sheet, pd.DataFrame, tuple[str, ...]]:
    """The cells as text; the table, in which the columns `labels` stay text; and its notices."""
    sheet = read_sheet(source, **reading).with_plain_numbers(labels)
    frame, notices = sheet.table(labels)
    return sheet, columns.with_text_names(frame), notices


def as_variables(
    frame: pd.DataFrame, names: Sequence[str], categorical: Sequence[str], notices: list[str]
) -> tuple[pd.DataFrame, Array]:
    """The named columns as numbers or labels, and which rows are complete."""
    found = {}
    marks = set[float]()
    for name in names:
        column, held = no_data.blanked(frame[find_column(name, frame)])
        values = pd.Series(columns.labels(column) if name in categorical else columns.numbers(column))
        found[name] = values.mask(values.isin([""]))
        marks = marks | held
    variables = pd.DataFrame(found).set_axis(frame.index)
    complete = variables.notna().all(axis=1).to_numpy()
    if not complete.all():
        gaps = listing(variables.columns[variables.isna().any()])
        marked = f", or marked as no data by {', '.join(f'{mark:.10g}' for mark in sorted(marks))}," if marks else ""
        notices.append(f"Left out {rows_phrase(frame.index[~complete])}: a value is missing{marked} in {gaps}.")
    return variables, complete


def _names(given: Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given


def _presences(column: pd.Series) -> Array:
    words = np.array([key(label) for label in columns.labels(column)])
    advice = f"Correct the cell, or name the right column with {option('presence')}."
    columns.refuse(column, ~np.isin(words, _PRESENT + _BACKGROUND), "1 for a presence or 0 for background", advice)
    return np.isin(words, _PRESENT)


def _coordinate_columns(frame: pd.DataFrame, given: Sequence[str] | None) -> list[str]:
    if given is not None:
        if len(_names(given)) != 2:
            raise ValueError(f"Expected {option('coordinates')} to name two columns, east and north, got {given!r}.")
        return [find_column(name, frame) for name in given]
    pairs = ([found[0] for name in pair if (found := matches(name, frame))] for pair in _COORDINATES)
    return next((pair for pair in pairs if len(pair) == 2), [])


def _places(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame({name: columns.numbers(no_data.blanked(frame[name])[0]) for name in names}, index=frame.index)


def _joined(samples: pd.DataFrame, background: pd.DataFrame, species: str | None) -> tuple[pd.DataFrame, Array]:
    """The chosen species' rows above the background's, without the species column, and which are the former."""
    for frame in (samples, background):
        if frame.shape[1] < 4 or not all(columns.holds_numbers(frame[name]) for name in frame.columns[1:3]):
            raise ValueError(
                "Expected each samples-with-data file to hold the species, two coordinates and then the variables, "
                f"got the columns {listing(frame.columns)}."
            )
    labels = columns.labels(samples.iloc[:, 0])
    known = list(dict.fromkeys(labels))
    chosen = known if species is None else matches(species, known)
    if len(chosen) != 1:
        raise ValueError(f"Expected {option('species')} to name one of the samples' species: {listing(known, 30)}.")
    samples = samples[labels == chosen[0]].iloc[:, 1:]
    try:
        order = [*background.columns[1:3], *(find_column(name, background) for name in samples.columns[2:])]
    except ValueError as error:
        raise ValueError(f"In the background: {error}") from None
    rest = background[order].set_axis(samples.columns, axis="columns").rename(index="{} of the background".format)
    return pd.concat([samples, rest]), np.arange(len(samples) + len(rest)) < len(samples)


def _useful(names: Sequence[str], frame: pd.DataFrame, coded: Sequence[str], notices: list[str]) -> list[str]:
    reasons = {name: None if name in coded else columns.why_useless(frame[name]) for name in names}
    notices += [f"Left out {quote(name)}: {reason}." for name, reason in reasons.items() if reason]
    return [name for name in names if not reasons[name]]
