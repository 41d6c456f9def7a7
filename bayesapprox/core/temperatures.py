"""The only place where the three temperature conventions are spelled out."""

from typing import NamedTuple

TEMPERINGS = ("energy", "posterior", "likelihood")


class Temperatures(NamedTuple):
    """Where β stands in  log posterior = likelihood · Σ log G_energy − prior · H."""

    energy: float
    likelihood: float
    prior: float

    @classmethod
    def of(cls, beta: float, tempering: str) -> "Temperatures":
        return cls(
            *{"energy": (beta, 1.0, beta), "posterior": (1.0, beta, beta), "likelihood": (1.0, beta, 1.0)}[tempering]
        )
