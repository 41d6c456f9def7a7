"""What only a generative classifier can do: take on a new class, and make up inputs."""

from typing import Any

import numpy as np

from bayesapprox.core.errors import NotApplicable
from bayesapprox.fits.approximation import Approximation
from bayesapprox.fits.conjugate import ExactFamily
from bayesapprox.fits.draws import Point
from bayesapprox.methods.closed_form import ClosedForm
from bayesapprox.methods.point import MAP, MLE
from bayesapprox.models.generative import Generative
from bayesapprox.numerics.arrays import Array, Seed, generator, one_of, whole
from bayesapprox.posteriors.posterior import Posterior


def sample_inputs(fit: Approximation, label: int | str, count: int, seed: Seed = 0) -> Array:
    """Synthetic inputs (count, p) from one class, given by its number or its label, each under fresh weights."""
    model = _generative(fit)
    count = whole(count, "count")
    rng = generator(seed)
    numbers = tuple(map(str, range(model.support.k)))
    choices = model.labels if model.labels and isinstance(label, str) else numbers
    classes = np.full((count, 1), choices.index(one_of(str(label), choices, "class")))
    return model.draw(fit.sample(count, rng), classes, fit.supervised.temperatures.energy, rng)[:, 0]


def add_class(fit: Approximation, X: Any, label: str | None = None, seed: Seed = 0) -> Approximation:
    """The fit with one more class, whose rows are X (m, p). Only that class and the classes' shares are fitted.

    The other classes keep their prior and their fitted weights, by whichever method those came. The new class gets its
    MAP or MLE beside a point estimate, and otherwise its exact posterior, so the prior must be conjugate.
    """
    model = _generative(fit)
    old = fit.supervised
    labels = model.labels or tuple(map(str, range(model.support.k)))
    larger = model.with_labels([*labels, str(len(labels)) if label is None else label])
    X = model.inputs.parse(X, "X")
    ClosedForm().fit(old)  # refuses a prior or a temperature that ties the classes together
    inputs: Any = np.vstack([old.X, X])
    if model.inputs.labels:
        import pandas as pd

        inputs = pd.DataFrame(inputs, columns=list(model.inputs.labels))
    y = np.append(old.y, np.full(len(X), len(labels)))
    posterior = Posterior(larger, inputs, y, beta=old.beta, tempering=old.tempering)
    method = ClosedForm() if not isinstance(fit, Point) else MLE() if fit.method == "mle" else MAP()
    fresh = method.fit(posterior)
    if isinstance(fit, ExactFamily):
        return fresh
    points, weights = fit.nodes
    shares = len(labels) - 1
    W = fresh.sample(len(points), seed)
    W[:, [posterior.names.index(name) for name in old.names[shares:]]] = points[:, shares:]
    said: dict[str, Any] = {"method": fit.method, "warnings": fit.doubts + fresh.doubts}
    if isinstance(fit, Point):
        return Approximation.from_point(posterior, W[0], **said)
    return Approximation.from_draws(posterior, W, np.log(weights), **said)


def _generative(fit: Approximation) -> Generative:
    if not isinstance(fit, Approximation):
        raise ValueError(f"Expected a fit, such as ClosedForm().fit(posterior) gives, got {type(fit).__name__}.")
    if not isinstance(fit.model, Generative):
        raise NotApplicable(f"{fit.model!r} has no density of the inputs. Use GaussianClassifier or NaiveBayes.")
    return fit.model
