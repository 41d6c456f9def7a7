"""What the methods that expand about the mode share: a smooth mode, the next Taylor terms, and the self-checks."""

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable
from bayesapprox.core.mode import Mode
from bayesapprox.core.wording import COMPARING, either
from bayesapprox.inference.explore.search import ModeSearch
from bayesapprox.inference.groups import refuse_joint_mode
from bayesapprox.inference.mcmc.route import is_network
from bayesapprox.inference.optimise.hessian import Hessian
from bayesapprox.inference.optimise.mode import find_mode
from bayesapprox.inference.optimise.peak import is_large
from bayesapprox.numerics.arrays import Array, show
from bayesapprox.numerics.curvature import LowRank
from bayesapprox.numerics.diagnostics import PARETO_LIMIT, pareto_smooth
from bayesapprox.numerics.draws import normal_nodes

_MOST_SKEW = 1.0  # the root mean square of the third-order term, in nats
_MOST_EXCESS = 2.5  # nats by which the density may stand above the Gaussian at 3 sds
_ELSEWHERE = 0.01  # the share of the mass that other modes may hold
#: A mean this many sds from the mode fails the default tolerance for weights by itself.
_SHIFTED = 0.1


def refuse_beyond(limit: float, density: Density, instead: str) -> None:
    """Say at once that a method would take too long."""
    if (d := len(density.space)) > limit:
        raise NotApplicable(f"This method serves up to {limit} weights, and this posterior has {d:,}. Use {instead}.")


def smooth_mode(density: Density, rng: np.random.Generator, most: float = np.inf) -> tuple[Mode, list[str]]:
    """The mode of a density without bounds, if a Gaussian can be fitted there, and the warnings that go with it.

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
    warnings, figures = _diagnose_means(density, mode, rng) if is_large(density) else _diagnose_shape(density, mode)
    doubts, elsewhere = look_elsewhere(density, mode, rng)
    return doubts + warnings, figures | {"mass_elsewhere": elsewhere}


def _diagnose_shape(density: Density, mode: Mode) -> tuple[list[str], dict[str, float]]:
    # Fixed nodes, since on so few random draws Pareto k would change from seed to seed by more than its whole range.
    d, z = len(mode.w), normal_nodes(len(mode.w), 512)
    step = max(0.05, (30 * mode.resolution) ** (1 / 3))
    skew = float(np.sqrt(np.mean(np.square(taylor_terms(density, mode, z[:32], step)[0]))))
    ratios = log_ratios(density, mode, z)
    k, impossible = _tail_shape(ratios), float(np.mean(ratios == -np.inf))
    # Draws from the Gaussian seldom reach its tails, so look there directly: at 3 sds it has fallen by 4.5.
    excess = float(log_ratios(density, mode, 3 * np.vstack([np.eye(d), -np.eye(d)])).max())
    warnings, advice = [], _advice("Emcee")
    if not skew <= _MOST_SKEW:
        warnings.append(
            f"The posterior is far from Gaussian: its third-order term is {skew:.3g}, and should be under 1.{advice}"
        )
    heavier = "The tails are heavier than the Gaussian's"
    if k > PARETO_LIMIT:
        warnings.append(f"{heavier}: Pareto k is {k:.2f}, and should be under {PARETO_LIMIT}.{advice}")
    elif excess > _MOST_EXCESS:
        warnings.append(f"{heavier}: {np.exp(excess):.0f} times at 3 sds.{advice}")
    if impossible > 0.005:
        warnings.append(
            f"The density is zero or undefined under {impossible:.0%} of the Gaussian. Declare the weights' bounds."
        )
    return warnings, {"third_order": skew, "pareto_k": k}


def look_elsewhere(density: Density, mode: Mode, rng: np.random.Generator) -> tuple[list[str], float]:
    """Warnings from a quick search for mass far from `mode`, and the share that other modes were found to hold."""
    if is_network(density):
        return ["A network has many modes, and this fit is at one. Its weights do not follow the posterior's."], np.nan
    search = ModeSearch(density, rng, [mode]).glance()
    elsewhere, warnings = float(1 - search.shares[0]), [doubt.message for doubt in search.doubts]
    if search.cut_short and not warnings and elsewhere <= _ELSEWHERE:
        warnings.append(f"The look for other modes and far tails ran out of its budget.{_advice('sampling')}")
    if elsewhere > _ELSEWHERE:
        other = search.modes[1 + search.shares[1:].argmax()]
        warnings.append(
            f"There is another mode at w = {show(density.to_declared(other.w), density.names)}; the modes left out "
            f"hold about {elsewhere:.0%} of the mass.{either(' Use LaplaceMixture or Emcee.', '')}"
        )
    return warnings, elsewhere


def _advice(sampler: str) -> str:
    return "" if COMPARING.get() else either(f" Check it with compare, or use {sampler}.", "")


def _tail_shape(log_ratios: Array) -> float:
    """Pareto k; but at most ½, the limit of a finite variance, where the ratios hardly vary. k ignores their scale."""
    ratios = np.exp(log_ratios - log_ratios.max()) if log_ratios.max() > -np.inf else np.ones(1)
    return min(pareto_smooth(log_ratios)[1], 0.5 if ratios.mean() ** 2 > 0.8 * np.mean(ratios**2) else np.inf)


@np.errstate(all="ignore")
def _diagnose_means(density: Density, mode: Mode, rng: np.random.Generator) -> tuple[list[str], dict[str, float]]:
    """The posterior's mean lies about A⁻¹ E[∇log P] from the mode, with the expectation under the Gaussian.

    Importance weights say nothing here: among so many weights they fail even where every marginal is good.
    """
    moves = mode.curvature.draw(rng.standard_normal((128, len(mode.w))))
    values, gradients = density.values_and_gradients(mode.w + np.vstack([moves, -moves]))
    if impossible := float(np.mean(values == -np.inf)):
        return [
            f"The density is zero or undefined under {impossible:.0%} of the Gaussian. Declare the weights' bounds."
        ], {}
    shifts = mode.curvature.solve(gradients.reshape(2, *moves.shape).mean(0)) / mode.curvature.sd()
    sizes = np.abs(shifts.mean(0))
    # The largest of many noisy shifts is too large, so take the weight whose shift is surest.
    worst = np.argmax(surely := sizes - 4 * shifts.std(0) / np.sqrt(len(shifts)))
    name, advice = density.names[worst], _advice("NUTS")
    warning = f"The posterior is skewed: the mean of {name} lies about {sizes[worst]:.2g} sds from the mode.{advice}"
    return [warning] * (not surely[worst] <= _SHIFTED), {"mean_shift": float(sizes[worst])}
