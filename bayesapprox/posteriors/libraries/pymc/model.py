"""A PyMC model as PyTensor graphs of one flat vector."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.logprob import transforms
from pymc.logprob.basic import transformed_conditional_logp
from pytensor.gradient import NullTypeGradError
from pytensor.graph import graph_replace

from bayesapprox.numerics.arrays import Array
from bayesapprox.posteriors.libraries.pymc import bambi
from bayesapprox.posteriors.libraries.pymc.graphs import Graphs, joined, like, plain, unchecked, with_values
from bayesapprox.posteriors.program import Program, split


class PyMCDensity(Graphs, Program):
    """The part of a PyMC model that is its space, its transform and the terms of its density."""

    _centres: bambi.Centres

    def _read_data(self) -> dict[str, tuple[int, ...]]:
        """Set what follows from the data: the start, the shapes and the observed values. Returns the shapes in u."""
        model = self.model

        def build() -> tuple[list[Any], list[Any]]:
            def start(transformed: bool) -> list[Any]:
                return make_initial_point_expression(
                    free_rvs=model.free_RVs,
                    rvs_to_transforms=model.rvs_to_transforms,
                    initval_strategies=model.rvs_to_initial_values,
                    return_transformed=transformed,
                )

            return [], plain([*start(True), *start(False), *(model.rvs_to_values[rv] for rv in model.observed_RVs)])

        found = iter(self.evaluate("start", build))
        free = {rv.name: next(found) for rv in model.free_RVs}
        self.shapes = {rv.name: next(found).shape for rv in model.free_RVs}
        self.observed_values = {rv.name: np.array(next(found)) for rv in model.observed_RVs}
        self.start = np.concatenate([np.ravel(value) for value in free.values()])
        self.free_sizes = {name: np.size(value) for name, value in free.items()}
        used = {dim for dims in self.dims.values() for dim in dims}
        resized = {dim for dim, v in model.dim_lengths.items() if v in self.data and self.data[v] != model.values[v]}
        self.coords = {
            dim: list(labels) for dim, labels in model.coords.items() if dim in used - resized and labels is not None
        }
        return {name: np.shape(value) for name, value in free.items()}

    def _name_axes(self, hidden: Sequence[str]) -> None:
        model = self.model
        self.dims = {
            name: [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(dims)]
            for name, dims in model.named_vars_to_dims.items()
            if model[name] in [*model.free_RVs, *model.deterministics] and name not in hidden
        }

    def _build_transform(self, free_shapes: Mapping[str, tuple[int, ...]]) -> None:
        """A variable's transform may depend on those before it, so they are taken in the model's order."""
        model = self.model
        self.w = pt.dvector("w")
        self._u = pt.dvector("u")
        declared = bambi.centred(split(self.w, self.shapes), self._centres, 1)
        self._of_w = {rv: like(rv, declared[rv.name]) for rv in model.free_RVs}
        free, of_u, inverse, self._jacobian = split(self._u, free_shapes), dict[Any, Any](), [], pt.zeros(())
        for rv in model.free_RVs:
            u, transform = free[rv.name], model.rvs_to_transforms[rv]
            if isinstance(transform, transforms.CircularTransform):  # it wraps round, so u would have no finite mass
                transform = pm.distributions.transforms.Interval(-np.pi, np.pi)
            if transform is None:
                of_u[rv] = like(rv, u)
                inverse.append(self._of_w[rv])
                continue
            u = like(model.rvs_to_values[rv], u)
            made = [transform.backward(u, *rv.owner.inputs), transform.log_jac_det(u, *rv.owner.inputs).sum()]
            value, jacobian = with_values(made, of_u)
            of_u[rv], self._jacobian = like(rv, value), self._jacobian + jacobian
            inverse += with_values([transform.forward(self._of_w[rv], *rv.owner.inputs)], self._of_w)
        self._of_u, self._inverse = of_u, joined(inverse)
        self._forward = joined(bambi.centred({rv.name: of_u[rv] for rv in of_u}, self._centres, -1).values())

    def _build_density(self, hidden: Sequence[str]) -> None:
        model = self.model
        values = {rv: rv.type() for rv in model.free_RVs}
        known = values | {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
        found = transformed_conditional_logp(list(known), rvs_to_values=known, rvs_to_transforms={})
        terms = dict(zip((rv.name for rv in known), plain(found), strict=True))
        terms |= {term.name: with_values([term], known)[0] for term in model.potentials}
        derived = {v.name: with_values([v], known)[0] for v in model.deterministics if v.name not in hidden}
        self._values, self._known, self._terms, self._derived = values, known, terms, derived
        total = pt.add(0.0, *(term.sum() for term in self.with_inputs(self.at(list(terms.values())))))
        try:
            pt.grad(total, self.w, disconnected_inputs="ignore")
        except (NullTypeGradError, NotImplementedError):
            self.has_gradient = False

    @property
    def formula(self) -> Any:
        """The Bambi model, in the process that it was given to."""
        return self._compiled.get("formula", lambda: None)

    def at(self, graphs: Sequence[Any], free: bool = False) -> list[Any]:
        """Graphs of the model's variables, as graphs of w or of u."""
        values = self._of_u if free else self._of_w
        pairs = {value: values[rv] for rv, value in self._values.items()}
        return plain(graph_replace(with_values(graphs, self._known), pairs, strict=False))

    def term(self, name: str, w: Array) -> Array:
        """A variable's log density at one w, not summed."""

        def build() -> tuple[list[Any], list[Any]]:
            return [self.w], unchecked(self.with_inputs(self.at([self._terms[name]])))

        return self.evaluate(("term", name), build, np.array(w))[0]

    def _along_last_axis(self, key: str, of: Any, graph: Any, x: Array) -> Array:
        (found,) = self.mapped(key, lambda: ([of], [graph]), x.reshape(-1, x.shape[-1]))
        return found.reshape(x.shape[:-1] + found.shape[1:])

    def constrain(self, u: Array) -> Array:
        return self._along_last_axis("constrain", self._u, self._forward, u)

    def unconstrain(self, w: Array) -> Array:
        return self._along_last_axis("unconstrain", self.w, self._inverse, w)

    def log_jacobian(self, u: Array) -> Array:
        return self._along_last_axis("jacobian", self._u, self._jacobian, u)

    def to_reported(self, W: Array) -> Array:
        def build() -> tuple[list[Any], list[Any]]:
            return [self.w], [joined(bambi.centred(split(self.w, self.shapes), self._centres, -1).values())]

        if not self._centres:
            return W
        return self.mapped("reported", build, W.reshape(-1, W.shape[-1]))[0].reshape(W.shape)
