"""A NumPyro model under the bridges' contract. Float64 is switched on around each call, never globally."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.infer import util
from numpyro.ops.provenance import eval_provenance

from bayesapprox.core.calls import fill_at_once
from bayesapprox.numerics.arrays import Array
from bayesapprox.posteriors.bridge import require
from bayesapprox.posteriors.libraries.numpyro import sites
from bayesapprox.posteriors.libraries.numpyro.batches import Loop
from bayesapprox.posteriors.libraries.numpyro.model import Model
from bayesapprox.posteriors.libraries.numpyro.observed import NumPyroObserved
from bayesapprox.posteriors.program import Derives, Program, Splits, Target

#: Fewer values than this come with their gradients, which spares a compilation.
_FEW = 32


class NumPyroProgram(Model, Splits, Derives):
    library = "NumPyro"

    @jax.enable_x64(True)
    def __init__(
        self,
        model: Any,
        args: Any,
        kwargs: Mapping[str, Any],
        prior_terms: Iterable[str],
        init: Mapping[str, Any],
        target: str | None,
    ) -> None:
        super().__init__(model, args, kwargs)
        starter = sites.Starter(init)
        trace = handlers.trace(handlers.substitute(self.bound(), substitute_fn=starter)).get_trace()
        latent = self._sort_sites(trace, prior_terms)
        if unknown := [name for name in init if name not in latent]:
            raise ValueError(f"init names {unknown[0]!r}, but the model's continuous latent variables are {latent}.")
        self._lay_out(trace, latent)
        self._check_params(trace, starter.params)
        self._check_indices()
        self._find_deterministics(trace)
        whole = [name for name in [*latent, *self._enumerated] if name not in self._missing]
        self.log_prior_mass = None if self.prior_terms else sites.log_prior_mass(trace[name] for name in whole)
        self._reweighted = [
            name for name in latent if trace[name]["scale"] is not None or not sites.mask_of(trace[name]).all()
        ]
        self._choose_target(target, lambda name: NumPyroObserved.of(self, trace[name]))
        if self._enumerated:
            self.observed = f"the discrete {self._enumerated[0]!r} is summed out of the whole model, not row by row"

    def _sort_sites(self, trace: Mapping[str, Any], prior_terms: Iterable[str]) -> list[str]:
        """Returns the continuous latent variables."""
        samples = {name: site for name, site in trace.items() if site["type"] == "sample"}
        unseen = [name for name, site in samples.items() if not site["is_observed"]]
        factors = [name for name in samples if name not in unseen and samples[name]["infer"].get("is_auxiliary")]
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
        return eval_provenance(lambda **given: read(handlers.substitute(self.bound(), given | self._values)), **values)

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
        self._unchecked = None
        try:
            message = sites.index_error(self._traced(self.log_probs), self.constrain(self.start))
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

    def with_data(self, named: Mapping[str, Any]) -> "Program":
        raise NotImplementedError

    def source(self) -> Any:
        return self._model, self._positional, self.arguments, self.options, self.start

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

    def _log_prior(self, w: Any) -> Any:
        if self._enumerated:
            return self._summed_out(w, [*self.observed_names, *self.likelihood_terms])
        terms = self._traced(self.log_probs)(w)
        return sum(jnp.sum(terms[name]) for name in [*self.shapes, *self.prior_terms])

    def _log_likelihood(self, w: Any, counts: Any) -> Any:
        if self._enumerated:
            prior = self._traced(self._log_prior)(w)
            return jnp.where(prior == -jnp.inf, prior, self._summed_out(w, ()) - prior)
        terms = self._traced(self.log_probs)(w)
        if not isinstance(self.observed, str):
            terms[self.observed.name] = jnp.where(counts > 0, counts * jnp.ravel(terms[self.observed.name]), 0)
        return sum(jnp.sum(terms[name]) for name in [*self.observed_names, *self.likelihood_terms])

    def _log_density(self, free: bool, x: Any, powers: Any, counts: Any) -> Any:
        w = self._traced(self._constrain)(x) if free else x
        total = powers[2] * self._traced(self._log_jacobian)(x) if free else 0.0
        likelihood = partial(self._traced(self._log_likelihood), counts=counts)
        terms: list[Callable[..., Any]] = [self._traced(self._log_prior), likelihood]
        for power, term in zip(powers[:2], terms, strict=True):
            # A term without power is left out, even of the gradient, since 0 · ∞ is not 0.
            total += jnp.where(power == 0, 0, power * term(jnp.where(power == 0, jax.lax.stop_gradient(w), w)))
        return total

    def target_values(self, X: Array, target: Target) -> Array:
        if len(X) < _FEW:
            return self.target_values_and_gradients(X, target)[0]
        return fill_at_once(np.empty(len(X)), self._target_values, X, *target)

    def _target_values(self, X: Array, free: bool, *shared: Array) -> Array:
        return self.mapped(("values", free), partial(self._log_density, free), X, *shared)

    def target_values_and_gradients(self, X: Array, target: Target) -> Sequence[Array]:
        found = fill_at_once(np.empty((len(X), 1 + X.shape[1])), self._values_and_gradients, X, *target)
        return found[:, 0], found[:, 1:]

    def _values_and_gradients(self, X: Array, free: bool, *shared: Array) -> Array:
        def row(*arguments: Any) -> Any:
            return jnp.append(*jax.value_and_grad(partial(self._log_density, free))(*arguments))

        return self._compiled.get(("gradients", free), Loop, row, 1 + X.shape[1])(X, *shared)

    def derived(self, W: Array, names: Collection[str] | None = None) -> dict[str, Array]:
        def function(w: Any) -> list[Any]:
            trace = self.trace(w)
            return [jnp.asarray(trace[name]["value"]) for name in self._derived]

        found = self.mapped("deterministics", function, W) if self._derived else []
        return dict(zip(self._derived, found, strict=True))
