"""Sentences on the coefficients of a table that the prior drives, or moves away from where the rows put them."""

from bayesapprox.core.wording import option
from bayesapprox.fits import sensitivity
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.draws import Point
from bayesapprox.fits.quantities import Quantities
from bayesapprox.tables.coefficients import coefficient_names
from bayesapprox.tables.posterior import TablePosterior
from bayesapprox.tables.prior import LOG_UNIFORM_NOISE

_DRAWS = 4000
#: Of more coefficients some would be flagged by chance, and with more weights the draws would cost more than the fit.
_MOST_COEFFICIENTS, _MOST_WEIGHTS = 100, 2000


def prior_remarks(fit: Approximation) -> list[str]:
    """They are none for a point estimate, which has no draws to reweight, and for a fit that is not from a table."""
    posterior = fit.posterior
    if not isinstance(posterior, TablePosterior) or isinstance(fit, Point) or len(posterior.names) > _MOST_WEIGHTS:
        return []
    names = coefficient_names(posterior)
    if getattr(posterior.model, "noise_prior", None) == LOG_UNIFORM_NOISE:
        names.remove("noise")  # that prior has no width for anyone to reconsider
    if len(names) > _MOST_COEFFICIENTS:
        return []
    remarks = sensitivity.remarks(Quantities(posterior, names), fit.sample(_DRAWS))
    blamed = {name for remark in remarks for name in remark.blamed}
    sentences = list(map(str, remarks))
    if blamed.intersection(posterior.slopes):
        sentences.append(f"{option('prior_sd')} sets the prior's width on the slopes.")
    if posterior.encoding.groups and any(name.startswith("sd(") for name in blamed):
        sentences.append(f"{option('group_sd')} sets the prior's mean of the groups' sds.")
    return sentences
