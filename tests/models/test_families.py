"""The binomial, negative binomial, ordinal and Weibull families, against SciPy and against sums done by hand."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import integrate, special, stats

import bayesapprox as ba
from bayesapprox.models import BY_NAME

N, RNG = 40, np.random.default_rng(0)
X = pd.DataFrame({"one": 1.0, "x": RNG.normal(size=N), "shift": RNG.normal(0, 0.3, N)})
F = (0.6 + 0.7 * X.x + X["shift"]).to_numpy()
TRIALS, EVENT = RNG.integers(0, 25, N), RNG.random(N) < 0.7
OFFSET = {"offset": ba.Column("shift")}
#: The model, X, y, and weights that make F.
CASES = {
    "binomial": (
        ba.Binomial(trials=ba.Column("n"), **OFFSET),
        X.assign(n=TRIALS),
        RNG.binomial(TRIALS, special.expit(F)),
        [0.6, 0.7],
    ),
    "negative-binomial": (
        ba.NegativeBinomial(**OFFSET),
        X,
        RNG.poisson(np.exp(F) * RNG.gamma(1, 1, N)),
        [0.6, 0.7, 1.6],
    ),
    "ordinal": (
        ba.Ordinal(**OFFSET),
        X.drop(columns="one"),
        np.digitize(F + RNG.logistic(size=N), [-0.4, 0.7, 1.6]),
        [0.7, -1.0, 0.1, 1.0],
    ),
    "weibull": (
        ba.Weibull(event=ba.Column("event"), **OFFSET),
        X.assign(event=EVENT),
        np.exp(F) * RNG.weibull(1.6, N),
        [0.6, 0.7, 1.6],
    ),
}
TEMPERED = [(name, beta) for name in CASES for beta in (1, 0.2, 2.5) if beta == 1 or name != "negative-binomial"]


def posterior_of(name, **options):
    return ba.Posterior(*CASES[name][:3], ba.Ridge(0.5), **options), np.array(CASES[name][3])


def density(name, row):
    """SciPy's, of y at one row and β = 1."""
    return {
        "binomial": stats.binom(TRIALS[row], special.expit(F[row])).pmf,
        "negative-binomial": stats.nbinom(1.6, 1.6 / (1.6 + np.exp(F[row]))).pmf,
        "ordinal": lambda y: np.diff(special.expit([-np.inf, -0.4, 0.7, 1.6, np.inf] - F[row]))[y],
        "weibull": stats.weibull_min(1.6, scale=np.exp(F[row])).pdf,
    }[name]


def total(name, f, low=0.0):
    if name == "weibull":
        return integrate.quad(f, low, np.inf, epsabs=0, epsrel=1e-10)[0]
    return f(np.arange(4 if name == "ordinal" else 2000)).sum()


@pytest.mark.parametrize("name, beta", TEMPERED)
def test_the_distribution_is_scipys_raised_to_beta(name, beta):
    (posterior, w), (_, inputs, y, _) = posterior_of(name, beta=beta), CASES[name]
    predictive = ba.Approximation.from_point(posterior, w).predict(inputs)
    log_prob, mean, variance = predictive.log_prob(y), predictive.mean, predictive.variance
    assert posterior.without_prior().log_density(w) == approx(log_prob.sum())
    for row in (0, *np.flatnonzero(~EVENT)[:2]):
        p = density(name, row)
        z, first, second = (total(name, lambda t, j=j, p=p: t**j * p(t) ** beta) for j in range(3))
        censored = name == "weibull" and not EVENT[row]
        mass = total(name, lambda t, p=p: p(t) ** beta, y[row]) if censored else p(y[row]) ** beta
        assert log_prob[row] == approx(np.log(mass / z), abs=1e-7)
        assert (mean[row], variance[row]) == approx((first / z, second / z - (first / z) ** 2), rel=1e-6)


def differences(f, w, step=1e-5):
    return np.array([f(w + move) - f(w - move) for move in step * np.eye(len(w))]) / (2 * step)


@pytest.mark.parametrize("name, beta", TEMPERED)
def test_derivatives(name, beta):
    posterior, w = posterior_of(name, beta=beta, frequency=np.arange(N) % 3)
    for each, at in ((posterior, w), (posterior.unconstrained(), posterior.space.transform.unconstrain(w))):
        assert each.gradient(at) == approx(differences(each.log_density, at), rel=1e-5, abs=1e-5)
        assert each.hessian(at) == approx(differences(each.gradient, at), rel=1e-4, abs=1e-3)


