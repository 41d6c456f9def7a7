"""The figures: what they draw is read back from the axes and held against the comparison's own numbers."""

import io
from functools import cache

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import stats

import bayesapprox as ba
from bayesapprox import plots
from bayesapprox.methods import BY_NAME
from bayesapprox.plots.smoothing import drawable_reference, height_enclosing, smoothed

CHEAP = ["map", "closed-form", "laplace"]
ODD = "a$^$b"


def design(n, p, seed=0):
    rng = np.random.default_rng(seed)
    return np.c_[np.ones(n), rng.normal(size=(n, p - 1))], rng


def orings():
    problem = ba.from_table(ba.datasets.path("orings"), "damaged", test=ba.datasets.path("orings-launch"))
    return ba.compare(problem.posterior, CHEAP, [0.25, 1], X_test=problem.X_test)


def line():
    X, rng = design(12, 2)
    posterior = ba.Posterior(ba.LeastSquares(), X, 2 * X[:, 1] + rng.normal(size=12), ba.Ridge(1))
    return ba.compare(posterior, CHEAP, [1, 4], temperings=["energy", "posterior"])


def hundred_weights():
    X, rng = design(30, 100)
    return ba.compare(ba.Posterior(ba.LeastSquares(), X, rng.normal(size=30), ba.Ridge(1)), [*CHEAP, "mle"], 1)


def error_bars():
    X, rng = design(15, 2)
    frame = pd.DataFrame({"bar": rng.uniform(0.2, 1, 15), "_one": 1.0, ODD: X[:, 1]})
    posterior = ba.Posterior(ba.LeastSquares(noise=ba.Column("bar")), frame, X[:, 1] + frame.bar, ba.Ridge(1))
    return ba.compare(posterior, {"_mine": "map", ODD: "laplace"}, 1)


def counts():
    X, rng = design(15, 2)
    return ba.compare(ba.Posterior(ba.Poisson(), X, rng.poisson(np.exp(1 + X[:, 1])), ba.Ridge(1)), CHEAP, 1)


def three_classes():
    x = np.linspace(-2, 2, 18)
    y = np.digitize(x + np.random.default_rng(0).normal(size=18), [-0.7, 0.7])
    return ba.compare(ba.Posterior(ba.Softmax(labels=["_low", ODD, "high"]), x, y, ba.Ridge(1)), CHEAP, 1)


def no_inputs():
    model = ba.EnergyModel(
        lambda w, y, X: (y - w[0]) ** 2 / 2, [0.0], log_partition=lambda w, X, beta: np.log(2 * np.pi / beta) / 2
    )
    return ba.compare(ba.Posterior(model, None, [0.1, 0.9, 1.4, 2.0], ba.Ridge(1)), ["map"], 1)


def intercept_only(model=None, y=(0, 1, 1, 1, 0)):
    return ba.compare(ba.Posterior(model or ba.Logistic(), np.ones((5, 1)), y, ba.Ridge(1)), CHEAP, 1)


def counts_alone():
    return intercept_only(ba.Poisson(), (0, 3, 1, 5, 2))


def log_density():
    density = ba.LogDensity(lambda W: (3 * W - np.exp(W)).sum(1), [0.0, 0.0], batched=True, names=[ODD, "_b"])
    return ba.compare(density, CHEAP, 1)


def nothing_applies():
    return ba.compare(ba.Posterior(ba.Logistic(), [-2, -1, 1, 2], [0, 0, 1, 1]), CHEAP, 1)


WITH_DATA = [orings, line, hundred_weights, error_bars, counts, three_classes, no_inputs, intercept_only, counts_alone]
PLOTS = [plots.error_vs_beta, plots.error_vs_cost, plots.predictive, plots.where, plots.corner]


@cache
def result_of(problem):
    return problem()


def drawn(plot, *arguments, **keywords):
    """The figure on a blank canvas, laid out so that any fault in its text would have been raised."""
    figure = plot(*arguments, **keywords, **{"axes" if plot is plots.corner else "ax": Figure()})
    figure.draw_without_rendering()
    return figure


def words(figure):
    return "".join(f"| {text.get_text()} |" for text in figure.findobj(Text)).replace("\n", " ").replace(r"\$", "$")


