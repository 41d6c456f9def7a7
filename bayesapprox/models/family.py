"""What a table, the command line and the estimators need to know of a model. Its file lists it in `FAMILIES`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from bayesapprox.numerics.arrays import Array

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
    #: In a regression, the noise that suits some residuals.
    residual_scale: Callable[[Array], float] = lambda residuals: np.sqrt(np.mean(residuals**2))

    def takes(self, keyword: str) -> bool:
        """Whether its class has this argument, such as "offset"."""
        return keyword in inspect.signature(self.model.__init__).parameters
