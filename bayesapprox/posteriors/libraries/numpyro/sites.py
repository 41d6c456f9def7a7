"""What can be read from the sites of a NumPyro model's trace."""

import copy
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.experimental import checkify
from numpyro import handlers

from bayesapprox.numerics.arrays import Array
from bayesapprox.posteriors.libraries.numpyro.batches import jit
from bayesapprox.posteriors.program import discrete_latent, minibatch, starting_values

_WRAPPERS = dist.ExpandedDistribution, dist.Independent, dist.TransformedDistribution, dist.MaskedDistribution


class Silenced(handlers.Messenger):
    """Gives the named sites no log density."""

    def __init__(self, fn: Callable[[], Any], names: Collection[str]) -> None:
        super().__init__(fn)
        self.names = names

    def process_message(self, msg: Any) -> None:
        if msg["type"] == "sample" and msg["name"] in self.names:
            msg["fn"] = msg["fn"].mask(False)


class ExactLogits(handlers.Messenger):
    """Moves a logit of exactly 0 by the least float, since NumPyro's gradient there is not the derivative."""

    def process_message(self, msg: Any) -> None:
        if msg["type"] == "sample" and any(map(_has_logits, jax.tree.leaves(msg["fn"], _has_logits))):
            msg["fn"] = jax.tree.map(_off_zero, msg["fn"], is_leaf=_has_logits)


def _has_logits(fn: Any) -> bool:
    return isinstance(fn, dist.BernoulliLogits | dist.BinomialLogits)


def _off_zero(fn: Any) -> Any:
    if not _has_logits(fn):
        return fn
    moved = copy.copy(fn)
    moved.logits = fn.logits + jnp.where(fn.logits == 0, jnp.finfo(jnp.result_type(fn.logits, float)).tiny, 0)
    return moved


class Start(NamedTuple):
    """All that is needed of a model's trace that depends on the values of its data. Each dict is by site."""

    #: Of the continuous latent variables, as declared and without constraints.
    values: dict[str, Array]
    free_values: dict[str, Array]
    observed: dict[str, Any]
    #: Of all the latent variables: which elements have a log density, and whether the support has an open end.
    masks: dict[str, Array]
    unbounded: dict[str, Any]
    #: Whether every distribution's parameters meet their constraints, which NumPyro does not check under `jit`.
    valid: Any

    @classmethod
    def of(cls, model: Callable[[], Any], init: Mapping[str, Any]) -> "Start":
        """It can be compiled."""
        starter = handlers.substitute(model, substitute_fn=lambda site: _starting_value(init, site))
        samples = {name: site for name, site in handlers.trace(starter).get_trace().items() if site["type"] == "sample"}
        latent = {name: site for name, site in samples.items() if not site["is_observed"]}
        continuous = {name: site for name, site in latent.items() if not site["fn"].support.is_discrete}
        return cls(
            {name: site["value"] for name, site in continuous.items()},
            {name: transform(site).inv(site["value"]) for name, site in continuous.items()},
            {
                name: jnp.asarray(site["value"])
                for name, site in samples.items()
                if name not in latent and not is_factor(site)
            },
            {name: _mask(site) for name, site in latent.items()},
            {name: _is_unbounded(site) if name in continuous else False for name, site in latent.items()},
            jnp.array([_is_valid(site["fn"]) for site in samples.values()]).all(),
        )

    def has_layout_of(self, other: "Start") -> bool:
        """Whether the same elements are weights, with priors of the same kind."""
        same_masks = all(np.array_equal(mask, other.masks[name]) for name, mask in self.masks.items())
        return same_masks and self.unbounded == other.unbounded


def is_factor(site: Any) -> bool:
    return bool(site["is_observed"] and site["infer"].get("is_auxiliary"))


def transform(site: Any) -> Any:
    return dist.biject_to(site["fn"].support)


def _is_valid(fn: Any) -> Any:
    valid = _is_valid(fn.base_dist) if isinstance(getattr(fn, "base_dist", None), dist.Distribution) else True
    for name, constraint in getattr(fn, "arg_constraints", {}).items():
        if vars(fn).get(name) is not None and not dist.constraints.is_dependent(constraint):
            valid &= jnp.all(constraint(vars(fn)[name]))
    return valid


