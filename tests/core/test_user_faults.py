"""What users' functions and priors really do: raise, mask, return blobs, read globals, censor and carry labels."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special, stats

import bayesapprox as ba
from bayesapprox.core.undefined import nearest_undefined


class OffTheTable(Exception):
    pass


def ends_at(end, kind=ValueError):
    def log_prob(W):
        if (W[..., 0] > end).any():
            raise kind(f"the table ends at {end}")
        return -np.square(W).sum(-1) / 2

    return log_prob


@pytest.mark.parametrize("kind", [ValueError, IndexError, OffTheTable])
def test_an_exception_in_a_batch_spares_the_other_points(kind):
    W = np.random.default_rng(0).normal(size=(37, 2))
    density = ba.LogDensity(ends_at(1, kind), [0, 0], batched=True)
    assert density.values(W) == approx(np.where(W[:, 0] > 1, -np.inf, -np.square(W).sum(1) / 2))
    with pytest.raises(ValueError, match=rf"{kind.__name__}: the table ends at 1, at w = \(w0 = 2"):
        density.log_density([[0, 0], [2, 0]])


@pytest.mark.parametrize("batched", [False, True])
def test_an_exception_beside_the_mass_is_shown_and_allows_no_ok(batched):
    density = ba.LogDensity(ends_at(2.5), [0.1], batched=batched)
    result = ba.compare(density, ["laplace"], 1)
    assert result.table.verdict[0] == "unsure" and "the table ends at 2.5" in result.table.note[0]
    assert "the table ends at 2.5" in ba.Laplace().fit(density).warnings[-1]
    assert "the table ends at -0.5" in ba.MAP().fit(ba.LogDensity(ends_at(-0.5), [-2], batched=batched)).warnings[-1]


def test_an_exception_far_from_the_mass_is_only_noted():
    result = ba.compare(ba.LogDensity(ends_at(5, OffTheTable), [0.1], batched=True), ["laplace"], 1)
    assert result.table.verdict[0] == "ok" and not result.fit("laplace").warnings
    assert "OffTheTable: the table ends at 5" in " ".join(str(result).split())


def test_an_exception_at_new_inputs_is_named():
    def f(w, x):
        return w[0] * np.array([1.0, 2, 4])[x.astype(int)]

    fit = ba.MAP().fit(ba.Posterior(ba.LeastSquares(ba.Curve(f, [1.0])), [0, 1, 2], [1, 2, 4]))
    with pytest.raises(ValueError, match="IndexError: index 7"):
        fit.predict([7]).mean  # noqa: B018


def test_a_function_that_cannot_work_at_all_is_not_taken_for_undefined():
    density = ba.LogDensity(ends_at(1, NameError), [0])
    with pytest.raises(NameError):
        density.values(np.array([[2.0]]))


def test_an_exception_inside_z_e_is_named():
    factorials = special.gammaln(np.arange(30) + 1)
    model = ba.EnergyModel(lambda w, y, X: factorials[y.astype(int)] - w[0] * y, [1.0], ba.Counts())
    with pytest.raises(ValueError, match=r"Z_E could not be computed.*IndexError.*every y in the support"):
        ba.Posterior(model, None, [1, 2, 3])


def test_a_masked_value_is_undefined():
    W = np.array([[2.0], [-1.0]])
    for density in [
        ba.LogDensity(lambda w: np.ma.log(w[0]) - w[0], [1]),
        ba.LogDensity(lambda W: np.ma.log(W[:, 0]) - W[:, 0], [1], batched=True),
        ba.LogDensity(lambda w: [np.ma.log(w[0]) - w[0], "blob"], [1]),
        ba.Posterior(ba.LeastSquares(ba.Curve(lambda w, X: np.ma.sqrt(w * X), [1])), [1, 2], [1, 2]),
    ]:
        assert np.isfinite(density.values(W)).tolist() == [True, False]
        with pytest.raises(ValueError, match="returned a masked value"):
            density.log_density([-1])


def height(w):
    return -np.square(w - [1, 2]).sum(-1) / 2


@pytest.mark.parametrize(
    ("log_prob", "batched"),
    [
        (lambda w: [height(w), "blob", {}], False),
        (lambda w: np.array([height(w), w[0]]), False),
        (lambda w: -np.inf if w[0] > 9 else np.r_[height(w), np.arange(20)], False),
        (lambda W: np.column_stack([height(W), W[:, 0]]), True),
        (lambda W: [(height(w), "blob") for w in W], True),
        (lambda W: (height(W), W), True),
    ],
)
def test_blobs_are_dropped(log_prob, batched):
    W = np.array([[0.0, 0], [3, -1]])
    assert ba.LogDensity(log_prob, [0, 0], batched=batched).log_density(W) == approx(height(W))


def test_terms_that_were_never_summed_are_not_taken_for_blobs():
    y = np.arange(12.0)
    for log_prob, options, each in [
        (lambda w: -w * w, {}, "weight"),
        (lambda W: -W * W, {"batched": True}, "weight"),
        (lambda w: -((y - w[0]) ** 2) - w[1] ** 2, {}, "row"),
        (lambda w, data: -((data - w[0]) ** 2) - w[1] ** 2, {"args": (y,)}, "row"),
    ]:
        with pytest.raises(ValueError, match=f"one for each {each}.*Sum them"):
            ba.LogDensity(log_prob, [1, 1], **options)


def test_jax_follows_a_global_that_changes():
    settings = {"gain": 1.0}
    model = ba.LeastSquares(ba.Curve(lambda w, X: settings["gain"] * w[0] * X, [0.0], jacobian="jax"))
    for settings["gain"] in (1.0, 2.0):
        posterior = ba.Posterior(model, np.ones(3), np.full(3, 6.0))
        assert ba.MAP().fit(posterior).mean == approx(6 / settings["gain"])
    settings["gain"] = 3.0
    assert ba.MAP().fit(posterior).mean == approx(2)


def test_jax_differentiates_an_ode():
    from jax.experimental.ode import odeint

    def decay(w, t):
        return odeint(lambda y, _, rate: -rate * y, w[0], t, w[1], rtol=1e-10, atol=1e-10)

    t, w = np.linspace(0, 2, 5), np.array([2.0, 0.7])
    solved, exact = (
        ba.Posterior(ba.LeastSquares(curve), t, np.exp(-t))
        for curve in (ba.Curve(decay, w, jacobian="jax"), ba.Curve(lambda w, t: w[0] * np.exp(-w[1] * t), w))
    )
    assert solved.gradient(w) == approx(exact.gradient(w), rel=1e-6)


def test_jax_data_that_were_rounded_to_float32_get_a_warning(recwarn):
    import jax
    import jax.numpy as jnp

    def density(days):
        return ba.LogDensity(lambda w: -jnp.square(days - w[0]).sum(), [2459000.0], gradient="jax")

    days = 2459000 + np.array([0.1, 0.3])
    tried_first = jax.jit(lambda w: days - w)
    tried_first(0.0)
    assert density(days).gradient([2459000.0]) == approx(0.8) and not recwarn
    with pytest.warns(UserWarning, match="float32"):
        density(jnp.asarray(days.tolist()))


def survival_data():
    rng = np.random.default_rng(3)
    life, end = rng.exponential(3, 60), rng.uniform(0, 6, 60)
    return (life < end) * 1.0, np.minimum(life, end)


def exponential(w, time, event):
    return np.exp(w[0]) * time - event * w[0]


def lognormal(w, time, event):
    """With the density's constant dropped."""
    z = np.log(time) - w[0]
    return np.where(event > 0, z * z / 2 + np.log(time), -special.log_ndtr(-z))