def lines_of(ax, method):
    look = plots.style(method)
    return [line for line in ax.lines if line.get_color() == look["color"] and line.get_marker() == look["marker"]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("problem", WITH_DATA)
@pytest.mark.parametrize("plot", PLOTS)
def test_every_figure_names_the_convention_and_each_method(plot, problem):
    result = result_of(problem)
    text = words(drawn(plot, result))
    mentions_beta = plot is plots.error_vs_beta or set(result.table.beta) != {1}
    assert ('"energy" tempering' in text) == mentions_beta
    for row in result.table.itertuples():
        assert f"| {row.method}{': inapplicable' * (row.verdict == 'inapplicable')} |" in text


def test_a_log_density_has_figures_of_its_weights_only():
    result = result_of(log_density)
    for plot in (plots.corner, plots.where):
        assert ODD in words(drawn(plot, result))
    for plot in (plots.error_vs_beta, plots.error_vs_cost):
        assert "Wasserstein" in words(drawn(plot, result))
    with pytest.raises(ba.NotApplicable, match="Use corner"):
        plots.predictive(result)
    assert not plt.get_fignums()


def test_a_sweep_in_which_nothing_applies_says_so():
    result = result_of(nothing_applies)
    for plot in PLOTS[:-1]:
        assert "laplace: inapplicable" in words(drawn(plot, result))
    with pytest.raises(ba.NotApplicable, match="No method has a fit"):
        plots.corner(result)


@pytest.mark.parametrize("tempering", ["energy", "posterior"])
def test_errors_are_the_tables_and_zeros_stay_in_view(tempering):
    result = result_of(line)
    table = result.table.query("tempering == @tempering and method == 'map'")
    ax = drawn(plots.error_vs_beta, result, tempering=tempering).axes[0]
    assert [mark.get_ydata()[0] for mark in lines_of(ax, "map")] == table.error.tolist()
    assert all(ax.get_ylim()[0] < mark.get_ydata()[0] <= 1e-5 for mark in lines_of(ax, "closed-form"))
    assert tempering in ax.get_xlabel()
    ax = drawn(plots.error_vs_cost, result, tempering=tempering).axes[0]
    assert [mark.get_xdata()[0] for mark in lines_of(ax, "map")] == table.evaluations.tolist()


def test_a_noisy_reference_is_shaded_and_unsure_rows_are_hollow():
    posterior = result_of(orings).posterior
    short = ba.Approximation.from_draws(posterior, ba.Laplace().fit(posterior).sample(40))
    result = ba.compare(posterior, ["laplace"], 1, reference=short)
    ax = drawn(plots.error_vs_beta, result).axes[0]
    assert result.table.verdict[0] == "unsure"
    assert lines_of(ax, "laplace")[0].get_markerfacecolor() == "white"
    assert ax.collections[-1].get_paths()[0].vertices[:, 1].max() == pytest.approx(2 * result.table.error_se[0])


def test_the_predictive_reaches_a_far_test_input_in_the_users_units():
    result, degrees = result_of(orings), ba.datasets.load("orings").temperature
    slope = np.polyfit(result.posterior.X[:, 1], degrees, 1)[::-1]
    ax = drawn(plots.predictive, result, along="temperature", x_units=slope, x_label="°F", y_label="damaged").axes[0]
    x, p = lines_of(ax, "laplace")[0].get_data()
    assert (x[0], x[-1]) == pytest.approx((31, 81))
    assert p[0] == pytest.approx(result.fit("laplace").predict(result.inputs).probabilities[0, 1])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("°F", "P(damaged = yes)")
    (mark,) = lines_of(drawn(plots.where, result, 0.25, along=1, x_units=slope).axes[0], "map")
    assert mark.get_xydata()[0] == pytest.approx([31, result.errors(0.25)["map"][0]])


def test_intervals_follow_the_level_and_the_units_of_y():
    ax = drawn(plots.predictive, result_of(line), 4, tempering="energy", level=0.8, y_units=(100, 10)).axes[0]
    curve, low, high = (each.get_ydata() for each in ax.lines if each.get_color() == plots.style("map")["color"])
    assert high - low == pytest.approx(2 * stats.norm.ppf(0.9) * 10 / np.sqrt(4))
    assert 50 < curve.mean() < 150


def test_error_bars_are_not_the_input_to_vary():
    ax = drawn(plots.predictive, result_of(error_bars)).axes[0]
    assert ax.get_xlabel() == r"a\$^\$b"
    ends = np.array(ax.collections[0].get_segments())[:, :, 1]
    assert np.diff(ends)[:, 0] == pytest.approx(2 * result_of(error_bars).posterior.X[:, 0])


def test_data_are_adjusted_for_the_inputs_held_still():
    X, _ = design(20, 3)
    posterior = ba.Posterior(ba.LeastSquares(noise=1e-3), X, X @ [1, 2, 5], ba.Ridge(1e-3))
    x, y = drawn(plots.predictive, ba.compare(posterior, "map", 1), along=1).axes[0].lines[0].get_data()
    assert y == pytest.approx(1 + 2 * x + 5 * X[:, 2].mean(), abs=0.01)


def test_corner_shows_four_of_many_weights_or_those_named():
    result = result_of(hundred_weights)
    assert "4 of 100 weights" in words(drawn(plots.corner, result))
    names = result.posterior.names
    *_, pair, _ = drawn(plots.corner, result, weights=[names[7], names[3]]).axes
    assert (pair.get_xlabel(), pair.get_ylabel()) == (names[7], names[3])
    assert lines_of(pair, "map")[0].get_xydata()[0] == pytest.approx(result.fit("map").mean[[7, 3]])


def test_intervals_are_those_judged_and_only_the_worst_are_shown():
    scales = np.array([1, 1, 1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7])
    density = ba.LogDensity(lambda W: -(W**2).sum(1) / 2, np.zeros(9), batched=True, names=[*"abcdefgh", ODD])
    exact, narrow = (ba.Approximation.from_gaussian(density, np.zeros(9), np.diag(sd**2)) for sd in (scales**0, scales))
    result = ba.compare(density, {"_mine": narrow}, 1, reference=exact, metric="intervals", level=0.8)
    figure = plots.intervals(result, axes=Figure())
    figure.draw_without_rendering()
    assert [ax.get_xlabel().replace("\\", "") for ax in figure.axes] == [*"defgh", ODD] and "_mine: off" in words(
        figure
    )
    ends = [line.get_xdata() for line in figure.axes[0].lines if line.get_linewidth() == 2]
    assert np.array(ends) == pytest.approx(np.outer([1, 0.2], stats.norm.interval(0.8)), abs=0.02)
    assert "cost unknown" in words(drawn(plots.error_vs_cost, result))
    with pytest.raises(ba.NotApplicable, match="quantities"):
        plots.intervals(result_of(line))


@pytest.mark.parametrize("problem", [orings, line, counts, three_classes, no_inputs])
def test_the_predictive_check_draws_the_rows_and_a_band(problem):
    (ax,) = drawn(plots.predictive_check, result_of(problem).reference()).axes
    assert ax.collections and np.isfinite(ax.lines[0].get_xydata()).all()


def test_counts_are_drawn_for_one_number_of_trials():
    X = pd.DataFrame({"one": 1.0, "x": [-1, -1, 0, 1, 1], "n": [10, 1000, 100, 10, 1000]})
    posterior = ba.Posterior(ba.Binomial(trials=ba.Column("n")), X, [2, 200, 50, 8, 800], ba.Ridge(0.01))
    (ax,) = drawn(plots.predictive, ba.compare(posterior, "map", 1)).axes
    assert ax.get_xlabel() == "x (trials = 100)"
    assert ax.lines[0].get_ydata() == pytest.approx([20, 20, 50, 80, 80])


def test_smoothing_keeps_a_thin_ridge_thin():
    truth = stats.multivariate_normal([1e3, 0], [[1e4, 99.9], [99.9, 1]])
    _, density = smoothed(truth.rvs(8000, random_state=0), np.full(8000, 1 / 8000))
    assert height_enclosing(density, 0.9) == pytest.approx(0.1 * truth.pdf(truth.mean), rel=0.15)


def test_a_lattice_is_drawn_as_the_smooth_density_that_it_stands_for():
    points, mass = drawable_reference(result_of(log_density).round()).nodes
    (at,), density = smoothed(points[:, :1], mass)
    assert density == pytest.approx(stats.loggamma(3).pdf(at), abs=0.04)


@pytest.mark.parametrize(("problem", "label"), [(orings, "predicted probability"), (line, "level of the central")])
def test_calibration(problem, label):
    scores = ba.cross_validate(result_of(problem).posterior, CHEAP, folds=3)
    figure = drawn(plots.calibration, scores)
    expected = scores.calibration.query("method == 'map'")[["predicted", "observed"]]
    assert lines_of(figure.axes[0], "map")[0].get_xydata() == pytest.approx(expected.to_numpy())
    assert label in words(figure) and '"energy" tempering' in words(figure)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("by", "betas"), [("loo", None), ("evidence", None), ("loo", [2])])
