"""A posterior without a model: the `log_prob` that someone already has for emcee."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bayesapprox.core.calls import fill, fill_at_once
from bayesapprox.core.density import Density, check_data_names
from bayesapprox.core.space import Space
from bayesapprox.core.user import UserFunction, check_derivative, nudged
from bayesapprox.numerics import derivatives
from bayesapprox.numerics.arrays import Array

_CHECKED = 50  # a gradient is checked closely on this many weights at each end, and on a few between
_ROLES = "log_prob(w, *args)", "gradient(w, *args)"
_FEW_BLOBS = 4  # so few numbers may match the length of some argument by chance


class LogDensity(Density):
    """P(W) ∝ exp(β · log_prob(w, *args)), with β = 1 until `.at(beta)`.

    `log_prob` returns one number, which may be −∞; of a tuple, list or array, as for emcee's blobs, the first counts.
    With `batched=True` it takes (k, d) and returns (k,). `init` (d,) is a point of positive density. `gradient` is a
    function with the same arguments, "jax" for a `log_prob` written with jax.numpy, or None for finite differences.
    `bounds` holds a (low, high) pair a weight, None for an open end.

    It has no predictive and no MLE, so methods are compared on the weights, and a fit's `log_evidence` is log Z_W.
    """

    _log_prob: UserFunction
    _gradient_function: UserFunction | None
    #: The user's function with its arguments, and the gradient as it was given.
    _given: "_WithArguments"
    _given_gradient: Any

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
        if batched and isinstance(gradient, str):
            raise ValueError('gradient="jax" needs a log_prob of one weight vector. Drop batched=True.')
        UserFunction(log_prob, _ROLES[0])
        if not (gradient is None or callable(gradient) or (isinstance(gradient, str) and gradient == "jax")):
            raise ValueError(f'{_ROLES[1]} must be a function, "jax" or None, got {gradient!r}.')
        self._set(space=Space.declared(init, bounds, names), batched=bool(batched))
        self._set(_given_gradient=gradient, has_gradient=gradient is not None)
        self._bind(log_prob, args)
        if self._gradient_function:
            self._check_gradient(self._gradient_function)

    def _bind(self, log_prob: Callable[..., Any], args: Sequence[Any], compiled: Any = None) -> None:
        """Give the functions their arguments, and try them at the start. `compiled` is what JAX made for others."""
        if not isinstance(args, tuple | list):
            raise ValueError(
                f"args must be a tuple of log_prob's other arguments, got {type(args).__name__}. Write (x,)."
            )
        given = _WithoutBlobs(log_prob, args, self.batched)
        function: Any = given
        gradient = self._given_gradient
        if in_jax := isinstance(gradient, str):
            from bayesapprox.core.autodiff import JaxFunction

            function = compiled.with_data(args) if compiled else JaxFunction(_FirstOfTuple(log_prob), False, args)
            gradient = function.derivative
        elif gradient is not None:
            gradient = _WithArguments(gradient, args)
        derivative = None if gradient is None else UserFunction(gradient, _ROLES[1], derivative=True)
        self._set(_given=given, _log_prob=UserFunction(function, _ROLES[0]), _gradient_function=derivative)
        self._check(self._log_prob, self.space.init, ())
        if not in_jax:
            given.refuse_unsummed(self.space)
        self._check_start()
        if derivative:
            self._check(derivative, self.space.init, (len(self.space),))

    def with_data(self, /, **named: Any) -> "LogDensity":
        """The same density and β with other `args`: all as one tuple, or some under the names that `log_prob` uses."""
        log_prob = self._given.function
        args = named.pop("args", self._given.args)
        if named:
            names = _argument_names(log_prob)[: len(args)]
            check_data_names(named, ["args", *names], "log_prob's arguments")
            args = [named.get(name, old) for name, old in zip(names, args, strict=False)] + list(args[len(names) :])
        other = self.unmetered()._with()
        other._bind(log_prob, args, self._log_prob.function)
        return other

    def _check_gradient(self, derivative: UserFunction) -> None:
        near, d = nudged(self.space.init, self.bounds), len(self.space)
        # The first and last weights are often of another kind than the many between them.
        some = np.arange(d)
        if d > 2 * _CHECKED:
            some = np.unique(np.r_[some[:_CHECKED], some[-_CHECKED:], self._least_sure(near)])

        def values(V: Array) -> Array:
            W = np.tile(near, (len(V), 1))
            W[:, some] = V
            return self.values(W)

        numerical = derivatives.gradient_and_steps(values, near[some], self.bounds[some])[0]
        check_derivative(derivative, self._gradient(near[None])[:, some], numerical, [self.names[j] for j in some])

    @np.errstate(all="ignore")
    def _least_sure(self, w: Array) -> Array:
        """Weights whose derivatives may be wrong: halve them all, keeping the half whose joint slope is further off."""
        gradient, room = self._gradient(w[None])[0], np.minimum(w - self.bounds.low, self.bounds.high - w)
        # Steps of unlike sizes, so that two swapped derivatives do not cancel.
        steps = np.minimum(1e-3 * np.abs(w), room / 2) * (1.5 + np.sin(np.arange(len(w)))) / 2.5
        suspects = np.arange(len(w))
        while len(suspects) > 8:
            halves = np.array_split(suspects, 2)
            moves = np.array([np.bincount(half, steps[half], len(w)) for half in halves])
            errors = np.abs((self.values(w + moves) - self.values(w - moves)) / 2 - moves @ gradient)
            suspects = halves[int(np.argmax(errors))]
        return suspects

    def _check(self, function: UserFunction, w: Array, shape: tuple[int, ...]) -> None:
        where = f" and β = {self.beta:g}"
        if self.batched:
            copies = 3 if len(w) == 2 else 2  # unlike d, so that a transposed answer shows
            function.checked(np.tile(w, (copies, 1)), [], self.names, [(copies, *shape)], where, float32=True)
        else:
            function.checked(w, [], self.names, [shape, (1, *shape)], where, float32=True)

    def explain(self, w: Array) -> None:
        self._check(self._log_prob, w, ())
        super().explain(w)

    def _call(self, function: UserFunction, W: Array, shape: tuple[int, ...]) -> Array:
        out = np.empty((len(W), *shape))
        return self.beta * (fill_at_once(out, function.batched, W, shape) if self.batched else fill(out, function, W))

    def _evaluate(self, W: Array) -> Array:
        return self._call(self._log_prob, W, ())

    def _gradient(self, W: Array) -> Array:
        assert self._gradient_function
        return self._call(self._gradient_function, W, W.shape[1:])

    def __repr__(self) -> str:
        return f"LogDensity({len(self.space)} weights, beta={self.beta:g})"


class _WithArguments:
    """function(w, *args) as a function of w."""

    def __init__(self, function: Callable[..., Any], args: Sequence[Any]) -> None:
        self.function, self.args = function, tuple(args)
        self.__name__ = getattr(function, "__name__", "<lambda>")

    def __call__(self, w: Array) -> Any:
        return self.function(w, *self.args)


def _argument_names(function: Callable[..., Any]) -> list[str]:
    """Of those after w that can be given by position."""
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)][1:]


class _FirstOfTuple:
    """A function without the blobs that it returns in a tuple. Under JAX, no other form holds blobs."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.__name__ = getattr(function, "__name__", "<lambda>")

    def __call__(self, *arguments: Any) -> Any:
        value = self.function(*arguments)
        return _first(value) if isinstance(value, tuple) else value


