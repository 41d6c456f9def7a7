"""The bridge to PyMC and Bambi. It builds PyTensor graphs of one flat vector, and compiles each when first used."""

import copy
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.continuous import PositiveContinuous, UnitContinuous
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob import transforms
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import local_check_parameter_to_ninf_switch, replace_rvs_by_values
from pymc.pytensorf import rewrite_pregrad
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.compile import SharedVariable
from pytensor.gradient import NullTypeGradError
from pytensor.graph import Constant, FunctionGraph, graph_replace, vectorize_graph
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.traversal import ancestors, truncated_graph_inputs
from pytensor.scan.op import Scan
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from bayesapprox.core.calls import fill
from bayesapprox.models.supports import Classes, Counts, Real, Support
from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.posteriors.libraries.pymc import bambi
from bayesapprox.posteriors.program import (
    Derives,
    FunctionCache,
    Observed,
    Splits,
    Target,
    discrete_latent,
    minibatch,
    split,
)

#: A compiled function keeps its working memory between calls.
_ONE_AT_A_TIME = threading.RLock()
_UNCOMPILED = "FAST_COMPILE"
_FAMILIES: dict[Any, Any] = {
    pm.Normal: "normal",
    pm.Poisson: "poisson",
    pm.Bernoulli: "binary",
    pm.Categorical: "classes",
}
#: PyMC has no variances. These spare the commonest families a quadrature; the arguments are PyTensor's.
_MOMENTS: dict[Any, Callable[..., tuple[Any, Any]]] = {
    pm.Beta: lambda a, b: (a / (a + b), a * b / (a + b) ** 2 / (a + b + 1)),
    pm.Binomial: lambda n, p: (n * p, n * p * (1 - p)),
    pm.Exponential: lambda scale: (scale, scale**2),
    pm.Gamma: lambda shape, scale: (shape * scale, shape * scale**2),
    pm.LogNormal: lambda mu, sd: (pt.exp(mu + sd**2 / 2), pt.expm1(sd**2) * pt.exp(2 * mu + sd**2)),
    pm.NegativeBinomial: lambda n, p: (n * (1 - p) / p, n * (1 - p) / p**2),
    pm.StudentT: lambda nu, mu, sd: (pt.where(nu > 1, mu, np.nan), pt.where(nu > 2, sd**2 * nu / (nu - 2), np.inf)),
}


