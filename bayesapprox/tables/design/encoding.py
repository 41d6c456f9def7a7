"""The recipe that turns a table's rows into X and y: learned once, saved as JSON, and applied to new rows."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, get_args

import numpy as np
import pandas as pd

from bayesapprox.core.wording import option
from bayesapprox.models.family import Task
from bayesapprox.tables.design import columns
from bayesapprox.tables.design.formula import Formula
from bayesapprox.tables.design.matrix import INTERCEPT, Design, Factor, Feature, center_and_scale
from bayesapprox.tables.design.target import Target
from bayesapprox.tables.names import find_column, listing, matches, quote, rows_phrase

_VERSION = 1


class Encoded(NamedTuple):
    """The usable rows of a table as X and y. X keeps the table's index, and `usable` has a flag for every row."""

    X: pd.DataFrame
    y: np.ndarray | None
    usable: np.ndarray
    notices: tuple[str, ...]


@dataclass(frozen=True)
class Encoding:
    """How a table becomes X and y. Build one with `learn` or `from_json`.

    X holds the features that `names` lists, then the `noise` and `exposure` columns if there are any. Neither is
    standardised, but error bars are divided by `target.scale` so that they stay in the units of y.
    """

    target: Target
    inputs: tuple[str, ...]
    design: Design
    formula: str | None = None
    noise: str | None = None
    exposure: str | None = None
    notices: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def learn(
        cls,
        frame: pd.DataFrame,
        target: str,
        *,
        features: Sequence[str] | None = None,
        formula: str | None = None,
        categorical: Sequence[str] = (),
        positive: object = None,
        task: Task | None = None,
        noise: str | None = None,
        exposure: str | None = None,
        raw: bool = False,
        training: np.ndarray | None = None,
    ) -> "Encoding":
        """Learn the encoding of a table. Its `notices` say which columns were left out and which labels merged.

        Args:
            frame: The table.
            target: The column to predict.
            features: The input columns. By default all others, less identifiers, dates and constant or empty ones.
            formula: The inputs as a formula, in place of `features`.
            categorical: Columns whose numbers are codes of categories.
            positive: The class coded as 1, against all others.
            task: "binary", "multiclass", "regression" or "counts". By default it follows from the target.
            noise: A column of error bars on the target.
            exposure: A column of exposures for counts.
            raw: Add no intercept, scale nothing, and keep every column of numbers, the target too, as it is.
            training: A flag for each row that centres and scales may be learned from. By default all.
        """
        if features is not None and formula is not None:
            raise ValueError(f"Expected {option('features')} or {option('formula')}, got both. Leave one out.")
        frame = columns.with_text_names(frame)
        notices: list[str] = []
        target = find_column(target, frame)
        noise, exposure = (None if name is None else find_column(name, frame) for name in (noise, exposure))
        beside = [name for name in (noise, exposure) if name is not None]
        coded = set(_find_all(categorical, frame))
        candidates = [name for name in frame if name not in (target, *beside)]

        parsed = None
        if formula is not None:
            others = _useful(frame[candidates], coded, raw, notices) if Formula.has_dot(formula) else []
            parsed = Formula.parse(formula, frame.columns, others).expanded()
            if parsed.response not in (None, target):
                raise ValueError(f"Expected the target {quote(target)} before '~', got {quote(parsed.response)}.")
            inputs, coded = parsed.columns, coded | parsed.categorical
        else:
            inputs = _useful(frame[candidates], coded, raw, notices) if features is None else _find_all(features, frame)
        if target in (*inputs, *beside):
            raise ValueError(f"The target {quote(target)} cannot also be an input. Take it out of the inputs.")

        if task is None and positive is None and raw and target not in coded and columns.holds_numbers(frame[target]):
            task = "regression"
        categories = [name for name in inputs if name in coded or not columns.holds_numbers(frame[name])]
        present = [
            ~columns.is_missing(frame[name]) if name in categories else ~np.isnan(columns.numbers(frame[name]))
            for name in (*inputs, *beside)
        ]
        complete = np.all([~columns.is_missing(frame[target]), *present], axis=0)
        if not complete.any() and frame[target].notna().any():
            raise ValueError(
                f"Every row has a missing value. Leave out the columns with gaps, by {option('features')}."
            )
        # Levels come from complete rows only: a level with no rows would be a weight with no data.
        levels = {name: columns.learn_levels(frame[name][complete], notices) for name in categories}
        outcome = Target.learn(frame[target][complete], task, positive, notices, coded=target in coded)

        rows = frame[complete if training is None else complete & training]
        y = outcome.encode(rows[target])
        rows, y = rows[~np.isnan(y)], y[~np.isnan(y)]
        values = _values(rows, inputs, levels)
        design = Design.learn(values, levels, parsed, reserved=beside if raw else [INTERCEPT, "noise", *beside])
        if not raw:
            design = design.standardised(values, notices)
            if outcome.task == "regression":
                if np.ptp(y) == 0:
                    raise ValueError(f"The target {quote(target)} is constant in the training rows. Hold out fewer.")
                center, scale = center_and_scale(y)
                outcome = replace(outcome, center=center, scale=scale)
        return cls(outcome, tuple(inputs), design, formula, noise, exposure, tuple(notices))

    @property
    def names(self) -> tuple[str, ...]:
        """The features' names, which are also the weights' in a linear model."""
        return tuple(feature.name for feature in self.design.features)

    @property
    def levels(self) -> dict[str, tuple[str, ...]]:
        """The categories of each input that has them. The first is the baseline."""
        return {factor.text: factor.levels for factor in self.design.factors if factor.levels is not None}

    @property
    def text_columns(self) -> tuple[str, ...]:
        """The columns that `read_table` should keep as text in a file of new rows."""
        levels = {**self.levels, self.target.name: self.target.levels}
        return tuple(name for name in levels if not all(map(columns.is_plain_number, levels[name])))

    def encode(self, frame: pd.DataFrame, *, with_target: bool = True) -> Encoded:
        """Encode training rows or new ones, leaving out and counting those with missing values.

        y is None if the target column is absent or empty. With `with_target=False` the target is not looked at, so
        that every row with complete inputs can be predicted.
        """
        frame = columns.with_text_names(frame)
        beside = [name for name in (self.noise, self.exposure) if name is not None]
        needed = list(dict.fromkeys([*self.inputs, *beside]))
        spelled = {name: find_column(name, frame) for name in needed}
        if len(set(spelled.values())) < len(spelled):
            absent = [name for name in needed if name not in frame]
            raise ValueError(f"Expected the columns {listing(absent)}, but there are only {listing(frame, 30)}.")
        table = pd.DataFrame({name: frame[spelled[name]].array for name in needed}, index=frame.index)
        target = [name for name in matches(self.target.name, frame) if name not in spelled.values()]

        # A row that is left out anyway may hold a category that training never saw.
        gaps = {name: columns.is_missing(table[name]) for name in self.levels}
        gaps |= {name: np.isnan(columns.numbers(table[name])) for name in needed if name not in gaps}
        outcome = frame[target[0]] if with_target and target else None
        if outcome is not None:
            absent_y = columns.is_missing(outcome) if self.target.levels else np.isnan(columns.numbers(outcome))
            outcome, gaps = (None, gaps) if absent_y.all() else (outcome, {**gaps, self.target.name: absent_y})
        usable = ~np.any([np.zeros(len(frame), dtype=bool), *gaps.values()], axis=0)
        notices = _count_gaps(gaps, usable, frame.index)

        values = _values(table[usable], needed, self.levels)
        X = pd.DataFrame(self.design.matrix(values), index=values.index, columns=list(self.names))
        for name in beside:
            columns.refuse(values[name], values[name].to_numpy() <= 0, "a positive number")
            X[name] = values[name].to_numpy() / (self.target.scale if name == self.noise else 1.0)
        y = None if outcome is None else self.target.encode(outcome[usable])
        return Encoded(X, y.astype(int) if y is not None and self.target.levels else y, usable, notices)

    def raw_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """`(A, b)` such that `A @ w + b` weights the unscaled features, in the target's own units.

        w has one weight for each of `names`. Apply the map to each class's block of a softmax model; a learned noise
        level is multiplied by `target.scale` instead.
        """
        centers = np.array([feature.center for feature in self.design.features])
        scales = np.array([feature.scale for feature in self.design.features])
        intercept = np.array([not feature.parts for feature in self.design.features], dtype=float)
        matrix = np.diag(1 / scales) - np.outer(intercept, centers / scales)
        return self.target.scale * matrix, self.target.center * intercept

    def to_json(self) -> str:
        """The encoding as JSON text, which holds data only."""
        return json.dumps({"version": _VERSION, **asdict(self)}, allow_nan=False)

    @classmethod
    def from_json(cls, text: str) -> "Encoding":
        """Read what `to_json` wrote, checking its formula again. No code is run."""
        try:
            saved = json.loads(text, object_hook=lambda fields: {name: _frozen(fields[name]) for name in fields})
            if (version := saved.pop("version")) != _VERSION:
                raise ValueError(f"its format is version {quote(version)}, and this release reads version {_VERSION}")
            design = Design(
                tuple(Factor(**factor) for factor in saved["design"]["factors"]),
                tuple(Feature(**feature) for feature in saved["design"]["features"]),
            )
            encoding = cls(**{**saved, "target": Target(**saved["target"]), "design": design})
            encoding._check()
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
            raise ValueError(f"The saved encoding cannot be used: {str(error).rstrip('.')}. Fit again.") from error
        return encoding

    def _check(self) -> None:
        if self.formula is not None:
            Formula.parse(self.formula, None, self.inputs)
        target = self.target
        scaled: list[Target | Feature] = [target, *self.design.features]
        if not all(np.isfinite([item.center, item.scale]).all() and item.scale > 0 for item in scaled):
            raise ValueError("a centre or a scale is out of range")
        if target.task not in get_args(Task) or target.positive not in (None, *target.levels):
            raise ValueError("its target is inconsistent")
        # Building the design for no rows parses every call and follows every reference.
        self.design.matrix(pd.DataFrame(columns=list(self.inputs), dtype=float))


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _find_all(names: Iterable[str], frame: pd.DataFrame) -> list[str]:
    return list(dict.fromkeys(find_column(name, frame) for name in ([names] if isinstance(names, str) else names)))


