"""Fits and comparisons to netCDF and back. The file holds data only, so loading it runs no code."""

import contextlib
from importlib.metadata import version
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bayesapprox.comparison.judge import Round
from bayesapprox.comparison.result import Comparison
from bayesapprox.core.capabilities import log_prior_mass
from bayesapprox.core.density import Density
from bayesapprox.fits.approximation import Approximation, Draws, Evidence, Gaussian, Point
from bayesapprox.fits.conjugate import ExactFamily, NormalGamma
from bayesapprox.fits.linearised import Linearised
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import Dense
from bayesapprox.posteriors.log_density import LogDensity
from bayesapprox.posteriors.posterior import Posterior
from bayesapprox.storage import arviz, files, netcdf
from bayesapprox.storage.description import Indescribable, Reader, Writer, as_given
from bayesapprox.tables.design.encoding import Encoding
from bayesapprox.tables.problem import TablePosterior

__all__ = ["load", "save"]

#: The forms of fit, and the attributes that their constructors take after the density.
_FORMS: dict[str, tuple[type[Approximation], tuple[str, ...]]] = {
    "point": (Point, ("chains", "weights")),
    "draws": (Draws, ("chains", "weights")),
    "gaussian": (Gaussian, ("centre", "curvature.root")),
    "linearised": (Linearised, ("centre", "curvature.root")),
    "normal-gamma": (NormalGamma, ("centre", "root", "shape", "rate")),
    "exact-family": (ExactFamily, ()),  # worked out again from the data
}
_COMPARISON = "rounds", "metric", "tolerance", "inputs", "judged", "seed"
_OWN = "own"  # stands for a model or a regularizer that holds the user's code
# ArviZ's groups are kept small, since `load(path).to_arviz()` gives them in full.
_DRAWS, _MOST_CELLS, _MOST_ROWS = 2000, 500_000, 1000


def save(saved: Approximation | Comparison, path: files.PathLike) -> None:
    """Write a fit or a comparison to a netCDF file, in one step. The file holds the training data."""
    files.write(path, to_bytes(saved))


def load(path: files.PathLike, *, model: Any = None, regularizer: Any = None) -> Any:
    """The Approximation or the Comparison that `save` wrote, which predicts exactly as it did.

    Built-in models and priors are rebuilt. A `model` (or LogDensity) or a `regularizer` that holds your own code is
    not in the file: pass it again, and it is checked against the saved log density.
    """
    document, numbers = netcdf.unpack(Path(path))
    try:
        return _FitReader(numbers, document, model, regularizer).build(document["contents"])
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ValueError(f"Cannot load {str(path)!r}: {str(error).rstrip('.')}.") from error


def to_bytes(saved: Approximation | Comparison) -> bytes:
    writer = _FitWriter()
    posterior, contents = writer.posterior(saved.posterior), writer.describe(saved)
    document = {"written_by": version("bayesapprox"), "posterior": posterior, "contents": contents}
    document["probes"] = writer.probes(saved.posterior)
    if _OWN not in (posterior["model"], posterior.get("regularizer")):
        try:
            _FitReader(writer.numbers, document, None, None)
        except ValueError as error:
            raise ValueError(
                "This could not be loaded again: its model, prior or rows were changed after the posterior was built. "
                "Build the Posterior afresh, and fit that."
            ) from error
    return netcdf.pack(_groups(saved), document, writer.numbers)


def round_to_bytes(done: Round, posterior: Density) -> bytes:
    """One temperature of a sweep, without the posterior and its data."""
    writer = _FitWriter()
    document = {"posterior": {"names": posterior.names}, "contents": writer.describe(done)}
    return netcdf.pack({}, document | {"probes": writer.probes(posterior)}, writer.numbers)


def load_round(path: Path, posterior: Density) -> Round:
    document, numbers = netcdf.unpack(path)
    return _FitReader(numbers, document, None, None, posterior).build(document["contents"])


