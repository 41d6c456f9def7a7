"""A PyMC or Bambi model under the bridges' contract."""

import contextlib
import copy
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph import Constant
from pytensor.graph.traversal import ancestors

from bayesapprox.core import calls
from bayesapprox.numerics.arrays import Array
from bayesapprox.posteriors.libraries.pymc import bambi, normalised
from bayesapprox.posteriors.libraries.pymc.contents import Contents
from bayesapprox.posteriors.libraries.pymc.graphs import ONE_AT_A_TIME, Hoisted, copied
from bayesapprox.posteriors.libraries.pymc.model import PyMCDensity
from bayesapprox.posteriors.libraries.pymc.observed import PyMCObserved
from bayesapprox.posteriors.program import Derives, FunctionCache, Splits, Target, discrete_latent, minibatch


class PyMCProgram(PyMCDensity, Splits, Derives):
    library = "PyMC"

    def __init__(self, model: Any, prior_terms: Iterable[str], target: str | None, init: Mapping[str, Any]) -> None:
        self._centres = {}
        self._hidden: Sequence[str] = ()
        self.name = getattr(model, "name", "") or "model"
        formula = model if bambi.is_model(model) else None
        if formula is not None:
            self.library, self.name = "Bambi", model.formula.main
            model, self._centres, self._hidden = bambi.opened(model)
        _check(model)
        self._sort_terms([term.name for term in model.potentials], prior_terms, "Potential")
        self.observed_names = tuple(rv.name for rv in model.observed_RVs)
        self._target = target
        self._begin(Contents(model))
        self._compiled.get("formula", lambda: formula)  # It holds its author's whole namespace, so it is never pickled.
        #: Holds the models whose data give the weights other shapes, each with what was compiled for it.
        self._relatives = FunctionCache()
        self._name_axes(self._hidden)
        self.log_prior_mass = None if self.prior_terms else normalised.log_prior_mass(self.model)
        self.no_evidence = normalised.no_evidence(self.model)
        self._build(self._read_data())
        self._start_at(init)
        self._keep_init(init)

    def _keep_init(self, init: Mapping[str, Any]) -> None:
        """Among the options, since a saved fit's model may have no density anywhere else."""
        if init:
            self.options = self.options | {"init": {name: np.asarray(value).tolist() for name, value in init.items()}}

    def _build(self, free_shapes: Mapping[str, tuple[int, ...]]) -> None:
        """The graphs, which hold for any data that leave the weights these shapes."""
        self._prepared = FunctionCache()
        self._build_transform(free_shapes)
        self._build_density(self._hidden)
        self._choose_target(self._target, lambda name: PyMCObserved.of(self, self.model[name]))

    def with_data(self, named: Mapping[str, Any]) -> Self:
        init = self.options.get("init", {})
        try:
            other = self._remade(named) if self.library == "Bambi" else self._on(self.model.replaced(self.data, named))
            other._try_shapes()
        except (IndexError, AssertionError) as error:
            raise _misfit(error) from None
        with contextlib.suppress(ValueError):  # A start that the new data rule out gives way to the model's own.
            other._start_at(init)
        other._keep_init(init)
        return other

    def _on(self, data: Mapping[Any, Array]) -> Self:
        other = copy.copy(self)
        other.data = data
        free_shapes = other._read_data()

        def rebuilt() -> "PyMCProgram":
            relative = copy.copy(other)
            relative._compiled = FunctionCache()
            relative._build(free_shapes)
            return relative

        if other.shapes != self.shapes:
            return self._relatives.get(tuple(other.shapes.values()), rebuilt)._on(data)
        other._prepared = FunctionCache()
        if isinstance(self.observed, PyMCObserved):
            other.observed = self.observed.on(other)
        return other

    def _remade(self, named: Mapping[str, Any]) -> Self:
        """Bambi writes its data, and priors that it has scaled to them, into the graph."""
        return type(self)(self._recipe.on(named), self.prior_terms, self._target, {})

    @cached_property
    def _recipe(self) -> Any:
        from bayesapprox.posteriors.libraries.pymc.bambi_data import Recipe

        return Recipe(self.formula)

    def __getstate__(self) -> dict[str, Any]:
        """A Bambi model stays behind, so a worker gets the recipe for it."""
        return vars(self) | ({} if self.formula is None else {"_recipe": self._recipe})

    def _try_shapes(self) -> None:
        """Later calls take any error of the compiled density for a point at which it is undefined."""
        target = Target(True, np.ones(3), self.every_row)
        if np.isnan(self.target_values(self.start[None], target)[0]):
            for name in self._terms:
                try:
                    self.term(name, self.constrain(self.start))
                except np.linalg.LinAlgError:
                    continue
                except ValueError as error:
                    raise _misfit(error) from None

    def source(self) -> Any:
        graphs = self.with_inputs([*self.at([*self._terms.values(), *self._derived.values()]), self._forward])
        # Copied, since which equal constants share their memory changes as PyTensor compiles.
        constants = [copy.deepcopy(v.data) for v in ancestors(graphs) if isinstance(v, Constant)]
        text = pytensor.dprint(graphs, file="str")
        return text, constants, list(self.data.values()), list(self._terms), self.options, self.start

    def _log_density(self, free: bool, has_prior: bool, has_likelihood: bool) -> Hoisted:
        """Its output is the value, followed by the gradient."""
        x = self._u if free else self.w
        powers, counts = pt.dvector("powers"), pt.dvector("counts")
        terms = dict(zip(self._terms, self.at(list(self._terms.values()), free), strict=True))
        if not isinstance(self.observed, str):
            terms[self.observed.name] = pt.where(counts > 0, counts * terms[self.observed.name].ravel(), 0)
        prior = pt.add(0.0, *(terms.pop(name).sum() for name in [*self.shapes, *self.prior_terms]))
        likelihood = pt.add(0.0, *(term.sum() for term in terms.values()))
        # A term without power is left out, since 0 · ∞ is not 0.
        parts = (prior, has_prior), (likelihood, has_likelihood), (self._jacobian, free)
        total = pt.add(pt.zeros(()), *(powers[i] * part for i, (part, wanted) in enumerate(parts) if wanted))
        total = rewrite_pregrad(copied(self.with_inputs([total])).outputs[0])
        gradient = pt.grad(total, x, disconnected_inputs="ignore") if self.has_gradient else x * np.nan
        return Hoisted(self, [x, powers, counts], pt.concatenate([total[None], gradient]))

    def target_values_and_gradients(self, X: Array, target: Target) -> Sequence[Array]:
        found = np.empty((len(X), 1 + X.shape[1]))
        X = np.array(X, float, order="C")
        if self._is_slow(target):
            calls.fill(found, self._one_row, X, *target)
        else:
            self._rows(found, X, *target)
        return found[:, 0], found[:, 1:]

    def _is_slow(self, target: Target) -> bool:
        """A slow model's calls are worth sharing out and keeping. A quick one's would be slowed by the asking."""

        def seconds() -> float:
            x = self.start if target.free else self.constrain(self.start)
            return calls.seconds_a_call(self._one_row, x, *target)

        return self._prepared.get("seconds", seconds) > calls.SLOW_CALL

    def _one_row(self, x: Array, *target: Any) -> Array:
        return self._rows(np.empty((1, 1 + len(x))), x[None], *target)[0]

    def _rows(self, found: Array, X: Array, free: bool, powers: Array, counts: Array) -> Array:
        form = free, bool(powers[0]), bool(powers[1])
        with ONE_AT_A_TIME:
            function = self._compiled.get(("density", form), self._log_density, *form)
            try:
                prepared = self._prepared.get(form, lambda: function.prepare(list(self.data.values())))
            except ValueError as error:
                raise _misfit(error) from None
            function(found, X, powers, counts, *prepared)
        return found

    def derived(self, W: Array, names: Collection[str] | None = None) -> dict[str, Array]:
        if not self._derived:
            return {}
        found = self.mapped("deterministics", lambda: ([self.w], self.at(list(self._derived.values()))), W)
        return dict(zip(self._derived, found, strict=True))


