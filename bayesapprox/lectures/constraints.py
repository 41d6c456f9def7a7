"""A `MaxEnt` posterior, read as the constraints |mean of f_j under q − its mean over the samples| ≤ b_j."""

from dataclasses import dataclass

import numpy as np

from bayesapprox.models.closure import closure
from bayesapprox.models.maxent import MaxEnt
from bayesapprox.models.regularizers import Lasso
from bayesapprox.numerics.arrays import Array
from bayesapprox.posteriors.posterior import Posterior


@dataclass(frozen=True, eq=False)
class Constraints:
    features: Array  # (N, d)
    samples: Array  # (m,)
    widths: Array  # b, (d,)
    support: Array  # (N,): the locations at which the solution is above 0
    warnings: tuple[str, ...]

    @classmethod
    def of(cls, posterior: Posterior) -> "Constraints":
        model = getattr(posterior, "model", None)
        if not isinstance(model, MaxEnt) or not isinstance(posterior.regularizer, Lasso | None):
            raise ValueError(
                "Expected Posterior(MaxEnt(features), None, samples) with a Lasso or no regularizer, got "
                f"{posterior!r} with {getattr(posterior, 'regularizer', None)!r}. For any other, use MAP()."
            )
        t = posterior.temperatures
        samples = posterior.y.astype(int)
        widths = posterior.l1 / (t.likelihood * t.energy * len(samples))
        support = np.ones(len(model.features), bool)
        warnings = []
        if (exact := widths == 0).any():
            found = closure(model.features[:, exact], samples)
            if not (support := found.support).all():
                warnings = [f"No finite weights exist: {found.describe(np.array(posterior.names)[exact].tolist())}."]
        return cls(model.features, samples, widths, support, tuple(warnings))
