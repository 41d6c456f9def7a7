"""log P̃(θ), the posterior with its field integrated out, as a function; and the climb to its peak."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bayesapprox.core.errors import NotConverged
from bayesapprox.inference.latent import corrections
from bayesapprox.inference.latent.conditional import Conditional, conditional_modes, first_mode
from bayesapprox.inference.latent.corrections import Integral
from bayesapprox.inference.latent.sparsity import BATCH
from bayesapprox.inference.latent.structure import Structure
from bayesapprox.numerics.arrays import Array, blocks

#: A field is Gaussian if, three sds from its mode, no slope is further than this from a Gaussian's.
_GAUSSIAN = 2e-3
#: The nats by which a dip of log P̃ must be deep to divide two peaks.
VALLEY = 1.0
NO_PEAK = "The posterior of the hyperparameters has no peak that could be found."
#: The climb ends at this Newton decrement. The peak only centres the integral, so it need not be exact.
_PEAK = 0.3
_MOST_ITERATIONS, _MOST_TRIALS = 40, 8
#: The step of a difference in θ, in its sds. It is long, since each value has an error of its own.
_STEP = 0.5
#: The largest and least sd that a step allows for, and the longest step, all in `Marginal.spans`.
_WIDEST, _NARROWEST, _LONGEST_STEP = 2.0, 1e-10, 2.0


@dataclass(frozen=True, eq=False)
class Marginal:
    """log P̃(θ), by Laplace's method or `corrected`, with what is known about one θ. After `climb`, that is its peak."""

    structure: Structure
    corrected: bool
    seed: int
    #: For each hyperparameter, a move that changes the model a good deal: 1 for a logarithm.
    spans: Array
    #: The field at that θ, and whether it is exactly Gaussian, as it is under Gaussian noise.
    modes: Conditional
    integral: Integral
    is_gaussian: bool
    root: Array  # (m, m): of the covariance of θ
    follows: Array  # (m, n): how the field's mode moves with θ
    #: For `corrections.laplace`; 0 where that has nothing to do.
    pairs: int

    @classmethod
    @np.errstate(all="ignore")
    def about(cls, structure: Structure, modes: Conditional, spans: Array, seed: int, corrected: bool) -> "Marginal":
        """From the field's mode at one θ."""
        gaussian = is_gaussian(structure, modes, np.random.default_rng(seed))
        root = np.diag(np.minimum(structure.scales[structure.hyper], 0.1 * spans))
        follows = np.zeros((len(spans), len(structure.field)))
        structure = structure.rescaled(modes.diagonal[0])
        pairs = 0 if gaussian or not structure.coefficients else corrections.enough_pairs(structure, modes, seed)
        first = cls(
            structure, corrected, seed, spans, modes, corrections.gaussian(modes), gaussian, root, follows, pairs
        )
        return replace(first, integral=first._integrated(modes, seed, smooth=True))

    @property
    def theta(self) -> Array:
        return self.modes.points[0, self.structure.hyper]

    @property
    def height(self) -> float:
        return float(self.integral.log_marginal[0])

    @property
    def log_mass(self) -> float:
        """Laplace's approximation of the log of the posterior's integral about this peak."""
        return self.height + float(np.linalg.slogdet(np.sqrt(2 * np.pi) * self.root)[1])

    def with_correction(self, corrected: bool) -> "Marginal":
        if corrected == self.corrected:
            return self
        other = replace(self, corrected=corrected, integral=corrections.gaussian(self.modes))
        return replace(other, integral=other._integrated(self.modes, self.seed, smooth=True))

    def distances(self, theta: Array) -> Array:
        """Of θ (k, m) from its own, in sds."""
        return np.linalg.norm(np.linalg.solve(self.root, (theta - self.theta).T), axis=0)

    def predicted(self, theta: Array) -> Array:
        """Points (k, d) at which the field's mode is expected. Beyond two sds of θ, it is taken to move no further."""
        change = (theta - self.theta) @ self.follows / np.maximum(self.distances(theta) / 2, 1)[:, None]
        points = self.structure.moved(np.tile(self.modes.points, (len(theta), 1)), change)
        points[:, self.structure.hyper] = theta
        return points

    def batches(self, theta: Array, smooth: bool = True) -> Iterator[tuple[slice, Conditional, Integral]]:
        """At θ (k, m), some at a time. Unless it must be `smooth`, each has Monte Carlo noise of its own."""
        for part, modes in self.modes_at(theta):
            yield part, modes, self._integrated(modes, self.seed if smooth else self.seed + 1 + part.start, smooth)

    def modes_at(self, theta: Array, roughly: bool = False) -> Iterator[tuple[slice, Conditional]]:
        """The field's modes at θ (k, m), in batches that leave room in memory for the correction's grids."""
        structure, guide = self.structure, None if self.is_gaussian else self.modes.curvature
        grids = 0 if self.is_gaussian else 40 if self.corrected and not roughly else 15
        footprint = structure.footprint + (structure.cost + grids) * len(structure.field)
        for part in blocks(len(theta), footprint, BATCH):
            yield part, conditional_modes(structure, self.predicted(theta[part]), guide, roughly)

    def __call__(self, theta: Array) -> Array:
        """(k, m) → (k,), with NaN where the field's mode was not found."""
        return np.concatenate([integral.log_marginal for _, _, integral in self.batches(theta)])

    def moved_to(self, theta: Array) -> "Marginal":
        """The same function, known about another θ (m,)."""
        ((_, modes, integral),) = self.batches(theta[None])
        return replace(self, structure=self.structure.rescaled(modes.diagonal[0]), modes=modes, integral=integral)

    def _integrated(self, modes: Conditional, seed: int, smooth: bool) -> Integral:
        if self.is_gaussian or not (self.corrected or self.pairs):
            return corrections.gaussian(modes)
        if self.corrected:
            return corrections.corrected(self.structure, modes, seed, self.integral, smooth)
        return corrections.laplace(self.structure, modes, seed, self.pairs)


