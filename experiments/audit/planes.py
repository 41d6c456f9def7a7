"""Models of two weights, whose posterior a grid gives exactly: far test inputs, and energies with a numerical Z_E."""

import numpy as np
from scipy import special, stats
from scipy.interpolate import CubicSpline

import bayesapprox as ba
from experiments.audit.truth import Problem, from_plane, plane, powers, real_line, sobol


def extrapolated(rng, largest):
    """A line, predicted so far beyond its data that its own uncertainty dwarfs the noise."""
    x, noise, kind = np.linspace(-0.5, 0.5, rng.integers(8, 20)), 0.3, rng.choice(["curve", "student", "counts"])
    if kind == "counts":
        model, y, reach = ba.Poisson(), rng.poisson(np.exp(1.5 + rng.uniform(0, 0.6) * x)), rng.uniform(2, 6)

        def log_g(y, F):
            return y * F - np.exp(F) - special.gammaln(y + 1)
    else:
        line = ba.Curve(lambda w, X: X @ w, [1.0, 1.0])  # so that the package does not know it to be linear
        model = ba.LeastSquares(line, noise=noise) if kind == "curve" else ba.StudentT(noise=noise, df=5)
        errors = stats.norm(scale=noise) if kind == "curve" else stats.t(5, scale=noise)
        y, reach = 1 + 2 * x + errors.rvs(len(x), rng), 10 ** rng.uniform(1, 2.3)

        def log_g(y, F):
            return errors.logpdf(y - F)

    def log_density(W):
        return log_g(y, W[:, :1] + W[:, 1:] * x).sum(1) - np.square(W).sum(1) / 50

    def predictive(at):
        """The output's own density first, and then for each y a rule that is fine where G(y | F) peaks."""

        def turned(V):
            return log_density(np.c_[V[:, 1], (V[:, 0] - V[:, 1]) / at[1]])

        points, mass = plane(turned, [[-15 * reach, 15 * reach], [-10, 10]], 200)
        grid, mass = points[::200, 0], mass.reshape(200, 200).sum(1)
        mean, sd = mass @ grid, np.sqrt(mass @ grid**2 - (mass @ grid) ** 2)
        if kind == "counts":
            ys = np.unique(np.round(np.append(np.arange(40), np.exp(np.linspace(3.6, max(mean + 5 * sd, 4), 200)))))
            widths, peaks, spread = np.gradient(ys), np.log(ys + 0.5), 1 / np.sqrt(ys + 0.5)
        else:
            ys, widths = real_line(mean, sd)
            peaks, spread = ys, np.full(len(ys), noise)
        near = peaks[:, None] + spread[:, None] * np.sinh(np.linspace(-5, 5, 401))
        F = np.sort(np.c_[near.clip(grid[0], grid[-1]), np.tile(grid, (len(ys), 1))])
        log_f = CubicSpline(grid, np.log((mass + 1e-300) / (grid[1] - grid[0])))(F)
        return ys, widths, np.trapezoid(np.exp(log_g(ys[:, None], F) + log_f), F)

    return Problem(
        ba.Posterior(model, np.c_[np.ones(len(x)), x], y, ba.Ridge(1 / 25)),
        *from_plane(log_density, [[-10, 10], [-15, 15]], sobol(rng, 2)),
        X_test=np.array([[1, reach], [1, -reach / 3]]),
        predictive=predictive,
        metrics=("mean-tv", "max-tv"),
    )


def _quartic(rng, n):
    """A location and a log scale."""
    return (
        lambda a, b, y: np.square(np.square((y - a) * np.exp(-b))),
        lambda a, b, beta: b + np.log(2 * special.gamma(1.25)) - np.log(beta) / 4,
        ba.Real(),
        rng.uniform(-1, 1, n),
        real_line(0, 0.5),
    )


def _student(rng, n):
    return (
        lambda a, b, y: 4.5 * np.log1p(np.square((y - a) * np.exp(-b)) / 8),
        lambda a, b, beta: b + np.log(8) / 2 + special.betaln(0.5, 4.5 * beta - 0.5),
        ba.Real(),
        rng.standard_t(8, n),
        real_line(0, 1),
    )


def _gamma(rng, n):
    """A log shape less one, and a log rate."""
    t, step = np.linspace(-7, 4, 241, retstep=True)
    return (
        lambda a, b, y: np.exp(b) * y - np.exp(a) * np.log(y),
        lambda a, b, beta: special.gammaln(beta * np.exp(a) + 1) - (beta * np.exp(a) + 1) * (b + np.log(beta)),
        ba.Real(0),
        rng.gamma(3, 0.6, n),
        (np.exp(t), np.exp(t) * step),
    )


def _negative_binomial(rng, n):
    """A log shape and a logit. Its Z_E is a closed form only at β = 1."""
    return (
        lambda a, b, y: special.gammaln(y + 1) - special.gammaln(y + np.exp(a)) - y * special.log_expit(b),
        lambda a, b, beta: special.gammaln(np.exp(a)) - np.exp(a) * special.log_expit(-b),
        ba.Counts(),
        rng.negative_binomial(2, 0.5, n),
        (np.arange(120), np.ones(120)),
    )


def numerical_z(rng, largest):
    """The package gets the energy alone, and the truth has Z_E in closed form."""
    family = [_quartic, _student, _gamma, _negative_binomial][rng.integers(4)]
    energy, log_z, support, y, (ys, widths) = family(rng, rng.choice([8, 20, 60]))
    beta = float(rng.choice([0.5, 1, 2]))
    tempering = str(rng.choice(["posterior", "likelihood"] + ["energy"] * 3 * (family is not _negative_binomial)))
    inside, power, prior = powers(beta, tempering)

    def log_g(W, y):
        return -inside * energy(W[:, :1], W[:, 1:], y) - log_z(W[:, :1], W[:, 1:], inside)

    def log_density(W):
        return power * log_g(W, y).sum(1) - prior * np.square(W).sum(1) / 2

    def predictive(_):
        points, mass = plane(log_density, box, 90)
        return ys, widths, mass @ np.exp(log_g(points, ys))

    box, model = [[-7, 7], [-7, 7]], ba.EnergyModel(lambda w, y, X: energy(w[0], w[1], y), [0.1, 0.1], support)
    return Problem(
        ba.Posterior(model, None, y, ba.Ridge(1), beta=beta, tempering=tempering),
        *from_plane(log_density, box, sobol(rng, 2)),
        X_test=np.empty((1, 0)),
        predictive=predictive,
        metrics=("mean-tv", "weights", "intervals"),
    )
