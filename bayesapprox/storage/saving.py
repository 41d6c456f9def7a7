"""Fits and comparisons to netCDF and back. The file holds data only, so loading it runs no code."""

import contextlib
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bayesapprox.comparison.result import Comparison
from bayesapprox.comparison.rounds import Round
from bayesapprox.core.capabilities import log_prior_mass
from bayesapprox.core.density import Density
from bayesapprox.core.space import Space
from bayesapprox.core.wording import either
from bayesapprox.fits.approximation import Approximation, Evidence, Gaussian, Point
from bayesapprox.fits.conjugate import ExactFamily
from bayesapprox.models.frequencies import Fractional
from bayesapprox.numerics.arrays import Array
from bayesapprox.posteriors.bridge import Bridged, from_pymc
from bayesapprox.posteriors.posterior import Posterior
from bayesapprox.storage import arviz, files, netcdf
from bayesapprox.storage.description import Indescribable, Reader, Writer, as_given
from bayesapprox.storage.schema import NAMES
from bayesapprox.tables.design.encoding import Encoding
from bayesapprox.tables.names import listing
from bayesapprox.tables.problem import TablePosterior
from bayesapprox.tables.reading.cells import EXACT

__all__ = ["load", "save"]

_OWN = "own"  # stands for a model or a regularizer that holds the user's code
# ArviZ's groups are kept small, since `load(path).to_arviz()` gives them in full.
_DRAWS, _MOST_CELLS, _MOST_ROWS, _MOST_WEIGHTS = 2000, 500_000, 1000, 1_000_000


def save(saved: Approximation | Comparison, path: files.PathLike) -> None:
    """Write a fit or a comparison to a netCDF file, in one step. The file holds the training data."""
    files.write(path, to_bytes(saved))


def load(path: files.PathLike, *, model: Any = None, regularizer: Any = None) -> Any:
    """The Approximation or the Comparison that `save` wrote, which predicts exactly as it did.

    Built-in models and priors are rebuilt. A `model` or a `regularizer` that holds your own code is not in the file:
    pass it again, and it is checked against the saved log density. `model` also takes a LogDensity, a PyMC or Bambi
    model, or the posterior from `from_numpyro`.
    """
    return read(Path(path), model=model, regularizer=regularizer)


def read(path: Path, **given: Any) -> Any:
    document, numbers = netcdf.unpack(path)
    try:
        return _FitReader(numbers, document, **given).build(document["contents"])
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ValueError(f"Cannot load {str(path)!r}: {str(error).rstrip('.')}.") from error


def to_bytes(saved: Approximation | Comparison) -> bytes:
    writer = _FitWriter()
    posterior = writer.posterior(saved.posterior)
    document = {"posterior": posterior} | writer.document(saved, saved.posterior)
    if _OWN not in (posterior["model"], posterior.get("regularizer")):
        try:
            _FitReader(writer.numbers, document)
        except ValueError as error:
            raise ValueError(
                "This could not be loaded again: its model, prior or rows were changed after the posterior was built. "
                "Build the Posterior afresh, and fit that."
            ) from error
    return netcdf.pack(_groups(saved), document, writer.numbers)


def round_to_bytes(done: Round, posterior: Density) -> bytes:
    """One temperature of a sweep, without the posterior and its data."""
    writer = _FitWriter()
    return netcdf.pack({}, writer.document(done, posterior), writer.numbers)


