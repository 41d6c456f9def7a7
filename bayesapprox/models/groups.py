"""Effects that vary by group: the architecture of a multilevel, or mixed-effects, model."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import accumulate

import numpy as np

from bayesapprox.core.space import Space
from bayesapprox.models.architectures import Architecture, Linear
from bayesapprox.models.group_prior import Correlations, GroupPrior
from bayesapprox.models.inputs import Column, Inputs
from bayesapprox.models.regularizers import Regularizer
from bayesapprox.numerics.arrays import Array, positive
from bayesapprox.numerics.bounds import Bounds
from bayesapprox.numerics.sparse import scatter

INTERCEPT = "intercept"
Key = str | int


@dataclass(frozen=True)
class Group:
    """One group term. `Group("g")` is lme4's `(1 | g)`, and `Group("g", ["x"])` is `(x | g)`.

    `column` is the name or index of the column of X that holds each row's group, as a whole number. `slopes` lists the
    columns whose slopes vary by group, or maps names to them. They keep their shared slope too, unless written as
    `Column(key)`. `intercept=False` gives `(0 + x | g)`, and `correlated=False` gives `(x || g)`. `labels` names the
    groups 0, 1, …, and `name` the grouping.
    """

    column: Key
    slopes: Sequence[Key | Column] | Mapping[str, Key | Column] = ()
    _: KW_ONLY
    intercept: bool = True
    correlated: bool = True
    labels: Sequence[str] | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.slopes, str | int | Column):
            object.__setattr__(self, "slopes", (self.slopes,))
        if not (self.intercept or len(self.slopes)):
            raise ValueError(f"Group({self.column!r}) has neither an intercept nor slopes. Give it one or the other.")


@dataclass(frozen=True, eq=False)
class Term:
    """Effects that are correlated within each of a grouping's levels, and add to one output."""

    grouping: str
    effects: tuple[str, ...]  # "intercept", or a slope's name
    labels: tuple[str, ...]
    output: int
    levels: Array  # the values in X that stand for the labels, ascending
    column: int  # of X, that holds those
    slopes: tuple[int | None, ...]  # for each effect, the column of X that it multiplies, or None for 1

    @property
    def variables(self) -> list[str]:
        return [f"{effect}|{self.grouping}" for effect in self.effects]

    @property
    def correlations(self) -> Correlations:
        return Correlations(len(self.effects))

    @property
    def scales(self) -> list[str]:
        """The names of its sds, then of its correlations."""
        pairs = [f"{a},{b}" for i, b in enumerate(self.effects) for a in self.effects[:i]]
        return [f"sd({name})" for name in self.variables] + [f"cor({pair}|{self.grouping})" for pair in pairs]


