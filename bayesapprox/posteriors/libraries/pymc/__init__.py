"""The bridge to PyMC and Bambi."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

from bayesapprox.posteriors.bridge import Bridge, Bridged, bridged, require
from bayesapprox.posteriors.libraries.pymc import bambi


def from_pymc(
    model: Any,
    *,
    beta: float = 1.0,
    tempering: str = "likelihood",
    prior_terms: Iterable[str] = (),
    init: Mapping[str, Any] | None = None,
    target: str | None = None,
) -> Bridged:
    """The posterior of a PyMC or Bambi model, with its data as they are now.

    `tempering` is "likelihood", for prior · likelihood^β, or "posterior", for (prior · likelihood)^β. A `Potential`
    counts as likelihood unless `prior_terms` names it. `init` gives some latent variables, by name, the values from
    which optimisers start; the rest start at the model's initial point. Of several observed variables, `target` names
    the one to predict.
    """
    require("pymc", "pymc")
    from bayesapprox.posteriors.libraries.pymc.program import PyMCProgram

    return bridged(PyMCProgram(model, prior_terms, target, init or {})).at(beta, tempering=tempering)


def _recognises(model: Any) -> bool:
    return "pymc" in sys.modules and isinstance(model, sys.modules["pymc"].Model)


BRIDGES = [Bridge("PyMC", from_pymc, _recognises), Bridge("Bambi", from_pymc, bambi.is_model)]
