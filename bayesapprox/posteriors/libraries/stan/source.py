"""A Stan program and its data, from any of the forms in which users hold them."""

import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import bridgestan
import stanio
import stanli

from bayesapprox.core.wording import option
from bayesapprox.numerics.arrays import first_few

_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"[^"\n]*"', re.DOTALL)
_AFTER_THE_PARAMETERS = re.compile(r"\b(transformed\s+parameters|model|generated\s+quantities)\s*\{")


@dataclass(frozen=True)
class Source:
    """All that it takes to build the model again in another process, since a `StanModel` cannot be pickled."""

    name: str
    data: Mapping[str, Any]
    #: Each makes a `StanModel` of `data=`, in JSON. The second has the parameters alone, where there is text to cut.
    whole: Callable[..., Any]
    parameters: Callable[..., Any] | None = None
    #: When a compiled model was last written.
    modified: int = 0

    def build(self, maker: Callable[..., Any], changes: Mapping[str, float]) -> Any:
        try:
            return maker(data=json.dumps({**self.data, **changes}))
        except RuntimeError as error:
            names = first_few((repr(name) for name in self.data if not name.startswith("_")), 20)
            held = f"The data hold {names}." if names else f"No {option('data')} was given."
            raise ValueError(f"Stan cannot load {self.name!r} with its data: {str(error).strip()}\n{held}") from None


def read(program: Any, data: Any) -> Source:
    if isinstance(program, bridgestan.StanModel):
        if data is not None:
            raise ValueError("A bridgestan.StanModel holds its data already, so leave data out.")
        maker = partial(bridgestan.StanModel, program.lib_path, seed=program.seed, warn=False)
        held = _parsed(program.data or "{}", "The model's data")
        return Source(program.name(), held, maker, modified=os.stat(program.lib_path).st_mtime_ns)
    file = getattr(program, "stan_file", program)
    if not isinstance(file, str | os.PathLike) or "{" in os.fspath(file):
        got = "the program's text" if isinstance(file, str) else type(program).__name__
        raise ValueError(
            "program must be the path of a .stan file, a CmdStanPy model made from one, or a bridgestan.StanModel; "
            f"got {got}."
        )
    path = Path(file).expanduser()
    text = _contents(path, "the Stan program").decode("utf-8-sig", "replace")
    folders = [*getattr(program, "stanc_options", {}).get("include-paths", ()), path.resolve().parent]
    try:
        whole = _interpreted(text, path.stem, folders)
    except RuntimeError as error:
        raise ValueError(str(error).strip().replace("in 'string'", f"in {str(path)!r}", 1)) from None
    return Source(path.stem, _data(data), whole, _parameters_alone(text, path.stem, folders))


def _interpreted(text: str, name: str, folders: list[Any]) -> Callable[..., Any]:
    return partial(stanli.bridgestan_model, mir=stanli.stan_to_mir(text, folders), name=name)


def _parameters_alone(text: str, name: str, folders: list[Any]) -> Callable[..., Any] | None:
    """The program up to the end of its parameters, whose log density is the log Jacobian."""
    code = _COMMENT_OR_STRING.sub(lambda match: " " * len(match[0]), text)
    end = _AFTER_THE_PARAMETERS.search(code)
    try:
        return _interpreted(text[: end.start() if end else None] + "\ntransformed parameters {}", name, folders)
    except RuntimeError:  # a later block came in by #include
        return None


def _data(data: Any) -> dict[str, Any]:
    if isinstance(data, str | os.PathLike):
        return _parsed(_contents(Path(data).expanduser(), "the data"), repr(os.fspath(data)))
    if data is not None and not isinstance(data, Mapping):
        raise ValueError(f"data must be a dict or the path of a JSON file, got {type(data).__name__}.")
    listed = {name: _listed(value) for name, value in (data or {}).items()}
    try:
        return _parsed(stanio.dump_stan_json(listed), "data")
    except TypeError as error:
        raise ValueError(f"data must hold numbers and arrays of them: {error}.") from None


def _listed(value: Any) -> Any:
    """Whatever array it is. The mask of a masked array is kept, as nulls that Stan refuses."""
    return list(value) if isinstance(value, range) else value.tolist() if hasattr(value, "tolist") else value


def _parsed(text: str | bytes, what: str) -> dict[str, Any]:
    try:
        found = json.loads(text, parse_constant=str)  # Stan reads infinities and NaN from strings
    except ValueError as error:
        raise ValueError(f"{what} is not JSON: {error}. From R, write it with cmdstanr::write_stan_json.") from None
    if not isinstance(found, dict):
        raise ValueError(f"{what} must hold one JSON object, with an entry for each variable of the data block.")
    return found


def _contents(path: Path, what: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ValueError(f"Cannot read {what} {str(path)!r}: {error.strerror}. Check the path.") from None