def test_a_censored_likelihood_as_it_stands():
    """Under a flat prior on its log, the rate is Gamma(events, total time)."""
    event, time = survival_data()
    for gradient in (None, lambda w, time, event: (np.exp(w) * time - event)[:, None]):
        model = ba.EnergyModel(exponential, [0.0], ba.Real(0), gradient=gradient, normalised=True)
        fit = ba.Laplace().fit(posterior := ba.Posterior(model, event, time))
        assert (np.exp(fit.mean), fit.cov) == (approx(event.sum() / time.sum()), approx(1 / event.sum(), rel=1e-4))
    rate, point = event.sum() / time.sum(), ba.MAP().fit(posterior)
    assert point.predict([1, 0]).log_prob([2, 2]) == approx([np.log(rate) - 2 * rate, -2 * rate])
    assert point.predict([1]).mean == approx(1 / rate)
    with pytest.raises(ValueError, match="censored row"):
        point.predict([0]).mean  # noqa: B018
    with pytest.raises(ba.NotApplicable, match="only at β = 1"):
        posterior.at(2)
    assert posterior.at(2, tempering="likelihood").log_density([0.3]) == approx(2 * posterior.log_density([0.3]))


@pytest.mark.parametrize(
    ("energy", "censored"),
    [
        (exponential, True),
        (lognormal, True),
        (lambda w, time, x: np.exp(w[0] * x) * time, False),
        (lambda w, time, x: np.exp(w[0]) * time - w[0], False),
        (lambda w, time, x: (np.log(time) - w[0]) ** 2 * np.exp(w[0] * x) + np.log(time), False),
    ],
)
def test_only_a_partly_normalised_energy_has_a_caveat(energy, censored):
    posterior = ba.Posterior(ba.EnergyModel(energy, [0.0], ba.Real(0)), *survival_data())
    assert any("normalised=True" in warning for warning in ba.MLE().fit(posterior).warnings) == censored