@pytest.mark.parametrize("name, beta", [("negative-binomial", 1), ("ordinal", 1), ("ordinal", 3), ("binomial", 0.5)])
def test_gauss_newton_is_the_mean_curvature(name, beta):
    posterior, w = posterior_of(name, beta=beta)
    model, ys = posterior.model, np.arange({"ordinal": 4, "binomial": TRIALS[0] + 1}.get(name, 150), dtype=float)
    rows = posterior.rows[np.zeros(len(ys), int)]
    mean = -model.hessian(w, ys, rows.counted(np.exp(model.log_prob(w[None], ys, rows, beta)[0])), beta)
    assert model.gauss_newton(w, ys[:1], rows[:1], beta) == approx(mean, rel=1e-5, abs=1e-8)


@pytest.mark.parametrize("name, beta", [case for case in TEMPERED if case[0] != "ordinal"])
def test_the_predictive_agrees_with_itself(name, beta):
    """Its fast density, its draws and its intervals, against its plain mixture."""
    posterior, _ = posterior_of(name, beta=beta)
    inputs, fit = CASES[name][1][:3].assign(event=1), ba.Laplace(diagnose=False).fit(posterior)
    predictive = fit.predict(inputs)
    (low, high), draws = predictive.interval(0.8), predictive.sample(4000)
    mixture = fit.mixture(posterior.rows[:3])  # with the rows' own censoring, which a density ignores
    fast = mixture.distribution.mixed_density(np.array([low, high]), mixture.weights)
    assert fast == approx(np.exp([predictive.log_prob(low), predictive.log_prob(high)]), rel=3e-3)
    error = 4 * np.sqrt(0.09 / len(draws))
    assert ((draws < high).mean(0) < 0.9 + error).all() and ((draws <= high).mean(0) > 0.9 - error).all()


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("power", [1, 0.3])
def test_the_prior_of_own_weights_has_the_right_mass(name, power):
    prior = posterior_of(name, beta=power, tempering="posterior")[0]
    free, q = prior.prior().unconstrained(), stats.t(3, scale=4 / power)
    if name == "ordinal":  # by symmetry, as a share of the Gaussian's mass
        assert prior.log_prior_mass() == approx(np.log((2 * np.pi / power) ** 2 * 1000 / np.sqrt(0.5) / 6))
        return
    u = q.ppf(stats.qmc.Sobol(len(free.space), seed=0).random(2**14))
    ratios = free.values(u) - q.logpdf(u).sum(1)
    assert prior.log_prior_mass() == approx(special.logsumexp(ratios) - np.log(len(u)), abs=0.03)


@pytest.mark.parametrize("name", CASES)
def test_a_saved_fit_predicts_the_same(name, tmp_path):
    fit, (_, inputs, y, _) = ba.Laplace(diagnose=False).fit(posterior_of(name)[0]), CASES[name]
    fit.save(tmp_path / "fit.nc")
    assert ba.load(tmp_path / "fit.nc").predict(inputs).log_prob(y) == approx(fit.predict(inputs).log_prob(y))


def test_two_ordered_classes_are_logistic_and_so_is_one_trial():
    y = CASES["ordinal"][2] > 1
    logistic = ba.MLE().fit(ba.Posterior(ba.Logistic(**OFFSET), X, y)).mean
    assert ba.MLE().fit(ba.Posterior(ba.Binomial(trials=1, **OFFSET), X, y)).mean == approx(logistic, abs=1e-6)
    ordinal = ba.MLE().fit(ba.Posterior(ba.Ordinal(**OFFSET), X.drop(columns="one"), y)).mean
    assert ordinal == approx([logistic[1], -logistic[0]], abs=1e-6)


def test_cut_points_alone_are_the_cumulative_log_odds():
    posterior = ba.Posterior(ba.Ordinal(labels="abc"), None, [0, 1, 2], frequency=[10, 30, 60])
    assert posterior.names == ("cut[a|b]", "cut[b|c]")
    assert ba.MLE().fit(posterior).mean == approx(special.logit([0.1, 0.4]), abs=1e-6)
    assert (np.diff(ba.Laplace().fit(posterior).sample(500)) > 0).all()


def test_a_huge_shape_is_poisson():
    y, w = CASES["negative-binomial"][2], np.array([0.6, 0.7, 1e13])
    posterior = posterior_of("negative-binomial")[0].without_prior()
    assert posterior.log_density(w) == approx(stats.poisson(np.exp(F)).logpmf(y).sum(), abs=1e-8)
    w[2] = 2e4
    assert posterior.log_density(w) == approx(stats.nbinom(2e4, 2e4 / (2e4 + np.exp(F))).logpmf(y).sum(), abs=1e-8)
    assert posterior.gradient(w)[2] == approx(differences(posterior.log_density, w, 10)[2], rel=1e-4)


