"""Dividing the weights into hyperparameters θ and a latent field x that is nearly Gaussian given θ.

θ begins as the few weights that have constraints, such as sds, correlations and length scales. A weight then joins it
if moving that weight changes the field's curvature much, as a log sd does, or a coefficient among small binary groups.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable, NotConverged, OutOfEvaluations
from bayesapprox.inference.groups import has_groups
from bayesapprox.inference.latent import corrections
from bayesapprox.inference.latent.conditional import Conditional, first_mode
from bayesapprox.inference.latent.differenced import Differenced
from bayesapprox.inference.latent.grouped import Analytic
from bayesapprox.inference.latent.marginal import Marginal, climb, is_gaussian
from bayesapprox.inference.latent.restarts import other_peaks
from bayesapprox.inference.latent.structure import Structure
from bayesapprox.numerics.arrays import Array, first_few

#: A variable with more elements than this is taken for effects, and not for hyperparameters.
FEW_ELEMENTS = 10
#: A hierarchy has at least this many effects.
_LEAST_EFFECTS = 5
#: There are at most 20 hyperparameters. Coefficients may bring their count to 6 if they change the field's curvature,
#: or to 4 if moving them only makes the correction exact.
_MOST_HYPERPARAMETERS, _MOST_WITH_COEFFICIENTS, _MOST_FOR_EXACTNESS = 20, 6, 4
#: How much a weight's sd changes the field's whitened Hessian, in the Frobenius norm: from the first it is better in θ,
#: and from the second it must be.
_NOTICEABLE, _LARGE = 0.25, 1.2
_PROBE_PAIRS, _PROBE_STEP = 24, 0.2
#: Beyond this many gradients or numbers in a Hessian, sampling all the weights together costs less than the field does.
_WORTHWHILE_COST, _WORTHWHILE_FOOTPRINT = 200, 2 * 10**6
#: The most numbers in the field's Hessian: about 5,000 weights that all share terms.
_LARGEST_HESSIAN = 3 * 10**7


@dataclass(frozen=True, eq=False)
class Split:
    """The highest `peak` that was found, and the share of the mass that `others` seem to hold."""

    peak: Marginal
    others: tuple[Marginal, ...]
    share_elsewhere: float

    def describe(self) -> str:
        structure = self.peak.structure
        hyper, field = (_listed(structure.density.names, which) for which in (structure.hyper, structure.field))
        return f"Hyperparameters, integrated on nodes: {hyper}. Latent field, integrated by Laplace's method: {field}."


def variable_of(name: str) -> str:
    """The variable to which a weight belongs: `theta` for `theta[3]`, and `x|g` for a group's standardised effect."""
    variable = re.sub(r"\[.*\]$| \(coordinate \d+\)$", "", name)
    return re.sub(r"^z\((.*\|.*)\)$", r"\1", variable)


def looks_hierarchical(density: Density) -> bool:
    """Whether a density without constraints seems to have a latent field that is worth integrating out, as a rule by
    its pattern alone."""
    sizes, rng = _variable_sizes(density), np.random.default_rng(0)
    if has_groups(density):
        return True
    if len(sizes) <= _LEAST_EFFECTS:
        return False
    try:
        whole = _unsplit(density, sizes <= FEW_ELEMENTS, rng, corrected=False)
        unsplit = whole.split(np.empty(0, int))
        if unsplit.cost > _WORTHWHILE_COST or unsplit.footprint > _WORTHWHILE_FOOTPRINT:
            return False
        effects = unsplit.pattern.size
        scales = int(np.count_nonzero(_constraints(density)[0] & whole.shared))
        if effects >= _LEAST_EFFECTS and whole.shared.any():
            return scales > 0 or len(find_split(density, rng, None, corrected=False).peak.theta) > 0
        # All the weights share terms. A single scale with a Gaussian field is then only a regression's noise.
        if not scales or sizes.max() <= FEW_ELEMENTS:
            return False
        if scales > 1:
            return True
        hyper = np.flatnonzero(_constraints(density)[0] & whole.shared)
        structure, modes = first_mode(whole.split(hyper), whole.start)
        return bool(modes.found[0]) and not is_gaussian(structure, modes, rng)
    except OutOfEvaluations:
        raise
    except (NotApplicable, NotConverged):
        return False


