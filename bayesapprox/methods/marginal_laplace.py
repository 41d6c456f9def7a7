"""Laplace's method for a latent field, and numerical integration for its hyperparameters, as in INLA."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
from scipy.special import ndtri

from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotConverged
from bayesapprox.core.wording import either
from bayesapprox.fits.approximation import Approximation, Draws
from bayesapprox.inference.latent import corrections
from bayesapprox.inference.latent.integrate import LEVELS, Integrated, Sample, integrate, sample
from bayesapprox.inference.latent.marginal import Marginal
from bayesapprox.inference.latent.split import Split, find_split
from bayesapprox.methods import evidence
from bayesapprox.methods.base import working
from bayesapprox.methods.check import WARNS_FROM
from bayesapprox.numerics.arrays import Array, Seed, generator
from bayesapprox.numerics.draws import latin_nodes

#: In nats below the peak: where a tail that could be followed no further leaves no answer, and a doubtful one.
_LEVEL, _SHALLOW = 1.0, 4.0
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
        density, rng = working(posterior).unconstrained(), generator(seed)
        split = find_split(density, rng, self.latent, self.corrected)
        density.findings.points += [density.to_declared(other.modes.points) for other in split.others]
        integrated = integrate(split.peak, rng)
        if integrated.shallowest and integrated.shallowest.depth < _LEVEL:
            raise NotConverged(f"{_cut_short(integrated)} The posterior may be improper: give it a proper prior.")
        drawn = sample(integrated, rng)

        error, worst, shift = _interval_error(integrated, drawn, rng)
        warnings = list(_warnings(split, integrated, drawn))
        if error > WARNS_FROM:
            warnings.append(self._off(shift, worst))
        diagnostics = {"hyperparameters": len(split.peak.theta), "nodes": integrated.nodes + drawn.components}
        return Draws(
            density,
            drawn.points[None],
            None,
            method=self.name,
            warnings=warnings,
            diagnostics=diagnostics | {"interval_error": error},
            log_evidence=evidence.known(density, integrated.surrogate.log_integral),
            note=split.describe(),
        )

    def _off(self, error: float, name: str) -> str:
        corrected = either("MarginalLaplace(corrected=True)", "corrected-marginal-laplace")
        return (
            f"The intervals are off: that of {name} seems to be shifted by about {error:.2g} of its width. "
            f"{'Sample with nuts' if self.corrected else f'Use {corrected}'}."
        )


def _warnings(split: Split, integrated: Integrated, drawn: Sample) -> Iterator[str]:
    if split.share_elsewhere > _MOST_ELSEWHERE:
        yield (
            f"The latent field has other modes, which this fit leaves out. Those found hold about "
            f"{split.share_elsewhere:.0%} of the mass. Sample with nuts or emcee."
        )
    if integrated.shallowest and integrated.shallowest.depth < _SHALLOW:
        yield f"{_cut_short(integrated)} The fit may miss some of that tail."
    if drawn.lost > _MOST_ELSEWHERE:
        yield f"At {drawn.lost:.0%} of the hyperparameters' posterior, the latent field could not be integrated out."


def _cut_short(integrated: Integrated) -> str:
    tail, peak = integrated.shallowest, integrated.marginal
    assert tail
    name = peak.structure.density.names[peak.structure.hyper[tail.place]]
    way = "falls" if tail.offset < 0 else "rises"
    return (
        f"As {name} {way}, its log posterior was only {tail.depth:.1f} below its highest at the last place where it "
        "could be computed."
    )


@np.errstate(all="ignore")
def _interval_error(integrated: Integrated, drawn: Sample, rng: np.random.Generator) -> tuple[float, str, float]:
    """The largest shift of a median or a 90% end that is expected, in widths; and a weight to name, with its own."""
    marginal, structure = integrated.marginal, integrated.marginal.structure
    errors = np.zeros(len(structure.density.space))
    if marginal.corrected:
        errors[structure.field] = _SHIFT_PER_DEPENDENCE * drawn.dependence
    elif not marginal.is_gaussian:
        errors = np.nan_to_num(_correction(marginal, drawn.points, rng), nan=1)
    errors[structure.hyper] = np.hypot(errors[structure.hyper], integrated.error / 2)
    # Readers report hyperparameters and coefficients, so an effect is named only if those are right.
    reported = errors * (structure.shared | np.isin(np.arange(len(errors)), structure.hyper))
    worst = (reported if reported.max() > WARNS_FROM else errors).argmax()
    return float(errors.max()), structure.density.names[worst], float(errors[worst])


def _correction(plain: Marginal, points: Array, rng: np.random.Generator) -> Array:
    """How far the correction would shift each weight's interval, (d,), judged from a few nodes about the peak."""
    structure, corrected = plain.structure, plain.with_correction(True)
    beside = plain.theta + np.vstack([plain.root.T, -plain.root.T])
    up, down = np.split(corrected(beside) - plain(beside), 2)
    step = plain.root @ (up - down) / 2

    normals = latin_nodes(len(structure.field), 256, rng)[:, None]
    before, after = (
        np.quantile(
            plain.modes.curvature.draw(corrections.whitened_draws(each.integral, normals))[:, 0], LEVELS, axis=0
        )
        for each in (plain, corrected)
    )
    shifts = np.zeros((len(LEVELS), points.shape[1]))
    shifts[:, structure.hyper] = step
    shifts[:, structure.field] = after - before + step @ plain.follows
    return np.abs(shifts).max(0) / (2 * ndtri(LEVELS[-1]) * points[:1024].std(0))


METHODS = [MarginalLaplace(), MarginalLaplace(corrected=True)]
