"""The predictive ∫P(Y|X,W)P(W|S)dW, written once: every approximation reduces it to a weighted mixture."""

import contextlib
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from bayesapprox.core.errors import NotApplicable
from bayesapprox.core.user import first_exception
from bayesapprox.fits import narrow_noise
from bayesapprox.models.base import Model
from bayesapprox.models.distributions import Distribution, LocationScale, Shape
from bayesapprox.models.inputs import Rows
from bayesapprox.models.supports import Classes, Counts
from bayesapprox.numerics import draws
from bayesapprox.numerics.arrays import Array, Seed, blocks, fraction, generator, whole
from bayesapprox.numerics.draws import central_levels

_DRAWS = 8192  # where quantiles must be read off a sample
_LEAST_FOR_A_SPREAD = 20  # components; fewer are a few points, and stand for no smooth distribution


class Mixture:
    """Σ weight · distribution, for a block of m rows. Rows are the last axis of everything that it returns."""

    def __init__(self, distribution: Distribution, weights: Array) -> None:
        self.distribution = distribution
        self.weights = weights

    def probabilities(self) -> Array:
        return self.distribution.mixed_probabilities(self.weights)

    def moments(self) -> Array:
        """The mean, the noise's share of the variance, the weights' share, and the mean curve: (4, m)."""
        mean, variance = self.distribution.moments()
        curve = self.distribution.curve()
        centres = np.where(np.isnan(mean), curve, mean)
        spread = self.weights @ np.square(centres - self.weights @ centres)
        return np.array([self.weights @ mean, self.weights @ variance, spread, self.weights @ curve])

    def log_prob(self, y: Array) -> Array:
        return draws.log_sum_exp(self.distribution.log_prob(y) + np.log(self.weights)[:, None], axis=0)

    def sampled_quantiles(self, levels: Array, seed: int = 0) -> Array:
        """From stratified draws: (levels, m)."""
        sample = np.sort(self.distribution.mixed_sample(self.weights, _DRAWS, np.random.default_rng(seed)).T)
        return sample[:, (levels * _DRAWS).astype(int)].T

    def quantiles(self, levels: Array, discrete: bool) -> Array:
        """(levels, m), by bisection on the mixture's cumulative function where there is one."""
        rough = self.sampled_quantiles(np.concatenate([levels, [0.1, 0.9]]))
        cdf = self.distribution.cdf
        if cdf is None:
            return rough[:-2]
        margin = (rough[-1] - rough[-2]) / 50 + discrete + 1e-12 * np.abs(rough[-1])
        return np.array(
            [
                _invert(lambda y: self.weights @ cdf(y), p, at, margin, discrete)
                for p, at in zip(levels, rough, strict=False)
            ]
        )

    def curve_quantiles(self, levels: Array, by_class: bool) -> Array:
        if by_class:
            return self.distribution.probability_quantiles(self.weights, levels)
        return draws.quantiles(self.distribution.curve(), self.weights, levels)


class Conditioned(Mixture):
    """Of a generative model: the joint of (x, y) is integrated first, and Bayes' rule applied to the result.

    So at each row a component counts by its weight times its p(x | w).
    """

    @cached_property
    def _shares(self) -> Array:
        assert self.distribution.log_inputs is not None
        return draws.normalise(np.log(self.weights)[:, None] + self.distribution.log_inputs, axis=0)[0]

    def probabilities(self) -> Array:
        return np.einsum("km,kcm->cm", self._shares, self.distribution.probabilities)

    def moments(self) -> Array:
        means, variances = self.distribution.moments()
        mean = (self._shares * means).sum(0)
        return np.array([mean, (self._shares * variances).sum(0), (self._shares * (means - mean) ** 2).sum(0), mean])

    def log_prob(self, y: Array) -> Array:
        return draws.log_sum_exp(self.distribution.log_prob(y) + np.log(self._shares), axis=0)

    def curve_quantiles(self, levels: Array, by_class: bool) -> Array:
        p = self.distribution.probabilities
        found = np.stack([draws.quantiles(p[..., i], shares, levels) for i, shares in enumerate(self._shares.T)], -1)
        return found if by_class else found[:, 1]


class Integrated(Mixture):
    """A predictive known exactly as one distribution. The weights' own share of it is read from `unmixed`."""

    def __init__(self, distribution: Distribution, unmixed: Callable[[], Mixture]) -> None:
        super().__init__(distribution, np.ones(1))
        self.unmixed = unmixed

    def moments(self) -> Array:
        mean, variance, _, curve = super().moments()
        spread = self.unmixed().moments()[2]
        return np.array([mean, variance - spread, spread, curve])

    def curve_quantiles(self, levels: Array, by_class: bool) -> Array:
        return self.unmixed().curve_quantiles(levels, by_class)


