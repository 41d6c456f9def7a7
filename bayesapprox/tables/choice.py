"""The built-in model for a table, its default prior, and the sentences that say what was chosen."""

from dataclasses import dataclass
from itertools import cycle, islice
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesapprox.core.wording import option
from bayesapprox.models import BY_NAME, Column, Ridge
from bayesapprox.models.family import Family
from bayesapprox.numerics.arrays import first_few
from bayesapprox.tables import prior
from bayesapprox.tables.design import groups
from bayesapprox.tables.design.encoding import Encoding
from bayesapprox.tables.design.transforms import skew_factor
from bayesapprox.tables.exact_fit import check_noise_is_left, check_ties
from bayesapprox.tables.names import listing, quote

#: The family for each kind of target, and for each argument that only some families take.
DEFAULT = {"regression": "least-squares", "binary": "logistic", "multiclass": "softmax", "counts": "poisson"}
_IMPLIED = {"trials": "binomial", "event": "weibull", "order": "ordinal", "exposure": "poisson"}
# The inputs are listed in full up to this many, since one that was not meant to be there must be seen.
_MOST_LISTED = 100
_MOST_WIDENED = 6
_LARGEST_LOGARITHM = 50  # of an exposure


def named_family(model: str | None, **given: object) -> Family | None:
    """The family that is named, or that one of the `given` arguments implies. None leaves it to the target."""
    if model is not None and model not in BY_NAME:
        raise ValueError(f"Expected {option('model')} to be one of {', '.join(BY_NAME)}, got {quote(model)}.")
    used = [name for name in _IMPLIED if given[name] is not None]
    if (model := model or next(map(_IMPLIED.get, used), None)) is None:
        return None
    for name in used:
        _check_takes(BY_NAME[model], name)
    if BY_NAME[model].takes("trials") and "trials" not in used:
        raise ValueError(
            f"{option('model', model)} needs a column with each row's number of trials: name it with "
            f"{option('trials')}. For one yes-or-no answer a row, use {option('model', 'logistic')}."
        )
    return BY_NAME[model]


def _check_takes(family: Family, name: str) -> None:
    able = [each for each in BY_NAME.values() if (each.task == "ordered" if name == "order" else each.takes(name))]
    if family not in able:
        subject = "offset()" if name == "offset" else option(name)
        kinds = "regression" if name == "noise" else ", ".join(each.name for each in able)
        raise ValueError(f"{subject} applies to {kinds}, not {family.name}. Leave it out, or change {option('model')}.")


def check_positive(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and 1e-150 < float(value) < 1e150):
        raise ValueError(f"Expected {option(name)} to be a positive, finite number, got {value!r}.")


def about_own_model(recipe: Encoding, counts: np.ndarray) -> str:
    if recipe.offsets:
        raise ValueError("offset() is for the built-in models. Give your own model offset=Column(name) instead.")
    if recipe.groups:
        raise ValueError("Group terms are for the built-in models. Give your own the architecture Grouped instead.")
    inputs = listing(recipe.names, _MOST_LISTED) or "no inputs"
    return (
        f"Model: your own, of {quote(recipe.target.modelled)} from {inputs}, on {_about_rows(recipe, counts)}. "
        "It sees these columns in this order, with no intercept and no scaling."
    )


def _about_rows(recipe: Encoding, counts: np.ndarray) -> str:
    lines = f" ({len(counts):,} lines, each counted by {quote(recipe.frequency)})" if recipe.frequency else ""
    return f"{counts.sum():,.0f} rows{lines}"


@dataclass(frozen=True)
class Widths:
    """The prior's widths as the user gave them. None leaves one to the default, which the rows may widen."""

    slope: float | None
    intercept: float | None
    group: float


