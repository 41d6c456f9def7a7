"""The audit's problems. A seed alone fixes one: its kind, its data, its β and its metric."""

import itertools
from functools import partial

import numpy as np

from experiments.audit import curves, densities, large, planes, products
from experiments.audit.truth import quantiles

_BUILDERS = {
    **{kind.replace(" ", "-"): partial(products.generate, kind) for kind in products.KINDS},
    "periodic": curves.periodic,
    "labels": densities.labels,
    "curved-ridge": curves.curved_ridge,
    "bound": densities.bound,
    "plateau": curves.plateau,
    "improper": curves.improper,
    "extrapolated": planes.extrapolated,
    "numerical-z": planes.numerical_z,
    "wide-funnel": densities.wide_funnel,
}
LARGE = "many-weights"
KINDS = (*_BUILDERS, LARGE)
_LARGE_EVERY = 36
#: How many of each kind a whole audit has. The kinds that take a second or two have twice as many.
COUNTS = dict.fromkeys(KINDS, 20) | dict.fromkeys(["regular", "skew", "labels", "improper", "extrapolated"], 40)
COUNTS[LARGE] = 12


def kind_of(seed):
    """The kinds take turns, so that a run that is stopped early has some of each."""
    rounds, place = divmod(seed + 1, _LARGE_EVERY)
    return KINDS[(seed - rounds) % len(_BUILDERS)] if place else LARGE


def seeds(first, kinds=KINDS, count=None):
    """From `first` on: the first `count` seeds of these kinds, or else each kind's share of a whole audit."""
    left, found = {kind: count or COUNTS[kind] for kind in kinds}, []
    for seed in itertools.count(first):
        if len(found) == count or not any(left.values()):
            return found
        if left.get(kind := kind_of(seed)):
            left[kind] -= 1
            found.append(seed)


def generate(seed, largest=50):
    """One problem. Apart from the large ones, it has at most about `largest` weights."""
    rng, kind = np.random.default_rng(seed), kind_of(seed)
    problem = large.generate(rng, seed // _LARGE_EVERY) if kind == LARGE else _BUILDERS[kind](rng, largest)
    problem.metric, problem.level = str(rng.choice(problem.metrics)), float(rng.choice([0.8, 0.9, 0.95]))
    if kind != LARGE and problem.draws is not None and not problem.quantities and rng.random() < 0.8:
        problem.quantities = _quantities(problem, rng)
    return problem


def _quantities(problem, rng):
    """What someone might publish: the first weight, and two of a contrast, a growth factor, a product and a tail."""
    low, middle, high = np.transpose([quantiles(w, problem.weights, [0.05, 0.5, 0.95]) for w in problem.draws.T])
    threshold = quantiles(problem.draws[:, 0], problem.weights, rng.uniform(0.6, 0.95))
    mix = rng.normal(size=len(middle))

    def scaled(W):
        return ((W - middle) / (high - low)).clip(-50, 50)

    others = {
        "contrast": lambda W: scaled(W) @ mix,
        "growth": lambda W: np.exp(2 * scaled(W)[:, -1]),
        "product": lambda W: (1 + scaled(W)[:, 0]) * (1 + scaled(W)[:, -1]),
        "above": lambda W: W[:, 0] > threshold,
    }
    chosen = map(str, rng.choice(list(others), 2, replace=False))
    return {"first": lambda W: W[:, 0], **{name: others[name] for name in chosen}}
