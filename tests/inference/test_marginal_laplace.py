"""MarginalLaplace and the reference for a hierarchy, on plain densities whose posteriors a grid gives exactly."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special, stats

import bayesapprox as ba
from bayesapprox.comparison.references.latent import Latent
from bayesapprox.inference.latent.frames import Frames
from bayesapprox.inference.latent.integrate import integrate
from bayesapprox.inference.latent.kernel import LatentKernel
from bayesapprox.inference.latent.split import find_split

LEVELS = np.array([0.05, 0.5, 0.95])


def density_of(both, init, names=None):
    """`both` gives the values and the gradients of a batch."""
    return ba.LogDensity(lambda W: both(W)[0], init, gradient=lambda W: both(W)[1], names=names, batched=True)


def shift(fit, column, grid, mass):
    """Of a weight's interval from that of a grid, in widths."""
    exact = np.interp(LEVELS, (np.cumsum(mass) - mass / 2) / mass.sum(), grid)
    return np.abs(fit.quantiles(LEVELS)[:, column] - exact).max() / (exact[2] - exact[0])


def means(y, centred):
    """s ~ N(0, 1), effects ~ N(0, exp(s)), and y ~ N(effects, 1). No bound tells that s is a scale."""

    def both(W):
        s, x = W[:, :1], W[:, 1:]
        z, effects = (x * np.exp(-s), x) if centred else (x, x * np.exp(s))
        value = -(s[:, 0] ** 2 + (z * z + np.square(y - effects)).sum(1)) / 2 - (len(y) + 0.5) * np.log(2 * np.pi)
        if centred:
            by_s, by_x = (z * z - 1).sum(1, keepdims=True), y - x - z * np.exp(-s)
            return value - len(y) * s[:, 0], np.c_[by_s - s, by_x]
        return value, np.c_[((y - effects) * effects).sum(1, keepdims=True) - s, (y - effects) * np.exp(s) - z]

    s = np.linspace(-6, 4, 4001)
    heights = stats.norm.logpdf(s) + stats.norm.logpdf(y, 0, np.hypot(1, np.exp(s))[:, None]).sum(1)
    return density_of(both, np.zeros(1 + len(y)), ["s", *(f"x[{j}]" for j in range(len(y)))]), s, heights


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("groups, spread", [(6, 0.1), (40, 0.5), (200, 8)])
def test_a_gaussian_field_is_exact_in_either_form(groups, spread, centred):
    y = np.random.default_rng(groups).normal(0, np.hypot(1, spread), groups)
    posterior, s, heights = means(y, centred)
    fit, mass = ba.MarginalLaplace().fit(posterior), special.softmax(heights)
    assert shift(fit, 0, s, mass) < 0.02 < shift(fit, 0, s, mass**0.5)
    assert fit.log_evidence == approx(special.logsumexp(heights) + np.log(s[1] - s[0]), abs=0.02)
    assert not fit.warnings and fit.note.startswith("Hyperparameters, integrated on nodes: s.")

    # The effect itself needs each draw's field to belong to that draw's scale.
    W, kept = fit.nodes[0], special.expit(2 * s)
    effect = W[:, 1] if centred else W[:, 1] * np.exp(W[:, 0])
    sd = np.sqrt(mass @ (kept + np.square(kept * y[0])) - (mass @ kept * y[0]) ** 2)
    assert effect.mean() == approx(mass @ kept * y[0], abs=0.03 * sd) and effect.std() == approx(sd, rel=0.03)


