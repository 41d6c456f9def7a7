"""What every method returns: a point, a Gaussian or weighted draws, behind one interface."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.special import ndtri

from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable
from bayesapprox.core.undefined import nearest_undefined
from bayesapprox.core.wording import either
from bayesapprox.fits import new_groups
from bayesapprox.fits.leave_one_out import Score, by_importance, from_pointwise, gaussian_score
from bayesapprox.fits.predictive import Conditioned, Convolved, Mixture, Predictive
from bayesapprox.fits.quantities import Quantities, QuantitiesGiven
from bayesapprox.fits.sensitivity import power_scaling
from bayesapprox.inference.mcmc.chains import Chains
from bayesapprox.models.base import Model
from bayesapprox.models.distributions import Distribution, normal
from bayesapprox.models.inputs import Rows
from bayesapprox.models.outputs import OutputModel
from bayesapprox.numerics import draws as weighted
from bayesapprox.numerics.arrays import Array, Seed, blocks, finite_array, fraction, generator, show, whole
from bayesapprox.numerics.curvature import Curvature, Dense
from bayesapprox.posteriors.bridge import Pointwise
from bayesapprox.posteriors.elements import unmasked
from bayesapprox.posteriors.fit_objects import draw_from, is_fit_object
from bayesapprox.posteriors.outside import exported_warnings, is_outside_fit, read_draws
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
        warnings: Iterable[str] = (),
        log_evidence: EvidenceGiven = None,
        diagnostics: Mapping[str, float] | None = None,
        exact: bool = False,
        sampler: str | None = None,
        verdict: str | None = None,
        note: str = "",
    ) -> None:
        """`exact`: it is the posterior itself, up to Monte Carlo error. `sampler` says what its chains are, if ours."""
        self.posterior, self.method, self.exact, self.sampler = density.declared.unmetered(), method, exact, sampler
        self.verdict = verdict
        self.note = note
        self._given_warnings = _listed(warnings)
        self._undefined = [] if sampler else list(density.findings.undefined)  # a sampler counts its own
        self.diagnostics, self._given_evidence = dict(diagnostics or {}), log_evidence

    @cached_property
    def warnings(self) -> list[str]:
        """A sentence for each diagnostic that objects, to the fit or to the density behind it."""
        found = [*self._given_warnings, *(self.model.caveats if isinstance(self.posterior, Predicts) else ())]
        undefined = self._undefined and nearest_undefined(self.posterior, self._undefined, *self.nodes)
        return list(dict.fromkeys(found + ([undefined.message] if undefined and undefined.cuts_mass else [])))

    def labelled(self, method: str, *warnings: str) -> Self:
        """A copy under another name, with any further warnings."""
        other = copy.copy(self)
        other.method, other.warnings = method, [*self.warnings, *warnings]
        return other

    def with_checks(self, density: Density, warnings: Iterable[str], diagnostics: Mapping[str, float]) -> Self:
        """A copy with what some checks found. They ran on `density`, and may have met places where it is undefined."""
        other = copy.copy(self)
        vars(other).pop("warnings", None)
        other._given_warnings = [*vars(self).get("warnings", self._given_warnings), *warnings]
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
        point = _checked(posterior, w, "w", 1)
        return Point(posterior, point[None, None], None, method=method, warnings=warnings, log_evidence=log_evidence)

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
        mean, cov = _checked(posterior, mean, "mean", 1), np.atleast_2d(finite_array(cov, "cov"))
        if posterior.space.constrained:
            raise ValueError("A Gaussian would reach beyond the bounds. Fit it to posterior.unconstrained().")
        if cov.shape != 2 * mean.shape:
            raise ValueError(f"cov must have shape {2 * mean.shape}, but has shape {cov.shape}.")
        sd = np.sqrt(np.abs(np.diag(cov)))
        correlation = cov / np.outer(sd + (sd == 0), sd + (sd == 0))
        values, vectors = np.linalg.eigh(correlation)
        if values.min() < -1e-8 or not np.allclose(correlation, correlation.T, atol=1e-6):
            raise ValueError("cov must be symmetric and positive semi-definite. From a Hessian H, it is inv(−H).")
        root = sd[:, None] * vectors * np.sqrt(values.clip(0))
        return Gaussian(posterior, mean, Dense(root), method=method, warnings=warnings, log_evidence=log_evidence)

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
        if isinstance(posterior, Density) and is_fit_object(draws):
            if log_weights is not None:
                raise ValueError("log_weights go with draws, and a fit object is drawn from afresh. Leave them out.")
            return _from_fit_object(posterior.declared, draws, _listed(warnings), log_evidence, method)
        if isinstance(posterior, Density) and is_outside_fit(draws):
            warnings = [*_listed(warnings), *exported_warnings(posterior, draws)]
            posterior, draws = posterior.declared, read_draws(posterior, draws)
            draws = draws[0] if len(draws) == 1 and np.ndim(log_weights) == 1 else draws
        points, weights = _checked(posterior, draws, "draws", 2, 3), None
        if log_weights is not None:
            log_weights = np.ma.filled(np.ma.asarray(log_weights, float), np.nan)
            if log_weights.shape != points.shape[:-1] or not np.isfinite(log_weights.max()):
                raise ValueError(
                    f"log_weights must have shape {points.shape[:-1]}, with no NaN, mask or +∞ and not all −∞, but has "
                    f"shape {log_weights.shape} and maximum {log_weights.max()}."
                )
            weights = weighted.normalise(log_weights.ravel())[0]
        chains = points if points.ndim == 3 else points[None]
        return Draws(posterior, chains, weights, method=method, warnings=warnings, log_evidence=log_evidence)

    @staticmethod
    def from_predictions(
        posterior: Density, X: Any, outputs: Any = None, *, probabilities: Any = None, sampled: bool = False
    ) -> "Approximation":
        """Predictions made elsewhere at the m rows of X, as by dropout or your own ensemble. It predicts at X alone.

        `outputs` is F from each of k members: (k, m), or under Softmax the logits (k, m, classes). Or give
        `probabilities`, (m, classes) or (k, m, classes). With `sampled`, the members are independent draws from the
        method that is to be judged, and their noise counts in `error_se`.
        """
        from bayesapprox.fits.predictions import Predictions

        return Predictions.given(posterior, X, outputs, probabilities, sampled)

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
        central interval at `level`. The mean of a true-or-false quantity is its probability."""
        import pandas as pd

        low, high = self.quantiles(0.5 + np.array([-0.5, 0.5]) * fraction(level, "level"))
        table = pd.DataFrame({"mean": self.mean, "sd": self.sd(), "low": low, "high": high}, self.posterior.names)
        if quantities is not None:
            derived = Quantities(self.posterior, quantities)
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


