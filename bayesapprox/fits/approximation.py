"""What every method returns: a point, a Gaussian or weighted draws, behind one interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import gammainccinv, gammaln, ndtr, ndtri

from bayesapprox.core.density import Density
from bayesapprox.core.errors import NotApplicable
from bayesapprox.fits.leave_one_out import Score, by_importance, gaussian_score
from bayesapprox.fits.predictive import Conditioned, Convolved, Integrated, Mixture, Predictive
from bayesapprox.models.base import Exact, Model
from bayesapprox.models.distributions import Distribution, Shape, normal, student
from bayesapprox.models.inputs import Rows
from bayesapprox.numerics import draws as weighted
from bayesapprox.numerics.arrays import Array, Seed, blocks, finite_array, fraction, generator, show, whole
from bayesapprox.posteriors.posterior import Posterior

if TYPE_CHECKING:
    import pandas as pd

    from bayesapprox.storage.files import PathLike


@dataclass(frozen=True)
class Evidence:
    """log(Z_W / Z_H), its standard error where it is sampled, and a note where it is missing or in doubt."""

    value: float | None
    se: float | None = None
    note: str | None = None


EvidenceGiven = float | Callable[[], Evidence] | None


class Approximation(ABC):
    """An approximation to a posterior, in the user's own coordinates. Build one with `from_point`, `from_gaussian`
    or `from_draws`, on the posterior or on its `unconstrained()`.

    `posterior` is what it approximates, `method` names what made it, `warnings` holds a sentence for each diagnostic
    that objects, and `diagnostics` the figures behind them.
    """

    #: Whether it is the posterior itself, up to Monte Carlo error, and not a shortcut.
    exact = False
    #: Whether its predictive is one known distribution, and not a mixture over weights.
    _integrated = False

    def __init__(self, density: Density, *, method: str, warnings: Iterable[str], log_evidence: EvidenceGiven) -> None:
        self.posterior, self.method = density.declared, method
        self.warnings = [warnings] if isinstance(warnings, str) else list(warnings)
        self.diagnostics: dict[str, float] = {}
        self._given_evidence = log_evidence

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
        if posterior.bounds:
            raise ValueError("A Gaussian would reach beyond the bounds. Fit it to posterior.unconstrained().")
        if cov.shape != 2 * mean.shape:
            raise ValueError(f"cov must have shape {2 * mean.shape}, but has shape {cov.shape}.")
        sd = np.sqrt(np.abs(np.diag(cov)))
        correlation = cov / np.outer(sd + (sd == 0), sd + (sd == 0))
        values, vectors = np.linalg.eigh(correlation)
        if values.min() < -1e-8 or not np.allclose(correlation, correlation.T, atol=1e-6):
            raise ValueError("cov must be symmetric and positive semi-definite. From a Hessian H, it is inv(−H).")
        root = sd[:, None] * vectors * np.sqrt(values.clip(0))
        return Gaussian(posterior, mean, root, method=method, warnings=warnings, log_evidence=log_evidence)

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
        """`draws` (k, d) in the order drawn, or (chains, k, d), with unnormalised `log_weights` (k,) or (chains, k)."""
        points, weights = _checked(posterior, draws, "draws", 2, 3), None
        if log_weights is not None:
            log_weights = np.asarray(log_weights, float)
            if log_weights.shape != points.shape[:-1] or not np.isfinite(log_weights.max()):
                raise ValueError(
                    f"log_weights must have shape {points.shape[:-1]}, with no NaN or +∞ and not all −∞, but has shape "
                    f"{log_weights.shape} and maximum {log_weights.max()}."
                )
            weights = weighted.normalise(log_weights.ravel())[0]
        chains = points if points.ndim == 3 else points[None]
        return Draws(posterior, chains, weights, method=method, warnings=warnings, log_evidence=log_evidence)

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
        return self._moments[0].copy()

    @property
    def cov(self) -> Array:
        """(d, d); zero for a point estimate."""
        return self._moments[1].copy()

    def quantiles(self, levels: Array) -> Array:
        """Of each weight, (levels, d)."""
        return weighted.quantiles(*self.nodes, levels)

    def summary(self, level: float = 0.9) -> "pd.DataFrame":
        """The named weights: `mean`, `sd`, and the `low` and `high` ends of the central interval at `level`."""
        import pandas as pd

        low, high = self.quantiles(0.5 + np.array([-0.5, 0.5]) * fraction(level, "level"))
        columns = {"mean": self.mean, "sd": np.sqrt(np.diag(self.cov)), "low": low, "high": high}
        table = pd.DataFrame(columns, index=pd.Index(self.posterior.names, name="weight"))
        table.columns.name = f"{self.method}, β = {self.posterior.beta:g} ({self.posterior.tempering}), {level:.0%}"
        table.attrs = {"method": self.method, "beta": self.posterior.beta, "tempering": self.posterior.tempering}
        return table

    def sample(self, count: int, seed: Seed = 0) -> Array:
        """Weights drawn from it, (count, d)."""
        return self._sample(whole(count, "count"), generator(seed))

    @cached_property
    def evidence(self) -> Evidence:
        """`log_evidence` with its standard error, or with the reason that there is none. Computed on first access."""
        given = self._given_evidence
        if given is None:
            return Evidence(None, note=f"The method {self.method!r} gives no evidence.")
        return given() if callable(given) else Evidence(float(given))

    @property
    def log_evidence(self) -> float | None:
        """log(Z_W / Z_H); None where the method or the prior has none, for the reason in `evidence.note`."""
        return self.evidence.value

    @property
    def supervised(self) -> Posterior:
        """The posterior, if it has a model and data."""
        if not isinstance(self.posterior, Posterior):
            raise NotApplicable("A LogDensity has no model of y, so no predictive. Use sample, mean, cov or summary.")
        return self.posterior

    @property
    def model(self) -> Model:
        return self.supervised.model

    def predict(self, X: Any = None) -> Predictive:
        """The predictive at new inputs X, (m, p). A model without inputs takes none, and predicts one row."""
        return Predictive(self, self.model.prepare(self.model.inputs.parse(X, "X")))

    def mixture(self, rows: Rows) -> Mixture:
        """The predictive integral at some rows."""
        points, weights = self.nodes
        return (Conditioned if self.model.generative else Mixture)(self.distributions(points, rows), weights)

    def distributions(self, W: Array, rows: Rows) -> Distribution:
        """The distribution of y for each of the weights W, as this approximation's predictive takes it."""
        return self.model.distribution(W, rows, self.supervised.temperatures.energy)

    @np.errstate(all="ignore")
    def simulate(self, W: Array, rows: Rows, rng: np.random.Generator) -> Array:
        """One y at each row for each weight vector: (k, m)."""
        parts = []
        for part in blocks(len(rows), len(W) * self.model.distribution_size, 2**20):
            levels = rng.uniform(1e-16, 1, (1, len(W), part.stop - part.start))
            parts.append(self.distributions(W, rows[part]).sample(np.arange(len(W)), levels, rng)[0])
        return np.concatenate(parts, axis=1)

    def loo(self) -> Score:
        """The leave-one-out log score Σ log p(yᵢ | the other rows), right under every convention.

        It is a float that also has `se`, `pointwise` (n,) and `warnings`.
        """
        return by_importance(self.supervised, *self.nodes, self.distributions)

    def to_arviz(self, draws: int = 4000, seed: Seed = 0) -> Any:
        """The installed ArviZ's own container, with about `draws` draws unless the fit is itself a chain."""
        from bayesapprox.storage.arviz import to_arviz

        return to_arviz(self, whole(draws, "draws", least=16), generator(seed))

    def save(self, path: "PathLike") -> None:
        """Write it, with its training data, to a netCDF file that `load` and ArviZ both open."""
        from bayesapprox.storage.saving import save

        save(self, path)

    def __repr__(self) -> str:
        count = len(self.warnings)
        return (
            f"Approximation({self.method}, {len(self.posterior.names)} weights, beta={self.posterior.beta:g}, "
            f"tempering={self.posterior.tempering!r}{f', {count} warning' + 's' * (count > 1) if count else ''})"
        )


