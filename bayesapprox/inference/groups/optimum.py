"""Maximising over the shared weights, with the effects integrated out: lme4's estimate, and its MAP."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import minimize

from bayesapprox.core.capabilities import Optimum
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NoMode, NotApplicable, NotConverged
from bayesapprox.inference.groups.marginal import Marginal
from bayesapprox.inference.groups.multilevel import Multilevel
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.spectrum import Spectrum

#: The Newton decrement of the effects at which the marginal likelihood is smooth enough to optimise.
_TIGHT = 1e-14
#: Gradients in units of about one standard error: the aim, and the most that still counts as converged.
_AIM, _ENOUGH = 2e-5, 3e-3
#: The most runs of BFGS in a climb. Each begins by measuring the standard errors anew.
_MOST_RUNS = 4
#: A loss of log likelihood that is no more than the optimiser's own error.
_NO_LOSS = 1e-6
#: A curvature below this share of what the groups or the rows would give may be none.
_LEVEL = 2e-3
_INTEGRATED = (
    "The group effects were integrated out by Laplace's method before maximising, as lme4 does (not REML), and then "
    "set to their mode."
)


class Objective:
    """The log marginal likelihood plus any log prior, at points (k, p + m): the coefficients, then coordinates v.

    v holds the entries of Λ, so that an sd of 0 or a correlation of ±1 is an ordinary point, as in lme4. They go
    through sinh, which makes large ones behave as on a log scale. The family's own weights follow them.
    """

    def __init__(self, problem: Multilevel) -> None:
        problem.refuse_kinks()
        self.problem = problem
        self.p = problem.p
        sizes = [len(term.effects) for term in problem.groups.terms]
        term = np.repeat(np.arange(len(sizes)), sizes)
        self.entries = np.nonzero(np.tril(term == term[:, None]))
        self.units = problem.typical_sds[self.entries[0]] / 2
        #: The outputs at the best point so far, from which the search for the effects starts.
        self.near: Array | None = None

    @property
    def start(self) -> Array:
        problem = self.problem
        own = problem.outer.transform.unconstrain(problem.outer.init)[problem.s :]
        return np.r_[problem.start[0], 1.0 * np.equal(*self.entries), own]

    def unpack(self, v: Array) -> tuple[Array, Array]:
        """The outer weights (k, m), and Λ (k, c, c)."""
        problem, s = self.problem, self.problem.s
        roots = np.zeros((len(v), len(problem.values), len(problem.values)))
        roots[:, self.entries[0], self.entries[1]] = self.units * np.sinh(v[:, :s])
        own = problem.outer.transform.constrain(v)[:, s:] if v.shape[1] > s else v[:, s:]
        return np.hstack([problem.groups.scales_of(roots), own]), roots

    def marginal(self, points: Array, tolerance: float = _TIGHT) -> tuple[Marginal, Array]:
        """The integral over the effects, and the objective (k,)."""
        problem = self.problem
        coefficients = points[:, : self.p]
        outer, roots = self.unpack(points[:, self.p :])
        marginal = Marginal.at(problem, coefficients, roots, outer[:, problem.s :], self.near, tolerance)
        return marginal, marginal.value + problem.log_prior(coefficients, outer)

    def gradient(self, points: Array, marginal: Marginal) -> Array:
        """(k, p + m). Only the map from v, which touches no data, is differentiated numerically."""
        by_coefficient, by_root, by_own = marginal.gradient()
        coefficients, v = np.split(points, [self.p], axis=1)
        problem = self.problem
        k, m = v.shape
        step = 1e-6
        outer, roots = self.unpack((v + step * np.r_[np.eye(m), -np.eye(m)][:, None]).reshape(-1, m))
        linear = problem.log_prior(np.tile(coefficients, (2 * m, 1)), outer).reshape(2 * m, k)
        linear += (roots.reshape(2 * m, *by_root.shape) * by_root).sum((2, 3))
        linear += (outer[:, problem.s :].reshape(2 * m, *by_own.shape) * by_own).sum(2)
        by_v = (linear[:m] - linear[m:]).T / (2 * step)
        return np.hstack([by_coefficient + problem.coefficient_prior.gradients(coefficients), by_v])

    @np.errstate(all="ignore")
    def hessian(self, point: Array, directions: Array) -> Array:
        """Minus the second derivatives along `directions` (j, p + m), each about a standard error long: (j, j)."""
        step = 1e-3
        points = point + step * np.vstack([0 * point, directions])
        parts = (points[part] for part in blocks(len(points), self.problem.footprint, 2**18))
        gradients = np.vstack([self.gradient(some, self.marginal(some)[0]) for some in parts]) @ directions.T
        second = (gradients[0] - gradients[1:]) / step
        return (second + second.T) / 2

    def coefficient_root(self, marginal: Marginal, coefficients: Array) -> Array:
        """A root (p, p) of the coefficients' covariance given the outer weights; NaN if there is none."""
        problem, outputs = self.problem, self.problem.groups.outputs
        H, effects = marginal.row_curvatures[:, :outputs, :outputs], marginal.curvature
        if not problem.model.convex_in_output:
            H = abs(H)
            effects = problem.curvature(marginal.loadings, H)
        return problem.joint(marginal.loadings, H, effects, problem.prior_curvature(coefficients)).root[0]

    def axes(self, point: Array) -> Array:
        """Directions (p + m, p + m), in rows, that are roughly independent and a standard error long."""
        marginal, value = self.marginal(point[None])
        if value[0] == -np.inf:
            raise NotConverged("The mode of the group effects was not found, so they could not be integrated out.")
        self.near = marginal.F
        axes = np.diag(np.r_[np.zeros(self.p), self.problem.outer_precision**-0.5])
        axes[: self.p, : self.p] = self.coefficient_root(marginal, point[: self.p]).T
        if np.isnan(axes).any():
            raise NoMode("The likelihood has no curvature in the coefficients, so it has no single maximum.")
        return axes

    @np.errstate(all="ignore")
    def climb(self, point: Array, held: Array | None = None) -> tuple[Array, float, float]:
        """Without moving the coordinates `held`: the point reached, its value, and its largest gradient.

        It takes the full BFGS, since L-BFGS stalls on the kink that an sd's prior has at zero.
        """
        free = np.ones(len(point), bool) if held is None else ~held
        best = -np.inf

        def descent(t: Array) -> tuple[float, Array]:
            nonlocal best
            points = (point + t @ axes)[None]
            marginal, (value,) = self.marginal(points)
            if value == -np.inf or not np.isfinite(gradient := self.gradient(points, marginal)[0]).all():
                return 1e6 + 2 * abs(best), np.zeros(len(t))
            if value > best:
                best = value
                self.near = marginal.F
            return -value, -axes @ gradient

        for _ in range(_MOST_RUNS):
            before = best
            axes = self.axes(point)[free] * free
            if not len(axes):
                return point, self.marginal(point[None])[1][0], 0.0
            options = {"gtol": _AIM, "maxiter": 60 + 5 * len(axes)}
            found = minimize(descent, np.zeros(len(axes)), jac=True, method="BFGS", options=options)
            point = point + found.x @ axes
            slope = np.abs(found.jac).max()
            if slope < _ENOUGH / 10 or best < before + _NO_LOSS:
                break
        return point, -found.fun, slope

    def zeroed(self, point: Array, which: Array) -> Array:
        """With the coordinates `which` at zero, and Λ in its usual form again."""
        point, groups = np.where(which, 0, point), self.problem.groups
        roots = groups.roots(groups.scales_of(self.unpack(point[None, self.p :])[1]))[0]
        point[groups.scales] = np.arcsinh(roots[self.entries] / self.units)
        return np.where(which, 0, point)

    def among(self, entries: Array) -> Array:
        """Flags (s,) for Λ's entries, as flags for a whole point."""
        return np.pad(entries, (self.p, len(self.problem.outer) - self.problem.s))

    def boundaries(self) -> Iterator[tuple[Array, Array]]:
        """The coordinates that are zero on each boundary, and those that then have no meaning."""
        row, column = self.entries
        for j in range(len(self.problem.values)):
            below = self.among((column == j) & (row > j))
            yield self.among(row == j), below
            if (row == j).sum() > 1:
                yield self.among((row == j) & (column == j)), below
        for j in np.flatnonzero(self.problem.coefficient_prior.l1).tolist():
            yield np.arange(len(below)) == j, np.zeros(len(below), bool)


