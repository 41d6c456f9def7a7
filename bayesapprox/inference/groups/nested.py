"""Nested Laplace approximations (Rue, Martino and Chopin 2009), with the outer weights integrated on Sobol nodes."""

import numpy as np
from scipy import special

from bayesapprox.core.errors import NotApplicable, NotConverged
from bayesapprox.inference.groups.marginal import Marginal, times
from bayesapprox.inference.groups.multilevel import Joint, Multilevel
from bayesapprox.inference.groups.optimum import Unbounded
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.draws import log_sum_exp, moments, normalise, resample
from bayesapprox.numerics.sparse import inverse_roots

#: With thousands of groups there are fewer draws, so that they hold about this many numbers.
_MOST_DRAWS, _LEAST_DRAWS, _NUMBERS = 4096, 512, 2**23
#: The nodes follow independent Student-t's along the axes, whose tails cover that of the log of an sd.
_DF = 5
#: The effective number of nodes aimed at, for one outer weight, two, and more: at least, and at most. In between, it
#: is what this many numbers of work pay for.
_LEAST_NODES, _MOST_NODES, _WORK = (100, 200, 300), (400, 800, 1000), 3e6
#: The nodes come in rounds that double in size up to this, and stop at this many times the aim.
_LARGEST_ROUND, _PATIENCE = 512, 5
#: Newton decrements at which to stop: for the effects, and for the coefficients, whose last step is taken on trust.
_EFFECTS, _COEFFICIENTS = 1e-5, 0.03
#: The skew is allowed for among this many coefficients at most, and up to a size at which its map does not fold back.
_MOST_SKEWED, _LARGEST_SKEW = 64, 0.7
_BATCH = 2**17


