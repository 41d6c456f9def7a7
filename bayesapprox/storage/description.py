"""Objects as plain data, and back. Only the schema's classes are ever built, and only from plain data."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesapprox.core.labels import labels_of
from bayesapprox.models.recorded import Recorded
from bayesapprox.numerics.arrays import Array
from bayesapprox.storage.schema import MODELS, NAMES, RECORDS

_TYPES = {"b": "bool", "i": "int", "u": "int", "f": "float"}


class Indescribable(ValueError):
    """The object is, or holds, the user's own code."""


class Writer:
    """Describes objects as JSON values. The contents of arrays go to one list of `numbers`."""

    def __init__(self) -> None:
        self._arrays: list[Array] = [np.zeros(1)]  # netCDF has no empty variables
        self._size = 1

    @property
    def numbers(self) -> Array:
        return np.concatenate(self._arrays)

    def describe(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list | range | pd.Index):
            return [self.describe(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": self.describe(list(value))}
        if isinstance(value, Mapping):
            return {"dict": [self.describe([key, item]) for key, item in value.items()]}
        if isinstance(value, pd.Series | pd.DataFrame) and labels_of(value):  # its labels say whose each value is
            return {"labelled": self.describe([value.index, value.reset_index(drop=True)])}
        if isinstance(value, pd.DataFrame):
            return {"frame": self.describe({name: value[name].to_numpy() for name in value})}
        if isinstance(value, np.ndarray | pd.Series):
            return self._array(np.asarray(value))
        if (name := NAMES.get(type(value), "")) in RECORDS:
            return {"record": name, "with": {k: self.describe(getattr(value, k)) for k in RECORDS[name][1].split()}}
        if name:
            return {"class": name, "with": {k: self.describe(v) for k, v in _arguments(value).items()}}
        if _scipy_family(name := getattr(getattr(value, "dist", None), "name", "")) and hasattr(value, "kwds"):
            return {"scipy": name, "args": self.describe(value.args), "keywords": self.describe(value.kwds)}
        raise Indescribable(f"A {type(value).__name__} cannot be saved as plain data.")

    def _array(self, array: np.ndarray) -> Any:
        if array.dtype.kind not in _TYPES:
            return self.describe(array.tolist())
        # The layout is kept because it decides the last bits of a matrix product.
        order: Any = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
        self._arrays.append(array.astype(float).ravel(order))
        start = self._size
        self._size = self._size + array.size
        return {"array": start, "shape": array.shape, "order": order, "type": _TYPES[array.dtype.kind]}


class Reader:
    """Rebuilds what a `Writer` described."""

    def __init__(self, numbers: Array) -> None:
        self._numbers = numbers

    def build(self, description: Any) -> Any:
        match description:
            case list():
                return [self.build(item) for item in description]
            case {"tuple": items}:
                return tuple(self.build(items))
            case {"dict": pairs}:
                return dict(self.build(pairs))
            case {"labelled": [labels, values]}:
                values = self.build(values)
                return (values if isinstance(values, pd.DataFrame) else pd.Series(values)).set_axis(self.build(labels))
            case {"frame": columns}:
                return pd.DataFrame(self.build(columns))
            case {"array": start, "shape": shape, "order": order, "type": "float" | "int" | "bool" as kind}:
                values = self._numbers[start : start + int(np.prod(shape))]
                return values.astype(kind).reshape(shape, order=order)
            case {"record": name, "with": fields} if name in RECORDS:
                return self.record(RECORDS[name][0], {k: self.build(v) for k, v in fields.items()}, description)
            case {"class": name, "with": arguments} if name in MODELS:
                built = {key: self.build(value) for key, value in arguments.items()}
                return MODELS[name](*built.pop("*", ()), **built)
            case {"scipy": name, "args": args, "keywords": keywords} if family := _scipy_family(name):
                return family(*self.build(args), **self.build(keywords))
            case dict():
                kind = next(iter(description.values()), None)
                raise ValueError(f"it holds a {str(kind)[:40]!r}, which this release does not know")
        return description

    def record(self, kind: Any, fields: dict[str, Any], description: Any) -> Any:
        return kind(**fields)


def _arguments(value: Any) -> dict[str, Any]:
    """What to call its class with. Defaults are spelled out, so that a later change to one leaves old files right."""
    if not isinstance(value, Recorded):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    args, keywords = value._made_with
    if type(value).__init__ is object.__init__:
        return {}
    signature = inspect.signature(value.__init__)  # type: ignore[misc]
    bound = signature.bind(*args, **keywords)
    bound.apply_defaults()
    starred = {name for name, each in signature.parameters.items() if each.kind is each.VAR_POSITIONAL}
    return {"*" if name in starred else name: given for name, given in bound.arguments.items()}


def _scipy_family(name: Any) -> Any:
    """The continuous distribution of this name in scipy.stats, or None."""
    if not isinstance(name, str) or not name:
        return None
    from scipy import stats

    family = vars(stats).get(name)
    return family if isinstance(family, stats.rv_continuous) else None


def as_given(X: Array, labels: list[str] | None, flat: bool) -> Any:
    """Inputs (n, p) in the container that they came in, whose labels name the weights."""
    if not X.shape[1]:
        return None
    if flat:
        return pd.Series(X[:, 0], name=labels[0] if labels else None)
    return pd.DataFrame(X, columns=list(labels)) if labels else X
