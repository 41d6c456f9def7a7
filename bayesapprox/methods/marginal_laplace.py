"""Laplace's method for a latent field, and numerical integration for its hyperparameters, as in INLA."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
from scipy.special import ndtri
from threadpoolctl import threadpool_limits

from bayesapprox.core.density import Density
from bayesapprox.core.doubts import Cause, Doubt, because
from bayesapprox.core.errors import NotConverged, OutOfEvaluations
from bayesapprox.core.wording import either, option
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.draws import Draws
from bayesapprox.inference.latent import corrections
from bayesapprox.inference.latent.integrate import LEVELS, Integrated, MixtureDraws, integrate, sample
from bayesapprox.inference.latent.marginal import Marginal
from bayesapprox.inference.latent.split import Split, find_split
from bayesapprox.methods import evidence
from bayesapprox.methods.base import working
from bayesapprox.methods.check import WARNS_FROM, modes_left_out
from bayesapprox.numerics.arrays import Array, Seed, blocks, generator
from bayesapprox.numerics.draws import latin_nodes

#: In nats below the peak: where a tail that could be followed no further leaves no answer, and a doubtful one.
_REFUSING_DEPTH, _WARNING_DEPTH = 1.0, 4.0
#: The shares of the mass that may lie at other modes, or where the field's mode was not found, without a warning.
_MOST_ELSEWHERE = 0.02
#: The shift of an interval, in its widths, that the mean field leaves for each unit of a coordinate's dependence.
_SHIFT_PER_DEPENDENCE = 0.2


@dataclass(frozen=True)
class MarginalLaplace:
    """P(W|S) ≈ P̃(θ) · N(x | x̂(θ), H(θ)⁻¹), where P̃(θ) ∝ P(θ, x̂ | S) · det H(θ)^−½, for any posterior with a gradient.

    θ holds the few hyperparameters, such as sds, correlations and length scales, and is integrated numerically, so its
    posterior may have any shape. x is the latent field: effects, coefficients, or the values of a process. H is minus
    the Hessian of the log density in x. `latent` names the variables of the field; by default they are found, and the
    fit's `note` says which they were.

    This is the approximation of lme4 and TMB. It is exact under Gaussian noise, and at its worst for small groups of
    binary rows or sparse counts. With `corrected`, each whitened coordinate of x has a density of any shape in place of
    its Gaussian, which for one grouping is adaptive quadrature.
    """

    latent: Sequence[str] | str | None = None
    _: KW_ONLY
    corrected: bool = False

    def __post_init__(self) -> None:
        if self.latent is None:
            return
        names = [self.latent] if isinstance(self.latent, str) else self.latent
        if not isinstance(names, list | tuple) or not names or not all(isinstance(name, str) for name in names):
            raise ValueError(f"latent must list the names of variables, or be None to find them; got {self.latent!r}.")
        object.__setattr__(self, "latent", tuple(names))

    @property
    def name(self) -> str:
        return "corrected-marginal-laplace" if self.corrected else "marginal-laplace"

    def fit(self, posterior: Density, seed: Seed = 0) -> Approximation:
        # Its matrix products are small, so more BLAS threads would only spin, on the cores that the gradient needs.
        with threadpool_limits(1, "blas"):
            return self._fit(working(posterior).unconstrained(), generator(seed))

    def _fit(self, density: Density, rng: np.random.Generator) -> Approximation:
        split = find_split(density, rng, self.latent, self.corrected)
        density.findings.points += [density.to_declared(other.modes.points) for other in split.others]
        integrated = integrate(split.peak, rng)
        if integrated.shallowest and integrated.shallowest.depth < _REFUSING_DEPTH:
            raise NotConverged(f"{_cut_short(integrated)} The posterior may be improper: give it a proper prior.")
        drawn = sample(integrated, rng)

        doubts = because(Cause.MISSING_MASS, _about_mass(split, integrated))
        # Without effects, it may be a mixture whose labels swap, which moves θ and the field together.
        if not doubts and split.peak.structure.shared.all():
            doubts += modes_left_out(density, split.peak.modes.points[0], drawn.points, rng)
        doubts += because(Cause.INACCURATE, _about_integrals(integrated, drawn))
        diagnostics: dict[str, float] = {"hyperparameters": len(split.peak.theta)}
        diagnostics["nodes"] = integrated.nodes + drawn.components
        try:
            errors = _field_errors(integrated.marginal, drawn, rng)
        except OutOfEvaluations:  # the fit itself is finished, so the user's limit ends only its check
            cut_short = f"The fit's check of its intervals was cut short. Raise {option('max_evaluations')}."
            doubts.append(Doubt(Cause.UNCHECKED, cut_short))
        else:
            doubts += because(Cause.INACCURATE, _about_errors(integrated.marginal, errors))
            if np.isfinite(errors).all():
                diagnostics["interval_error"] = float(max(errors.max(), integrated.error / 2))
        return Draws(
            density,
            drawn.points[None],
            None,
            method=self.name,
            doubts=doubts,
            diagnostics=diagnostics,
            log_evidence=evidence.known(density, integrated.surrogate.log_integral),
            note=split.describe(),
        )


def _about_mass(split: Split, integrated: Integrated) -> Iterator[str]:
    if split.share_elsewhere > _MOST_ELSEWHERE:
        yield (
            f"The latent field has other modes, which this fit leaves out. Those found hold about "
            f"{split.share_elsewhere:.0%} of the mass. Sample with nuts or emcee."
        )
    if integrated.shallowest and integrated.shallowest.depth < _WARNING_DEPTH:
        yield f"{_cut_short(integrated)} The fit may miss some of that tail."
    if integrated.second_peak < _WARNING_DEPTH:
        yield "The hyperparameters' posterior has a second peak, which this fit may misjudge. Sample with emcee."


def _about_integrals(integrated: Integrated, drawn: MixtureDraws) -> Iterator[str]:
    if integrated.error / 2 > WARNS_FROM:
        yield "The integral over the hyperparameters did not settle, so their intervals are rough. Sample with nuts."
    if drawn.lost > _MOST_ELSEWHERE:
        yield f"At {drawn.lost:.0%} of the hyperparameters' posterior, the latent field could not be integrated out."


def _cut_short(integrated: Integrated) -> str:
    tail, peak = integrated.shallowest, integrated.marginal
    assert tail
    name = peak.structure.density.names[peak.structure.hyper[tail.place]]
    return (
        f"In one tail of {name}, the log posterior was only {tail.depth:.1f} below its highest at the last place where "
        "it could be computed."
    )


@np.errstate(all="ignore")
def _field_errors(marginal: Marginal, drawn: MixtureDraws, rng: np.random.Generator) -> Array:
    """For each weight, (d,): the shift of its median or a 90% end, in widths, that the field's shape may cause."""
    errors = np.zeros(drawn.points.shape[1])
    if marginal.corrected:
        errors[marginal.structure.field] = _SHIFT_PER_DEPENDENCE * drawn.dependence
    elif not marginal.is_gaussian:
        errors = _correction(marginal, drawn.points, rng)
    return errors


