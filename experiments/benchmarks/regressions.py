"""Does `MLE` give R's coefficients, on R's own tables? It needs Rscript, with MASS and survival."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import bayesapprox as ba
from experiments import common

NB = {"model": "negative-binomial"}
#: By name: the table and the fit in R, then the target and the options here.
FITS = {
    "menarche": (
        "menarche",
        "glm(cbind(Menarche, Total - Menarche) ~ Age, binomial, d)",
        "Menarche",
        {"trials": "Total"},
    ),
    "esoph": (
        "transform(esoph, n = ncases + ncontrols)",
        "glm(cbind(ncases, ncontrols) ~ agegp + alcgp, binomial, d)",
        "ncases",
        {"trials": "n", "formula": "agegp + alcgp"},
    ),
    "admissions": (
        "as.data.frame(UCBAdmissions)",
        "glm(I(Admit == 'Admitted') ~ Gender * Dept, binomial, d, weights = Freq)",
        "Admit",
        {"frequency": "Freq", "positive": "Admitted", "formula": "Gender * Dept"},
    ),
    "warpbreaks": ("warpbreaks", "glm.nb(breaks ~ wool * tension, d)", "breaks", {"formula": "wool * tension", **NB}),
    "epil": (
        "epil",
        "glm.nb(y ~ trt + age + offset(log(base)), d)",
        "y",
        {"formula": "trt + age + offset(log(base))", **NB},
    ),
    "ships": (
        "subset(ships, service > 0)",
        "glm(incidents ~ type + factor(year) + offset(log(service)), poisson, d)",
        "incidents",
        {"model": "poisson", "formula": "type + factor(year) + offset(log(service))"},
    ),
    "veteran": (
        "veteran",
        "survreg(Surv(time, status) ~ celltype + karno + factor(trt), d)",
        "time",
        {"event": "status", "formula": "celltype + karno + factor(trt)"},
    ),
    "pbc": (
        "pbc",
        "survreg(Surv(time, status == 2) ~ log(bili) + age + chol, d)",
        "time",
        {"event": "status", "positive": 2, "formula": "log(bili) + age + chol"},
    ),
    "motors": ("motors", "survreg(Surv(time, cens) ~ temp, d)", "time", {"event": "cens"}),
    "ovarian, in seconds": (
        "transform(ovarian, futime = 86400 * futime)",
        "survreg(Surv(futime, fustat) ~ age + rx, d)",
        "futime",
        {"event": "fustat", "formula": "age + rx"},
    ),
    "mtcars": (
        "mtcars",
        "polr(factor(gear) ~ mpg + qsec, d, control = list(reltol = 1e-14))",
        "gear",
        {"model": "ordinal", "formula": "mpg + qsec"},
    ),
    "survey": (
        "survey",
        "polr(factor(Smoke, c('Never', 'Occas', 'Regul', 'Heavy')) ~ Sex + Age + Pulse, d, "
        "control = list(reltol = 1e-14))",
        "Smoke",
        {"order": ["Never", "Occas", "Regul", "Heavy"], "formula": "Sex + Age + Pulse"},
    ),
    "trees": (
        "trees",
        "lm(log(Volume) ~ log(Girth) + offset(log(Height)), d)",
        "Volume",
        {"formula": "log(Volume) ~ log(Girth) + offset(log(Height))"},
    ),
    "chickwts": (
        "chickwts",
        "lm(weight ~ relevel(factor(feed), 'soybean'), d)",
        "weight",
        {"baseline": {"feed": "soybean"}},
    ),
}
# Factors become text, so that both sides take their levels in alphabetical order.
SCRIPT = """
d <- {table}; d[] <- lapply(d, function(x) if (is.factor(x)) as.character(x) else x)
write.csv(d, "{i}.csv", row.names = FALSE); m <- {fit}
noise <- if (identical(class(m), "lm")) sqrt(mean(residuals(m)^2))
cat(format(c(coef(m), m[["zeta"]], m[["theta"]], 1 / m[["scale"]], noise), digits = 15), "\\n")
"""


def main():
    options, rows = common.options(__doc__, "benchmarks"), []
    fits = [SCRIPT.format(i=i, table=table, fit=fit) for i, (table, fit, _, _) in enumerate(FITS.values())]
    with tempfile.TemporaryDirectory() as folder:
        script = "".join(["library(MASS); library(survival)", *fits])
        done = subprocess.run(["Rscript", "-"], input=script, cwd=folder, text=True, stdout=subprocess.PIPE, check=True)
        for i, (name, line) in enumerate(zip(FITS, done.stdout.splitlines(), strict=True)):
            posterior = ba.from_table(Path(folder, f"{i}.csv"), FITS[name][2], **FITS[name][3]).posterior
            ours, theirs = ba.coefficients(ba.MLE().fit(posterior))["mean"], np.array(line.split(), float)
            gap = np.abs(ours / theirs - 1).max()
            rows.append({"table": name, "model": posterior.family.name, "coefficients": len(ours), "relative gap": gap})
    common.save_table(options, "regressions", pd.DataFrame(rows))


if __name__ == "__main__":
    main()
