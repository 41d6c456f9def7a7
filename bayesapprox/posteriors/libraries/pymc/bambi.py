"""What a Bambi model adds to the PyMC model inside it: centred predictors, and a formula for new rows."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from bayesapprox.numerics.arrays import Array

#: For each intercept: the names of the slopes that go with it, and the means of their columns.
Centres = Mapping[str, tuple[list[str], Array]]
#: How an array meets the weights in the graph: by which kind of operation, and with which variable.
Use = tuple[str, str]
_OFFSET_USE, _TRIALS_USE = ("sum", ""), ("parameter", "")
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


def arrays_in_graph(model: Any, inputs: Mapping[str, Any], stack: Any) -> Iterator[tuple[Any, set[Use]]]:
    """What Bambi makes of a `design` and writes into its graph, with its uses. `stack` joins arrays, or tensors."""
    uses: dict[str, set[Use]] = {name: set() for name in inputs}
    if not inputs:
        return
    if (trials := _TRIALS.fullmatch(model.formula.main.partition("~")[0])) and trials[1]:
        uses[trials[1]].add(_TRIALS_USE)
    for built in model.backend.distributional_components.values():
        component = built.component
        for term in component.offset_terms.values():
            uses[term.term.name].add(_OFFSET_USE)
        for term in component.group_specific_terms.values():
            label, slope = term.alias or term.name, term.term.expr.name
            uses[f"|{term.term.factor.name}"].add(("index", label))
            if slope != "Intercept":
                uses[f"{slope}|" if f"{slope}|" in uses else slope].add(("product", label))
        if terms := list(component.common_terms.values()):
            columns = [inputs[term.term.name] for term in terms]
            matrix = stack([column if column.ndim == 2 else column[:, None] for column in columns], 1)
            raw = built.design_matrix_without_intercept
            yield matrix if raw is None else matrix - raw.mean(0), {("product", t.alias or t.name) for t in terms}
    yield from ((inputs[name], uses[name]) for name in inputs)


def uses(model: Any, rv: Any) -> dict[Any, Use]:
    """How each constant in the graph of a PyMC model's variable first meets the weights."""
    import pytensor.tensor as pt
    from pytensor.graph.traversal import toposort

    from bayesapprox.posteriors.libraries.pymc.graphs import is_index

    named = {*model.free_RVs, *model.deterministics}
    weights: dict[Any, str] = {}  # for a variable that depends on them, the name of the nearest
    constants: dict[Any, set[Any]] = {}  # for one that does not, what it is made of
    found: dict[Any, Use] = {}
    for node in toposort([rv]):
        met = [(v, c) for v in node.inputs for c in ([v] if isinstance(v, pt.TensorConstant) else constants.get(v, []))]
        partner = next((v.name if v in named else weights[v] for v in node.inputs if v in named or v in weights), None)
        if partner is None:
            constants |= {out: {constant for _, constant in met} for out in node.outputs}
            continue
        weights |= dict.fromkeys(node.outputs, partner)
        for variable, constant in met:
            if is_index(variable, node):
                use = "index", partner
            elif node.op == pt.mul or "dot" in str(node.op).lower():
                use = "product", partner
            else:
                use = _OFFSET_USE if node.op == pt.add else _TRIALS_USE
            found.setdefault(constant, use)
    return found