def built_in(
    family: Family,
    recipe: Encoding,
    X: pd.DataFrame,
    y: np.ndarray,
    counts: np.ndarray,
    noise: float | str | None,
    widths: Widths,
    regularizer: Any,
) -> tuple[Any, Any, list[str]]:
    """The family's model for these training rows, the `regularizer` or else the default one, and sentences on them."""
    keywords, sentences = _arguments(family, recipe, X, counts, noise)
    cuts = len(recipe.target.labels) - 1 if family.takes("cut_sd") else 0
    features = X.to_numpy()[:, : len(recipe.names)]
    plain, sds, adjustable = _starting_sds(recipe, features, counts, widths, cuts)
    adjustable &= regularizer is None
    grouped = bool(recipe.groups)

    if family.task == "regression":
        level = keywords["noise"]
        known = X[recipe.noise].to_numpy() if recipe.noise else None if level == "learn" else level
        y = y - X[recipe.side["offset"]].to_numpy() if recipe.offsets else y
        pilot = prior.LinearPilot.fit(features, y, counts, sds, known)
        if known is None:
            check_noise_is_left(recipe, X, y, pilot)
            if family.takes("df"):
                check_ties(recipe, y, counts, family.model().df)
            keywords["noise_prior"] = None if grouped else pilot.noise_prior
            sentences.append(_about_learned_noise(keywords["noise_prior"], pilot))
        sds = sds * np.where(adjustable, pilot.widening(grouped), 1)
    elif adjustable.any():
        wide_cuts = {"cut_sd": prior.PILOT_WIDTH * sds[-1]} if cuts else {}
        ungrouped = X.iloc[:, : len(recipe.names) + len(recipe.side)]
        model = family.model(**keywords, **wide_cuts)
        factors = prior.likelihood_widening(model, ungrouped if ungrouped.size else None, y, counts, sds, cuts, grouped)
        sds = sds * np.where(adjustable, factors, 1)

    if cuts:
        keywords["cut_sd"] = float(sds[-cuts:].max())
    if grouped:
        keywords["architecture"] = groups.architecture(recipe.groups, widths.group)
        sentences += groups.describe(recipe.groups, widths.group)
    sentences += filter(None, [family.own_prior])
    if regularizer is None:
        regularizer = Ridge(sds[: len(sds) - cuts] ** -2.0)
        sentences.append(_about_prior(recipe, widths, plain, sds, cuts))
    else:
        sentences.append("Prior: the regularizer given, on the standardised weights.")
    inputs = listing(recipe.inputs, _MOST_LISTED) or "no inputs"
    first = (
        f"Model: {family.description} of {quote(recipe.target.modelled)} on "
        f"{inputs if recipe.formula is None else f'the formula {recipe.formula!r}'}, "
        f"fitted to {_about_rows(recipe, counts)}."
    )
    return family.model(**keywords), regularizer, [first, *sentences]


def _arguments(
    family: Family, recipe: Encoding, X: pd.DataFrame, counts: np.ndarray, noise: float | str | None
) -> tuple[dict[str, Any], list[str]]:
    """The keywords for the noise, the side columns and the classes, and sentences on them."""
    target = recipe.target
    side = recipe.side
    for name in [*side, *["noise"] * (noise is not None)]:
        _check_takes(family, name)
    keywords: dict[str, Any] = {role: Column(name) for role, name in side.items()}
    sentences = [f"{role.title()}: {quote(side[role])}." for role in ("exposure", "trials") if role in side]
    if recipe.offsets:
        sentences.append(
            f"Offset: {' + '.join(text[len('offset(') : -1] for text in recipe.offsets)}, with a weight of 1."
        )
    if recipe.event:
        events = counts @ X[recipe.event.name].to_numpy()
        sentences.append(
            f"Events: {events:,.0f} rows, where {quote(recipe.event.name)} is {quote(recipe.event.positive)}. "
            f"The other {counts.sum() - events:,.0f} are censored: their event was still to come."
        )
    elif family.takes("event"):
        sentences.append(f"Events: every row. If some times are censored, name their column with {option('event')}.")
    if target.levels:
        keywords["labels"] = target.labels
    if recipe.noise is not None:
        sentences.append(f"Noise: the error bars in {quote(recipe.noise)}.")
    elif noise is not None and noise != "learn":
        check_positive("noise", noise)
        keywords["noise"] = float(noise) / target.scale
        sentences.append(f"Noise: fixed at {noise:.4g} in the units of {quote(target.modelled)}, as given.")
    elif family.takes("noise"):
        keywords["noise"] = "learn"
    if target.log:
        sentences.append(f"Scores and predictions are in the units of {quote(target.name)}, not of its logarithm.")
    return keywords, sentences


