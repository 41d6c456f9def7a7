"""The methods, one a file, and the names by which `compare` and the command line know them."""

from collections.abc import Mapping
from typing import Any

from bayesapprox.methods.base import Method
from bayesapprox.methods.closed_form import ClosedForm
from bayesapprox.methods.importance import Importance
from bayesapprox.methods.laplace import Laplace
from bayesapprox.methods.laplace_mixture import LaplaceMixture
from bayesapprox.methods.mcmc import Emcee
from bayesapprox.methods.point import MAP, MLE
from bayesapprox.methods.taylor import Taylor
from bayesapprox.methods.variational import Variational
from bayesapprox.numerics.arrays import one_of

_DEFAULT: list[Method] = [MAP(), MLE(), ClosedForm(), Laplace(), Taylor(), Emcee()]
_OTHERS: list[Method] = [
    Importance(),
    Variational("mean-field"),
    Variational("full"),
    Laplace(curvature="gauss-newton"),
    Laplace(curvature="diagonal"),
    Laplace(linearised=True),
    Laplace(curvature="gauss-newton", linearised=True),
    LaplaceMixture(),
]
BY_NAME = {method.name: method for method in _DEFAULT + _OTHERS}


def as_method(given: Any) -> Method:
    """A method, from itself or from its name."""
    if isinstance(given, str):
        return BY_NAME[one_of(given.strip().lower(), list(BY_NAME), "method")]
    if (
        isinstance(given, type)
        or not callable(getattr(given, "fit", None))
        or not isinstance(getattr(given, "name", None), str)
    ):
        raise ValueError(
            f"A method is a name, or an object with a name and fit(posterior, seed) such as Laplace(); got {given!r}."
        )
    return given


def labelled(methods: Any) -> dict[str, Method]:
    """Methods by label: from None for the default six, one method, a list, or a dict."""
    if isinstance(methods, Mapping):
        chosen = {str(label): as_method(method) for label, method in methods.items()}
    else:
        listed = (
            _DEFAULT
            if methods is None
            else [methods]
            if isinstance(methods, str) or hasattr(methods, "fit")
            else methods
        )
        chosen = {}
        for method in map(as_method, listed):
            if method.name in chosen:
                raise ValueError(f"Two methods are named {method.name!r}. Pass a dict from label to method.")
            chosen[method.name] = method
    if not chosen:
        raise ValueError("methods is empty. Name at least one, or pass None for the default six.")
    return chosen
