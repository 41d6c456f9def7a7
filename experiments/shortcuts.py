"""Which shortcut to the predictive is good enough, across β, on one regression and one classification?"""

import common
import pandas as pd

import bayesapprox as ba

options = common.options(__doc__)
betas = [1, 4] if options.quick else [1 / 16, 1 / 4, 1, 4, 16]
methods = ["map", "mle", "closed-form", "laplace", "taylor", ba.Emcee(min_ess=200 if options.quick else 4000)]
problems = [
    ("stackloss", "STACKLOSS", "AIRFLOW", "Regression: stack loss of an ammonia plant", "air flow", "stack loss"),
    ("orings", "damaged", "temperature", "Classification: the Challenger O-rings", "temperature, °F", "damage"),
]

figure, axes = common.panels(2, 2, size=(11, 7.8))
tables = []
for (left, right), (name, target, along, title, x_label, y_label) in zip(axes, problems, strict=True):
    data = ba.datasets.load(name)
    # A learned noise would make up for β, so the regression's is fixed at its residual standard error.
    problem = ba.from_table(data, target, noise=3.243 if name == "stackloss" else None)
    result = ba.compare(problem.posterior, methods, betas)
    tables.append(result.table.assign(data=name))

    y = problem.encoding.target
    x_units, y_units = (data[along].mean(), data[along].std()), (y.center, y.scale)
    ba.plots.predictive(
        result, along=along, x_units=x_units, y_units=y_units, x_label=x_label, y_label=y_label, ax=left
    )
    left.set_title(f"{title}, β = 1", loc="left")
    ba.plots.error_vs_beta(result, ax=right)
    right.set_title(f"Error against the exact predictive ({result.table.reference[0]})", loc="left")
    right.axhspan(1e-6, result.tolerance, color="#009E73", alpha=0.06, linewidth=0)
    right.set_ylim(5e-6, 0.15)
    right.text(0.5, 0.16, "good enough", transform=right.transAxes, ha="center", style="italic", color="#00664B")

table = pd.concat(tables)
off = table.assign(off=table.verdict == "off").groupby(["method", "data"]).off.sum()
passes = table.dropna(subset="error").groupby("method", sort=False).verdict.agg(lambda found: all(found == "ok"))
finding = (
    f"MAP is off on the regression at {off['map', 'stackloss']} of {len(betas)} values of β, "
    f"and Laplace on the classification at {off['laplace', 'orings']}.\n"
    f"Good enough wherever they apply: {common.listed(passes.index[passes])}."
)
common.legend_below(figure, columns=5, omit=(":", "adjusted", "s interval"))
common.save(options, "shortcuts", figure, table.drop(columns="note"), finding)
