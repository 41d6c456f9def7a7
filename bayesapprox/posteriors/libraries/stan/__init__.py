"""The bridge to Stan."""

import os
from typing import Any

from bayesapprox.posteriors.bridge import Bridge, Bridged, bridged, require


def from_stan(
    program: Any,
    data: Any = None,
    *,
    beta: float = 1.0,
    tempering: str = "likelihood",
    power: str | None = None,
    init: Any = None,
) -> Bridged:
    """The posterior of a Stan program: the path of a .stan file, a CmdStanPy model, or a `bridgestan.StanModel`.

    `data` is a dict or the path of a JSON file; a `StanModel` holds its own. The weights are the program's parameters.
    Transformed parameters and generated quantities can be named in `quantities`, and a `log_lik` gives `loo`.

    `tempering` is "likelihood", for prior · likelihood^β, or "posterior", for (prior · likelihood)^β. At β ≠ 1 the
    first needs `power`, the name of a real data variable by which the program multiplies its log likelihood.

    `init`, a dict or a JSON file, gives some parameters the values from which optimisers start. The rest start where
    their unconstrained coordinates are 0.
    """
    require("stan", "bridgestan", "stanli")
    from bayesapprox.posteriors.libraries.stan.data import read_named
    from bayesapprox.posteriors.libraries.stan.program import StanProgram
    from bayesapprox.posteriors.libraries.stan.source import read

    return bridged(StanProgram(read(program, data), power, read_named(init, "init"))).at(beta, tempering=tempering)


def _recognises(model: Any) -> bool:
    if isinstance(model, str | os.PathLike):
        return os.fspath(model).lower().endswith(".stan")
    return any(kind.__name__ in ("CmdStanModel", "StanModel") for kind in type(model).__mro__)


BRIDGES = [Bridge("Stan", from_stan, _recognises)]
