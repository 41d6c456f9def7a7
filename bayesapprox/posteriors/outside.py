"""Draws that were made elsewhere, put into the order of a density's weights. Labels are matched by name."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.space import Space
from bayesapprox.numerics.arrays import Array, finite_array, first_few

#: The columns in which ArviZ, CmdStanPy and the R package posterior keep the number of the chain.
_CHAIN_COLUMNS = "chain", "chain__", ".chain"
#: This many autocorrelation times of an emcee run are dropped as burn-in, but never more than half of it.
_BURN_IN = 10
_LABEL = re.compile(r"(.+?)(?:\[(.+)\]|((?:\.\d+)+))")


def is_outside_fit(source: object) -> bool:
    """Whether it is of a kind that `read_draws` takes. A plain array is not."""
    marks = "data_vars", "columns", "get_chain", "get_samples"
    return isinstance(source, Mapping) or any(hasattr(type(source), mark) for mark in marks)


def read_draws(density: Density, source: Any, name: str = "draws") -> Array:
    """(chains, k, d) in the declared coordinates, whichever coordinates `density` is in.

    `source` is an InferenceData, a DataTree, a Dataset, a dict of arrays, a DataFrame, an emcee sampler or backend, or
    a NumPyro MCMC. `name` is what messages call it.
    """
    declared = density.declared
    if hasattr(type(source), "get_chain"):
        return _from_emcee(source, declared.space, name)
    if hasattr(type(source), "get_samples"):
        source = source.get_samples(group_by_chain=True)
    if hasattr(type(source), "columns"):
        source = _by_chain(source, name)
    elif "posterior" in source and hasattr(source["posterior"], "data_vars"):
        source = source["posterior"]
    elif hasattr(type(source), "groups"):
        raise ValueError(f"{name} has no posterior group, so it holds no draws of the weights.")
    _check_bambi(declared, source, name)
    return _from_variables(source.data_vars if hasattr(type(source), "data_vars") else source, declared.space, name)


def _from_emcee(sampler: Any, space: Space, name: str) -> Array:
    from emcee.autocorr import integrated_time

    if not sampler.iteration:
        raise ValueError(f"{name} is an emcee sampler that has not been run. Call run_mcmc first.")
    chain = finite_array(sampler.get_chain(), name)
    if chain.shape[2] != len(space):
        raise ValueError(f"{name} has {chain.shape[2]} parameters, but the posterior has {len(space)} weights.")
    labels = getattr(sampler, "parameter_names", None) if getattr(sampler, "params_are_named", False) else None
    with np.errstate(all="ignore"):
        time = np.nan_to_num(integrated_time(chain[len(chain) // 2 :], tol=0), nan=len(chain)).max()
    kept = chain[min(int(_BURN_IN * time), len(chain) // 2) :].swapaxes(0, 1)
    return _from_variables({key: kept[..., at] for key, at in labels.items()}, space, name) if labels else kept


def _by_chain(table: Any, name: str) -> dict[str, Array]:
    """A DataFrame's columns, each (chains, k)."""
    if "chain" in table.index.names:
        table = table.reset_index(drop="chain" in table.columns)
    chain = next((column for column in _CHAIN_COLUMNS if column in table.columns), None)
    parts = [table] if chain is None else [part for _, part in table.groupby(chain)]
    if len({len(part) for part in parts}) > 1:
        raise ValueError(f"The chains of {name} differ in length. Trim them, or drop the column {chain!r}.")
    return {str(column): np.array([part[column] for part in parts]) for column in table.columns}


def _check_bambi(density: Density, source: Any, name: str) -> None:
    library = getattr(getattr(density, "program", None), "library", None)
    if library == "PyMC" and getattr(source, "attrs", {}).get("modeling_interface") == "bambi":
        raise ValueError(
            f"{name} was made by Bambi, whose intercept differs from that of the PyMC model inside it. Pass the "
            "bambi.Model itself to from_pymc."
        )


def _from_variables(variables: Mapping[Any, Any], space: Space, name: str) -> Array:
    found = {str(key): value for key, value in variables.items()}
    shapes = space.shapes or dict.fromkeys(space.names, ())
    if not all(variable in found for variable in shapes):
        return _from_elements(found, space, name)
    parts = {variable: _variable(found[variable], variable, shape, space, name) for variable, shape in shapes.items()}
    return _joined(parts, name)


def _joined(parts: Mapping[str, Array], name: str) -> Array:
    """Arrays (chains, k, …) side by side."""
    first, *others = parts
    for other in others:
        if parts[other].shape[:2] != parts[first].shape[:2]:
            raise ValueError(
                f"In {name}, {first!r} has (chains, draws) = {parts[first].shape[:2]}, but {other!r} has "
                f"{parts[other].shape[:2]}. Each variable must be (draws, *shape) or (chains, draws, *shape)."
            )
    return np.concatenate([part.reshape(*part.shape[:2], -1) for part in parts.values()], axis=2)


