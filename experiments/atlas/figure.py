"""On real models, how often is each shortcut good enough, at what cost, and does its own check tell you when?"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from bayesapprox.methods.check import WARNS_FROM
from experiments import common

_COLOURS = {"ok": "#009E73", "unsure": "#E69F00", "off": "#D55E00", "no fit": "#BBBBBB"}
_MARKERS = {"ok": "o", "unsure": "s", "off": "x"}
_ERROR_RANGE = 0.003, 3


def draw(table, out):
    """Write atlas.png to the folder `out`."""
    unanswered = table[table.status != "done"].posterior.nunique()
    table = table[table.status == "done"]
    table = table.assign(verdict=table.verdict.where(table.verdict.isin(_COLOURS), "no fit"))
    methods = list(table.method.unique())
    figure, (shares, costs, checks) = common.panels(1, 3, size=(15, 5))
    _shares(shares, table, methods, unanswered)
    _costs(costs, table, methods)
    _own_checks(checks, table)
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
    common.legend_below(figure)
    figure.suptitle(_finding(table), fontsize=13, fontweight="bold")
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "atlas.png", dpi=110, metadata={"Software": None})


def _finding(table):
    good = table[table.verdict == "ok"]
    count, some = table.posterior.nunique(), good.posterior.nunique()
    finding = f"Some shortcut gives good 90% intervals for every parameter on {some} of {count} posteriors."
    if len(good):
        leaders = good.method.value_counts()
        finding += f"\nThe one that most often does is {leaders.index[0]}, on {leaders.iloc[0]}."
    return finding


def _shares(ax, table, methods, unanswered):
    counts = pd.crosstab(table.method, table.verdict).reindex(index=methods, columns=list(_COLOURS), fill_value=0)
    left = np.zeros(len(methods))
    for verdict, colour in _COLOURS.items():
        bars = ax.barh(methods, counts[verdict], left=left, color=colour, label=verdict)
        ax.bar_label(
            bars, [n if n > 0.03 * counts.sum(axis=1).max() else "" for n in counts[verdict]], label_type="center"
        )
        left += counts[verdict].to_numpy()
    ax.set_xlabel("posteriors" + f"\n({unanswered} more did not finish)" * bool(unanswered))
    ax.set_ylim(len(methods) - 0.5, -0.5)
    ax.set_title("How often is it good enough?", loc="left")


def _costs(ax, table, methods):
    ax.set_title("At what cost?", loc="left")
    table = table.assign(cost=table.evaluations / table.stan_gradients).dropna(subset="cost")
    if table.verdict.eq("no fit").all():
        ax.set(xticks=[], yticks=[], xlabel="No fit has a run of Stan's sampler to compare with.")
        return
    table["row"] = table.method.map(methods.index) + np.random.default_rng(0).uniform(-0.3, 0.3, len(table))
    _scatter(ax, table, "cost", "row")
    medians = table[table.verdict != "no fit"].groupby("method").cost.median().reindex(methods)
    rows = np.arange(len(methods))
    ax.vlines(medians, rows - 0.4, rows + 0.4, color="black")
    ax.axvline(1, color="black", linestyle=":", linewidth=1)
    ax.set(xscale="log", ylim=(len(methods) - 0.5, -0.5), yticks=rows, yticklabels=methods)
    ax.set_xlabel("evaluations over the gradients of Stan's sampler\n(the bar is the median)")


def _own_checks(ax, table):
    ax.set_title("Does the fit's own check tell you when?", loc="left")
    table = table.dropna(subset=["own_estimate", "error"])
    if table.empty:
        ax.set(xticks=[], yticks=[], xlabel="No fit estimated its own error.")
        return
    clipped = {column: table[column].clip(*_ERROR_RANGE) for column in ("own_estimate", "error")}
    _scatter(ax, table.assign(**clipped), "own_estimate", "error")
    ax.axvline(WARNS_FROM, color="black", linestyle=":", linewidth=1)
    ax.axhline(table.tolerance.max(), color="black", linestyle=":", linewidth=1)
    ax.set(xscale="log", yscale="log", xlabel="the fit's own estimate of that shift\n(it warns right of the line)")
    ax.set_ylabel("largest shift of an interval, in its widths")


def _scatter(ax, table, x, y):
    for verdict, marker in _MARKERS.items():
        part = table[table.verdict == verdict]
        ax.scatter(part[x], part[y], s=14, marker=marker, color=_COLOURS[verdict], alpha=0.7, linewidths=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, nargs="?", default=common.FIGURES / "atlas" / "atlas.csv")
    path = parser.parse_args().table
    draw(pd.read_csv(path), path.parent)