def test_a_length_scale_whose_couplings_begin_too_small_to_see():
    """A non-centred Gaussian process, which starts at a length scale far below the spacing of its points."""
    t = 8.0 * np.arange(14)
    y = np.sin(t / 25) + 0.2 * np.random.default_rng(0).normal(size=14)

    def covariance(s):
        return np.exp(-np.square(t - t[:, None]) / 2 * np.exp(-2 * s)[:, None, None]) + 1e-6 * np.eye(14)

    def fitted(s, z):
        root = np.linalg.cholesky(covariance(s))
        residuals = (y - np.einsum("kij,kj->ki", root, z)) / 0.2
        return -np.vecdot(residuals, residuals) / 2, np.einsum("ki,kij->kj", residuals / 0.2, root)

    def both(W):
        s, z = W[:, 0], W[:, 1:]
        value, by_z = fitted(s, z)
        by_s = (fitted(s + 1e-5, z)[0] - fitted(s - 1e-5, z)[0]) / 2e-5
        return value - 2 * (s - 3) ** 2 - np.vecdot(z, z) / 2, np.c_[by_s - 4 * (s - 3), by_z - z]

    s = np.linspace(1, 5, 400)
    heights = [stats.multivariate_normal(cov=K + 0.04 * np.eye(14)).logpdf(y) for K in covariance(s)] - 2 * (s - 3) ** 2
    posterior = density_of(both, np.zeros(15), ["s", *(f"z[{j}]" for j in range(14))])
    assert shift(ba.MarginalLaplace(latent="z").fit(posterior), 0, s, special.softmax(heights)) < 0.02


def counts(people=120):
    """One sparse count for each person: s ~ N(0, 1), z ~ N(0, 1), and y ~ Poisson(exp(exp(s) z − 2))."""
    rng = np.random.default_rng(3)
    y = rng.poisson(np.exp(rng.normal(-2, 1.8, people)))

    def both(W):
        s, z = W[:, :1], W[:, 1:]
        effects = z * np.exp(s)
        residuals = y - np.exp(effects - 2)
        value = (y * effects + residuals - z * z / 2).sum(1) - s[:, 0] ** 2 / 2
        return value, np.c_[(residuals * effects).sum(1, keepdims=True) - s, residuals * np.exp(s) - z]

    s, z = np.linspace(-1, 1.6, 261), np.linspace(-7, 7, 561)
    effects, (values, times) = np.outer(np.exp(s), z), np.unique(y, return_counts=True)
    each = special.logsumexp(values[:, None, None] * effects - np.exp(effects - 2) - z * z / 2, axis=2)
    return density_of(both, np.zeros(1 + people)), s, special.softmax(times @ each - s * s / 2)


def test_the_correction_mends_sparse_counts_and_the_plain_form_says_how_far_it_is_out():
    posterior, s, mass = counts()
    plain, corrected = ba.MarginalLaplace().fit(posterior), ba.MarginalLaplace(corrected=True).fit(posterior)
    assert shift(corrected, 0, s, mass) < 0.02 and not corrected.warnings
    assert shift(plain, 0, s, mass) > 0.08 and "corrected=True" in plain.warnings[0]
    ends = corrected.quantiles(LEVELS)
    worst = (np.abs(plain.quantiles(LEVELS) - ends) / (ends[2] - ends[0])).max()
    assert plain.diagnostics["interval_error"] == approx(worst, rel=0.4)


def errors(replicates, expected):
    return abs(np.mean(replicates) - expected) / stats.sem(replicates)


@pytest.mark.parametrize("corrected", [True, False])
def test_the_chains_are_exact_even_in_the_frames_of_a_poor_proposal(corrected):
    posterior, s, mass = counts(60)
    rng = np.random.default_rng(0)
    integrated = integrate(find_split(posterior.metered(), rng, None, corrected=True).peak, rng)
    frames = Frames(integrated, rng)
    if not corrected:  # Laplace's own Gaussians, which are wrong here
        frames._regression = None
    chain = LatentKernel(frames, rng).advance(120, 1)[..., 0]
    assert errors(chain.mean(0), mass @ s) < 4 < errors(chain.mean(0), mass @ s + 0.06)
    assert errors(np.square(chain - mass @ s).mean(0), mass @ np.square(s - mass @ s)) < 4


