"""For which groups of yes-or-no answers does Laplace's method, as in lme4 and INLA, get the groups' sd right?"""

import itertools

import common
import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm
from scipy import special, stats

import bayesapprox as ba

options = common.options(__doc__)
counts = [30] if options.quick else [30, 300, 1500]
sizes, spreads = ([3, 30], [0.5, 2]) if options.quick else ([2, 3, 5, 10, 20, 50], [0.25, 0.5, 1, 2, 3])
INTERCEPT, TOLERANCE, LEVELS = -0.5, 0.05, np.array([0.05, 0.5, 0.95])
LOG_ODDS = np.linspace(-30, 30, 2401)


def chances(size, intercepts, sds):
    """Of 0 … size successes in a group, with its effect integrated on a fine grid: (pairs, size + 1)."""
    effects = special.softmax(-np.square((LOG_ODDS - intercepts[:, None]) / sds[:, None]) / 2, axis=1)
    return effects @ stats.binom.pmf(np.arange(size + 1), size, special.expit(LOG_ODDS)[:, None])


def typical(groups, size, spread):
    """Each group's successes, at evenly spaced quantiles of their distribution, so that luck plays no part."""
    cumulative = np.cumsum(chances(size, np.array([INTERCEPT]), np.array([spread])))
    return np.searchsorted(cumulative, (np.arange(groups) + 0.5) / groups)


def exact_quantiles(successes, size, draws):
    """Of the sd, on a grid that reaches far beyond the `draws` of the intercept and the sd."""
    intercepts = draws[:, 0].mean() + draws[:, 0].std() * np.linspace(-8, 8, 21)
    edges = np.linspace(max(draws[:, 1].mean() - 8 * draws[:, 1].std(), 0), 2 * draws[:, 1].max(), 161)
    pairs = np.meshgrid(intercepts, (edges[1:] + edges[:-1]) / 2)
    b, sd = (each.ravel() for each in pairs)
    heights = np.log(chances(size, b, sd) + 1e-300) @ np.bincount(successes, minlength=size + 1) - b**2 / 200 - sd
    return np.interp(LEVELS, np.r_[0, np.cumsum(special.softmax(heights).reshape(pairs[0].shape).sum(1))], edges)


rows = []
for groups, size, spread in itertools.product(counts, sizes, spreads):
    successes = typical(groups, size, spread)
    X = pd.DataFrame({"intercept": 1.0, "g": np.arange(groups), "trials": size})
    model = ba.Binomial(ba.Grouped("g"), trials=ba.Column("trials"))
    draws = ba.MarginalLaplace().fit(ba.Posterior(model, X, successes, ba.Ridge(0.01))).nodes[0][:, :2]
    found, exact = np.quantile(draws[:, 1], LEVELS), exact_quantiles(successes, size, draws)
    error = np.abs(found - exact).max() / (exact[2] - exact[0])
    rows.append({"groups": groups, "rows": size, "sd": spread, "laplace": found[1], "exact": exact[1], "error": error})
table = pd.DataFrame(rows)

figure, axes = common.panels(1, len(counts), size=(12, 4.8), sharey=True, squeeze=False)
for ax, (groups, own) in zip(axes[0], table.groupby("groups"), strict=True):
    grid = own.pivot(index="sd", columns="rows", values="error").to_numpy()
    image = ax.imshow(grid, origin="lower", aspect="auto", cmap="RdBu_r", norm=LogNorm(TOLERANCE / 25, TOLERANCE * 25))
    for (i, j), error in np.ndenumerate(grid):
        style = {"color": "white" if not 0.007 < error < 0.35 else "black", "ha": "center", "va": "center"}
        ax.text(j, i, f"{error:.2f}", fontweight="bold" if error > TOLERANCE else "normal", **style)
    ax.set_xticks(range(len(sizes)), sizes)
    ax.set_yticks(range(len(spreads)), [f"{spread:g}" for spread in spreads])
    ax.set_title(f"{groups:,} groups", loc="left")
    ax.set_xlabel("rows in a group")
axes[0, 0].set_ylabel("the groups' sd, in log odds")
bar = figure.colorbar(image, ax=axes[0], label="error of the sd's 90% interval, as a share of its width")
bar.set_ticks([0.005, TOLERANCE, 0.5], labels=["0.005", "0.05: good\nenough below", "0.5"])

most = table[table.groups == counts[-1]]
worst = most.loc[most.error.idxmax()]
finding = (
    "The marginal Laplace approximation fails where groups are small and many, and differ widely.\n"
    f"For {counts[-1]:,} groups of {worst.rows:.0f} binary rows it puts their sd at {worst.laplace:.2f}, where the "
    f"exact posterior has {worst.exact:.2f}."
)
common.save(options, "groups", figure, table, finding)
