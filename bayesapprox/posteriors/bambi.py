"""What a Bambi model adds to the PyMC model inside it."""

from collections.abc import Mapping
from typing import Any

from bayesapprox.numerics.arrays import Array

#: For each intercept: the names of the slopes that go with it, and the means of their columns.
Centres = Mapping[str, tuple[list[str], Array]]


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
        if component.intercept_term and component.common_terms and model.center_predictors:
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
