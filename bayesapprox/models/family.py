"""What a table, the command line and the estimators need to know of a model. Its file lists it in `FAMILIES`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from bayesapprox.numerics.arrays import Array

#: What the target holds.
Task = Literal["binary", "multiclass", "regression", "counts"]


@dataclass(frozen=True)
class Family:
    """`model` is its class, and `description` names it in a sentence."""

    name: str
    model: type[Any]
    task: Task
    description: str
    #: In a regression, the noise that suits some residuals.
    residual_scale: Callable[[Array], float] = lambda residuals: np.sqrt(np.mean(residuals**2))