@np.errstate(all="ignore")
def is_gaussian(structure: Structure, modes: Conditional, rng: np.random.Generator) -> bool:
    """Whether the field is exactly Gaussian at the θ of `modes`."""
    t = 3 * rng.standard_normal((4, 1, len(structure.field)))
    gradients = corrections.evaluated(structure, modes, t)[1][..., structure.field]
    return bool(np.abs(modes.curvature.pullback(gradients) + t).max() < _GAUSSIAN)


@np.errstate(all="ignore")
def climb(here: Marginal) -> Marginal:
    """To a peak of log P̃, by Newton's method with differences of its values."""
    if not np.isfinite(here.height):
        failed = "The correction did not settle" if here.modes.found[0] else "The latent field's mode was not found"
        raise NotConverged(f"{failed}, so the field could not be integrated out. Sample with nuts.")
    stalls = 0
    for _ in range(_MOST_ITERATIONS):
        before = here = _revised(here)
        here, slopes = _measured(here)
        step = here.root @ slopes
        # Differences that were taken on quite another scale than the sds must be taken again.
        stretches = np.linalg.svd(np.linalg.solve(before.root, here.root), compute_uv=False)
        is_measured = stretches.min() > 0.2 and stretches.max() < 10
        higher = _line_search(here, step, float(slopes @ slopes)) if slopes @ slopes > _PEAK else None
        stalls = 0 if higher else stalls + 1
        if stalls > (0 if is_measured else 2):
            return here
        here = higher or here
    raise NotConverged(NO_PEAK)


def _revised(here: Marginal) -> Marginal:
    """With the pattern of the Hessian confirmed at its θ. As a length scale grows, more entries come to matter."""
    point = here.modes.points[0]
    structure = here.structure.revised(point, here.modes.curvature)
    if structure is here.structure:
        return here
    return replace(Marginal.about(*first_mode(structure, point), here.spans, here.seed, here.corrected), root=here.root)


def _measured(here: Marginal) -> tuple[Marginal, Array]:
    """With a new `root` and `follows`, and the gradient in the coordinates that this root whitens."""
    m, field = len(here.theta), here.structure.field
    first, second = np.triu_indices(m, 1)
    axes = _STEP * here.root.T
    for _ in range(_MOST_TRIALS):
        theta = here.theta + np.vstack([axes, -axes, axes[first] + axes[second]])
        rises, modes = np.empty(len(theta)), np.empty((len(theta), len(field)))
        for part, found, integral in here.batches(theta):
            rises[part], modes[part] = integral.log_marginal - here.height, found.points[:, field]
        if np.isfinite(rises).all():
            break
        axes = axes / 4
    else:
        raise NotConverged("The latent field's mode was lost on the way to the hyperparameters' peak.")
    up, down, both = np.split(rises, [m, 2 * m])
    hessian = np.diag(-(up + down))
    hessian[first, second] = hessian[second, first] = up[first] + up[second] - both

    # In units of the spans, a curvature that is small or of the wrong sign gives way to a safe one.
    to_spans = np.linalg.inv(axes / here.spans)
    values, vectors = np.linalg.eigh(to_spans @ hessian @ to_spans.T)
    root = here.spans[:, None] * vectors / np.sqrt(np.abs(values).clip(_WIDEST**-2, _NARROWEST**-2))
    gradient = np.linalg.solve(axes, (up - down) / 2)
    follows = np.linalg.solve(axes, (modes[:m] - modes[m : 2 * m]) / 2)
    return replace(here, root=root, follows=follows), gradient @ root


def _line_search(here: Marginal, step: Array, decrement: float) -> Marginal | None:
    """A higher place along a Newton step. Far from the peak such steps are too short, so one that gains much is
    doubled."""
    longest = _LONGEST_STEP / np.abs(step / here.spans).max()
    length, best = min(1, longest), here
    for _ in range(_MOST_TRIALS):
        trial = here.moved_to(here.theta + length * step)
        if trial.height > best.height:
            best = trial
            if length < 1 or length >= longest or trial.height - here.height < 0.55 * decrement + 1:
                break
            length = min(2 * length, longest)
        elif best is not here or length * decrement < 1:
            break
        else:
            length /= 4
    return None if best is here else best
