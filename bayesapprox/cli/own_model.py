"""--model FILE.py:NAME or FILE.stan, the one way in which the command line runs the user's code."""

import runpy
import sys
import traceback
from dataclasses import dataclass
from inspect import isclass, isroutine, signature
from pathlib import Path
from typing import Any

from bayesapprox.core.density import Density
from bayesapprox.core.wording import option
from bayesapprox.models.base import Model
from bayesapprox.posteriors.bridge import Bridge
from bayesapprox.posteriors.libraries import BY_NAME, bridge_for
from bayesapprox.posteriors.libraries.numpyro import from_numpyro
from bayesapprox.tables.names import listing, quote

#: The arguments of a bridge that the model's file may define.
_IN_THE_FILE = "args", "kwargs", "prior_terms"


@dataclass(frozen=True)
class OwnPosterior:
    """A model that holds its own data, and whatever its file calls `X_test` and `y_test`."""

    posterior: Density
    X_test: Any
    y_test: Any


class NeedsTable(ValueError):
    """The model is one of y given X, and has no data of its own."""


def names_a_file(model: str) -> bool:
    return ":" in model or model.endswith(".py") or BY_NAME["Stan"].recognises(model)


def load_own_model(given: str, remedy: str | None = None) -> tuple[Model, Any]:
    """The model of a table that is called NAME in the file, and whatever is called `regularizer` there, or None."""
    model, found = (None, {}) if BY_NAME["Stan"].recognises(given) else _find(given)
    if not isinstance(model, Model):
        remedy = remedy or f"Run bayesapprox compare --model {given}, without FILE and --target."
        raise ValueError(f"{quote(given)} holds its own data, so it takes no table. {remedy}")
    return model, found.get("regularizer")


def load_own_posterior(given: str, example: dict[str, Any] | None = None, /, **flags: Any) -> OwnPosterior:
    """FILE.stan; or FILE.py:NAME, a posterior or another library's model. The `flags` that are set go to its bridge.

    A function whose file gives it no arguments is called with the `example`.
    """
    model: Any
    model, found = (given, {}) if BY_NAME["Stan"].recognises(given) else _find(given)
    if isinstance(model, Model):
        raise NeedsTable(f"{quote(given)} is a model without data. Give a table too, as FILE, and its --target.")
    bridge = None if isinstance(model, Density) else bridge_for(model)
    taken = signature(bridge.open).parameters if bridge else ()
    options = {name: value for name, value in flags.items() if value is not None}
    if unused := [name for name in options if name not in taken]:
        raise ValueError(f"{option(unused[0])} does not apply to {quote(given)}. Leave it out.")
    options |= {name: found[name] for name in _IN_THE_FILE if name in found and name in taken}
    if example and "kwargs" in taken and not {"args", "kwargs"} & options.keys():
        options["kwargs"] = example
    posterior = _opened(bridge, model, options, given) if bridge else model
    return OwnPosterior(posterior, found.get("X_test"), found.get("y_test"))


def _opened(bridge: Bridge, model: Any, options: dict[str, Any], given: str) -> Density:
    if bridge.open is from_numpyro:
        try:
            signature(model).bind(*options.get("args", ()), **options.get("kwargs", {}))
        except TypeError as error:
            raise ValueError(
                f"The NumPyro model {quote(given)} cannot be called: {error}. Give its data in the same file, as a "
                "tuple called args or a dict called kwargs."
            ) from None
    return bridge.open(model, **options)


def _find(given: str) -> tuple[Any, dict[str, Any]]:
    """What is called NAME in the file, and everything that the file defines."""
    file, _, name = given.rpartition(":")
    if not name.isidentifier() or not file:
        raise ValueError(f"Expected --model FILE.py:NAME, with NAME a model in that file, got {quote(given)}.")
    found = _run(Path(file))
    models = [key for key, value in found.items() if isinstance(value, Model | Density) or _is_an_object(value)]
    if name not in models and not bridge_for(found.get(name)):
        state = f"is a {type(found[name]).__name__}" if name in found else "is not defined there"
        advice = f"Its models are {listing(models)}." if models else f"Write {name} = ba.EnergyModel(energy, init)."
        raise ValueError(f"Expected {quote(name)} to be a model in {file!r}, but it {state}. {advice}")
    return found[name], found


def _is_an_object(value: Any) -> bool:
    """Whether it is surely a library's model. A function may be one too, but is not listed."""
    return not isroutine(value) and not isclass(value) and bridge_for(value) is not None


def _run(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise ValueError(f"Cannot read {str(path)!r}, which --model names. Check the path.")
    sys.path.append(str(path.resolve().parent))  # so that it can import its neighbours
    try:
        return runpy.run_path(str(path), run_name=path.stem)
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f" at line {lines[-1]}" if lines else ""
        raise ValueError(f"Running {str(path)!r} failed{place}: {type(error).__name__}: {error}") from error
