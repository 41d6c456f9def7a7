"""What a posterior assumes, in sentences."""

from bayesapprox.core.density import Density
from bayesapprox.posteriors.bridge import Bridged
from bayesapprox.posteriors.posterior import Posterior


def assumptions(posterior: Density) -> list[str]:
    """For one that did not come from a table, which has its own."""
    if isinstance(posterior, Bridged):
        return posterior.describe()
    if not isinstance(posterior, Posterior):
        return [f"A log density with no model of the data. Weights: {len(posterior.names):,}."]
    prior = posterior.regularizer
    named = "flat" if prior is None else getattr(prior, "__name__", repr(prior))
    named = "your own" if " at 0x" in named or named == "<lambda>" else named
    return [f"Model: {posterior.model!r}, fitted to {len(posterior.y):,} rows.", f"Prior: {named}."]