def test_a_censored_likelihood_is_compared_by_its_weights():
    posterior = ba.Posterior(ba.EnergyModel(lognormal, [0.0], ba.Real(0), normalised=True), *survival_data())
    row = ba.compare(posterior, ["laplace"], 1).table.iloc[0]
    assert (row.verdict, row.tolerance) == ("ok", 0.1)


FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 2)), columns=["a", "b"])


def log_density(regularizer, noise=1.0):
    posterior = ba.Posterior(ba.LeastSquares(noise=noise), FRAME, np.arange(9), regularizer)
    return posterior.log_density([0.3, -0.8, 2][: len(posterior.names)])


@pytest.mark.parametrize(
    "label", [dict, pd.Series, lambda values: pd.DataFrame([values]), lambda values: pd.Series(values).to_frame()]
)
def test_a_prior_with_labels_is_matched_by_name(label):
    backwards = label({"b": 5.0, "unused": 9.0, "a": 1.0})
    assert log_density(ba.Ridge(backwards, backwards)) == log_density(ba.Ridge([1, 5], [1, 5]))
    assert log_density(ba.Lasso(backwards)) == log_density(ba.Lasso([1, 5])) != log_density(ba.Lasso([5, 1]))
    assert log_density(label({"b": stats.t(3), "a": None})) == log_density([None, stats.t(3)])


def test_labels_that_are_not_the_weights_names():
    with pytest.raises(ValueError, match="labelled b, c, but the weights are a, b"):
        log_density(ba.Ridge(pd.Series({"b": 1, "c": 5})))
    with pytest.warns(UserWarning, match="read by position"):
        assert log_density(ba.Ridge(pd.Series({"const": 1, "b": 5}))) == log_density(ba.Ridge([1, 5]))
    assert log_density(ba.Ridge(pd.Series([1, 5]))) == log_density(ba.Ridge([1, 5]))


def test_init_and_bounds_with_labels_are_matched_by_name():
    init, limits = pd.Series({"b": 5.0, "a": -1.0}), {"b": (0, None), "a": (-2, 0)}
    for bounds in (limits, pd.Series(limits), pd.DataFrame(limits), pd.DataFrame(limits).T):
        density = ba.LogDensity(height, init, bounds=bounds, names=["a", "b"])
        assert [*density.init, *density.bounds.low, *density.bounds.high] == [-1, 5, -2, 0, 0, np.inf]
    assert ba.LogDensity(height, init[::-1], bounds=limits).bounds.low.tolist() == [-2, 0]


@pytest.mark.parametrize("strength", [np.array([1.0, 5]), pd.Series({"b": 5.0, "a": 1.0})])
def test_a_prior_keeps_its_own_copy_and_its_labels_when_saved(strength, tmp_path):
    prior = ba.Ridge(strength)
    strength[:] = 100
    fit = ba.MAP().fit(ba.Posterior(ba.LeastSquares(), FRAME, np.arange(9), prior))
    fit.save(tmp_path / "fit.nc")
    for posterior in fit.posterior, ba.load(tmp_path / "fit.nc").posterior:
        assert posterior.log_density([0.3, -0.8]) == log_density(ba.Ridge([1, 5]))


def test_a_gradient_of_thousands_of_weights_is_checked_in_few_calls():
    points = []

    def log_prob(W):
        points.append(len(W))
        return -np.square(W).sum(1) / 2

    ba.LogDensity(log_prob, np.ones(3000), gradient=lambda W: -W, batched=True)
    assert sum(points) < 3000
    with pytest.raises(ValueError, match="for w2999 near init"):
        ba.LogDensity(log_prob, np.ones(3000), gradient=lambda W: -W * np.r_[np.ones(2999), 2], batched=True)


def test_censored_rows_are_scored_by_the_average_of_their_terms():
    posterior = ba.Posterior(ba.EnergyModel(lognormal, [0.0], ba.Real(0), normalised=True), *survival_data())
    (X, y), W = survival_data(), np.linspace(-0.5, 0.5, 32)[:, None]
    expected = np.log(np.mean([np.exp(-lognormal(w, y, X)) for w in W], axis=0))
    assert ba.Approximation.from_draws(posterior, W).predict(X).log_prob(y) == approx(expected)


@pytest.mark.parametrize("far", [1e3, 1e12, 1e200, np.inf])
@pytest.mark.parametrize("edge, cuts", [(1.0, True), (30.0, False)])
def test_an_undefined_place_is_traced_to_its_edge_from_any_distance(far, edge, cuts):
    density = ba.LogDensity(lambda w: -w @ w / 2 if w[0] < edge else np.nan, [0.0, 0.0])
    points = np.random.default_rng(0).normal(size=(200, 2)).clip(max=0.9)
    found = nearest_undefined(density, [np.array([[far, 0.0]])], points, np.full(200, 1 / 200))
    assert bool(found and found.cuts_mass) == cuts
