"""One source fitted to noisy data that may hold a second: a star in an image, or a line in a spectrum.

The density is level between the sources, so no climb leads from one to the other. Given its place, the source's flux
and the background are Gaussian. So a fine grid about each source that was planted gives the posterior.
"""

import numpy as np
from scipy import special

import bayesapprox as ba
from experiments.audit.truth import DRAWS, Problem, sobol

_FLUX_SD = 20.0
#: In the sources' widths: half the side of the grid about each.
_REACH = 1.0


def source(rng, largest, axes, others):
    """Its place has one weight on each of the `axes`. The fit starts at the first of 1 + `others` sources."""
    side = int(rng.choice([48, 96, 160] if axes == 2 else [500, 2000]))
    width = rng.uniform(1, 1.6)
    pixels = np.arange(side)

    def profile(centres):
        return np.exp(-np.square(pixels - centres[:, None]) / (2 * width**2))

    # The sources lie in different halves of the first axis, and each is worth 100 to 250 nats.
    places = rng.uniform(0.1, 0.9, (1 + others, axes)) * side
    places[:, 0] = (rng.permutation(2)[: 1 + others] + rng.uniform(0.15, 0.85, 1 + others)) * side / 2
    fluxes = np.sqrt(2 * rng.uniform(100, 250, 1 + others) / (np.sqrt(np.pi) * width) ** axes)
    data = rng.normal(size=(side,) * axes)
    for place, flux in zip(places, fluxes, strict=True):
        across, *down = profile(place)
        data += flux * (np.outer(across, *down) if down else across)

    def given(P):
        """At places (k, axes): the precision (k, 2, 2) of the flux and the background, and that times their mean."""
        profiles = [profile(column) for column in P.T]
        overlap = profiles[0] @ data if axes == 1 else np.vecdot(profiles[0] @ data, profiles[1])
        square = np.prod([np.square(each).sum(1) for each in profiles], axis=0) + _FLUX_SD**-2
        total = np.prod([each.sum(1) for each in profiles], axis=0)
        precision = np.array([[square, total], [total, np.full(len(P), data.size + 1.0)]])
        return np.moveaxis(precision, 2, 0), np.column_stack([overlap, np.full(len(P), data.sum())])

    def log_prob(W):
        precision, linear = given(W[:, :axes])
        return np.vecdot(W[:, axes:], linear - np.vecdot(precision, W[:, None, axes:]) / 2)

    draws, log_weights = zip(*(_about(place, width, given, rng) for place in places), strict=True)
    weights = special.softmax(np.concatenate(log_weights))
    init = [*places[0].round(), fluxes[0], 0]
    return Problem(
        _density(rng, log_prob, init, side, axes), np.vstack(draws)[weights > 1e-14], weights[weights > 1e-14]
    )


def _about(place, width, given, rng):
    """Draws near one source, with log weights on a scale that all the sources share."""

    def conditional(P):
        precision, linear = given(P)
        mean = np.linalg.solve(precision, linear[..., None])[..., 0]
        return mean, precision, (np.vecdot(mean, linear) - np.linalg.slogdet(precision)[1]) / 2

    axes = len(place)
    grid = place + _REACH * width * (2 * sobol(rng, axes, 2**12) - 1)
    mass = special.softmax(conditional(grid)[2])
    centre = mass @ grid
    sd = 1.3 * np.sqrt(mass @ np.square(grid - centre))
    z = special.ndtri(sobol(rng, axes + 2, DRAWS))
    P = centre + sd * z[:, :axes]
    mean, precision, log_marginal = (
        np.concatenate(part) for part in zip(*map(conditional, np.split(P, 16)), strict=True)
    )
    rest = mean + np.linalg.solve(np.linalg.cholesky(precision).mT, z[:, axes:, None])[..., 0]
    return np.hstack([P, rest]), log_marginal + np.square(z[:, :axes]).sum(1) / 2 + np.log(sd).sum()


def _density(rng, log_prob, init, side, axes):
    """With bounds on the place; or, as people write it for emcee, with −∞ beyond them."""
    if rng.random() < 0.6:
        return ba.LogDensity(log_prob, init, bounds=[(0, side - 1)] * axes + [None] * 2, batched=True)

    def walled(W):
        inside = ((W[:, :axes] >= 0) & (W[:, :axes] <= side - 1)).all(1)
        return np.where(inside, log_prob(W), -np.inf)

    return ba.LogDensity(walled, init, batched=True)
