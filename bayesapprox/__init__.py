"""Which shortcut to the Bayesian predictive can you trust, at which temperature, and at what cost?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayesapprox import models
from bayesapprox.comparison.many.result import ManyComparisons
from bayesapprox.comparison.many.run import compare_many
from bayesapprox.comparison.result import Comparison
from bayesapprox.comparison.scores import cross_validate, score
from bayesapprox.comparison.sweep import compare
from bayesapprox.comparison.temperature import choose_beta
from bayesapprox.core.errors import DivergentIntegral, NotApplicable, NotConverged
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.predictive import Predictive
from bayesapprox.methods.closed_form import ClosedForm
from bayesapprox.methods.ensemble import Ensemble
from bayesapprox.methods.importance import Importance
from bayesapprox.methods.laplace import Laplace
from bayesapprox.methods.laplace_mixture import LaplaceMixture
from bayesapprox.methods.marginal_laplace import MarginalLaplace
from bayesapprox.methods.mcmc import Emcee
from bayesapprox.methods.nuts import NUTS
from bayesapprox.methods.pathfinder import Pathfinder
from bayesapprox.methods.point import MAP, MLE
from bayesapprox.methods.taylor import Taylor
from bayesapprox.methods.variational import Variational
from bayesapprox.models import *  # noqa: F403
from bayesapprox.posteriors.libraries.numpyro import from_numpyro
from bayesapprox.posteriors.libraries.pymc import from_pymc
from bayesapprox.posteriors.libraries.stan import from_stan
from bayesapprox.posteriors.log_density import LogDensity
from bayesapprox.posteriors.posterior import Posterior

if TYPE_CHECKING:
    from bayesapprox import datasets, habitat, lectures, plots
    from bayesapprox.storage.saving import load
    from bayesapprox.tables.coefficients import coefficients
    from bayesapprox.tables.predictions import predict_table
    from bayesapprox.tables.problem import from_table

__version__ = "0.3.0"

# The edges need pandas or matplotlib, so they load on first use.
_LAZY_MODULES = ("datasets", "habitat", "lectures", "plots")
_LAZY_NAMES = {
    "coefficients": "tables.coefficients",
    "from_table": "tables.problem",
    "load": "storage.saving",
    "predict_table": "tables.predictions",
}

__all__ = [
    "MAP",
    "MLE",
    "NUTS",
    "Approximation",
    "ClosedForm",
    "Comparison",
    "DivergentIntegral",
    "Emcee",
    "Ensemble",
    "Importance",
    "Laplace",
    "LaplaceMixture",
    "LogDensity",
    "ManyComparisons",
    "MarginalLaplace",
    "NotApplicable",
    "NotConverged",
    "Pathfinder",
    "Posterior",
    "Predictive",
    "Taylor",
    "Variational",
    "choose_beta",
    "coefficients",
    "compare",
    "compare_many",
    "cross_validate",
    "datasets",
    "from_numpyro",
    "from_pymc",
    "from_stan",
    "from_table",
    "habitat",
    "lectures",
    "load",
    "plots",
    "predict_table",
    "score",
]
__all__ += models.__all__


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return import_module(f"bayesapprox.{name}")
    if name in _LAZY_NAMES:
        return getattr(import_module(f"bayesapprox.{_LAZY_NAMES[name]}"), name)
    raise AttributeError(f"module 'bayesapprox' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