def _listed(warnings: Iterable[str]) -> list[str]:
    return [warnings] if isinstance(warnings, str) else list(warnings)


def _from_fit_object(
    posterior: Density, source: Any, warnings: list[str], log_evidence: EvidenceGiven, method: str
) -> Approximation:
    drawn = draw_from(posterior, source, np.random.default_rng(0))
    chains = _checked(posterior, drawn.chains, "The fit's draws", 3)
    labels = {"method": method, "warnings": [*warnings, *drawn.warnings], "log_evidence": log_evidence}
    if (chains == chains[0, 0]).all():
        return Point(posterior, chains[:1, :1], None, **labels)
    if drawn.independent:
        return Independent(posterior, chains, family=drawn.family, **labels)
    return Draws(posterior, chains, None, **labels)


def _checked(density: Density, values: Any, name: str, *ndim: int) -> Array:
    if not isinstance(density, Density):
        raise ValueError(
            f"The first argument must be the posterior that was approximated, got {type(density).__name__}."
        )
    points, d = np.atleast_1d(unmasked(values, name)), len(density.names)
    if points.ndim not in ndim or points.shape[-1] != d or not points.size:
        raise ValueError(
            f"{name} must have shape {f'({d},)' if ndim == (1,) else f'(k, {d})'}, but has {points.shape}."
        )
    if len(outside := points.reshape(-1, d)[~density.space.transform.contains(points.reshape(-1, d))]):
        raise ValueError(f"{name} must lie within the bounds, but holds {show(outside[0], density.names)}.")
    return points


