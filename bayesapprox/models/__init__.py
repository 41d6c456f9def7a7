"""Models: energies, architectures, supports of y and regularizers."""

from bayesapprox.models.architectures import Curve
from bayesapprox.models.bases import Polynomial, Radial, Spline
from bayesapprox.models.classifiers import Logistic, Softmax
from bayesapprox.models.energy import EnergyModel
from bayesapprox.models.inputs import Column
from bayesapprox.models.least_squares import LeastSquares
from bayesapprox.models.mlp import MLP
from bayesapprox.models.noise import GammaPrecision
from bayesapprox.models.poisson import Poisson
from bayesapprox.models.regularizers import Lasso, Ridge
from bayesapprox.models.robust import Absolute, Huber, Quantile, Residual, StudentT
from bayesapprox.models.supports import Classes, Counts, Real

__all__ = [
    "MLP",
    "Absolute",
    "Classes",
    "Column",
    "Counts",
    "Curve",
    "EnergyModel",
    "GammaPrecision",
    "Huber",
    "Lasso",
    "LeastSquares",
    "Logistic",
    "Poisson",
    "Polynomial",
    "Quantile",
    "Radial",
    "Real",
    "Residual",
    "Ridge",
    "Softmax",
    "Spline",
    "StudentT",
]
