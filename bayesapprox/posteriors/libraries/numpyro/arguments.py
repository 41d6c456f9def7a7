"""The arguments of a NumPyro model. Compiled functions take their arrays as inputs, and so serve other data too."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

from bayesapprox.core.autodiff import is_same_constant, traceable
from bayesapprox.core.density import check_data_names

#: While a function is being traced: what stands for some of the arguments' leaves, by their places.
_STAND_INS: ContextVar[Mapping[int, Any]] = ContextVar("stand_ins")


class Arguments:
    """`named` holds them all by name. Arrays are kept as private copies in NumPy, with floats in float64."""

    #: The places, among the leaves of `named`, of those that compiled functions take as inputs.
    _traced: Sequence[int] = ()
    _structure: Any

    def __init__(self, model: Any, args: Any, kwargs: Mapping[str, Any]) -> None:
        if not isinstance(args, tuple | list) or not isinstance(kwargs, Mapping):
            raise ValueError("args must be a tuple of the model's arguments, such as (X, y), and kwargs a dict.")
        while isinstance(model, handlers.Messenger):
            model = model.fn
        parameters = inspect.signature(model).parameters.values()
        by_place = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
        self.positional = [by_place[i] if i < len(by_place) else f"args[{i}]" for i in range(len(args))]
        given = dict(zip(self.positional, args, strict=True)) | dict(kwargs)
        optional = [each.name for each in parameters if each.default is not each.empty]
        self._known = list(dict.fromkeys([*given, *optional]))
        self.named: dict[str, Any] = {}
        #: The arguments that the user gave as JAX arrays, which the model gets as such.
        self._in_jax: set[str] = set()
        self._take(given)

    def _take(self, given: Mapping[str, Any]) -> None:
        self._in_jax = self._in_jax | {name for name, value in given.items() if _holds_jax_arrays(value)}
        self.named = self.named | {
            name: jax.tree.map(_own_copy, value, is_leaf=_is_leaf) for name, value in given.items()
        }
        self._leaves, self._structure = jax.tree.flatten(list(self.named.values()), _is_leaf)

    def replaced(self, named: Mapping[str, Any]) -> "Arguments":
        """A list serves in place of an array."""
        check_data_names(named, self._known, "the model's arguments")
        other = copy.copy(self)
        was_array = {name for name, old in self.named.items() if isinstance(old, np.ndarray)}
        as_arrays = {
            name: np.asarray(named[name]) for name in was_array & named.keys() if isinstance(named[name], list)
        }
        other._take({**named, **as_arrays})
        return other

    def __getstate__(self) -> dict[str, Any]:
        """JAX's own pickle would round the `inputs` to 32 bits."""
        return {name: value for name, value in vars(self).items() if name != "inputs"}

    def find_inputs(self, run: Callable[[], Any]) -> None:
        """Decide which arrays can be inputs, by trying them in `run`, which calls the model."""
        vars(self).pop("inputs", None)
        self._traced = traceable(with_inputs(run), dict(enumerate(self._leaves)))

    def adopt_inputs(self, other: "Arguments") -> bool:
        """Whether what was compiled for the other arguments serves these. If so, these get the same inputs."""
        if list(self.named) != list(other.named) or self._structure != other._structure:
            return False
        for place, (own, old) in enumerate(zip(self._leaves, other._leaves, strict=True)):
            if not (_type(own) == _type(old) if place in other._traced else is_same_constant(own, old)):
                return False
        vars(self).pop("inputs", None)
        self._traced = other._traced
        return True

    @cached_property
    def inputs(self) -> dict[int, Any]:
        """What a function made by `with_inputs` takes first. It is kept on the device, so that no call copies it."""
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            return {place: jax.device_put(self._leaves[place]) for place in self._traced}

    @property
    def current_inputs(self) -> Mapping[int, Any]:
        """For one compiled function to pass to another."""
        stand_ins = _STAND_INS.get(None)
        return self.inputs if stand_ins is None else stand_ins

    def for_call(self, changes: Mapping[str, Any] | None = None) -> tuple[list[Any], dict[str, Any]]:
        """The model's args and kwargs, with some changed."""
        stand_ins = _STAND_INS.get({})
        leaves = [stand_ins.get(place, leaf) for place, leaf in enumerate(self._leaves)]
        given = dict(zip(self.named, jax.tree.unflatten(self._structure, leaves), strict=True)) | dict(changes or {})
        given |= {name: jax.tree.map(_to_jax, given[name]) for name in self._in_jax}
        return [given.pop(name) for name in self.positional], given


def with_inputs(function: Callable[..., Any]) -> Callable[..., Any]:
    """With a new first argument, `Arguments.inputs`, which the model gets in place of its own data."""

    def wrapped(inputs: Mapping[int, Any], *arguments: Any, **keywords: Any) -> Any:
        token = _STAND_INS.set(inputs)
        try:
            return function(*arguments, **keywords)
        finally:
            _STAND_INS.reset(token)

    return wrapped


def _is_leaf(value: Any) -> bool:
    """A list of numbers is one constant, and not so many inputs."""
    return isinstance(value, list | tuple) and all(isinstance(leaf, int | float) for leaf in jax.tree.leaves(value))


def _type(leaf: Any) -> Any:
    return (leaf.shape, leaf.dtype) if isinstance(leaf, np.ndarray) else isinstance(leaf, float)


def _holds_jax_arrays(value: Any) -> bool:
    return any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value))


def _own_copy(value: Any) -> Any:
    """An array or a pandas column as a new NumPy array, with any floats in float64."""
    if isinstance(value, list):
        return copy.deepcopy(value)
    if not isinstance(value, np.ndarray | jax.Array) and getattr(value, "ndim", None) != 1:
        return value
    return np.array(value, float if np.asarray(value).dtype.kind == "f" else None)


def _to_jax(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    with jax.ensure_compile_time_eval():  # The model can then still hand its data to NumPy.
        return jnp.asarray(value)
