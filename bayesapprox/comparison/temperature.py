"""Choosing β, by each criterion only under the conventions where it means something."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.optimize import minimize_scalar

from bayesapprox.comparison.judge import judged_predictions
from bayesapprox.comparison.ladder import best_reference
from bayesapprox.comparison.planning import as_betas, has_closed_form, held_out
from bayesapprox.comparison.progress import Progress, reporter
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable, NotConverged
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.leave_one_out import Score
from bayesapprox.fits.predictive import Predictive
from bayesapprox.methods import as_method, stand_in_for
from bayesapprox.methods.base import Method, working
from bayesapprox.methods.closed_form import ClosedForm
from bayesapprox.models.inputs import Rows
from bayesapprox.numerics.arrays import Array, generator, one_of, whole
from bayesapprox.numerics.draws import effective_size, normalise
from bayesapprox.posteriors.networks import is_too_large
from bayesapprox.posteriors.predicts import Predicts

if TYPE_CHECKING:
    import pandas as pd

_MORE_RESIDUALS = 3  # the mean of 1/noise² needs that many to settle
#: Each criterion's score, of which more is better.
CRITERIA = {
    "loo": "leave-one-out log score",
    "evidence": "log evidence",
    "held-out": "held-out log score",
    "safebayes": "SafeBayes log score",
}


@dataclass(frozen=True, eq=False)
class BetaChoice:
    """The best `beta` by the criterion `by`, with `warnings` where the choice should not be leaned on.

    `table` is the curve: `beta`, `tempering`, `score` (more is better), `gap` to the best score, `gap_se`, and `note`.
    `gap_se` comes from paired differences over rows for "loo" and "held-out", and from Monte Carlo error otherwise.
    For a table, the scores are of densities in the target's own units.
    """

    beta: float
    by: str
    tempering: str
    method: str
    table: "pd.DataFrame"
    warnings: list[str]

    @property
    def criterion(self) -> str:
        return CRITERIA[self.by]

    @property
    def recommendation(self) -> str:
        choice = (
            f'By {self.criterion} ({self.method}), the best β under "{self.tempering}" tempering is {self.beta:.3g}.'
        )
        return " ".join([choice, *self.warnings])

    def __repr__(self) -> str:
        table = self.table.drop(columns="note").to_string(index=False, float_format="{:.5g}".format, na_rep="")
        notes = [f"β = {row.beta:.3g}: {row.note}" for row in self.table.itertuples() if row.note]
        return "\n".join([table, *notes, "", self.recommendation])


@dataclass
class _Point:
    terms: Array = field(default_factory=lambda: np.full(1, np.nan))  # times `counts`, they add up to the score
    noise: float = 0.0  # its Monte Carlo error, where that is known
    notes: list[str] = field(default_factory=list)
    counts: Any = 1

    @property
    def total(self) -> float:
        return (self.counts * self.terms).sum()

    @property
    def score(self) -> float:
        return float(np.nan_to_num(self.total, nan=-np.inf, neginf=-np.inf))


def choose_beta(
    posterior: Predicts,
    by: str = "loo",
    betas: Iterable[float] | None = None,
    *,
    method: Any = None,
    X_test: Any = None,
    y_test: Any = None,
    seed: int = 0,
    progress: bool | Progress = False,
) -> BetaChoice:
    """Score each β, and choose the best.

    by: "loo" or "held-out" (on `X_test` and `y_test`), the log predictive score, under any convention. "evidence",
        log(Z_W / Z_H), under "energy" alone. "safebayes", under "likelihood" alone: the sum over rows, in their order
        and from the second on (with a learned noise, from when that is known), of the mean of log G(yᵢ) under the
        posterior from the rows before.
    betas: the default is `posterior.beta` × 2^(−5 … 5), and with a closed form the optimum between them is found too.
    method: what stands for the posterior. The default is the closed form where there is one, and otherwise emcee,
        or with groups marginal-laplace. For a network it is `compare`'s reference, at `posterior.beta` × 4^(−2 … 2);
        or, for the evidence or if the network is too large to sample, kronecker-laplace.
    """
    _check_validity(posterior, one_of(by, list(CRITERIA), "criterion"), y_test)
    test = held_out(posterior, X_test, y_test)[1] if by == "held-out" else None
    seed = whole(seed, "seed", least=0)
    chosen = _best_method(posterior, by, test[0] if test else posterior.rows) if method is None else as_method(method)
    powers = np.arange(-4, 5, 2) if isinstance(chosen, _Reference) else np.arange(-5, 6)
    grid = as_betas(posterior.beta * 2.0**powers if betas is None else betas)
    points: dict[float, _Point] = {}

    def visit(beta: float) -> float:
        try:
            points[beta] = _score(posterior.at(beta), by, chosen, test, seed)
        except (NotApplicable, NotConverged, ValueError) as error:
            points[beta] = _Point(notes=[str(error)])
        return points[beta].score

    with reporter(progress) as tell:
        for done, beta in enumerate(grid):
            tell(done, len(grid), f"β = {beta:g}")
            visit(beta)
    scored = [beta for beta in grid if points[beta].score > -np.inf]
    if not scored:
        raise NotApplicable(f"No β has a {CRITERIA[by]}. {' '.join(points[grid[len(grid) // 2]].notes)}")
    best = max(scored, key=lambda beta: points[beta].score)
    edge = "lowest" if best == scored[0] else "highest" if best == scored[-1] else None
    if betas is None and not edge and chosen.name == "closed-form":
        found = minimize_scalar(
            lambda t: -visit(float(np.exp(t))), bounds=np.log([best / 2, best * 2]), options={"xatol": 1e-4}
        )
        best = max(best, float(np.exp(found.x)), key=lambda beta: points[beta].score)
    table = _table({beta: points[beta] for beta in sorted({*grid, best})}, best, by, posterior.tempering)
    return BetaChoice(best, by, posterior.tempering, chosen.name, table, _warnings(table, edge) + points[best].notes)


def _check_validity(posterior: Any, by: str, y_test: Any) -> None:
    if not isinstance(posterior, Predicts):
        raise ValueError(f"Choosing β needs a Posterior with data, got {type(posterior).__name__}.")
    if by == "evidence" and posterior.tempering != "energy":
        raise NotApplicable(
            f'Under "{posterior.tempering}" tempering Z_W / Z_H is no density over y, so it cannot be compared across '
            'β. Choose by "loo" or "held-out", or use "energy" tempering.'
        )
    if by == "safebayes" and posterior.tempering != "likelihood":
        raise NotApplicable(
            f'SafeBayes is justified only under "likelihood" tempering, not "{posterior.tempering}". Choose by "loo" '
            'or "held-out", or change the tempering.'
        )
    if by in ("loo", "safebayes") and is_too_large(posterior):
        raise NotApplicable(f'This network is too large for a {CRITERIA[by]}. Choose by "held-out".')
    if (by == "held-out") != (y_test is not None):
        raise ValueError('Choosing by "held-out" needs test rows with their targets, and no other criterion uses them.')


@dataclass(frozen=True)
class _Reference:
    """Sampling until the predictions at `rows` have mixed. A network's weights never do."""

    rows: Rows
    name = "reference"

    def fit(self, posterior: Density, seed: int) -> Approximation:
        density = working(posterior)
        judged = judged_predictions(density, self.rows, [f"row {i}" for i in range(len(self.rows))])
        reference = best_reference(density, None, generator(seed), judged)
        return reference.fit.labelled(self.name, *(doubt for doubt in reference.doubts if not doubt.weights_only))


