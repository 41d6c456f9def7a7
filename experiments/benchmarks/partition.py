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


def posterior(energy, **given):
    return ba.Posterior(ba.EnergyModel(lambda w, y, x: energy(y - w[0] - w[1] * x, w[2]), [1, 2, 0], **given), x, y)


def seconds(density, calls):
    start = time.perf_counter()
    for w in calls:
        density.log_density(w)
    return (time.perf_counter() - start) / np.size(calls) * 3


rows = []
for name, (kind, energy, log_z) in ENERGIES.items():
    given, automatic = posterior(energy, log_partition=lambda w, x, beta, log_z=log_z: log_z(w[2])), posterior(energy)
    W = ba.Emcee(400).fit(given).sample(32)
    if (error := np.abs(given.log_density(W) - automatic.log_density(W)).max() / ROWS) > 1e-6:
        sys.exit(f"The automatic log Z_E of the {name} energy is off by {error:.2g}.")
    for called, calls in {"one at a time": W, "32 at a time": W[None]}.items():
        # The two take turns, so that a busy spell of the machine slows both.
        pairs = [(seconds(given, calls), seconds(automatic, calls)) for _ in range(1 if options.quick else 7)]
        (fast, slow), ratio = np.median(pairs, axis=0), np.median([b / a for a, b in pairs])
        rows.append((name, kind, called, 1e6 * fast, 1e6 * slow, ratio, error))
table = pd.DataFrame(rows, columns=["energy", "kind", "called", "given_us", "automatic_us", "ratio", "log_z_error"])
common.save_table(options, "partition", table)
