"""Binomial regression: successes out of a known number of trials."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import special

from bayesapprox.core.errors import UnknownNormaliser
from bayesapprox.core.wording import option
from bayesapprox.models.architectures import Architecture
from bayesapprox.models.distributions import Distribution, merge
from bayesapprox.models.family import Family
from bayesapprox.models.inputs import Column, Rows
from bayesapprox.models.outputs import OutputModel
from bayesapprox.models.separation import endless_ascent
from bayesapprox.models.supports import Counts
from bayesapprox.numerics.arrays import Array, blocks, whole

# At β ≠ 1, Z_E has a term for each possible count, and beyond this many a sampler would crawl.
_MOST_TRIALS = 2000


class Binomial(OutputModel):
    """E = −log of the binomial probability of y successes in n trials, each of which succeeds with the chance σ(F).

    `trials` is n: one whole number, or a `Column` of X. `offset` is a `Column` that is added to F as it stands. At any
    β but 1, Z_E is a sum over 0 … n, which is computed for up to 2,000 trials a row.
    """

    support = Counts()
    smooth = convex_in_output = True

    def __init__(
        self, architecture: Architecture | None = None, *, trials: int | Column, offset: Column | None = None
    ) -> None:
        super().__init__(architecture, trials=trials if isinstance(trials, Column) else None, offset=offset)
        self.trials = trials if isinstance(trials, Column) else whole(trials, "trials, unless it is a Column of X,")

    def _trials(self, rows: Rows) -> Array:
        return rows.side["trials"] if isinstance(self.trials, Column) else np.full(len(rows), float(self.trials))

    def check_on_entry(self, w: Array, y: Array, rows: Rows, beta: float) -> None:
        super().check_on_entry(w, y, rows, beta)
        n = self._trials(rows)
        if len(bad := np.flatnonzero(y > n)):
            raise ValueError(
                f"y counts successes, but is {y[bad[0]]:g} at row {bad[0]}, counting from 0, where "
                f"trials={self.trials} gives only {n[bad[0]]:g}. Trials are the successes plus the failures."
            )
        if beta != 1 and n.max() > _MOST_TRIALS:
            raise UnknownNormaliser(
                f'With more than {_MOST_TRIALS:,} trials in a row, the "energy" convention has no cheap Z_E at any β '
                f"but 1. Use {option('tempering', 'likelihood')} or {option('tempering', 'posterior')}."
            )

    def distribution_at(self, F: Array, W: Array, rows: Rows, beta: float) -> "Successes":
        if beta == 1:
            return Successes(F[:, 0], self._trials(rows))
        if ("terms", beta) not in rows.cache:
            rows.cache["terms", beta] = _Terms(self._trials(rows), beta)
        return TemperedSuccesses(F[:, 0], rows.cache["terms", beta])

    def _output_gradient(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        return beta * (y - self.distribution_at(F, W, rows, beta).curve())[:, None]

    def _output_hessian(self, F: Array, W: Array, y: Array, rows: Rows, beta: float) -> Array:
        return beta**2 * self.distribution_at(F, W, rows, beta).moments()[1][None]

    def why_no_optimum(self, w: Array | None, y: Array, rows: Rows, beta: float, free: Array) -> str | None:
        if not self.architecture.linear:
            return None
        gains = np.vstack([rows.X[y > 0], -rows.X[y < self._trials(rows)]])
        # At a true optimum no probability is all but 0 or 1, as it is along a separating direction.
        suspect = w is None or beta * np.abs(self._outputs(w[None], rows)).max() > 10
        found = endless_ascent(gains, self.space.names, free, rows.X) if suspect else None
        return found and found.separation("the successes and failures")


def _log_choose(n: Array, y: Array) -> Array:
    return np.where(y <= n, -special.betaln(np.maximum(n - y, 0) + 1, y + 1) - np.log1p(n), -np.inf)


class Successes(Distribution):
    """Binomial(n, σ(a)), for log odds a (k, m) and trials n (m,)."""

    def __init__(self, a: Array, n: Array) -> None:
        self.a = a
        self.n = n
        self.cdf = lambda y: np.where(y < n, special.betainc(np.maximum(n - y, 1), y + 1, special.expit(-a)), 1.0)

    def log_prob(self, y: Array) -> Array:
        # Counted from the likelier outcome, so that no large terms cancel.
        unlikely = np.where(self.a > 0, self.n - y, y)
        size = np.abs(self.a)
        return _log_choose(self.n, y) - unlikely * size - self.n * np.log1p(np.exp(-size))

    def curve(self) -> Array:
        return self.n * special.expit(self.a)

    def moments(self) -> tuple[Array, Array]:
        return self.curve(), self.curve() * special.expit(-self.a)

    def sample(self, components: Array, levels: Array, rng: np.random.Generator) -> Array:
        p = special.expit(self.a[components])
        return rng.binomial(self.n.astype(int), p, (len(levels), *p.shape)).astype(float)

    def _like(self, a: Array) -> "Successes":
        return Successes(a, self.n)

    def _distance(self) -> Array:
        """A rising function of a that changes by about 1 or more when the distribution moves by one sd."""
        return 2 * np.sqrt(self.n) * np.arcsin(np.sqrt(special.expit(self.a))) + self.a.clip(-20, 20)

    def mixed_density(self, y: Array, weights: Array) -> Array:
        merged, (a,) = merge(np.round(12 * self._distance()), weights, self.a)
        few = self._like(a)
        return np.array([(merged * np.exp(few.log_prob(row))).sum(0) for row in y])


class _Terms:
    """The terms of every row's Z_E, laid end to end: one for each count from 0 to its trials."""

    def __init__(self, n: Array, beta: float) -> None:
        self.n = n
        self.beta = beta
        self.sizes = n.astype(int) + 1
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.counts = np.arange(self.sizes.sum(), dtype=float) - self.spread(self.starts)
        self.heights = beta * _log_choose(self.spread(n), self.counts)

    def spread(self, values: Array) -> Array:
        """From one value a row to one a term."""
        return np.repeat(values, self.sizes, axis=-1)

    def summed(self, values: Array) -> Array:
        """From one value a term to one a row."""
        return np.add.reduceat(values, self.starts, axis=-1)

    def masses(self, a: Array) -> Iterator[tuple[Array, Array]]:
        """For a few rows of a at a time: each term over the largest of its sum, and the log of that largest."""
        for part in blocks(len(a), len(self.counts), 2**16):
            mode = np.minimum((self.n + 1) * special.expit(a[part]), self.n).astype(int)
            peak = self.heights[self.starts + mode] + self.beta * a[part] * mode
            yield np.exp(self.spread(self.beta * a[part]) * self.counts + self.heights - self.spread(peak)), peak


