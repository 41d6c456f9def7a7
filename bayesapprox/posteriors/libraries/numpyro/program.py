"""A NumPyro model under the bridges' contract. Float64 is switched on around each call, never globally."""

import copy
import math
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.infer import util
from numpyro.ops.provenance import eval_provenance

from bayesapprox.core.autodiff import KEPT_SHAPES
from bayesapprox.core.calls import fill_at_once
from bayesapprox.numerics.arrays import Array
from bayesapprox.posteriors.bridge import require
from bayesapprox.posteriors.libraries.numpyro import sites
from bayesapprox.posteriors.libraries.numpyro.arguments import Arguments, with_inputs
from bayesapprox.posteriors.libraries.numpyro.batches import Loop, jit
from bayesapprox.posteriors.libraries.numpyro.hoisting import Hoisted
from bayesapprox.posteriors.libraries.numpyro.model import NumPyroSpace
from bayesapprox.posteriors.libraries.numpyro.observed import NumPyroObserved
from bayesapprox.posteriors.program import Derives, FunctionCache, Splits, Target, starting_values

#: Fewer values than this come with their gradients, which spares a compilation.
_FEW = 32
#: From so many weights and rows, it repays a compilation to work out beforehand what depends on the data alone.
_WORTH_HOISTING = 500


