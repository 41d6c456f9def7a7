"""What a check draws: a small sample of the posterior, beside a control that shares its noise."""

from dataclasses import dataclass

from bayesapprox.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Sample:
    """`values` (k, m) of the quantities that are watched, with `weights` (k,) that sum to 1.

    The control is a sample of a known Gaussian that was made from the same random numbers. Its error is known, and is
    nearly the sample's own where the posterior is nearly that Gaussian. Rows that are `units` apart belong to one
    chain or one stretch of a Sobol sequence, and other rows count as independent. `columns` are the places of the m
    quantities among all of them.
    """

    values: Array
    weights: Array
    control_values: Array
    control_weights: Array
    units: int
    columns: Array
