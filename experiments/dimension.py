"""What does accuracy cost as the number of weights grows and the number of rows does not?"""

import common
import numpy as np
import pandas as pd
from scipy.special import expit

import bayesapprox as ba

options = common.options(__doc__)
widths, rows = ([2, 3] if options.quick else [2, 8, 32, 96]), 100
methods = ["map", ba.Laplace(diagnose=False), ba.Taylor(diagnose=False), "psis", "mean-field-vi", "full-vi"]
methods.append(ba.Emcee(min_ess=200 if options.quick else 4000))
rng = np.random.default_rng(0)

figure, axes = common.panels(1, len(widths), size=(12, 5.6))
tables = []
for ax, d in zip(axes, widths, strict=True):
    # The weights come from the prior, which is scaled so that the log odds have an sd of about 2 whatever d is.
    X, w = rng.normal(size=(rows + 50, d)), rng.normal(0, 2 / np.sqrt(d), d)
    posterior = ba.Posterior(ba.Logistic(), X[:rows], rng.random(rows) < expit(X[:rows] @ w), ba.Ridge(d / 4))
    result = ba.compare(posterior, methods, 1, X_test=X[rows:])
    tables.append(result.table.assign(weights=d))

    ba.plots.error_vs_cost(result, ax=ax)
    ax.set_title(f"{d} weights", loc="left")
    ax.axhspan(1e-6, result.tolerance, color="#009E73", alpha=0.06, linewidth=0)
    ax.text(15, 4e-5, "good enough", style="italic", color="#00664B")
    ax.set(xlim=(10, 1e6), ylim=(3e-5, 0.1))
    ax.set_xticks([100, 10_000], ["100", "10,000"])
    ax.set_xticks([1000, 100_000], ["", ""], minor=True)
    ax.set_yticks([1e-4, 1e-3, 1e-2, 0.1])
    ax.label_outer()
axes[0].set_ylabel(f'Logistic on {rows} rows, β = 1, "energy" tempering\nmean total variation ± 2 standard errors')

table = pd.concat(tables, ignore_index=True).drop(columns="note")
cheapest = table[table.verdict == "ok"].sort_values("evaluations").groupby("weights").first()
few, many = cheapest.iloc[0], cheapest.iloc[-1]
finding = (
    f"With {few.name} weights, the cheapest method that is good enough is {few.method}, "
    f"at {few.evaluations:,} evaluations of the density.\n"
    f"With {many.name} weights it is {many.method}, at {many.evaluations:,}."
)
common.legend_below(figure, columns=8)
common.save(options, "dimension", figure, table, finding)
