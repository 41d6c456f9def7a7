"""A classifier and a regressor for scikit-learn: the command line's linear models, with any method and β."""

import inspect
import warnings
from abc import ABCMeta
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesapprox.fits.predictive import Predictive
from bayesapprox.methods import as_method
from bayesapprox.models import BY_NAME, Logistic, Ridge, Softmax
from bayesapprox.models.base import Model
from bayesapprox.models.frequencies import Fractional, read_frequency
from bayesapprox.models.inputs import warn_if_misaligned
from bayesapprox.numerics.arrays import Array, one_of, positive
from bayesapprox.posteriors.posterior import Posterior
from bayesapprox.storage import old_pickles, pickles
from bayesapprox.tables import prior
from bayesapprox.tables.design.transforms import center_and_scale, skew_factor

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.preprocessing import StandardScaler
    from sklearn.utils import check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        'bayesapprox.sklearn needs scikit-learn 1.6 or later. Run pip install ".[sklearn]" in a clone.'
    ) from error

__all__ = ["BayesianClassifier", "BayesianRegressor"]

#: For the regressions that Laplace's method does not suit best. It cannot expand about a kink.
_DEFAULT_METHODS = {"least-squares": "closed-form", "absolute": "nuts", "quantile": "nuts"}


class _BuiltWithoutNew(ABCMeta):
    """Calling such a class does not call its `__new__`, which is thus left to the pickles of earlier releases."""

    def __call__(cls, *args: Any, **keywords: Any) -> Any:
        estimator: Any = object.__new__(cls)  # type: ignore[arg-type]
        estimator.__init__(*args, **keywords)
        return estimator

    @property
    def __signature__(cls) -> inspect.Signature:
        _, *parameters = inspect.signature(cls.__init__).parameters.values()  # type: ignore[misc]
        return inspect.Signature(parameters)


@dataclass(eq=False, repr=False)
class _Linear(BaseEstimator, metaclass=_BuiltWithoutNew):
    """A linear model on an intercept and standardised inputs, under a Gaussian prior."""

    method: Any = "laplace"
    _: KW_ONLY
    beta: float = 1.0
    tempering: str = "energy"
    prior_sd: float | None = None
    intercept_sd: float | None = None
    random_state: Any = 0

    def __new__(cls) -> Self:
        """An old pickle calls this before it asks for any private name."""
        estimator = super().__new__(cls)
        old_pickles.begin(estimator)
        return estimator

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Protocol 1 makes the object without `__new__`. The stream itself keeps the protocol that was asked for."""
        return super().__reduce_ex__(1)

    def __getstate__(self) -> dict[str, Any]:
        return pickles.plain(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(pickles.restored(state) if pickles.FORMAT in state else old_pickles.upgraded(self, state))

    def _read(self, X: Any, y: Any, sample_weight: Any, **checks: Any) -> tuple[Array, Array, Array | None]:
        """The rows whose weight is above zero."""
        _refuse_masks(X=X, y=y)
        warn_if_misaligned(X=X, y=y, sample_weight=sample_weight)
        X, y = validate_data(self, X, y, dtype=float, **checks)
        if sample_weight is None:
            return X, y, None
        given = np.full(len(y), sample_weight) if isinstance(sample_weight, Real) else sample_weight
        weights = read_frequency(Fractional(given), len(y))
        return X[weights > 0], y[weights > 0], weights[weights > 0]

    def _learn_design(self, X: Array, weights: Array | None) -> Array:
        self.scaler_ = StandardScaler().set_output(transform="default").fit(X, sample_weight=weights)
        return self._design(X)

    def _design(self, X: Array) -> Array:
        return np.c_[np.ones(len(X)), self.scaler_.transform(X)]

    def _starting_sds(self, design: Array, weights: Array | None) -> tuple[Array, Array]:
        """The prior sd of each column's weight, and whether it was left to the default, which the rows may widen."""
        intercept = prior.INTERCEPT_SD if self.intercept_sd is None else positive(self.intercept_sd, "intercept_sd")
        if self.prior_sd is None:
            slopes = [prior.SLOPE_SD * skew_factor(column, weights) for column in design.T[1:]]
        else:
            slopes = [positive(self.prior_sd, "prior_sd")] * (design.shape[1] - 1)
        adjustable = [self.intercept_sd is None] + [self.prior_sd is None] * len(slopes)
        return np.array([intercept, *slopes]), np.array(adjustable)

    def _fit(self, method: Any, model: Model, design: Array, y: Array, weights: Array | None, sds: Array) -> Self:
        names = [f"x{j}" for j in range(self.n_features_in_)]
        columns = pd.Index(["intercept", *getattr(self, "feature_names_in_", names)])
        X = pd.DataFrame(design, columns=columns) if columns.is_unique else design
        frequency = None if weights is None else Fractional(weights)
        posterior = Posterior(
            model, X, y, Ridge(sds**-2.0), beta=self.beta, tempering=self.tempering, frequency=frequency
        )
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        self.approximation_ = as_method(method).fit(posterior, seed)
        for warning in self.approximation_.warnings:
            warnings.warn(warning, ConvergenceWarning, stacklevel=3)
        return self

    def _predictive(self, X: Any) -> Predictive:
        check_is_fitted(self, "approximation_")
        _refuse_masks(X=X)
        return self.approximation_.predict(self._design(validate_data(self, X, dtype=float, reset=False)))