def _best_method(posterior: Predicts, by: str, rows: Rows) -> Method:
    if not has_closed_form(posterior):
        return stand_in_for(posterior, needs_evidence=by == "evidence") or _Reference(rows)
    return ClosedForm()


def _score(posterior: Predicts, by: str, method: Method, test: Any, seed: int) -> _Point:
    if by == "safebayes":
        return _safebayes(posterior, method, seed)
    fit = method.fit(posterior, seed)
    if by == "held-out":
        return _Point(Predictive(fit, test[0]).log_prob(test[1]) + posterior.log_jacobian(test[1]), notes=fit.warnings)
    if by == "loo":
        loo = fit.loo()
        return _Point(loo.terms, notes=fit.warnings + loo.warnings, counts=loo.counts)
    if fit.evidence.value is None:
        raise NotApplicable(fit.evidence.note)
    notes = [*fit.warnings, *filter(None, [fit.evidence.note])]
    return _Point(np.array([fit.evidence.value]), fit.evidence.se or 0.0, notes)


@np.errstate(all="ignore")
def _safebayes(posterior: Predicts, method: Method, seed: int) -> _Point:
    """A fit is carried from row to row by reweighting, and made afresh once its weights grow uneven."""
    rows = posterior.expansion()
    terms = []
    variance = 0.0
    notes: list[str] = []
    first = _first_scored(posterior, rows)
    if len(rows) < first + 2:
        raise NotApplicable(f"SafeBayes needs at least {first + 2} rows here.")
    fit: Approximation | None = None
    for i, row in enumerate(rows[first:, None], first):
        if fit is None:
            fit = method.fit(posterior.on_expanded(rows[:i]), seed)
            W, weights = fit.nodes
            log_weights = np.log(weights)
            effective = effective_size(weights)
            notes = notes or [f"On the first {i} rows: {warning}" for warning in fit.warnings[:1]]
        log_prob = fit.distributions(W, posterior.rows[row]).log_prob(posterior.y[row])[:, 0]
        terms.append(weights @ log_prob)
        if fit.sampler:
            variance += weights @ (log_prob - terms[-1]) ** 2 / fit.diagnostics["ess"] * effective * (weights @ weights)
        log_weights = log_weights + posterior.beta * log_prob
        weights = normalise(log_weights)[0]
        if method.name == "closed-form" or len(W) == 1 or not effective_size(weights) > effective / 2:
            fit = None
    return _Point(terms + posterior.log_jacobian(posterior.y[rows[first:]]), float(np.sqrt(variance)), notes)


