"""Model formulas such as `y ~ a * b + log(c)`.

formulaic runs its input as Python, so it never sees a user's text. Each column or call becomes a placeholder, and
formulaic's parser reads the operators between placeholders, and the 0 or 1 that stands for the intercept.
"""

import ast
import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from bayesapprox.core.wording import either, option
from bayesapprox.tables.design.transforms import TRANSFORMS, Call
from bayesapprox.tables.names import find_column, quote

_TOKEN = re.compile(r"`(?:[^`]|``)+`|[^\W\d][\w.]*|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|\*\*|\S")
_NAME = re.compile(r"`.+`|[^\W\d][\w.]*", re.S)
_NUMBER = re.compile(r"\.?[0-9].*")
_MOST_CHARACTERS = 5_000
_MOST_TERMS = 10_000
# Python operators that bind in the same order as a formula's, so that `ast` can check the grammar.
_AS_PYTHON = {"+": "|", "-": "|", "*": "+", "/": "+", ":": "*"}
_SYNONYMS = {"factor": "C", "as.factor": "C", "as.numeric": "I"}
_OFFSET = "offset"
_NOTHING = "nothing"  # what "." stands for where there are no other columns
#: The logarithms that the response may stand in, each with the natural log of its base.
LOGARITHMS = {"log": 1.0, "log2": math.log(2), "log10": math.log(10)}


@dataclass(frozen=True)
class Category:
    """A column taken as categories, as by factor(x). Elsewhere in the formula it may still be a number."""

    column: str


#: What a formula multiplies: a column's name, a category or a call.
Source = str | Category | Call


@dataclass(frozen=True)
class Formula:
    """A checked formula. `skeleton` is its right-hand side, with f0, f1, … in place of the `factors`."""

    response: str | None
    factors: tuple[Source, ...]
    skeleton: str
    #: The function of the response before "~", such as "log" or "C", and what is added to the response inside it.
    transform: tuple[str, float] | None = None
    #: The calls of offset(), by their text.
    offsets: dict[str, Call] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str, columns: Collection[str] | None, others: Sequence[str] = ()) -> "Formula":
        """Check a formula against the table's `columns`, if given. A "." in it stands for the columns `others`."""
        if len(text) > _MOST_CHARACTERS:
            raise ValueError(f"Expected a formula of at most {_MOST_CHARACTERS:,} characters, got {len(text):,}.")
        tokens = ["**" if token == "^" else token for token in _TOKEN.findall(text)]
        tokens = [_SYNONYMS.get(token, token) if after == "(" else token for token, after in pairwise([*tokens, ""])]
        response = None
        transform = None
        if "~" in tokens:
            response, transform = _response(tokens[: tokens.index("~")], columns)
            tokens = tokens[tokens.index("~") + 1 :]
        offsets: dict[str, Call] = {}
        factors: dict[Source, str] = {}
        skeleton: list[str] = []

        def placeholder(factor: Source) -> str:
            return factors.setdefault(factor, f"f{len(factors)}")

        for piece in _pieces(tokens):
            if len(piece) > 1:
                call = _call(piece, columns)
                if call.name == "C":
                    skeleton.append(placeholder(Category(*call.columns.values())))
                elif call.name == "offset":
                    offsets[call.text] = call
                    skeleton.append(_OFFSET)
                else:
                    skeleton.append(placeholder(call))
            elif _NAME.fullmatch(piece[0]):
                skeleton.append(placeholder(_column(piece[0], columns)))
            elif piece == ["."]:
                skeleton.append(f"( {' + '.join(map(placeholder, others)) or _NOTHING} )")
            else:
                skeleton.append(_operator(piece[0], skeleton))
        joined = _with_plain_intercept(_without_offsets(skeleton))
        _check_grammar(joined, text)
        return cls(response, tuple(factors), joined, transform, offsets)

    @staticmethod
    def has_dot(text: str) -> bool:
        """Whether a formula uses "." for all the other columns."""
        return "." in _TOKEN.findall(text)

    def expanded(self) -> "Terms":
        """The right-hand side multiplied out, without what "-" took out."""
        import formulaic

        try:
            texts = list(map(str, formulaic.Formula(self.skeleton)))
        except formulaic.errors.FormulaicError:
            raise ValueError("Expected columns on both sides of each of the formula's * : and /. Check them.") from None
        terms = [re.findall(r"f(\d+)", text) for text in texts if _NOTHING not in text]
        products = tuple(tuple(self.factors[int(i)] for i in term) for term in terms if term)
        used = {factor for product in products for factor in product}
        return Terms(tuple(factor for factor in self.factors if factor in used), products, [] in terms)


