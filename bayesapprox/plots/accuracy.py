"""Each method's error: against β, against its cost, and input by input."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bayesapprox.comparison.display import at_temperature, reference_cost
from bayesapprox.comparison.result import Comparison
from bayesapprox.comparison.rounds import Cell, Round
from bayesapprox.numerics.arrays import Array, one_of
from bayesapprox.plots.canvas import GREY, PALE, Panel, absent, beta_axis, literal, logarithmic
from bayesapprox.plots.inputs import Units, checked_units, chosen_input, varying, with_data
from bayesapprox.plots.styles import style

_MOST_WEIGHTS = 20


def error_vs_beta(result: Comparison, *, tempering: str | None = None, ax: Axes | Figure | None = None) -> Figure:
    """Each method's error across β, with bars of two standard errors, the tolerance and the reference's uncertainty.

    A hollow marker is a verdict of "unsure". `tempering` picks one convention of a sweep that has several.
    """
    rounds = _rounds(result, tempering)
    panel = Panel(ax)
    floor = _floor(result)
    betas = np.array([done.beta for done in rounds])
    methods = _by_method(rounds)
    # Methods often agree exactly, so each stands a little to one side.
    step = 0.06 * max(np.log(betas[-1] / betas[0]), 1) / max(len(methods), 6)
    for k, (method, cells) in enumerate(methods.items()):
        _draw_errors(panel, method, betas * np.exp(step * (k - (len(methods) - 1) / 2)), cells, floor)
    beta_axis(panel.ax, betas)
    noise = [2 * _reference_noise(done) for done in rounds]
    _error_axis(panel, result, max(noise))
    if max(noise) > floor:
        low, high = panel.ax.get_xlim()
        panel.entries["reference's uncertainty"] = panel.ax.fill_between(
            [low, *betas, high], floor / 2, np.maximum([noise[0], *noise, noise[-1]], floor / 2), color=PALE, lw=0
        )
    elif any(done.reference for done in rounds):
        panel.entries |= absent("reference's uncertainty", "too small to show")
    _explain_hollow(panel, rounds)
    x_label = f'β ("{rounds[0].tempering}" tempering)'
    return panel.finish(f"Error across β\n{_judged(result, rounds)}", x_label, result.measure.description)


def error_vs_cost(
    result: Comparison, *, cost: str = "evaluations", tempering: str | None = None, ax: Axes | Figure | None = None
) -> Figure:
    """Each method's error against its `cost`: "evaluations" of the density, or "seconds".

    Large markers are at the β nearest the posterior's own, and small ones at the others. The dashed line is the
    reference's cost at that β: a method to its right saves nothing.
    """
    least = {"evaluations": 1, "seconds": 1e-5}[one_of(cost, ("evaluations", "seconds"), "cost")]
    rounds = _rounds(result, tempering)
    lead = result.round(None, tempering)
    panel = Panel(ax)
    sizes = [9 if done is lead else 4 for done in rounds]
    for method, cells in _by_method(rounds).items():
        costs = np.maximum([getattr(cell, cost) for cell in cells], least)
        if np.isnan(costs).all():  # a fit made elsewhere
            panel.entries |= absent(method, "cost unknown")
        else:
            _draw_errors(panel, method, costs, cells, _floor(result), sizes)
    panel.ax.set_xscale("log")
    costs = np.array([getattr(cell, cost) for done in rounds for cell in done.cells if cell.measured])
    if (of_reference := reference_cost(lead, cost)) > 0:
        panel.entries["the reference's cost"] = panel.ax.axvline(of_reference, color=GREY, linestyle="--", lw=1.2)
        costs = np.append(costs, of_reference)
    spent = np.maximum(costs[~np.isnan(costs)], least).tolist() or [least]
    panel.ax.set_xlim(min(spent) / 2, max(spent) * 2)
    logarithmic(panel.ax.xaxis)
    _error_axis(panel, result)
    if len(rounds) > 1:
        panel.entries["small: at the other β"] = Line2D([], [], color=GREY, marker="o", markersize=4, linestyle="")
    _explain_hollow(panel, rounds)
    x_label = "evaluations of the density" if cost == "evaluations" else "seconds"
    title = f"Error against cost{at_temperature(result, lead)}\n{_judged(result, rounds)}"
    return panel.finish(title, x_label, result.measure.description)


def where(
    result: Comparison,
    beta: float | None = None,
    *,
    along: str | int | None = None,
    x_units: Units = (0, 1),
    x_label: str | None = None,
    tempering: str | None = None,
    ax: Axes | Figure | None = None,
) -> Figure:
    """Each method's error at each input that was judged, against the column `along` of X (a name or an index).

    `along`, `x_units` and `x_label` are as in `predictive`. Under a metric of weights or quantities it shows the error
    in each of those instead, for the twenty worst.
    """
    done = result.round(beta, tempering)
    centre, scale = checked_units(x_units, "x_units")
    errors = {cell.method: cell.measured.each for cell in done.cells if cell.measured}
    place = result.measure.place
    column = chosen_input(result, along) if place == "input" else None
    panel = Panel(ax)
    look = dict[str, Any](linestyle="")
    if column is None:
        names = ["every input"] if place == "input" else result.places
        # Inputs that never vary all have the same error, so the first stands for them.
        worst = np.max([np.zeros(len(names)), *(each[: len(names)] for each in errors.values())], axis=0)
        shown = np.sort(np.argsort(-worst)[:_MOST_WEIGHTS])
        x = np.arange(len(shown))
        dodge = 0.5 / max(len(errors), 5)
        panel.ax.set_xticks(x, [literal(names[j], 20) for j in shown], rotation=90 * (len(shown) > 4))
        panel.ax.set_xlim(-0.5, len(shown) - 0.5)
        label = (
            f"the {len(shown)} worst of {len(names):,} {'weights' if place == 'weight' else 'quantities'}"
            if len(shown) < len(names)
            else ""
        )
    else:
        posterior, judged = with_data(result)
        shown = np.argsort(judged[:, column])
        dodge = 0
        x = centre + scale * judged[shown, column]
        label = posterior.model.inputs.names[column]
        if len(x) > 8:
            is_curve = varying(result) == [column] and len(np.unique(x)) > 2
            look = {"markevery": 0.1} if is_curve else look | {"markersize": 3.5, "alpha": 0.7}
        seen = centre + scale * np.unique(posterior.X[:, column])
        if len(np.union1d(seen, x)) == 2:
            panel.ax.set_xticks(np.union1d(seen, x).round(9) + 0.0)
        seen = seen[:: 1 + len(seen) // 500]
        (panel.entries["training inputs"],) = panel.ax.plot(
            seen, np.zeros(len(seen)), linestyle="", marker=2, color=GREY, transform=panel.ax.get_xaxis_transform()
        )
    for k, cell in enumerate(done.cells):
        if cell.measured:
            each = np.maximum(cell.measured.each[shown], _floor(result))
            aside = dodge * (k - (len(done.cells) - 1) / 2)
            (panel.entries[cell.method],) = panel.ax.plot(x + aside, each, **style(cell.method) | look, mfc="none")
        else:
            panel.entries |= absent(cell.method, _why([cell]))
    _error_axis(panel, result)
    title = f"Where each method errs{at_temperature(result, done)}\n{_judged(result, [done])}"
    return panel.finish(
        title,
        label if x_label is None else x_label,
        f"{result.measure.description}, for each {result.measure.place} alone",
    )


def _rounds(result: Comparison, tempering: str | None) -> list[Round]:
    convention = result.round(None, tempering).tempering
    return [done for done in result.rounds if done.tempering == convention]


def _by_method(rounds: list[Round]) -> dict[str, tuple[Cell, ...]]:
    return {cells[0].method: cells for cells in zip(*(done.cells for done in rounds), strict=True)}


def _floor(result: Comparison) -> float:
    """Errors below this power of ten, exact zeros among them, are drawn at it."""
    return 10.0 ** np.floor(np.log10(result.tolerance) - 3)


def _reference_noise(done: Round) -> float:
    """The part of a typical standard error that a perfect reference would remove."""
    measured = [cell.measured for cell in done.cells if cell.measured and cell.measured.se < np.inf]
    return float(np.median([np.sqrt(max(m.se**2 - m.floor**2, 0)) for m in measured] or [0]))


def _judged(result: Comparison, rounds: list[Round]) -> str:
    kinds = dict.fromkeys(done.reference_kind for done in rounds)
    return f"Judged on {result.judged}; reference: {', '.join(kinds)}"


def _why(cells: Any) -> str:
    return " or ".join(dict.fromkeys("no reference" if cell.verdict == "unsure" else cell.verdict for cell in cells))


def _draw_errors(
    panel: Panel, method: str, x: Array, cells: tuple[Cell, ...], floor: float, sizes: list[int] | None = None
) -> None:
    """One method's errors with their bars: joined by a line, or else as markers of these sizes."""
    if not any(cell.measured for cell in cells):
        panel.entries |= absent(method, _why(cells))
        return
    error, se = np.array([(c.measured.error, c.measured.se) if c.measured else (np.nan, np.nan) for c in cells]).T
    se = np.nan_to_num(se, posinf=1)  # an unresolved event has no upper limit
    low, middle, high = np.maximum(error + np.outer([-2, 0, 2], se), floor)
    look = style(method)
    panel.ax.vlines(x, low, high, color=look["color"], linewidth=1)
    if sizes is None:
        panel.ax.plot(x, middle, color=look["color"], linestyle=look["linestyle"])
    for at, height, cell, size in zip(x, middle, cells, sizes or [6] * len(x), strict=True):
        face = "white" if cell.verdict == "unsure" else look["color"]
        panel.ax.plot(at, height, **look, markersize=size, markerfacecolor=face)
    panel.entries[method] = Line2D([], [], **(look | {"linestyle": ""} if sizes else look))


def _error_axis(panel: Panel, result: Comparison, noise: float = 0.0) -> None:
    """A logarithmic y axis that holds what was drawn, the tolerance, and the reference's `noise`."""
    ax = panel.ax
    floor = _floor(result)
    low, high = np.nan_to_num(ax.dataLim.intervaly, posinf=result.tolerance, neginf=result.tolerance)
    low = min(low, noise) if noise > floor else low
    ax.set_ylim(max(min(low, result.tolerance), floor) / 2, max(high, result.tolerance) * 2)
    ax.set_yscale("log")
    logarithmic(ax.yaxis, floor)
    panel.entries[f"tolerance, {result.tolerance:g}"] = ax.axhline(result.tolerance, color="black", lw=0.9, zorder=1.5)


def _explain_hollow(panel: Panel, rounds: list[Round]) -> None:
    if any(cell.measured and cell.verdict == "unsure" for done in rounds for cell in done.cells):
        panel.entries["hollow: unsure"] = Line2D([], [], color=GREY, marker="o", mfc="white", linestyle="")
