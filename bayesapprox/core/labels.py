"""Values for the weights that come with labels, as in a Series, a DataFrame or a dict."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from bayesapprox.numerics.arrays import first_few


def labels_of(values: Any) -> list[str] | None:
    """The labels of a dict, or of a Series or a DataFrame's rows, unless they only count positions."""
    labels = list(values if isinstance(values, Mapping) else values.index if hasattr(values, "iloc") else [])
    return list(map(str, labels)) if any(isinstance(label, str) for label in labels) else None


def by_name(values: Any, names: Sequence[str], what: str) -> Any:
    """One item for each of `names`, in that order. Values without labels are returned as they are.

    A DataFrame gives its rows, or its columns if those carry the names. Labels for other things are ignored.
    """
    if hasattr(values, "columns") and set(names) & set(map(str, values.columns)) > set(names) & set(values.index):
        values = values.T
    if isinstance(values, Mapping):
        items = list(values.values())
    elif hasattr(values, "iloc"):
        items = values.to_numpy().tolist()
        items = [row[0] for row in items] if values.shape[1:] == (1,) else items
    else:
        return values
    if (labels := labels_of(values)) is None:
        return items
    place = {label: j for j, label in enumerate(labels)}
    if len(place) == len(labels) and all(name in place for name in names):
        return [items[place[name]] for name in names]
    sides = f"{what} is labelled {first_few(labels)}, but the weights are {first_few(names)}"
    if len(labels) != len(names) or any(place.get(name, j) != j for j, name in enumerate(names)):
        raise ValueError(f"{sides}. Give each weight's name once, or pass a plain list in the weights' order.")
    warnings.warn(f"{sides}, so it is read by position. Use the weights' names, or pass a plain list.", stacklevel=2)
    return items


def pairs_by_name(bounds: Any, names: Sequence[str]) -> Any:
    """`by_name` for bounds. A table writes the None of an open end as NaN."""
    if hasattr(bounds, "columns"):
        bounds = bounds.astype(object).where(bounds.notna(), None)
    return by_name(bounds, names, "bounds")
