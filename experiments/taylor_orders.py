"""How fast does each order of the Taylor expansion improve with more rows, and why not use the bare polynomial?"""

import common
import numpy as np
import pandas as pd
from scipy.special import expit

import bayesapprox as ba

options = common.options(__doc__)
sizes, repeats = ([20, 80], 2) if options.quick else ([20, 40, 80, 160, 320], 24)
methods = {
    "map": ba.MAP(),
    "laplace": ba.Laplace(diagnose=False),
    "taylor (order 3)": ba.Taylor(3, diagnose=False),
    "taylor": ba.Taylor(4, diagnose=False),
}
rng = np.random.default_rng(0)


def errors(n):
    """Each method's error on a fresh logistic regression with two weights."""
    X = np.c_[np.ones(n + 20), rng.normal(size=n + 20)]
    y = rng.random(n) < expit(X[:n] @ [0.5, 1.5])
    posterior = ba.Posterior(ba.Logistic(), X[:n], y, ba.Ridge(2.5**-2))
    return ba.compare(posterior, methods, 1, X_test=X[n:]).table.assign(rows=n)


def bare_polynomial(posterior, X):
    """P(y = 1) under Laplace's Gaussian × (1 − T₃), which is negative in places, by a Gauss–Hermite sum."""
    laplace, (z, mass) = ba.Laplace(diagnose=False).fit(posterior), np.polynomial.hermite_e.hermegauss(80)
    steps = np.dstack(np.meshgrid(z, z)).reshape(-1, 2) @ np.linalg.cholesky(laplace.cov).T
    p = expit(posterior.X @ laplace.mean)
    third = (steps @ posterior.X.T) ** 3 @ (p * (1 - p) * (1 - 2 * p)) / 6
    weights = np.outer(mass, mass).ravel() * (1 - third)
    return weights @ expit((laplace.mean + steps) @ X.T) / weights.sum()


figure, (left, right) = common.panels(1, 2, size=(11, 5.6))
runs = pd.concat([errors(n) for n in sizes for _ in range(repeats)])
rates = runs.groupby(["method", "rows"], sort=False).error.describe()[["25%", "50%", "75%"]].reset_index()
slopes = {}
for method, curve in rates.groupby("method", sort=False):
    slopes[method], look = np.polyfit(np.log(sizes), np.log(curve["50%"]), 1)[0], ba.plots.style(method)
    label = "taylor (order 4)" if method == "taylor" else method
    left.loglog(sizes, curve["50%"], **look, label=label)
    left.fill_between(sizes, curve["25%"], curve["75%"], color=look["color"], alpha=0.15, linewidth=0)
    left.text(1.1 * sizes[-1], curve["50%"].iloc[-1], f"slope {slopes[method]:.1f}".replace("-", "−"), va="center")
left.set_xticks(sizes, sizes)
left.set_xticks([], minor=True)
left.set(xlim=(17, 2 * sizes[-1]), xlabel="rows", ylabel="mean total variation from the exact predictive")
left.set_title(
    f'Logistic regression, β = 1, "energy" tempering\nMedian and quartiles of {repeats} data sets', loc="left"
)

flights, degrees = ba.datasets.load("orings"), np.arange(20, 61)
X, X_new = (np.c_[np.ones(len(t)), (t - 70) / 10] for t in (flights.temperature, degrees))
posterior = ba.Posterior(ba.Logistic(), X, flights.damaged == "yes", ba.Ridge(10**-2))
result = ba.compare(posterior, methods, 1, X_test=X_new)
curves = {method: result.fit(method).predict(X_new).mean for method in methods}
curves = {
    "reference": result.reference().predict(X_new).mean,
    **curves,
    "bare 1 − T₃": bare_polynomial(posterior, X_new),
}
for method, p in curves.items():
    own = {"color": "#882255", "linewidth": 2.5, "linestyle": (0, (1, 1))} if method.startswith("bare") else None
    right.plot(degrees, p, **own or ba.plots.style(method), markevery=5, label=None if method in methods else method)
right.axhspan(1, 1.04, color="#DDDDDD", linewidth=0)
right.text(59, 1.03, "not a probability", ha="right", va="center", style="italic")
right.set(xlim=(20, 60), ylim=(0.85, 1.04), xlabel="temperature at launch, °F", ylabel="P(damage)")
right.set_title('The O-rings, β = 1, "energy" tempering\nA prior sd of 10 on both weights', loc="left")

finding = (
    f"With more rows, the error falls with slope {slopes['laplace']:.1f} for Laplace "
    f"and {slopes['taylor']:.1f} for order 4.\n"
    f"The bare polynomial is unsafe: at 31 °F it gives a probability of {curves['bare 1 − T₃'][degrees == 31][0]:.3f}."
).replace("-", "−")
orings = pd.DataFrame(curves).assign(temperature=degrees).melt("temperature", var_name="method", value_name="p_damage")
table = pd.concat([rates.assign(slope=rates.method.map(slopes)), orings]).assign(beta=1, tempering="energy")
common.legend_below(figure)
common.save(options, "taylor_orders", figure, table, finding)
