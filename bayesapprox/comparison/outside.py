"""Fits made elsewhere, as contenders or as the reference."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable
from bayesapprox.fits.approximation import Approximation
from bayesapprox.posteriors.fit_objects import is_fit_object


@dataclass(frozen=True)
class Outside:
    """A finished fit, posing as a method. It belongs to one β, and its cost is unknown."""

    approximation: Approximation

    @property
    def name(self) -> str:
        return self.approximation.method

    def fit(self, posterior: Density, seed: int = 0) -> Approximation:
        if not belongs(self.approximation, posterior.beta, posterior.tempering):
            raise NotApplicable(f"This fit was made elsewhere, for β = {self.approximation.posterior.beta:g} alone.")
        return self.approximation


def belongs(fit: Approximation, beta: float, tempering: str) -> bool:
    return fit.posterior.beta == beta and (fit.posterior.tempering == tempering or beta == 1)


def adopted(given: Any, posterior: Density, role: str) -> Approximation:
    """The user's draws or fit, as an approximation of this posterior."""
    if not isinstance(given, Approximation):
        try:
            return Approximation.from_draws(posterior, given)
        except ValueError as error:
            raise ValueError(f"{role} must be an Approximation, or draws of this posterior. {error}") from error
    own = given.posterior
    same = (np.array_equal(getattr(own, part, 0), getattr(posterior, part, 0), equal_nan=True) for part in "Xy")
    if own.names != posterior.names or not all(same):
        raise ValueError(f"{role} was fitted to other weights or other data. Build it on this posterior.")
    return given


def is_of(fit: Approximation, posterior: Density) -> bool:
    """Whether the fit was made for this density, up to a constant."""
    own = fit.posterior
    W = fit.sample(8)
    ours = posterior.at(own.beta, tempering=own.tempering if own.beta != 1 else None).values(W)
    theirs = own.values(W)
    possible = np.isfinite(theirs)
    # An automatic Z_E leaves a little noise in each value.
    return np.array_equal(possible, np.isfinite(ours)) and not (
        possible.any() and np.ptp(ours[possible] - theirs[possible]) > 0.01
    )


def with_outside_fits(methods: Any, posterior: Density) -> Any:
    """`methods` as `compare` takes them, with each fit or set of draws among them made a method."""

    def method(given: Any, label: str) -> Any:
        if not is_fit_object(given) and (isinstance(given, str | type) or callable(getattr(given, "fit", None))):
            return given
        return Outside(adopted(given, posterior, label))

    if isinstance(methods, Mapping):
        return {
            label: method(given, f"The method {label!r}, unless it has a name and a fit,")
            for label, given in methods.items()
        }

    def is_fit(given: Any) -> bool:
        return isinstance(given, Approximation) or is_fit_object(given)

    listed = [methods] if is_fit(methods) else methods
    if isinstance(listed, list | tuple):
        return [method(given, "A fit") if is_fit(given) else given for given in listed]
    return methods
