"""Z_E found automatically, against closed forms; and each shortcut meeting a case where it does not hold."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import special, stats

import bayesapprox as ba
from bayesapprox.numerics.partition.line import single


def huber_z(beta, delta=1.345):
    return np.sqrt(2 * np.pi / beta) * special.erf(delta * np.sqrt(beta / 2)) + 2 * np.exp(-beta * delta**2 / 2) / (
        beta * delta
    )


ENERGIES = {  # ρ(u), z(β), and the built-in model where there is one
    "squared": (lambda u: u * u / 2, lambda b: np.sqrt(2 * np.pi / b), ba.LeastSquares),
    "absolute": (np.abs, lambda b: 2 / b, ba.Absolute),
    "pinball": (
        lambda u: np.maximum(0.3 * u, -0.7 * u),
        lambda b: 1 / (0.21 * b),
        lambda **k: ba.Quantile(level=0.3, **k),
    ),
    "huber": (lambda u: special.huber(1.345, u), huber_z, ba.Huber),
    "student": (lambda u: 2.5 * np.log1p(u * u / 4), lambda b: 2 * special.beta(0.5, 2.5 * b - 0.5), ba.StudentT),
    "double well": (
        lambda u: (u * u - 1) ** 2,
        lambda b: np.pi / 2 * (special.ive(-0.25, b / 2) + special.ive(0.25, b / 2)),
        None,
    ),
    "gumbel": (lambda u: u + np.exp(-u) - 1, lambda b: np.exp(special.gammaln(b) - b * np.log(b) + b), None),
    "quartic": (lambda u: u**4, lambda b: 2 * special.gamma(1.25) / b**0.25, None),
}


def log_z(energy, y, beta=1.0, w=(0.0,), support=ba.Real()):  # noqa: B008
    """Read off the posterior of one row."""
    y, w = np.array([y], float), np.array(w, float)
    posterior = ba.Posterior(ba.EnergyModel(energy, w, support), None, y, beta=beta)
    return -posterior.log_density(w) - beta * energy(w, y, None)[0]


@pytest.mark.parametrize("name", ENERGIES)
@settings(max_examples=15)
@given(st.floats(-0.69, 4), st.floats(-6, 6), st.floats(-1000, 1000), st.floats(-3, 3))
def test_any_place_scale_and_beta(name, log_beta, log_scale, centre, u):
    (rho, z, _), beta, scale = ENERGIES[name], 10**log_beta, 10**log_scale
    found = log_z(lambda w, y, X: rho(y / scale - centre), scale * (centre + u), beta)
    assert found == approx(np.log(scale * z(beta)), abs=1e-6)


@pytest.mark.parametrize("beta", [0.25, 1, 30])
@pytest.mark.parametrize("name", ENERGIES)
def test_residual_models_have_exact_normalisers(name, beta):
    rho, z, built_in = ENERGIES[name]
    y = np.array([-2.0, 0.3, 4.0])
    for model in [ba.Residual(rho, noise=2.0), *([built_in(noise=2.0)] if built_in else [])]:
        found = ba.Posterior(model, np.ones(3), y, beta=beta).log_density([0.5])
        assert found == approx(-beta * rho((y - 0.5) / 2).sum() - 3 * np.log(2 * z(beta)), abs=1e-7)


def test_known_values():
    assert log_z(lambda w, y, X: (y * y - 1) ** 2, 0) == approx(0.6799262429)
    assert log_z(lambda w, y, X: 2 * np.log1p(y * y / 3), 0, beta=0.5) == approx(1.6940360302)
    assert log_z(lambda w, y, X: special.gammaln(y + 1) - y * np.log(3), 0, 2, support=ba.Counts()) == approx(
        4.2081851251
    )
    assert log_z(lambda w, y, X: (y - 500) ** 2 / 2, 0, beta=3) == approx(np.log(2 * np.pi / 3) / 2, abs=1e-6)


def mixture(share, mean, sd):
    return lambda y: (
        -np.logaddexp(np.log1p(-share) + stats.norm.logpdf(y), np.log(share) + stats.norm.logpdf(y, mean, sd))
    )


@pytest.mark.parametrize(
    ("energy", "expected"),
    [
        (mixture(0.5, 40, 1), 0),
        (mixture(0.5, -5000, 1), 0),
        (mixture(1e-4, 0, 1000), 0),
        (mixture(0.01, 3, 0.3), 0),
        (lambda y: special.huber(4, y), np.log(huber_z(1, 4))),
        (lambda y: np.where(y > 2.5, np.inf, -stats.norm.logpdf(y)), stats.norm.logcdf(2.5)),
    ],
    ids=["second peak", "far peak", "wide outliers", "shoulder", "late kink", "wall"],
)
def test_energies_that_look_quadratic_and_are_not(energy, expected):
    assert log_z(lambda w, y, X: energy(y), 0.1) == approx(expected, abs=1e-6)


def test_what_holds_at_init_is_not_assumed_elsewhere():
    """At init every row is the same Gaussian. Elsewhere the rows differ, and some have a kink."""
    x = np.linspace(0, 1, 40)
    model = ba.EnergyModel(lambda w, y, X: np.abs(y) ** (2 - w[0] * X * (X > 0.5)), [0.0])
    power = 2 - 0.9 * x * (x > 0.5)
    expected = -(x**power + np.log(2 * special.gamma(1 + 1 / power))).sum()
    assert ba.Posterior(model, x, x).log_density([[0.0], [0.9]])[1] == approx(expected, abs=1e-6)


@pytest.mark.parametrize("name", sorted(set(ENERGIES) - {"squared"}))
def test_rows_of_one_shape_share_an_integral(name):
    (rho, z, _), rng, calls = ENERGIES[name], np.random.default_rng(0), []
    x, y = rng.normal(size=(2, 200))

    def energy(w, y, x):
        calls.append(len(y))
        return rho((y - w[0] * x) * np.exp(-w[1] * x)) + w[0] * x

    posterior, w = ba.Posterior(ba.EnergyModel(energy, [0, 0]), x, y, beta=2), np.array([0.5, 0.2])
    calls.clear()
    expected = -2 * rho((y - w[0] * x) * np.exp(-w[1] * x)).sum() - (w[1] * x + np.log(z(2))).sum()
    assert posterior.log_density(w) == approx(expected, abs=1e-6 * len(y))
    assert name == "double well" or sum(calls) < 80 * len(y)
    ours = ba.Approximation.from_point(posterior, w).predict([1.5])
    residual = ba.Posterior(ba.Residual(rho, noise=np.exp(0.3)), x, y, beta=2)
    theirs = ba.Approximation.from_point(residual, w[:1]).predict([1.5])
    for read in (lambda p: p.mean, lambda p: p.variance, lambda p: p.interval(0.8), lambda p: p.log_prob([0.2])):
        assert np.ravel(read(ours)) == approx(np.ravel(read(theirs)), rel=1e-3, abs=1e-4)
    assert ours.curve == approx(ours.mean)


@pytest.mark.parametrize(
    "other",
    [stats.t(4.001), stats.t(4, 0, 30), stats.t(4, 50), stats.norm(2, 0.3), stats.cauchy()],
    ids=["nearly the same", "wide outliers", "second peak", "shoulder", "heavier tail"],
)
@pytest.mark.parametrize("share", [1e-4, 0.3])
def test_the_shape_at_init_is_not_assumed_elsewhere(other, share):
    """At init every row is a Student-t. Elsewhere half of them are mixed with something else, yet still normalised."""

    def energy(w, y, x):
        return -np.log((1 - w[0] * x) * stats.t.pdf(y, 4) + w[0] * x * other.pdf(y))

    x, y = np.arange(6) % 2, np.linspace(-2, 2, 6)
    posterior = ba.Posterior(ba.EnergyModel(energy, [0.0]), x, y)
    assert posterior.log_density([share]) == approx(-energy([share], y, x).sum(), abs=3e-6)


@pytest.mark.parametrize("shape", [0.05, 0.5, 1, 7, 5000])
def test_bounded_supports_with_singular_ends(shape):
    gamma = log_z(lambda w, y, X: y - 2 - (shape - 1) * np.log(y - 2), 2 + shape, support=ba.Real(2))
    mirrored = log_z(lambda w, y, X: -y - (shape - 1) * np.log(-y), -shape, support=ba.Real(high=0))
    beta = log_z(lambda w, y, X: np.log1p(-y) / 2 - (shape - 1) * np.log(y), 0.9, support=ba.Real(0, 1))
    assert [gamma, mirrored, beta] == approx([special.gammaln(shape)] * 2 + [special.betaln(shape, 0.5)], abs=1e-6)


@pytest.mark.parametrize("beta", [0.01, 1, 40])
@pytest.mark.parametrize("rate", [1e-5, 0.7, 45, 3000])
def test_tempered_counts(rate, beta):
    counts, y = np.arange(20_000.0), round(rate)
    logs = beta * stats.poisson.logpmf(counts, rate)
    logs -= special.logsumexp(logs)
    own = ba.EnergyModel(lambda w, y, X: special.gammaln(y + 1) - y * w[0], [0.0], ba.Counts())
    for model in (ba.Poisson(), own):
        posterior = ba.Posterior(model, [1.0], [y], beta=beta)
        predictive = ba.Approximation.from_point(posterior, [np.log(rate)]).predict([1.0])
        mean = np.exp(logs) @ counts
        assert posterior.log_density([np.log(rate)]) == approx(logs[y], abs=1e-7)
        assert predictive.mean == approx([mean], rel=1e-5, abs=1e-6)
        assert predictive.variance == approx([np.exp(logs) @ (counts - mean) ** 2], rel=1e-4, abs=1e-6)
        expected = np.searchsorted(np.cumsum(np.exp(logs)), [0.1, 0.9])
        assert np.ravel(predictive.interval(0.8)) == approx(expected, abs=1 if rate > 1 or beta < 1 else 0)


def test_counts_with_a_spike_a_pattern_or_a_heavy_tail():
    def whole_only(energy):
        def checked(w, y, X):
            assert (y == np.round(y)).all()
            return energy(y)

        return checked

    def inflated(y):
        return -np.logaddexp(np.where(y == 0, np.log(0.3), -np.inf), np.log(0.7) + stats.poisson.logpmf(y, 900))

    for y in (0, 880):
        assert log_z(whole_only(inflated), y, support=ba.Counts()) == approx(0, abs=1e-6)
    even = whole_only(lambda y: np.where(y % 2, 3, 0) - stats.poisson.logpmf(y, 400))
    assert log_z(even, 400, support=ba.Counts()) == approx(np.log((1 + np.exp(-3)) / 2), abs=1e-6)
    assert log_z(whole_only(lambda y: 1.2 * np.log1p(y)), 3, support=ba.Counts()) == approx(
        np.log(special.zeta(1.2)), abs=1e-6
    )


@pytest.mark.parametrize(
    ("energy", "support"),
    [
        (lambda y: y, ba.Real()),
        (lambda y: 0 * y, ba.Real()),
        (lambda y: y**3, ba.Real()),
        (lambda y: np.maximum(y, 0), ba.Real()),
        (lambda y: 200 - 200 * np.exp(-y * y), ba.Real()),
        (lambda y: np.log1p(y * y) / 2, ba.Real()),
        (lambda y: np.log(y + 1e-300) + y, ba.Real(0)),
        (lambda y: np.log1p(y), ba.Real(0)),
        (lambda y: np.log1p(y), ba.Counts()),
    ],
)
def test_divergence_is_refused(energy, support):
    with pytest.raises(ba.DivergentIntegral, match="at β = 1 "):
        log_z(lambda w, y, X: energy(y), 1, support=support)


def test_in_a_sweep_only_the_divergent_beta_is_lost():
    own = ba.EnergyModel(lambda w, y, X: 2.5 * np.log1p((y - w[0]) ** 2 / 4), [0.0])
    for model in (own, ba.StudentT(), ba.Residual(ENERGIES["student"][0])):
        table = ba.compare(ba.Posterior(model, np.ones(4), [0, 1, 1.5, 3], ba.Ridge(1)), "map", [0.2, 1]).table
        assert table.verdict.tolist() == ["inapplicable", "off"]
        assert "diverges at β = 0.2" in table.note[0]


def test_moments_and_quantiles_of_heavy_tails():
    (mean,), (variance,) = single(lambda u: 3 * np.log1p((u - 2) ** 2 / 5)).moments()
    assert (mean, variance) == approx((2, 5 / 3), rel=1e-5)
    cauchy = single(lambda u: np.log1p(u * u))
    assert np.isnan(cauchy.moments()[0][0])
    assert cauchy.moments()[1][0] == np.inf
    assert cauchy.quantile(np.array([0.001, 0.3, 0.95])) == approx(stats.cauchy.ppf([0.001, 0.3, 0.95]), rel=1e-3)


def negative_binomial(w, y, X):
    return special.gammaln(y + 1) - special.gammaln(y + np.exp(w[1])) + y * np.logaddexp(0, w[1] - w[0] * X)


def by_brute_force(energy, w, X, y, beta=1.0):
    terms = -beta * energy(w, np.arange(60_000.0)[:, None], X)
    return (terms[y, np.arange(len(y))] - special.logsumexp(terms, axis=0)).sum()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(-3, 5.5), st.floats(-1, 7), st.sampled_from([0.5, 1, 6]), st.sampled_from([3, 80, 2000]))
def test_a_negative_binomial_at_any_weights(log_mean, log_shape, beta, largest):
    """Whether or not the quick sum, which is laid out for the observed counts, reaches that far."""
    X, y, w = np.array([0.3, 1.0]), np.array([0, largest]), np.array([log_mean, log_shape])
    posterior = ba.Posterior(ba.EnergyModel(negative_binomial, [1, 0], ba.Counts()), X, y, beta=beta)
    assert posterior.log_density(w) == approx(by_brute_force(negative_binomial, w, X, y, beta), abs=1e-6)


def test_smooth_counts_take_one_short_call_for_z_e_and_for_its_gradient():
    sizes = []

    def energy(w, y, X):
        sizes.append(len(y))
        return negative_binomial(w, y, X)

    def gradient(w, y, X):
        sizes.append(len(y))
        share = y * special.expit(w[1] - w[0] * X)
        return np.c_[-X * share, share - np.exp(w[1]) * special.digamma(y + np.exp(w[1]))]

    X, y, w = np.linspace(0.5, 1.2, 20), np.arange(20) ** 2 // 4, np.array([3.0, 0.3])
    posterior = ba.Posterior(ba.EnergyModel(energy, [1, 0], ba.Counts(), gradient=gradient), X, y)
    sizes.clear()
    posterior.log_density(w)
    found = posterior.gradient(w)
    assert len(sizes) == 5 and max(sizes) <= 32 * len(y)
    ends = [[by_brute_force(negative_binomial, w + s * h, X, y) for h in 1e-5 * np.eye(2)] for s in (1, -1)]
    assert found == approx(np.subtract(*ends) / 2e-5, rel=1e-6)


@pytest.mark.parametrize(
    "extra",
    [
        lambda y: y == 0,
        lambda y: y == 37,
        lambda y: y % 10 == 0,
        lambda y: np.abs(y - 17) / 9,
        lambda y: np.exp(-np.square(y - 300) / 200) * 9,
    ],
)
def test_counts_that_are_smooth_only_at_the_start(extra):
    def energy(w, y, X):
        return negative_binomial(w, y, X) - w[2] * extra(y)

    X, y, w = np.array([0.8, 1.0, 1.1]), np.array([0, 20, 310]), np.array([3.0, 0.2, 0.2])
    posterior = ba.Posterior(ba.EnergyModel(energy, [1, 0, 0], ba.Counts()), X, y)
    assert posterior.log_density(w) == approx(by_brute_force(energy, w, X, y), abs=1e-6)
