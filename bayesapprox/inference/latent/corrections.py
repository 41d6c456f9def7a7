"""What the field's Gaussian leaves out. Everything here is in whitened coordinates t, where x = x̂ + B t.

`laplace` is the approximation of lme4 and TMB, and `corrected` gives each coordinate of t a density of any shape.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import optimize
from scipy.interpolate import CubicSpline
from scipy.special import ndtri

from bayesapprox.inference.latent.conditional import Conditional
from bayesapprox.inference.latent.sparsity import BATCH
from bayesapprox.inference.latent.structure import Structure
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.draws import normalise

#: The normal scores at which each coordinate's quantiles are kept, and the finer ones on which its density is
#: integrated.
SCORES = np.linspace(-4.5, 4.5, 19)
_FINE = np.linspace(-5.25, 5.25, 43)
#: The score up to which those quantiles shape the draws.
_TRUSTED = 2.5
#: The most antithetic pairs of points that estimate a trace of third derivatives. Then, in sds: their distance from the
#: mode, and the error that they may leave in a coefficient.
_MOST_PAIRS, _TRACE_STEP, _TRACE_ERROR = 8, 0.1, 0.02
#: The points of a Latin hypercube over a field whose coordinates are coupled.
_LATIN_POINTS = 32
#: The densities are refitted until no quartile moves by more than a share of their range, or for some passes. Beyond a
#: larger share, the last of those gives no answer.
_SETTLED, _MOST_PASSES, _UNSETTLED = 0.07, 5, 0.5
#: The largest `dependence` for which a second-order correction is of any use.
_WEAK = 0.5


@dataclass(frozen=True, eq=False)
class Integral:
    """The field integrated out at k values of θ, and the distribution of t that goes with it."""

    log_marginal: Array  # (k,)
    quantiles: Array  # (k, scores, n): each coordinate's at SCORES; or else (k, 1, n), the mean of a unit normal
    #: For each coordinate, the variance of its log density's slope that is due to the others: (k, n).
    dependence: Array


def gaussian(modes: Conditional) -> Integral:
    """With no correction."""
    zeros = np.zeros(modes.diagonal.shape)
    return Integral(modes.log_marginal, zeros[:, None], zeros)


def laplace(structure: Structure, modes: Conditional, seed: int, pairs: int) -> Integral:
    """The coefficients move to where they are most probable once the effects are integrated out."""
    shift = _shifts(structure, modes, seed, pairs).mean(0)
    return Integral(modes.log_marginal + np.square(shift).sum(1) / 2, shift[:, None], np.zeros(shift.shape))


def enough_pairs(structure: Structure, modes: Conditional, seed: int) -> int:
    """How many `pairs` of points `laplace` needs, judged at one θ. Where the effects are independent, one will do."""
    variance = _shifts(structure, modes, seed, _MOST_PAIRS).var(0, ddof=1).max()
    return int(np.clip(np.ceil(variance / _TRACE_ERROR**2), 1, _MOST_PAIRS))


@np.errstate(all="ignore")
def _shifts(structure: Structure, modes: Conditional, seed: int, pairs: int) -> Array:
    """Independent estimates (pairs, k, n) of the gradient of −½ log det H in the whitened coefficients.

    That is half the trace of the third derivatives, which is how far the mean gradient at ± a random vector of signs is
    from the gradient at the mode (Hutchinson 1990).
    """
    k, n = modes.diagonal.shape
    signs = np.random.default_rng(seed).choice([-1.0, 1.0], (pairs, 1, n))
    probes = np.broadcast_to(_TRACE_STEP * np.concatenate([signs[:1] * 0, signs, -signs]), (1 + 2 * pairs, k, n))
    at_mode, ahead, behind = np.split(evaluated(structure, modes, probes)[1][..., structure.field], [1, 1 + pairs])
    shifts = np.nan_to_num(modes.curvature.pullback((ahead + behind) / 2 - at_mode) / _TRACE_STEP**2)
    shifts[..., : n - structure.coefficients] = 0
    return shifts


@np.errstate(all="ignore")
def corrected(structure: Structure, modes: Conditional, seed: int, start: Integral, smooth: bool) -> Integral:
    """The best product of densities, one for each coordinate: d/dtᵢ log qᵢ = E[∂ᵢ log P | tᵢ].

    One gradient gives a slope for every coordinate at once, so a few of them trace out all the densities. Where the
    coordinates are independent that is adaptive quadrature, and exact. Otherwise it is mean-field variational
    inference, to which the dependence that is left is added at second order. `start` is the result at some θ nearby.
    With `smooth`, every θ has the same points, so that the result is a smooth function of θ; otherwise their noise
    averages out.
    """
    k, n = modes.diagonal.shape
    rule = _rule(structure.is_independent)
    ranks = rule.ranks(1 if smooth else k, n, np.random.default_rng(seed))
    quantiles = np.broadcast_to(
        SCORES[:, None] if start.quantiles.shape[1] == 1 else start.quantiles, (k, len(SCORES), n)
    )
    for _ in range(_MOST_PASSES):
        at_nodes = rule.to_nodes @ quantiles
        t = np.take_along_axis(at_nodes, ranks, axis=1)
        values, gradients = (each.swapaxes(0, 1) for each in evaluated(structure, modes, t.swapaxes(0, 1)))
        whitened = modes.curvature.pullback(gradients[..., structure.field].swapaxes(0, 1)).swapaxes(0, 1)
        # What each slope has beyond a standard normal's, in the order of that coordinate's own nodes.
        excess = np.take_along_axis(whitened + t, np.argsort(ranks, axis=1), axis=1)

        fine = np.maximum.accumulate(_spline(SCORES, _FINE) @ quantiles, axis=1)
        log_q = _cumulative(rule.smoother @ excess, fine)
        log_q -= (log_q - fine**2 / 2).max(1, keepdims=True)
        mass = _cumulative(np.exp(log_q - fine**2 / 2), fine)
        log_q_at_nodes = rule.from_fine @ log_q - at_nodes**2 / 2 - np.log(mass[:, -1:])
        before, quantiles = quantiles, _quantiles(fine, mass)
        quartiles = np.abs(SCORES) < 1
        change = (np.abs(quantiles - before)[:, quartiles].max(1) / np.ptp(quantiles[:, quartiles], axis=1)).max(1)
        if not (change > _SETTLED).any():
            break
        if rule.is_latin:  # coordinates that all respond to each other at once would overshoot
            quantiles = before + (quantiles - before) / (1 + change[:, None, None])

    dependence = rule.residual_variance(excess)
    elbo = (values - log_q_at_nodes.sum(2)) @ rule.weights + modes.curvature.log_volume() - n * np.log(2 * np.pi) / 2
    # To second order, log Z exceeds the ELBO by half the variance of log P − log q. That is mostly in third-order
    # terms, each of which shows in the slopes of three coordinates.
    log_marginal = elbo + dependence.clip(0, _WEAK).sum(1) / 6
    usable = modes.found & np.isfinite(log_marginal) & (change < _UNSETTLED) & np.isfinite(quantiles).all((1, 2))
    log_marginal = np.where(usable, log_marginal, np.where(modes.found, np.nan, modes.log_marginal))
    return Integral(log_marginal, quantiles, dependence)


@dataclass(frozen=True, eq=False)
class Margins:
    """For each coordinate, a smooth rising map from a standard normal to t. It has these `places` and `slopes` at
    SCORES, both (k, scores, n). The slope is linear between the scores, and constant beyond them."""

    places: Array
    slopes: Array

    @classmethod
    def through(cls, medians: Array, slopes: Array) -> "Margins":
        places = _cumulative(slopes, SCORES[None, :, None])
        return cls(places + (medians - places[:, len(SCORES) // 2])[:, None], slopes)

    @classmethod
    def of(cls, integral: Integral) -> "Margins":
        """Of a corrected integral."""
        quantiles = integral.quantiles
        # A coordinate is wider than the mean field has it, since the others adapt to it.
        widening = (1 - np.nan_to_num(integral.dependence).clip(0, _WEAK)[:, None]) ** -0.5
        # Beyond the nodes the quantiles are extrapolated, so the tails go on as a Gaussian's.
        trusted = np.flatnonzero(np.abs(SCORES) <= _TRUSTED)
        slopes = np.gradient(quantiles, SCORES, axis=1).clip(1e-3)[:, np.arange(len(SCORES)).clip(*trusted[[0, -1]])]
        return cls.through(quantiles[:, len(SCORES) // 2], widening * slopes)

    def at(self, normals: Array) -> tuple[Array, Array, Array]:
        """For normals (…, k, n): t, its slope, and the slope of the log of that."""
        (k, count, n), spacing = self.places.shape, SCORES[1] - SCORES[0]
        inside = normals.clip(SCORES[0], SCORES[-1])
        cell = ((inside - SCORES[0]) / spacing).astype(int).clip(0, count - 2)
        index = (np.arange(k)[:, None] * count + cell) * n + np.arange(n)
        offset, first = inside - SCORES[cell], self.slopes.take(index)
        change = (self.slopes.take(index + n) - first) / spacing
        slope = first + change * offset
        t = self.places.take(index) + (first + slope) / 2 * offset + slope * (normals - inside)
        return t, slope, change / slope * (normals == inside)


def whitened_draws(integral: Integral, normals: Array) -> Array:
    """The t that standard normals (…, k, n) stand for."""
    if integral.quantiles.shape[1] == 1:
        return normals + integral.quantiles[:, 0]
    return Margins.of(integral).at(normals)[0]


def evaluated(structure: Structure, modes: Conditional, t: Array) -> tuple[Array, Array]:
    """The log density (s, k) and its gradient (s, k, d), at whitened points (s, k, n)."""
    k, d = modes.points.shape
    values, gradients = np.empty((len(t), k)), np.empty((len(t), k, d))
    for part in blocks(len(t), k * d, BATCH):
        points = structure.moved(modes.points, np.nan_to_num(modes.curvature.draw(t[part])))
        heights, slopes = structure.smooth.values_and_gradients(points.reshape(-1, d))
        if structure.has_kinks:  # slopes that jump would make the result jump with θ, but the values must be true
            heights = structure.density.values(points.reshape(-1, d))
        values[part], gradients[part] = heights.reshape(-1, k), slopes.reshape(-1, k, d)
    return values, gradients


@dataclass(frozen=True, eq=False)
class _Rule:
    """Nodes and `weights` (s,) for a standard normal, with the linear maps between them and the two grids of scores."""

    is_latin: bool
    weights: Array
    to_nodes: Array  # (s, scores)
    from_fine: Array  # (s, fine)
    smoother: Array  # (fine, s)

    def ranks(self, k: int, n: int, rng: np.random.Generator) -> Array:
        """Which node each coordinate takes at each point: (k, s, n), or (1, s, n) if all k are alike."""
        s = len(self.weights)
        if not self.is_latin:
            return np.tile(np.arange(s)[:, None], (1, 1, n))
        half = rng.permuted(np.tile(np.arange(s // 2)[:, None], (k, 1, n)), axis=1)
        half = np.where(rng.random(half.shape) < 0.5, half, s - 1 - half)
        return np.concatenate([half, s - 1 - half], axis=1)

    def residual_variance(self, slopes: Array) -> Array:
        """Of slopes (k, s, n) about their smooth curves."""
        if not self.is_latin:
            return np.zeros(slopes[:, 0].shape)
        hat = self.from_fine @ self.smoother
        return np.square(slopes - hat @ slopes).sum(1) / (len(hat) - 2 * np.trace(hat))


@lru_cache
def _rule(is_independent: bool) -> _Rule:
    if is_independent:  # the trapezoid rule, whose error is negligible for a smooth bell
        nodes = SCORES[2:-2]
        weights, smoother = normalise(-(nodes**2) / 2)[0], _spline(nodes, _FINE)
    else:
        nodes = _equally_weighted_nodes()
        weights = np.full(len(nodes), 1 / len(nodes))
        cubic = np.vander(nodes, 4)
        smoother = _spline(nodes, _FINE) @ cubic @ np.linalg.pinv(cubic)
    return _Rule(not is_independent, weights, _spline(SCORES, nodes), _spline(_FINE, nodes), smoother)


def _equally_weighted_nodes() -> Array:
    """Even quantiles of a normal, with the ends stretched until the first five moments are exact."""
    even = ndtri((np.arange(_LATIN_POINTS) + 0.5) / _LATIN_POINTS)

    def stretched(amount: float) -> Array:
        nodes = even + amount * even**3
        return nodes / nodes.std()

    return stretched(optimize.brentq(lambda amount: np.mean(stretched(amount) ** 4) - 3, 0, 1))


def _spline(knots: Array, places: Array) -> Array:
    """The matrix (places, knots) of interpolation by a cubic spline, which goes on as a line beyond the ends."""
    spline, inside = CubicSpline(knots, np.eye(len(knots))), places.clip(knots[0], knots[-1])
    return spline(inside) + (places - inside)[:, None] * spline(inside, 1)


def _cumulative(y: Array, x: Array) -> Array:
    """∫y dx along the second axis, from its start, by the trapezoid rule."""
    total = np.zeros(y.shape)
    np.cumsum((y[:, 1:] + y[:, :-1]) * np.diff(x, axis=1) / 2, axis=1, out=total[:, 1:])
    return total


def _quantiles(fine: Array, mass: Array) -> Array:
    """At SCORES, (k, scores, n), from the cumulative `mass` at the places `fine`, which are both (k, fine, n)."""
    # A standard normal put through the same rule gives the levels, so that the rule's own error cancels.
    normal = _cumulative(np.exp(-(_FINE**2) / 2)[None], _FINE[None])[0]
    levels = ndtri(np.interp(SCORES, _FINE, normal) / normal[-1])
    scores = ndtri((mass / mass[:, -1:]).clip(1e-15, 1 - 1e-15))
    # The ends of the grid hold no mass, so their scores are extrapolated from their neighbours'.
    scores[:, 0], scores[:, -1] = 2 * scores[:, 1] - scores[:, 2] - 0.5, 2 * scores[:, -2] - scores[:, -3] + 0.5
    cell = np.stack([(scores[:, 1:-1] < level).sum(1) for level in levels], axis=1)
    low, high, below, above = (np.take_along_axis(each, cell + k, axis=1) for each in (scores, fine) for k in (0, 1))
    return below + (levels[:, None] - low) / (high - low) * (above - below)