def _about_learned_noise(noise_prior: object, pilot: prior.LinearPilot) -> str:
    form = (
        "a prior that is flat in its logarithm" if noise_prior else "an exponential prior with the target's sd as mean"
    )
    caveat = " The weights can fit these few rows exactly, so the priors decide it." * (not pilot.freedom)
    return f"Noise: learned along with the weights, under {form}.{caveat}"


def _starting_sds(
    recipe: Encoding, features: np.ndarray, counts: np.ndarray, widths: Widths, cuts: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each coefficient and then each cut-point: its plain prior sd, that sd with an allowance for a skewed input,
    and whether it was left to the default."""
    design = recipe.design
    is_slope = np.array([bool(feature.parts) for feature in design.features], dtype=bool)
    skew = np.ones(len(is_slope))
    for j, feature in enumerate(design.features):
        if widths.slope is None and design.is_quantity(feature):
            skew[j] = skew_factor(features[:, j], counts if recipe.frequency else None)
    outputs = len(recipe.target.labels) - 1 if recipe.target.task == "multiclass" else 1
    is_slope = np.pad(np.tile(is_slope, outputs), (0, cuts))
    skew = np.append(np.tile(skew, outputs), np.ones(cuts))
    plain = np.where(is_slope, widths.slope or prior.SLOPE_SD, widths.intercept or prior.INTERCEPT_SD)
    return plain, plain * skew, np.where(is_slope, widths.slope is None, widths.intercept is None)


def _about_prior(recipe: Encoding, widths: Widths, plain: np.ndarray, sds: np.ndarray, cuts: int) -> str:
    sentence = (
        f"Prior: N(0, {widths.slope or prior.SLOPE_SD:g}²) on each slope and "
        f"N(0, {widths.intercept or prior.INTERCEPT_SD:g}²) on {'each cut-point' if cuts else 'the intercept'}, with "
        f"numeric inputs{' and the target' * (recipe.target.task == 'regression')} standardised"
    )
    if any(feature.lower for feature in recipe.design.features):
        sentence += ", and each product or power freed of its lower terms"
    names = [*islice(cycle(map(quote, recipe.names)), len(sds) - cuts), *["the cut-points"] * cuts]
    widened: dict[str, float] = {}
    for j in np.flatnonzero(sds > plain):
        widened[names[j]] = max(sds[j], widened.get(names[j], 0))
    if widened:
        listed = first_few((f"{name} ({sd:.3g})" for name, sd in widened.items()), _MOST_WIDENED)
        sentence += f". The sd is wider where an input is skewed or the rows show a large effect: {listed}"
    return sentence + "."


def about_offset(recipe: Encoding) -> list[str]:
    """For a regression that was chosen by default, where a logged offset suggests that a model of rates was meant."""
    notice = (
        f"The offset is added to {quote(recipe.target.name)} itself, under least squares. For counts with an exposure, "
        f"use {option('model', 'poisson')} or {option('model', 'negative-binomial')}."
    )
    return [notice] * any(text.startswith("offset(log") for text in recipe.offsets)


def check_offset(family: Family, recipe: Encoding, X: pd.DataFrame) -> list[str]:
    """Where the offset is added to a logarithm: refuse one that cannot be one, and query one that may not be."""
    if not (recipe.offsets and (family.takes("exposure") or family.task == "times")):
        return []
    values = X[recipe.side["offset"]]
    written = " + ".join(recipe.offsets)
    meaning = f"{written} is added to a logarithm, as it stands"
    advice = "For an exposure x, write offset(log(x))."
    if values.max() > _LARGEST_LOGARITHM:
        raise ValueError(f"{meaning}, and reaches {values.max():.4g} at row {values.idxmax()}. {advice}")
    return [f"{meaning}. {advice}"] * bool(values.min() > 0 and "log" not in written.lower())


def about_classes(recipe: Encoding) -> list[str]:
    target = recipe.target
    if not target.levels:
        return []
    if target.task == "ordered":
        return [f"Order, from lowest to highest: {listing(target.labels, _MOST_LISTED)}."]
    if target.task == "binary":
        return [f"Positive class: {quote(target.labels[1])}, against {quote(target.labels[0])}."]
    return [f"Classes, numbered from 0: {listing(target.labels)}."]
