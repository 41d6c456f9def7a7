"""Sensitivity to the prior by power-scaling (Kallioinen, Paananen, Bürkner and Vehtari 2024).

The prior, and then the likelihood, is raised to a power near 1 by reweighting draws. The sensitivity is the rate at
which a quantity's distribution then moves, in cumulative Jensen–Shannon distance for each doubling of the power.
"""

from typing import TYPE_CHECKING

import numpy as np

from bayesapprox.core.capabilities import HasPrior
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable
from bayesapprox.fits.quantities import Quantities
from bayesapprox.inference.groups import groups_of
from bayesapprox.numerics.arrays import Array, first_few
from bayesapprox.numerics.diagnostics import array_stats
from bayesapprox.numerics.draws import normalise

if TYPE_CHECKING:
    import pandas as pd

_POWER, _LEAST_EVENTS = 1.01, 40
#: The paper's threshold, which for a Gaussian is a shift of about 0.3 sd when the power doubles.
SENSITIVE = 0.05
_REMARKS = {
    "prior-driven": "The prior drives {}: the data say little there, so another prior would give another answer.",
    "conflict": "The prior and the data pull {} in different ways, and both matter. Check that the prior is meant.",
}


def _sensitivity(part: Density, W: Array, values: Array) -> Array:
    log_density = part.values(W)
    if not np.isfinite(log_density).all():
        raise NotApplicable("This fit has draws where the posterior is zero, so they cannot be reweighted.")
    lower, upper = (normalise((power - 1) * log_density)[0][None] for power in (1 / _POWER, _POWER))
    # A constant does not move, and an event that few draws meet moves only by chance.
    varies = (values != np.median(values, axis=0)).sum(0) >= _LEAST_EVENTS
    found = np.zeros(values.shape[1])
    for j in np.flatnonzero(varies):
        found[j] = array_stats().power_scale_sense(values[None, :, j], lower, upper, 1 / _POWER, _POWER)
    return found


def power_scaling(quantities: Quantities, W: Array, only_if_sensitive: bool = False) -> "pd.DataFrame":
    """From draws (k, d). With `only_if_sensitive` the likelihood is not evaluated unless the prior matters."""
    import pandas as pd

    posterior = quantities.posterior
    if not isinstance(posterior, HasPrior):
        raise NotApplicable(
            "This density is all in one piece, so its prior cannot be scaled apart from its likelihood."
        )
    values = quantities(W)
    scaled = W
    if groups := groups_of(posterior):  # as the paper advises, only the top level of a hierarchical prior is scaled
        scaled = W.copy()
        scaled[:, groups.effects] = 0
    prior, likelihood = _sensitivity(posterior.prior(), scaled, values), np.full(values.shape[1], np.nan)
    if (prior >= SENSITIVE).any() or not only_if_sensitive:
        likelihood = _sensitivity(posterior.without_prior(), W, values)
    diagnosis = np.where(~(prior >= SENSITIVE), "", np.where(likelihood < SENSITIVE, "prior-driven", "conflict"))
    columns = {"prior": prior, "likelihood": likelihood, "diagnosis": diagnosis}
    return pd.DataFrame(columns, index=pd.Index(quantities.names, name="quantity"))


def remarks(table: "pd.DataFrame") -> list[str]:
    """A sentence for each diagnosis in what `power_scaling` gave, which names the most sensitive quantities."""
    found = []
    for diagnosis, remark in _REMARKS.items():
        if names := table[table.diagnosis == diagnosis].sort_values("prior", ascending=False).index.tolist():
            found.append(remark.format(first_few(map(repr, names), 4)))
    return found