def _checked(density: Density, values: Any, name: str, *ndim: int) -> Array:
    if not isinstance(density, Density):
        raise ValueError(
            f"The first argument must be the posterior that was approximated, got {type(density).__name__}."
        )
    points, d = np.atleast_1d(finite_array(values, name)), len(density.names)
    if points.ndim not in ndim or points.shape[-1] != d or not points.size:
        raise ValueError(
            f"{name} must have shape {f'({d},)' if ndim == (1,) else f'(k, {d})'}, but has {points.shape}."
        )
    if len(outside := points.reshape(-1, d)[~density.bounds.contains(points.reshape(-1, d))]):
        raise ValueError(f"{name} must lie within the bounds, but holds {show(outside[0], density.names)}.")
    return points


class Draws(Approximation):
    """`chains` (chains, k, d) in the user's coordinates, and `weights` (chains · k,) unless all are equal."""

    def __init__(self, density: Density, chains: Array, weights: Array | None, **labels: Any) -> None:
        super().__init__(density, **labels)
        self.chains, self.weights = density.to_declared(chains), weights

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
        raise NotApplicable("A point estimate has no leave-one-out score without refitting. Use cross_validate.")


class Gaussian(Approximation):
    """centre + root · z, with z standard normal, in the coordinates of `density`."""

    def __init__(self, density: Density, centre: Array, root: Array, **labels: Any) -> None:
        super().__init__(density, **labels)
        self.density, self.centre, self.root = density, centre, root

    @cached_property
    def nodes(self) -> tuple[Array, Array]:  # type: ignore[override]
        z = weighted.normal_nodes(len(self.centre))
        return self.density.to_declared(self.centre + z @ self.root.T), np.full(len(z), 1 / len(z))

    @property
    def size(self) -> int:
        return 4096

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return weighted.moments(*self.nodes) if self.posterior.bounds else (self.centre, self.root @ self.root.T)

    def quantiles(self, levels: Array) -> Array:
        ends = self.density.to_declared(self.centre + np.outer(ndtri(levels), np.linalg.norm(self.root, axis=1)))
        return np.sort(ends, axis=0)  # below an upper bound the map runs backwards

    def _sample(self, count: int, rng: np.random.Generator) -> Array:
        return self.density.to_declared(self.centre + rng.standard_normal((count, len(self.centre))) @ self.root.T)

    def _curve(self, rows: Rows) -> tuple[Array, Array] | None:
        """The mean and sd (m,) of the architecture's output, where that is Gaussian too."""
        if not self.model.linear or self.posterior.bounds:
            return None
        F, J = self.model.linearised(self.centre, rows)
        return F[0], np.linalg.norm(J[0] @ self.root, axis=1)

    def mixture(self, rows: Rows) -> Mixture:
        if (curve := self._curve(rows)) is None:
            return super().mixture(rows)
        # The integral over the weights is one over the output.
        (mean, sd), beta = curve, self.supervised.temperatures.energy
        if (noise := self.model.gaussian_noise(rows, beta)) is not None:
            return Convolved(mean, sd, noise, normal())
        z = np.linspace(-8, 8, 2049)
        distribution = self.model.distribution_at((mean + np.outer(z, sd))[:, None], self.centre[None], rows, beta)
        return Mixture(distribution, weighted.normalise(-z * z / 2)[0])

    def loo(self) -> Score:
        posterior = self.supervised
        curve = self._curve(posterior.rows)
        noise = self.model.gaussian_noise(posterior.rows, posterior.temperatures.energy)
        return gaussian_score(posterior, *curve, noise) if curve and noise is not None else super().loo()


