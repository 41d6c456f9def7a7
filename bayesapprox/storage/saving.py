"""Fits and comparisons to netCDF and back. The file holds data only, so loading it runs no code."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from bayesapprox.comparison.many.result import ManyComparisons
from bayesapprox.comparison.result import Comparison
from bayesapprox.comparison.rounds import Round
from bayesapprox.core.capabilities import log_prior_mass
from bayesapprox.core.density import Density
from bayesapprox.fits.approximation import Approximation, Evidence
from bayesapprox.fits.conjugate import ExactFamily
from bayesapprox.fits.draws import Point
from bayesapprox.fits.gaussian import Gaussian
from bayesapprox.numerics.arrays import Array
from bayesapprox.posteriors.networks import is_too_large
from bayesapprox.posteriors.posterior import Posterior
from bayesapprox.storage import arviz, files, many, netcdf, posteriors
from bayesapprox.storage.description import Reader, Writer
from bayesapprox.storage.schema import NAMES

__all__ = ["load", "save"]

# ArviZ's groups are kept small, since `load(path).to_arviz()` gives them in full.
_DRAWS, _MOST_CELLS, _MOST_ROWS, _MOST_WEIGHTS = 2000, 500_000, 1000, 1_000_000


def save(saved: Approximation | Comparison | ManyComparisons, path: files.PathLike) -> None:
    """Write a fit or a comparison to a netCDF file, in one step. The file holds any training data."""
    files.write(path, to_bytes(saved))


def load(path: files.PathLike, *, model: Any = None, regularizer: Any = None) -> Any:
    """The fit or the result that `save` wrote. A fit predicts exactly as it did.

    Built-in models and priors are rebuilt. A `model` or a `regularizer` that holds your own code is not in the file:
    pass it again, and it is checked against the saved log density. `model` also takes a LogDensity, a PyMC or Bambi
    model, or the posterior from `from_numpyro`.
    """
    document, numbers = netcdf.unpack(Path(path))
    try:
        if many.KEY in document:
            return many.rebuild(document, numbers)
        return from_document(document, numbers, model=model, regularizer=regularizer)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ValueError(f"Cannot load {str(path)!r}: {str(error).rstrip('.')}.") from error


def to_bytes(saved: Approximation | Comparison | ManyComparisons) -> bytes:
    if isinstance(saved, ManyComparisons):
        return many.to_bytes(saved)
    document, numbers = to_document(saved)
    return netcdf.pack(_groups(saved), document, numbers)


def from_document(document: Any, numbers: Array, **given: Any) -> Any:
    """`given` is the user's `model` or `regularizer`, or the `live` posterior of a document that holds none."""
    return _FitReader(numbers, document, **given).build(document["contents"])


def to_document(saved: Approximation | Comparison) -> tuple[Any, Array]:
    """All that loading needs: a JSON document, and the numbers of its arrays."""
    writer = _FitWriter()
    posterior = posteriors.describe(saved.posterior, writer)
    document = {"posterior": posterior} | writer.document(saved, saved.posterior)
    if posteriors.OWN not in (posterior["model"], posterior.get("regularizer")):
        try:
            _FitReader(writer.numbers, document)
        except ValueError as error:
            raise ValueError(
                "This could not be loaded again: its model, prior or rows were changed after the posterior was built. "
                "Build the Posterior afresh, and fit that."
            ) from error
    return document, writer.numbers


def describe_round(done: Round, posterior: Density) -> tuple[Any, Array]:
    """One temperature of a sweep as a document and its numbers, without the posterior and its data."""
    writer = _FitWriter()
    return writer.document(done, posterior), writer.numbers


class _FitWriter(Writer):
    def __init__(self) -> None:
        super().__init__()
        self._widest: dict[tuple[float, str], Approximation] = {}

    def document(self, saved: Any, posterior: Density) -> dict[str, Any]:
        contents = self.describe(saved)
        space = {name: self.describe(part) for name, part in posteriors.space_record(posterior.space).items()}
        return {"contents": contents, "space": space, "probes": self.probes(posterior)}

    def describe(self, value: Any) -> Any:
        if not isinstance(value, Approximation):
            return super().describe(value)
        if type(value) not in NAMES:
            raise ValueError(
                f"Only a fit from Approximation.from_point, from_gaussian or from_draws can be saved, got a "
                f"{type(value).__name__}."
            )
        at = value.posterior.beta, value.posterior.tempering
        if at not in self._widest or (value.has_weights and not isinstance(value, Point)):
            self._widest[at] = value
        described = super().describe(value)
        described["with"]["evidence"] = self.describe(_evidence(value))
        return described | {"at": at}

    def probes(self, posterior: Density) -> list[Any]:
        """The log density at a few weights for each temperature described, by which a rebuilt posterior is checked."""
        found = []
        for at, fit in self._widest.items() or [((posterior.beta, posterior.tempering), None)]:
            density = fit.posterior if fit else posterior
            W = fit.sample(4) if fit and fit.has_weights else density.init[None]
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
        self, numbers: Array, document: Any, model: Any = None, regularizer: Any = None, live: Density | None = None
    ) -> None:
        super().__init__(numbers)
        posterior = live or posteriors.rebuild(document["posterior"], self, model, regularizer)
        space = {name: self.build(part) for name, part in document["space"].items()}
        self._posterior = posteriors.in_space(posterior, space)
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


def leading_fit(result: Comparison) -> Approximation | None:
    """At the leading β: the recommended fit, or failing that the reference, or failing that any."""
    done = result.round()
    recommended = done.recommended.fit if done.recommended else None
    return recommended or done.reference or next((cell.fit for cell in reversed(done.cells) if cell.fit), None)


def _groups(saved: Approximation | Comparison) -> dict[str, xr.Dataset]:
    """What ArviZ and xarray see. Loading reads none of it."""
    rng = np.random.default_rng(0)
    if isinstance(saved, Comparison):
        fit = leading_fit(saved)
        table = saved.table.rename_axis("cell")
        columns = {name: ("cell", np.array(table[name].tolist())) for name in table}
        found = arviz.groups(fit, _DRAWS, rng, cells=0, weights=_MOST_WEIGHTS) if fit and fit.has_weights else {}
        return found | {"comparison": xr.Dataset(columns)}
    if not saved.has_weights:
        return {}
    posterior = saved.posterior
    small = (
        isinstance(posterior, Posterior)
        and posterior.model.batched
        and not is_too_large(posterior)
        and posterior.rows.weighted(np.ones(posterior.y.T.shape)).sum() <= _MOST_ROWS
    )
    return arviz.groups(saved, _DRAWS, rng, cells=_MOST_CELLS if small else 0, weights=_MOST_WEIGHTS)
