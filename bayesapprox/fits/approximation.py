"""What every method returns: a point, a Gaussian or weighted draws, behind one interface."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesapprox.core.density import Density
from bayesapprox.core.doubts import Cause, Doubt, because, stated
from bayesapprox.core.errors import NotApplicable
from bayesapprox.core.undefined import nearest_undefined
from bayesapprox.fits import new_groups
from bayesapprox.fits.leave_one_out import Score, by_importance, from_pointwise
from bayesapprox.fits.predictive import Conditioned, Mixture, Predictive
from bayesapprox.fits.quantities import Quantities, QuantitiesGiven
from bayesapprox.fits.sensitivity import power_scaling
from bayesapprox.models.base import Model
from bayesapprox.models.distributions import Distribution
from bayesapprox.models.inputs import Rows
from bayesapprox.models.outputs import OutputModel
from bayesapprox.numerics import draws as weighted
from bayesapprox.numerics.arrays import Array, Seed, blocks, fraction, generator, whole
from bayesapprox.posteriors.bridge import Pointwise
from bayesapprox.posteriors.predicts import Predicts

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Evidence:
    """log(Z_W / Z_H), its standard error where it is sampled, and a note where it is missing or in doubt."""

    value: float | None
    se: float | None = None
    note: str | None = None


EvidenceGiven = float | Evidence | Callable[[], Evidence] | None

#: What each `Approximation.from_*` calls. The forms that they build derive from Approximation, so this module cannot
#: import them, and `given.py` fills this in.
CONSTRUCTORS: dict[str, Callable[..., "Approximation"]] = {}


class Approximation(ABC):
    """An approximation to a posterior, in the user's own coordinates. Build one with `from_point`, `from_gaussian`
    or `from_draws`, on the posterior or on its `unconstrained()`.

    `posterior` is what it approximates, `method` names what made it, `warnings` holds a sentence for each diagnostic
    that objects, and `diagnostics` the figures behind them. `verdict` is what the comparison that it came from found:
    "ok", "off" or "unsure", or None if it was never judged. `note` is a sentence on how it was made, such as the split
    that MarginalLaplace used.
    """

    #: Whether its predictive is one known distribution, and not a mixture over weights.
    _integrated = False
    #: Whether its `nodes` only stand for it, and so have an error of their own.
    from_nodes = False
    #: Whether it has `nodes` at all. Predictions made elsewhere have none.
    has_weights = True

    def __init__(
        self,
        density: Density,
        *,
        method: str,
        doubts: Iterable[Doubt] = (),
        warnings: Iterable[str] = (),
        log_evidence: EvidenceGiven = None,
        diagnostics: Mapping[str, float] | None = None,
        exact: bool = False,
        sampler: str | None = None,
        verdict: str | None = None,
        note: str = "",
    ) -> None:
        """`exact`: it is the posterior itself, up to Monte Carlo error. `sampler` says what its chains are, if ours.

        `warnings` are doubts of which only the sentence is known, as from a user or an earlier release's file.
        """
        self.posterior = density.declared.unmetered()
        self.method = method
        self.exact = exact
        self.sampler = sampler
        self.verdict = verdict
        self.note = note
        self.diagnostics = dict(diagnostics or {})
        self._given_evidence = log_evidence
        self._given_doubts = [*stated(warnings), *doubts]
        self._undefined = [] if sampler else list(density.findings.undefined)  # a sampler counts its own

    @cached_property
    def doubts(self) -> list[Doubt]:
        """Each reason to distrust the fit or the density behind it, with its cause."""
        found = list(self._given_doubts)
        if isinstance(self.posterior, Predicts):
            found += because(Cause.MODEL, self.model.caveats)
        undefined = self._undefined and nearest_undefined(self.posterior, self._undefined, *self.nodes)
        if undefined and undefined.cuts_mass:
            found.append(Doubt(Cause.UNDEFINED, undefined.message))
        return list({doubt.message: doubt for doubt in found}.values())

    @property
    def warnings(self) -> list[str]:
        """A sentence for each diagnostic that objects, to the fit or to the density behind it."""
        return [doubt.message for doubt in self.doubts]

    def labelled(self, method: str, *doubts: Doubt) -> Self:
        """A copy under another name, with any further doubts."""
        other = copy.copy(self)
        other.method = method
        other.doubts = [*self.doubts, *doubts]
        return other

    def with_checks(self, density: Density, doubts: Iterable[Doubt], diagnostics: Mapping[str, float]) -> Self:
        """A copy with what some checks found. They ran on `density`, and may have met places where it is undefined."""
        other = copy.copy(self)
        earlier = vars(other).pop("doubts", self._given_doubts)
        other._given_doubts = [*earlier, *doubts]
        other._undefined = list(density.findings.undefined)
        other.diagnostics = {**self.diagnostics, **diagnostics}
        return other

    @staticmethod
    def from_point(
        posterior: Density,
        w: Any,
        *,
        warnings: Iterable[str] = (),
        log_evidence: EvidenceGiven = None,
        method: str = "custom",
    ) -> "Approximation":
        """All the mass at w, (d,)."""
        return CONSTRUCTORS["point"](posterior, w, method=method, warnings=warnings, log_evidence=log_evidence)

    @staticmethod
    def from_gaussian(
        posterior: Density,
        mean: Any,
        cov: Any,
        *,
        warnings: Iterable[str] = (),
        log_evidence: EvidenceGiven = None,
        method: str = "custom",
    ) -> "Approximation":
        """N(mean, cov), with shapes (d,) and (d, d). A posterior with bounds needs its `unconstrained()` here."""
        return CONSTRUCTORS["gaussian"](
            posterior, mean, cov, method=method, warnings=warnings, log_evidence=log_evidence
        )

    @staticmethod
    def from_draws(
        posterior: Density,
        draws: Any,
        log_weights: Any = None,
        *,
        warnings: Iterable[str] = (),
        log_evidence: EvidenceGiven = None,
        method: str = "custom",
    ) -> "Approximation":
        """`draws` (k, d) in the order drawn, or (chains, k, d), with unnormalised `log_weights` (k,) or (chains, k).

        They may also come by name: as an InferenceData, a DataTree, a dict of arrays, a DataFrame or an emcee sampler.
        Names mean the variables that `draws` gives, in the same units. Or give a fit object to draw from: a PyMC or
        Bambi approximation, a NumPyro `(guide, result)`, or a CmdStanPy fit.
        """
        return CONSTRUCTORS["draws"](
            posterior, draws, log_weights, method=method, warnings=warnings, log_evidence=log_evidence
        )

    @staticmethod
    def from_predictions(
        posterior: Density, X: Any, outputs: Any = None, *, probabilities: Any = None, sampled: bool = False
    ) -> "Approximation":
        """Predictions made elsewhere at the m rows of X, as by dropout or your own ensemble. It predicts at X alone.

        `outputs` is F from each of k members: (k, m), or under Softmax the logits (k, m, classes). Or give
        `probabilities`, (m, classes) or (k, m, classes). With `sampled`, the members are independent draws from the
        method that is to be judged, and their noise counts in `error_se`.
        """
        return CONSTRUCTORS["predictions"](posterior, X, outputs, probabilities, sampled)

    @property
    @abstractmethod
    def nodes(self) -> tuple[Array, Array]:
        """Points (k, d) and their weights (k,), over which every average is taken."""

    @abstractmethod
    def _sample(self, count: int, rng: np.random.Generator) -> Array: ...

    @property
    def size(self) -> int:
        """How many components its predictive mixes, at most."""
        return len(self.nodes[1])

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return weighted.moments(*self.nodes)

    @property
    def mean(self) -> Array:
        """(d,)."""
        if len(self.posterior.names) > weighted.DENSE_LIMIT:
            points, weights = self._marginal_nodes()
            return weights @ points
        return self._moments[0].copy()

    @property
    def cov(self) -> Array:
        """(d, d); zero for a point estimate."""
        return self._moments[1].copy()

    def sd(self) -> Array:
        """Of each weight, (d,), without the d × d covariance where there are many."""
        if len(self.posterior.names) <= weighted.DENSE_LIMIT:
            return np.sqrt(np.diag(self.cov))
        points, weights = self._marginal_nodes()
        return np.sqrt(weights @ np.square(points - weights @ points))

    def _marginal_nodes(self) -> tuple[Array, Array]:
        """Like `nodes`, but right only for each weight alone."""
        return self.nodes

    def quantiles(self, levels: Array) -> Array:
        """Of each weight, (levels, d)."""
        return weighted.quantiles(*self.nodes, levels)

    def summary(self, level: float = 0.9, *, quantities: QuantitiesGiven | None = None) -> "pd.DataFrame":
        """The named weights, then any `quantities` as in `compare`: `mean`, `sd`, and the `low` and `high` ends of the
        central interval at `level`. The mean of a true-or-false quantity is its probability.

        For a Stan program the quantities are by default its transformed parameters and generated quantities that have
        up to 20 elements and are not random. One that Stan cannot compute at some draw is NaN.
        """
        import pandas as pd

        low, high = self.quantiles(weighted.central_levels(fraction(level, "level"))[::2])
        table = pd.DataFrame({"mean": self.mean, "sd": self.sd(), "low": low, "high": high}, self.posterior.names)
        by_default = quantities is None
        if by_default:
            quantities = self.posterior.summarised_variables or None
        if quantities is not None:
            derived = Quantities(self.posterior, quantities, may_be_nan=by_default)
            more = pd.DataFrame(derived.summary(*self.refined().nodes, level), derived.names)
            table = pd.concat([table.drop(more.index, errors="ignore"), more])
        table.index.name = "weight"
        # A long heading makes pandas hide columns, so it leaves out β = 1, at which the temperings all agree.
        tempered = "" if self.posterior.beta == 1 else f", β = {self.posterior.beta:g} ({self.posterior.tempering})"
        table.columns.name = f"{self.method}{tempered}, {level:.0%}"
        table.attrs = {"method": self.method, "beta": self.posterior.beta, "tempering": self.posterior.tempering}
        return table

    def sample(self, count: int, seed: Seed = 0) -> Array:
        """Weights drawn from it, (count, d)."""
        return self._sample(whole(count, "count"), generator(seed))

    def draws(self, count: int = 4000, seed: Seed = 0) -> dict[str, Array]:
        """Draws of each variable by name, (count, *shape). From a table they are the coefficients, in its units."""
        return self.posterior.variables(self.sample(count, seed))

    def sensitivity(self, *, quantities: QuantitiesGiven | None = None, seed: Seed = 0) -> "pd.DataFrame":
        """How fast each variable, or each of the `quantities`, moves as the `prior` or the `likelihood` is raised to a
        power near 1. From 0.05 in the prior, `diagnosis` is "conflict" if the likelihood moves it as much, and
        otherwise "prior-driven"."""
        return power_scaling(Quantities(self.posterior, quantities), self.sample(4000, seed))

    def parts(self, count: int) -> list["Approximation"]:
        """Up to `count` independent parts, where its own sampling noise is not to be held against it."""
        return [self]

    def refined(self) -> "Approximation":
        """The same fit with more `nodes`, where it has more to give."""
        return self

    @cached_property
    def evidence(self) -> Evidence:
        """`log_evidence` with its standard error, or with the reason that there is none. Computed on first access."""
        given = self._given_evidence
        if given is None:
            return Evidence(None, note=f"The method {self.method!r} gives no evidence.")
        return given() if callable(given) else given if isinstance(given, Evidence) else Evidence(float(given))

    @property
    def log_evidence(self) -> float | None:
        """log(Z_W / Z_H); None where the method or the prior has none, for the reason in `evidence.note`."""
        return self.evidence.value

    @property
    def supervised(self) -> Predicts:
        """The posterior, if it has a model and data."""
        if not isinstance(self.posterior, Predicts):
            raise NotApplicable(
                f"This density has no predictive: {self.posterior.no_predictive}. Use draws or summary."
            )
        return self.posterior

    @property
    def model(self) -> Model:
        return self.supervised.model

    @property
    def output_model(self) -> OutputModel:
        if not isinstance(self.model, OutputModel):
            raise NotApplicable(f"{type(self.model).__name__} has no architecture to linearise.")
        return self.model

    def predict(self, X: Any = None) -> Predictive:
        """The predictive at new inputs X, (m, p). A model without inputs takes none, and predicts one row.

        For a fit from a table, X is by default the training rows.
        """
        X = self.supervised.default_inputs if X is None else X
        return Predictive(self, self.model.prepare(self.model.inputs.parse(X, "X")))

    def mixture(self, rows: Rows) -> Mixture:
        """The predictive integral at some rows."""
        points, weights = self.nodes
        if new_groups.has_new_groups(self.supervised, rows):
            return new_groups.mixture(self.supervised, points, weights, rows)
        return (Conditioned if self.model.generative else Mixture)(self.distributions(points, rows), weights)

    def distributions(self, W: Array, rows: Rows) -> Distribution:
        """The distribution of y for each of the weights W, as this approximation's predictive takes it."""
        return self.model.distribution(W, rows, self.supervised.temperatures.energy)

    def new_targets(self, count: int, rows: Rows, rng: np.random.Generator) -> Array:
        """(count, m), each from weights of its own."""
        return self.simulate(self.sample(count, rng), rows, rng)

    @np.errstate(all="ignore")
    def simulate(self, W: Array, rows: Rows, rng: np.random.Generator) -> Array:
        """One y at each row for each weight vector: (k, m)."""
        parts, has_new = [], new_groups.has_new_groups(self.supervised, rows)
        at = new_groups.drawn(self.supervised, W, rows, rng) if has_new else lambda i: self.distributions(W, rows[i])
        for part in blocks(len(rows), len(W) * self.model.distribution_size, 2**20):
            levels = rng.uniform(1e-16, 1, (1, len(W), part.stop - part.start))
            parts.append(at(part).sample(np.arange(len(W)), levels, rng)[0])
        return np.concatenate(parts, axis=1)

    def loo(self) -> Score:
        """The leave-one-out log score Σ log p(yᵢ | the other rows), right under every convention.

        It is a float that also has `se`, `pointwise` (n,) and `warnings`.
        """
        if isinstance(self.posterior, Pointwise):
            return from_pointwise(self.posterior, *self.nodes)
        return by_importance(self.supervised, *self.nodes, self.distributions)

    def to_arviz(self, draws: int = 4000, seed: Seed = 0) -> Any:
        """The installed ArviZ's own container, with about `draws` draws unless the fit is itself a chain."""
        from bayesapprox.storage.arviz import to_arviz

        return to_arviz(self, whole(draws, "draws", least=16), generator(seed))

    def save(self, path: str | PathLike[str]) -> None:
        """Write it, with its training data, to a netCDF file that `load` and ArviZ both open."""
        from bayesapprox.storage.saving import save

        save(self, path)

    def __repr__(self) -> str:
        count = len(self.warnings)
        parts = [self.method, f"{len(self.posterior.names)} weights", f"beta={self.posterior.beta:g}"]
        parts.append(f"tempering={self.posterior.tempering!r}")
        if self.verdict:
            parts.append(f"verdict={self.verdict!r}")
        if count:
            parts.append(f"{count} warning{'s' if count > 1 else ''}")
        return f"Approximation({', '.join(parts)})"
