"""A local maximum of a density, with its curvature."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import Curvature, Dense


@dataclass(frozen=True, eq=False)
class Mode:
    """A local maximum, or the place where the search for one ended.

    `kind` is "peak" for a smooth maximum, where `curvature` is the Hessian of −log density. It is "corner" at a
    kink or a boundary and "flat" on a bounded plateau, where `curvature` only suggests the widths. The other kinds are
    no maximum: "ridge" is level without end, "endless" rises for ever, "spike" rises until it is too narrow to resolve,
    "slice" is a piece of a profile, and "failed" is none of these. `noise` is the scatter of the density's values.
    """

    w: Array
    height: float
    curvature: Curvature
    kind: Literal["peak", "corner", "flat", "ridge", "endless", "spike", "slice", "failed"] = "peak"
    reason: str = ""
    warnings: tuple[str, ...] = ()
    noise: float = 0.0
    onward: Array | float = 0.0  # if it is endless, a step along the way that never falls

    @property
    def is_maximum(self) -> bool:
        return self.kind in ("peak", "corner", "flat")

    @property
    def resolution(self) -> float:
        """The least change of the log density that is not lost in its noise or its rounding."""
        return self.noise + 2e-16 * max(abs(self.height), 1)

    @cached_property
    def root(self) -> Array:
        """The curvature's root as a d × d array, for the work that is done only with few weights."""
        return self.curvature.draw(np.eye(len(self.w))).T

    @cached_property
    def whitener(self) -> Array:
        size = np.abs(self.root).max(1)
        return np.linalg.inv(self.root / size[:, None]) / size

    def distance(self, W: Array) -> Array:
        """Of points (..., d) from it, in its own sds."""
        offsets = W - self.w
        if isinstance(self.curvature, Dense):
            return np.linalg.norm(offsets @ self.whitener.T, axis=-1)
        return np.sqrt(np.vecdot(offsets, self.curvature.multiply(offsets)))

    @cached_property
    def log_mass(self) -> float:
        """Laplace's approximation of the log of the density's integral about this mode."""
        return self.height + self.curvature.log_volume()
