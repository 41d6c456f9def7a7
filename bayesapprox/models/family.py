"""What a table, the command line and the estimators need to know of a model. Its file lists it in `FAMILIES`.

A family goes in `models/`. Subclass `Regression` for an energy ρ of the standardised residual, and give `_rho`,
`_rho_derivative` and `_rho_curvature`; `robust.py` has examples. Set `convex_in_output = True` only if ρ is convex,
since that spares the search for other modes, and `smooth = True` if it has derivatives of every order. For another
kind of y, subclass `OutputModel`, as `poisson.py` does; `weibull.py` shows how to add a weight of its own. End with
`FAMILIES = [Family(name, TheClass, task, description)]`.
"""

import inspect
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

#: What the target holds.
Task = Literal["binary", "multiclass", "regression", "counts", "ordered", "times"]


@dataclass(frozen=True)
class Family:
    """`model` is its class, and `description` names it in a sentence."""

    name: str
    model: type[Any]
    task: Task
    description: str
    #: What a coefficient adds to, in words. It may name the {target}, and its {positive} or {baseline} class.
    link: str = "{target}"
    #: What exp(coefficient) is called, where it means something.
    ratio: str | None = None
    #: A sentence on the default prior of its own weights.
    own_prior: str | None = None

    def takes(self, keyword: str) -> bool:
        """Whether its class has this argument, such as "offset"."""
        return keyword in self._keywords

    @cached_property
    def _keywords(self) -> frozenset[str]:
        return frozenset(inspect.signature(self.model.__init__).parameters)
