"""A digest of an object's contents, users' code included, that is the same from one process to the next."""

import hashlib
import secrets
import sys
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import pandas as pd

from bayesapprox.models.recorded import Recorded
from bayesapprox.posteriors.observed import ObservedModel
from bayesapprox.posteriors.program import Program

#: What Python itself keeps in a module, and in a class.
_BOOKKEEPING = {"__builtins__", "__loader__", "__spec__"}
_BOOKKEEPING |= {"__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "_abc_impl"}


def fingerprint(value: Any) -> str:
    """Equal digests mean equal contents. What cannot be pickled gets a digest that nothing else has."""
    digest = hashlib.sha256()
    try:
        _Pickler(SimpleNamespace(write=digest.update)).dump(value)
    except Exception:  # an object's own __reduce__ may raise anything
        return secrets.token_hex(32)
    return digest.hexdigest()


class _Pickler(cloudpickle.Pickler):
    """Writes the user's code by value wherever it lives, and nothing that varies between two runs of one script."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self.fast = True  # pickle's own memo tells equal strings apart by their addresses
        self._seen: dict[int, tuple[int, Any]] = {}

    def persistent_id(self, item: Any) -> Any:
        """What is written in the item's place, or None for the item itself."""
        if isinstance(item, str | bytes | int | float | tuple | None):
            return None
        if isinstance(item, set | frozenset):
            return sorted(map(fingerprint, item))
        if id(item) in self._seen:
            return self._seen[id(item)][0]
        self._seen[id(item)] = len(self._seen), item  # holding it keeps its id from being used again
        if isinstance(item, ObservedModel):  # derived from the program
            return type(item).__name__
        ours = type(item).__module__.partition(".")[0] == "bayesapprox"
        if ours and isinstance(item, Recorded):  # the rest of its state is derived, and includes caches
            return type(item), item._made_with
        if isinstance(item, Program):
            return type(item), item.source()
        if hasattr(type(item), "rvs") and hasattr(item, "kwds"):  # SciPy's distributions hold the global random state
            return type(item.dist), item.args, item.kwds
        if (torch := sys.modules.get("torch")) and torch.is_tensor(item):  # its pickle holds an address
            return (item.detach().cpu().numpy(),)
        if isinstance(item, pd.DataFrame):
            return _frame_digest(item)
        if isinstance(item, CodeType | FunctionType | type | ModuleType):
            return self._definition(item)
        if ours and hasattr(item, "__dict__"):
            caches = {name for name in vars(item) if isinstance(getattr(type(item), name, None), cached_property)}
            return type(item), {name: part for name, part in vars(item).items() if name not in {*caches, "cache"}}
        return (item.__wrapped__,) if hasattr(type(item), "cache_info") else None

    def _definition(self, item: Any) -> Any:
        if isinstance(item, CodeType):  # without its file's name, which a notebook changes at each start
            imported = [sys.modules[name] for name in item.co_names if name in sys.modules and not _installed(name)]
            return item.co_code, item.co_consts, item.co_names, item.co_varnames, item.co_exceptiontable, imported
        if isinstance(item, FunctionType):
            if library := _installed(item.__globals__.get("__name__", "")):
                return library, item.__qualname__, item.__closure__
            # A copy cannot be found by its name, so cloudpickle gives its code and the globals that it reads.
            copy = FunctionType(item.__code__, item.__globals__, None, item.__defaults__, item.__closure__)
            return self.reducer_override(copy), item.__kwdefaults__, vars(item)
        if library := _installed(item.__module__ if isinstance(item, type) else item.__name__):
            return library, item.__name__
        parts = {name: part for name, part in vars(item).items() if name not in _BOOKKEEPING}
        return parts, getattr(item, "__bases__", None)


def _frame_digest(frame: pd.DataFrame) -> str:
    """A frame holds data and no code, so the hundreds of objects inside it need not be looked at one by one."""
    digest = hashlib.sha256()
    pickler = cloudpickle.Pickler(SimpleNamespace(write=digest.update))
    pickler.fast = True
    pickler.dump(frame)
    return digest.hexdigest()


def _installed(name: str) -> tuple[str, int] | None:
    """A library's module counts by its name and the time of its installation. None for the user's own."""
    file = Path(getattr(sys.modules.get(name), "__file__", None) or "")
    library = name.partition(".")[0] in ("bayesapprox", *sys.stdlib_module_names)
    if library or {"site-packages", "dist-packages"} & set(file.parts):
        return name, file.stat().st_mtime_ns if file.is_file() else 0
    return None
