"""The fit command's default: the quickest method whose own check passes, and failing that a sampler."""

from bayesapprox.cli import terminal
from bayesapprox.core.density import Density
from bayesapprox.core.doubts import Cause, Doubt
from bayesapprox.core.errors import NotApplicable, NotConverged
from bayesapprox.fits.approximation import Approximation
from bayesapprox.methods import BY_NAME, check, default_for
from bayesapprox.methods.base import Method
from bayesapprox.methods.mcmc import Emcee
from bayesapprox.methods.nuts import NUTS
from bayesapprox.posteriors.networks import network_of
from bayesapprox.posteriors.posterior import Posterior

#: Taylor's correction for skew matters where there are few rows for each weight, and is quick if the weights are few.
_FEW_ROWS_A_WEIGHT, _FEW_WEIGHTS = 100, 20
#: With this effective sample size, the end of a 90% interval has an error of about a hundredth of its width.
_PUBLISHABLE_ESS = 4000
#: A fit's estimate of its own error leaves out what could be noise, so a shortcut must pass with room to spare.
_MOST_ERROR = 0.6 * check.TOLERANCE


def first_that_passes(posterior: Density, seed: int) -> Approximation:
    """Try ever better methods, saying on standard error why each was passed over."""
    doubted: Approximation | None = None
    for name in _shortcuts(posterior):
        try:
            fit = BY_NAME[name].fit(posterior, seed)
        except (NotApplicable, NotConverged):
            continue
        # No method follows all the modes of a network, so going on would only cost time.
        if not (objection := _objection(fit)) or network_of(posterior):
            return fit
        terminal.say(terminal.paragraphs([f"{name} did not pass its own check. {objection}"]), aside=True)
        doubted = fit

    sampler = _sampler(posterior)
    if doubted is None:
        reason = f"No quick method applies to this model, so {sampler.name} samples it."
    else:
        reason = f"So {sampler.name} samples it. To keep the quick answer instead, pass --method {doubted.method}."
    terminal.say(terminal.paragraphs([reason]) + "\n", aside=True)
    try:
        return sampler.fit(posterior, seed)
    except (NotApplicable, NotConverged) as error:
        if doubted is None:
            raise
        failure = Doubt(Cause.SAMPLER, f"Sampling failed, so this fit could not be improved on. {error}")
        return doubted.labelled(doubted.method, failure)


def _shortcuts(posterior: Density) -> list[str]:
    """The quick methods that may suit it, cheapest first."""
    if "corrected-marginal-laplace" in default_for(posterior):
        return ["corrected-marginal-laplace"]
    if posterior.roughness:
        return ["closed-form"]
    d = len(posterior.space)
    small = isinstance(posterior, Posterior) and d <= _FEW_WEIGHTS and len(posterior.y) < _FEW_ROWS_A_WEIGHT * d
    return ["closed-form", "taylor" if small else "laplace", "psis"]


def _sampler(posterior: Density) -> Method:
    return (NUTS if posterior.has_gradient else Emcee)(min_ess=_PUBLISHABLE_ESS)


def _objection(fit: Approximation) -> str | None:
    """Why a better method is needed, if one is. The model's own caveats would hold for any method."""
    warnings = [doubt.message for doubt in fit.doubts if doubt.cause is not Cause.MODEL]
    if warnings:
        return warnings[0]
    if (error := fit.diagnostics.get("interval_error", 0)) > _MOST_ERROR:
        return f"An interval is out by about {error:.2g} of its width."
    return None
