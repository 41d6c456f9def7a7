"""On which of many data sets is Laplace good enough? One logistic regression in each of 300 simulated clinics."""

import common
import numpy as np

import bayesapprox as ba

options = common.options(__doc__)
rng = np.random.default_rng(0)


def clinic():
    patients, effect = int(10 ** rng.uniform(1.2, 3.2)), rng.uniform(-2.5, 2.5)
    X = np.c_[np.ones(patients), rng.normal(size=patients)]
    return {"X": X, "y": 1 * (rng.logistic(size=patients) < effect * X[:, 1])}


clinics = [clinic() for _ in range(12 if options.quick else 300)]
posterior = ba.Posterior(ba.Logistic(), regularizer=ba.Ridge(1 / 2.5**2), **clinics[0])
result = ba.compare_many(posterior, clinics, ["laplace", "taylor"], quantities={"the slope": "w1"})

figure, axes = common.panels(1, 2, size=(11, 4.8), sharey=True)
for ax, method in zip(axes, ["laplace", "taylor"], strict=True):
    ba.plots.failures(result, method, ax=ax)
    ax.set_xlabel("patients in the clinic")
    ax.get_legend().set_loc("lower right")
    ax.get_legend().set_frame_on(True)

ok = result.shares.set_index("method").ok
finding = (
    f"Laplace's interval is good enough in {ok['laplace']} of {len(clinics)} clinics, and Taylor's in {ok['taylor']}.\n"
    "The stronger the effect, the more patients a shortcut needs."
)
table = result.table[["dataset", "method", "verdict", "error"]].merge(result.sizes)
common.save(options, "many_data_sets", figure, table.merge(result.estimates[["dataset", "median"]]), finding)
