"""Exponential families with conjugate priors: the parts from which densities and generative classifiers are built."""
