"""A fit as ArviZ's own container, on ArviZ 0.23 and 1.x alike."""

from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from bayesapprox.fits.approximation import Approximation, Draws, Point
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.posteriors.predicts import Predicts

_MOST_CELLS = 20_000_000  # draws × rows in one group


def groups(fit: Approximation, draws: int, rng: np.random.Generator, cells: int = _MOST_CELLS) -> dict[str, xr.Dataset]:
    """ArviZ's groups by name. `log_likelihood` is left out wherever `az.loo` would misread it.

    A group with a value for each draw and row has about `cells` of them at most; with 0 there is no such group.
    """
    posterior = fit.posterior
    chains, meaning = _chains(fit, draws, rng)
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
    if not cells or not isinstance(posterior, Predicts):
        return {"posterior": _weights(chains, posterior.names, attrs)}
    n, width = len(posterior.y), posterior.y[0].size
    # ArviZ needs every group to have the same draws, so with many rows all of them are thinned.
    chains = chains[
        :, :: int(np.clip(np.ceil(chains[..., 0].size * n * width / cells), 1, max(chains.shape[1] // 25, 1)))
    ]
    W, sampled = chains.reshape(-1, chains.shape[2]), chains.shape[:2]
    coords = {"chain": np.arange(sampled[0]), "draw": np.arange(sampled[1]), "row": np.arange(n)}
    y_dims = ("row", "element")[: posterior.y.ndim]
    simulated = fit.simulate(W, posterior.rows, rng)
    found = {
        "observed_data": xr.Dataset({"y": (y_dims, posterior.y.astype(simulated.dtype))}, {"row": coords["row"]}),
        "posterior_predictive": xr.Dataset(
            {"y": (("chain", "draw", *y_dims), simulated.reshape(sampled + posterior.y.shape))}, coords
        ),
    }
    if isinstance(fit, Point):
        attrs["log_likelihood_note"] = "Left out: a point estimate has no leave-one-out score."
    elif posterior.model.generative:
        attrs["log_likelihood_note"] = "Left out: az.loo would forget a row's class but not its inputs. Use fit.loo()."
    elif posterior.temperatures.likelihood != 1:
        attrs["log_likelihood_note"] = "Left out: az.loo weights draws by 1/G, which is wrong at this β. Use fit.loo()."
    else:
        with np.errstate(all="ignore"):
            parts = [
                fit.distributions(W, posterior.rows[part]).log_prob(posterior.y[part])
                for part in blocks(n, len(W), 2**20)
            ]
        found["log_likelihood"] = xr.Dataset(
            {"y": (("chain", "draw", "row"), np.hstack(parts).reshape(*sampled, n))}, coords
        )
    return {"posterior": _weights(chains, posterior.names, attrs), **found}


def _chains(fit: Approximation, draws: int, rng: np.random.Generator) -> tuple[Array, str]:
    if isinstance(fit, Point):
        return np.tile(fit.mean, (4, min(draws // 4, 100), 1)), "copies of one point"
    if isinstance(fit, Draws) and fit.weights is None:
        return fit.chains, fit.sampler or "as given"
    return fit.sample(draws // 4 * 4, rng).reshape(4, draws // 4, -1), "arbitrary groups of independent draws"


def _weights(chains: Array, names: tuple[str, ...], attrs: dict[str, Any]) -> xr.Dataset:
    """One variable with the names as labels: unlike a variable's name, a label may hold any text."""
    coords = {"chain": np.arange(chains.shape[0]), "draw": np.arange(chains.shape[1]), "weight": list(names)}
    return xr.Dataset({"w": (("chain", "draw", "weight"), chains)}, coords, attrs)


def to_arviz(fit: Approximation, draws: int, rng: np.random.Generator) -> Any:
    """An InferenceData on ArviZ 0.x, and a DataTree on 1.x."""
    found: dict[str, Any] = groups(fit, draws, rng)
    if version("arviz").startswith("0."):
        import arviz

        return arviz.InferenceData(attrs=found["posterior"].attrs, **found)
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=found["posterior"].attrs), **found})