def _first_scored(posterior: Predicts, rows: Array) -> int:
    """How many rows come before the first score. While they leave no residuals, a learned noise may be zero."""
    if getattr(posterior.model, "noise", None) != "learn":
        return 1
    X = posterior.rows.X[rows]
    y = posterior.y[rows] - posterior.rows[rows].side.get("offset", 0.0)
    for count in range(2, len(rows)):
        residuals = y[:count] - X[:count] @ np.linalg.lstsq(X[:count], y[:count])[0]
        if np.abs(residuals).max() > 1e-8 * np.ptp(y):
            return count + _MORE_RESIDUALS
    return len(rows)


def _table(points: dict[float, _Point], best: float, by: str, tempering: str) -> "pd.DataFrame":
    import pandas as pd

    rows = []
    top = points[best]
    for beta, point in points.items():
        row = {"score": point.total, "gap": np.nan, "gap_se": np.nan}
        if point.score > -np.inf:
            gaps = Score(point.terms - top.terms, np.broadcast_to(top.counts, top.terms.shape))
            noise = np.hypot(point.noise, top.noise) * (beta != best)
            row |= {"gap": float(gaps), "gap_se": gaps.se if by in ("loo", "held-out") else noise}
        rows.append({"beta": beta, "tempering": tempering, **row, "note": " ".join(point.notes)})
    return pd.DataFrame(rows)


def _warnings(table: "pd.DataFrame", edge: str | None) -> list[str]:
    scored = table.dropna(subset="gap")
    near = scored[scored.gap > -np.maximum(1, 2 * scored.gap_se)]
    low = near.beta.min()
    high = near.beta.max()
    warnings = []
    if len(scored) > 1 and (len(near) == len(scored) or high / low >= 8):
        warnings.append(
            f"The curve is flat: from β = {low:.3g} to {high:.3g} the scores are within one nat or two standard errors "
            "of the best, so the data hardly choose among them."
        )
    if edge:
        warnings.append(
            f"The best β is the {edge} that was scored, at the edge of the range: the optimum may lie beyond."
        )
    return warnings
