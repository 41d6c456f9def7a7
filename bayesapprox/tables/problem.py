"""From a table to a posterior in one call, with every assumption put into words."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from bayesapprox.core.wording import either, option
from bayesapprox.models import BY_NAME, Column, Ridge
from bayesapprox.numerics.arrays import whole
from bayesapprox.posteriors.posterior import Posterior
from bayesapprox.tables.design.columns import with_text_names
from bayesapprox.tables.design.encoding import Encoded, Encoding
from bayesapprox.tables.names import find_column, listing, quote
from bayesapprox.tables.posterior import TablePosterior
from bayesapprox.tables.reading.reader import Table, read_table

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame
_DEFAULT = {"regression": "least-squares", "binary": "logistic", "multiclass": "softmax", "counts": "poisson"}
MODELS = tuple(BY_NAME)


@dataclass(frozen=True, eq=False)
class Problem:
    """A posterior built from a table, and the rows to judge it on, encoded as its training rows are.

    `assumptions` say which model, prior and noise were chosen; `notices`, what was skipped or merged on the way.
    `test_rows` holds the inputs of `X_test` as the table gave them.
    """

    posterior: Posterior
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
    regularizer: Any = None,
    prior_sd: float = 2.5,
    intercept_sd: float = 10.0,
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
        features, formula, categorical, positive: As in `Encoding.learn`.
        holdout: The fraction of rows to test on instead of fitting, drawn with `seed`.
        test: Rows to test on, in place of `holdout`. Their target column is optional.
        model: One of `MODELS`; by default the one that suits the target. A model object sees the input columns as
            they are, with no intercept or scaling, and has a flat prior unless `regularizer` is given.
        noise: For regression: a number in the target's units, a column of error bars, or "learn". By default it is
            fixed at an estimate of the residuals' scale.
        exposure: For "poisson": the column of exposures.
        regularizer: Replaces the default prior, which is Gaussian with `prior_sd` on the standardised slopes and
            `intercept_sd` on the intercept.
        beta, tempering: As in `Posterior`.
        separator, decimal, encoding, header_row, sheet: As in `read_table`, for both tables.
        test_header_row, test_sheet: For `test`, where they differ. `test` may be another sheet of the same workbook.
    """
    if isinstance(model, str) and model not in BY_NAME:
        raise ValueError(f"Expected {option('model')} to be one of {', '.join(MODELS)}, got {quote(model)}.")
    own_model = not (model is None or isinstance(model, str))
    _check_settings(holdout, test, seed, prior_sd, intercept_sd)
    if test is None and (test_header_row, test_sheet) != (None, None):
        raise ValueError(
            f"{option('test_header_row')} and {option('test_sheet')} need {option('test')}. Name that too."
        )
    if own_model and (noise is not None or exposure is not None):
        raise ValueError(f"{option('noise')} and {option('exposure')} are for built-in models. Set them on your own.")

    def read(table: Source, **where: Any) -> Table:
        if isinstance(table, pd.DataFrame):
            return Table(table, ())
        return read_table(table, separator=separator, decimal=decimal, encoding=encoding, **where)

    frame, read_notices = read(source, header_row=header_row, sheet=sheet, text_columns=categorical)

    def learn(training: np.ndarray | None) -> Encoding:
        return Encoding.learn(
            frame,
            target,
            features=features,
            formula=formula,
            categorical=categorical,
            positive=positive,
            task=BY_NAME[model].task if isinstance(model, str) else "counts" if exposure is not None else None,
            noise=noise if isinstance(noise, str) and noise != "learn" else None,
            exposure=exposure,
            raw=own_model,
            training=training,
        )

    recipe = learn(None)
    rows = recipe.encode(frame)
    held = np.zeros(len(frame), dtype=bool)
    if holdout:
        held[rows.usable] = _hold_out(rows, recipe, holdout, seed)
        recipe = learn(~held)
        rows = recipe.encode(frame)
    held = held[rows.usable]
    X, y = rows.X[~held], np.asarray(rows.y)[~held]
    notices = [*read_notices, *recipe.notices, *rows.notices]

    X_test, y_test, test_rows = None, None, None
    if holdout:
        X_test, y_test = rows.X[held], np.asarray(rows.y)[held]
        test_rows = frame[rows.usable][held]
        notices.append(f"Held out {held.sum():,} of {len(held):,} rows for testing, drawn with seed {seed}.")
    elif test is not None:
        own = {"header_row": test_header_row, "sheet": test_sheet}
        shared = {"header_row": header_row, "sheet": sheet}
        shared = {name: value for name, value in shared.items() if value is not None and own[name] is None}
        try:
            test_frame, test_notices = read(test, text_columns=recipe.text_columns, **own | shared)
            X_test, y_test, usable, gap_notices = recipe.encode(test_frame)
            test_rows = test_frame[usable]
        except ValueError as error:
            raise ValueError(" ".join([_about_test(str(error)), *_shared_layout(shared)])) from error
        notices += [*map(_about_test, (*test_notices, *gap_notices)), *_shared_layout(shared)]

    if own_model:
        assumptions = [
            f"Model: your own, of {quote(recipe.target.name)} from {listing(recipe.names) or 'no inputs'}, "
            f"on {len(y):,} rows. It sees these columns in this order, with no intercept and no scaling."
        ]
        prior = "Prior: flat, since no regularizer was given, unless the model has a prior of its own."
    else:
        model, assumptions = _built_in(model or _DEFAULT[recipe.target.task], recipe, X, y, noise)
        prior = f"Prior: N(0, {prior_sd:g}²) on each slope and N(0, {intercept_sd:g}²) on the intercept, "
        prior += f"with numeric inputs{' and the target' * (recipe.target.task == 'regression')} standardised."
    if regularizer is not None:
        prior = "Prior: the regularizer given" + ("." if own_model else ", on the standardised weights.")
    elif not own_model:
        sds = np.array([intercept_sd] + [prior_sd] * (len(recipe.names) - 1), dtype=float)
        regularizer = Ridge(
            np.tile(sds**-2, len(recipe.target.labels) - 1 if recipe.target.task == "multiclass" else 1)
        )
    assumptions += [prior, *_about_classes(recipe, tempering, own_model)]

    if X.columns.empty:
        X, X_test = None, None
    if test_rows is not None:
        test_rows = with_text_names(test_rows)
        used = dict.fromkeys(name for name in (*recipe.inputs, recipe.noise, recipe.exposure) if name is not None)
        test_rows = test_rows[[find_column(name, test_rows) for name in used]]
    posterior = TablePosterior(model, X, y, regularizer, beta=beta, tempering=tempering)
    posterior = posterior.remember(recipe, assumptions, notices)
    return Problem(posterior, recipe, X_test, y_test, posterior.assumptions, posterior.notices, test_rows)