class _FitWriter(Writer):
    def __init__(self) -> None:
        super().__init__()
        self._widest: dict[tuple[float, str], Approximation] = {}

    def describe(self, value: Any) -> Any:
        if isinstance(value, Comparison):
            return {"comparison": {name: self.describe(getattr(value, name)) for name in _COMPARISON}}
        return self._fit(value) if isinstance(value, Approximation) else super().describe(value)

    def _fit(self, fit: Approximation) -> Any:
        form = next((name for name, (kind, _) in _FORMS.items() if type(fit) is kind), None)
        if form is None:
            raise ValueError(
                f"Only a fit from Approximation.from_point, from_gaussian or from_draws can be saved, got a "
                f"{type(fit).__name__}."
            )
        at = fit.posterior.beta, fit.posterior.tempering
        if at not in self._widest or not isinstance(fit, Point):
            self._widest[at] = fit
        labels = {name: getattr(fit, name) for name in ("method", "warnings", "diagnostics", "exact", "sampler")}
        return {
            "fit": form,
            "at": at,
            "state": self.describe([attrgetter(name)(fit) for name in _FORMS[form][1]]),
            "labels": self.describe(labels | {"evidence": _evidence(fit)}),
        }

    def posterior(self, posterior: Density) -> dict[str, Any]:
        found: dict[str, Any] = {"model": _OWN, "names": posterior.names, "at": (posterior.beta, posterior.tempering)}
        if not isinstance(posterior, Posterior):
            return found
        inputs = posterior.model.inputs
        found |= {"regularizer": _OWN, "labels": inputs.labels, "flat": inputs.flat}
        found |= {"X": self.describe(posterior.X), "y": self.describe(posterior.y)}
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


class _FitReader(Reader):
    def __init__(
        self, numbers: Array, document: Any, model: Any, regularizer: Any, live: Density | None = None
    ) -> None:
        super().__init__(numbers)
        saved = document["posterior"]
        self._posterior = live or self._rebuild(saved, model, regularizer)
        if list(self._posterior.names) != list(saved["names"]):
            raise ValueError(f"it has the weights {saved['names']}, but this model has {list(self._posterior.names)}")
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
            if not isinstance(model, LogDensity):
                raise ValueError("it was fitted to a LogDensity, which is not in the file. Pass it as model=")
            return model.at(beta)
        given = {"model": model, "regularizer": regularizer}
        if missing := [part for part in given if given[part] is None and saved[part] == _OWN]:
            raise ValueError(
                f"it was fitted with your own {' and '.join(missing)}, and code is never saved. Pass "
                f"{' and '.join(f'{part}=' for part in missing)} again (--model FILE.py:NAME on the command line)"
            )
        model, regularizer = (self.build(saved[part]) if given[part] is None else given[part] for part in given)
        X, y = as_given(self.build(saved["X"]), saved["labels"], saved["flat"]), self.build(saved["y"])
        if "table" not in saved:
            return Posterior(model, X, y, regularizer, beta=beta, tempering=tempering)
        encoding, assumptions, notices = saved["table"]
        posterior = TablePosterior(model, X, y, regularizer, beta=beta, tempering=tempering)
        return posterior.remember(Encoding.from_json(encoding), assumptions, notices)

    def _at(self, beta: float, tempering: str) -> Density:
        if (beta, tempering) not in self._densities:
            self._densities[beta, tempering] = self._posterior.at(beta, tempering=tempering)
        return self._densities[beta, tempering]

    def build(self, description: Any) -> Any:
        match description:
            case {"comparison": parts}:
                return Comparison(self._posterior, *(self.build(parts[name]) for name in _COMPARISON))
            case {"fit": form, "at": at, "state": state, "labels": described}:
                kind: Any = _FORMS[form][0]
                density, labels = self._at(*at), self.build(described)
                parts = [density.conjugate()] if kind is ExactFamily else self.build(state)  # type: ignore[attr-defined]
                if issubclass(kind, Gaussian):
                    density, parts[1] = density.unconstrained(), Dense(parts[1])
                return kind(density, *parts, log_evidence=labels.pop("evidence"), **labels)
        return super().build(description)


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
        return (arviz.groups(fit, _DRAWS, rng, cells=0) if fit else {}) | {"comparison": xr.Dataset(columns)}
    posterior = saved.posterior
    small = isinstance(posterior, Posterior) and posterior.model.batched and posterior.y.size <= _MOST_ROWS
    return arviz.groups(saved, _DRAWS, rng, cells=_MOST_CELLS if small else 0)
