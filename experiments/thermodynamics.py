"""How far does the energy lecture's analogy with thermodynamics hold as β changes?"""

import common
import numpy as np
import pandas as pd

import bayesapprox as ba
from bayesapprox import lectures

options = common.options(__doc__)
figure, (left, middle, right) = common.panels(1, 3, size=(13, 5))

values, betas = [1, 2, 4], np.sinh(np.linspace(-4, 4, 41))
soft = pd.DataFrame({"beta": betas, "logmean": [lectures.logmean(values, beta) for beta in betas]})
left.plot(soft.beta, soft.logmean, color="black")
for beta, name in {-np.inf: "maximum", 0: "mean", np.inf: "minimum"}.items():
    level = lectures.logmean(values, beta)
    left.axhline(level, color="grey", linewidth=0.8, linestyle=":")
    left.annotate(name, (betas[-1 if beta <= 0 else 0], level), ha="right" if beta <= 0 else "left", va="bottom")
left.set(xscale="asinh", xlabel="β", ylabel="logmean of 1, 2 and 4")
left.set_xticks([-10, -1, 0, 1, 10], ["−10", "−1", "0", "1", "10"])
left.set_title("logmean", loc="left")

orings = ba.from_table(ba.datasets.load("orings"), "damaged").posterior
outputs = lectures.output_thermodynamics(orings, ba.MLE().fit(orings).mean, 2 ** np.linspace(-2, 3, 21))
middle.plot(outputs.beta, outputs.loss, color="#D55E00", linestyle="--", label="the loss, ΣE − F")
middle.plot(outputs.beta, outputs.entropy / outputs.beta, color="black", label="T·S = U − F")
middle.set(xscale="log", yscale="log", xlabel="β = 1/T", ylabel="energy, summed over the flights")
middle.set_xticks([0.25, 1, 4], ["1/4", "1", "4"])
middle.tick_params(axis="x", which="minor", labelbottom=False)
middle.set_title('O-ring damage at the MLE; "energy"', loc="left")
middle.legend(frameon=False)
meeting = outputs.beta[(outputs.loss - outputs.entropy / outputs.beta).abs().idxmin()]

betas, tables = 4.0 ** np.linspace(-2, 3, 2 if options.quick else 11), []
right.axhline(len(orings.names) / 2, color="grey", linewidth=0.8, linestyle=":", label="a Gaussian: d/2")
for tempering, look in {"posterior": "C0o-", "likelihood": "C2^--", "energy": "C3s-."}.items():
    posterior = orings.at(1, tempering=tempering)
    tables.append(found := lectures.weight_thermodynamics(posterior, betas, min_ess=200 if options.quick else 20_000))
    right.errorbar(found.beta, found.heat_capacity, 2 * found.heat_capacity_se, fmt=look, label=f'"{tempering}"')
right.set(xscale="log", xlabel="β", ylabel="heat capacity −β dS/dβ, ± 2 standard errors")
right.set_xticks([1 / 16, 1 / 4, 1, 4, 16, 64], ["1/16", "1/4", "1", "4", "16", "64"])
right.set_title("The O-rings' two weights, by convention", loc="left")
right.legend(frameon=False, loc="center right")

cold = {table.tempering[0]: table.heat_capacity.iloc[-1] for table in tables}
finding = (
    f"The loss equals temperature × entropy only at β = {meeting:g}, where the weights were fitted.\n"
    f"At β = {betas[-1]:g} the weights' heat capacity is {cold['posterior']:.2f} under \"posterior\", as a Gaussian's "
    f'is, and {cold["energy"]:.2f} under "energy".'
)
table = pd.concat({"logmean": soft, "outputs": outputs, "weights": pd.concat(tables)}, names=["panel"])
common.save(options, "thermodynamics", figure, table.reset_index(level="panel"), finding)
