"""Hierarchies of 20 to 100 weights with one or two weakly determined scales, centred or not.

Each is a tree of effects, in which a child is Gaussian about its parent. Given the scales, one pass up the tree
integrates the effects out and one pass down draws them. So only the scales need a grid.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from experiments.audit.targets import Target
from experiments.audit.truth import Problem, from_plane, over_grid, sobol, up_to

_DRAWS = 2**14
_LOG_SCALES = (-12, 5)
#: In place of a scale's index it means an sd of 1, and in place of a parent's a mean of 0.
_NONE = -1


@dataclass
class Tree:
    """The weights are the logs T of the scales, and then the effects, in which parents come before their children."""

    parents: np.ndarray
    #: For each effect, which scale is its sd about its parent.
    scales: np.ndarray
    #: Each effect is seen as y ± errors. An infinite error means that it is not seen.
    y: np.ndarray
    errors: np.ndarray
    #: Which scale multiplies the errors.
    noise: int = _NONE
    #: Each scale's prior is half-normal, or else log-normal with an sd of 2.
    half_normal: bool = True

    @cached_property
    def count(self):
        return max(self.scales.max(), self.noise) + 1

    @cached_property
    def _of_effects(self):
        """Which scale is each effect's, (effects, scales)."""
        return 1.0 * (self.scales[:, None] == np.arange(self.count))

    @cached_property
    def _of_noise(self):
        return 1.0 * (np.arange(self.count) == self.noise)

    @cached_property
    def _differences(self):
        """The matrix that takes the effects to their steps from their parents."""
        places = np.arange(len(self.y))
        return np.eye(len(places)) - (places[:, None] == self.parents)

    @cached_property
    def _sums(self):
        return np.linalg.inv(self._differences)

    def _prior(self, T):
        """The log prior of the log scales, and its gradient."""
        if self.half_normal:
            return (T - np.exp(2 * T) / 2).sum(1), 1 - np.exp(2 * T)
        return -np.square(T).sum(1) / 8, -T / 4

    def _likelihood(self, T, X):
        """The log likelihood of the effects X, and its gradients in T and in X."""
        log_noise = T @ self._of_noise
        inverse = np.exp(-log_noise)[:, None] / self.errors
        residuals = (self.y - X) * inverse
        misfit = np.square(residuals).sum(1)
        seen = np.isfinite(self.errors).sum()
        return -seen * log_noise - misfit / 2, np.outer(misfit - seen, self._of_noise), residuals * inverse

    def _centred(self, W):
        T, X = np.split(W, [self.count], axis=1)
        log_sds = T @ self._of_effects.T
        inverse = np.exp(-log_sds)
        Z = X @ self._differences * inverse
        prior, prior_in_T = self._prior(T)
        likelihood, in_T, in_X = self._likelihood(T, X)
        in_T += prior_in_T + (Z**2 - 1) @ self._of_effects
        in_X -= (Z * inverse) @ self._differences.T
        return prior + likelihood - (log_sds + Z**2 / 2).sum(1), np.hstack([in_T, in_X])

    def _non_centred(self, W):
        T, Z = np.split(W, [self.count], axis=1)
        sds = np.exp(T @ self._of_effects.T)
        prior, prior_in_T = self._prior(T)
        likelihood, in_T, in_X = self._likelihood(T, (Z * sds) @ self._sums)
        in_Z = in_X @ self._sums.T * sds
        in_T += prior_in_T + (in_Z * Z) @ self._of_effects
        return prior + likelihood - np.square(Z).sum(1) / 2, np.hstack([in_T, in_Z - Z])

    def target(self, centred):
        both = self._centred if centred else self._non_centred
        return Target(lambda W: both(W)[0], lambda W: both(W)[1], np.zeros(self.count + len(self.y)))

    def _upward(self, T):
        """The log marginal density of T, (k,). Then for each effect, (effects, k): its variance about its parent, and
        the precision and the precision times the mean that the data at and below it give."""
        variances = np.exp(2 * self._of_effects @ T.T)
        precisions = np.exp(-2 * T @ self._of_noise) / self.errors[:, None] ** 2
        sums = precisions * self.y[:, None]
        log_density = self._prior(T)[0] + self._likelihood(T, 0)[0]
        for effect, parent in reversed(list(enumerate(self.parents))):
            shrinkage = 1 / (1 + precisions[effect] * variances[effect])
            log_density += (np.log(shrinkage) + sums[effect] ** 2 * variances[effect] * shrinkage) / 2
            if parent != _NONE:
                precisions[parent] += precisions[effect] * shrinkage
                sums[parent] += sums[effect] * shrinkage
        return log_density, variances, precisions, sums

    def log_marginal(self, T):
        return self._upward(T)[0]

    def draws(self, rng, centred):
        """Exact draws, and their weights."""
        levels = sobol(rng, self.count + len(self.y), _DRAWS)
        if self.count == 1:
            grid = np.linspace(*_LOG_SCALES, 3001)
            first, weights, _ = over_grid(grid, self.log_marginal(grid[:, None]), levels[:, 0])
            T = first[:, None]
        else:
            T, weights = from_plane(self.log_marginal, [_LOG_SCALES] * 2, levels[:, :2])
        _, variances, precisions, sums = self._upward(T)
        X = special.ndtri(levels[:, self.count :].T)
        for effect, parent in enumerate(self.parents):
            shrinkage = 1 / (1 + precisions[effect] * variances[effect])
            mean = (0 if parent == _NONE else X[parent]) + variances[effect] * sums[effect]
            X[effect] = shrinkage * mean + np.sqrt(shrinkage * variances[effect]) * X[effect]
        return np.c_[T, X.T if centred else X.T @ self._differences / np.sqrt(variances.T)], weights