LINE = pd.DataFrame({"one": 1.0, "z": [0.3, -1, 2, 0.5, 1, -0.2, 0, 0.1], "x": [0, 0, 0, 0, 1, 1, 1, 1]})


@pytest.mark.parametrize(
    "model, inputs, y, reason",
    [
        (ba.NegativeBinomial(), LINE, [4, 5, 4, 5, 9, 8, 9, 8], "no more than Poisson's"),
        (ba.NegativeBinomial(), LINE, [4, 0, 24, 5, 0, 0, 0, 0], "only zero counts.*along x\\b"),
        (ba.Binomial(trials=5), LINE, [1, 2, 3, 2, 5, 5, 5, 5], "quasi-complete separation.*along x\\b"),
        (ba.Ordinal(), LINE[["z", "x"]], [0, 1, 0, 1, 2, 2, 2, 2], "separation.*along x\\b"),
        (ba.Ordinal(labels="abc"), LINE[["z"]], [0, 2] * 4, "no row has the class 'b'"),
        (ba.Weibull(event=ba.Column("e")), LINE.assign(e=1 - LINE.x), range(1, 9), "only censored.*along x\\b"),
    ],
)
def test_an_mle_that_does_not_exist_says_why(model, inputs, y, reason):
    posterior = ba.Posterior(model, inputs, list(y), ba.Ridge(1))
    with pytest.raises(ba.NotApplicable, match=reason):
        ba.MLE().fit(posterior)
    assert np.isfinite(ba.Laplace(diagnose=False).fit(posterior).mean).all()


@pytest.mark.parametrize("seed", range(3))
def test_separation_names_only_the_column_that_separates(seed):
    inputs = pd.DataFrame(np.random.default_rng(seed).normal(size=(150, 12))).add_prefix("x").assign(one=1.0)
    with pytest.raises(ba.NotApplicable, match=r"complete separation.*along x10\."):
        ba.MLE().fit(ba.Posterior(ba.Logistic(), inputs, inputs.x10 > 0.4))


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: ba.Posterior(ba.Binomial(trials=3), X[:2], [1, 4]), "4 at row 1"),
        (lambda: ba.Posterior(ba.Binomial(trials=ba.Column("x")), X, np.zeros(N)), "'x'.*a count.*row 0"),
        (lambda: ba.Posterior(ba.Weibull(), X[:2], [1, 0]), "above 0.*row 1"),
        (lambda: ba.Posterior(ba.Weibull(event=ba.Column("e")), X[:2].assign(e=[1, 2]), [1, 2]), "0 or 1.*row 1"),
        (lambda: posterior_of("negative-binomial", beta=2), '"energy" convention.*likelihood'),
        (lambda: ba.Posterior(ba.Binomial(trials=5000), X[:2], [1, 4], beta=2), '"energy" convention'),
        (lambda: ba.Poisson(offset="shift"), "offset must be Column"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_censored_time_has_no_energy():
    with pytest.raises(ba.NotApplicable, match="censored"):
        ba.lectures.output_thermodynamics(*posterior_of("weibull"), [1])


def test_every_family_is_public():
    assert all(getattr(ba, family.model.__name__) is family.model for family in BY_NAME.values())


def test_a_series_is_a_row_read_by_name():
    fit = ba.MAP().fit(ba.Posterior(ba.LeastSquares(), X, F))
    assert fit.predict(X.iloc[3][::-1]).mean == approx(F[3])
    with pytest.raises(ValueError, match="lacks the columns \\['x'\\]"):
        fit.predict(pd.Series({"one": 1, "z": 2, "shift": 0}))
    line = ba.MAP().fit(ba.Posterior(ba.LeastSquares(), X[["x"]], 2 * X.x))
    assert line.predict(X.iloc[3]).mean == approx(2 * X.x[3])
    assert line.predict(pd.Series([1.0, 2.0], index=["a", "b"])).mean == approx([2, 4])


def test_one_index_in_two_orders_warns_and_is_not_reordered():
    with pytest.warns(UserWarning, match="same index in different orders"):
        posterior = ba.Posterior(ba.LeastSquares(), X[::-1], pd.Series(F))
    assert posterior.y == approx(F)
    with pytest.warns(UserWarning, match="same index in different orders"):
        ba.score(ba.MAP().fit(posterior), X[::-1], pd.Series(F))
