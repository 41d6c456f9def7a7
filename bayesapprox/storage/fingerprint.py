"""A digest of an object's contents, users' code included, that is the same from one process to the next."""

import hashlib
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from bayesapprox.models.recorded import Recorded

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def fingerprint(value: Any) -> str:
    """Equal digests mean equal contents. What cannot be looked into counts by its address, and so never matches."""
    digest, seen = hashlib.sha256(version("bayesapprox").encode()), dict[int, tuple[int, Any]]()
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, np.ndarray) and not item.dtype.hasobject:
            digest.update(f"{item.dtype}{item.shape}".encode() + np.ascontiguousarray(item).tobytes())
        elif isinstance(item, str | bytes | int | float | complex | np.generic | None):
            digest.update(f"{item!r},".encode())
        elif id(item) in seen and not isinstance(item, tuple):
            digest.update(f"@{seen[id(item)][0]}".encode())
        else:
            seen[id(item)] = len(seen), item  # holding it keeps its id from being used again
            parts = list(_parts(item))
            digest.update(f"{type(item).__name__}{len(parts)}(".encode())
            pending += parts
    return digest.hexdigest()


def _parts(item: Any) -> Iterator[Any]:
    if isinstance(item, list | tuple):
        yield from item
    elif isinstance(item, set | frozenset):
        yield from sorted(map(fingerprint, item))
    elif isinstance(item, Mapping):
        yield from item.items()
    elif isinstance(item, CodeType):
        yield from (item.co_code, item.co_consts, item.co_names)
    elif isinstance(item, FunctionType | type | ModuleType):
        yield from _definition(item)
    elif isinstance(item, staticmethod | classmethod | property):
        yield item.fget if isinstance(item, property) else item.__func__
    elif isinstance(item, Recorded):  # the rest of its state is derived, and includes caches
        yield from (type(item), item._made_with)
    elif hasattr(item, "dist") and hasattr(item, "kwds"):  # SciPy's distributions hold the global random state
        yield from (type(item.dist), item.args, item.kwds)
    else:
        try:
            reduced = item.__reduce_ex__(4)
            yield [list(part) if isinstance(part, Iterator) else part for part in reduced]
        except Exception:
            yield repr(item)


def _definition(item: Any) -> Iterator[Any]:
    """A library's function, class or module counts by name. The user's own counts by its code and all that it reads."""
    module = item if isinstance(item, ModuleType) else sys.modules.get(item.__module__)
    name = getattr(module, "__name__", "")
    package = name.partition(".")[0]
    installed = package in ("bayesapprox", *sys.stdlib_module_names) or (
        package != "__main__" and str(getattr(module, "__file__", "")).startswith(_INSTALLED)
    )
    if isinstance(item, FunctionType):
        yield [cell.cell_contents for cell in item.__closure__ or ()]
    if installed:
        yield name, getattr(item, "__qualname__", ""), vars(sys.modules[package]).get("__version__")
    elif isinstance(item, FunctionType):
        read = {name: item.__globals__[name] for name in _names(item.__code__) if name in item.__globals__}
        yield item.__code__, item.__defaults__, item.__kwdefaults__, read
    else:
        hidden = "_abc_impl", "__call__"
        yield {name: part for name, part in vars(item).items() if not name.startswith("__") and name not in hidden}
        yield vars(item).get("__call__"), getattr(item, "__bases__", None)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)
