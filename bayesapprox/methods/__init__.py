"""The methods, one a file. Those in a file's `METHODS` are known by name to `compare` and the command line."""

from collections.abc import Mapping
from typing import Any

from bayesapprox.core.density import Density
from bayesapprox.core.registry import registered
from bayesapprox.inference.groups import has_groups
from bayesapprox.methods.base import Method
from bayesapprox.numerics.arrays import one_of
from bayesapprox.posteriors.networks import network_of

BY_NAME: dict[str, Method] = registered(__name__, "METHODS")
DEFAULT = "map", "mle", "closed-form", "laplace", "taylor", "emcee"
#: Above this many weights emcee takes far longer than the reference, and the variational fits take its place.
_MANY, _DEFAULT_FOR_MANY = 128, (*DEFAULT[:-1], "mean-field-vi", "low-rank-vi")
_DEFAULT_FOR_NETWORKS = "map", "ensemble", "last-layer-laplace", "kronecker-laplace", "linearised-gauss-newton-laplace"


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


def default_for(posterior: Density | None) -> tuple[str, ...]:
    if posterior is not None and has_groups(posterior):
        return (*DEFAULT, "marginal-laplace")
    if posterior is not None and network_of(posterior):
        return _DEFAULT_FOR_NETWORKS
    many = posterior is not None and posterior.has_gradient and len(posterior.space) > _MANY
    return _DEFAULT_FOR_MANY if many else DEFAULT


def labelled(methods: Any, posterior: Density | None = None) -> dict[str, Method]:
    """Methods by label: from None for the posterior's default ones, one method, a list, or a dict."""
    if isinstance(methods, Mapping):
        chosen = {str(label): as_method(method) for label, method in methods.items()}
    else:
        single = isinstance(methods, str) or hasattr(methods, "fit")
        listed = default_for(posterior) if methods is None else [methods] if single else methods
        chosen = {}
        for method in map(as_method, listed):
            if method.name in chosen:
                raise ValueError(f"Two methods are named {method.name!r}. Pass a dict from label to method.")
            chosen[method.name] = method
    if not chosen:
        raise ValueError("methods is empty. Name at least one, or pass None for the default ones.")
    return chosen
