"""A NumPyro model with its arguments, as functions of one flat vector."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.infer import util

from bayesapprox.numerics.arrays import Array
from bayesapprox.posteriors.libraries.numpyro import sites
from bayesapprox.posteriors.libraries.numpyro.arguments import Arguments, with_inputs
from bayesapprox.posteriors.libraries.numpyro.batches import in_batches, in_this_thread, jit
from bayesapprox.posteriors.program import FunctionCache, Program, split

#: A batch is used only while its weights and rows come to few enough numbers to stay in the cache.
_BATCHES, _CACHED = (128, 8, 1), 2**16


class NumPyroSpace(Program):
    """The part of a NumPyro model that is its space and its transform."""

    _model: Any
    arguments: Arguments
    #: It is shared with every model whose data differ only in the values of the `arguments`' inputs.
    _compiled: FunctionCache
    _start: sites.Start

    def _lay_out(self, trace: Mapping[str, Any], latent: Sequence[str]) -> None:
        self._missing = {name: mask for name, mask in sites.missing_rows(trace, self._start).items() if name in latent}
        #: At the start, in NumPyro's own shapes. They fill the elements that are not weights.
        self._values = {name: self._start.values[name] for name in latent}
        self._free_values = {name: np.zeros(self._start.free_values[name].shape) for name in latent}
        self.shapes = {name: self._kept(name, value).shape for name, value in self._values.items()}
        self._free_shapes = {name: self._kept(name, value).shape for name, value in self._free_values.items()}
        self.free_sizes = {name: math.prod(shape) for name, shape in self._free_shapes.items()}
        self.dims = {name: sites.dims(trace[name]) for name in latent if trace[name]["cond_indep_stack"]}
        self.coords = {}
        for name, mask in self._missing.items():  # each is labelled by its place among the rows
            self.dims[name] = [f"{name}_dim_{axis}" for axis in range(len(self.shapes[name]))]
            self.coords[f"{name}_dim_0"] = np.flatnonzero(mask).tolist()
        self._numbers = sum(jnp.size(site["value"]) for site in trace.values() if site["type"] == "sample")

    @property
    def start(self) -> Array:  # type: ignore[override]
        return np.concatenate([self._kept(name, self._start.free_values[name]).ravel() for name in self.shapes])

    def _kept(self, name: str, value: Any) -> Any:
        return value[self._missing[name]] if name in self._missing else value

    def from_library(self, variables: Mapping[str, Any]) -> Mapping[str, Any]:
        found = dict(variables)
        for name in found.keys() & self._missing.keys():
            draws, whole = np.asarray(found[name]), self._values[name].shape
            if draws.shape[-len(whole) :] == whole:
                found[name] = draws[(slice(None),) * (draws.ndim - len(whole)) + (self._missing[name],)]
        return found

    def _named(self, x: Any, free: bool = False) -> dict[str, Any]:
        """w, or u if `free`, as the values of NumPyro's sites."""
        values = split(x, self._free_shapes if free else self.shapes)
        filling = self._free_values if free else self._values
        for name, mask in self._missing.items():
            values[name] = jnp.asarray(filling[name]).at[mask].set(values[name])
        return values

    def _joined(self, values: Mapping[str, Any]) -> Any:
        return jnp.concatenate([jnp.ravel(self._kept(name, values[name])) for name in self.shapes])

    def bound(self, data: Mapping[str, Any] | None = None) -> Callable[[], Any]:
        """The model as a function of nothing, with some arguments replaced."""
        args, kwargs = self.arguments.for_call(data)
        model: Any = sites.ExactLogits(handlers.seed(self._model, 0))
        return partial(model, *args, **kwargs)

    def trace(self, w: Any, data: Mapping[str, Any] | None = None) -> Any:
        return handlers.trace(handlers.substitute(self.bound(data), self._named(w))).get_trace()

    def log_probs(self, w: Any) -> dict[str, Any]:
        """Of every site, not summed."""
        return util.compute_log_probs(self.bound(), (), {}, self._named(w), sum_log_prob=False)[0]

    def mapped(
        self, key: Hashable, function: Callable[..., Any], X: Any, *shared: Any, sizes: Sequence[int] = ()
    ) -> Any:
        """`function(x, *shared)` for each x in X, compiled once under its `key`."""
        axes = None, 0, *[None] * len(shared)
        compiled = self._compiled.get(key, lambda: jit(in_this_thread(jax.vmap(with_inputs(function), axes))))
        return in_batches(
            lambda part: compiled(self.arguments.inputs, part, *shared), X, sizes or [_batch_size(self._numbers)]
        )

    def _traced(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Running the user's model takes long, and this runs it once however many compiled functions hold it."""
        traced = self._compiled.get(("traced", function.__name__), lambda: jax.jit(with_inputs(function)))
        return partial(traced, self.arguments.current_inputs)

    def _constrain(self, u: Any) -> Any:
        return self._joined(util.constrain_fn(self.bound(), (), {}, self._named(u, free=True)))

    def _unconstrain(self, w: Any) -> Any:
        trace = self.trace(w)
        return self._joined({name: sites.transform(trace[name]).inv(trace[name]["value"]) for name in self.shapes})

    def _log_jacobian(self, u: Any) -> Any:
        """Of the transforms themselves. NumPyro's own terms for it are subject to the model's scales and masks."""
        trace, total = self.trace(self._traced(self._constrain)(u)), jnp.zeros(())
        for name, free in self._named(u, free=True).items():
            terms = sites.transform(trace[name]).log_abs_det_jacobian(free, trace[name]["value"])
            total += jnp.sum(self._kept(name, terms))
        return total

    def _along_last_axis(self, function: Callable[[Any], Any], x: Array) -> Array:
        X = np.asarray(x, float).reshape(-1, x.shape[-1])
        sizes = [_batch_size(X.shape[1])]  # A transform computes nothing for the rows of the data.
        found = self.mapped(function.__name__, lambda row: self._traced(function)(row), X, sizes=sizes)
        return found.reshape(x.shape[:-1] + found.shape[1:])

    def constrain(self, u: Array) -> Array:
        return self._along_last_axis(self._constrain, u)

    def unconstrain(self, w: Array) -> Array:
        return self._along_last_axis(self._unconstrain, w)

    def log_jacobian(self, u: Array) -> Array:
        return self._along_last_axis(self._log_jacobian, u)


def _batch_size(numbers: int) -> int:
    """For a function that makes so many numbers at each point."""
    return next(size for size in _BATCHES if size * numbers <= _CACHED or size == 1)
