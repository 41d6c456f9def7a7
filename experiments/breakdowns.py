"""Where does each shortcut break? Four posteriors of one weight, each far from Gaussian in its own way."""

import common
import numpy as np
import pandas as pd

import bayesapprox as ba

options = common.options(__doc__)
emcee = ba.Emcee(min_ess=200 if options.quick else 60_000)
shortcuts = ["map", "laplace", "taylor", "full-vi", "psis", "laplace-mixture"]


def located(model, y, prior_sd):
    """A posterior whose one weight is the intercept."""
    return ba.Posterior(model, np.ones((len(y), 1)), y, ba.Ridge(prior_sd**-2))


separable = ba.Posterior(ba.Logistic(), [-2, -1, -0.5, 0.5, 1, 2], [0, 0, 0, 1, 1, 1], ba.Ridge(10**-2))
cases = {
    "Skew": (located(ba.Poisson(), [0, 1], 5), "Poisson log rate, counts 0 and 1", (-6, 2.5)),
    "Separation": (separable, "logistic slope, 6 separable rows", (-8, 30)),
    "Heavy tails": (located(ba.StudentT(df=1), [0], 30), "Cauchy location, one row", (-8, 8)),
    "Two modes": (located(ba.StudentT(df=2), [-4.2, -3.8, 3.7, 4.7], 10), "Student-t location, 2 clusters", (-8, 8)),
}

figure, axes = common.panels(2, 4, size=(12, 7))
tables = []
for (top, bottom), (case, (posterior, label, ends)) in zip(axes.T, cases.items(), strict=True):
    result = ba.compare(posterior, [*shortcuts, emcee], 1)
    tables.append(result.table.assign(case=case))

    w = np.linspace(-150, 150, 30_001)
    exact = np.exp(posterior.log_density(w[:, None]))
    top.fill_between(w, exact / np.trapezoid(exact, w), color="#DDDDDD", linewidth=0, label="exact posterior")
    top.axvline(result.fit("map").mean[0], **ba.plots.style("map") | {"marker": ""}, label="map")
    for method in ("laplace", "full-vi"):
        mean, variance = result.fit(method).mean[0], result.fit(method).cov[0, 0]
        gaussian = np.exp(-((w - mean) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
        top.plot(w, gaussian, **ba.plots.style(method) | {"marker": ""}, label=method)
    top.set(xlim=ends, ylim=(0, None), yticks=[], xlabel=label)
    top.set_title(case, loc="left")

    for k, row in enumerate(result.table.itertuples()):
        look = ba.plots.style(row.method) | {"linestyle": ""}
        bottom.errorbar(row.error, k, xerr=2 * row.error_se, **look, markersize=8)
    bottom.axvline(result.tolerance, color="black", linewidth=0.9, label=f"tolerance, {result.tolerance:g}")
    bottom.axvspan(1e-5, result.tolerance, color="#009E73", alpha=0.08, linewidth=0, label="good enough")
    bottom.set(xscale="log", xlim=(3e-5, 1), ylim=(len(shortcuts) + 0.5, -0.5), xlabel="total variation ± 2 s.e.")
    bottom.set_yticks(range(len(result.table)), result.table.method)
    bottom.tick_params(labelleft=bottom is axes[1, 0])
    bottom.set_xticks([1e-4, 1e-2, 1], ["0.0001", "0.01", "1"])
    bottom.set_xticks([1e-3, 1e-1], ["", ""], minor=True)
    bottom.grid(axis="y", color="#EEEEEE")
axes[0, 0].set_ylabel("posterior density")
axes[1, 0].set_ylabel('error of the predictive\nβ = 1, "energy" tempering')

table = pd.concat(tables).drop(columns="note")
broken = table[table.method != "emcee"].groupby("case", sort=False).verdict.agg(lambda verdicts: all(verdicts == "off"))
laplace = table[table.method == "laplace"]
finding = (
    f"Laplace is off on {sum(laplace.verdict == 'off')} of these {len(cases)} posteriors, "
    f"by {laplace.error.min():.2f} to {laplace.error.max():.2f} in total variation.\n"
    f"Where every other shortcut here is off too: {common.listed(broken.index[broken]).lower()}."
)
common.legend_below(figure)
common.save(options, "breakdowns", figure, table, finding)
