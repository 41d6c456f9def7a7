"""Is MAP the limit of large β? Asked of the weights and of the predictive, under each convention."""

import common
import numpy as np
import pandas as pd

import bayesapprox as ba

options = common.options(__doc__)
betas = 4.0 ** np.arange(2 if options.quick else 6)
conventions = {
    "energy": {"color": "black", "marker": "o"},
    "posterior": {"color": "#332288", "marker": "s", "markersize": 9, "markerfacecolor": "none", "linestyle": "--"},
    "likelihood": {"color": "#999933", "marker": "x", "linestyle": ":"},
}
problems = {"Least squares: stack loss": ("stackloss", "STACKLOSS"), "Logistic: the O-rings": ("orings", "damaged")}

rows = []
for title, (name, target) in problems.items():
    # A learned noise would make up for β, so the regression's is fixed at its residual standard error.
    posterior = ba.from_table(ba.datasets.path(name), target, noise=3.243 if name == "stackloss" else None).posterior
    result = ba.compare(posterior, "map", betas, temperings=conventions)
    for row in result.table.itertuples():
        exact = result.reference(row.beta, tempering=row.tempering)
        shift = exact.mean - result.fit("map", row.beta, tempering=row.tempering).mean
        rows.append((title, row.tempering, row.beta, np.sqrt(np.trace(exact.cov) + shift @ shift), row.error))
table = pd.DataFrame(rows, columns=["problem", "tempering", "beta", "weights", "predictive"])

figure, axes = common.panels(2, 2, size=(10, 7), sharex=True, sharey="row")
for (top, bottom), (title, both) in zip(axes.T, table.groupby("problem", sort=False), strict=True):
    for tempering, curve in both.groupby("tempering", sort=False):
        top.loglog(curve.beta, curve.weights, **conventions[tempering], label=f'"{tempering}" tempering')
        bottom.loglog(curve.beta, curve.predictive, **conventions[tempering])
    top.set_title(title, loc="left")
    bottom.set_xticks(betas, [f"{beta:g}" for beta in betas])
    bottom.set_xticks([], minor=True)
    bottom.set_xlabel("β")
axes[0, 0].set_ylabel("The weights:\nr.m.s. distance from MAP")
axes[1, 0].set_ylabel("The predictive:\nmean total variation from MAP's")

coldest = table[table.beta == betas[-1]].groupby("tempering").predictive
stuck, gone = coldest.min()["energy"], coldest.max().drop("energy").max()
finding = (
    'MAP is the large-β limit of the weights, but under "energy" not of the predictive.\n'
    f"At β = {betas[-1]:g} the gap is still {stuck:.3f} or more, against {gone:.5f} under the other two."
)
common.legend_below(figure)
common.save(options, "map_limit", figure, table, finding)
