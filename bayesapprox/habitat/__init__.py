"""Habitat modelling from presences and background, in the manner of Maxent, with a posterior as well."""

from bayesapprox.habitat.model import Habitat
from bayesapprox.habitat.sites import Sites, read_sites

__all__ = ["Habitat", "Sites", "read_sites"]