@pytest.mark.parametrize("centred", [True, False])
def test_the_weighted_reference_is_exact_down_the_neck_of_a_funnel(centred):
    posterior, s, heights = means(np.random.default_rng(1).normal(size=12), centred)
    rung, mass = Latent(posterior.metered(), np.random.default_rng(0), None, 3000, 200_000), special.softmax(heights)
    assert rung.kind == "importance" and rung.ess >= 3000 and not rung.doubts
    for function in (lambda s: s), (lambda s: special.expit(-3 * (s + 2.5))):
        found = [each.nodes[1] @ function(each.nodes[0][:, 0]) for each in rung.replicates]
        assert errors(found, mass @ function(s)) < 4.5 < errors(found, 1.5 * mass @ function(s))


def test_a_hierarchy_gets_the_methods_that_suit_it():
    result = ba.compare(counts(40)[0], betas=1, metric="intervals")
    verdicts = result.table.set_index("method").verdict.to_dict()
    assert verdicts == {"marginal-laplace": "off", "corrected-marginal-laplace": "ok"}


def test_default_fits_that_fail_still_leave_a_reference(monkeypatch):
    def failing(self, posterior, seed):
        raise ba.NotConverged("It did not settle.")

    monkeypatch.setattr(ba.MarginalLaplace, "fit", failing)
    result = ba.compare(counts(40)[0], betas=1)
    assert set(result.table.verdict) == {"failed"}
    assert result.best().exact and "reference" in str(result)


def test_a_field_with_several_modes_warns_and_is_never_ok():
    """Each effect is seen only through its square."""
    y = np.linspace(4, 6, 6)

    def both(W):
        s, x = W[:, :1], W[:, 1:]
        z = x * np.exp(-s)
        value = -(z * z / 2 + s + 2 * np.square(y - x * x)).sum(1) - 2 * (s[:, 0] - 0.7) ** 2
        return value, np.c_[(z * z - 1).sum(1, keepdims=True) - 4 * (s - 0.7), 8 * x * (y - x * x) - z * np.exp(-s)]

    posterior = density_of(both, np.r_[0, np.full(6, 2.0)], ["s", *(f"x[{j}]" for j in range(6))])
    assert "other modes" in ba.MarginalLaplace(latent="x").fit(posterior).warnings[0]
    with pytest.raises(ba.NotConverged):
        Latent(posterior.metered(), np.random.default_rng(0), None, 1000, 100_000)


def test_groups_are_searched_for_a_better_slope():
    """Two rows in three follow a slope of −6, and the search begins beside the other."""
    rng, group = np.random.default_rng(1), np.arange(120) % 6
    x = rng.normal(size=120)
    y = np.where(np.arange(120) < 40, 0.3, -6) * x + rng.normal(0, 0.4, 6)[group] + rng.normal(0, 0.2, 120)
    model = ba.StudentT(ba.Grouped("g"), df=2, noise=0.2)
    posterior = ba.Posterior(model, pd.DataFrame({"x": x, "g": group}), y, ba.Ridge(0.01))
    assert ba.MarginalLaplace().fit(posterior).mean[0] == approx(-6, abs=0.15)


def test_the_correction_serves_an_energy_with_a_kink():
    rng, group = np.random.default_rng(2), np.arange(60) % 10
    y = rng.normal(size=10)[group] + rng.laplace(size=60)
    posterior = ba.Posterior(ba.Absolute(ba.Grouped("g")), pd.DataFrame({"g": group}), y)
    sds, z = np.linspace(0.01, 5, 500), np.linspace(-6, 6, 401)
    energies = np.abs(y.reshape(6, 10, 1, 1) - np.outer(sds, z)).sum(0)
    mass = special.softmax(special.logsumexp(-energies - z * z / 2, axis=2).sum(0) - sds)
    assert shift(ba.MarginalLaplace(corrected=True).fit(posterior), 0, sds, mass) < 0.03


def test_an_improper_scale_is_refused():
    """With a prior that is flat in s, the likelihood levels off as the sd goes to zero."""
    proper = means(np.random.default_rng(0).normal(size=8), centred=False)[0]

    def both(W):
        return proper.values(W) + W[:, 0] ** 2 / 2, proper.gradients(W) + W * np.eye(9)[0]

    with pytest.raises(ba.NotConverged, match="improper"):
        ba.MarginalLaplace(latent="z").fit(density_of(both, np.zeros(9), ["s", *(f"z[{j}]" for j in range(8))]))


