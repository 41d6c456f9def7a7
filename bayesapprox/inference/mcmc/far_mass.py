"""Mass so slight that chains seldom or never visit it, yet so far away that it moves a weight's mean.

A plateau under a wide flat prior is the usual case. R-hat and the effective sample size are computed from ranks, so
neither can show it. The search knows of it, as slices or light modes.
"""

import numpy as np

from bayesapprox.core import policy
from bayesapprox.core.doubts import Cause, Doubt
from bayesapprox.inference.mcmc.chains import Chains
from bayesapprox.inference.probes.search import ModeSearch
from bayesapprox.numerics.draws import normalise

#: Mass is far from a weight's median beyond this many mean absolute deviations.
_FAR = 20.0


@np.errstate(all="ignore")
def undersampled(search: ModeSearch, chains: Chains) -> list[Doubt]:
    """A doubt if the draws are too few to give the far mass its due in some weight's mean.

    Parts with shares pᵢ at distances Dᵢ add Σ pᵢDᵢ to a mean, and n draws give that a standard error of
    √(Σ pᵢDᵢ² / n). Where no draw is expected there, the error is the whole sum instead.
    """
    parts = search.modes + search.slices
    if len(parts) < 2 or search.improper:
        return []
    density = search.density
    shares = normalise(np.array([part.log_mass for part in parts]))[0]
    places = density.to_declared(np.array([part.w for part in parts]))
    draws = density.to_declared(np.concatenate(chains.draws))
    median = np.median(draws, axis=0)
    distances = np.abs(places - median)
    deviations = np.abs(draws - median)
    cutoff = _FAR * deviations.mean(0)
    far_distances = np.where(distances > cutoff, distances, 0)
    expected = shares @ far_distances
    drawn = np.where(deviations > cutoff, deviations, 0).mean(0)
    error = np.minimum(np.sqrt(shares @ far_distances**2 / chains.ess), np.maximum(expected, drawn))
    # The unit is that of the metric "weights", in which far mass cannot inflate an sd without limit.
    sd = np.sqrt(draws.var(0) + shares @ far_distances**2)
    deviation = deviations.mean(0) - drawn + expected
    error = np.nan_to_num(error / np.minimum(sd, policy.MOST_SD_PER_DEVIATION * deviation))
    worst = error.argmax()
    if error[worst] <= policy.MOST_FAR_MASS_ERROR:
        return []
    name = density.declared.names[worst]
    place = places[(shares * far_distances[:, worst]).argmax(), worst]
    share = shares @ (far_distances[:, worst] > 0)
    message = (
        f"The mean and sd of {name} have not converged: about {share:.1g} of the mass lies far out, near {place:.2g}, "
        f"and the chains have too few draws there. Report the median and an interval, or give {name} a narrower prior."
    )
    return [Doubt(Cause.UNMIXED, message, weights_only=True)]
