"""A Stan program's data, from a file or from whatever arrays a user holds, as NumPy arrays and as JSON."""

import json
import os
from collections.abc import Collection, Mapping
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np

#: How Stan's JSON spells the numbers that are not finite, in lower case.
_NOT_FINITE = {"nan", "inf", "+inf", "-inf", "infinity", "+infinity", "-infinity"}


def read_named(given: Any, what: str) -> Mapping[str, Any]:
    """From a dict or the path of a JSON file. `what` is the name of the argument."""
    if isinstance(given, str | os.PathLike):
        return parsed(contents(Path(given).expanduser(), f"the {what}"), repr(os.fspath(given)))
    if given is not None and not isinstance(given, Mapping):
        raise ValueError(f"{what} must be a dict or the path of a JSON file, got {type(given).__name__}.")
    return given or {}


def parsed(text: str | bytes, what: str) -> dict[str, Any]:
    try:
        found = json.loads(text)
    except ValueError as error:
        raise ValueError(f"{what} is not JSON: {error}. From R, write it with cmdstanr::write_stan_json.") from None
    if not isinstance(found, dict):
        raise ValueError(f"{what} must hold one JSON object, with an entry for each variable.")
    return found


def contents(path: Path, what: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ValueError(f"Cannot read {what} {str(path)!r}: {error.strerror}. Check the path.") from None


def as_array(name: str, value: Any) -> np.ndarray:
    """A private copy, of integers or of floats. A complex number becomes a pair, as in Stan's JSON."""
    if np.ma.is_masked(value):
        raise _missing(name, np.argwhere(np.ma.getmaskarray(value))[0])
    if hasattr(value, "to_numpy") and hasattr(value, "isna") and np.any(value.isna()):
        value = value.to_numpy(object)  # Otherwise pd.NA would pass for NaN, which Stan allows.
    if hasattr(value, "detach"):  # NumPy cannot read a PyTorch tensor that records gradients.
        value = value.detach().cpu()
    try:
        array = np.array(value)
    except ValueError:
        raise ValueError(f"The data {name!r} must be rectangular, but its rows differ in length.") from None
    if array.dtype.kind in "OUS":
        items = np.array(value, object)
        array = np.reshape([_number(name, place, item) for place, item in np.ndenumerate(items)], items.shape)
    if array.dtype.kind == "c":
        return np.stack([array.real, array.imag], -1)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"The data {name!r} must hold numbers, but holds values of type {array.dtype}.")
    return array.astype(float if array.dtype.kind == "f" else int, copy=False)


def _number(name: str, place: tuple[int, ...], item: Any) -> Any:
    if isinstance(item, str) and item.lower() in _NOT_FINITE:
        return float(item)
    if isinstance(item, int | float | complex | np.number | np.bool_):
        return item
    if isinstance(item, Number):  # A Decimal or a Fraction, as a database may give.
        return float(item)  # type: ignore[arg-type]
    import pandas as pd

    if item is None or item is pd.NA or item is pd.NaT:
        raise _missing(name, place)
    raise ValueError(f"The data must hold numbers, but {_element(name, place)} is {item!r}. Encode it as a number.")


def _missing(name: str, place: Collection[int]) -> ValueError:
    return ValueError(
        f"In the data, {_element(name, place)} is missing, and Stan takes no missing values. Leave that row out, or "
        "declare the value as a parameter."
    )


def _element(name: str, place: Collection[int]) -> str:
    return f"{name}[{', '.join(str(index + 1) for index in place)}]" if len(place) else name


def like(name: str, value: Any, old: Any) -> Any:
    """For a program whose text is not known: an array; or, where the `old` value held Stan's tuples, their JSON."""
    if isinstance(old, dict):
        if name.startswith("_"):  # This is no variable: stanli keeps its program there.
            return old
        parts = list(value.values() if isinstance(value, Mapping) else value)
        if len(parts) != len(old):
            raise ValueError(f"The data {name!r} must be a tuple of {len(old)} parts, but has {len(parts)}.")
        return {key: like(f"{name}.{key}", part, old[key]) for key, part in zip(old, parts, strict=True)}
    if _holds_tuples(old):
        return [like(name, item, old[0]) for item in value]
    return as_array(name, value)


def _holds_tuples(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and bool(value) and _holds_tuples(value[0]))


def to_json(data: Mapping[str, Any]) -> str:
    return json.dumps(data, default=_listed)


def _listed(array: np.ndarray) -> Any:
    """Stan reads infinities and NaN from strings."""
    if (finite := np.isfinite(array)).all():
        return array.tolist()
    spelled = np.select([array > 0, array < 0], ["Infinity", "-Infinity"], "NaN")
    return np.where(finite, array.astype(object), spelled.astype(object)).tolist()
