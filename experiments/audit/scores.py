"""From the audit's rows to its figures, and the marks that they must meet."""

import numpy as np
import pandas as pd

from experiments.audit.invariances import CONTROL, FORMS
from experiments.audit.problems import IMPROPER, INVARIANCES, KINDS

ALONE = "emcee alone"
#: A verdict is false when the truth is on the other side of the tolerance by this factor.
FALSE = 1.2
#: A row is clear when the truth is this factor or more from the tolerance.
_CLEAR = 2
#: An evidence is wrong when it misses by this many nats, and by this many of its standard errors.
_NATS = 0.2
_ERRORS = 4

MOST_UNSURE = 0.02
LEAST_WITHIN = 0.93
LEAST_WITHIN_A_KIND = 0.88
MOST_SILENT = 0.01


def marked(rows):
    """With a true-or-false column for each thing that is counted."""
    rows = rows.reset_index(drop=True)
    size = rows.true_error / rows.tolerance
    judged = rows.verdict.isin(["ok", "off", "unsure"])
    # There is no distance to an improper posterior, and unsure is a true verdict on it.
    clear = judged & ~rows.kind.isin(IMPROPER) & ((size < 1 / _CLEAR) | (size > _CLEAR))
    sampled = judged & rows.reference.isin(["importance", "sampling"]) & np.isfinite(rows.error - rows.true_error)
    se = np.hypot(rows.error_se, rows.true_error_se.fillna(0))
    evidence = rows.evidence_error.abs() > np.fmax(_NATS, _ERRORS * rows.evidence_se)
    return rows.assign(
        judged=judged,
        false_ok=(rows.verdict == "ok") & (size > FALSE),
        false_off=(rows.verdict == "off") & (size < 1 / FALSE),
        clear=clear,
        unsure=clear & (rows.verdict == "unsure"),
        sampled=sampled,
        missed=sampled & ((rows.error - rows.true_error).abs() > 2 * se),
        silent=(rows.verdict == "no warning") & ((size > FALSE) | evidence),
        crashed=rows.verdict == "crashed",
        flipped=_flipped(rows),
    )


def _flipped(rows):
    """Whether a verdict is the opposite of the method's in the first form of the problem that was `ok` or `off`."""
    decided = rows[rows.form.notna() & rows.verdict.isin(["ok", "off"])]
    first = decided.groupby(["seed", "method"]).verdict.transform("first")
    return (decided.verdict != first).reindex(rows.index, fill_value=False)


def _share(part, whole):
    return part / whole if whole else np.nan


def _exact(rows):
    return rows[rows.kind != INVARIANCES]


def summarise(rows):
    """The figures of the problems with exact answers."""
    rows = marked(_exact(rows))
    return {
        "problems": rows.seed.nunique(),
        "sampled": rows.seed[rows.sampled].nunique(),
        "rows": rows.judged.sum(),
        "false ok": rows.false_ok.sum(),
        "false off": rows.false_off.sum(),
        "unsure": _share(rows.unsure.sum(), rows.clear.sum()),
        "within 2 se": 1 - _share(rows.missed.sum(), rows.sampled.sum()),
        "alone": (rows.method == ALONE).sum(),
        "warned": rows.verdict.isin(["warned", "refused"]).sum(),
        "silent": rows.silent.sum(),
    }


def missed_marks(rows):
    """A phrase for each. A share of no rows is NaN, and misses no mark."""
    found = summarise(rows)
    every = marked(rows)
    marks = {
        "no false ok": found["false ok"],
        "no false off": found["false off"],
        f"under {MOST_UNSURE:.0%} unsure": found["unsure"] >= MOST_UNSURE,
        f"{LEAST_WITHIN:.0%} within two errors": found["within 2 se"] < LEAST_WITHIN,
        f"under {MOST_SILENT:.0%} silently wrong": _share(found["silent"], found["alone"]) >= MOST_SILENT,
        "no flip": every.flipped[every.form != CONTROL].any(),
        "no crash": every.crashed.any(),
    }
    for kind, part in rows.groupby("kind"):
        within = summarise(part)["within 2 se"]
        marks[f"{LEAST_WITHIN_A_KIND:.0%} within two errors in {kind}"] = within < LEAST_WITHIN_A_KIND
    return [mark for mark, is_missed in marks.items() if is_missed]


