"""The contract of a bridge to a probabilistic programming library. The library does the computing.

`Program` is the required part: a space with its transform, a value with its gradient, and a source. A bridge also
inherits whichever of `Derives`, `Tempers`, `HasPointwise`, `Replicates` and `Splits` its library can support.
"""

import math
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, ClassVar, Literal, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from bayesapprox.models.supports import Support
from bayesapprox.numerics.arrays import Array, finite_array
from bayesapprox.numerics.bounds import Bounds
from bayesapprox.numerics.transforms import Transform

#: So far out that exp and the logistic function have reached their limits.
_FAR = 1e4
#: The share of the way from a point on the edge of the support to the start, at which it is taken to lie.
_JUST_INSIDE = 1e-12


class Program(Transform):
    """A model with its data. As a transform, it is the library's own map from u to all the latent variables."""

    library: str
    name: str
    #: The latent variables in order: the shape of each, and its number of unconstrained coordinates.
    shapes: dict[str, tuple[int, ...]]
    free_sizes: dict[str, int]
    #: The names of any variable's axes, and the labels along them.
    dims: dict[str, Sequence[str]]
    coords: dict[str, Sequence[Any]]
    #: The u at which the library would start.
    start: Array
    #: The keywords with which it was opened. A saved file keeps them, so they are plain data.
    options: dict[str, Any]
    #: As for a `Density`.
    has_gradient = True
    batched = True
    no_evidence: str | None = None
    no_predictive = "it has no model of y"

    @abstractmethod
    def values_and_gradients(self, U: Array) -> Sequence[Array]:
        """The log density of u at β = 1, with its Jacobian: (k, d) → (k,) and (k, d)."""

    @abstractmethod
    def source(self) -> Any:
        """The code and data that decide it, without anything that differs between two runs of one script."""

    @abstractmethod
    def with_data(self, named: Mapping[str, Any]) -> "Program":
        """The same model with some of its data replaced, sharing whatever has been compiled."""

    def values(self, U: Array) -> Array:
        return self.values_and_gradients(U)[0]

    def describe(self) -> list[str]:
        """What the bridge made of the model, in sentences."""
        return []

    def complaint(self, u: Array) -> str:
        """What the library has to say about a point at which the density is not finite."""
        return ""

    def to_reported(self, W: Array) -> Array:
        """Weights (…, d) of a model that the library builds inside the user's, as the user sees them."""
        return W

    def from_library(self, variables: Mapping[str, Any]) -> Mapping[str, Any]:
        """The library's own draws by name, without any elements that are not weights."""
        return variables

    def _start_at(self, init: Mapping[str, Any]) -> None:
        """Move `start` to the user's values, in order, since a bound may depend on earlier variables.

        The variables that `init` does not name keep their u.
        """
        given = starting_values(init, self.shapes)
        u = self.start.copy()
        for name, free in zip(self.shapes, spans(self.free_sizes.values()), strict=True):
            if name not in given:
                continue
            values = split(self.constrain(u), self.shapes) | given
            u[free] = self._unconstrain_up_to(name, np.concatenate([each.ravel() for each in values.values()]))[free]
            if not np.isfinite(u).all():
                raise _outside(name)
        for name, value in given.items():  # A map may accept what it cannot give back, as a simplex that sums to 2.
            if not np.allclose(split(self.constrain(u), self.shapes)[name], value, 1e-4, 1e-6):
                raise _outside(name)
        self.start = u

    def _unconstrain_up_to(self, name: str, w: Array) -> Array:
        """A u that is right for this variable, even if w holds impossible values for later ones."""
        return self.unconstrain(w)

    @np.errstate(all="ignore")
    def unconstrain_inside(self, W: Array) -> Array:
        """As `unconstrain`, but a point (k, d) on the edge of the support, as with a share of 0, is moved inside."""
        U = self.unconstrain(W)
        if (on_edge := ~np.isfinite(U).all(1)).any():
            U[on_edge] = self.unconstrain(W[on_edge] + _JUST_INSIDE * (self.constrain(self.start) - W[on_edge]))
        return U

    @np.errstate(all="ignore")
    def contains(self, w: Array) -> Array:
        W = w.reshape(-1, w.shape[-1])
        same = np.isclose(self.constrain(self.unconstrain_inside(W)), W, rtol=1e-4, atol=1e-6)
        return np.asarray(same.all(1)).reshape(w.shape[:-1])

    def with_auxiliaries(self, U: Array, power: float, rng: np.random.Generator) -> Array:
        """Points (k, d) from `unconstrain`, with a random draw for each coordinate that no weight depends on.

        `power` is that to which the whole density is raised.
        """
        return U

    @np.errstate(all="ignore")
    def box(self) -> Bounds | None:
        """The fixed bounds whose own map is the library's, if there are any. An optimiser can then land on a wall."""
        d = len(self.start)
        if d != sum(map(math.prod, self.shapes.values())):
            return None
        probes = np.random.default_rng(0).normal(size=(3, d))
        low, high = self.ends()
        box = Bounds(low, high, centred=np.zeros(d, bool))
        holds = (box.low < box.high).all() and np.allclose(box.constrain(probes), self.constrain(probes), 1e-10, 0)
        return box if holds else None

    @np.errstate(all="ignore")
    def ends(self) -> Array:
        """The least and the greatest value of each weight, (2, d), supposing that the transform is elementwise."""
        ends = np.sort(self.constrain(np.outer([-_FAR, _FAR], np.ones(len(self.start)))), axis=0)
        ends = np.where(np.abs(ends) == _FAR, ends * np.inf, ends)
        # A library may stop its logistic function one rounding error short of the end.
        size = np.abs(np.where(np.isfinite(ends), ends, 0)).max(0)
        return np.where(np.abs(ends.round(8) - ends) <= 1e-15 * size, ends.round(8), ends)


