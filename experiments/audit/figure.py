"""Every verdict on a problem with an exact answer, placed by its true error."""

import numpy as np

from experiments import common
from experiments.audit import scores
from experiments.audit.problems import INVARIANCES, KINDS

_STYLES = {"ok": ("#117733", "o"), "off": ("#CC6677", "x"), "unsure": ("#332288", "^")}
_REACH = 100


def draw(rows):
    kinds = [kind for kind in KINDS if kind != INVARIANCES and (rows.kind == kind).any()]
    rows = rows[rows.kind.isin(kinds)]
    size = (rows.true_error / rows.tolerance).clip(1 / _REACH, _REACH)
    height = rows.kind.map(kinds.index) + np.random.default_rng(0).uniform(-0.3, 0.3, len(rows))
    figure, ax = common.panels(size=(10, 2 + 0.3 * len(kinds)))
    ax.axvspan(1 / scores.FALSE, scores.FALSE, color="0.88", label="too near the tolerance to be false")
    for verdict, (colour, marker) in _STYLES.items():
        chosen = rows.verdict == verdict
        ax.scatter(size[chosen], height[chosen], 14, colour, marker=marker, linewidths=0.8, alpha=0.7, label=verdict)
    ax.set_xscale("log")
    ax.set_xlim(0.8 / _REACH, _REACH / 0.8)
    ax.set_xlabel(f"true error / tolerance (beyond {_REACH} times either way, at the edge)")
    ax.set_yticks(range(len(kinds)), [kind.replace("-", " ") for kind in kinds])
    ax.invert_yaxis()
    ax.set_title("A true ok lies to the left of the band, and a true off to its right")
    ax.spines[["top", "right"]].set_visible(False)
    common.legend_below(figure)
    return figure