@np.errstate(all="ignore")
def find_split(
    density: Density, rng: np.random.Generator, latent: Sequence[str] | None, corrected: bool, thorough: bool = False
) -> Split:
    """Of a density without constraints. `latent` names variables that must lie in the field."""
    named, sizes = _named(density, latent), _variable_sizes(density)
    few, scalars = sizes <= FEW_ELEMENTS, sizes == 1
    whole = _unsplit(density, few, rng, corrected)
    hyper = _first_hyperparameters(whole, scalars, named)
    point, spans, seed = whole.start, np.ones(len(few)), int(rng.integers(2**62))
    searched: list[Marginal] = []
    while True:
        structure, modes = first_mode(_within_limits(whole, hyper), point)
        peak, failure = None, None
        try:
            peak = _peak(structure, modes, spans[hyper], seed, corrected)
        except OutOfEvaluations:
            raise
        except NotConverged as error:  # as a rule, a scale is still in the field
            failure = error
        if peak:
            if not searched:  # while the coefficients are in the field, where they are cheap to search
                searched = other_peaks(peak, rng, thorough)
                peak = searched[0]
            whole = structure = peak.structure
            modes, point = peak.modes, peak.modes.points[0]

        influence, sds = _influence(structure, modes, rng)
        influence *= (~named & few)[structure.field]
        joining = _joining(structure, influence * structure.shared[structure.field], bool(modes.found[0]))
        # A weight that few others depend on is as a rule an effect with a skew, so it joins only as a last resort.
        if not len(joining) and not peak:
            joining = _joining(structure, influence, bool(modes.found[0]))
        if not len(joining) or structure.has_kinks:
            break
        if peak:
            spans[structure.field[joining]] = np.maximum(sds[joining], 1)
        hyper = np.sort(np.append(hyper, structure.field[joining]))

    if peak is None:
        raise failure or NotApplicable(
            "No weight sets the spread of the others, so there is no latent field to integrate out. Use laplace."
        )
    if corrected != peak.corrected:
        peak = peak.with_correction(corrected) if peak.is_gaussian else climb(peak.with_correction(corrected))
    elsewhere = sum(np.exp(other.log_mass - searched[0].log_mass) for other in searched[1:])
    return Split(peak, tuple(searched[1:]), float(elsewhere / (1 + elsewhere)))


def _peak(structure: Structure, modes: Conditional, spans: Array, seed: int, corrected: bool) -> Marginal | None:
    """The peak of θ that a climb from `modes` reaches, or None if θ is empty."""
    if not modes.found[0]:
        raise NotConverged(
            f"The latent field ({_listed(structure.density.names, structure.field)}) has no mode that could be found, "
            "so it is far from Gaussian. Name the effects with latent=, or sample with nuts."
        )
    # The correction costs more, so it waits for the last climb, unless it is exact or Laplace's method means nothing.
    corrected = corrected and (structure.is_independent or structure.has_kinks)
    return climb(Marginal.about(structure, modes, spans, seed, corrected)) if len(spans) else None


def _variable_sizes(density: Density) -> Array:
    """For each weight, the number of elements in its variable."""
    variables = [variable_of(name) for name in density.names]
    counts = Counter(variables)
    return np.array([counts[variable] for variable in variables])


def _named(density: Density, latent: Sequence[str] | None) -> Array:
    """Which weights the user put in the field, by their variable's name or their own."""
    wanted, variables = set(latent or ()), [variable_of(name) for name in density.names]
    for name in sorted(wanted - {*variables, *density.names})[:1]:
        known = first_few(dict.fromkeys(variables), 20)
        raise ValueError(
            f"latent names {name!r}, which is not among the model's parameters: {known}. Name those that it declares, "
            "and not what it computes from them."
        )
    named = np.array([name in wanted or own in wanted for name, own in zip(density.names, variables, strict=True)])
    if named.all():
        raise ValueError(
            "latent names every parameter. Leave out the hyperparameters, such as the sds, or use laplace."
        )
    return named


def _unsplit(density: Density, few: Array, rng: np.random.Generator, corrected: bool) -> Structure:
    if not density.has_gradient:
        raise NotApplicable("It needs the log density's gradient. Give LogDensity a gradient, or use laplace.")
    if has_groups(density):
        return Analytic(density, corrected)
    if density.declared.concave:
        raise NotApplicable("This model has no groups, nor any weight that sets the spread of others. Use laplace.")
    if density.roughness:
        raise NotApplicable(f"Laplace's method needs a smooth density, but {density.roughness}. Sample with nuts.")
    return Differenced(density, few, rng)