def test_it_says_what_is_wrong_with_a_request():
    posterior = means(np.zeros(6), centred=True)[0]
    for latent, message in [("y", "'y'.*s, x"), (["s", "x"], "every parameter"), ([], "list the names"), (3, "list")]:
        with pytest.raises(ValueError, match=message):
            ba.MarginalLaplace(latent).fit(posterior)
    with pytest.raises(ba.NotApplicable, match="gradient"):
        ba.MarginalLaplace().fit(ba.LogDensity(lambda w: -w @ w, np.zeros(6)))
    with pytest.raises(ba.NotApplicable, match="no latent field"):
        ba.MarginalLaplace().fit(density_of(lambda W: (-np.vecdot(W, W), -2 * W), np.zeros(6)))


def test_a_stan_program_with_correlated_slopes_is_split_and_saved(tmp_path):
    pytest.importorskip("stanli")
    (tmp_path / "slopes.stan").write_text("""
        data { vector[60] x, y; array[60] int g; }
        parameters { vector[2] b; vector<lower=0>[2] sd_1; cholesky_factor_corr[2] L_1; matrix[2, 12] z_1; }
        model {
          matrix[12, 2] r = (diag_pre_multiply(sd_1, L_1) * z_1)';
          b ~ normal(0, 3); sd_1 ~ exponential(1); L_1 ~ lkj_corr_cholesky(1); to_vector(z_1) ~ std_normal();
          y ~ normal(b[1] + r[g, 1] + (b[2] + r[g, 2]) .* x, 1);
        }""")
    rng, g = np.random.default_rng(0), np.arange(60) % 12
    x = rng.normal(size=60)
    y = rng.normal(size=12)[g] * (1 + 0.7 * x) + rng.normal(size=60)
    posterior = ba.from_stan(tmp_path / "slopes.stan", {"x": x, "y": y, "g": g + 1})
    fit = ba.MarginalLaplace().fit(posterior)
    assert "sd_1 (2), L_1" in fit.note and "b (2), z_1 (24)" in fit.note

    # Draws of the scales from their prior, weighted by the Gaussian likelihood that is left without the effects.
    sds, correlation = rng.exponential(size=(6000, 2)), rng.uniform(-1, 1, (6000, 1, 1))
    a, b, same = sds[:, :1, None], sds[:, 1:, None], g == g[:, None]
    cov = same * (a * a + b * b * np.outer(x, x) + correlation * a * b * (x + x[:, None]))
    cov += 9 * (1 + np.outer(x, x)) + np.eye(60)
    weights = special.softmax(-(np.linalg.solve(cov, y[:, None])[..., 0] @ y + np.linalg.slogdet(cov)[1]) / 2)
    expected, draws = np.c_[sds, correlation[:, 0]], fit.draws(8192)
    se = np.sqrt(weights**2 @ np.square(expected - weights @ expected))
    found = np.r_[draws["sd_1"].mean(0), draws["L_1"][:, 1, 0].mean()]
    assert (np.abs(found - weights @ expected) < 4 * se).all() and (np.abs(found - expected.mean(0)) > 4 * se).any()

    fit.save(tmp_path / "fit.nc")
    assert ba.load(tmp_path / "fit.nc", model=posterior).note == fit.note


def test_two_large_crossed_groupings_agree_with_the_analytic_hessian_for_few_gradients():
    rng = np.random.default_rng(4)
    X = pd.DataFrame({"one": 1.0, "g": rng.integers(200, size=6000), "h": rng.integers(80, size=6000)})
    y = rng.normal(0, 0.8, 200)[X.g] + rng.normal(0, 0.5, 80)[X.h] > rng.logistic(size=6000)
    grouped = ba.Posterior(ba.Logistic(ba.Grouped(["g", "h"])), X, y, ba.Ridge(0.1))
    free = grouped.unconstrained()
    plain = density_of(free.values_and_gradients, free.init, free.names).metered()
    peaks = [find_split(each, rng, ["intercept|g", "intercept|h", "one"], False).peak for each in (plain, free)]
    assert peaks[0].structure.cost < 5 and plain.meter.spent < 5000
    theta = peaks[1].theta + rng.normal(size=(6, 2)) @ peaks[1].root.T
    found, expected = (peak(theta) for peak in peaks)
    assert found - found.mean() == approx(expected - expected.mean(), abs=0.08) and np.ptp(expected) > 1


