"""A posterior without a model: the `log_prob` that someone already has for emcee."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.space import Space
from bayesapprox.core.user import UserFunction, check_derivative, nudged, with_derivative
from bayesapprox.numerics import derivatives
from bayesapprox.numerics.arrays import Array


class LogDensity(Density):
    """P(W) ∝ exp(β · log_prob(w, *args)), with β = 1 until `.at(beta)`.

    `log_prob` returns one number, which may be −∞; if it returns a tuple, as for emcee's blobs, the first item counts.
    With `batched=True` it takes (k, d) and returns (k,). `init` (d,) is a point of positive density. `gradient` is a
    function with the same arguments, "jax" for a `log_prob` written with jax.numpy, or None for finite differences.
    `bounds` holds a (low, high) pair a weight, None for an open end.

    It has no predictive and no MLE, so methods are compared on the weights, and a fit's `log_evidence` is log Z_W.
    """

    _log_prob: UserFunction
    _gradient_function: UserFunction | None

    def __init__(
        self,
        log_prob: Callable[..., Any],
        init: Any,
        args: Sequence[Any] = (),
        gradient: Callable[..., Any] | str | None = None,
        bounds: Any = None,
        names: Sequence[str] | None = None,
        batched: bool = False,
    ) -> None:
        if not isinstance(args, tuple | list):
            raise ValueError(
                f"args must be a tuple of log_prob's other arguments, got {type(args).__name__}. Write (x,)."
            )
        if batched and isinstance(gradient, str):
            raise ValueError('gradient="jax" needs a log_prob of one weight vector. Drop batched=True.')
        UserFunction(log_prob, "log_prob(w, *args)")
        gradients = _WithArguments(gradient, args, blobs=False) if callable(gradient) else gradient
        roles = "log_prob(w, *args)", "gradient(w, *args)"
        function, derivative = with_derivative(
            _WithArguments(log_prob, args, blobs=True), gradients, roles, by_rows=False
        )
        self._set(space=Space.declared(init, bounds, names), batched=bool(batched))
        self._set(_log_prob=function, _gradient_function=derivative, has_gradient=derivative is not None)
        self._check(self._log_prob, self.space.init, ())
        self._check_start()
        if derivative:
            self._check(derivative, self.space.init, (len(self.space),))
            near = nudged(self.space.init, self.bounds)
            numerical = derivatives.gradient_and_steps(self.values, near, self.bounds)[0]
            check_derivative(derivative, self._gradient(near[None]), numerical, self.names)

    def _check(self, function: UserFunction, w: Array, shape: tuple[int, ...]) -> None:
        where = f" and β = {self.beta:g}"
        if self.batched:
            copies = len(w) + 1  # unlike d, so that a transposed answer shows
            function.checked(np.tile(w, (copies, 1)), [], self.names, [(copies, *shape)], where)
        else:
            function.checked(w, [], self.names, [shape, (1, *shape)], where)

    def explain(self, w: Array) -> None:
        self._check(self._log_prob, w, ())
        super().explain(w)

    def _call(self, function: UserFunction, W: Array, shape: tuple[int, ...]) -> Array:
        values = np.empty((len(W), *shape))
        if self.batched:
            values[:] = function(W)
        else:
            for i, w in enumerate(W):
                values[i : i + 1] = function(w)
        return self.beta * values

    def _evaluate(self, W: Array) -> Array:
        return self._call(self._log_prob, W, ())

    def _gradient(self, W: Array) -> Array:
        assert self._gradient_function
        return self._call(self._gradient_function, W, W.shape[1:])

    def __repr__(self) -> str:
        return f"LogDensity({len(self.space)} weights, beta={self.beta:g})"


class _WithArguments:
    """function(w, *args) as a function of w, without any blobs."""

    def __init__(self, function: Callable[..., Any], args: Sequence[Any], blobs: bool) -> None:
        self.function, self.args, self.blobs = function, tuple(args), blobs
        self.__name__ = getattr(function, "__name__", "<lambda>")

    def __call__(self, w: Array) -> Any:
        value = self.function(w, *self.args)
        return value[0] if self.blobs and isinstance(value, tuple) else value
