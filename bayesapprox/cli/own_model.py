"""--model FILE.py:NAME, the one way in which the command line runs the user's code."""

import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

from bayesapprox.models.base import Model
from bayesapprox.tables.names import listing, quote


def names_a_file(model: str) -> bool:
    return ":" in model or model.endswith(".py")


def load_own_model(given: str) -> tuple[Model, Any]:
    """The model called NAME in the file, and whatever is called `regularizer` there, or None."""
    file, _, name = given.rpartition(":")
    if not name.isidentifier() or not file:
        raise ValueError(f"Expected --model FILE.py:NAME, with NAME a model in that file, got {quote(given)}.")
    found = _run(Path(file))
    if not isinstance(found.get(name), Model):
        models = [key for key, value in found.items() if isinstance(value, Model)]
        state = f"is a {type(found[name]).__name__}" if name in found else "is not defined there"
        advice = f"Its models are {listing(models)}." if models else f"Write {name} = ba.EnergyModel(energy, init)."
        raise ValueError(f"Expected {quote(name)} to be a model in {file!r}, but it {state}. {advice}")
    return found[name], found.get("regularizer")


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