class NumPyroProgram(NumPyroSpace, Splits, Derives):
    library = "NumPyro"

    def __init__(
        self,
        model: Any,
        args: Any,
        kwargs: Mapping[str, Any],
        prior_terms: Iterable[str],
        init: Mapping[str, Any],
        target: str | None,
    ) -> None:
        if not callable(model):
            raise ValueError(f"model must be the NumPyro model's function, not yet called, got {type(model).__name__}.")
        self._model = model
        self.name = getattr(model, "__name__", None) or getattr(getattr(model, "fn", None), "__name__", "model")
        self._choices = [prior_terms] if isinstance(prior_terms, str) else list(prior_terms), target
        #: Holds the models for other shapes of the data, each with the functions that were compiled for it.
        self._relatives = FunctionCache()
        self._build(Arguments(model, args, kwargs), copy.deepcopy(dict(init)))
        shapes = {name: value.shape for name, value in self._values.items()}
        for name, value in starting_values(init, shapes).items():
            if name not in self._in_scan and not np.allclose(self._values[name], value):
                raise ValueError(f"init[{name!r}] must lie inside the variable's support.")

    def with_data(self, named: Mapping[str, Any]) -> Self:
        arguments = self.arguments.replaced(named)
        relatives = self._relatives.get("models", partial(deque, maxlen=KEPT_SHAPES))
        for relative in (self, *relatives):
            if arguments.adopt_inputs(relative.arguments) and (other := relative._on_inputs(arguments)):
                return other
        other = copy.copy(self)
        try:
            other._build(arguments, self._init)
        except ValueError:
            if not self._init:
                raise
            other._build(arguments, {})  # The user's start may have the shapes of the old data.
        relatives.appendleft(other)
        return other

    def _on_inputs(self, arguments: Arguments) -> Self | None:
        """On arguments that its compiled functions can take. None if they change which elements are weights."""
        other = copy.copy(self)
        other.arguments = arguments
        other._on_device = FunctionCache()
        other._start = other._find_start()
        if not other._start.has_layout_of(self._start):
            return None
        if isinstance(self.observed, NumPyroObserved):
            other.observed = self.observed.on(other, other._start.observed[self.observed.name])
        other._check_indices()
        return other

    @jax.enable_x64(True)
    def _build(self, arguments: Arguments, init: Mapping[str, Any]) -> None:
        """Run step by step, a model would compile each of its operations. So it is only ever traced."""
        self.arguments = arguments
        self._init = init
        self._unchecked: str | None = None
        self._compiled = FunctionCache()
        #: Arrays that JAX has made of these data. They are not shared with other data, and are not pickled.
        self._on_device = FunctionCache()
        arguments.find_inputs(self._traceable_run)
        self._start = self._find_start()
        jax.eval_shape(self._read_trace)
        self._check_indices()

    def _traceable_run(self) -> Any:
        """A distribution may hand its parameters to NumPy only when it is asked for its density."""
        start = sites.Start.of(self.bound(), self._init)
        return util.log_density(self.bound(), (), {}, start.values)[0]

    @jax.enable_x64(True)
    def _find_start(self) -> sites.Start:
        compiled = self._compiled.get(
            "start", lambda: jit(with_inputs(lambda: sites.Start.of(self.bound(), self._init)))
        )
        start = jax.tree.map(np.asarray, compiled(self.arguments.inputs))
        if not start.valid:  # Outside `jit` NumPyro raises an error of its own, unless the user has switched that off.
            handlers.substitute(self.bound(), jax.tree.map(jnp.array, start.values))()
        return start

    def _read_trace(self) -> None:
        """Learn the model's structure. The arrays in this trace have shapes, and no values."""
        unset = []

        def note_param(site: Any) -> None:
            if site["type"] == "param" and site["value"] is None:
                unset.append(site["name"])

        model = handlers.substitute(self.bound(), substitute_fn=note_param)
        values = jax.tree.map(jnp.array, self._start.values)
        trace = handlers.trace(handlers.substitute(model, values)).get_trace()
        prior_terms, target = self._choices
        latent = self._sort_sites(trace, prior_terms)
        self._lay_out(trace, latent)
        self._check_params(trace, unset)
        self._find_deterministics(trace)
        whole = [trace[name] for name in [*latent, *self._enumerated] if name not in self._missing]
        self.log_prior_mass = None if self.prior_terms else sites.log_prior_mass(whole, self._start)
        self._in_scan = [name for name in latent if trace[name].get("_control_flow_done")]
        self._reweighted = [
            name for name in latent if trace[name]["scale"] is not None or not self._start.masks[name].all()
        ]
        self._choose_target(target, lambda name: NumPyroObserved.of(self, trace[name], self._start.observed[name]))
        if self._enumerated:
            self.observed = f"the discrete {self._enumerated[0]!r} is summed out of the whole model, not row by row"

    def _sort_sites(self, trace: Mapping[str, Any], prior_terms: Iterable[str]) -> list[str]:
        """Returns the continuous latent variables."""
        samples = {name: site for name, site in trace.items() if site["type"] == "sample"}
        unseen = [name for name, site in samples.items() if not site["is_observed"]]
        factors = [name for name, site in samples.items() if sites.is_factor(site)]
        self._sort_terms(factors, prior_terms, "factor")
        self.observed_names = tuple(name for name in samples if name not in unseen and name not in factors)
        self._enumerated = [name for name in unseen if samples[name]["fn"].support.is_discrete]
        self._plates = -min((plate.dim for site in samples.values() for plate in site["cond_indep_stack"]), default=0)
        latent = [name for name in unseen if name not in self._enumerated]
        if not latent:
            raise ValueError(
                "The model has no continuous latent variable. Declare its weights with numpyro.sample: a "
                "numpyro.param has no prior, and so no posterior."
            )
        if not self.observed_names and not factors:
            raise ValueError("The model observes nothing. Pass the observed data too, in args or kwargs.")
        if self._enumerated:
            require("numpyro", "funsor")
        return latent

    def _depends(self, read: Any, values: Mapping[str, Any]) -> Any:
        """For each array that `read(model)` gives, the names of the `values` that it is computed from."""
        latent = jax.tree.map(jnp.array, self._values)
        return eval_provenance(lambda **given: read(handlers.substitute(self.bound(), given | latent)), **values)

    def _check_params(self, trace: Mapping[str, Any], unset: Iterable[str]) -> None:
        """A module's weights are registered as a param even if priors replace them all."""
        params = {name: trace[name]["value"] for name in unset if trace[name]["value"] is not None}
        if params and (used := self._depends(lambda model: util.log_density(model, (), {}, {})[0], params)):
            name = min(used)
            remedy = (
                "Give every weight of the module a prior."
                if name.endswith("$params")
                else f"Declare it with numpyro.sample, or fix it with handlers.substitute(model, {{{name!r}: value}})."
            )
            raise ValueError(f"{name!r} is a numpyro.param, which has no prior and so no posterior. {remedy}")

    def _check_indices(self) -> None:
        if self._unchecked:
            return
        try:
            given = self.arguments.inputs, self.constrain(self.start)
            log_probs = with_inputs(lambda w: self._traced(self.log_probs)(w))
            message = self._compiled.get("indices", sites.index_check, log_probs, *given)(*given)
        except NotImplementedError as refusal:
            self._unchecked = f"See for yourself that no index in the model is past the end of its array. {refusal}"
            return
        if message:
            raise ValueError(
                "The model uses an index that is past the end of an array, which JAX lets pass in silence. Codes of "
                f"groups and classes must count from 0. If it is meant, clip it in the model. JAX says: {message}"
            )

    def _find_deterministics(self, trace: Mapping[str, Any]) -> None:
        """One that is computed from an enumerated variable is not a function of the weights, and is left out."""
        names = [name for name, site in trace.items() if site["type"] == "deterministic"]

        def values(model: Any) -> dict[str, Any]:
            found = handlers.trace(model).get_trace()
            return {name: jnp.asarray(found[name]["value"]) for name in names}

        discrete = {name: trace[name]["value"] for name in self._enumerated}
        sources = self._depends(values, discrete) if discrete and names else {}
        self._derived = [name for name in names if not sources.get(name)]
        self._left_out = [name for name in names if sources.get(name)]
        self.dims |= {name: sites.dims(trace[name]) for name in self._derived if trace[name]["cond_indep_stack"]}

    def source(self) -> Any:
        return self._model, self.arguments.positional, self.arguments.named, self.options, self.start

    def describe(self) -> list[str]:
        found = super().describe() + ([self._unchecked] if self._unchecked else [])
        if self._enumerated:
            lost = f" So {', '.join(self._left_out)} cannot be drawn." if self._left_out else ""
            found.append(f"Summed out: {', '.join(self._enumerated)}.{lost}")
        if self._numpyro_differs():
            found.append(
                f"A scale or a mask surrounds {', '.join(self._reweighted)}. Here it applies to the density as "
                "declared. NumPyro's own samplers apply it to the Jacobian too, and so sample another distribution."
            )
        return found

    def _numpyro_differs(self) -> bool:
        """Whether NumPyro's terms for the Jacobian differ from the Jacobian."""

        def gap(u: Any) -> Any:
            declared = {*self.shapes, *self._enumerated, *self.observed_names, *self.likelihood_terms}
            silenced = sites.Silenced(self.bound(), {*declared, *self.prior_terms})
            return util.potential_energy(silenced, (), {}, self._named(u, free=True)) + self._log_jacobian(u)

        U = self.start + np.random.default_rng(0).normal(size=(2, len(self.start)))
        return bool(self._reweighted) and not np.allclose(self.mapped("gap", gap, U, sizes=[2]), 0, atol=1e-8)

    def _summed_out(self, w: Any, silent: Collection[str]) -> Any:
        """The log density without the `silent` sites, summed over the values of the discrete variables."""
        from numpyro.contrib import funsor

        model = funsor.enum(funsor.config_enumerate(sites.Silenced(self.bound(), silent)), -self._plates - 1)
        return funsor.log_density(model, (), {}, self._named(w))[0]

    def _enumerated_parts(self, of_prior: Any, of_likelihood: Any) -> tuple[Any, Any]:
        """The log prior at one w, and the log likelihood at another."""

        def log_prior(w: Any) -> Any:
            return self._summed_out(w, [*self.observed_names, *self.likelihood_terms])

        prior = self._traced(log_prior)(of_likelihood)
        likelihood = jnp.where(prior == -jnp.inf, prior, self._summed_out(of_likelihood, ()) - prior)
        return self._traced(log_prior)(of_prior), likelihood

    @property
    def _hoisted(self) -> Hoisted:
        """`log_probs`, in two stages."""
        w = np.zeros(sum(map(math.prod, self.shapes.values())))
        return self._compiled.get("hoisted", Hoisted, with_inputs(self.log_probs), self.arguments.inputs, w)

    def _parts(self, of_prior: Any, of_likelihood: Any, counts: Any, prepared: Any) -> tuple[Any, Any]:
        """The log prior at one w, and the log likelihood at another."""
        if self._enumerated:
            return self._enumerated_parts(of_prior, of_likelihood)
        if prepared is None:
            log_probs = self._traced(self.log_probs)
        else:
            log_probs = partial(self._hoisted, prepared, self.arguments.current_inputs)
        terms = log_probs(of_prior)
        prior = sum(jnp.sum(terms[name]) for name in [*self.shapes, *self.prior_terms])
        terms = log_probs(of_likelihood)
        if not isinstance(self.observed, str):
            terms[self.observed.name] = jnp.where(counts > 0, counts * jnp.ravel(terms[self.observed.name]), 0)
        return prior, sum(jnp.sum(terms[name]) for name in [*self.observed_names, *self.likelihood_terms])

    def _log_density(self, free: bool, x: Any, shared: Any) -> Any:
        powers, counts, prepared = shared
        w = self._traced(self._constrain)(x) if free else x
        total = powers[2] * self._traced(self._log_jacobian)(x) if free else 0.0
        # A term without power is left out, even of the gradient, since 0 · ∞ is not 0.
        of_prior, of_likelihood = (jnp.where(power == 0, jax.lax.stop_gradient(w), w) for power in powers[:2])
        for power, term in zip(powers[:2], self._parts(of_prior, of_likelihood, counts, prepared), strict=True):
            total += jnp.where(power == 0, 0, power * term)
        return total

    def _shared(self, powers: Array, counts: Array) -> tuple[Any, Any, Any]:
        """What `_log_density` takes beside the point. The latest is kept, since copying it would slow every call."""
        latest = self._on_device.get("target", lambda: [(None, None, None)])
        old_powers, old_counts, shared = latest[0]
        if old_counts is not counts or old_powers != powers.tobytes():
            with jax.enable_x64(True):
                prepared = self._on_device.get("prepared", self._prepare)
                shared = jax.device_put(powers), jax.device_put(counts), prepared
            latest[0] = powers.tobytes(), counts, shared
        return shared

    def _prepare(self) -> Any:
        if self._enumerated or self._numbers < _WORTH_HOISTING:
            return None
        return self._hoisted.prepare(self.arguments.inputs)

    def target_values(self, X: Array, target: Target) -> Array:
        if len(X) < _FEW:
            return self.target_values_and_gradients(X, target)[0]
        return fill_at_once(np.empty(len(X)), self._target_values, X, *target)

    def _target_values(self, X: Array, free: bool, powers: Array, counts: Array) -> Array:
        return self.mapped(("values", free), partial(self._log_density, free), X, self._shared(powers, counts))

    def target_values_and_gradients(self, X: Array, target: Target) -> Sequence[Array]:
        found = fill_at_once(np.empty((len(X), 1 + X.shape[1])), self._values_and_gradients, X, *target)
        return found[:, 0], found[:, 1:]

    def _values_and_gradients(self, X: Array, free: bool, powers: Array, counts: Array) -> Array:
        def row(x: Any, shared: Any) -> Any:
            return jnp.append(*jax.value_and_grad(partial(self._log_density, free))(x, shared))

        loop = self._compiled.get(("gradients", free), lambda: Loop(with_inputs(row), 1 + X.shape[1]))
        return loop(self.arguments.inputs, X, self._shared(powers, counts))

    def derived(self, W: Array, names: Collection[str] | None = None) -> dict[str, Array]:
        def function(w: Any) -> list[Any]:
            trace = self.trace(w)
            return [jnp.asarray(trace[name]["value"]) for name in self._derived]

        found = self.mapped("deterministics", function, W) if self._derived else []
        return dict(zip(self._derived, found, strict=True))
