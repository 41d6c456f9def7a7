"""The text of a Stan program, and the smaller programs that can be cut from it.

Stan gives one total for the density and one row for all that a program generates. A program that has been cut down to
the statements behind one of these gives that part alone. The text has been accepted by Stan's compiler already.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

_COMMENT_OR_STRING = r'//[^\n]*|/\*.*?\*/|"[^"\n]*"'
_INCLUDE = re.compile(rf"""#include\s*(?:"([^"]*)"|<([^>]*)>|'([^']*)'|(\S+))|{_COMMENT_OR_STRING}""", re.DOTALL)
_TOKEN = re.compile(rf"{_COMMENT_OR_STRING}|\d+\.?\d*(?:[eE][-+]?\d+)?i?|\w+|\.?[-+*/]=|[<>=!]=|\S", re.DOTALL)
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_ASSIGNMENTS = {"=", "+=", "-=", "*=", "/=", ".*=", "./="}
_HEADERS = {"for", "while", "if", "profile"}
#: These types are square if they are declared with one size.
_SQUARE = {"corr_matrix", "cov_matrix", "cholesky_factor_corr", "cholesky_factor_cov"}
_TYPES = {"array", "tuple", "int", "real", "complex", "complex_vector", "complex_row_vector", "complex_matrix"}
_TYPES |= {"vector", "row_vector", "simplex", "unit_vector", "ordered", "positive_ordered", "sum_to_zero_vector"}
_TYPES |= {"matrix", "row_stochastic_matrix", "column_stochastic_matrix", "sum_to_zero_matrix", *_SQUARE}
DATA, PARAMETERS, TRANSFORMED, GENERATED = "data", "parameters", "transformed parameters", "generated quantities"
_UP_TO_PARAMETERS = "functions", DATA, "transformed data", PARAMETERS


@dataclass(frozen=True)
class Declaration:
    name: str
    #: Without any `array`, such as "vector".
    type: str
    #: An expression for the length of each axis.
    sizes: tuple[str, ...]

    @property
    def is_matrix(self) -> bool:
        return "matrix" in self.type or self.type in _SQUARE

    def without_constraints(self) -> str:
        """The statement that declares a real variable of the same name and shape, which may take any values."""
        if self.is_matrix:
            kind, axes = "matrix", 2
        elif self.type == "real":
            kind, axes = "real", 0
        else:
            kind, axes = "row_vector" if self.type == "row_vector" else "vector", 1
        outer = ", ".join(self.sizes[: len(self.sizes) - axes])
        inner = ", ".join(self.sizes[len(self.sizes) - axes :])
        return f"array[{outer}] " * bool(outer) + kind + f"[{inner}]" * bool(inner) + f" {self.name};"


@dataclass(frozen=True)
class Statement:
    """A simple statement, or a compound one: then `code` is its header, and `bodies` are what it governs."""

    code: str
    #: The words and symbols of `code` that lie within no brackets. An opening bracket stands for all that it holds.
    tokens: Sequence[str]
    bodies: Sequence[Sequence["Statement"]] = ()
    declaration: Declaration | None = None

    @property
    def written(self) -> str | None:
        """The variable that a simple statement declares or assigns to."""
        if self.declaration:
            return self.declaration.name
        return self.tokens[0] if _ASSIGNMENTS.intersection(self.tokens) else None

    @property
    def adds_to_target(self) -> bool:
        return self.written == "target" or "~" in self.tokens