class TemperedSuccesses(Successes):
    """G_β(y) ∝ (C(n, y) exp(ay))^β."""

    sampled_components = 512

    def __init__(self, a: Array, terms: _Terms) -> None:
        self.a = a
        self.n = terms.n
        self.terms = terms

    @cached_property
    def _log_z(self) -> Array:
        return np.vstack([np.log(self.terms.summed(mass)) + peak for mass, peak in self.terms.masses(self.a)])

    def log_prob(self, y: Array) -> Array:
        return self.terms.beta * (_log_choose(self.n, y) + y * self.a) - self._log_z

    def curve(self) -> Array:
        terms = self.terms
        return np.vstack([terms.summed(mass * terms.counts) / terms.summed(mass) for mass, _ in terms.masses(self.a)])

    def moments(self) -> tuple[Array, Array]:
        terms = self.terms
        means = []
        variances = []
        for mass, _ in terms.masses(self.a):
            total = terms.summed(mass)
            means.append(terms.summed(mass * terms.counts) / total)
            variances.append(terms.summed(mass * np.square(terms.counts - terms.spread(means[-1]))) / total)
        return np.vstack(means), np.vstack(variances)

    def sample(self, components: Array, levels: Array, rng: np.random.Generator) -> Array:
        terms = self.terms
        y = np.empty((len(levels), len(components), len(self.n)))
        masses = (mass for some, _ in terms.masses(self.a[components]) for mass in some)
        for i, mass in enumerate(masses):
            # Each row's probabilities add up to 1, so one running total serves all the rows.
            running = np.cumsum(mass / terms.spread(terms.summed(mass)))
            y[:, i] = np.searchsorted(running, np.arange(len(self.n)) + levels[:, i]) - terms.starts
        return y.clip(0, self.n)

    def _like(self, a: Array) -> "Successes":
        return TemperedSuccesses(a, self.terms)

    def _distance(self) -> Array:
        beta = self.terms.beta
        return np.sqrt(beta) * super()._distance() + beta * self.a.clip(-20 - 20 / beta, 20 + 20 / beta)


FAMILIES = [Family("binomial", Binomial, "counts", "binomial regression", "the log odds of a success", "odds ratio")]
