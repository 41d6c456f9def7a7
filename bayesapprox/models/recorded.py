"""Objects that remember how they were made, which is all that saving needs to know of them."""

import copy
from typing import Any, Self


class Recorded:
    """Keeps the constructor's arguments as they were. A copy, bound or not, keeps those of its original."""

    _made_with: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        made = super().__new__(cls)
        vars(made)["_made_with"] = tuple(map(_own, args)), {name: _own(value) for name, value in keywords.items()}
        return made


def _own(value: Any) -> Any:
    """The caller may go on to change a list or an array."""
    return copy.copy(value) if isinstance(value, list | dict) or hasattr(value, "shape") else value
