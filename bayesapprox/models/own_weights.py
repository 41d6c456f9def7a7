"""The prior of a model with weights of its own, such as a shape or cut-points, after those of its architecture."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesapprox.core.space import Space
from bayesapprox.models.regularizers import Distributions, Regularizer
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.bounds import Bounds


class WithOwn(Regularizer):
    """H(w, v) = H(w) + H(v), for a `space` that ends with the model's `count` own weights v. It is bound already."""

    separable = False

    def __init__(self, inner: Regularizer, own: Regularizer, space: Space, count: int) -> None:
        self._seen = seen = len(space) - count
        blocks = tuple(block for block in space.blocks if block[0].stop <= seen)
        self.inner = inner.bind(Space(space.names[:seen], space.init[:seen], space.bounds[:seen], blocks))
        self.own = own.bind(Space(space.names[seen:], space.init[seen:], space.bounds[seen:]))
        first, last = self.inner.space, self.own.space
        bounds = Bounds(np.append(first.bounds.low, last.bounds.low), np.append(first.bounds.high, last.bounds.high))
        self.space = replace(space, init=np.append(first.init, last.init), bounds=bounds)
        for quality in ("has_gradient", "batched", "convex", "smooth"):
            setattr(self, quality, getattr(self.inner, quality) and getattr(self.own, quality))

    def __call__(self, W: Array) -> Array:
        return self.inner(W[:, : self._seen]) + self.own(W[:, self._seen :])

    def gradient(self, W: Array) -> Array:
        return np.hstack([self.inner.gradient(W[:, : self._seen]), self.own.gradient(W[:, self._seen :])])

    def hessian(self, w: Array) -> Array:
        hessian = np.pad(self.inner.hessian(w[: self._seen]), (0, len(w) - self._seen))
        hessian[self._seen :, self._seen :] = self.own.hessian(w[self._seen :])
        return hessian

    @property
    def flat(self) -> Array:
        return np.append(self.inner.flat, self.own.flat)

    @property
    def l1(self) -> Array:
        return np.append(self.inner.l1, self.own.l1)

    def check(self, w: Array) -> None:
        self.inner.check(w[: self._seen])

    def log_z(self, power: float, bounds: Bounds) -> float | None:
        inner = self.inner.log_z(power, bounds[: self._seen]) if self._seen else 0.0
        own = self.own.log_z(power, bounds[self._seen :])
        return None if inner is None or own is None else inner + own


class LogNormal(Regularizer):
    """log v ~ N(0, sd²). Unlike a prior with a heavy tail, it stays proper when it is raised to any power."""

    convex = False

    def __init__(self, sd: float) -> None:
        self.sd = sd

    def terms(self, W: Array) -> Array:
        return np.log(W * self.sd * np.sqrt(2 * np.pi)) + np.square(np.log(W) / self.sd) / 2

    def gradient(self, W: Array) -> Array:
        return (1 + np.log(W) / self.sd**2) / W

    def hessian(self, w: Array) -> Array:
        return np.diag(((1 - np.log(w)) / self.sd**2 - 1) / w**2)

    @property
    def flat(self) -> Array:
        return np.zeros(len(self.space), bool)

    def log_z(self, power: float, bounds: Bounds) -> float:
        gaussian = (1 - power) * np.log(self.sd * np.sqrt(2 * np.pi)) - np.log(power) / 2
        return len(self.space) * (gaussian + np.square(self.sd * (1 - power)) / (2 * power))


def shape_prior(given: Any, sd: float) -> Regularizer:
    """The user's SciPy distribution, or by default a log-normal about 1."""
    return LogNormal(sd) if given is None else Distributions([given])