def _useful(frame: pd.DataFrame, coded: set[str], raw: bool, notices: list[str]) -> list[str]:
    kept = []
    for name in frame:
        # A user's model finds its columns by position, so none that holds numbers may vanish.
        keep = name in coded or (raw and columns.holds_numbers(frame[name]) and frame[name].notna().any())
        if not keep and (reason := columns.why_useless(frame[name])):
            notices.append(f"Left out the column {quote(name)}: {reason}.")
        else:
            kept.append(name)
    return kept


def _values(frame: pd.DataFrame, names: Sequence[str], levels: dict[str, tuple[str, ...]]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            name: columns.codes(frame[name], levels[name]) if name in levels else columns.numbers(frame[name])
            for name in names
        },
        index=frame.index,
    )


def _count_gaps(gaps: dict[str, np.ndarray], usable: np.ndarray, index: pd.Index) -> tuple[str, ...]:
    if usable.all():
        return ()
    counts = ", ".join(f"{quote(name)} in {gap.sum():,}" for name, gap in gaps.items() if gap.any())
    if not usable.any():
        raise ValueError(f"Expected a row with no missing values, but each lacks one ({counts}). Fill them in.")
    return (
        f"Left out {(~usable).sum():,} of {len(usable):,} rows for missing values ({counts}): "
        f"{rows_phrase(index[~usable].tolist())}.",
    )
