"""Our side of the atlas: each shortcut's verdict on the intervals of a program's parameters."""

import time
from unittest import mock

import numpy as np

import bayesapprox as ba
from bayesapprox.core.meter import Meter
from experiments.atlas import audit, jobs

MARGINAL = "marginal-laplace", "corrected-marginal-laplace"
METHODS = "map", "laplace", "taylor", "mean-field-vi", "full-vi", "pathfinder", *MARGINAL
_COLUMNS = ["method", "verdict", "error", "error_se", "evaluations", "seconds"]


def judged(program, work, cap, methods):
    """The record of our run, from the folder `work` if it is there. With `methods` None, they are the defaults."""
    path = work / "ours" / f"{program.stem}.json"
    return jobs.cached(path, cap, lambda: jobs.capped(cap, _judge, program, methods))


def load_libraries():
    """Import what the methods load on first use, so that no posterior's time pays for it."""
    normal = ba.LogDensity(lambda W: -np.square(W).sum(1) / 2, np.zeros(4), gradient=np.negative, batched=True)
    assert len(ba.compare(normal, METHODS, 1, metric="intervals", tolerance=0.5, progress=False).table)


def _judge(program, methods):
    evaluations, charge = 0, Meter.charge

    def counted(meter, count):
        nonlocal evaluations
        charge(meter, count)
        evaluations += int(count)

    start = time.process_time()
    posterior = ba.from_stan(program, jobs.data_of(program))
    with mock.patch.object(Meter, "charge", counted):
        result = ba.compare(posterior, methods, 1, metric="intervals", progress=False)
    done = result.round()
    record = {
        "weights": len(posterior.unconstrained().names),
        "seconds": time.process_time() - start,
        "evaluations": evaluations,
        "tolerance": result.tolerance,
        "reference": done.reference_kind,
        "in_doubt": bool(done.reference_in_doubt or not done.intervals),
        "note": done.reference_note,
        "names": list(result.places),
        "intervals": {method: ends.tolist() for method, ends in done.intervals.items()},
        "rows": result.table[[*_COLUMNS, "note"]].to_dict("records"),
    }
    for row, cell in zip(record["rows"], done.cells, strict=True):
        if cell.fit:
            # The comparison adds a warning of its own to every fit that is not ok, which must not count.
            warned = len(cell.fit.warnings) > (cell.verdict != "ok")
            row |= {"own_estimate": cell.fit.diagnostics.get("interval_error"), "warned": warned}
    if done.intervals:
        record["interval_se"] = _reference_errors(done.reference).tolist()
    return record


def _reference_errors(reference):
    """The standard errors (3, d) of its quantiles, if it is a sample."""
    if reference.sampler:
        return audit.quantiles(reference.nodes[0])[1]
    levels = np.array(audit.LEVELS)
    spread = np.sqrt(levels * (1 - levels) / reference.diagnostics.get("ess", np.inf))
    return (reference.quantiles(levels + spread) - reference.quantiles(levels - spread)) / 2
