"""A Bambi model made again on other data.

Bambi scales its default priors to the data, and finds its levels, centres and knots there. All of that is done afresh.
"""

import copy
import re
from collections.abc import Iterator, Mapping
from typing import Any

import bambi
import pandas as pd

from bayesapprox.core.density import check_data_names

#: A prior's place: the name of its component, and that of its term unless the component is a constant.
Place = tuple[str, str | None]


def new_table(old: pd.DataFrame, named: Mapping[str, Any]) -> pd.DataFrame:
    """From a whole table under the name `data`, or from some columns by name."""
    if isinstance(named.get("data"), pd.DataFrame):
        check_data_names(named, ["data"], "what can go with a whole table")
        table = named["data"].copy()
    else:
        check_data_names(named, [*old.columns], "the columns of the model's table")
        table = pd.DataFrame({name: pd.Series(values).reset_index(drop=True) for name, values in named.items()})
        if len(table) == len(old) or not named:
            table = old.reset_index(drop=True).assign(**table)
    for name in old.select_dtypes("category").columns.intersection(table.columns):
        if not isinstance(table[name].dtype, pd.CategoricalDtype):  # The order of the levels may be the user's own.
            present = pd.Categorical(table[name]).categories
            known = old[name].cat.categories
            ordered = old[name].cat.ordered
            is_sorted = known.is_monotonic_increasing
            levels = present if is_sorted else [*known[known.isin(present)], *present.difference(known)]
            table[name] = pd.Categorical(table[name], levels, ordered=ordered)
    return table


def chosen_priors(model: Any) -> dict[Place, Any]:
    """Those that the user chose. A built model no longer marks them, so they are the ones that are not its defaults.

    The default for an intercept depends on the slopes' priors, and that for a group's effects on both.
    """
    own = dict(_priors(model))
    chosen: dict[Place, Any] = {}
    while True:
        defaults = dict(_priors(remade(model, model.data, chosen)))
        differing = [place for place in own if place not in chosen and repr(own[place]) != repr(defaults[place])]
        if not differing:
            return chosen
        first = min(map(_rank, differing))
        chosen |= {place: own[place] for place in differing if _rank(place) == first}


def _rank(place: Place) -> int:
    return 2 if "|" in (place[1] or "") else int(place[1] == "Intercept")


def _priors(model: Any) -> Iterator[tuple[Place, Any]]:
    for name, component in model.constant_components.items():
        yield (name, None), component.prior
    for name, component in model.distributional_components.items():
        for term_name, term in component.terms.items():
            if term_name not in component.offset_terms:
                yield (name, term_name), term.prior


def remade(model: Any, table: pd.DataFrame, chosen: Mapping[Place, Any]) -> Any:
    priors: dict[str, Any] = {name: {} for name in model.distributional_components}
    for (name, term), prior in chosen.items():
        priors[name] = prior if term is None else priors[name] | {term: prior}
    names = model.components[model.family.likelihood.parent].design.env.namespace
    words = re.findall(r"\w+", " ".join([model.formula.main, *model.formula.additionals]))
    try:
        other = bambi.Model(
            model.formula,
            table,
            copy.deepcopy(model.family),
            priors,
            potentials=model.potentials,
            dropna=model.dropna,
            auto_scale=model.auto_scale,
            noncentered=model.noncentered,
            center_predictors=model.center_predictors,
            extra_namespace={word: names[word] for word in words if word in names},
        )
    except KeyError as error:
        raise ValueError(f"The new data lack the column {error}, which the formula needs.") from None
    _copy_aliases(model, other)
    return other


def _copy_aliases(model: Any, other: Any) -> None:
    if alias := model.response_component.term.alias:
        other.response_component.term.alias = alias
    for name, component in model.components.items():
        other.components[name].alias = component.alias
    for name, component in model.distributional_components.items():
        for term_name, term in component.terms.items():
            twin = other.components[name].terms[term_name]
            if term.alias:
                twin.alias = term.alias
            if getattr(term, "hyperprior_alias", None):
                twin.hyperprior_alias = term.hyperprior_alias
