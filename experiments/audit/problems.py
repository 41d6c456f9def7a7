"""The audit's problems. A seed alone fixes one: its kind, its data, its β, its metric and its quantities.

Many get extra Gaussian weights, so that the reference must sample them. Where no shortcut may be good, exact draws are
judged too. A method that does not apply or finish is not counted.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import numpy as np

from experiments.audit import (
    bridged,
    curves,
    densities,
    hierarchies,
    invariances,
    large,
    latent,
    many,
    networks,
    peaks,
    plain,
    planes,
    products,
    rare,
    simplexes,
)
from experiments.audit.truth import quantiles

INVARIANCES = "invariances"
IMPROPER = ("improper", "many-improper", "plain-improper")
_FOR_FEW = ("map", "mle", "closed-form", "laplace", "taylor", "psis", "emcee")
_FOR_MANY = ("map", "laplace", "mean-field-vi")
_FOR_FIELDS = ("marginal-laplace", "corrected-marginal-laplace")


@dataclass(frozen=True)
class Case:
    """One construction. `build` takes a generator and the most weights that the problem should have."""

    build: Callable
    name: str = ""
    #: The bridged library that it is written for.
    library: object = None

    @property
    def available(self):
        return self.library is None or all(map(find_spec, self.library.modules))


@dataclass(frozen=True)
class Kind:
    #: How many problems a whole audit has. They take the cases in turn. A kind of which a lattice judges many has
    #: more, so that about 25 have a sampled reference, whose error bar is then tested.
    count: int
    cases: list
    methods: tuple = _FOR_FEW


def _on_an_axis_or_turned(build):
    return [Case(partial(build, turned=False), "on an axis"), Case(partial(build, turned=True), "turned")]


_LARGE = [
    Case(partial(large.generate, shape=shape, d=d), shape.__name__)
    for d in (100, 300, 1000)
    for shape in (large.latent_field, large.crossed_effects, large.skewed_rates, large.groups)
]
_RARE = [
    Case(partial(rare.event, shape=shape), shape.__name__) for shape in (rare.log_gamma, rare.student, rare.gaussian)
]
_TREES = {
    "groups": hierarchies.groups,
    "two sets": partial(hierarchies.groups, sets=2),
    "nested": hierarchies.nested,
    "walk": hierarchies.walk,
}
_HIERARCHIES = [
    Case(partial(hierarchies.hierarchy, shape=shape, centred=form == "centred"), f"{name}, {form}")
    for form in ("centred", "non-centred", "centred")
    for name, shape in _TREES.items()
]
_MODELS = {
    "centred": partial(bridged.schools, centred=True),
    "non-centred": partial(bridged.schools, centred=False),
    "shares": bridged.shares,
    "logistic": bridged.regression,
}
_BRIDGED = [
    Case(partial(build, library=library), f"{library.extra}, {name}", library)
    for library in bridged.LIBRARIES
    for name, build in _MODELS.items()
]
_SOURCES = [
    Case(partial(peaks.source, axes=axes, others=others), name)
    for name, axes, others in [("two stars", 2, 1), ("two lines", 1, 1), ("one star", 2, 0), ("two stars", 2, 1)]
]
_FIELDS = [
    Case(partial(latent.tree, wrong=False), "found split"),
    Case(partial(latent.tree, wrong=True), "wrong split"),
    Case(latent.squares, "several modes"),
]
_SHAPES = {
    "doses": invariances.doses,
    "outliers": invariances.outliers,
    "two modes": invariances.two_modes,
    "two modes, with draws": partial(invariances.two_modes, offers_draws=True),
    "wide tail": invariances.wide_tail,
    "rare event": invariances.rare_event,
}


def _named(*builders):
    return [Case(build, build.__name__) for build in builders]


def _plain(**builders):
    return [Case(partial(plain.one_point_at_a_time, build=build), name) for name, build in builders.items()]


_PLAIN = _plain(
    **{shape: partial(products.generate, shape) for shape in ("regular", "skew", "heavy tails", "several modes")},
    ridge=curves.curved_ridge,
    plateau=curves.plateau,
    bound=densities.bound,
    funnel=densities.wide_funnel,
)

KINDS = {
    "regular": Kind(35, [Case(partial(products.generate, "regular"))]),
    "skew": Kind(35, [Case(partial(products.generate, "skew"))]),
    "separation": Kind(35, [Case(partial(products.generate, "separation"))]),
    "heavy-tails": Kind(35, [Case(partial(products.generate, "heavy tails"))]),
    "several-modes": Kind(35, [Case(partial(products.generate, "several modes"))]),
    "funnel": Kind(35, [Case(partial(products.generate, "funnel"))]),
    "periodic": Kind(45, [Case(curves.periodic)]),
    "labels": Kind(40, [Case(densities.labels)]),
    "curved-ridge": Kind(35, [Case(curves.curved_ridge)]),
    "bound": Kind(35, [Case(densities.bound)]),
    "plateau": Kind(60, [Case(curves.plateau)]),
    "improper": Kind(25, [Case(curves.improper)]),
    "extrapolated": Kind(25, [Case(planes.extrapolated)]),
    "numerical-z": Kind(25, [Case(planes.numerical_z)]),
    "wide-funnel": Kind(30, [Case(densities.wide_funnel)]),
    "many-weights": Kind(25, _LARGE, _FOR_MANY),
    "many-modes": Kind(26, _on_an_axis_or_turned(many.modes), _FOR_MANY),
    "many-improper": Kind(26, _on_an_axis_or_turned(many.improper), ("map", "laplace")),
    "rare-events": Kind(30, _RARE, ("map", "laplace", "psis")),
    "hierarchies": Kind(25, _HIERARCHIES, _FOR_MANY),
    "simplexes": Kind(36, _named(simplexes.walled, simplexes.log_odds, simplexes.categorical)),
    "bridged": Kind(36, _BRIDGED, ("map", "laplace")),
    "networks": Kind(26, _named(networks.classifier, networks.regression), ("map", "laplace", "linearised-laplace")),
    "plain-functions": Kind(32, _PLAIN, ("laplace", "psis")),
    "plain-improper": Kind(25, _plain(improper=curves.improper), ("laplace",)),
    "hidden-peaks": Kind(28, _SOURCES, ("laplace", "taylor")),
    "groups": Kind(27, _named(latent.logistic, latent.counts, latent.two_slopes), _FOR_FIELDS),
    "latent-fields": Kind(27, _FIELDS, _FOR_FIELDS),
    INVARIANCES: Kind(6, [Case(shape, name) for name, shape in _SHAPES.items()]),
}


def kind_of(seed):
    """The kinds take turns, so that a run that is stopped early has some of each."""
    return list(KINDS)[seed % len(KINDS)]


def case_of(seed):
    cases = KINDS[kind_of(seed)].cases
    return cases[seed // len(KINDS) % len(cases)]


def seeds(first, kinds=KINDS, count=None, fraction=1):
    """From `first` on: the first `count` seeds of these kinds, or else a `fraction` of each kind's own count."""
    left = {kind: count or math.ceil(fraction * KINDS[kind].count) for kind in kinds}
    found = []
    for seed in itertools.count(first):
        if len(found) == count or not any(left.values()):
            return found
        if left.get(kind_of(seed)):
            left[kind_of(seed)] -= 1
            found.append(seed)


def generate(seed, largest=np.inf):
    """One problem with an exact answer. It has at most about `largest` weights, where its kind can be so small."""
    rng = np.random.default_rng(seed)
    problem = case_of(seed).build(rng, largest)
    problem.metric = str(rng.choice(problem.metrics))
    problem.level = float(rng.choice([0.8, 0.9, 0.95]))
    could_publish = problem.metric == "intervals" and problem.joint and problem.draws is not None
    if could_publish and not problem.quantities and rng.random() < 0.8:
        problem.quantities = _quantities(problem, rng)
    return problem


def shape(seed):
    """One problem of the invariances."""
    return case_of(seed).build(np.random.default_rng(seed))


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
