"""What a bridge to a probabilistic programming library must supply. The library does the computing."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from bayesapprox.models.supports import Support
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.transforms import Transform


class Target(NamedTuple):
    """A log density of u if `free`, or else of w.

    It is the log prior, the log likelihood and log |det g′|, times their `powers` (3,). `counts` (n,) says how many
    times each row of the observed variable is counted.
    """

    free: bool
    powers: Array
    counts: Array


class Compiled:
    """Compiled functions by key. They do not pickle, but a copy that comes back to their process finds them again."""

    _alive: ClassVar["WeakValueDictionary[str, Compiled]"] = WeakValueDictionary()

    def __init__(self, token: str | None = None) -> None:
        self._token, self._functions = token or uuid.uuid4().hex, dict[Hashable, Any]()
        self._alive[self._token] = self

    def get(self, key: Hashable, build: Callable[[], Any]) -> Any:
        if key not in self._functions:
            self._functions[key] = build()
        return self._functions[key]

    @classmethod
    def _find(cls, token: str) -> "Compiled":
        return cls._alive.get(token) or cls(token)

    def __reduce__(self) -> Any:
        return self._find, (self._token,)


class Observed(ABC):
    """A model's one observed variable, `y` (n,), with the distribution of each row.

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
    #: How to give the model inputs that can be replaced.
    advice: str

    def encoded(self, given: Any) -> Any:
        """A user's dict or DataFrame of new inputs, under the names in `inputs`."""
        return given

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


class Program(Transform):
    """A model with its data. As a transform, it is the library's own map from u to all the latent variables."""

    library: str
    name: str
    #: The latent variables in order, and the labels of any variable's axes.
    shapes: dict[str, tuple[int, ...]]
    dims: dict[str, Sequence[str]]
    coords: dict[str, Sequence[Any]]
    #: The u at which the library would start.
    start: Array
    #: The observed variables, and the factors or Potentials that count as likelihood and as prior.
    observed_names: tuple[str, ...]
    likelihood_terms: tuple[str, ...]
    prior_terms: tuple[str, ...]
    #: log ∫prior: 0, +∞, or None where only sampling can tell.
    log_prior_mass: float | None
    #: The variable that can be predicted, or the reason that there is none.
    observed: Observed | str
    has_gradient = True
    #: For a library written in JAX: `InJax.in_jax`, with a `Target` after the algorithm.
    in_jax: Callable[..., Any] | None = None

    def values(self, X: Array, target: Target) -> Array:
        """(k, d) → (k,)."""
        return self.values_and_gradients(X, target)[0]

    @abstractmethod
    def values_and_gradients(self, X: Array, target: Target) -> Sequence[Array]:
        """(k, d) → (k,) and (k, d)."""

    @abstractmethod
    def deterministics(self, W: Array) -> dict[str, Array]:
        """Each (k, *shape)."""

    @abstractmethod
    def source(self) -> Any:
        """The code and data that decide it, without anything that differs between two runs of one script."""

    def _sort_terms(self, terms: Sequence[str], prior_terms: Iterable[str], kind: str) -> None:
        """Divide the model's factors, which it calls `kind`, between the prior and the likelihood."""
        chosen = [prior_terms] if isinstance(prior_terms, str) else list(prior_terms)
        if unknown := [name for name in chosen if name not in terms]:
            known = f"Its {kind}s are {list(terms)}." if terms else "It has none, so leave prior_terms out."
            raise ValueError(f"prior_terms names {unknown[0]!r}, which is not a {kind} of this model. {known}")
        self.prior_terms = tuple(name for name in terms if name in chosen)
        self.likelihood_terms = tuple(name for name in terms if name not in chosen)


def split(x: Any, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any]:
    """One flat vector of any array library, as named variables."""
    ends = np.cumsum([0, *(np.prod(shape, dtype=int) for shape in shapes.values())]).tolist()
    return {name: x[a:b].reshape(shape) for (name, shape), a, b in zip(shapes.items(), ends, ends[1:], strict=False)}


def discrete_latent(name: str, remedy: str) -> ValueError:
    return ValueError(
        f"The latent variable {name!r} is discrete, and every method here needs continuous weights. Sum it out of "
        f"the model: {remedy}."
    )


def minibatch(what: str, remedy: str) -> ValueError:
    return ValueError(
        f"{what} is a minibatch, so the model's log density is random. Give the model with all its rows: {remedy}. "
        "A fit that was trained on minibatches can then be judged against it."
    )
