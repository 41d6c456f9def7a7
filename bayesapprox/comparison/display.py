"""Small tables of text, built once for the terminal, the notebook and the report."""

import html
import shutil
import textwrap
import unicodedata
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from bayesapprox.comparison.rounds import Cell, Round, Rounds
from bayesapprox.fits.approximation import Point, Transformed
from bayesapprox.posteriors.predicts import Predicts

_DIAGNOSTICS = {
    "ess": "effective sample size {:,.0f}",
    "r_hat": "R-hat {:.3f}",
    "pareto_k": "Pareto k {:.2f}",
    "third_order": "third-order term {:.2f}",
    "mass_elsewhere": "mass at other modes {:.2f}",
}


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

        head, *body = (
            f"<tr>{''.join(cell(text, j, i == 0) for j, text in enumerate(row))}</tr>"
            for i, row in enumerate(self.rows)
        )
        notes = "".join(f'<p class="note">{html.escape(note)}</p>' for note in self.notes)
        return (
            f'<div class="panel"><h3>{html.escape(self.title)}</h3><div class="scroll" tabindex="0"><table>'
            f"<thead>{head}</thead><tbody>{''.join(body)}</tbody></table></div>{notes}</div>"
        )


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


def temperature(done: Round) -> str:
    return f'β = {done.beta:g}, "{done.tempering}" tempering'


def grids(result: Rounds) -> list[TextTable]:
    """For each convention, the verdict on each method at each β; and at the leading β, its error and its cost.

    A method that does not apply at the leading β, and was fitted at no other, has no row.
    """
    tables, lead = [], result.round()
    for tempering in dict.fromkeys(done.tempering for done in result.rounds):
        rounds = [done for done in result.rounds if done.tempering == tempering]
        rows = [["method", *(f"β = {fraction(done.beta)}" for done in rounds)]]
        words, leads = len(rows[0]), tempering == lead.tempering
        rows[0] += [f"error{f' at {fraction(lead.beta)}' * (len(rounds) > 1)}", "evaluations"] * leads
        for leading, *row in zip(lead.cells, *(done.cells for done in rounds), strict=True):
            if leading.verdict != "inapplicable" or any(cell.fit or cell.verdict == "failed" for cell in row):
                said = [cell.verdict.replace("inapplicable", "n/a") for cell in row]
                rows.append([leading.method, *said, *[_error(leading), _cost(leading)[0]] * leads])
        title = f"Is each method within {result.tolerance:g} of the reference?"
        title += f' β ≠ 1 is by "{tempering}" tempering.' * any(done.beta != 1 for done in rounds)
        unfitted: dict[str, list[str]] = {}  # the β that were stopped or have no fit, by the first open row's reason
        for done in rounds:
            cells = [cell for cell in done.cells if cell.notes and (cell.verdict == "unsure" or not done.stopped)]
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
    return [f"{', '.join(methods)}: {note}" for note, methods in found.items()]


def _error(cell: Cell) -> str:
    return error(cell.measured.error) if cell.measured else ""


def _cost(cell: Cell) -> list[str]:
    return [f"{cell.evaluations:,}", f"{cell.seconds:.3f}"] if cell.fit and cell.evaluations >= 0 else ["", ""]


def verdicts(result: Rounds, *, diagnostics: bool = False) -> list[TextTable]:
    """A table for each temperature, the leading one first. A note is numbered, and written where it first applies.

    `diagnostics` adds the figures of each method's own checks.
    """
    lead, numbers, tables = result.round(), dict[str, int](), []
    scored = any(np.isfinite(cell.log_loss) for done in result.rounds for cell in done.cells)

    def marks(notes: Iterable[str]) -> str:
        return ", ".join(str(numbers.setdefault(note, len(numbers) + 1)) for note in notes if note)

    for done in sorted(result.rounds, key=lambda done: done is not lead):
        said = len(numbers)
        rows = [["method", "verdict", "error", "±", "worst", *["log loss"] * scored, "evaluations", "seconds", "notes"]]
        for cell in done.cells:
            errors = [error(m.error), error(m.se, 1), error(m.each.max())] if (m := cell.measured) else ["", "", ""]
            loss = [f"{cell.log_loss:.4f}" if cell.fit else ""] * scored
            notes = marks([*notes_on(cell), _checks(cell) * diagnostics])
            rows.append([cell.method, cell.verdict, *errors, *loss, *_cost(cell), notes])
        title = f"{temperature(done)}; reference: {done.reference_kind}"
        plain = done.reference_kind in ("closed-form", "none") or result.posterior.concave
        if done.reference_note and (diagnostics or not plain):
            title += f" [{marks([done.reference_note])}]"
        tables.append(TextTable(title, rows, 2, tuple(f"[{k}] {note}" for note, k in numbers.items())[said:]))
    return tables


def notes_on(cell: Cell) -> list[str]:
    """Its notes, less a Gaussian's doubts of itself once it is found ok."""
    fit, idle = cell.fit, set[str]()
    is_gaussian = isinstance(fit, Transformed) or (fit and "third_order" in fit.diagnostics)
    if fit and is_gaussian and cell.verdict == "ok" and np.isfinite(cell.evaluations):
        idle = set(fit.warnings) - set(fit.model.caveats if isinstance(fit.posterior, Predicts) else ())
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
