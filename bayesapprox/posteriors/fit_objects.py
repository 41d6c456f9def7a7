"""Other libraries' fit objects, as draws of a density's weights. No library is imported until its object is given."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.numerics.arrays import Array
from bayesapprox.posteriors.outside import as_reported, read_draws

#: The draws that are taken, unless they would come to more than so many numbers. An interval's ends are then known to
#: a tenth of the default tolerance.
_DRAWS, _MOST_NUMBERS, _FEWEST_DRAWS = 2**15, 2**22, 1024
#: The family of a variational fit that is not known to be Gaussian.
OTHER = "other"
_FAMILIES = {
    "MeanField": "mean-field",
    "AutoNormal": "mean-field",
    "AutoDiagonalNormal": "mean-field",
    "AutoLowRankMultivariateNormal": "low-rank",
    "FullRank": "full",
    "AutoMultivariateNormal": "full",
    "AutoDelta": None,
    "AutoLaplaceApproximation": None,
}


class Drawn(NamedTuple):
    """`chains` (chains, k, d) in the declared coordinates. They are `independent` unless a sampler made them."""

    chains: Array
    #: If the fit is variational: the `covariance` of the `Variational` that is like it, or `OTHER`.
    family: str | None = None
    independent: bool = True
    warnings: tuple[str, ...] = ()


def is_fit_object(source: object) -> bool:
    """Whether it is of a kind that `draw_from` takes."""
    if _is_a(source, "numpyro", "AutoGuide", "SVIRunResult"):  # half of a pair, which gets a message
        return True
    if isinstance(source, tuple):
        return len(source) == 2 and callable(source[0]) and not isinstance(source[0], type)
    stan = "CmdStanMCMC", "CmdStanVB", "CmdStanPathfinder", "CmdStanLaplace", "CmdStanMLE"
    if _is_a(source, "cmdstanpy", *stan) or _is_a(source, "stanli", "Fit", "OptimizeResult"):
        return True
    return _is_a(source, "pymc", "Approximation", "Inference")


def draw_from(density: Density, source: Any, rng: np.random.Generator) -> Drawn:
    """From a PyMC or Bambi approximation, a NumPyro guide with its result, or a CmdStanPy or stanli fit."""
    density = density.declared
    count = int(np.clip(_MOST_NUMBERS // len(density.space), _FEWEST_DRAWS, _DRAWS))
    if _is_a(source, "pymc", "Approximation", "Inference"):
        return _from_pymc(density, getattr(source, "approx", source), count, rng)
    if isinstance(source, tuple) or _is_a(source, "numpyro", "AutoGuide"):
        return _from_numpyro(density, source, count, rng)
    if _is_a(source, "stanli", "Fit", "OptimizeResult"):
        return _from_stanli(density, source)
    return _from_cmdstan(density, source, count, rng)


def _is_a(source: object, library: str, *names: str) -> bool:
    return any(kind.__module__.split(".")[0] == library and kind.__name__ in names for kind in type(source).__mro__)


def _from_pymc(density: Density, approximation: Any, count: int, rng: np.random.Generator) -> Drawn:
    # Its own `sample` would also work out every deterministic, which may be as long as the data.
    model = approximation.model
    free = approximation.sample_dict_fn(count, random_seed=int(rng.integers(2**31)))
    outputs = model.replace_rvs_by_values(model.free_RVs)
    constrain = model.compile_fn(outputs, inputs=model.value_vars, on_unused_input="ignore", point_fn=False)
    rows = [constrain(*point) for point in zip(*(free[value.name] for value in model.value_vars), strict=True)]
    named = {variable.name: np.array([row[j] for row in rows]) for j, variable in enumerate(model.free_RVs)}
    draws = as_reported(density, read_draws(density, named, "the PyMC approximation"))
    return Drawn(draws, _FAMILIES.get(type(approximation).__name__, OTHER))


def _from_numpyro(density: Density, source: Any, count: int, rng: np.random.Generator) -> Drawn:
    import jax
    from numpyro.infer import Predictive

    guide, result = source if type(source) is tuple else (None, None)
    if not isinstance(params := getattr(result, "params", result), Mapping):
        raise ValueError("A NumPyro fit is the pair (guide, result), with what svi.run or svi.get_params returned.")
    program: Any = getattr(density, "program", None)
    args, kwargs = program.arguments.for_call() if hasattr(program, "arguments") else ((), {})

    @jax.jit  # which also spares it the deterministics that are dropped
    def draw(key: Any) -> dict[str, Any]:
        if hasattr(guide, "sample_posterior"):
            found = guide.sample_posterior(key, params, *args, sample_shape=(count,), **kwargs)
        else:
            found = Predictive(guide, params=params, num_samples=count, parallel=True)(key, *args, **kwargs)
        latent = (density.space.shapes or {}).keys()
        return {name: found[name] for name in latent} if latent and latent <= found.keys() else found

    try:
        _check_result(guide, params, args, kwargs)
        named = draw(jax.random.key(int(rng.integers(2**31))))
    except (KeyError, AttributeError, TypeError) as error:
        raise ValueError(
            f"The NumPyro guide could not be drawn from ({type(error).__name__}: {error}). Pass the guide that was "
            "trained, with its own result, and a posterior from from_numpyro with the same arguments."
        ) from error
    return Drawn(read_draws(density, named, "the NumPyro guide"), _FAMILIES.get(type(guide).__name__, OTHER))


def _check_result(guide: Any, params: Mapping[str, Any], args: Any, kwargs: Any) -> None:
    """A parameter that the result lacks would keep its initial value, and the guide would be drawn from untrained."""
    from numpyro import handlers

    trace = handlers.trace(handlers.substitute(handlers.seed(guide, 0), dict(params))).get_trace(*args, **kwargs)
    own = [name for name, site in trace.items() if site["type"] == "param"]
    faults = [f"lacks the guide's parameter {name!r}" for name in own if name not in params]
    if prefix := getattr(guide, "prefix", None):  # An automatic guide marks its parameters with this.
        foreign = [name for name in params if f"_{prefix}_" in f"_{name}" and name not in own]
        faults += [f"has the parameter {name!r}, which the guide has not" for name in foreign]
    if faults:
        raise ValueError(f"The NumPyro result {faults[0]}. Pass the guide that was trained, with its own result.")


def _from_stanli(density: Density, fit: Any) -> Drawn:
    if _is_a(fit, "stanli", "OptimizeResult"):
        return Drawn(read_draws(density, {name: [fit[name]] for name in fit.variables}, "the stanli optimum"))
    draws = read_draws(density, {name: fit.draws(name) for name in fit.variables}, "the stanli fit")
    return _sampled_by_stan(draws, fit.divergences)


def _sampled_by_stan(draws: Array, divergences: Any) -> Drawn:
    count = int(np.sum(divergences))
    warnings = (f"Stan's sampler had {count:,} divergent transitions.",) if count else ()
    return Drawn(draws, independent=False, warnings=warnings)


def _from_cmdstan(density: Density, fit: Any, count: int, rng: np.random.Generator) -> Drawn:
    variational, sampled = _is_a(fit, "cmdstanpy", "CmdStanVB"), _is_a(fit, "cmdstanpy", "CmdStanMCMC")
    if sampled:
        table = fit.draws().swapaxes(0, 1)
    elif _is_a(fit, "cmdstanpy", "CmdStanMLE"):
        table = fit.optimized_params_np[None, None]
    else:
        table = (fit.variational_sample if variational else fit.draws())[None]
    columns = dict(zip(fit.column_names, table.transpose(2, 0, 1), strict=True))
    draws = read_draws(density, columns, "the CmdStanPy fit")
    if sampled:
        return _sampled_by_stan(draws, columns.get("divergent__", 0))
    # CmdStan keeps no Gaussian to draw from again, but it gives each draw's log density under the one that it used.
    log_q = columns.get("log_g__", columns.get("log_q__"))
    for family in "mean-field", "full":
        if log_q is not None and (more := _redrawn(density, draws[0], log_q[0], family, count, rng)) is not None:
            return Drawn(more[None], family if variational else None)
    return Drawn(draws, OTHER if variational else None)


@np.errstate(all="ignore")
def _redrawn(
    density: Density, W: Array, log_q: Array, family: str, count: int, rng: np.random.Generator
) -> Array | None:
    """More draws of the Gaussian whose log density at W (k, d) is `log_q`; None if no such Gaussian is determined."""
    U = density.space.transform.unconstrain(W)
    k, d = U.shape
    rows, columns = np.triu_indices(d) if family == "full" and d < k else np.diag_indices(d)
    mean, sd = U.mean(0), U.std(0)
    z = (U - mean) / sd
    if k < 1.2 * (1 + d + len(rows)) + 10 or not np.isfinite(z).all():
        return None
    terms = np.c_[np.ones(k), z, z[:, rows] * z[:, columns]]
    fitted = np.linalg.lstsq(terms, log_q)[0]
    precision = np.zeros((d, d))
    precision[rows, columns] = -fitted[1 + d :]
    values, vectors = np.linalg.eigh(precision + precision.T)
    if np.abs(terms @ fitted - log_q).max() > 0.02 or values[0] <= 0:  # more than the rounding of a CSV file explains
        return None
    root = vectors / np.sqrt(values)
    centre = root @ root.T @ fitted[1 : 1 + d]
    return density.space.transform.constrain(mean + sd * (centre + rng.standard_normal((count, d)) @ root.T))
