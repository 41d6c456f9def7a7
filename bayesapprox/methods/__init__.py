"""The methods, one a file. Those in a file's `METHODS` are known by name to `compare` and the command line."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from bayesapprox.core.density import Density
from bayesapprox.core.errors import OutOfEvaluations
from bayesapprox.core.registry import registered
from bayesapprox.inference.groups import has_groups
from bayesapprox.inference.latent.split import FEW_ELEMENTS, looks_hierarchical
from bayesapprox.inference.survey import is_network
from bayesapprox.methods.base import Method
from bayesapprox.methods.laplace import Laplace
from bayesapprox.methods.marginal_laplace import MarginalLaplace
from bayesapprox.methods.mcmc import Emcee
from bayesapprox.numerics.arrays import one_of
from bayesapprox.posteriors.networks import is_too_large, network_of
from bayesapprox.posteriors.predicts import Predicts

BY_NAME: dict[str, Method] = registered(__name__, "METHODS")
DEFAULT = "map", "mle", "closed-form", "laplace", "taylor", "emcee"
#: Above this many weights emcee takes far longer than the reference, and the variational fits take its place.
_MANY, _DEFAULT_FOR_MANY = 128, (*DEFAULT[:-1], "mean-field-vi", "low-rank-vi")
#: The evaluations, beyond one for each weight, that it may take to see whether a model is a hierarchy.
_CHOOSING = 10_000
_MARGINAL = "marginal-laplace", "corrected-marginal-laplace"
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
    """The names of the methods that suit it."""
    if posterior is None:
        return DEFAULT
    if has_groups(posterior):
        return "map", "mle", *_MARGINAL
    if network_of(posterior):
        return _DEFAULT_FOR_NETWORKS
    if _is_hierarchy(posterior):
        return _MARGINAL
    return _DEFAULT_FOR_MANY if posterior.has_gradient and len(posterior.space) > _MANY else DEFAULT


def default_quantities(posterior: Density, has_test_inputs: bool = False) -> list[str] | None:
    """What is judged if the user does not say. For a hierarchy it is the coefficients and sds, and not the predictive,
    which hardly depends on the sds. Test inputs for another library's model are taken as asking for its predictive."""
    if has_groups(posterior):
        return [name for name, values in posterior.variables(posterior.init[None]).items() if values.ndim == 1]
    if has_test_inputs or not isinstance(posterior, Predicts) or network_of(posterior) or not _is_hierarchy(posterior):
        return None
    variables = posterior.space.split(posterior.init[None])
    return [name for name, values in variables.items() if values.size <= FEW_ELEMENTS] or None


def _is_hierarchy(posterior: Density) -> bool:
    with suppress(OutOfEvaluations):
        return looks_hierarchical(posterior.metered(_CHOOSING + len(posterior.space)).unconstrained())
    return False


def stand_in_for(posterior: Density, needs_evidence: bool) -> Method | None:
    """What stands for a posterior with no closed form when β is chosen. None where only the reference will do."""
    if is_too_large(posterior) or (is_network(posterior) and needs_evidence):
        return Laplace(curvature="kronecker")
    if is_network(posterior):
        return None
    return MarginalLaplace(corrected=True) if has_groups(posterior) else Emcee()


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
