"""From sites to a `MaxEnt` posterior, and from its fits back to the sites' own terms."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import xlogy

from bayesapprox.fits.approximation import Approximation
from bayesapprox.habitat.features import Features, chosen_classes
from bayesapprox.habitat.sites import Sites, as_table, as_variables
from bayesapprox.habitat.suitability import Suitability, gibbs
from bayesapprox.methods.base import Method
from bayesapprox.methods.point import MAP
from bayesapprox.models import Lasso, MaxEnt
from bayesapprox.numerics.arrays import Array, blocks, fraction, generator, positive, whole
from bayesapprox.posteriors.posterior import Posterior
from bayesapprox.tables.reading.reader import Source, Table, beside

_CURVE_POINTS = 61
_OWN_COLUMNS = "presences", "raw", "cloglog", "clamped", *(f"posterior_{end}" for end in ("mean", "sd", "low", "high"))


class Habitat:
    """Maxent's model of some `sites`: q(location) ∝ exp(w · features), with H = m Σ b_j |w_j| for m presences.

    The locations are the background sites, and each presence whose variables match none of them. `classes` are any of
    "linear", "quadratic", "product" and "hinge"; by default they follow from m. Each variable has hinges at `knots`
    evenly spaced values, and each category an indicator. `multiplier` scales Maxent's default widths b.

    `posterior` is an ordinary `Posterior`, for any method and for `compare`, and `point` is its MAP: Maxent's estimate.
    `assumptions` state the model and the prior, and `notices` what was left out.
    """

    def __init__(
        self, sites: Sites, *, classes: Sequence[str] | None = None, multiplier: float = 1.0, knots: int = 10
    ) -> None:
        if not isinstance(sites, Sites):
            raise ValueError(f"sites must come from read_sites, got {type(sites).__name__}.")
        self.sites = sites
        m = int(sites.present.sum())
        self.classes = chosen_classes(classes, m)
        self.knots = whole(knots, "knots", least=2)
        self.multiplier = positive(multiplier, "multiplier")
        rows, samples = _locations(sites)
        self._locations = sites[rows]
        self._counts = np.bincount(samples, minlength=len(rows))
        self._features = Features(self._locations.variables, sites.categorical, self.classes, self.knots)
        self._model = MaxEnt(self._features.matrix(self._locations.variables), names=self._features.names)
        widths = self.multiplier * self._features.widths(self._model.features[samples])
        self.posterior = Posterior(self._model, None, samples, Lasso(m * widths))
        self.notices = (*sites.notices, *self._features.notices)
        kinds = ", ".join([*self.classes, *["categorical"] * bool(self._features.levels)])
        self.assumptions = (
            f"Model: maximum entropy over {len(rows):,} locations, which are {len(sites.present) - m:,} background "
            f"sites and {self._locations.present.sum():,} more from the {m:,} presences. It has {len(widths):,} "
            f"features ({kinds}) of {len(self._features.variables)} variables.",
            f"Prior: an independent Laplace distribution on each weight, exp(−H) for Maxent's default L1 penalty H "
            f"times {self.multiplier:g}. Maxent's estimate is the posterior's mode. The widths come from the "
            "presences' own spread, and the presences count as independent and unbiased.",
            "Output: raw is a relative rate, which sums to 1 over the locations. cloglog is a probability of presence "
            "only if that is 0.63 at a typical site of the species, which presence-only data cannot check.",
        )

    @cached_property
    def point(self) -> Approximation:
        return MAP().fit(self.posterior)

    def __repr__(self) -> str:
        return f"Habitat({self.sites}, {len(self.posterior.names):,} features)"

    def predict(
        self, new: Source | None = None, fit: Approximation | None = None, *, level: float = 0.9, **reading: Any
    ) -> Table:
        """A `frame` of suitabilities and its `notices`, at the `new` sites or else at the training locations.

        The frame has the coordinates, and the `raw` and `cloglog` of `point`. A `fit` of the posterior adds cloglog's
        `posterior_mean` and `posterior_sd`, and its interval at `level`, `posterior_low` to `posterior_high`. The
        locations have a count of `presences`. New sites are `clamped` to the training ranges, and have NaN where a
        variable is missing. Last come the table's columns that the model does not use, such as the sites' names.
        `reading` is as in `read_sites`.
        """
        if new is None:
            scores = self._scores(self._locations.variables, fit, level)
            found = self._locations.coordinates.assign(presences=self._counts, **scores)
            return Table(_with_others(found, self._locations.others), ())
        sheet, frame, read = as_table(new, self.sites.categorical, **reading)
        notices = list(read)
        variables, complete = as_variables(frame, self._features.variables, self.sites.categorical, notices)
        if not complete.any():
            raise ValueError(f"Expected a site with every variable, but each has a gap. {notices[-1]}")
        clamped = np.zeros(len(frame), bool)
        clamped[complete] = self._features.outside(variables[complete], notices)
        scores = pd.DataFrame(self._scores(variables[complete], fit, level), np.flatnonzero(complete))
        scores = scores.reindex(range(len(frame))).assign(clamped=clamped).set_axis(frame.index)
        places = self.sites.coordinates_in(frame)
        found = pd.concat([places, scores], axis="columns")
        others = sheet.passed_on(frame, [*self.sites.variables, *places])
        return Table(_with_others(found, others), tuple(notices))

    def response_curves(self, fit: Approximation | None = None, *, level: float = 0.9) -> pd.DataFrame:
        """`predict`'s columns as each `variable` runs over its `value`s or its `category`s.

        The other variables stay at the presences' mean, or their commonest category, as in Maxent's marginal curves.
        """
        seen = self.sites.variables[self.sites.present]
        features = self._features
        typical = {name: seen[name].mean() for name in features.ranges}
        typical |= {name: seen[name].mode().iloc[0] for name in features.levels}
        grids: dict[str, Any] = {name: np.linspace(*ends, _CURVE_POINTS) for name, ends in features.ranges.items()}
        grids |= {name: list(levels) for name, levels in features.levels.items()}
        sites = pd.concat(pd.DataFrame(typical | {name: grid}) for name, grid in grids.items())
        curves = pd.concat(
            pd.DataFrame({"variable": name, "category" if name in features.levels else "value": grid})
            for name, grid in grids.items()
        )
        curves = curves.reindex(columns=["variable", "value", "category"]).reset_index(drop=True)
        curves = curves.assign(**self._scores(sites, fit, level))
        curves.attrs["level"] = level
        return curves

    def cross_validate(self, folds: Any = 5, method: Method | None = None, *, seed: int = 0) -> pd.DataFrame:
        """Build the features and fit again without each fold, by `method` or else MAP. One row a fold.

        `folds` is how many to draw, with presences and background spread evenly; or a number (n,) for each site, such
        as its spatial block, where −1 is never held out. `auc` is the chance that a held-out presence outranks a
        held-out background site. `log_loss` is the presences' mean −log q, with q normalised over the held-out sites,
        and `gain` is how far that lies below the uniform distribution's. `note` holds any warnings.
        """
        from scipy.stats import mannwhitneyu

        labels = _fold_labels(self.sites.present, folds, seed)
        rows = []
        for fold in np.unique(labels[labels >= 0]):
            training = self.sites[labels != fold]
            test = self.sites[labels == fold]
            trained = Habitat(training, classes=self.classes, multiplier=self.multiplier, knots=self.knots)
            fit = (method or MAP()).fit(trained.posterior, seed)
            locations, samples = _locations(test)
            distribution = gibbs(fit, MaxEnt(trained._features.matrix(test.variables.iloc[locations])))
            q = distribution.mixed_probabilities(np.full(len(distribution.W), 1 / len(distribution.W)))[:, 0]
            seen = q[samples]
            rest = q[~test.present[locations]]
            log_loss = xlogy(-1, q[samples]).mean()
            auc = mannwhitneyu(seen, rest, method="asymptotic").statistic / (len(seen) * len(rest))
            notes = [note for note in trained._features.notices if note not in self.notices] + fit.warnings
            rows.append((fold, len(seen), auc, log_loss, np.log(len(locations)) - log_loss, " ".join(notes)))
        return pd.DataFrame(rows, columns=["fold", "presences", "auc", "log_loss", "gain", "note"])

    def _scores(self, variables: pd.DataFrame, fit: Approximation | None, level: float) -> dict[str, Array]:
        theirs: Any = getattr(getattr(getattr(fit, "posterior", None), "model", None), "features", None)
        if fit is not None and not np.array_equal(theirs, self._model.features):
            raise ValueError("fit must be a fit of this habitat's posterior, such as Emcee().fit(habitat.posterior).")
        best = Suitability(self.point, self._model)
        spread = fit and Suitability(fit, self._model)
        level = fraction(level, "level")
        parts = []
        for part in blocks(len(variables), len(self.posterior.names), 2**22):
            features = self._features.matrix(variables.iloc[part])
            parts.append(best.point(features) | (spread.spread(features, level) if spread else {}))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _with_others(found: pd.DataFrame, others: pd.DataFrame | None) -> pd.DataFrame:
    if others is None:
        return found
    return pd.concat([found, beside(others, {*found.columns, *_OWN_COLUMNS, "row"})], axis="columns")


def _locations(sites: Sites) -> tuple[Array, Array]:
    """Which sites are locations, and each presence's position among those."""
    order = np.argsort(sites.present, kind="stable")  # the background first, so that presences fall on it
    kinds = sites.variables.iloc[order].groupby(list(sites.variables), sort=False).ngroup().to_numpy()
    first = order[np.unique(kinds, return_index=True)[1][kinds[sites.present[order]]]]
    rows = np.union1d(np.flatnonzero(~sites.present), first)
    return rows, np.searchsorted(rows, first)


def _fold_labels(present: Array, folds: Any, seed: int) -> Array:
    if np.ndim(folds) == 0:
        most = min(present.sum(), (~present).sum())
        if whole(folds, "folds", least=2) > most:
            raise ValueError(f"Each fold needs a presence and a background site, so use at most {most}, got {folds}.")
        labels = np.empty(len(present), int)
        labels[np.lexsort((generator(seed).random(len(present)), present))] = np.arange(len(present)) % folds
    else:
        labels = np.asarray(folds)
        if labels.shape != present.shape or labels.dtype.kind not in "iu" or labels.max() < 0:
            raise ValueError(f"folds must be a count, or a whole number from 0 for each of the {len(present):,} sites.")
    for fold in np.unique(labels[labels >= 0]):
        held = labels == fold
        if len(np.unique(present[held])) < 2 or min(present[~held].sum(), (~present[~held]).sum()) < 2:
            raise ValueError(
                f"Fold {fold} must hold a presence and a background site, and leave two of each to train on. Use "
                "other folds, or more sites."
            )
    return labels
