"""The bridge to NumPyro. Float64 is switched on around each call, never globally."""

import inspect
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache, partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.experimental import checkify
from numpyro import handlers
from numpyro.distributions import constraints
from numpyro.infer import util

from bayesapprox.core.calls import fill_at_once
from bayesapprox.models.supports import Classes, Counts, Real, Support
from bayesapprox.numerics.arrays import Array, finite_array
from bayesapprox.posteriors.program import (
    Derives,
    FunctionCache,
    Observed,
    Target,
    Traceable,
    discrete_latent,
    minibatch,
    split,
)

#: Each size of batch costs a compilation, so there are few. Batches of chains have 8 points.
_SIZES = 1, 8, 128
#: A batch is used only while its weights and rows come to few enough numbers to stay in the cache. With fewer still,
#: a call costs about the same for one point as for eight.
_CACHED, _SLIGHT = 2**16, 2**9
#: The sizes of a batch of weights to predict with, and of a batch of single distributions.
_DRAWS, _CELLS = (2, 512), (2**13,)
_FAMILIES: dict[type, Any] = {
    dist.Normal: "normal",
    dist.Poisson: "poisson",
    dist.BernoulliLogits: "binary",
    dist.BernoulliProbs: "binary",
}


class NumPyroProgram(Traceable, Derives):
    library = "NumPyro"

    def __init__(
        self, model: Any, args: Any, kwargs: Mapping[str, Any], prior_terms: Iterable[str], init: Mapping[str, Any]
    ) -> None:
        if not callable(model):
            raise ValueError(f"model must be the NumPyro model's function, not yet called, got {type(model).__name__}.")
        if not isinstance(args, tuple | list) or not isinstance(kwargs, Mapping):
            raise ValueError("args must be a tuple of the model's arguments, such as (X, y), and kwargs a dict.")
        self._model, self._compiled = model, FunctionCache()
        self.name = getattr(model, "__name__", None) or getattr(getattr(model, "fn", None), "__name__", "model")
        self._positional = _argument_names(model, len(args))
        given = dict(zip(self._positional, args, strict=True)) | dict(kwargs)
        # A JAX array would come out of a pickle as float32, so all are kept in NumPy.
        self._in_jax = {name for name, value in given.items() if _holds_jax_arrays(value)}
        self.arguments = {name: jax.tree.map(_own_copy, value) for name, value in given.items()}
        with jax.enable_x64(True):
            trace = handlers.trace(handlers.substitute(self.bound(), substitute_fn=partial(_start, init))).get_trace()
            self._read(trace, prior_terms, init)

    def _read(self, trace: Mapping[str, Any], prior_terms: Iterable[str], init: Mapping[str, Any]) -> None:
        sites = {name: site for name, site in trace.items() if site["type"] == "sample"}
        latent = {name: site for name, site in sites.items() if not site["is_observed"]}
        if not latent:
            raise ValueError("The model has no latent variable. Declare its weights with numpyro.sample.")
        if unknown := [name for name in init if name not in latent]:
            raise ValueError(f"init names {unknown[0]!r}, but the model's latent variables are {list(latent)}.")
        factors = [name for name in sites if name not in latent and sites[name]["infer"].get("is_auxiliary")]
        self._sort_terms(factors, prior_terms, "factor")
        self.observed_names = tuple(name for name in sites if name not in latent and name not in factors)
        if not self.observed_names and not factors:
            raise ValueError("The model observes nothing. Pass the observed data too, in args or kwargs.")
        self.shapes = {name: jnp.shape(site["value"]) for name, site in latent.items()}
        self._derived = [name for name, site in trace.items() if site["type"] == "deterministic"]
        self.dims = {name: _dims(trace[name]) for name in [*latent, *self._derived] if trace[name]["cond_indep_stack"]}
        self.coords = {}
        maps = {name: dist.biject_to(site["fn"].support) for name, site in latent.items()}
        self._free_shapes = {name: tuple(maps[name].inverse_shape(self.shapes[name])) for name in latent}
        self.free_sizes = {name: math.prod(shape) for name, shape in self._free_shapes.items()}
        numbers = sum(np.size(site["value"]) for site in sites.values())
        self._sizes = [size for size in _SIZES if size == 1 or size * numbers <= _CACHED][numbers <= _SLIGHT :]
        self.start = self.unconstrain(np.concatenate([np.ravel(site["value"]) for site in latent.values()]))
        self.log_prior_mass = None if self.prior_terms else _log_prior_mass(latent.values())
        self.observed = NumPyroObserved.of(self, [sites[name] for name in self.observed_names])

    def source(self) -> Any:
        return self._model, self._positional, self.arguments, self.prior_terms, self.start

    def bound(self, data: Mapping[str, Any] | None = None) -> Callable[[], Any]:
        """The model as a function of nothing, with some arguments replaced."""
        given = self.arguments | dict(data or {})
        given |= {name: jax.tree.map(_to_jax, given[name]) for name in self._in_jax}
        args = [given.pop(name) for name in self._positional]
        return partial(handlers.seed(self._model, 0), *args, **given)

    def log_probs(self, w: Any) -> dict[str, Any]:
        """Of every site, not summed."""
        return util.compute_log_probs(self.bound(), (), {}, split(w, self.shapes), sum_log_prob=False)[0]

    def _constrain(self, u: Any) -> Any:
        return self._joined(util.constrain_fn(self.bound(), (), {}, split(u, self._free_shapes)))

    def _unconstrain(self, w: Any) -> Any:
        return self._joined(util.unconstrain_fn(self.bound(), (), {}, split(w, self.shapes)))

    def _joined(self, values: Mapping[str, Any]) -> Any:
        return jnp.concatenate([jnp.ravel(values[name]) for name in self.shapes])

    def _log_jacobian(self, u: Any) -> Any:
        own = {*self.shapes, *self.observed_names, *self.likelihood_terms, *self.prior_terms}
        return -jnp.asarray(util.potential_energy(_Silenced(self.bound(), own), (), {}, split(u, self._free_shapes)))

    def _log_density(self, free: bool, x: Any, powers: Any, counts: Any) -> Any:
        log_probs = self._traced("log_probs", self.log_probs)

        def prior(w: Any) -> Any:
            terms = log_probs(w)
            return sum(jnp.sum(terms[name]) for name in [*self.shapes, *self.prior_terms])

        def likelihood(w: Any) -> Any:
            terms = log_probs(w)
            if not isinstance(self.observed, str):
                terms[self.observed.name] = jnp.where(counts > 0, counts * jnp.ravel(terms[self.observed.name]), 0)
            return sum(jnp.sum(terms[name]) for name in [*self.observed_names, *self.likelihood_terms])

        w, total = (
            (self._traced("constrain", self._constrain)(x), powers[2] * self._log_jacobian(x)) if free else (x, 0.0)
        )
        for power, term in zip(powers[:2], (prior, likelihood), strict=True):
            # A term without power is left out, even of the gradient, since 0 · ∞ is not 0.
            total += jnp.where(power == 0, 0, power * term(jnp.where(power == 0, jax.lax.stop_gradient(w), w)))
        return total

    def mapped(
        self, key: Hashable, function: Callable[..., Any], X: Any, *shared: Any, sizes: Sequence[int] = ()
    ) -> Any:
        """`function(x, *shared)` for each x in X, compiled once under its `key`."""
        compiled = self._compiled.get(key, lambda: _jit(jax.vmap(function, (0, *[None] * len(shared)))))
        return _in_batches(lambda part: compiled(part, *shared), X, sizes or self._sizes[-1:])

    def _traced(self, key: Hashable, function: Callable[..., Any]) -> Callable[..., Any]:
        """Running the user's model takes long, and this runs it once however many compiled functions hold it."""
        return self._compiled.get(("traced", key), lambda: jax.jit(function))

    def _value(self, free: bool) -> Callable[..., Any]:
        return self._traced(("value", free), partial(self._log_density, free))

    def _value_and_gradient(self, free: bool) -> Callable[..., Any]:
        return self._traced(("gradient", free), jax.value_and_grad(self._value(free)))

    def target_values(self, X: Array, target: Target) -> Array:
        """A few come with their gradients, which spares a compilation."""
        if target.free and len(X) < _SIZES[-1] / 4:
            return self.target_values_and_gradients(X, target)[0]
        return fill_at_once(np.empty(len(X)), self._values, X, *target)

    def _values(self, X: Array, free: bool, *shared: Array) -> Array:
        sizes = self._sizes[-1:] if len(X) >= _SIZES[-1] / 4 else self._sizes[:1]
        return self.mapped(("values", free), self._value(free), X, *shared, sizes=sizes)

    def target_values_and_gradients(self, X: Array, target: Target) -> Sequence[Array]:
        found = fill_at_once(np.empty((len(X), 1 + X.shape[1])), self._values_and_gradients, X, *target)
        return found[:, 0], found[:, 1:]

    def _values_and_gradients(self, X: Array, free: bool, *shared: Array) -> Array:
        sizes = self._sizes if len(X) > 2 * _SIZES[-1] else self._sizes[:1]
        return np.column_stack(
            self.mapped(("gradients", free), self._value_and_gradient(free), X, *shared, sizes=sizes)
        )

    def in_jax(self, algorithm: Callable[..., Any], target: Target, *arrays: Any) -> Any:
        def function(powers: Any, counts: Any, *arrays: Any) -> Any:
            return algorithm(lambda u: self._value_and_gradient(True)(u, powers, counts), *arrays)

        with jax.enable_x64(True):
            compiled = self._compiled.get(algorithm, lambda: _jit(function))
            return jax.tree.map(np.asarray, compiled(*target[1:], *arrays))

    def _along_last_axis(self, function: Callable[[Any], Any], x: Array) -> Array:
        found = self.mapped(function.__name__, function, np.asarray(x, float).reshape(-1, x.shape[-1]))
        return found.reshape(x.shape[:-1] + found.shape[1:])

    def constrain(self, u: Array) -> Array:
        return self._along_last_axis(self._constrain, u)

    def unconstrain(self, w: Array) -> Array:
        return self._along_last_axis(self._unconstrain, w)

    def log_jacobian(self, u: Array) -> Array:
        return self._along_last_axis(self._log_jacobian, u)

    def trace(self, w: Any, data: Mapping[str, Any] | None = None) -> Any:
        return handlers.trace(handlers.substitute(self.bound(data), split(w, self.shapes))).get_trace()

    def derived(self, W: Array) -> dict[str, Array]:
        def function(w: Any) -> list[Any]:
            trace = self.trace(w)
            return [jnp.asarray(trace[name]["value"]) for name in self._derived]

        found = self.mapped("deterministics", function, W) if self._derived else []
        return dict(zip(self._derived, found, strict=True))


