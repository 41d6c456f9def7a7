"""The bridge to NumPyro."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from bayesapprox.posteriors.bridge import Bridge, Bridged, bridged, require


def from_numpyro(
    model: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    beta: float = 1.0,
    tempering: str = "likelihood",
    prior_terms: Iterable[str] = (),
    init: Mapping[str, Any] | None = None,
    target: str | None = None,
) -> Bridged:
    """The posterior of a NumPyro model, which is called as `model(*args, **kwargs)` with the observed data among them.

    `tempering` is "likelihood", for prior · likelihood^β, or "posterior", for (prior · likelihood)^β. A `factor` counts
    as likelihood unless `prior_terms` names it. `init` gives some latent variables, by name, the values from which
    optimisers start; the rest start in the middle of their priors. Of several observed variables, `target` names the
    one to predict.
    """
    require("numpyro", "numpyro")
    from bayesapprox.posteriors.libraries.numpyro.program import NumPyroProgram

    program = NumPyroProgram(model, args, kwargs or {}, prior_terms, init or {}, target)
    return bridged(program).at(beta, tempering=tempering)


def _recognises(model: Any) -> bool:
    """A NumPyro model is a plain function. It is told from any other by what its module has imported."""
    function = inspect.unwrap(getattr(model, "func", model))
    enclosed = inspect.getclosurevars(function).nonlocals if inspect.isfunction(function) else {}
    nearby = [function, *getattr(function, "__globals__", {}).values(), *enclosed.values()]
    origins = (each.__name__ if inspect.ismodule(each) else getattr(each, "__module__", None) for each in nearby)
    return callable(model) and any(str(origin).partition(".")[0] == "numpyro" for origin in origins)


BRIDGES = [Bridge("NumPyro", from_numpyro, _recognises)]