class _WithoutBlobs(_WithArguments):
    """The first item of what it returns for each point, as emcee reads it."""

    def __init__(self, function: Callable[..., Any], args: Sequence[Any], batched: bool) -> None:
        super().__init__(function, args)
        self.batched = batched

    def __call__(self, w: Array) -> Any:
        value = self.function(w, *self.args)
        if isinstance(value, tuple) or not self.batched:
            return _first(value)
        if isinstance(value, list):
            return [np.nan if item is np.ma.masked else item for item in map(_first, value)]
        return value[:, 0] if getattr(value, "ndim", 0) == 2 else value

    @np.errstate(all="ignore")
    def refuse_unsummed(self, space: Space) -> None:
        """An array of blobs looks like terms that were never summed, of which only the first would count."""

        def terms(w: Array) -> Any:
            value = self.function(w[None] if self.batched else w.copy(), *self.args)
            return value[0] if self.batched and not isinstance(value, tuple) else value

        first: Any = terms(space.init)
        if not (isinstance(first, list) or getattr(first, "ndim", False)) or (count := len(first)) == 1:
            return
        # With one term a weight, the first ignores the other weights. With one a row, there are as many as rows.
        moved = np.append(space.init[0], nudged(space.init, space.bounds)[1:])
        by_weight = count == len(space) and np.array_equal(_first(UserFunction(terms, "log_prob")(moved)), first[0])
        if by_weight or (count > _FEW_BLOBS and count in self._data_lengths()):
            raise ValueError(
                f"log_prob(w, *args) must return one number, but returned {count}, one for each "
                f"{'weight' if by_weight else 'row of data'}. Sum them. If the first is the log probability and the "
                "rest are blobs, return them as a tuple."
            )

    def _data_lengths(self) -> set[int]:
        data = list(self.args)
        if inspect.isfunction(self.function):
            found = inspect.getclosurevars(self.function)
            data += [*found.nonlocals.values(), *found.globals.values()]
        return {len(each) for each in data if isinstance(each, list) or getattr(each, "ndim", 0) in (1, 2)}


def _first(value: Any) -> Any:
    if isinstance(value, tuple | list) and value:
        return value[0]
    # A Series is no sequence of blobs, and is left to be refused by its shape.
    return value[0] if getattr(value, "ndim", 0) == 1 and len(value) and not hasattr(value, "iloc") else value
