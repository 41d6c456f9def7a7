"""One look for each method. Colours are Okabe and Ito's and Paul Tol's; marker and dashes tell them apart in grey."""

import zlib
from typing import Any

_SOLID, _DASHED, _DOTTED, _DASH_DOT = "-", (0, (4, 1.5)), (0, (1, 1.3)), (0, (5, 1.5, 1, 1.5))
_LONG, _DASH_DOT_DOT = (0, (8, 2)), (0, (4, 1.2, 1, 1.2, 1, 1.2))

_KNOWN = {
    "reference": ("#000000", "", _SOLID),
    "map": ("#D55E00", "s", _DASHED),
    "mle": ("#E69F00", "v", _DOTTED),
    "closed-form": ("#56B4E9", "P", _DASH_DOT_DOT),
    "laplace": ("#0072B2", "^", _DASH_DOT),
    "taylor": ("#009E73", "D", _LONG),
    "emcee": ("#CC79A7", "o", _SOLID),
    "psis": ("#882255", "X", _DASHED),
    "mean-field-vi": ("#999933", "<", _DOTTED),
    "full-vi": ("#661100", ">", _SOLID),
    "gauss-newton-laplace": ("#332288", "p", _DASHED),
    "diagonal-laplace": ("#6699CC", "d", _DOTTED),
    "linearised-laplace": ("#44AA99", "h", _DASH_DOT_DOT),
    "linearised-gauss-newton-laplace": ("#117733", "*", _LONG),
    "laplace-mixture": ("#AA4499", "H", _DASH_DOT_DOT),
    "marginal-laplace": ("#004488", "8", _LONG),
    "corrected-marginal-laplace": ("#EE7733", (8, 1, 0), _DASHED),
    "nuts": ("#997700", "x", _SOLID),
    "pathfinder": ("#CC6677", "1", _DASHED),
    "ensemble": ("#DDAA33", "2", _SOLID),
    "last-layer-laplace": ("#33BBEE", "3", _DOTTED),
    "kronecker-laplace": ("#BB5566", "4", _DASH_DOT),
    "last-layer-kronecker-laplace": ("#225555", "|", _DASH_DOT_DOT),
    "low-rank-vi": ("#EE3377", "+", _DASH_DOT),
}
# No built-in method has one of these markers, so a user's own is never mistaken for one.
_SPARE_MARKERS = [(3, 1, 0), (4, 1, 0), (4, 1, 45), (3, 1, 180), (6, 1, 0), (5, 0, 180), (5, 1, 180)]
_SPARE_COLOURS = ["#332288", "#882255", "#117733", "#999933", "#AA4499", "#44AA99", "#661100", "#555555"]
_SPARE_DASHES = [_DASHED, _DOTTED, _DASH_DOT, _LONG, _DASH_DOT_DOT]


def style(method: str) -> dict[str, Any]:
    """The `color`, `marker` and `linestyle` of a method's name, of "reference", or of any label of your own.

    It depends on the label alone, so it is the same in every figure: `ax.plot(x, y, **style("laplace"))`.
    """
    code = zlib.crc32(method.encode(errors="replace"))
    spare = (options[code % len(options)] for options in (_SPARE_COLOURS, _SPARE_MARKERS, _SPARE_DASHES))
    return dict(zip(("color", "marker", "linestyle"), _KNOWN.get(method.lower(), spare), strict=True))