class _FitWriter(Writer):
    def __init__(self) -> None:
        super().__init__()
        self._widest: dict[tuple[float, str], Approximation] = {}

    def document(self, saved: Any, posterior: Density) -> dict[str, Any]:
        parts = {"written_by": version("bayesapprox"), "contents": self.describe(saved)}
        space = {name: self.describe(part) for name, part in _space(posterior.space).items()}
        return parts | {"space": space, "probes": self.probes(posterior)}

    def describe(self, value: Any) -> Any:
        if not isinstance(value, Approximation):
            return super().describe(value)
        if type(value) not in NAMES:
            raise ValueError(
                f"Only a fit from Approximation.from_point, from_gaussian or from_draws can be saved, got a "
                f"{type(value).__name__}."
            )
        at = value.posterior.beta, value.posterior.tempering
        if at not in self._widest or not isinstance(value, Point):
            self._widest[at] = value
        described = super().describe(value)
        described["with"]["evidence"] = self.describe(_evidence(value))
        return described | {"at": at}

    def posterior(self, posterior: Density) -> dict[str, Any]:
        found: dict[str, Any] = {"model": _OWN, "at": (posterior.beta, posterior.tempering)}
        if isinstance(posterior, Bridged):
            return found | {"library": posterior.program.library, "prior_terms": posterior.program.prior_terms}
        if not isinstance(posterior, Posterior):
            return found
        inputs = posterior.model.inputs
        found |= {"regularizer": _OWN, "labels": inputs.labels, "flat": inputs.flat}
        found |= {"X": self.describe(posterior.X), "y": self.describe(posterior.y)}
        found |= {"frequency": self.describe(posterior.frequency), "row_labels": self.describe(_row_labels(posterior))}
        for part in ("model", "regularizer"):
            with contextlib.suppress(Indescribable):
                found[part] = self.describe(getattr(posterior, part))
        if isinstance(posterior, TablePosterior):
            found["table"] = posterior.encoding.to_json(), posterior.assumptions, posterior.notices
        return found

    def probes(self, posterior: Density) -> list[Any]:
        """The log density at a few weights for each temperature described, by which a rebuilt posterior is checked."""
        found = []
        for at, fit in self._widest.items() or [((posterior.beta, posterior.tempering), None)]:
            density = fit.posterior if fit else posterior
            W = fit.sample(4) if fit else density.init[None]
            # A point estimate alone could sit where two different models agree.
            shares = np.random.default_rng(0).uniform(0.5, 1, W.shape)
            W = np.vstack([W, density.init + shares * (W - density.init)])
            found.append([at, self.describe(W), self.describe(density.metered().evaluate(W))])
        return found


def _evidence(fit: Approximation) -> Evidence:
    """Saving never starts a sampler."""
    sampled = fit.sampler or log_prior_mass(fit.posterior) is None
    if sampled and "evidence" not in vars(fit):
        return Evidence(None, note="The evidence takes sampling, and was not computed before the fit was saved.")
    return fit.evidence


def _row_labels(posterior: Posterior) -> Array | None:
    """They serve only in messages, so any but small whole numbers are kept as text."""
    labels = posterior.row_labels
    if labels is None or (labels.dtype.kind == "i" and np.abs(labels).max() < EXACT):
        return labels
    return np.array(list(map(str, labels)))


def _space(space: Space) -> dict[str, Any]:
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


