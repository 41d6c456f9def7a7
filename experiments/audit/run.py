"""Are compare's verdicts true, and does Emcee warn when it is wrong? Run both on problems with exact answers."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import bayesapprox as ba
from experiments import common
from experiments.audit import problems, scores

METHODS = ("map", "mle", "closed-form", "laplace", "taylor", "psis", "emcee")
LARGE_METHODS = ("map", "laplace", "mean-field-vi")
#: Tuning may use any seed below 900,000.
FIRST_SEED = 920_000
_WEIGHTS_TOLERANCE = 0.1
_PROBLEM = ["seed", "kind", "weights", "beta", "tempering", "metric", "cpu_seconds"]
_ROW = ["method", "verdict", "reference", "tolerance", "error", "error_se", "true_error"]
COLUMNS = [*_PROBLEM, *_ROW, "evidence_error", "evidence_se", "note"]


class Fitted:
    name = "fitted"

    def __init__(self, approximation):
        self.approximation = approximation

    def fit(self, posterior, seed):
        return self.approximation


def audit(seed, largest=50, methods=METHODS):
    """The rows of one problem, with their true errors."""
    start, kind, problem = time.process_time(), problems.kind_of(seed), problems.generate(seed, largest)
    posterior, rows = problem.posterior, []
    chosen = {name: name for name in (LARGE_METHODS if kind == problems.LARGE else methods)}
    try:
        if chosen.pop("emcee", None):
            # It is run alone, and that fit is then judged. So it learns nothing from the reference, nor that from it.
            row, fit = _alone(problem, seed)
            rows.append(row)
            chosen |= {"emcee": Fitted(fit)} if fit else {}
        result = ba.compare(posterior, chosen, posterior.beta, seed=seed, **problem.options)
        for row in result.table.query("verdict != 'inapplicable'").to_dict("records"):
            truth = np.nan if row["verdict"] == "failed" else problem.true_error(result.fit(row["method"]))
            rows.append(row | {"true_error": truth})
    except Exception as error:  # a crash is a finding, and must not end the run
        rows.append({"verdict": "crashed", "note": f"{type(error).__name__}: {error}"})
    about = kind, len(posterior.names), posterior.beta, posterior.tempering, problem.metric, time.process_time() - start
    table = pd.DataFrame(rows or [{"verdict": "inapplicable"}]).reindex(columns=COLUMNS)
    return table.assign(**dict(zip(_PROBLEM, (seed, *about), strict=True)))


def _alone(problem, seed):
    """The row of `Emcee().fit`, and the fit if there is one."""
    row = {"method": scores.ALONE, "tolerance": _WEIGHTS_TOLERANCE}
    try:
        fit = ba.Emcee().fit(problem.posterior, seed=seed)
    except (ba.NotApplicable, ba.NotConverged) as error:
        return row | {"verdict": "refused", "note": str(error)}, None
    row |= {"verdict": "warned" if fit.warnings else "no warning", "note": " ".join(fit.warnings)}
    if problem.log_z is not None and not fit.warnings and not fit.evidence.note:
        row |= {"evidence_error": fit.log_evidence - problem.log_z, "evidence_se": fit.evidence.se}
    return row | {"true_error": problem.true_error(fit, "weights")}, fit


def run(seeds, path, jobs):
    """Add each problem's rows to the file as it finishes. Only a row that went wrong keeps its note."""
    for count, rows in enumerate(Parallel(jobs, return_as="generator_unordered")(map(delayed(audit), seeds)), 1):
        rows["note"] = scores.faults(rows).note
        text = rows.to_csv(index=False, header=not path.exists(), float_format="%.5g", lineterminator="\n")
        with path.open("a", encoding="utf-8") as file:
            file.write(text)
        first = rows.iloc[0]
        print(f"{count}/{len(seeds)}: seed {first.seed}, {first.kind}, {first.cpu_seconds:.1f} s", file=sys.stderr)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=FIRST_SEED, help="the first seed")
    parser.add_argument("--problems", type=int, help="how many (default: a whole audit of the kinds)")
    parser.add_argument("--kinds", nargs="+", choices=problems.KINDS, default=problems.KINDS)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--out", type=Path, default=common.FIGURES / "audit")
    parser.add_argument("--resume", action="store_true", help="keep the rows in --out, and run the missing problems")
    parser.add_argument("--summary", action="store_true", help="only summarise the rows in --out")
    options = parser.parse_args(arguments)
    path = options.out / "audit.csv"
    if not options.summary:
        options.out.mkdir(parents=True, exist_ok=True)
        if not options.resume:
            path.unlink(missing_ok=True)
        done = set(pd.read_csv(path).seed) if path.exists() else set()
        wanted = problems.seeds(options.first, options.kinds, options.problems)
        run([seed for seed in wanted if seed not in done], path, options.jobs)
    rows = pd.read_csv(path)
    if len(faults := scores.faults(rows)):
        shown = faults[["seed", "kind", "weights", "metric", *_ROW, "evidence_error", "note"]]
        print(shown.to_string(index=False, float_format="{:.3g}".format, na_rep="", max_colwidth=140), end="\n\n")
    print(scores.markdown(rows))
    print(f"\nIt took {rows.drop_duplicates('seed').cpu_seconds.sum() / 60:.1f} CPU minutes.")
    return scores.passes(scores.summarise(rows)) and not scores.passes(scores.summarise(scores.control(rows)))


if __name__ == "__main__":
    sys.exit(0 if main() else "The audit failed.")