class Derives(ABC):
    """The model computes other variables from its weights."""

    #: Whether they are judged along with the weights, unless the user chooses.
    judged_by_default = True
    #: Those that are drawn at random, given the weights.
    random: Collection[str] = ()
    #: Those that a fit's summary lists after the weights.
    summarised: Sequence[str] = ()

    @abstractmethod
    def derived(self, W: Array, names: Collection[str] | None = None) -> dict[str, Array]:
        """Each (k, *shape). Those that are not among `names` may be left out."""


class Replicates(ABC):
    """The model cannot predict new rows, but may draw replicates of its own data among its derived variables."""

    @abstractmethod
    def replicated(self) -> dict[str, tuple[str, Array]]:
        """For the name of each such data variable: the name of its replicate, and the observed values."""


class Tempers(ABC):
    """The likelihood cannot be had alone, but the model may be able to raise it to a power."""

    @abstractmethod
    def no_tempering(self) -> str | None:
        """Why this model cannot, and what to change."""

    @abstractmethod
    def tempered(self, beta: float) -> Program:
        """With the likelihood to the power β."""


class HasPointwise(ABC):
    """The model may give the log likelihood of each observation."""

    has_pointwise: bool

    @abstractmethod
    def pointwise(self, W: Array) -> Array:
        """At β = 1: (k, d) → (k, n)."""


class Target(NamedTuple):
    """A log density of u if `free`, or else of w.

    It is the log prior, the log likelihood and log |det g′|, times their `powers` (3,). `counts` (n,) says how many
    times each row of the observed variable is counted.
    """

    free: bool
    powers: Array
    counts: Array


