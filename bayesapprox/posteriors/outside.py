"""Draws that were made elsewhere, as a density's weights. Names mean the user's variables, in the user's units."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.space import Space
from bayesapprox.models.groups import Grouped
from bayesapprox.numerics.arrays import Array, finite_array
from bayesapprox.posteriors.bridge import Bridged
from bayesapprox.posteriors.elements import Lacking, laid_out

#: The columns in which ArviZ, CmdStanPy and the R package posterior keep the number of the chain.
_CHAIN_COLUMNS = "chain", "chain__", ".chain"
#: This many autocorrelation times of an emcee run are dropped as burn-in, but never more than half of it.
_BURN_IN = 10
#: The largest relative error of a number with six significant digits.
_ROUNDING = 5e-6


@runtime_checkable
class InOtherUnits(Protocol):
    """A density whose variables are not in the units of its weights."""

    def to_weights(self, V: Array) -> Array:
        """The inverse of `variables`, whose values lie end to end in V (k, d)."""


def is_outside_fit(source: object) -> bool:
    """Whether it is of a kind that `read_draws` takes. A plain array is not."""
    if hasattr(type(source), "columns"):  # a DataFrame without names is a plain array
        return any(isinstance(column, str) for column in getattr(source, "columns", ()))
    marks = "data_vars", "get_chain", "get_samples"
    return isinstance(source, Mapping) or any(hasattr(type(source), mark) for mark in marks)


def read_draws(density: Density, source: Any, name: str = "draws") -> Array:
    """(chains, k, d) in the declared coordinates, whichever coordinates `density` is in.

    `source` is an InferenceData, a DataTree, a Dataset, a dict of arrays, a DataFrame, an emcee sampler or backend, or
    a NumPyro MCMC. `name` is what messages call it.
    """
    draws = _read(density.declared, source, name)
    # Rounding to a file's six digits can carry a draw just past a bound, such as 2/3.
    bounds = density.declared.bounds
    within = np.clip(draws, bounds.low, bounds.high)
    return np.where(np.abs(draws - within) <= _ROUNDING * np.abs(within), within, draws)


def _read(declared: Density, source: Any, name: str) -> Array:
    if hasattr(type(source), "get_chain"):
        return _from_emcee(source, declared, name)
    if hasattr(type(source), "get_samples"):
        return _from_variables(source.get_samples(group_by_chain=True), declared, name)
    if hasattr(type(source), "columns"):
        return _from_variables(_by_chain(source, name), declared, name)
    if (dataset := _dataset(source)) is not None:
        return _from_dataset(dataset, declared, name)
    if hasattr(type(source), "groups"):
        raise ValueError(f"{name} has no posterior group, so it holds no draws of the weights.")
    return _from_variables(source, declared, name)


def exported_warnings(density: Density, source: Any) -> list[str]:
    """The warnings that one of our own exports carries, and one more if it was made at another temperature."""
    attrs = getattr(_dataset(source), "attrs", {})
    if attrs.get("inference_library") != "bayesapprox":
        return []
    found = attrs.get("warnings", "").splitlines()
    beta, tempering = attrs.get("beta", density.beta), attrs.get("tempering", density.tempering)
    if beta != density.beta or (tempering != density.tempering and beta != 1):
        found.append(f"These draws were made for β = {beta:g} under {tempering!r}, and this posterior has another.")
    return found


def _dataset(source: Any) -> Any:
    """ArviZ's posterior group, or None."""
    if isinstance(source, Mapping) and "posterior" in source and hasattr(type(source["posterior"]), "data_vars"):
        return source["posterior"]
    return source if hasattr(type(source), "data_vars") and source.data_vars else None


def _from_dataset(dataset: Any, density: Density, name: str) -> Array:
    library = dataset.attrs.get("modeling_interface") or dataset.attrs.get("inference_library")
    if library == "bayesapprox":
        return _from_export(dataset, density, name)
    program = getattr(density, "program", None)
    if library == "bambi" and program and program.library == "PyMC":
        raise ValueError(
            f"{name} was made by Bambi, whose intercept differs from that of the PyMC model inside it. Pass the "
            "bambi.Model itself to from_pymc."
        )
    draws = _from_variables(dataset.data_vars, density, name)
    if library != "bambi" and "__obs__" in dataset.dims:  # Bambi's name for its rows, but not Bambi's own results
        return as_reported(density, draws)
    if library == "pymc" and not np.array_equal(as_reported(density, draws), draws):
        raise ValueError(
            f"{name} was made by PyMC, so its intercept may be that of Bambi's centred predictors. Pass the fit itself "
            "or all of its variables; or, if the intercept is the one that Bambi reports, a dict of arrays."
        )
    return draws


