"""`compare`: methods × β, each judged against the best reference."""

import os
import time
from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesapprox.comparison import metrics
from bayesapprox.comparison.metrics.base import Metric, Subject
from bayesapprox.comparison.outside import adopted, belongs, is_of, with_outside_fits
from bayesapprox.comparison.parallel import Temperature, finished_rounds
from bayesapprox.comparison.progress import Progress, Steps, reporter
from bayesapprox.comparison.result import Comparison
from bayesapprox.comparison.rounds import Cell, Plan, Round
from bayesapprox.core.calls import check_workers
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable
from bayesapprox.core.waiting import announced
from bayesapprox.core.wording import either, option
from bayesapprox.fits.approximation import Approximation, Point
from bayesapprox.fits.quantities import Quantities, QuantitiesGiven
from bayesapprox.inference.groups import has_groups
from bayesapprox.methods import labelled
from bayesapprox.methods.base import as_density
from bayesapprox.methods.closed_form import ClosedForm
from bayesapprox.models.inputs import Rows, warn_if_misaligned
from bayesapprox.models.supports import Classes
from bayesapprox.numerics.arrays import Array, fraction, one_of, positive, whole
from bayesapprox.posteriors.networks import refuse_if_too_large
from bayesapprox.posteriors.predicts import Predicts

if TYPE_CHECKING:
    from bayesapprox.storage.checkpoint import Checkpoint

