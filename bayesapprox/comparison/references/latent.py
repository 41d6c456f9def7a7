"""The reference for a hierarchy: weighted points where its field is close to a known shape, and chains where not.

It finds the latent structure and searches for other modes by itself, and shares no draw with `MarginalLaplace`'s fit.
"""

import numpy as np

from bayesapprox.comparison.references.base import Rung
from bayesapprox.comparison.references.chains import Sampled
from bayesapprox.core import policy
from bayesapprox.core.density import Density
from bayesapprox.core.doubts import Cause, Doubt
from bayesapprox.core.errors import NotApplicable, NotConverged
from bayesapprox.core.wording import option
from bayesapprox.fits.draws import Draws
from bayesapprox.inference.importance.sampler import are_reliable
from bayesapprox.inference.latent.frames import Frames
from bayesapprox.inference.latent.integrate import Integrated, integrate
from bayesapprox.inference.latent.kernel import LatentKernel
from bayesapprox.inference.latent.restarts import is_elsewhere
from bayesapprox.inference.latent.split import find_split, looks_hierarchical
from bayesapprox.inference.mcmc.sampler import Judged
from bayesapprox.numerics.arrays import Array
from bayesapprox.numerics.draws import effective_size, latin_normals, log_sum_exp, normalise

#: The values of θ that a replicate takes at once: at first, and at most.
_FIRST_NODES, _MOST_NODES = 64, 256
#: The points of the field at each θ, which cost far less than θ does; and the fewest, where they would fill the memory.
_POINTS_EACH, _FEWEST_POINTS, _FIRST_NUMBERS = 16, 2, 2**23
#: The values of θ are balanced, and each counts as this many independent draws.
_BALANCED = 4
#: The points of each method's fit that are followed, to see whether they lie at another mode.
_POINTS_OF_A_FIT = 3


class Latent(Rung):
    """For a working copy without constraints, up to `limit` on its meter. Chains take over if the weights prove uneven.

    Raises NotConverged if there is no latent field, or if the probes find what only a general search can deal with.
    """

    def __init__(
        self, density: Density, rng: np.random.Generator, judged: Judged | None, min_ess: float, limit: float
    ) -> None:
        self._meter, self._rng, self._judged = density.meter, rng, judged
        with self._meter.allowing((limit - self._meter.spent) / 2):
            self._frames = _probed(density, rng)
            self._rung: Rung = _Weighted(self._frames, rng)
        self.reach(min_ess, limit)

    def reach(self, min_ess: float, limit: float) -> None:
        rung = self._rung
        rung.reach(min_ess, limit)
        if rung.has_failed and isinstance(rung, _Weighted):
            try:
                with self._meter.allowing(limit - self._meter.spent):
                    kernel = LatentKernel(self._frames, self._rng)
                # Chains cost more for each effective draw, so they start small, and grow only if a verdict needs it.
                trial = min(limit, self._meter.spent + policy.LATENT_TRIAL_BUDGET)
                rung = Sampled(kernel, lambda *_: kernel.doubts(), self._judged, policy.STANDARD.ess, trial)
            except NotConverged:
                pass  # the weighted points keep their doubt, and the ladder goes on
        self._rung, self.kind, self.fit, self.replicates = rung, rung.kind, rung.fit, rung.replicates
        self.ess, self.cost, self.own_doubts = rung.ess, rung.cost, list(rung.own_doubts)
        if self.ess < policy.UNMIXED_ESS and not rung.has_failed:
            few = f"The evaluations ran out at an effective sample size of {self.ess:.0f}."
            self.own_doubts.append(Doubt(Cause.UNCHECKED, f"{few} Raise {option('max_evaluations')}."))
        if (lost := self._frames.lost_share) > policy.MOST_DIVERGENT:
            unreached = f"The reference could not reach about {lost:.1%} of the hyperparameters' posterior."
            self.own_doubts.append(Doubt(Cause.SAMPLER, unreached))
        self.note = f"No second mode was seen from scattered points, and the hyperparameters' tails fall. {rung.note}"


def _probed(density: Density, rng: np.random.Generator) -> Frames:
    if not looks_hierarchical(density):
        raise NotConverged("No latent field was found.")
    try:
        split = find_split(density, rng, None, corrected=True, thorough=True)
    except NotApplicable as refusal:
        raise NotConverged(str(refusal)) from refusal
    others = [each.modes.points for each in split.others]
    if others:
        density.findings.points += [density.to_declared(points) for points in (split.peak.modes.points, *others)]
        if is_elsewhere(split.peak, np.vstack(others)):
            raise NotConverged("The latent field has several modes.")
    if split.peak.integral.dependence.max() > policy.MOST_DEPENDENCE:
        raise NotConverged("The latent field is too far from Gaussian for a proposal to follow it.")
    integrated = integrate(split.peak, rng)
    if integrated.shallowest and integrated.shallowest.depth < policy.LATENT_TAIL:
        raise NotConverged("A hyperparameter's tail could not be followed far enough.")
    # A second peak of θ on a curved ridge does no harm if the surrogate has followed the ridge to it.
    has_other_peak = bool(others) and _is_missed(integrated, np.vstack(others), policy.COVERED_PEAK)
    if has_other_peak or integrated.second_peak < -np.log(policy.HEAVY_SHARE) or _fits_found_more(integrated):
        raise NotConverged("The posterior has several modes.")
    return Frames(integrated, rng)


