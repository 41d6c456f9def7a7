"""The recipe that turns a table's rows into X and y: learned once, saved as JSON, and applied to new rows."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple, get_args

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from bayesapprox.core.wording import option
from bayesapprox.models.family import Task
from bayesapprox.models.frequencies import in_proportion
from bayesapprox.tables import limits
from bayesapprox.tables.design import columns
from bayesapprox.tables.design.formula import LOGARITHMS, check_calls, parse_call
from bayesapprox.tables.design.frequencies import read_frequencies
from bayesapprox.tables.design.groups import GroupTerm
from bayesapprox.tables.design.matrix import INTERCEPT, Design, Factor, Feature, offsets
from bayesapprox.tables.design.selection import Selection, repeated
from bayesapprox.tables.design.target import Target
from bayesapprox.tables.design.transforms import center_and_scale
from bayesapprox.tables.names import find_column, listing, matches, quote, rows_phrase

# Version 1 lacks the fields from `trials` on, version 2 lacks `verbatim` and has no orthogonal polynomials, and version
# 3 lacks `learns_noise` and a feature's `lower`.
_VERSION = 4
_OFFSET = "(offset)"


class Encoded(NamedTuple):
    """The usable rows of a table as X and y. X keeps the table's index, and `usable` has a flag for every row."""

    X: pd.DataFrame
    y: np.ndarray | None
    usable: np.ndarray
    notices: tuple[str, ...]


