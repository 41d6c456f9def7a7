"""The calls that a formula may hold, such as `log(x)` or `poly(x, 3)`. They are interpreted here, never by `eval`."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from bayesapprox.models.frequencies import MOST_EXPANDED, in_proportion
from bayesapprox.tables.names import quote

_ELEMENTWISE: dict[str, Callable[..., np.ndarray]] = {
    "I": np.positive,
    "abs": np.abs,
    "cos": np.cos,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "offset": np.positive,
    "sin": np.sin,
    "sqrt": np.sqrt,
}
_OPERATORS: dict[type, Callable[..., np.ndarray]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
# For each basis: the keyword that gives its number of columns, and that number's range.
_BASES = {"poly": ("degree", 1, 10), "bs": ("df", 3, 50)}
TRANSFORMS = ("C", "center", "scale", *_BASES, *_ELEMENTWISE)
_MOST_SKEW = 1e4

Values = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Call:
    """A checked call: the function `name` of an arithmetic `argument`, giving `size` columns."""

    text: str
    name: str = field(compare=False)
    argument: ast.expr = field(compare=False)
    size: int = field(compare=False)
    #: From the placeholders in `argument` to the table's columns.
    columns: Mapping[str, str] = field(compare=False)

    @classmethod
    def parse(cls, code: str, columns: Mapping[str, str], text: str) -> "Call":
        """Check `code`, which is the user's `text` with placeholders for its columns."""
        try:
            node = ast.parse(code, mode="eval").body
        except (SyntaxError, RecursionError, MemoryError):
            node = None
        if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.args and columns):
            raise ValueError(f"Expected a transform of a column, such as log(x), in the formula, got {quote(text)}.")
        name = node.func.id
        size = 1
        extra = [*node.args[1:], *(keyword.value for keyword in node.keywords)]
        if name in _BASES:
            keyword, low, high = _BASES[name]
            given = extra[0].value if len(extra) == 1 and isinstance(extra[0], ast.Constant) else None
            if not (isinstance(given, int) and low <= given <= high) or any(k.arg != keyword for k in node.keywords):
                raise ValueError(f"Expected {name}(x, {keyword}=k) with k from {low} to {high}, got {quote(text)}.")
            size = given
        elif extra or (name == "C" and not isinstance(node.args[0], ast.Name)):
            raise ValueError(
                f"Expected {name}(x) with one {'column' if name == 'C' else 'argument'}, got {quote(text)}."
            )
        call = cls(text, name, node.args[0], size, columns)
        try:
            call._argument(dict.fromkeys(columns.values(), np.ones(1)))
        except (LookupError, OverflowError, RecursionError):
            functions = ", ".join(name for name in _ELEMENTWISE if name != "offset")
            raise ValueError(
                f"Expected only columns, numbers, + - * / ** and {functions} inside {quote(text)}."
            ) from None
        return call

    def learn(self, values: Values, frequency: np.ndarray | None, notices: list[str]) -> tuple[float, ...]:
        """What the call remembers of the training rows: a spline's knots; or a mean and a standard deviation, and for
        a polynomial the constants of its recurrence."""
        x = self._argument(values)
        finite = np.isfinite(x)  # The rest are refused, by row, when the call is applied.
        x = x[finite]
        frequency = None if frequency is None else frequency[finite]
        if self.name in _ELEMENTWISE:
            return ()
        if len(np.unique(x)) <= self.size:
            raise ValueError(
                f"Expected more than {self.size} different values under {self.name}() in the formula, "
                f"got {len(np.unique(x))}. Ask for fewer terms."
            )
        center, scale = center_and_scale(x, frequency)
        if self.name not in _BASES:
            return center, 1.0 if self.name == "center" else scale
        x = x if frequency is None else x[in_proportion(frequency, MOST_EXPANDED)]
        if self.name == "poly":
            return center, scale, *_recurrence((x - center) / scale, self.size)
        if (knots := _knots(x, self.size)) is None:
            notices.append(
                f"Too many rows share one value for {quote(self.text)} to have its knots at the quantiles of all the "
                "rows, as in R. They are at the quantiles of the distinct values."
            )
            knots = np.quantile(np.unique(x), np.linspace(0, 1, self.size - 1))
        return tuple(knots.tolist())

    def apply(self, values: Values, state: tuple[float, ...]) -> np.ndarray:
        """The call's (n, size) values; not finite where it is undefined."""
        x = self._argument(values)[:, None]
        with np.errstate(all="ignore"):
            if self.name in _ELEMENTWISE:
                return _ELEMENTWISE[self.name](x)
            if self.name == "bs":
                from scipy.interpolate import BSpline

                # The first basis function is left out: with it they would sum to the intercept.
                return BSpline(np.pad(state, 3, mode="edge"), np.eye(self.size + 1), 3)(x[:, 0])[:, 1:]
            center, scale, *recurrence = state
            if recurrence:
                return _orthogonal((x[:, 0] - center) / scale, self.size, recurrence)
            # Before version 3 of the encoding, poly() gave the plain powers.
            return ((x - center) / scale) ** np.arange(1, self.size + 1)

    @property
    def degree(self) -> int:
        """As a polynomial in its columns, or in functions of them: 3 for I(a^2 * b), and 1 for log(a) or a basis."""
        return _degree(self.argument) if self.name in ("I", "center", "scale") else 1

    def _argument(self, values: Values) -> np.ndarray:
        def value(node: ast.expr) -> np.ndarray:
            match node:
                case ast.Name(id=placeholder):
                    return values[self.columns[placeholder]]
                case ast.Constant(value=int(number) | float(number)):
                    return np.array(float(number))
                case ast.UnaryOp(op=op, operand=operand):
                    return _OPERATORS[type(op)](value(operand))
                case ast.BinOp(left=left, op=op, right=right):
                    return _OPERATORS[type(op)](value(left), value(right))
                case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name != "offset":
                    return _ELEMENTWISE[name](value(argument))
            raise LookupError(node)

        with np.errstate(all="ignore"):
            return value(self.argument)


