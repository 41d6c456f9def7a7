"""Users' numbers, checked on entry, and the blocks in which large arrays are worked through."""

from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Seed = int | np.random.Generator


def finite_array(values: Any, name: str) -> Array:
    """A read-only float64 copy of `values`, or a ValueError that says where they are not finite numbers."""
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries. Remove or fill them.")
    try:
        given = np.asarray(values)
        if given.dtype.kind in "cmM":
            raise TypeError(f"its type is {given.dtype}")
        array = np.array(given, dtype=float, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be a rectangular array of real numbers ({error}). "
            "Encode text as numbers and remove missing values, or let from_table do both."
        ) from None
    if not np.isfinite(array).all():
        bad = np.argwhere(~np.isfinite(np.atleast_1d(array)))
        place = ", ".join(f"{axis} {index}" for axis, index in zip(("row", "column"), bad[0], strict=False))
        raise ValueError(
            f"{name} must be finite, but holds {np.atleast_1d(array)[tuple(bad[0])]} at {place}, counting from 0 "
            f"({len(bad)} such in all). Remove or replace those values."
        )
    array.flags.writeable = False
    return array


def positive(value: Any, name: str) -> float:
    """`value` as a float, if it is a finite number above zero."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be a finite number above 0, got {value!r}.")
    return float(value)


def fraction(value: Any, name: str) -> float:
    """`value` as a float, if it lies strictly between 0 and 1."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, got {value!r}.")
    return float(value)


def whole(value: Any, name: str, least: int = 1) -> int:
    """`value` as an int, if it is a whole number of at least `least`."""
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not is_whole or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, got {value!r}.")
    return int(value)


def one_of(value: Any, choices: Sequence[str], name: str) -> str:
    """`value`, if it is among `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"Unknown {name} {value!r}. Choose from: {', '.join(choices)}.")
    return value


def generator(seed: Seed) -> np.random.Generator:
    """The random generator of a seed. A generator is passed through, so that one stream can serve several steps."""
    return seed if isinstance(seed, np.random.Generator) else np.random.default_rng(whole(seed, "seed", least=0))


def blocks(count: int, each: int, elements: int = 2**15) -> Iterator[slice]:
    """Slices of `count` items of `each` elements, about `elements` to a block. The default fits a core's cache."""
    size = max(1, elements // max(each, 1))
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def first_few(texts: Iterable[str], most: int = 8) -> str:
    """A list short enough for a message, with the number of those left out."""
    texts = list(texts)
    return ", ".join(texts[:most]) + f" and {len(texts) - most:,} more" * (len(texts) > most)


def show(w: Array, names: Sequence[str]) -> str:
    """Named weights, short enough for a message."""
    shown = ", ".join(f"{name} = {value:.6g}" for name, value in zip(names[:8], w, strict=False))
    return f"({shown}, …)" if len(w) > 8 else f"({shown})"
