"""The atlas as a table, with a row for each posterior and method; and its summary, from that table alone."""

import numpy as np
import pandas as pd

from experiments.atlas import audit, jobs, stan

_OURS = ["status", "weights", "our_seconds", "our_evaluations", "reference", "in_doubt", "tolerance"]
_STAN = ["stan_status", "stan_seconds", "stan_gradients", "stan_divergences", "stan_ess", "stan_r_hat", "stan_mixed"]
_AUDIT = ["outside_draws", "shift", "shift_in_errors", "shifted", "agrees"]
_METHOD = [
    "method",
    "verdict",
    "error",
    "error_se",
    "evaluations",
    "seconds",
    "own_estimate",
    "warned",
    "outside_error",
]
COLUMNS = ["posterior", *_OURS, *_STAN, *_AUDIT, *_METHOD, "contradicted", "note"]
DECIDED = "ok", "off"


def collected(programs, work, draws, methods):
    """From the records in `work`. The folder `draws`, if there is one, has reference draws as NAME.json."""
    rows = [row for program in programs for row in _rows(program, work, draws, methods)]
    return pd.DataFrame(rows).reindex(columns=COLUMNS)


def _rows(program, work, draws, methods):
    ours, theirs = (jobs.recorded(work / side / f"{program.stem}.json") for side in ("ours", "stan"))
    source, columns = _outside_draws(program, work, draws, theirs)
    of_reference, of_methods = audit.check(ours, columns)
    shared = {"posterior": program.stem, "outside_draws": source, "stan_mixed": stan.mixed(theirs)}
    shared |= {f"stan_{key}": value for key, value in theirs.items()} | of_reference
    shared |= {key: ours.get(key) for key in _OURS}
    shared |= {"our_seconds": ours.get("seconds"), "our_evaluations": ours.get("evaluations")}
    for row in ours.get("rows") or [{"method": method, "verdict": "no answer"} for method in methods]:
        why = "" if row["verdict"] in DECIDED else row.get("note") or ours.get("message", "")
        note = why.replace(f"{program.parent}/", "").split(". ")[0][:120]
        yield shared | row | of_methods.get(row["method"], {}) | {"note": note}


def _outside_draws(program, work, draws, theirs):
    """Where the draws that can be trusted come from, and their columns. Stan's fill in what the given ones lack."""
    own = stan.own_draws(program, work) if stan.mixed(theirs) else {}
    if draws is None or not (path := draws / f"{program.stem}.json").exists():
        return "stan" if own else "none", own
    return "given", own | stan.given_draws(path)


def by_method(table):
    """How often each method got each verdict where we answered, its cost, and how well its own warning foretold it."""
    answered = table[table.status == "done"]
    found = pd.crosstab(answered.method, answered.verdict).reindex(answered.method.unique())
    judged = answered[answered.verdict.isin(DECIDED)]
    found["median evaluations"] = judged.groupby("method").evaluations.median()
    found["median share of Stan's"] = (judged.evaluations / judged.stan_gradients).groupby(judged.method).median()
    plainly_off = judged[(judged.verdict == "off") & (judged.error > 2 * judged.tolerance)]
    for label, part in ("plain offs that warn", plainly_off), ("oks that warn", judged[judged.verdict == "ok"]):
        found[label] = part.groupby("method").warned.agg(lambda warned: f"{warned.eq(True).sum()} of {len(warned)}")
    return found.rename_axis(index=None, columns=None)


def summary(table):
    """Lines that say how far the atlas reached, what the outside draws found, and what it cost."""
    each = table.drop_duplicates("posterior").set_index("posterior")
    decided = table.verdict.isin(DECIDED).groupby(table.posterior).any()[each.index]
    mixed, done = each.stan_mixed.astype(bool), each.status == "done"
    audited = each[done & each.in_doubt.eq(False) & each.agrees.notna()]
    checked = table[table.verdict.isin(DECIDED) & table.contradicted.notna()]
    wrong = checked[checked.contradicted.eq(True)]
    lines = [
        f"{len(each)} posteriors: {_counts(each.status)}. Stan: {_counts(each.stan_status)}.",
        f"Stan's defaults mixed without divergences on {mixed.sum()}, and {decided[mixed].sum()} of those got an ok "
        f"or an off. Without one: {_names(each.index[mixed & ~decided])}.",
        f"Of the other {(~mixed).sum()}, {decided[~mixed].sum()} got an ok or an off.",
        f"Our reference was in doubt on {each.in_doubt.eq(True).sum()}. Of {len(audited)} others with outside draws, "
        f"{audited.agrees.eq(True).sum()} agree with them. Not: {_names(audited.index[audited.agrees.eq(False)])}.",
        f"Those draws contradict {len(wrong)} of {len(checked)} verdicts: "
        f"{_names(wrong.posterior + ' ' + wrong.method + ' ' + wrong.verdict)}.",
    ]
    if len(timed := each[done & mixed]):
        ratios, slow = np.log(timed.our_seconds / timed.stan_seconds), timed.stan_seconds > 3
        share = (timed.our_evaluations / timed.stan_gradients).median()
        lines.append(
            f"All the verdicts together took {np.exp(ratios.mean()):.2g} times Stan's CPU time (geometric mean), and "
            f"{np.exp(ratios[slow].mean()):.2g} on the {slow.sum()} where it needed over 3 s. They took {share:.2g} "
            "times its gradients (median)."
        )
    larger = done & (each.weights > 10)
    passed = table.verdict.eq("ok").groupby(table.posterior).any()[each.index]
    lines.append(f"Some method was ok on {passed[larger].sum()} of the {larger.sum()} with more than ten weights.")
    return "\n".join([*lines, by_method(table).to_string(float_format="{:.3g}".format, na_rep="")])


def _counts(column):
    return ", ".join(f"{count} {status}" for status, count in column.value_counts().items())


def _names(names):
    return ", ".join(names) or "none"