class PyMCProgram(Splits, Derives):
    library = "PyMC"

    def __init__(self, model: Any, prior_terms: Iterable[str], target: str | None) -> None:
        self._centres: bambi.Centres = {}
        hidden: Sequence[str] = ()
        self.name = getattr(model, "name", "") or "model"
        formula = model if bambi.is_model(model) else None
        if formula is not None:
            self.library, self.name = "Bambi", model.formula.main
            model, self._centres, hidden = bambi.opened(model)
        _check(model)
        self._compiled = FunctionCache()
        self._compiled.get("formula", lambda: formula)  # it holds its author's whole namespace, so it is never pickled
        self._sort_terms([term.name for term in model.potentials], prior_terms, "Potential")
        self.observed_names = tuple(rv.name for rv in model.observed_RVs)
        point = model.initial_point(random_seed=0)
        starts = {rv.name: point[model.rvs_to_values[rv].name] for rv in model.free_RVs}
        self.start = np.concatenate([np.ravel(value) for value in starts.values()])
        self.free_sizes = {name: np.size(value) for name, value in starts.items()}
        lengths = model.eval_rv_shapes()
        self.shapes = {name: tuple(map(int, lengths[name])) for name in starts}
        self.dims = {
            name: [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(dims)]
            for name, dims in model.named_vars_to_dims.items()
            if model[name] in [*model.free_RVs, *model.deterministics] and name not in hidden
        }
        used = {dim for dims in self.dims.values() for dim in dims}
        self.coords = {dim: list(labels) for dim, labels in model.coords.items() if dim in used and labels is not None}
        # The data are copied, so that a later pm.set_data does not change this posterior.
        shared = [v for v in ancestors(list(model.named_vars.values())) if isinstance(v, SharedVariable)]
        self._data = {v: v.get_value() for v in shared if not isinstance(v.type, RandomType)}
        self._build_transform(model, {name: np.shape(value) for name, value in starts.items()})
        self._build_density(model, hidden)
        self.log_prior_mass = None if self.prior_terms else _log_prior_mass(model)
        self._choose_target(target, lambda name: PyMCObserved.of(self, model, model[name]))

    def _build_transform(self, model: Any, free_shapes: Mapping[str, tuple[int, ...]]) -> None:
        """A variable's transform may depend on those before it, so they are taken in the model's order."""
        self.w, self._u = pt.dvector("w"), pt.dvector("u")
        declared = bambi.centred(split(self.w, self.shapes), self._centres, 1)
        self._of_w = {rv: _like(rv, declared[rv.name]) for rv in model.free_RVs}
        free, of_u, inverse, self._jacobian = split(self._u, free_shapes), dict[Any, Any](), [], pt.zeros(())
        for rv in model.free_RVs:
            u, transform = free[rv.name], model.rvs_to_transforms[rv]
            if isinstance(transform, transforms.CircularTransform):  # it wraps round, so u would have no finite mass
                transform = pm.distributions.transforms.Interval(-np.pi, np.pi)
            if transform is None:
                of_u[rv] = _like(rv, u)
                inverse.append(self._of_w[rv])
                continue
            made = [transform.backward(u, *rv.owner.inputs), transform.log_jac_det(u, *rv.owner.inputs).sum()]
            value, jacobian = _given(made, of_u)
            of_u[rv], self._jacobian = _like(rv, value), self._jacobian + jacobian
            inverse += _given([transform.forward(self._of_w[rv], *rv.owner.inputs)], self._of_w)
        self._of_u, self._inverse = of_u, _joined(inverse)
        self._forward = _joined(bambi.centred({rv.name: of_u[rv] for rv in of_u}, self._centres, -1).values())

    def _build_density(self, model: Any, hidden: Sequence[str]) -> None:
        values = {rv: rv.type() for rv in model.free_RVs}
        known = values | {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
        found = transformed_conditional_logp(list(known), rvs_to_values=known, rvs_to_transforms={})
        terms = dict(zip((rv.name for rv in known), found, strict=True))
        terms |= {term.name: _given([term], known)[0] for term in model.potentials}
        derived = {v.name: _given([v], known)[0] for v in model.deterministics if v.name not in hidden}
        self._values, self._known, self._terms, self._derived = values, known, terms, derived
        try:
            pt.grad(
                pt.add(0, *(term.sum() for term in terms.values())), list(values.values()), disconnected_inputs="ignore"
            )
        except (NullTypeGradError, NotImplementedError):
            self.has_gradient = False

    @property
    def formula(self) -> Any:
        """The Bambi model, in the process that it was given to."""
        return self._compiled.get("formula", lambda: None)

    def source(self) -> Any:
        graphs = self.with_data([*self.at([*self._terms.values(), *self._derived.values()]), self._forward])
        # Copied, since which equal constants share their memory changes as PyTensor compiles.
        constants = [copy.deepcopy(v.data) for v in ancestors(graphs) if isinstance(v, Constant)]
        return pytensor.dprint(graphs, file="str"), constants, list(self._terms), self.options, self.start

    def at(self, graphs: Sequence[Any], free: bool = False) -> list[Any]:
        """Graphs of the model's variables, as graphs of w or of u."""
        values = self._of_u if free else self._of_w
        pairs = {value: values[rv] for rv, value in self._values.items()}
        return graph_replace(_given(graphs, self._known), pairs, strict=False)

    def term(self, name: str, w: Array) -> Array:
        """A variable's log density at one w, not summed."""
        (graph,) = _unchecked(self.with_data(self.at([self._terms[name]])))
        return self._compile([self.w], [graph], _UNCOMPILED)(np.array(w))[0]

    def with_data(self, graphs: Sequence[Any], inputs: Mapping[Any, Any] | None = None) -> list[Any]:
        """With the data as they were, apart from those that become `inputs`."""
        constants = {
            v: pytensor.tensor.as_tensor(value) for v, value in self._data.items() if isinstance(v.type, pt.TensorType)
        }
        return graph_replace(list(graphs), constants | dict(inputs or {}), strict=False)

    def function(self, key: Hashable, build: Callable[[], tuple[Sequence[Any], Sequence[Any]]]) -> Any:
        """Compiled from the inputs and outputs that `build` gives."""
        with _ONE_AT_A_TIME:
            return self._compiled.get(key, lambda: self._compile(*build()))

    def _compile(self, inputs: Sequence[Any], outputs: Sequence[Any], mode: str | None = None) -> Any:
        outputs = self.with_data(outputs)
        # With generators of its own, it leaves the model's as they are.
        rngs = [v for v in ancestors(outputs) if isinstance(v, SharedVariable) and isinstance(v.type, RandomType)]
        outputs = graph_replace(outputs, [(v, pytensor.shared(np.random.default_rng(0))) for v in rngs], strict=False)
        with pm.Model(model=None):  # whatever model is open, a parameter out of range must give −∞
            function = pm.compile(list(inputs), outputs, on_unused_input="ignore", random_seed=0, mode=mode)
        function.trust_input = True
        return function

    def mapped(self, key: Hashable, build: Callable[[], Any], X: Array, *shared: Array, seed: int = 0) -> list[Array]:
        """The outputs that `build` gives, for each x in X as its first input.

        Compiling takes seconds, so where PyTensor can vectorise the graph, NumPy runs it on many x at once instead.
        """

        def made() -> tuple[Any, bool]:
            (x, *others), outputs = build()
            batch, outputs = pt.dmatrix(), _unchecked(self.with_data(outputs))
            if any(isinstance(v.owner.op, Scan) for v in ancestors(outputs) if v.owner):  # too slow in Python
                return self._compile([x, *others], outputs), False
            try:  # an output that does not depend on x must still have a row for each
                batched = vectorize_graph([out + pt.zeros_like(x[0], dtype=out.dtype) for out in outputs], {x: batch})
            except (NotImplementedError, ValueError):
                return self._compile([x, *others], outputs, _UNCOMPILED), False
            return self._compile([batch, *others], batched, _UNCOMPILED), True

        with _ONE_AT_A_TIME, np.errstate(all="ignore"):
            (function, batched), X = self._compiled.get(key, made), np.array(X, float, order="C")
            for i, rng in enumerate(function.get_shared()):
                rng.set_value(np.random.default_rng([seed, i]), borrow=True)
            found = [function(x, *shared) for x in ([X[part] for part in blocks(len(X), 1, 512)] if batched else X)]
        return [np.concatenate(part) if batched else np.array(part) for part in zip(*found, strict=True)]

    def _log_density(self, free: bool) -> tuple[list[Any], list[Any]]:
        x, powers, counts = self._u if free else self.w, pt.dvector("powers"), pt.dvector("counts")
        terms = dict(zip(self._terms, self.at(list(self._terms.values()), free), strict=True))
        if not isinstance(self.observed, str):
            terms[self.observed.name] = pt.where(counts > 0, counts * terms[self.observed.name].ravel(), 0)
        prior = pt.add(0.0, *(terms.pop(name).sum() for name in [*self.shapes, *self.prior_terms]))
        parts = [prior, pt.add(0.0, *(term.sum() for term in terms.values())), *[self._jacobian] * free]
        parts = [rewrite_pregrad(_copied([part]).outputs[0]) for part in self.with_data(parts)]
        outputs = [parts]
        if self.has_gradient:
            outputs.append([pt.grad(part, x, disconnected_inputs="ignore") for part in parts])
        # A term without power is left out, since 0 · ∞ is not 0.
        weighted = [[pt.where(pt.eq(powers[i], 0), 0, powers[i] * v) for i, v in enumerate(row)] for row in outputs]
        return [x, powers, counts], [pt.add(*row) for row in weighted]

    def target_values_and_gradients(self, X: Array, target: Target) -> Sequence[Array]:
        self._density(target.free)  # so that compiling is not taken for a slow call
        found = fill(
            np.empty((len(X), 1 + X.shape[1])), self._value_and_gradient, np.array(X, float, order="C"), *target
        )
        return found[:, 0], found[:, 1:]

    def _density(self, free: bool) -> Any:
        return self.function(("density", free), lambda: self._log_density(free))

    def _value_and_gradient(self, x: Array, free: bool, powers: Array, counts: Array) -> Array:
        function, row = self._density(free), np.full(1 + len(x), np.nan)
        # A matrix that is not positive definite raises one of these.
        with _ONE_AT_A_TIME, suppress(ValueError, AssertionError):
            found = function(x, powers, counts)
            row[0], row[1:] = found[0], found[1] if self.has_gradient else np.nan
        return row

    def _along_last_axis(self, key: str, of: Any, graph: Any, x: Array) -> Array:
        (found,) = self.mapped(key, lambda: ([of], [graph]), x.reshape(-1, x.shape[-1]))
        return found.reshape(x.shape[:-1] + found.shape[1:])

    def constrain(self, u: Array) -> Array:
        return self._along_last_axis("constrain", self._u, self._forward, u)

    def unconstrain(self, w: Array) -> Array:
        return self._along_last_axis("unconstrain", self.w, self._inverse, w)

    def log_jacobian(self, u: Array) -> Array:
        return self._along_last_axis("jacobian", self._u, self._jacobian, u)

    def to_reported(self, W: Array) -> Array:
        def build() -> tuple[list[Any], list[Any]]:
            return [self.w], [_joined(bambi.centred(split(self.w, self.shapes), self._centres, -1).values())]

        if not self._centres:
            return W
        return self.mapped("reported", build, W.reshape(-1, W.shape[-1]))[0].reshape(W.shape)

    def derived(self, W: Array) -> dict[str, Array]:
        if not self._derived:
            return {}
        found = self.mapped("deterministics", lambda: ([self.w], self.at(list(self._derived.values()))), W)
        return dict(zip(self._derived, found, strict=True))


class PyMCObserved(Observed):
    advice = "put every array that has one entry a row in a pm.Data"

    @classmethod
    def of(cls, program: PyMCProgram, model: Any, rv: Any) -> "PyMCObserved | str":
        if rv.ndim > 1 or getattr(rv.owner.op, "ndim_supp", 0):
            return f"{rv.name!r} is not one number a row"
        return cls(program, model, rv)

    def __init__(self, program: PyMCProgram, model: Any, rv: Any) -> None:
        self._program, self.name, op = program, rv.name, rv.owner.op
        self.y = np.atleast_1d(_value(model.rvs_to_values[rv])).astype(float)
        # Its parents are replaced, while it stays a random variable.
        self._rv = rv.owner.clone_with_new_inputs(program.at(rv.owner.inputs)).outputs[rv.index]
        self._find_inputs(model)
        self.support, self._y, self._formulas = _support(op, rv), pt.dvector("y"), []
        exact = [name for kind, name in _FAMILIES.items() if isinstance(op, kind)]
        self.family = exact[0] if exact else "other"
        if self.family == "binary":
            (p,) = op.dist_params(self._rv.owner)
            given = p.owner and p.owner.op == pt.sigmoid  # the log odds themselves keep a rare class's digits
            self._leaves = [p.owner.inputs[0] if given else pt.log(p) - pt.log1p(-p)]
        elif self.family == "classes":
            self._leaves = [pt.atleast_2d(pt.log(op.dist_params(self._rv.owner)[0]))]
        elif exact:
            self._leaves = list(op.dist_params(self._rv.owner))
        else:  # the parameters are whatever the log density needs that does not depend on y
            (self._log_prob,) = _unchecked([pm.logp(self._rv, self._y.astype(rv.dtype))])
            needed = truncated_graph_inputs([self._log_prob], [self._y])
            self._leaves = [v for v in needed if v is not self._y and not _is_fixed(v)]
            for kind in [kind for kind in _MOMENTS if isinstance(op, kind)]:
                self._formulas = list(_MOMENTS[kind](*op.dist_params(self._rv.owner)))
        self._by_row = [self._shape(v)[:1] == self.y.shape for v in self._leaves + self._formulas]

    def _find_inputs(self, model: Any) -> None:
        """The `inputs`, a variable for each, and the parts of the graph that each set of them replaces."""
        data: list[Any] = [v for v in model.data_vars if isinstance(v, SharedVariable)]
        formula = self._program.formula
        self.inputs = {v.name: v.get_value() for v in data} if formula is None else bambi.design(formula)
        self._variables = {
            name: pt.tensor(dtype=str(a.dtype), shape=(None,) * a.ndim) for name, a in self.inputs.items()
        }
        self._replaced: dict[Any, Any] = {v: self._variables[v.name] for v in data}
        if formula is not None:
            # Bambi writes its arrays into the graph, where only their values tell them apart.
            self.advice = "leave out HSGP terms, a response with inputs of its own, and Bambi's SPARSE_DOT"
            arrays = bambi.arrays_in_graph(formula, self.inputs, np.concatenate)
            for array, graph in zip(
                arrays, bambi.arrays_in_graph(formula, self._variables, pt.concatenate), strict=True
            ):
                for v in ancestors([self._rv]):
                    if isinstance(v, pt.TensorConstant) and np.array_equal(v.data.squeeze(), array.squeeze()):
                        self._replaced[v] = graph.reshape(v.data.shape).astype(v.dtype)

    def encoded(self, given: Any) -> Any:
        import pandas as pd

        if self._program.library != "Bambi":
            return given
        if self._program.formula is None:
            raise ValueError("A Bambi formula stays in the process that made it. Call from_pymc again in this one.")
        try:
            return bambi.design(self._program.formula, pd.DataFrame(given))
        except (KeyError, ValueError) as error:
            fault = f"they lack the column {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"The formula cannot be applied to the new rows: {fault}") from None

    def _shape(self, graph: Any) -> tuple[int, ...]:
        (shape,) = self._program.with_data([graph.shape])
        start = self._program.constrain(self._program.start)
        return tuple(_value(graph_replace(shape, {self._program.w: pt.as_tensor(start)}, strict=False)))

    def pointwise(self, W: Array) -> Array:
        return np.array([self._program.term(self.name, w).ravel() for w in W])

    def _at_rows(
        self, read: Callable[[Any], list[Any]], W: Array, data: Mapping[str, Array] | None, index: Array, seed: int = 0
    ) -> list[Array]:
        """`read(rows)` gives graphs with a first axis of that many rows. They are returned for each w, at `index`."""
        program, variables = self._program, {name: self._variables[name] for name in data or ()}

        def build() -> tuple[list[Any], list[Any]]:
            rows, inputs = pt.lvector("index"), list(variables.values())
            replaced = {old: new for old, new in self._replaced.items() if set(inputs) & set(ancestors([new]))}
            graphs = read(rows.shape[0]) if data else [graph[rows] for graph in read(len(self.y))]
            return [program.w, rows, *inputs], program.with_data(graphs, replaced)

        arrays = [array.astype(variables[name].dtype, "C", "same_kind") for name, array in (data or {}).items()]
        return program.mapped((read.__name__, *variables), build, W, index.astype("int64"), *arrays, seed=seed)

    def parameters(self, W: Array, data: Mapping[str, Array] | None, index: Array) -> list[Array]:
        def parameters(rows: Any) -> list[Any]:
            tails = [v.shape[1:] if by_row or self.family != "other" else v.shape for v, by_row in self._all()]
            return [pt.broadcast_to(v, (rows, *tail)) for (v, _), tail in zip(self._all(), tails, strict=True)]

        return self._at_rows(parameters, W, data, index)

    def _all(self) -> list[tuple[Any, bool]]:
        return list(zip(self._leaves + self._formulas, self._by_row, strict=True))

    def draw(self, W: Array, data: Mapping[str, Array] | None, index: Array, seed: int) -> Array:
        def draw(rows: Any) -> list[Any]:
            rv = change_dist_size(self._rv, (rows,))
            if isinstance(rv.owner.op, RandomVariable):  # PyTensor can vectorise it only if each parameter depends on w
                rng, size, *parameters = rv.owner.inputs
                parameters = [v + pt.zeros_like(self._program.w[0], dtype=v.dtype) for v in parameters]
                rv = rv.owner.op.make_node(rng, size, *parameters).outputs[1]
            return [rv]

        return self._at_rows(draw, W, data, index, seed)[0]

    def log_prob(self, y: Array, parameters: Sequence[Array]) -> Array:
        def build() -> tuple[list[Any], list[Any]]:
            """Each cell is a data set of one row."""
            grid, inputs, batched = pt.dmatrix("y"), [], {}
            for leaf, by_row in self._all()[: len(self._leaves)]:
                inputs.append(pt.tensor(dtype=leaf.dtype, shape=(None, *leaf.type.shape[by_row:])))
                batched[leaf] = pt.expand_dims(inputs[-1], (1, 2) if by_row else 1)
            return [grid, *inputs], [vectorize_graph(self._log_prob, batched | {self._y: grid[..., None]})[..., 0]]

        arrays = [np.ascontiguousarray(part) for part in [y.astype(float), *parameters[: len(self._leaves)]]]
        with _ONE_AT_A_TIME:
            return self._program.function("log_prob", build)(*arrays)[0]

    def moments(self, parameters: Sequence[Array]) -> Sequence[Array] | None:
        return [part.ravel() for part in parameters[-2:]] if self._formulas else None


def _copied(graphs: Sequence[Any]) -> Any:
    """With the same inputs. Rewriting works in place, and parts of a graph are shared with the user's model."""
    return FunctionGraph(outputs=list(graphs), clone=True, copy_inputs=False, copy_orphans=False)


def _unchecked(graphs: Sequence[Any]) -> list[Any]:
    """With −∞ in place of the error that a log density raises for a parameter out of range."""
    whole = _copied(graphs)
    in2out(local_check_parameter_to_ninf_switch).rewrite(whole)
    return list(whole.outputs)


def _check(model: Any) -> None:
    if not isinstance(model, pm.Model):
        raise ValueError(f"model must be a pymc.Model or a bambi.Model, got {type(model).__name__}.")
    if not model.free_RVs:
        raise ValueError("The model has no latent variable. Declare its weights inside `with pm.Model():`.")
    for rv in model.discrete_value_vars:
        raise discrete_latent(rv.name, "use pm.Mixture, or marginalize from pymc-extras")
    for rv in model.observed_RVs:
        inputs = [v.owner.op for v in ancestors([rv, model.rvs_to_values[rv]]) if v.owner]
        if any(isinstance(op, MinibatchRandomVariable | pm.data.MinibatchOp) for op in inputs):
            raise minibatch(f"The observed variable {rv.name!r}", "leave out pm.Minibatch and total_size")
    if not model.observed_RVs and not model.potentials:
        raise ValueError("The model observes nothing. Give its data to a variable, as observed=.")
    if any(rv.dtype != "float64" for rv in model.free_RVs):
        raise ValueError('The model is in float32, too coarse for derivatives. Build it with floatX = "float64".')


def _given(graphs: Sequence[Any], values: Mapping[Any, Any]) -> list[Any]:
    """With random variables replaced by their values."""
    return list(replace_rvs_by_values(list(graphs), rvs_to_values=dict(values)))


def _like(rv: Any, value: Any) -> Any:
    return rv.type.filter_variable(value)


def _joined(values: Iterable[Any]) -> Any:
    return pt.concatenate([value.ravel() for value in values])


def _value(graph: Any) -> Array:
    """Of a graph without inputs, computed in Python, which takes no compiler."""
    return np.asarray(graph.eval(mode=_UNCOMPILED))


def _is_fixed(variable: Any) -> bool:
    """Whether it is one constant number, or no array at all."""
    if not isinstance(variable.type, pt.TensorType):
        return True
    return all(variable.broadcastable) and all(isinstance(v, Constant) for v in ancestors([variable]) if not v.owner)


def _log_prior_mass(model: Any) -> float | None:
    if any(isinstance(rv.owner.op, pm.Flat | pm.HalfFlat) for rv in model.free_RVs):
        return np.inf
    for rv in model.free_RVs:
        # Another transform than the default may cut the prior, as `ordered` does; a user's own density may be anything.
        transform, usual = model.rvs_to_transforms[rv], pm.distributions.transforms._default_transform(rv.owner.op, rv)
        own = type(rv.owner.op).__name__.startswith(("Custom", "ICAR"))
        if own or not (transform is None or type(transform) is type(usual)):
            return None
    return 0.0


def _support(op: Any, rv: Any) -> Support:
    if isinstance(op, pm.Bernoulli | pm.Categorical):
        return Classes(2 if isinstance(op, pm.Bernoulli) else int(_value(op.dist_params(rv.owner)[0].shape[-1])))
    if rv.dtype != "float64":
        return Counts()
    return Real(0) if isinstance(op, PositiveContinuous) else Real(0, 1) if isinstance(op, UnitContinuous) else Real()
