"""Level regions, where a peak may stand that no slope leads to.

A model of a localised signal, such as a star in an image or a line in a spectrum, fits equally badly wherever the
signal is put in the wrong place. The density is then level around the peak, however far below it, and climbs from
elsewhere say nothing of other peaks. The only remedy is a grid that is as fine as the peak is narrow.
"""

from dataclasses import dataclass

import numpy as np

from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.mode import Mode
from bayesapprox.inference.optimise import climb
from bayesapprox.inference.probes.known import KnownMass
from bayesapprox.numerics.arrays import Array, blocks

#: A walk along a weight multiplies its distance by this at each step. It takes so many steps at a time, so many times.
_RATIO, _STEPS, _ROUNDS = 1.2, 24, 6
#: The steps that triple the distance.
_STRETCH = 6
#: The places along a level stretch at which two weights are tried together.
_PAIRED = 5
#: The cells from which to climb: the highest, and the lowest, where a signal of the opposite sign would be.
_HIGHEST, _LOWEST = 12, 4
#: The climbs that test a region which is too large for a grid.
_TEST_CLIMBS = 16


@dataclass(frozen=True, eq=False)
class Level:
    """Along `weight` the density is about `depth` nats below the peak, from `low` to `high`.

    `half_width` is the distance at which it has fallen half that far, and `places` are some values on the level.
    It is a `background` if the peak stands out of it on both sides, or if it is bumpy. Otherwise it is only a limit
    that the model tends to, as it does for a very fast decay.
    """

    weight: int
    depth: float
    half_width: float
    low: float
    high: float
    places: Array
    background: bool


@dataclass(frozen=True, eq=False)
class LevelRegion:
    """Weights that locate one signal together, with the others held at `centre`, a point of `density`."""

    density: Density
    centre: Array
    levels: list[Level]

    @property
    def names(self) -> list[str]:
        return [self.density.names[level.weight] for level in self.levels]

    @property
    def _counts(self) -> Array:
        """The cells along each weight. No place is then further from a cell than three quarters of a half-width."""
        half_widths = np.array([(level.high - level.low) / level.half_width for level in self.levels])
        return np.ceil(half_widths * np.sqrt(len(self.levels)) / 1.5)

    @property
    def cells(self) -> float:
        with np.errstate(over="ignore"):
            return float(self._counts.prod())

    def at(self, fractions: Array) -> Array:
        """The points (k, d) that lie those `fractions` (k, levels) of the way across the region."""
        points = np.tile(self.centre, (len(fractions), 1))
        for level, column in zip(self.levels, fractions.T, strict=True):
            points[:, level.weight] = level.low + column * (level.high - level.low)
        return points

    def summits(self) -> Array:
        """Cover the region with a grid, and return the cells (k, d) that stand out most, other than the known peak."""
        counts = self._counts.astype(int)
        indices = np.indices(counts.tolist()).reshape(len(counts), -1).T
        fractions = (indices + 0.5) / counts
        parts = blocks(len(indices), 1, 1024)
        heights = np.concatenate([self.density.values(self.at(fractions[part])) for part in parts])
        own = np.array([(self.centre[each.weight] - each.low) / (each.high - each.low) for each in self.levels])
        free = (heights > -np.inf) & (np.abs(fractions - own) * counts > 1.5).any(1)
        chosen = []
        for sign in [1] * _HIGHEST + [-1] * _LOWEST:
            if free.any():
                chosen.append(int(np.where(free, sign * heights, -np.inf).argmax()))
                free &= (np.abs(indices - indices[chosen[-1]]) > 1).any(1)
        return self.at(fractions[chosen])

    @property
    def is_coverable(self) -> bool:
        """Whether a grid over it can be afforded."""
        most = policy.MOST_CELLS if self.density.batched else policy.MOST_SLOW_CELLS
        return self.cells <= min(most, self.density.meter.left / 2)

    def leads_back(self, searched: Density, centre: Mode, known: KnownMass, rng: np.random.Generator) -> bool:
        """Whether most climbs from it reach known modes, so that it only seemed level along the lines through one."""
        points = searched.from_declared(self.density.to_declared(self.at(rng.random((_TEST_CLIMBS, len(self.levels))))))
        ends, heights = climb.together(searched, points, centre.curvature, 0.0, known.explains)
        returned = [known.distances(end).min() < policy.NEAR_A_MODE for end in ends[heights > -np.inf]]
        return sum(returned) >= len(returned) / 2


