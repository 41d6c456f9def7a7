"""The user's own reference, which is checked against the density and by its own autocorrelation."""

import numpy as np

from bayesapprox.comparison.references.base import Reference
from bayesapprox.comparison.stationarity import contradiction
from bayesapprox.core.density import Density
from bayesapprox.core.doubts import Cause, Doubt
from bayesapprox.core.policy import GIVEN_ESS, GIVEN_R_HAT, REPLICATES
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.draws import Draws
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.diagnostics import mixing
from bayesapprox.numerics.draws import effective_size

_CORRELATED = 0.1
_DISTINCT = 0.8  # of the draws that differ from the one before


class Given(Reference):
    """Draws are split into replicates: by chain, or else in order."""

    kind, note = "given", "The reference is the one given."

    def __init__(self, fit: Approximation, density: Density, rng: np.random.Generator) -> None:
        self.fit, self.replicates, ess = fit, [fit], np.inf
        self.own_doubts = [Doubt(Cause.SAMPLER, f"The reference given has a warning: {w}") for w in fit.warnings[:1]]
        if len(frozen := np.flatnonzero(~_moving(fit))) and not density.space.blocks:
            self.own_doubts = [Doubt(Cause.LOST, f"In the reference given, {density.names[frozen[0]]} never moves.")]
            return
        if isinstance(fit, Draws):
            ess = self._split(fit, rng)
        if not self.has(Cause.UNMIXED) and (fault := check_against_density(fit, density, ess, rng)):
            self._doubt(Cause.UNMIXED, f"The reference given does not follow this posterior: {fault}.")

    def _doubt(self, cause: Cause, message: str) -> None:
        self.own_doubts = [Doubt(cause, message), *self.own_doubts]

    def _split(self, fit: Draws, rng: np.random.Generator) -> float:
        """Make the replicates, and return the effective sample size."""
        (points, weights), chains = fit.nodes, _along_time(fit.chains)
        first, copies = np.unique(points, axis=0, return_index=True, return_inverse=True)[1:]
        # A chain repeats a draw only at once. Copies that lie apart come from resampling, and are one heavier draw.
        moves = len(chains) + np.count_nonzero(np.diff(chains, axis=1).any(2))
        if resampled := len(first) < _DISTINCT * moves and not fit.sampler:
            order = np.argsort(first)
            points, weights = points[first[order]], np.bincount(copies.ravel(), weights)[order]
        if resampled or fit.weights is not None or chains.shape[1] < 8:
            count, ess = min(REPLICATES, len(points)), effective_size(weights)
            parts = np.array_split(np.arange(len(points)), count)
            # Weights that rise and fall along the list, as nested sampling's do, show an order that is not time.
            if np.ptp([count * weights[part].sum() for part in parts]) > 0.5:
                parts = np.array_split(rng.permutation(len(points)), count)
            self.replicates = [
                Draws.weighted(fit.posterior, points[p], np.log(weights[p]), method="reference") for p in parts
            ]
            if not fit.exact:
                self.fit = fit.labelled(fit.method)
                self.fit.diagnostics = fit.diagnostics | {"ess": float(ess)}
            if ess < GIVEN_ESS and not fit.exact:
                short = f"The reference given has an effective sample size of only {ess:.0f}. Give a larger one."
                self._doubt(Cause.SAMPLER, short)
            return ess
        count = min(len(chains), REPLICATES) if len(chains) >= 4 else REPLICATES
        pieces = np.array_split(chains if len(chains) >= 4 else chains.reshape(-1, 1, chains.shape[2]), count)
        self.replicates = [Draws(fit.posterior, piece, None, method="reference") for piece in pieces]
        groups = min(len(chains), REPLICATES)
        each, r_hat = mixing(chains[: len(chains) // groups * groups].transpose(2, 1, 0), groups)
        moving = _moving(fit)
        # Walkers that were flattened step by step hide their autocorrelation, but the replicates' means still show it.
        scatter = np.var([replicate.mean for replicate in self.replicates], axis=0, ddof=1)[moving] / count
        ess = min(each[moving].min(), 3 * (fit.sd()[moving] ** 2 / np.maximum(scatter, 1e-300)).min())
        if r_hat[moving].max() > GIVEN_R_HAT or ess < GIVEN_ESS:
            found = f"R-hat {r_hat[moving].max():.2f}, effective sample size {ess:.0f}"
            self._doubt(Cause.UNMIXED, f"The reference given did not mix ({found}). Give a longer one.")
        self.fit = Draws(
            fit.posterior,
            chains,
            None,
            method=fit.method,
            doubts=fit.doubts,
            exact=fit.exact,
            sampler=fit.sampler,
            diagnostics={"ess": ess} | fit.diagnostics,
            log_evidence=fit._given_evidence,
        )
        return float(ess)


def _moving(fit: Approximation) -> Array:
    return np.ptp(fit.nodes[0], axis=0) > 0


def _along_time(chains: Array) -> Array:
    """As (chains, draws, d), also from emcee's (steps, walkers, d): neighbours in time are the more alike."""
    if min(chains.shape[:2]) < 2:
        return chains.swapaxes(0, 1) if chains.shape[1] == 1 else chains
    moving = chains[..., np.ptp(chains, axis=(0, 1)) > 0]
    scaled = moving / moving.std((0, 1))
    across, along = (1 - np.square(np.diff(scaled, axis=axis)).mean() / 2 for axis in (0, 1))  # lag-1 correlations
    # Without any, or with the negative ones that NUTS can give, time is the longer axis.
    swapped = across > along if max(across, along) > _CORRELATED else len(chains) > chains.shape[1]
    return chains.swapaxes(0, 1) if swapped else chains


def check_against_density(fit: Approximation, density: Density, ess: float, rng: np.random.Generator) -> str | None:
    """How the fit contradicts the density, if it plainly does."""
    return contradiction(density, fit.sample(2000 if density.batched else 600, rng), ess, rng)