def _degree(node: ast.expr) -> int:
    match node:
        case ast.Constant():
            return 0
        case ast.UnaryOp(operand=inner) | ast.Call(func=ast.Name(id="I"), args=[inner]):
            return _degree(inner)
        case ast.BinOp(op=ast.Add() | ast.Sub(), left=left, right=right):
            return max(_degree(left), _degree(right))
        case ast.BinOp(op=ast.Mult(), left=left, right=right):
            return _degree(left) + _degree(right)
        case ast.BinOp(op=ast.Div(), left=left, right=right) if not _degree(right):
            return _degree(left)
        case ast.BinOp(op=ast.Pow(), left=left, right=ast.Constant(value=int(power) | float(power))) if power % 1 == 0:
            return _degree(left) * int(power)
    return int(any(isinstance(part, ast.Name) for part in ast.walk(node)))


def _recurrence(x: np.ndarray, degree: int) -> list[float]:
    """Of the polynomials that are orthonormal on x, as R's are: `degree` shifts, then `degree` + 1 squared norms."""
    from formulaic.transforms import poly

    state: dict[str, dict[int, float]] = {}
    poly(x, degree, _state=state)
    return [float(state[part][k]) for part in ("alpha", "norms2") for k in sorted(state[part])]


def _orthogonal(x: np.ndarray, degree: int, recurrence: list[float]) -> np.ndarray:
    from formulaic.transforms import poly

    state = {"alpha": dict(enumerate(recurrence[:degree])), "norms2": dict(enumerate(recurrence[degree:]))}
    return np.asarray(poly(x, degree, _state=state))


def _knots(x: np.ndarray, df: int) -> np.ndarray | None:
    """The knots of R's bs(x, df), with the two ends. None where ties would leave one of its columns redundant."""
    knots = np.quantile(x, np.linspace(0, 1, df - 1))
    inner = knots[1:-1]
    # R moves a knot that falls on an end an eighth of the way to the next.
    for end in knots[[0, -1]]:
        if (tied := inner == end).any():
            if tied.all():
                return None
            inner[tied] += (min(inner[~tied], key=lambda knot: abs(knot - end)) - end) / 8
    return knots if np.unique(knots, return_counts=True)[1].max() <= 4 else None


def center_and_scale(x: np.ndarray, frequency: np.ndarray | None = None) -> tuple[float, float]:
    """The mean and the sample standard deviation of values that vary, in any units."""
    size = np.abs(x).max()  # Squares of very large or very small values would leave the range of floats.
    if frequency is None:
        return float(size * (x / size).mean()), float(size * (x / size).std(ddof=1))
    frequency = frequency / min(frequency.mean(), 1)  # weights that add up to 1 do not make one row of many
    mean = np.average(x / size, weights=frequency)
    return float(size * mean), float(size * np.sqrt(frequency @ (x / size - mean) ** 2 / (frequency.sum() - 1)))


def skew_factor(x: np.ndarray, frequency: np.ndarray | None = None) -> float:
    """The sd of the values over twice their interquartile range, or 1 if that is less, as it is for most columns.

    Where a few far values make the sd, a slope for each sd overstates the effect among all the other rows.
    """
    low, high = np.quantile(x, [0.25, 0.75], method="inverted_cdf", weights=frequency)
    if high == low:
        return 1.0
    return float(np.clip(center_and_scale(x, frequency)[1] / (2 * (high - low)), 1, _MOST_SKEW))
