"""Do the shortcuts hold for a small neural network, warm and cold?"""

import common
import numpy as np
import pandas as pd

import bayesapprox as ba

options = common.options(__doc__)
hidden, min_ess, budget = (1, 50, 40_000) if options.quick else (4, 1000, 600_000)
methods = [ba.MAP(), ba.Laplace(diagnose=False), ba.Laplace(linearised=True, diagnose=False)]
emcee = ba.Emcee(min_ess, max_evaluations=budget)

rng = np.random.default_rng(0)
x = np.r_[rng.uniform(-2, -0.7, 12), rng.uniform(0.7, 2, 12)]
y = np.sin(1.5 * x) + 0.15 * rng.normal(size=len(x))
posterior = ba.Posterior(ba.LeastSquares(ba.MLP(hidden), noise=0.15), x, y, ba.Ridge(0.5), tempering="posterior")
grid = np.linspace(-3.5, 3.5, 15 if options.quick else 71)


def spread(fit):
    """The curve's posterior sd, averaged over the training inputs."""
    return np.sqrt(fit.predict(x).weight_variance).mean()


figure, axes = common.panels(2, 4, size=(12, 6.4), sharex=True, sharey=True)
tables, spreads = [], {}
for row, (name, beta) in zip(axes, {"Warm": 1, "Cold": 16}.items(), strict=True):
    fits = {method.name: method.fit(posterior.at(beta)) for method in [*methods, emcee]}
    # The weights have many symmetric modes and mix slowly, so a second run shows how far the curve can be trusted.
    fits["emcee, second run"] = emcee.fit(posterior.at(beta), seed=1)
    r_hat = max(fits[run].diagnostics["r_hat"] for run in ("emcee", "emcee, second run"))
    row[-1].text(0.03, 0.13, f"R-hat of the weights: {r_hat:.2f}", transform=row[-1].transAxes)
    row[0].set_ylabel(f'{name}: β = {beta}\n"posterior" tempering\ny')
    for ax, (method, fit) in zip([*row, row[-1]], fits.items(), strict=True):
        predictive, spreads[beta, method] = fit.predict(grid), spread(fit)
        low, high = predictive.mean_interval(0.9)
        curve = {"method": method, "x": grid, "curve": predictive.curve, "low": low, "high": high}
        tables.append(
            pd.DataFrame({"beta": beta, "tempering": "posterior", **curve, "sd_at_data": spreads[beta, method]})
        )
        if method == "emcee, second run":
            ax.plot(grid, low, "k:", grid, high, "k:", linewidth=1)[0].set_label("the same interval from another seed")
            continue
        colour = ba.plots.style(method)["color"]
        ax.fill_between(grid, low, high, color=colour, alpha=0.3, linewidth=0)
        ax.plot(grid, predictive.curve, color=colour, linewidth=2)
        ax.plot(x, y, ".", color="#333333", markersize=4, label="data")
        ax.set_title(method, loc="left")
        ax.text(0.03, 0.04, f"sd at the data: {spreads[beta, method]:.3f}", transform=ax.transAxes)
        ax.set(xlabel="x", ylim=(-3, 3))
        ax.label_outer()
axes[0, 0].fill_between([], [], color="#777777", alpha=0.3, linewidth=0, label="90% interval of the curve")

ratio = {key: value / spreads[key[0], "emcee"] for key, value in spreads.items()}
finding = (
    f"On a network of {len(posterior.names)} weights, Laplace's spread at the data is {ratio[1, 'laplace']:.1f} times "
    f"the sampler's when warm,\nand {ratio[16, 'laplace']:.1f} times when cold. "
    f"Linearised, the ratios are {ratio[1, 'linearised-laplace']:.1f} and {ratio[16, 'linearised-laplace']:.1f}."
)
common.legend_below(figure)
common.save(options, "neural_network", figure, pd.concat(tables), finding)
