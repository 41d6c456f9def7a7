"""Is any model best everywhere? Generative against discriminative as the data grow, and three priors on each other's
problems."""

import common
import numpy as np
import pandas as pd

import bayesapprox as ba

options = common.options(__doc__)
rng, INPUTS = np.random.default_rng(0), 20
repeats, sizes = (2, [20, 1280]) if options.quick else (60, [10, 20, 40, 80, 160, 320, 640, 1280])


def classes(n, shared):
    """Two Gaussian classes. A part `shared` of each input's noise is common to all, which naive Bayes denies."""
    y = np.arange(n) % 2
    noise = np.sqrt(1 - shared) * rng.normal(size=(n, INPUTS)) + np.sqrt(shared) * rng.normal(size=(n, 1))
    return noise + np.outer(y, np.linspace(0, 1, INPUTS)), y


def with_ones(X):
    return np.c_[np.ones(len(X)), X]


rows = []
for problem, shared in {"independent inputs": 0.0, "correlated inputs": 0.5}.items():
    X_test, y_test = classes(4000, shared)
    for n in np.repeat(sizes, repeats):
        X, y = classes(n, shared)
        naive = ba.ClosedForm().fit(ba.Posterior(ba.GaussianClassifier("diagonal"), X, y))
        logistic = ba.MAP().fit(ba.Posterior(ba.Logistic(), with_ones(X), y, ba.Ridge(2.5**-2)))
        predictions = {"naive Bayes": naive.predict(X_test), "logistic": logistic.predict(with_ones(X_test))}
        rows += [(problem, name, n, np.mean(p.probabilities.argmax(1) != y_test)) for name, p in predictions.items()]
curves = pd.DataFrame(rows, columns=["problem", "model", "rows", "error"])
curves = curves.groupby(["problem", "model", "rows"], sort=False, as_index=False).error.agg(["mean", "sem"])

# Each prior expects a curve made of other frequencies, and each kind of problem is drawn from one of them.
frequencies = np.arange(1, 13)
PRIORS = {
    name: 0.1 + np.exp(-((frequencies - at) ** 2) / 4) for name, at in {"slow": 1, "medium": 6, "fast": 11}.items()
}
rows = []
for problem, truth in PRIORS.items():
    for _ in range(5 * repeats):
        X = np.cos(np.outer(rng.uniform(0, np.pi, 215), frequencies))
        y = X @ rng.normal(0, truth) + 0.5 * rng.normal(size=len(X))
        losses = {}
        for prior, sds in PRIORS.items():
            fit = ba.ClosedForm().fit(ba.Posterior(ba.LeastSquares(noise=0.5), X[:15], y[:15], ba.Ridge(sds**-2)))
            losses[prior] = -fit.predict(X[15:]).log_prob(y[15:]).mean()
        rows += [(problem, prior, 15, loss) for prior, loss in losses.items()]
lunch = pd.DataFrame(rows, columns=["problem", "model", "rows", "error"])
lunch = lunch.groupby(["problem", "model", "rows"], sort=False, as_index=False).error.agg(["mean", "sem"])

figure, (*axes, right) = common.panels(1, 3, size=(13, 5))
LOOKS = {
    "naive Bayes": ("generative: naive Bayes, exact", "C0o-"),
    "logistic": ("discriminative: logistic, MAP", "C1s--"),
}
for ax, (problem, found) in zip(axes, curves.groupby("problem", sort=False), strict=True):
    for model, curve in found.groupby("model", sort=False):
        ax.errorbar(curve.rows, curve["mean"], 2 * curve["sem"], label=LOOKS[model][0], fmt=LOOKS[model][1])
    ax.set(xscale="log", ylim=(0, 0.45), xlabel="training rows", ylabel="share misclassified, ± 2 standard errors")
    ax.set_xticks(sizes, sizes)
    ax.minorticks_off()
    ax.set_title(f"{INPUTS} {problem}; β = 1", loc="left")
    ax.legend(frameon=False)
for k, (prior, found) in enumerate(lunch.groupby("model", sort=False)):
    look = {"color": f"C{k + 2}", "hatch": ["", "//", ".."][k], "edgecolor": "white"}
    right.bar(np.arange(3) + (k - 1) * 0.27, found["mean"], 0.27, yerr=2 * found["sem"], label=prior, **look)
right.set_xticks(range(3), PRIORS)
right.set(xlabel="how the true curve varies", ylabel="log loss on new rows, ± 2 standard errors")
right.margins(y=0.25)
right.set_title("No free lunch, with 15 rows; β = 1", loc="left")
right.legend(frameon=False, title="what the prior expects", ncols=3, loc="upper center")

error = curves.set_index(["problem", "rows", "model"])["mean"]
few, many = error["independent inputs"][40 if 40 in sizes else sizes[0]], error["correlated inputs"][sizes[-1]]
best = lunch.loc[lunch.groupby("problem")["mean"].idxmin()]
finding = (
    f"Where naive Bayes is right it learns sooner ({few['naive Bayes']:.0%} against {few['logistic']:.0%} wrong at "
    f"{40 if 40 in sizes else sizes[0]} rows).\nWhere it is not, it stalls ({many['naive Bayes']:.0%} against "
    f"{many['logistic']:.0%}). A prior is best on its own problems in {(best.problem == best.model).sum()} of 3 cases."
)
table = pd.concat({"share misclassified": curves, "log loss": lunch}, names=["score"]).reset_index(level="score")
common.save(options, "generative", figure, table, finding)
