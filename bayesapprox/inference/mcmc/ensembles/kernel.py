"""Independent emcee ensembles that start where the mass was found, tune themselves, and then freeze their moves."""

import numpy as np

from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.doubts import Doubt
from bayesapprox.inference.mcmc.ensembles.annealing import Annealed, anneal
from bayesapprox.inference.mcmc.ensembles.tuning import Tuning
from bayesapprox.inference.mcmc.ensembles.walkers import Walkers
from bayesapprox.inference.mcmc.kernel import Kernel
from bayesapprox.inference.probes import starts
from bayesapprox.inference.probes.search import ModeSearch, every_call_counts
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.mixture import StudentMixture
from bayesapprox.posteriors.predicts import Predicts

_WALKERS = 32
_MANY_ROWS = 1000  # of data, beyond which a batch saves little
_RETUNE = 6  # a run that must grow by more than this factor is worth more as further tuning
_MISSED = 10  # nats of log Z by which a tempered run falls short when it has missed where the mass is


def _walkers(density: Density, ensembles: int, tempered: bool) -> int:
    """In each ensemble. Warm-up costs as much for each, and is most of a first run where every call counts."""
    if density.batched or ensembles < policy.REPLICATES:
        return _WALKERS
    return _WALKERS // (4 if every_call_counts(density) and len(density.space) <= policy.FEW and not tempered else 2)


def _particles(density: Density) -> int:
    """In each run of tempered sampling: more where they come cheaply."""
    declared = density.declared
    if isinstance(declared, Predicts) and len(declared.y) > _MANY_ROWS:
        return _WALKERS
    return (4 if density.batched else 2) * _WALKERS


def temper(search: ModeSearch, budget: float) -> Annealed:
    """Independent runs of tempered sampling from the prior, or from far around the mode where that is flat.

    Particles that the modes do not explain lead the search to new ones. Raises NotConverged beyond the `budget`.
    """
    density = search.density
    region, init = starts.wide(density, search.heaviest), starts.at_init(density)
    wide = StudentMixture.diagonal(region.centre, region.width)
    wide = wide.blended(StudentMixture.diagonal(init.w, init.curvature.sd()), 0.15)
    with density.meter.allowing(budget):
        annealed = anneal(density, wide, policy.REPLICATES, _particles(density), search.rng)
        search.examine(np.unique(np.concatenate(annealed.particles), axis=0))
    return annealed


class Ensembles(Kernel):
    """From `start` (ensembles, walkers, d). The ensembles share their tuning, but never a walker or a random draw.

    The first `proposal` is by default the spread of the starts.
    """

    description, pooled, jumps = "independent emcee ensembles, each listed walker after walker", True, True
    _growth = 1.0

    def __init__(
        self,
        density: Density,
        start: Array,
        rng: np.random.Generator,
        budget: float,
        proposal: StudentMixture | None = None,
    ) -> None:
        proposal = proposal or StudentMixture.diagonal(start.mean((0, 1)), start.std((0, 1)))
        self.density, self.replicates = density, len(start)
        self.walkers = Walkers(density, start, proposal, rng, budget)
        self.tuning = Tuning(self.walkers, proposal)
        self.walkers.target.calls = self.walkers.target.undefined = 0

    @classmethod
    def around(cls, search: ModeSearch, count: int, budget: float) -> "Ensembles":
        """`count` ensembles, drawn from the modes and slices that were found."""
        density, proposal = search.density, search.mixture()
        walkers = _walkers(density, count, tempered=False)
        start = proposal.sample(count * walkers, search.rng).reshape(count, walkers, -1)
        if density.declared.concave:  # with one mode, nothing is lost by starting further apart
            start = 2 * start - proposal.means[0]
        return cls(density, start, search.rng, budget, proposal)

    @classmethod
    def tempered(cls, search: ModeSearch, annealed: Annealed, budget: float) -> "Ensembles":
        """Each starts where one run of tempered sampling from a wide start ended, and so owes nothing to the modes."""
        density, d, count = search.density, len(search.density.space), len(annealed.particles)
        start, proposal = annealed.particles[:, : _walkers(density, count, tempered=True)].copy(), search.mixture()
        # Walkers on a peak that holds nothing would stay there, since the proposal never goes near it.
        missed = annealed.log_z < max(annealed.log_z.max(), search.log_total - d / 2) - _MISSED
        start[missed] = proposal.sample(start[..., 0].size, search.rng).reshape(start.shape)[missed]
        # Where the mass is far from every mode, the tempered run's own fit is the better proposal.
        points = np.concatenate(start)
        far = np.median(annealed.proposal.log_prob(points) - proposal.log_prob(points)) > 10 + d and not missed.all()
        return cls(density, start, search.rng, budget, annealed.proposal if far else proposal)

    @property
    def proposal(self) -> StudentMixture:
        return self.tuning.independent.proposal

    def first_steps(self, min_ess: float) -> float:
        acceptance = 0.8 if self.tuning.gradient_wins else max(self.tuning.independent.acceptance, 0.4)
        # An independence sampler's autocorrelation time, with a margin for the tails that grows as it fits worse.
        steps = min_ess / len(self.walkers) * (2 - acceptance) / acceptance * (2.1 - acceptance)
        return self._growth * max(steps, 12)

    def advance(self, steps: int, thin: int) -> Array:
        return self.walkers.run(self.tuning.moves, steps, thin)

    def retuned(self, chain: Array, shortfall: float) -> bool:
        if shortfall > _RETUNE:
            self.tuning.again(chain)
            self._growth *= 2.5
        return shortfall > _RETUNE

    def doubts(self) -> list[Doubt]:
        self.walkers.target.refuse_if_often_undefined()
        return []