class Convolved(Mixture):
    """Noise about a curve that is uncertain in the same `shape`, so that their sum has it too: the closed forms."""

    def __init__(self, curve: Array, curve_scale: Array, noise_scale: Array, shape: Shape) -> None:
        super().__init__(LocationScale(curve[None], np.hypot(curve_scale, noise_scale), shape), np.ones(1))
        self.curve = curve
        self.curve_scale = curve_scale
        self.noise_scale = noise_scale
        self.shape = shape

    def moments(self) -> Array:
        variances = self.shape.variance * np.square([self.noise_scale, self.curve_scale])
        return np.array([self.curve + self.shape.mean, *variances, self.curve])

    def quantiles(self, levels: Array, discrete: bool) -> Array:
        return self.curve + np.outer(self.shape.quantile(levels), np.hypot(self.curve_scale, self.noise_scale))

    def curve_quantiles(self, levels: Array, by_class: bool) -> Array:
        return self.curve + np.outer(self.shape.quantile(levels), self.curve_scale)


def _invert(cdf: Callable[[Array], Array], level: float, guess: Array, margin: Array, discrete: bool) -> Array:
    """The least y with cdf(y) ≥ level, for each row."""
    snap = np.floor if discrete else np.asarray

    def excess(y: Array) -> Array:
        return np.where(discrete & (y < 0), 0, cdf(np.maximum(y, 0) if discrete else y)) - level

    low, high = snap(guess - margin), snap(guess + margin)
    for _ in range(200):
        below, above = excess(low), excess(high)
        if not ((below >= 0) | (above < 0)).any():
            break
        low, high = low - (below >= 0) * (high - low), high + (above < 0) * (high - low)
    for _ in range(60 if discrete else 9):
        if discrete and not (high - low > 1).any():
            break
        found = excess(middle := snap((low + high) / 2))
        low = np.where(found < 0, middle, low)
        below = np.where(found < 0, found, below)
        high = np.where(found < 0, high, middle)
        above = np.where(found < 0, above, found)
    return high if discrete else low + (high - low) * below / (below - above)


class Fit(Protocol):
    """What the predictive asks of an `Approximation`."""

    _integrated: bool
    from_nodes: bool

    @property
    def model(self) -> Model: ...

    @property
    def size(self) -> int: ...

    def refined(self) -> "Fit": ...

    def mixture(self, rows: Rows) -> Mixture: ...

    def new_targets(self, count: int, rows: Rows, rng: np.random.Generator) -> Array: ...


