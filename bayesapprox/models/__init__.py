"""Models: energies, architectures, supports of y and regularizers."""

from bayesapprox.core.registry import registered
from bayesapprox.models.architectures import Curve
from bayesapprox.models.bases import Polynomial, Radial, Spline
from bayesapprox.models.binomial import Binomial
from bayesapprox.models.classifiers import Logistic, Softmax
from bayesapprox.models.conjugacy.priors import NormalInverseWishart
from bayesapprox.models.densities import Bernoulli, Categorical, Gaussian
from bayesapprox.models.energy import EnergyModel
from bayesapprox.models.generative import GaussianClassifier, NaiveBayes
from bayesapprox.models.groups import Group, Grouped
from bayesapprox.models.hidden import GaussianMixture, HiddenMarkov
from bayesapprox.models.inputs import Column
from bayesapprox.models.least_squares import LeastSquares
from bayesapprox.models.maxent import MaxEnt
from bayesapprox.models.mlp import MLP
from bayesapprox.models.negative_binomial import NegativeBinomial
from bayesapprox.models.noise import GammaPrecision
from bayesapprox.models.ordinal import Ordinal
from bayesapprox.models.poisson import Poisson
from bayesapprox.models.pytorch import Torch
from bayesapprox.models.regularizers import Lasso, Ridge
from bayesapprox.models.robust import Absolute, Huber, Quantile, Residual, StudentT
from bayesapprox.models.supports import Classes, Counts, Real, Vectors
from bayesapprox.models.weibull import Weibull

__all__ = [
    "MLP",
    "Absolute",
    "Bernoulli",
    "Binomial",
    "Categorical",
    "Classes",
    "Column",
    "Counts",
    "Curve",
    "EnergyModel",
    "GammaPrecision",
    "Gaussian",
    "GaussianClassifier",
    "GaussianMixture",
    "Group",
    "Grouped",
    "HiddenMarkov",
    "Huber",
    "Lasso",
    "LeastSquares",
    "Logistic",
    "MaxEnt",
    "NaiveBayes",
    "NegativeBinomial",
    "NormalInverseWishart",
    "Ordinal",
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
    "Torch",
    "Vectors",
    "Weibull",
]

#: By name. A family that is not listed above is public all the same, and so can be saved.
BY_NAME = registered(__name__, "FAMILIES")
globals().update({family.model.__name__: family.model for family in BY_NAME.values()})
__all__ += sorted({family.model.__name__ for family in BY_NAME.values()} - set(__all__))
