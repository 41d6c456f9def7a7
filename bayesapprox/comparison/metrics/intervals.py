"""The distance between the intervals that would be published."""

from functools import cached_property

import numpy as np
from scipy.special import ndtri

from bayesapprox.comparison.metrics.base import Distance, Measurement, Metric, largest, misfit, or_constant
from bayesapprox.core import policy
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.draws import Point
from bayesapprox.fits.gaussian import Gaussian
from bayesapprox.fits.quantities import Quantities, central_or_probability
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.draws import central_levels, effective_size

#: The probability that stands for a point estimate's "never".
_NEVER = 1e-12


class IntervalDistance(Distance):
    """The largest shift of the median or of either end, over the width of the reference's interval.

    A true-or-false quantity is a probability: its gap is in probits, over the width of a standard normal's interval.
    """

    _draws_profiled: float = policy.LATTICE_DRAWS  # those of the fit that is being measured

    @property
    def quantities(self) -> Quantities:
        assert self.subject.quantities
        return self.subject.quantities

    @cached_property
    def _values(self) -> tuple[Array, Array]:
        return self.quantities.tabulated(*self.reference.fit.refined().nodes)

    @cached_property
    def events(self) -> Array:
        """Which quantities are true or false, those given as 0 and 1 included."""
        return self.quantities.events_among(self._values[0])

    def _summarised(self, values: Array, weights: Array) -> Array:
        return central_or_probability(values, weights, self.subject.level, self.events)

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
            if self._has_exact_quantiles(fit):
                levels = central_levels(self.subject.level)
                self._profiles[fit] = fit.quantiles(levels)[:, self._columns].clip(-1e300, 1e300)
            else:
                values, weights = self.quantities.tabulated(*self._resolved(fit).nodes)
                self._profiles[fit] = self._summarised(values, weights)
                if fit.from_nodes:
                    self._node_errors[fit] = self._relative_node_error(values, weights, self._profiles[fit])
        return self._profiles[fit]

    @cached_property
    def _node_errors(self) -> dict[Approximation, Array | float]:
        return {}

    def _relative_node_error(self, values: Array, weights: Array, profile: Array) -> Array | float:
        """The error that a fit's nodes leave in each quantity (m,), as a share of what independent draws would leave.

        Quasi-random nodes are often far better. Parts of them are less even than the whole, so their scatter is safe.
        """
        parts = policy.REPLICATES
        if len(weights) % (2 * parts) or np.ptp(weights) > 0:
            return 1.0
        below = np.where(self.events, np.abs(values) > 1e-9, values <= profile[:, None])
        # The second half of the nodes mirrors the first, so each part takes its share of both.
        counts = below.reshape(3, 2, parts, -1, values.shape[1]).sum((1, 3))
        size = len(weights) / parts
        binomial = counts.mean(1) * (1 - counts.mean(1) / size)
        ratio = np.sqrt(((counts.var(1, ddof=1) + 0.25) / (binomial + 0.25)).mean(0))
        return np.clip(policy.NODE_MARGIN * ratio, policy.LEAST_NODE_ERROR, 1)

    @cached_property
    def _columns(self) -> list[int]:
        """Which weight each quantity is; or nothing, unless all are weights."""
        posterior = self.reference.fit.posterior
        points = self.reference.fit.refined().nodes[0]
        column_of = {value: column for column, value in enumerate(points[0].tolist())}
        columns = [column_of.get(value, 0) for value in self._values[0][0].tolist()]
        are_weights = np.array_equal(points[:, columns], self._values[0]) and not self.events.any()
        # A function of the user's may equal a weight only where the reference has been.
        are_named = all(isinstance(given, str) for given in self.quantities.given.values())
        return columns if are_weights and are_named and not posterior.space.blocks else []

    def _has_exact_quantiles(self, fit: Approximation) -> bool:
        return isinstance(fit, Gaussian) and bool(self._columns)

    def _resolved(self, fit: Approximation) -> Approximation:
        return fit.refined() if self.events.any() else fit

    def _draws(self, fit: Approximation) -> float:
        """How many independent draws its probabilities rest on."""
        if isinstance(fit, Point):
            return self.quantities.random_draws or policy.UNSEEN_EVENTS / _NEVER
        if fit.from_nodes:
            return self._resolved(fit).size
        if fit.exact and "ess" not in fit.diagnostics:
            return policy.LATTICE_DRAWS
        found = fit.diagnostics.get("judged_ess") or fit.diagnostics.get("ess")
        return found or effective_size(fit.nodes[1])

    @cached_property
    def _normal_width(self) -> float:
        return 2 * float(ndtri(0.5 + self.subject.level / 2))

    @cached_property
    def _reference_draws(self) -> Array:
        """As `_draws`, for each event. A heavy-tailed proposal meets a rare one more often than plain draws would."""
        values, weights = self._values
        draws = np.full(values.shape[1], self._draws(self.reference.fit))
        for place in np.flatnonzero(self.events) if self.reference.independent else ():
            happened = np.abs(values[:, place]) > 1e-9
            if min(happened.sum(), (~happened).sum()) >= policy.ENOUGH_EVENTS:
                p = weights @ happened
                draws[place] = p * (1 - p) / np.square(weights * (happened - p)).sum()
        return draws

    def _probit(self, p: Array, draws: Array | float) -> tuple[Array, Array]:
        """Of probabilities (m,), with their binomial standard errors. 0 and 1 are moved in as far as they may be."""
        least = np.minimum(policy.UNSEEN_EVENTS / draws, 0.1)
        p = np.where(p < _NEVER, least, np.where(p > 1 - _NEVER, 1 - least, p))
        return ndtri(p), np.sqrt(2 * np.pi * p * (1 - p) / draws) * np.exp(ndtri(p) ** 2 / 2)

    @np.errstate(all="ignore")
    def _event_gaps(self, own: Array, draws: float) -> tuple[Array, Array, Array]:
        """For a fit's probabilities (m,): the gaps, and the errors that the reference and the fit leave in them."""
        exact = self.exact[0]
        probit, se = self._probit(exact, self._reference_draws)
        own_probit, own_se = self._probit(own, draws)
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
        found = super().measure(fit, worst)
        assert found.by_place is not None
        own, exact = self.profile(fit)[0], self.exact[0]
        gaps, binomial_se, own_se = self._event_gaps(own, draws)
        # The replicates show too little scatter where few of them met a rare event.
        binomial_se = np.where(self.events & (self.reference.kind != "quadrature"), binomial_se, 0)
        # A fit that is read off nodes has their error too, unless a bound on its probability allows for that already.
        end_se = self._probit(np.array([0.5 + self.subject.level / 2]), draws)[1] / self._normal_width
        floors = np.where(self.events, own_se * ((own > _NEVER) & (own < 1 - _NEVER)), end_se)
        floors = floors * ((fit.from_nodes or self.quantities.random) and not self._has_exact_quantiles(fit))
        floors = floors * self._node_errors.get(fit, 1.0)
        unseen = (np.minimum(own, exact) < _NEVER) | (np.maximum(own, exact) > 1 - _NEVER)
        ceilings = np.where(self.events, np.where(unseen, np.inf, np.abs(gaps) + policy.SURE * binomial_se), 0)
        if self.reference.kind == "closed-form" and fit.exact and not found.error:
            ceilings[:] = 0
        errors, ses, _ = found.by_place
        ses = np.hypot(np.maximum(ses, binomial_se * (errors > 0)), floors * (errors > 0))

        place = found.each.argmax()
        # The largest of many errors of the nodes is larger than a typical one.
        floor = float(floors[place] * np.sqrt(max(1, np.log(len(own)) / 2)) * (found.error > 0))
        se = float(np.hypot(max(found.se, binomial_se[place] * (found.error > 0)), floor))
        return Measurement(found.error, se, found.each, floor, float(ceilings.max()), np.array([errors, ses, ceilings]))

    def fault(self, fit: Approximation, place: int) -> str:
        own, exact = self.profile(fit)[:, place], self.exact[:, place]
        if self.events[place]:
            return f"its probability is shifted to {own[0]:.3g} from the reference's {exact[0]:.3g}"
        if own[0] == own[2]:
            return misfit(own, exact)
        return f"{misfit(own, exact)} ({own[0]:.4g} to {own[2]:.4g}, against {exact[0]:.4g} to {exact[2]:.4g})"


METRICS = [Metric("intervals", "largest shift of an interval, in its widths", 0.05, "quantity", IntervalDistance)]
