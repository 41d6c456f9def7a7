"""What a Bambi model adds to the PyMC model inside it: centred predictors, and a formula for new rows."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from bayesapprox.numerics.arrays import Array

#: For each intercept: the names of the slopes that go with it, and the means of their columns.
Centres = Mapping[str, tuple[list[str], Array]]
#: A binomial response, with the column of trials.
_TRIALS = re.compile(r"\s*(?:p|prop|proportion)\([^,]+,\s*(?:([A-Za-z_]\w*)|\d+)\s*\)\s*")


def is_model(model: object) -> bool:
    return any(kind.__module__ == "bambi.models" and kind.__name__ == "Model" for kind in type(model).__mro__)


def opened(model: Any) -> tuple[Any, Centres, list[str]]:
    """The PyMC model, how its predictors were centred, and the deterministics that Bambi leaves out of its results."""
    if not model.built:
        model.build()
    centres, hidden = {}, []
    for name, built in model.backend.distributional_components.items():
        component = built.component
        hidden.append(component.alias or name)
        if built.design_matrix_without_intercept is not None:
            slopes = [term.alias or term.name for term in component.common_terms.values()]
            intercept = component.intercept_term.alias or component.intercept_term.name
            centres[intercept] = slopes, built.design_matrix_without_intercept.mean(0)
    return model.backend.model, centres, hidden


def centred(variables: dict[str, Any], centres: Centres, sign: int) -> dict[str, Any]:
    """With each intercept at the predictors' means (+1), as in the PyMC model, or at 0 (−1), as Bambi reports it."""
    import pytensor.tensor as pt

    moved = dict(variables)
    for name, (slopes, means) in centres.items():
        intercept = variables[name]
        columns = pt.concatenate([variables[slope].reshape((-1, intercept.size)) for slope in slopes])
        moved[name] = intercept + sign * (means[:, None] * columns).sum(0).reshape(intercept.shape)
    return moved


def design(model: Any, table: Any = None) -> dict[str, Array]:
    """Each term's columns and each grouping's row numbers, for the rows of a `table` or else for the training rows."""
    response, found = model.formula.main.partition("~")[0], {}
    if trials := _TRIALS.fullmatch(response):
        if trials[1]:
            rows = model.data if table is None else table
            found[trials[1]] = np.asarray(rows[trials[1]], int)
    elif "," in response:  # censored, weighted and the like: the response has inputs of its own
        return {}

    def columns(part: Any) -> Array:
        values = np.asarray(part.data if table is None else part.eval_new_data(table), float)
        return values.ravel() if values.shape[1:] == (1,) else values

    for built in model.backend.distributional_components.values():
        component = built.component
        for term in [*component.common_terms.values(), *component.offset_terms.values()]:
            found[term.term.name] = columns(term.term)
        for term in component.group_specific_terms.values():
            slope, grouping = term.term.expr, term.term.factor
            members = columns(grouping)
            if len(unknown := np.flatnonzero(~members.any(1))):
                raise ValueError(f"row {unknown[0]} is in a group of {grouping.name!r} that has no weight")
            found[f"|{grouping.name}"] = members.argmax(1)
            if slope.name != "Intercept":
                values = columns(slope)  # usually those of a common term, but a category may be coded otherwise
                shared = found.get(slope.name, values).shape == values.shape
                found[slope.name if shared else f"{slope.name}|"] = values
    return found


def arrays_in_graph(model: Any, inputs: Mapping[str, Any], stack: Any) -> Iterator[Any]:
    """What Bambi makes of a `design` and writes into its graph. `stack` joins arrays, or tensors, along an axis."""
    yield from inputs.values()
    for built in model.backend.distributional_components.values():
        if inputs and (terms := [inputs[term.term.name] for term in built.component.common_terms.values()]):
            raw = built.design_matrix_without_intercept
            matrix = stack([term if term.ndim == 2 else term[:, None] for term in terms], 1)
            yield matrix if raw is None else matrix - raw.mean(0)
