"""Habitat modelling from presences and background, as Maxent does it, with a posterior as well."""

from bayesapprox.habitat.model import Habitat
from bayesapprox.habitat.sites import Sites, read_sites

__all__ = ["Habitat", "Sites", "read_sites"]
