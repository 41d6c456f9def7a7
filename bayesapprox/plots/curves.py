"""Each method's predictive over the data, beside the reference's."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesapprox.comparison.display import at_temperature
from bayesapprox.comparison.judge import Round
from bayesapprox.comparison.result import Comparison
from bayesapprox.fits.approximation import Approximation
from bayesapprox.inference.groups import has_groups
from bayesapprox.models.supports import Classes, Counts, Real
from bayesapprox.numerics.arrays import Array, fraction
from bayesapprox.plots.canvas import GREY, PALE, Panel, absent, literal
from bayesapprox.plots.inputs import Units, checked_units, chosen_input, side_columns, varying, with_data
from bayesapprox.plots.smoothing import drawable_reference
from bayesapprox.plots.styles import style
from bayesapprox.posteriors.predicts import Predicts

_POINTS = 61
_MOST_ROWS = 1000
_DODGE = 0.15  # how far to each side of an indicator's value its points spread, as a share of the gap
_SCALING = "trials", "exposure"  # side columns to which a count is proportional
_DATA: dict[str, Any] = {"color": GREY, "marker": ".", "linestyle": "", "markersize": 5, "alpha": 0.6, "zorder": 1.6}


def predictive(
    result: Comparison,
    beta: float | None = None,
    *,
    along: str | int | None = None,
    level: float = 0.9,
    x_units: Units = (0, 1),
    y_units: Units = (0, 1),
    x_label: str | None = None,
    y_label: str | None = None,
    tempering: str | None = None,
    ax: Axes | Figure | None = None,
) -> Figure:
    """Each method's predictive as one input runs over the training and test inputs, with the others at their means.

    For numbers it draws the curve and the interval at `level` for a new y, and for classes their probabilities.
    An input with two values gets points at those. Where no input varies, it draws the distribution of y. With
    groups, or where only the training rows can be predicted, it draws some of those rows in order of their
    predictions, unless `along` is given.

    along: the column of X to vary, by name or index. The default is the one most correlated with y.
    x_units, y_units: (centre, scale), to show a standardised value v as centre + scale · v. Classes ignore `y_units`.
    x_label, y_label: the names of the input and of the target.
    """
    posterior, judged = with_data(result)
    done = result.round(beta, tempering)
    centre, scale = checked_units(x_units, "x_units")
    y_units = checked_units(y_units, "y_units")
    column = chosen_input(result, along)
    level = fraction(level, "level")
    panel = Panel(ax)
    title = f"The predictive{at_temperature(result, done)}"
    classes = isinstance(posterior.model.support, Classes)
    if along is None and not can_be_sliced(posterior):
        y_label = _row_by_row(panel, done, posterior, level, y_units, y_label)
        return panel.finish(title, "training rows, in order of their predictions", y_label or "y")
    if column is None:
        height = _distribution(panel, done, posterior, y_units)
        return panel.finish(title, y_label or "y", height)

    seen = posterior.X[:, column]
    tested = judged[:, column]
    values = np.union1d(seen, tested)
    rows = posterior.some_rows(_MOST_ROWS)
    places = centre + scale * seen[rows]
    if is_indicator := len(values) == 2:  # nothing lies between its two values
        places = places + _DODGE * scale * np.ptp(values) * np.random.default_rng(1).uniform(-1, 1, len(rows))
        panel.ax.set_xticks(centre + scale * values, [f"{round(at, 9) + 0.0:g}" for at in centre + scale * values])
    else:
        values = np.linspace(values[0], values[-1], _POINTS)
    X = _slice(posterior, column, values)
    x = centre + scale * values
    others = bool(set(varying(result)) - {column})
    if classes:
        y_label = _probabilities(panel, done, posterior, X, x, level, y_label)
        _observed_classes(panel, posterior, places, posterior.y[rows])
    else:
        _observed_numbers(panel, done, posterior, rows, places, y_units, column, others)
        _intervals(panel, done, X, x, level, y_units)
        title += f"\n{'Centres' if is_indicator else 'Curves'}, and {level:.0%} intervals for a new value"
    if len(tested) <= 5 and not np.isin(tested, seen).all():
        for value in tested:
            panel.entries["test input"] = panel.ax.axvline(centre + scale * value, color=GREY, linewidth=0.7, zorder=1)
    name = posterior.model.inputs.names[column] if x_label is None else x_label
    held = ["other inputs at their means"] * others
    held += [f"{role} = {X[0, j]:.4g}" for role, j in side_columns(posterior).items() if role in _SCALING]
    return panel.finish(title, name + f" ({', '.join(held)})" * bool(held), y_label or "y")


def can_be_sliced(posterior: Predicts) -> bool:
    """Whether there is anything to predict between the training rows. There is not between the codes of groups."""
    if has_groups(posterior):
        return False
    try:
        if posterior.X.size:
            posterior.model.inputs.parse(np.array([_typical_row(posterior), posterior.X[0] + 1e-3]), "X")
    except ValueError:
        return False
    return True


def _slice(posterior: Predicts, column: int, values: Array) -> Array:
    X = np.tile(_typical_row(posterior), (len(values), 1))
    X[:, column] = values
    return X


def _typical_row(posterior: Predicts) -> Array:
    """(p,): the means, but a value that was seen where a column must be whole, as trials and events must."""
    row = np.average(posterior.X, axis=0, weights=posterior.frequency)
    for role, j in side_columns(posterior).items():
        if role in ("trials", "event"):
            row[j] = np.quantile(posterior.X[:, j], 0.5, method="higher")
    return row


def _row_by_row(
    panel: Panel, done: Round, posterior: Predicts, level: float, units: Units, name: str | None
) -> str | None:
    """Returns the y axis's label."""
    rows = posterior.some_rows(_POINTS)
    if fit := done.reference or next((cell.fit for cell in done.cells if cell.fit), None):
        rows = rows[np.argsort(fit.predict(posterior.X[rows]).curve)]
    X = posterior.X[rows]
    x = np.arange(1.0, len(rows) + 1)
    if isinstance(posterior.model.support, Classes):
        name = _probabilities(panel, done, posterior, X, x, level, name)
        _observed_classes(panel, posterior, x, posterior.y[rows])
    else:
        _observed_numbers(panel, done, posterior, rows, x, units)
        _intervals(panel, done, X, x, level, units)
    return name