class Grouped(Architecture):
    """F = the shared part + Σ x · b over the group terms, where each group has its own b ~ N(0, Σ).

    `groups` is a `Group`, the name or index of a column of X for a varying intercept, or a list of these, which may be
    nested or crossed. `architecture` is the shared part: linear by default, or `Polynomial`, `Spline` or `Radial`. It
    sees the other columns, and the regularizer sees only its weights. Each sd has an exponential prior with the mean
    `group_sd`, and correlations are LKJ(1).

    The weights are the shared ones, each term's `sd(x|g)` and `cor(intercept,x|g)`, then standardised effects z, where
    b = Λz and ΛΛᵀ = Σ. The effects b are the variables `intercept|g` and `x|g`. Inside the package, an *effect* is one
    of the c things that vary, such as a slope; it has one z for each level of its grouping.
    """

    def __init__(
        self,
        groups: Group | Key | Sequence[Group | Key],
        architecture: Linear | None = None,
        *,
        group_sd: float = 1.0,
    ) -> None:
        listed = groups if isinstance(groups, list | tuple) else [groups]
        if not listed or not all(isinstance(group, Group | str | int | np.integer) for group in listed):
            raise ValueError(f"groups must be a Group, a column's name or index, or a list of these; got {groups!r}.")
        if architecture is not None and not isinstance(architecture, Linear):
            raise ValueError(
                "The shared part of Grouped must be linear in its weights: None, Polynomial, Spline or Radial. Got "
                f"{type(architecture).__name__}."
            )
        self.groups = [group if isinstance(group, Group) else Group(group) for group in listed]  # type: ignore[arg-type]
        self.fixed = architecture or Linear()
        self.group_sd = positive(group_sd, "group_sd")

    def _bind(self, inputs: Inputs, X: Array, outputs: Sequence[str]) -> None:
        self.outputs = len(outputs)
        self.terms = [term for group in self.groups for term in _terms(group, inputs, X, outputs)]
        hidden = [slope for group in self.groups for slope in _slopes(group, inputs).values()]
        self._hidden = sorted({term.column for term in self.terms} | {place for place, alone in hidden if alone})
        if inputs.width > len(self._hidden) or type(self.fixed) is not Linear:
            self.fixed = self.fixed.bind(inputs.without(self._hidden), np.delete(X, self._hidden, axis=1), outputs)
            self.coefficients = self.fixed.space
        else:
            self.coefficients = Space.free([])
        self._lay_out()

    def _lay_out(self) -> None:
        names = [name for term in self.terms for name in term.variables]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(
                f"Two group terms both hold {repeated[0]!r}. Keep it in one: for an intercept and a slope that are "
                "not correlated, write (x || g), or Group(g, [x], correlated=False)."
            )
        scales = [name for term in self.terms for name in term.scales]
        effects = [f"z({name})[{label}]" for term in self.terms for name in term.variables for label in term.labels]
        p = len(self.coefficients)
        #: Where the sds and correlations lie among the weights, and where the standardised effects do.
        self.scales, self.effects = slice(p, p + len(scales)), slice(p + len(scales), p + len(scales) + len(effects))
        #: For each term: which effects are its own, and where its sds and its correlations lie among the scales.
        self.places: list[tuple[slice, slice, slice]] = []
        effect = scale = 0
        for term in self.terms:
            size = len(term.effects)
            end = scale + len(term.scales)
            self.places.append((slice(effect, effect + size), slice(scale, scale + size), slice(scale + size, end)))
            effect = effect + size
            scale = end
        #: For each effect: the output that it adds to, how many levels it has, and where its z begin.
        self.output = np.array([term.output for term in self.terms for _ in term.effects])
        self.counts = np.array([len(term.labels) for term in self.terms for _ in term.effects])
        self.starts = np.array([0, *accumulate(self.counts)])[:-1]

        init = np.zeros(self.effects.stop)
        bounds = Bounds.free(self.effects.stop)
        blocks = []
        self.sds = p + np.concatenate([np.arange(len(scales))[sds] for _, sds, _ in self.places])
        init[self.sds] = self.group_sd
        bounds.low[self.sds] = 0
        for term, (_, _, own) in zip(self.terms, self.places, strict=True):
            span = slice(p + own.start, p + own.stop)
            if len(term.effects) > 2:
                blocks.append((span, term.correlations))
            else:
                bounds.low[span] = -1
                bounds.high[span] = 1
        self.space = Space(
            (*self.coefficients.names, *scales, *effects),
            init,
            bounds,
            tuple(blocks),
            dims={name: [term.grouping] for term in self.terms for name in term.variables},
            coords={term.grouping: term.labels for term in self.terms},
        )

    def regularizer(self, given: Regularizer) -> Regularizer:
        if getattr(given, "relative", False):
            raise ValueError("Ridge(relative=True) gives no closed form where there are groups. Use a plain Ridge.")
        sizes = [len(term.effects) for term in self.terms]
        return GroupPrior(given, self.coefficients, self.sds, self.effects, sizes, self.group_sd)

    def features(self, X: Array) -> Array:
        """The shared features; what each effect multiplies; and each effect's level, where −1, −2, … are new ones."""
        values = []
        levels = []
        for term in self.terms:
            given = X[:, term.column]
            level = np.searchsorted(term.levels, given).clip(0, len(term.levels) - 1)
            new = term.levels[level] != given
            level[new] = -1 - np.unique(given[new], return_inverse=True)[1]
            values += [np.ones(len(X)) if slope is None else X[:, slope] for slope in term.slopes]
            levels += [level] * len(term.slopes)
        return np.column_stack([self.fixed.features(np.delete(X, self._hidden, axis=1)), *values, *levels])

    def split(self, X: Array) -> tuple[Array, Array, Array]:
        """`features` taken apart: (n, p), (c, n) and (c, n)."""
        c = len(self.counts)
        return X[:, : -2 * c], X[:, -2 * c : -c].T.copy(), X[:, -c:].T.astype(int, order="C")

    def roots(self, scales: Array) -> Array:
        """Λ of all the terms along one diagonal, (k, c, c), from the sds and correlations (k, s)."""
        roots = np.zeros((len(scales), len(self.counts), len(self.counts)))
        for term, (own, sds, correlations) in zip(self.terms, self.places, strict=True):
            root = term.correlations.root(scales[:, correlations]) if len(term.effects) > 1 else 1
            roots[:, own, own] = scales[:, sds, None] * root
        return roots

    def scales_of(self, roots: Array) -> Array:
        """The inverse of `roots`, whatever the signs of Λ's columns."""
        parts = []
        for term, (own, _, _) in zip(self.terms, self.places, strict=True):
            parts += [np.linalg.norm(roots[:, own, own], axis=2), term.correlations.of(roots[:, own, own])]
        return np.hstack(parts)

    def _root_derivatives(self, scales: Array) -> Array:
        """Of `roots`: (k, s, c, c)."""
        derivatives = np.zeros((*scales.shape, len(self.counts), len(self.counts)))
        for term, (own, sds, correlations) in zip(self.terms, self.places, strict=True):
            root = term.correlations.root(scales[:, correlations])
            derivatives[:, sds, own, own] = np.eye(len(term.effects))[..., None] * root[:, None]
            if len(term.effects) > 1:
                change = term.correlations.root_derivatives(root)
                derivatives[:, correlations, own, own] = scales[:, None, sds, None] * change
        return derivatives

    def _known(self, W: Array, X: Array) -> tuple[Array, Array, Array, Array]:
        """The shared features, what each effect multiplies (0 in a new group), its z's place, and that z (k, c, n)."""
        shared, values, levels = self.split(X)
        places = self.starts[:, None] + levels.clip(0)
        return shared, values * (levels >= 0), places, W[:, self.effects.start + places]

    def by_output(self, parts: Array) -> Array:
        """Sums over the effects of each output: (…, c, n) → (…, outputs, n)."""
        if self.outputs == 1:
            return parts if len(self.counts) == 1 else parts.sum(-2, keepdims=True)
        return (1.0 * (self.output == np.arange(self.outputs)[:, None])) @ parts

    def shared(self, coefficients: Array, X: Array) -> Array:
        """The shared part (k, outputs, n), which may have no weights."""
        return (coefficients.reshape(len(coefficients) * self.outputs, -1) @ X.T).reshape(-1, self.outputs, len(X))

    def __call__(self, W: Array, X: Array) -> Array:
        shared, values, _, z = self._known(W, X)
        z *= self.roots(W[:, self.scales]).swapaxes(1, 2) @ values
        return self.shared(W[:, : self.scales.start], shared) + self.by_output(z)

    def pullback(self, W: Array, X: Array, gradients: Array) -> Array:
        shared, values, places, z = self._known(W, X)
        scales = W[:, self.scales]
        pulled = gradients[:, self.output] * values
        by_scale = np.einsum("ksab,kab->ks", self._root_derivatives(scales), pulled @ z.swapaxes(1, 2))
        by_z = (self.roots(scales).swapaxes(1, 2) @ pulled).reshape(len(W), -1)
        by_coefficient = (gradients @ shared).reshape(len(W), self.scales.start)
        return np.hstack([by_coefficient, by_scale, scatter(by_z, places.ravel(), self.counts.sum())])

    def jacobian(self, w: Array, X: Array) -> Array:
        shared, values, places, z = self._known(w[None], X)
        scales = w[None, self.scales]
        J = np.zeros((self.outputs, len(X), len(w)))
        J[..., : self.scales.start] = np.kron(np.eye(self.outputs), shared).reshape(self.outputs, len(X), -1)
        J[..., self.scales] = self.by_output(self._root_derivatives(scales)[0] @ z[0] * values).transpose(1, 2, 0)
        J[self.output[:, None], np.arange(len(X)), self.effects.start + places] = self.roots(scales)[0].T @ values
        return J

    def variables(self, W: Array) -> dict[str, Array]:
        return dict(zip(self.coefficients.names, W.T, strict=False)) | self.group_variables(W)

    def group_variables(self, W: Array, change: Array | None = None) -> dict[str, Array]:
        """The sds and correlations, each (k,), then each effect b, (k, levels); or those of `change` (c, c) · b."""
        scales = W[:, self.scales]
        roots = self.roots(W[:, self.scales])
        z = W[:, self.effects]
        if change is not None:
            scales = self.scales_of(roots := change @ roots)
        found = dict(zip(self.space.names[self.scales], scales.T, strict=True))
        for term, (own, _, _) in zip(self.terms, self.places, strict=True):
            start = self.starts[own.start]
            shape = (len(term.effects), len(term.labels))
            effects = roots[:, own, own] @ z[:, start : start + shape[0] * shape[1]].reshape(len(W), *shape)
            found |= dict(zip(term.variables, effects.swapaxes(0, 1), strict=True))
        return found

    def group_weights(self, V: Array, change: Array | None = None) -> Array:
        """The inverse of `group_variables`, whose values V (k, d) holds in the places of the scales and of z."""
        W = V.copy()
        change = np.eye(len(self.counts)) if change is None else change
        W[:, self.scales] = self.scales_of(np.linalg.inv(change) @ self.roots(V[:, self.scales]))
        roots = change @ self.roots(W[:, self.scales])
        for term, (own, _, _) in zip(self.terms, self.places, strict=True):
            start = self.effects.start + self.starts[own.start]
            span = slice(start, start + len(term.effects) * len(term.labels))
            effects = V[:, span].reshape(len(V), len(term.effects), -1)
            W[:, span] = (np.linalg.pinv(roots[:, own, own]) @ effects).reshape(len(V), -1)  # an sd may be 0
        return W


