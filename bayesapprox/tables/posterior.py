"""A posterior that remembers its table, and speaks in the table's units."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesapprox.core.wording import option
from bayesapprox.models import BY_NAME, Grouped
from bayesapprox.models.architectures import Linear
from bayesapprox.models.distributions import LocationScale
from bayesapprox.models.family import Family
from bayesapprox.models.frequencies import merged
from bayesapprox.models.inputs import Rows
from bayesapprox.models.outputs import OutputModel
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.draws import log_sum_exp, quantiles
from bayesapprox.posteriors.posterior import Posterior
from bayesapprox.tables.design import groups
from bayesapprox.tables.design.encoding import Encoding
from bayesapprox.tables.design.formula import LOGARITHMS
from bayesapprox.tables.names import quote

# A survey of categories repeats its rows often. Frequencies have a cost too, so merging must save enough.
_MANY_ROWS, _WORTH_MERGING = 1000, 0.6
# The mean of a logged target is taken with the noise at most this many times its median.
_MOST_NOISE = 2.0


class TablePosterior(Posterior):
    """Its weights and y are standardised. Its `variables` and its scores are in the table's units."""

    encoding: Encoding
    assumptions: tuple[str, ...]
    notices: tuple[str, ...]

    def remember(self, encoding: Encoding, assumptions: Sequence[str], notices: Sequence[str]) -> "TablePosterior":
        return self._with(encoding=encoding, assumptions=tuple(assumptions), notices=tuple(notices))

    def with_data(self, /, **named: Any) -> Posterior:
        raise ValueError(
            "This posterior's scaling, levels and default prior were learned from its table, so other data need their "
            "own. Call from_table on them; compare_many takes a function that does so."
        )

    @property
    def _summed_data(self) -> tuple[Array, Rows, float]:
        is_linear = isinstance(self.model, OutputModel) and type(self.model.architecture) is Linear
        if len(self.y) < _MANY_ROWS or not is_linear:
            return self._data
        if self.rows.cache.get("y") is not self.y:
            self.rows.cache.update(y=self.y, merged=merged(self.rows.counted(self.frequency), self.y, _WORTH_MERGING))
        rows, y = self.rows.cache["merged"]
        return y, rows, self.temperatures.energy

    @property
    def default_inputs(self) -> Array | None:
        """The training rows, since the user does not have them encoded."""
        return self.X if self.X.size else None

    @property
    def standardised(self) -> bool:
        """Whether the model is a built-in one, on scaled features and an intercept or cut-points."""
        encoding = self.encoding
        ordinal = encoding.target.task == "ordered" and not encoding.raw
        return ordinal or any(not feature.parts for feature in encoding.design.features)

    @property
    def family(self) -> Family | None:
        """None for the user's own model."""
        return next((f for f in BY_NAME.values() if self.standardised and f.model is type(self.model)), None)

    @property
    def about_beta(self) -> tuple[str, ...]:
        """Sentences on what a β other than 1 does to this model, where that is less than one would expect."""
        if self.tempering != "energy" or not self.standardised:
            return ()
        if self.encoding.target.task in ("binary", "multiclass"):
            return (
                "Under \"energy\" tempering, β only rescales a linear classifier's weights, so it acts as the prior's "
                "strength: a larger β is a weaker prior.",
            )
        if getattr(self.model, "noise", None) == "learn":
            return (
                'Under "energy" tempering a learned noise makes up for β, so β acts only as the strength of the prior, '
                f"and a new value's sd is noise/√β. For β to set that sd, give {option('noise')} a number.",
            )
        return ()

    @property
    def link(self) -> str | None:
        """What a slope adds to, in words."""
        target = self.encoding.target
        first, *_, last = map(quote, target.labels or ("", ""))
        return self.family.link.format(target=target.modelled, baseline=first, positive=last) if self.family else None

    @property
    def ratio(self) -> str | None:
        """What exp of one of the `slopes` is called, where that means something."""
        target = self.encoding.target
        if self.family is None:
            return None
        return "ratio" if target.log == "log" and not target.shift else self.family.ratio

    @property
    def slopes(self) -> tuple[str, ...]:
        """The weights that multiply an input."""
        varies = [bool(feature.parts) for feature in self.encoding.design.features] * self._outputs
        return tuple(name for name, slope in zip(self.names, varies, strict=False) if slope and self.standardised)

    @property
    def _outputs(self) -> int:
        target = self.encoding.target
        return len(target.labels) - 1 if target.task == "multiclass" else 1

    def in_table_units(self, W: Array) -> Array:
        """Weights (k, d) for the unscaled inputs and target. The map is affine, and leaves those of groups alone."""
        model = self.model
        found = W.astype(float, order="F")  # Each variable is then contiguous.
        if not (self.standardised and isinstance(model, OutputModel)):
            return found
        A, b = self.encoding.raw_coefficients()
        for start in len(b) * np.arange(self._outputs):
            found.T[start : start + len(b)] = A @ W.T[start : start + len(b)] + b[:, None]
        if model.own:
            shift = W[:, : len(b)] @ self.encoding.design.from_unscaled()[1]
            found[:, -model.own :] = model.own_in_units(W[:, -model.own :], shift[:, None], self.encoding.target.scale)
        return found

    def variables(self, W: Array) -> dict[str, Array]:
        found = super().variables(self.in_table_units(W))
        terms = self.encoding.groups
        if terms and isinstance(self.model, OutputModel) and isinstance(self.model.architecture, Grouped):
            found |= groups.in_table_units(terms, self.model.architecture, W, self.encoding.target.scale)
        return found

    def to_weights(self, V: Array) -> Array:
        """The inverse of `variables`, whose values lie end to end in V (k, d)."""
        model = self.model
        encoding = self.encoding
        W = V.copy()
        if not isinstance(model, OutputModel):
            return W
        if self.standardised:
            A, b = encoding.raw_coefficients()
            for start in len(b) * np.arange(self._outputs):
                W[:, start : start + len(b)] = np.linalg.solve(A, (V[:, start : start + len(b)] - b).T).T
            if model.own:  # each is an affine function of itself alone, once the coefficients are known
                own = np.arange(len(self.names)) >= len(self.names) - model.own
                at_0, at_1 = (self.in_table_units(np.where(own, value, W))[:, own] for value in (0, 1))
                W[:, own] = (V[:, own] - at_0) / (at_1 - at_0)
        if encoding.groups and isinstance(model.architecture, Grouped):
            change = groups.change_of_units(encoding.groups, model.architecture, encoding.target.scale)
            W = model.architecture.group_weights(W, change)
        return W

    def to_target(self, y: Array) -> Array:
        return self.encoding.target.decode(y)

    def log_jacobian(self, y: Array) -> Array:
        return self.encoding.target.log_jacobian(y)

    @np.errstate(all="ignore")
    def target_moments(self, predictive: Any) -> tuple[Array, Array]:
        target, (centre, sd) = self.encoding.target, super().target_moments(predictive)
        if not target.log:
            return target.decode(centre), target.scale * sd
        base = LOGARITHMS[target.log]
        first, second = predictive.gather(
            lambda mixture, _: np.array([_log_mean_exp(mixture, order * base * target.scale) for order in (1, 2)])
        )
        mean = np.exp(base * target.center + first)
        sd = np.where(second < np.inf, mean * np.sqrt(np.expm1(second - 2 * first).clip(0)), np.inf)
        return np.where(first < np.inf, mean - target.shift, target.decode(predictive.curve)), sd