def _refuse_masks(**given: Any) -> None:
    """scikit-learn would drop the mask, and use the values under it."""
    for name, values in given.items():
        if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
            raise ValueError(f"{name} has masked entries. Remove or fill them.")


class BayesianClassifier(ClassifierMixin, _Linear):
    """Logistic regression for two classes and softmax for more, with probabilities averaged over the posterior.

    `method` is a method or its name, and `beta` and `tempering` are as in `Posterior`. The prior has the widths
    `prior_sd` on each standardised slope and `intercept_sd` on the intercept, by default as in `from_table`. After
    `fit`, `approximation_` is the Approximation, and each of its warnings has been issued as a ConvergenceWarning.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit inputs (n, p) and labels (n,) of any kind. A row with a `sample_weight` of 2 counts as two rows."""
        X, y, weights = self._read(X, y, sample_weight)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"Expected at least two classes in y, got one class: {self.classes_[0]}.")
        model = (Logistic if len(self.classes_) == 2 else Softmax)(labels=self.classes_.tolist())
        design = self._learn_design(X, weights)
        sds, adjustable = np.tile(self._starting_sds(design, weights), len(self.classes_) - 1)
        if adjustable.any():
            counts = np.ones(len(y)) if weights is None else weights
            sds = sds * np.where(adjustable, prior.likelihood_widening(model, design, codes, counts, sds), 1)
        return self._fit(self.method, model, design, codes, weights, sds)

    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`: (m, classes)."""
        return self._predictive(X).probabilities

    def predict(self, X: Any) -> Array:
        """The likeliest class, (m,)."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]


@dataclass(eq=False, repr=False, kw_only=True)
class BayesianRegressor(RegressorMixin, _Linear):
    """Linear regression whose predictions carry the uncertainty of the weights. The target is standardised too.

    `model` is "least-squares", "student-t", "huber", "absolute" or "quantile". `noise` is a number in the target's
    units; by default, or with "learn", it is learned and integrated over. `method` is by default "closed-form" for
    least squares, "nuts" for the last two, and otherwise "laplace". The rest is as in `BayesianClassifier`.
    """

    method: Any = field(default=None, kw_only=False)
    model: str = "least-squares"
    noise: float | str | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit inputs (n, p) and numbers (n,). A row with a `sample_weight` of 2 counts as two rows."""
        X, y, weights = self._read(X, y, sample_weight, y_numeric=True, ensure_min_samples=2)
        offered = [name for name, each in BY_NAME.items() if each.task == "regression"]
        kind = BY_NAME[one_of(self.model, offered, "model")]
        design = self._learn_design(X, weights)
        y = y.astype(float)
        self.y_center_, self.y_scale_ = center_and_scale(y, weights) if np.ptp(y) else (float(y[0]), 1.0)
        y = (y - self.y_center_) / self.y_scale_
        noise = None if self.noise in (None, "learn") else positive(self.noise, "noise") / self.y_scale_
        sds, adjustable = self._starting_sds(design, weights)
        pilot = prior.LinearPilot.fit(design, y, np.ones(len(y)) if weights is None else weights, sds, noise)
        if noise is None and pilot.residual_sd < prior.EXACT_FIT and (pilot.freedom or self.noise is None):
            # A search over folds must not stop because one of them is fitted exactly.
            noise = 1e-3
            warnings.warn(
                "The weights fit the rows exactly, so the noise cannot be estimated. It is taken as a thousandth "
                "of the target's sd, and intervals mean little. Give noise a number.",
                ConvergenceWarning,
                stacklevel=2,
            )
        model = kind.model(noise=noise) if noise else kind.model(noise="learn", noise_prior=pilot.noise_prior)
        method = self.method or _DEFAULT_METHODS.get(kind.name, "laplace")
        return self._fit(method, model, design, y, weights, sds * np.where(adjustable, pilot.widening(), 1))

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean (m,); with `return_std`, also the sd (m,) of a new y, noise included."""
        predictive = self._predictive(X)
        mean = self.y_center_ + self.y_scale_ * predictive.curve
        return (mean, self.y_scale_ * np.sqrt(predictive.variance)) if return_std else mean

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[Array, Array]:
        """The central interval for a new y: low and high, each (m,)."""
        low, high = self._predictive(X).interval(level)
        return self.y_center_ + self.y_scale_ * low, self.y_center_ + self.y_scale_ * high