def test_beta_curve_peaks_at_the_choice(by, betas):
    choice = ba.choose_beta(result_of(line).posterior, by, betas)
    figure = drawn(plots.beta_curve, choice)
    x, y = lines_of(figure.axes[0], "closed-form")[0].get_data()
    assert (x[np.argmax(y)], np.max(y)) == (choice.beta, 0)
    assert '"energy" tempering' in words(figure)


def test_each_built_in_method_has_a_colour_and_a_marker_of_its_own():
    looks = [plots.style(name) for name in [*BY_NAME, "reference"]]
    markers = {look["marker"] for look in looks}
    assert len({look["color"] for look in looks}) == len(markers) == len(looks)
    assert plots.style("mine") == plots.style("mine") != plots.style("yours")
    assert plots.style("mine")["marker"] not in markers


def test_figures_are_pyplots_unless_a_canvas_is_given():
    result, settings = result_of(line), dict(mpl.rcParams.copy().find_all("^(?!backend$)"))
    plots.error_vs_beta(result, ax=Figure()).savefig(io.BytesIO())
    assert not plt.get_fignums()
    for plot in (plots.error_vs_beta, plots.corner):
        figure = plot(result)
        assert plt.get_fignums() == [figure.number]
        plt.close(figure)
    assert dict(mpl.rcParams.copy().find_all("^(?!backend$)")) == settings


