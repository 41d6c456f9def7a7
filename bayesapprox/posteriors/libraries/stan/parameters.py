"""The map from Stan's unconstrained coordinates to a program's parameters.

Stan lays a variable out with its first index fastest, and the weights have the last fastest. Both w and u are
reordered here, so that a coordinate of u stands in the place of its own weight.

A unit vector is u/r, with r = |u|, and any distribution of r leaves it the same. Stan's has the factor exp(−r²/2),
under which the density of u is highest at r = 0, where it has no derivative. Here the factor is exp(−(log r)²/2s²),
and it is no part of the Jacobian, so that there is one mode at r = 1 both with the Jacobian and without.
"""

import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from scipy.special import expit

from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.bounds import Bounds
from bayesapprox.posteriors.libraries.stan.model import CompiledStan
from bayesapprox.posteriors.program import Program, near, spans

_INDEX = re.compile(r"\.(\d+)")
_STEP = 1e-4
#: 1/s² for a unit vector is this plus its number of elements, which keeps its radius within a factor e of 1.
_RADIAL_PRECISION = 100


class Parameters(Program):
    """The part of a Stan program that is its space and its transform."""

    #: For each coordinate of u, its place in Stan's order, and the reverse. None where the orders agree.
    _u_places: Array | None = None
    _u_sources: Array | None = None

    @property
    @abstractmethod
    def _map(self) -> CompiledStan:
        """A model with the program's parameters."""

    @property
    @abstractmethod
    def _jacobian_alone(self) -> CompiledStan | None:
        """A model whose log density is the log Jacobian, if the program's text is known."""

    @abstractmethod
    def _map_up_to(self, name: str) -> CompiledStan | None:
        """A model with the parameters up to the named one, if the program's text is known."""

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
        self._spans = dict(zip(found, spans(at.size for at in found.values()), strict=True))
        self._generic = self._generic_point()
        self._order_matrices()
        self._unit_vectors = self._find_unit_vectors()
        for vectors in self._unit_vectors:
            self.start[vectors] = self.unconstrain(self.constrain(self._generic))[vectors]

    def _find_unit_vectors(self) -> list[Array]:
        """For each variable that is made of them, the places of their coordinates in u, (vectors, elements)."""
        free = dict(zip(self.shapes, spans(self.free_sizes.values()), strict=True))
        return [
            np.arange(len(self.start))[free[name]].reshape(-1, self.shapes[name][-1])
            for name, axis, fixed in self._invariants
            if (axis, fixed) == (-1, "length 1") and self.free_sizes[name] == np.prod(self.shapes[name])
        ]

    @np.errstate(all="ignore")
    def _radial_terms(self, U: Array, log_normal: bool) -> tuple[Array, Array]:
        """What takes Stan's factor for each unit vector's radius out of a log density (k,), with its gradient (k, d).

        With `log_normal`, it also puts ours in.
        """
        values = np.zeros(len(U))
        gradients = np.zeros(U.shape)
        for vectors in self._unit_vectors:
            squares = np.square(U[:, vectors]).sum(2, keepdims=True)
            precision = log_normal * (_RADIAL_PRECISION + vectors.shape[1])
            log_radius = np.log(squares) / 2
            values += (squares / 2 - precision * log_radius**2 / 2).sum((1, 2))
            gradients[:, vectors] = U[:, vectors] * (1 - precision * log_radius / squares)
        return values, gradients

    def with_auxiliaries(self, U: Array, power: float, rng: np.random.Generator) -> Array:
        """With K elements, the volume r^K d(log r) makes log r normal with mean K times its variance."""
        U = U.copy()
        for vectors in self._unit_vectors:
            count, elements = vectors.shape
            variance = 1 / (power * (_RADIAL_PRECISION + elements))
            U[:, vectors] *= rng.lognormal(elements * variance, np.sqrt(variance), (len(U), count, 1))
        return U

    def _unconstrain_up_to(self, name: str, w: Array) -> Array:
        """Stan refuses the whole of w if any part of it is impossible."""
        model = self._map_up_to(name)
        if model is None:
            return self.unconstrain(w)
        found = model.unconstrain(self._in_stans_order(w)[:, : self._spans[name].stop], np.nan)
        return self._from_stan(np.pad(found, [(0, 0), (0, len(self.start) - found.shape[1])]))[0]

    def _generic_point(self) -> Array:
        """A u with nothing special about it, on which to try the transform."""
        first = np.random.default_rng(1).uniform(0.05, 0.3, len(self.start))
        for u in near(first):
            if np.isfinite(self.constrain(u)).all():
                return u
        raise ValueError(f"Stan rejects every starting point that was tried. {self._map.complaint(first)}")

    def _trials(self) -> Iterable[Array]:
        """Points with nothing special about them, of which some should be possible."""
        return near(self.start + self._generic)

    def _order_matrices(self) -> None:
        """In u, Stan lays out an array by rows and a matrix by columns. Moving a coordinate tells which it is."""
        order = np.arange(len(self.start))
        before = self.constrain(self._generic)
        for (name, shape), free in zip(self.shapes.items(), spans(self.free_sizes.values()), strict=True):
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
        U = self._from_stan(self._map.unconstrain(self._in_stans_order(w), np.nan))
        return U.reshape(*w.shape[:-1], len(self.start))

    def _in_stans_order(self, w: Array) -> Array:
        """As a batch."""
        W = np.empty((w.size // w.shape[-1], w.shape[-1]))
        W[:, self._w_places] = self._unrounded(w.reshape(W.shape))
        return W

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
        if self._jacobian_alone and not self._unit_vectors:
            return self._jacobian_alone.value(self._to_stan(u), np.nan).reshape(u.shape[:-1])
        if self._jacobian_alone or self._can_leave_it_out:
            return self._jacobian_and_gradient(u)[0].reshape(u.shape[:-1])
        return np.apply_along_axis(self._log_determinant, -1, u)

    @cached_property
    def _can_leave_it_out(self) -> bool:
        """Whether Stan gives the density without the Jacobian. Failing that too, it is found by differences."""
        return any(np.isfinite(self._map.without_jacobian(self._to_stan(u), np.nan)[0, 0]) for u in self._trials())

    @np.errstate(all="ignore")
    def _jacobian_and_gradient(self, u: Array) -> tuple[Array, Array]:
        """Its logarithm (k,), and the gradient of that (k, d)."""
        U = self._to_stan(u)
        if self._jacobian_alone:
            rows = self._jacobian_alone.value_and_gradient(U, np.nan)
        else:
            rows = self._map.value_and_gradient(U, np.nan) - self._map.without_jacobian(U, np.nan)
        values, gradients = self._radial_terms(u.reshape(U.shape), log_normal=False)
        return rows[:, 0] + values, self._from_stan(rows[:, 1:]) + gradients

    def box(self) -> Bounds | None:
        """A program may add terms of its own to the Jacobian, which a box knows nothing of."""
        box = super().box()
        if box is None or not (self._jacobian_alone or self._can_leave_it_out):
            return box
        for u in self._trials():
            gradient = self._jacobian_and_gradient(u)[1][0]
            if np.isfinite(gradient).all():
                return box if np.allclose(gradient, box.log_jacobian_gradient(u), 0, 1e-6) else None
        return None

    def log_jacobian_gradient(self, u: Array) -> Array:
        if self._jacobian_alone or self._can_leave_it_out:
            return self._jacobian_and_gradient(u)[1].reshape(u.shape)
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


def with_indices_last(label: str) -> str:
    """Stan's `t.3:1.2`, an element of the first part of the third tuple, as `t:1.3.2`."""
    return ".".join([_INDEX.sub("", label), *_INDEX.findall(label)])


def spellings(label: str) -> list[str]:
    """Stan's label as its files have it, and with brackets as CmdStanPy has: `t[3].1[2]` or `t[3]:1[2]`."""
    parts = [part.replace(".", "[", 1).replace(".", ",") + "]" * ("." in part) for part in label.split(":")]
    return [label, ".".join(parts), ":".join(parts)]