@dataclass(frozen=True)
class Encoding:
    """How a table becomes X and y. Build one with `learn` or `from_json`.

    X holds the features that `names` lists, then the `side` columns, then those of any `groups`. Side columns are not
    standardised, but error bars and offsets are divided by `target.scale` so that they stay in the units of y.
    """

    target: Target
    inputs: tuple[str, ...]
    design: Design
    formula: str | None = None
    noise: str | None = None
    exposure: str | None = None
    notices: tuple[str, ...] = field(default=(), compare=False)
    trials: str | None = None
    event: Target | None = None
    offsets: tuple[str, ...] = ()
    frequency: str | None = None
    groups: tuple[GroupTerm, ...] = ()
    #: Whether it was learned for the user's own model.
    raw: bool = False
    #: The columns whose labels were text in training, so that 1.10 is not the same as 1.1.
    verbatim: tuple[str, ...] = ()
    #: Whether the model's weights are those of the features and then a noise level.
    learns_noise: bool = field(default=False, compare=False)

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
        trials: str | None = None,
        event: str | None = None,
        frequency: str | None = None,
        order: Sequence[object] | None = None,
        baseline: Mapping[str, object] | None = None,
        reserved: Sequence[str] = (),
        raw: bool = False,
        each_alone: bool = False,
        training: np.ndarray | None = None,
    ) -> "Encoding":
        """Learn the encoding of a table. Its `notices` say which columns were left out and which labels merged.

        The arguments are those of `from_table`, and:
            task: What the target holds. By default it follows from the target's values.
            reserved: The names of the model's own weights, which no feature may take.
            raw: Add no intercept, scale nothing, and keep every column of numbers, the target too, as it is.
            each_alone: Standardise each feature by itself, and do not free a product of its lower terms.
            training: How often each row counts towards centres and scales. By default, once or by its frequency.
        """
        frame = columns.with_text_names(frame)
        notices = list[str]()
        roles = {"noise": noise, "exposure": exposure, "trials": trials, "event": event, "frequency": frequency}
        chosen = Selection.choose(frame, target, roles, features, formula, categorical, baseline, raw, notices)
        target = chosen.target
        named = chosen.roles
        complete = chosen.complete(frame)
        if not complete.any() and frame[target].notna().any():
            raise ValueError(f"Every row has a missing value. Leave out columns with gaps, by {option('features')}.")

        # Levels come from complete rows only: a level with no rows would be a weight with no data.
        seen = repeated(frame, complete * chosen.counts)
        levels = {name: columns.learn_levels(seen[name], notices) for name in chosen.categories}
        marks = Target.learn_event(seen[named["event"]], positive, notices) if "event" in named else None
        if raw and (task, positive) == (None, None) and not chosen.coded_target:
            task = "regression" if columns.holds_numbers(frame[target]) else None
        outcome = _learn_target(seen[target], chosen, task, None if marks else positive, order, notices)
        for name, level in chosen.baselines.items():
            if name in levels:
                levels[name] = _first(name, levels[name], level)
            elif name != target:
                raise ValueError(f"{option('baseline')} names {quote(name)}, which is not an input. Leave it out.")

        counts = complete * (chosen.counts if training is None else training)
        given = _chosen(frame[target], counts > 0)
        y = outcome.encode(columns.as_known(given, outcome.levels, True, []) if outcome.levels else given)
        kept = np.flatnonzero(counts)[~np.isnan(y)]
        y = y[~np.isnan(y)]
        rows = frame if len(kept) == len(frame) else frame.iloc[kept]
        weights = counts[kept] if "frequency" in named else None
        taken = [*named.values(), _OFFSET, *([] if raw else [INTERCEPT, "noise", *reserved])]
        design = Design.learn(rows, levels, chosen.terms, taken, notices, weights)
        if not raw:
            design = design.standardised(rows, notices, weights, intercept=outcome.task != "ordered")
            if not each_alone:
                design = design.free_of_lower_terms(rows, notices, weights)
            if outcome.task == "regression":
                y = y - offsets(chosen.offsets, rows)
                if np.ptp(y) == 0:
                    raise ValueError(f"The target {quote(target)} is constant in the training rows. Hold out fewer.")
                center, scale = center_and_scale(y, weights)
                outcome = replace(outcome, center=center, scale=scale)
        groups: tuple[GroupTerm, ...] = ()
        if chosen.groups:
            expanded = rows.iloc[in_proportion(counts[kept], max(limits.ROWS, len(kept)))]
            groups = tuple(GroupTerm.learn(term, expanded, levels, notices, each_alone) for term in chosen.groups)
        fields: dict[str, Any] = {**named, "event": marks, "offsets": chosen.offsets, "groups": groups, "raw": raw}
        learned = cls(outcome, tuple(chosen.inputs), design, formula, **fields)
        verbatim = tuple(name for name in learned.labels if not columns.has_number_type(frame[name]))
        for name in verbatim:
            notices += columns.notice_of_equals(name, learned.labels[name])
        return replace(learned, verbatim=verbatim, notices=tuple(dict.fromkeys(notices)))

    @property
    def side(self) -> dict[str, str]:
        """By the model's keyword for each: the columns of X that follow the features."""
        names = {"noise": self.noise, "exposure": self.exposure, "trials": self.trials}
        names |= {"event": self.event.name if self.event else None, "offset": _OFFSET if self.offsets else None}
        return {role: name for role, name in names.items() if name is not None}

    @property
    def sources(self) -> list[str]:
        """The table's columns of which X is made."""
        beside = [name for role, name in self.side.items() if role != "offset"]
        return list(dict.fromkeys([*self.inputs, *beside, *self._groupings]))

    @property
    def _groupings(self) -> dict[str, tuple[str, ...]]:
        """The labels in each column that rows are grouped by."""
        return {
            name: labels for t in self.groups for name, labels in zip(t.by, zip(*t.levels, strict=True), strict=True)
        }

    @property
    def names(self) -> tuple[str, ...]:
        """The features' names, which are also the weights' in a linear model."""
        return tuple(feature.name for feature in self.design.features)

    @property
    def levels(self) -> dict[str, tuple[str, ...]]:
        """The categories of each input that has them. The first is the baseline."""
        factors = [factor for design in self._designs for factor in design.factors]
        return {factor.text: factor.levels for factor in factors if factor.levels is not None}

    @property
    def _designs(self) -> list[Design]:
        return [self.design, *(term.slopes for term in self.groups)]

    @property
    def labels(self) -> dict[str, tuple[str, ...]]:
        """Those of each column that has them: its categories, its groups or its classes."""
        classes = {each.name: each.levels for each in (self.target, self.event) if each and each.levels}
        return self._groupings | self.levels | classes

    @property
    def quantities(self) -> set[str]:
        """The columns that are read as numbers. One of them may have labels too, as in factor(x) + x:z."""
        found = {name for design in self._designs for name in design.quantities(self.inputs)}
        found |= {
            name for name in [*self.sources, self.target.name, self.frequency] if name and name not in self.labels
        }
        return found | {name for text in self.offsets for name in parse_call(text, self.inputs).columns.values()}

    @property
    def text_columns(self) -> tuple[str, ...]:
        """The columns to keep as text in a file of new rows."""
        spelled = [name for name, known in self.labels.items() if not all(map(columns.is_plain_number, known))]
        return tuple(sorted({*spelled, *self.verbatim} - self.quantities))

    def encode(self, frame: pd.DataFrame, *, with_target: bool = True) -> Encoded:
        """Encode training rows or new ones, leaving out and counting those with missing values.

        y is None if the target column is absent or empty. With `with_target=False` neither the target nor the
        frequency is looked at, so that every row with complete inputs can be predicted. Without a y, the events are not
        needed either, and a row without a column of trials is one trial.
        """
        frame = columns.with_text_names(frame)
        # The target is looked for last, in case it is spelled like an input.
        spelled = {name: found[0] for name in self.sources if len(found := matches(name, frame)) == 1}
        target = [name for name in matches(self.target.name, frame) if name not in spelled.values()]
        outcome = frame[target[0]] if with_target and target else None
        if outcome is not None and columns.gaps(outcome, bool(self.target.levels)).all():
            outcome = None
        event = self.event.name if self.event else None
        spare = [event, None if self.trials in (*spelled, *self.inputs) else self.trials] if outcome is None else []
        spelled = {name: find_column(name, frame) for name in self.sources if name not in spare}
        if len(set(spelled.values())) < len(spelled):
            absent = [name for name in spelled if name not in frame]
            raise ValueError(f"Expected the columns {listing(absent)}, but there are only {listing(frame, 30)}.")
        table = pd.DataFrame({name: frame[spelled[name]].array for name in spelled}, index=frame.index)

        labelled = self.labels.keys() - self.quantities
        # A row that is left out anyway may hold a category that training never saw.
        gaps = {name: columns.gaps_among(table[name], self.labels[name]) for name in spelled if name in labelled}
        gaps |= {name: columns.gaps(table[name], False) for name in spelled if name not in gaps}
        if outcome is not None:
            gaps[self.target.name] = columns.gaps(outcome, bool(self.target.levels))
        counts = self.frequencies(frame) if with_target else np.ones(len(frame))
        if self.frequency:
            gaps = {self.frequency: np.isnan(counts)} | {name: gap & (counts != 0) for name, gap in gaps.items()}
        usable = ~np.any([np.zeros(len(frame), dtype=bool), *gaps.values()], axis=0)
        notices = list(_count_gaps(gaps, usable, frame.index))
        usable &= counts > 0
        table = table if usable.all() else table[usable].copy()
        for name, known in self.labels.items():
            if name in table:
                table[name] = columns.as_known(table[name], known, name in self.verbatim, notices).array

        X = pd.DataFrame(self.design.matrix(table), index=table.index, columns=list(self.names))
        for role, name in self.side.items():
            X[name] = self._side(role, table[name]) if name in table else 1.0
        if self.offsets:
            X[_OFFSET] = offsets(self.offsets, table) / self.target.scale
        if self.trials and self.trials not in table:
            notices.append(f"There is no column {quote(self.trials)}, so each row is taken as one trial.")
        for term in self.groups:
            for name, column in term.encode(table, notices).items():
                X[name] = column
        if outcome is not None:
            outcome = _chosen(outcome, usable)
        if outcome is not None and self.target.levels:
            outcome = columns.as_known(outcome, self.target.levels, self.target.name in self.verbatim, notices)
        y = None if outcome is None else self.target.encode(outcome)
        if outcome is not None and self.trials:
            expected = f"no more successes than the trials in {quote(self.trials)}"
            advice = "Trials are the successes plus the failures."
            columns.refuse(outcome, y > X[self.trials].to_numpy(), expected, advice)
        return Encoded(X, y.astype(int) if y is not None and self.target.levels else y, usable, tuple(notices))

    def _side(self, role: str, column: pd.Series) -> np.ndarray:
        if role == "event" and self.event:
            return self.event.encode(column)
        values = columns.numbers(column)
        if role == "trials":
            columns.refuse(column, (values < 0) | (values % 1 > 0), "a number of trials (0, 1, 2, …)")
        else:
            columns.refuse(column, values <= 0, "a positive number")
        return values / (self.target.scale if role == "noise" else 1.0)

    def frequencies(self, frame: pd.DataFrame) -> np.ndarray:
        """How many rows each row of a table stands for: one, if it has no such column. NaN where that is missing."""
        if not self.frequency:
            return np.ones(len(frame))
        frame = columns.with_text_names(frame)
        found = matches(self.frequency, frame)
        return read_frequencies(frame[found[0]]) if found else np.ones(len(frame))

    def raw_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """`(A, b)` such that `A @ w + b` weights the unscaled features, in the target's own units.

        w has one weight for each of `names`, and then the noise if a regression without groups learns it. Apply the map
        to each class's block of a softmax model.
        """
        A, b = self.raw_coefficients()
        return (block_diag(A, self.target.scale), np.append(b, 0)) if self.learns_noise else (A, b)

    def raw_coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        """The part of `raw_weights` that is for the features."""
        matrix, constants = self.design.from_unscaled()
        intercept = np.array([not feature.parts for feature in self.design.features], dtype=float)
        return self.target.scale * (matrix + np.outer(intercept, constants)), self.target.center * intercept

    def to_json(self) -> str:
        """The encoding as JSON text, which holds data only."""
        return json.dumps({"version": _VERSION, **asdict(self)}, allow_nan=False)

    @classmethod
    def from_json(cls, text: str) -> "Encoding":
        """Read what `to_json` wrote, checking its calls again. No code is run."""
        try:
            saved = json.loads(text, object_hook=lambda fields: {name: _frozen(fields[name]) for name in fields})
            if (version := saved.pop("version")) not in range(1, _VERSION + 1):
                raise ValueError(f"its format is version {quote(version)}, and this release reads up to {_VERSION}")
            design = Design(
                tuple(Factor(**factor) for factor in saved["design"]["factors"]),
                tuple(Feature(**feature) for feature in saved["design"]["features"]),
            )
            targets = {name: Target(**saved[name]) for name in ("target", "event") if saved.get(name) is not None}
            groups = tuple(map(GroupTerm.from_fields, saved.get("groups", ())))
            encoding = cls(**{**saved, **targets, "design": design, "groups": groups})
            encoding._check()
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
            raise ValueError(f"The saved encoding cannot be used: {str(error).rstrip('.')}. Fit again.") from error
        return encoding

    def _check(self) -> None:
        if self.formula is not None:
            check_calls(self.formula)
        target = self.target
        scaled: list[Target | Feature] = [target, *self.design.features]
        if not all(np.isfinite([item.center, item.scale]).all() and item.scale > 0 for item in scaled):
            raise ValueError("a centre or a scale is out of range")
        if not all(np.isfinite(part).all() for design in self._designs for part in design.from_unscaled()):
            raise ValueError("a share of a lower term is out of range")
        if (
            target.task not in get_args(Task)
            or target.positive not in (None, *target.levels)
            or target.log not in (None, *LOGARITHMS)
        ):
            raise ValueError("its target is inconsistent")
        # Building the design for no rows parses every call and follows every reference.
        empty = pd.DataFrame(columns=list(self.inputs), dtype=float)
        for design in self._designs:
            design.matrix(empty)
        offsets(self.offsets, empty)