class Observed(ABC):
    """The observed variable that is predicted, `y` (n,), with the distribution of each row.

    Below, `data` replaces some of `inputs` by arrays of m rows, and then `index` (m,) is 0, 1, 2, …; or it is None, and
    `index` picks training rows. A parameter is (k, m, …), for weights W (k, d).
    """

    name: str
    y: Array
    support: Support
    #: The parameters are (mean, sd), (rate,), (log odds,), (log probabilities,), or else whatever the library holds.
    family: Literal["normal", "poisson", "binary", "classes", "other"]
    #: The data that a user can name, y among them or not.
    inputs: Mapping[str, Any]
    #: Whether its density is known to integrate to 1. Otherwise that is tried on every row.
    normalised = False
    #: How to give the model inputs that can be replaced.
    advice: str

    def encoded(self, given: Any) -> Any:
        """A user's dict or DataFrame of new inputs, under the names in `inputs`."""
        return given

    def may_be_negative(self, key: str) -> bool:
        """Whether an input that must hold whole numbers is known not to be an index or a count."""
        return False

    def check_indices(self, w: Array, data: Mapping[str, Array], index: Array) -> None:
        """Raise an IndexError if the data point to an element that a variable does not have."""
        self.parameters(w[None], data, index)

    def check_sampler(self, w: Array) -> None:
        """Raise a NotImplementedError if the library cannot draw y."""
        self.draw(w[None], None, np.zeros(1, int), 0)

    @abstractmethod
    def pointwise(self, W: Array) -> Array:
        """The library's own log likelihood of each training row, (k, n)."""

    @abstractmethod
    def parameters(self, W: Array, data: Mapping[str, Array] | None, index: Array) -> list[Array]: ...

    @abstractmethod
    def draw(self, W: Array, data: Mapping[str, Array] | None, index: Array, seed: int) -> Array:
        """One y for each weight vector and row, (k, m)."""

    @abstractmethod
    def log_prob(self, y: Array, parameters: Sequence[Array]) -> Array:
        """Of N distributions, with parameters (N, …), each at several y: (N, q) → (N, q)."""

    @abstractmethod
    def moments(self, parameters: Sequence[Array]) -> Sequence[Array] | None:
        """The means and variances (N,) of N distributions, if there are formulas."""


class Splits(Program):
    """The library tells the prior from the likelihood, and so can give any `Target`. It may predict too."""

    #: The observed variables, and the factors or Potentials that count as likelihood and as prior.
    observed_names: tuple[str, ...]
    likelihood_terms: tuple[str, ...]
    prior_terms: tuple[str, ...]
    #: log ∫prior: 0, +∞, or None where only sampling can tell.
    log_prior_mass: float | None
    #: The variable that can be predicted, or the reason that there is none.
    observed: Observed | str

    @abstractmethod
    def target_values_and_gradients(self, X: Array, target: Target) -> Sequence[Array]:
        """(k, d) → (k,) and (k, d)."""

    def target_values(self, X: Array, target: Target) -> Array:
        return self.target_values_and_gradients(X, target)[0]

    @property
    def every_row(self) -> Array:
        """The `counts` of the model as it was given."""
        return np.ones(0 if isinstance(self.observed, str) else len(self.observed.y))

    def values_and_gradients(self, U: Array) -> Sequence[Array]:
        return self.target_values_and_gradients(U, Target(True, np.ones(3), self.every_row))

    def describe(self) -> list[str]:
        likelihood = ", ".join([*self.observed_names, *self.likelihood_terms]) or "none"
        advice = " To count a term as prior, name it in prior_terms." * bool(self.likelihood_terms)
        return [f"Likelihood: {likelihood}.{advice}", f"Prior: {', '.join([*self.shapes, *self.prior_terms])}."]

    def _sort_terms(self, terms: Sequence[str], prior_terms: Iterable[str], kind: str) -> None:
        """Divide the model's factors, which it calls `kind`, between the prior and the likelihood."""
        chosen = [prior_terms] if isinstance(prior_terms, str) else list(prior_terms)
        if unknown := [name for name in chosen if name not in terms]:
            known = f"Its {kind}s are {list(terms)}." if terms else "It has none, so leave prior_terms out."
            raise ValueError(f"prior_terms names {unknown[0]!r}, which is not a {kind} of this model. {known}")
        self.prior_terms = tuple(name for name in terms if name in chosen)
        self.likelihood_terms = tuple(name for name in terms if name not in chosen)

    def _choose_target(self, target: str | None, read: Callable[[str], Observed | str]) -> None:
        """Set `observed` to what `read` makes of the target, which by default is the only observed variable."""
        names = list(self.observed_names)
        if target is not None and target not in names:
            raise ValueError(f"target must be one of the model's observed variables, {names}, got {target!r}.")
        self.options = {"prior_terms": self.prior_terms} | ({} if target is None else {"target": target})
        if target is not None or len(names) == 1:
            self.observed = read(target or names[0])
        elif names:
            self.observed = f"the model observes {', '.join(names)}, and target does not name the one to predict"
        else:
            self.observed = "the model has no observed variable"


