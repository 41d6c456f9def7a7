"""A posterior with groups, laid out for sparse linear algebra.

Given the sds and correlations, the outputs are linear: F = X · coefficients + M · z, where M = ZΛ is sparse. The
*outer* weights are all the rest: the sds, the correlations, and the family's own, such as a noise. Arrays hold k
settings of the weights along their first axis; c is the number of effects, q that of the z, and n that of the rows.
"""

from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy.sparse import csc_array

from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable
from bayesapprox.core.space import Space
from bayesapprox.inference.groups import groups_of
from bayesapprox.models.frequencies import merged
from bayesapprox.models.regularizers import as_regularizer
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.sparse import Bordered, Pattern, Sparse, scatter
from bayesapprox.posteriors.posterior import Prior

_HALVINGS, _MOST_PRODUCTS = 40, 2**20
#: Rows are merged only if fewer than this share of them remains, since frequencies cost a little too.
_WORTH_MERGING = 0.85


class Multilevel:
    """Every likelihood and prior here is tempered. With `with_prior=False`, only the effects keep their prior."""

    def __init__(self, density: Density, with_prior: bool = True) -> None:
        groups = groups_of(density)
        assert groups is not None
        self.groups, self.with_prior, self.posterior = groups, with_prior, cast(Any, density.declared)
        self.model, self.meter = self.posterior.model, density.meter
        self.rows, self.y = merged(self.posterior.rows, self.posterior.y, _WORTH_MERGING)
        #: How many rows the likelihood counts as.
        self.size = self.rows.counts.sum() * self.posterior.temperatures.likelihood
        self.X, self.values, levels = groups.split(self.rows.X)
        self.places = groups.starts[:, None] + levels
        self.p, self.s, self.q = groups.scales.start, groups.scales.stop - groups.scales.start, int(groups.counts.sum())
        #: Whether it is a generalised linear model whose link is not canonical. lme4 then takes the expected curvature.
        self.has_working_weights = hasattr(self.model, "working_weights")
        #: The prior precision of each z.
        self.precision = self.posterior.temperatures.prior

        space = self.posterior.space if with_prior else self.model.space
        self.init, self.prior = space.init[: self.p], self.posterior.prior()
        self.outer = _subspace(space, np.r_[groups.scales, groups.effects.stop : len(space)])
        given = as_regularizer(self.posterior.regularizer if with_prior else None)
        self.coefficient_prior = Prior(given.bind(groups.coefficients), self.precision)

        # Eliminating the largest grouping first leaves the least behind.
        order = np.argsort(-np.repeat(groups.counts, groups.counts), kind="stable")
        self.pairs = first, second = np.triu_indices(len(groups.counts))
        self.pattern = Pattern(order, self.places[first], self.places[second])
        self.slots = self.pattern.slots(self.places[first], self.places[second])
        #: About how many numbers one setting of the weights takes to work with.
        self.footprint = self.slots.size + self.pattern.footprint + self.p * self.q

    def refuse_kinks(self) -> None:
        """For the methods that integrate the effects out."""
        if self.model.roughness or self.model.smoothed(1.0) is not None:
            raise NotApplicable(
                "This energy's curvature is not continuous, so Laplace's method cannot integrate the group effects "
                "out. Use corrected-marginal-laplace, or a smooth family such as student-t."
            )

    def weights(self, coefficients: Array, outer: Array, z: Array) -> Array:
        """The posterior's own weights (k, d)."""
        return np.hstack([coefficients, outer[:, : self.s], z, outer[:, self.s :]])

    def log_prior(self, coefficients: Array, outer: Array) -> Array:
        """Of all but the effects, (k,)."""
        if not self.with_prior:
            return np.zeros(len(outer))
        return self.prior.values(self.weights(coefficients, outer, np.zeros((len(outer), self.q))))

    def loadings(self, roots: Array) -> Array:
        """The entries of M, (k, c, n), from Λ (k, c, c)."""
        return roots * self.values if len(self.values) == 1 else roots.swapaxes(1, 2) @ self.values

    def spread(self, loadings: Array, z: Array) -> Array:
        """M z: (k, q) → (k, outputs, n)."""
        return self.groups.by_output(loadings * z.take(self.places, -1))

    def gather(self, loadings: Array, by_row: Array) -> Array:
        """Mᵀ v: (k, outputs, n) → (k, q)."""
        return (self._by_group @ (loadings * self.by_effect(by_row)).reshape(len(by_row), -1).T).T

    @cached_property
    def _by_group(self) -> csc_array:
        """(q, c · n): sums values for each effect and row over each group's rows."""
        size = self.places.size
        return csc_array((np.ones(size), self.places.ravel(), np.arange(size + 1)), (self.q, size))

    @cached_property
    def _inputs_by_group(self) -> csc_array:
        """(p · q, c · n): as `_by_group`, with the rows weighted by each input in turn."""
        (c, n), inputs = self.places.shape, np.arange(self.X.shape[1])
        places = (self.places.reshape(-1, 1) + self.q * inputs).ravel()
        starts = np.arange(c * n + 1) * len(inputs)
        matrix = csc_array((np.tile(self.X, (c, 1)).ravel(), places, starts), (len(inputs) * self.q, c * n))
        matrix.eliminate_zeros()
        return matrix

    def by_effect(self, by_row: Array) -> Array:
        """(k, outputs, n) in a shape that broadcasts to (k, c, n)."""
        return by_row if self.groups.outputs == 1 else by_row[:, self.groups.output]

    def by_coefficient(self, by_row: Array) -> Array:
        """Xᵀ v: (k, outputs, n) → (k, p)."""
        return (by_row.reshape(-1, len(self.X)) @ self.X).reshape(len(by_row), self.p)

    def shared(self, coefficients: Array) -> Array:
        """The outputs without the effects, (k, outputs, n)."""
        return self.model.with_offset(self.groups.shared(coefficients, self.X), self.rows)

    def _of_rows(self, function: Any, F: Array, own: Array) -> Array:
        t = self.posterior.temperatures
        values = self.rows.weighted(function(F, own, self.y, self.rows, t.energy))
        return values if t.likelihood == 1 else t.likelihood * values

    def log_likelihood(self, F: Array, own: Array) -> Array:
        """(k,), with −∞ where it is undefined."""
        self.meter.charge(len(F))
        values = self._of_rows(self.model._log_prob, F.copy(), own).sum(1)
        return np.where(values < np.inf, values, -np.inf)

    def row_gradients(self, F: Array, own: Array) -> Array:
        """Of each row's log likelihood, in the outputs and the family's own weights: (k, outputs + own, n)."""
        self.meter.charge(len(F))
        return self._of_rows(self.model._output_gradient, F, own)

    def row_curvatures(self, F: Array, own: Array, expected: bool = False) -> Array:
        """Minus its second derivatives, or their `expected` value: (k, outputs + own, outputs + own, n)."""
        self.meter.charge(len(F))
        each = self.model._fisher if expected else self.model._output_hessian
        return np.array([self._of_rows(each, f[None], w[None]) for f, w in zip(F, own, strict=True)])

    def working_weights(self, F: Array, own: Array) -> Array:
        """Where `has_working_weights`: what stands for the row curvatures in Laplace's determinant, (k, 1, 1, n)."""
        self.meter.charge(len(F))
        return self._of_rows(self.model.working_weights, F, own)[:, None, None]

    def curvature(self, loadings: Array, H: Array) -> Sparse:
        """Of z given all else: MᵀHM + precision, for row curvatures H (k, outputs, outputs, n)."""
        return self.pattern.factor(self.entries(loadings, H))

    def entries(self, loadings: Array, H: Array) -> Array:
        """Of `curvature`, by slot."""
        self.meter.charge(len(H) * len(self.values))
        (first, second), output = self.pairs, self.groups.output
        between = H[:, 0] if self.groups.outputs == 1 else H[:, output[first], output[second]]
        products = loadings[:, first] * loadings[:, second] * between
        entries = scatter(products.reshape(len(H), -1), self.slots.ravel(), len(self.pattern))
        entries[:, self.pattern.diagonal] += self.precision
        return entries

    def information(self, H: Array) -> Array:
        """XᵀHX, (k, p, p)."""
        if self.groups.outputs == 1 and self.X.size * self.p <= _MOST_PRODUCTS:
            return (H[:, 0, 0] @ self._products).reshape(len(H), self.p, self.p)
        return np.array([self.groups.fixed.sandwich(self.init, self.X, own) for own in H])

    @cached_property
    def _products(self) -> Array:
        """Of each row's inputs in pairs, (n, p²)."""
        return (self.X[:, :, None] * self.X[:, None]).reshape(len(self.X), -1)

    def joint(self, loadings: Array, H: Array, effects: Sparse, prior: Array) -> Bordered:
        """The curvature of z and the coefficients together, from that of z and the coefficients' `prior` one."""
        return Bordered.factor(effects, self.cross(loadings, H), self.information(H) + prior)

    def cross(self, loadings: Array, H: Array) -> Array:
        """XᵀHM, the curvature between the coefficients and z: (k, p, q)."""
        self.meter.charge(len(H) * self.p)
        by_row = ((loadings * self.by_effect(H[:, :, a])).reshape(len(H), -1) for a in range(self.groups.outputs))
        crossed = np.vstack([self._inputs_by_group @ each.T for each in by_row])
        return crossed.reshape(self.p, self.q, len(H)).transpose(2, 0, 1)

    @property
    def rough_fit(self) -> Array:
        """All the weights (d,), with the coefficients of `start`, modest sds and no effects."""
        sds = np.minimum(self.typical_sds / 2, self.groups.group_sd)
        outer = np.r_[self.groups.scales_of(np.diag(sds)[None])[0], self.outer.init[self.s :]]
        return self.weights(self.start[0][None], outer[None], np.zeros((1, self.q)))[0]

    @cached_property
    @np.errstate(all="ignore")
    def start(self) -> tuple[Array, float]:
        """The coefficients (p,) of a rough fit without the effects, and how far an output moves for one row to tell."""
        coefficients, own, prior = self.init[None], self.outer.init[None, self.s :], self.coefficient_prior
        outputs = self.groups.outputs

        def height(coefficients: Array) -> float:
            return (self.log_likelihood(self.shared(coefficients), own) + prior.values(coefficients))[0]

        value = height(coefficients)
        for _ in range(100):  # Fisher scoring
            F = self.shared(coefficients)
            H = self.row_curvatures(F, own, expected=True)[:, :outputs, :outputs]
            gradient = self.by_coefficient(self.row_gradients(F, own)[:, :outputs]) + prior.gradients(coefficients)
            A = self.information(H)[0] + self.prior_curvature(coefficients[0])
            step = gradient @ np.linalg.pinv(A, hermitian=True)
            for _ in range(_HALVINGS):
                if (found := height(coefficients + step)) >= value:
                    break
                step /= 2
            if not found > value + 0.05:
                break
            coefficients, value = coefficients + step, found
        return coefficients[0], float(np.sqrt(self.size * outputs / np.trace(H[0]).sum()))

    def prior_curvature(self, coefficients: Array) -> Array:
        """Minus the Hessian of the coefficients' log prior, (p, p), with any negative eigenvalue set to zero."""
        if not self.p:
            return np.zeros((0, 0))
        values, vectors = np.linalg.eigh(np.nan_to_num(-self.coefficient_prior.hessian_at(coefficients)))
        return vectors * values.clip(0) @ vectors.T

    @cached_property
    def typical_sds(self) -> Array:
        """For each effect, (c,): an sd at which it would matter about as much as the noise of one row."""
        size = np.sqrt(np.average(np.square(self.values), 1, self.rows.counts))
        return self.start[1] * np.sqrt(self.precision) / np.where(size > 0, size, 1)

    @cached_property
    def outer_precision(self) -> Array:
        """A first guess of the curvature in each outer weight, on a log scale: its groups, or else the rows."""
        by_scale = [len(term.labels) for term in self.groups.terms for _ in term.scales]
        return np.r_[by_scale, [self.size] * (len(self.outer) - self.s)]


def _subspace(space: Space, which: Array) -> Space:
    """Of some weights, among which are those of every block."""
    blocks = tuple((slice(*which.searchsorted([span.start, span.stop])), own) for span, own in space.blocks)
    return Space(tuple(space.names[j] for j in which), space.init[which], space.bounds[which], blocks)
