"""Laplace's method: the Gaussian with the posterior's own curvature at its mode."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from bayesapprox.core.capabilities import SumOverRows
from bayesapprox.core.density import Density, Unconstrained
from bayesapprox.core.doubts import Cause, Doubt, because
from bayesapprox.core.errors import NotApplicable
from bayesapprox.core.mode import Mode
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.gaussian import Gaussian
from bayesapprox.fits.linearised import Linearised
from bayesapprox.inference.layers import Layerwise, check_layers
from bayesapprox.methods import check, evidence, expansion
from bayesapprox.methods.base import working
from bayesapprox.numerics.arrays import Array, Seed, generator, one_of
from bayesapprox.numerics.curvature import MOST_DENSE, Dense
from bayesapprox.numerics.draws import DENSE_LIMIT
from bayesapprox.numerics.spectrum import Spectrum
from bayesapprox.posteriors.networks import any_network, needs_training, pretrained, train

_CURVATURES = "hessian", "gauss-newton", "diagonal", "kronecker"


@dataclass(frozen=True)
class Laplace:
    """P(W|S) ≈ N(m, A⁻¹), with m the mode and A the Hessian of −log P there, in coordinates without bounds.

    `curvature` may instead be "gauss-newton", which takes the architecture as linear about m, or "diagonal", the
    diagonal of that. With `linearised=True` the predictive takes it as linear too, as is usual for neural networks.
    With `diagnose`, the fit estimates how far its intervals are out, and warns of that or of another mode.

    Above 3,000 weights, A is cut down to a diagonal and a low-rank part, and a warning says what that cost.

    Two forms serve networks of any size. "kronecker" writes each layer's Gauss-Newton curvature as a Kronecker product,
    and `last_layer` holds the other layers fixed at m. Both predict through the linearised network, and neither has
    checks of its own. With `optimise=False`, m is a network's starting weights, as for a module that you have trained.
    """

    _: KW_ONLY
    curvature: str = "hessian"
    linearised: bool = False
    last_layer: bool = False
    optimise: bool = True
    diagnose: bool = True

    def __post_init__(self) -> None:
        one_of(self.curvature, _CURVATURES, "curvature")

    @property
    def _by_layer(self) -> bool:
        return self.last_layer or self.curvature == "kronecker"

    @property
    def name(self) -> str:
        form = "last-layer-" * self.last_layer if self._by_layer else "linearised-" * self.linearised
        return form + f"{self.curvature}-" * (self.curvature != "hessian") + "laplace"

    def fit(self, posterior: Density, seed: Seed = 0) -> Approximation:
        density = working(posterior).unconstrained()
        rng = generator(seed)
        if not self.optimise and not any_network(density):
            raise NotApplicable("optimise=False expands about a trained network's weights, and this is no network.")
        if self._by_layer:
            return self._fit_by_layer(density, rng)
        mode, doubts = self._mode(density, rng)
        log_evidence = evidence.known(density, mode.log_mass, mode)
        form = Linearised if self.linearised else Gaussian
        fit = form(density, mode.w, mode.curvature, method=self.name, doubts=doubts, log_evidence=log_evidence)
        if self.linearised:
            fit.distributions(density.to_declared(mode.w)[None], fit.supervised.rows[:1])  # refuses if it cannot
        return check.check_at_mode(fit, density, mode, rng) if self.diagnose else fit

    def _centre(self, density: Density, rng: np.random.Generator) -> tuple[Array, list[Doubt]]:
        if not self.optimise:
            return density.init, []
        if needs_training(density) or (self._by_layer and len(density.space) > DENSE_LIMIT):
            u, warnings = train(density)
            return u, because(Cause.OPTIMUM, warnings)
        mode, doubts = expansion.smooth_mode(pretrained(density), rng)
        return mode.w, doubts

    def _mode(self, density: Density, rng: np.random.Generator) -> tuple[Mode, list[Doubt]]:
        network = any_network(density)
        if self.curvature == "hessian" and self.optimise and (network is None or network.smooth):
            return expansion.smooth_mode(pretrained(density), rng)
        if len(density.space) > MOST_DENSE:
            raise NotApplicable(
                f"This curvature is built as a d × d array, which takes too long above {MOST_DENSE:,} weights."
                + ' Use curvature="kronecker" or last_layer=True.' * bool(network)
            )
        u, doubts = self._centre(density, rng)
        A = -density.hessian_at(u) if self.curvature == "hessian" else _gauss_newton(density, u)
        curvature = Spectrum.from_matrix(np.diag(np.diag(A)) if self.curvature == "diagonal" else A, 1e-13)
        if self.curvature == "hessian" and not curvature.positive:
            raise NotApplicable(
                "The Hessian at these weights is not that of a peak, as is usual on a ReLU's kinks or short of the "
                'mode. Use curvature="gauss-newton" or "kronecker".'
            )
        if not curvature.positive:
            raise NotApplicable(f"Under this curvature {curvature.describe(density.names)}. Add a Ridge.")
        return Mode(u, density.values(u[None])[0], Dense(curvature.root)), doubts

    def _fit_by_layer(self, density: Density, rng: np.random.Generator) -> Approximation:
        factored = self.curvature == "kronecker"
        check_layers(density, self.last_layer, factored)
        u, doubts = self._centre(density, rng)
        layers = Layerwise(density, u)
        curvature = layers.kronecker(self.last_layer) if factored else layers.last_layer(self.curvature)
        # With weights held fixed, the integral is not over all that the prior covers.
        known = (
            None if self.last_layer else evidence.known(density, density.values(u[None])[0] + curvature.log_volume())
        )
        return Linearised(density, u, curvature, method=self.name, doubts=doubts, log_evidence=known)


def _gauss_newton(density: Density, u: Array) -> Array:
    declared = density.declared
    A = declared.gauss_newton(density.to_declared(u)) if isinstance(declared, SumOverRows) else None
    if A is None:
        raise NotApplicable("This density has no architecture, so it has no Gauss-Newton curvature.")
    return -density.pulled_back(u, -A) if isinstance(density, Unconstrained) else A


METHODS = [
    *(Laplace(curvature=kind) for kind in _CURVATURES),
    *(Laplace(curvature=kind, linearised=True) for kind in ("hessian", "gauss-newton")),
    *(Laplace(curvature=kind, last_layer=True) for kind in ("hessian", "kronecker")),
]
