"""Whether the answer is any good on data that it has not seen, apart from whether it is faithful to the posterior."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesapprox.core.errors import NotApplicable, NotConverged
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.predictive import Predictive
from bayesapprox.methods import labelled
from bayesapprox.models.inputs import Rows, warn_if_misaligned
from bayesapprox.models.supports import Classes
from bayesapprox.numerics.arrays import Array, fraction, generator, whole
from bayesapprox.posteriors.predicts import Predicts

if TYPE_CHECKING:
    import pandas as pd

_BINS = 10
_LEVELS = np.arange(1, 10) / 10


@dataclass(frozen=True, eq=False)
class Scores:
    """Held-out scores of several methods.

    `table` has a row a method: `log_loss`, and `accuracy` for classes or else `rmse`. Each has its standard error
    (`_se`), and its paired difference from the method with the least log loss (`_gap`, `_gap_se`). `coverage` is the
    share of rows inside the central interval at `level`; for classes, inside the smallest set with that probability.
    `calibration_error` is the mean |observed − predicted| over `calibration`. All are in the target's own units. With
    censored times there is no `rmse`, and a censored row counts towards `coverage` by its chance of lying inside.

    `calibration` has `method`, `predicted`, `observed`, `se` and `count`. For two classes it bins the rows by P(y = 1),
    and for more by the probability of the likeliest class. For numbers it gives the coverage at each level.
    """

    table: "pd.DataFrame"
    calibration: "pd.DataFrame"
    level: float
    #: What was scored, in words.
    data: str

    def __repr__(self) -> str:
        notes = [f"{row.method}: {row.note}" for row in self.table.itertuples() if row.note]
        shown = self.table[["method"]].copy()
        for name in ("log_loss", "log_loss_gap", "accuracy", "rmse", "coverage"):
            if name in self.table:
                pairs = zip(self.table[name], self.table[f"{name}_se"], strict=True)
                shown[name] = [f"{value:.4g} ± {se:.2g}" if np.isfinite(se) else f"{value:.4g}" for value, se in pairs]
        table = shown.to_string(index=False)
        return "\n".join([f"Scored on {self.data}, with coverage at {self.level:.0%}.", table, *notes])


def score(
    fits: Approximation | Sequence[Approximation] | Mapping[str, Approximation], X: Any, y: Any, *, level: float = 0.9
) -> Scores:
    """Score fits on held-out inputs X (m, p), or None, and targets y (m,). Pass one fit, a list, or a dict by label."""
    if not isinstance(fits, Mapping):
        listed = [fits] if isinstance(fits, Approximation) else list(fits)
        fits = {getattr(fit, "method", ""): fit for fit in listed}
        if len(fits) < len(listed):
            raise ValueError("Two fits come from methods of one name. Pass a dict from label to fit.")
    if not fits or not all(isinstance(fit, Approximation) for fit in fits.values()):
        raise ValueError("fits must hold at least one Approximation, such as Laplace().fit(posterior) gives.")
    level = fraction(level, "level")
    results = {}
    prepared: dict[int, Rows] = {}
    warn_if_misaligned(X=X, y=y)
    for label, fit in fits.items():
        targets = fit.model.read_targets(y, "y")
        inputs = fit.model.inputs.parse(X, "X")
        inputs = inputs if inputs.shape[1] else np.empty((len(targets), 0))
        if len(inputs) != len(targets):
            raise ValueError(f"y must have one value for each of the {len(inputs)} rows of X, but has {len(targets)}.")
        if id(fit.model) not in prepared:  # under a large fixed body, that is most of the work
            prepared[id(fit.model)] = fit.model.prepare(inputs)
        results[label] = fit.supervised, _pointwise(fit, prepared[id(fit.model)], targets, level), list(fit.warnings)
    return _summarise(results, level, f"{len(targets):,} held-out rows")


def cross_validate(
    posterior: Predicts, methods: Any = None, *, folds: int = 5, level: float = 0.9, seed: int = 0
) -> Scores:
    """Refit each method without each of `folds` random parts of the data, and score it on that part.

    Classes are spread evenly over the folds. A method that fails on any fold gets no score, and a note says why.
    """
    if not isinstance(posterior, Predicts):
        raise ValueError(f"Cross-validation needs a Posterior with data, got {type(posterior).__name__}.")
    rows = posterior.expansion()
    rng = generator(seed)
    level = fraction(level, "level")
    n = len(rows)
    if whole(folds, "folds", least=2) > n:
        raise ValueError(f"folds must be at most the number of rows, {n}, got {folds}.")
    order = rng.permutation(n)
    if isinstance(posterior.model.support, Classes):
        order = order[np.argsort(posterior.y[rows[order]], kind="stable")]
    parts = [order[k::folds] for k in range(int(folds))]
    results = {}
    for label, method in labelled(methods, posterior).items():
        found = []
        notes: list[str] = []
        try:
            for k, part in enumerate(parts):
                fit = method.fit(posterior.on_expanded(rows[np.setdiff1d(order, part)]), seed + k)
                distinct, back = np.unique(rows[part], return_inverse=True)
                shares = _pointwise(fit, posterior.rows[distinct].counted(None), posterior.y[distinct], level)
                found.append({key: values[back] for key, values in shares.items()})
                notes += [f"Fold {k + 1}: {warning}" for warning in fit.warnings[:1] if not notes]
            joined = {
                key: np.concatenate([each[key] for each in found])
                for key in found[0]
                if all(key in each for each in found)
            }
        except (NotApplicable, NotConverged, ValueError) as error:
            joined = {}
            notes = [f"Fold {len(found) + 1}: {error}"]
        results[label] = posterior, joined, notes
    return _summarise(results, level, f"{folds} folds of {n:,} rows")


def _pointwise(fit: Approximation, rows: Rows, y: Array, level: float) -> dict[str, Array]:
    """Each row's share in every score."""
    posterior = fit.supervised
    predictive = Predictive(fit, rows)
    log_prob = predictive.log_prob(y)
    found = {"log_loss": -log_prob - posterior.log_jacobian(y)}
    if not fit.model.support.scalar:
        return found
    if isinstance(fit.model.support, Classes):
        p = predictive.probabilities
        right = 1.0 * (p.argmax(1) == y)
        own = p[np.arange(len(y)), y.astype(int)]
        binary = p.shape[1] == 2
        likelier = (p * (p > own[:, None])).sum(1)
        found |= {"accuracy": right, "coverage": 1.0 * (likelier < level)}
        return found | {"predicted": p[:, 1] if binary else p.max(1), "observed": y if binary else right}
    levels = np.append(_LEVELS, level)
    low, high = predictive.intervals(levels)
    inside = 1.0 * ((low <= y) & (y <= high))
    if (censored := rows.side.get("event", np.ones(len(y))) == 0).any():
        # All that is known of such a time is that it lies in the last `beyond` of the predictive's mass.
        beyond = np.exp(log_prob[censored]).clip(1e-300)
        tail = (1 - levels[:, None]) / 2
        inside[:, censored] = (np.minimum(beyond, 1 - tail) - tail).clip(0) / beyond
    else:
        found["rmse"] = (posterior.to_target(y) - posterior.target_moments(predictive)[0]) ** 2
    return found | {"coverage": inside[-1], "inside": inside[:-1].T}


