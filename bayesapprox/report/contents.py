"""What the terminal and the report say of a comparison beside its verdicts, each worked out once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesapprox.comparison.display import TextTable
from bayesapprox.comparison.model_check import ModelCheck, check_model
from bayesapprox.comparison.result import Comparison
from bayesapprox.comparison.scores import Scores
from bayesapprox.core.errors import NotApplicable
from bayesapprox.core.wording import option
from bayesapprox.fits import sensitivity
from bayesapprox.fits.approximation import Approximation, Point
from bayesapprox.fits.quantities import Quantities
from bayesapprox.inference.groups import has_groups
from bayesapprox.report.display import alike, percent, probability
from bayesapprox.report.remedies import remedy
from bayesapprox.tables.coefficients import coefficient_names, coefficients, group_effects, ratios
from bayesapprox.tables.names import listing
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
    def fit(self) -> Approximation | None:
        """The reference if there is one, since a method that predicts well may still misstate a coefficient."""
        done = self.result.round()
        fits = [cell.fit for cell in reversed(done.cells) if cell.fit]
        return done.reference or min(fits, key=lambda fit: isinstance(fit, Point), default=None)

    @cached_property
    def check(self) -> ModelCheck | None:
        """None where the model cannot be checked. It would be blamed for another β, or for a point's overfitting."""
        if self.fit is None or self.fit.posterior.beta != 1 or isinstance(self.fit, Point):
            return None
        try:
            return check_model(self.fit)
        except NotApplicable:
            return None

    @property
    def doubts(self) -> list[str]:
        """A sentence for each check of the model that failed, with its remedy."""
        misfits = self.check.misfits if self.check else []
        return [f"{sentence} {remedy(kind, self.result.posterior)}".strip() for kind, sentence in misfits]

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

    @cached_property
    def coefficients(self) -> pd.DataFrame | None:
        """With their ratios, where those apply."""
        if self.fit is None:
            return None
        found = coefficients(self.fit, self.result.level)
        return found.join(ratios(found, self.fit.posterior))

    def coefficient_table(self, most: int | None, rest: str = "") -> TextTable | None:
        """At most `most` rows. `rest` says where the others are."""
        if self.fit is None or self.coefficients is None:
            return None
        done, table = self.result.round(), self.coefficients
        doubt = [f"The reference is in doubt, and so are these. {done.reference_note}"] * done.reference_in_doubt
        notes = [*(doubt or self.fit.warnings), *self._meaning(self.fit)]
        notes += [" ".join(self.prior_remarks)] * bool(self.prior_remarks)
        table, left_out = self._worst(table, most)
        notes += [f"{left_out} {rest}".strip()] * bool(left_out)
        source = f"the reference ({done.reference_kind})" if done.reference else f"{self.fit.method}, unchecked"
        title = f"{'Coefficients' if self.table else 'Weights'} at β = {done.beta:g}, by {source}"
        return TextTable(title, _rows(table, self.result.level), notes=tuple(notes))

    def quantity_table(self, most: int | None) -> TextTable | None:
        """The quantities that were judged, less those that the coefficients' table has."""
        done = self.result.round()
        if done.events is None or self.coefficients is None:
            return None
        table = self.result.intervals().query("method == 'reference'").set_index("quantity")
        table, left_out = self._worst(table.drop(self.coefficients.index, errors="ignore"), most)
        rows = [["quantity", "median", f"{percent(self.result.level)} interval"]]
        for row in table.itertuples():
            median, low, high = alike(np.array([row.median, row.low, row.high]), (row.high - row.low) / 3)
            cells = [f"probability {probability(row.median)}", ""] if row.is_event else [median, f"{low} to {high}"]
            rows.append([str(row.Index), *cells])
        title = f"Quantities at β = {done.beta:g}, by the reference ({done.reference_kind})"
        return TextTable(title, rows, notes=(left_out,) * bool(left_out)) if len(table) else None

    def _worst(self, table: pd.DataFrame, most: int | None) -> tuple[pd.DataFrame, str]:
        """At most `most` rows, and a sentence if some were left out."""
        if most is None or len(table) <= most:
            return table, ""
        errors = self.result.errors().max(axis=1).reindex(table.index).astype(float).fillna(0)
        which = f"The {most} on which the methods err most" if errors.any() else f"The first {most}"
        return table[errors.rank(method="first", ascending=False) <= most], f"{which} are shown, of {len(table):,}."

    @cached_property
    def groups(self) -> dict[str, pd.DataFrame]:
        """The groups' own effects, by term."""
        return group_effects(self.fit, self.result.level) if self.fit and has_groups(self.fit.posterior) else {}

    def group_tables(self, most: int) -> list[TextTable]:
        """For each group term, the groups' own effects in order: at most `most`, from the two ends."""
        tables = []
        for name, table in self.groups.items():
            shown, notes = table.sort_values("mean", ascending=False), []
            if len(table) > most:
                shown = pd.concat([shown.head(most // 2), shown.tail(most // 2)])
                notes.append(f"These are the {most // 2} highest and the {most // 2} lowest of {len(table):,}.")
            title = f"{name}: how far each group lies from the common value"
            tables.append(TextTable(title, _rows(shown, self.result.level), notes=tuple(notes)))
        return tables

    def _meaning(self, fit: Approximation) -> list[str]:
        if not (self.table and self.table.family and self.table.slopes):
            return []
        sentences = [f"A slope is the change in {self.table.link} for one unit of its input."]
        if baselines := [
            f"{each.text}[{each.levels[0]}]" for each in self.table.encoding.design.factors if each.levels
        ]:
            sentences.append(f"A category is compared with its baseline: {listing(baselines)}.")
        if self.table.family.task != "regression" and fit.posterior.temperatures.energy != 1:
            sentences.append('Under "energy" tempering that reading holds only at β = 1.')
        return [" ".join(sentences)]


def _rows(table: pd.DataFrame, level: float) -> list[list[str]]:
    """Estimates as text, with a header."""
    ratio, interval = list(table.columns[4:5]), f"{percent(level)} interval"
    if not table.sd.any():  # a point has no intervals
        values = table[["mean", *ratio]].map(lambda value: "" if np.isnan(value) else f"{value:.5g}")
        return [[str(table.index.name), "estimate", *ratio], *map(list, values.rename(str).itertuples())]
    rows = [[str(table.index.name), "mean", "sd", interval, *ratio, *[interval] * len(ratio)]]
    for name, values in zip(table.index, table.to_numpy(), strict=True):
        mean, sd, low, high = alike(values[:4], (values[3] - values[2]) / 3)
        rows.append([str(name), mean, sd, f"{low} to {high}", *(_ratio(values[4:]) if ratio else [])])
    return rows


def _ratio(values: np.ndarray) -> list[str]:
    """A ratio and its interval, with the digits that tell the ends apart."""
    if np.isnan(values).any():
        return ["", ""]
    finite = values[1] > 0 and np.isfinite(values[2])  # exp of a slope in tiny units overflows
    digits = int(np.clip(2 - np.log10(np.log(values[2] / values[1]) + 1e-9), 3, 8)) if finite else 3
    middle, low, high = (
        f"{value:#.{digits}g}".rstrip(".") if value < 100 or value >= 1e6 else f"{value:,.0f}" for value in values
    )
    return [middle, f"{low} to {high}"]
