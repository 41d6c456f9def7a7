"""Why a variational fit is off: it has not converged, or its family is too narrow. And which family would pass."""

import contextlib
from dataclasses import dataclass

import numpy as np

from bayesapprox.comparison.metrics.base import Distance, Measurement
from bayesapprox.comparison.rounds import Cell, Plan
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable, NotConverged
from bayesapprox.core.policy import SURE
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.draws import Draws
from bayesapprox.fits.gaussian import Gaussian
from bayesapprox.inference.optimise import elbo
from bayesapprox.methods.variational import MOST_FOR_FULL, UNFINISHED, Variational, factors
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.curvature import LowRank
from bayesapprox.numerics.draws import normal_nodes
from bayesapprox.posteriors.fit_objects import OTHER

_NARROW_TO_WIDE = "mean-field", "low-rank", "full"
#: Up to this many weights a full covariance is the cheaper to fit, so low rank is not worth advising.
_FULL_IS_CHEAP = 64
#: The evaluations that each trial fit may take, unless the fit in question took more.
_TRIAL = 20_000
#: A fit whose mean or log sd is this far from its family's best, in the reference's sds, has not converged.
_APART = 0.25


def family_of(cell: Cell, plan: Plan) -> str | None:
    """The `covariance` of a variational fit, or `OTHER`; None for any other fit."""
    method = plan.methods[cell.method]
    return method.covariance if isinstance(method, Variational) else getattr(cell.fit, "family", None)


@dataclass
class Trials:
    """The best Gaussians of several families at one temperature, each fitted once and only when it is asked about."""

    cells: list[Cell]
    plan: Plan
    distance: Distance
    density: Density

    def __post_init__(self) -> None:
        self._rng = np.random.default_rng(self.plan.stream(self.density, "families"))
        self._rough: elbo.Rough | None = None
        self._best: dict[str, tuple[Approximation, Measurement] | None] = {}
        for cell in self.cells:
            method = self.plan.methods[cell.method]
            if isinstance(method, Variational) and cell.fit and cell.measured and _has_converged(cell.fit):
                self._best[method.covariance] = cell.fit, cell.measured

    def advice(self, cell: Cell, family: str) -> str:
        """What to do about a fit of that family which is off."""
        assert cell.fit and cell.measured
        if isinstance(self.plan.methods[cell.method], Variational):
            if not _has_converged(cell.fit):
                return ""  # its own warning says so
            return f"It has converged, so its family is too narrow. {self._wider(cell, family)}".strip()
        if family == OTHER or not (best := self._fitted(cell, family)):
            return self._wider(cell, OTHER)
        optimum, measured = best
        apart = self._is_apart(cell.fit, optimum)
        if self._may_pass(measured) and (apart or cell.measured.error - measured.error > SURE * measured.se):
            return (
                f"It has not converged: the best {family} Gaussian {self._outcome(measured)}. Train it for longer, "
                "with smaller steps."
            )
        if apart:
            state = f"It has not converged, and even the best {family} Gaussian has an error of {measured.error:.2g}."
        else:
            state = "It has converged, so its family is too narrow."
        return f"{state} {self._wider(cell, family)}".strip()

    def _wider(self, cell: Cell, family: str) -> str:
        d = len(self.density.unconstrained().space)
        wider = _NARROW_TO_WIDE[_NARROW_TO_WIDE.index(family) + 1 :] if family != OTHER else _NARROW_TO_WIDE
        skipped = "low-rank" if d <= _FULL_IS_CHEAP else "full" if d > MOST_FOR_FULL else None
        tried = [each for each in wider if each != skipped or each in self._best]
        instead = "Sample it, or try another parameterisation."
        if set(tried) - self._best.keys() and (matched := beyond_a_gaussian(self.density, self.distance, self.plan)):
            return (
                "The posterior is not Gaussian: with the reference's own mean and covariance, the error is still "
                f"{matched.error:.2g}. {instead}"
            )
        last = instead if family == "full" else ""
        for each in tried:
            if best := self._fitted(cell, each):
                if self._may_pass(best[1]):
                    return f"A {each} covariance ({each}-vi) {self._outcome(best[1])}."
                last = f"With a {each} covariance the error is still {best[1].error:.2g}. {instead}"
        return last

    def _may_pass(self, measured: Measurement) -> bool:
        return measured.error - measured.se <= self.plan.tolerance

    def _outcome(self, measured: Measurement) -> str:
        sure = measured.error + SURE * measured.se <= self.plan.tolerance
        return f"{'would' if sure else 'may'} pass, with an error of {measured.error:.2g} ± {measured.se:.1g}"

    def _measure(self, fit: Approximation) -> Measurement:
        return self.distance.measure(fit, self.plan.metric.worst)

    def _is_apart(self, fit: Approximation, optimum: Approximation) -> bool:
        own, best, exact = (_free_draws(self.density, each) for each in (fit, optimum, self.distance.reference.fit))
        shift = np.abs(own.mean(0) - best.mean(0)) / exact.std(0)
        return bool(max(shift.max(), np.abs(np.log(own.std(0) / best.std(0))).max()) > _APART)

    def _fitted(self, cell: Cell, family: str) -> tuple[Approximation, Measurement] | None:
        """The family's best Gaussian, reached from the cell's fit; None if that takes too long."""
        assert cell.fit
        if family in self._best:
            return self._best[family]
        self._best[family] = None
        limit = min(np.fmax(3 * cell.evaluations, _TRIAL), self.plan.max_evaluations or np.inf)
        free = self.density.metered(limit).unconstrained()
        with contextlib.suppress(NotApplicable, NotConverged, ValueError):
            if self._rough is None:
                U = _free_draws(self.density, cell.fit)
                self._rough = elbo.approach(free, self._rng, elbo.Solution(U.mean(0), LowRank.diagonal(U.std(0))))
            found = elbo.refine(free, self._rough, factors(Variational(family), len(free.space)), self._rng)
            if found.gradient < UNFINISHED:
                fit = Gaussian(free, found.centre, found.curvature, method=f"{family}-vi")
                self._best[family] = fit, self._measure(fit)
        return self._best[family]


def beyond_a_gaussian(density: Density, distance: Distance, plan: Plan) -> Measurement | None:
    """The error of the Gaussian with the reference's mean and covariance, if even that is plainly off.

    It is a Gaussian in the density's coordinates without constraints, and it costs no evaluations.
    """
    U = _free_draws(density, distance.reference.fit)
    root = np.linalg.qr(U - U.mean(0), mode="r") / np.sqrt(len(U))
    nodes = U.mean(0) + normal_nodes(len(root)) @ root
    measured = distance.measure(Draws(density.unconstrained(), nodes[None], None, method="matched"), plan.metric.worst)
    return measured if measured.error - SURE * measured.se > 1.5 * plan.tolerance else None


@np.errstate(all="ignore")
def _free_draws(density: Density, fit: Approximation) -> Array:
    U = density.space.transform.unconstrain(fit.sample(2048))
    return U[np.isfinite(U).all(1)]


def _has_converged(fit: Approximation) -> bool:
    return fit.diagnostics["elbo_gradient"] < UNFINISHED
