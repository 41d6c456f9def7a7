"""One problem in many forms. No answer is needed: a verdict that is `ok` in one form and `off` in another is wrong."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

import bayesapprox as ba
from experiments.audit.targets import Coordinates, Target, log_add_exp

CONTROL = "control"
#: The package changes its effort above 3, 10, 50, 100 and 1,024 weights. These meet each stretch, most at both ends.
SIZES = (2, 3, 4, 10, 11, 50, 51, 100, 101, 1025)
_DRAWS = 8000


@dataclass(frozen=True)
class Shape:
    """A density of one or two weights with sds of about 1, and the quantities to judge: functions of those weights."""

    target: Target
    quantities: dict
    #: Whether draws from the first form's reference are judged too. They may be `ok` where no shortcut is, but they
    #: also show the other forms' references where to look.
    offers_draws: bool = False

    def is_changed_by(self, name):
        """Whether a form is worth a comparison of its own. The control needs a fit that stays as it was."""
        form = FORMS[name]
        if form.change == "padded":
            return form.size > len(self.target.init)
        return name != CONTROL or self.offers_draws


@dataclass(frozen=True)
class Form:
    change: str
    #: The number of weights, which independent Gaussians make up. None is the shape's own.
    size: int | None = None
    #: From a generator and the number of weights.
    coordinates: Callable = lambda rng, d: Coordinates()
    with_gradient: bool = True
    #: Added to each quantity that is a number.
    origin: float = 0.0
    beta: float = 1.0


def _shifted(rng, d):
    return Coordinates(shift=1e6 * rng.choice([-1, 1], d))


def _rescaled(low, high):
    return lambda rng, d: Coordinates(scale=rng.permutation(np.geomspace(low, high, d)))


def _rotated(rng, d):
    return Coordinates(stats.ortho_group.rvs(d, random_state=rng))


def _permuted(rng, d):
    return Coordinates(np.eye(d)[rng.permutation(d)])


FORMS = {
    "as given": Form("as given"),
    **{f"padded to {size}": Form("padded", size) for size in SIZES},
    "shifted": Form("shifted", None, _shifted),
    "shifted, of 10": Form("shifted", 10, _shifted),
    "quantities shifted, of 4": Form("shifted", 4, origin=1e11),
    "shrunk": Form("rescaled", None, _rescaled(1e-6, 1e-6)),
    "stretched, of 4": Form("rescaled", 4, _rescaled(1e6, 1e6)),
    "shrunk and stretched, of 31": Form("rescaled", 31, _rescaled(1e-6, 1e6)),
    "rotated, of 4": Form("rotated", 4, _rotated),
    "rotated, of 65": Form("rotated", 65, _rotated),
    "permuted, of 51": Form("permuted", 51, _permuted),
    "no gradient": Form("without a gradient", with_gradient=False),
    "no gradient, of 6": Form("without a gradient", 6, with_gradient=False),
    # This one is another posterior, so the verdict on the first form's draws must flip.
    CONTROL: Form(CONTROL, beta=4),
}

_FIRST = {"first": lambda X: X[:, 0]}
_FIRST_AND_SUM = _FIRST | {"sum": lambda X: X.sum(1)}


def doses(rng):
    """A logistic curve through many trials, where Laplace is nearly exact."""
    x = np.linspace(-1, 2, 6)
    trials = 400
    y = rng.binomial(trials, special.expit(rng.normal(0, 0.3) + rng.uniform(0.3, 0.8) * x))

    def log_prob(W):
        F = (W[:, :1] + W[:, 1:] * x) / np.sqrt(trials)
        return (y * F - trials * log_add_exp(0, F)).sum(1)

    return Shape(Target.of(log_prob, [0.1, 0.1]), _FIRST_AND_SUM)


def outliers(rng):
    """A line through a few points with Student's errors."""
    x = rng.normal(size=7)
    y = 2 * rng.standard_t(3, len(x))

    def log_prob(W):
        residuals = (y - W[:, :1] - W[:, 1:] * x) / 2
        return -2 * np.log1p(residuals**2 / 3).sum(1) - np.square(W).sum(1) / 50

    return Shape(Target.of(log_prob, [0.1, 0.1]), _FIRST_AND_SUM, offers_draws=True)


def _mixture(share, centre, sd):
    """A standard normal, and a share of the mass in another Gaussian."""

    def log_prob(W):
        other = np.log(share / sd) - np.square((W[:, 0] - centre) / sd) / 2
        return log_add_exp(np.log1p(-share) - np.square(W[:, 0]) / 2, other)

    return Target.of(log_prob, [0.1])


def two_modes(rng, offers_draws=False):
    return Shape(_mixture(rng.uniform(0.2, 0.4), rng.uniform(8, 14), 1), _FIRST, offers_draws)


def wide_tail(rng):
    return Shape(_mixture(rng.uniform(0.2, 0.4), 0, 10 ** rng.uniform(1.5, 3)), _FIRST)


def rare_event(rng):
    """In a tail that is far heavier than Laplace has it."""
    edge = np.log(stats.gamma(3).ppf(rng.uniform(0.001, 0.004)))
    return Shape(Target.of(lambda W: 3 * W[:, 0] - np.exp(W[:, 0]), [0.1]), {"rare": lambda X: X[:, 0] < edge})


def posed(shape, form, rng):
    """The shape in a form: its density, its quantities, and the map that takes the shape's own draws there."""
    own = len(shape.target.init)
    d = max(form.size or own, own)
    coordinates = form.coordinates(rng, d)
    density = shape.target.padded(np.ones(d - own)).moved(coordinates).density(form.with_gradient).at(form.beta)

    def of_variables(quantity):
        def function(variables):
            W = np.column_stack([variables[name] for name in density.names])
            values = quantity(coordinates.back(W)[:, :own])
            return values if values.dtype == bool else form.origin + values

        return function

    def carry(draws):
        return coordinates.forward(np.c_[draws, rng.normal(size=(len(draws), d - own))])

    return density, {name: of_variables(quantity) for name, quantity in shape.quantities.items()}, carry


class Comparisons:
    """Of one shape, in one form after another. The methods do not depend on the coordinates, as mean-field VI would."""

    def __init__(self, shape, seed):
        self.shape = shape
        self.seed = seed
        self.draws = None

    def __call__(self, name):
        rng = np.random.default_rng([self.seed, list(FORMS).index(name)])
        density, quantities, carry = posed(self.shape, FORMS[name], rng)
        methods = {"map": "map", "laplace": "laplace"}
        if self.shape.offers_draws:
            methods["draws"] = carry(self._draws())
        return ba.compare(density, methods, density.beta, quantities=quantities, seed=int(rng.integers(2**31)))

    def _draws(self):
        if self.draws is None:
            reference = ba.compare(self.shape.target.density(), ["map"], 1, seed=self.seed).reference()
            self.draws = np.random.default_rng(self.seed).permutation(reference.sample(_DRAWS))
        return self.draws