@np.errstate(all="ignore")
def _fits_found_more(integrated: Integrated) -> bool:
    """Whether some method put its mass at another mode of the field, or at a probable θ that the surrogate has
    missed."""
    peak, density = integrated.marginal, integrated.marginal.structure.density
    found = [points[:_POINTS_OF_A_FIT] for points in density.findings.points]
    points = density.from_declared(np.vstack(found)) if found else peak.modes.points
    points = points[np.isfinite(points).all(1)]
    return len(points) > 0 and (_is_missed(integrated, points, policy.LATENT_TAIL) or is_elsewhere(peak, points))


@np.errstate(all="ignore")
def _is_missed(integrated: Integrated, points: Array, margin: float) -> bool:
    """Whether the θ of any of these points (k, d) is probable, and `margin` nats more so than the surrogate says."""
    peak = integrated.marginal
    theta = points[:, peak.structure.hyper]
    rises = peak(theta) - peak.height
    expected = integrated.surrogate.log_density(theta) - peak.height
    return bool(((rises > np.log(policy.HEAVY_SHARE)) & (rises > expected + margin)).any())


class _Weighted(Rung):
    """Each replicate has values of θ of its own, from a heavy-tailed proposal, with a few points of the field at
    each."""

    kind = "importance"
    note = "Independent points were weighted, from a proposal fitted to the latent field."

    def __init__(self, frames: Frames, rng: np.random.Generator) -> None:
        self._frames, self._rng, self._density = frames, rng, frames.structure.density
        d = len(self._density.declared.space)
        room = _FIRST_NUMBERS // (policy.REPLICATES * _FIRST_NODES * d)
        each = int(np.clip(room, _FEWEST_POINTS, _POINTS_EACH))
        #: In the declared coordinates, (replicates, nodes, points, d); and (replicates, nodes, points).
        self._points = np.empty((policy.REPLICATES, 0, each, d))
        self._log_weights = np.empty(self._points.shape[:3])
        self.cost = 0
        self._add(_FIRST_NODES)
        self._publish()

    def reach(self, min_ess: float, limit: float) -> None:
        meter = self._density.meter
        while self.ess < min_ess and not self.has_failed:
            nodes = self._log_weights.shape[1]
            wanted = max(nodes * (min_ess / self.ess - 1) * 1.1, _FIRST_NODES)
            affordable = 0.7 * nodes * (min(limit, meter.limit) - meter.spent) / self.cost
            if affordable < _FIRST_NODES:
                break
            self._add(2 ** int(np.log2(min(wanted, affordable, _MOST_NODES))))
            self._test()
        self._publish()

    @np.errstate(all="ignore")
    def _add(self, nodes: int) -> None:
        frames, density, rng = self._frames, self._density, self._rng
        structure, spent = frames.structure, density.meter.spent
        points = np.empty((policy.REPLICATES, nodes, *self._points.shape[2:]))
        log_weights = np.empty(points.shape[:3])
        each = points.shape[2]
        proposed = frames.surrogate.balanced(policy.REPLICATES, nodes, rng)
        for own_points, own_weights, theta, log_proposal in zip(points, log_weights, *proposed, strict=True):
            normals = latin_normals(each * nodes, len(structure.field), rng).reshape(each, nodes, -1)
            for part, frame in frames.at(theta, log_proposal):
                free, found = frame.weighted(structure, normals[:, part])
                free[found == -np.inf] = density.init
                own_points[part] = density.to_declared(free).swapaxes(0, 1)
                own_weights[part] = found.T
        self._points = np.concatenate([self._points, points], axis=1)
        self._log_weights = np.concatenate([self._log_weights, log_weights], axis=1)
        self.cost += density.meter.spent - spent

    def _test(self) -> None:
        """Measure the effective sample size, and whether the weights are even enough to be trusted."""
        log_weights = self._log_weights
        of_points = effective_size(normalise(log_weights.ravel())[0])
        of_nodes = effective_size(normalise(log_sum_exp(log_weights).ravel())[0])
        self.ess = min(of_points, _BALANCED * of_nodes)
        # A weight that grows as the root of the sample's size still falls in step with the error (Ionides 2008).
        bound = policy.BOUNDED_WEIGHT * np.sqrt(log_weights.shape[1] / _FIRST_NODES)
        is_even = of_points >= policy.LEAST_LATENT_EFFICIENCY * log_weights.size and are_reliable(log_weights, bound)
        fault = f"The reference's importance weights are too uneven (effective sample size {self.ess:.0f})."
        self.own_doubts = [] if is_even else [Doubt(Cause.SAMPLER, fault)]

    def _publish(self) -> None:
        self._test()
        density, d = self._density.declared, self._points.shape[3]
        points, log_weights = self._points.reshape(policy.REPLICATES, -1, d), self._log_weights
        self.replicates = [
            Draws(density, own[None], normalise(own_weights.ravel())[0], method="reference")
            for own, own_weights in zip(points, log_weights, strict=True)
        ]
        labels = {"method": "reference", "exact": True, "diagnostics": {"ess": self.ess}}
        self.fit = Draws(density, points.reshape(1, -1, d), normalise(log_weights.ravel())[0], **labels)
