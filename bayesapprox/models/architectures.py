"""Architectures F(x, w): what a model computes from the inputs before its energy compares that with y."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from bayesapprox.core.space import Space, default_names
from bayesapprox.core.user import check_derivative, nudged, with_derivative
from bayesapprox.models.inputs import Inputs
from bayesapprox.models.recorded import Recorded
from bayesapprox.models.regularizers import Regularizer
from bayesapprox.numerics import derivatives
from bayesapprox.numerics.arrays import Array, blocks


class Architecture(Recorded):
    """A map from weights and inputs to one or more outputs a row.

    A subclass gives `_bind`, `__call__` and `jacobian`; or a `bind` that returns another architecture, which does.
    """

    space: Space
    #: Whether F is linear in w.
    linear = False
    #: Whether `pullback` costs about as much as F, and a batch of weights less than as many single calls.
    has_gradient = True
    batched = True
    #: Whether F is known to have derivatives of every order.
    smooth = True
    #: Whether a row of X may have several axes, as an image has.
    takes_images = False
    #: Whether F is known to end in a sigmoid or a softmax.
    gives_probabilities = False

    def bind(self, inputs: Inputs, X: Array, outputs: Sequence[str]) -> Any:
        """A copy that knows its weights, for these inputs and one output for each prefix in `outputs`."""
        bound = copy.copy(self)
        bound._bind(inputs, X, outputs)
        return bound

    @property
    def name(self) -> str:
        return type(self).__name__

    def _bind(self, inputs: Inputs, X: Array, outputs: Sequence[str]) -> None:
        raise NotImplementedError

    def __call__(self, W: Array, X: Array) -> Array:
        """W (k, d) → (k, outputs, n)."""
        raise NotImplementedError

    def jacobian(self, w: Array, X: Array) -> Array:
        """∂F/∂w, (outputs, n, d)."""
        raise NotImplementedError

    def features(self, X: Array) -> Array:
        """What the other methods take as X."""
        return X

    def regularizer(self, given: Regularizer) -> Regularizer:
        """The user's H, not yet bound, with any prior of the architecture's own."""
        return given

    def variables(self, W: Array) -> dict[str, Array]:
        """What the user calls by name, at its weights (k, d)."""
        return self.space.split(W)

    def check(self, w: Array, X: Array, on_entry: bool = False) -> None:
        """Raise a ValueError that says why F is undefined at w, if it is."""

    def pullback(self, W: Array, X: Array, gradients: Array) -> Array:
        """Σ gradients · ∂F/∂w over outputs and rows: (k, outputs, n) → (k, d)."""
        return np.array([np.tensordot(s, self.jacobian(w, X), 2) for w, s in zip(W, gradients, strict=True)])

    def forward(self, W: Array, X: Array) -> tuple[Array, Callable[[Array], Array]]:
        """F for one of the `batches`, and its `pullback` as a function that may reuse the work."""
        return self(W, X), partial(self.pullback, W, X)

    def batches(self, k: int, n: int) -> Iterator[tuple[slice, list[slice]]]:
        """Of k weight vectors and n rows: some rows, and the batches of weights to run on them one after another."""
        for part in blocks(n, min(k, 32)):
            yield part, list(blocks(k, part.stop - part.start))

    def sandwich(self, w: Array, X: Array, hessians: Array) -> Array:
        """Σ Jᵀ · hessians · J over rows: (outputs, outputs, n) → (d, d)."""
        return sandwich(self.jacobian(w, X), hessians)

    def hessian(self, w: Array, X: Array, gradients: Array) -> Array:
        """Σ gradients · ∂²F/∂w², by differences of the pullback: (outputs, n) → (d, d)."""
        if self.linear:
            return np.zeros((len(w), len(w)))

        def pulled_back(W: Array) -> Array:
            parts = (W[part] for part in blocks(len(W), len(X)))
            return np.vstack(
                [self.pullback(V, X, np.broadcast_to(gradients, (len(V), *gradients.shape))) for V in parts]
            )

        second = derivatives.differentiate(pulled_back, w, self._steps(w, X), self.space.bounds)
        return (second + second.T) / 2

    def _steps(self, w: Array, X: Array) -> Array:
        """Steps over which F is nearly straight."""
        bounds = self.space.bounds
        steps = 30 * derivatives.jacobian_and_steps(lambda W: self(W, X).reshape(len(W), -1), w, bounds)[1]
        return np.minimum(steps, (bounds.high - bounds.low) / 4)


def sandwich(J: Array, hessians: Array) -> Array:
    """Σ Jᵀ · hessians · J over rows: (outputs, n, d) and (outputs, outputs, n) → (d, d)."""
    by_row = J.swapaxes(0, 1)
    d = J.shape[2]
    return by_row.reshape(-1, d).T @ (np.ascontiguousarray(hessians.transpose(2, 0, 1)) @ by_row).reshape(-1, d)


class Linear(Architecture):
    """F = w · x, with X used as given: no intercept is added and nothing is scaled."""

    linear = True

    def _bind(self, inputs: Inputs, X: Array, outputs: Sequence[str]) -> None:
        if not inputs.width:
            raise ValueError("This architecture needs inputs, but X has none. For a constant, pass a column of ones.")
        names = self._learn(inputs, X)
        self.space = Space.free([prefix + name for prefix in outputs for name in names])

    def _learn(self, inputs: Inputs, X: Array) -> Sequence[str]:
        """Fix the features from the training inputs, and name them."""
        return inputs.labels or default_names(inputs.width)

    def __call__(self, W: Array, X: Array) -> Array:
        return (W.reshape(-1, X.shape[1]) @ X.T).reshape(len(W), -1, len(X))

    def jacobian(self, w: Array, X: Array) -> Array:
        outputs = len(w) // X.shape[1]
        return X[None] if outputs == 1 else np.kron(np.eye(outputs), X).reshape(outputs, len(X), -1)

    def pullback(self, W: Array, X: Array, gradients: Array) -> Array:
        return (gradients.reshape(-1, len(X)) @ X).reshape(len(W), -1)

    def sandwich(self, w: Array, X: Array, hessians: Array) -> Array:
        if len(hessians) == 1 and hessians.min() >= 0:
            root = X * np.sqrt(hessians[0, 0, :, None])
            return root.T @ root  # BLAS computes only half of a symmetric product
        return np.block([[X.T @ (X * second[:, None]) for second in row] for row in hessians])


class Curve(Architecture):
    """Your own F: `f(w, X) -> (n,)`, for one weight vector and any n rows.

    `init` (d,) is where the optimiser starts. `bounds` holds a (low, high) pair a weight, with None for an open end.
    `jacobian` is `jacobian(w, X) -> (n, d)`, "jax" for an `f` written with jax.numpy, or None for finite differences.
    Under Softmax, `f` returns (n, classes − 1), the log odds of each later class against the first.
    """

    batched = False
    smooth = False

    def __init__(
        self,
        f: Callable[[Array, Any], Any],
        init: Any,
        bounds: Any = None,
        names: Sequence[str] | None = None,
        *,
        jacobian: Callable[[Array, Any], Any] | str | None = None,
    ) -> None:
        self._f, self._jacobian = with_derivative(f, jacobian, ("f(w, X)", "jacobian(w, X)"))
        self.space = Space.declared(init, bounds, names)
        self.has_gradient = jacobian is not None

    def _bind(self, inputs: Inputs, X: Array, outputs: Sequence[str]) -> None:
        self._inputs = inputs
        self._outputs = len(outputs)

    def __call__(self, W: Array, X: Array) -> Array:
        F = np.empty((len(W), len(X), self._outputs))
        given = self._inputs.as_given(X)
        values = F[..., 0] if self._outputs == 1 else F
        for i, w in enumerate(W):
            values[i] = self._f(w, given)
        return F.swapaxes(1, 2)

    def jacobian(self, w: Array, X: Array) -> Array:
        if self._jacobian is None:
            return self._differences(w, X)
        J = np.empty((len(X), self._outputs, len(w)))
        (J[:, 0] if self._outputs == 1 else J)[:] = self._jacobian(w, self._inputs.as_given(X))
        return J.swapaxes(0, 1)

    def _differences(self, w: Array, X: Array) -> Array:
        gradients = derivatives.jacobian_and_steps(lambda W: self(W, X).reshape(len(W), -1), w, self.space.bounds)[0]
        return gradients.T.reshape(self._outputs, len(X), len(w))

    def check(self, w: Array, X: Array, on_entry: bool = False) -> None:
        given = [self._inputs.as_given(X)]
        names = self.space.names
        shape = (len(X),) if self._outputs == 1 else (len(X), self._outputs)
        self._f.checked(w, given, names, [shape] if X.shape[1] else [shape, shape[1:]])
        if on_entry and self._jacobian:
            near = nudged(w, self.space.bounds)
            self._jacobian.checked(w, given, names, [(*shape, len(w))])
            check_derivative(self._jacobian, self.jacobian(near, X), self._differences(near, X), names)
