"""The predictive that is usual for neural networks."""

from functools import cached_property

import numpy as np

from bayesapprox.core.errors import NotApplicable
from bayesapprox.fits.gaussian import Gaussian
from bayesapprox.fits.leave_one_out import Score
from bayesapprox.fits.predictive import Mixture
from bayesapprox.models.distributions import Distribution
from bayesapprox.models.inputs import Rows
from bayesapprox.models.network import Network
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.curvature import BlockDiagonal, Curvature, Kronecker
from bayesapprox.numerics.draws import DENSE_LIMIT, normal_nodes
from bayesapprox.posteriors.networks import any_network, is_too_large

_MOST_NUMBERS = 2**22  # in one Jacobian


class Linearised(Gaussian):
    """A Gaussian whose predictive uses F(x, m) + J(x)(w − m) in place of F(x, w)."""

    @cached_property
    def _anchor(self) -> Array:
        return self.density.to_declared(self.centre)

    def distributions(self, W: Array, rows: Rows) -> Distribution:
        model = self.output_model
        moves = W - self._anchor
        outputs = []
        for part in blocks(len(rows), len(self.centre) * model.distribution_size, _MOST_NUMBERS):
            F, J = model.linearised(self._anchor, rows[part])
            outputs.append(F + np.tensordot(moves[:, : J.shape[2]], J, (1, 2)))
        return model.distribution_at(np.concatenate(outputs, axis=2), W, rows, self.supervised.temperatures.energy)

    @cached_property
    def _network(self) -> Network | None:
        """The network, where nodes among its weights would be too many numbers, or too few to fill their space."""
        network = any_network(self.posterior)
        if network is None or self.posterior.bounds.bounded[: len(network.space)].any():
            return None
        return network if isinstance(self.curvature, BlockDiagonal) or len(self.centre) > DENSE_LIMIT else None

    def _curve(self, rows: Rows) -> tuple[Array, Array] | None:
        if self.posterior.space.constrained:
            return None
        if self._network:
            if self._network.outputs > 1:
                return None
            F, covariance = self._output_moments(self._network, rows)
            return F[0], np.sqrt(covariance[:, 0, 0])
        F, J = self.output_model.linearised(self._anchor, rows)
        return (F[0], np.linalg.norm(self.curvature.pullback(J[0]), axis=1)) if len(F) == 1 else None

    def mixture(self, rows: Rows) -> Mixture:
        network = self._network
        model = self.output_model
        if network is None or network.outputs + model.own == 1:
            return super().mixture(rows)
        # At each row the model's own weights and the outputs are jointly Gaussian, so the integral is over those few.
        F, covariance = self._output_moments(network, rows)
        jitter = 1e-12 * np.diagonal(covariance, axis1=1, axis2=2)[:, None] + 1e-300
        root = np.linalg.cholesky(covariance + jitter * np.eye(covariance.shape[1]))
        z = normal_nodes(covariance.shape[1], self.size)
        outputs = F + np.tensordot(z, root[:, model.own :].swapaxes(0, 1), (1, 2))
        own = self._own_weights(z[:, : model.own] @ root[0, : model.own, : model.own].T)
        distribution = model.distribution_at(outputs, own, rows, self.supervised.temperatures.energy)
        return Mixture(distribution, np.full(len(z), 1 / len(z)))

    def _own_weights(self, moves: Array) -> Array:
        """The model's own weights (k, own), where their coordinates have moved so far from the centre."""
        own = moves.shape[1]
        if not own:
            return moves
        space = self.posterior.space
        seen = len(self.centre) - own
        transform = space.blocks[-1][1] if space.blocks else space.bounds[seen:]
        return transform.constrain(self.centre[seen:] + moves)

    def _output_moments(self, network: Network, rows: Rows) -> tuple[Array, Array]:
        """The outputs' means (outputs, n), and the covariance of the own weights and then the outputs, (n, c, c)."""
        w = self._anchor[: len(network.space)]
        own = self.output_model.own
        whole = self.curvature
        whole = whole if isinstance(whole, BlockDiagonal) else BlockDiagonal(len(w), [np.arange(len(w) + own)], [whole])
        factored = {
            at[0]: part for at, part in zip(whole.places, whole.parts, strict=True) if isinstance(part, Kronecker)
        }
        covariance = np.zeros((len(rows), own + network.outputs, own + network.outputs))
        if factored:
            for some in blocks(len(rows), network.activations * network.outputs, _MOST_NUMBERS):
                covariance[some, own:, own:] = _from_signals(network, w, rows.X[some], factored)
        for places, part in zip(whole.places, whole.parts, strict=True):
            if places[0] not in factored:
                for some in blocks(len(rows), len(places) * network.outputs, _MOST_NUMBERS):
                    covariance[some] += _from_jacobian(network, w, rows.X[some], places, part, own)
        return self.output_model.with_offset(network(w[None], rows.X), rows)[0], covariance

    def loo(self) -> Score:
        if is_too_large(self.posterior):
            raise NotApplicable("This network is too large for a leave-one-out score. Score it on held-out rows.")
        return super().loo()


def _from_jacobian(network: Network, w: Array, X: Array, places: Array, curvature: Curvature, own: int) -> Array:
    """JA⁻¹Jᵀ (n, own + outputs, own + outputs), from a stretch of the network's weights and any own ones after it."""
    seen = places[places < len(w)]
    J = np.zeros((len(X), own + network.outputs, len(places)))
    J[:, :own] = places == len(w) + np.arange(own)[:, None]
    if len(seen):
        J[:, own:, : len(seen)] = network.jacobian(w, X, slice(seen[0], seen[-1] + 1)).swapaxes(0, 1)
    whitened = curvature.pullback(J.reshape(-1, len(places))).reshape(J.shape)
    return whitened @ whitened.swapaxes(1, 2)


def _from_signals(network: Network, w: Array, X: Array, factored: dict[int, Kronecker]) -> Array:
    """JA⁻¹Jᵀ (n, outputs, outputs), from the blocks that are Kronecker products, by the place of their first weight."""
    first = next(depth for depth, layer in enumerate(network.layers) if layer.matrix.start in factored)
    signals = network.signals(w, X, network.each_output(len(X)), first)
    total = np.zeros((len(X), network.outputs, network.outputs))
    for layer, (inputs, gradients) in zip(network.layers[first:], signals, strict=True):
        total += _from_factors(factored[layer.matrix.start], inputs, gradients, len(X))
        if layer.has_bias:
            total += _from_factors(factored[layer.bias.start], np.ones((1, inputs.shape[1])), gradients, len(X))
    return total


def _from_factors(curvature: Kronecker, inputs: Array, gradients: Array, n: int) -> Array:
    """A row's Jacobian is Σ gradient ⊗ input over its uses of the layer, so each factor is rotated alone."""
    inputs = (inputs.T @ curvature.right).reshape(n, -1, len(inputs))
    gradients = (curvature.left.T @ gradients).reshape(*gradients.shape[:2], n, -1).transpose(2, 0, 1, 3)
    if inputs.shape[1] == 1:
        variances = np.square(inputs) @ np.square(curvature.scale).T
        return gradients[..., 0] * variances @ gradients[..., 0].swapaxes(1, 2)
    whitened = (
        (row @ patches * curvature.scale).reshape(len(row), -1) for row, patches in zip(gradients, inputs, strict=True)
    )
    return np.array([each @ each.T for each in whitened])
