"""How do the marginal Laplace fits of a Stan program compare with TMB's, in CPU time and in their intervals?

All are given one posterior. glmmTMB puts priors on its own unconstrained parameters, so each Stan program declares
those same parameters with the same priors: N(0, 5²) for a coefficient, and N(0, 1) for a log sd and for the t behind a
correlation, t / √(1 + t²). The script checks that glmmTMB's objective includes exactly those priors.

TMB's interval is the Wald interval from `sdreport`, on the log scale for an sd. The error is the largest shift of a
median or a 90% end among the coefficients and sds, in widths of the interval from a long run of Stan's NUTS. Each
program times its fit from a table in memory, with reading the formula or the Stan program, and without loading
libraries. It needs the `stan` extra, and R with glmmTMB 1.1.10 or later (on conda-forge, r-glmmtmb).
"""

import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import stanli
from scipy.special import ndtri

import bayesapprox as ba
from experiments import common

LEVELS = np.array([0.05, 0.5, 0.95])
CHAINS = 8

R = """
suppressMessages(library(glmmTMB))
given <- commandArgs(TRUE)
table <- transform(read.csv(given[1]), g = factor(g), h = factor(h))
formula <- as.formula(paste("y ~ x +", given[2]))
family <- given[3]
scales <- as.integer(given[4])
priors <- data.frame(prior = "normal(0, 5)", class = "fixef", coef = c("1", "2"))
priors <- rbind(priors, data.frame(prior = "normal(0, 1)", class = "ranef", coef = ""))
if (family == "gaussian") priors <- rbind(priors, data.frame(prior = "normal(0, 1)", class = "fixef_disp", coef = "1"))

invisible(glmmTMB(count ~ (1 | site), Salamanders, poisson))
times <- system.time(model <- glmmTMB(formula, table, family, priors = priors))
stopifnot(model$fit$convergence == 0, model$sdr$pdHess)

best <- model$fit$par
log_prior <- sum(dnorm(best, 0, ifelse(names(best) == "beta", 5, 1), log = TRUE))
without_priors <- fitTMB(glmmTMB(formula, table, family, doFit = FALSE), doOptim = FALSE)
stopifnot(abs(without_priors$fn(best) - log_prior - model$fit$objective) < 1e-3)

wanted <- c(which(names(best) == "beta"), which(names(best) == "theta")[1:scales], which(names(best) == "betadisp"))
cat(times[["user.self"]] + times[["sys.self"]], best[wanted], sqrt(diag(model$sdr$cov.fixed))[wanted])
"""

STAN = """
data {{
  int n, G, H;
  vector[n] x;
  array[n] int g, h;
  array[n] {outcome} y;
}}
parameters {{
  vector[2] b;
  vector<lower=0>[{sds}] sds;
  {parameters}
}}
model {{
  b ~ normal(0, 5);
  sds ~ lognormal(0, 1);
  vector[n] mu = b[1] + b[2] * x;
  {statements}
}}
"""


@dataclass(frozen=True)
class Model:
    """The same model for glmmTMB and for Stan. Of its `sds`, the last is the noise if the family is Gaussian."""

    name: str
    family: str
    terms: str
    sds: int
    parameters: str
    statements: str

    @property
    def program(self):
        outcome = "real" if self.family == "gaussian" else "int"
        return STAN.format(outcome=outcome, sds=self.sds, parameters=self.parameters, statements=self.statements)


SLOPES = Model(
    "Gaussian, correlated slopes",
    "gaussian",
    "(x | g)",
    sds=3,
    parameters="real t; vector[G] u; vector[G] v;",
    statements="""t ~ std_normal(); u ~ std_normal(); v ~ std_normal();
  vector[G] slopes = sds[2] * (t * u + v) / sqrt(1 + square(t));
  y ~ normal(mu + sds[1] * u[g] + slopes[g] .* x, sds[3]);""",
)
PAIRS = Model(
    "binary pairs",
    "binomial",
    "(1 | g)",
    sds=1,
    parameters="vector[G] u;",
    statements="u ~ std_normal(); y ~ bernoulli_logit(mu + sds[1] * u[g]);",
)
CROSSED = Model(
    "binary, crossed",
    "binomial",
    "(1 | g) + (1 | h)",
    sds=2,
    parameters="vector[G] u; vector[H] v;",
    statements="u ~ std_normal(); v ~ std_normal(); y ~ bernoulli_logit(mu + sds[1] * u[g] + sds[2] * v[h]);",
)
NESTED = Model(
    "Poisson, nested",
    "poisson",
    "(1 | g) + (1 | h)",
    sds=2,
    parameters="vector[G] u; vector[H] v;",
    statements="u ~ std_normal(); v ~ std_normal(); y ~ poisson_log(mu + sds[1] * u[g] + sds[2] * v[h]);",
)
SERIES = Model(
    "Poisson, AR(1)",
    "poisson",
    "ar1(g + 0 | h)",
    sds=1,
    parameters="real t; vector[G] u;",
    statements="""t ~ std_normal();
  real root = sqrt(1 + square(t));
  u[1] ~ normal(0, sds[1]);
  u[2:G] ~ normal(t / root * u[1:(G - 1)], sds[1] / root);
  y ~ poisson_log(mu + u[g]);""",
)