def _log_mean_exp(mixture: Any, t: float) -> Array:
    """log E exp(t · y) at each row, (m,). It is +∞ where the tails are too heavy for that, as Student's always are."""
    G = mixture.distribution
    weights = mixture.weights[:, None]
    if not isinstance(G, LocationScale):  # the user's own model
        draws = G.mixed_sample(mixture.weights, 8192, np.random.default_rng(0))
        return log_sum_exp(t * draws, axis=0) - np.log(len(draws))
    # The noise's share depends on its scale alone, and for a Gaussian it is linear in the scale's square.
    u = np.sinh(np.linspace(-20, 20, 4001))
    masses = G.shape.log_prob(u) + np.log1p(u * u) / 2
    # Over a learned noise the average is infinite in truth, by way of noises that have next to no probability.
    median = quantiles(G.scale, mixture.weights, np.array([0.5]))
    squares = np.square(t * np.minimum(G.scale, _MOST_NOISE * median))
    known = np.unique(np.linspace(squares.min(), squares.max(), 64))
    tilted = masses + np.outer(np.sqrt(known), u)
    shares = np.where(tilted[:, -1] < tilted.max(1) - 30, log_sum_exp(tilted) - log_sum_exp(masses), np.inf)
    if np.isinf(shares[-1]):
        return np.full(G.location.shape[1], np.inf)
    return log_sum_exp(np.log(weights) + t * G.location + np.interp(squares, known, shares), axis=0)
