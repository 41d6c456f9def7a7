"""Iterative scaling: every weight moves at once, by the step that most lowers Jensen's bound on the log loss."""

from dataclasses import dataclass, field

import numpy as np

from bayesapprox.lectures.constraints import Constraints
from bayesapprox.numerics.arrays import Array, positive, whole
from bayesapprox.numerics.draws import normalise
from bayesapprox.posteriors.posterior import Posterior


@dataclass(frozen=True, eq=False)
class Scaling:
    """Where iterative scaling stopped: `probabilities` (N,), and the posterior's own `weights` (d,).

    `weights` is None where they are infinite in the limit. `losses` holds the mean log loss plus Σ b|λ| before each
    round and after the last, and never rises.
    """

    probabilities: Array = field(repr=False)
    weights: Array | None
    losses: Array = field(repr=False)
    converged: bool
    warnings: tuple[str, ...]


def iterative_scaling(posterior: Posterior, *, rounds: int = 10_000, tolerance: float = 1e-8) -> Scaling:
    """The MAP of a `MaxEnt` posterior under a flat prior or a `Lasso`, by the lecture's algorithm. `MAP()` is faster.

    The features are shifted to be at least 0 and scaled to sum to at most 1, and under a flat prior a slack feature
    makes up the rest. Each round adds log(Ê_j/Q_j) to λ_j, where Ê_j is the feature's mean over the samples and Q_j
    under the present fit. Under L1, Ê_j is first moved by b_j, and λ_j stops at 0 rather than cross it in vain. It has
    converged when no mean is further than `tolerance` times its feature's range from where the solution has it.
    """
    problem = Constraints.of(posterior)
    tolerance = positive(tolerance, "tolerance")
    spans = np.where(np.ptp(problem.features, axis=0) > 0, np.ptp(problem.features, axis=0), 1)
    f = (problem.features - problem.features.min(0)) / spans
    total = max(f.sum(1).max(), 1)
    d = len(spans)
    f = f / total
    b = problem.widths / spans / total
    slack = not problem.widths.any()
    if slack:
        rest = 1 - f.sum(1)
        f = np.c_[f, rest * (rest > 1e-14)]
        b = np.append(b, 0)
    wanted = f[problem.samples].mean(0)
    weights = np.zeros(len(b))
    losses = []
    # A feature that no sample shows has the step −∞, which empties every location that has it.
    unseen = (wanted == 0) & (b == 0)
    start = np.where(f[:, unseen].any(1), -np.inf, 0)
    for done in range(whole(rounds, "rounds") + 1):
        q, log_z = normalise(start + f @ weights)
        means = q @ f
        losses.append(log_z - weights @ wanted + b @ np.abs(weights))
        gaps = np.where(weights == 0, np.abs(wanted - means) - b, np.abs(wanted - means - b * np.sign(weights)))
        if (gap := total * gaps.max()) <= tolerance or done == rounds:
            break
        with np.errstate(all="ignore"):
            up, down = weights + np.log((wanted - b) / means), weights + np.log((wanted + b) / means)
        weights = np.where(means > 0, np.where(up > 0, up, np.where(down < 0, down, 0)), 0)
    warnings = list(problem.warnings)
    if gap > tolerance:
        warnings.append(
            f"Iterative scaling has not converged: after {rounds:,} rounds a feature's mean is still off by {gap:.2g} "
            "of its range. Raise rounds, or use MAP() or maximum_entropy."
        )
    # The slack feature leaves λ free up to a common constant, which is fixed by giving it the weight 0.
    own = (weights[:d] - slack * weights[-1]) / (spans * total * posterior.temperatures.energy)
    return Scaling(q, own if problem.support.all() else None, np.array(losses), bool(gap <= tolerance), tuple(warnings))
