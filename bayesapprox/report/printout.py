"""A comparison as the terminal shows it: what to use, then the effects, then the verdicts."""

from collections.abc import Iterable, Sequence

from bayesapprox.comparison.display import grids, paragraphs, reasons, verdicts
from bayesapprox.comparison.recommendation import at_leading_beta, headline
from bayesapprox.report import display
from bayesapprox.report.contents import Contents

_LINES, _FEWEST_ROWS, _MOST_EFFECTS = 30, 5, 2


def printout(contents: Contents, verbose: bool) -> str:
    """It fits one screen unless `verbose`, or its warnings do not. Any scores and predictions follow that screen."""
    result = contents.result
    first = _screen(contents, None, _MOST_EFFECTS, verdicts(result)) if verbose else _fitted(contents)
    scores = contents.scores and display.scores(contents.scores)
    return _joined([first, scores, *display.predictions(result, contents.test_rows)])


def _fitted(contents: Contents) -> str:
    """Coefficients get the room first, then a second effect in words, then notes on the table and on the methods."""
    notes = [*(contents.table.notices if contents.table else ()), *reasons(contents.result.round())]

    def screen(rows: int, effects: int, said: int) -> str:
        first, *others = grids(contents.result)
        rest = ["--verbose adds more notes."] * (said < len(notes))
        return _screen(contents, rows, effects, [first._replace(notes=(*notes[:said], *first.notes, *rest)), *others])

    # With nothing fitted, the notes are all that there is to say.
    least = 0 if contents.estimates or contents.result.round().stopped else len(notes)
    choices = [(_LINES, _MOST_EFFECTS, said) for said in range(len(notes), least - 1, -1)]
    choices += [(rows, 1, least) for rows in range(_LINES, _FEWEST_ROWS - 1, -1)]
    for choice in choices:
        if (text := screen(*choice)).count("\n") < _LINES:
            break
    return text


def _screen(contents: Contents, rows: int | None, effects: int, tables: Sequence[object]) -> str:
    result = contents.result
    answer = paragraphs([f"{headline(result)} {at_leading_beta(result)}"], indent="")
    warnings = paragraphs(f"Warning: {doubt}" for doubt in contents.doubts)
    # A table's quantities are its coefficients, and the notes on the methods say for which of those each is ok.
    quantities = contents.quantity_table(rows) if rows is None or not contents.table else None
    coefficients = None
    if contents.table or not quantities:
        coefficients = contents.coefficient_table(rows, "--verbose prints them all.")
    return _joined(
        [
            _joined([answer, warnings], "\n"),
            quantities,
            _joined([paragraphs(contents.clearest(effects)), coefficients], "\n"),
            *tables,
        ]
    )


def _joined(blocks: Iterable[object], between: str = "\n\n") -> str:
    return between.join(map(str, filter(None, blocks)))
