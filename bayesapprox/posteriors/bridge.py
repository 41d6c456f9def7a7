"""The posterior of a model that was written for another library, made from what its `Program` can do."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any, Self

import numpy as np

from bayesapprox.core.density import Density, Unconstrained
from bayesapprox.core.errors import UnknownNormaliser
from bayesapprox.core.space import Space
from bayesapprox.core.temperatures import TEMPERINGS
from bayesapprox.numerics.arrays import Array, show
from bayesapprox.numerics.bounds import Bounds
from bayesapprox.posteriors.observed import ObservedModel
from bayesapprox.posteriors.predicts import Predicts
from bayesapprox.posteriors.program import Derives, HasPointwise, Program, Splits, Target, Tempers, near

#: A u that stands for a bound itself: 10⁻¹¹ from it, where a gradient still has five digits.
_AT_THE_WALL = 25.0
#: A step in u that is far below any posterior's width, and well above rounding.
_BESIDE = 1e-10


@dataclass(frozen=True)
class Bridge:
    """An entry of the registry. `open(model, **options)` gives the posterior of a model that it `recognises`."""

    name: str
    open: Callable[..., "Bridged"]
    recognises: Callable[[Any], bool]


def require(extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise ImportError(f'from_{extra} needs the {extra} extra: run pip install ".[{extra}]" in the clone.')


def bridged(program: Program) -> "Bridged":
    """At β = 1, and of the kind that can do all that the program can."""
    space = _space(program)
    if isinstance(program, Splits):
        observed, alone = program.observed, len(program.observed_names) == 1
        model = observed if isinstance(observed, str) else ObservedModel.of(observed, space, alone)
        if isinstance(model, str):
            return SplitBridged(program, space, model)
        return PredictiveBridged(program, space, model)
    kind = Pointwise if isinstance(program, HasPointwise) and program.has_pointwise else Bridged
    return kind(program, space, program.no_predictive)


class Bridged(Density):
    """Made by `from_numpyro`, `from_pymc` or `from_stan`. Its weights are the latent variables, as declared."""

    temperings = TEMPERINGS
    tempering = "likelihood"
    program: Program
    #: The program with as much of β as it holds itself, and the power to which all of its density is then raised.
    _tempered: Program
    _power = 1.0

    def __init__(self, program: Program, space: Space, no_predictive: str | None) -> None:
        self._set(program=program, _tempered=program, space=space, no_predictive=no_predictive)
        self._set(has_gradient=program.has_gradient, batched=program.batched, no_evidence=program.no_evidence)
        if isinstance(program, Derives):
            self._set(random_variables=program.random, summarised_variables=program.summarised)

    def with_data(self, /, **named: Any) -> "Bridged":
        """The same model and β on other data. What is not named stays, and this posterior is unchanged.

        The names are those of Stan's data variables, of a NumPyro function's arguments, or of PyMC's `Data`. A Bambi
        model takes a DataFrame as `data`, or columns by name.
        """
        return bridged(self.program.with_data(named)).at(self.beta, tempering=self.tempering)

    @property
    def no_tempering(self) -> str | None:  # type: ignore[override]
        if self.tempering == "posterior" or isinstance(self.program, Splits):
            return None
        if isinstance(self.program, Tempers):
            return self.program.no_tempering()
        return f'{self.program.library} does not say which terms are the likelihood. Use tempering="posterior".'

    def at(self, beta: float, *, tempering: str | None = None) -> Self:
        other = super().at(beta, tempering=tempering)
        if other.beta == 1 or other.tempering == "posterior":
            return other._set(_tempered=self.program, _power=other.beta)
        if other.no_tempering or other.tempering == "energy":
            raise UnknownNormaliser(other.no_tempering or "")
        tempered = self.program.tempered(other.beta) if isinstance(self.program, Tempers) else self.program
        return other._set(_tempered=tempered, _power=1.0)

    def unconstrained(self, *, jacobian: bool = True) -> Density:
        return _Native(self, jacobian)

    def _free_values(self, U: Array, jacobian: bool) -> Array:
        values = self._tempered.values(U)
        if jacobian == self._power:
            return values
        return self._power * values + (jacobian - self._power) * self._log_jacobian(U, values)

    def _free_values_and_gradients(self, U: Array, jacobian: bool) -> Sequence[Array]:
        values, gradients = self._tempered.values_and_gradients(U)
        if jacobian == self._power:
            return values, gradients
        rest = jacobian - self._power  # the program's own Jacobian has been raised to the power, which it must not be
        with np.errstate(all="ignore"):
            gradients = self._power * gradients + rest * self.space.transform.log_jacobian_gradient(U)
            return self._power * values + rest * self._log_jacobian(U, values), gradients

    def _log_jacobian(self, U: Array, values: Array) -> Array:
        """It is left out where the density is zero, which must stay so."""
        return np.where(values == -np.inf, 0, self.space.transform.log_jacobian(U))

    def _inside(self, W: Array) -> tuple[Array, Array]:
        """The u of each w, and the side (±1, or else 0) of each weight that lies on a bound, where u is infinite."""
        U = self.space.transform.unconstrain(W)
        side = np.where(np.isinf(U), np.sign(U), 0)
        return np.where(side, side * _AT_THE_WALL, U), side

    def _evaluate(self, W: Array) -> Array:
        U, side = self._inside(W)
        if not side.any():
            return self._free_values(U, False)
        values, gradients = self._free_values_and_gradients(U, False)
        growth = (side * gradients).sum(1)  # a density that goes as a power of the distance ends at 0 or ∞
        return np.where(np.isfinite(values) & (np.abs(growth) > 1e-3), growth * np.inf, values)

    def _gradient(self, W: Array) -> Array:
        U, transform = self._inside(W)[0], self.space.transform
        gradients = self._free_values_and_gradients(U, False)[1]
        if not self.space.blocks:
            return gradients / transform.pullback(U, np.ones(W.shape))
        # Of the gradients that agree along the allowed values, the shortest.
        derivatives = [transform.pullback(np.tile(u, (W.shape[1], 1)), np.eye(W.shape[1])) for u in U]
        return np.einsum("ku,kuw->kw", gradients, np.linalg.pinv(np.nan_to_num(derivatives)))

    def variables(self, W: Array) -> dict[str, Array]:
        return self.space.split(W) | (self.program.derived(W) if isinstance(self.program, Derives) else {})

    def named_variables(self, W: Array, names: Collection[str]) -> dict[str, Array]:
        return self.space.split(W) | (self.program.derived(W, names) if isinstance(self.program, Derives) else {})

    def main_variables(self, W: Array) -> dict[str, Array]:
        judged = isinstance(self.program, Derives) and self.program.judged_by_default
        return self.variables(W) if judged else self.space.split(W)

    def explain(self, w: Array) -> None:
        raise ValueError(
            f"The model's log density is NaN or +∞ at w = {show(w, self.names)}. Give each variable a prior whose "
            "support holds only the values that the model can take."
        )

    def describe(self) -> list[str]:
        """What the bridge made of the model, in sentences."""
        program = self.program
        return [
            f"Model: {program.name}, written for {program.library}, with {len(self.space):,} weights.",
            *program.describe(),
            *([f"There is no predictive: {self.no_predictive}."] if self.no_predictive else []),
        ]

    def __repr__(self) -> str:
        program = self.program
        terms = [*program.observed_names, *program.likelihood_terms] if isinstance(program, Splits) else None
        return (
            f"Posterior({program.library} model {program.name!r}, {len(self.space)} weights, "
            f"{f'likelihood={terms}, ' if terms else ''}beta={self.beta:g}, tempering={self.tempering!r})"
        )


class Pointwise(Bridged):
    """It cannot predict, but has the log likelihood of each observation, which is all that `loo` needs."""

    def log_likelihoods(self, W: Array) -> Array:
        """At β = 1: (k, d) → (k, n)."""
        assert isinstance(self.program, HasPointwise)
        return self.program.pointwise(W)


class SplitBridged(Bridged):
    """With a prior and a likelihood. The library applies their powers, in the declared coordinates as in u."""

    program: Splits
    _counts: Array
    _has_prior = True
    _has_likelihood = True

    def __init__(self, program: Splits, space: Space, no_predictive: str | None) -> None:
        super().__init__(program, space, no_predictive)
        self._set(_counts=program.every_row)

    def _target(self, free: bool, jacobian: bool) -> Target:
        t = self.temperatures
        powers = np.array([t.prior * self._has_prior, t.likelihood * self._has_likelihood, jacobian], float)
        return Target(free, powers, self._counts)

    def _free_values(self, U: Array, jacobian: bool) -> Array:
        return self.program.target_values(U, self._target(True, jacobian))

    def _free_values_and_gradients(self, U: Array, jacobian: bool) -> Sequence[Array]:
        return self.program.target_values_and_gradients(U, self._target(True, jacobian))

    def _evaluate(self, W: Array) -> Array:
        return self.program.target_values(W, self._target(False, False))

    def _gradient(self, W: Array) -> Array:
        return self.program.target_values_and_gradients(W, self._target(False, False))[1]

    def prior(self) -> Density:
        return self._with(_has_likelihood=False, _meter=None, _findings=None)

    def without_prior(self) -> Density:
        return self._with(_has_prior=False)

    def log_prior_mass(self) -> float | None:
        known = self.program.log_prior_mass
        return known if self.temperatures.prior == 1 or known == np.inf else None


class PredictiveBridged(SplitBridged, Predicts):
    """With an observed variable of scalar rows. Rows are left out by a count of zero, so nothing is compiled again."""

    _index: Array

    def __init__(self, program: Splits, space: Space, model: ObservedModel) -> None:
        super().__init__(program, space, None)
        X, y = model.inputs.training, model.observed.y
        self._set(model=model, X=X, y=y, rows=model.prepare(X), _index=np.arange(len(y)))

    def on_rows(self, which: Array) -> Self:
        index = self._index[which]
        counts = np.bincount(index, minlength=len(self._counts)).astype(float)
        return super().on_rows(which)._set(_index=index, _counts=counts)


class _Native(Unconstrained):
    """In the library's own unconstrained coordinates, where it differentiates through the transform too."""

    _inner: Bridged

    def __init__(self, inner: Bridged, jacobian: bool = True) -> None:
        super().__init__(inner, jacobian)
        if len(self.space) != len(inner.space):
            self._set(space=replace(self.space, names=_free_names(inner.program)))

    def _evaluate(self, W: Array) -> Array:
        return self._inner._free_values(W, self._jacobian)

    def _gradient(self, W: Array) -> Array:
        return self._inner._free_values_and_gradients(W, self._jacobian)[1]

    def values_and_gradients(self, W: Array) -> tuple[Array, Array]:
        if not self.has_gradient:
            return super().values_and_gradients(W)
        self.meter.charge(len(W))
        values, gradients = self._inner._free_values_and_gradients(W, self._jacobian)
        return np.where(values < np.inf, values, -np.inf), gradients


