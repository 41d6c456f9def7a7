"""Computing once for each data set the parts of a function that depend on the data alone.

A compiler folds such parts away where the data are constants. Where they are inputs, every call would pay for them,
and the log factorials of a Poisson likelihood cost twice as much as the rest of its gradient.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core

from bayesapprox.posteriors.libraries.numpyro.batches import jit


class Hoisted:
    """`function(data, w)`, as `self(self.prepare(data), data, w)`. It is made from an example of both arguments."""

    def __init__(self, function: Callable[[Any, Any], Any], data: Any, w: Any) -> None:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(data, w)
        jaxpr = closed.jaxpr
        self._structure = jax.tree.structure(shapes)
        of_data = set(jaxpr.invars[:-1])
        late = {jaxpr.invars[-1]}
        early_steps = []
        late_steps = []
        for step in jaxpr.eqns:
            given = _variables(step.invars)
            # A broadcast is free inside a loop, and would take memory if it were stored.
            spreads_data = step.primitive.name == "broadcast_in_dim" and given & of_data
            if given & late or step.effects or spreads_data:
                late.update(step.outvars)
                late_steps.append(step)
            elif given & of_data:
                of_data.update(step.outvars)
                early_steps.append(step)
            else:  # It depends on constants alone, and either part may need it.
                early_steps.append(step)
                late_steps.append(step)
        needed = _variables([*jaxpr.outvars, *(each for step in late_steps for each in step.invars)])
        kept = [each for step in early_steps for each in step.outvars if each in of_data and each in needed]
        early = jaxpr.replace(invars=jaxpr.invars[:-1], eqns=early_steps, outvars=kept)
        self._early = jit(core.jaxpr_as_fun(core.ClosedJaxpr(early, closed.consts)))
        rest = jaxpr.replace(invars=[*kept, *jaxpr.invars], eqns=late_steps)
        self._late = jax.jit(core.jaxpr_as_fun(core.ClosedJaxpr(rest, closed.consts)))

    def prepare(self, data: Any) -> list[Any]:
        return self._early(*jax.tree.leaves(data))

    def __call__(self, prepared: list[Any], data: Any, w: Any) -> Any:
        return jax.tree.unflatten(self._structure, self._late(*prepared, *jax.tree.leaves(data), w))


def _variables(atoms: Any) -> set[Any]:
    return {each for each in atoms if not isinstance(each, core.Literal)}
