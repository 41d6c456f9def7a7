"""Work that several methods of one comparison would each do alike is done once."""

import functools
import pickle
import time
from collections.abc import Callable, Hashable
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import numpy as np

from bayesapprox.core.density import Density, Unconstrained

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class _Done(NamedTuple):
    result: Any
    evaluations: int
    seconds: float


def shared_work(
    function: Callable[Concatenate[Density, Arguments], Result],
) -> Callable[Concatenate[Density, Arguments], Result]:
    """Keep the function's results in the density's `findings`, and give them again for the same arguments.

    The function must have no effect but its evaluations, and its callers must not change its result. Each caller is
    charged the evaluations, so that neither its values nor its cost depend on who came first. A result for which
    random numbers were drawn belongs to its caller's seed, and is not kept.
    """

    @functools.wraps(function)
    def sharing(density: Density, /, *arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        findings = density._findings
        if not (findings and density._meter and (density is density.declared or isinstance(density, Unconstrained))):
            return function(density, *arguments, **named)
        given = [*arguments, *named.values()]
        key = function, _identity(density), tuple(named), *map(_as_key, given)
        done = findings.shared_work.get(key)
        if done and done.evaluations <= density.meter.left:
            density.meter.charge(done.evaluations)
            findings.seconds_saved += done.seconds
            return done.result
        random_state = _random_state(given)
        spent = density.meter.spent
        began = time.perf_counter()
        result = function(density, *arguments, **named)
        if _random_state(given) == random_state:
            findings.shared_work[key] = _Done(result, density.meter.spent - spent, time.perf_counter() - began)
        return result

    return sharing


def _identity(density: Density) -> Hashable:
    """It is the same for all the working copies of one density in one system of coordinates."""
    coordinates = density._jacobian if isinstance(density, Unconstrained) else "declared"
    return density.declared.unmetered(), coordinates, density.noise, density.space.init.tobytes()


def _as_key(argument: Any) -> Hashable:
    if isinstance(argument, np.ndarray):
        return argument.shape, argument.tobytes()
    return None if isinstance(argument, np.random.Generator) else argument


def _random_state(arguments: list[Any]) -> bytes:
    return pickle.dumps([each.bit_generator.state for each in arguments if isinstance(each, np.random.Generator)])
