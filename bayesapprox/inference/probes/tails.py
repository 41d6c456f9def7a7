"""The far field: whether the density falls off in every direction."""

from dataclasses import dataclass

import numpy as np

from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.mode import Mode
from bayesapprox.core.sharing import shared_work
from bayesapprox.core.wording import either
from bayesapprox.inference.optimise.climb import height
from bayesapprox.inference.probes.known import KnownMass, log_masses
from bayesapprox.inference.probes.profile import Profile, Slice, Way, limits, logarithmic, ray, trace
from bayesapprox.numerics.arrays import Array, blocks

_ABSURD = 1e100  # times its starting value: no weight is this large, but a climb can go on until one overflows
_SAME_DIRECTION = 0.9  # a cosine


@shared_work
def profiles(density: Density, mode: Mode, thorough: bool, every_weight: bool = True) -> list[Profile]:
    """Out to the far field: along the weights that look suspect. If `thorough`, also in any other direction in which
    the density falls slowly, and along `every_weight` where they are few."""
    d = len(mode.w)
    if density.declared.concave:
        return []
    if (weight := _runaway(density, mode.w)) is not None:
        path = [Slice(w, height(density, w), np.empty((d, 0))) for w in (density.init, mode.w)]
        return [Profile(weight, path, endless=True)]
    if d > policy.MODERATE or not mode.is_maximum:
        moves = [side * (np.arange(d) == weight) for weight, side, _ in _suspects(density, mode)]
        if thorough and mode.is_maximum and density.has_gradient:
            moves += list(mode.curvature.draw(_slow_directions(density, mode)[: policy.SUSPECT_TAILS]))
        return [ray(density, mode, move) for move in moves]
    if thorough and every_weight and d <= policy.FEW:
        ways = [Way(weight, side) for weight in range(d) for side in (1, -1)]
    else:
        ways = _suspects(density, mode)
    found = trace(density, mode, ways)
    if thorough and d > 1 and not any(profile.endless for profile in found):
        found += _oblique_profiles(density, mode, found)
    return found


def _oblique_profiles(density: Density, mode: Mode, known: list[Profile]) -> list[Profile]:
    """Along the slow directions in which no profile has gone. Those that differ from each other are traced in step."""
    directions = _slow_directions(density, mode)
    found: list[Profile] = []
    room = policy.SUSPECT_TAILS
    waiting = list(range(len(directions)))
    while waiting and room:
        waiting = [i for i in waiting if not any(_passes(profile, mode, directions[i]) for profile in known + found)]
        batch: list[int] = []
        for i in waiting:
            if len(batch) < room and not (directions[batch] @ directions[i] > _SAME_DIRECTION).any():
                batch.append(i)
        traced = trace(density, mode, [_way_of(mode, directions[i]) for i in batch])
        for i, profile in zip(batch, traced, strict=True):
            # One that proves to go where another has gone takes up no room.
            room -= not any(_passes(other, mode, directions[i]) for other in found)
            found.append(profile)
            waiting.remove(i)
    return found


def _way_of(mode: Mode, direction: Array) -> Way:
    """For a whitened `direction`. Its weight is the one that contributes most, by a measure that no unit changes."""
    move = mode.root @ direction
    weight = int((move * (direction @ mode.whitener)).argmax())
    return Way(weight, int(np.sign(move[weight])), move[weight] * direction)


def why_improper(density: Density, profile: Profile) -> str:
    """A sentence that names the weight of an endless profile."""
    name, end = density.names[profile.weight], profile.slices[-1].w
    place = "" if density.declared.space.blocks else f" as far as {density.to_declared(end)[profile.weight]:.2g}"
    remedy = either(f"Give {name} a proper prior, or bounds.", "Give it a narrower prior.")
    return (
        f"The posterior does not fall off along {name}{place}, so it is improper or has its mass beyond there. {remedy}"
    )