class Text:
    """A program's blocks, with every included file in its place."""

    def __init__(self, code: str, folders: Sequence[Path]) -> None:
        self.code = _with_includes(code, folders)
        matches = [match for match in _TOKEN.finditer(self.code) if not match[0].startswith(("//", "/*"))]
        self._tokens = [match[0] for match in matches]
        self._spans = [match.span() for match in matches]
        self._blocks = {" ".join(header.tokens): header.bodies[0] for header in self._definitions(0, len(matches))}
        self._slices: dict[frozenset[str], str] = {}

    def declarations(self, block: str) -> list[Declaration]:
        return [statement.declaration for statement in self._blocks.get(block, ()) if statement.declaration]

    @cached_property
    def declares_jacobian(self) -> bool:
        """Whether the transformed parameters add to the Jacobian."""
        words = _words(_code(self._blocks.get(TRANSFORMED, ())))
        return any(word == "jacobian" or word.endswith("_jacobian") for word in words)

    @cached_property
    def random(self) -> set[str]:
        """The generated quantities that depend on random numbers."""
        names = (each.name for each in self.declarations(GENERATED))
        return {name for name in names if any(word.endswith("_rng") for word in _words(self._generating([name])))}

    def whole(self, generated: Collection[str]) -> str:
        """With its density, and only so much of its last block as those generated quantities need."""
        return self._program([*_UP_TO_PARAMETERS, TRANSFORMED, "model"]) + _block(
            GENERATED, self._generating(generated)
        )

    def generator(self, generated: Collection[str]) -> str:
        """The same without the model block, which nothing generated depends on, and with unconstrained parameters.

        It is thus given their values as they are. To unconstrain them would take stanli ten times as long as the rest.
        """
        parameters = "\n".join(each.without_constraints() for each in self.declarations(PARAMETERS))
        return (
            self._program(_UP_TO_PARAMETERS[:-1])
            + _block(PARAMETERS, parameters)
            + self._program([TRANSFORMED])
            + _block(GENERATED, self._generating(generated))
        )

    def transform(self, last: str | None = None) -> str:
        """With the parameters alone, up to the `last`. Its log density is the log Jacobian of their constraints."""
        statements = list(self._blocks.get(PARAMETERS, ()))
        while last and last != statements[-1].written:
            statements.pop()
        return self._program(_UP_TO_PARAMETERS[:-1]) + _block(PARAMETERS, _code(statements)) + _block(TRANSFORMED, "")

    def jacobian(self) -> str:
        """Its log density is the whole log Jacobian, with the terms that the program declares for itself."""
        functions = _code(self._blocks.get("functions", ()), lambda statement: not statement.adds_to_target, True)
        return _block("functions", functions) + self._program([*_UP_TO_PARAMETERS[1:], TRANSFORMED])

    def evaluating(self, sizes: Sequence[str]) -> str:
        """It has one parameter, and then generates the values of these integer expressions of the data."""
        generated = f"array[{len(sizes)}] int values_of_sizes_ = {{{', '.join(sizes)}}};"
        unused = _block(PARAMETERS, "real unused_parameter_;")
        return self._program(_UP_TO_PARAMETERS[:2]) + unused + _block(GENERATED, generated)

    def _program(self, blocks: Sequence[str]) -> str:
        return "".join(_block(name, _code(self._blocks[name])) for name in blocks if name in self._blocks)

    def _generating(self, names: Collection[str]) -> str:
        """The statements of the last block that can affect these variables: a backward slice."""
        needed = set(names)

        def is_needed(statement: Statement) -> bool:
            steers = statement.tokens[0] in ("break", "continue")
            return bool(needed) and (steers or statement.written in needed)

        key = frozenset(names)
        while key not in self._slices:
            code = _code(self._blocks.get(GENERATED, ()), is_needed)
            if needed >= _words(code):
                self._slices[key] = code
            needed |= _words(code)
        return self._slices[key]

    def _between(self, start: int, end: int) -> str:
        return self.code[self._spans[start][0] : self._spans[end - 1][1]] if end > start else ""

    def _part(self, start: int, end: int, bodies: Sequence[Sequence[Statement]] = ()) -> Statement:
        tokens = [self._tokens[place] for place in _outermost(self._tokens, start, end)]
        return Statement(self._between(start, end), tokens, bodies)

    def _definitions(self, start: int, end: int) -> Iterator[Statement]:
        """The blocks of the program, or the functions of its first block: each is a header and a body in braces."""
        for place in _outermost(self._tokens, start, end):
            if self._tokens[place] == "{":
                after = _after_bracket(self._tokens, place)
                read = self._definitions if self._tokens[start] == "functions" else self._statements
                yield self._part(start, place, [list(read(place + 1, after - 1))])
                start = after
            elif self._tokens[place] == ";":  # A function may be declared before it is defined.
                yield self._part(start, place + 1)
                start = place + 1

    def _statements(self, start: int, end: int) -> Iterator[Statement]:
        while start < end:
            statements, start = self._next(start)
            yield from statements

    def _next(self, start: int) -> tuple[list[Statement], int]:
        """The statement that begins at a token, and the place of the token after it."""
        tokens = self._tokens
        if tokens[start] == "{" or (tokens[start] in _HEADERS and tokens[start + 1] == "("):
            header_end = start if tokens[start] == "{" else _after_bracket(tokens, start + 1)
            body, end = self._body(header_end)
            bodies = [body]
            if tokens[start] == "if" and tokens[end] == "else":
                body, end = self._body(end + 1)
                bodies.append(body)
            return [self._part(start, header_end, bodies)], end
        end = tokens.index(";", start) + 1
        return self._declared(start, end) if tokens[start] in _TYPES else [self._part(start, end)], end

    def _declared(self, start: int, end: int) -> list[Statement]:
        """A statement for each variable of a declaration such as `array[n] real<lower=0> a = 1, b;`."""
        tokens = self._tokens
        places = list(_outermost(tokens, start, end))
        sizes: list[str] = []
        if tokens[start] == "array":
            sizes = self._listed(places[1])
            places = places[2:]
        kind = tokens[places[0]]
        if tokens[places[1]] == "<":
            places = places[[tokens[place] for place in places].index(">") :]
        if tokens[places[1]] == "[":
            own = self._listed(places[1])
            sizes += 2 * own if kind in _SQUARE and len(own) == 1 else own
        first = next(place for place in places[1:] if tokens[place] not in _CLOSING)
        separators = [first - 1, *(place for place in places if tokens[place] in (",", ";"))]
        return [
            Statement(
                f"{self._between(start, first)} {self._between(before + 1, after)};",
                [kind],
                declaration=Declaration(tokens[before + 1], kind, tuple(sizes)),
            )
            for before, after in pairwise(separators)
        ]

    def _listed(self, opening: int) -> list[str]:
        """The expressions that commas separate within a pair of brackets."""
        closing = _after_bracket(self._tokens, opening) - 1
        commas = [place for place in _outermost(self._tokens, opening + 1, closing) if self._tokens[place] == ","]
        return [self._between(before + 1, after) for before, after in pairwise([opening, *commas, closing])]

    def _body(self, start: int) -> tuple[list[Statement], int]:
        if self._tokens[start] == "{":
            end = _after_bracket(self._tokens, start)
            return list(self._statements(start + 1, end - 1)), end
        return self._next(start)


