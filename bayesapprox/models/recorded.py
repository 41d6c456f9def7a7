"""Objects that remember how they were made, which is all that saving needs to know of them."""

from typing import Any, Self


class Recorded:
    """Keeps the constructor's arguments. A copy, bound or not, keeps those of its original."""

    _made_with: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        made = super().__new__(cls)
        vars(made)["_made_with"] = args, keywords
        return made