def as_reported(density: Density, draws: Array) -> Array:
    """Draws (…, d) of the model that a library builds inside, as those of the model that its user sees."""
    if not isinstance(density, Bridged):
        return draws
    return density.program.to_reported(draws.reshape(-1, draws.shape[-1])).reshape(draws.shape)


def _from_export(dataset: Any, density: Density, name: str) -> Array:
    """Ours holds the variables, some under a name that netCDF allows, or else the weights themselves as `w`."""
    variables = dict(dataset.data_vars)
    labelled = "w" in variables and "weight" in variables["w"].indexes
    weights = variables.pop("w") if labelled and set(dataset.indexes["weight"]) == set(density.names) else None
    try:
        named = {values.attrs.get("long_name", key): values for key, values in variables.items()}
        return _from_variables(named, density, name)
    except Lacking:
        if weights is None:
            raise
    whole = replace(density.space, shapes={"w": (len(density.names),)}, dims={"w": ["weight"]})
    return laid_out({"w": weights}, replace(whole, coords={"weight": density.names}), name)


def _from_emcee(sampler: Any, density: Density, name: str) -> Array:
    from emcee.autocorr import integrated_time

    if not sampler.iteration:
        raise ValueError(f"{name} is an emcee sampler that has not been run. Call run_mcmc first.")
    chain, d = finite_array(sampler.get_chain(), name), len(density.space)
    if chain.shape[2] != d:
        raise ValueError(f"{name} has {chain.shape[2]} parameters, but the posterior has {d} weights.")
    labels = getattr(sampler, "parameter_names", None) if getattr(sampler, "params_are_named", False) else None
    with np.errstate(all="ignore"):
        time = np.nan_to_num(integrated_time(chain[len(chain) // 2 :], tol=0), nan=len(chain)).max()
    kept = chain[min(int(_BURN_IN * time), len(chain) // 2) :].swapaxes(0, 1)
    return _from_variables({key: kept[..., at] for key, at in labels.items()}, density, name) if labels else kept


def _by_chain(table: Any, name: str) -> dict[str, Array]:
    """A DataFrame's columns, each (chains, k)."""
    if "chain" in table.index.names:
        table = table.reset_index(drop="chain" in table.columns)
    # A weight may itself be called chain, and it does not hold whole numbers.
    chain = next((key for key in _CHAIN_COLUMNS if key in table.columns and not _is_fractional(table[key])), None)
    parts = [table] if chain is None else [part for _, part in table.groupby(chain)]
    if len({len(part) for part in parts}) > 1:
        raise ValueError(f"The chains of {name} differ in length. Trim them, or drop the column {chain!r}.")
    return {str(column): np.array([part[column] for part in parts]) for column in table.columns}


def _is_fractional(column: Any) -> bool:
    return column.dtype.kind == "f" and bool((column % 1).any())


def _from_variables(variables: Mapping[Any, Any], density: Density, name: str) -> Array:
    if program := getattr(density, "program", None):
        variables = program.from_library(variables)
    found = {str(key): value for key, value in variables.items()}
    groups = getattr(getattr(density, "model", None), "architecture", None)
    if isinstance(density, InOtherUnits):
        to_weights = density.to_weights
    elif isinstance(groups, Grouped) and not found.keys() >= set(density.names):
        to_weights = groups.group_weights
    else:
        return laid_out(found, _layout(density, found), name)
    draws = laid_out(found, _layout(density, {}), name)
    V = draws.reshape(-1, draws.shape[2])
    with np.errstate(all="ignore"):
        W = to_weights(V)
    _check_possible(density, V, W, name)
    return W.reshape(draws.shape)


def _layout(density: Density, found: Mapping[str, Any]) -> Space:
    """The space, with the shapes of the variables that make up its weights, unless `found` names each weight."""
    space = density.space
    if space.shapes or found.keys() >= set(space.names):
        return space
    shapes = {name: values.shape[1:] for name, values in density.variables(space.init[None]).items()}
    return replace(space, shapes=shapes) if any(shapes.values()) else space


def _check_possible(density: Density, V: Array, W: Array, name: str) -> None:
    """A change of units could turn a value that is not allowed, such as a negative sd, into one that is."""
    start = 0
    for variable, values in density.variables(W).items():
        again = values.reshape(len(W), -1)
        given = V[:, start : start + again.shape[1]]
        start += again.shape[1]
        for draw, j in np.argwhere(~(np.abs(again - given) <= 1e-4 * np.abs(given).max() + 1e-9))[:1]:
            raise ValueError(f"{variable!r} in {name} holds {given[draw, j]:g} at draw {draw}, which it cannot be.")
