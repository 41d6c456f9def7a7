"""What `compare_many` returns: its verdicts, its estimates, and how often each shortcut is off."""

import bisect
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

from bayesapprox.comparison import display
from bayesapprox.comparison.display import TextTable
from bayesapprox.comparison.many.estimates import estimates_table, shown
from bayesapprox.core.wording import either, option
from bayesapprox.numerics.arrays import first_few

if TYPE_CHECKING:
    import pandas as pd

VERDICTS = "ok", "off", "unsure", "inapplicable", "failed", "unjudged"
#: The chance that the true share lies beyond either end of its interval.
_TAIL = 0.025
#: The lines of a printout, and the most data sets, reasons and quantities that it lists.
_SCREEN = 23
_MOST_WORST, _MOST_UNANSWERED, _MOST_QUANTITIES = 3, 3, 6
#: Its table of estimates has so many lines besides its rows, and at least so many rows.
_AROUND_THE_ROWS, _LEAST_ROWS = 4, 3


@dataclass(frozen=True, eq=False, repr=False)
class ManyComparisons:
    """What `compare_many` returns. Print it for a summary. It holds no data and no draws.

    `table` is a `Comparison`'s table for each `dataset`. One that could not be read or fitted is "failed", with the
    reason in `note`. Outside a random sample, the verdict is "unjudged".

    `estimates` has a row for each `dataset`, `beta` and `quantity`: the `low` end, `median` and `high` end of its
    interval at `level`, and the `method` and `verdict` behind them. The method is the cheapest that is ok, or else
    "reference". A reference that is rough is "unsure". Where nothing can be trusted, the method is "none" and the
    numbers are NaN.

    `sizes` has each `dataset` and its `size`: its rows, or the length of its longest array. `judged` is how many data
    sets were chosen for verdicts. `stopped` is "max_seconds" or "interrupt" if either left some without an answer.
    """

    table: "pd.DataFrame"
    estimates: "pd.DataFrame"
    sizes: "pd.DataFrame"
    judged: int
    level: float
    seed: int
    stopped: str | None = None

    @cached_property
    def shares(self) -> "pd.DataFrame":
        """For each `beta` and `method`: the count of each verdict, and `off_low` and `off_high`, a 95% interval for
        the share of all the data sets on which it is off. An "unsure" may be either."""
        shares = _counts(self.table)
        ends = [off_interval(row.off, row.unsure, self.judged, len(self.sizes)) for row in shares.itertuples()]
        return shares.assign(off_low=[low for low, _ in ends], off_high=[high for _, high in ends])

    @cached_property
    def leading(self) -> tuple[float, str | None]:
        """The β nearest to 1, and the method that fared best there, if any has a fit."""
        beta = min(self.table.beta.unique(), key=lambda beta: max(beta, 1 / beta))
        return beta, best_shortcuts(self.table).get(beta)

    @property
    def is_tempered(self) -> bool:
        return bool((self.table.beta != 1).any())

    @property
    def recommendation(self) -> str:
        """In a few sentences: how often the best shortcut is good enough, and where the estimates came from."""
        return f"{self.headline} {self.about_the_estimates}"

    @property
    def headline(self) -> str:
        beta, method = self.leading
        count = len(self.sizes)
        if method is None:
            return f"No method could be judged on any of the {count:,} data sets."
        row = self.shares[(self.shares.beta == beta) & (self.shares.method == method)].iloc[0]
        chosen = f"a random {self.judged:,} of the {count:,}" if self.judged < count else f"the {count:,}"
        finding = f"the method {method} is good enough on {row.ok:,} of {chosen} data sets."
        if not row.ok:
            finding = f"no method is surely good enough on any of {chosen} data sets."
        if self.is_tempered:
            return f"At β = {display.fraction(beta)}, {finding}"
        return finding[0].upper() + finding[1:]

    def estimates_at(self, beta: float | None = None) -> "pd.DataFrame":
        """The rows of `estimates` at one β, by default the nearest to 1."""
        return self.estimates[self.estimates.beta == (self.leading[0] if beta is None else beta)]

    def _leading_estimates(self) -> "pd.DataFrame":
        """One row for each data set."""
        return self.estimates_at().drop_duplicates("dataset")

    @property
    def about_the_estimates(self) -> str:
        estimates = self._leading_estimates()
        answered = estimates[estimates.method != "none"]
        sources = [
            f"{'the reference' if method == 'reference' else method}{f', {verdict},' * (verdict != 'ok')} for {n:,}"
            for (method, verdict), n in answered.groupby(["method", "verdict"]).size().items()
        ]
        sentences = [f"The estimates are from {'; from '.join(sources)}."] * bool(sources)
        if len(answered) < len(self.sizes):
            sentences.append(f"There are none for {len(self.sizes) - len(answered):,}.")
        if self.stopped:
            cause = "Ctrl-C" if self.stopped == "interrupt" else option("max_seconds")
            keeper = either("a checkpoint", "an --out folder")
            sentences.append(f"{cause} cut some short; with {keeper}, a second run goes on from there.")
        return " ".join(sentences)

    def summary(self, worst: int = _MOST_WORST, unanswered: int = _MOST_UNANSWERED) -> list[TextTable]:
        """The shares of the verdicts, and at most so many of the `worst` and the `unanswered` data sets."""
        return list(filter(None, [self._shares_table(), self._worst(worst), self._unanswered(unanswered)]))

    def _shares_table(self) -> TextTable:
        shares = self.shares
        verdicts = [verdict for verdict in VERDICTS if verdict in ("ok", "off", "unsure") or shares[verdict].any()]
        rows = [[*["β"] * self.is_tempered, "method", *verdicts, "share off"]]
        for row in shares.itertuples():
            low, high = f"{row.off_low:.1%}", f"{row.off_high:.1%}"
            counts = [f"{getattr(row, verdict):,}" for verdict in verdicts]
            share = low if low == high else f"{low} to {high}"
            rows.append([*[display.fraction(row.beta)] * self.is_tempered, row.method, *counts, share])
        tolerance = self.table.tolerance.iloc[0]
        title = f"Is every {display.percent(self.level)} interval within {tolerance:g} of its width of the reference's?"
        note = "The share is of all the data sets, with 95% confidence."
        return TextTable(title, rows, 1 + self.is_tempered, (note,) * (self.judged < len(self.sizes)))

    def _worst(self, most: int) -> TextTable | None:
        beta, method = self.leading
        table = self.table
        off = table[(table.beta == beta) & (table.method == method) & (table.error > table.tolerance)]
        off = off[off.verdict.isin(["off", "unjudged"])].nlargest(most, "error")
        if off.empty:
            return None
        sizes = dict(zip(self.sizes.dataset, self.sizes["size"], strict=True))
        rows = [["data set", "size", "error"]]
        for row in off.itertuples():
            size = f"{sizes[row.dataset]:,.0f}" if sizes[row.dataset] >= 0 else ""
            rows.append([shown(row.dataset), size, display.error(row.error)])
        return TextTable(f"Where {method} is furthest off, in widths of the interval:", rows)

    def _unanswered(self, most: int) -> TextTable | None:
        """The data sets without estimates, by reason."""
        estimates = self._leading_estimates()
        answered = estimates.dataset[estimates.method != "none"]
        rows = self.table[(self.table.beta == self.leading[0]) & ~self.table.dataset.isin(answered)]
        # An undecided method's note is about the reference, which is why there is no answer.
        rows = rows.sort_values("verdict", key=lambda verdict: verdict != "unsure", kind="stable")
        reasons = rows.drop_duplicates("dataset").groupby("note", sort=False).dataset
        notes = [f"{_some(labels)}: {note}" for note, labels in reasons]
        if len(notes) > most:
            notes[most:] = [f"The table's notes give {len(notes) - most:,} more reasons."]
        return TextTable("Without estimates:", [], notes=tuple(notes)) if notes else None

    def save(self, path: str | PathLike[str]) -> None:
        """Write it to a netCDF file that `load` and xarray both open."""
        from bayesapprox.storage.saving import save

        save(self, path)

    def report(self, path: str | PathLike[str]) -> None:
        """Write one self-contained HTML page for a colleague to read."""
        from bayesapprox.report.many import write_report

        write_report(self, path)

    def __repr__(self) -> str:
        opening = display.paragraphs([self.recommendation], indent="")
        verdicts = "\n\n".join([opening, *map(str, self.summary())])
        room = max(_SCREEN - len(verdicts.splitlines()) - _AROUND_THE_ROWS, _LEAST_ROWS)
        width = shutil.get_terminal_size((100, _SCREEN)).columns
        estimates = estimates_table(self.estimates_at(), self.level, room, _MOST_QUANTITIES, width)
        return f"{verdicts}\n\n{estimates}" if estimates else verdicts

    def _repr_html_(self) -> str:
        estimates = estimates_table(self.estimates_at(), self.level, _SCREEN, _MOST_QUANTITIES)
        return display.for_a_notebook(self.recommendation, filter(None, [*self.summary(), estimates]))


