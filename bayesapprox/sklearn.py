"""A classifier and a regressor for scikit-learn: the command line's linear models, with any method and β."""

import warnings
from dataclasses import KW_ONLY, dataclass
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
from bayesapprox.storage.pickles import upgraded
from bayesapprox.tables.choice import estimate_noise
from bayesapprox.tables.design.transforms import center_and_scale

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


@dataclass(eq=False, repr=False)
class _Linear(BaseEstimator):
    """A linear model on an intercept and standardised inputs, under a Gaussian prior."""

    method: Any = "laplace"
    _: KW_ONLY
    beta: float = 1.0
    tempering: str = "energy"
    prior_sd: float = 2.5
    intercept_sd: float = 10.0
    random_state: Any = 0

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(upgraded(state))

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

    def _fit(self, model: Model, design: Array, y: Array, weights: Array | None, outputs: int = 1) -> Self:
        sds = positive(self.intercept_sd, "intercept_sd"), positive(self.prior_sd, "prior_sd")
        prior = Ridge(np.tile(np.repeat(sds, [1, design.shape[1] - 1]) ** -2.0, outputs))
        names = [f"x{j}" for j in range(self.n_features_in_)]
        columns = pd.Index(["intercept", *getattr(self, "feature_names_in_", names)])
        X = pd.DataFrame(design, columns=columns) if columns.is_unique else design
        frequency = None if weights is None else Fractional(weights)
        posterior = Posterior(model, X, y, prior, beta=self.beta, tempering=self.tempering, frequency=frequency)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        self.approximation_ = as_method(self.method).fit(posterior, seed)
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
    `prior_sd` on each standardised slope and `intercept_sd` on the intercept. After `fit`, `approximation_` is the
    Approximation, and each of its warnings has been issued as a ConvergenceWarning.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit inputs (n, p) and labels (n,) of any kind. A row with a `sample_weight` of 2 counts as two rows."""
        X, y, weights = self._read(X, y, sample_weight)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"Expected at least two classes in y, got one class: {self.classes_[0]}.")
        model = (Logistic if len(self.classes_) == 2 else Softmax)(labels=self.classes_.tolist())
        return self._fit(model, self._learn_design(X, weights), codes, weights, outputs=len(self.classes_) - 1)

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
    units, "learn", or None to fix it at an estimate of the residuals' scale. The rest is as in `BayesianClassifier`.
    """

    model: str = "least-squares"
    noise: float | str | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit inputs (n, p) and numbers (n,). A row with a `sample_weight` of 2 counts as two rows."""
        X, y, weights = self._read(X, y, sample_weight, y_numeric=True, ensure_min_samples=2)
        offered = [name for name, each in BY_NAME.items() if each.task == "regression"]
        kind, design, y = BY_NAME[one_of(self.model, offered, "model")], self._learn_design(X, weights), y.astype(float)
        self.y_center_, self.y_scale_ = center_and_scale(y, weights) if np.ptp(y) else (float(y[0]), 1.0)
        y, noise = (y - self.y_center_) / self.y_scale_, self.noise
        if noise is None:
            try:
                noise = estimate_noise(design, y, kind.residual_scale, np.ones(len(y)) if weights is None else weights)
            except ValueError:
                # A search over folds must not stop because one of them is fitted exactly.
                noise = 1e-3
                warnings.warn(
                    "The weights fit the rows exactly, so the noise cannot be estimated. It is taken as a thousandth "
                    "of the target's sd, and intervals mean little. Give noise a number.",
                    ConvergenceWarning,
                    stacklevel=2,
                )
        elif noise != "learn":
            noise = positive(noise, "noise") / self.y_scale_
        return self._fit(kind.model(noise=noise), design, y, weights)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean (m,); with `return_std`, also the sd (m,) of a new y, noise included."""
        predictive = self._predictive(X)
        mean = self.y_center_ + self.y_scale_ * predictive.curve
        return (mean, self.y_scale_ * np.sqrt(predictive.variance)) if return_std else mean

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[Array, Array]:
        """The central interval for a new y: low and high, each (m,)."""
        low, high = self._predictive(X).interval(level)
        return self.y_center_ + self.y_scale_ * low, self.y_center_ + self.y_scale_ * high
