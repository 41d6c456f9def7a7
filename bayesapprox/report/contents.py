"""What the terminal and the report say of a comparison beside its verdicts, each worked out once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesapprox.comparison.display import TextTable
from bayesapprox.comparison.result import Comparison
from bayesapprox.comparison.scores import Scores
from bayesapprox.core.wording import option
from bayesapprox.fits import sensitivity
from bayesapprox.fits.approximation import Point
from bayesapprox.fits.quantities import Quantities
from bayesapprox.inference.groups import has_groups
from bayesapprox.report.display import alike, percent, probability
from bayesapprox.report.estimates import Estimates
from bayesapprox.tables.coefficients import coefficient_names
from bayesapprox.tables.posterior import TablePosterior

_MOST_FOR_SENSITIVITY = 100  # coefficients; of more, some would be flagged by chance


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
        # With groups, the prior holds the distribution of their effects, which is meant to matter.
        if has_groups(self.table) or len(names := coefficient_names(self.table)) > _MOST_FOR_SENSITIVITY:
            return []
        quantities, W = Quantities(done.reference.posterior, names), done.reference.sample(4000)
        found = sensitivity.remarks(quantities, W)
        on_slopes = any(repr(slope) in sentence for slope in self.table.slopes for sentence in found)
        return found + [f"{option('prior_sd')} sets the prior's width on the slopes."] * on_slopes

    def coefficient_table(self, most: int | None, rest: str = "") -> TextTable | None:
        """At most `most` rows. `rest` says where the others are."""
        if (estimates := self.estimates) is None:
            return None
        done, table = self.result.round(), estimates.coefficients
        doubt = [f"The reference is in doubt, and so are these. {done.reference_note}"] * done.reference_in_doubt
        notes = doubt or list(estimates.fit.warnings)
        notes += [" ".join(self.prior_remarks)] * bool(self.prior_remarks)
        table, left_out = estimates.surest(most) if self.table else self._worst(table, most)
        return estimates.text_table(table, notes + [f"{left_out} {rest}".strip()] * bool(left_out))

    def quantity_table(self, most: int | None) -> TextTable | None:
        """The quantities that were judged, less those that the coefficients' table has."""
        done = self.result.round()
        if done.events is None or self.estimates is None:
            return None
        table = self.result.intervals().query("method == 'reference'").set_index("quantity")
        table, left_out = self._worst(table.drop(self.estimates.coefficients.index, errors="ignore"), most)
        rows = [["quantity", "median", f"{percent(self.result.level)} interval"]]
        for row in table.itertuples():
            median, low, high = alike(np.array([row.median, row.low, row.high]), (row.high - row.low) / 3)
            cells = [f"probability {probability(row.median)}", ""] if row.is_event else [median, f"{low} to {high}"]
            rows.append([str(row.Index), *cells])
        title = f"Quantities at β = {done.beta:g}, by the reference ({done.reference_kind})"
        return TextTable(title, rows, notes=(left_out,) * bool(left_out)) if len(table) else None

    def _worst(self, table: pd.DataFrame, most: int | None) -> tuple[pd.DataFrame, str]:
        """At most `most` rows, and a sentence if some were left out. A long vector never crowds out a scalar."""
        if most is None or len(table) <= most:
            return table, ""
        errors = self.result.errors().max(axis=1).reindex(table.index).astype(float)
        variables = table.index.str.split("[").str[0]
        keys = {"unjudged": errors.isna(), "size": variables.map(variables.value_counts()), "error": -errors}
        chosen = pd.DataFrame(keys).sort_values(list(keys), kind="stable").index[:most]
        order = "those that were judged come first, then" if errors.isna().nunique() > 1 else "first come"
        return table[table.index.isin(chosen)], f"{most} are shown, of {len(table):,}; {order} the shortest variables."
