"""The posterior of a model that was written for another library."""

from collections.abc import Callable, Iterable, Mapping, Sequence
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
from bayesapprox.posteriors.program import Program, Target

#: So far out that exp and the logistic function have reached their limits.
_FAR = 1e4


def from_numpyro(
    model: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    beta: float = 1.0,
    tempering: str = "likelihood",
    prior_terms: Iterable[str] = (),
    init: Mapping[str, Any] | None = None,
) -> "Bridged":
    """The posterior of a NumPyro model, which is called as `model(*args, **kwargs)` with the observed data among them.

    `tempering` is "likelihood", for prior · likelihood^β, or "posterior", for (prior · likelihood)^β. A `factor` counts
    as likelihood unless `prior_terms` names it. `init` gives some latent variables, by name, the values from which
    optimisers start; the rest start in the middle of their priors.
    """
    _require("numpyro")
    from bayesapprox.posteriors.numpyro import NumPyroProgram

    return _posterior(NumPyroProgram(model, args, kwargs or {}, prior_terms, init or {}), beta, tempering)


def from_pymc(
    model: Any, *, beta: float = 1.0, tempering: str = "likelihood", prior_terms: Iterable[str] = ()
) -> "Bridged":
    """The posterior of a PyMC or Bambi model, with its data as they are now.

    `tempering` is "likelihood", for prior · likelihood^β, or "posterior", for (prior · likelihood)^β. A `Potential`
    counts as likelihood unless `prior_terms` names it. Optimisers start from the model's initial point.
    """
    _require("pymc")
    from bayesapprox.posteriors.pymc import PyMCProgram

    return _posterior(PyMCProgram(model, prior_terms), beta, tempering)


def _require(extra: str) -> None:
    if find_spec(extra) is None:
        raise ImportError(f'from_{extra} needs the {extra} extra: run pip install ".[{extra}]" in the clone.')


def _posterior(program: Program, beta: float, tempering: str) -> "Bridged":
    space = _space(program)
    model = program.observed if isinstance(program.observed, str) else ObservedModel.of(program.observed, space)
    posterior = Bridged(program, space, model) if isinstance(model, str) else PredictiveBridged(program, space, model)
    return posterior.at(beta, tempering=tempering)


class _Compiled(Density):
    """A density whose values and derivatives are a program's."""

    program: Program
    _target: Target

    def _evaluate(self, W: Array) -> Array:
        return self.program.values(W, self._target)

    def _gradient(self, W: Array) -> Array:
        return self.program.values_and_gradients(W, self._target)[1]


class Bridged(_Compiled):
    """Made by `from_numpyro` or `from_pymc`. Its weights are the latent variables, as declared, laid end to end."""

    temperings = TEMPERINGS
    tempering = "likelihood"
    batched = True
    #: Why it has no predictive, if it has none.
    no_predictive: str | None
    _counts: Array
    _has_prior = True
    _has_likelihood = True

    def __init__(self, program: Program, space: Space, no_predictive: str | None) -> None:
        rows = 0 if isinstance(program.observed, str) else len(program.observed.y)
        self._set(program=program, space=space, no_predictive=no_predictive, _counts=np.ones(rows))
        self._set(has_gradient=program.has_gradient)

    @property
    def _target(self) -> Target:  # type: ignore[override]
        t = self.temperatures
        powers = np.array([t.prior * self._has_prior, t.likelihood * self._has_likelihood, 0.0])
        return Target(False, powers, self._counts)

    def at(self, beta: float, *, tempering: str | None = None) -> Self:
        tempered = super().at(beta, tempering=tempering)
        if tempered.tempering == "energy" and tempered.beta != 1:
            raise UnknownNormaliser
        return tempered

    def unconstrained(self, *, jacobian: bool = True) -> Density:
        return (_NativeInJax if self.program.in_jax else _Native)(self, jacobian)

    def variables(self, W: Array) -> dict[str, Array]:
        return self.space.split(W) | self.program.deterministics(W)

    def prior(self) -> Density:
        return self._with(_has_likelihood=False, _meter=None, _findings=None)

    def without_prior(self) -> Density:
        return self._with(_has_prior=False)

    def log_prior_mass(self) -> float | None:
        known = self.program.log_prior_mass
        return known if self.temperatures.prior == 1 or known == np.inf else None

    def explain(self, w: Array) -> None:
        raise ValueError(
            f"The model's log density is NaN or +∞ at w = {show(w, self.names)}. Give each variable a prior whose "
            "support holds only the values that the model can take."
        )

    def describe(self) -> list[str]:
        """What the bridge made of the model, in sentences."""
        program = self.program
        likelihood = ", ".join([*program.observed_names, *program.likelihood_terms]) or "none"
        advice = " To count a term as prior, name it in prior_terms." * bool(program.likelihood_terms)
        return [
            f"Model: {program.name}, written for {program.library}, with {len(self.space):,} weights.",
            f"Likelihood: {likelihood}.{advice}",
            f"Prior: {', '.join([*program.shapes, *program.prior_terms])}.",
            *([f"There is no predictive: {self.no_predictive}."] if self.no_predictive else []),
        ]

    def __repr__(self) -> str:
        program = self.program
        return (
            f"Posterior({program.library} model {program.name!r}, {len(self.space)} weights, likelihood="
            f"{[*program.observed_names, *program.likelihood_terms]}, beta={self.beta:g}, tempering={self.tempering!r})"
        )


