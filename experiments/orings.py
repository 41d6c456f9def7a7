"""What would each shortcut have said about the Challenger's O-rings at 31 °F, far below any earlier launch?"""

import common
import numpy as np
import pandas as pd

import bayesapprox as ba

options = common.options(__doc__)
flights = ba.datasets.load("orings")
problem = ba.from_table(flights, "damaged", test=ba.datasets.path("orings-launch"))
methods = ["mle", "map", "laplace", "taylor", ba.Emcee(min_ess=200 if options.quick else 4000)]
result = ba.compare(problem.posterior, methods, 1, X_test=problem.X_test, metric="log-ratio")

rows = []
for method, fit in {"reference": result.reference(), **{m: result.fit(m) for m in result.table.method}}.items():
    launch = fit.predict(problem.X_test)
    se = np.sqrt(launch.weight_variance[0] / fit.diagnostics.get("ess", np.inf))
    rows.append((method, 1, "energy", launch.probabilities[0, 0], se))
table = pd.DataFrame(rows, columns=["method", "beta", "tempering", "p_undamaged", "se"])

figure, (left, right) = common.panels(1, 2, size=(11, 5), width_ratios=[3, 2])
degrees = flights.temperature.mean(), flights.temperature.std()
ba.plots.predictive(result, x_units=degrees, x_label="temperature at launch, °F", y_label="damage", ax=left)
left.set_title(f'{len(flights)} earlier flights; β = 1, "energy" tempering', loc="left")

exact = table.p_undamaged[0]
right.axvline(exact, color="black", linewidth=2.6, ymax=0.92)
right.text(exact, -0.75, f"exact: 1 in {1 / exact:.0f}", ha="center", fontweight="bold")
for k, row in enumerate(table[1:].itertuples()):
    look = ba.plots.style(row.method) | {"linestyle": ""}
    right.errorbar(row.p_undamaged, k, xerr=2 * row.se or None, **look, markersize=9)
    # Every label stands clear of the exact answer's line.
    at = row.p_undamaged + 2 * row.se if row.p_undamaged < exact / 5 else max(row.p_undamaged + 2 * row.se, exact)
    right.annotate(f"1 in {1 / row.p_undamaged:,.0f}", (at, k), (10, 0), textcoords="offset points", va="center")
right.set(xscale="log", xlim=(2e-4, 0.2), ylim=(len(methods) - 0.5, -1))
right.set_xlabel("P(no damage); emcee ± 2 standard errors")
right.set_xticks([0.001, 0.01, 0.1], ["0.001", "0.01", "0.1"])
right.set_yticks(range(len(methods)), table.method[1:])
right.set_title("The chance of no damage at 31 °F", loc="left")

odds = 1 / table.set_index("method").p_undamaged
finding = (
    f"At 31 °F the model's exact chance of undamaged O-rings is 1 in {odds['reference']:.0f}.\n"
    f"MAP says 1 in {odds['map']:,.0f} and Laplace 1 in {odds['laplace']:.0f}: they err in opposite directions."
)
common.legend_below(figure, columns=5)
common.save(options, "orings", figure, table, finding)