_SAMPLING = 20_000  # evaluations


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during `compare`. Its `result` holds what was settled."""

    def __init__(self, result: Comparison) -> None:
        super().__init__()
        self.result = result


def compare(
    posterior: Density,
    methods: Any = None,
    betas: Iterable[float] | float | None = None,
    *,
    temperings: Iterable[str] | str | None = None,
    X_test: Any = None,
    y_test: Any = None,
    quantities: QuantitiesGiven | None = None,
    level: float = 0.9,
    metric: str | None = None,
    tolerance: float | None = None,
    reference: Any = None,
    max_evaluations: int | None = None,
    max_seconds: float | None = None,
    seed: int = 0,
    n_jobs: int = 1,
    executor: Executor | None = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: bool | Progress | None = None,
) -> Comparison:
    """Fit each method at each β, and say which are within `tolerance` of the exact answer, and at what cost.

    methods: names or method objects, in a list or a dict by label. The default is MAP, MLE, closed form, Laplace,
        Taylor and emcee. In a dict, a value may be a fit made elsewhere, in any form that `from_draws` takes.
    betas: the default is `posterior.beta` × (1/16, 1/4, 1, 4, 16).
    temperings: conventions to sweep side by side. The default is the posterior's own.
    X_test: the inputs (m, p) at which predictives are compared. The default is the training inputs, thinned if many.
    y_test: targets (m,) for `X_test`, which add the held-out log loss.
    quantities: what you will publish: by name, functions from what `fit.draws` gives to (k,) or (k, m); or a list of
        variables' names. Their central intervals at `level` are then what is judged.
    metric: "mean-tv", the total variation distance averaged over the inputs, and the default; "max-tv", at the worst
        input; "log-ratio", the largest |log p/p_ref| of a class; or "weights", the largest Wasserstein-1 distance of
        a weight in the reference's sds, which is the default without a model; or "intervals", the largest shift of a
        quantity's median or of either end of its interval, over the width of the reference's.
        With groups, the default is "intervals" of the coefficients and the groups' sds.
    tolerance: the default is 0.01 for total variation, 0.05 for intervals and 0.1 for the others.
    reference: your own Approximation or draws, such as a long chain, to judge by at its β.
    max_evaluations: the most density evaluations for each row, and for each reference.
    max_seconds: return what is settled by then. The other rows are "unsure", and say why.
    n_jobs: how many local processes share the work; -1 for one on each core. They share the values of β, or at a single
        β the calls of your own function.
    executor: a `concurrent.futures.Executor` to share it instead, such as Dask's `client.get_executor()`. The table,
        `seconds` apart, is the same however the work is spread.
    checkpoint: a folder that keeps each β as it finishes, and meanwhile the values of a slow function.
        The same call, made again, resumes from it.
    progress: by default, a run of more than a few seconds shows each verdict as it comes, in a terminal or a notebook.
        True shows it in a log too, and False nowhere. A function is told (steps done, steps in all, what is running).
    """
    deadline = np.inf if max_seconds is None else time.time() + positive(max_seconds, "max_seconds")
    posterior = as_density(posterior).declared
    if reference is None and max_evaluations is None:
        refuse_if_too_large(posterior)
    chosen, seed = labelled(with_outside_fits(methods, posterior), posterior), whole(seed, "seed", least=0)
    temperatures = _temperatures(posterior, betas, temperings)
    if metric is None and quantities is None and has_groups(posterior):  # a predictive hardly depends on their sd
        quantities = [name for name, values in posterior.variables(posterior.init[None]).items() if values.ndim == 1]
    measure = _metric(posterior, "intervals" if metric is None and quantities is not None else metric, X_test)
    X, places, described, test = _inputs(posterior, X_test, y_test)
    rows = (
        test[0] if test else posterior.model.prepare(X) if isinstance(posterior, Predicts) and X is not None else None
    )
    subject = Subject(rows, None, fraction(level, "level"), places if measure.place == "input" else posterior.names)
    if measure.place == "quantity":
        derived = Quantities(posterior, quantities)
        subject = replace(subject, quantities=derived, places=derived.names)
        some = ", ".join(map(repr, derived.names)) if len(derived.names) <= 3 else f"{len(derived.names):,} quantities"
        described = f"the {100 * level:g}% interval{'s' * (len(derived.names) > 1)} of {some}"
    elif quantities is not None:
        raise ValueError(
            f'quantities are judged by the metric "intervals", not by {metric!r}. Leave out one of the two.'
        )
    plan = Plan(
        posterior,
        chosen,
        measure,
        measure.tolerance if tolerance is None else positive(tolerance, "tolerance"),
        subject,
        test,
        _checked_reference(reference, posterior, temperatures),
        None if max_evaluations is None else whole(max_evaluations, "max_evaluations"),
        seed,
    )
    check_workers(n_jobs, executor)
    folder = None
    if checkpoint is not None:
        from bayesapprox.storage.checkpoint import Checkpoint

        folder = Checkpoint(checkpoint, plan)
    rounds = _sweep(replace(plan, deadline=deadline), temperatures, n_jobs, executor, folder, progress)
    targets = test[1] if test else None
    result = Comparison(
        posterior, rounds, measure.name, plan.tolerance, X, described, seed, subject.level, subject.places, targets
    )
    if any(done.stopped == "interrupt" for done in rounds):
        raise Interrupted(result)
    return result


def _sweep(
    plan: Plan,
    temperatures: list[Temperature],
    n_jobs: int,
    executor: Executor | None,
    checkpoint: "Checkpoint | None",
    progress: bool | Progress | None,
) -> list[Round]:
    rounds = {at: kept for at in temperatures if checkpoint and (kept := checkpoint.find(*at))}
    pending = [at for at in temperatures if at not in rounds]
    pending.sort(key=lambda at: abs(np.log(at[0] / plan.posterior.beta)))  # most users wait for the posterior's own β
    journals = {at: checkpoint.journal(*at) for at in pending} if checkpoint else {}
    with _announced(plan, len(pending), n_jobs, executor), reporter(progress) as tell, suppress(KeyboardInterrupt):
        steps = Steps(tell, len(plan.methods) + 1, len(temperatures), len(rounds))
        if rounds or executor or n_jobs != 1:
            steps.say(f"resuming, with {len(rounds)} of {len(temperatures)} done" if rounds else "starting")
        with closing(finished_rounds(plan, pending, n_jobs, executor, steps.report, journals)) as finished:
            for done in finished:
                rounds[done.beta, done.tempering] = done
                if done.stopped == "interrupt":
                    break
                if checkpoint and not done.stopped:
                    checkpoint.keep(done)
                steps.finished(done)
        if len(rounds) == len(temperatures):
            steps.say("done")
    return [rounds.get(at) or Round(*at, list(map(Cell, plan.methods))).stop("interrupt") for at in temperatures]


def _announced(plan: Plan, rounds: int, n_jobs: int, executor: Executor | None) -> AbstractContextManager[None]:
    posterior, names = plan.posterior, [method.name for method in plan.methods.values()]
    # What sampling an easy posterior takes. With many weights it takes leapfrog steps, about d^¼ of them for each draw.
    sampled = (
        1
        + names.count("nuts")
        + names.count("emcee") * (not has_groups(posterior))
        - (plan.reference is not None or _is_conjugate(posterior))
    )
    each = min(_SAMPLING * max(1, len(posterior.names) / 8) ** 0.25, plan.max_evaluations or np.inf)
    cores = n_jobs if n_jobs > 0 else os.cpu_count() or 1
    ways = [either("n_jobs", "--jobs")] * (n_jobs == 1 and not executor) + [f"fewer {option('betas')}"] * (rounds > 1)
    ways += [f"fewer {option('methods')}"] * (len(names) > 1) + [option("max_seconds")] * (plan.deadline == np.inf)
    remedy = f"To shorten it, give {', or '.join(ways)}." * bool(ways)
    return announced(posterior, max(rounds * sampled * each / cores, 1), "the comparison", remedy, depth=2)


def _is_conjugate(posterior: Density) -> bool:
    try:
        return ClosedForm().fit(posterior).exact
    except NotApplicable:
        return False


def as_betas(betas: Any) -> list[float]:
    """Distinct positive numbers, ascending."""
    listed = betas.tolist() if isinstance(betas, np.ndarray) else betas
    listed = [listed] if isinstance(listed, str) or not isinstance(listed, Iterable) else list(listed)
    if not listed:
        raise ValueError("betas is empty. Give at least one number above 0, or None for the default.")
    return sorted({positive(beta, "Each beta") for beta in listed})


def _temperatures(posterior: Density, betas: Any, temperings: Any) -> list[Temperature]:
    if betas is None and temperings is None and posterior.no_tempering:
        betas = posterior.beta
    betas = as_betas(posterior.beta * 4.0 ** np.arange(-2, 3) if betas is None else betas)
    listed = (
        [posterior.tempering] if temperings is None else [temperings] if isinstance(temperings, str) else temperings
    )
    allowed = posterior.temperings
    conventions = dict.fromkeys(one_of(tempering, allowed, "tempering") for tempering in listed)
    if not conventions:
        raise ValueError(f"temperings is empty. Choose from: {', '.join(allowed)}.")
    return [(beta, tempering) for tempering in conventions for beta in betas]


def _metric(posterior: Density, name: str | None, X_test: Any) -> Metric:
    support = posterior.model.support if isinstance(posterior, Predicts) else None
    if isinstance(posterior, Predicts) and posterior.model.support.scalar:
        has_inputs = X_test is not None or posterior.model.predicts_every_row
        offered, default, what = list(metrics.BY_NAME), "mean-tv" if has_inputs else "weights", "metric"
    else:
        offered, default = [key for key, each in metrics.BY_NAME.items() if each.place != "input"], "weights"
        what = "metric for a y that is a vector" if support else "metric for a density without a model"
    metric = metrics.BY_NAME[one_of(default if name is None else name, offered, what)]
    if metric.classes_only and not isinstance(support, Classes):
        raise ValueError(f'"{name}" compares class probabilities, and y here is no class. Use "max-tv".')
    return metric


def _inputs(posterior: Density, X_test: Any, y_test: Any) -> tuple[Array | None, tuple[str, ...], str, Any]:
    """The inputs to judge at, a name for each, a phrase for them all, and the test rows with their targets."""
    if not isinstance(posterior, Predicts):
        if X_test is not None or y_test is not None:
            raise ValueError(
                f"This density takes no X_test or y_test, since it has no predictive: {posterior.no_predictive}."
            )
        return None, (), "", None
    model = posterior.model
    if X_test is None and model.inputs.width:
        if y_test is not None:
            raise ValueError("y_test needs the inputs that go with it. Pass X_test too.")
        n, most = int(posterior.rows.counts.sum()), 200 if model.batched or model.has_hessian else 50
        some, labels = (
            posterior.some_rows(most),
            range(len(posterior.y)) if posterior.row_labels is None else posterior.row_labels,
        )
        described = f"the {n} training inputs" if n <= most else f"{most} of the {n:,} training inputs"
        return posterior.X[some], tuple(f"training row {labels[i]}" for i in some), described, None
    X, test = held_out(posterior, X_test, y_test)
    if not model.inputs.width:
        return X, ("the distribution of y",) * len(X), "the distribution of y", test
    labels = X_test.index if hasattr(X_test, "columns") else range(len(X))
    described = "the test input" if len(X) == 1 else f"the {len(X):,} test inputs"
    return X, tuple(f"test row {label}" for label in labels), described, test


def held_out(posterior: Predicts, X_test: Any, y_test: Any) -> tuple[Array, tuple[Rows, Array] | None]:
    """The test inputs (m, p); and, if there are targets, the prepared rows with those."""
    model = posterior.model
    warn_if_misaligned(X_test=X_test, y_test=y_test)
    X = model.inputs.parse(X_test, "X_test")
    if y_test is None:
        return X, None
    y = model.read_targets(y_test, "y_test")
    model.support.check(y, "y_test")
    if model.inputs.width and len(y) != len(X):
        raise ValueError(f"y_test must have one value for each of the {len(X)} rows of X_test, but has {len(y)}.")
    return X, (model.prepare(X), y)


def _checked_reference(reference: Any, posterior: Density, temperatures: list[Temperature]) -> Approximation | None:
    if reference is None:
        return None
    reference = adopted(reference, posterior, "reference")
    if isinstance(reference, Point) or not reference.has_weights:
        raise ValueError(f"reference must be an Approximation with some spread, got {reference!r}. Give a chain.")
    own = reference.posterior
    if not any(belongs(reference, *temperature) for temperature in temperatures):
        raise ValueError(
            f"reference is for β = {own.beta:g} under {own.tempering!r}, which this sweep does not include."
        )
    if not is_of(reference, posterior):
        raise ValueError("reference was fitted to another model or prior: its density differs. Build it on this one.")
    return reference