@dataclass(frozen=True, eq=False)
class FarMass:
    """Mass that lies along a `weight`, far from every mode. `slice` is the part that adds most to its variance."""

    weight: int
    slice: Mode
    beyond_a_valley: bool

    def slices(self, density: Density, centre: Mode) -> list[Mode]:
        """Gaussians that are close enough to overlap, for as far as they hold mass."""
        down, up = trace(density, self.slice, [Way(self.weight, -1), Way(self.weight, 1)], fine=True)
        parts = Profile(self.weight, down.slices[:0:-1] + up.slices).parts(centre)
        least = min(log_masses(parts).max(initial=-np.inf) - policy.BULK, self.slice.log_mass - policy.VALLEY)
        return [part for part in parts if part.log_mass > least]


def far_mass(density: Density, found: list[Profile], centre: Mode, known: KnownMass) -> FarMass | None:
    """Along the weight whose variance or mean owes most to places far from every mode, if it owes much."""
    sd = centre.curvature.sd()
    log_total = known.log_total
    largest = 0.0
    worst = None
    for profile in found:
        parts = profile.parts(centre)
        for place, part in enumerate(parts):
            log_share = part.log_mass - log_total
            if not log_share > np.log(policy.NEGLIGIBLE_SHARE):
                continue
            distance = abs(part.w - centre.w)[profile.weight] / sd[profile.weight]
            # A weight that is sampled as a logarithm can be much further out in its own units, and move its mean.
            shift = _declared_sds(density, centre, part, profile.weight) / policy.FAR_MASS_SHIFT
            effect = log_share + np.log(max(distance**2, shift) + 1e-18)
            if effect > largest and known.distances(part.w).min() > policy.NEAR_A_MODE:
                largest = effect
                lowest = log_masses(parts[: place + 1]).min()
                worst = FarMass(profile.weight, part, bool(lowest < part.log_mass - policy.VALLEY))
    return worst


def _declared_sds(density: Density, centre: Mode, part: Mode, weight: int) -> float:
    """How far `part` is from `centre` in a bounded weight's own units, over its sd there. It is 0 for other weights."""
    if not logarithmic(density)[weight]:
        return 0.0
    step = centre.curvature.sd() * (np.arange(len(centre.w)) == weight)
    points = np.array([part.w, centre.w, centre.w + step, centre.w - step])
    there, here, up, down = density.to_declared(points)[:, weight]
    return float(2 * abs(there - here) / (abs(up - down) + 1e-300))


def _runaway(density: Density, w: Array) -> int | None:
    """The weight that has gone to the end of the floating-point numbers, if that is what made a mode of w."""
    moved, size = np.abs(w - density.init), np.abs(density.declared.init).max(initial=1)
    far = (
        np.abs(density.to_declared(w)).max() / size > _ABSURD or (moved * logarithmic(density) > np.log(_ABSURD)).any()
    )
    return int((moved * logarithmic(density) if logarithmic(density).any() else moved).argmax()) if far else None


@np.errstate(all="ignore")
def _suspects(density: Density, mode: Mode) -> list[Way]:
    """The first few ways along which the mass rises again when the others are held at the mode."""
    d, sd = len(mode.w), np.tile(mode.curvature.sd(), 2)
    longest, horizon = np.hstack([limits(density, mode, side) for side in (1, -1)])
    sides, alive = np.repeat([1, -1], d), np.arange(2 * d)
    distance, last, found = np.minimum(3 * sd, longest), np.full(2 * d, np.inf), []

    def heights(ways: Array) -> Array:
        return density.values(mode.w + (sides * distance)[ways, None] * (ways[:, None] % d == np.arange(d)))

    while len(alive):
        masses = np.concatenate([heights(alive[part]) for part in blocks(len(alive), d, 2**20)])
        masses += np.log(distance / sd)[alive] - mode.height
        near, rising = masses > -policy.DEPTH, masses > last[alive] - policy.LEAST_FALL
        found += alive[near & rising].tolist()
        last[alive] = masses
        alive = alive[near & ~rising & (distance < horizon)[alive]]
        distance += np.minimum(3 * distance, longest)
    return [Way(way % d, int(sides[way])) for way in found[: policy.SUSPECT_TAILS]]