def _some(labels: Iterable[Any]) -> str:
    return first_few(map(shown, labels), _MOST_UNANSWERED)


def _counts(table: "pd.DataFrame") -> "pd.DataFrame":
    flags = table[["beta", "method"]].assign(**{verdict: table.verdict == verdict for verdict in VERDICTS})
    return (
        flags.groupby(["beta", "method"], sort=False)
        .sum()
        .reset_index()
        .sort_values("beta", kind="stable", ignore_index=True)
    )


def best_shortcuts(table: "pd.DataFrame") -> dict[float, str]:
    """At each β, the method that was ok most often. Of several, the cheapest; or if none ever was, the least wrong."""
    measured = table[table.error.notna() & (table.verdict != "unjudged")]
    methods = measured.assign(ok=measured.verdict == "ok").groupby(["beta", "method"], sort=False)
    scores = methods.agg({"ok": "sum", "evaluations": "median", "error": "median"}).reset_index()
    scores["tie_break"] = scores.evaluations.where(scores.ok > 0, scores.error)
    best = scores.sort_values(["ok", "tie_break"], ascending=[False, True]).drop_duplicates("beta")
    return dict(zip(best.beta.tolist(), best.method.tolist(), strict=True))


def off_interval(off: int, unsure: int, judged: int, total: int) -> tuple[float, float]:
    """An exact 95% interval for the share that is off, from a sample of `judged` drawn without replacement.

    It holds each count among the `total` under which the sample is not in either 2.5% tail of the hypergeometric
    distribution. The low end takes every "unsure" for ok, and the high end takes it for off.
    """
    if judged == total:
        return off / total, (off + unsure) / total
    from scipy.stats import hypergeom

    counts = range(total + 1)
    low = bisect.bisect(counts, _TAIL, key=lambda count: hypergeom.sf(off - 1, total, count, judged))
    high = bisect.bisect(counts, -_TAIL, key=lambda count: -hypergeom.cdf(off + unsure, total, count, judged)) - 1
    return low / total, high / total
