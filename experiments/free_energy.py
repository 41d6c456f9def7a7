"""When is dropping the free energy harmless, when does it help, and when does the energy collapse?"""

import common
import numpy as np
import pandas as pd

import bayesapprox as ba
from bayesapprox import lectures

options = common.options(__doc__)
rng, ROWS = np.random.default_rng(0), 200


def line(n):
    X = np.c_[np.ones(n), rng.normal(size=n)]
    return X, X @ [1, 2] + rng.normal(size=n)


def logistic(n):
    X = np.c_[np.ones(n), rng.normal(size=(n, 2))]
    return X, rng.logistic(size=n) < X @ [0.5, 2, -1]


def skewed(n):
    y = rng.random(n) < 0.5
    return np.exp(rng.normal(1.5 * y[:, None], 1, (n, 2))), y


def learned_noise(w, y, X):
    return ((y - X @ w[:2]) / np.exp(w[2])) ** 2 / 2


PROBLEMS = {
    "least squares,\nfixed noise": (ba.LeastSquares(), ba.Ridge(1.0), line),
    "least squares,\nlearned noise": (ba.EnergyModel(learned_noise, np.zeros(3)), ba.Ridge([1, 1, 0]), line),
    "logistic, on\nlogistic data": (ba.Logistic(), ba.Ridge([0, 1, 1]), logistic),
    "Gaussian classes,\non skewed data": (ba.GaussianClassifier(), None, skewed),
}
runs = []
for name, (model, regularizer, data) in PROBLEMS.items():
    for _ in range(2 if options.quick else 30):
        scores = lectures.score_decisions(ba.Posterior(model, *data(ROWS), regularizer), *data(4000))
        runs.append(scores.assign(problem=name, unconverged=scores.note.str.contains("not converged")))
table = pd.concat(runs).groupby(["problem", "loss"], sort=False, as_index=False)
table = table.agg(
    error=("error", "mean"),
    error_se=("error", "sem"),
    gap=("gap", "mean"),
    gap_se=("gap", "sem"),
    runs=("collapse", "size"),
    flat=("collapse", lambda found: (found == "flat").sum()),
    unbounded=("collapse", lambda found: (found == "unbounded").sum()),
    unconverged=("unconverged", "sum"),
)

figure, axes = common.panels(1, len(PROBLEMS), size=(12, 4.8), width_ratios=[2, 2, 3.6, 3.6])
COLOURS = {"map": "#D55E00", "energy": "#0072B2", "perceptron": "#999933", "margin": "#009E73"}
for ax, (name, rows) in zip(axes, table.groupby("problem", sort=False), strict=True):
    for k, row in enumerate(rows.itertuples()):
        if collapsed := row.flat + row.unbounded:
            kind = "flat" if row.flat > row.unbounded else "unbounded"
            text = f"{kind} in {collapsed} of {row.runs}"
            ax.text(k, 0.03, text, rotation=90, ha="center", va="bottom", transform=ax.get_xaxis_transform())
        else:
            bar = ax.bar(k, row.error, yerr=2 * row.error_se, color=COLOURS[row.loss])
            ax.bar_label(bar, fmt="%.3f", padding=2)
    ax.set_xticks(range(len(rows)), rows.loss.replace("map", "MAP"))
    ax.set(xlim=(-0.6, len(rows) - 0.4), ylabel="mean squared error" if len(rows) == 2 else "share misclassified")
    ax.margins(y=0.1)
    ax.set_title(name, loc="left")
figure.supxlabel(
    f"training loss (MAP keeps Z_E, at β = 1); means over {table.runs[0]} sets of {ROWS} rows, ± 2 standard errors",
    fontsize="medium",
)

fixed, skew = (table[table.problem == name].set_index("loss") for name in list(PROBLEMS)[::3])
finding = (
    f"Dropping a constant Z_E changes the error by {abs(fixed.gap['energy']):.4f}.\nWhere Z_E depends on the weights, "
    f"the bare energy collapsed in {table[table.loss == 'energy'][['flat', 'unbounded']].sum().sum()} of "
    f"{2 * table.runs[0]} runs.\nOn a wrong model, the margin loss takes the error from {skew.error['map']:.1%} to "
    f"{skew.error['margin']:.1%}."
)
common.save(options, "free_energy", figure, table.assign(problem=table.problem.str.replace("\n", " ")), finding)