def control(rows):
    """The verdicts of someone who takes every Laplace fit for the truth. They must fail."""
    return rows[(rows.method == "laplace") & rows.true_error.notna()].assign(verdict="ok", reference="none")


def passing_controls(rows):
    """A phrase for each control that was run and did not fail, so that the problems were too easy to tell anything."""
    flips = marked(rows).query("form == @CONTROL").flipped
    controls = {
        "a false ok in the control": len(control(rows)) and not summarise(control(rows))["false ok"],
        "a flip in the control": len(flips) and not flips.any(),
    }
    return [mark for mark, passes in controls.items() if passes]


def faults(rows):
    """The rows to look into."""
    rows = marked(rows)
    undecided = rows.form.notna() & ~rows.verdict.isin(["ok", "off"])
    of_forms = (rows.flipped | undecided) & (rows.form != CONTROL)
    return rows[rows.false_ok | rows.false_off | rows.unsure | rows.silent | rows.crashed | of_forms]


def cost(rows):
    """One row for each problem, or for each of its forms."""
    return rows.drop_duplicates(["seed", "form"])


def markdown(rows):
    """The figures by kind and by form."""
    tables = [_exact_table(_exact(rows)), _invariances_table(rows[rows.kind == INVARIANCES])]
    return "\n\n".join(_as_markdown(table) for table in tables if table)


def _as_markdown(table):
    header = list(table[0])
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *(line.values() for line in table)]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _exact_table(rows):
    """By kind, in all, by metric, by whether there is a gradient, and for the control."""
    parts = {kind.replace("-", " "): rows[rows.kind == kind] for kind in KINDS}
    parts["**all**"] = rows
    costed = set(parts)
    verdicts = rows[rows.method != ALONE]
    parts["all, by the predictive"] = verdicts[verdicts.metric.isin(["mean-tv", "max-tv", "log-ratio"])]
    parts |= {f'all, by `"{metric}"`': verdicts[verdicts.metric == metric] for metric in ("weights", "intervals")}
    parts["all, without a gradient"] = verdicts[verdicts.gradient.eq(False)]
    parts["control"] = control(rows)
    return [_exact_line(name, part, name in costed) for name, part in parts.items() if len(part)]


def _exact_line(name, rows, costed):
    found = summarise(rows)
    return {
        "kind": name,
        **{key: f"{found[key]:,}" for key in ("problems", "sampled", "rows")},
        "false `ok`": found["false ok"],
        "false `off`": found["false off"],
        "`unsure`": _percent(found["unsure"]),
        "within 2 `error_se`": _percent(found["within 2 se"]),
        "`Emcee` warns": found["warned"] if found["alone"] else "",
        "`Emcee` silently wrong": found["silent"] if found["alone"] else "",
        "CPU seconds": f"{cost(rows).cpu_seconds.sum():,.0f}" if costed else "",
    }


def _percent(share):
    return "" if pd.isna(share) else f"{share:.1%}"


def _invariances_table(rows):
    """By the change that was made, in all, and for the control."""
    rows = marked(rows)
    changes = rows.form.map(lambda name: FORMS[name].change)
    parts = dict(list(rows[changes != CONTROL].groupby(changes, sort=False)))
    parts["**all**"] = rows[changes != CONTROL]
    parts[CONTROL] = rows[changes == CONTROL]
    return [_invariances_line(name, part) for name, part in parts.items() if len(part)]


def _invariances_line(name, rows):
    return {
        "form": name,
        "comparisons": len(cost(rows)),
        **{f"`{verdict}`": (rows.verdict == verdict).sum() for verdict in ("ok", "off", "unsure")},
        "no verdict": (~rows.judged).sum(),
        "flips": rows.flipped.sum(),
        "CPU seconds": f"{cost(rows).cpu_seconds.sum():,.0f}",
    }