def _about_errors(marginal: Marginal, errors: Array) -> Iterator[str]:
    structure = marginal.structure
    if not np.isfinite(errors).all():
        yield "The intervals could not be checked, since the correction failed near the peak. Sample with nuts."
    elif errors.max() > WARNS_FROM:
        # Readers report hyperparameters and coefficients, so an effect is named only if those are right.
        reported = errors * (structure.shared | np.isin(np.arange(len(errors)), structure.hyper))
        worst = (reported if reported.max() > WARNS_FROM else errors).argmax()
        corrected = either("MarginalLaplace(corrected=True)", "corrected-marginal-laplace")
        yield (
            f"The intervals are off: that of {structure.density.names[worst]} seems to be shifted by about "
            f"{errors[worst]:.2g} of its width. {'Sample with nuts' if marginal.corrected else f'Use {corrected}'}."
        )


def _correction(plain: Marginal, points: Array, rng: np.random.Generator) -> Array:
    """How far the correction would shift each weight's interval, (d,), judged from a few nodes about the peak."""
    structure, corrected = plain.structure, plain.with_correction(True)
    beside = plain.theta + np.vstack([plain.root.T, -plain.root.T])
    up, down = np.split(corrected(beside) - plain(beside), 2)
    step = plain.root @ (up - down) / 2

    normals = latin_nodes(len(structure.field), 256, rng)[:, None]
    before, after = (_field_quantiles(each, normals) for each in (plain, corrected))
    shifts = np.zeros((len(LEVELS), points.shape[1]))
    shifts[:, structure.hyper] = step
    shifts[:, structure.field] = after - before + step @ plain.follows
    return np.abs(shifts).max(0) / (2 * ndtri(LEVELS[-1]) * points[:256].std(0))


def _field_quantiles(marginal: Marginal, normals: Array) -> Array:
    """Of the field's distance from its mode at the peak, (levels, n), from standard normals (k, 1, n)."""
    moves = np.empty(normals.shape)
    for part in blocks(len(normals), normals.shape[2], 2**17):
        moves[part] = marginal.modes.curvature.draw(corrections.whitened_draws(marginal.integral, normals[part]))
    return np.quantile(moves[:, 0], LEVELS, axis=0, overwrite_input=True)


METHODS = [MarginalLaplace(), MarginalLaplace(corrected=True)]
