"""A Stan program and its data, from any of the forms in which users hold them."""

import base64
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import bridgestan
import numpy as np
import stanli

from bayesapprox.core.density import check_data_names
from bayesapprox.core.wording import option
from bayesapprox.numerics.arrays import first_few
from bayesapprox.posteriors.libraries.stan import data as stan_data
from bayesapprox.posteriors.libraries.stan.model import CompiledStan
from bayesapprox.posteriors.libraries.stan.text import DATA, GENERATED, Declaration, Text

#: stanli has one type of exception, so only its words tell a gap in the interpreter from a fault in the data.
_NOT_IMPLEMENTED = re.compile(r"unsupported|not supported|not implemented|unknown function|no kernel", re.IGNORECASE)
_COMPILE_IT = "Compile the program with BridgeStan, and pass from_stan the bridgestan.StanModel."


@dataclass(frozen=True)
class Source:
    """All that it takes to build the model again in another process, since a `StanModel` cannot be pickled."""

    name: str
    data: Mapping[str, Any]
    #: It has the program's text, or else what makes a `StanModel` of `data=`.
    text: Text | None = None
    compiled: Any = None
    #: When a compiled model was last written.
    modified: int = 0

    def with_data(self, named: Mapping[str, Any]) -> "Source":
        check_data_names(named, self.data_names, "the variables of the program's data block")
        if self.text:
            new = {name: stan_data.as_array(name, value) for name, value in named.items()}
        else:
            new = {name: stan_data.like(name, value, self.data[name]) for name, value in named.items()}
        return replace(self, data={**self.data, **new})

    @property
    def data_names(self) -> list[str]:
        if self.text:
            return [each.name for each in self.text.declarations(DATA)]
        return [name for name in self.data if not name.startswith("_")]

    @property
    def generated(self) -> list[str]:
        """The generated quantities that stanli can give: it has no tuples and no complex numbers."""
        return [each.name for each in self.text.declarations(GENERATED) if _is_real(each)] if self.text else []

    def build(self, cut: Callable[[Text], str], changes: Mapping[str, float]) -> CompiledStan:
        """Of the program that is `cut` from the text, or else of the compiled one, with some data changed."""
        data = stan_data.to_json({**self.data, **changes})
        try:
            if self.text:
                return CompiledStan(stanli.bridgestan_model(mir=_translated(cut(self.text)), name=self.name, data=data))
            return CompiledStan(self.compiled(data=data))
        except RuntimeError as error:
            raise self._refusal(str(error).strip(), changes) from None

    def _refusal(self, message: str, changes: Mapping[str, float]) -> ValueError:
        if self.text and _NOT_IMPLEMENTED.search(message):
            return ValueError(f"stanli, the interpreter, cannot run {self.name!r}. {_COMPILE_IT} It says: {message}")
        lacking = [name for name in self.data_names if name not in self.data and name not in changes]
        if lacking:
            advice = f"The data lack {first_few(map(repr, lacking), 20)}."
            advice += "" if self.data else f" Give them as {option('data')}."
        else:
            advice = "Check the data against the program."
            advice += f" If CmdStan takes them, the fault is stanli's. {_COMPILE_IT}" if self.text else ""
        return ValueError(f"Stan cannot load {self.name!r} with its data: {message}\n{advice}")

    def check_shapes(self, changes: Mapping[str, float]) -> None:
        """stanli counts an array's elements, but would reshape one that is transposed or flat. Stan refuses those."""
        if not self.text:
            return
        declared = [each for each in self.text.declarations(DATA) if np.size(self.data.get(each.name, ()))]
        lengths = {name: int(value) for name, value in self.data.items() if value.dtype.kind == "i" and not value.ndim}
        sizes = {size for each in declared for size in each.sizes} - lengths.keys()
        lengths |= {size: int(size) for size in sizes if size.isdigit()}
        if expressions := sorted(sizes - lengths.keys()):
            probe = self.build(lambda text: text.evaluating(expressions), changes)
            values = probe.generate(np.zeros((1, 1)), slice(1, None), 0)[0]
            lengths |= dict(zip(expressions, map(int, values), strict=True))
        for each in declared:
            shape = tuple(lengths[size] for size in each.sizes)
            given = self.data[each.name].shape
            if given != shape:
                remedy = "Transpose it." if given[::-1] == shape else "Reshape it."
                raise ValueError(
                    f"The program declares {each.name!r} with shape {shape}, but the data have {given}. {remedy}"
                )


def _is_real(declaration: Declaration) -> bool:
    return not declaration.type.startswith(("tuple", "complex"))


@lru_cache(maxsize=256)
def _translated(code: str) -> str:
    """The part of stanli's work that does not depend on the data."""
    return stanli.stan_to_mir(code)


def _hides_a_jacobian(held: Mapping[str, Any]) -> bool:
    """stanli sends a program along with its data, in a form that spells out the functions that it calls."""
    prefix, _, encoded = held.get("__stanli", {}).get("mir", "").partition(":")
    return prefix.startswith("STANLI") and bool(re.search(rb"[a-z]_jacobian(?!_)", base64.b64decode(encoded)))


def read(program: Any, data: Any) -> Source:
    if isinstance(program, bridgestan.StanModel):
        if data is not None:
            raise ValueError("A bridgestan.StanModel holds its data already, so leave data out.")
        maker = partial(bridgestan.StanModel, program.lib_path, seed=program.seed, warn=False)
        held = stan_data.parsed(program.data or "{}", "The model's data")
        if _hides_a_jacobian(held):
            raise ValueError(
                "This program adds to its own Jacobian, which a StanModel made by stanli cannot tell from the density. "
                "Give from_stan the .stan file."
            )
        held = {name: stan_data.like(name, value, value) for name, value in held.items()}
        return Source(program.name(), held, compiled=maker, modified=os.stat(program.lib_path).st_mtime_ns)
    file = getattr(program, "stan_file", program)
    if not isinstance(file, str | os.PathLike) or "{" in os.fspath(file):
        got = "the program's text" if isinstance(file, str) else type(program).__name__
        raise ValueError(
            "program must be the path of a .stan file, a CmdStanPy model made from one, or a bridgestan.StanModel; "
            f"got {got}."
        )
    path = Path(file).expanduser()
    code = stan_data.contents(path, "the Stan program").decode("utf-8-sig", "replace")
    folders = [*map(Path, getattr(program, "stanc_options", {}).get("include-paths", ())), path.resolve().parent]
    try:
        stanli.stan_to_mir(code, folders)
    except RuntimeError as error:
        raise ValueError(str(error).strip().replace("in 'string'", f"in {str(path)!r}", 1)) from None
    text = Text(code, [*folders, Path.cwd()])
    source = Source(path.stem, {}, text)
    for each in text.declarations(DATA):
        if not _is_real(each):
            raise source._refusal(f"the {each.type} data {each.name!r} are not supported", {})
    # As in Stan, the data may hold more than the program declares.
    given = stan_data.read_named(data, "data")
    return source.with_data({name: given[name] for name in source.data_names if name in given})