class PredictiveBridged(Bridged, Predicts):
    """With one observed variable of scalar rows. Rows are left out by a count of zero, so nothing is compiled again."""

    _index: Array

    def __init__(self, program: Program, space: Space, model: ObservedModel) -> None:
        super().__init__(program, space, None)
        X, y = model.inputs.training, model.observed.y
        self._set(model=model, X=X, y=y, rows=model.prepare(X), _index=np.arange(len(y)))

    def on_rows(self, which: Array) -> Self:
        index = self._index[which]
        counts = np.bincount(index, minlength=len(self._counts)).astype(float)
        return super().on_rows(which)._set(_index=index, _counts=counts)


class _Native(_Compiled, Unconstrained):
    """In the library's own unconstrained coordinates, where it differentiates through the transform too."""

    def __init__(self, inner: Bridged, jacobian: bool = True) -> None:
        super().__init__(inner, jacobian)
        _, powers, counts = inner._target
        self._set(program=inner.program, _target=Target(True, np.append(powers[:2], jacobian), counts))

    def values_and_gradients(self, W: Array) -> tuple[Array, Array]:
        if not self.has_gradient:
            return super().values_and_gradients(W)
        self.meter.charge(len(W))
        values, gradients = self.program.values_and_gradients(W, self._target)
        return np.where(values < np.inf, values, -np.inf), gradients


class _NativeInJax(_Native):
    def in_jax(self, algorithm: Callable[..., Any], *arrays: Any) -> Any:
        assert self.program.in_jax
        return self.program.in_jax(algorithm, self._target, *arrays)


def _space(program: Program) -> Space:
    names = tuple(name for variable in program.shapes for name in _element_names(program, variable))
    init, box = program.constrain(_finite_start(program)), _as_box(program)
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


def _finite_start(program: Program) -> Array:
    """The library's start; or, if the density is zero there, the best of some points about it."""
    rows = 0 if isinstance(program.observed, str) else len(program.observed.y)
    target, start = Target(True, np.ones(3), np.ones(rows)), program.start
    rng = np.random.default_rng(0)
    for spread in (0, *np.geomspace(0.01, 3, 60)):
        u = start + spread * rng.normal(size=(1, len(start)))
        value, gradient = program.values_and_gradients(u, target)
        if np.isfinite(value[0]) and (np.isfinite(gradient).all() or not program.has_gradient):
            return u[0]
    raise ValueError(
        "The model's log density or its gradient is not finite at its starting values, nor near them. Check the data "
        "for NaN and for values that the likelihood rules out, or give other starting values."
    )


@np.errstate(all="ignore")
def _as_box(program: Program) -> Bounds | None:
    """The fixed bounds whose own map is the library's, if there are any. An optimiser can then land on a wall."""
    d = len(program.start)
    probes = np.random.default_rng(0).normal(size=(3, d))
    mapped = program.constrain(np.vstack([probes, np.full(d, -_FAR), np.full(d, _FAR)]))
    if mapped.shape[1] != d:
        return None
    ends = np.sort(mapped[3:], axis=0)
    ends = np.where(np.abs(ends) == _FAR, ends * np.inf, ends)
    # A library may stop its logistic function one rounding error short of the end.
    size = np.abs(np.where(np.isfinite(ends), ends, 0)).max(0)
    box = Bounds(*np.where(np.abs(ends.round(8) - ends) <= 1e-15 * size, ends.round(8), ends))
    holds = (box.low < box.high).all() and np.allclose(box.constrain(probes), mapped[:3], rtol=1e-10, atol=0)
    return box if holds else None