def _mean(values: Array) -> tuple[float, float]:
    with np.errstate(invalid="ignore"):
        return float(values.mean()), float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else np.nan


def _linearised(key: str, values: Array) -> Array:
    """Row values whose mean is the score and whose scatter gives its error: for the RMSE, by the delta method."""
    if key != "rmse" or not values.any():
        return values
    root = np.sqrt(values.mean())
    return root + (values - root**2) / (2 * root)


def _calibration(found: dict[str, Array]) -> list[dict[str, float]]:
    if "inside" in found:
        cells = [
            (np.full(len(inside), level), inside) for level, inside in zip(_LEVELS, found["inside"].T, strict=True)
        ]
    else:
        order = np.argsort(found["predicted"], kind="stable")
        bins = np.array_split(order, int(np.clip(len(order) // 10, 1, _BINS)))
        cells = [(found["predicted"][rows], found["observed"][rows]) for rows in bins]
    return [
        # The error that the observed share would have if the predictions were right.
        {"predicted": p.mean(), "observed": hit.mean(), "se": np.sqrt((p * (1 - p)).sum()) / len(p), "count": len(p)}
        for p, hit in cells
    ]


def _summarise(results: dict[str, tuple[Predicts, dict[str, Array], list[str]]], level: float, data: str) -> Scores:
    import pandas as pd

    scored = [found for _, found, _ in results.values() if found]
    best = min(scored, key=lambda found: found["log_loss"].mean(), default={})
    rows = []
    curves = []
    for label, (posterior, found, notes) in results.items():
        row: dict[str, Any] = {"method": label, "beta": posterior.beta, "tempering": posterior.tempering}
        for key in ("log_loss", "accuracy", "rmse"):
            if key in found:
                own = _linearised(key, found[key])
                row[key], row[f"{key}_se"] = _mean(own)
                row[f"{key}_gap"], row[f"{key}_gap_se"] = _mean(own - _linearised(key, best[key]))
        if "coverage" in found:
            row["coverage"], row["coverage_se"] = _mean(found["coverage"])
            curve = _calibration(found)
            row["calibration_error"] = np.mean([abs(cell["observed"] - cell["predicted"]) for cell in curve])
            curves += [{"method": label, **cell} for cell in curve]
        rows.append(row | {"note": " ".join(notes)})
    table = pd.DataFrame(rows)
    table["note"] = table.pop("note")
    return Scores(table, pd.DataFrame(curves, columns=["method", "predicted", "observed", "se", "count"]), level, data)
