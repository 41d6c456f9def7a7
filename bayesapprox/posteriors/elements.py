"""Named arrays and columns, matched to a space's variables. A label is matched by its text, and a position never is."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayesapprox.core.space import Space
from bayesapprox.numerics.arrays import Array, finite_array, first_few

#: Columns that show a table to be Stan's or R's, whose brackets hold positions.
_STANS_COLUMNS = {"lp__", "chain__", "draw__", "log_p__", ".chain", ".draw"}
#: What ArviZ and xarray call an axis that nobody has named.
_UNNAMED = re.compile(r"(.*_)?dim_\d+")
_ELEMENT = re.compile(r"(.+?)(?:\[(.+)\]|((?:\.\d+)+))")


class Lacking(ValueError):
    """Some of the variables are not there."""


def laid_out(found: Mapping[str, Any], space: Space, name: str) -> Array:
    """The variables of `space` end to end, (chains, k, d). Each is in `found` whole, or element by element."""
    elements: dict[str, dict[tuple[str, ...], str]] = {}
    for key in found:
        variable, labels = _parts(key)
        elements.setdefault(variable, {})[labels] = key
    if not space.shapes:
        return _flat(found, elements, space, name)
    parts, lacking = {}, []
    for variable, shape in space.shapes.items():
        if variable in found:
            parts[variable] = _array(found[variable], variable, shape, space, name)
        elif variable not in elements or not shape:
            lacking.append(variable)
        else:
            counted = not _STANS_COLUMNS.isdisjoint(found)
            keys = _keys(variable, shape, elements[variable], counted, space, name)
            lacking += [key for key in keys if key not in found]
            parts |= {key: _array(found[key], key, (), space, name) for key in keys if key in found}
    _refuse_lacking(lacking, found, name)
    return _joined(parts, name)


def _keys(
    variable: str, shape: tuple[int, ...], given: Mapping[tuple[str, ...], str], counted: bool, space: Space, name: str
) -> list[str]:
    """The column of each of a variable's elements. If `counted`, the columns are known to hold positions."""
    places = list(np.ndindex(shape))
    dims = space.dims.get(variable) or [""] * len(shape)
    axes = [_texts(space.coords.get(dim, range(size))) for dim, size in zip(dims, shape, strict=True)]
    labelled = [_split(",".join(axis[i] for axis, i in zip(axes, place, strict=True))) for place in places]
    numbered = [[tuple(str(i + first) for i in place) for place in places] for first in (1, 0)]
    counted = counted or not any(key.endswith("]") for key in given.values())  # Stan's files write a.1
    by_position = next((each for each in numbered if set(each) == set(given)), None)
    by_label = labelled if len(set(labelled)) == len(places) and set(labelled) == set(given) else None
    # Columns in the order of the labels were written from them. In any other order, a[1] could mean either.
    if by_position and by_label and by_position != by_label and not counted and list(given) != by_label:
        example = given[next(a for a, b in zip(by_position, by_label, strict=True) if a != b)]
        raise ValueError(
            f"In {name}, {example!r} may hold a position or a label, since the model's labels are numbers in another "
            f"order. Write positions as {variable}.1, or put the columns in the order of the model's labels."
        )
    chosen = by_position if counted and by_position else by_label or by_position
    if chosen:
        return [given[labels] for labels in chosen]
    nearest = max(labelled, *numbered, key=lambda each: len(given.keys() & each))
    if given.keys() >= set(nearest):
        raise ValueError(f"{name} has {len(given)} columns for {variable!r}, but the model's has the shape {shape}.")
    return [given.get(labels, f"{variable}[{', '.join(labels)}]") for labels in nearest]


def _flat(
    found: Mapping[str, Any], elements: Mapping[str, Mapping[tuple[str, ...], str]], space: Space, name: str
) -> Array:
    """Where each weight is a variable of its own. Those with names such as theta[0] may still come as one array."""
    parts, lacking, unpacked = {}, [], dict[str, dict[tuple[str, ...], Array]]()
    for weight in space.names:
        variable, labels = _parts(weight)
        key = weight if weight in found else elements.get(variable, {}).get(labels)
        if key is not None:
            parts[weight] = _array(found[key], weight, (), space, name)
        elif variable in found:
            if variable not in unpacked:
                unpacked[variable] = _unpacked(variable, found[variable], space, name)
            parts[weight] = unpacked[variable][labels]
        else:
            lacking.append(weight if variable in elements else variable)
    _refuse_lacking(lacking, found, name)
    return _joined(parts, name)


