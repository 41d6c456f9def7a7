"""From a table to a posterior in one call, with every assumption put into words."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesapprox.core.wording import either, option
from bayesapprox.models import BY_NAME
from bayesapprox.models.frequencies import expansion
from bayesapprox.numerics.arrays import whole
from bayesapprox.tables import choice
from bayesapprox.tables.design.columns import with_text_names
from bayesapprox.tables.design.encoding import Encoded, Encoding
from bayesapprox.tables.design.selection import label_columns
from bayesapprox.tables.names import matches, quote
from bayesapprox.tables.posterior import TablePosterior
from bayesapprox.tables.reading.reader import Sheet, Source, read_sheet

MODELS = tuple(BY_NAME)


@dataclass(frozen=True, eq=False)
class Problem:
    """A posterior built from a table, and the rows to judge it on, encoded as its training rows are.

    `assumptions` say which model, prior and noise were chosen; `notices`, what was skipped or merged on the way.
    `test_rows` holds the inputs of `X_test` as the table gave them. A test row with a frequency comes that often.
    """

    posterior: TablePosterior
    encoding: Encoding
    X_test: pd.DataFrame | None
    y_test: np.ndarray | None
    assumptions: tuple[str, ...]
    notices: tuple[str, ...]
    test_rows: pd.DataFrame | None = None


def from_table(
    source: Source,
    target: str,
    *,
    features: Sequence[str] | None = None,
    formula: str | None = None,
    categorical: Sequence[str] = (),
    positive: object = None,
    holdout: float = 0.0,
    test: Source | None = None,
    model: Any = None,
    noise: float | str | None = None,
    exposure: str | None = None,
    trials: str | None = None,
    event: str | None = None,
    order: Sequence[object] | None = None,
    frequency: str | None = None,
    baseline: Mapping[str, object] | None = None,
    regularizer: Any = None,
    prior_sd: float | None = None,
    intercept_sd: float | None = None,
    group_sd: float = 1.0,
    beta: float = 1.0,
    tempering: str = "energy",
    seed: int = 0,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header_row: int | None = None,
    sheet: str | int | None = None,
    test_header_row: int | None = None,
    test_sheet: str | int | None = None,
) -> Problem:
    """Read a table, choose a model from its target, and build the posterior.

    Args:
        source: A file, or a DataFrame.
        target: The column to predict.
        features: The input columns. By default all others, less identifiers, dates and constant or empty ones.
        formula: The inputs as a formula, in place of `features`.
        categorical: Columns whose numbers are codes of categories.
        positive: The class coded as 1, against all others; or the value of `event` that means an event.
        holdout: The fraction of rows to test on instead of fitting, drawn with `seed`.
        test: Rows to test on, in place of `holdout`. Their target column is optional.
        model: One of `MODELS`; by default the one that suits the target. A model object sees the input columns as
            they are, with no intercept or scaling, and has a flat prior unless `regularizer` is given.
        noise: For regression: a number in the target's units, or a column of error bars. By default, or with
            "learn", it is one more weight, and is integrated over.
        exposure: For "poisson" and "negative-binomial": the column of exposures.
        trials: The column of trials, of which the target counts the successes. It implies "binomial".
        event: The column that tells an event from a censored time. It implies "weibull".
        order: The target's levels from lowest to highest. It implies "ordinal".
        frequency: A column of whole numbers: each row stands for that many.
        baseline: For some columns of categories, the level that the others are compared with.
        regularizer: Replaces the default prior. It sees the weights of features that are each standardised alone.
        prior_sd, intercept_sd: The sds of the Gaussian prior on the standardised slopes and on the intercept. By
            default they are 2.5 and 10, and wider where an input is skewed or the rows clearly show a larger effect.
        group_sd: The mean of the exponential prior on each sd of a formula's group terms, on the standardised scale.
        beta, tempering: As in `Posterior`.
        separator, decimal, encoding, header_row, sheet: How to read both files, where that is not detected.
        test_header_row, test_sheet: For `test`, where they differ. `test` may be another sheet of the same workbook.
    """
    own_model = not (model is None or isinstance(model, str))
    _check_settings(holdout, test, seed, prior_sd=prior_sd, intercept_sd=intercept_sd, group_sd=group_sd)
    if test is None and (test_header_row, test_sheet) != (None, None):
        raise ValueError(
            f"{option('test_header_row')} and {option('test_sheet')} need {option('test')}. Name that too."
        )
    for name, value in {"noise": noise, "exposure": exposure, "trials": trials, "event": event}.items():
        if own_model and value is not None:
            raise ValueError(f"{option(name)} is for the built-in models. Set it on your own model instead.")
    family = choice.named_family(
        None if own_model else model, trials=trials, event=event, order=order, exposure=exposure
    )

    def read(table: Source, **where: Any) -> Sheet:
        return read_sheet(table, separator=separator, decimal=decimal, encoding=encoding, **where)

    cells = read(source, header_row=header_row, sheet=sheet)
    labels = [categorical] if isinstance(categorical, str) else list(categorical)
    labels += label_columns(formula, baseline if isinstance(baseline, Mapping) else {}, cells.names)
    if family and family.task in ("multiclass", "ordered"):
        labels.append(target)
    elif positive is not None:
        labels.append(event or target)
    frame, read_notices = cells.with_plain_numbers(labels).table(labels)

    def learn(training: np.ndarray | None) -> Encoding:
        return Encoding.learn(
            frame,
            target,
            features=features,
            formula=formula,
            categorical=categorical,
            positive=positive,
            task=family.task if family else None,
            noise=noise if isinstance(noise, str) and noise != "learn" else None,
            exposure=exposure,
            trials=trials,
            event=event,
            frequency=frequency,
            order=order,
            baseline=baseline,
            reserved=["shape"] if family and family.takes("shape_prior") else [],
            raw=own_model,
            each_alone=regularizer is not None,
            training=training,
        )

    recipe = learn(None)
    rows = recipe.encode(frame)
    counts = recipe.frequencies(frame)[rows.usable]
    held = np.zeros(0, dtype=int)
    if holdout:
        held = _hold_out(rows, counts, recipe, holdout, seed)
        total = counts.sum()
        training = np.zeros(len(frame))
        training[rows.usable] = counts = counts - np.bincount(held, minlength=len(counts))
        recipe = learn(training)
        rows = recipe.encode(frame)
    X, y = rows.X, np.asarray(rows.y)
    if not (kept := counts > 0).all():
        X = X[kept]
        y = y[kept]
        counts = counts[kept]
    notices = [*read_notices, *recipe.notices, *rows.notices]

    X_test = None
    y_test = None
    test_rows = None
    if holdout:
        X_test = rows.X.iloc[held]
        y_test = np.asarray(rows.y)[held]
        test_rows = frame[rows.usable].iloc[held]
        notices.append(f"Held out {len(held):,} of {total:,.0f} rows for testing, drawn with seed {seed}.")
    elif test is not None:
        own = {"header_row": test_header_row, "sheet": test_sheet}
        shared = {"header_row": header_row, "sheet": sheet}
        shared = {name: value for name, value in shared.items() if value is not None and own[name] is None}
        try:
            test_frame, test_notices = read(test, **own | shared).table(recipe.text_columns)
            X_test, y_test, usable, gap_notices = recipe.encode(test_frame)
            each = expansion(recipe.frequencies(test_frame)[usable])
            X_test = X_test.iloc[each]
            test_rows = test_frame[usable].iloc[each]
            y_test = None if y_test is None else y_test[each]
        except ValueError as error:
            raise ValueError(" ".join([_about_test(str(error)), *_shared_layout(shared)])) from error
        notices += [*map(_about_test, (*test_notices, *gap_notices)), *_shared_layout(shared)]

    if own_model:
        prior = "flat, since no regularizer was given, unless the model has a prior of its own"
        prior = prior if regularizer is None else "the regularizer given"
        assumptions = [choice.about_own_model(recipe, counts), f"Prior: {prior}."]
    else:
        if family is None and recipe.target.task == "regression" and not recipe.target.log:
            notices += choice.about_offset(recipe)
        family = family or BY_NAME[choice.DEFAULT[recipe.target.task]]
        notices += choice.check_offset(family, recipe, X)
        widths = choice.Widths(prior_sd, intercept_sd, group_sd)
        model, regularizer, assumptions = choice.built_in(family, recipe, X, y, counts, noise, widths, regularizer)
    assumptions += choice.about_classes(recipe)

    index = X.index
    if X.columns.empty:
        X = None
        X_test = None
    if test_rows is not None:
        test_rows = with_text_names(test_rows)
        test_rows = test_rows[[found for name in recipe.sources for found in matches(name, test_rows)[:1]]]
    counted = counts if recipe.frequency else None
    posterior = TablePosterior(
        model, X, pd.Series(y, index), regularizer, beta=beta, tempering=tempering, frequency=counted
    )
    if not own_model and posterior.names[len(recipe.names) :] == ("noise",):
        recipe = replace(recipe, learns_noise=True)
    posterior = posterior.remember(recipe, assumptions, notices)
    return Problem(posterior, recipe, X_test, y_test, posterior.assumptions, posterior.notices, test_rows)


def _about_test(message: str) -> str:
    """A reader's message, with the options that steer the test table in place of the training table's."""
    shared = either(r"\b(?=header_row\b|sheet=)", r"(?<=--)(?=(header-row|sheet)\b)")
    return "In the test table: " + re.sub(shared, either("test_", "test-"), message)


def _shared_layout(shared: dict[str, Any]) -> list[str]:
    given = {name: option(name) + either("=", " ") + quote(value) for name, value in shared.items()}
    return [f"{given[name]} applies to the test table too; {option('test_' + name)} changes that." for name in given]


def _check_settings(holdout: float, test: Source | None, seed: int, **sds: float | None) -> None:
    if not (isinstance(holdout, Real) and 0 <= holdout < 1):
        raise ValueError(f"Expected {option('holdout')} to be from 0 to below 1, such as 0.2, got {holdout!r}.")
    if holdout and test is not None:
        raise ValueError(f"Expected {option('holdout')} or {option('test')}, got both. Leave one out.")
    whole(seed, option("seed"), least=0)
    for name, sd in sds.items():
        if sd is not None or name == "group_sd":
            choice.check_positive(name, sd)


def _hold_out(rows: Encoded, counts: np.ndarray, recipe: Encoding, fraction: float, seed: int) -> np.ndarray:
    """The held-out rows, each as often as it is held out of the `counts` rows that it stands for.

    Classes are held out in proportion, and each keeps a row for training.
    """
    each = expansion(counts)
    n = len(each)
    order = np.random.default_rng(seed).permutation(n)
    classes = np.asarray(rows.y)[each] if recipe.target.levels else np.zeros(n)
    held = np.zeros(n, dtype=bool)
    for value in np.unique(classes):
        members = order[classes[order] == value]
        held[members[: min(round(fraction * len(members)), len(members) - 1)]] = True
    if not held.any() or n - held.sum() < 2:
        raise ValueError(
            f"Expected rows both to fit and to test, but {option('holdout', fraction)} holds out {held.sum()} of {n}. "
            "Choose another fraction."
        )
    return each[held]