def _misfit(error: Exception) -> ValueError:
    return ValueError(
        "The data do not fit the model: an array has another length than those that it goes with, or an index is past "
        f"the end. PyTensor says: {str(error).strip().splitlines()[0]}"
    )


def _check(model: Any) -> None:
    if not isinstance(model, pm.Model):
        raise ValueError(f"model must be a pymc.Model or a bambi.Model, got {type(model).__name__}.")
    if not model.free_RVs:
        raise ValueError("The model has no latent variable. Declare its weights inside `with pm.Model():`.")
    for rv in model.discrete_value_vars:
        raise discrete_latent(rv.name, "use pm.Mixture, or marginalize from pymc-extras")
    for rv in model.observed_RVs:
        inputs = [v.owner.op for v in ancestors([rv, model.rvs_to_values[rv]]) if v.owner]
        if any(isinstance(op, MinibatchRandomVariable | pm.data.MinibatchOp) for op in inputs):
            raise minibatch(f"The observed variable {rv.name!r}", "leave out pm.Minibatch and total_size")
    if not model.observed_RVs and not model.potentials:
        raise ValueError("The model observes nothing. Give its data to a variable, as observed=.")
    if any(rv.dtype != "float64" for rv in model.free_RVs):
        raise ValueError('The model is in float32, too coarse for derivatives. Build it with floatX = "float64".')
