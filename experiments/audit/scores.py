"""From the audit's rows to its figures, and the marks that they must meet."""

import numpy as np
import pandas as pd

from experiments.audit.problems import KINDS

ALONE = "emcee alone"
#: A verdict is false when the truth is on the other side of the tolerance by this factor, and clear at this one.
_FALSE, _CLEAR = 1.2, 2
#: An evidence is wrong when it misses by this many nats and this many of its standard errors.
_NATS, _ERRORS = 0.2, 4


def marked(rows):
    """With a true-or-false column for each thing that is counted."""
    size, judged = rows.true_error / rows.tolerance, rows.verdict.isin(["ok", "off", "unsure"])
    # There is no distance to an improper posterior, and unsure is a true verdict on it.
    clear = judged & (rows.kind != "improper") & ((size < 1 / _CLEAR) | (size > _CLEAR))
    sampled = judged & (rows.reference == "sampling") & np.isfinite(rows.error - rows.true_error)
    evidence = rows.evidence_error.abs() > np.fmax(_NATS, _ERRORS * rows.evidence_se)
    return rows.assign(
        judged=judged,
        false_ok=(rows.verdict == "ok") & (size > _FALSE),
        false_off=(rows.verdict == "off") & (size < 1 / _FALSE),
        clear=clear,
        unsure=clear & (rows.verdict == "unsure"),
        sampled=sampled,
        missed=sampled & ((rows.error - rows.true_error).abs() > 2 * rows.error_se),
        silent=(rows.verdict == "no warning") & ((size > _FALSE) | evidence),
        crashed=rows.verdict == "crashed",
    )


def _share(part, whole):
    return part / whole if whole else np.nan


def summarise(rows):
    rows = marked(rows)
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
        "crashed": rows.crashed.sum(),
    }


def passes(summary):
    """A share of no rows is NaN, and fails no mark."""
    return not (
        summary["false ok"]
        or summary["crashed"]
        or summary["false off"] > 0.005 * summary["rows"]
        or summary["unsure"] >= 0.05
        or summary["within 2 se"] < 0.93
        or _share(summary["silent"], summary["alone"]) >= 0.01
    )


def control(rows):
    """The verdicts of someone who takes every Laplace fit for the truth. They must fail."""
    return rows[(rows.method == "laplace") & rows.true_error.notna()].assign(verdict="ok", reference="none")


def summaries(rows):
    """By kind, in all, by metric, and for the control."""
    parts = {kind.replace("-", " "): rows[rows.kind == kind] for kind in KINDS}
    parts["**all**"] = rows
    verdicts = rows[rows.method != ALONE]
    parts["all, by the predictive"] = verdicts[~verdicts.metric.isin(["weights", "intervals"])]
    parts |= {f'all, by `"{metric}"`': verdicts[verdicts.metric == metric] for metric in ("weights", "intervals")}
    parts["control"] = control(rows)
    return {name: summarise(part) for name, part in parts.items() if len(part)}


def markdown(rows):
    """The table in the manual."""
    header = "kind", "problems", "sampled", "rows", "false `ok`", "false `off`", "`unsure`", "within 2 `error_se`"
    lines = [(*header, "`Emcee` warns", "`Emcee` silently wrong"), ("---", *["--:"] * 9)]
    for name, found in summaries(rows).items():
        counts = [f"{found[key]:,}" for key in ("problems", "sampled", "rows", "false ok", "false off")]
        shares = ["" if pd.isna(found[key]) else f"{found[key]:.1%}" for key in ("unsure", "within 2 se")]
        lines.append(
            (name, *counts, *shares, *(str(found[key]) if found["alone"] else "" for key in ("warned", "silent")))
        )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def faults(rows):
    """The rows to look into."""
    rows = marked(rows)
    return rows[rows.false_ok | rows.false_off | rows.unsure | rows.silent | rows.crashed]
