"""The integral over θ, and draws from the mixture of the field's distributions that it weights."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtr

from bayesapprox.core.errors import NotConverged
from bayesapprox.inference.latent import corrections
from bayesapprox.inference.latent.marginal import NO_PEAK, VALLEY, Marginal, climb
from bayesapprox.inference.latent.surrogate import KNOTS, Copula, Surrogate, cells
from bayesapprox.numerics import draws
from bayesapprox.numerics.arrays import Array, blocks

LEVELS = draws.central_levels(0.9)
#: A scan along a hyperparameter ends this many nats down, or after this many steps.
_DEPTH, _MOST_STEPS = 8.0, 16
#: A scan has gone far after this many spans. One that fails sooner shows in the share of the mass that is lost.
_FAR = 4.0
#: A scan that finds a place this many nats above the peak has found another, and the climb begins again there.
_HIGHER, _MOST_CLIMBS = 1.5, 4
#: Nodes are added until a round of them moves no interval by more than this share of its width, or for this many
#: rounds. If the last still moved one by a larger share, there is no answer.
_SETTLED, _MOST_ROUNDS, _UNSETTLED = 0.015, 8, 0.3
#: The gradients in a Hessian, from which a round has fewer nodes.
_COSTLY = 50
#: The sd, in nats, within which a surrogate has foreseen the values at new nodes.
_FORESEEN = 0.03
#: The share of the nodes at which the field may fail to be integrated out.
_MOST_LOST = 0.25
_LOST = "At many values of the hyperparameters the latent field is too far from Gaussian to integrate out. Use nuts."
#: A field is pinned by its data if its mode moves by this many of its conditional sds for one sd of θ.
_PINNED = 4.0
#: The draws, and the numbers that they may hold where the weights are many.
_MOST_DRAWS, _LEAST_DRAWS, _NUMBERS = 8192, 512, 2**23
#: The mixture's components, and the evaluations that they may take beyond the least number.
_MOST_COMPONENTS, _LEAST_COMPONENTS, _EVALUATIONS = 512, 16, 10_000


@dataclass(frozen=True, eq=False)
class Tail:
    """Where a scan along the hyperparameter at `place` ended: at an `offset` from the peak in its spans, and `depth`
    nats below its highest point."""

    place: int
    offset: float
    depth: float


@dataclass(frozen=True, eq=False)
class Integrated:
    """The posterior of θ. `error` is how far the last round of nodes moved an interval, in its widths."""

    marginal: Marginal
    surrogate: Surrogate
    nodes: int
    error: float
    #: Of the scans that went far, the one that fell least.
    shallowest: Tail | None
    #: The nats by which a second peak that a scan met lies below the first, or ∞.
    second_peak: float
    #: The evaluations that a node takes.
    cost: float


@np.errstate(all="ignore")
def integrate(marginal: Marginal, rng: np.random.Generator) -> Integrated:
    """Scan along each hyperparameter, then add nodes where the surrogate puts mass, until it no longer changes."""
    meter, second_peak = marginal.structure.density.meter, np.inf
    for climbs_left in reversed(range(_MOST_CLIMBS)):
        nodes, values, profiles, tails = _scans(marginal)
        second_peak = min(second_peak, *map(_second_peak, profiles))
        if np.nanmax(values) < marginal.height + _HIGHER:
            break
        if not climbs_left:
            raise NotConverged(NO_PEAK)
        marginal = climb(marginal.moved_to(nodes[np.nanargmax(values)]))

    m, sds = len(marginal.theta), np.linalg.norm(marginal.root, axis=1)
    margins = marginal.theta + np.column_stack(list(map(_margin, profiles, sds)))
    copula = Copula.through(margins, marginal.root @ marginal.root.T / np.outer(sds, sds))
    surrogate = Surrogate.fitted(copula, nodes, values, rng)
    least = 16 if marginal.structure.cost < _COSTLY else 8
    count = _power_of_two(np.clip(8 * m, least, 128))
    intervals, last_error = surrogate.quantiles(LEVELS), np.inf
    for _ in range(_MOST_ROUNDS):
        spent = meter.spent
        added = surrogate.spread_nodes(count, rng)
        nodes, values = np.vstack([nodes, added]), np.append(values, marginal(added))
        if np.isnan(values).mean() > _MOST_LOST:
            raise NotConverged(_LOST)
        surprise = _surprise(values[-count:], surrogate.log_density(added))
        surrogate = Surrogate.fitted(surrogate.refitted_copula(), nodes, values, rng)
        before, intervals = intervals, surrogate.quantiles(LEVELS)
        error = float((np.abs(intervals - before) / (intervals[2] - intervals[0])).max())
        # One round may change little by chance. So must the next, unless the surrogate had foreseen this one's values.
        if error < _SETTLED and (last_error < 1.5 * _SETTLED or surprise < _FORESEEN):
            break
        last_error = error
    if not error < _UNSETTLED:
        raise NotConverged(f"The integral over the hyperparameters did not settle in {len(nodes):,} nodes. Use nuts.")
    shallowest = min((tail for tail in tails if abs(tail.offset) > _FAR), key=lambda tail: tail.depth, default=None)
    return Integrated(marginal, surrogate, len(nodes), error, shallowest, second_peak, (meter.spent - spent) / count)


def _surprise(values: Array, expected: Array) -> float:
    """The sd of the errors of some expected log densities, with less weight where the density is low."""
    known = np.isfinite(values)
    weights = draws.normalise(values[known] / 2)[0] if known.any() else np.empty(0)
    return float(np.sqrt(draws.moments((values - expected)[known, None], weights)[1][0, 0]))


def _second_peak(profile: dict[float, float]) -> float:
    """The nats by which a scan's second peak lies below its first, or ∞ if no valley divides it."""
    heights = np.array([profile[offset] for offset in sorted(profile)])
    on_either_side = np.minimum(np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1])
    return float(heights.max() - on_either_side[heights < on_either_side - VALLEY].max(initial=-np.inf))