def _starting_value(init: Mapping[str, Any], site: Any) -> Any:
    """Of a latent variable: the user's if it is possible, or else its prior's median or mean."""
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
    shape = fn.shape(site["kwargs"].get("sample_shape", ()))
    middle = _middle(site, shape)
    if name not in init or "_scan_current_index" in site["infer"]:
        return middle
    value = jnp.asarray(starting_values({name: init[name]}, {name: shape})[name])
    return jnp.where(jnp.isfinite(transform(site).inv(value)).all() & fn.support(value).all(), value, middle)


def _middle(site: Any, shape: tuple[int, ...]) -> Any:
    forward = transform(site)
    u = jnp.zeros(forward.inverse_shape(shape))
    for middle in (lambda: unexpanded(site["fn"]).icdf(0.5), lambda: site["fn"].mean):
        try:
            found = forward.inv(jnp.broadcast_to(middle(), shape).astype(float))
        except (NotImplementedError, ImportError):
            continue
        return forward(jnp.where(jnp.isfinite(found), found, u))
    return forward(u)


def unexpanded(fn: Any) -> Any:
    return unexpanded(fn.base_dist) if isinstance(fn, dist.ExpandedDistribution) else fn


def _mask(site: Any) -> Any:
    """Which of its elements have a log density, in the shape of its batch."""
    fn = site["fn"]
    mask = jnp.array(True)
    while isinstance(fn, dist.ExpandedDistribution | dist.MaskedDistribution):
        mask = mask & jnp.asarray(getattr(fn, "_mask", True))
        fn = fn.base_dist
    return jnp.broadcast_to(mask, jnp.shape(site["value"])[: jnp.ndim(site["value"]) - site["fn"].event_dim])


def missing_rows(trace: Mapping[str, Any], start: Start) -> dict[str, Array]:
    """For each latent variable that `obs_mask` made: which elements are missing. The model never reads the others."""
    pairs = {f"{name}_unobserved": f"{name}_observed" for name in trace if trace[name]["type"] == "deterministic"}
    return {latent: start.masks[latent] for latent, seen in pairs.items() if latent in trace and seen in trace}


def log_prior_mass(sites: Iterable[Any], start: Start) -> float | None:
    """0 if each is normalised, +∞ if one is flat without end, and otherwise None."""
    mass: float | None = 0.0
    for site in sites:
        fn, masked = site["fn"], False
        while isinstance(fn, _WRAPPERS):
            masked |= isinstance(fn, dist.MaskedDistribution)
            fn = fn.base_dist
        flat = isinstance(fn, dist.ImproperUniform) or not start.masks[site["name"]].all()
        if flat and start.unbounded[site["name"]]:
            return np.inf
        if flat or masked or site["scale"] is not None or not type(fn).__module__.startswith("numpyro."):
            mass = None
    return mass


def _is_unbounded(site: Any) -> Any:
    forward = transform(site)
    far = forward(jnp.full(forward.inverse_shape(jnp.shape(site["value"])), 1e30))
    return ~(jnp.abs(far) < 1e30).all()


@jax.enable_x64(True)
def index_check(function: Callable[..., Any], *example: Any) -> Callable[..., str | None]:
    """A function of the same arguments, which gives JAX's message if an index is past the end of its array.

    Unchecked, such an index is read as the last one. Raises NotImplementedError where JAX cannot check.
    """
    checked = checkify.checkify(function, checkify.index_checks)
    errors = jit(lambda *arguments: checked(*arguments)[0])
    try:
        indexes = bool(errors.trace(*example).jaxpr.out_avals)
    except ValueError as refusal:
        if "checkify" in str(refusal).lower():
            raise NotImplementedError(str(refusal).splitlines()[0].strip()) from None
        raise
    return jax.enable_x64(True)(lambda *arguments: errors(*arguments).get() if indexes else None)


def dims(site: Any) -> list[str]:
    """A plate names its axis. The others are named as ArviZ would."""
    shape = jnp.shape(site["value"])
    batch = len(shape) - (site["fn"].event_dim if site["type"] == "sample" else 0)
    plates = {batch + plate.dim: plate for plate in site["cond_indep_stack"]}
    return [
        plates[axis].name if axis in plates and plates[axis].size == size else f"{site['name']}_dim_{axis}"
        for axis, size in enumerate(shape)
    ]
