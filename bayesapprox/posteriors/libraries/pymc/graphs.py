"""Rewriting and compiling PyTensor graphs, without touching those of the user's model."""

import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.utils import local_check_parameter_to_ninf_switch, replace_rvs_by_values
from pytensor.compile import Mode, SharedVariable, get_mode
from pytensor.graph import Constant, FunctionGraph, graph_replace, vectorize_graph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scan.op import Scan
from pytensor.tensor.random.type import RandomType

from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.posteriors.libraries.pymc.contents import Contents
from bayesapprox.posteriors.program import FunctionCache

#: A compiled function keeps its working memory between calls.
ONE_AT_A_TIME = threading.RLock()
#: A place among PyTensor's rewrites that comes after all those which join sums and products.
_AFTER_SIMPLIFYING = 48


@node_rewriter([pt.add, pt.mul])
def _in_pairs(_: Any, node: Any) -> list[Any] | None:
    """Uncompiled, a sum or product of more than two arrays would take one Python call for each element."""
    if len(node.inputs) <= 2:
        return None
    return [reduce(node.op, [term.astype(node.outputs[0].dtype) for term in node.inputs])]


#: The mode in which NumPy runs a graph, one operation at a time.
UNCOMPILED = get_mode("FAST_COMPILE").register((in2out(_in_pairs), _AFTER_SIMPLIFYING))


class Graphs:
    """Compiles graphs of a model when they are first used. Its data are their last inputs, so they serve other data."""

    model: Contents
    #: The value of each of the model's `inputs`.
    data: Mapping[Any, Array]

    def _begin(self, model: Contents) -> None:
        self.model = model
        self.data = {v: model.values[v] for v in model.inputs}
        self._compiled = FunctionCache()
        self._data_inputs = {v: pt.tensor(v.name, dtype=v.dtype, shape=v.type.shape) for v in model.inputs}

    def with_inputs(self, graphs: Sequence[Any], inputs: Mapping[Any, Any] | None = None) -> list[Any]:
        """Without shared data. Those that are not among the given `inputs` become the usual inputs, or constants."""
        constants = {v: pt.as_tensor(value) for v, value in self.model.values.items() if v not in self._data_inputs}
        values = constants | self._data_inputs | dict(inputs or {})
        # PyMC may have cloned a shared variable, and a clone has the same container.
        originals = {id(v.container): v for v in self.model.values}
        for v in ancestors(graphs):
            if isinstance(v, SharedVariable) and id(v.container) in originals:
                values[v] = values[originals[id(v.container)]]
        replaced = {v: like(v, value) if _has_dims(v) else value for v, value in values.items()}
        return plain(graph_replace(list(graphs), replaced, strict=False))

    def evaluate(
        self, key: Hashable, build: Callable[[], Any], *arguments: Array, mode: Mode | None = UNCOMPILED
    ) -> Any:
        """The outputs that `build` gives, at these values of its inputs."""
        with ONE_AT_A_TIME, np.errstate(all="ignore"):
            function = self._compiled.get(key, lambda: self._compile(*build(), mode=mode))
            _seed(function, 0)
            return function(*arguments, *self.data.values())

    def _compile(self, inputs: Sequence[Any], outputs: Sequence[Any], *, mode: Mode | None = None) -> Any:
        inputs = [*inputs, *self._data_inputs.values()]
        outputs = self.with_inputs(outputs)
        # With generators of its own, it leaves the model's as they are.
        rngs = [v for v in ancestors(outputs) if isinstance(v, SharedVariable) and isinstance(v.type, RandomType)]
        outputs = graph_replace(outputs, [(v, pytensor.shared(np.random.default_rng(0))) for v in rngs], strict=False)
        # Where PyTensor finds no BLAS to link, as after pip, its BLAS operations are slower than NumPy's products.
        mode = mode or get_mode(None).excluding("BlasOpt")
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
            batch, outputs = pt.dmatrix(), unchecked(self.with_inputs(outputs))
            if any(isinstance(v.owner.op, Scan) for v in ancestors(outputs) if v.owner):  # too slow in Python
                return self._compile([x, *others], outputs), False
            try:  # an output that does not depend on x must still have a row for each
                batched = vectorize_graph([out + pt.zeros_like(x[0], dtype=out.dtype) for out in outputs], {x: batch})
            except (NotImplementedError, TypeError, ValueError):  # A sparse product raises TypeError.
                return self._compile([x, *others], outputs, mode=UNCOMPILED), False
            return self._compile([batch, *others], batched, mode=UNCOMPILED), True

        with ONE_AT_A_TIME, np.errstate(all="ignore"):
            (function, batched), X = self._compiled.get(key, made), np.array(X, float, order="C")
            _seed(function, seed)
            shared = *shared, *self.data.values()
            found = [function(x, *shared) for x in ([X[part] for part in blocks(len(X), 1, 512)] if batched else X)]
        return [np.concatenate(part) if batched else np.array(part) for part in zip(*found, strict=True)]


