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

#: The name of a component, and of one of its terms unless the component itself is meant.
Place = tuple[str, str | None]


class Recipe:
    """What it takes to make a Bambi model again. Unlike the model, it can be pickled."""

    def __init__(self, model: Any) -> None:
        self._table = model.data
        names = model.components[model.family.likelihood.parent].design.env.namespace
        words = re.findall(r"\w+", " ".join([model.formula.main, *model.formula.additionals]))
        kept = "formula", "family", "potentials", "dropna", "auto_scale", "noncentered", "center_predictors"
        self._options = {name: getattr(model, name) for name in kept}
        self._options["extra_namespace"] = {word: names[word] for word in words if word in names}
        self._components = list(model.distributional_components)
        self._aliases = {
            (place, kind): getattr(part, kind)
            for place, part in _parts(model)
            for kind in ("alias", "hyperprior_alias")
            if getattr(part, kind, None)
        }
        self._priors: dict[Place, Any] = {}
        self._find_priors(_priors(model))

    def _find_priors(self, own: Mapping[Place, Any]) -> None:
        """Those that the user chose. A built model no longer marks them, so they are those that are not its defaults.

        The default for an intercept depends on the slopes' priors, and that for a group's effects on both.
        """
        while True:
            defaults = _priors(self._model(self._table))
            differing = [
                place for place in own.keys() - self._priors.keys() if repr(own[place]) != repr(defaults[place])
            ]
            if not differing:
                return
            first = min(map(_rank, differing))
            self._priors |= {place: own[place] for place in differing if _rank(place) == first}

    def on(self, named: Mapping[str, Any]) -> Any:
        """The model on a whole table under the name `data`, or with some columns replaced."""
        return self._model(_new_table(self._table, named))

    def _model(self, table: pd.DataFrame) -> Any:
        priors: dict[str, Any] = {name: {} for name in self._components}
        for (name, term), prior in self._priors.items():
            priors[name] = prior if term is None else priors[name] | {term: prior}
        options = self._options | {"family": copy.deepcopy(self._options["family"])}
        try:
            model = bambi.Model(data=table, priors=priors, **options)
        except KeyError as error:
            raise ValueError(f"The new data lack the column {error}, which the formula needs.") from None
        parts = dict(_parts(model))
        for (place, kind), alias in self._aliases.items():
            setattr(parts[place], kind, alias)
        return model


def _parts(model: Any) -> Iterator[tuple[Place, Any]]:
    """The response, the components and their terms."""
    yield ("", None), model.response_component.term
    for name, component in model.components.items():
        yield (name, None), component
        for term_name, term in getattr(component, "terms", {}).items():
            yield (name, term_name), term


def _priors(model: Any) -> dict[Place, Any]:
    return {place: part.prior for place, part in _parts(model) if getattr(part, "prior", None) is not None}


def _rank(place: Place) -> int:
    """The order in which Bambi scales its defaults."""
    term = place[1] or ""
    return 2 if "|" in term else int(term == "Intercept")


def _new_table(old: pd.DataFrame, named: Mapping[str, Any]) -> pd.DataFrame:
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
