"""Distances between predictives."""

from functools import cached_property

import numpy as np

from bayesapprox.comparison.metrics.base import Distance, Metric, Subject, cells, largest, misfit
from bayesapprox.comparison.references.base import Reference
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.draws import Draws
from bayesapprox.fits.predictive import Mixture, Predictive
from bayesapprox.models.inputs import Rows
from bayesapprox.models.supports import Classes, Counts
from bayesapprox.numerics.arrays import Array

_WIDTHS, _MIDDLES = cells(96)
#: A fit is far off if this share of its predictive lies beyond all of the reference's, as so few draws can show.
_FAR_OFF, _FEW_DRAWS = 0.8, 128


class ClassDistance(Distance):
    """Total variation between class probabilities."""

    unseen_error = 0.0  # it needs no grid, and is linear in the probabilities

    @property
    def rows(self) -> Rows:
        assert self.subject.rows is not None
        return self.subject.rows

    def profile(self, fit: Approximation) -> Array:
        return Predictive(fit, self.rows).probabilities.T

    def signs(self, gap: Array) -> Array:
        return 1.0 * (gap > 0)

    def fault(self, fit: Approximation, place: int) -> str:
        own, exact = (
            Predictive(each, self.rows[place : place + 1]).probabilities[0] for each in (fit, self.reference.fit)
        )
        worst = np.abs(own - exact).argmax() if len(own) > 2 else exact.argmin()
        name = fit.model.labels[worst] if fit.model.labels else int(worst)
        return f"the probability of {name!r} is shifted to {own[worst]:.3g} from the reference's {exact[worst]:.3g}"


class LogRatio(ClassDistance):
    """The largest |log p / p_ref| over the classes."""

    def gaps(self, profile: Array) -> Array:
        pooled = np.maximum(self.replicates.mean(0), 1e-300)
        return np.log(pooled) - np.log(np.maximum(profile, 1e-300)) + self.replicates / pooled - 1

    def signs(self, gap: Array) -> Array:
        return largest(gap)


class DensityDistance(ClassDistance):
    """Total variation between densities, as the mean under the reference of (1 − p/p_ref)₊.

    That lies between 0 and 1, so a rule on the reference's own quantiles copes with any tails, gaps or scale.
    """

    unseen_error = Distance.unseen_error
    _rough: Array  # (m,): the error that its finite nodes leave in the fit last profiled

    @cached_property
    def _y(self) -> Array:
        """The reference's quantiles, read alternately off two samples so that `floor` sees their noise."""

        def read(mixture: Mixture, _: slice) -> Array:
            halves = [mixture.sampled_quantiles(_MIDDLES[half::2], seed=half) for half in (0, 1)]
            return np.stack(halves, axis=1).reshape(len(_MIDDLES), -1)

        return Predictive(self.reference.fit, self.rows).gather(read)

    def _density(self, fit: Approximation) -> Array:
        """At the reference's quantiles: the fit's density, and that from each half of its nodes."""
        found = Predictive(fit, self.rows).log_densities(
            self._y, lambda mixture, y: np.log(mixture.distribution.mixed_density(y, mixture.weights))
        )
        return np.exp(found)

    @cached_property
    def _densities(self) -> Array:
        return np.array([self._density(replicate)[0] for replicate in self.reference.replicates])

    @cached_property
    def _shares(self) -> Array:
        """The reference's mass that each node stands for. A count that fills its cell has exactly its own."""
        widths, y = _WIDTHS[:, None], self._y
        if not isinstance(self.reference.fit.model.support, Counts):
            return widths
        atoms = self._densities.mean(0)
        return np.where(atoms > widths, atoms / np.array([(y == node).sum(0) for node in y]), widths)

    def _cell_masses(self, density: Array) -> Array:
        return self._shares * np.minimum(density / np.maximum(self._densities.mean(0), 1e-300), 1e6)

    def profile(self, fit: Approximation) -> Array:
        if isinstance(fit, Draws) and fit.size > 8 * _FEW_DRAWS:
            # Far-off draws are slow to integrate, since none merge. A few show as much as all of them would.
            W = fit.sample(_FEW_DRAWS)
            y = fit.simulate(W, self.rows, np.random.default_rng(0))
            beyond = ((y < self._y.min(0)) | (y > self._y.max(0))).mean(0)
            if beyond.mean() > _FAR_OFF:
                self._rough = (1 - beyond) / 2 + 1 / _FEW_DRAWS
                return self._cell_masses(self._density(Draws(fit.posterior, W[None], None, method="few"))[0])
        masses, first, second = self._cell_masses(self._density(fit))
        self._rough = np.abs(first - second).sum(0) / 4
        return masses

    @cached_property
    def replicates(self) -> Array:
        return self._cell_masses(self._densities)

    def fault(self, fit: Approximation, place: int) -> str:
        row, levels = self.rows[place : place + 1], np.array([0.01, 0.5, 0.99])
        own, exact = (
            Predictive(f, row).gather(lambda m, _: m.sampled_quantiles(levels))[:, 0] for f in (fit, self.reference.fit)
        )
        # Counts may have the same quantiles and still differ.
        return misfit(own, exact) if (own != exact).any() and np.ptp(exact) else "its probabilities are shifted"

    def floor(self, gap: Array) -> Array:
        shortfall = np.maximum(gap, 0)
        return np.linalg.norm(
            [shortfall[::2].sum(0) - shortfall[1::2].sum(0), 0.003 * shortfall.sum(0), self._rough], axis=0
        )


def _total_variation(reference: Reference, subject: Subject) -> Distance:
    return (ClassDistance if isinstance(reference.fit.model.support, Classes) else DensityDistance)(reference, subject)


METRICS = [
    Metric("mean-tv", "mean total variation", 0.01, "input", _total_variation, worst=False),
    Metric("max-tv", "largest total variation", 0.01, "input", _total_variation),
    Metric("log-ratio", "largest |log p/p_ref|", 0.1, "input", LogRatio, classes_only=True),
]
