"""Rewriting and compiling PyTensor graphs, without touching those of the user's model."""

import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.utils import local_check_parameter_to_ninf_switch, replace_rvs_by_values
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, FunctionGraph, graph_replace, vectorize_graph
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.scan.op import Scan
from pytensor.tensor.random.type import RandomType

from bayesapprox.numerics.arrays import Array, blocks
from bayesapprox.posteriors.program import FunctionCache

#: A compiled function keeps its working memory between calls.
ONE_AT_A_TIME = threading.RLock()
UNCOMPILED = "FAST_COMPILE"


class Graphs:
    """Compiles graphs of a model when they are first used, with its data as they were when this was made."""

    def _copy_data(self, model: Any) -> None:
        """So that a later pm.set_data changes nothing here."""
        self._compiled = FunctionCache()
        shared = [v for v in ancestors(list(model.named_vars.values())) if isinstance(v, SharedVariable)]
        self._data = {v: v.get_value() for v in shared if isinstance(v.type, pt.TensorType) or _has_dims(v)}

    def with_own_data(self, graphs: Sequence[Any], inputs: Mapping[Any, Any] | None = None) -> list[Any]:
        """With the data as they were, apart from those that become `inputs`."""
        values = {v: pt.as_tensor(value) for v, value in self._data.items()} | dict(inputs or {})
        replaced = {v: like(v, value) if _has_dims(v) else value for v, value in values.items()}
        return plain(graph_replace(list(graphs), replaced, strict=False))

    def function(self, key: Hashable, build: Callable[[], tuple[Sequence[Any], Sequence[Any]]]) -> Any:
        """Compiled from the inputs and outputs that `build` gives."""
        with ONE_AT_A_TIME:
            return self._compiled.get(key, lambda: self._compile(*build()))

    def _compile(self, inputs: Sequence[Any], outputs: Sequence[Any], mode: str | None = None) -> Any:
        outputs = self.with_own_data(outputs)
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
            batch, outputs = pt.dmatrix(), unchecked(self.with_own_data(outputs))
            if any(isinstance(v.owner.op, Scan) for v in ancestors(outputs) if v.owner):  # too slow in Python
                return self._compile([x, *others], outputs), False
            try:  # an output that does not depend on x must still have a row for each
                batched = vectorize_graph([out + pt.zeros_like(x[0], dtype=out.dtype) for out in outputs], {x: batch})
            except (NotImplementedError, ValueError):
                return self._compile([x, *others], outputs, UNCOMPILED), False
            return self._compile([batch, *others], batched, UNCOMPILED), True

        with ONE_AT_A_TIME, np.errstate(all="ignore"):
            (function, batched), X = self._compiled.get(key, made), np.array(X, float, order="C")
            for i, rng in enumerate(function.get_shared()):
                rng.set_value(np.random.default_rng([seed, i]), borrow=True)
            found = [function(x, *shared) for x in ([X[part] for part in blocks(len(X), 1, 512)] if batched else X)]
        return [np.concatenate(part) if batched else np.array(part) for part in zip(*found, strict=True)]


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


def evaluated(graph: Any) -> Array:
    """Of a graph without inputs, computed in Python, which takes no compiler."""
    return np.asarray(plain([graph])[0].eval(mode=UNCOMPILED))


def is_fixed(variable: Any) -> bool:
    """Whether it is one constant number, or no array at all."""
    if not isinstance(variable.type, pt.TensorType):
        return True
    return all(variable.broadcastable) and all(isinstance(v, Constant) for v in ancestors([variable]) if not v.owner)
