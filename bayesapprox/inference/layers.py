"""A network's curvature, layer by layer, at a point u of its density without constraints. None builds a d × d array.

The Kronecker factors are those of Ritter, Botev and Barber (2018). A bias is a block of its own and a convolution's
patches count as rows, as in laplace-torch.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import linalg

from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable
from bayesapprox.models.architectures import sandwich
from bayesapprox.models.inputs import Rows
from bayesapprox.models.network import Layer, Network
from bayesapprox.models.outputs import OutputModel
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.numerics.curvature import BlockDiagonal, Curvature, Dense, Kronecker, LowRank
from bayesapprox.posteriors.networks import any_network
from bayesapprox.posteriors.posterior import Posterior

_MOST_IN_A_FACTOR = 6000  # rows of a matrix that is factorised: 300 MB, and some seconds
_STEP = 1e-5  # of a central difference of gradients
Block = tuple[Array, Curvature]


def check_layers(density: Density, last_layer: bool, factored: bool) -> None:
    """Refuse, before any training, what the curvatures below cannot serve."""
    network = any_network(density)
    if network is None or not (network.layers or (last_layer and not factored)):
        raise NotApplicable("This curvature needs a network with linear or convolutional layers: an MLP or a Torch.")
    if density.declared.bounds.bounded[: len(network.space)].any():
        raise NotApplicable("This curvature needs a prior that leaves the network's weights without bounds.")
    if last_layer:
        _check_last_layer(network, factored)
    for layer in network.layers[-last_layer:] if factored else ():
        size = max(layer.units, layer.inputs)
        if size > _MOST_IN_A_FACTOR:
            raise NotApplicable(
                f"A layer of {layer.units:,} × {layer.inputs:,} weights needs a matrix of {size:,} rows, and the limit "
                f"is {_MOST_IN_A_FACTOR:,}. Leave that layer out of weights=."
            )


def _check_last_layer(network: Network, factored: bool) -> None:
    span = network.last_layer()
    if span is None:
        raise NotApplicable(
            "The module's last layer cannot be told from the others. Name it in Torch's weights=, and use Laplace()."
        )
    if factored and not span.start <= network.layers[-1].span.start < span.stop:
        raise NotApplicable(
            "The module's last layer is not a plain linear layer or convolution, so it has no Kronecker factors. Leave "
            'out curvature="kronecker".'
        )
    if not factored and (size := span.stop - span.start) > _MOST_IN_A_FACTOR:
        raise NotApplicable(
            f"The last layer's {size:,} weights need a matrix of as many rows, and the limit is "
            f'{_MOST_IN_A_FACTOR:,}. Add curvature="kronecker".'
        )


class Layerwise:
    """The model's own weights, such as a learned noise, come after the network's, and are never held fixed."""

    def __init__(self, density: Density, u: Array) -> None:
        posterior, network = density.declared, any_network(density)
        assert isinstance(posterior, Posterior) and isinstance(posterior.model, OutputModel) and network
        self.density, self.posterior, self.model, self.network = density, posterior, posterior.model, network
        self.u, self.w = u, density.to_declared(u)
        self.seen = self.w[: len(network.space)]
        self.own = np.arange(len(self.seen), len(u))

    def kronecker(self, last_layer: bool) -> BlockDiagonal:
        """Σ aaᵀ/uses ⊗ Σ gHgᵀ for each layer, from its inputs a and the outputs' gradients g at its units.

        Any other parameter gets the diagonal of its Gauss-Newton curvature.
        """
        first = -int(last_layer) % len(self.network.layers)
        layers = self.network.layers[first:]
        of_units = [np.zeros((layer.units, layer.units)) for layer in layers]
        of_inputs = [np.zeros((layer.inputs, layer.inputs)) for layer in layers]
        for rows, hessians in self._by_rows(self.network.activations):
            values, vectors = np.linalg.eigh(hessians.transpose(2, 0, 1))
            roots = (vectors * np.sqrt(values.clip(0))[:, None]).T
            for depth, (inputs, gradients) in enumerate(self.network.signals(self.seen, rows.X, roots, first)):
                stacked = gradients.swapaxes(0, 1).reshape(layers[depth].units, -1)
                uses = inputs.shape[1] // len(rows)
                weighted = inputs * np.sqrt(np.repeat(rows.counts, uses) / (uses * self.posterior.rows.counts.sum()))
                of_units[depth] += stacked @ stacked.T
                of_inputs[depth] += weighted @ weighted.T
        found = [block for each in zip(layers, of_units, of_inputs, strict=True) for block in self._factored(*each)]
        found += [] if last_layer else map(self._diagonal, self.network.other_spans())
        return self._joined([*found, *self._own_block()])

    def _factored(self, layer: Layer, of_units: Array, of_inputs: Array) -> Iterator[Block]:
        yield _places(layer.matrix), Kronecker.from_factors(of_units, of_inputs, self._prior[layer.matrix])
        if layer.has_bias:
            yield _places(layer.bias), Kronecker.from_factors(of_units, np.ones((1, 1)), self._prior[layer.bias])

    def last_layer(self, curvature: str) -> BlockDiagonal:
        """The last layer's part of the "hessian", of the "gauss-newton" curvature, or of that one's "diagonal"."""
        span = self.network.last_layer()
        assert span
        if curvature == "diagonal":
            return self._joined([self._diagonal(span), *self._own_block()])
        A = np.diag(self._prior[span])
        for rows, hessians in self._by_rows(len(A), observed=curvature == "hessian"):
            A += sandwich(self.network.jacobian(self.seen, rows.X, span), hessians)
        if len(self.own):
            A = np.block([[A, self._own_rows[:, span].T], [self._own_rows[:, span], self._own_rows[:, self.own]]])
        return self._joined([(np.append(_places(span), self.own), self._dense(A))])

    def _diagonal(self, span: slice) -> Block:
        A = self._prior[span].copy()
        for rows, hessians in self._by_rows(len(A)):
            J = self.network.jacobian(self.seen, rows.X, span).swapaxes(0, 1)
            A += (J * (hessians.transpose(2, 0, 1) @ J)).sum((0, 1))
        with np.errstate(divide="ignore"):
            return _places(span), LowRank.diagonal(A.clip(0) ** -0.5)

    def _own_block(self) -> list[Block]:
        return [(self.own, self._dense(self._own_rows[:, self.own]))] if len(self.own) else []

    def _by_rows(self, numbers: int, observed: bool = False) -> Iterator[tuple[Rows, Array]]:
        """Some rows, and the tempered likelihood's curvature in the outputs there, (outputs, outputs, n).

        Each output at each row will take so many `numbers`.
        """
        posterior, outputs, t = self.posterior, self.network.outputs, self.posterior.temperatures
        posterior.meter.charge(outputs)
        for part in blocks(len(posterior.y), numbers * outputs, 2**22):
            rows = posterior.rows[part]
            hessians = self.model.output_curvature(self.w, posterior.y[part], rows, t.energy, observed)
            yield rows, t.likelihood * hessians[:outputs, :outputs]

    @cached_property
    @np.errstate(all="ignore")
    def _prior(self) -> Array:
        """The diagonal of the prior's curvature."""
        prior = self.posterior.prior()
        if not prior.has_gradient:
            return -np.diag(prior.hessian_at(self.w))
        # Each prior with a gradient is a quadratic in each of these weights alone, so one step serves them all.
        ends = np.array([self.w, self.w + (np.arange(len(self.w)) < len(self.seen))])
        here, there = prior.gradients(ends) + prior.l1 * np.sign(ends)
        return here - there

    @cached_property
    def _own_rows(self) -> Array:
        """The Hessian's rows for the model's own weights, (own, d)."""
        steps = _STEP * (self.own[:, None] == np.arange(len(self.u)))
        return (self.density.gradients(self.u - steps) - self.density.gradients(self.u + steps)) / (2 * _STEP)

    def _dense(self, A: Array) -> Dense:
        scale = np.sqrt(np.abs(np.diag(A))).clip(1e-150)
        factor, failed = linalg.lapack.dpotrf(A / scale / scale[:, None], clean=True)
        if failed or not np.diag(factor).min() > 1e-6:
            raise _not_positive()
        return Dense(linalg.lapack.dtrtri(factor, overwrite_c=True)[0] / scale[:, None])

    def _joined(self, found: list[Block]) -> BlockDiagonal:
        places, parts = zip(*found, strict=True)
        if not all(np.isfinite(part.scale).all() for part in parts if isinstance(part, Kronecker | LowRank)):
            raise _not_positive()
        return BlockDiagonal(len(self.u), list(places), list(parts))


def _places(span: slice) -> Array:
    return np.arange(span.start, span.stop)


def _not_positive() -> NotApplicable:
    return NotApplicable("This curvature is not positive in every direction, so it makes no Gaussian. Add a Ridge.")
