"""The reference's importance sampler, stopped early, with a known Gaussian as a control on the same points."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.mode import Mode
from bayesapprox.inference.check.sample import Sample
from bayesapprox.inference.importance.sampler import WeightedPoints, pilots
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.diagnostics import pareto_smooth
from bayesapprox.numerics.draws import effective_size, normalise, resample_in_any_order
from bayesapprox.numerics.mixture import StudentMixture

#: The share of the points that go to the far tails. It is more than a reference's, since the points are few.
_DEFENCE = 0.3
#: Among few weights, Sobol points are far more even than random ones. So their error is judged from this many stretches
#: of the sequences, and not from the single points.
_UNITS = 32
#: Where the effective sample is this share of the points, the weights hardly vary, whatever the shape of their tail.
_EVEN_SHARE = 0.8
#: The Pareto shape below which weights have a finite variance.
_FINITE_VARIANCE = 0.5


class Controlled:
    """`weighted` points of a density, which other weights make a sample of the Gaussian `control`."""

    def __init__(self, weighted: WeightedPoints, control: Mode) -> None:
        self.weighted = weighted
        self._points, proposed = weighted.unstretched()
        self._control_log_weights = -np.square(control.distance(self._points)) / 2 - proposed
        self._control_weights = normalise(self._control_log_weights)[0]
        self._weights, self.pareto_k = smoothed_weights(weighted.log_weights.ravel())

    @property
    def effective_size(self) -> float:
        return effective_size(self._weights)

    @cached_property
    def gaussian_ratios(self) -> Array:
        """log(density / the Gaussian) up to a constant, at some of the points that are draws of that Gaussian."""
        count = min(int(1 / self._control_weights.max()), len(self._points))
        chosen = resample_in_any_order(self._control_weights, count, np.random.default_rng(0))
        return self.weighted.log_weights.ravel()[chosen] - self._control_log_weights[chosen]

    def sample(self, watched: Callable[[Array], Array]) -> Sample:
        """Of `watched`, which turns points (k, d) into quantities (k, m)."""
        count, d = self._points.shape
        units = _UNITS if d <= policy.FEW else count
        order = np.arange(count).reshape(units, -1).T.ravel()
        values = watched(self._points[order])
        columns = np.arange(values.shape[1])
        return Sample(values, self._weights[order], values, self._control_weights[order], units, columns)


def ever_better(density: Density, gaussians: Sequence[Mode], limit: float) -> Iterator[Controlled]:
    """Samples of a density without bounds: first from better proposals, and then twice as long each time.

    There is at least one, and no later one takes the density's meter much beyond `limit`. The proposals begin from the
    `gaussians`, of which the first is the control. The seed is fixed, so that a check does not change with the fit's.
    """
    start: Mode | StudentMixture = gaussians[0]
    if len(gaussians) > 1:
        means = np.array([each.w for each in gaussians])
        roots = np.array([each.root for each in gaussians])
        start = StudentMixture(np.full(len(means), 1 / len(means)), means, roots, _DEFENCE)
    for weighted in pilots(density, start, np.random.default_rng(0), _DEFENCE):
        yield Controlled(weighted, gaussians[0])
        if density.meter.spent + 2 * len(weighted) > limit:
            break
    while density.meter.spent + len(weighted) <= limit:
        weighted = weighted.extended(2 * len(weighted))
        yield Controlled(weighted, gaussians[0])


def smoothed_weights(log_ratios: Array) -> tuple[Array, float]:
    """Pareto-smoothed weights and their shape k. k ignores their scale, so it is held to ½ where they hardly vary."""
    weights, k = pareto_smooth(log_ratios)
    even = effective_size(weights) > _EVEN_SHARE * len(weights)
    return weights, min(k, _FINITE_VARIANCE) if even else k