class NormalGamma(Approximation):
    """w = centre + s · root · z, and a last weight s with 1/s² ~ Gamma(shape, rate)."""

    def __init__(self, density: Density, centre: Array, root: Array, shape: float, rate: float, **labels: Any) -> None:
        super().__init__(density, **labels)
        self.centre, self.root, self.shape, self.rate = centre, root, shape, rate

    @property
    def _student(self) -> Shape:
        return student(2 * self.shape, np.sqrt(self.rate / self.shape))

    def _noise(self, levels: Array) -> Array:
        return np.sqrt(self.rate / gammainccinv(self.shape, levels))

    def _from_normals(self, z: Array) -> Array:
        s = self._noise(ndtr(z[:, :1]))
        return np.c_[self.centre + s * z[:, 1:] @ self.root.T, s]

    @cached_property
    def nodes(self) -> tuple[Array, Array]:  # type: ignore[override]
        z = weighted.normal_nodes(len(self.centre) + 1)
        return self._from_normals(z), np.full(len(z), 1 / len(z))

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        s = np.sqrt(self.rate) * np.exp(gammaln(self.shape - 0.5) - gammaln(self.shape)) if self.shape > 0.5 else np.inf
        if self.shape <= 1:
            return np.append(self.centre, s), np.full((len(self.centre) + 1,) * 2, np.inf)
        cov = np.pad(self._student.variance * self.root @ self.root.T, (0, 1))
        cov[-1, -1] = self._student.variance - s * s
        return np.append(self.centre, s), cov

    def quantiles(self, levels: Array) -> Array:
        spread = np.outer(self._student.quantile(levels), np.linalg.norm(self.root, axis=1))
        return np.c_[self.centre + spread, self._noise(levels)]

    def _sample(self, count: int, rng: np.random.Generator) -> Array:
        return self._from_normals(rng.standard_normal((count, len(self.centre) + 1)))

    def _at_unit_noise(self, rows: Rows) -> tuple[Array, Array, Array]:
        F, J = self.model.linearised(np.append(self.centre, 1), rows)
        noise = self.model.gaussian_noise(rows, self.supervised.temperatures.energy)
        assert noise is not None
        return F[0], np.linalg.norm(J[0] @ self.root, axis=1), noise

    def mixture(self, rows: Rows) -> Mixture:
        return Convolved(*self._at_unit_noise(rows), self._student)

    def loo(self) -> Score:
        return gaussian_score(self.supervised, *self._at_unit_noise(self.supervised.rows), (self.shape, self.rate))


class ExactFamily(Approximation):
    """A closed form that the model itself works out, such as a Beta or a normal-inverse-Wishart posterior."""

    _integrated = True

    def __init__(self, density: Density, family: Exact, **labels: Any) -> None:
        super().__init__(density, **labels)
        self.family = family

    @cached_property
    def nodes(self) -> tuple[Array, Array]:  # type: ignore[override]
        z = weighted.normal_nodes(len(self.posterior.names))
        return self.family.from_normals(z), np.full(len(z), 1 / len(z))

    @property
    def size(self) -> int:
        return 4096

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return self.family.moments()

    def _sample(self, count: int, rng: np.random.Generator) -> Array:
        return self.family.from_normals(rng.standard_normal((count, len(self.posterior.names))))

    def mixture(self, rows: Rows) -> Mixture:
        return Integrated(self.family.predictive(rows), lambda: Approximation.mixture(self, rows))