@np.errstate(all="ignore")
def level_regions(density: Density, mode: Mode, weights: list[int]) -> list[LevelRegion]:
    """The level regions about a mode, along those of the `weights` that have one.

    They are sought in the declared coordinates, where a Jacobian does not tilt them, unless those are constrained by
    more than bounds.
    """
    if not weights:
        return []
    declared = density.declared
    plain = declared.unconstrained() if declared.space.blocks else declared
    sd = mode.curvature.sd()
    beside = mode.w + sd * (np.array([-1, *weights])[:, None] == np.arange(len(sd)))
    centre, *moved = plain.from_declared(density.to_declared(beside))
    (top,) = plain.values(centre[None])
    found = [_level(plain, centre, top, j, abs(point[j] - centre[j])) for j, point in zip(weights, moved, strict=True)]
    groups: list[list[Level]] = []
    for level in filter(None, found):
        group = next((group for group in groups if _act_together(plain, centre, top, group[0], level)), None)
        if group:
            group.append(level)
        else:
            groups.append([level])
    return [LevelRegion(plain, centre, group) for group in groups if any(level.background for level in group)]


def _level(density: Density, centre: Array, top: float, weight: int, sd: float) -> Level | None:
    """None unless the density levels off on one side at least."""
    if not 0 < sd < np.inf:
        return None
    walks = {side: _walk(density, centre, top, weight, side * sd) for side in (-1, 1)}
    flat = {side: _first_level_step(depths) for side, (_, depths) in walks.items()}
    stretches = [
        (walks[side][1][step:], centre[weight] + side * walks[side][0][step:])
        for side, step in flat.items()
        if step is not None
    ]
    if not stretches:
        return None
    depth = min(float(np.median(depths[: 2 * _STRETCH][depths[: 2 * _STRETCH] < np.inf])) for depths, _ in stretches)
    if depth < policy.LEVEL_DEPTH:  # the line has met another mode, which the scan has seen too
        return None
    # A wall beside the peak says nothing of its width.
    half_width = min(
        distances[np.argmax(depths > depth / 2)]
        for side, (distances, depths) in walks.items()
        if flat[side] is not None
    )
    low, high = (centre[weight] + side * _extent(*walks[side], depth) for side in (-1, 1))
    is_bumpy = any((np.diff(depths) < -policy.PROMINENCE).sum() > 1 for depths, _ in stretches)
    return Level(
        weight,
        depth,
        half_width,
        max(low, density.bounds.low[weight]),
        min(high, density.bounds.high[weight]),
        stretches[0][1][_STRETCH - _PAIRED + 1 : _STRETCH + 1],
        background=is_bumpy or len(stretches) == 2,
    )


def _walk(density: Density, centre: Array, top: float, weight: int, sd: float) -> tuple[Array, Array]:
    """Ever longer distances along one weight, to the side of `sd`, and the depths there below the `top`.

    It ends at a wall, or once the density is far down and still falling steeply.
    """
    distances, depths = np.empty(0), np.empty(0)
    for index in range(_ROUNDS):
        further = abs(sd) / 4 * _RATIO ** (index * _STEPS + np.arange(_STEPS))
        points = centre + np.outer(np.sign(sd) * further, np.arange(len(centre)) == weight)
        distances = np.append(distances, further)
        depths = np.append(depths, top - density.values(points))
        if depths[-1] == np.inf or (index > 0 and depths[-1] > 1.5 * depths[-1 - _STRETCH] + policy.BULK):
            break
    return distances, depths


def _first_level_step(depths: Array) -> int | None:
    near, far = depths[:-_STRETCH], depths[_STRETCH:]
    steps = np.flatnonzero((near > policy.LEVEL_DEPTH) & (near < np.inf) & (far < (1 + policy.LEVEL_GROWTH) * near))
    return int(steps[0]) if len(steps) else None


def _extent(distances: Array, depths: Array, depth: float) -> float:
    """The distance at which the density has finally fallen well below a level at that `depth`."""
    last_rise = 1 + np.flatnonzero(np.diff(depths) < -policy.PROMINENCE).max(initial=-1)
    beyond = np.flatnonzero(depths[last_rise:] > max(depths[last_rise], depth) + policy.BULK)
    if len(beyond):
        return float(distances[last_rise + beyond[0]])
    # It stays level without end, so only the part that shows some structure can be covered.
    last_feature = max(last_rise, int(np.argmax(depths > depth / 2)) + 2 * _STRETCH)
    return float(distances[min(last_feature, len(distances) - 1)])


def _act_together(density: Density, centre: Array, top: float, first: Level, second: Level) -> bool:
    """Whether moving both weights off the peak loses no more than moving either, so that they locate one signal."""
    shallower, deeper = sorted([first.depth, second.depth])
    if shallower < deeper / 2:
        return False
    points = np.tile(centre, (_PAIRED, 1))
    points[:, first.weight] = first.places
    points[:, second.weight] = second.places
    return bool(top - np.median(density.values(points)) < deeper + shallower / 2)