def _simulated(rng, parents, scales, errors, true_scales, **options):
    sds = np.append(true_scales, 1)
    effects = np.zeros(len(parents))
    for effect, parent in enumerate(parents):
        effects[effect] = (0 if parent == _NONE else effects[parent]) + sds[scales[effect]] * rng.normal()
    noise = sds[options.get("noise", _NONE)] * np.where(np.isfinite(errors), errors, 0)
    return Tree(parents, scales, effects + rng.normal(0, noise), errors, **options)


def _small_scales(rng, count):
    """No larger than the errors, so that the data can hardly tell them from zero."""
    return rng.choice([0.1, 0.5, 1], count)


def groups(rng, d, sets=1):
    """Groups about one mean, as the eight schools are. Each set of groups has its own scale."""
    size = d - sets - 1
    parents = np.r_[_NONE, np.zeros(size, int)]
    scales = np.r_[_NONE, np.arange(size) % sets]
    errors = np.r_[np.inf, rng.uniform(0.7, 1.5, size)]
    return _simulated(rng, parents, scales, errors, _small_scales(rng, sets))


def nested(rng, d):
    """Classes within schools, with a scale for each level. Only the classes are seen."""
    schools = d // 5
    classes = d - schools - 3
    parents = np.r_[_NONE, np.zeros(schools, int), 1 + np.arange(classes) % schools]
    scales = np.r_[_NONE, np.zeros(schools, int), np.ones(classes, int)]
    errors = np.r_[np.full(1 + schools, np.inf), rng.uniform(0.7, 1.5, classes)]
    return _simulated(rng, parents, scales, errors, _small_scales(rng, 2))


def walk(rng, d):
    """A Brownian motion whose middle third is not seen. The sizes of its steps and of its noise are both unknown."""
    steps = np.arange(d - 2)
    errors = np.where(3 * steps // len(steps) == 1, np.inf, 1)
    true_scales = rng.uniform(0.1, 0.2, 2)
    return _simulated(rng, steps - 1, np.zeros_like(steps), errors, true_scales, noise=1, half_normal=False)


def hierarchy(rng, largest, shape, centred):
    tree = shape(rng, up_to(rng, largest, (20, 32, 45, 60, 100)))
    draws, weights = tree.draws(rng, centred)
    scales = {f"scale {j}": lambda W, j=j: np.exp(W[:, j]) for j in range(tree.count)}
    return Problem(tree.target(centred).density(), draws, weights, quantities=scales, offers_draws=True)
