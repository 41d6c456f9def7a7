"""Small tables of text, built once for the terminal, the notebook and the report."""

import html
import shutil
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesapprox.comparison.rounds import Cell, Round, Rounds
from bayesapprox.core import policy
from bayesapprox.core.doubts import Cause
from bayesapprox.fits.draws import Point
from bayesapprox.fits.gaussian import Transformed

_DIAGNOSTICS = {
    "ess": "effective sample size {:,.0f}",
    "r_hat": "R-hat {:.3f}",
    "pareto_k": "Pareto k {:.2f}",
    "interval_error": "interval error {:.2f}",
    "mass_elsewhere": "mass at other modes {:.2f}",
}
_ROUNDING = 1e-12
#: Probabilities are printed to this precision.
_LAST_DECIMAL = 1e-4
#: The elements of a long vector that are shown after the short variables.
_MOST_ELEMENTS = 3


class TextTable(NamedTuple):
    """A titled table. The first row is the header, and the first `words` columns hold no numbers."""

    title: str
    rows: list[list[str]]
    words: int = 1
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "\n".join(
            filter(None, [paragraphs([self.title]), columns(self.rows, self.words), paragraphs(self.notes)])
        )

    def html(self) -> str:
        def cell(text: str, column: int, header: bool) -> str:
            kind = "number" if column >= self.words else f"word verdict {text}" if column else "word"
            tag, scope = ("th", ' scope="col"') if header else ("td", "") if column else ("th", ' scope="row"')
            return f'<{tag}{scope} class="{html.escape(kind)}">{html.escape(text)}</{tag}>'

        lines = [
            f"<tr>{''.join(cell(text, j, i == 0) for j, text in enumerate(row))}</tr>"
            for i, row in enumerate(self.rows)
        ]
        table = ""
        if lines:
            parts = f"<thead>{lines[0]}</thead><tbody>{''.join(lines[1:])}</tbody>"
            table = f'<div class="scroll" tabindex="0"><table>{parts}</table></div>'
        notes = "".join(f'<p class="note">{html.escape(note)}</p>' for note in self.notes)
        return f'<div class="panel"><h3>{html.escape(self.title)}</h3>{table}{notes}</div>'


def for_a_notebook(opening: str, tables: Iterable[TextTable]) -> str:
    """HTML in which a label's dollar signs are not taken for mathematics."""
    body = "".join(table.html() for table in tables)
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{html.escape(opening)}</p>{body}</div>'


def paragraphs(sentences: Iterable[str], indent: str = "  ") -> str:
    """Each on its own lines, wrapped to the terminal."""
    width = max(40, min(100, shutil.get_terminal_size((100, 24)).columns))
    options: dict[str, Any] = {"subsequent_indent": indent, "break_on_hyphens": False, "break_long_words": False}
    return "\n".join(textwrap.fill(sentence, width, **options) for sentence in sentences)


def columns(rows: list[list[str]], left: int = 1) -> str:
    """Rows of cells as an indented table. The first `left` columns are aligned left, and the others right."""
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def pad(position: int, cell: str) -> str:
        space = " " * (widths[position] - _width(cell))
        return cell + space if position < left else space + cell

    return "\n".join("  ".join(["", *(pad(*each) for each in enumerate(row))]).rstrip() for row in rows)


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def error(value: float, digits: int = 2) -> str:
    """A distance, to a few digits and at most five decimals."""
    if value < 5e-6:
        return "<1e-5"
    return f"{value:.{int(np.clip(digits - 1 - np.floor(np.log10(np.fmin(value, 1e9))), 0, 5))}f}"


def fraction(beta: float) -> str:
    """Such as 1/16 or 0.3."""
    power = np.log2(beta)
    return f"1/{1 / beta:g}" if power < 0 and power == round(power) else f"{beta:.4g}"


def alike(values: np.ndarray, spread: float) -> list[str]:
    """Numbers with the decimals that tell them apart on the scale of `spread`."""
    if not 1e-6 < spread < 1e12:
        return [f"{value:.5g}" for value in values]
    return [f"{value:,.{max(0, 2 - int(np.floor(np.log10(spread))))}f}" for value in values]


def percent(level: float) -> str:
    return f"{100 * level:g}%"


def probability(p: float, draws: float = np.inf) -> str:
    """Never rounded to a certainty. Near 0 or 1 it is a bound, and no tighter than so many effective `draws` allow."""
    if not min(p, 1 - p) < _LAST_DECIMAL / 2:
        return f"{p:.4f}"
    bound = _LAST_DECIMAL * max(np.ceil(policy.UNSEEN_EVENTS / draws / _LAST_DECIMAL), 1)
    return f"<{min(bound, 1):.4f}" if p < 0.5 else f">{max(1 - bound, 0):.4f}"


def _reference_draws(done: Round) -> float:
    """Its effective sample size. A closed form and a lattice have none, and miss no event for want of draws."""
    found = done.reference.diagnostics if done.reference else {}
    return found.get("judged_ess") or found.get("ess") or np.inf