def _lines(
    panel: Panel, done: Round, x: Array, read: Callable[[Approximation], Array], thin: bool = False, **extra: Any
) -> Array | None:
    """Draw what `read` gives for each fit, (lines, len(x)): the first line in full, and later ones thin if `thin`.

    Returns the reference's lines.
    """
    truth = None
    fits = [("reference", done.reference, "none"), *((cell.method, cell.fit, cell.verdict) for cell in done.cells)]
    for k, (method, fit, verdict) in enumerate(fits):
        try:
            lines = read(fit) if fit else None
        except ValueError:  # a model may be undefined between or beyond the data
            lines = None
            verdict = "undefined here"
        if lines is None:
            panel.entries |= absent(method, verdict)
            continue
        # Staggered markers keep methods that coincide from hiding each other.
        marks = slice(2 * k % 14, None, 14) if len(x) > 30 else None
        look = style(method)
        look.update({"markevery": marks, "markersize": 5, "linewidth": 1.3} | extra)
        if k == 0:
            truth = lines
            look.update({"linewidth": 2.6} if look["linestyle"] else {"marker": "_", "markersize": 30})
        at = x
        if len(x) == 2:
            at = x + _DODGE * np.ptp(x) * (2 * k / len(fits) - 1) * (k > 0)
            look.update({"linestyle": ""} if k else {"linestyle": "", "marker": "_", "markersize": 30, "mew": 2})
        panel.entries[method] = panel.ax.plot(at, lines[: 1 if thin else None].T, **look)[0]
        if thin and k and len(x) == 2:
            panel.ax.vlines(at, *lines[1:], color=look["color"], linewidth=0.9)
        elif thin and k:
            look.update(linewidth=0.9, marker="")
            panel.ax.plot(x, lines[1:].T, **look)
    return truth


def _intervals(panel: Panel, done: Round, X: Array, x: Array, level: float, units: Units) -> None:
    def read(fit: Approximation) -> Array:
        found = fit.predict(X)
        return units[0] + units[1] * np.array([found.curve, *found.interval(level)])

    data = np.array(panel.ax.dataLim.intervaly)
    if (truth := _lines(panel, done, x, read, thin=True)) is not None:
        panel.entries["reference's interval"] = _band(panel, x, *truth[1:])
        _keep_in_view(panel, min(data[0], truth[1].min()), max(data[1], truth[2].max()))


def _band(panel: Panel, x: Array, low: Array, high: Array) -> Any:
    if len(x) != 2:
        return panel.ax.fill_between(x, low, high, color=PALE, linewidth=0)
    bars = panel.ax.bar(x, high - low, 2.4 * _DODGE * np.ptp(x), low, color=PALE, zorder=0)
    for bar in bars:
        bar.sticky_edges.y.clear()  # or the axis would end at its foot
    return bars[0]


def _keep_in_view(panel: Panel, low: float, high: float) -> None:
    """Let a wild method leave the figure, where following it would flatten the rest."""
    if np.isfinite(margin := (high - low) / 3) and margin > 0:
        bottom, top = panel.ax.get_ylim()
        panel.ax.set_ylim(max(bottom, low - margin), min(top, high + margin))


