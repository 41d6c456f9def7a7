"""What sets a network's posterior apart: how its optimum is found, and the size at which sampling it is hopeless."""

from dataclasses import replace

import numpy as np
from scipy import optimize

from bayesapprox.core import policy
from bayesapprox.core.capabilities import HasPrior, Optimum
from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable
from bayesapprox.core.wording import option
from bayesapprox.models.network import Network
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.draws import DENSE_LIMIT
from bayesapprox.posteriors.predicts import Predicts

#: Sampling takes about a million gradients. Beyond this many weights, or multiplications in one pass over the data,
#: that is hours.
_MOST_WEIGHTS, _MOST_OPERATIONS = 20_000, 5e7
#: Training goes in rounds of so many steps, until a round gains less than so many nats. Among kinks it never stops
#: creeping; and a tenth of a nat is a small part of one sd, along one of many directions.
_STEPS, _SMOOTH_GAIN, _ROUGH_GAIN = 100, 1e-5, 0.1
#: The most rounds, and the multiplications after which no further round begins: a minute or two.
_MOST_ROUNDS, _TRAINING_OPERATIONS = 100, 1e11


def any_network(density: Density) -> Network | None:
    """The density's architecture, if that is an `MLP` or a `Torch`."""
    declared = density.declared
    architecture = getattr(declared.model, "architecture", None) if isinstance(declared, Predicts) else None
    return architecture if isinstance(architecture, Network) else None


def network_of(density: Density) -> Network | None:
    """The same, unless all that is left of it is a linear model."""
    network = any_network(density)
    return network if network and not network.linear else None


def _operations(density: Density) -> float:
    network, declared = any_network(density), density.declared
    assert network and isinstance(declared, Predicts)
    return float(network.operations) * len(declared.y)


def is_too_large(density: Density) -> bool:
    """Whether it is a network's, and sampling it would take hours."""
    if any_network(density) and len(density.space) > _MOST_WEIGHTS:
        return True
    return network_of(density) is not None and _operations(density) > _MOST_OPERATIONS


def refuse_if_too_large(density: Density) -> None:
    if not is_too_large(density):
        return
    head = "Make the last layer alone uncertain, with Torch(module, weights=...), and compare that head. Or judge"
    raise NotApplicable(
        f"This network is too large to sample, so there is no reference for a verdict: it has {len(density.space):,} "
        f"uncertain weights and takes {_operations(density):.1g} multiplications a pass, and the limits are "
        f"{_MOST_WEIGHTS:,} and {_MOST_OPERATIONS:.1g}. {head if network_of(density) else 'Judge'} the shortcuts on "
        f"held-out rows, with score and choose_beta. To sample all the same, give {option('max_evaluations')}."
    )


def started_at(density: Density, w: Array) -> Density:
    """The same density, with w for its `init`."""
    return density._with(space=replace(density.space, init=w))


def needs_training(density: Density) -> bool:
    """Whether it is a network's whose mode Newton's method cannot verify: one with kinks, or with many weights."""
    network = network_of(density)
    return network is not None and (not network.smooth or len(density.space) > DENSE_LIMIT)


def pretrained(density: Density) -> Density:
    """A network's density, started where training ends, which spares Newton's method most of its Hessians.

    Any other is returned as it is, and so is one with so few weights that they cost nothing.
    """
    if not (network_of(density) and density.has_gradient and len(density.space) > policy.FEW):
        return density
    free = density.unconstrained(jacobian=False)
    u = train(free)[0]
    return started_at(density, u if free is density else free.to_declared(u))


def train(density: Density) -> Optimum:
    """Where L-BFGS, from `init`, stops gaining. The density is a network's, without constraints."""
    if density.tempering != "posterior" or density.beta == 1:
        return _descend(density, density.init)
    # The optima are the same at every β, but which one is reached is not, and a curve over β would show that luck.
    w, warnings = _descend(density.at(1), density.init)
    return (w, warnings) if warnings or not density.declared.space.constrained else _descend(density, w)


@np.errstate(all="ignore")
def _descend(density: Density, w: Array) -> Optimum:
    height = density.values(w[None])[0]

    def descent(w: Array) -> tuple[float, Array]:
        (value,), (gradient,) = density.values_and_gradients(w[None])
        if not (value > -np.inf and np.isfinite(gradient).all()):
            return 1e3 + abs(height), np.zeros(len(w))  # the line search backs off a finite wall
        return height - value, -gradient

    least = _SMOOTH_GAIN if density.smooth and not density.l1.any() else _ROUGH_GAIN
    rounds = int(np.clip(_TRAINING_OPERATIONS / (_STEPS * _operations(density)), 1, _MOST_ROUNDS))
    for _ in range(rounds):
        found = optimize.minimize(descent, w, jac=True, method="L-BFGS-B", options={"maxiter": _STEPS, "ftol": 1e-11})
        w, gain = found.x, -found.fun
        height += gain
        if gain < least:
            break
    short = (
        f"Training stopped short of an optimum after {rounds * _STEPS:,} steps: the last {_STEPS} still gained "
        f"{gain:.2g} nats. Start from a module that is trained further."
    )
    flat = "Nothing holds this network's weights, so its optimum may be one of many, or may not exist. Add a Ridge."
    return w, (short,) * bool(gain > _ROUGH_GAIN) + (flat,) * _is_unregularized(density, w)


def _is_unregularized(density: Density, u: Array) -> bool:
    declared, network = density.declared, any_network(density)
    assert isinstance(declared, HasPrior) and network
    W = density.to_declared(np.array([u, u]))
    W[1, : len(network.space)] += 1
    return bool(np.ptp(declared.prior().values(W)) == 0)