def test_one_outlying_group_with_two_modes_is_found():
    """Under heavy-tailed noise the last group is either like the others with a wild value, or really far out."""
    y = np.r_[np.random.default_rng(0).normal(0, 0.5, 14), 4.3]

    def both(W):
        s, x = W[:, :1], W[:, 1:]
        z, r = x * np.exp(-s), (y - x) / 0.2
        value = -(z * z / 2 + s + 2 * np.log1p(r * r / 3)).sum(1) - 50 * s[:, 0] ** 2
        return value, np.c_[(z * z - 1).sum(1, keepdims=True) - 100 * s, 20 * r / (3 + r * r) - z * np.exp(-s)]

    posterior = density_of(both, np.zeros(16), ["s", *(f"x[{j}]" for j in range(15))])
    assert "other modes" in ba.MarginalLaplace(latent="x").fit(posterior).warnings[0]


def test_a_chain_that_sticks_is_a_doubt():
    rng = np.random.default_rng(0)
    integrated = integrate(find_split(counts(30)[0].metered(), rng, None, corrected=True).peak, rng)
    kernel = LatentKernel(Frames(integrated, rng), rng)
    kernel.advance(50, 1)
    assert not kernel.doubts()
    kernel._state.log_weights[0] += 100  # as at a place that the frames take for far less probable than it is
    kernel.advance(50, 1)
    assert "stuck" in kernel.doubts()[0].message


def test_the_reference_heeds_a_mode_that_only_a_fit_has_met():
    """A narrow second mode, far out along all the effects at once, which no search of the rung's own would meet."""
    plain = counts(12)[0]
    far = np.r_[0.3, np.tile([2.5, -2.5], 6)]

    def both(W):
        values, gradients = plain.values_and_gradients(W)
        spike = plain.values(np.zeros((1, 13))) + 30 - np.square(W - far).sum(1) / 0.02
        spike[np.abs(W - far).max(1) > 1] = -np.inf
        share = special.expit(spike - values)[:, None]
        return np.logaddexp(values, spike), (1 - share) * gradients - share * (W - far) / 0.01

    density = density_of(both, np.zeros(13)).metered()
    assert not Latent(density, np.random.default_rng(0), None, 1000, 100_000).doubts
    density.findings.points.append(far[None])
    with pytest.raises(ba.NotConverged, match="several modes"):
        Latent(density, np.random.default_rng(0), None, 1000, 100_000)


def test_a_limit_that_ends_only_the_check_keeps_the_fit():
    posterior = counts(30)[0]
    whole = posterior.metered()
    expected = ba.MarginalLaplace().fit(whole)
    fit = ba.MarginalLaplace().fit(posterior.metered(whole.meter.spent - 1))
    assert fit.mean == approx(expected.mean) and "cut short" in fit.warnings[0]


@pytest.mark.parametrize("noise", [1.0, 0.1, 0.005])
def test_sums_and_ratios_of_weights_are_as_right_as_the_weights(noise):
    """A group's level is its intercept, sd and standardised effect together, and is pinned down by its rows."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=(8, 1)) + noise * rng.normal(size=(8, 4))
    X = pd.DataFrame({"one": 1.0, "g": np.repeat(np.arange(8), 4)})
    posterior = ba.Posterior(ba.LeastSquares(ba.Grouped("g"), noise="learn"), X, y.ravel(), ba.Ridge(0.1))
    quantities = {
        "level": lambda v: v["one"] + v["intercept|g"][:, 0],
        "ratio": lambda v: v["sd(intercept|g)"] / v["noise"],
    }
    result = ba.compare(posterior, ["marginal-laplace"], 1, quantities=quantities, max_evaluations=500_000)
    assert result.table.verdict[0] == "ok"
