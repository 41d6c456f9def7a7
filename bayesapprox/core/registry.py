"""A method, a metric or a family joins by being listed in a file of its folder."""

from importlib import import_module
from pkgutil import iter_modules
from typing import Any


def registered(package: str, listing: str) -> dict[str, Any]:
    """By their `name`, the entries of each list called `listing` in the package's modules."""
    modules = (import_module(f"{package}.{found.name}") for found in iter_modules(import_module(package).__path__))
    return {entry.name: entry for module in modules for entry in getattr(module, listing, ())}
