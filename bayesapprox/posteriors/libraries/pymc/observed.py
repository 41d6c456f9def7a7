"""The observed variable of a PyMC model, row by row."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import PositiveContinuous, UnitContinuous
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.abstract import MeasurableOp
from pytensor.graph import vectorize_graph
from pytensor.graph.traversal import ancestors, toposort, truncated_graph_inputs
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Shape

from bayesapprox.models.supports import Classes, Counts, Real, Support
from bayesapprox.numerics.arrays import Array
from bayesapprox.posteriors.libraries.pymc import bambi, normalised
from bayesapprox.posteriors.libraries.pymc.graphs import is_fixed, is_index, plain, unchecked
from bayesapprox.posteriors.libraries.pymc.model import PyMCDensity
from bayesapprox.posteriors.program import Observed, censored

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


class PyMCObserved(Observed):
    advice = "put every array that has one entry a row in a pm.Data"

    @classmethod
    def of(cls, program: PyMCDensity, rv: Any) -> "PyMCObserved | str":
        parts = list(normalised.parts(program.model, rv))
        if rv.ndim > 1 or getattr(plain([rv])[0].owner.op, "ndim_supp", 0):
            return f"{rv.name!r} is not one number a row"
        if rv.dtype == "float64" and any(isinstance(op, pm.Censored) for op in parts):
            return censored(rv.name)
        return cls(program, rv)

    def __init__(self, program: PyMCDensity, rv: Any) -> None:
        self._program = program
        self.name = rv.name
        self.normalised = normalised.is_normalised(program.model, rv)
        # Its parents are replaced, while it stays a random variable.
        (self._rv,) = program.at([rv.owner.clone().outputs[rv.index]])
        op = self._rv.owner.op
        self._find_inputs()
        self._y = pt.dvector("y")
        self._formulas = []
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
            (self._log_prob,) = unchecked([pm.logp(self._rv, self._y.astype(rv.dtype))])
            needed = truncated_graph_inputs([self._log_prob], [self._y])
            self._leaves = [v for v in needed if v is not self._y and not is_fixed(v)]
            for kind in [kind for kind in _MOMENTS if isinstance(op, kind)]:
                self._formulas = list(_MOMENTS[kind](*op.dist_params(self._rv.owner)))
        self._read_data()

    def on(self, program: PyMCDensity) -> "PyMCObserved":
        """In the same model with other data."""
        other = copy.copy(self)
        other._program = program
        other.inputs = {v.name: program.data[v] for v in program.model.data_vars}
        other._read_data()
        return other

    def _read_data(self) -> None:
        program = self._program
        self.y = np.atleast_1d(program.observed_values[self.name]).astype(float)

        def build() -> tuple[list[Any], list[Any]]:
            return [program.w], [v.shape for v in self._leaves + self._formulas]

        shapes = [tuple(shape) for shape in program.evaluate("shapes", build, program.constrain(program.start))]
        self._by_row = tuple(shape[:1] == self.y.shape for shape in shapes)
        self.support = self._support(self._rv.owner.op, shapes)

    def _support(self, op: Any, shapes: Sequence[tuple[int, ...]]) -> Support:
        if self.family in ("binary", "classes"):
            return Classes(2 if self.family == "binary" else int(shapes[0][-1]))
        if self._rv.dtype != "float64":
            return Counts()
        if isinstance(op, PositiveContinuous):
            return Real(0)
        return Real(0, 1) if isinstance(op, UnitContinuous) else Real()

    def _find_inputs(self) -> None:
        """The `inputs`, a variable for each, and the parts of the graph that each set of them replaces."""
        model = self._program.model
        data = model.data_vars
        formula = self._program.formula
        self.inputs = {v.name: self._program.data[v] for v in data} if formula is None else bambi.design(formula)
        self._variables = {
            name: pt.tensor(dtype=str(a.dtype), shape=(None,) * a.ndim) for name, a in self.inputs.items()
        }
        self._replaced: dict[Any, Any] = {v: self._variables[v.name] for v in data}
        if formula is not None:
            self.advice = "leave out HSGP terms, a response with inputs of its own, and Bambi's SPARSE_DOT"
            self._replaced = self._constants(formula, model)

    def _constants(self, formula: Any, model: Any) -> dict[Any, Any]:
        """Bambi writes its arrays into the graph. Each is found by its values, and among equals by how it is used."""
        arrays = list(bambi.arrays_in_graph(formula, self.inputs, np.concatenate))
        graphs = [graph for graph, _ in bambi.arrays_in_graph(formula, self._variables, pt.concatenate)]
        found = {}
        for constant, use in bambi.uses(model, model[self.name]).items():
            if not isinstance(constant.data, np.ndarray):  # SPARSE_DOT joins all the groups in one sparse matrix.
                continue
            values = constant.data.squeeze()
            equal = [i for i, (array, _) in enumerate(arrays) if np.array_equal(values, np.squeeze(array))]
            if len(equal) > 1 or (values == 1).all():  # a group's intercept has a column of ones, which is no input
                equal = [i for i in equal if use in arrays[i][1]]
            if len(equal) == 1:
                found[constant] = graphs[equal[0]].reshape(constant.data.shape).astype(constant.dtype)
        return found

    def may_be_negative(self, key: str) -> bool:
        """Whether it becomes a float before anything takes it for an index or a count."""
        whole = {old for old, new in self._replaced.items() if self._variables[key] in ancestors([new])}
        for node in toposort([self._rv]):
            if isinstance(node.op, Shape):
                continue
            for variable in whole.intersection(node.inputs):
                if is_index(variable, node) or (isinstance(node.op, MeasurableOp) and variable.dtype != "float64"):
                    return False
                whole.update(out for out in node.outputs if "int" in getattr(out, "dtype", ""))
        return True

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

    def pointwise(self, W: Array) -> Array:
        return np.array([self._program.term(self.name, w).ravel() for w in W])

    def _at_rows(
        self, read: Callable[[Any], list[Any]], W: Array, data: Mapping[str, Array] | None, index: Array, seed: int = 0
    ) -> list[Array]:
        """`read(rows)` gives graphs with a first axis of that many rows. They are returned for each w, at `index`."""
        program, variables = self._program, {name: self._variables[name] for name in data or ()}

        def build() -> tuple[list[Any], list[Any]]:
            rows = pt.lvector("index")
            count = pt.lscalar("count")
            inputs = list(variables.values())
            replaced = {old: new for old, new in self._replaced.items() if set(inputs) & set(ancestors([new]))}
            graphs = read(rows.shape[0]) if data else [graph[rows] for graph in read(count)]
            return [program.w, rows, count, *inputs], program.with_inputs(graphs, replaced)

        arrays = [array.astype(variables[name].dtype, "C", "same_kind") for name, array in (data or {}).items()]
        key = read.__name__, self._by_row, *variables
        return program.mapped(key, build, W, index.astype("int64"), np.array(len(self.y), "int64"), *arrays, seed=seed)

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
        return self._program.evaluate(("log_prob", self._by_row), build, *arrays, mode=None)[0]

    def moments(self, parameters: Sequence[Array]) -> Sequence[Array] | None:
        return [part.ravel() for part in parameters[-2:]] if self._formulas else None