def is_tempered(result: Rounds) -> bool:
    """Whether there is anything to say of β. A run of ordinary Bayes alone does not mention it."""
    return len(result.rounds) > 1 or result.rounds[0].beta != 1


def temperature(done: Round) -> str:
    return f'β = {done.beta:g}, "{done.tempering}" tempering'


def at_temperature(result: Rounds, done: Round) -> str:
    """The words to put after a title, if any are needed."""
    return f" at {temperature(done)}" if is_tempered(result) else ""


def reference_cost(done: Round, unit: str) -> float:
    """In "evaluations" or "seconds". NaN if there is no reference, or if it was made elsewhere."""
    if done.reference is None or done.reference_kind == "given":
        return np.nan
    return done.reference.diagnostics.get(unit, np.nan)


def grids(result: Rounds) -> list[TextTable]:
    """For each convention, the verdict on each method at each β; and at the leading β, its error and its cost.

    A method that does not apply at the leading β, and was fitted at no other, has no row.
    """
    tables = []
    lead = result.round()
    for tempering in dict.fromkeys(done.tempering for done in result.rounds):
        rounds = [done for done in result.rounds if done.tempering == tempering]
        rows = [["method", *(f"β = {fraction(done.beta)}" if is_tempered(result) else "verdict" for done in rounds)]]
        words = len(rows[0])
        leads = tempering == lead.tempering
        rows[0] += [f"error{f' at {fraction(lead.beta)}' * (len(rounds) > 1)}", "evaluations"] * leads
        for leading, *row in zip(lead.cells, *(done.cells for done in rounds), strict=True):
            if leading.verdict != "inapplicable" or any(cell.fit or cell.verdict == "failed" for cell in row):
                said = [cell.verdict.replace("inapplicable", "n/a") for cell in row]
                rows.append([leading.method, *said, *[_error(leading), _cost(leading)[0]] * leads])
        if leads and any(cost := _reference_cost(lead)):
            rows.append(["reference", *[""] * (len(rounds) + 1), cost[0]])
        title = f"Is each method within {result.tolerance:g} of the reference?"
        title += f' β ≠ 1 is by "{tempering}" tempering.' * any(done.beta != 1 for done in rounds)
        unfitted: dict[str, list[str]] = {}  # the β that were stopped or have no fit, by the first open row's reason
        for done in rounds:
            cells = [
                cell for cell in done.cells if cell.notes and (cell.verdict in ("unsure", "failed") or not done.stopped)
            ]
            if cells and done is not lead and (done.stopped or not any(cell.fit for cell in done.cells)):
                unfitted.setdefault(cells[0].notes[0], []).append(fraction(done.beta))
        notes = tuple(f"At β = {', '.join(betas)}: {reason}" for reason, betas in unfitted.items())
        tables.append(TextTable(title, rows, words, notes))
    return tables


def reasons(done: Round) -> list[str]:
    """The notes that a verdict has not settled, each once after its methods' names. Open verdicts come first."""
    found: dict[str, list[str]] = {}
    for cell in sorted(done.cells, key=lambda cell: (cell.verdict not in ("failed", "unsure"), not cell.fit)):
        for note in _unsettled(cell):
            found.setdefault(note, []).append(cell.method)
    for cell in filter(_how_made, done.cells):
        found.setdefault(_how_made(cell), []).append(cell.method)
    return [f"{', '.join(methods)}: {note}" for note, methods in found.items()]


def _how_made(cell: Cell) -> str:
    return (cell.fit.note or "") if cell.fit else ""


def _error(cell: Cell) -> str:
    return error(cell.measured.error) if cell.measured else ""


def _cost(cell: Cell) -> list[str]:
    return [f"{cell.evaluations:,}", f"{cell.seconds:.3f}"] if cell.fit and cell.evaluations >= 0 else ["", ""]


def _reference_cost(done: Round) -> list[str]:
    evaluations = reference_cost(done, "evaluations")
    seconds = reference_cost(done, "seconds")
    return [f"{evaluations:,.0f}" if evaluations >= 0 else "", f"{seconds:.3f}" if seconds >= 0 else ""]


