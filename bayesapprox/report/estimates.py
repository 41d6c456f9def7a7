"""What one fit says, in tables and in sentences: its coefficients, its groups, and whether its model suits the rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesapprox.comparison.display import TextTable, alike, has_width, leading, percent
from bayesapprox.comparison.model_check import ModelCheck, check_model
from bayesapprox.core.errors import NotApplicable
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.draws import Point
from bayesapprox.report.remedies import remedy
from bayesapprox.tables.coefficients import coefficients, group_effects, ratios
from bayesapprox.tables.design.formula import parse_call
from bayesapprox.tables.design.matrix import Factor
from bayesapprox.tables.names import listing, quote
from bayesapprox.tables.posterior import TablePosterior
from bayesapprox.tables.writing import csv_bytes


@dataclass(frozen=True, eq=False)
class Estimates:
    """`source` names what gave the fit, and `level` is the probability inside each interval."""

    fit: Approximation
    source: str
    level: float

    @property
    def table(self) -> TablePosterior | None:
        return self.fit.posterior if isinstance(self.fit.posterior, TablePosterior) else None

    @cached_property
    def check(self) -> ModelCheck | None:
        """None where the model cannot be checked. It would be blamed for another β, or for a point's overfitting."""
        if self.fit.posterior.beta != 1 or isinstance(self.fit, Point):
            return None
        try:
            return check_model(self.fit)
        except NotApplicable:
            return None

    @property
    def doubts(self) -> list[str]:
        """A sentence for each check of the model that failed, with its remedy."""
        misfits = self.check.misfits if self.check else []
        return [f"{sentence} {remedy(kind, self.fit.posterior)}".strip() for kind, sentence in misfits]

    @cached_property
    def coefficients(self) -> pd.DataFrame:
        """With their ratios, where those apply."""
        found = coefficients(self.fit, self.level)
        return found.join(ratios(found, self.fit.posterior))

    @cached_property
    def clarity(self) -> pd.Series:
        """How many sds each coefficient lies from zero."""
        table = self.coefficients
        return (table["mean"] / table.sd.where(table.sd > 0)).abs().fillna(0)

    def surest(self, most: int | None, errors: pd.Series | None = None) -> tuple[pd.DataFrame, str]:
        """At most `most` rows of `coefficients`, and a sentence if some were left out.

        A model that is not from a table may have long vectors of effects, so its shortest variables are chosen first.
        Of equally long ones, those with the largest `errors` are chosen, or else the clearest.
        """
        if not self.table:
            return self._shortest_first(most, self.clarity if errors is None else errors)
        shown = self.coefficients
        count = len(self.coefficients)
        if most is not None:
            shown = shown[self.clarity.rank(method="first", ascending=False) <= most]
        which = "furthest from zero, in sds," if self.coefficients.sd.any() else "first"
        return shown, f"The {most} {which} are shown, of {count:,}." * (len(shown) < count)

    def _shortest_first(self, most: int | None, priority: pd.Series) -> tuple[pd.DataFrame, str]:
        """Constants are left out."""
        table = self.coefficients
        varying = has_width(table.low.to_numpy(), table.high.to_numpy()) | ~table.sd.to_numpy().any()
        priority = priority.reindex(table.index).astype(float).fillna(0)
        shown = table.iloc[leading(list(table.index), priority.to_numpy(), varying, most)]
        if len(shown) == varying.sum():
            return shown, ""
        return shown, f"{len(shown)} are shown, of {varying.sum():,}: the shortest variables first."

    def text_table(self, shown: pd.DataFrame, notes: list[str]) -> TextTable:
        """Of some rows of `coefficients`."""
        beta = self.fit.posterior.beta
        title = f"{'Coefficients' if self.table else 'Weights'}{f' at β = {beta:g}' * (beta != 1)}, by {self.source}"
        if self.table:
            title += f", from {self.table.rows.counts.sum():,.0f} rows"
        return TextTable(title, _rows(shown, self.level), notes=(*self._meaning(), *notes))

    def clearest(self, most: int) -> list[str]:
        """A sentence for each of the inputs whose effects are surest. They have no other term that would change it."""
        table = self.table
        if not (table and table.family and self._reads_plainly) or table.family.task == "multiclass":
            return []
        encoding = table.encoding
        found = dict[int, str]()
        factors = encoding.design.factors
        features = {each.name: each for each in encoding.design.features}
        in_products = {i for each in features.values() if len(each.parts) > 1 for i, _ in each.parts}
        uses = [name for factor in factors for name in _columns(factor, encoding.inputs)]
        for name in self.clarity[list(table.slopes)].sort_values(ascending=False).index:
            row = self.coefficients.loc[name]
            i, part = features[name].parts[0]
            alone = i not in in_products and factors[i].state is None and uses.count(factors[i].text) == 1
            if alone and row.sd > 0 and row.low * row.high > 0:
                found.setdefault(i, self._effect(table, row, factors[i], part))
        return list(found.values())[:most]

    def _effect(self, table: TablePosterior, row: pd.Series, factor: Factor, part: int) -> str:
        name = factor.text
        if factor.levels:
            cause = f"{name} = {quote(factor.levels[part])}, against {quote(factor.levels[0])},"
        else:
            cause = f"One unit more of {name}"
        if len(row) == 4:
            middle, low, high = alike(row[["mean", "low", "high"]].to_numpy(), (row.high - row.low) / 3)
            return f"{cause} goes with a change of {middle} in {table.link} ({low} to {high})."
        middle, interval = _ratio(row.to_numpy()[4:])
        return f"{cause} goes with {middle} times {_multiplied(table)} ({interval})."

    @property
    def _reads_plainly(self) -> bool:
        """Whether a slope is the change in the link. Under "energy" tempering, β rescales all but a regression's."""
        table = self.table
        return bool(table and (table.encoding.target.task == "regression" or table.temperatures.energy == 1))

    def _meaning(self) -> list[str]:
        if not (self.table and self.table.family and self.table.slopes):
            return []
        sentences = [f"A slope is the change in {self.table.link} for one unit of its input."]
        factors = self.table.encoding.design.factors
        if baselines := [f"{each.text}[{each.levels[0]}]" for each in factors if each.levels]:
            sentences.append(f"A category is compared with its baseline: {listing(baselines)}.")
        if not self._reads_plainly:
            sentences.append('Under "energy" tempering that reading holds only at β = 1.')
        return [" ".join(sentences)]

    @cached_property
    def groups(self) -> dict[str, pd.DataFrame]:
        """The groups' own effects, by term."""
        return group_effects(self.fit, self.level)

    def files(self) -> dict[str, bytes]:
        """The coefficients, and any groups' effects, by file name."""
        found = {"coefficients.csv": csv_bytes(self.coefficients.reset_index())}
        if self.groups:
            found["groups.csv"] = csv_bytes(pd.concat(self.groups, names=["effect", "group"]).reset_index())
        return found

    def group_tables(self, most: int) -> list[TextTable]:
        """For each group term, the groups' own effects in order: at most `most`, from the two ends."""
        tables = []
        for name, table in self.groups.items():
            shown = table.sort_values("mean", ascending=False)
            notes = []
            if len(table) > most:
                shown = pd.concat([shown.head(most // 2), shown.tail(most // 2)])
                notes.append(f"These are the {most // 2} highest and the {most // 2} lowest of {len(table):,}.")
            title = f"{name}: how far each group lies from the common value"
            tables.append(TextTable(title, _rows(shown, self.level), notes=tuple(notes)))
        return tables


def _multiplied(table: TablePosterior) -> str:
    """What a ratio is a ratio of."""
    target = table.encoding.target
    if target.log or target.task == "times":
        return f"the typical {target.name}"
    if target.task == "binary":
        return f"the odds of {target.name} = {quote(target.positive)}"
    if table.encoding.exposure:
        return f"the rate of {target.name}"
    return str(table.link).replace("the log of the", "the").replace("log odds", "odds")


def _columns(factor: Factor, inputs: tuple[str, ...]) -> set[str]:
    return {factor.text} if factor.state is None else set(parse_call(factor.text, inputs).columns.values())


def _rows(table: pd.DataFrame, level: float) -> list[list[str]]:
    """Estimates as text, with a header."""
    ratio = list(table.columns[4:5])
    interval = f"{percent(level)} interval"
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
