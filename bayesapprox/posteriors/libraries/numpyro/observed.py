"""The observed variable of a NumPyro model, row by row."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints

from bayesapprox.models.supports import Classes, Counts, Real, Support
from bayesapprox.numerics.arrays import Array, finite_array
from bayesapprox.posteriors.libraries.numpyro.batches import in_batches
from bayesapprox.posteriors.libraries.numpyro.model import NumPyroSpace
from bayesapprox.posteriors.libraries.numpyro.sites import index_check, unexpanded
from bayesapprox.posteriors.program import Observed, censored

#: The sizes of a batch of weights to predict with, and of a batch of single distributions.
_DRAWS, _CELLS = (2, 512), (2**13,)
_NORMALISED = {f"numpyro.distributions.{name}" for name in ("conjugate", "continuous", "discrete", "truncated")}
_FAMILIES: dict[type, Any] = {
    dist.Normal: "normal",
    dist.Poisson: "poisson",
    dist.BernoulliLogits: "binary",
    dist.BernoulliProbs: "binary",
}


class NumPyroObserved(Observed):
    advice = "pass every array that has one entry a row as an argument of the model"

    @classmethod
    def of(cls, model: NumPyroSpace, site: Any, y: Array) -> "NumPyroObserved | str":
        fn = unexpanded(site["fn"])
        shape = jnp.shape(site["value"])
        if (
            fn.event_shape
            or len(shape) > 1
            or np.broadcast_shapes(shape or (1,), site["fn"].batch_shape) != (shape or (1,))
        ):
            return f"{site['name']!r} is not one number a row"
        if isinstance(fn, dist.MaskedDistribution) or site["scale"] is not None:
            return f"the likelihood of {site['name']!r} is masked or scaled"
        if not fn.support.is_discrete and any("Censored" in kind.__name__ for kind in _kinds(fn)):
            return censored(site["name"])
        return cls(model, site, y)

    def __init__(self, model: NumPyroSpace, site: Any, y: Array) -> None:
        fn = unexpanded(site["fn"])
        self.name = site["name"]
        self._take_data(model, y)
        self.support = _support(fn)
        self._traceable = True
        self._can_draw = False
        #: Why the model cannot take new inputs of some shapes and types.
        self._refusals: dict[Any, str] = {}
        self.normalised = all(kind.__module__ in _NORMALISED for kind in _kinds(fn))
        exact = [name for kind, name in _FAMILIES.items() if type(fn) is kind]
        self.family = exact[0] if exact else "classes" if isinstance(self.support, Classes) else "other"
        self._structure = jax.tree.structure(fn)
        shapes = [jnp.shape(leaf) for leaf in self._leaves(fn)]
        self._tails = [shape[1:] if shape[:1] in ((1,), self.y.shape) else shape for shape in shapes]

    def _take_data(self, model: NumPyroSpace, y: Array) -> None:
        self._model = model
        self.y = finite_array(np.atleast_1d(y), f"The observed {self.name!r}")
        self.inputs = model.arguments.named

    def on(self, model: NumPyroSpace, y: Array) -> "NumPyroObserved":
        """In the same model with other data of the same shapes."""
        other = copy.copy(self)
        other._take_data(model, y)
        return other

    def _leaves(self, fn: Any) -> list[Any]:
        match self.family:
            case "normal":
                return [fn.loc, fn.scale]
            case "poisson":
                return [fn.rate]
            case "binary":
                return [fn.logits]
            case "classes":
                return [jnp.atleast_2d(jax.nn.log_softmax(fn.logits))]
        return jax.tree.leaves(fn)

    def pointwise(self, W: Array) -> Array:
        return self._model.mapped("pointwise", lambda w: jnp.ravel(self._model.log_probs(w)[self.name]), W, sizes=[2])

    def _at_rows(self, read: Callable[..., Any], X: Any, data: Mapping[str, Array] | None, index: Array) -> list[Array]:
        """`read(x, data, rows)` gives arrays with a first axis of rows. They are returned for each x, at `index`."""

        def at_training_rows(x: Any, index: Any) -> list[Any]:
            return [part[index] for part in read(x, None, len(self.y))]

        def at_new_rows(x: Any, data: Any, index: Any) -> list[Any]:
            return read(x, data, len(index))

        if data is None:
            return self._model.mapped((read.__name__, "training"), at_training_rows, X, index)
        if self._traceable:
            # JAX remembers a trace that worked, but would repeat one that failed for each new data set.
            types = read.__name__, *((name, array.shape, array.dtype) for name, array in data.items())
            if types in self._refusals:
                raise ValueError(self._refusals[types])
            try:
                return self._model.mapped((read.__name__, "new"), at_new_rows, X, data, index, sizes=_DRAWS)
            except jax.errors.JAXTypeError:  # the model hands its data to NumPy, so it cannot be compiled for any data
                self._traceable = False
            except (TypeError, ValueError) as error:
                self._refusals[types] = str(error)
                raise
        return in_batches(jax.vmap(partial(at_new_rows, data=data, index=index)), X, _DRAWS)

    def check_indices(self, w: Array, data: Mapping[str, Array], index: Array) -> None:
        def leaves(w: Any) -> list[Any]:
            return self._leaves(unexpanded(self._model.trace(w, data)[self.name]["fn"]))

        try:
            message = index_check(leaves, w)(w)
        except NotImplementedError:
            raise ValueError("JAX cannot check this model's indices, so new codes may not exceed the old.") from None
        if message:
            raise IndexError(message)

    def parameters(self, W: Array, data: Mapping[str, Array] | None, index: Array) -> list[Array]:
        def parameters(w: Any, data: Any, rows: int) -> list[Any]:
            leaves = self._leaves(unexpanded(self._model.trace(w, data)[self.name]["fn"]))
            return [jnp.broadcast_to(leaf, (rows, *tail)) for leaf, tail in zip(leaves, self._tails, strict=True)]

        return self._at_rows(parameters, W, data, index)

    def check_sampler(self, w: Array) -> None:
        if not self._can_draw:
            with jax.enable_x64(True):  # Tracing is enough, and some samplers take seconds to compile.
                jax.eval_shape(lambda w: self._model.trace(w)[self.name]["fn"].sample(jax.random.key(0)), w)
            self._can_draw = True

    def draw(self, W: Array, data: Mapping[str, Array] | None, index: Array, seed: int) -> Array:
        def draw(x: Any, data: Any, rows: int) -> list[Any]:
            fn = unexpanded(self._model.trace(x[0], data)[self.name]["fn"])
            return [fn.expand([rows]).sample(jax.random.key(x[1]))]

        return self._at_rows(draw, (W, np.random.default_rng(seed).integers(2**62, size=len(W))), data, index)[0]

    def log_prob(self, y: Array, parameters: Sequence[Array]) -> Array:
        def function(cell: Any) -> Any:
            fn = jax.tree.unflatten(self._structure, cell[1:])
            return jnp.ravel(jnp.where(fn.support(cell[0]), fn.log_prob(cell[0]), -jnp.inf))[0]

        cells = [y.ravel(), *(np.repeat(part, y.shape[1], axis=0) for part in parameters)]
        return self._model.mapped("log_prob", function, cells, sizes=_CELLS).reshape(y.shape)

    def moments(self, parameters: Sequence[Array]) -> Sequence[Array] | None:
        def function(leaves: Any) -> Any:
            fn = jax.tree.unflatten(self._structure, leaves)
            return jnp.ravel(fn.mean)[0], jnp.ravel(fn.variance)[0]

        try:
            return self._model.mapped("moments", function, list(parameters), sizes=_CELLS)
        except NotImplementedError:
            return None


def _kinds(fn: Any) -> list[type]:
    """The class of a distribution, and those of any that it is built from."""
    parts = jax.tree.leaves(fn, is_leaf=lambda part: part is not fn and isinstance(part, dist.Distribution))
    inner = [unexpanded(part) for part in parts if isinstance(part, dist.Distribution)]
    return [type(fn), *(kind for part in inner for kind in _kinds(part))]


def _support(fn: Any) -> Support:
    if type(fn) in (dist.BernoulliLogits, dist.BernoulliProbs):
        return Classes(2)
    if isinstance(fn, dist.CategoricalProbs | dist.CategoricalLogits):
        return Classes(fn.probs.shape[-1])
    if fn.support.is_discrete:
        return Counts()
    if fn.support is constraints.positive or fn.support is constraints.nonnegative:
        return Real(0)
    return Real(0, 1) if fn.support is constraints.unit_interval else Real()
