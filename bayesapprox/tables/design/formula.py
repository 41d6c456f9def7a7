"""Model formulas such as `y ~ a * b + log(c)`.

formulaic runs its input as Python, so it never sees a user's text. Each column or call becomes a placeholder, and
formulaic only expands the operators between placeholders.
"""

import ast
import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import pandas as pd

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
_SYNONYMS = {"factor": "C", "as.factor": "C"}
_OFFSET = "offset"
#: The logarithms that the response may stand in, each with the natural log of its base.
LOGARITHMS = {"log": 1.0, "log2": math.log(2), "log10": math.log(10)}

Term = tuple[tuple[int, slice], ...]
"""A product of factors: each one's position, and which of its columns take part."""


@dataclass(frozen=True)
class Formula:
    """A checked formula. `factors` maps the text of each to a column's name or to a call."""

    response: str | None
    factors: dict[str, str | Call]
    categorical: frozenset[str]
    skeleton: str
    #: The function of the response before "~", such as "log", and what is added to the response inside it.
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
        response, transform, categorical = None, None, set()
        if "~" in tokens:
            left, tokens = tokens[: tokens.index("~")], tokens[tokens.index("~") + 1 :]
            response, transform = _response(left, columns)
            categorical = {response} if response and left[:2] == ["C", "("] else set()
        offsets: dict[str, Call] = {}
        factors: dict[str, str | Call] = {}
        skeleton: list[str] = []

        def placeholder(name: str, factor: str | Call) -> str:
            factors.setdefault(name, factor)
            return f"f{list(factors).index(name)}"

        for piece in _pieces(tokens):
            if len(piece) > 1:
                call = _call(piece, columns)
                if call.name == "C":
                    (name,) = call.columns.values()
                    categorical.add(name)
                    skeleton.append(placeholder(name, name))
                elif call.name == "offset":
                    offsets["".join(piece)] = call
                    skeleton.append(_OFFSET)
                else:
                    skeleton.append(placeholder("".join(piece).replace(",", ", "), call))
            elif _NAME.fullmatch(piece[0]):
                name = _column(piece[0], columns)
                skeleton.append(placeholder(name, name))
            elif piece == ["."]:
                skeleton.append(f"( {' + '.join(placeholder(name, name) for name in others) or '1'} )")
            else:
                skeleton.append(_operator(piece[0], skeleton))
        skeleton = _without_offsets(skeleton)
        _check_grammar(" ".join(skeleton), text)
        return cls(response, factors, frozenset(categorical), " ".join(skeleton), transform, offsets)

    @staticmethod
    def has_dot(text: str) -> bool:
        """Whether a formula uses "." for all the other columns."""
        return "." in _TOKEN.findall(text)

    @property
    def columns(self) -> list[str]:
        """The table's columns that the right-hand side reads."""
        sources = (self.factors | self.offsets).values()
        groups = ([source] if isinstance(source, str) else source.columns.values() for source in sources)
        return list(dict.fromkeys(name for group in groups for name in group))

    def expanded(self) -> "Formula":
        """The formula as a plain sum of products, without the factors that "-" took out."""
        import formulaic

        try:
            terms = [re.findall(r"f(\d+)", str(term)) for term in formulaic.Formula(self.skeleton)]
        except formulaic.errors.FormulaicError:
            raise ValueError("Expected columns on both sides of each of the formula's * : and /. Check them.") from None
        kept = sorted({int(i) for term in terms for i in term})
        products = [":".join(f"f{kept.index(int(i))}" for i in term) for term in terms if term]
        factors = {text: source for i, (text, source) in enumerate(self.factors.items()) if i in kept}
        return replace(self, factors=factors, skeleton=" + ".join(["1", *products]))

    def terms(self, is_category: Sequence[bool]) -> list[Term]:
        """The products of an expanded formula, with each category coded so that no column is redundant."""
        import formulaic

        # Two levels are enough to learn whether a category keeps its first level in each term.
        sample = pd.DataFrame(
            {f"f{i}": pd.Categorical(["first", "rest"]) if flag else [1.0, 2.0] for i, flag in enumerate(is_category)},
            index=range(2),
        )
        names = formulaic.Formula(self.skeleton).get_model_matrix(sample, context={}).columns
        parts = {"": slice(None), "first": slice(1), "rest": slice(1, None)}
        terms = [
            tuple((int(i), parts[level]) for i, level in re.findall(r"f(\d+)(?:\[(?:T\.)?(\w+)\])?", name))
            for name in names
        ]
        return [term for term in terms if term]


def parse_call(text: str, columns: Collection[str]) -> Call:
    """Check the text of one call, as `Formula.factors` names it."""
    formula = Formula.parse(text, columns)
    factor = (formula.factors | formula.offsets).get(text)
    if not isinstance(factor, Call):
        raise ValueError(f"Expected a transform such as log(x), got {quote(text)}.")
    return factor


def _response(tokens: list[str], columns: Collection[str] | None) -> tuple[str | None, tuple[str, float] | None]:
    """The column before "~", and the logarithm that it stands in."""
    match tokens:
        case []:
            return None, None
        case [name] | ["C", "(", name, ")"]:
            return _column(name, columns), None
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
        "as.numeric": "Write the column itself: one that holds numbers is taken as numbers.",
        **dict.fromkeys(["s", "ns", "rcs", "pspline"], "For a smooth curve, write bs(x, df=5)."),
    }.get(function, "")


def _without_offsets(skeleton: list[str]) -> list[str]:
    """An offset has no weight, so the intercept can hold its place."""
    padded, depth = ["+", *skeleton, "+"], 0
    for before, token, after in zip(padded, skeleton, padded[2:], strict=False):
        depth += (token == "(") - (token == ")")
        if token == _OFFSET and (depth or before != "+" or after not in "+-"):
            raise ValueError("An offset is a term of its own: write + offset(x), or + offset(-x) to take it away.")
    return ["1" if token == _OFFSET else token for token in skeleton]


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
            depth, end = 1, end + 1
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
    return Call.parse(" ".join(code), placeholders, "".join(tokens))


def _operator(token: str, before: list[str]) -> str:
    previous = before[-1] if before else ""
    if previous == "**" and token in ("2", "3", "4"):
        return token
    if token == "0" or (token == "1" and previous == "-"):
        raise ValueError("The model always has an intercept: take the '0' or '- 1' out of the formula.")
    if token == "%":
        raise ValueError("For b nested in a, write a / b in place of a + b %in% a.")
    if token not in ("+", "-", "*", "/", ":", "**", "(", ")", "1"):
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
                if (count := most_terms(left)) == 1:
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
