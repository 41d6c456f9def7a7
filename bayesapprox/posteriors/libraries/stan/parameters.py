"""The map from Stan's unconstrained coordinates to a program's parameters.

Stan lays a variable out with its first index fastest, and the weights have the last fastest. Both w and u are
reordered here, so that a coordinate of u stands in the place of its own weight.
"""

import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.special import expit

from bayesapprox.numerics.arrays import Array
from bayesapprox.posteriors.libraries.stan.model import Model
from bayesapprox.posteriors.program import Program, near

_INDEX = re.compile(r"\.(\d+)")
_STEP = 1e-4


class Parameters(Program):
    """The part of a Stan program that is its space and its transform."""

    #: Whether `_map` is the program cut down to its parameters, so that its log density is the log Jacobian.
    _map_is_bare: bool
    #: For each coordinate of u, its place in Stan's order, and the reverse. None where the orders agree.
    _u_places: Array | None = None
    _u_sources: Array | None = None

    @property
    @abstractmethod
    def _map(self) -> Model: ...

    def _lay_out(self) -> None:
        model = self._map.model
        if not model.param_unc_num():
            raise ValueError(f"The Stan program {self.name!r} has no parameters, so it has no posterior.")
        found = places(model.param_names())
        free = Counter(_INDEX.sub("", label) for label in model.param_unc_names())
        self.shapes = {name: at.shape for name, at in found.items()}
        self.free_sizes = {name: free[name] for name in found}
        self.start = np.zeros(model.param_unc_num())
        self._w_places = np.concatenate([at.ravel() for at in found.values()])
        self._spans = dict(zip(found, _spans(at.size for at in found.values()), strict=True))
        self._generic = self._generic_point()
        self._order_matrices()

    def _generic_point(self) -> Array:
        """A u with nothing special about it, on which to try the transform."""
        first = np.random.default_rng(1).uniform(0.05, 0.3, len(self.start))
        for u in near(first):
            if np.isfinite(self.constrain(u)).all():
                return u
        raise ValueError(f"Stan rejects every starting point that was tried. {self._map.complaint(first)}")

    def _order_matrices(self) -> None:
        """In u, Stan lays out an array by rows and a matrix by columns. Moving a coordinate tells which it is."""
        order = np.arange(len(self.start))
        before = self.constrain(self._generic)
        for (name, shape), free in zip(self.shapes.items(), _spans(self.free_sizes.values()), strict=True):
            if len(shape) < 2 or min(shape[-2:]) < 2 or self.free_sizes[name] < np.prod(shape):
                continue
            after = self.constrain(self._generic + _STEP * (np.arange(len(order)) == free.start + 1))
            if (after == before)[self._spans[name]][1]:
                order[free] = order[free].reshape(-1, shape[-1], shape[-2]).swapaxes(1, 2).ravel()
        if (np.diff(order) != 1).any():
            self._u_places = order
            self._u_sources = np.argsort(order)
            self._generic = self._generic[order]

    def _to_stan(self, u: Array) -> Array:
        """As a batch, in Stan's order."""
        U = u.reshape(-1, u.shape[-1])
        return U if self._u_sources is None else U[:, self._u_sources]

    def _from_stan(self, U: Array) -> Array:
        return U if self._u_places is None else U[:, self._u_places]

    def constrain(self, u: Array) -> Array:
        W = self._map.constrain(self._to_stan(u), np.nan, self._w_places)
        return W.reshape(*u.shape[:-1], W.shape[1])

    def unconstrain(self, w: Array) -> Array:
        W = np.empty((w.size // w.shape[-1], w.shape[-1]))
        W[:, self._w_places] = self._unrounded(w.reshape(W.shape))
        return self._from_stan(self._map.unconstrain(W, np.nan)).reshape(*w.shape[:-1], len(self.start))

    @np.errstate(all="ignore")
    def _unrounded(self, W: Array) -> Array:
        """With the sums and lengths that are fixed made exact. Stan's own CSV files are too coarse for its checks."""
        W = np.array(W, float)
        for name, axis, fixed in self._invariants:
            part = W[:, self._spans[name]].reshape(-1, *self.shapes[name])
            match fixed:
                case "sum 0":
                    part = part - part.mean(axis, keepdims=True)
                case "sum 1":
                    part = part / part.sum(axis, keepdims=True)
                case "length 1":
                    part = part / np.linalg.norm(part, axis=axis, keepdims=True)
            W[:, self._spans[name]] = part.reshape(W[:, self._spans[name]].shape)
        return W

    @cached_property
    def _invariants(self) -> list[tuple[str, int, str]]:
        """A variable, an axis, and what is fixed along it."""
        w, found = self.constrain(self._generic), []
        for name, shape in self.shapes.items():
            part = w[self._spans[name]].reshape(shape)
            for axis in (-1, -2)[: len(shape)]:
                total = part.sum(axis)
                gaps = {"sum 0": total, "sum 1": total - 1, "length 1": np.linalg.norm(part, axis=axis) - 1}
                found += [(name, axis, fixed) for fixed, gap in gaps.items() if np.abs(gap).max() < 1e-13]
        return found

    def log_jacobian(self, u: Array) -> Array:
        if self._map_is_bare:
            return self._map.value(self._to_stan(u), np.nan).reshape(u.shape[:-1])
        if self._can_leave_it_out:
            return self._jacobian_rows(u)[:, 0].reshape(u.shape[:-1])
        return np.apply_along_axis(self._log_determinant, -1, u)

    @cached_property
    def _can_leave_it_out(self) -> bool:
        """Whether Stan gives the density without the Jacobian. Failing that too, it is found by differences."""
        return any(np.isfinite(self._map.without_jacobian(self._to_stan(u), np.nan)[0, 0]) for u in near(self._generic))

    @np.errstate(all="ignore")
    def _jacobian_rows(self, u: Array) -> Array:
        """Its logarithm, followed by the gradient of that, in Stan's order."""
        U = self._to_stan(u)
        whole = self._map.value_and_gradient(U, np.nan)
        return whole if self._map_is_bare else whole - self._map.without_jacobian(U, np.nan)

    def log_jacobian_gradient(self, u: Array) -> Array:
        if self._map_is_bare or self._can_leave_it_out:
            return self._from_stan(self._jacobian_rows(u)[:, 1:]).reshape(u.shape)
        step = 10 * _STEP  # these are differences of differences
        moves = step * np.eye(u.shape[-1])
        return (self.log_jacobian(u[..., None, :] + moves) - self.log_jacobian(u[..., None, :] - moves)) / (2 * step)

    @np.errstate(all="ignore")
    def _log_determinant(self, u: Array) -> float:
        return float(np.linalg.slogdet(self._derivative(u)[self._stated_weights])[1])

    def _derivative(self, u: Array) -> Array:
        """∂w/∂u by central differences, with a row for each weight."""
        moves = _STEP * np.eye(len(u))
        return (self.constrain(u + moves) - self.constrain(u - moves)).T / (2 * _STEP)

    @cached_property
    def _stated_weights(self) -> list[int]:
        """Those of which Stan states the density: in its order, each that the earlier ones do not determine."""
        derivative = self._derivative(self._generic)
        chosen, basis = [], np.empty((0, len(self.start)))
        for j in np.argsort(self._w_places):
            rest = derivative[j] - (basis @ derivative[j]) @ basis
            if np.linalg.norm(rest) > 1e-5 * np.linalg.norm(derivative[j]) + 1e-11:
                chosen.append(j)
                basis = np.vstack([basis, rest / np.linalg.norm(rest)])
        if len(chosen) != len(self.start):
            raise ValueError(f"The Jacobian of {self.name!r} needs the program's text. Give from_stan its .stan file.")
        return chosen

    @np.errstate(all="ignore")
    def ends(self) -> Array:
        """Where Stan refuses a far point, they follow from two near ones, for each of its elementwise maps."""
        if not np.isnan(far := super().ends()).any():
            return far
        a, b = self._generic, self._generic + 0.1
        at_a, at_b = self.constrain(a), self.constrain(b)
        length = (at_b - at_a) / (expit(b) - expit(a))
        free, above, below = at_a == a, np.isclose(at_b - at_a, np.exp(b) - np.exp(a), 1e-8, 0), at_b < at_a
        low = np.select([free | below, above], [-np.inf, at_a - np.exp(a)], at_a - length * expit(a))
        high = np.select([free | above, below], [np.inf, at_a + np.exp(a)], low + length)
        ends = np.array([low, high])
        return np.where(np.isclose(ends, ends.round(8), 1e-11, 1e-11), ends.round(8), ends)


def places(labels: Sequence[str]) -> dict[str, Array]:
    """For each variable, an array of its shape that holds each element's place among Stan's labels."""
    found: dict[str, dict[tuple[int, ...], int]] = {}
    for place, label in enumerate(labels):
        index = tuple(map(int, _INDEX.findall(label)))
        found.setdefault(_INDEX.sub("", label), {})[index] = place
    return {name: np.reshape([at[index] for index in sorted(at)], max(at)) for name, at in found.items()}


def _spans(sizes: Iterable[int]) -> list[slice]:
    return [slice(a, b) for a, b in pairwise(np.cumsum([0, *sizes]))]