@dataclass(frozen=True)
class Terms:
    """A sum of `products` of `factors`, with the shorter products first."""

    factors: tuple[Source, ...]
    products: tuple[tuple[Source, ...], ...]
    intercept: bool = True

    @classmethod
    def of(cls, columns: Sequence[str]) -> "Terms":
        """The plain sum of these columns."""
        return cls(tuple(columns), tuple((name,) for name in columns))

    @property
    def columns(self) -> list[str]:
        """The table's columns that the factors read."""
        return list(dict.fromkeys(name for factor in self.factors for name in columns_of(factor)))

    @property
    def categories(self) -> list[str]:
        """The columns that some factor takes as categories."""
        return [factor.column for factor in self.factors if isinstance(factor, Category)]

    @property
    def quantities(self) -> list[str]:
        """The columns that some factor takes as they are, or in a call."""
        return [name for factor in self.factors if not isinstance(factor, Category) for name in columns_of(factor)]

    def with_categories(self, names: Collection[str]) -> "Terms":
        """The terms in which the columns `names` are categories wherever they stand outside a call."""
        meant = {factor: Category(str(factor)) if factor in names else factor for factor in self.factors}
        distinct: dict[frozenset[Source], tuple[Source, ...]] = {}
        for product in self.products:
            factors = tuple(dict.fromkeys(meant[factor] for factor in product))
            distinct.setdefault(frozenset(factors), factors)
        # Beside factor(x), x adds nothing. The two meet in ". + factor(x)".
        for factor in self.factors:
            if isinstance(factor, str) and frozenset([Category(factor)]) in distinct:
                distinct.pop(frozenset([factor]), None)
        used = frozenset().union(*distinct)
        factors = tuple(factor for factor in dict.fromkeys(meant.values()) if factor in used)
        return Terms(factors, tuple(sorted(distinct.values(), key=len)), self.intercept)


def columns_of(factor: Source) -> Collection[str]:
    if isinstance(factor, Call):
        return factor.columns.values()
    return [factor if isinstance(factor, str) else factor.column]


def check_calls(text: str) -> None:
    """Refuse a saved formula that calls anything unknown. Its operators are not needed again."""
    for function, after in pairwise(_TOKEN.findall(text)):
        if after == "(" and _NAME.fullmatch(function) and _SYNONYMS.get(function, function) not in TRANSFORMS:
            raise ValueError(f"its formula calls {quote(function)}")


def parse_call(text: str, columns: Collection[str]) -> Call:
    """Check the text of one call, as `Call.text` has it."""
    formula = Formula.parse(text, columns)
    for factor in (*formula.factors, *formula.offsets.values()):
        if isinstance(factor, Call):
            return factor
    raise ValueError(f"Expected a transform such as log(x), got {quote(text)}.")


def _response(tokens: list[str], columns: Collection[str] | None) -> tuple[str | None, tuple[str, float] | None]:
    """The column before "~", and the function that it stands in."""
    match tokens:
        case []:
            return None, None
        case [name]:
            return _column(name, columns), None
        case ["C", "(", name, ")"]:
            return _column(name, columns), ("C", 0.0)
        case ["log1p", "(", name, ")"]:
            return _column(name, columns), ("log", 1.0)
        case [function, "(", name, ")"] if function in LOGARITHMS:
            return _column(name, columns), (function, 0.0)
        case [function, "(", a, "+", b, ")"] if function in LOGARITHMS and (_NUMBER.match(a) or _NUMBER.match(b)):
            name, shift = (b, a) if _NUMBER.match(a) else (a, b)
            if math.isfinite(float(shift)):
                return _column(name, columns), (function, float(shift))
    otherwise = "Write the target's name, in `backticks` if it has spaces or signs, or add a column to the table."
    raise ValueError(
        f"Expected y, log(y) or log(y + 1) before '~', got {quote(''.join(tokens))}. {_instead(tokens[0]) or otherwise}"
    )


def _instead(function: str) -> str:
    """What to write in place of one of R's functions, where there is something."""
    return {
        "cbind": f"Make the successes the target, and name a column of all the trials with {option('trials')}.",
        "Surv": f"Make the time the target, and name the column that marks an event with {option('event')}.",
        "ordered": f"For an ordered target, list its levels with {option('order')}; for an input, write factor(x).",
        "relevel": f"""Write the column itself, with {either("baseline={'x': level}", "--baseline x=level")}.""",
        **dict.fromkeys(["s", "ns", "rcs", "pspline"], "For a smooth curve, write bs(x, df=5)."),
    }.get(function, "")


def _without_offsets(skeleton: list[str]) -> list[str]:
    """An offset has no weight, so the intercept can hold its place."""
    for i, token in enumerate(skeleton):
        if token == _OFFSET and not (_stands_alone(skeleton, i) and skeleton[i - 1 : i] != ["-"]):
            raise ValueError("An offset is a term of its own: write + offset(x), or + offset(-x) to take it away.")
    return ["1" if token == _OFFSET else token for token in skeleton]


