"""What a method returns, and what is computed from it."""

from bayesapprox.fits import given  # noqa: F401  (it supplies the constructors of Approximation)