class Draws(Approximation):
    """`chains` (chains, k, d) in the user's coordinates, and `weights` (chains · k,) unless all are equal."""

    #: A sampler's statistics of each draw, (chains, k), by ArviZ's names.
    sample_stats: Mapping[str, Array] = MappingProxyType({})

    def __init__(self, density: Density, chains: Array, weights: Array | None, **labels: Any) -> None:
        super().__init__(density, **labels)
        self.chains, self.weights = density.to_declared(chains), weights

    @classmethod
    def weighted(cls, density: Density, points: Array, log_weights: Array, **labels: Any) -> Self:
        """From points (k, d) with unnormalised log weights (k,)."""
        return cls.shuffled(density, points, weighted.normalise(log_weights)[0], **labels)

    @classmethod
    def shuffled(cls, density: Density, points: Array, weights: Array, **labels: Any) -> Self:
        """From points (k, d) with weights (k,) that sum to 1, in a fixed random order.

        `sample` takes evenly spaced points, which in the order of a Sobol sequence would lie close together.
        """
        order = np.random.default_rng(0).permutation(len(points))
        return cls(density, points[order][None], weights[order], **labels)

    @classmethod
    def sampled(cls, density: Density, chains: Chains, diagnostics: Any = (), **labels: Any) -> Self:
        """From one of our samplers."""
        found = {"ess": chains.ess, "r_hat": chains.r_hat, **dict(diagnostics)}
        fit = cls(density, chains.draws, None, diagnostics=found, exact=True, sampler=chains.description, **labels)
        fit.sample_stats = chains.statistics
        return fit

    @cached_property
    def nodes(self) -> tuple[Array, Array]:  # type: ignore[override]
        points = self.chains.reshape(-1, self.chains.shape[2])
        if self.weights is None:
            return points, np.full(len(points), 1 / len(points))
        return points[self.weights > 0], self.weights[self.weights > 0]

    def _sample(self, count: int, rng: np.random.Generator) -> Array:
        points, weights = self.nodes
        return points[weighted.resample(weights, count, rng)]


class Point(Draws):
    def loo(self) -> Score:
        advice = either("Use cross_validate.", "Use --by held-out, or another --method.")
        raise NotApplicable(f"A point estimate has no leave-one-out score without refitting. {advice}")

    def sensitivity(self, **options: Any) -> "pd.DataFrame":
        raise NotApplicable("A point estimate has no draws to reweight. Use a fit with some spread, such as Laplace.")


class Independent(Draws):
    """Independent draws (1, k, d) that stand for another library's fit, so that their noise is no fault of that fit.

    Its `nodes` are the first few thousand, and those of `refined()` are all of them. `family` is as in `Drawn`.
    """

    from_nodes = True
    _used: int | None = 4096

    def __init__(self, density: Density, chains: Array, *, family: str | None = None, **labels: Any) -> None:
        super().__init__(density, chains, None, **labels)
        self.family = family

    @property
    def nodes(self) -> tuple[Array, Array]:  # type: ignore[override]
        points = self.chains[0, : self._used]
        return points, np.full(len(points), 1 / len(points))

    def refined(self) -> Approximation:
        whole = copy.copy(self)
        whole._used = None
        return whole

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return weighted.moments(*self.refined().nodes)

    def quantiles(self, levels: Array) -> Array:
        return weighted.quantiles(*self.refined().nodes, levels)

    def _sample(self, count: int, rng: np.random.Generator) -> Array:
        points, weights = self.refined().nodes
        return points[weighted.resample(weights, count, rng)]


