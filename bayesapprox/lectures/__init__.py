"""The rest of the two lectures, as small functions over arrays or over a `Posterior`."""

from bayesapprox.lectures.classes import add_class, sample_inputs
from bayesapprox.lectures.decisions import score_decisions, train_energy
from bayesapprox.lectures.duality import maximum_entropy
from bayesapprox.lectures.information import bayes_rule, entropy, log_loss, logmean, relative_entropy
from bayesapprox.lectures.scaling import iterative_scaling
from bayesapprox.lectures.thermodynamics import output_thermodynamics, weight_thermodynamics

__all__ = [
    "add_class",
    "bayes_rule",
    "entropy",
    "iterative_scaling",
    "log_loss",
    "logmean",
    "maximum_entropy",
    "output_thermodynamics",
    "relative_entropy",
    "sample_inputs",
    "score_decisions",
    "train_energy",
    "weight_thermodynamics",
]
