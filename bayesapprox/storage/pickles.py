"""An estimator's state as plain data, so that a pickle names none of the package's private classes."""

import dataclasses
import json
from typing import Any

from bayesapprox.methods import BY_NAME
from bayesapprox.storage.schema import NAMES, VERSION, migrated

#: The key under which a state holds its format's version. The first three releases' states lack it.
FORMAT = "bayesapprox_format"
#: The built-in methods, by their public names.
METHODS = {type(method).__name__: type(method) for method in BY_NAME.values()}


def plain(state: dict[str, Any]) -> dict[str, Any]:
    """With the fit in the saved format, and a built-in method as its arguments. The user's own classes stay."""
    state = state | {FORMAT: VERSION}
    if type(method := state["method"]) in METHODS.values():
        arguments = {each.name: getattr(method, each.name) for each in dataclasses.fields(method) if each.init}
        state["method"] = {"class": type(method).__name__, "with": arguments}
    if type(state.get("approximation_")) in NAMES:
        from bayesapprox.storage.saving import to_document

        document, numbers = to_document(state["approximation_"])
        state["approximation_"] = {"document": json.dumps(document), "numbers": numbers}
    return state


def restored(state: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `plain`."""
    state = dict(state)
    if (version := state.pop(FORMAT)) > VERSION:
        raise ValueError(
            f"This estimator has format version {version}, and this release reads up to {VERSION}. Upgrade bayesapprox."
        )
    if isinstance(method := state["method"], dict):
        state["method"] = METHODS[method["class"]](**method["with"])
    if isinstance(saved := state.get("approximation_"), dict):
        from bayesapprox.storage.saving import from_document

        state["approximation_"] = from_document(migrated(json.loads(saved["document"]), version), saved["numbers"])
    return state