def _unpacked(variable: str, value: Any, space: Space, name: str) -> dict[tuple[str, ...], Array]:
    """The draws of an array, under the labels of the weights that it holds."""
    labels = [label for own, label in map(_parts, space.names) if own == variable]
    axes = [list(dict.fromkeys(axis)) for axis in zip(*labels, strict=False)]
    axes = [sorted(axis, key=int) if all(label.isdigit() for label in axis) else axis for axis in axes]
    dims = [f"{variable}_dim_{axis}" for axis in range(len(axes))]
    coords = dict(zip(dims, axes, strict=True))
    labelled = Space(space.names, space.init, space.bounds, dims={variable: dims}, coords=coords)
    draws: Any = _array(value, variable, tuple(map(len, axes)), labelled, name)
    return {label: draws[:, :, *map(list.index, axes, label)] for label in labels}


def _refuse_lacking(lacking: Sequence[str], found: Mapping[str, Any], name: str) -> None:
    if lacking:
        advice = " For Bambi, fit with omit_offsets=False." * any(label.endswith("_offset") for label in lacking)
        raise Lacking(
            f"{name} lacks {_some(list(dict.fromkeys(lacking)))}; it has {_some(list(found))}. It needs every latent "
            f"variable, under the posterior's own names and on its declared scale.{advice}"
        )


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


def _array(value: Any, variable: str, shape: tuple[int, ...], space: Space, name: str) -> Array:
    """One variable's draws as (chains, k, *shape)."""
    what = f"{variable!r} in {name}"
    if hasattr(value, "dims"):
        value = _aligned(value, space.dims.get(variable, ()), space.coords, what)
    draws = unmasked(value, what)
    if draws.ndim - len(shape) not in (1, 2) or draws.shape[draws.ndim - len(shape) :] != shape or not draws.size:
        tail = "".join(f", {size}" for size in shape)
        raise ValueError(
            f"{what} must have shape (draws{tail or ','}) or (chains, draws{tail}), but has {draws.shape}."
        )
    return draws if draws.ndim - len(shape) == 2 else draws[None]


def unmasked(values: Any, name: str) -> Array:
    """`finite_array`, which also sees the masks of a list of chains."""
    listed = values if isinstance(values, list | tuple) else ()
    return finite_array(next(filter(np.ma.is_masked, listed), values), name)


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
        if known in coords and dim in array.indexes:
            array = array.isel({dim: _order(_texts(array.indexes[dim]), _texts(coords[known]), dim, what)})
    return array


def _order(given: list[str], wanted: list[str], dim: str, what: str) -> list[int] | slice:
    """Where each of the model's labels lies along an axis."""
    from_0, from_1 = (given == _texts(range(first, first + len(given))) for first in (0, 1))
    if given == wanted or (_UNNAMED.fullmatch(str(dim)) and (from_0 or from_1)):
        return slice(None)
    if sorted(given) == sorted(wanted) and len(set(given)) == len(given):
        if from_0:  # ArviZ numbers an axis so when it is given a name without labels
            raise ValueError(
                f"{what} is numbered from 0 along {dim!r}, which may be positions or labels, since the model has "
                f"{_some(wanted)}. If they are positions, use drop_vars({dim!r}). If they are labels, put them in the "
                "model's order with sel."
            )
        place = {label: j for j, label in enumerate(given)}
        return [place[label] for label in wanted]
    if from_0 or from_1:
        return slice(None)
    raise ValueError(f"{what} is labelled {_some(given)} along {dim!r}, but the model has {_some(wanted)}.")


def _parts(key: str) -> tuple[str, tuple[str, ...]]:
    """`theta[a, 1]` as ("theta", ("a", "1")). Stan's files write `theta.1.2`."""
    if not (match := _ELEMENT.fullmatch(key)):
        return key, ()
    return match[1], _split(match[2]) if match[2] else tuple(match[3][1:].split("."))


def _split(labels: str) -> tuple[str, ...]:
    return tuple(part.strip() for part in labels.split(","))


def _texts(labels: Any) -> list[str]:
    return [str(label) for label in labels]


def _some(labels: Sequence[str]) -> str:
    return first_few(map(repr, labels), 6) or "nothing"
