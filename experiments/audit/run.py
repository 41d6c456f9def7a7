"""Are compare's verdicts true, and does Emcee warn when it is wrong? Run both on problems with exact answers, and
compare on problems that differ only in form."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import bayesapprox as ba
from experiments import common
from experiments.audit import figure, invariances, problems, scores

#: Tuning may use any seed below this one.
FIRST_SEED = 2_000_000
_WEIGHTS_TOLERANCE = 0.1
_PROBLEM = ["seed", "kind", "case", "form", "weights", "gradient", "beta", "tempering", "metric"]
#: `cpu_seconds` is the whole problem's, or the form's. `truth_seconds` is the part that went on the audit's own work.
_COST = ["cpu_seconds", "truth_seconds", "reference_evaluations", "evaluations"]
_ROW = ["method", "verdict", "reference", "tolerance", "error", "error_se", "true_error", "true_error_se"]
COLUMNS = [*_PROBLEM, *_COST, *_ROW, "evidence_error", "evidence_se", "note"]


class Fitted:
    name = "fitted"

    def __init__(self, approximation):
        self.approximation = approximation

    def fit(self, posterior, seed):
        return self.approximation


class Stopwatch:
    """Adds up the CPU seconds of the blocks that it is used for."""

    seconds = 0.0

    def __enter__(self):
        self.seconds -= time.process_time()

    def __exit__(self, *error):
        self.seconds += time.process_time()


def audit(seed, **options):
    """The rows of one problem. The options are those of `exact_rows` or of `invariant_rows`."""
    kind = problems.kind_of(seed)
    rows = (invariant_rows if kind == problems.INVARIANCES else exact_rows)(seed, **options)
    return pd.DataFrame(rows).assign(seed=seed, kind=kind, case=problems.case_of(seed).name).reindex(columns=COLUMNS)


def exact_rows(seed, largest=np.inf, methods=None):
    """The verdicts on a problem with an exact answer, each with its true error."""
    start = time.process_time()
    truth = Stopwatch()
    chosen = {name: name for name in methods or problems.KINDS[problems.kind_of(seed)].methods}
    about = {}
    rows = []
    try:
        with truth:
            problem = problems.generate(seed, largest)
            chosen = dict(problem.methods or chosen)
            if problem.offers_draws:
                chosen["exact draws"] = problem.sample(np.random.default_rng(seed))
        about = _about(problem.posterior) | {"metric": problem.metric}
        if chosen.pop("emcee", None):
            # It is run alone, and that fit is then judged. So it learns nothing from the reference, nor that from it.
            row, fit = _alone(problem, seed)
            rows.append(row)
            if fit:
                chosen["emcee"] = Fitted(fit)
                with truth:
                    row["true_error"] = problem.true_error(fit, "weights")
        result = ba.compare(problem.posterior, chosen, problem.posterior.beta, seed=seed, **problem.options)
        about |= _reference_cost(result)
        for row in result.table.query("verdict != 'inapplicable'").to_dict("records"):
            if row["verdict"] != "failed":
                fit = result.fit(row["method"])
                with truth:
                    row |= {"true_error": problem.true_error(fit), "true_error_se": problem.true_error_se(fit)}
            rows.append(row)
    except Exception as error:  # a crash is a finding, and must not end the run
        rows.append(_crash(error))
    about |= {"cpu_seconds": time.process_time() - start, "truth_seconds": truth.seconds}
    return [row | about for row in rows or [{"verdict": "inapplicable"}]]


def invariant_rows(seed, forms=invariances.FORMS):
    """The verdicts on one problem in each of its forms. Those that leave it as it was are passed over."""
    shape = problems.shape(seed)
    compare = invariances.Comparisons(shape, seed)
    rows = []
    for name in filter(shape.is_changed_by, forms):
        start = time.process_time()
        about = {"form": name}
        try:
            result = compare(name)
            about |= _about(result.posterior) | _reference_cost(result)
            found = result.table.to_dict("records")
        except Exception as error:
            found = [_crash(error)]
        about["cpu_seconds"] = time.process_time() - start
        rows += [row | about for row in found]
    return rows


def _about(posterior):
    return {
        "weights": len(posterior.names),
        "gradient": posterior.has_gradient,
        "beta": posterior.beta,
        "tempering": posterior.tempering,
    }


def _reference_cost(result):
    try:
        return {"reference_evaluations": result.reference().diagnostics.get("evaluations")}
    except ba.NotApplicable:
        return {}


def _crash(error):
    return {"verdict": "crashed", "note": f"{type(error).__name__}: {error}"}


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
    return row, fit


def run(seeds, path, jobs):
    """Add each problem's rows to the file as it finishes. Only a row that went wrong keeps its note."""
    for count, rows in enumerate(Parallel(jobs, return_as="generator_unordered")(map(delayed(audit), seeds)), 1):
        rows["note"] = scores.faults(rows).note
        text = rows.to_csv(index=False, header=not path.exists(), float_format="%.5g", lineterminator="\n")
        with path.open("a", encoding="utf-8") as file:
            file.write(text)
        first = rows.iloc[0]
        seconds = scores.cost(rows).cpu_seconds.sum()
        print(f"{count}/{len(seeds)}: seed {first.seed}, {first.kind}, {seconds:.1f} s", file=sys.stderr)