class NestedLaplace:
    """`points` (k, p + m) are nodes of the outer weights, each with the best coefficients there, and have `weights`."""

    @np.errstate(all="ignore")
    def __init__(self, problem: Multilevel, rng: np.random.Generator) -> None:
        prior, p = problem.coefficient_prior, problem.p
        if prior.l1.any() or prior.space.constrained:
            raise NotApplicable(
                "The coefficients' prior has a kink or a bound, which their Gaussian cannot follow. Use a Ridge, or "
                "sample with nuts."
            )
        self.problem, self.rng, self.objective = problem, rng, Unbounded(problem)
        mode, _, slope = self.objective.climb(self.objective.start, aim=1e-3)
        axes = self.objective.axes(mode)
        (root,) = inverse_roots(hessian := self.objective.hessian(mode, axes)[None])
        if slope > 0.1 or np.isnan(root).any():
            raise NotConverged("The marginal posterior of the shared weights has no mode that could be found.")
        self._prior_curvature = problem.prior_curvature(mode[:p])
        # The log determinant bends the coefficients too. What it does at the mode, it is taken to do at every node.
        self._stretch = inverse_roots(hessian[:, :p, :p])[0]
        covariance = axes.T @ root @ root.T @ axes
        self._skew = self._third_derivatives(mode)
        self._integrate(mode, covariance)

    def _third_derivatives(self, mode: Array) -> Array:
        """Of the log likelihood in the coefficients' standard normals, with the effects following: (p, p, p)."""
        problem, p, outputs = self.problem, self.problem.p, self.problem.groups.outputs
        if not 0 < p <= _MOST_SKEWED:
            return np.zeros((p, 0, 0))
        marginal = self.objective.marginal(mode[None])[0]
        moves, z = self._joint(marginal).draw(np.pad(self._stretch.T, ((0, 0), (0, problem.q)))[:, None])
        axes = problem.groups.shared(moves[:, 0], problem.X) + problem.spread(marginal.loadings, z[:, 0])
        step, flat, third = 1e-3, axes.reshape(p, -1), []
        for axis in axes:
            down, up = (problem.row_curvatures(marginal.F + side * axis, marginal.own) for side in (-step, step))
            third.append(times((down - up)[:, :outputs, :outputs], axes).reshape(p, -1) @ flat.T / (2 * step))
        tensor = np.nan_to_num(third)
        return tensor / max(1, np.linalg.norm(tensor.reshape(p, -1), 2) / _LARGEST_SKEW)

    def _integrate(self, mean: Array, covariance: Array) -> None:
        """By adaptive multiple importance sampling (Cornuet et al. 2012)."""
        from scipy.stats import qmc, t

        p, m = self.problem.p, len(self.problem.outer)
        least, most = _LEAST_NODES[min(m, 3) - 1], _MOST_NODES[min(m, 3) - 1]
        aim, count = np.clip(_WORK / self.problem.footprint, least, most), 128
        proposals, found = [], []
        while True:
            root = np.linalg.cholesky(covariance[p:, p:])
            moves = special.stdtrit(_DF, qmc.Sobol(m, rng=self.rng).random(count) + 2.0**-31) @ root.T
            points = mean + moves @ np.linalg.solve(covariance[p:, p:], covariance[p:])
            proposals.append((mean[p:], root, count))
            found += [self._best(points[part]) for part in blocks(count, self.problem.footprint, _BATCH)]
            self.points, values, settled = (np.concatenate(parts) for parts in zip(*found, strict=True))
            densities = [
                t.logpdf(np.linalg.solve(B, (self.points[:, p:] - centre).T), _DF).sum(0)
                + np.log(size / np.diag(B).prod())
                for centre, B, size in proposals
            ]
            self.weights, total = normalise(values - log_sum_exp(np.array(densities), axis=0))
            if not np.isfinite(total):
                raise NotConverged("The mode of the group effects was not found at any value of their sds.")
            self.ess = float(1 / (self.weights @ self.weights))
            if self.ess >= aim or len(values) > _PATIENCE * aim:
                break
            count = min(2 * count, _LARGEST_ROUND)
            mean, seen = moments(self.points, self.weights)
            covariance = (self.ess * seen + 3 * m * covariance) / (self.ess + 3 * m)
        # The marginal likelihood took the effects' prior as normalised, and H does not.
        self.log_z = float(total + self.problem.q * np.log(2 * np.pi / self.problem.precision) / 2)
        self.warnings = []
        if self.ess < least:
            self.warnings.append(
                f"The integral over the sds is rough: its {len(values):,} nodes count as only {self.ess:.0f}."
            )
        if (share := self.weights[~settled].sum() + np.mean(values == -np.inf) / 10) > 0.01:
            self.warnings.append(
                f"At {min(share, 1):.0%} of the sds' posterior, the mode of the effects and coefficients was not found."
            )

    def _joint(self, marginal: Marginal) -> Joint:
        outputs = self.problem.groups.outputs
        H = marginal.row_curvatures[:, :outputs, :outputs]
        return self.problem.joint(marginal.loadings, H, marginal.curvature, self._prior_curvature)

    def _best(self, points: Array) -> tuple[Array, Array, Array]:
        """With the coefficients at their mode: the points, the log density of their outer weights, and whether the
        search settled."""
        problem, p, k = self.problem, self.problem.p, len(points)
        points, values, active = points.copy(), np.full(k, -np.inf), np.arange(k)
        near = self.objective.near
        for _ in range(15):
            marginal, value = self.objective.marginal(points[active], _EFFECTS, near)
            joint = self._joint(marginal)
            gradient = marginal.gradient(coefficients_only=True)[0]
            gradient += problem.coefficient_prior.gradients(points[active, :p])
            whitened = (gradient[:, None] @ joint.root)[:, 0] @ self._stretch
            decrement = np.vecdot(whitened, whitened)
            done = ~(decrement > _COEFFICIENTS)
            value += joint.log_volume() - marginal.curvature.log_volume() + np.log(np.diag(self._stretch)).sum()
            values[active] = np.nan_to_num(value + done * decrement / 2, nan=-np.inf, neginf=-np.inf)
            whitened /= np.maximum(1, np.sqrt(decrement) / 4)[:, None]  # far out the parabola is not to be trusted
            step, change = map(np.nan_to_num, joint.draw(np.pad(whitened @ self._stretch.T, ((0, 0), (0, problem.q)))))
            points[active, :p] += step
            z = marginal.z + change
            near = (problem.shared(points[active, :p]) + problem.spread(marginal.loadings, z))[~done]
            if not len(active := active[~done]):
                break
        return points, values, ~np.isin(np.arange(k), active)

    @np.errstate(all="ignore")
    def draws(self) -> Array:
        """Equally weighted draws of all the weights, stratified along every axis."""
        from scipy.stats import qmc

        problem, p, rng = self.problem, self.problem.p, self.rng
        d, order = len(problem.posterior.space), np.argsort(self.points[:, p])
        affordable = 2 ** np.floor(np.log2(_NUMBERS / d))  # Sobol points come in powers of 2
        total = int(np.clip(affordable, _LEAST_DRAWS, _MOST_DRAWS))
        counts = np.bincount(order[resample(self.weights[order], total, rng)], minlength=len(order))
        W = np.empty((total, d))
        # Until they are overwritten, the first columns of W hold the normals.
        strata = special.ndtri((np.arange(total) + 0.5) / total)
        for column in W.T[p : p + problem.q]:
            column[:] = rng.permutation(strata)
        normals = special.ndtri(qmc.Sobol(p, rng=rng).random(total) + 2.0**-31)
        if self._skew.size:  # the Cornish–Fisher expansion, which does what INLA's simplified Laplace does
            normals += np.vecdot(normals @ self._skew, normals).T / 6 + np.trace(self._skew) / 3
        # Each node's draws go to rows at random, so that any stretch of the rows is a fair sample.
        shuffled = rng.permutation(total)
        W[shuffled, :p] = normals @ self._stretch.T
        first = np.empty(len(order), int)
        first[order] = np.cumsum(counts[order]) - counts[order]
        for count in np.unique(counts[counts > 0]):
            alike = np.flatnonzero(counts == count)
            for part in blocks(len(alike), problem.footprint + count * problem.q, _BATCH):
                points, rows = self.points[alike[part]], first[alike[part]]
                # Keeping every node's effects would take as much memory as the draws.
                marginal, outer = self.objective.marginal(points, _EFFECTS)[0], self.objective.unpack(points[:, p:])[0]
                z, joint = marginal.z, self._joint(marginal)
                rows = shuffled[rows + np.arange(count)[:, None]]
                moves = (np.nan_to_num(move) for move in joint.draw(W[rows, : p + problem.q]))
                coefficients, effects = (np.vstack(a + b) for a, b in zip((points[:, :p], z), moves, strict=True))
                W[rows.ravel()] = problem.weights(coefficients, np.tile(outer, (count, 1)), effects)
        return W
