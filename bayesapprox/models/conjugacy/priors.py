"""The conjugate prior that a model brings with it, as its user states it and as a regularizer."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from bayesapprox.core.space import Space
from bayesapprox.models.conjugacy.factor import Product
from bayesapprox.models.conjugacy.normal_wishart import NormalWishart
from bayesapprox.models.regularizers import Regularizer
from bayesapprox.numerics import derivatives
from bayesapprox.numerics.arrays import Array, finite_array, positive
from bayesapprox.numerics.bounds import Bounds


@dataclass(frozen=True)
class NormalInverseWishart:
    """The prior of a Gaussian in p dimensions: Σ ~ inverse-Wishart(diag(sd²), df + p − 1), mean ~ N(center, Σ/count).

    `center` and `sd` are numbers or one a column; by default they are the mean and sd of the training values, which
    makes the prior free of units. Each variance alone is inverse-gamma(df/2, sd²/2), with mean sd² at df = 3.
    """

    center: Any = None
    sd: Any = None
    _: KW_ONLY
    count: float = 0.01
    df: float = 3.0

    def __post_init__(self) -> None:
        positive(self.count, "count")
        positive(self.df, "df")

    def settled(self, values: Array) -> "NormalInverseWishart":
        """With one `center` and `sd` for each column of `values` (n, p), taken from them unless given."""
        found = {"center": values.mean(0), "sd": np.where(np.ptp(values, axis=0) > 0, values.std(0), 1)}
        for name in found:
            if getattr(self, name) is not None:
                given = finite_array(getattr(self, name), name)
                if given.shape not in ((), values.shape[1:]) or (name == "sd" and given.min() <= 0):
                    raise ValueError(
                        f"The prior's {name} must be one number{' above 0' * (name == 'sd')}, or one for each of the "
                        f"{values.shape[1]} columns, got {given.tolist()}."
                    )
                found[name] = np.full(values.shape[1], given)
        return replace(self, center=tuple(found["center"].tolist()), sd=tuple(found["sd"].tolist()))

    def factor(self, groups: int, columns: slice = slice(None), shared: bool = False) -> NormalWishart:
        """Once settled: the prior of some columns."""
        center = np.array(self.center[columns])
        sd = np.array(self.sd[columns])
        return NormalWishart.prior(center, sd, self.count, self.df, groups, shared)


def gaussian_prior(given: Any) -> NormalInverseWishart:
    if given is not None and not isinstance(given, NormalInverseWishart):
        raise ValueError(f"prior must be a NormalInverseWishart, or None for the default, got {given!r}.")
    return given or NormalInverseWishart()


class ConjugatePrior(Regularizer):
    """H = −log of a product of kernels."""

    convex = False

    def __init__(self, product: Product) -> None:
        self.product = product

    def with_users(self, regularizer: Regularizer, space: Space) -> Regularizer:
        """Bound to the weights, with the user's regularizer added unless that is flat."""
        return (self if regularizer.bind(space).flat.all() else self + regularizer).bind(space)

    def _bind(self, d: int) -> None:
        self.separable = d == 1

    def __call__(self, W: Array) -> Array:
        return -self.product.log_kernel(W)

    def terms(self, W: Array) -> Array:
        return self(W)[:, None]

    def gradient(self, W: Array) -> Array:
        return -self.product.gradient(W)

    def hessian(self, w: Array) -> Array:
        steps = derivatives.gradient_and_steps(lambda W: -self(W), w, self.space.bounds)[1]
        rough = derivatives.differentiate(self.gradient, w, steps / 4, self.space.bounds)
        return (rough + rough.T) / 2

    @property
    def flat(self) -> Array:
        return np.zeros(len(self.space), bool)

    def log_z(self, power: float, bounds: Bounds) -> float:
        return self.product.times(power, self.product, 0).log_z()
