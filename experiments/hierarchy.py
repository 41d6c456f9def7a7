"""How cold must a hierarchy be before each form of Laplace's method is good enough: joint, marginal or corrected?"""

import common
import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp, softmax

import bayesapprox as ba

options = common.options(__doc__)
GROUPS, ROWS = 40, 4
BETAS = [1] if options.quick else [0.5, 1, 2, 4, 16, 64, 256, 1024, 4096]
METHODS = {
    "joint": ba.Laplace(diagnose=False),
    "marginal": ba.MarginalLaplace(),
    "corrected": ba.MarginalLaplace(corrected=True),
}
TOLERANCE, LEVELS = 0.05, np.array([0.05, 0.5, 0.95])

rng = np.random.default_rng(0)
successes = rng.binomial(ROWS, expit(rng.normal(-0.5, 2, GROUPS)))


# Each group's log odds are intercept + sd · z. Written so, with a standard normal z, the joint density has a mode.
def log_prob(W):
    intercept, sd, z = W[:, :1], W[:, 1:2], W[:, 2:]
    log_odds = intercept + sd * z
    by_group = successes * log_odds - ROWS * np.logaddexp(0, log_odds) - z**2 / 2
    return by_group.sum(1) - intercept[:, 0] ** 2 / 8 - sd[:, 0]


def gradient(W):
    intercept, sd, z = W[:, :1], W[:, 1:2], W[:, 2:]
    residuals = successes - ROWS * expit(intercept + sd * z)
    return np.column_stack([residuals.sum(1) - intercept[:, 0] / 4, (residuals * z).sum(1) - 1, sd * residuals - z])


def exact_sd(beta, near):
    """The edges of a grid of sds, and the mass between them by quadrature. It reaches far beyond the fit `near`."""
    mean, spread = near.mean, near.sd()
    intercepts = mean[0] + spread[0] * np.linspace(-7, 7, 21)
    edges = np.linspace(max(mean[1] - 7 * spread[1], 0), mean[1] + 9 * spread[1], 161)
    sds = (edges[1:] + edges[:-1]) / 2
    z = (1.5 + 7 / np.sqrt(beta)) * np.linspace(-1, 1, 201 + 20 * int(np.sqrt(beta)))
    log_odds = intercepts[:, None, None] + sds[:, None] * z
    with_no_successes = -ROWS * np.logaddexp(0, log_odds) - z**2 / 2
    heights = -beta * (intercepts[:, None] ** 2 / 8 + sds)
    for count, groups in enumerate(np.bincount(successes)):
        heights += groups * logsumexp(beta * (with_no_successes + count * log_odds), axis=2)
    return edges, softmax(heights).sum(0)


posterior = ba.LogDensity(
    log_prob,
    init=[0, 1] + [0] * GROUPS,
    gradient=gradient,
    bounds=[(None, None), (0, None)] + [(None, None)] * GROUPS,
    names=["intercept", "sd", *(f"z[{group}]" for group in range(GROUPS))],
    batched=True,
)
figure, (left, right) = common.panels(1, 2, size=(11.5, 5))

rows = []
for beta in BETAS:
    fits = {label: method.fit(posterior.at(beta)) for label, method in METHODS.items()}
    edges, masses = exact_sd(beta, fits["corrected"])
    exact = np.interp(LEVELS, np.r_[0, np.cumsum(masses)], edges)
    intervals = {"exact": exact} | {label: fit.quantiles(LEVELS)[:, 1] for label, fit in fits.items()}
    for label, (low, median, high) in intervals.items():
        error = np.abs([low, median, high] - exact).max() / (exact[2] - exact[0])
        rows.append({"beta": beta, "method": label, "low": low, "median": median, "high": high, "error": error})
    if beta == 1:
        right.stairs(masses / np.diff(edges), edges, fill=True, color="0.85", label="exact")
        bins = np.linspace(0, 12, 81)
        for fit in fits.values():
            heights = np.histogram(fit.sample(100_000)[:, 1], bins)[0] / 100_000 / np.diff(bins)
            right.plot((bins[1:] + bins[:-1]) / 2, heights, **ba.plots.style(fit.method) | {"marker": ""})
table = pd.DataFrame(rows)

for label, method in METHODS.items():
    own = table[table.method == label]
    left.loglog(own.beta, own.error, label=f"{label} Laplace", **ba.plots.style(method.name))
left.axhline(TOLERANCE, color="black", linewidth=1, label=f"good enough below {TOLERANCE}")
left.set(xlabel="β, the power of the whole density", ylabel="largest shift, in widths of the exact interval")
left.xaxis.set_major_formatter("{x:,g}")
left.yaxis.set_major_formatter("{x:g}")
left.set_title("The error of the sd's median and 90% interval", loc="left")
right.set(xlabel="the groups' sd, in log odds", ylabel="density", xlim=(0, 12), ylim=(0, None))
right.set_title("The sd's posterior at β = 1", loc="left")
common.legend_below(figure, columns=5)

at_one = table[table.beta == 1].set_index("method")
medians, errors = at_one["median"], at_one.error
finding = (
    f"The joint Laplace puts the sd of {GROUPS} small binary groups at {medians.joint:.1f}, "
    f"where it is {medians.exact:.1f}.\n"
    f"Integrating the effects out first cuts the error from {errors.joint:.1f} widths to {errors.marginal:.2f}, "
    f"and the correction to {errors.corrected:.3f}."
)
common.save(options, "hierarchy", figure, table, finding)