class _FitReader(Reader):
    def __init__(
        self, numbers: Array, document: Any, model: Any = None, regularizer: Any = None, live: Density | None = None
    ) -> None:
        super().__init__(numbers)
        self._posterior = live or self._rebuild(document["posterior"], model, regularizer)
        # Which form of the map a bounded weight takes depends on its starting value, and on the release.
        own, centred = self._posterior.space, self.build(document["space"]["centred"])
        if len(centred) == len(own) and not np.array_equal(centred, _space(own)["centred"]):
            bounds = replace(own.bounds, centred=np.array(centred))
            self._posterior = self._posterior._with(space=replace(own, bounds=bounds))
        space = _space(self._posterior.space)
        for part, described in document["space"].items():
            saved, here = self.build(described), space[part]
            if not (here == saved if isinstance(here, list) else np.allclose(here, saved, 1e-9, 1e-12, equal_nan=True)):
                raise ValueError(f"its weights have the {part} {listing(saved)}, but this model's have {listing(here)}")
        self._densities = {(self._posterior.beta, self._posterior.tempering): self._posterior}
        rows = len(getattr(self._posterior, "y", "1"))
        for at, W, expected in self.build([[list(at), W, values] for at, W, values in document["probes"]]):
            found = self._at(*at).metered().evaluate(W)
            # An automatic Z_E is right to 1e-6 a row.
            if not np.allclose(found, expected, rtol=1e-10, atol=2e-6 * rows * max(1, at[0]), equal_nan=True):
                raise ValueError(
                    f"at β = {at[0]:g} this model and regularizer do not give the log density that was saved. Pass "
                    "the ones that were fitted, unchanged"
                )

    def _rebuild(self, saved: Any, model: Any, regularizer: Any) -> Density:
        beta, tempering = saved["at"]
        if "y" not in saved:
            return _whole_posterior(saved, model).at(beta, tempering=tempering)
        given = {"model": model, "regularizer": regularizer}
        if missing := [part for part in given if given[part] is None and saved[part] == _OWN]:
            raise ValueError(
                f"it was fitted with your own {' and '.join(missing)}, and code is never saved. Pass "
                f"{either(' and '.join(f'{part}=' for part in missing), '--model FILE.py:NAME')} again"
            )
        model, regularizer = (self.build(saved[part]) if given[part] is None else given[part] for part in given)
        X, y = as_given(self.build(saved["X"]), saved["labels"], saved["flat"]), self.build(saved["y"])
        frequency, row_labels = self.build(saved.get("frequency")), self.build(saved.get("row_labels"))
        kind = TablePosterior if "table" in saved else Posterior
        frequency = None if frequency is None else Fractional(frequency)
        posterior = kind(model, X, y, regularizer, beta=beta, tempering=tempering, frequency=frequency)
        posterior._set(row_labels=None if row_labels is None else np.asarray(row_labels))
        if isinstance(posterior, TablePosterior):
            encoding, assumptions, notices = saved["table"]
            return posterior.remember(Encoding.from_json(encoding), assumptions, notices)
        return posterior

    def _at(self, beta: float, tempering: str) -> Density:
        if (beta, tempering) not in self._densities:
            self._densities[beta, tempering] = self._posterior.at(beta, tempering=tempering)
        return self._densities[beta, tempering]

    def record(self, kind: Any, fields: dict[str, Any], description: Any) -> Any:
        if not issubclass(kind, Approximation):
            return kind(self._posterior, **fields) if kind is Comparison else kind(**fields)
        density: Any = self._at(*description["at"])
        if kind is ExactFamily:
            fields["family"] = density.conjugate()
        density = density.unconstrained() if issubclass(kind, Gaussian) else density
        return kind(density, log_evidence=fields.pop("evidence"), **fields)


def _whole_posterior(saved: Any, given: Any) -> Density:
    """A posterior that is all the user's code, with its data inside it."""
    if isinstance(given, Density):
        return given.declared
    library = saved.get("library")
    if library in ("PyMC", "Bambi") and given is not None:
        return from_pymc(given, prior_terms=saved["prior_terms"])
    wanted = "from_numpyro(model, args)" if library == "NumPyro" else "it"
    raise ValueError(
        f"it was fitted to a {f'{library} model' if library else 'LogDensity'}, and code is never saved. Pass "
        f"{either(f'{wanted} as model=', '--model FILE.py:NAME')}. ArviZ reads the draws from the file without it"
    )


def leading_fit(result: Comparison) -> Approximation | None:
    """At the leading β: the recommended fit, or failing that the reference, or failing that any."""
    done = result.round()
    recommended = done.cheapest.fit if done.cheapest else None
    return recommended or done.reference or next((cell.fit for cell in reversed(done.cells) if cell.fit), None)


def _groups(saved: Approximation | Comparison) -> dict[str, xr.Dataset]:
    """What ArviZ and xarray see. Loading reads none of it."""
    rng = np.random.default_rng(0)
    if isinstance(saved, Comparison):
        fit, table = leading_fit(saved), saved.table.rename_axis("cell")
        columns = {name: ("cell", np.array(table[name].tolist())) for name in table}
        return (arviz.groups(fit, _DRAWS, rng, cells=0, weights=_MOST_WEIGHTS) if fit else {}) | {
            "comparison": xr.Dataset(columns)
        }
    posterior = saved.posterior
    small = (
        isinstance(posterior, Posterior)
        and posterior.model.batched
        and posterior.rows.weighted(np.ones(posterior.y.T.shape)).sum() <= _MOST_ROWS
    )
    return arviz.groups(saved, _DRAWS, rng, cells=_MOST_CELLS if small else 0, weights=_MOST_WEIGHTS)
