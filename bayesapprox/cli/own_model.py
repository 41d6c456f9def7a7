"""--model FILE.py:NAME, the one way in which the command line runs the user's code."""

import inspect
import runpy
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bayesapprox.core.density import Density
from bayesapprox.models.base import Model
from bayesapprox.posteriors import bambi
from bayesapprox.posteriors.bridge import from_numpyro, from_pymc
from bayesapprox.tables.names import listing, quote


@dataclass(frozen=True)
class OwnPosterior:
    """A model that holds its own data, and whatever its file calls `X_test` and `y_test`."""

    posterior: Density
    X_test: Any
    y_test: Any


def names_a_file(model: str) -> bool:
    return ":" in model or model.endswith(".py")


def load_own_model(given: str) -> tuple[Model, Any]:
    """The model of a table that is called NAME in the file, and whatever is called `regularizer` there, or None."""
    model, found = _find(given)
    if not isinstance(model, Model):
        raise ValueError(
            f"{quote(given)} holds its own data, so it takes no table. Run bayesapprox compare --model {given}, "
            "without FILE and --target."
        )
    return model, found.get("regularizer")


def load_own_posterior(given: str) -> OwnPosterior:
    """NAME is a posterior, a PyMC or Bambi model, or a NumPyro model whose arguments are `args` and `kwargs` there."""
    model, found = _find(given)
    terms = found.get("prior_terms", ())
    if isinstance(model, Model):
        raise ValueError(f"{quote(given)} is a model without data. Give a table too, as FILE, and its --target.")
    if _is_pymc(model):
        model = from_pymc(model, prior_terms=terms)
    elif not isinstance(model, Density):
        args, kwargs = found.get("args", ()), found.get("kwargs", {})
        try:
            inspect.signature(model).bind(*args, **kwargs)
        except TypeError as error:
            raise ValueError(
                f"The NumPyro model {quote(given)} cannot be called: {error}. Give its data in the same file, as a "
                "tuple called args or a dict called kwargs."
            ) from None
        model = from_numpyro(model, args, kwargs, prior_terms=terms)
    return OwnPosterior(model, found.get("X_test"), found.get("y_test"))


def _find(given: str) -> tuple[Any, dict[str, Any]]:
    """What is called NAME in the file, and everything that the file defines."""
    file, _, name = given.rpartition(":")
    if not name.isidentifier() or not file:
        raise ValueError(f"Expected --model FILE.py:NAME, with NAME a model in that file, got {quote(given)}.")
    found = _run(Path(file))
    models = [key for key, value in found.items() if isinstance(value, Model | Density) or _is_pymc(value)]
    if name not in models and not _may_be_numpyro(found.get(name), found):
        state = f"is a {type(found[name]).__name__}" if name in found else "is not defined there"
        advice = f"Its models are {listing(models)}." if models else f"Write {name} = ba.EnergyModel(energy, init)."
        raise ValueError(f"Expected {quote(name)} to be a model in {file!r}, but it {state}. {advice}")
    return found[name], found


def _is_pymc(value: Any) -> bool:
    return bambi.is_model(value) or ("pymc" in sys.modules and isinstance(value, sys.modules["pymc"].Model))


def _may_be_numpyro(value: Any, found: dict[str, Any]) -> bool:
    """A NumPyro model is a plain function. It is told from an energy by what its module has imported."""
    nearby = [value, *getattr(value, "__globals__", found).values()]
    origins = (each.__name__ if inspect.ismodule(each) else getattr(each, "__module__", None) for each in nearby)
    return callable(value) and any(str(origin).partition(".")[0] == "numpyro" for origin in origins)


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
