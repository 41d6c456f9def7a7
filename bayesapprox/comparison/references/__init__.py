"""The references, one a file, and the choice among them."""

import numpy as np

from bayesapprox.comparison.references.base import Given, Reference
from bayesapprox.comparison.references.ensembles import EnsembleReference
from bayesapprox.comparison.references.quadrature import Quadrature
from bayesapprox.core.density import Density
from bayesapprox.core.errors import Improper, NotApplicable, NotConverged
from bayesapprox.inference.mode_search import ModeSearch
from bayesapprox.methods.closed_form import ClosedForm


def best_reference(density: Density, max_evaluations: int | None, rng: np.random.Generator) -> Reference:
    """The closed form; else quadrature, in up to three dimensions and if it converges; else sampling."""
    try:
        return Given(ClosedForm().fit(density), "closed-form")
    except NotApplicable:
        pass
    free = density.metered(max_evaluations or np.inf).unconstrained()
    budget = max_evaluations or (2_000_000 if density.batched else 500_000)
    search = ModeSearch(free, rng).run(patience=32 if len(free.space) <= 3 else 20, most=400, budget=budget / 3)
    if len(free.space) <= 3 and search.saturated:
        try:
            return Quadrature(search, min(budget / 3, free.meter.left / 2))
        except Improper as error:
            search.doubt = f"The posterior cannot be integrated: {error}."
        except NotConverged:
            pass
    return EnsembleReference(search, budget - free.meter.spent)
