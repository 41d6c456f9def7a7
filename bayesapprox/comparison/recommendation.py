"""What a comparison recommends, in a few plain sentences."""

import numpy as np

from bayesapprox.comparison.display import fraction
from bayesapprox.comparison.rounds import Cell, Round, Rounds
from bayesapprox.core.wording import either


def headline(result: Rounds) -> str:
    """What `best` gives, in a few words."""
    lead = result.round()
    if lead.recommended:
        predicts_only = result.measure.place == "input" and lead.for_intervals != lead.recommended.method
        return f"Use {lead.recommended.method}{' for predictions' * predicts_only}."
    if lead.reference and not lead.reference_in_doubt:
        return "Use the reference."
    return "No answer can be trusted yet."


def recommend(result: Rounds) -> str:
    return " ".join([at_leading_beta(result), *_elsewhere(result, result.round())])


def at_leading_beta(result: Rounds) -> str:
    lead, metric = result.round(), result.measure
    standard = f"within {result.tolerance:g} ({metric.description}) of the reference, judged on {result.judged}"
    convention = "(ordinary Bayes)" if lead.beta == 1 else f'under "{lead.tempering}" tempering'
    opening, cheapest = f"At β = {fraction(lead.beta)} {convention}", lead.cheapest
    if all(cell.verdict == "inapplicable" for cell in lead.cells):
        return f"{opening}, no method applies."
    if cheapest is None:
        sentences = [f"{opening}, no method is surely {standard}.", *_next_step(lead)]
    elif metric.place == "input":
        purpose = "predictions" if lead.for_intervals == cheapest.method else "point predictions"
        first = (
            f"{opening}, {cheapest.method} is the cheapest method that is good enough for {purpose}: it is {standard}"
        )
        sentences = [f"{first}{_limits(result, lead, cheapest)}.", _for_intervals(lead, cheapest)]
    else:
        sentences = [f"{opening}, {cheapest.method} is the cheapest method that is good enough: it is {standard}."]
    return " ".join([*sentences, *lead.remarks])


def _next_step(done: Round) -> list[str]:
    unsure = [cell for cell in done.cells if cell.verdict == "unsure"]
    sentences = [f"Undecided: {', '.join(cell.method for cell in unsure)}. {unsure[0].notes[0]}"] if unsure else []
    if done.reference and not done.reference_in_doubt:
        return [*sentences, f"Use the reference itself, which is already computed{either(': best() returns it', '')}."]
    return sentences or [f"The reference is in doubt too. {done.reference_note}"] * done.reference_in_doubt


def _limits(result: Rounds, done: Round, cell: Cell) -> str:
    assert cell.measured
    worst, limits = cell.measured.each.max(), []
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
