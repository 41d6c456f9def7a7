"""What the terminal and the report say of a comparison beside its verdicts, each worked out once."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from bayesapprox.comparison.display import TextTable, quantity_verdicts
from bayesapprox.comparison.result import Comparison
from bayesapprox.comparison.scores import Scores
from bayesapprox.fits.draws import Point
from bayesapprox.report.estimates import Estimates
from bayesapprox.tables.posterior import TablePosterior
from bayesapprox.tables.prior_remarks import prior_remarks


@dataclass(frozen=True, eq=False)
class Contents:
    """Everything here is at the leading β. `test_rows` are as the user gave them."""

    result: Comparison
    scores: Scores | None = None
    test_rows: pd.DataFrame | None = None

    @property
    def table(self) -> TablePosterior | None:
        return self.result.posterior if isinstance(self.result.posterior, TablePosterior) else None

    @cached_property
    def estimates(self) -> Estimates | None:
        """By the reference if there is one, since a method that predicts well may still misstate a coefficient."""
        done = self.result.round()
        if done.reference:
            return Estimates(done.reference, f"the reference ({done.reference_kind})", self.result.level)
        fits = [cell.fit for cell in reversed(done.cells) if cell.fit and cell.fit.has_weights]
        fit = min(fits, key=lambda fit: isinstance(fit, Point), default=None)
        return Estimates(fit, f"{fit.method}, unchecked", self.result.level) if fit else None

    @property
    def doubts(self) -> list[str]:
        return self.estimates.doubts if self.estimates else []

    def clearest(self, most: int) -> list[str]:
        """The surest effects in words, unless the reference is in doubt."""
        return self.estimates.clearest(most) if self.estimates and not self.result.round().reference_in_doubt else []

    @cached_property
    def prior_remarks(self) -> list[str]:
        """Which coefficients the prior drives or fights. Where quantities were judged, the recommendation says that."""
        done = self.result.round()
        if not (self.table and done.reference) or done.reference_in_doubt or self.result.measure.place == "quantity":
            return []
        return prior_remarks(done.reference)

    def coefficient_table(self, most: int | None, rest: str = "") -> TextTable | None:
        """At most `most` rows. `rest` says where the others are."""
        if (estimates := self.estimates) is None:
            return None
        done = self.result.round()
        doubt = [f"The reference is in doubt, and so are these. {done.reference_note}"] * done.reference_in_doubt
        notes = doubt or list(estimates.fit.warnings)
        notes += [" ".join(self.prior_remarks)] * bool(self.prior_remarks)
        table, left_out = estimates.surest(most, None if self.table else self.result.errors().max(axis=1))
        return estimates.text_table(table, notes + [f"{left_out} {rest}".strip()] * bool(left_out))

    def quantity_table(self, most: int | None) -> TextTable | None:
        """The quantities that were judged, with each method's verdict on each."""
        return quantity_verdicts(self.result, self.result.places, self.result.level, most)