def test_the_callers_axes_are_used():
    figure, result = Figure(), result_of(line)
    left, right = figure.subfigures(1, 2)
    ax, grid = left.subplots(), right.subplots(2, 2)
    assert plots.where(result, ax=ax) is plots.corner(result, axes=grid) is figure
    assert ax.lines and grid[1, 0].lines and not grid[0, 1].get_visible()


@pytest.mark.parametrize(
    ("plot", "keywords", "message"),
    [
        (plots.predictive, {"along": "x7"}, r"among \['x0', 'x1'\]"),
        (plots.where, {"along": 2}, "name or index"),
        (plots.predictive, {"x_units": (1, 0)}, "scale above 0"),
        (plots.predictive, {"beta": 4}, "several conventions"),
        (plots.where, {"beta": 3, "tempering": "energy"}, "not swept"),
        (plots.error_vs_beta, {"tempering": "likelihood"}, "Choose from: energy, posterior"),
        (plots.error_vs_beta, {"ax": [1, 2]}, "one matplotlib Axes"),
        (plots.error_vs_cost, {"cost": "joules"}, "evaluations, seconds"),
        (plots.corner, {"weights": ["slope"]}, "Unknown weight"),
        (plots.corner, {"axes": Figure().subplots(1, 2)}, "2 × 2"),
    ],
)
def test_bad_arguments_are_explained_and_leave_no_figure_open(plot, keywords, message):
    with pytest.raises(ValueError, match=message):
        plot(result_of(line), **keywords)
    assert not plt.get_fignums()


@pytest.mark.parametrize("model", [ba.LeastSquares(noise=1.0), ba.Logistic()], ids=["numbers", "classes"])
@pytest.mark.parametrize("draw", [ba.plots.predictive, ba.plots.where])
def test_an_indicator_is_not_drawn_as_a_curve(model, draw):
    X = np.c_[np.ones(12), np.arange(12) % 2]
    result = ba.compare(ba.Posterior(model, X, np.arange(12) % 3 == 0, ba.Ridge(1)), ["map", "laplace"], 1)
    (ax,) = draw(result, ax=Figure()).axes
    drawn = [line for line in ax.lines if line.get_transform() == ax.transData]
    assert len(drawn) >= 2 and all(line.get_linestyle() == "None" for line in drawn)