def generated(model):
    """A table of y, x and the groupings g and h, whose labels count from 1."""
    rng = np.random.default_rng(0)
    rows, rows_in_g, h_of_row = {
        SLOPES: (300, 10, np.zeros_like),
        PAIRS: (600, 2, np.zeros_like),
        CROSSED: (720, 12, lambda row: row % 12),
        NESTED: (480, 16, lambda row: row // 4),
        SERIES: (200, 1, np.zeros_like),
    }[model]
    g = np.arange(rows) // rows_in_g
    h = h_of_row(np.arange(rows))
    x = rng.normal(size=rows)
    u, v = rng.normal(size=(2, rows))

    if model is SLOPES:
        effects = u[g] + 0.5 * (0.6 * u + 0.8 * v)[g] * x
    elif model is PAIRS:
        effects = 2 * u[g]
    elif model is SERIES:
        effects = 1 + np.convolve(0.5 * u, 0.8 ** np.arange(rows))[:rows]
    else:
        effects = 0.8 * u[g] + 0.5 * v[h]
    mu = 0.5 * x - 0.3 + effects

    if model.family == "gaussian":
        y = rng.normal(mu)
    else:
        y = rng.poisson(np.exp(mu)) if model.family == "poisson" else 1 * (rng.logistic(size=rows) < mu)
    return pd.DataFrame({"y": y, "x": x, "g": g + 1, "h": h + 1})


def stan_data(table):
    return table.to_dict("list") | {"n": len(table), "G": int(table.g.max()), "H": int(table.h.max())}


def by_tmb(model, table, folder):
    """CPU seconds, and the quantiles at LEVELS of the coefficients and then the sds, (3, 2 + sds)."""
    table.to_csv(folder / "table.csv", index=False)
    (folder / "fit.R").write_text(R, encoding="utf-8")
    scales = model.sds - (model.family == "gaussian")
    command = ["Rscript", "fit.R", "table.csv", model.terms, model.family, str(scales)]
    printed = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout
    seconds, *numbers = map(float, printed.split())
    estimates, standard_errors = np.reshape(numbers, (2, -1))
    quantiles = estimates + ndtri(LEVELS)[:, None] * standard_errors
    quantiles[:, 2:] = np.exp(quantiles[:, 2:])
    return seconds, quantiles


def by_marginal_laplace(model, table, folder, corrected):
    """As `by_tmb`."""
    (folder / "model.stan").write_text(model.program, encoding="utf-8")
    start = time.process_time()
    fit = ba.MarginalLaplace(corrected=corrected).fit(ba.from_stan(folder / "model.stan", stan_data(table)))
    return time.process_time() - start, fit.quantiles(LEVELS)[:, : 2 + model.sds]


def by_nuts(model, table, draws_each):
    """CPU seconds, the draws (chains, draws, 2 + sds), and the number of divergences."""
    start = time.process_time()
    stan = stanli.Model(stan_code=model.program, data=stan_data(table))
    fit = stan.sample(chains=CHAINS, warmup=500, samples=draws_each, delta=0.9, parallel_chains=1, refresh=0)
    seconds = time.process_time() - start
    names = ["b[1]", "b[2]", *(f"sds[{j + 1}]" for j in range(model.sds))]
    draws = np.column_stack([fit[name] for name in names]).reshape(CHAINS, draws_each, -1)
    return seconds, draws, int(fit["divergent__"].sum())


def measured(model, draws_each):
    table = generated(model)
    with tempfile.TemporaryDirectory() as name:
        fits = {
            "tmb": by_tmb(model, table, Path(name)),
            "plain": by_marginal_laplace(model, table, Path(name), corrected=False),
            "corrected": by_marginal_laplace(model, table, Path(name), corrected=True),
        }
    nuts_seconds, draws, divergences = by_nuts(model, table, draws_each)
    exact = np.quantile(draws, LEVELS, axis=(0, 1))
    widths = exact[-1] - exact[0]
    standard_errors = np.quantile(draws, LEVELS, axis=1).std(1, ddof=1) / np.sqrt(CHAINS)

    row = {"model": model.name, "rows": len(table)}
    for label, (seconds, quantiles) in fits.items():
        row |= {f"{label}_seconds": seconds, f"{label}_error": (np.abs(quantiles - exact) / widths).max()}
    return row | {"nuts_seconds": nuts_seconds, "nuts_se": (standard_errors / widths).max(), "divergences": divergences}


if __name__ == "__main__":
    options = common.options(__doc__, "benchmarks")
    if not shutil.which("Rscript"):
        sys.exit("Rscript was not found. Install R and glmmTMB.")
    with tempfile.TemporaryDirectory() as scratch:  # so that no timing pays for an import
        by_marginal_laplace(PAIRS, generated(PAIRS)[:40], Path(scratch), corrected=False)
    models = [SLOPES, PAIRS, CROSSED, NESTED, SERIES]
    draws_each = 50 if options.quick else 2500
    common.save_table(options, "tmb", pd.DataFrame(measured(model, draws_each) for model in models))
