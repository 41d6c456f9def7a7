"""Estimators pickled by earlier releases, whose classes have since moved or changed.

A class that is gone unpickles as an inert record. The first release's fit is then built afresh from those records.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from bayesapprox.core.mode import Mode
from bayesapprox.fits.approximation import Draws, Evidence, Gaussian, Point
from bayesapprox.fits.linearised import Linearised
from bayesapprox.methods.evidence import known
from bayesapprox.numerics.curvature import Dense
from bayesapprox.posteriors.posterior import Posterior
from bayesapprox.storage.description import as_given

#: The private names that the first release's pickles may ask for.
_NAMES = {
    "approximation": ["Draws", "Evidence", "Gaussian", "Point"],
    "density": ["Meter", "Unconstrained"],
    "posterior": ["Posterior"],
    "weights": ["Weights"],
    "methods.evidence": ["_evidence"],
    "methods.laplace": ["Linearised"],
    "models.inputs": ["Inputs", "Rows"],
    "models.noise": ["NoiseEnergy", "WithNoise"],
    "models.supports": ["Classes"],
    "numerics.bounds": ["Bounds"],
    "numerics.mixture": ["StudentMixture"],
}
_FORMS: dict[str, Any] = {"Point": Point, "Draws": Draws, "Gaussian": Gaussian, "Linearised": Linearised}


def _namespace(name: str) -> dict[str, Any]:
    """Of one of our modules, which is made empty if it is gone."""
    path = f"bayesapprox.{name}"
    try:
        return vars(import_module(path))
    except ModuleNotFoundError:
        return vars(sys.modules.setdefault(path, ModuleType(path)))


# Every such pickle imports bayesapprox.sklearn, and so this file, before it asks for any of them.
for _module, _names in _NAMES.items():
    for _name in _names:
        _namespace(_module).setdefault(_name, type(_name, (), {}))
_namespace("inference.mode")["Mode"] = Mode  # where the second release had it


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """An estimator's state, with a fit of today's classes in place of the release's."""
    if "approximation_" not in state or isinstance(state["approximation_"].posterior, Posterior):
        return state
    old = vars(state["approximation_"])
    given, inputs = old["posterior"], vars(old["posterior"].model.inputs)
    model, prior = (type(part)(*part._made_with[0], **part._made_with[1]) for part in (given.model, given.regularizer))
    X = as_given(given.X, inputs["labels"], inputs["flat"])
    posterior = Posterior(model, X, given.y, prior, beta=given.beta, tempering=given.tempering)
    if "root" in old:
        parts = posterior.unconstrained(), old["centre"], Dense(old["root"])
    else:
        parts = posterior, old["chains"], old["weights"]
    labels = {name: old[name] for name in ("method", "warnings", "diagnostics", "exact") if name in old}
    fit = _FORMS[type(state["approximation_"]).__name__](*parts, log_evidence=_evidence(old, posterior), **labels)
    return state | {"approximation_": fit}


def _evidence(old: dict[str, Any], posterior: Posterior) -> Any:
    given = old.get("evidence", old["_given_evidence"])
    if not callable(given):
        return Evidence(**vars(given)) if hasattr(given, "note") else given
    if (log_z := given.args[1]) is None:  # type: ignore[attr-defined]
        return Evidence(None, note="The evidence takes sampling, and was not computed before the fit was pickled.")
    return known(posterior, log_z)
