"""The deep ensemble of Lakshminarayanan, Pritzel and Blundell (2017)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.doubts import Doubt
from bayesapprox.core.errors import NotApplicable
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.draws import Draws
from bayesapprox.fits.leave_one_out import Score
from bayesapprox.methods.base import working
from bayesapprox.methods.point import MAP
from bayesapprox.numerics.arrays import Array, Seed, generator, whole
from bayesapprox.posteriors.networks import any_network, started_at

if TYPE_CHECKING:
    import pandas as pd


class Optima(Draws):
    """They are no sample of the posterior, so they cannot be reweighted to stand for another."""

    def loo(self) -> Score:
        raise NotApplicable("An ensemble has no leave-one-out score without refitting. Score it on held-out rows.")

    def sensitivity(self, **options: Any) -> "pd.DataFrame":
        raise NotApplicable("An ensemble has no draws to reweight. Use a fit with some spread, such as Laplace.")


@dataclass(frozen=True)
class Ensemble:
    """P(W|S) ≈ (1/members) Σ δ(W − wᵢ), where each wᵢ is the optimum reached from an independent random start.

    A network's layers are drawn afresh for each member, so whatever a module was trained to is not used.
    """

    members: int = 5
    name = "ensemble"

    def __post_init__(self) -> None:
        object.__setattr__(self, "members", whole(self.members, "members"))

    def fit(self, posterior: Density, seed: Seed = 0) -> Approximation:
        density, rng = working(posterior).declared, generator(seed)
        optima = []
        doubts: dict[Doubt, Doubt] = {}
        for number, stream in enumerate(rng.spawn(self.members), 1):
            member = MAP().fit(started_at(density, _start(density, stream)), stream)
            optima.append(member.mean)
            for doubt in member.doubts:  # each is told once, of the first member that has it
                doubts.setdefault(doubt, Doubt(doubt.cause, f"Member {number}: {doubt.message}"))
        return Optima(density, np.array([optima]), None, doubts=doubts.values(), method=self.name)


def _start(density: Density, rng: np.random.Generator) -> Array:
    """A fresh network; or `init`, with each unconstrained coordinate moved by about twice its own size, or by 2."""
    transform = density.space.transform
    u = transform.unconstrain(density.space.init)
    if network := any_network(density):
        u[: len(network.space)] = network.fresh_start(rng)
        return transform.constrain(u)
    shrinking = 0.5 ** np.arange(-1, 40)[:, None]
    candidates = transform.constrain(u + shrinking * np.maximum(np.abs(u), 1) * rng.standard_normal(len(u)))
    return next((w for w in candidates if density.values(w[None])[0] > -np.inf), density.init)


METHODS = [Ensemble()]
