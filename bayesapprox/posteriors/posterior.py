"""The one posterior: a model, its data and a regularizer, at a temperature."""

from typing import Any, NamedTuple, Self

import numpy as np

from bayesapprox.core.capabilities import Optimum
from bayesapprox.core.density import Density, check_data_names
from bayesapprox.core.temperatures import TEMPERINGS, Temperatures
from bayesapprox.models.base import Conjugate, Exact, Model
from bayesapprox.models.frequencies import MOST_EXPANDED, expansion, in_proportion, read_frequency
from bayesapprox.models.inputs import Inputs, Rows, warn_if_misaligned
from bayesapprox.models.least_squares import LeastSquares
from bayesapprox.models.outputs import OutputModel
from bayesapprox.models.regularizers import Regularizer, Ridge, as_regularizer
from bayesapprox.numerics.arrays import Array, one_of, positive
from bayesapprox.posteriors.networks import needs_training, train
from bayesapprox.posteriors.predicts import Predicts


class _Data(NamedTuple):
    """A posterior's data, before any frequencies are applied."""

    X: Array
    y: Array
    frequency: Array | None
    row_labels: Any


class Posterior(Predicts):
    """P(W|S) ∝ exp(−β[Σ(E + (1/β) log Z_E) + H]), or one of two other ways to temper the same model.

    With G_β = exp(−βE)/Z_E and ℓ_β = Σ log G_β(y|x,w), `tempering` sets `log_density` and what predicts:

    ============  ============  ========
    "energy"      ℓ_β − βH      G_β       the lecture's
    "posterior"   β(ℓ₁ − H)     G₁        the cold posterior
    "likelihood"  βℓ₁ − H       G₁        the power likelihood
    ============  ============  ========

    All three are ordinary Bayes at β = 1. `X` is (n, p), used as given, or None; a DataFrame's columns name the
    weights, and under `Torch` a row may have any shape. `y` is (n,). `regularizer` is H: `Ridge`, `Lasso`, a function
    H(w), a SciPy distribution or a list with one a weight, a sum of these, or None for a flat prior. A Posterior is
    immutable and keeps its own copy of the data.

    `frequency` (n,) holds whole numbers: each row then stands for so many equal rows, and one with 0 is left out.
    """

    temperings = TEMPERINGS
    regularizer: Any
    _H: Regularizer
    #: The model as the user made it, which has learned nothing from the data.
    _unbound: Model
    #: The data as they were given, where frequencies have dropped or repeated rows since.
    _given: _Data | None = None

    def __init__(
        self,
        model: Model,
        X: Any,
        y: Any,
        regularizer: Any = None,
        *,
        beta: float = 1.0,
        tempering: str = "energy",
        frequency: Any = None,
    ) -> None:
        if not isinstance(model, Model):
            raise ValueError(
                f"model must be a model such as LeastSquares(), Logistic() or EnergyModel(energy, init), got {model!r}."
            )
        warn_if_misaligned(X=X, y=y, frequency=frequency)
        labels = _row_labels(X, y)
        y = model.read_targets(y, "y")
        inputs, X = Inputs.read(X, len(y), images=_takes_images(model))
        counts = None if frequency is None else read_frequency(frequency, len(y))
        self._build(model, inputs, _Data(X, y, counts, labels), regularizer)
        self._temper(beta, tempering)

    def _build(self, model: Model, inputs: Inputs, data: _Data, regularizer: Any) -> None:
        bound = model.bind(inputs, data.X, data.y)
        bound.support.check(data.y)
        self._set(_unbound=model, regularizer=regularizer)
        self._set(X=data.X, y=data.y, rows=bound.prepare(data.X), row_labels=data.row_labels)
        if data.frequency is not None:
            bound = self._count(model, bound, data.frequency)
            self._set(_given=data)
        self._combine(bound, bound.full_regularizer(as_regularizer(regularizer)))
        self._H.check(self.space.init)

    def with_data(self, /, **named: Any) -> "Posterior":
        """The same model, regularizer and β on another `X`, `y` or `frequency`. What is not named stays.

        Whatever the model learns from its data beforehand, such as knots or the number of classes, it learns again.
        """
        check_data_names(named, ("X", "y", "frequency"), "a Posterior's data")
        warn_if_misaligned(**named)
        old = self._given or _Data(self.X, self.y, self.frequency, self.row_labels)
        y = self._unbound.read_targets(named["y"], "y") if "y" in named else old.y
        inputs, X = self._other_inputs(named["X"], len(y)) if "X" in named else (self.model.inputs, old.X)
        if not inputs.width:
            X = np.empty((len(y), 0))
        frequency = old.frequency
        if "frequency" in named:
            frequency = None if named["frequency"] is None else read_frequency(named["frequency"], len(y))
        for name, values in {"X": X, "frequency": frequency}.items():
            if values is not None and len(values) != len(y):
                raise ValueError(f"y has {len(y)} rows, but {name} has {len(values)}. Give with_data both of them.")
        labels = _row_labels(named.get("X"), named.get("y")) if {"X", "y"} & named.keys() else old.row_labels
        other = Posterior.__new__(Posterior)
        other._build(self._unbound, inputs, _Data(X, y, frequency, labels), self.regularizer)
        return other._temper(self.beta, self.tempering)

    def _other_inputs(self, X: Any, rows: int) -> tuple[Inputs, Array]:
        """Named columns are matched by name, since a regularizer may give each weight a prior by its position."""
        if self.model.inputs.labels and X is not None:
            return self.model.inputs, self.model.inputs.parse(X, "X")
        return Inputs.read(X, rows, images=_takes_images(self._unbound))

    def on_rows(self, which: Array) -> Self:
        return super().on_rows(which)._set(_given=None)

    def _count(self, model: Model, bound: Model, counts: Array) -> Model:
        """Apply the frequencies. What the model learns beforehand, such as knots, it learns from the expanded table."""
        with np.errstate(all="ignore"):  # while a message can still name a row by its place
            bound.check_on_entry(bound.space.init, self.y, self.rows, 1.0)
        if weighs := isinstance(model, OutputModel):
            kept, seen = np.flatnonzero(counts), in_proportion(counts, 10 * MOST_EXPANDED / (1 + self.X.shape[1]))
        else:
            kept = seen = expansion(counts)
        model, part = model.bind(bound.inputs, self.X[seen], self.y[seen]), self.on_rows(kept)
        rows = model.prepare(part.X).counted(counts[kept] if weighs else None)
        self._set(X=part.X, y=part.y, rows=rows, row_labels=part.row_labels)
        return model

    def _combine(self, model: Model, H: Regularizer) -> "Posterior":
        return self._set(
            model=model,
            _H=H,
            space=H.space,
            has_gradient=model.has_gradient and H.has_gradient,
            has_hessian=model.has_hessian and H.has_gradient,
            batched=model.batched and H.batched,
            concave=model.convex and H.convex,
            smooth=model.smooth and H.smooth,
            roughness=model.roughness or ("the L1 prior has a kink at zero" if H.l1.any() else None),
        )

    def _temper(self, beta: float, tempering: str) -> "Posterior":
        self._set(beta=positive(beta, "beta"), tempering=one_of(tempering, TEMPERINGS, "tempering"))
        self._set(concave=self.model.convex_at(self.temperatures.energy) and self._H.convex)
        with np.errstate(all="ignore"):
            self.model.check_on_entry(self.space.init, *self._data)
        self.metered()._check_start()
        return self

    def at(self, beta: float, *, tempering: str | None = None) -> "Posterior":
        return self._with()._temper(beta, self.tempering if tempering is None else tempering)

    def variables(self, W: Array) -> dict[str, Array]:
        return self.model.variables(W)

    @property
    def _data(self) -> tuple[Array, Rows, float]:
        return self.y, self.rows, self.temperatures.energy

    @property
    def _summed_data(self) -> tuple[Array, Rows, float]:
        """`_data` for a sum over the rows. Their order does not matter there, and equal ones may be merged."""
        return self._data

    def loss(self, w: Any) -> Any:
        """The lecture's L_MAP, −log_density/β: under "energy", Σ(E + (1/β) log Z_E) + H. w is (d,) or (k, d)."""
        return -self.log_density(w) / self.beta

    def _evaluate(self, W: Array) -> Array:
        t = self.temperatures
        values = -t.prior * self._H(W)
        # The model is not asked about weights that the prior rules out.
        possible = slice(None) if values.min() > -np.inf else values > -np.inf
        values[possible] += t.likelihood * self.model.log_likelihood(W[possible], *self._summed_data)
        return values

    def _gradient(self, W: Array) -> Array:
        return self._with_prior(W, self.model.gradient(W, *self._summed_data), self.temperatures)

    def _with_prior(self, W: Array, gradients: Array, t: Temperatures) -> Array:
        """The log density's gradients, from those of Σ log G."""
        total = t.likelihood * gradients - t.prior * self._H.gradient(W)
        return total - self.l1 * np.sign(W) if self.roughness else total

    @np.errstate(all="ignore")
    def values_and_gradients(self, W: Array) -> tuple[Array, Array]:
        if not self.has_gradient or (self.space.constrained and not self.space.transform.contains(W).all()):
            return super().values_and_gradients(W)
        self.meter.charge(len(W))
        values, gradients = self._evaluate_with_gradient(W)
        if (values < np.inf).all():
            return values, gradients
        return self.values(W), gradients  # which notes where the density is undefined

    def _evaluate_with_gradient(self, W: Array) -> tuple[Array, Array]:
        """`_evaluate` and `_gradient`, in one pass over the data. Where the value is −∞, the gradient means nothing."""
        t = self.temperatures
        values = -t.prior * self._H(W)
        if not isinstance(self.model, OutputModel) or not values.min() > -np.inf:
            values = self._evaluate(W)
            gradients = np.zeros(W.shape)
            if (possible := values > -np.inf).any():
                gradients[possible] = self._gradient(W[possible])
            return values, gradients
        summed, gradients = self.model.values_and_gradients(W, *self._summed_data)
        return values + t.likelihood * summed, self._with_prior(W, gradients, t)

    def _hessian(self, w: Array) -> Array:
        t = self.temperatures
        return t.likelihood * self.model.hessian(w, *self._data) - t.prior * self._H.hessian(w)

    @property
    def l1(self) -> Array:
        return self.temperatures.prior * self._H.l1

    @np.errstate(all="ignore")
    def explain(self, w: Array) -> None:
        self._H.check(w)
        self.model.check(w, *self._data)
        super().explain(w)

    def prior(self) -> Density:
        return Prior(self._H, self.temperatures.prior)

    @np.errstate(all="ignore")
    def log_prior_mass(self) -> float | None:
        return self._H.log_z(self.temperatures.prior, self.bounds)

    def without_prior(self) -> "Posterior":
        return self._with(regularizer=None)._combine(self.model, Ridge(0.0).bind(self.model.space))

    @np.errstate(all="ignore")
    def why_no_optimum(self, w: Array | None) -> str | None:
        own = self.model.own if isinstance(self.model, OutputModel) else 0
        # A bound stops an architecture's weight, but a model knows which way its own can run.
        free = self._H.flat & (~self.bounds.bounded | (np.arange(len(self.space))[::-1] < own))
        return self.model.why_no_optimum(w, *self._data, free) if free.any() else None

    @np.errstate(all="ignore")
    def residuals(self, w: Array) -> Array | None:
        model = self.model
        if self._H.quadratic is None or not isinstance(model, LeastSquares) or model.own:
            return None
        self.meter.charge(1)
        data = model.residuals(w, *self._data)
        (strength, center, _), t = self._H.quadratic, self.temperatures
        return np.concatenate([np.sqrt(t.likelihood) * data, np.sqrt(t.prior * strength) * (w - center)])

    @np.errstate(all="ignore")
    def curvature_root(self, w: Array) -> Array | None:
        if self._H.quadratic is None or not isinstance(self.model, OutputModel):
            return None
        if (data := self.model.curvature_root(w, *self._data)) is None:
            return None
        self.meter.charge(max(len(w), self._gradient_cost))
        t = self.temperatures
        prior = np.diag(np.sqrt(t.prior * self._H.quadratic[0]))
        return np.vstack([np.sqrt(t.likelihood) * data, prior])

    @np.errstate(all="ignore")
    def gauss_newton(self, w: Array) -> Array | None:
        self.meter.charge(max(len(w), self._gradient_cost))
        return self.temperatures.likelihood * self.model.gauss_newton(w, *self._data) - self.prior().hessian_at(w)

    def smoothed(self, width: float) -> "Posterior | None":
        model = isinstance(self.model, OutputModel) and self.model.smoothed(width)
        return self._with()._combine(model, self._H) if model else None

    def thinned(self, stride: int) -> "Posterior | None":
        if len(self.y) < stride * max(1000, 40 * len(self.space)):
            return None
        return self.on_rows(np.arange(0, len(self.y), stride)).metered()

    @np.errstate(all="ignore")
    def optimum(self) -> Optimum | None:
        if needs_training(self):
            free = self.unconstrained(jacobian=False)
            u, warnings = train(free)
            return free.to_declared(u), warnings
        if (found := self.model.optimum(self._H, self.y, self.rows, self.temperatures)) is not None:
            self.meter.charge(len(self.space))
        return found

    def conjugate(self) -> Conjugate | Exact:
        exact = self.model.conjugate(self._H, self.y, self.rows, self.temperatures)
        self.meter.charge(len(self.space))
        return exact

    def __repr__(self) -> str:
        return (
            f"Posterior({self.model!r}, {self.rows.counts.sum():.10g} rows, {len(self.space)} weights, "
            f"beta={self.beta:g}, tempering={self.tempering!r})"
        )


def _row_labels(X: Any, y: Any) -> Array | None:
    return next((np.asarray(given.index) for given in (X, y) if hasattr(given, "iloc")), None)


def _takes_images(model: Model) -> bool:
    return isinstance(model, OutputModel) and model.architecture.takes_images


class Prior(Density):
    """exp(−power · H). Its evaluations touch no data, so they are not charged to the posterior."""

    _H: Regularizer

    def __init__(self, H: Regularizer, power: float) -> None:
        self._set(_H=H, beta=power, space=H.space, batched=H.batched, smooth=H.smooth)
        self._set(has_gradient=H.has_gradient, has_hessian=H.has_gradient, concave=H.convex)

    @property
    def l1(self) -> Array:
        return self.beta * self._H.l1

    def _evaluate(self, W: Array) -> Array:
        return -self.beta * self._H(W)

    def _gradient(self, W: Array) -> Array:
        return -self.beta * self._H.gradient(W) - self.l1 * np.sign(W)

    def _hessian(self, w: Array) -> Array:
        return -self.beta * self._H.hessian(w)