def _slopes(group: Group, inputs: Inputs) -> dict[str, tuple[int, bool]]:
    """By name: each slope's column, and whether the shared part must skip it."""
    named = group.slopes.items() if isinstance(group.slopes, Mapping) else ((None, slope) for slope in group.slopes)
    found = {}
    for name, slope in named:
        place = (slope if isinstance(slope, Column) else Column(slope)).position(inputs)
        found[name or inputs.names[place]] = place, isinstance(slope, Column)
    return found


def _terms(group: Group, inputs: Inputs, X: Array, outputs: Sequence[str]) -> list[Term]:
    column = Column(group.column).position(inputs)
    name = group.name or inputs.names[column]
    levels = np.unique(X[:, column])
    if len(wrong := levels[levels % 1 != 0]):
        raise ValueError(
            f"The grouping column {name!r} must hold whole numbers, one for each group, but holds {wrong[0]:g}. "
            "Code it with np.unique(groups, return_inverse=True), or let from_table do so."
        )
    if len(levels) < 2:
        raise ValueError(
            f"The grouping column {name!r} has only one level, so the spread between groups cannot be learned. Take "
            "its term out."
        )
    if group.labels is None:
        labels = tuple(f"{level:.0f}" for level in levels)
    elif levels[0] < 0 or levels[-1] >= len(group.labels):
        raise ValueError(
            f"With {len(group.labels)} labels, the grouping column {name!r} must hold 0 to {len(group.labels) - 1}, "
            f"but it runs from {levels[0]:.0f} to {levels[-1]:.0f}."
        )
    else:
        labels = tuple(map(str, group.labels))
        levels = np.arange(len(group.labels))
    effects: list[tuple[str, int | None]] = [(INTERCEPT, None)] if group.intercept else []
    effects += [(slope, place) for slope, (place, _) in _slopes(group, inputs).items()]
    sets = [effects] if group.correlated else [[effect] for effect in effects]
    return [
        Term(
            name, tuple(prefix + effect for effect, _ in own), labels, output, levels, column, tuple(j for _, j in own)
        )
        for output, prefix in enumerate(outputs)
        for own in sets
    ]
