"""Our reference and our verdicts, against draws that owe nothing to them."""

import numpy as np
from scipy import stats

LEVELS, _BATCHES = (0.05, 0.5, 0.95), 20
#: The chance that noise alone shows a disagreement among all the quantiles of one posterior.
_FALSE_ALARM = 0.002
#: In widths of an interval: what reading quantiles off a lattice or a few thousand nodes may leave.
_ROUNDING = 0.005


def quantiles(draws):
    """The quantiles (3, …) of draws (k, …) that lie chain after chain, and their standard errors from batches."""
    batches = [np.quantile(batch, LEVELS, axis=0) for batch in np.array_split(draws, _BATCHES)]
    return np.quantile(draws, LEVELS, axis=0), np.std(batches, axis=0, ddof=1) / np.sqrt(_BATCHES)


def check(record, columns):
    """What the draws in `columns`, each (chains, k) under its name, say of our reference and of each method.

    `shift` is the largest gap between the reference's quantiles and theirs, and `outside_error` a method's, both in
    widths of their 90% interval. A verdict is `contradicted` if their noise leaves no doubt of the opposite one.
    """
    names = record.get("names", [])
    shared = [j for j, name in enumerate(names) if name in columns and np.ptp(columns[name]) > 1e-12]
    if not shared or not record.get("intervals"):
        return {}, {}
    exact, se = np.stack([quantiles(columns[names[j]].ravel()) for j in shared], axis=-1)
    width = np.maximum(exact[2] - exact[0], 1e-300)
    noise = np.hypot(se / width, _ROUNDING)
    critical = stats.t.isf(_FALSE_ALARM / (2 * exact.size), _BATCHES - 1)
    gaps = {method: np.abs(np.array(ends)[:, shared] - exact) / width for method, ends in record["intervals"].items()}

    shift = gaps.pop("reference")
    scores = shift / np.hypot(noise, np.array(record["interval_se"])[:, shared] / width)
    of_reference = {
        "shift": shift.max(),
        "shift_in_errors": scores.max(),
        "shifted": names[shared[scores.max(0).argmax()]],
        "agrees": bool(scores.max() < critical),
    }
    of_methods, complete = {}, all(name in columns for name in names)
    for row in record["rows"]:
        if (gap := gaps.get(row["method"])) is not None:
            surely_off = (gap - critical * noise).max() > record["tolerance"]
            surely_ok = complete and (gap + 3 * noise).max() < record["tolerance"]
            contradicted = {"ok": surely_off, "off": surely_ok}.get(row["verdict"], False)
            of_methods[row["method"]] = {"outside_error": gap.max(), "contradicted": bool(contradicted)}
    return of_reference, of_methods