def _about_test(message: str) -> str:
    """A reader's message, with the options that steer the test table in place of the training table's."""
    shared = either(r"\b(?=header_row\b|sheet=)", r"(?<=--)(?=(header-row|sheet)\b)")
    return "In the test table: " + re.sub(shared, either("test_", "test-"), message)


def _shared_layout(shared: dict[str, Any]) -> list[str]:
    given = {name: option(name) + either("=", " ") + quote(value) for name, value in shared.items()}
    return [f"{given[name]} applies to the test table too; {option('test_' + name)} changes that." for name in given]


def _check_settings(holdout: float, test: Source | None, seed: int, prior_sd: float, intercept_sd: float) -> None:
    if not (isinstance(holdout, Real) and 0 <= holdout < 1):
        raise ValueError(f"Expected {option('holdout')} to be from 0 to below 1, such as 0.2, got {holdout!r}.")
    if holdout and test is not None:
        raise ValueError(f"Expected {option('holdout')} or {option('test')}, got both. Leave one out.")
    whole(seed, option("seed"), least=0)
    _check_positive("prior_sd", prior_sd)
    _check_positive("intercept_sd", intercept_sd)


def _check_positive(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and 1e-150 < float(value) < 1e150):
        raise ValueError(f"Expected {option(name)} to be a positive, finite number, got {value!r}.")


