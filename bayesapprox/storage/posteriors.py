"""A posterior and its parameter space as plain data, and back."""

import contextlib
from dataclasses import replace
from typing import Any

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.space import Space
from bayesapprox.core.wording import either
from bayesapprox.models.frequencies import Fractional
from bayesapprox.numerics.arrays import Array
from bayesapprox.posteriors.bridge import Bridged
from bayesapprox.posteriors.libraries import bridge_for
from bayesapprox.posteriors.posterior import Posterior
from bayesapprox.storage.description import Indescribable, Reader, Writer, as_given
from bayesapprox.tables.design.encoding import Encoding
from bayesapprox.tables.names import listing
from bayesapprox.tables.posterior import TablePosterior
from bayesapprox.tables.reading.cells import EXACT

#: Stands for a model or a regularizer that holds the user's code.
OWN = "own"
#: The libraries whose models are given their data apart, with the call that joins the two.
_HOLDS_NO_DATA = {"NumPyro": "from_numpyro(model, args)", "Stan": "from_stan(program, data)"}


def describe(posterior: Density, writer: Writer) -> dict[str, Any]:
    found: dict[str, Any] = {"model": OWN, "at": (posterior.beta, posterior.tempering)}
    if isinstance(posterior, Bridged):
        return found | {"library": posterior.program.library, **posterior.program.options}
    if not isinstance(posterior, Posterior):
        return found
    inputs = posterior.model.inputs
    found |= {"regularizer": OWN, "labels": inputs.labels, "flat": inputs.flat, "image": inputs.image}
    rows = {"X": posterior.X, "y": posterior.y, "frequency": posterior.frequency, "row_labels": _row_labels(posterior)}
    found |= {name: writer.describe(values) for name, values in rows.items()}
    for part in ("model", "regularizer"):
        with contextlib.suppress(Indescribable):
            found[part] = writer.describe(getattr(posterior, part))
    if isinstance(posterior, TablePosterior):
        found["table"] = posterior.encoding.to_json(), posterior.assumptions, posterior.notices
    return found


def _row_labels(posterior: Posterior) -> Array | None:
    """They serve only in messages, so any but small whole numbers are kept as text."""
    labels = posterior.row_labels
    if labels is None or (labels.dtype.kind == "i" and np.abs(labels).max() < EXACT):
        return labels
    return np.array(list(map(str, labels)))


def rebuild(saved: Any, reader: Reader, model: Any, regularizer: Any) -> Density:
    """`model` and `regularizer` are what the user has passed again, or None."""
    beta, tempering = saved["at"]
    if "y" not in saved:
        return _passed_whole(saved, model).at(beta, tempering=tempering)
    given = {"model": model, "regularizer": regularizer}
    if missing := [part for part in given if given[part] is None and saved[part] == OWN]:
        raise ValueError(
            f"it was fitted with your own {' and '.join(missing)}, and code is never saved. Pass "
            f"{either(' and '.join(f'{part}=' for part in missing), '--model FILE.py:NAME')} again"
        )
    model, regularizer = (reader.build(saved[part]) if given[part] is None else given[part] for part in given)
    X, y, frequency, row_labels = (reader.build(saved.get(name)) for name in ("X", "y", "frequency", "row_labels"))
    X = as_given(X, saved["labels"], saved["flat"])
    frequency = None if frequency is None else Fractional(frequency)
    X = X.reshape(len(X), *saved["image"]) if saved.get("image") else X
    kind = TablePosterior if "table" in saved else Posterior
    posterior = kind(model, X, y, regularizer, beta=beta, tempering=tempering, frequency=frequency)
    posterior._set(row_labels=None if row_labels is None else np.asarray(row_labels))
    if isinstance(posterior, TablePosterior):
        encoding, assumptions, notices = saved["table"]
        return posterior.remember(Encoding.from_json(encoding), assumptions, notices)
    return posterior


def _passed_whole(saved: Any, given: Any) -> Density:
    """A posterior that is all the user's code, with its data inside it."""
    if isinstance(given, Density):
        return given.declared
    library = saved.get("library")
    bridge = bridge_for(given)
    if bridge and library and not {library, bridge.name} & _HOLDS_NO_DATA.keys():
        return bridge.open(given, **{key: saved[key] for key in saved.keys() - {"model", "at", "library"}})
    kind = f"{library} model" if library else "LogDensity"
    passing = f"{_HOLDS_NO_DATA.get(library, 'it')} as model="
    raise ValueError(
        f"it was fitted to a {kind}, and code is never saved. Pass {either(passing, '--model FILE.py:NAME')}. "
        "ArviZ reads the draws from the file without it"
    )


def space_record(space: Space) -> dict[str, Any]:
    """A Gaussian lies in the coordinates u, so the map w = g(u) is recorded too, by its values at two points."""
    size = len(space.transform.unconstrain(space.init))
    u = np.array([[-1.0], [0.5]]) * np.linspace(0.5, 1, size)
    return {
        "names": list(space.names),
        "shapes": [[name, list(shape)] for name, shape in (space.shapes or {}).items()],
        "bounds": np.c_[space.bounds.low, space.bounds.high],
        "centred": space.bounds.bounded & ~space.bounds.logarithmic,
        "transform": space.transform.constrain(u).T,
    }


def in_space(posterior: Density, saved: dict[str, Any]) -> Density:
    """The posterior in the coordinates of a `space_record`. One with other weights or another map is refused."""
    space = posterior.space
    centred = np.array(saved["centred"])
    # Which form of the map a bounded weight takes depends on its starting value, and on the release.
    if len(centred) == len(space) and (centred != space_record(space)["centred"]).any():
        posterior = posterior._with(space=replace(space, bounds=replace(space.bounds, centred=centred)))
    for part, here in space_record(posterior.space).items():
        then = saved.get(part, here)
        if not (here == then if isinstance(here, list) else np.allclose(here, then, 1e-9, 1e-12, equal_nan=True)):
            raise ValueError(f"its weights have the {part} {listing(then)}, but this model's have {listing(here)}")
    return posterior
