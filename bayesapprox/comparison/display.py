"""Small tables of text, built once for the terminal, the notebook and the report."""

import html
import shutil
import textwrap
import unicodedata
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayesapprox.comparison.judge import Cell, Round
from bayesapprox.fits.approximation import Point

if TYPE_CHECKING:
    from bayesapprox.comparison.result import Comparison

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


def grids(result: "Comparison") -> list[TextTable]:
    """For each convention, the verdict on each method at each β."""
    tables = []
    for tempering in dict.fromkeys(done.tempering for done in result.rounds):
        rounds = [done for done in result.rounds if done.tempering == tempering]
        rows = [["method", *(f"β = {fraction(done.beta)}" for done in rounds)]]
        for cells in zip(*(done.cells for done in rounds), strict=True):
            rows.append([cells[0].method, *(cell.verdict.replace("inapplicable", "n/a") for cell in cells)])
        title = f'Is each method good enough? β = 1 is ordinary Bayes, and the others use "{tempering}" tempering.'
        unfitted: dict[str, list[str]] = {}  # the β at which no method has a fit, by the first one's reason
        for done in rounds:
            if done is not result.round() and not any(cell.fit for cell in done.cells):
                unfitted.setdefault(done.cells[0].notes[0], []).append(fraction(done.beta))
        notes = tuple(f"At β = {', '.join(betas)}: {reason}" for reason, betas in unfitted.items())
        tables.append(TextTable(title, rows, len(rows[0]), notes))
    return tables


def verdicts(result: "Comparison", *, brief: bool = False, diagnostics: bool = False) -> list[TextTable]:
    """A table for each temperature, the leading one first. A note is numbered, and written where it first applies.

    `brief` leaves out a method's own doubts where the verdict has settled them. `diagnostics` adds its figures.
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
            cost = [f"{cell.evaluations:,}", f"{cell.seconds:.3f}"] if cell.fit and cell.evaluations >= 0 else ["", ""]
            notes = marks([*(_unsettled(cell) if brief else cell.notes), _checks(cell) * diagnostics])
            rows.append([cell.method, cell.verdict, *errors, *loss, *cost, notes])
        title = f"{temperature(done)}; reference: {done.reference_kind}"
        plain = done.reference_kind in ("closed-form", "none") or result.posterior.concave
        if done.reference_note and (diagnostics or not plain):
            title += f" [{marks([done.reference_note])}]"
        tables.append(TextTable(title, rows, 2, tuple(f"[{k}] {note}" for note, k in numbers.items())[said:]))
    return tables


def _unsettled(cell: Cell) -> list[str]:
    """A point's warnings stay, since they are about the optimum itself."""
    settled = cell.verdict in ("ok", "off") and cell.fit and not isinstance(cell.fit, Point)
    return [note for note in cell.notes if not (settled and cell.fit and note in cell.fit.warnings)]


def _checks(cell: Cell) -> str:
    found = cell.fit.diagnostics if cell.fit else {}
    checks = [form.format(found[key]) for key, form in _DIAGNOSTICS.items() if key in found]
    return f"Its checks give {', '.join(checks)}." if checks else ""
