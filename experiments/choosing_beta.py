"""When the model understates the noise, which β do the evidence, leave-one-out and SafeBayes choose?"""

import common
import numpy as np
import pandas as pd

import bayesapprox as ba

options = common.options(__doc__)
betas = 2.0 ** np.arange(-9, 3.1, 3 if options.quick else 0.25)
rows, inputs, assumed_noise = 80, 10, 0.5
looks = {
    "evidence": {"color": "#332288", "linestyle": "--", "marker": "s"},
    "loo": {"color": "#117733", "linestyle": "-.", "marker": "o"},
    "safebayes": {"color": "#882255", "linestyle": ":", "marker": "D"},
}

# The true noise has an sd of 1 overall, and grows with the first input.
rng = np.random.default_rng(0)
X = rng.normal(size=(rows + 5000, inputs))
y = X @ rng.normal(size=inputs) + np.exp(X[:, 0] / 2 - 1 / 4) * rng.normal(size=len(X))

figure, axes = common.panels(2, 2, size=(11, 7.4), sharex=True, sharey="row")
tables, losses = [], {}
for (top, bottom), tempering, criteria in zip(
    axes.T, ("energy", "likelihood"), (("evidence", "loo"), ("safebayes", "loo")), strict=True
):
    model = ba.LeastSquares(noise=assumed_noise)
    posterior = ba.Posterior(model, X[:rows], y[:rows], ba.Ridge(1), tempering=tempering)
    truth = ba.choose_beta(posterior, "held-out", betas, X_test=X[rows:], y_test=y[rows:]).table
    loss = -truth.set_index("beta").score / len(X[rows:])
    tables.append(truth.assign(by="held-out"))
    bottom.plot(loss, color="black", label="loss on new rows")

    for k, by in enumerate(criteria):
        choice, look = ba.choose_beta(posterior, by, betas), looks[by]
        curve, losses[tempering, by] = choice.table, loss[choice.beta]
        tables.append(curve.assign(by=by))
        top.plot(betas, curve.gap, **look, markevery=[curve.gap.argmax()], label=choice.criterion)
        spread = 2 * curve.gap_se
        top.fill_between(betas, curve.gap - spread, curve.gap + spread, color=look["color"], alpha=0.15, linewidth=0)
        bottom.plot(choice.beta, loss[choice.beta], **look, markersize=9, markerfacecolor="none", markeredgewidth=2)
        text = f"{by}: β = {choice.beta:.2g}, loss {loss[choice.beta]:.2f}"
        bottom.text(0.22, 0.92 - 0.09 * k, text, color=look["color"], transform=bottom.transAxes)
    bottom.text(0.22, 0.74, f"untempered: β = 1, loss {loss[1]:.2f}", transform=bottom.transAxes)
    bottom.plot(1, loss[1], "k*", markersize=10, label="untempered")
    top.set_title(f'"{tempering}" tempering; {rows} rows, {inputs} weights', loc="left")
    bottom.set(xscale="log", xlabel="β", ylim=(1.3, 3.8))
    bottom.set_xticks(4.0 ** np.arange(-4, 2), ["1/256", "1/64", "1/16", "1/4", "1", "4"])
    bottom.set_xticks([], minor=True)
axes[0, 0].set(ylim=(-60, 15), ylabel="score less its best, in nats\n(band: ± 2 standard errors)")
axes[1, 0].set_ylabel(f"mean log loss on {len(X) - rows:,} new rows")

by_loo = max(losses["energy", "loo"], losses["likelihood", "loo"])
finding = (
    f"A model that assumes half the true noise has a log loss of {loss[1]:.2f} on new rows. With β chosen\n"
    f"by the evidence it is {losses['energy', 'evidence']:.2f}, by leave-one-out {by_loo:.2f}, "
    f"and by SafeBayes {losses['likelihood', 'safebayes']:.2f}."
)
common.legend_below(figure)
common.save(options, "choosing_beta", figure, pd.concat(tables).drop(columns="note"), finding)
