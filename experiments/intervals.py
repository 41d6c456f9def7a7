"""Can a shortcut predict well and still get a published interval wrong? A dose-response curve and its ED50."""

import common
import numpy as np
import pandas as pd

import bayesapprox as ba

options = common.options(__doc__)


def response(w, X):
    """The Emax model, in which the ED50 is the dose that gives half of the greatest response."""
    return w[0] * X[:, 0] / (np.exp(w[1]) + X[:, 0])


# Simulated, with a highest dose of only twice the ED50, so that the plateau is never seen.
dose = pd.DataFrame({"dose": np.repeat([0.5, 1, 2, 4, 8], 8)})
y = response([10, np.log(4)], dose.to_numpy()) + np.random.default_rng(0).normal(0, 1, len(dose))
model = ba.LeastSquares(ba.Curve(response, [10, 1], names=["Emax", "log ED50"]), noise=1)
posterior = ba.Posterior(model, dose, y, ba.Ridge([1 / 20**2, 1 / 2**2]))
methods = ["map", "laplace", "taylor", ba.Emcee(min_ess=200 if options.quick else 10_000)]
predictions = ba.compare(posterior, methods, 1)
published = ba.compare(posterior, methods, 1, quantities={"ED50": lambda v: np.exp(v["log ED50"])}, level=0.95)

figure, (left, right) = common.panels(1, 2, size=(11, 4.8))
ba.plots.predictive(predictions, y_label="response", ax=left)
passed = predictions.table.query("verdict == 'ok'").method
left.set_title(f"Good enough for predictions: {common.listed(passed)}", loc="left")
ba.plots.intervals(published, axes=[right])
right.set_title("The ED50's median and 95% interval", loc="left")

judged = predictions.table[["method", "verdict", "error"]].add_prefix("predictive_")
table = published.intervals().merge(judged, "left", left_on="method", right_on="predictive_method")
table = table.drop(columns=["predictive_method", "is_event"])
exact, wrong = table.iloc[0], table.query("predictive_verdict == 'ok' and verdict == 'off'").iloc[0]
finding = (
    f"{wrong.method.capitalize()} is good enough for predictions, and still gets the ED50's interval wrong:\n"
    f"{wrong.low:.1f} to {wrong.high:.1f}, where it should be {exact.low:.1f} to {exact.high:.1f}."
)
common.legend_below(figure, columns=7)
common.save(options, "intervals", figure, table, finding)