def _scans(peak: Marginal) -> tuple[Array, Array, list[dict[float, float]], list[Tail]]:
    """Along each hyperparameter both ways, while the others follow as they would in a Gaussian.

    Returns the nodes (j, m), the first of which is the peak; their values; for each hyperparameter, those
    values by their offsets from the peak; and the scans' ends.
    """
    covariance = peak.root @ peak.root.T
    m, sds = len(covariance), np.sqrt(np.diag(covariance))
    axes, signs = np.tile(np.arange(m), 2), np.repeat([-1.0, 1.0], m)
    nodes, values = [peak.theta[None]], [peak.integral.log_marginal]
    profiles = [{0.0: values[0][0]} for _ in range(m)]
    tails = [Tail(axis, 0.0, 0.0) for axis in axes]
    distances, failures, going = np.zeros(2 * m), np.zeros(2 * m), np.arange(2 * m)
    for _ in range(_MOST_STEPS):
        along = axes[going]
        distances[going] += np.minimum(np.maximum(2 * sds[along], distances[going] / 2), 2.5 * peak.spans[along])
        offsets = signs[going] * distances[going]
        # Beyond three sds the Gaussian says nothing of how the others follow.
        points = peak.theta + (offsets / sds[along]).clip(-3, 3)[:, None] * covariance[along] / sds[along, None]
        points[np.arange(len(going)), along] = peak.theta[along] + offsets
        nodes.append(points)
        values.append(peak(points))
        for scan, axis, offset, value in zip(going, along, offsets, values[-1], strict=True):
            if not np.isnan(value):
                profiles[axis][offset] = value
                tails[scan] = Tail(axis, offset / peak.spans[axis], max(profiles[axis].values()) - value)
        failures[going] += np.isnan(values[-1])
        going = np.array([scan for scan in going if tails[scan].depth < _DEPTH and failures[scan] < 2], int)
        if not len(going):
            break
    return np.vstack(nodes), np.concatenate(values), profiles, tails


def _margin(profile: dict[float, float], sd: float) -> Array:
    """The quantiles at KNOTS of a density whose logarithm is known at a few offsets from the peak."""
    top = max(profile.values())
    profile = dict(profile)
    for end, way in (min(profile), -1), (max(profile), 1):
        if profile[end] > top - _DEPTH:  # a scan that was cut short is taken to go on falling
            profile[end + way * max(abs(end), 4 * sd)] = top - _DEPTH
    offsets = np.array(sorted(profile))
    heights = np.array([profile[offset] for offset in offsets])
    grid = np.linspace(offsets[0], offsets[-1], 400)
    log_densities = PchipInterpolator(offsets, (heights - heights.max()).clip(-4 * _DEPTH))(grid)
    return draws.quantiles(grid[:, None], draws.normalise(log_densities)[0], ndtr(KNOTS))[:, 0]


