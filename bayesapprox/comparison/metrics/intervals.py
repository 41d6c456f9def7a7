"""The distance between the intervals that would be published."""

from functools import cached_property

import numpy as np
from scipy.special import ndtri

from bayesapprox.comparison.metrics.base import Distance, Measurement, Metric, largest, misfit, or_constant
from bayesapprox.core.policy import SURE
from bayesapprox.fits.approximation import Approximation, Point
from bayesapprox.fits.quantities import Quantities, central
from bayesapprox.numerics.arrays import Array

#: With n draws that never met an event, its probability may still be this many in n.
_UNSEEN = 3
#: What a lattice counts as, in draws; and the probability that stands for a point estimate's "never".
_LATTICE_DRAWS, _NEVER = 100_000, 1e-12


class IntervalDistance(Distance):
    """The largest shift of the median or of either end, over the width of the reference's interval.

    A true-or-false quantity is a probability: its gap is in probits, over the width of a standard normal's interval.
    """

    _draws_profiled: float = _LATTICE_DRAWS  # those of the fit that is being measured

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
            points, weights = self._resolved(fit).nodes
            self._profiles[fit] = self._summarised(self.quantities(points), weights)
        return self._profiles[fit]

    def _resolved(self, fit: Approximation) -> Approximation:
        return fit.refined() if self.events.any() else fit

    def _draws(self, fit: Approximation) -> float:
        """How many independent draws its probabilities rest on."""
        if isinstance(fit, Point):
            return _UNSEEN / _NEVER
        if fit.from_nodes:
            return self._resolved(fit).size
        if fit.exact and "ess" not in fit.diagnostics:
            return _LATTICE_DRAWS
        found = fit.diagnostics.get("judged_ess") or fit.diagnostics.get("ess")
        return found or 1 / np.square(fit.nodes[1]).sum()

    @cached_property
    def _normal_width(self) -> float:
        return 2 * float(ndtri(0.5 + self.subject.level / 2))

    def _probit(self, p: Array, draws: float) -> tuple[Array, Array]:
        """Of probabilities (m,), with their binomial standard errors. 0 and 1 are moved in as far as they may be."""
        least = min(_UNSEEN / draws, 0.1)
        p = np.where(p < _NEVER, least, np.where(p > 1 - _NEVER, 1 - least, p))
        return ndtri(p), np.sqrt(2 * np.pi * p * (1 - p) / draws) * np.exp(ndtri(p) ** 2 / 2)

    @np.errstate(all="ignore")
    def _event_gaps(self, own: Array, draws: float) -> tuple[Array, Array, Array]:
        """For a fit's probabilities (m,): the gaps, and the errors that the reference and the fit leave in them."""
        exact = self.exact[0]
        (probit, se), (own_probit, own_se) = (
            self._probit(exact, self._draws(self.reference.fit)),
            self._probit(own, draws),
        )
        # A probability that no draw met may lie anywhere beyond its bound, so the gap is only the least that it can be.
        least = np.where(exact < _NEVER, -np.inf, probit) - np.where(own > 1 - _NEVER, np.inf, own_probit)
        most = np.where(exact > 1 - _NEVER, np.inf, probit) - np.where(own < _NEVER, -np.inf, own_probit)
        return np.clip(0, least, most) / self._normal_width, se / self._normal_width, own_se / self._normal_width

    @np.errstate(all="ignore")
    def gaps(self, profile: Array) -> Array:
        exact = self.exact
        # A replicate's own quantiles are biased by its small size, so only their scatter is used.
        noise = self.replicates - self.replicates.mean(0)
        width = or_constant(exact[2] - exact[0], exact[1])
        shift = np.clip((exact - profile) / width, -1e6, 1e6)
        of_values = shift + (noise - shift * (noise[:, 2:] - noise[:, :1])) / width
        slope = np.nan_to_num(np.sqrt(2 * np.pi) * np.exp(ndtri(exact) ** 2 / 2) / self._normal_width, posinf=0)
        return np.where(self.events, self._event_gaps(profile[0], self._draws_profiled)[0] + noise * slope, of_values)

    def signs(self, gap: Array) -> Array:
        return largest(gap)

    def measure(self, fit: Approximation, worst: bool) -> Measurement:
        self._draws_profiled = draws = self._draws(fit)
        found, own = super().measure(fit, worst), self.profile(fit)[0]
        place, (gaps, rare, own_se) = found.each.argmax(), self._event_gaps(own, draws)
        # The replicates show too little scatter where few of them met a rare event.
        rare = rare * self.events * (self.reference.kind != "quadrature")
        end = self._probit(np.array([0.5 + self.subject.level / 2]), draws)[1] / self._normal_width
        own_se *= (own > _NEVER) & (own < 1 - _NEVER)  # a bound allows for that error already
        floor = np.where(self.events, own_se, end)[place] * np.sqrt(max(1, np.log(len(own)) / 2))
        floor *= fit.from_nodes and found.error > 0
        se = float(np.hypot(max(found.se, rare[place] * (found.error > 0)), floor))
        unseen = (np.minimum(own, self.exact[0]) < _NEVER) | (np.maximum(own, self.exact[0]) > 1 - _NEVER)
        ceiling = np.where(unseen, np.inf, np.abs(gaps) + SURE * rare)[self.events].max(initial=0)
        is_reference = self.reference.kind == "closed-form" and fit.exact and not found.error
        return Measurement(found.error, se, found.each, float(floor), 0.0 if is_reference else float(ceiling))

    def fault(self, fit: Approximation, place: int) -> str:
        own, exact = self.profile(fit)[:, place], self.exact[:, place]
        if self.events[place]:
            return f"its probability is shifted to {own[0]:.3g} from the reference's {exact[0]:.3g}"
        if own[0] == own[2]:
            return misfit(own, exact)
        return f"{misfit(own, exact)} ({own[0]:.4g} to {own[2]:.4g}, against {exact[0]:.4g} to {exact[2]:.4g})"


METRICS = [Metric("intervals", "largest shift of an interval, in its widths", 0.05, "quantity", IntervalDistance)]
