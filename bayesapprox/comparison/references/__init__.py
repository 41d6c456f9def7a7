"""The references, one a file, and the choice among them."""

from contextlib import suppress

import numpy as np

from bayesapprox.comparison.references.base import Exact, Reference
from bayesapprox.comparison.references.ensembles import EnsembleReference
from bayesapprox.comparison.references.groups import GroupReference
from bayesapprox.comparison.references.nuts import NutsReference
from bayesapprox.comparison.references.quadrature import Quadrature
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable, NotConverged
from bayesapprox.inference.explore.search import ModeSearch
from bayesapprox.inference.groups import has_groups
from bayesapprox.methods.closed_form import ClosedForm
from bayesapprox.numerics.arrays import Array

#: Among more weights the search for modes is dear and independent proposals fail, so NUTS takes over if it can.
_MOST_FOR_ENSEMBLES = 50


def best_reference(density: Density, max_evaluations: int | None, rng: np.random.Generator) -> Reference:
    """The closed form; else quadrature, in up to three dimensions and if it converges; else sampling.

    It begins from the `findings` of the methods, and adds its own.
    """
    if has_groups(density):
        return GroupReference(density, max_evaluations, rng)
    with suppress(NotApplicable):
        return Exact(ClosedForm().fit(density))
    free = density.metered(max_evaluations or np.inf).unconstrained()
    budget, few = max_evaluations or (2_000_000 if density.batched else 500_000), len(free.space) <= 3
    if density.has_gradient and len(free.space) > _MOST_FOR_ENSEMBLES:
        return NutsReference(free, rng, budget, _highest_points(free))
    search = ModeSearch.from_findings(free, rng).run((32 if few else 16) * (1 + density.batched), budget / 3)
    # It has followed the tails of the heaviest mode, where a method may have looked out from a slight one.
    density.findings.doubt = search.improper
    # A lattice grows from the modes, so it cannot serve a funnel, whose mass is far from any.
    if few and not search.doubt and not search.in_a_funnel:
        with suppress(NotConverged):
            return Quadrature(search, min(budget / 3, free.meter.left / 2))
    # A long search for a mode that does not exist must not leave nothing to sample with.
    return EnsembleReference(search, min(max(budget - free.meter.spent, budget / 2), free.meter.left))


def _highest_points(density: Density) -> Array | None:
    """A draw of each fit, highest first. A chain that starts there and stays apart shows a missed mode."""
    if not density.findings.points:
        return None
    points = density.declared.space.transform.unconstrain(np.array([each[0] for each in density.findings.points]))
    points = points[np.isfinite(points).all(1)]
    return points[np.argsort(-density.values(points))] if len(points) else None
