"""Could the model have made the training rows? A verdict on a shortcut does not ask that.

If it could, then at weights drawn from the posterior the quantile residuals Φ⁻¹(F(yᵢ | xᵢ, w)) are independent standard
normals (Dunn and Smyth 1996; Johnson 2007), however many weights were fitted. Each check averages its p-value over
such draws, which makes it cautious.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import bdtr, betaincinv, chdtr, chdtrc, ndtri

from bayesapprox.core.errors import NotApplicable
from bayesapprox.fits.approximation import Approximation
from bayesapprox.models.distributions import Distribution
from bayesapprox.models.supports import Classes, Counts
from bayesapprox.numerics.arrays import Array

_DRAWS, _MOST_ROWS = 50, 2000  # enough rows to find any misfit that is large enough to mention
_SIMULATIONS = 63  # among which y is ranked, where the model has no cumulative function
_P_VALUE = 0.002  # for each of up to nine tests, so that a sound model is seldom doubted
# No model is exact, so with many rows a misfit must also be large enough to matter:
_VARIANCE_FACTOR = 1.3  # standard errors are then wrong by 14%
_COVERAGE = {0.9: 0.04, 0.99: 0.015, 0.5: 0.08}  # each interval's level, and its gap
_RESIDUAL_GAP, _PROBABILITY_GAP = 0.2, 0.03  # root mean squares over the bins
_TAIL = 1e-15  # nearer to 1 than this, a cumulative probability is lost in rounding
_BAND = np.array([[0.025], [0.975]])


class Misfit(NamedTuple):
    kind: Literal["overdispersed", "underdispersed", "coverage", "calibration"]
    sentence: str


@dataclass(frozen=True, eq=False)
class ModelCheck:
    """The checks that failed, and what to draw: `observed` against `expected`, with a 95% `band` for a sound model.

    For classes those are the frequencies and probabilities of bins of rows, and otherwise the sorted residuals and the
    normal quantiles. They have shapes (curves, points), and the band (2, curves, points).
    """

    misfits: list[Misfit]
    expected: Array
    observed: Array
    band: Array


@np.errstate(all="ignore")
def check_model(fit: Approximation, seed: int = 0) -> ModelCheck:
    """On the training rows, or on a sample of them."""
    if not fit.model.support.scalar:
        raise NotApplicable("The check of the model needs y to be one value a row.")
    posterior = fit.supervised
    rng = np.random.default_rng(seed)
    chosen = posterior.some_rows(_MOST_ROWS)
    y = posterior.y[chosen]
    rows = posterior.rows[chosen]
    distribution = fit.distributions(fit.sample(_DRAWS, rng), rows)
    if isinstance(fit.model.support, Classes):
        return _check_classes(distribution.probabilities, y, rng)
    counts = isinstance(fit.model.support, Counts)
    below, up_to = _cumulative(distribution, y, counts, rng)
    z = _normal_scores(below, np.where(rows.side.get("event", 1) == 0, 1, up_to), rng)  # a censored y lies beyond
    # Counts have Pearson's familiar ratio. Under heavy-tailed noise that would follow a few outliers.
    mean, variance = distribution.moments() if counts else (0, 0)
    ratio = float(np.median(np.nanmean((y - mean) ** 2 / variance if counts else z**2, axis=1)))
    found = _dispersion(z, ratio, counts) or _coverage(z), _trend(z, distribution.curve(), rng)
    rank = np.arange(1, len(y) + 1)
    expected = ndtri((rank - 0.375) / (len(y) + 0.25))
    band = ndtri(betaincinv(rank, rank[::-1], _BAND))
    return ModelCheck(list(filter(None, found)), expected[None], np.sort(z).mean(0)[None], band[:, None])


def _cumulative(distribution: Distribution, y: Array, counts: bool, rng: np.random.Generator) -> tuple[Array, Array]:
    """P(Y < y) and P(Y ≤ y), each (draws, rows)."""
    if (cdf := distribution.cdf) is not None:
        return np.where(y > 0, cdf(np.maximum(y - 1, 0)), 0) if counts else cdf(y), cdf(y)
    new = distribution.sample(np.arange(_DRAWS), rng.uniform(1e-16, 1, (_SIMULATIONS, _DRAWS, len(y))), rng)
    return (new < y).sum(0) / (_SIMULATIONS + 1), ((new <= y).sum(0) + 1) / (_SIMULATIONS + 1)


def _normal_scores(low: Array, high: Array, rng: np.random.Generator) -> Array:
    """Φ⁻¹ of a level drawn between the two, which makes that of a discrete y continuous."""
    return ndtri((low + rng.random(low.shape) * (high - low)).clip(_TAIL, 1 - _TAIL))


def _dispersion(z: Array, ratio: float, pearson: bool) -> Misfit | None:
    squares = (z**2).sum(1)
    n = z.shape[1]
    least = "at least " * bool(not pearson and np.abs(z).max() >= -ndtri(_TAIL) - 0.01)
    size = f"their variance about the fit is {least}{ratio:.3g} times what the model allows"
    if ratio > _VARIANCE_FACTOR and chdtrc(n, squares).mean() < _P_VALUE:
        return Misfit("overdispersed", f"The data are overdispersed: {size}, so its intervals are too narrow.")
    if ratio < 1 / _VARIANCE_FACTOR and chdtr(n, squares).mean() < _P_VALUE:
        return Misfit("underdispersed", f"The data are underdispersed: {size}, so its intervals are too wide.")
    return None


def _coverage(z: Array) -> Misfit | None:
    n = z.shape[1]
    for level, gap in _COVERAGE.items():
        inside = (np.abs(z) < ndtri(0.5 + level / 2)).sum(1)
        p = min(bdtr(inside, n, level).mean(), bdtr(n - inside, n, 1 - level).mean())
        if p < _P_VALUE and abs((share := inside.mean() / n) - level) > gap:
            held = f"its {level:.0%} intervals hold {share:.0%} of the rows"
            return Misfit("coverage", f"The model's coverage is poor: {held}, so the noise has another shape.")
    return None


def _binned(values: Array, by: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """The sums (…, bins) of `values` (…, rows) over up to ten equal bins in order of `by`, and the bins' sizes."""
    n = by.shape[-1]
    bins, order = int(np.clip(n // 5, 1, 10)), np.lexsort([rng.random(by.shape), by])  # ties fall at random
    starts = np.arange(bins + 1) * n // bins
    return np.add.reduceat(np.take_along_axis(values, order, -1), starts[:-1], axis=-1), np.diff(starts)


def _trend(z: Array, curve: Array, rng: np.random.Generator) -> Misfit | None:
    """Whether the residuals' mean depends on the prediction. They are rescaled, since their spread is checked apart."""
    sums, sizes = _binned((z - z.mean(1, keepdims=True)) / z.std(1, keepdims=True), curve, rng)
    p = chdtrc(len(sizes), (sums**2 / sizes).sum(1)).mean()
    gap = np.sqrt(np.mean((sums / sizes).mean(0) ** 2))
    if p < _P_VALUE and gap > _RESIDUAL_GAP:
        where = "too high for some rows and too low for others, depending on what it predicts"
        return Misfit("calibration", f"The model is miscalibrated: it is {where}, by about {gap:.1f} of the noise.")
    return None


def _check_classes(probabilities: Array, y: Array, rng: np.random.Generator) -> ModelCheck:
    """Hosmer and Lemeshow's comparison for each class, or for the second of two, with binomial tails."""
    classes = np.arange(probabilities.shape[1])[int(probabilities.shape[1] == 2) :]
    p = probabilities[:, classes]
    happened, sizes = _binned(np.broadcast_to(y == classes[:, None], p.shape).astype(int), p, rng)
    predicted = (_binned(p, p, rng)[0] / sizes).clip(0, 1)
    below = np.where(happened > 0, bdtr(happened - 1, sizes, predicted), 0)
    z = _normal_scores(below, bdtr(happened, sizes, predicted), rng)
    expected = predicted.mean(0)
    observed = happened.mean(0) / sizes
    gaps = np.sqrt(np.mean((observed - expected) ** 2, axis=1))
    failed = (chdtrc(len(sizes), (z**2).sum(2)).mean(0) < _P_VALUE) & (gaps > _PROBABILITY_GAP)
    misfits = []
    if failed.any():
        worst = np.unravel_index((np.abs(observed - expected) * failed[:, None]).argmax(), expected.shape)
        rows = f"where it gives a class a chance of about {expected[worst]:.0%}, {observed[worst]:.0%} of the rows"
        misfits.append(Misfit("calibration", f"The model is miscalibrated: {rows} have that class."))
    cumulative = bdtr(np.minimum(np.arange(sizes.max())[:, None, None], sizes), sizes, expected)
    band = np.array([(cumulative < level).sum(0) for level in _BAND.ravel()]) / sizes
    return ModelCheck(misfits, expected, observed, band)
