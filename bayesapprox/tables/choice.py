"""The built-in model for a table, its default prior, and the sentences that say what was chosen."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesapprox.core.wording import option
from bayesapprox.models import BY_NAME, Column, Ridge
from bayesapprox.models.family import Family
from bayesapprox.models.frequencies import MOST_EXPANDED, in_proportion
from bayesapprox.tables.design import groups
from bayesapprox.tables.design.encoding import Encoding
from bayesapprox.tables.names import listing, quote

#: The family for each kind of target, and for each argument that only some families take.
DEFAULT = {"regression": "least-squares", "binary": "logistic", "multiclass": "softmax", "counts": "poisson"}
_IMPLIED = {"trials": "binomial", "event": "weibull", "order": "ordinal", "exposure": "poisson"}
# The inputs are listed in full up to this many, since one that was not meant to be there must be seen.
_MOST_LISTED = 100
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


def built_in(
    family: Family,
    recipe: Encoding,
    X: pd.DataFrame,
    y: np.ndarray,
    counts: np.ndarray,
    noise: float | str | None,
    intercept_sd: float,
    group_sd: float,
) -> tuple[Any, list[str]]:
    """The family's model for these training rows, and sentences on it."""
    # The residuals of a fit without the groups would overstate the noise.
    noise = "learn" if noise is None and recipe.groups and family.takes("noise") else noise
    keywords, sentences = _arguments(family, recipe, X, y, counts, noise)
    if family.takes("cut_sd"):
        keywords["cut_sd"] = intercept_sd
    if recipe.groups:
        keywords["architecture"] = groups.architecture(recipe.groups, group_sd)
        sentences += groups.describe(recipe.groups, group_sd)
    inputs = listing(recipe.inputs, _MOST_LISTED) or "no inputs"
    first = (
        f"Model: {family.description} of {quote(recipe.target.modelled)} on "
        f"{inputs if recipe.formula is None else f'the formula {recipe.formula!r}'}, "
        f"fitted to {_about_rows(recipe, counts)}."
    )
    return family.model(**keywords), [first, *sentences, *filter(None, [family.own_prior])]


def _arguments(
    family: Family, recipe: Encoding, X: pd.DataFrame, y: np.ndarray, counts: np.ndarray, noise: float | str | None
) -> tuple[dict[str, Any], list[str]]:
    """The keywords for the noise, the side columns and the classes, and sentences on them."""
    target, side = recipe.target, recipe.side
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
    elif noise == "learn":
        keywords["noise"] = noise
        sentences.append("Noise: learned along with the weights.")
    elif family.takes("noise"):
        if noise is None:
            y = y - X[side["offset"]].to_numpy() if recipe.offsets else y
            level = estimate_noise(X[list(recipe.names)].to_numpy(), y, family.residual_scale, counts)
        else:
            check_positive("noise", noise)
            level = float(noise) / target.scale
        keywords["noise"], origin = level, "an estimate of the residuals' scale" if noise is None else "as given"
        sentences.append(
            f"Noise: fixed at {level * target.scale:.4g} in the units of {quote(target.modelled)}, {origin}."
        )
    if target.log:
        sentences.append(f"Scores and predictions are in the units of {quote(target.name)}, not of its logarithm.")
    return keywords, sentences


def estimate_noise(
    X: np.ndarray, y: np.ndarray, residual_scale: Callable[[np.ndarray], float], counts: np.ndarray
) -> float:
    """The scale of the least-squares residuals, enlarged for the degrees of freedom that the fit used."""
    root, n = np.sqrt(counts), counts.sum()
    weights, _, rank, _ = np.linalg.lstsq(X * root[:, None], y * root)
    # Fractional weights are met to a hundredth of their mean.
    whole = counts if (counts % 1 == 0).all() else 100 * counts / counts.mean()
    residuals = (y - X @ weights)[in_proportion(whole, 10 * MOST_EXPANDED)]
    n = max(n, len(y))  # weights that add up to 1 do not make one row of many
    level = residual_scale(residuals) * np.sqrt(n / (n - rank)) if n > rank else 0.0
    if level < 1e-12:
        raise ValueError(
            f"The noise cannot be estimated, because {X.shape[1]} weights fit the {n:,.0f} rows exactly. "
            f"Give {option('noise')} a number, or check that no input is a copy of the target."
        )
    return float(level)


def default_prior(recipe: Encoding, prior_sd: float, intercept_sd: float) -> tuple[Ridge, str]:
    """The regularizer, and a sentence on it."""
    target = recipe.target
    sds = np.array([prior_sd if feature.parts else intercept_sd for feature in recipe.design.features], dtype=float)
    sentence = (
        f"Prior: N(0, {prior_sd:g}²) on each slope and N(0, {intercept_sd:g}²) on "
        f"{'each cut-point' if target.task == 'ordered' else 'the intercept'}, with numeric "
        f"inputs{' and the target' * (target.task == 'regression')} standardised."
    )
    return Ridge(np.tile(sds**-2, len(target.labels) - 1 if target.task == "multiclass" else 1)), sentence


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
    values, written = X[recipe.side["offset"]], " + ".join(recipe.offsets)
    meaning = f"{written} is added to a logarithm, as it stands"
    advice = "For an exposure x, write offset(log(x))."
    if values.max() > _LARGEST_LOGARITHM:
        raise ValueError(f"{meaning}, and reaches {values.max():.4g} at row {values.idxmax()}. {advice}")
    return [f"{meaning}. {advice}"] * bool(values.min() > 0 and "log" not in written.lower())


def about_classes(recipe: Encoding, tempering: str) -> list[str]:
    target = recipe.target
    if not target.levels:
        return []
    if target.task == "ordered":
        return [f"Order, from lowest to highest: {listing(target.labels, _MOST_LISTED)}."]
    if target.task == "binary":
        sentences = [f"Positive class: {quote(target.labels[1])}, against {quote(target.labels[0])}."]
    else:
        sentences = [f"Classes, numbered from 0: {listing(target.labels)}."]
    if tempering == "energy" and not recipe.raw:
        sentences.append(
            "Under \"energy\" tempering, β only rescales a linear classifier's weights, so it acts as the prior's "
            "strength: a larger β is a weaker prior."
        )
    return sentences
