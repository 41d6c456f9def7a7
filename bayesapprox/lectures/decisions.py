"""Training without the free-energy term. What comes of it is a rule for deciding, and never a probability."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesapprox.comparison.planning import held_out
from bayesapprox.core.errors import NotApplicable, NotConverged
from bayesapprox.lectures.energy_loss import EnergyLoss, energies, every_class
from bayesapprox.methods.point import MAP
from bayesapprox.models.inputs import Rows
from bayesapprox.models.supports import Classes, Counts, Real
from bayesapprox.numerics.arrays import Array, one_of, positive
from bayesapprox.numerics.spectrum import involved
from bayesapprox.posteriors.posterior import Posterior

if TYPE_CHECKING:
    import pandas as pd

LOSSES = ("energy", "perceptron", "margin")
_FLAT = 1e-3  # a difference of energies that decides nothing


@dataclass(frozen=True, eq=False)
class DecisionRule:
    """`weights` (d,) trained on a `loss`, whose `value` they reach.

    `collapse` is None, "flat" (E hardly depends on y) or "unbounded" (the loss falls for ever). `warnings` explain
    that, or say that the search has not converged.
    """

    posterior: Posterior = field(repr=False)
    loss: str
    weights: Array
    value: float
    collapse: str | None
    warnings: tuple[str, ...]

    def decide(self, X: Any = None) -> Array:
        """The y of least energy at each row of X (m, p): (m,). A collapsed rule refuses."""
        if self.collapse:
            raise NotApplicable(self.warnings[0])
        model = self.posterior.model
        return _lowest(self.posterior, self.weights, model.prepare(model.inputs.parse(X, "X")))


def train_energy(posterior: Posterior, loss: str = "energy", *, margin: float = 1.0) -> DecisionRule:
    """Minimise Σ loss + H over the weights, from `init`. Z_E is never used, and so neither is β.

    ============  ==========================================
    "energy"      E(y)
    "perceptron"  E(y) − min E
    "margin"      max(0, margin + E(y) − the best rival's E)
    ============  ==========================================

    The last two are for classes. With `Logistic` and `Ridge`, "margin" is the linear support vector machine.
    """
    support = _support(posterior)
    loss = one_of(loss, LOSSES, "loss")
    posterior = posterior.expanded()
    if loss != "energy" and not isinstance(support, Classes):
        raise NotApplicable(f'The {loss} loss compares classes, which {posterior.model!r} lacks. Use loss="energy".')
    found = EnergyLoss(posterior, {"energy": None, "perceptron": 0.0}.get(loss, positive(margin, "margin"))).minimise()
    collapse = None
    warnings = []
    E = energies(posterior.model, found.w[None], _probes(posterior), posterior.rows)[0]
    remedy = (
        'Keep Z_E, as MAP does, or use loss="margin".' if isinstance(support, Classes) else "Keep Z_E, as MAP does."
    )
    if found.escape.any():
        collapse = "unbounded"
        along = involved(found.escape, posterior.names)
        warnings.append(f"Collapse: the {loss} loss is unbounded, and falls for ever along {along}. {remedy}")
    elif np.ptp(E, axis=0).max() < _FLAT:
        collapse = "flat"
        warnings.append(
            f"Collapse: the energy has gone flat, and differs by under {_FLAT:g} between any two y. {remedy}"
        )
    elif isinstance(support, Classes) and np.ptp(E.argmin(0)) == 0 and posterior.X.size and np.ptp(posterior.y):
        warnings.append("The rule gives every training row the same class.")
    if not (found.converged or collapse):
        warnings.append("The search has not converged. Rescale the inputs, or add a Ridge.")
    return DecisionRule(posterior, loss, found.w, found.value, collapse, tuple(warnings))


def score_decisions(
    posterior: Posterior, X_test: Any, y_test: Any, losses: Sequence[str] | None = None, *, margin: float = 1.0
) -> "pd.DataFrame":
    """Score `train_energy` under each of the `losses` that apply beside MAP, all deciding by the least energy.

    `error` is the share of wrong classes, or the mean squared error of numbers, on X_test (m, p) and y_test (m,). `gap`
    is its paired difference from MAP's, and both have a standard error, `_se`. A rule that has a `collapse` gets NaN.
    """
    import pandas as pd

    classes = isinstance(_support(posterior), Classes)
    if (test := held_out(posterior, X_test, y_test)[1]) is None:
        raise ValueError("Decisions are scored against targets. Pass y_test.")
    rows, y = test
    outcomes: dict[str, tuple[Array | None, str | None, Sequence[str]]] = {}
    try:
        fit = MAP().fit(posterior)
        outcomes["map"] = fit.mean, None, fit.warnings
    except (NotApplicable, NotConverged) as error:
        outcomes["map"] = None, None, [str(error)]
    for loss in [losses] if isinstance(losses, str) else losses or LOSSES[: 3 if classes else 1]:
        rule = train_energy(posterior, loss, margin=margin)
        outcomes[loss] = None if rule.collapse else rule.weights, rule.collapse, rule.warnings
    errors = {}
    table = []
    for loss, (w, collapse, notes) in outcomes.items():
        misses = np.full(len(y), np.nan) if w is None else _lowest(posterior, w, rows) - y
        errors[loss] = np.abs(np.sign(misses)) if classes else misses**2
        both = errors[loss], errors[loss] - errors["map"]
        numbers = [x for each in both for x in (each.mean(), each.std() / np.sqrt(max(len(y) - 1, 1)))]
        table.append((loss, *numbers, collapse or "", " ".join(notes)))
    return pd.DataFrame(table, columns=["loss", "error", "error_se", "gap", "gap_se", "collapse", "note"])


def _support(posterior: Posterior) -> Classes | Counts | Real:
    if not isinstance(posterior, Posterior):
        raise ValueError(f"Expected a Posterior, with a model and data, got {type(posterior).__name__}.")
    if not isinstance(support := posterior.model.support, Classes | Counts | Real):
        raise NotApplicable("A decision is one class or one number, but this model's y is a vector.")
    return support


def _grid(support: Counts | Real, centres: Array, reach: Array) -> Array:
    """Values of y (33, n) about each row's centre."""
    grid = np.clip(centres + np.outer(np.linspace(-1, 1, 33), reach), *support.ends)
    return grid.round() if isinstance(support, Counts) else grid


def _probes(posterior: Posterior) -> Array:
    """For each training row, values of y that a useful energy would tell apart."""
    support = _support(posterior)
    y = posterior.y
    if isinstance(support, Classes):
        return every_class(support, len(y))
    return _grid(support, y, np.full(len(y), np.ptp(y) or 1.0))


def _lowest(posterior: Posterior, w: Array, rows: Rows) -> Array:
    """The y of least energy, (n,). For numbers, a grid closes in on it, or widens while the best is at its edge."""
    support = _support(posterior)
    model = posterior.model
    y = posterior.y
    n = len(rows)
    if isinstance(support, Classes):
        return energies(model, w[None], every_class(support, n), rows)[0].argmin(0)
    span = np.ptp(y) or 1.0
    centres = np.full(n, np.median(y))
    reach = np.full(n, max(span, 16 * isinstance(support, Counts)))
    for _ in range(60):
        grid = _grid(support, centres, reach)
        E = energies(model, w[None], grid, rows)[0]
        E = np.where(np.isnan(E), np.inf, E)
        best = np.where(E[16] <= E.min(0), 16, E.argmin(0))
        centres = grid[best, np.arange(n)]
        reach = np.where((best % 32 == 0) & ~np.isin(centres, support.ends), 8 * reach, reach / 8)
        if reach.max() < 1e-9 * span and np.isfinite(E.min(0)).all():
            return centres
    raise NotApplicable(f"At row {reach.argmax()} of the inputs the energy has no least y, so there is no decision.")
