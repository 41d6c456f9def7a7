"""A log density with its gradient, in plain NumPy, and the changes to it that leave its answer as it was."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import bayesapprox as ba

_STEP = 1e-50


@dataclass(frozen=True)
class Target:
    """Both functions take weights (k, d)."""

    log_prob: Callable
    gradient: Callable
    init: np.ndarray
    bounds: list | None = None

    @classmethod
    def of(cls, log_prob, init, bounds=None):
        """From a `log_prob` that also takes complex weights. A tiny imaginary step then gives its exact gradient."""
        d = len(init)
        steps = 1j * _STEP * np.eye(d)

        def gradient(W):
            stepped = (W[:, None] + steps).reshape(-1, d)
            return log_prob(stepped).imag.reshape(W.shape) / _STEP

        return cls(log_prob, gradient, np.asarray(init, float), bounds)

    def padded(self, sds):
        """With further weights at the end: independent Gaussians about zero."""
        if not len(sds):
            return self
        d = len(self.init)

        def log_prob(W):
            return self.log_prob(W[:, :d]) - np.square(W[:, d:] / sds).sum(1) / 2

        def gradient(W):
            return np.hstack([self.gradient(W[:, :d]), -W[:, d:] / sds**2])

        bounds = self.bounds and [*self.bounds, *[None] * len(sds)]
        return Target(log_prob, gradient, np.append(self.init, sds / 3), bounds)

    def moved(self, coordinates):
        """In other `Coordinates`. It must have no bounds."""

        def log_prob(W):
            return self.log_prob(coordinates.back(W))

        def gradient(W):
            return coordinates.turned(self.gradient(coordinates.back(W))) / coordinates.scale

        return Target(log_prob, gradient, coordinates.forward(self.init))

    def density(self, with_gradient=True):
        gradient = self.gradient if with_gradient else None
        return ba.LogDensity(self.log_prob, self.init, gradient=gradient, bounds=self.bounds, batched=True)


@dataclass(frozen=True)
class Coordinates:
    """W = shift + scale · (X @ turn), where `turn` is orthogonal."""

    turn: np.ndarray | None = None
    scale: np.ndarray | float = 1.0
    shift: np.ndarray | float = 0.0

    def turned(self, X):
        return X if self.turn is None else X @ self.turn

    def forward(self, X):
        return self.shift + self.scale * self.turned(X)

    def back(self, W):
        X = (W - self.shift) / self.scale
        return X if self.turn is None else X @ self.turn.T


def log_add_exp(a, b):
    """NumPy's `logaddexp`, for complex numbers too."""
    first = np.real(a) > np.real(b)
    return np.where(first, a, b) + np.log1p(np.exp(np.where(first, b - a, a - b)))