def marginal_optimum(density: Density, with_prior: bool) -> Optimum:
    """All the weights (d,): the shared ones at their maximum, and the effects at their mode given those."""
    problem = Multilevel(density, with_prior)
    objective = Objective(problem)
    subject = "The posterior's mode" if with_prior else "The MLE"
    _refuse_collinear(problem, subject)
    point, value, slope = objective.climb(objective.start)
    held, idle = np.zeros((2, len(point)), bool)
    for zero, meaningless in objective.boundaries():
        trial, fixed = objective.zeroed(point, held | zero), held | zero | meaningless
        # The exponential prior always makes a small peak at zero, which only a second climb can compare with.
        if (held | ~zero).all() or objective.marginal(trial[None], 1e-8)[1][0] < value - (2 if with_prior else 0.01):
            continue
        found = objective.climb(trial, fixed)
        if found[1] > value - _NO_LOSS:
            point, value, slope = found
            held = fixed
            idle = idle | meaningless
    _refuse_level(objective, point, value, held if with_prior else idle, subject)
    if slope > _ENOUGH:
        raise NotConverged(f"{subject} was not reached: the marginal likelihood still has a slope of {slope:.2g}.")

    point = objective.zeroed(point, held)
    outer, z = objective.unpack(point[None, problem.p :])[0], objective.marginal(point[None])[0].z
    return problem.weights(point[None, : problem.p], outer, z)[0], (*_singular(objective, held, subject), _INTEGRATED)