class Transformed(Approximation):
    """A function of standard normals, one for each unconstrained coordinate."""

    size, from_nodes = 4096, True
    _MOST_NODES, _MOST_NUMBERS = 2**15, 2**22

    @abstractmethod
    def from_normals(self, z: Array) -> Array:
        """The weights (k, d) that standard normals stand for."""

    @cached_property
    def dimension(self) -> int:
        return len(self.posterior.unconstrained().space)

    @cached_property
    def nodes(self) -> tuple[Array, Array]:  # type: ignore[override]
        z = weighted.normal_nodes(self.dimension, self.size)
        return self.from_normals(z), np.full(len(z), 1 / len(z))

    def refined(self) -> Approximation:
        size = min(self._MOST_NODES, self._MOST_NUMBERS >> (self.dimension - 1).bit_length())
        if size <= self.size:
            return self
        finer = copy.copy(self)
        vars(finer).pop("nodes", None)
        finer.size = size
        return finer

    def _sample(self, count: int, rng: np.random.Generator) -> Array:
        return self.from_normals(rng.standard_normal((count, self.dimension)))


class Gaussian(Transformed):
    """N(centre, curvature⁻¹) in the coordinates of `density`."""

    def __init__(self, density: Density, centre: Array, curvature: Curvature, **labels: Any) -> None:
        super().__init__(density, **labels)
        self.density, self.centre, self.curvature = density.unmetered(), centre, curvature

    def from_normals(self, z: Array) -> Array:
        return self.density.to_declared(self.centre + self.curvature.draw(z))

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        if self.posterior.space.constrained:
            return weighted.moments(*self.nodes)
        return self.centre, self.curvature.solve(np.eye(len(self.centre)))

    def _marginal_nodes(self) -> tuple[Array, Array]:
        if self.posterior.space.blocks:
            return self.nodes
        z, weights = np.polynomial.hermite_e.hermegauss(41)
        return self.density.to_declared(self.centre + np.outer(z, self.curvature.sd())), weights / weights.sum()

    def quantiles(self, levels: Array) -> Array:
        if self.posterior.space.blocks:
            return super().quantiles(levels)
        ends = self.density.to_declared(self.centre + np.outer(ndtri(levels), self.curvature.sd()))
        return np.sort(ends, axis=0)  # below an upper bound the map runs backwards

    def _curve(self, rows: Rows) -> tuple[Array, Array] | None:
        """The mean and sd (m,) of the architecture's output, where that is Gaussian too."""
        if not (isinstance(self.model, OutputModel) and self.model.linear) or self.posterior.space.constrained:
            return None
        F, J = self.model.linearised(self.centre, rows)
        return F[0], np.linalg.norm(self.curvature.pullback(J[0]), axis=1)

    def mixture(self, rows: Rows) -> Mixture:
        if (curve := self._curve(rows)) is None:
            return super().mixture(rows)
        # The integral over the weights is one over the output.
        (mean, sd), beta = curve, self.supervised.temperatures.energy
        if (noise := self.output_model.gaussian_noise(rows, beta)) is not None:
            return Convolved(mean, sd, noise, normal())
        z = np.linspace(-8, 8, 2049)
        outputs = (mean + np.outer(z, sd))[:, None]
        distribution = self.output_model.distribution_at(outputs, self.centre[None], rows, beta)
        return Mixture(distribution, weighted.normalise(-z * z / 2)[0])

    def loo(self) -> Score:
        if not isinstance(posterior := self.posterior, Predicts):
            return super().loo()
        curve = self._curve(posterior.rows)
        noise = self.output_model.gaussian_noise(posterior.rows, posterior.temperatures.energy) if curve else None
        return gaussian_score(posterior, *curve, noise) if curve and noise is not None else super().loo()