def _variable(value: Any, variable: str, shape: tuple[int, ...], space: Space, name: str) -> Array:
    """One variable's draws as (chains, k, *shape)."""
    what = f"{variable!r} in {name}"
    if hasattr(value, "dims"):
        value = _aligned(value, space.dims.get(variable, ()), space.coords, what)
    draws = finite_array(np.asarray(value), what)
    if draws.ndim - len(shape) not in (1, 2) or draws.shape[draws.ndim - len(shape) :] != shape or not draws.size:
        tail = "".join(f", {size}" for size in shape)
        raise ValueError(
            f"{what} must have shape (draws{tail or ','}) or (chains, draws{tail}), but has {draws.shape}."
        )
    return draws if draws.ndim - len(shape) == 2 else draws[None]


def _aligned(array: Any, dims: Sequence[str], coords: Mapping[str, Sequence[Any]], what: str) -> Any:
    """A DataArray with the sampling axes first, and then the model's axes and their labels in the model's order."""
    sampling = [dim for dim in ("chain", "draw", "sample") if dim in array.dims]
    if not sampling:
        raise ValueError(f"{what} has the dimensions {array.dims}. It needs one named 'draw'.")
    own = [dim for dim in array.dims if dim not in sampling]
    # Axes that the model knows by name go to their places. The others keep their order.
    others = iter(dim for dim in own if dim not in dims)
    own = [dim if dim in own else next(others) for dim in dims] if len(dims) == len(own) else own
    array = array.transpose(*sampling, *own)
    for dim, known in zip(own, dims, strict=False):
        if known not in coords or dim not in array.indexes:
            continue
        given, wanted = _texts(array.indexes[dim]), _texts(coords[known])
        if given == wanted:
            continue
        if sorted(given) == sorted(wanted) and len(set(given)) == len(given):
            array = array.isel({dim: [given.index(label) for label in wanted]})
        elif given not in (_texts(range(len(given))), _texts(range(1, len(given) + 1))):  # mere positions
            raise ValueError(f"{what} is labelled {_some(given)} along {dim!r}, but the model has {_some(wanted)}.")
    return array


def _from_elements(found: Mapping[str, Any], space: Space, name: str) -> Array:
    """Where there is a column for each weight, or the density has flat names such as theta[0] for an array's."""
    elements: dict[Any, Any] = {}
    arrays = {variable for variable, label in map(_parts, space.names) if label}
    for key, value in found.items():
        if key in arrays:
            elements |= _unpacked(key, value, space, name)
        else:
            elements[_parts(key)] = value
    wanted = {weight: _parts(weight) for weight in space.names}
    positions = _positions(space)
    for variable in {variable for variable, _ in wanted.values()}:
        own = [weight for weight in space.names if wanted[weight][0] == variable]
        if not all(wanted[weight] in elements for weight in own) and positions:
            for first in (0, 1):  # Stan and R count from 1
                numbered = {weight: (variable, tuple(str(i + first) for i in positions[weight])) for weight in own}
                if all(key in elements for key in numbered.values()):
                    wanted |= numbered
    if missing := [weight for weight, key in wanted.items() if key not in elements]:
        lacking = list(dict.fromkeys(w if _parts(w)[0] in {v for v, _ in elements} else _parts(w)[0] for w in missing))
        advice = " For Bambi, fit with omit_offsets=False." * any(label.endswith("_offset") for label in lacking)
        raise ValueError(
            f"{name} lacks {_some(lacking)}; it has {_some(list(found))}. It needs every latent variable, under the "
            f"posterior's own names and on its declared scale.{advice}"
        )
    return _joined({weight: _variable(elements[key], weight, (), space, name) for weight, key in wanted.items()}, name)


def _unpacked(variable: str, value: Any, space: Space, name: str) -> dict[Any, Array]:
    """The draws of an array, under the labels of the weights that it holds."""
    labels = [key for key in map(_parts, space.names) if key[0] == variable]
    axes = [list(dict.fromkeys(axis)) for axis in zip(*(label for _, label in labels), strict=False)]
    if space.shapes and variable in space.shapes:
        draws = _variable(value, variable, space.shapes[variable], space, name)
        return dict(zip(labels, np.moveaxis(draws.reshape(*draws.shape[:2], -1), 2, 0), strict=True))
    axes = [sorted(axis, key=int) if all(label.isdigit() for label in axis) else axis for axis in axes]
    dims = [f"{variable}_dim_{axis}" for axis in range(len(axes))]
    labelled = Space(
        space.names, space.init, space.bounds, dims={variable: dims}, coords=dict(zip(dims, axes, strict=True))
    )
    draws = _variable(value, variable, tuple(map(len, axes)), labelled, name)
    by_label = np.moveaxis(draws, (0, 1), (-2, -1))
    return {key: by_label[tuple(axis.index(label) for axis, label in zip(axes, key[1], strict=True))] for key in labels}


def _positions(space: Space) -> dict[str, tuple[int, ...]]:
    """Each weight's place in its variable."""
    places = [place for shape in (space.shapes or {}).values() for place in np.ndindex(shape)]
    return dict(zip(space.names, places, strict=False))


def _parts(label: str) -> tuple[str, tuple[str, ...]]:
    """`theta[a, 1]` as ("theta", ("a", "1")). Stan's files write `theta.1.2`."""
    if not (match := _LABEL.fullmatch(label)):
        return label, ()
    return match[1], tuple(part.strip() for part in (match[2].split(",") if match[2] else match[3][1:].split(".")))


def _texts(labels: Any) -> list[str]:
    return [str(label) for label in labels]


def _some(labels: Sequence[str]) -> str:
    return first_few(map(repr, labels), 6) or "nothing"