class Predictive:
    """The distribution of y at m inputs. Made by `fit.predict(X)`; rows are worked through in blocks, on demand."""

    def __init__(self, fit: Fit, rows: Rows) -> None:
        self._fit = fit
        self._rows = rows
        self._model = fit.model
        self._only: Mixture | None = None

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"Predictive({len(self)} rows, from {self._fit!r})"

    def mixtures(self, exact_only: bool) -> Iterator[tuple[slice, Mixture]]:
        # An `Integrated` distribution holds no draws, so far more rows fit in a block when nothing else is read.
        components = 8 if exact_only and self._fit._integrated else max(self._fit.size, _DRAWS)
        parts = list(blocks(len(self), components * self._model.distribution_size, 2**21))
        if len(parts) == 1:
            self._only = self._only or self._fit.mixture(self._rows)
            yield parts[0], self._only
        else:
            yield from ((part, self._fit.mixture(self._rows[part])) for part in parts)

    @np.errstate(all="ignore")
    def gather(self, read: Callable[[Mixture, slice], Array], defined: Any = ..., exact_only: bool = False) -> Array:
        """`read` of every block, joined along the rows. A NaN in the `defined` part is an error."""
        with first_exception() as raised:
            values = np.concatenate([read(mixture, part) for part, mixture in self.mixtures(exact_only)], axis=-1)
        if len(bad := np.argwhere(np.isnan(values[defined]))):
            raise ValueError(
                f"The predictive is undefined at row {bad[0, -1]} of the inputs: the model gives NaN there, or a "
                "divergent Z_E, for some of this fit's weights. Check that row, or declare bounds on the weights."
                + "".join(f" {text}" for text in raised)
            )
        return values

    @cached_property
    def _moments(self) -> Array:
        return self.gather(lambda mixture, _: mixture.moments(), defined=3)

    @property
    def mean(self) -> Array:
        """(m,). NaN where the tails are too heavy for one, as Cauchy's are; `curve` is always defined."""
        return self._moments[0].copy()

    @property
    def variance(self) -> Array:
        """(m,): `noise_variance + weight_variance`."""
        return self._moments[1] + self._moments[2]

    @property
    def noise_variance(self) -> Array:
        """(m,): the posterior mean of Var(y | x, w), which more data would not remove."""
        return self._moments[1].copy()

    @property
    def weight_variance(self) -> Array:
        """(m,): the posterior variance of E(y | x, w). Zero for a point estimate."""
        return self._moments[2].copy()

    @property
    def curve(self) -> Array:
        """(m,): the posterior mean of the fitted curve. That is F in a regression, and otherwise the mean of y."""
        return self._moments[3].copy()

    @cached_property
    def _probabilities(self) -> Array:
        return self.gather(lambda mixture, _: mixture.probabilities(), exact_only=True).T

    @property
    def probabilities(self) -> Array:
        """(m, classes)."""
        if not isinstance(self._model.support, Classes):
            raise AttributeError(f"{self._model!r} has no classes. Use mean, variance, interval or log_prob.")
        return self._probabilities.copy()

    def log_prob(self, y: Any) -> Array:
        """The log density or log probability of y (m,) at each row: (m,). With one row, y may be any length."""
        y = self._model.read_targets(y, "y")
        self._model.support.check(y)
        if len(self) == 1:
            targets = y[:, None]
        elif len(y) in (1, len(self)):
            targets = np.broadcast_to(y, (1, len(self), *y.shape[1:]))
        else:
            raise ValueError(f"y must have one value for each of the {len(self)} rows predicted, but has {len(y)}.")
        return self.log_densities(targets, lambda mixture, y: np.array([mixture.log_prob(at) for at in y]))[0].ravel()

    def log_densities(self, y: Array, plain: Callable[[Mixture, Array], Array]) -> Array:
        """At several y a row, (g, m): the log density, and then the same from each half of the nodes, (3, g, m).

        `plain` gives it from a mixture. Where the weights' uncertainty is large that is too rough, and it is worked
        out again. The halves differ only there, and show the error that is left.
        """
        support = self._model.support
        numbers = support.scalar and not isinstance(support, Classes)

        def read(mixture: Mixture, part: slice) -> Array:
            rough = np.zeros(part.stop - part.start, bool)
            if numbers and len(mixture.weights) >= _LEAST_FOR_A_SPREAD:
                with contextlib.suppress(NotApplicable):
                    rough = narrow_noise.uncertain(mixture.distribution, mixture.weights)
            return np.vstack([plain(mixture, y[:, part]), rough])

        def again(mixture: Mixture, part: slice) -> Array:
            # Alternate quarters of Sobol nodes, which come with their negatives, are each a whole set.
            weights = mixture.weights
            half = np.arange(len(mixture.weights)) * 4 // len(mixture.weights) % 2
            parts = np.array([weights, *(weights * (half == i) / weights[half == i].sum() for i in (0, 1))])
            parts = parts if len(weights) == fit.size and fit.from_nodes else parts[[0, 0, 0]]
            at = y[:, rows[part]]
            return narrow_noise.log_densities(mixture.distribution, weights, at, isinstance(support, Counts), parts)

        found = self.gather(read, exact_only=True)
        rows = np.flatnonzero(found[-1])
        found = np.array([found[:-1]] * 3)
        if len(rows):
            fit = self._fit.refined() if self._model.batched else self._fit
            found[..., rows] = Predictive(fit, self._rows[rows]).gather(again)
        return found

    def sample(self, count: int, seed: Seed = 0) -> Array:
        """(count, m). The rows of one draw share their weights, as the rows of one new data set would."""
        count = whole(count, "count")
        rng = generator(seed)
        if self._model.generative:  # the weights depend on each row's inputs, so rows cannot share them
            return (rng.random((count, len(self), 1)) > np.cumsum(self.probabilities[:, :-1], axis=1)).sum(2)
        return self._fit.new_targets(count, self._rows, rng)

    def interval(self, level: float = 0.9) -> tuple[Array, Array]:
        """The central interval for a new y: low and high, each (m,)."""
        low, high = self.intervals(np.array([fraction(level, "level")]))[:, 0]
        return low, high

    def intervals(self, levels: Array) -> Array:
        """`interval` at several levels for the price of one: (2, levels, m)."""
        ends = 0.5 + np.concatenate([-levels, levels]) / 2
        support = self._model.support
        if isinstance(support, Classes):
            found = (np.cumsum(self.probabilities[:, :-1], axis=1) < ends[:, None, None]).sum(2)
        else:
            found = self.gather(lambda mixture, _: mixture.quantiles(ends, isinstance(support, Counts)))
        return found.reshape(2, len(levels), -1)

    def mean_interval(self, level: float = 0.9) -> tuple[Array, Array]:
        """The central interval for the curve itself, or for P(y = 1): each (m,). With more classes, (m, classes)."""
        levels = central_levels(fraction(level, "level"))[::2]
        support = self._model.support
        by_class = isinstance(support, Classes) and support.k > 2
        low, high = self.gather(lambda mixture, _: mixture.curve_quantiles(levels, by_class))
        return low.T, high.T