def _chosen(column: pd.Series, flags: np.ndarray) -> pd.Series:
    return column if flags.all() else column[flags]


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _learn_target(
    column: pd.Series, chosen: Selection, task: Task | None, positive: object, order: Any, notices: list[str]
) -> Target:
    """With its logarithm or its baseline class, where it has one."""
    name = chosen.target
    transform = chosen.log
    if "trials" in chosen.roles and (transform, positive) == (None, None):  # equal counts may still be unequal shares
        return Target(name, "counts")
    if transform and (task not in (None, "regression") or positive is not None):
        raise ValueError("A logarithm before '~' suits a regression on numbers only. Write the target's name alone.")
    if transform and "noise" in chosen.roles:
        raise ValueError(
            f"The error bars in {quote(chosen.roles['noise'])} are the target's, not its logarithm's. Add columns with "
            "the logarithm and with its error bars, and fit those."
        )
    task = "regression" if transform else task
    target = Target.learn(column, task, positive, notices, coded=chosen.coded_target, order=order)
    if name in chosen.baselines:
        if target.task != "multiclass":
            raise ValueError(
                f"{option('baseline')} suits a target of three or more classes in no order. For two classes, use "
                f"{option('positive')}."
            )
        target = replace(target, levels=_first(name, target.levels, chosen.baselines[name]))
    return replace(target, log=transform[0], shift=transform[1]) if transform else target


def _first(name: str, levels: tuple[str, ...], given: object) -> tuple[str, ...]:
    first = columns.named_level(name, levels, given, "baseline")
    return first, *(level for level in levels if level != first)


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
