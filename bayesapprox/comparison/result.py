"""A finished comparison: its table, the fits behind it, and what it recommends."""

from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesapprox.comparison import display, metrics
from bayesapprox.comparison.log_losses import log_losses
from bayesapprox.comparison.recommendation import recommend, with_verdict
from bayesapprox.comparison.rounds import Cell, Round, Rounds
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable, NotConverged
from bayesapprox.fits.approximation import Approximation
from bayesapprox.numerics.arrays import Array, one_of
from bayesapprox.posteriors.predicts import Predicts

if TYPE_CHECKING:
    import pandas as pd

    from bayesapprox.comparison.scores import Scores

_MOST_QUANTITIES = 10


class Comparison(Rounds):
    """What `compare` returns. Print it for the table and the `recommendation`.

    `inputs` (m, p) are the inputs at which predictives were judged, and `judged` says in words which those are.
    `targets` is their `y_test`, if there was one.
    """

    def __init__(
        self,
        posterior: Density,
        rounds: list[Round],
        metric: str,
        tolerance: float,
        inputs: Array | None,
        judged: str,
        seed: int,
        level: float = 0.9,
        places: Sequence[str] = (),
        targets: Array | None = None,
    ) -> None:
        self.targets = targets
        self.posterior = posterior
        self.rounds = rounds
        self.metric = metric
        self.tolerance = tolerance
        self.measure = metrics.BY_NAME[metric]
        self.level = level
        self.places = tuple(posterior.names if self.measure.place == "weight" else places)
        self.inputs, self.judged, self.seed = inputs, "the weights" if self.measure.place == "weight" else judged, seed

    def records(self) -> list[dict[str, Any]]:
        """The rows of `table`."""
        return [record(done, cell, self.metric, self.tolerance) for done in self.rounds for cell in done.cells]

    @cached_property
    def table(self) -> "pd.DataFrame":
        """One row for each β and method.

        `verdict` is "ok" (surely within the tolerance), "off" (surely beyond it), "unsure", "inapplicable" or "failed",
        with the reason in `note`. `error_se` is the uncertainty of `error`, and `worst_error` the distance at the worst
        input. `log_loss` is the mean on `y_test`, in the target's own units.
        `evaluations` and `seconds` are the cost of the fit.
        """
        import pandas as pd

        return pd.DataFrame(self.records())

    def mark_fits(self) -> None:
        """Let each fit carry its verdict, so that it is not lost when the fit is exported or saved alone."""
        for done in self.rounds:
            for cell in done.cells:
                if cell.fit:
                    cell.fit = with_verdict(cell, self)

    def _cell(self, method: str, beta: float | None, tempering: str | None) -> Cell:
        cells = {cell.method: cell for cell in self.round(beta, tempering).cells}
        return cells[one_of(method, list(cells), "method")]

    def fit(self, method: str, beta: float | None = None, *, tempering: str | None = None) -> Approximation:
        """The Approximation behind a row. It carries its `verdict`, and a warning unless that is "ok"."""
        cell = self._cell(method, beta, tempering)
        if cell.fit is None:
            raise NotApplicable(f"{method} has no fit at this β. {' '.join(cell.notes)}")
        return cell.fit

    def reference(self, beta: float | None = None, *, tempering: str | None = None) -> Approximation:
        """The Approximation by which the rows at this β were judged."""
        done = self.round(beta, tempering)
        if done.reference is None:
            raise NotApplicable(f"There is no reference at β = {done.beta:g}. {' '.join(done.cells[0].notes)}")
        return done.reference

    def best(self, beta: float | None = None, *, tempering: str | None = None) -> Approximation:
        """A fit to use: the cheapest that is ok and has good intervals; or, if none is ok, the reference.

        Raises NotConverged if none is ok and the reference is in doubt.
        """
        done = self.round(beta, tempering)
        if (cell := done.recommended) and cell.fit:
            return cell.fit
        if done.reference is None or done.reference_in_doubt:
            reason = done.reference_note or _first_reason(done)
            raise NotConverged(f"No method is ok at β = {done.beta:g}, and no reference can be trusted. {reason}")
        return done.reference

    def intervals(self, beta: float | None = None, *, tempering: str | None = None) -> "pd.DataFrame":
        """Under the metric "intervals": for each `quantity` and `method`, the reference first, the `verdict` on that
        quantity alone, and the `low` end, `median` and `high` end at `level`. Where `is_event`, all three are its
        probability."""
        import pandas as pd

        done = self.round(beta, tempering)
        if self.measure.place != "quantity":
            raise NotApplicable("No intervals were judged. Pass quantities= or metric='intervals'.")
        if done.events is None:
            raise NotApplicable(f"No intervals could be judged at β = {done.beta:g}. {_first_reason(done)}")
        # A comparison that an earlier release saved has only each method's verdict on all the quantities.
        verdicts = {"reference": [""] * len(self.places)}
        verdicts |= {cell.method: cell.verdicts or [cell.verdict] * len(self.places) for cell in done.cells}
        rows = [
            (name, method, verdicts[method][j], *done.intervals[method][:, j], bool(done.events[j]))
            for j, name in enumerate(self.places)
            for method in verdicts
            if method in done.intervals
        ]
        return pd.DataFrame(rows, columns=["quantity", "method", "verdict", "low", "median", "high", "is_event"])

    def errors(self, beta: float | None = None, *, tempering: str | None = None) -> "pd.DataFrame":
        """Where each method fails: a column a method, and a row for each of `inputs` (or each weight or quantity)."""
        import pandas as pd

        columns = {cell.method: cell.measured.each for cell in self.round(beta, tempering).cells if cell.measured}
        return pd.DataFrame(columns, index=None if self.measure.place == "input" else list(self.places))

    def log_losses(self) -> "pd.DataFrame":
        """The mean `log_loss` on `y_test` at each `beta`, for the "reference" and for each `method`.

        `gap` is its change from the posterior's own β, row by row: below zero, this β predicts better. `log_loss_se`
        and `gap_se` count the scatter of the test rows and the noise of chains or members. `note` holds any doubt.
        """
        if self.targets is None or self.inputs is None or not isinstance(self.posterior, Predicts):
            raise NotApplicable("This comparison has no held-out targets. Pass X_test and y_test to compare.")
        leads = {done.tempering: self.round(None, done.tempering) for done in self.rounds}
        return log_losses(self.rounds, leads, self.posterior.model.prepare(self.inputs), self.targets)

    @property
    def recommendation(self) -> str:
        """In a few sentences: what is good enough for predictions and for intervals, and what to do if nothing is."""
        return recommend(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Write it, with every fit and the training data, to a netCDF file that `load` and ArviZ both open."""
        from bayesapprox.storage.saving import save

        save(self, path)

    def report(
        self, path: str | PathLike[str], *, scores: "Scores | None" = None, test_rows: "pd.DataFrame | None" = None
    ) -> None:
        """Write one self-contained HTML page for a colleague to read.

        `scores` come from `score` or `cross_validate`. `test_rows`, from `from_table`, adds what each method predicts
        at those rows, if they are few.
        """
        from bayesapprox.report.page import write_report

        write_report(self, path, scores, test_rows)

    def __repr__(self) -> str:
        closing = display.paragraphs([*self.posterior.describe(), self.recommendation], indent="")
        return "\n\n".join([*map(str, self._tables()), closing])

    def _tables(self) -> list[display.TextTable]:
        quantities = display.quantity_verdicts(self, self.places, self.level, _MOST_QUANTITIES)
        return [*display.verdicts(self), *filter(None, [quantities])]

    def _repr_html_(self) -> str:
        return display.for_a_notebook(self.recommendation, self._tables())


def record(done: Round, cell: Cell, metric: str, tolerance: float) -> dict[str, Any]:
    """A row of a comparison's table."""
    return {
        "beta": done.beta,
        "tempering": done.tempering,
        "method": cell.method,
        "verdict": cell.verdict,
        "error": cell.measured.error if cell.measured else np.nan,
        "error_se": cell.measured.se if cell.measured else np.nan,
        "worst_error": float(cell.measured.each.max()) if cell.measured else np.nan,
        "metric": metric,
        "tolerance": tolerance,
        "reference": done.reference_kind,
        "log_loss": cell.log_loss,
        "evaluations": cell.evaluations,
        "seconds": cell.seconds,
        "note": " ".join(display.notes_on(cell)),
    }


def _first_reason(done: Round) -> str:
    return next((cell.notes[0] for cell in done.cells if cell.notes), "")