def _space(program: Program) -> Space:
    names = tuple(name for variable in program.shapes for name in _element_names(program, variable))
    init = program.constrain(_finite_start(program))
    box = program.box()
    blocks = () if box is not None else ((slice(0, len(names)), program),)
    bounds = Bounds.free(len(names)) if box is None else box
    return Space(names, init, bounds, blocks, program.shapes, program.dims, program.coords)


def _element_names(program: Program, variable: str) -> list[str]:
    """As ArviZ writes them: `mu`, `theta[Choate]`, `L[1, 0]`."""
    shape = program.shapes[variable]
    axes = [program.coords.get(dim, ()) for dim in program.dims.get(variable, [""] * len(shape))]
    labels = [axis if len(set(map(str, axis))) == n else range(n) for axis, n in zip(axes, shape, strict=True)]
    return [
        f"{variable}[{', '.join(str(axis[i]) for axis, i in zip(labels, place, strict=True))}]" if shape else variable
        for place in np.ndindex(shape)
    ]


def _free_names(program: Program) -> tuple[str, ...]:
    """A variable with fewer coordinates than elements, such as a simplex, has none that stands for one element."""
    names = []
    for variable, size in program.free_sizes.items():
        if size == math.prod(program.shapes[variable]):
            names += _element_names(program, variable)
        else:
            names += [f"{variable} (coordinate {j + 1})" for j in range(size)]
    return tuple(names)


@np.errstate(all="ignore")
def _is_derivative(gradient: Array, before: Array, after: Array) -> bool:
    """Whether a gradient is finite and lies between those on either side, as it does even on a kink.

    Automatic differentiation can give any other value at a point where a smooth function is written in two branches.
    """
    outside = np.abs(gradient - np.clip(gradient, np.minimum(before, after), np.maximum(before, after)))
    return bool(np.isfinite(gradient).all() and not (outside > 1e-4 * (1 + np.abs(gradient))).any())


def _finite_start(program: Program) -> Array:
    """The library's start; or, if the density is zero there or its gradient is wrong, a point near it."""
    step = _BESIDE * (1.5 + np.sin(np.arange(len(program.start))))
    for u in near(program.start):
        values, gradients = program.values_and_gradients(u + np.outer([0, -1, 1], step))
        usable = np.isfinite(values[0]) and (not program.has_gradient or _is_derivative(*gradients))
        if usable and np.isfinite(program.constrain(u)).all():
            return u
    raise ValueError(
        "The model's log density or its gradient is not finite at its starting values, nor near them. Check the data "
        f"for NaN and for values that the likelihood rules out, or give an init. {program.complaint(u)}".strip()
    )
