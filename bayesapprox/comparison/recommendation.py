"""What a comparison recommends, in a few plain sentences."""

import numpy as np

from bayesapprox.comparison.display import fraction, is_tempered, reference_cost
from bayesapprox.comparison.rounds import Cell, Round, Rounds
from bayesapprox.core.doubts import Cause, because
from bayesapprox.core.wording import either
from bayesapprox.fits.approximation import Approximation

#: A method that costs more than this share of the reference saves nothing worth its error.
_MOST_COST = 0.8


def headline(result: Rounds) -> str:
    """What to do, in a few words."""
    lead = result.round()
    if lead.recommended and _saves_nothing(lead, lead.recommended):
        return f"Just sample, with {lead.recommended.method}." if _samples(lead.recommended) else "Just sample."
    if lead.recommended:
        predicts_only = result.measure.place == "input" and lead.for_intervals != lead.recommended.method
        return f"Use {lead.recommended.method}{' for predictions' * predicts_only}."
    if lead.reference and not lead.reference_in_doubt:
        return "Use the reference."
    return "No answer can be trusted yet."


def recommend(result: Rounds, *, in_python: bool = True) -> str:
    """Without `in_python`, it is for a reader who does not hold the result."""
    return " ".join([at_leading_beta(result, in_python=in_python), *_elsewhere(result, result.round())])


def at_leading_beta(result: Rounds, *, in_python: bool = True) -> str:
    lead = result.round()
    cheapest = lead.cheapest
    if all(cell.verdict == "inapplicable" for cell in lead.cells):
        return _opened(result, "no method applies.")
    standard = _standard(result)
    if cheapest is None:
        sentences = [_opened(result, f"no method is surely {standard}."), *_next_step(lead, in_python)]
    elif result.measure.place == "input":
        purpose = "predictions" if lead.for_intervals == cheapest.method else "point predictions"
        first = f"{cheapest.method} is the cheapest method that is good enough for {purpose}: it is {standard}"
        sentences = [_opened(result, f"{first}{_limits(result, lead, cheapest)}."), _for_intervals(lead, cheapest)]
    else:
        first = f"{cheapest.method} is the cheapest method that is good enough: it is {standard}."
        sentences = [_opened(result, first)]
    return " ".join([*sentences, *_saving(lead), *lead.remarks])


def with_verdict(cell: Cell, result: Rounds) -> Approximation:
    """A copy of the cell's fit that carries its verdict, and a warning unless that is "ok"."""
    assert cell.fit
    reason = cell.notes[0] if cell.notes else ""
    if cell.verdict == "ok":
        warnings = []
    elif cell.verdict == "off" and cell.measured:
        found = f"A comparison found it off, with an error of {cell.measured.error:.2g}"
        warnings = [f"{found}: it is not {_standard(result)}. {reason}".strip()]
    else:
        warnings = [f"A comparison could not show it to be {_standard(result)}. {reason}".strip()]
    fit = cell.fit.labelled(cell.method, *because(Cause.VERDICT, warnings))
    fit.verdict = cell.verdict
    return fit


def _standard(result: Rounds) -> str:
    return f"within {result.tolerance:g} ({result.measure.description}) of the reference, judged on {result.judged}"


def _opened(result: Rounds, sentence: str) -> str:
    """The sentence, after the leading β if there is any tempering."""
    if not is_tempered(result):
        return f"For this posterior, {sentence}"
    lead = result.round()
    convention = "(ordinary Bayes)" if lead.beta == 1 else f'under "{lead.tempering}" tempering'
    return f"At β = {fraction(lead.beta)} {convention}, {sentence}"


def _samples(cell: Cell) -> bool:
    return bool(cell.fit and cell.fit.sampler)


def _saves_nothing(done: Round, cell: Cell) -> bool:
    if done.reference_kind == "closed-form":
        return False
    return _samples(cell) or cell.evaluations > _MOST_COST * reference_cost(done, "evaluations")


def _saving(done: Round) -> list[str]:
    """What the recommended method saves, in evaluations, since those are the same from one run to the next."""
    cell = done.recommended
    cost = reference_cost(done, "evaluations")
    if cell is None or done.reference_kind == "closed-form":
        return []
    if _samples(cell):
        return [f"Since {cell.method} is a sampler, no shortcut saves anything here: just sample."]
    if not (cost > 0 and cell.evaluations > 0):
        return []
    costs = f"{cell.evaluations:,.0f} evaluations, against the reference's {cost:,.0f}"
    if _saves_nothing(done, cell):
        return [f"Fitting {cell.method} took {costs}, so it saves next to nothing: just sample."]
    return [f"Fitting {cell.method} took {costs}: {float(f'{cost / cell.evaluations:.2g}'):,g} times fewer."]


def _next_step(done: Round, in_python: bool) -> list[str]:
    unsure = [cell for cell in done.cells if cell.verdict == "unsure"]
    sentences = [f"Undecided: {', '.join(cell.method for cell in unsure)}. {unsure[0].notes[0]}"] if unsure else []
    if done.reference and not done.reference_in_doubt:
        where = either(": best() returns it", "") * in_python
        sentences.append(f"Use the reference itself, which is already computed{where}.")
        if not unsure and done.reference_kind not in ("closed-form", "given"):
            sentences.append("On data like these, just sample.")
        return sentences
    return sentences or [f"The reference is in doubt too. {done.reference_note}"] * done.reference_in_doubt


def _limits(result: Rounds, done: Round, cell: Cell) -> str:
    assert cell.measured
    worst = cell.measured.each.max()
    limits = []
    if not result.measure.worst and worst > result.tolerance:
        limits.append(f"{worst:.2g} at the worst input")
    if "log-ratio" in done.beyond:
        limits.append(f"a factor of up to {np.exp(min(done.beyond['log-ratio'], 700)):.3g} on rare classes")
    return f" (it is out by {', and by '.join(limits)})" if limits else ""


def _for_intervals(done: Round, cheapest: Cell) -> str:
    if done.for_intervals == cheapest.method:
        return "Its intervals for the weights are good too."
    if done.for_intervals:
        return f"For intervals, on predictions or on the weights, use {done.for_intervals}."
    return "For intervals on the weights use the reference, since none of the ok methods was shown to match it there."


def _elsewhere(result: Rounds, lead: Round) -> list[str]:
    found: dict[str, list[str]] = {}
    for done in result.rounds:
        if done is not lead:
            where = fraction(done.beta) + f" ({done.tempering})" * (done.tempering != lead.tempering)
            found.setdefault(done.cheapest.method if done.cheapest else "none", []).append(where)
    listed = "; ".join(f"{method} at β = {', '.join(places)}" for method, places in found.items())
    return [f"Elsewhere the cheapest that is good enough is: {listed}."] if found else []