def _observed_numbers(
    panel: Panel,
    done: Round,
    posterior: Predicts,
    rows: Array,
    x: Array,
    units: Units,
    sliced: int | None = None,
    others: bool = False,
) -> None:
    """The data. Where `others` inputs were held still, each y is moved by what the reference says that changes."""
    X = posterior.X[rows]
    y = posterior.y[rows]
    label = "data"
    side = side_columns(posterior)
    additive = posterior.model.support == Real()
    scaled = bool(side.keys() & {*_SCALING, "offset"})
    if sliced is not None and done.reference and (scaled or (others and (additive or "event" in side))):
        typical = Approximation.from_draws(done.reference.posterior, done.reference.sample(200))
        try:
            own = typical.predict(X).curve
            held = typical.predict(_slice(posterior, sliced, X[:, sliced])).curve
            y = y - own + held if additive else y * held / np.where(own > 0, own, np.nan)
            label = "data, adjusted for the other inputs"
        except ValueError:
            label = "data, not adjusted"
    y = units[0] + units[1] * y
    if "noise" in side:
        bars = units[1] * X[:, side["noise"]]
        panel.ax.vlines(x, y - bars, y + bars, color=GREY, linewidth=0.6, alpha=0.6, zorder=1.6)
    censored = X[:, side["event"]] == 0 if "event" in side else np.zeros(len(y), bool)
    (panel.entries[label],) = panel.ax.plot(x[~censored], y[~censored], **_DATA)
    if censored.any():
        look: dict[str, Any] = _DATA | {"marker": "2"}
        (panel.entries["censored: at least this"],) = panel.ax.plot(x[censored], y[censored], **look)


def _class_names(posterior: Predicts) -> tuple[str, ...]:
    assert isinstance(posterior.model.support, Classes)
    return posterior.model.labels or tuple(map(str, range(posterior.model.support.k)))


def _probabilities(
    panel: Panel, done: Round, posterior: Predicts, X: Array, x: Array, level: float, target: str | None
) -> str:
    """The second of two classes, or every one of more. Returns the y axis's label."""
    names = _class_names(posterior)
    binary = len(names) == 2
    truth = _lines(panel, done, x, lambda fit: fit.predict(X).probabilities.T[int(binary) :])
    if truth is not None and not binary:
        for name, curve in zip(names, truth, strict=True):
            peak = np.flatnonzero(curve >= 0.97 * curve.max())
            at = peak[len(peak) // 2]
            side = ("left", "center", "right")[3 * at // len(x)]
            clear = {"facecolor": "white", "linewidth": 0, "pad": 1}  # other methods' curves may run behind it
            panel.ax.text(x[at], curve.max() + 0.04, literal(name), ha=side, fontsize="small", bbox=clear)
    elif truth is not None and (reference := drawable_reference(done)):
        band = _band(panel, x, *reference.predict(X).mean_interval(level))
        panel.entries[f"reference's {level:.0%} interval"] = band
    return f"P({target or 'y'} = {names[1]})" if binary else f"probability of each {target or 'class'}"


def _observed_classes(panel: Panel, posterior: Predicts, x: Array, y: Array) -> None:
    """A strip of rows for each class, clear of the curves: two go below and above, and more all go below."""
    names = _class_names(posterior)
    strips = np.array([-0.08, 1.08]) if len(names) == 2 else -0.08 - 0.07 * np.arange(len(names))
    jitter = np.random.default_rng(0).uniform(-0.02, 0.02, len(y))
    (panel.entries["data"],) = panel.ax.plot(x, strips[y.astype(int)] + jitter, **_DATA)
    levels = np.linspace(0, 1, 6)
    panel.ax.set_yticks([*levels, *strips], [*(f"{p:g}" for p in levels), *(literal(name, 16) for name in names)])
    panel.ax.set_ylim(strips.min() - 0.05, 1.13)


def _distribution(panel: Panel, done: Round, posterior: Predicts, units: Units) -> str:
    """The predictive of a model with no input to vary, over a histogram. Returns the y axis's label."""
    support = posterior.model.support
    y = posterior.y[posterior.some_rows(100_000)]
    centre, scale = units
    row = _typical_row(posterior)[None] if posterior.X.size else None
    if isinstance(support, Classes):
        x = np.arange(support.k)
        panel.entries["data"] = panel.ax.bar(x, np.bincount(y.astype(int), minlength=len(x)) / len(y), color=PALE)
        panel.ax.set_xticks(x, [literal(name, 16) for name in _class_names(posterior)])
        _lines(panel, done, x, lambda fit: fit.predict(row).probabilities, linestyle="", mfc="none", markersize=8)
        return "probability"
    ends = [y.min(), y.max(), *(np.ravel(done.reference.predict(row).interval(0.98)) if done.reference else [])]
    values = np.linspace(min(ends), max(ends), 4 * _POINTS)
    discrete = isinstance(support, Counts)
    bins: Any = np.histogram_bin_edges(y, "sturges")
    if discrete:
        values = np.unique(values.round())
        bins = np.arange(-0.5, y.max() + 1 + y.max() // 40, 1 + y.max() // 40)
    shares, _ = np.histogram(y, bins, density=True)
    panel.entries["data"] = panel.ax.stairs(shares / scale, centre + scale * bins, color=PALE, fill=True)
    _lines(panel, done, centre + scale * values, lambda fit: np.exp(fit.predict(row).log_prob(values))[None] / scale)
    return "probability" if discrete else "density"