@np.errstate(all="ignore")
def _slow_directions(density: Density, mode: Mode) -> Array:
    """Whitened unit vectors (k, d) to the highest places on a sphere about the mode, if those are within reach.

    A weight's profile follows the direction that is widest at the mode, and so passes by a narrow one that levels off.
    """
    d = len(mode.w)

    def heights(directions: Array) -> Array:
        moves = mode.curvature.draw(policy.FAR_FIELD * directions.reshape(-1, d))
        return density.values(mode.w + moves).reshape(directions.shape[:-1])

    axes = np.vstack([np.eye(d), -np.eye(d)]) if d <= policy.MODERATE else _least_gaussian(density, mode)
    tops = heights(axes)
    best = np.argsort(-tops)[: min(2 * policy.SUSPECT_TAILS, (tops > -np.inf).sum())]
    directions, tops, rising = axes[best], tops[best], np.arange(len(best))
    for _ in range(8):
        if not len(rising):
            break
        here = directions[rising]
        if density.has_gradient:
            gradients = _whitened_gradient(density, mode, policy.FAR_FIELD * here) / policy.FAR_FIELD
        else:
            gradients = (heights(here[:, None] + 1e-3 * np.eye(d)) - tops[rising, None]) / (1e-3 * policy.FAR_FIELD**2)
        # A whole step cancels the Gaussian's part of the gradient, and leaves the direction in which it is wrong.
        gradients = np.nan_to_num(gradients, posinf=0, neginf=0)
        gradients /= np.linalg.norm(gradients, axis=1, keepdims=True).clip(1)
        trials = here[:, None] + np.array([1, 0.5, 0.1])[:, None] * gradients[:, None]
        lengths = np.linalg.norm(trials, axis=2, keepdims=True)
        trials = np.where(lengths > 0, trials / lengths, here[:, None])
        reached = heights(trials)
        better = reached.max(1) > tops[rising] + 0.1
        rising = rising[better]
        directions[rising], tops[rising] = trials[better, reached[better].argmax(1)], reached[better].max(1)
    order = np.argsort(-tops)
    return directions[order[tops[order] > mode.height - policy.DEPTH]]


def _least_gaussian(density: Density, mode: Mode) -> Array:
    """Whitened unit vectors (k, d) along which the gradient differs from the Gaussian's, far out in all directions.

    Among many weights no axis comes near a given direction, but such a point lies many sds along any of them.
    """
    z = policy.FAR_FIELD * np.random.default_rng(0).standard_normal((policy.SUSPECT_TAILS, len(mode.w)))
    z = np.vstack([z, -z])
    excess = z + _whitened_gradient(density, mode, z)
    excess /= np.linalg.norm(excess, axis=1, keepdims=True)
    return np.where(np.isfinite(excess).all(1, keepdims=True), excess, z / np.linalg.norm(z, axis=1, keepdims=True))


def _whitened_gradient(density: Density, mode: Mode, z: Array) -> Array:
    """The gradient at z (k, d), in the coordinates that the mode whitens."""
    return mode.curvature.pullback(density.gradients(mode.w + mode.curvature.draw(z)))


def _passes(profile: Profile, mode: Mode, direction: Array) -> bool:
    """Whether a profile has already gone out in a whitened `direction`."""
    offsets = np.array([each.w - mode.w for each in profile.slices]) @ mode.whitener.T
    radii = np.linalg.norm(offsets, axis=1)
    return bool(((radii > policy.FAR_FIELD / 2) & (offsets @ direction > _SAME_DIRECTION * radii)).any())
