"""The distance between the intervals that would be published."""

from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from bayesapprox.comparison.metrics.base import Distance, Measurement, Metric, largest, misfit
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.quantities import Quantities, central
from bayesapprox.numerics.arrays import Array

# With n draws, a probability under about 3/n cannot be told from 0. A reference that is no sample counts as this many.
_RESOLVED_EVENTS, _EXACT_DRAWS = 3, 10_000


class IntervalDistance(Distance):
    """The largest shift of the median or of either end, over the width of the reference's interval.

    A true-or-false quantity is a probability: its gap is in probits, over the width of a standard normal's interval.
    """

    @property
    def quantities(self) -> Quantities:
        assert self.subject.quantities
        return self.subject.quantities

    @cached_property
    def _values(self) -> tuple[Array, Array]:
        points, weights = self.reference.fit.refined().nodes
        return self.quantities(points), weights

    @cached_property
    def events(self) -> Array:
        """Which quantities are true or false, those given as 0 and 1 included."""
        values = self._values[0]
        return self.quantities.events | ((values == 0) | (values == 1)).all(0)

    def _summarised(self, values: Array, weights: Array) -> Array:
        return np.where(self.events, weights @ (np.abs(values) > 1e-9), central(values, weights, self.subject.level))

    @cached_property
    def exact(self) -> Array:
        """The reference's `profile`."""
        found = self._summarised(*self._values)
        for place in np.flatnonzero(np.abs(found).max(0) > 1e200)[:1]:
            raise ValueError(
                f"The interval of {self.quantities.names[place]!r} has an infinite end, so no shift can be measured "
                "against its width. Judge a finite function of it, such as its reciprocal."
            )
        return found

    @cached_property
    def _profiles(self) -> dict[Approximation, Array]:
        return {self.reference.fit: self.exact}

    def profile(self, fit: Approximation) -> Array:
        """The low end, the median and the high end (3, m); for an event, its probability three times."""
        if fit not in self._profiles:
            points, weights = fit.refined().nodes
            self._profiles[fit] = self._summarised(self.quantities(points), weights)
        return self._profiles[fit]

    @cached_property
    def _draws(self) -> float:
        return self.reference.fit.diagnostics.get("ess", _EXACT_DRAWS)

    @cached_property
    def _normal_width(self) -> float:
        return 2 * float(ndtri(0.5 + self.subject.level / 2))

    def _probit(self, p: Array) -> Array:
        least = min(_RESOLVED_EVENTS / self._draws, 0.1)
        return ndtri(np.clip(p, least, 1 - least))

    @staticmethod
    def _per_probability(probit: Array | float) -> Array:
        return np.sqrt(2 * np.pi) * np.exp(probit**2 / 2)

    @np.errstate(all="ignore")
    def gaps(self, profile: Array) -> Array:
        exact, probit = self.exact, self._probit(self.exact)
        # A replicate's own quantiles are biased by its small size, so only their scatter is used.
        noise = self.replicates - self.replicates.mean(0)
        # A quantity that is constant up to rounding, such as a correlation's diagonal, has no width to divide by.
        width = np.maximum(exact[2] - exact[0], 1e-9 * np.abs(exact[1]) + 1e-300)
        shift = np.clip((exact - profile) / width, -1e6, 1e6)
        of_values = shift + (noise - shift * (noise[:, 2:] - noise[:, :1])) / width
        of_events = (probit - self._probit(profile) + noise * self._per_probability(probit)) / self._normal_width
        unresolved = (probit == self._probit(profile)) & (exact != profile)
        return np.where(self.events, np.where(unresolved, 0, of_events), of_values)

    def signs(self, gap: Array) -> Array:
        return largest(gap)

    def measure(self, fit: Approximation, worst: bool) -> Measurement:
        found, floor = super().measure(fit, worst), 0.0
        place = found.each.argmax()
        probit = self._probit(self.exact[0, place]) if self.events[place] else self._normal_width / 2
        # What one independent draw leaves uncertain. The replicates show less where none of them met a rare event.
        each = np.sqrt(np.prod(ndtr([probit, -probit]))) * self._per_probability(probit) / self._normal_width
        if fit.from_nodes and found.error > 0:
            floor = each * np.sqrt(max(1, np.log(len(found.each)) / 2) / fit.refined().size)
        rare = each / np.sqrt(self._draws) if self.events[place] and self.reference.fit.sampler and found.error else 0.0
        return Measurement(found.error, float(np.hypot(max(found.se, rare), floor)), found.each, float(floor))

    def fault(self, fit: Approximation, place: int) -> str:
        own, exact = self.profile(fit)[:, place], self.exact[:, place]
        if self.events[place]:
            return f"its probability is shifted to {own[0]:.3g} from the reference's {exact[0]:.3g}"
        if own[0] == own[2]:
            return misfit(own, exact)
        return f"{misfit(own, exact)} ({own[0]:.4g} to {own[2]:.4g}, against {exact[0]:.4g} to {exact[2]:.4g})"


METRICS = [Metric("intervals", "largest shift of an interval, in its widths", 0.05, "quantity", IntervalDistance)]