def _with_includes(code: str, folders: Sequence[Path]) -> str:
    def replacement(match: re.Match[str]) -> str:
        if match.lastindex is None:
            return match[0]
        name = match[match.lastindex].lstrip("/")
        path = next(folder / name for folder in folders if (folder / name).is_file())
        return _with_includes(path.read_bytes().decode("utf-8-sig", "replace"), folders) + "\n"

    return _INCLUDE.sub(replacement, code)


def _after_bracket(tokens: Sequence[str], opening: int) -> int:
    """The place after the bracket that closes the one at `opening`."""
    depth = 0
    for place in range(opening, len(tokens)):
        depth += (tokens[place] in _CLOSING) - (tokens[place] in _CLOSING.values())
        if not depth:
            break
    return place + 1


def _outermost(tokens: Sequence[str], start: int, end: int) -> Iterator[int]:
    """The places of the tokens that lie within no further brackets. An opening bracket stands for all that it holds."""
    while start < end:
        yield start
        start = _after_bracket(tokens, start) if tokens[start] in _CLOSING else start + 1


def _code(
    statements: Sequence[Statement], keep: Callable[[Statement], bool] = lambda statement: True, headers: bool = False
) -> str:
    """With the simple statements to `keep`. A compound one that is left empty goes too, unless `headers` are kept."""
    lines = []
    for statement in statements:
        bodies = [_code(body, keep, headers) for body in statement.bodies]
        if any(bodies) or (bodies and headers):
            lines.append(statement.code + " else".join(f" {{\n{body}}}" for body in bodies))
        elif not bodies and keep(statement):
            lines.append(statement.code)
    return "".join(f"{line}\n" for line in lines)


def _block(name: str, code: str) -> str:
    return f"{name} {{\n{code}\n}}\n"


def _words(code: str) -> set[str]:
    return {token for token in _TOKEN.findall(code) if token.isidentifier()}