class NumPyroObserved(Observed):
    advice = "pass every array that has one entry a row as an argument of the model"

    @classmethod
    def of(cls, program: NumPyroProgram, sites: Sequence[Any]) -> "NumPyroObserved | str":
        if len(sites) != 1:
            return f"the model has {len(sites)} observed variables, and it needs exactly one"
        site, fn = sites[0], _unexpanded(sites[0]["fn"])
        shape = jnp.shape(site["value"])
        if (
            fn.event_shape
            or len(shape) > 1
            or np.broadcast_shapes(shape or (1,), site["fn"].batch_shape) != (shape or (1,))
        ):
            return f"{site['name']!r} is not one number a row"
        if isinstance(fn, dist.MaskedDistribution) or site["scale"] is not None:
            return f"the likelihood of {site['name']!r} is masked or scaled"
        return cls(program, site)

    def __init__(self, program: NumPyroProgram, site: Any) -> None:
        self._program, self.name, fn = program, site["name"], _unexpanded(site["fn"])
        self.y = finite_array(np.atleast_1d(site["value"]), f"The observed {self.name!r}")
        self.inputs, self.support, self._traceable = program.arguments, _support(fn), True
        exact = [name for kind, name in _FAMILIES.items() if type(fn) is kind]
        self.family = exact[0] if exact else "classes" if isinstance(self.support, Classes) else "other"
        self._structure = jax.tree.structure(fn)
        shapes = [jnp.shape(leaf) for leaf in self._leaves(fn)]
        self._tails = [shape[1:] if shape[:1] in ((1,), self.y.shape) else shape for shape in shapes]

    def _leaves(self, fn: Any) -> list[Any]:
        match self.family:
            case "normal":
                return [fn.loc, fn.scale]
            case "poisson":
                return [fn.rate]
            case "binary":
                return [fn.logits]
            case "classes":
                return [jnp.atleast_2d(jax.nn.log_softmax(fn.logits))]
        return jax.tree.leaves(fn)

    def pointwise(self, W: Array) -> Array:
        return self._program.mapped(
            "pointwise", lambda w: jnp.ravel(self._program.log_probs(w)[self.name]), W, sizes=[2]
        )

    def _at_rows(self, read: Callable[..., Any], X: Any, data: Mapping[str, Array] | None, index: Array) -> list[Array]:
        """`read(x, data, rows)` gives arrays with a first axis of rows. They are returned for each x, at `index`."""

        def at_training_rows(x: Any, index: Any) -> list[Any]:
            return [part[index] for part in read(x, None, len(self.y))]

        def at_new_rows(x: Any, data: Any, index: Any) -> list[Any]:
            return read(x, data, len(index))

        if data is None:
            return self._program.mapped((read.__name__, "training"), at_training_rows, X, index)
        if self._traceable:
            try:
                return self._program.mapped((read.__name__, "new"), at_new_rows, X, data, index, sizes=_DRAWS)
            except jax.errors.JAXTypeError:  # the model hands its data to NumPy, so it cannot be compiled for any data
                self._traceable = False
        return _in_batches(jax.vmap(partial(at_new_rows, data=data, index=index)), X, _DRAWS)

    def check_indices(self, w: Array, data: Mapping[str, Array], index: Array) -> None:
        def leaves(w: Any) -> list[Any]:
            return self._leaves(_unexpanded(self._program.trace(w, data)[self.name]["fn"]))

        with jax.enable_x64(True):  # unchecked, JAX reads an index that is too large as the last one
            if message := checkify.checkify(leaves, checkify.index_checks)(w)[0].get():
                raise IndexError(message)

    def parameters(self, W: Array, data: Mapping[str, Array] | None, index: Array) -> list[Array]:
        def parameters(w: Any, data: Any, rows: int) -> list[Any]:
            leaves = self._leaves(_unexpanded(self._program.trace(w, data)[self.name]["fn"]))
            return [jnp.broadcast_to(leaf, (rows, *tail)) for leaf, tail in zip(leaves, self._tails, strict=True)]

        return self._at_rows(parameters, W, data, index)

    def check_sampler(self, w: Array) -> None:
        with jax.enable_x64(True):  # tracing is enough, and some samplers take seconds to compile
            jax.eval_shape(lambda w: self._program.trace(w)[self.name]["fn"].sample(jax.random.key(0)), w)

    def draw(self, W: Array, data: Mapping[str, Array] | None, index: Array, seed: int) -> Array:
        def draw(x: Any, data: Any, rows: int) -> list[Any]:
            fn = _unexpanded(self._program.trace(x[0], data)[self.name]["fn"])
            return [fn.expand([rows]).sample(jax.random.key(x[1]))]

        return self._at_rows(draw, (W, np.random.default_rng(seed).integers(2**62, size=len(W))), data, index)[0]

    def log_prob(self, y: Array, parameters: Sequence[Array]) -> Array:
        def function(cell: Any) -> Any:
            fn = jax.tree.unflatten(self._structure, cell[1:])
            return jnp.ravel(jnp.where(fn.support(cell[0]), fn.log_prob(cell[0]), -jnp.inf))[0]

        cells = [y.ravel(), *(np.repeat(part, y.shape[1], axis=0) for part in parameters)]
        return self._program.mapped("log_prob", function, cells, sizes=_CELLS).reshape(y.shape)

    def moments(self, parameters: Sequence[Array]) -> Sequence[Array] | None:
        def function(leaves: Any) -> Any:
            fn = jax.tree.unflatten(self._structure, leaves)
            return jnp.ravel(fn.mean)[0], jnp.ravel(fn.variance)[0]

        try:
            return self._program.mapped("moments", function, list(parameters), sizes=_CELLS)
        except NotImplementedError:
            return None


