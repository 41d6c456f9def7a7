"""What the methods that expand about the mode share: a smooth mode, and the next Taylor terms."""

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.doubts import Cause, Doubt, because
from bayesapprox.core.errors import NotApplicable
from bayesapprox.core.mode import Mode
from bayesapprox.core.wording import either
from bayesapprox.inference.groups import refuse_joint_mode
from bayesapprox.inference.optimise.hessian import Hessian
from bayesapprox.inference.optimise.mode import find_mode
from bayesapprox.numerics.arrays import Array, show
from bayesapprox.numerics.curvature import LowRank


def refuse_beyond(limit: float, density: Density, instead: str) -> None:
    """Say at once that a method would take too long."""
    if (d := len(density.space)) > limit:
        raise NotApplicable(f"This method serves up to {limit} weights, and this posterior has {d:,}. Use {instead}.")


def smooth_mode(density: Density, rng: np.random.Generator, most: float = np.inf) -> tuple[Mode, list[Doubt]]:
    """The mode of a density without bounds, if a Gaussian can be fitted there, and the doubts that go with it.

    It refuses more than `most` weights.
    """
    refuse_joint_mode(density)
    refuse_beyond(most, density, "Laplace's method or NUTS")
    mode = find_mode(density, rng)
    if mode.kind != "peak":
        raise NotApplicable(
            f"The mode at w = {show(density.to_declared(mode.w), density.names)} has no curvature to expand with: "
            f"{mode.reason}. "
            + either("Use Emcee; or, if a weight has limits, declare them as bounds.", "Use sampling.")
        )
    rough = [f"The expansion sees only the curvature at the mode, but {density.roughness}."] * bool(density.roughness)
    if isinstance(curvature := mode.curvature, LowRank):
        error = Hessian(density, mode.w, curvature.scale).sd_error(curvature, rng)
        rough.append(
            f"With so many weights, the curvature was cut down to a diagonal and {len(curvature.stretch)} directions. "
            f"In a check of eight weights, that changed an sd by up to {error:.0%}. It changes the evidence too."
        )
    density.findings.modes.append(mode)
    return mode, because(Cause.OPTIMUM, mode.warnings) + because(Cause.INACCURATE, rough)


def taylor_terms(density: Density, mode: Mode, z: Array, step: float | Array) -> tuple[Array, Array]:
    """T₃ and T₄ (k,): the Taylor coefficients in t of −log density at mode + t · root · z, by central differences.

    The `step` is one number, or one for each z (k,).
    """
    move = mode.curvature.draw(np.reshape(step, (-1, 1)) * z)
    points = mode.w + np.multiply.outer([-2, -1, 1, 2], move)
    a, b, c, d = mode.height - density.values(np.concatenate(points)).reshape(4, -1)
    with np.errstate(invalid="ignore"):
        return (d - a - 2 * (c - b)) / (12 * step**3), (a + d - 4 * (b + c)) / (24 * step**4)
