"""What the methods that expand about the mode share: a smooth mode, the next Taylor terms, and the self-checks."""

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable
from bayesapprox.inference.mode import Mode, find_mode
from bayesapprox.inference.mode_search import ModeSearch
from bayesapprox.numerics.arrays import Array, show
from bayesapprox.numerics.diagnostics import PARETO_LIMIT, pareto_smooth

_ADVICE = "Check it with compare, or use Emcee."


def smooth_mode(density: Density, rng: np.random.Generator) -> tuple[Mode, list[str]]:
    """The mode of a density without bounds, if a Gaussian can be fitted there, and the warnings that go with it."""
    mode = find_mode(density, rng)
    if mode.kind != "peak":
        raise NotApplicable(
            f"The mode at w = {show(density.to_declared(mode.w), density.names)} has no curvature to expand with: "
            f"{mode.reason}. Use Emcee; or, if a weight has limits, declare them as bounds."
        )
    rough = [f"The expansion sees only the curvature at the mode, but {density.roughness}."] * bool(density.roughness)
    return mode, [*mode.warnings, *rough]


def taylor_terms(density: Density, mode: Mode, z: Array, step: float) -> tuple[Array, Array]:
    """T₃ and T₄ (k,): the Taylor coefficients in t of −log density at mode + t · root · z, by central differences."""
    move = mode.curvature.draw(step * z)
    a, b, c, d = (mode.height - density.values(mode.w + t * move) for t in (-2, -1, 1, 2))
    with np.errstate(invalid="ignore"):
        return (d - a - 2 * (c - b)) / (12 * step**3), (a + d - 4 * (b + c)) / (24 * step**4)


def log_ratios(density: Density, mode: Mode, z: Array) -> Array:
    """log(density / its Laplace fit) at mode + root · z, up to a constant: (k,)."""
    return density.values(mode.w + mode.curvature.draw(z)) - mode.height + np.square(z).sum(1) / 2


def diagnose(density: Density, mode: Mode, rng: np.random.Generator) -> tuple[list[str], dict[str, float]]:
    """Whether a Gaussian at `mode` suits the density, without sampling: warnings, and the figures behind them."""
    z = rng.standard_normal((256, len(mode.w)))
    skew = float(np.sqrt(np.mean(np.square(taylor_terms(density, mode, z[:32], 0.05)[0]))))
    ratios = log_ratios(density, mode, np.vstack([z, -z]))
    k, impossible = _tail_shape(ratios), float(np.mean(ratios == -np.inf))
    # Draws from the Gaussian seldom reach its tails, so look there directly: at 3 sds it has fallen by 4.5.
    axes = 3 * np.eye(len(mode.w))
    excess = float(log_ratios(density, mode, np.vstack([axes, -axes])).max())
    search = ModeSearch(density, rng, [mode]).run(patience=4, most=4)
    elsewhere = float(1 - search.shares[0])
    warnings = []
    if not skew <= 1:
        warnings.append(
            f"The posterior is far from Gaussian: its third-order term is {skew:.3g}, and should be under 1. {_ADVICE}"
        )
    if k > PARETO_LIMIT:
        warnings.append(
            f"The tails are heavier than the Gaussian's: Pareto k is {k:.2f}, and should be under {PARETO_LIMIT}. "
            f"{_ADVICE}"
        )
    elif excess > 2.5:
        warnings.append(f"The tails are heavier than the Gaussian's: {np.exp(excess):.0f} times at 3 sds. {_ADVICE}")
    if impossible > 0.005:
        warnings.append(
            f"The density is zero or undefined under {impossible:.0%} of the Gaussian. Declare the weights' bounds."
        )
    if elsewhere > 0.01:
        other = search.modes[1 + search.shares[1:].argmax()]
        warnings.append(
            f"There is another mode at w = {show(density.to_declared(other.w), density.names)}; the modes left out "
            f"hold about {elsewhere:.0%} of the mass. Use LaplaceMixture or Emcee."
        )
    return [*warnings, *filter(None, [search.doubt])], {"third_order": skew, "pareto_k": k, "mass_elsewhere": elsewhere}


def _tail_shape(log_ratios: Array) -> float:
    """Pareto k; but 0 where the ratios hardly vary, since k ignores their scale and is noisy on so few draws."""
    ratios = np.exp(log_ratios - log_ratios.max()) if log_ratios.max() > -np.inf else np.ones(1)
    return 0.0 if ratios.mean() ** 2 > 0.8 * np.mean(ratios**2) else pareto_smooth(log_ratios)[1]