@dataclass(frozen=True, eq=False)
class MixtureDraws:
    """Equally weighted `points` (count, d) without constraints, from a mixture of `components`.

    At the share `lost` of those, the field's mode was not found. `dependence` (n,) is that of `Integral`, averaged.
    """

    points: Array
    components: int
    lost: float
    dependence: Array


@np.errstate(all="ignore")
def sample(integrated: Integrated, rng: np.random.Generator) -> MixtureDraws:
    """A Latin hypercube in every hyperparameter and whitened coordinate, whose intervals have little noise.

    Each component's draws of the field come from one θ, and are moved to their own by a regression of the field's mean.
    """
    marginal, surrogate = integrated.marginal, integrated.surrogate.refined(rng)
    structure = marginal.structure
    d, hyper, field = len(structure.density.space), structure.hyper, structure.field
    count = int(np.clip(2 ** np.floor(np.log2(_NUMBERS / d)), _LEAST_DRAWS, _MOST_DRAWS))
    k = min(_components(integrated), count // 2)
    each, m = count // k, len(hyper)

    theta, middles = _assigned(marginal, surrogate, each, k, rng)
    points = draws.latin_nodes(d, count, rng).reshape(each, k, d)
    means, found, dependence = np.empty((k, len(field))), np.empty(k, bool), np.zeros(len(field))
    for part, modes, integral in marginal.batches(middles, smooth=False):
        found[part] = np.isfinite(integral.log_marginal)
        means[part] = modes.points[:, field]
        for layers in blocks(each, means[part].size, 2**17):
            t = corrections.whitened_draws(integral, points[layers, part, field])
            points[layers, part, field] = means[part] + modes.curvature.draw(t)
        dependence += integral.dependence[found[part]].sum(0) / k
    if 1 - found.mean() > _MOST_LOST:
        raise NotConverged(_LOST)

    def features(theta: Array) -> Array:
        scores = surrogate.copula.scores(theta).clip(-3.5, 3.5)
        first, second = np.triu_indices(m)
        return np.hstack([scores, scores[:, first] * scores[:, second]]) if k > 2 * (m + len(first)) else scores

    at_middles = features(middles)
    slopes = np.linalg.lstsq(at_middles[found] - at_middles[found].mean(0), means[found])[0]
    for layer, own in zip(points, theta, strict=True):
        layer[:, field] += (features(own) - at_middles) @ slopes
        layer[:, hyper] = own
    kept = (points if found.all() else points[:, found]).reshape(-1, d)
    rng.shuffle(kept)
    return MixtureDraws(kept, k, float(1 - found.mean()), dependence)


def _assigned(peak: Marginal, surrogate: Surrogate, each: int, k: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """The draws of θ by component, (each, k, m), and the θ (k, m) at which each component's field is computed."""
    count, columns = each * k, np.arange(len(peak.theta))
    places = surrogate.quantiles((np.arange(count) + 0.5) / count)
    if _is_pinned(peak):  # no regression could follow such a field closely enough, so θ stays at the components
        middles = places[surrogate.strata(k, rng) * each + each // 2, columns]
        return np.tile(middles, (each, 1, 1)), middles
    theta = places[surrogate.strata(count, rng), columns]
    # The cells are narrow along the hyperparameters that change the model most, such as an uncertain log sd.
    theta = theta[rng.permuted(cells(theta / peak.spans, k), axis=1).T]
    return theta, theta[0]


def _is_pinned(peak: Marginal) -> bool:
    moves = np.linalg.norm(peak.root.T @ peak.follows, axis=0) * np.sqrt(peak.modes.diagonal[0])
    return bool(moves.max() > _PINNED)


def _components(integrated: Integrated) -> int:
    """Few will do where θ is known so well that the field changes little with it."""
    peak, intervals = integrated.marginal, integrated.surrogate.quantiles(LEVELS)
    if _is_pinned(peak):
        return _MOST_COMPONENTS
    m, widest = len(peak.theta), ((intervals[2] - intervals[0]) / peak.spans).max()
    wanted = min(60 * m * widest, _MOST_COMPONENTS, _EVALUATIONS / integrated.cost / 2)
    return _power_of_two(max(wanted, _LEAST_COMPONENTS, min(8 * m, 60 * m * widest), 4 * m))


def _power_of_two(least: float) -> int:
    return 2 ** int(np.ceil(np.log2(least)))
