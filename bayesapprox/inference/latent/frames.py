"""Coordinates (θ, ε) in which a hierarchy has no funnel, with a proposal for θ.

At each θ a *frame* maps standard normals ε to the field: x = x̂(θ) + B(θ) t(ε), where t skews each coordinate as the
correction found (Kleppe 2019). It is only a change of variables, so a poor frame costs only time. A θ with no frame at
all is counted as lost.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayesapprox.inference.latent.corrections import SCORES, Margins
from bayesapprox.inference.latent.integrate import Integrated
from bayesapprox.inference.latent.structure import Structure
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.sparse import Bordered

#: The nodes at which the margins are fitted, for each hyperparameter. Elsewhere they come from a regression on θ.
_NODES_EACH = 8
#: A node counts only below this dependence, and moves a median or a log slope by this at most. Far out, the correction
#: can fail.
_MOST_DEPENDENCE, _MOST_CHANGE = 1.0, 1.0


@dataclass(frozen=True, eq=False)
class Frame:
    """At k values of θ, which the proposal drew with the log densities `log_proposal`, up to a constant."""

    centres: Array  # (k, d): θ and x̂
    curvature: Bordered
    margins: Margins | None
    log_proposal: Array

    @np.errstate(all="ignore")
    def weighted(self, structure: Structure, normals: Array) -> tuple[Array, Array]:
        """The points (s, k, d) that normals (s, k, n) stand for, and their log importance weights (s, k)."""
        t, slopes, _ = self.margins.at(normals) if self.margins else (normals, None, None)
        points = self._points(structure, t)
        heights = structure.density.values(points.reshape(-1, points.shape[2])).reshape(points.shape[:2])
        return points, self._log_weights(heights, normals, slopes)

    @np.errstate(all="ignore")
    def with_gradients(self, structure: Structure, normals: Array) -> tuple[Array, Array, Array, Array]:
        """For normals (k, n): the points, their log densities, their log weights, and those weights' gradients in ε."""
        t, slopes, log_slope_gradients = self.margins.at(normals) if self.margins else (normals, None, None)
        points = self._points(structure, t)
        heights, gradients = structure.density.values_and_gradients(points)
        gradients = self.curvature.pullback(gradients[:, structure.field])
        if slopes is not None:
            gradients = gradients * slopes + log_slope_gradients
        return points, heights, self._log_weights(heights, normals, slopes), gradients + normals

    def _points(self, structure: Structure, t: Array) -> Array:
        return structure.moved(self.centres, np.nan_to_num(self.curvature.draw(t)))

    def _log_weights(self, heights: Array, normals: Array, slopes: Array | None) -> Array:
        log_jacobians = self.curvature.log_volume() + (0 if slopes is None else np.log(slopes).sum(-1))
        log_weights = heights + log_jacobians + np.vecdot(normals, normals) / 2 - self.log_proposal
        return np.where(log_weights < np.inf, log_weights, -np.inf)


class Frames:
    """The frame is a fixed function of θ."""

    @np.errstate(all="ignore")
    def __init__(self, integrated: Integrated, rng: np.random.Generator) -> None:
        self.marginal, self.surrogate = integrated.marginal, integrated.surrogate
        self.structure = self.marginal.structure
        self._mass, self._lost, self._log_scale = 0.0, 0.0, self.surrogate.log_integral
        #: The regression of the margins' medians and log slopes on θ: (features, 1 + scores, n).
        self._regression = None if self.marginal.is_gaussian else self._fitted_margins(rng)

    @property
    def lost_share(self) -> float:
        """Of the surrogate's mass, at the θ so far: where no frame could be made, so that no point can be drawn."""
        return self._lost / self._mass if self._lost else 0.0

    def _fitted_margins(self, rng: np.random.Generator) -> Array:
        m = len(self.marginal.theta)
        theta = self.surrogate.spread_nodes(2 ** (_NODES_EACH * m - 1).bit_length(), rng)
        features = self._features(theta)
        # The peak's own margins stand in wherever the nodes say nothing.
        at_peak = _packed(Margins.of(self.marginal.integral))[0]
        products = 0.3 * np.eye(features.shape[1])
        sums = np.zeros((features.shape[1], *at_peak.shape))
        for part, _, integral in self.marginal.batches(theta, smooth=False):
            changes = (_packed(Margins.of(integral)) - at_peak).clip(-_MOST_CHANGE, _MOST_CHANGE)
            usable = np.isfinite(integral.log_marginal) & np.isfinite(changes).all((1, 2))
            usable &= integral.dependence.max(1) < _MOST_DEPENDENCE
            products += features[part][usable].T @ features[part][usable]
            sums += np.tensordot(features[part][usable].T, changes[usable], 1)
        regression = np.tensordot(np.linalg.inv(products), sums, 1)
        regression[0] += at_peak
        return regression

    def _features(self, theta: Array) -> Array:
        scores = self.surrogate.copula.scores(theta).clip(-2.5, 2.5)
        return np.hstack([np.ones((len(theta), 1)), scores, scores**2])

    def at(self, theta: Array, log_proposal: Array) -> Iterator[tuple[slice, Frame]]:
        """At θ (k, m), some at a time."""
        for part, modes in self.marginal.modes_at(theta, roughly=True):
            masses = np.exp(self.surrogate.log_density(theta[part]) - log_proposal[part] - self._log_scale)
            self._mass += masses.sum()
            self._lost += masses[~np.isfinite(modes.curvature.log_volume()) & (modes.heights != -np.inf)].sum()
            margins = None
            if self._regression is not None:
                packed = np.tensordot(self._features(theta[part]), self._regression, 1)
                margins = Margins.through(packed[:, 0], np.exp(packed[:, 1:]))
            yield part, Frame(modes.points, modes.curvature, margins, log_proposal[part])


def _packed(margins: Margins) -> Array:
    return np.concatenate([margins.places[:, [len(SCORES) // 2]], np.log(margins.slopes)], axis=1)
