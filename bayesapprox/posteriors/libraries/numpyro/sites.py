"""What can be read from the sites of a NumPyro model's trace."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.experimental import checkify
from numpyro import handlers

from bayesapprox.numerics.arrays import Array, finite_array
from bayesapprox.posteriors.program import discrete_latent, minibatch

_WRAPPERS = dist.ExpandedDistribution, dist.Independent, dist.TransformedDistribution, dist.MaskedDistribution


class Silenced(handlers.Messenger):
    """Gives the named sites no log density."""

    def __init__(self, fn: Callable[[], Any], names: Collection[str]) -> None:
        super().__init__(fn)
        self.names = names

    def process_message(self, msg: Any) -> None:
        if msg["type"] == "sample" and msg["name"] in self.names:
            msg["fn"] = msg["fn"].mask(False)


class Starter:
    """A `substitute_fn` that gives each site its starting value, and lists the `params` that the user has not fixed."""

    def __init__(self, init: Mapping[str, Any]) -> None:
        self._init = init
        self.params: set[str] = set()

    def __call__(self, site: Any) -> Any:
        if site["type"] == "param" and site["value"] is None:
            self.params.add(site["name"])
        return _starting_value(self._init, site)


def _starting_value(init: Mapping[str, Any], site: Any) -> Any:
    """Of a latent variable: the user's, or its prior's median or mean. It refuses what cannot be used."""
    name = site["name"]
    if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
        raise minibatch(f"The plate {name!r}", "leave out subsample_size")
    if site["type"] != "sample" or site["is_observed"]:
        return None
    fn = site["fn"]
    if fn.support.is_discrete:
        if not fn.has_enumerate_support:
            raise discrete_latent(name, "give it finitely many values, to be enumerated. If it is data, use obs=")
        return None
    shape, transform = fn.shape(site["kwargs"].get("sample_shape", ())), dist.biject_to(fn.support)
    if name in init and "_scan_current_index" not in site["infer"]:
        value = jnp.broadcast_to(finite_array(init[name], f"init[{name!r}]"), shape)
        if not (np.isfinite(transform.inv(value)).all() and fn.support(value).all()):
            raise ValueError(f"init[{name!r}] must lie inside the variable's support, {fn.support}.")
        return value
    return jax.jit(partial(_middle, fn, shape))()  # one compilation, in place of one for each operation


def _middle(fn: Any, shape: tuple[int, ...]) -> Any:
    transform = dist.biject_to(fn.support)
    u = jnp.zeros(transform.inverse_shape(shape))
    for middle in (lambda: unexpanded(fn).icdf(0.5), lambda: fn.mean):
        try:
            found = transform.inv(jnp.broadcast_to(middle(), shape).astype(float))
        except (NotImplementedError, ImportError):
            continue
        return transform(jnp.where(jnp.isfinite(found), found, u))
    return transform(u)


def unexpanded(fn: Any) -> Any:
    return unexpanded(fn.base_dist) if isinstance(fn, dist.ExpandedDistribution) else fn


def mask_of(site: Any) -> Array:
    """Which of its elements have a log density, in the shape of its batch."""
    fn, mask = site["fn"], np.array(True)
    while isinstance(fn, dist.ExpandedDistribution | dist.MaskedDistribution):
        mask = mask & np.asarray(getattr(fn, "_mask", True))
        fn = fn.base_dist
    return np.broadcast_to(mask, jnp.shape(site["value"])[: jnp.ndim(site["value"]) - site["fn"].event_dim])


def missing_rows(trace: Mapping[str, Any]) -> dict[str, Array]:
    """For each latent variable that `obs_mask` made: which elements are missing. The model never reads the others."""
    pairs = {f"{name}_unobserved": f"{name}_observed" for name in trace if trace[name]["type"] == "deterministic"}
    return {latent: mask_of(trace[latent]) for latent, seen in pairs.items() if latent in trace and seen in trace}


def log_prior_mass(sites: Iterable[Any]) -> float | None:
    """0 if each is normalised, +∞ if one is flat without end, and otherwise None."""
    mass: float | None = 0.0
    for site in sites:
        fn, masked = site["fn"], False
        while isinstance(fn, _WRAPPERS):
            masked |= isinstance(fn, dist.MaskedDistribution)
            fn = fn.base_dist
        flat = isinstance(fn, dist.ImproperUniform) or not mask_of(site).all()
        if flat and not site["fn"].support.is_discrete and _is_unbounded(site["fn"]):
            return np.inf
        if flat or masked or site["scale"] is not None or not type(fn).__module__.startswith("numpyro."):
            mass = None
    return mass


def _is_unbounded(fn: Any) -> bool:
    transform = dist.biject_to(fn.support)
    return not jnp.abs(transform(jnp.full(transform.inverse_shape(fn.shape()), 1e30))).max() < 1e30


@jax.enable_x64(True)
def index_error(function: Callable[[Any], Any], w: Array) -> str | None:
    """JAX's message, if the function uses an index that is past the end. Unchecked, it is read as the last one.

    Raises NotImplementedError where JAX cannot check.
    """
    checked = checkify.checkify(function, checkify.index_checks)
    try:
        error = jax.jit(lambda w: checked(w)[0]).trace(w)
    except ValueError as refusal:
        if "checkify" in str(refusal).lower():
            raise NotImplementedError(str(refusal).splitlines()[0].strip()) from None
        raise
    if not error.jaxpr.out_avals:  # it indexes nothing, so there is nothing to compile
        return None
    return error.lower().compile()(w).get()


def dims(site: Any) -> list[str]:
    """A plate names its axis. The others are named as ArviZ would."""
    shape = jnp.shape(site["value"])
    batch = len(shape) - (site["fn"].event_dim if site["type"] == "sample" else 0)
    plates = {batch + plate.dim: plate for plate in site["cond_indep_stack"]}
    return [
        plates[axis].name if axis in plates and plates[axis].size == size else f"{site['name']}_dim_{axis}"
        for axis, size in enumerate(shape)
    ]