def _with_plain_intercept(skeleton: list[str]) -> str:
    """The text, with each 0 and 1 a term of its own. Inside a product, R and formulaic read them differently."""
    kept = list(skeleton)
    for i, token in enumerate(skeleton):
        if token not in ("0", "1") or _stands_alone(skeleton, i):
            continue
        if skeleton[max(i - 1, 0) : i + 2] != ["(", "1", "+"]:
            raise ValueError("The intercept is a term of its own: write the 1 or 0 outside any brackets and products.")
        kept[i : i + 2] = "", ""  # R skips it
    return " ".join(filter(None, ["1" * (skeleton[:1] == ["-"]), *kept]))


def _stands_alone(skeleton: list[str], i: int) -> bool:
    """Whether token i is added or taken away, outside any brackets."""
    neighbours = {*skeleton[max(i - 1, 0) : i], *skeleton[i + 1 : i + 2]}
    return neighbours <= {"+", "-"} and skeleton[:i].count("(") == skeleton[:i].count(")")


def _column(token: str, columns: Collection[str] | None) -> str:
    name = token[1:-1].replace("``", "`") if token.startswith("`") else token
    try:
        return name if columns is None else find_column(name, columns)
    except ValueError as error:
        raise ValueError(f"{error} In a formula, put a name with spaces or signs in `backticks`.") from None


def _pieces(tokens: list[str]) -> Iterator[list[str]]:
    """The tokens one by one, except that a call's stay together."""
    start = 0
    while start < len(tokens):
        end = start + 1
        if _NAME.fullmatch(tokens[start]) and tokens[end : end + 1] == ["("]:
            depth = 1
            end = end + 1
            while depth and end < len(tokens):
                depth += (tokens[end] == "(") - (tokens[end] == ")")
                end += 1
        yield tokens[start:end]
        start = end


def _call(tokens: list[str], columns: Collection[str] | None) -> Call:
    code: list[str] = []
    placeholders = {}
    if tokens[0] == "C" and "," in tokens:
        raise ValueError(
            "Expected factor(x) or C(x) with one column and nothing else. Choose the level that the others are "
            f"compared with by {option('baseline')}."
        )
    if tokens[0] == "poly" and "raw" in tokens[4:]:
        raise ValueError("poly() takes a column and a degree only. For the raw powers, write x + I(x**2).")
    for token, following in zip(tokens, [*tokens[1:], ""], strict=True):
        if not _NAME.fullmatch(token):
            if token not in ("+", "-", "*", "/", "**", "(", ")", ",", "=") and not _NUMBER.fullmatch(token):
                raise ValueError(
                    f"Expected columns, numbers and + - * / ** in {tokens[0]}(), got {quote(token)}. For anything "
                    "else, add a column to the table."
                )
        elif following == "(":
            if token not in TRANSFORMS:
                known = ", ".join(["factor", *TRANSFORMS])
                advice = _instead(token) or "Add a column to the table instead."
                raise ValueError(f"Expected a transform ({known}) in the formula, got {quote(token)}. {advice}")
        elif following != "=":
            placeholders[f"c{len(code)}"] = _column(token, columns)
            token = f"c{len(code)}"
        code.append(token)
    text = "".join(", " if token == "," else token for token in tokens)
    return Call.parse(" ".join(code), placeholders, text)


def _operator(token: str, before: list[str]) -> str:
    previous = before[-1] if before else ""
    if previous == "**" and token in ("2", "3", "4"):
        return token
    if token == "%":
        raise ValueError("For b nested in a, write a / b in place of a + b %in% a.")
    if token not in ("+", "-", "*", "/", ":", "**", "(", ")", "0", "1"):
        raise ValueError(
            f"Expected columns, transforms and the operators + - * : / ** in the formula, got {quote(token)}. "
            "Arithmetic goes inside I(), a name with spaces or signs in `backticks`, and only the target before '~'."
        )
    return token


def _check_grammar(skeleton: str, text: str) -> None:
    def most_terms(node: ast.expr) -> int:
        match node:
            case ast.Name() | ast.Constant():
                return 1
            case ast.BinOp(left=left, op=ast.Pow(), right=ast.Constant(value=int(power))):
                count = most_terms(left)
                if count == 1 and ast.unparse(left) != _NOTHING:
                    raise ValueError("In a formula, x**2 would mean just x. For the square, write I(x**2).")
                return min(count**power, _MOST_TERMS + 1)
            case ast.BinOp(left=left, op=ast.BitOr() | ast.Add() | ast.Mult() as op, right=right):
                a, b = most_terms(left), most_terms(right)
                return {ast.BitOr: a + b, ast.Add: a + b + a * b, ast.Mult: a * b}[type(op)]
        raise SyntaxError

    try:
        if re.search(r"(^|[-+*/:(] )[-+*/:]|[\w)] \(", skeleton):
            raise SyntaxError
        code = " ".join(_AS_PYTHON.get(token, token) for token in skeleton.split())
        count = most_terms(ast.parse(code, mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(
            f"Expected a formula such as 'a + b + a:b', got {quote(text)}. Check its operators and brackets."
        ) from None
    if count > _MOST_TERMS:
        raise ValueError(f"The formula expands to more than {_MOST_TERMS:,} terms. Ask for fewer interactions.")
