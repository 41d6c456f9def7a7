"""Do three routes to the maximum-entropy distribution agree, and how sure is it about where sloths live?"""

import common
import numpy as np
import pandas as pd

import bayesapprox as ba
from bayesapprox import lectures

options = common.options(__doc__)
figure, ((descent, duality, spread), curve_axes) = common.panels(2, 3, size=(13, 8.6))
SHOWN = ["pre6190_l10", "tmn6190_ann", "h_dem"]
sites = ba.habitat.read_sites(
    ba.datasets.path("bradypus"), categorical=["ecoreg"], features=SHOWN if options.quick else None
)

features, seen = sites.variables.select_dtypes("number"), np.flatnonzero(sites.present)
parts, worst = {}, 0.0
for label, width, colour, marker in (("exact means", 0, "C0", "o"), ("L1: means within 0.05 sd", 0.05, "C1", "x")):
    posterior = ba.Posterior(ba.MaxEnt(features), None, seen, ba.Lasso(len(seen) * width * features.std()))
    direct, newton = lectures.maximum_entropy(posterior), ba.MAP().fit(posterior).predict().probabilities[0]
    scaling = lectures.iterative_scaling(posterior, rounds=1000 if options.quick else 200_000)
    rounds = np.unique(np.geomspace(1, len(scaling.losses) - 1, 60).astype(int))
    excess = scaling.losses[rounds] - direct.entropy
    parts[f"scaling, {label}"] = pd.DataFrame({"round": rounds, "excess_loss": excess, "converged": scaling.converged})
    descent.loglog(rounds, excess, color=colour, linestyle="--" if width else "-", label=label)
    duality.loglog(newton, direct.probabilities, marker, color=colour, markersize=4, fillstyle="none", label=label)
    worst = max(worst, np.abs(newton - direct.probabilities).max())
descent.set(xlabel="round", ylabel="loss above the greatest entropy (nats)", ylim=(1e-9, 2))
descent.set_title(f"Iterative scaling, {features.shape[1]} linear features", loc="left")
duality.set(xlabel="probability by maximum likelihood", ylabel="by maximum entropy", xlim=(1e-9, 0.1), ylim=(1e-9, 0.1))
duality.set_title(f"Duality, at {len(features):,} locations", loc="left")
descent.legend(frameon=False, loc="lower left")
duality.legend(frameon=False, loc="upper left")

habitat = ba.habitat.Habitat(sites, classes=["linear"] if options.quick else None)
fit = ba.Emcee(400, max_evaluations=2_000_000).fit(habitat.posterior)
(verdict,) = ba.compare(habitat.posterior, ["map"], 1, reference=fit).table.itertuples()
places, pink = habitat.predict(fit=fit).frame, ba.plots.style("emcee")["color"]
spread.vlines(places.cloglog, places.posterior_low, places.posterior_high, color=pink, alpha=0.2, linewidth=1)
spread.plot(places.cloglog, places.posterior_mean, ".", color="#882255", markersize=3)
spread.plot([0, 1], [0, 1], color="black", linewidth=0.9)
spread.set(xlabel="cloglog by Maxent's estimate (MAP)", ylabel="posterior mean and 90% interval")
spread.set_title(f"Each location, {len(habitat.posterior.names)} features; β = 1", loc="left")

curves = habitat.response_curves(fit).query("variable in @SHOWN")
ba.plots.response_curves(curves, axes=curve_axes)
curve_axes[0].set_title("Response curves with 90% bands", loc="left")
figure.legend(*curve_axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)

width = (places.posterior_high - places.posterior_low).mean()
measured = {"duality_gap": worst, "map_error": verdict.error, "map_error_se": verdict.error_se, "interval_width": width}
parts |= {"summary": pd.DataFrame([measured | fit.diagnostics]), "response": curves, "location": places}
finding = (
    f"Maximum likelihood and maximum entropy agree to {worst:.0e}, but the sloth's habitat is far less sure:\n"
    f"Maxent's estimate is {verdict.error:.3f} ± {verdict.error_se:.3f} from the posterior in total variation,\nand "
    f"a location's 90% interval is {width:.2f} wide on average."
) + "\nThe sampler had not converged." * bool(fit.warnings)
table = pd.concat(parts, names=["panel"]).reset_index(level="panel").drop(columns="category")
common.save(options, "maximum_entropy", figure, table, finding)
