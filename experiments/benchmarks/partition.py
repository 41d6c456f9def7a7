"""What does an automatic Z_E cost, beside the same model with `log_partition` given?"""

import sys
import time

import numpy as np
import pandas as pd
from scipy import special

import bayesapprox as ba
from experiments import common

options = common.options(__doc__, "benchmarks")
rng, ROWS = np.random.default_rng(0), 500
x = rng.normal(size=ROWS)
y = 1 + 2 * x + rng.normal(size=ROWS)


def scaled(rho, z):
    """A fixed shape ρ with ∫exp(−ρ) = z, whose log scale is the third weight."""
    return lambda r, a: rho(r * np.exp(-a)), lambda a: a + np.log(z)


def huber(u):
    return np.where(np.abs(u) < 1, u * u / 2, np.abs(u) - 0.5)


#: The kind of energy; E of the residual and the third weight; and log Z_E of that weight.
ENERGIES = {
    "Gaussian": ("quadratic", *scaled(lambda u: u * u / 2, np.sqrt(2 * np.pi))),
    "Student-t": ("smooth", *scaled(lambda u: 2.5 * np.log1p(u * u / 4), 8 / 3)),
    "pseudo-Huber": ("smooth", *scaled(lambda u: np.sqrt(1 + u * u), 2 * special.k1(1))),
    "quartic": ("smooth", *scaled(lambda u: np.square(u * u), 2 * special.gamma(1.25))),
    "Student-t, learned tails": (
        "smooth",
        lambda r, a: (0.5 + np.exp(a)) * np.log1p(r * r / 4),
        lambda a: np.log(2) + special.betaln(0.5, np.exp(a)),
    ),
    "absolute": ("kinked", *scaled(np.abs, 2)),
    "Huber": ("kinked", *scaled(huber, np.sqrt(2 * np.pi) * special.erf(0.5**0.5) + 2 * np.exp(-0.5))),
    "pinball, learned slope": ("kinked", lambda r, a: np.maximum(r, -np.exp(a) * r), lambda a: np.log1p(np.exp(-a))),
}


def regression(energy, log_z):
    """The posterior with Z_E given, and with it automatic."""
    return (
        ba.Posterior(
            ba.EnergyModel(lambda w, y, x: energy(y - w[0] - w[1] * x, w[2]), [1, 2, 0], log_partition=z), x, y
        )
        for z in (lambda w, x, beta: log_z(w[2]), None)
    )


def negative_binomial(log_mean, shape, rows=146):
    """The same for counts. The weights are a line for the log mean, and the log shape."""
    counts = rng.negative_binomial(shape, shape / (shape + np.exp(log_mean + 0.4 * x[:rows])))

    def energy(w, y, x):
        log_odds = w[0] + w[1] * x - w[2]
        return special.gammaln(y + 1) - special.gammaln(y + np.exp(w[2])) + y * np.logaddexp(0, -log_odds)

    def log_z(w, x, beta):
        return special.gammaln(np.exp(w[2])) + np.exp(w[2]) * np.logaddexp(0, w[0] + w[1] * x - w[2])

    init = [log_mean, 0.4, np.log(shape)]
    return (ba.Posterior(ba.EnergyModel(energy, init, ba.Counts(), z), x[:rows], counts) for z in (log_z, None))


MODELS = {name: (kind, regression(energy, log_z)) for name, (kind, energy, log_z) in ENERGIES.items()}
MODELS["negative binomial, mean 16"] = "counts", negative_binomial(2.8, 1.3)
MODELS["negative binomial, mean 400"] = "counts", negative_binomial(6, 5)


def seconds(density, calls):
    start = time.process_time()
    for w in calls:
        density.log_density(w)
    return (time.process_time() - start) / np.size(calls) * 3


rows = []
for name, (kind, (given, automatic)) in MODELS.items():
    W = ba.Emcee(400).fit(given).sample(32)
    if (error := np.abs(given.log_density(W) - automatic.log_density(W)).max() / len(given.y)) > 1e-6:
        sys.exit(f"The automatic log Z_E of the {name} energy is off by {error:.2g}.")
    for called, calls in {"one at a time": W, "32 at a time": W[None]}.items():
        # The two take turns, so that a busy spell of the machine slows both.
        pairs = [(seconds(given, calls), seconds(automatic, calls)) for _ in range(1 if options.quick else 7)]
        (fast, slow), ratio = np.median(pairs, axis=0), np.median([b / a for a, b in pairs])
        rows.append((name, kind, called, 1e6 * fast, 1e6 * slow, ratio, error))
table = pd.DataFrame(rows, columns=["energy", "kind", "called", "given_us", "automatic_us", "ratio", "log_z_error"])
common.save_table(options, "partition", table)