def quantity_verdicts(result: Rounds, places: Sequence[str], level: float, most: int | None) -> TextTable | None:
    """For each of the `places` that were judged: the reference's interval, and each method's verdict on it.

    Constants are left out. Of more than `most`, single numbers come before the elements of long vectors, and the
    worst before the others.
    """
    done = result.round()
    if done.events is None:
        return None
    low, median, high = done.intervals["reference"]
    cells = [cell for cell in done.cells if cell.measured and cell.verdicts]
    errors = np.max([np.zeros(len(places)), *(cell.measured.each for cell in cells if cell.measured)], axis=0)
    count = varies(done).sum()
    shown = leading(places, errors, varies(done), most)
    rows = [["quantity", *(cell.method for cell in cells), "median", f"{percent(level)} interval"]]
    for j in shown:
        middle, start, end = alike(np.array([median[j], low[j], high[j]]), (high[j] - low[j]) / 3)
        estimate = [middle, f"{start} to {end}"]
        if done.events[j]:
            estimate = [f"probability {probability(median[j], _reference_draws(done))}", ""]
        rows.append([places[j], *(cell.verdicts[j] for cell in cells), *estimate])
    title = f"Quantities{at_temperature(result, done)}: each method's verdict, and the reference's interval"
    notes = [f"The reference is in doubt, and so are these. {done.reference_note}"] * done.reference_in_doubt
    if len(shown) < count:
        notes.append(f"{len(shown)} are shown, of {count:,}: the shortest variables first, and then the worst.")
    return TextTable(title, rows, 1 + len(cells), tuple(notes)) if shown else None


def varies(done: Round) -> np.ndarray:
    """Whether each of the quantities that were judged is more than a constant."""
    low, _, high = done.intervals["reference"]
    return done.events | has_width(low, high)


def has_width(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Whether each interval is wider than rounding would make it, as that of a correlation matrix's 1 is not."""
    return high - low > _ROUNDING * np.maximum(np.abs(low), np.abs(high))


def leading(names: Sequence[str], errors: np.ndarray, among: np.ndarray, most: int | None) -> list[int]:
    """The positions of at most `most` of the names to show, `among` those that are flagged.

    The shortest variables are shown whole, in their own order. A few of the worst elements of the next follow.
    """
    variables = {j: names[j].partition("[")[0] for j in np.flatnonzero(among).tolist()}
    lengths = Counter(variables.values())
    chosen = sorted(variables, key=lambda j: (lengths[variables[j]], -errors[j]))[:most]
    shown = Counter(variables[j] for j in chosen)
    whole = sorted(j for j in chosen if shown[variables[j]] == lengths[variables[j]])
    others = [j for j in chosen if shown[variables[j]] < lengths[variables[j]]]
    return whole + others[:_MOST_ELEMENTS] if whole else others


def verdicts(result: Rounds, *, diagnostics: bool = False) -> list[TextTable]:
    """A table for each temperature, the leading one first. A note is numbered, and written where it first applies.

    `diagnostics` adds the figures of each method's own checks.
    """
    lead = result.round()
    numbers = dict[str, int]()
    tables = []
    scored = any(np.isfinite(cell.log_loss) for done in result.rounds for cell in done.cells)

    def marks(notes: Iterable[str]) -> str:
        return ", ".join(str(numbers.setdefault(note, len(numbers) + 1)) for note in notes if note)

    for done in sorted(result.rounds, key=lambda done: done is not lead):
        said = len(numbers)
        rows = [["method", "verdict", "error", "±", "worst", *["log loss"] * scored, "evaluations", "seconds", "notes"]]
        for cell in done.cells:
            errors = [error(m.error), error(m.se, 1), error(m.each.max())] if (m := cell.measured) else ["", "", ""]
            loss = [f"{cell.log_loss:.4f}" if cell.fit else ""] * scored
            notes = marks([*notes_on(cell), _how_made(cell), _checks(cell) * diagnostics])
            rows.append([cell.method, cell.verdict, *errors, *loss, *_cost(cell), notes])
        if any(cost := _reference_cost(done)):
            rows.append(["reference", *[""] * (4 + scored), *cost, ""])
        opening = f"{temperature(done)}; reference" if is_tempered(result) else "Reference"
        title = f"{opening}: {done.reference_kind}"
        plain = done.reference_kind in ("closed-form", "none") or result.posterior.concave
        if done.reference_note and (diagnostics or not plain):
            title += f" [{marks([done.reference_note])}]"
        tables.append(TextTable(title, rows, 2, tuple(f"[{k}] {note}" for note, k in numbers.items())[said:]))
    return tables


def notes_on(cell: Cell) -> list[str]:
    """Its notes, less a shortcut's doubts of itself once it is found ok."""
    fit = cell.fit
    idle = set[str]()
    checks_itself = isinstance(fit, Transformed) or (fit and "interval_error" in fit.diagnostics)
    if fit and checks_itself and cell.verdict == "ok" and np.isfinite(cell.evaluations):
        idle = {doubt.message for doubt in fit.doubts if doubt.cause is not Cause.MODEL}
    return [note for note in cell.notes if note not in idle]


def _unsettled(cell: Cell) -> list[str]:
    """A point's warnings stay, since they are about the optimum itself."""
    settled = cell.verdict in ("ok", "off") and not isinstance(cell.fit, Point)
    idle = cell.fit.warnings if cell.fit and settled else ()
    return [note for note in notes_on(cell) if note not in idle]


def _checks(cell: Cell) -> str:
    found = cell.fit.diagnostics if cell.fit else {}
    checks = [form.format(found[key]) for key, form in _DIAGNOSTICS.items() if key in found]
    return f"Its checks give {', '.join(checks)}." if checks else ""
