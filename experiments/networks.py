"""Which shortcut is faithful to a network's posterior, at which β, and where in the input plane does each go wrong?"""

import common
import numpy as np
import pandas as pd

import bayesapprox as ba


def moons(count, rng):
    """Two interlocking half circles with noise, about the origin and with an sd near 1."""
    y, angle = np.arange(count) % 2, rng.uniform(0, np.pi, count)
    X = (1 - 2 * y)[:, None] * (np.c_[np.cos(angle), np.sin(angle)] - [0.5, 0.25])
    return (X + 0.25 * rng.normal(size=X.shape)) / [0.9, 0.55], y


options, rng = common.options(__doc__), np.random.default_rng(0)
hidden, betas, rows, side = (3, [1], 6, 9) if options.quick else (32, [1 / 4, 1, 4, 16], 100, 41)
(X, y), (X_test, y_test) = moons(rows, rng), moons(10 * rows, rng)
posterior = ba.Posterior(ba.Logistic(ba.MLP(hidden)), X, y, ba.Ridge(0.5), tempering="posterior")
result = ba.compare(posterior, betas=betas, X_test=X_test, y_test=y_test)

figure, (left, right) = common.panels(1, 2, size=(12, 5.6))
ba.plots.error_vs_beta(result, ax=left)
ba.plots.log_loss_vs_beta(result, ax=right)
common.legend_below(figure, columns=4)
losses = result.log_losses()
table = losses.drop(columns="note").merge(result.table[["beta", "method", "verdict", "error", "error_se"]], "left")
ok = table[table.verdict == "ok"]
faithful = (
    f"A shortcut is first faithful at β = {ok.beta.min():g}." if len(ok) else "No shortcut is surely faithful at any β."
)
helped = losses[(losses.beta > 1) & (losses.gap < -2 * losses.gap_se)].method.replace("reference", "the posterior")
cold = f"helps {common.listed(helped.unique())}" if len(helped) else "helps neither the posterior nor any shortcut"
cold += ", but not the posterior" * (len(helped) > 0 and "the posterior" not in set(helped))
finding = f"Two moons, and a network of {len(posterior.names)} weights. {faithful}\nCooling beyond β = 1 {cold}."
common.save(options, "network_temperatures", figure, table, finding)

axis = np.linspace(-3, 3, side)
plane = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
exact = result.reference(1).predict(plane).probabilities[:, 1]
gaps = {method: result.fit(method, 1).predict(plane).probabilities[:, 1] - exact for method in result.errors(1)}
largest = max(np.abs(gap).max() for gap in gaps.values())
figure, axes = common.panels(2, 3, size=(12, 8), sharex=True, sharey=True)
for ax, (name, values) in zip(axes.flat, {"the posterior": exact, **gaps}.items(), strict=False):
    colours = (
        {"cmap": "PuOr_r", "vmin": 0, "vmax": 1}
        if values is exact
        else {"cmap": "RdBu_r", "vmin": -largest, "vmax": largest}
    )
    shown = ax.pcolormesh(axis, axis, values.reshape(side, side), shading="gouraud", **colours)
    ax.contour(axis, axis, exact.reshape(side, side), [0.5], colors="black", linewidths=0.8)
    for label, fill in (0, "white"), (1, "black"):
        ax.plot(
            *X[y == label].T, "o", markersize=3.5, markerfacecolor=fill, markeredgecolor="black", label=f"y = {label}"
        )
    detail = (
        "P(y = 1)"
        if values is exact
        else f"out by {np.abs(values).mean():.3f} on average, {np.abs(values).max():.2f} at most"
    )
    ax.set_title(f"{name}\n{detail}", loc="left", fontsize="medium")
    ax.set(xlabel="first input", ylabel="second input", xlim=(-3, 3), ylim=(-3, 3))
    ax.label_outer()
    if values is exact:
        figure.colorbar(shown, ax=ax)
figure.colorbar(shown, ax=axes[:, -1], label="the shortcut's P(y = 1) less the posterior's", aspect=40)
axes[0, 0].plot([], [], color="black", linewidth=0.8, label="where the posterior says ½")
common.legend_below(figure)
far = np.linalg.norm(plane[:, None] - X, axis=2).min(1) > 0.5
ratios = [np.abs(gap[far]).mean() / np.abs(gap[~far]).mean() for gap in gaps.values()]
finding = (
    f"At β = 1 the shortcuts err {min(ratios):.1f} to {max(ratios):.1f} times as much away from the data as near it."
)
table = pd.DataFrame({"first": plane[:, 0], "second": plane[:, 1], "posterior": exact, **gaps})
common.save(options, "network_inputs", figure, table, finding)