class Hoisted:
    """A compiled function of one point. The parts that depend on the data alone are computed once for each data set.

    The log factorials of a Poisson likelihood, for one, cost more than the rest of its gradient.
    """

    def __init__(self, graphs: Graphs, inputs: Sequence[Any], output: Any) -> None:
        of_data = set(graphs._data_inputs.values())
        varying = set(inputs)
        used = []
        for node in toposort([output]):
            if not varying.isdisjoint(node.inputs):
                varying.update(node.outputs)
                used += node.inputs
            elif not of_data.isdisjoint(node.inputs):
                of_data.update(node.outputs)
        fixed = [v for v in dict.fromkeys(used) if v in of_data and v.owner and type(v.type) is pt.TensorType]
        stand_ins = [v.type() for v in fixed]
        late = graph_replace(output, dict(zip(fixed, stand_ins, strict=True)), strict=False)
        self._early = graphs._compile([], fixed, mode=UNCOMPILED) if fixed else None
        self._late = graphs._compile([*inputs, *stand_ins], [late])
        if hasattr(self._late.vm, "allow_gc"):  # Its working arrays are then kept, and not allocated at each call.
            self._late.vm.allow_gc = False

    def prepare(self, data: Sequence[Array]) -> list[Array]:
        with ONE_AT_A_TIME, np.errstate(all="ignore"):
            return [*(map(np.array, self._early(*data)) if self._early else ()), *data]

    def __call__(self, found: Array, X: Array, *others: Array) -> None:
        """Fill a row of `found` for each x in X. `others` are the other inputs, followed by what `prepare` gave."""
        # The function's own call costs as much as a small model does, so its machine is run directly.
        point, *other_cells = (cell.storage for cell in self._late.input_storage)
        output = self._late.output_storage[0].storage
        run = self._late.vm
        with ONE_AT_A_TIME:
            for cell, value in zip(other_cells, others, strict=False):
                cell[0] = value
            for i, x in enumerate(X):
                point[0] = x
                try:
                    run()
                    found[i] = output[0]
                except (ValueError, AssertionError):  # A matrix that is not positive definite raises these.
                    found[i] = np.nan


def _seed(function: Any, seed: int) -> None:
    for i, rng in enumerate(function.get_shared()):
        rng.set_value(np.random.default_rng([seed, i]), borrow=True)


def copied(graphs: Sequence[Any]) -> Any:
    """With the same inputs. Rewriting works in place, and parts of a graph are shared with the user's model."""
    return FunctionGraph(outputs=list(graphs), clone=True, copy_inputs=False, copy_orphans=False)


def unchecked(graphs: Sequence[Any]) -> list[Any]:
    """With −∞ in place of the error that a log density raises for a parameter out of range."""
    whole = copied(graphs)
    in2out(local_check_parameter_to_ninf_switch).rewrite(whole)
    return list(whole.outputs)


def with_values(graphs: Sequence[Any], values: Mapping[Any, Any]) -> list[Any]:
    """With random variables replaced by their values."""
    return plain(replace_rvs_by_values(list(graphs), rvs_to_values=dict(values)))


def _has_dims(variable: Any) -> bool:
    """Whether it is of `pymc.dims`, where axes go by name."""
    return hasattr(variable.type, "dims")


def plain(graphs: Sequence[Any]) -> list[Any]:
    """With any operations on named axes rewritten as ordinary ones."""
    if not any(map(_has_dims, ancestors(graphs))):
        return list(graphs)
    whole = copied([graph.values if _has_dims(graph) else graph for graph in graphs])
    return list(rewrite_graph(whole, include=("lower_xtensor",)).outputs)


def like(variable: Any, value: Any) -> Any:
    """An ordinary tensor, with the type of a model's variable."""
    if _has_dims(variable):
        from pytensor.xtensor import as_xtensor

        value = as_xtensor(pt.specify_shape(value, variable.type.shape), dims=variable.type.dims)
    return variable.type.filter_variable(value)


def is_index(variable: Any, node: Any) -> bool:
    """Whether the node indexes an array by the variable. Which classes do that varies with PyTensor's version."""
    return "Subtensor" in type(node.op).__name__ and variable in node.inputs[1:]


def joined(values: Iterable[Any]) -> Any:
    return pt.concatenate([value.ravel() for value in plain(list(values))])


def is_fixed(variable: Any) -> bool:
    """Whether it is one constant number, or no array at all."""
    if not isinstance(variable.type, pt.TensorType):
        return True
    return all(variable.broadcastable) and all(isinstance(v, Constant) for v in ancestors([variable]) if not v.owner)
