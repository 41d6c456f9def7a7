"""Which of a PyMC model's densities are known to integrate to 1. Several of the library's own do not."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions import continuous, discrete, transforms
from pymc.logprob.abstract import MeasurableOp
from pytensor.graph.basic import equal_computations
from pytensor.graph.traversal import ancestors

_FLAT = pm.Flat, pm.HalfFlat
_SCALARS = tuple(getattr(module, name) for module in (continuous, discrete) for name in module.__all__)
_VECTORS = pm.Dirichlet, pm.KroneckerNormal, pm.MatrixNormal, pm.MvNormal, pm.MvStudentT, pm.ZeroSumNormal
#: These are normalised if their parts are.
_COMPOSITES = pm.AR, pm.Mixture, pm.RandomWalk, pm.Truncated
#: PyMC leaves out their constants, or has had them wrong.
_WITHOUT_CONSTANTS = pm.CAR, pm.ICAR, pm.LKJCorr, pm.distributions.multivariate._LKJCholeskyCov


def parts(model: Any, rv: Any) -> Iterator[Any]:
    """The operations that draw a variable: its own, and those of any distributions that it is built from."""
    others = {v for v in model.basic_RVs if v is not rv}
    operations = (v.owner.op for v in ancestors([rv], others) if v.owner and v not in others)
    unwrapped = (getattr(op, "core_op", op) for op in operations)  # as pymc.dims wraps them
    return (op for op in unwrapped if isinstance(op, MeasurableOp))


def is_normalised(model: Any, rv: Any) -> bool:
    def known(op: Any) -> bool:
        own = type(op).__module__.startswith(("pymc.", "pytensor."))
        return own and isinstance(op, (*_SCALARS, *_VECTORS, *_COMPOSITES)) and not isinstance(op, _FLAT)

    return all(map(known, parts(model, rv)))


def log_prior_mass(model: Any) -> float | None:
    """0 if each prior is normalised, +∞ if one is flat, and otherwise None."""
    if any(isinstance(op, _FLAT) for rv in model.free_RVs for op in parts(model, rv)):
        return np.inf
    return 0.0 if all(is_normalised(model, rv) and _is_uncut(model, rv) for rv in model.free_RVs) else None


def _is_uncut(model: Any, rv: Any) -> bool:
    """Another transform than the usual may leave out a part of the prior, as `ordered` does."""
    transform, value = model.rvs_to_transforms[rv], model.rvs_to_values[rv]
    usual = transforms._default_transform(rv.owner.op, rv)
    if transform is None or type(transform) is not type(usual):
        return transform is None
    return equal_computations(*([each.backward(value, *rv.owner.inputs)] for each in (transform, usual)))


def no_evidence(model: Any) -> str | None:
    """A prior can be normalised by sampling, but a likelihood cannot."""
    for rv in model.observed_RVs:
        if any(isinstance(op, _WITHOUT_CONSTANTS) for op in parts(model, rv)):
            return f"PyMC does not normalise the density of the observed {rv.name!r}"
    return None
