"""What a posterior asks of a model."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bayesapprox.core.capabilities import Optimum
from bayesapprox.core.errors import NotApplicable
from bayesapprox.core.space import Space
from bayesapprox.core.temperatures import Temperatures
from bayesapprox.models.distributions import Distribution
from bayesapprox.models.inputs import Inputs, Rows, detached
from bayesapprox.models.noise_marginal import NoiseMarginal
from bayesapprox.models.recorded import Recorded
from bayesapprox.models.regularizers import Regularizer
from bayesapprox.models.supports import Classes, Support
from bayesapprox.numerics.arrays import Array, blocks, finite_array


@dataclass(frozen=True, eq=False)
class Conjugate:
    """An exact posterior: w = mean + root · z with z standard normal, and its log Z_W.

    With a `precision` (shape, rate), there is one more weight s, with 1/s² Gamma-distributed, and w = mean + s·root·z.
    With a `marginal`, there is such a weight too, and w = mean + root · v, where the marginal gives s and v.
    """

    mean: Array
    root: Array
    log_z: float
    precision: tuple[float, float] | None = None
    marginal: NoiseMarginal | None = None


@dataclass(frozen=True, eq=False)
class Exact:
    """An exact posterior that is not Gaussian, with its log Z_W."""

    log_z: float
    from_normals: Callable[[Array], Array]  # the weights (k, d) that standard normals (k, d) stand for
    moments: Callable[[], tuple[Array, Array]]  # the mean (d,) and covariance (d, d)
    predictive: Callable[[Rows], Distribution]  # the predictive integral, as a distribution with one component


def by_block(W: Array, y: Array, rows: Rows) -> Iterator[tuple[slice, Array, Rows]]:
    """Some weight vectors, and few enough rows to stay in the cache while many of those use them."""
    for part in blocks(len(y), min(len(W), 32)):
        some = rows[part]
        yield from ((batch, y[part], some) for batch in blocks(len(W), len(some)))


class Model(Recorded, ABC):
    """G(y | x, w) = exp(−βE(w, y, x)) / Z_E(w, x, β).

    A subclass gives `_bind`, `log_prob` and `distribution`. The rest are optional.
    Throughout, `W` is (k, d), `w` is (d,), `y` is (n,) and `rows` has n rows.
    """

    support: Support
    space: Space
    inputs: Inputs
    #: The names of the classes, for display.
    labels: tuple[str, ...] | None = None
    #: Whether it has `gradient`, and `hessian` too.
    has_gradient = False
    has_hessian = False
    #: Whether a batch of weights costs much less than as many single calls.
    batched = True
    #: Whether −log G is known to be convex in w, which leaves one mode.
    convex = False
    #: Whether log G is known to have derivatives of every order in w.
    smooth = False
    #: What makes it have too few derivatives for Laplace's method to be relied on, if that is known.
    roughness: str | None = None
    #: Whether G is a density over (x, y). Its `distribution` is then that of y given x, with `log_inputs`.
    generative = False
    takes_inputs = True
    #: What every MLE of this model must warn of.
    mle_caveat: str | None = None
    #: What every fit of this model to these data must warn of.
    caveats: tuple[str, ...] = ()
    #: Whether y has a distribution at every training row. A likelihood taken as it stands may give it none.
    predicts_every_row = True

    @property
    def distribution_size(self) -> int:
        """How many numbers a `distribution` holds for each weight vector and row, which sets the size of a block."""
        return self.support.k if isinstance(self.support, Classes) else 1

    def bind(self, inputs: Inputs, X: Array, y: Array) -> Self:
        """A copy that knows its `space` and `support` for these training data."""
        if inputs.width and not self.takes_inputs:
            raise ValueError(f"{type(self).__name__} takes no inputs, but X has shape {X.shape}. Pass None for X.")
        bound = copy.copy(self)
        bound.inputs = inputs
        bound._bind(X, y)
        return bound

    @abstractmethod
    def _bind(self, X: Array, y: Array) -> None:
        """Set `space`, `support` and whatever else depends on the training data."""

    @abstractmethod
    def log_prob(self, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        """log G_β(y | x, w), (k, n). NaN where it is undefined."""

    @abstractmethod
    def distribution(self, W: Array, rows: Rows, beta: float) -> Distribution:
        """G_β(· | x, w) for each weight vector and row."""

    def read_targets(self, y: Any, name: str) -> Array:
        """The user's y as (n,), n ≥ 1."""
        values = finite_array(detached(y), name)
        values = values[:, 0] if values.shape[1:] == (1,) else np.atleast_1d(values)
        if values.ndim != 1 or not len(values):
            raise ValueError(f"{name} must hold one value a row, for at least one row, but has shape {values.shape}.")
        return values

    def energy(self, W: Array, y: Array, rows: Rows) -> Array:
        """E, (k, n). The default suits an energy that is a negative log probability."""
        return -self.log_prob(W, y, rows, 1.0)

    def prepare(self, X: Array) -> Rows:
        """Do once whatever depends on the inputs (n, p) alone."""
        return Rows(X)

    def check(self, w: Array, y: Array, rows: Rows, beta: float) -> None:
        """Raise a ValueError that says why log G_β is undefined at w, if it is."""

    def check_on_entry(self, w: Array, y: Array, rows: Rows, beta: float) -> None:
        """The checks made once for each β, at the starting weights."""
        self.check(w, y, rows, beta)

    def full_regularizer(self, regularizer: Regularizer) -> Regularizer:
        """The user's H, bound to the weights, with any prior of the model's own added."""
        return regularizer.bind(self.space)

    def variables(self, W: Array) -> dict[str, Array]:
        """What the user calls by name, at weights (k, d): each (k, *shape)."""
        return self.space.split(W)

    def convex_at(self, beta: float) -> bool:
        """Whether −log G_β is known to be convex in the weights."""
        return self.convex

    def log_likelihood(self, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        """Σ log G_β, (k,)."""
        total = np.zeros(len(W))
        for batch, targets, some in by_block(W, y, rows):
            total[batch] += self._summed(W[batch], targets, some, beta)
        return total

    def _summed(self, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        """`log_likelihood` of one block."""
        return rows.weighted(self.log_prob(W, y, rows, beta)).sum(1)

    def gradient(self, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        """Of Σ log G_β, (k, d)."""
        raise NotImplementedError

    def hessian(self, w: Array, y: Array, rows: Rows, beta: float) -> Array:
        """Of Σ log G_β, (d, d)."""
        raise NotImplementedError

    def gauss_newton(self, w: Array, y: Array, rows: Rows, beta: float) -> Array:
        """The Fisher curvature (d, d) of −Σ log G_β with the architecture taken as linear about w."""
        raise NotApplicable(f"{type(self).__name__} has no architecture, so it has no Gauss-Newton curvature.")

    def why_no_optimum(self, w: Array | None, y: Array, rows: Rows, beta: float, free: Array) -> str | None:
        """Why the likelihood rises for ever along the `free` weights, if it does. `w` is an apparent optimum."""
        return None

    def optimum(self, regularizer: Regularizer, y: Array, rows: Rows, temperatures: Temperatures) -> Optimum | None:
        """The posterior's maximum, where the model has a formula or a faster solver for it."""
        return None

    def conjugate(
        self, regularizer: Regularizer, y: Array, rows: Rows, temperatures: Temperatures
    ) -> Conjugate | Exact:
        """The posterior in closed form."""
        raise NotApplicable(f"{type(self).__name__} has no closed-form posterior.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"
