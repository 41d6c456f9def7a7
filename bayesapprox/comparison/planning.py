"""From the arguments of a comparison to its plan: the methods, the temperatures, and what is judged by which metric."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bayesapprox.comparison import metrics
from bayesapprox.comparison.metrics.base import Metric, Subject
from bayesapprox.comparison.outside import adopted, belongs, is_of, with_outside_fits
from bayesapprox.comparison.result import Comparison
from bayesapprox.comparison.rounds import Plan, Round
from bayesapprox.core.density import Density
from bayesapprox.core.doubts import Cause, Doubt
from bayesapprox.core.errors import NotApplicable, OutOfEvaluations
from bayesapprox.core.wording import option
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.draws import Point
from bayesapprox.fits.quantities import Quantities, QuantitiesGiven
from bayesapprox.methods import default_quantities, labelled
from bayesapprox.methods.base import Method, as_density
from bayesapprox.methods.closed_form import ClosedForm
from bayesapprox.models.inputs import Rows, warn_if_misaligned
from bayesapprox.models.supports import Classes
from bayesapprox.numerics.arrays import Array, fraction, one_of, positive, whole
from bayesapprox.posteriors.networks import refuse_if_too_large
from bayesapprox.posteriors.predicts import Predicts

Temperature = tuple[float, str]

#: The evaluations that a sampler may take if it was not asked for by name. An easy posterior needs far fewer.
DEFAULT_SAMPLER_BUDGET = 150_000


class Planned(NamedTuple):
    """A plan and its temperatures. Predictives are judged at `inputs` (m, p), and `judged` says in words what is."""

    plan: Plan
    temperatures: list[Temperature]
    inputs: Array | None
    judged: str

    def result(self, rounds: list[Round]) -> Comparison:
        plan = self.plan
        return Comparison(
            plan.posterior,
            rounds,
            plan.metric.name,
            plan.tolerance,
            self.inputs,
            self.judged,
            plan.seed,
            plan.subject.level,
            plan.subject.places,
            plan.test[1] if plan.test else None,
        )


def planned(
    posterior: Density,
    methods: Any,
    betas: Any,
    *,
    quantities: QuantitiesGiven | None,
    level: float,
    metric: str | None,
    tolerance: float | None,
    seed: int,
    temperings: Any = None,
    X_test: Any = None,
    y_test: Any = None,
    reference: Any = None,
    max_evaluations: int | None = None,
) -> Planned:
    """The arguments are those of `compare`. Any fault in them is raised here, before the work begins."""
    posterior = as_density(posterior).declared
    if reference is None and max_evaluations is None:
        refuse_if_too_large(posterior)
    chosen = labelled(with_outside_fits(methods, posterior), posterior)
    if methods is None and max_evaluations is None:
        chosen = {label: _Budgeted(method) if samples(method) else method for label, method in chosen.items()}
    temperatures = _temperatures(posterior, betas, temperings)
    if quantities is None and metric is None:
        quantities = default_quantities(posterior, has_test_inputs=X_test is not None)
    measure = _metric(posterior, "intervals" if metric is None and quantities is not None else metric, X_test)
    X, places, described, test = _inputs(posterior, X_test, y_test)
    rows = test[0] if test else None
    if rows is None and X is not None and isinstance(posterior, Predicts):
        rows = posterior.model.prepare(X)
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
        whole(seed, "seed", least=0),
        by_default=methods is None,
    )
    return Planned(plan, temperatures, X, described)


def has_closed_form(posterior: Density) -> bool:
    try:
        return ClosedForm().fit(posterior).exact
    except NotApplicable:
        return False


def samples(method: Any) -> bool:
    """Whether it runs until it has enough draws, so that nothing but a budget bounds its cost."""
    return isinstance(method, _Budgeted) or hasattr(method, "min_ess")


@dataclass(frozen=True)
class _Budgeted:
    """A default sampler, which must not hold up the answer."""

    method: Method

    @property
    def name(self) -> str:
        return self.method.name

    def fit(self, posterior: Density, seed: int) -> Approximation:
        advice = (
            f"As a default method it may take only {DEFAULT_SAMPLER_BUDGET:,} evaluations. To let it run on, name it "
            f"in {option('methods')}."
        )
        try:
            with posterior.meter.allowing(DEFAULT_SAMPLER_BUDGET):
                fit = self.method.fit(posterior, seed)
        except OutOfEvaluations:
            raise OutOfEvaluations(f"It had no draws yet when its budget ran out. {advice}") from None
        is_short = fit.diagnostics["ess"] < getattr(self.method, "min_ess", 0)
        return fit.labelled(fit.method, Doubt(Cause.UNMIXED, advice)) if is_short else fit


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