def _hold_out(rows: Encoded, recipe: Encoding, fraction: float, seed: int) -> np.ndarray:
    """A flag for each held-out row. Classes are held out in proportion, and each keeps a row for training."""
    n = len(rows.X)
    order = np.random.default_rng(seed).permutation(n)
    classes = np.asarray(rows.y) if recipe.target.levels else np.zeros(n)
    held = np.zeros(n, dtype=bool)
    for value in np.unique(classes):
        members = order[classes[order] == value]
        held[members[: min(round(fraction * len(members)), len(members) - 1)]] = True
    if not held.any() or n - held.sum() < 2:
        raise ValueError(
            f"Expected rows both to fit and to test, but {option('holdout', fraction)} holds out {held.sum()} of {n}. "
            "Choose another fraction."
        )
    return held


def _built_in(
    name: str, recipe: Encoding, X: pd.DataFrame, y: np.ndarray, noise: float | str | None
) -> tuple[Any, list[str]]:
    """The named model, and sentences on it and on its noise or exposure."""
    kind, target = BY_NAME[name], recipe.target
    inputs = listing(recipe.inputs) or "no inputs" if recipe.formula is None else f"the formula {recipe.formula!r}"
    sentences = [f"Model: {kind.description} of {quote(target.name)} on {inputs}, fitted to {len(y):,} rows."]
    if noise is not None and kind.task != "regression":
        raise ValueError(f"{option('noise')} applies to regression, not {name}. Leave it out, or change the model.")
    if recipe.exposure is not None and kind.task != "counts":
        raise ValueError(f"{option('exposure')} applies to {option('model', 'poisson')}, not {name}. Leave it out.")
    if target.levels:
        return kind.model(labels=target.labels), sentences
    if kind.task == "counts":
        if recipe.exposure is None:
            return kind.model(), sentences
        return kind.model(exposure=Column(recipe.exposure)), [*sentences, f"Exposure: {quote(recipe.exposure)}."]
    if recipe.noise is not None:
        return kind.model(noise=Column(recipe.noise)), [*sentences, f"Noise: the error bars in {quote(recipe.noise)}."]
    if noise == "learn":
        return kind.model(noise="learn"), [*sentences, "Noise: learned along with the weights."]
    if noise is None:
        level, origin = estimate_noise(X.to_numpy(), y, kind.residual_scale), "an estimate of the residuals' scale"
    else:
        _check_positive("noise", noise)
        level, origin = float(noise) / target.scale, "as given"
    sentence = f"Noise: fixed at {level * target.scale:.4g} in the units of {quote(target.name)}, {origin}."
    return kind.model(noise=level), [*sentences, sentence]


def estimate_noise(X: np.ndarray, y: np.ndarray, residual_scale: Callable[[np.ndarray], float]) -> float:
    """The scale of the least-squares residuals, enlarged for the degrees of freedom that the fit used."""
    weights, _, rank, _ = np.linalg.lstsq(X, y)
    level = residual_scale(y - X @ weights) * np.sqrt(len(y) / (len(y) - rank)) if len(y) > rank else 0.0
    if level < 1e-12:
        raise ValueError(
            f"The noise cannot be estimated, because {X.shape[1]} weights fit the {len(y):,} rows exactly. "
            f"Give {option('noise')} a number, or check that no input is a copy of the target."
        )
    return float(level)


def _about_classes(recipe: Encoding, tempering: str, own_model: bool) -> list[str]:
    target = recipe.target
    if not target.levels:
        return []
    if target.task == "binary":
        sentences = [f"Positive class: {quote(target.labels[1])}, against {quote(target.labels[0])}."]
    else:
        sentences = [f"Classes, numbered from 0: {listing(target.labels)}."]
    if tempering == "energy" and not own_model:
        sentences.append(
            "Under \"energy\" tempering, β only rescales a linear classifier's weights, so it acts as the prior's "
            "strength: a larger β is a weaker prior."
        )
    return sentences