def _refuse_collinear(problem: Multilevel, subject: str) -> None:
    H = np.eye(problem.groups.outputs)[None, ..., None] * problem.rows.counts / problem.start[1] ** 2
    A = problem.information(H)[0] + problem.prior_curvature(problem.start[0])
    if problem.p and not problem.coefficient_prior.l1.any() and (found := Spectrum.from_matrix(A, 1e-12)).flat.any():
        names = problem.groups.coefficients.names
        raise NotApplicable(f"{subject} is not unique: {found.describe(names)}. A Ridge would single one out.")


def _refuse_level(objective: Objective, point: Array, value: float, skipped: Array, subject: str) -> None:
    """An optimiser also stops on a ridge, and on a slope that has levelled out on its way to infinity.

    `ending.judge` cannot serve here. It needs a Hessian in every coordinate, and one exact enough to show a ridge.
    """
    problem, p, axes = objective.problem, objective.p, objective.axes(point)
    names = np.array([*problem.groups.coefficients.names, *problem.outer.names])

    def along(direction: Array, sizes: Array) -> str:
        return ", ".join(names[np.flatnonzero(np.abs(direction) * sizes > 0.2 * np.abs(direction * sizes).max())])

    if p:
        # Where classes are separated, the curvature along that direction has all but vanished.
        design = (
            np.kron(np.eye(problem.groups.outputs), problem.rows.weighted(problem.X.T) @ problem.X)
            / problem.start[1] ** 2
        )
        spread, vectors = np.linalg.eigh(axes[:p, :p] @ design @ axes[:p, :p].T)
        far = vectors[:, -1] @ axes[:p]
        if spread[-1] > 100 and objective.marginal(point + np.array([far, -far]), 1e-8)[1].max() > value - 0.01:
            sizes = np.r_[np.sqrt(np.diag(design)), np.zeros(len(point) - p)]
            raise NoMode(f"{subject} does not exist: the likelihood rises for ever along {along(far, sizes)}.")
    if not len(directions := axes[p:][~skipped[p:]]):
        return
    curvature, vectors = np.linalg.eigh(np.nan_to_num(objective.hessian(point, directions)))
    if curvature[0] < _LEVEL:
        # A ridge may be curved, so one coordinate is moved a good way along it and the others follow.
        ridge = vectors[:, 0] @ directions
        lead = np.abs(ridge) == np.abs(ridge).max()
        for move in (-0.3, 0.3):
            other, height, _ = objective.climb(point + move * ridge / np.abs(ridge).max(), skipped | lead)
            if abs(height - value) < 10 * _NO_LOSS:
                ends = objective.unpack(np.array([point, other])[:, p:])[0]
                change = np.r_[np.zeros(p), ~np.isclose(ends[0], ends[1], rtol=1e-3, atol=0)]
                raise NotApplicable(
                    f"{subject} is not unique: the likelihood is level along {along(change, change)}, so the data "
                    "cannot settle that. A grouping with one row a group, or one that repeats another, can cause this."
                )


def _singular(objective: Objective, held: Array, subject: str) -> Iterator[str]:
    (row, column), groups = objective.entries, objective.problem.groups
    held = held[groups.scales]
    for term, (own, _, _) in zip(groups.terms, groups.places, strict=True):
        zero = np.array([held[row == j].all() for j in range(own.start, own.stop)])
        # Where slopes vary, so does the intercept at any other origin of the inputs, such as a table's own.
        zero[0] &= term.slopes[0] is not None or zero.all()
        for name in np.array(term.variables)[zero]:
            yield (
                f"{subject} puts sd({name}) at zero, as if the groups did not differ in that. The data rarely rule "
                "out a larger sd; marginal-laplace gives its whole posterior."
            )
        if held[row == column][own][~zero].any():
            yield (
                f"{subject} is singular: of the effects of {term.grouping}, one is zero or follows exactly from the "
                "others, as with a correlation of ±1. Fit fewer of them, or use marginal-laplace."
            )