class FunctionCache:
    """What a library has compiled. That does not pickle, but a copy that comes back to its process finds it again."""

    _alive: ClassVar["WeakValueDictionary[str, FunctionCache]"] = WeakValueDictionary()

    def __init__(self, token: str | None = None) -> None:
        self._token = token or uuid.uuid4().hex
        self._functions: dict[Hashable, Any] = {}
        self._alive[self._token] = self

    def get(self, key: Hashable, build: Callable[..., Any], *arguments: Any) -> Any:
        if key not in self._functions:
            self._functions[key] = build(*arguments)
        return self._functions[key]

    @classmethod
    def _find(cls, token: str) -> "FunctionCache":
        return cls._alive.get(token) or cls(token)

    def __reduce__(self) -> Any:
        return self._find, (self._token,)


#: The sds of the points that are tried around a start, in turn.
_SPREADS = 0, *np.geomspace(0.01, 3, 60), *[1.0] * 100


def near(u: Array) -> Iterator[Array]:
    """The point itself, and then points at random about it, the nearest first. They are always the same."""
    rng = np.random.default_rng(0)
    for spread in _SPREADS:
        yield u + spread * rng.normal(size=len(u))


def split(x: Any, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any]:
    """One flat vector of any array library, as named variables."""
    places = spans(map(math.prod, shapes.values()))
    return {name: x[place].reshape(shape) for (name, shape), place in zip(shapes.items(), places, strict=True)}


def spans(sizes: Iterable[int]) -> list[slice]:
    """Where stretches of these sizes lie, when they are laid end to end."""
    return [slice(start, end) for start, end in pairwise(accumulate(sizes, initial=0))]


def _outside(name: str) -> ValueError:
    return ValueError(f"init[{name!r}] must lie strictly inside the variable's support.")


def starting_values(init: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Array]:
    """The user's `init`, with each value in the whole shape of its variable."""
    if not isinstance(init, Mapping):
        raise ValueError(f"init must be a dict from variables' names to values, got {type(init).__name__}.")
    found = {}
    for name, value in init.items():
        if name not in shapes:
            raise ValueError(f"init names {name!r}, but the model's continuous latent variables are {list(shapes)}.")
        array = finite_array(value, f"init[{name!r}]")
        try:
            found[name] = np.broadcast_to(array, shapes[name])
        except ValueError:
            raise ValueError(f"init[{name!r}] must have shape {shapes[name]}, but has shape {array.shape}.") from None
    return found


def discrete_latent(name: str, remedy: str) -> ValueError:
    return ValueError(
        f"The latent variable {name!r} is discrete, and every method here needs continuous weights. Sum it out of "
        f"the model: {remedy}."
    )


def censored(name: str) -> str:
    return f"the density of {name!r} does not integrate to 1, as happens when it is censored or has a point mass"


def minibatch(what: str, remedy: str) -> ValueError:
    return ValueError(
        f"{what} is a minibatch, so the model's log density is random. Give the model with all its rows: {remedy}. "
        "A fit that was trained on minibatches can then be judged against it."
    )
