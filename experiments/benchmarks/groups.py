"""Is the marginal MLE faster than lme4, and do time and memory grow in step with the rows and groups?

The comparison needs R with lme4 (on Debian, r-cran-lme4). Each program times only its own fit, from a table in memory.
"""

import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd

import bayesapprox as ba
from experiments import common

R = """
suppressMessages(library(lme4))
given <- commandArgs(TRUE)
table <- read.csv(given[1])
formula <- as.formula(paste("y ~", given[2]))
fit <- function(d) if (given[3] == "gaussian") lmer(formula, d, REML = FALSE) else glmer(formula, d, given[3])
invisible(lmer(Reaction ~ (1 | Subject), sleepstudy))
seconds <- system.time(model <- fit(table))[["elapsed"]]
cat(seconds, fixef(model)[["x"]], sort(unlist(lapply(VarCorr(model), attr, "stddev"))))
"""
MODELS = {"gaussian": "least-squares", "binomial": "logistic", "poisson": "poisson"}
#: The family, the group terms, the rows, and the levels of g and of h.
FITS = [
    ("gaussian", "(x | g)", 200, 20, 2),
    ("binomial", "(1 | g)", 4500, 1500, 2),
    ("binomial", "(1 | g)", 45_000, 15_000, 2),
    ("poisson", "(x | g) + (1 | g:h)", 5000, 200, 5),
    ("binomial", "(1 | g) + (1 | h)", 7500, 300, 25),
    ("gaussian", "(1 | g) + (1 | h)", 75_000, 3000, 1100),
]


def generated(family, terms, rows, groups, others):
    rng = np.random.default_rng(0)
    g, h, x = np.arange(rows) % groups, rng.integers(others, size=rows), rng.normal(size=rows)
    F = 0.5 * x - 0.3 + rng.normal(size=groups)[g] + ("x |" in terms) * rng.normal(0, 0.4, groups)[g] * x
    F += ("| h" in terms) * rng.normal(0, 0.6, others)[h] + ("g:h" in terms) * rng.normal(0, 0.5, (groups, others))[
        g, h
    ]
    y = {"gaussian": F + rng.normal(size=rows), "binomial": 1 * (rng.logistic(size=rows) < F)}.get(family)
    return pd.DataFrame({"y": rng.poisson(np.exp(F)) if y is None else y, "x": x, "g": g, "h": h})


def posterior(table, family, terms):
    return ba.from_table(table, "y", formula=f"x + {terms}", model=MODELS[family]).posterior


def beside_lme4(family, terms, *sizes):
    table, start = generated(family, terms, *sizes), time.perf_counter()
    fit = ba.MLE().fit(posterior(table, family, terms))
    seconds, found = time.perf_counter() - start, ba.coefficients(fit)["mean"]
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(data := Path(folder, "table.csv"), index=False)
        (script := Path(folder, "fit.R")).write_text(R, encoding="utf-8")
        command = ["Rscript", script, data, f"x + {terms}", family]
        theirs, *expected = map(float, subprocess.run(command, capture_output=True, check=True).stdout.split())
    gap = np.abs(np.r_[found["x"], np.sort(found.filter(like="sd("))] / expected - 1).max()
    described = {"family": family, "terms": terms, "rows": len(table), "weights": len(fit.mean)}
    return described | {"seconds": seconds, "lme4_seconds": theirs, "largest_relative_gap": gap}


def growth(job, groups):
    """Of three binary rows a group."""
    built = posterior(generated("binomial", "(1 | g)", 3 * groups, groups, 2), "binomial", "(1 | g)")
    tracemalloc.start()
    start = time.perf_counter()
    JOBS[job](built)
    seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {"job": job, "groups": groups, "seconds": seconds, "peak_MB": peak / 1e6}


JOBS = {"mle": ba.MLE().fit, "marginal-laplace": ba.MarginalLaplace().fit, "compare": lambda p: ba.compare(p, betas=1)}

if __name__ == "__main__":
    options = common.options(__doc__, "benchmarks")
    if not shutil.which("Rscript"):
        sys.exit("Rscript was not found. Install R and lme4.")
    ba.MarginalLaplace().fit(posterior(generated(*FITS[0]), *FITS[0][:2]))  # so that no timing pays for an import
    common.save_table(
        options, "groups", pd.DataFrame(beside_lme4(*fit) for fit in FITS[: 2 if options.quick else None])
    )
    sizes = {job: [20] if options.quick else [150, 1500] if job == "compare" else [1500, 15_000] for job in JOBS}
    common.save_table(options, "groups_growth", pd.DataFrame(growth(job, n) for job in JOBS for n in sizes[job]))
