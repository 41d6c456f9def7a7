"""The predictive's density where the weights' uncertainty dwarfs the noise.

There a sum over a few thousand weight vectors is a comb of spikes. So a component much narrower than the spread of the
components' means is widened, and drawn in towards their centre to keep the variance (Liu and West 2001). That is exact
when the means are Gaussian, or log-normal, which is usual for a rate.
"""

import numpy as np

from bayesapprox.models.distributions import Distribution
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.draws import quantiles

#: The width of a widened component, in sds of the means. It takes about 6% off their skewness.
BANDWIDTH = 0.2
_GAUSSIAN_FIFTH = 0.507  # the shortest interval that holds a fifth of a standard normal


def uncertain(distribution: Distribution, weights: Array) -> Array:
    """The rows (m,) at which the weights give more than twice the variance that the noise does."""
    noise, spread = distribution.variance_parts(weights)
    return (spread > 2 * noise) & ~distribution.censored


def log_densities(distribution: Distribution, weights: Array, y: Array, discrete: bool, parts: Array) -> Array:
    """At y (g, m), for each way (p, k) of weighting the components: (p, g, m)."""
    means, variances = distribution.moments()
    side = np.sign(means[0]) * (np.sign(means) == np.sign(means[0])).all(0)
    logged = (side != 0) & (_skewness(np.log(np.abs(means)), weights) < _skewness(means, weights))

    def scaled(values: Array) -> tuple[Array, Array]:
        """On the scale on which the means are more nearly Gaussian, and that scale's slope."""
        return np.where(logged, np.log(side * values), values), np.where(logged, 1 / np.abs(values), 1)

    centres, slopes = scaled(means)
    middle = weights @ centres
    sd = np.sqrt(weights @ np.square(centres - middle))
    # Where the means have several modes, it is the narrowest that must not be blurred.
    ladder = quantiles(centres, weights, np.linspace(0.025, 0.975, 20))
    width = BANDWIDTH * np.minimum(sd, 1.5 * (ladder[4:] - ladder[:-4]).min(0) / _GAUSSIAN_FIFTH)
    added = width**2 - variances * slopes**2
    narrow = (added > 0) & ((width > 1.5 * slopes) | (not discrete))
    drawn_in = middle + (centres - middle) * np.sqrt(1 - np.where(narrow, added, 0) / sd**2)
    found = []
    for row in y:
        place, slope = scaled(row)
        squares = np.square((place - drawn_in) / width)
        each = widened = np.log(slope / width / np.sqrt(2 * np.pi)) - squares / 2
        # Away from every component, the noise's own tails may be the heavier.
        beyond = ~(squares.min(0) < 1)
        if beyond.any() or not narrow.all():
            plain = distribution.log_prob(row)
            each = np.where(narrow, np.where(beyond, np.fmax(widened, plain), widened), plain)
        found.append(_log_mixed(each, parts))
    return np.swapaxes(found, 0, 1)


def _log_mixed(log_densities: Array, parts: Array) -> Array:
    """(k, m) and weights (p, k) → (p, m). Terms are kept from underflowing, which makes exp many times slower."""
    top = log_densities.max(0)
    relative = np.fmax(log_densities - top, -300)
    return top + np.log(parts @ np.exp(relative, out=relative))


def _skewness(values: Array, weights: Array) -> Array:
    centred = values - weights @ values
    squares = np.square(centred)
    return np.abs(weights @ (squares * centred)) / (weights @ squares) ** 1.5
