"""The interface that every method meets."""

from typing import Any, Protocol

from bayesapprox.core.density import Density
from bayesapprox.fits.approximation import Approximation


class Method(Protocol):
    """Any object with a `name` and a `fit`. One that cannot serve a posterior raises `NotApplicable`."""

    @property
    def name(self) -> str: ...

    def fit(self, posterior: Density, seed: int) -> Approximation: ...


def as_density(posterior: Any) -> Density:
    if not isinstance(posterior, Density):
        raise ValueError(f"Expected a Posterior or a LogDensity, got {type(posterior).__name__}. Build one first.")
    return posterior


def working(posterior: Any) -> Density:
    """What a method works on: the copy that `compare` is metering, or else one with a meter of its own."""
    density = as_density(posterior)
    return density if density._meter else density.metered()
