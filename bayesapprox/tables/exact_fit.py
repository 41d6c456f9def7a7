"""Refusing a regression whose target is fitted with nothing left over, since its noise then cannot be learned."""

import numpy as np
import pandas as pd

from bayesapprox.core.wording import option
from bayesapprox.tables.design.encoding import Encoding
from bayesapprox.tables.names import quote
from bayesapprox.tables.prior import EXACT_FIT, LinearPilot

#: The iterative solver's tolerance, the share of the target that it may leave of an exact fit, and its most steps.
_TOLERANCE, _LEFT_OVER, _MOST_STEPS = 1e-11, 1e-8, 300


def check_ties(recipe: Encoding, y: np.ndarray, counts: np.ndarray, df: float) -> None:
    """As Student's noise s shrinks, the density of a row on the curve grows as 1/s, and any other's falls as s^df."""
    _, values = np.unique(y, return_inverse=True)
    tied = np.bincount(values, counts).max()
    if tied > df * (counts.sum() - tied):
        raise ValueError(
            f"{tied / counts.sum():.0%} of the rows have the same {quote(recipe.target.modelled)}. Student's noise "
            f"would shrink to zero about them and take all the others for outliers. Give {option('noise')} a number, "
            f"or change {option('model')}."
        )


def check_noise_is_left(recipe: Encoding, X: pd.DataFrame, y: np.ndarray, pilot: LinearPilot) -> None:
    """`y` is the standardised target less any offset, and `pilot` its least-squares fit without the groups."""
    target = quote(recipe.target.modelled)
    if pilot.freedom and pilot.residual_sd < EXACT_FIT:
        raise ValueError(
            f"The noise cannot be estimated, because {len(recipe.names)} weights fit the {len(y):,} rows exactly. "
            f"Give {option('noise')} a number, or check that no input is a copy of the target."
        )
    for term in recipe.groups:
        codes = X[term.column].to_numpy(int)
        one_of_each = np.zeros(len(term.levels))
        one_of_each[codes] = y
        if term.intercept and len(y) > len(term.levels) and np.abs(y - one_of_each[codes]).max() < EXACT_FIT:
            raise ValueError(
                f"The target {target} is constant within each level of {quote(term.name)}, so the groups' effects fit "
                "it exactly and no noise is left to learn. Keep one row for each group and take that term out, or "
                f"give {option('noise')} a number."
            )
    if recipe.groups and _groups_fit_exactly(recipe, X, y):
        raise ValueError(
            f"The inputs and the groups' effects fit {target} exactly, so no noise is left to learn. Check that no "
            f"input is derived from the target, or give {option('noise')} a number."
        )


def _groups_fit_exactly(recipe: Encoding, X: pd.DataFrame, y: np.ndarray) -> bool:
    """Whether the features and the effects span y, though they are too few to span just any target."""
    from scipy import sparse
    from scipy.sparse.linalg import lsqr

    parts = [sparse.csc_array(X[list(recipe.names)].to_numpy())]
    for term in recipe.groups:
        places = np.arange(len(y)), X[term.column].to_numpy(int)
        multiplied = [np.ones(len(y))] * term.intercept + [X[name].to_numpy() for name in term.slope_columns]
        parts += [sparse.csc_array((values, places), (len(y), len(term.levels))) for values in multiplied]
    matrix = sparse.hstack(parts, format="csr")
    lengths = np.sqrt(matrix.power(2).sum(0))
    matrix = matrix.multiply(1 / np.where(lengths > 0, lengths, 1)).tocsr()

    def is_spanned(values: np.ndarray) -> bool:
        weights = lsqr(matrix, values, atol=_TOLERANCE, btol=_TOLERANCE, conlim=0, iter_lim=_MOST_STEPS)[0]
        return bool(np.linalg.norm(values - matrix @ weights) < _LEFT_OVER * np.linalg.norm(values))

    return is_spanned(y) and not is_spanned(np.random.default_rng(0).normal(size=len(y)))
