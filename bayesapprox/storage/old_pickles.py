"""Estimators that the first three releases pickled, whose fits name private classes that have since moved or changed.

While such a pickle is being read, each name that is gone stands for an inert record, and it is removed again
afterwards. The fit is then built afresh from what the pickle held.
"""

import dataclasses
import sys
import threading
import weakref
from contextlib import ExitStack
from importlib import import_module
from types import ModuleType
from typing import Any

from bayesapprox.fits.approximation import Approximation, Evidence
from bayesapprox.methods.evidence import known
from bayesapprox.models.frequencies import Fractional
from bayesapprox.numerics.curvature import Dense
from bayesapprox.posteriors.posterior import Posterior
from bayesapprox.storage.description import as_given
from bayesapprox.storage.pickles import METHODS
from bayesapprox.storage.schema import RECORDS

#: By module, the private names that those pickles may ask for. Models and priors have not moved.
_NAMES = {
    "approximation": "Draws Evidence Gaussian Point",
    "core.density": "Unconstrained",
    "core.mode": "Mode",
    "core.space": "Space",
    "density": "Meter Unconstrained",
    "fits.approximation": "Draws Evidence Gaussian Point",
    "fits.linearised": "Linearised",
    "inference.mode": "Mode",
    "methods.closed_form": "ClosedForm",
    "methods.ensemble": "Ensemble Optima",
    "methods.evidence": "_evidence _if_proper",
    "methods.importance": "Importance",
    "methods.laplace": "Laplace Linearised",
    "methods.laplace_mixture": "LaplaceMixture",
    "methods.mcmc": "Emcee",
    "methods.nuts": "NUTS",
    "methods.pathfinder": "Pathfinder",
    "methods.point": "MAP MLE",
    "methods.taylor": "Taylor",
    "methods.variational": "Variational",
    "models.inputs": "Inputs Rows",
    "models.noise": "NoiseEnergy WithNoise",
    "models.supports": "Classes",
    "numerics.bounds": "Bounds _AroundZero",
    "numerics.curvature": "Dense LowRank",
    "numerics.mixture": "StudentMixture",
    "posterior": "Posterior",
    "posteriors.posterior": "Posterior",
    "weights": "Weights",
}
_FORMS = {kind.__name__: kind for kind, _ in RECORDS.values()}

_lock = threading.RLock()
#: For each estimator that is being read, by its id: what ends its reading.
_being_read: dict[int, Any] = {}
_stand_ins = ExitStack()


def begin(estimator: object) -> None:
    """Let the old names be found until `upgraded` is called, or until the half-read estimator is discarded."""
    with _lock:
        if not _being_read:
            _add_stand_ins()
        _being_read[id(estimator)] = weakref.finalize(estimator, _end, id(estimator))


def _end(key: int) -> None:
    with _lock:
        del _being_read[key]
        if not _being_read:
            _stand_ins.close()


def _add_stand_ins() -> None:
    for path, names in _NAMES.items():
        path = f"bayesapprox.{path}"
        try:
            module = import_module(path)
        except ModuleNotFoundError:
            module = sys.modules[path] = ModuleType(path)
            _stand_ins.callback(sys.modules.pop, path)
        for name in names.split():
            if not hasattr(module, name):
                setattr(module, name, METHODS.get(name) or type(name, (), {}))
                _stand_ins.callback(delattr, module, name)


def upgraded(estimator: object, state: dict[str, Any]) -> dict[str, Any]:
    """The estimator's state, with a fit of today's classes in place of the release's."""
    if finish := _being_read.get(id(estimator)):
        finish()
    return state | {"approximation_": _fit(state["approximation_"])} if "approximation_" in state else state


def _fit(fit: Any) -> Approximation:
    old = vars(fit)
    posterior = _posterior(vars(old["posterior"]))
    if "centre" in old:
        # The first release kept a dense root, and no curvature.
        curvature = _rebuilt(old["curvature"]) if "curvature" in old else Dense(old["root"])
        parts = posterior.unconstrained(), old["centre"], curvature
    else:
        parts = posterior, old["chains"], old["weights"]
    labels = {name: old[name] for name in ("method", "diagnostics", "exact", "sampler") if name in old}
    warnings = old["warnings"] if "warnings" in old else old["_given_warnings"]
    return _FORMS[type(fit).__name__](*parts, warnings=warnings, log_evidence=_evidence(old, posterior), **labels)


def _posterior(old: dict[str, Any]) -> Posterior:
    given = old["model"], old["regularizer"]
    model, prior = (type(part)(*part._made_with[0], **part._made_with[1]) for part in given)
    inputs = vars(old["model"].inputs)
    counts = vars(old["rows"]).get("side", {}).get("frequency")
    return Posterior(
        model,
        as_given(old["X"], inputs["labels"], inputs["flat"]),
        old["y"],
        prior,
        beta=old["beta"],
        tempering=old["tempering"],
        frequency=None if counts is None else Fractional(counts),
    )


def _rebuilt(record: Any) -> Any:
    kind = _FORMS[type(record).__name__]
    return kind(
        **{each.name: vars(record)[each.name] for each in dataclasses.fields(kind) if each.name in vars(record)}
    )


def _evidence(old: dict[str, Any], posterior: Posterior) -> Any:
    given: Any = old.get("evidence", old["_given_evidence"])
    if not callable(given):
        return _rebuilt(given) if hasattr(given, "note") else given
    if (log_z := given.args[1]) is None:
        return Evidence(None, note="The evidence takes sampling, and was not computed before the fit was pickled.")
    return known(posterior, log_z)