def _jit(function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(function, compiler_options=_compiler_options())


@cache
def _compiler_options() -> dict[str, bool]:
    """XLA's plainer code generator compiles in about half the time, and small models run no slower for it."""
    options = {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(jnp.negative, compiler_options=options).lower(0.0).compile()
    except jax.errors.JaxRuntimeError:  # XLA does not promise to keep its options
        return {}
    return options


def _in_batches(function: Callable[[Any], Any], X: Any, sizes: Sequence[int]) -> Any:
    """`function` of X, an array or a list of them, cut along the first axis and padded to one of a few `sizes`."""
    count = len(X if isinstance(X, np.ndarray) else X[0])
    with jax.enable_x64(True):
        if count in sizes:
            return jax.tree.map(np.array, function(X))
        size = max(size for size in sizes if size <= 4 * count or size == sizes[0])
        cuts = np.minimum(np.arange(-(-count // size) * size), count - 1).reshape(-1, size)
        parts = [function(jax.tree.map(itemgetter(cut), X)) for cut in cuts]
        return jax.tree.map(lambda *pieces: np.concatenate(pieces)[:count], *parts)


class _Silenced(handlers.Messenger):
    """Gives the named sites no log density, which leaves NumPyro's own terms for the Jacobian."""

    def __init__(self, fn: Callable[[], Any], names: set[str]) -> None:
        super().__init__(fn)
        self.names = names

    def process_message(self, msg: Any) -> None:
        if msg["type"] == "sample" and msg["name"] in self.names:
            msg["fn"] = msg["fn"].mask(False)


def _start(init: Mapping[str, Any], site: Any) -> Any:
    """A latent variable's starting value: the user's, or its prior's median or mean. It refuses what cannot be used."""
    name = site["name"]
    if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
        raise minibatch(f"The plate {name!r}", "leave out subsample_size")
    if site["type"] == "param" and site["value"] is None:
        raise ValueError(
            f"{name!r} is a numpyro.param, which has no prior and so no posterior. Declare it with numpyro.sample, or "
            f"fix its value with numpyro.handlers.substitute(model, {{{name!r}: value}})."
        )
    if site["type"] != "sample" or site["is_observed"]:
        return None
    fn = site["fn"]
    if fn.support.is_discrete:
        raise discrete_latent(name, "use a mixture such as MixtureSameFamily. If it is data, pass it to obs=")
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
    for middle in (lambda: _unexpanded(fn).icdf(0.5), lambda: fn.mean):
        try:
            found = transform.inv(jnp.broadcast_to(middle(), shape).astype(float))
        except (NotImplementedError, ImportError):
            continue
        return transform(jnp.where(jnp.isfinite(found), found, u))
    return transform(u)


def _unexpanded(fn: Any) -> Any:
    return _unexpanded(fn.base_dist) if isinstance(fn, dist.ExpandedDistribution) else fn


def _log_prior_mass(sites: Iterable[Any]) -> float | None:
    mass: float | None = 0.0
    for site in sites:
        fn = site["fn"]
        while isinstance(fn, dist.ExpandedDistribution | dist.Independent | dist.TransformedDistribution):
            fn = fn.base_dist
        if isinstance(fn, dist.ImproperUniform):
            transform = dist.biject_to(fn.support)
            far = transform(jnp.full(transform.inverse_shape(fn.shape()), 1e30))
            if not jnp.abs(far).max() < 1e30:
                return np.inf
        if isinstance(fn, dist.ImproperUniform | dist.MaskedDistribution) or site["scale"] is not None:
            mass = None
    return mass


def _support(fn: Any) -> Support:
    if type(fn) in (dist.BernoulliLogits, dist.BernoulliProbs):
        return Classes(2)
    if isinstance(fn, dist.CategoricalProbs | dist.CategoricalLogits):
        return Classes(fn.probs.shape[-1])
    if fn.support.is_discrete:
        return Counts()
    if fn.support is constraints.positive or fn.support is constraints.nonnegative:
        return Real(0)
    return Real(0, 1) if fn.support is constraints.unit_interval else Real()


def _dims(site: Any) -> list[str]:
    """A plate names its axis. The others are named as ArviZ would."""
    shape = jnp.shape(site["value"])
    batch = len(shape) - (site["fn"].event_dim if site["type"] == "sample" else 0)
    plates = {batch + plate.dim: plate for plate in site["cond_indep_stack"]}
    return [
        plates[axis].name if axis in plates and plates[axis].size == size else f"{site['name']}_dim_{axis}"
        for axis, size in enumerate(shape)
    ]


def _argument_names(model: Any, count: int) -> list[str]:
    while isinstance(model, handlers.Messenger):
        model = model.fn
    named = [
        name
        for name, parameter in inspect.signature(model).parameters.items()
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    ]
    return [named[i] if i < len(named) else f"args[{i}]" for i in range(count)]


def _holds_jax_arrays(value: Any) -> bool:
    return any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value))


def _own_copy(value: Any) -> Any:
    """An array or a pandas column as a new NumPy array, with any floats in float64."""
    if not isinstance(value, np.ndarray | jax.Array) and getattr(value, "ndim", None) != 1:
        return value
    return np.array(value, float if np.asarray(value).dtype.kind == "f" else None)


def _to_jax(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    with jax.ensure_compile_time_eval():  # so that the model can still hand its data to NumPy
        return jnp.asarray(value)
