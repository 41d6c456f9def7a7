"""What the bridge reads of a PyMC model, as it was when the model was given."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors

from bayesapprox.core.density import check_data_names
from bayesapprox.numerics.arrays import Array


class Contents:
    """Under the names that `pymc.Model` uses. Variables that the user adds to the model later are not here."""

    def __init__(self, model: Any) -> None:
        self.free_RVs = list(model.free_RVs)
        self.observed_RVs = list(model.observed_RVs)
        self.basic_RVs = list(model.basic_RVs)
        self.potentials = list(model.potentials)
        self.deterministics = list(model.deterministics)
        self.named_vars = dict(model.named_vars)
        self.named_vars_to_dims = dict(model.named_vars_to_dims)
        self.rvs_to_values = dict(model.rvs_to_values)
        self.rvs_to_transforms = dict(model.rvs_to_transforms)
        self.rvs_to_initial_values = dict(model.rvs_to_initial_values)
        self.coords = dict(model.coords)
        self.dim_lengths = dict(model.dim_lengths)
        self.data_vars = [v for v in model.data_vars if isinstance(v, SharedVariable)]
        shared = [v for v in ancestors([*self.named_vars.values(), *self.dim_lengths.values()]) if _holds_array(v)]
        #: Copies, so that a later `pm.set_data` changes nothing here.
        self.values = {v: np.asarray(v.get_value()) for v in shared}
        lengths = [length for v in self.data_vars for length in self._lengths(v).values()]
        #: Those of the `values` that other data may change.
        self.inputs = list(dict.fromkeys([*self.data_vars, *lengths]))

    def __getitem__(self, name: str) -> Any:
        return self.named_vars[name]

    def _lengths(self, variable: Any) -> dict[int, Any]:
        """For each named axis of a `Data`, the shared variable that holds its length."""
        lengths = map(self.dim_lengths.get, self.named_vars_to_dims.get(variable.name, ()))
        return {axis: length for axis, length in enumerate(lengths) if isinstance(length, SharedVariable)}

    def replaced(self, data: Mapping[Any, Array], named: Mapping[str, Any]) -> dict[Any, Array]:
        """Values of the `inputs`, with some changed by name. As with `pm.set_data`, a named axis follows its data."""
        variables = {v.name: v for v in self.data_vars}
        check_data_names(named, variables, "the model's pm.Data")
        found = dict(data)
        for name, given in named.items():
            variable = variables[name]
            found[variable] = _like(name, given, data[variable])
            for axis, length in self._lengths(variable).items():
                found[length] = np.array(found[variable].shape[axis], length.dtype)
        for variable in self.data_vars:
            for axis, length in self._lengths(variable).items():
                if found[length] != data[length] and found[variable].shape[axis] != found[length]:
                    dim = self.named_vars_to_dims[variable.name][axis]
                    raise ValueError(
                        f"The new data make {dim!r} {found[length]} long, but {variable.name!r} has "
                        f"{found[variable].shape[axis]} entries along it. Give with_data that too."
                    )
        return found


def _holds_array(variable: Any) -> bool:
    is_array = isinstance(variable.type, pt.TensorType) or hasattr(variable.type, "dims")
    return isinstance(variable, SharedVariable) and is_array


def _like(name: str, given: Any, old: Array) -> Array:
    """A copy of the new values, of the type that the model was built with."""
    try:
        values: Array = np.ma.filled(np.ma.array(given, float), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The data {name!r} must be a rectangular array of numbers, none missing ({error}).") from None
    if np.isnan(values).any():
        raise ValueError(f"The data {name!r} have missing values, which a pm.Data cannot hold. Leave those rows out.")
    if values.ndim != old.ndim:
        raise ValueError(f"The data {name!r} have shape {values.shape}, but the model was built with {old.shape}.")
    with np.errstate(all="ignore"):
        converted = np.array(values, old.dtype, order="C")
    if old.dtype.kind != "f" and not np.array_equal(converted, values):
        raise ValueError(
            f"The data {name!r} must hold whole numbers, since the model was built with {old.dtype} there. Build it "
            "with floats if they need not be."
        )
    return converted
