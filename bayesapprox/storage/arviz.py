"""A fit as ArviZ's own container, on ArviZ 0.23 and 1.x alike."""

from collections.abc import Callable, Collection, Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesapprox.core.density import Density
from bayesapprox.core.space import Space
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.draws import Draws, Point
from bayesapprox.models.supports import Classes, Counts
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.posteriors.bridge import Bridged, Pointwise
from bayesapprox.posteriors.observed import ObservedModel
from bayesapprox.posteriors.predicts import Predicts
from bayesapprox.posteriors.program import Replicates
from bayesapprox.tables.posterior import TablePosterior

# The most numbers in one group: draws × rows, and draws × weights.
_MOST_CELLS, _MOST_WEIGHTS = 20_000_000, 50_000_000
_FEWEST_DRAWS = 25  # of a chain that is thinned
_SAMPLED = "chain", "draw"


def groups(
    fit: Approximation, draws: int, rng: np.random.Generator, cells: int = _MOST_CELLS, weights: int = _MOST_WEIGHTS
) -> dict[str, xr.Dataset]:
    """ArviZ's groups by name, in the user's units.

    The draws are thinned until they come to about `weights` numbers, and a group with a value for each draw and row to
    about `cells`. With `cells=0` there is no such group.
    """
    posterior = fit.posterior
    named = posterior.variables if cells else posterior.main_variables
    derived = sum(map(np.size, named(posterior.init[None]).values())) if isinstance(posterior, Bridged) else 0
    most = max(weights // max(len(posterior.names), derived), 4 * _FEWEST_DRAWS)
    chains, meaning = _chains(fit, min(draws, most), rng)
    attrs = {
        "inference_library": "bayesapprox",
        "inference_library_version": version("bayesapprox"),
        "method": fit.method,
        "beta": posterior.beta,
        "tempering": posterior.tempering,
        "draws": "from the posterior" if fit.exact else "approximate",
        "chains": meaning,
        "warnings": "\n".join(fit.warnings),
    }
    if fit.verdict is not None:
        attrs["verdict"] = fit.verdict
    if fit.note:
        attrs["note"] = fit.note
    stride = _stride(chains, most)
    chains = chains[:, ::stride]
    found = {}
    if cells and isinstance(posterior, Predicts):
        try:
            posterior = posterior.expanded()  # az.loo leaves out one entry at a time
        except ValueError as error:
            attrs["log_likelihood_note"] = f"Left out, with the rows. {error}"
        else:
            # ArviZ needs every group to have the same draws, so with many rows all of them are thinned.
            further = _stride(chains, cells / posterior.y.size)
            chains = chains[:, ::further]
            stride *= further
            found = _by_row(fit, posterior, chains, rng)
            if reason := _why_no_log_likelihood(fit):
                attrs["log_likelihood_note"] = f"Left out: {reason}"
    elif cells and isinstance(posterior, Pointwise):
        further = _stride(chains, cells / posterior.log_likelihoods(chains[0, :1]).size)
        chains = chains[:, ::further]
        stride *= further
        if reason := _why_no_log_likelihood(fit):
            attrs["log_likelihood_note"] = f"Left out: {reason}"
        else:
            terms = posterior.log_likelihoods(chains.reshape(-1, chains.shape[2])).reshape(*chains.shape[:2], -1)
            found = {"log_likelihood": xr.Dataset({"log_lik": ((*_SAMPLED, "row"), terms)}, _positions(chains))}
    variables = _variables(fit.posterior, named, chains).assign_attrs(attrs)
    if cells and isinstance(posterior, Bridged) and isinstance(posterior.program, Replicates):
        found |= _replicates(variables, posterior.program.replicated())
    if cells and isinstance(fit, Draws) and fit.sample_stats:
        found["sample_stats"] = _sample_stats(fit.sample_stats, stride).assign_coords(_positions(chains))
    return {"posterior": variables, **found}


def _sample_stats(statistics: Mapping[str, Array], stride: int) -> xr.Dataset:
    """At one draw in `stride`. A divergence among the draws that are dropped is marked on the one before them."""
    found = {}
    for name, values in statistics.items():
        kept = np.arange(0, values.shape[1], stride)
        found[name] = _SAMPLED, np.logical_or.reduceat(values, kept, 1) if values.dtype == bool else values[:, kept]
    return xr.Dataset(found)


def _replicates(variables: xr.Dataset, replicated: Mapping[str, tuple[str, Array]]) -> dict[str, xr.Dataset]:
    """A model's own replicates beside its data, each under the name of the data, which is how ArviZ pairs them."""
    predictive = {name: variables[replicate] for name, (replicate, _) in replicated.items()}
    observed = {}
    for name, (_, values) in replicated.items():
        one_draw = predictive[name].isel(chain=0, draw=0, drop=True)
        observed[name] = one_draw.copy(data=values.copy())
        if values.dtype.kind == "i" and not (predictive[name] % 1).any():  # ArviZ draws counts as bars.
            predictive[name] = predictive[name].astype(np.int64)
    return {"posterior_predictive": xr.Dataset(predictive), "observed_data": xr.Dataset(observed)} if observed else {}


def _chains(fit: Approximation, draws: int, rng: np.random.Generator) -> tuple[Array, str]:
    if isinstance(fit, Point):
        return np.tile(fit.mean, (4, min(draws // 4, 100), 1)), "copies of one point"
    if isinstance(fit, Draws) and fit.weights is None and not fit.from_nodes:
        return fit.chains, fit.sampler or "as given"
    return fit.sample(draws // 4 * 4, rng).reshape(4, draws // 4, -1), "arbitrary groups of independent draws"


def _stride(chains: Array, most: float) -> int:
    """The thinning that leaves about `most` draws in all."""
    count, length = chains.shape[:2]
    return int(np.clip(np.ceil(count * length / most), 1, max(length // _FEWEST_DRAWS, 1)))


def _positions(chains: Array) -> dict[str, Any]:
    return {dim: np.arange(size) for dim, size in zip(_SAMPLED, chains.shape, strict=False)}


def _variables(posterior: Density, named: Callable[[Array], dict[str, Array]], chains: Array) -> xr.Dataset:
    """`w` with the weights' names as labels, and the variables by name. A bridged model has only its own."""
    space = posterior.space
    found = {}
    coords = _positions(chains)
    if not isinstance(posterior, Bridged):
        found["w"] = xr.Variable((*_SAMPLED, "weight"), chains)
        coords["weight"] = list(space.names)
    only_weights = tuple(posterior.variables(space.init[None])) == space.names
    if only_weights and not (space.shapes or isinstance(posterior, TablePosterior)):
        return xr.Dataset(found, coords)
    variables = named(chains.reshape(-1, chains.shape[2]))
    taken = {*found, *coords}
    axes = dict[tuple[str, int], str]()
    for name, values in variables.items():
        for dim, size in _axes(space, name, values.shape[1:]):
            if (dim, size) not in axes:
                axes[dim, size] = _free_name(dim, taken | variables.keys())
                taken.add(axes[dim, size])
                coords[axes[dim, size]] = _labels(space.coords.get(dim, ()), size)
    for name, values in variables.items():
        dims = [axes[axis] for axis in _axes(space, name, values.shape[1:])]
        shown = name if name not in taken and "/" not in name else _free_name(name, taken | variables.keys())
        taken.add(shown)
        shaped = np.reshape(values, (*chains.shape[:2], *values.shape[1:]))
        found[shown] = xr.Variable((*_SAMPLED, *dims), shaped, {} if shown == name else {"long_name": name})
    return xr.Dataset(found, coords)


def _axes(space: Space, name: str, shape: tuple[int, ...]) -> list[tuple[str, int]]:
    dims = space.dims.get(name, ())
    dims = dims if len(dims) == len(shape) else [f"{name}_dim_{axis}" for axis in range(len(shape))]
    return list(zip(dims, shape, strict=True))


def _free_name(name: str, taken: Collection[str]) -> str:
    """netCDF allows no slash in a name, and no variable that shares its name with an axis."""
    name = name.replace("/", "_")
    while name in taken:
        name += "_"
    return name


def _labels(given: Any, size: int) -> Any:
    """Numbers, dates or text, which are all that netCDF holds."""
    index = pd.Index(list(given) if len(given) == size else range(size), tupleize_cols=False)
    return index.to_numpy() if isinstance(index.dtype, np.dtype) and index.dtype != object else list(map(str, index))


def _why_no_log_likelihood(fit: Approximation) -> str | None:
    if isinstance(fit, Point):
        return "a point estimate has no leave-one-out score."
    if isinstance(fit.posterior, Predicts) and fit.model.generative:
        return "az.loo would forget a row's class but not its inputs. Use fit.loo()."
    if fit.posterior.temperatures.likelihood != 1:
        return "az.loo weights draws by 1/G, which is wrong at this β. Use fit.loo()."
    return None


def _by_row(fit: Approximation, posterior: Predicts, chains: Array, rng: np.random.Generator) -> dict[str, xr.Dataset]:
    y = posterior.y
    rows = posterior.rows
    W = chains.reshape(-1, chains.shape[2])
    name = _free_name(posterior.model.observed.name, ["row"]) if isinstance(posterior.model, ObservedModel) else "y"
    dims = ("row", "element")[: y.ndim]
    row = {"row": np.arange(len(y))}

    def in_units(values: Array) -> Array:
        # A count that has overflowed stays a float.
        whole = isinstance(posterior.model.support, Classes | Counts) and (np.abs(values) < 2**63).all()
        return values.astype(np.int64) if whole else posterior.to_target(values)

    def sampled(values: Array) -> xr.Dataset:
        shaped = values.reshape(*chains.shape[:2], *values.shape[1:])
        return xr.Dataset({name: ((*_SAMPLED, *dims[: values.ndim - 1]), shaped)}, _positions(chains) | row)

    found = {"observed_data": xr.Dataset({name: (dims, in_units(y))}, row)}
    if posterior.model.predicts_every_row:
        found["posterior_predictive"] = sampled(in_units(fit.simulate(W, rows, rng)))
    if shown := {role: ("row", rows.side[role].astype(int)) for role in ("trials", "event") if role in rows.side}:
        found["constant_data"] = xr.Dataset(shown, row)
    if not _why_no_log_likelihood(fit):
        with np.errstate(all="ignore"):
            parts = [fit.distributions(W, rows[part]).log_prob(y[part]) for part in blocks(len(y), len(W), 2**20)]
        found["log_likelihood"] = sampled(np.hstack(parts) + posterior.log_jacobian(y))
    return found


def to_arviz(fit: Approximation, draws: int, rng: np.random.Generator) -> Any:
    """An InferenceData on ArviZ 0.x, and a DataTree on 1.x."""
    found: dict[str, Any] = groups(fit, draws, rng)
    if version("arviz").startswith("0."):
        import arviz

        return arviz.InferenceData(attrs=found["posterior"].attrs, **found)
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=found["posterior"].attrs), **found})