def _available(seeds):
    """Without the problems that need a missing extra."""
    for extra in sorted({case.library.extra for case in map(problems.case_of, seeds) if not case.available}):
        print(f'Skipping the models that need the extra "{extra}", which is not installed.')
    return [seed for seed in seeds if problems.case_of(seed).available]


def report(rows):
    """Print the rows that went wrong, the tables, and the marks that were missed. True if there were none."""
    faults = scores.faults(rows)
    if len(faults):
        shown = faults[["seed", "kind", "case", "form", "weights", "metric", *_ROW, "evidence_error", "note"]]
        print(shown.to_string(index=False, float_format="{:.3g}".format, na_rep="", max_colwidth=140), end="\n\n")
    print(scores.markdown(rows))
    total = scores.cost(rows)[["cpu_seconds", "truth_seconds"]].sum() / 60
    print(f"\nIt took {total.cpu_seconds:.1f} CPU minutes, of which the truths took {total.truth_seconds:.1f}.")
    missed = scores.missed_marks(rows) + scores.passing_controls(rows)
    for mark in missed:
        print(f"Missed: {mark}.")
    return not missed


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=FIRST_SEED, help="the first seed")
    parser.add_argument("--problems", type=int, help="how many (default: a whole audit of the kinds)")
    parser.add_argument("--fraction", type=float, default=1, help="the share of each kind's problems to run")
    parser.add_argument("--kinds", nargs="+", choices=problems.KINDS, default=problems.KINDS)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--out", type=Path, default=common.FIGURES / "audit")
    parser.add_argument("--resume", action="store_true", help="keep the rows in --out, and run the missing problems")
    parser.add_argument("--summary", action="store_true", help="only summarise and draw the rows in --out")
    options = parser.parse_args(arguments)
    if not 0 < options.fraction <= 1:
        parser.error("--fraction must be above 0 and at most 1.")
    path = options.out / "audit.csv"
    if not options.summary:
        options.out.mkdir(parents=True, exist_ok=True)
        if not options.resume:
            path.unlink(missing_ok=True)
        kept = pd.read_csv(path) if path.exists() else pd.DataFrame(columns=COLUMNS)
        if list(kept) != COLUMNS:
            parser.error(f"{path} has other columns than this audit writes. Leave --resume out, or give another --out.")
        done = set(kept.seed)
        wanted = _available(problems.seeds(options.first, options.kinds, options.problems, options.fraction))
        run([seed for seed in wanted if seed not in done], path, options.jobs)
    if not path.exists():
        parser.error(f"There are no rows in {path}.")
    rows = pd.read_csv(path).reindex(columns=COLUMNS)
    figure.draw(rows).savefig(path.with_suffix(".png"), dpi=110, metadata={"Software": None})
    (options.out / "summary.md").write_text(f"# The audit's figures\n\n{scores.markdown(rows)}\n", encoding="utf-8")
    return report(rows)


if __name__ == "__main__":
    sys.exit(0 if main() else "The audit failed.")
