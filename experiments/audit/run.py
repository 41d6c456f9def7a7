"""Are compare's verdicts true? Run it on generated problems whose exact predictive is known."""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import bayesapprox as ba
from experiments import common
from experiments.audit import problems

METHODS = ["map", "mle", "closed-form", "laplace", "taylor", "psis", "emcee"]
#: Tuning may use any seed below this one.
FIRST_SEED = 900_000


def audit(seed, largest=50, methods=METHODS):
    """The rows of one problem with their true errors; then, as a control, the same fits judged by Laplace's."""
    problem = problems.generate(seed, largest)
    posterior, options = problem.posterior, {"X_test": problem.X_test, "metric": problem.metric, "seed": seed}
    result = ba.compare(posterior, methods, posterior.beta, **options)
    rows = result.table.query("verdict not in ('inapplicable', 'failed')").assign(control=False)
    fits = {method: result.fit(method) for method in rows.method}
    if "laplace" in fits:
        laplace = ba.Laplace(diagnose=False).fit(posterior)
        same = {method: Fitted(fit) for method, fit in fits.items()}
        control = ba.compare(posterior, same, posterior.beta, reference=laplace, **options).table
        rows = pd.concat([rows, control.assign(control=True)])
    truth = {method: problem.true_error(fit) for method, fit in fits.items()}
    return rows.assign(true_error=rows.method.map(truth), seed=seed, kind=problem.kind, weights=len(posterior.names))


class Fitted:
    name = "fitted"

    def __init__(self, approximation):
        self.approximation = approximation

    def fit(self, posterior, seed):
        return self.approximation


def summarise(rows):
    size, gap = rows.true_error / rows.tolerance, rows.error - rows.true_error
    clear, sampled = (size < 0.5) | (size > 2), (rows.reference == "sampling") & rows.error.notna()
    return {
        "problems": rows.seed.nunique(),
        "sampled": rows.seed[sampled].nunique(),
        "rows": len(rows),
        "false ok": int(((rows.verdict == "ok") & (size > 1.2)).sum()),
        "false off": int(((rows.verdict == "off") & (size < 1 / 1.2)).sum()),
        "unsure": (rows.verdict[clear] == "unsure").mean(),
        "within 2 se": (gap.abs() <= 2 * rows.error_se)[sampled].mean(),
        # For Gaussian errors the median of |gap| / se is 0.6745. Above 1, error_se is wider than the real scatter.
        "se / scatter": 0.6745 / np.median((gap.abs() / rows.error_se)[sampled]) if sampled.any() else np.nan,
    }


def passes(summary):
    return not summary["false ok"] and summary["unsure"] < 0.1 and not summary["within 2 se"] < 0.9


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=210)
    parser.add_argument("--seed", type=int, default=FIRST_SEED, help="the first problem's seed")
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--out", type=Path, default=common.FIGURES / "audit")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.problems)
    table = pd.concat(Parallel(options.jobs, verbose=5)(map(delayed(audit), seeds)), ignore_index=True)
    options.out.mkdir(parents=True, exist_ok=True)
    kept = table.drop(columns=["note", "seconds", "log_loss", "worst_error"])
    kept.to_csv(options.out / "audit.csv", index=False, float_format="%.5g")
    real, control = table[~table.control], table[table.control]
    parts = {**dict(list(real.groupby("kind", sort=False))), "all": real, "control": control}
    summaries = {name: summarise(rows) for name, rows in parts.items()}
    print(pd.DataFrame(summaries.values(), summaries).round(3).to_string())
    sys.exit(0 if passes(summaries["all"]) and not passes(summaries["control"]) else "The audit failed.")