def _first_hyperparameters(whole: Structure, scalars: Array, named: Array) -> Array:
    if named.any() and np.count_nonzero(~named) <= FEW_ELEMENTS:
        return np.flatnonzero(~named)
    if whole.required.any():
        return np.flatnonzero(whole.required)
    constrained, between_bounds = _constraints(whole.density)
    candidates = constrained & ~named & (whole.shared | scalars) & ~_may_take_either_sign(whole.density)
    # Where there are too many, some are effects with constraints, or coefficients with uniform priors.
    for narrowed in (whole.shared, ~between_bounds):
        if candidates.sum() > FEW_ELEMENTS + 2:
            candidates &= narrowed
    # If there are still too many, it starts with none. One weight is always left in the field.
    return np.flatnonzero(candidates & (candidates.sum() <= _MOST_HYPERPARAMETERS))[: len(candidates) - 1]


def _constraints(density: Density) -> tuple[Array, Array]:
    """Which coordinates stand for weights with constraints, and which of those for a weight between two bounds."""
    space = density.declared.space
    if not space.blocks:
        return space.bounds.bounded, space.bounds.interval
    u = density.init + np.random.default_rng(0).uniform(0.1, 0.2, len(density.init))
    # A weight without constraints is its own coordinate.
    return ~np.isin(u, density.to_declared(u[None])), np.zeros(len(u), bool)


def _may_take_either_sign(density: Density) -> Array:
    """Which weights have bounds that reach beyond ±1 on both sides, as those of a coefficient's uniform prior do."""
    space = density.declared.space
    if space.blocks:
        return np.zeros(len(density.space), bool)
    return (space.bounds.low < -1) & (space.bounds.high > 1)


def _within_limits(whole: Structure, hyper: Array) -> Structure:
    if len(hyper) > _MOST_HYPERPARAMETERS:
        raise NotApplicable(
            f"Over {_MOST_HYPERPARAMETERS} weights set the spread of the others, which is too many to integrate on "
            "nodes. Sample with nuts."
        )
    structure = whole.split(hyper)
    if structure.footprint > _LARGEST_HESSIAN:
        raise NotApplicable(
            f"Thousands of the latent field's {len(structure.field):,} weights share terms with each other, so its "
            "Hessian is too large. Use low-rank-vi, or sample with nuts."
        )
    return structure


def _influence(structure: Structure, modes: Conditional, rng: np.random.Generator) -> tuple[Array, Array]:
    """How much each weight of the field changes the whitened Hessian as it moves by its sd, and that sd: both (n,).

    The gradient's second difference along a normal vector t is T[t, t, ·], for the third derivatives T. Its variance
    along a direction is twice the squared norm of the Hessian's change in that direction.
    """
    curvature, t = modes.curvature, rng.standard_normal((_PROBE_PAIRS, 1, len(structure.field)))
    points = _PROBE_STEP * np.concatenate([np.zeros(t[:1].shape), t, -t])
    gradients = corrections.evaluated(structure, modes, points)[1][..., structure.field]
    second = gradients[1 : _PROBE_PAIRS + 1] + gradients[_PROBE_PAIRS + 1 :] - 2 * gradients[0]
    moves = curvature.draw(curvature.pullback(second / _PROBE_STEP**2))[:, 0]
    sds = curvature.sd()[0]
    return np.nan_to_num(moves.std(0) / np.sqrt(2) / sds, nan=0, posinf=1e100), sds


def _joining(structure: Structure, influence: Array, has_mode: bool) -> Array:
    """The places in the field of the weights that should join the hyperparameters."""
    order = np.argsort(-influence)[:-1]  # one weight is always left in the field
    present, q = len(structure.hyper), structure.pattern.size
    # If only a few coefficients couple the effects, the correction is exact once those have gone.
    border = np.arange(q, len(influence))
    is_only_link = len(structure.pattern) == q and len(border) == structure.coefficients
    is_few = 0 < present <= _MOST_FOR_EXACTNESS - len(border) and (influence[border] > 0).all()
    if has_mode and is_only_link and is_few and _NOTICEABLE / 2 < influence.max() <= _LARGE:
        return border
    if not len(order) or not influence[order[0]] > (_NOTICEABLE if has_mode else 0):
        return order[:0]
    # While one scale is in the field, it makes the other weights seem influential too.
    if not has_mode or not present or influence[order[0]] > _LARGE:
        return order[:1]
    return order[influence[order] > _NOTICEABLE][: max(_MOST_WITH_COEFFICIENTS - present, 0)]


def _listed(names: Sequence[str], which: Array) -> str:
    counts = Counter(variable_of(names[j]) for j in np.sort(which))
    single = {variable_of(names[j]): re.sub(r" \(coordinate \d+\)$", "", names[j]) for j in which}
    return first_few(f"{name} ({count:,})" if count > 1 else single[name] for name, count in counts.items())
