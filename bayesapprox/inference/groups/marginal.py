"""The likelihood with the effects integrated out by Laplace's method, and its exact gradient."""

from dataclasses import dataclass

import numpy as np

from bayesapprox.inference.groups.multilevel import Multilevel
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.sparse import Sparse

_STEPS, _HALVINGS = 200, 50
# Below this Newton decrement a full step is safe, and the rise is too small for a line search to see.
_NEAR = 1e-6


@dataclass(frozen=True, eq=False)
class Marginal:
    """log ∫ likelihood · N(z) dz ≈ its integrand at the mode ẑ, times the volume of the Gaussian there.

    `value` (k,) is −∞ where that mode was not found.
    """

    problem: Multilevel
    value: Array
    z: Array
    F: Array
    curvature: Sparse
    loadings: Array
    own: Array
    row_gradients: Array
    row_curvatures: Array
    #: The curvature whose determinant gives the volume, and its rows' share. As a rule they are those above.
    gaussian: Sparse
    gaussian_rows: Array

    @classmethod
    @np.errstate(all="ignore")
    def at(
        cls, problem: Multilevel, coefficients: Array, roots: Array, own: Array, near: Array | None, tolerance: float
    ) -> "Marginal":
        """By Newton's method, whose first step expands about the outputs `near`, to a decrement of `tolerance`."""
        k, outputs, precision = len(roots), problem.groups.outputs, problem.precision
        loadings, shared = problem.loadings(roots), problem.shared(coefficients)
        z, height = np.zeros((k, problem.q)), problem.log_likelihood(shared, own)
        F = shared if near is None else np.broadcast_to(near, shared.shape)
        factored, previous, lost = np.empty(0), np.full(k, np.inf), np.zeros(k, bool)
        for count in range(_STEPS):
            g, H = problem.row_gradients(F, own), problem.row_curvatures(F, own)
            of_rows = H[:, :outputs, :outputs]
            if not np.array_equal(of_rows, factored):  # under Gaussian noise it never changes
                factored, curvature = of_rows, problem.curvature(loadings, of_rows)
                volume, safe = curvature.log_volume(), curvature
                if np.isnan(volume).any() and not problem.model.convex_in_output:
                    indefinite = np.isnan(volume)[:, None, None, None]
                    safe = problem.curvature(loadings, np.where(indefinite, abs(of_rows), of_rows))
            slopes = g[:, :outputs] if count else g[:, :outputs] + times(of_rows, F - shared)
            whitened = safe.pullback(problem.gather(loadings, slopes) - precision * z)
            decrement = np.vecdot(whitened, whitened)
            # Near the mode the decrement is squared at each step, until rounding stops it.
            found = (decrement < tolerance) | ((decrement < _NEAR) & (decrement > previous / 4))
            if count and (found | lost | np.isnan(decrement)).all():
                break
            step, previous = np.nan_to_num(safe.draw(whitened)), decrement if count else previous
            for _ in range(_HALVINGS):
                F = shared + problem.spread(loadings, z + step)
                reached = problem.log_likelihood(F, own) - precision * np.vecdot(z + step, z + step) / 2
                if not (fell := (reached < height) & (decrement > _NEAR * bool(count)) & step.any(1)).any():
                    break
                step[fell] *= 0.5 if count else 0  # a poor first guess gives way to z = 0
            z, height, lost = z + step, reached, lost | fell
        gaussian = curvature
        if problem.has_working_weights:
            of_rows = problem.working_weights(F, own)
            volume = (gaussian := problem.curvature(loadings, of_rows)).log_volume()
        value = height + volume - problem.q * np.log(2 * np.pi / precision) / 2
        value = np.where(found & (value < np.inf), value, -np.inf)
        return cls(problem, value, z, F, curvature, loadings, own, g, H, gaussian, of_rows)

    @np.errstate(all="ignore")
    def gradient(self) -> tuple[Array, Array, Array]:
        """Of `value`: in the coefficients (k, p), in Λ (k, c, c), and in the family's own weights (k, own).

        The log determinant depends on them through the row curvatures, and through ẑ, for which one solve accounts.
        """
        problem, U, groups = self.problem, self.loadings, self.problem.groups
        outputs, (first, second) = groups.outputs, problem.pairs
        H, third = self.row_curvatures, self._third_derivatives()

        # The covariance of the z that each row uses, with that row's outputs: (k, c, outputs, n).
        covariance = self.gaussian.selected_inverse().take(problem.slots, -1)
        with_output = np.zeros((len(U), U.shape[1], outputs, U.shape[2]))
        for a, b, each in zip(first, second, covariance.swapaxes(0, 1), strict=True):
            with_output[:, a, groups.output[b]] += each * U[:, b]
            if a != b:
                with_output[:, b, groups.output[a]] += each * U[:, a]
        of_outputs = groups.by_output(with_output.swapaxes(1, 2) * U[:, None])

        from_volume = -np.einsum("kjabn,kabn->kjn", third, of_outputs) / 2
        adjoint = self.curvature.solve(problem.gather(U, from_volume[:, :outputs]))
        total = self.row_gradients + from_volume - times(H[:, :, :outputs], problem.spread(U, adjoint))
        by_loading = (
            problem.by_effect(total[:, :outputs]) * self.z.take(problem.places, -1)
            + problem.by_effect(self.row_gradients[:, :outputs]) * adjoint.take(problem.places, -1)
            - (problem.by_effect(self.gaussian_rows) * with_output).sum(2)
        )
        by_root = problem.values @ by_loading.swapaxes(1, 2)
        return problem.by_coefficient(total[:, :outputs]), by_root, total[:, outputs:].sum(2)

    def _third_derivatives(self) -> Array:
        """The derivatives of `gaussian_rows`, by central differences: (k, outputs + own, outputs, outputs, n)."""
        problem, outputs = self.problem, self.problem.groups.outputs
        typical = np.abs(self.row_curvatures[:, :1, :1]).sum(3, keepdims=True) / problem.size
        step = 3e-4 * np.minimum(typical**-0.5, problem.start[1])
        if problem.has_working_weights:
            steps = np.hstack([step[:, 0, 0], 3e-4 * self.own])
            moves = np.eye(steps.shape[1])[:, None] * steps
            up, down = (
                np.stack([problem.working_weights(self.F + v[:, :1, None], self.own + v[:, 1:]) for v in side], axis=1)
                for side in (moves, -moves)
            )
            return (up - down) / (2 * steps[..., None, None, None])
        # A third derivative may be taken in any order, so differences in the outputs serve the own weights too.
        changes = [
            problem.row_curvatures(self.F + move, self.own) - problem.row_curvatures(self.F - move, self.own)
            for move in np.eye(outputs)[:, None, :, None] * step[:, 0]
        ]
        return np.stack([change[:, :, :outputs] for change in changes], axis=3) / (2 * step[..., None])


def times(H: Array, v: Array) -> Array:
    """Each row's matrix (k, a, b, n) times its vector (k, b, n)."""
    return H[:, :, 0] * v if v.shape[1] == 1 else (H * v[:, None]).sum(2)
