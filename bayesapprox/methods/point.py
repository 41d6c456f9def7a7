"""The lecture's first two shortcuts: put all the mass on one weight vector."""

from dataclasses import dataclass

from bayesapprox.core.capabilities import HasPrior, Optimum, Solvable
from bayesapprox.core.density import Density
from bayesapprox.core.doubts import Cause, because
from bayesapprox.core.errors import NotApplicable
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.draws import Point
from bayesapprox.inference.groups import has_groups
from bayesapprox.inference.groups.optimum import marginal_optimum
from bayesapprox.inference.optimise.climb import is_large
from bayesapprox.inference.optimise.mode import find_mode
from bayesapprox.methods.base import working
from bayesapprox.numerics.arrays import Seed, generator
from bayesapprox.posteriors.networks import pretrained
from bayesapprox.posteriors.predicts import Predicts


@dataclass(frozen=True)
class MAP:
    """P(W|S) ≈ δ(W − w_MAP), at the mode that is reached from `init`, in the coordinates the user declared."""

    name = "map"

    def fit(self, posterior: Density, seed: Seed = 0) -> Approximation:
        density = working(posterior)
        if has_groups(density):
            return _marginal(density, self.name, with_prior=True)
        w, warnings = _optimum(density, seed, likelihood=False)
        return Point(density, w[None, None], None, doubts=because(Cause.OPTIMUM, warnings), method=self.name)


@dataclass(frozen=True)
class MLE:
    """P(W|S) ≈ δ(W − w_MLE): as MAP, without the regularizer. Refused where it does not exist or is not unique."""

    name = "mle"

    def fit(self, posterior: Density, seed: Seed = 0) -> Approximation:
        density = working(posterior).declared
        if not isinstance(density, HasPrior):
            raise NotApplicable("This density does not tell its likelihood from its prior, so it has no MLE.")
        if has_groups(density):
            return _marginal(density, self.name, with_prior=False)
        w, warnings = _optimum(density.without_prior(), seed, likelihood=True)
        caveat = density.model.mle_caveat if isinstance(density, Predicts) else None
        doubts = because(Cause.OPTIMUM, [*warnings, caveat])
        return Point(density, w[None, None], None, doubts=doubts, method=self.name)


def _marginal(density: Density, name: str, with_prior: bool) -> Point:
    w, warnings = marginal_optimum(density, with_prior)
    return Point(density.declared, w[None, None], None, doubts=because(Cause.OPTIMUM, warnings), method=name)


def _optimum(density: Density, seed: Seed, likelihood: bool) -> Optimum:
    if isinstance(density, Solvable) and (known := density.optimum()) is not None:
        return known
    density = density if likelihood else pretrained(density)  # without a prior, training may run off for ever
    subject = "The MLE" if likelihood else "The posterior's mode"
    # Newton's method can keep to a box, and land on its walls; any other constraint is transformed away.
    searched = density.unconstrained(jacobian=False) if density.space.blocks or is_large(density) else density
    mode = find_mode(searched, generator(seed), likelihood)
    if mode.kind == "flat":
        raise NotApplicable(f"{subject} is not unique: {mode.reason}. A Ridge would single one out.")
    return mode.w if searched is density else searched.to_declared(mode.w), mode.warnings


METHODS = [MAP(), MLE()]
