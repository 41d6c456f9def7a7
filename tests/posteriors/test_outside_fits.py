"""Draws made elsewhere reach the right weights, whatever their container and their order."""

import emcee
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import bayesapprox as ba
from bayesapprox.core.density import Density
from bayesapprox.core.space import Space
from bayesapprox.numerics.bounds import Bounds
from bayesapprox.posteriors.outside import is_outside_fit, read_draws

TOWNS, SEASONS = ["Oslo", "Bergen", "Bodø"], ["wet", "dry"]
NAMES = ("mean", *(f"rain[{town}, {season}]" for town in TOWNS for season in SEASONS))
DRAWS = np.random.default_rng(0).normal(size=(2, 5, 7))
MEAN, RAIN = DRAWS[..., 0], DRAWS[..., 1:].reshape(2, 5, 3, 2)


class Labelled(Density):
    space = Space(
        NAMES,
        np.zeros(7),
        Bounds.free(7),
        shapes={"mean": (), "rain": (3, 2)},
        dims={"rain": ["town", "season"]},
        coords={"town": TOWNS, "season": SEASONS},
    )

    def _evaluate(self, W):
        return -np.square(W).sum(1) / 2


def flat(names):
    return ba.LogDensity(lambda W: -np.square(W).sum(1) / 2, np.zeros(len(names)), names=names, batched=True)


def dataset():
    variables = {"rain": (("chain", "draw", "town", "season"), RAIN), "mean": (("chain", "draw"), MEAN)}
    return xr.Dataset(variables, {"town": TOWNS, "season": SEASONS})


def table(label):
    columns = {label(i, j): RAIN[..., i, j].ravel() for j in range(2) for i in range(3)}
    return pd.DataFrame(columns | {"lp__": 0.0, "mean": MEAN.ravel(), "chain__": np.repeat([1, 2], 5)})


@pytest.mark.parametrize("density", [Labelled(), flat(NAMES)], ids=["variables", "flat names"])
@given(towns=st.permutations(TOWNS), seasons=st.permutations(SEASONS), data=st.data())
def test_labels_are_matched_by_name(density, towns, seasons, data):
    axes = ["chain", "draw", "town", "season"]
    order = data.draw(st.permutations(axes)) if density.space.dims else ["draw", "town", "chain", "season"]
    shuffled = dataset().sel(town=towns, season=seasons).transpose(*order)
    assert np.array_equal(read_draws(density, xr.DataTree.from_dict({"posterior": shuffled})), DRAWS)


def test_the_installed_arviz_is_read():
    fit = ba.Approximation.from_draws(Labelled(), np.tile(DRAWS, (1, 4, 1)))
    assert is_outside_fit(fit.to_arviz()) and not is_outside_fit(fit) and not is_outside_fit(DRAWS)
    assert np.array_equal(read_draws(Labelled(), fit.to_arviz()), fit.chains)


def test_a_dict_may_have_chains_or_not():
    assert np.array_equal(read_draws(Labelled(), {"rain": RAIN, "mean": MEAN, "other": "x"}), DRAWS)
    assert np.array_equal(read_draws(Labelled(), {"rain": RAIN[0], "mean": list(MEAN[0])}), DRAWS[:1])


@pytest.mark.parametrize(
    "label",
    [
        lambda i, j: f"rain[{TOWNS[i]},{SEASONS[j]}]",
        lambda i, j: f"rain[{i}, {j}]",
        lambda i, j: f"rain[{i + 1},{j + 1}]",
        lambda i, j: f"rain.{i + 1}.{j + 1}",
    ],
)
def test_a_table_may_count_from_0_or_1(label):
    assert np.array_equal(read_draws(Labelled(), table(label)), DRAWS)


def test_numbered_labels_are_not_taken_for_positions():
    """Groups labelled 2 and 1, in that order: the column b[1] is the second weight."""
    density = flat(["b[2]", "b[1]"])
    assert read_draws(density, pd.DataFrame({"b[1]": [10.0], "b[2]": [20.0]})).tolist() == [[[20, 10]]]
    assert read_draws(density, {"b": [[10.0, 20.0]]}).tolist() == [[[20, 10]]]


class Numbered(Labelled):
    """Its groups are labelled by numbers, in the order in which they were met."""

    def __init__(self, labels):
        names, axes = tuple(f"a[{label}]" for label in labels), {"dims": {"a": ["group"]}, "coords": {"group": labels}}
        self._set(space=Space(names, np.zeros(3), Bounds.free(3), shapes={"a": (3,)}, **axes))


def along(dim, index):
    return xr.Dataset({"a": (("draw", dim), [[10.0, 20, 30]])}, {dim: index})


def row(*columns):
    return pd.DataFrame([[10.0, 20, 30, 40][: len(columns)]], columns=columns)


@given(st.permutations([1, 2, 3]) | st.permutations([0, 1, 2]))
def test_a_position_is_never_a_label(labels):
    positions = row("a.1", "a.2", "a.3"), row("a[1]", "a[2]", "a[3]", "lp__"), along("a_dim_0", [0, 1, 2])
    in_order = row(*Numbered(labels).names), along("group", labels), along("a_dim_0", [1, 2, 3])
    for source in *positions, *in_order:
        assert read_draws(Numbered(labels), source).tolist() == [[[10, 20, 30]]]


def test_numbers_that_could_be_either_are_refused():
    assert read_draws(Numbered([3, 1, 2]), along("group", [1, 2, 3])).tolist() == [[[30, 10, 20]]]
    with pytest.raises(ValueError, match="may hold a position or a label"):
        read_draws(Numbered([3, 1, 2]), row("a[1]", "a[2]", "a[3]"))
    with pytest.raises(ValueError, match="may be positions or labels"):
        read_draws(Numbered([2, 0, 1]), along("group", [0, 1, 2]))
    with pytest.raises(ValueError, match="has 4 columns for 'a'"):
        read_draws(Numbered([1, 2, 3]), row("a.1", "a.2", "a.3", "a.4"))


def test_a_mask_is_never_dropped():
    masked = np.ma.masked_greater(MEAN, 0)
    for draws, log_weights in ({"a": masked}, None), ({"a": list(masked)}, None), ({"a": MEAN}, masked):
        with pytest.raises(ValueError, match="mask"):
            ba.Approximation.from_draws(flat(["a"]), draws, log_weights)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"mean": MEAN}, "lacks 'rain'; it has 'mean'"),
        ({"mean": MEAN, "rain": RAIN[..., 0]}, r"must have shape \(draws, 3, 2\)"),
        ({"mean": MEAN[0], "rain": RAIN}, r"\(1, 5\), but 'rain' has \(2, 5\)"),
        ({"mean": MEAN * np.nan, "rain": RAIN}, "'mean' in draws"),
        (dataset().assign_coords(town=["Oslo", "Bergen", "Moss"]), "'Moss' along 'town'"),
        (dataset().rename(draw="step").isel(chain=0), "needs one named 'draw'"),
        (xr.DataTree.from_dict({"prior": dataset()}), "no posterior group"),
        (table(lambda i, j: f"rain[{i}, {j}]").iloc[1:], "differ in length"),
        (table(lambda i, j: f"rain[{i}, {j}]").drop(columns="rain[2, 1]"), "lacks 'rain"),
        (emcee.EnsembleSampler(16, 7, sum), "has not been run"),
    ],
)
def test_a_mismatch_is_named(source, message):
    with pytest.raises(ValueError, match=message):
        read_draws(Labelled(), source)


def test_an_emcee_sampler_loses_its_burn_in_and_keeps_its_names():
    rng = np.random.default_rng(0)
    sampler = emcee.EnsembleSampler(12, 2, lambda p: -(p["a"] ** 2 + (p["b"] - 5) ** 2) / 2, parameter_names=["b", "a"])
    start = emcee.State(100 + rng.normal(size=(12, 2)), random_state=np.random.RandomState(0).get_state())
    sampler.run_mcmc(start, 1000)
    draws = read_draws(flat(["a", "b"]), sampler)
    assert len(draws) == 12 and draws.shape[1] >= 500
    assert draws.mean((0, 1)) == pytest.approx([0, 5], abs=0.3)  # four Monte Carlo errors
    assert sampler.get_chain()[..., 1].mean() > 1


def test_outside_draws_are_judged_and_can_judge():
    z = np.random.default_rng(1).normal(size=(2, 4, 10_000))
    right, narrow = {"a": z[0], "b": z[1]}, pd.DataFrame({"b": 0.6 * z[1].ravel(), "a": z[0].ravel()})
    result = ba.compare(flat(["a", "b"]), {"right": right, "narrow": narrow}, 1)
    assert result.table.verdict.tolist() == ["ok", "off"]
    assert ba.compare(flat(["a", "b"]), {"narrow": narrow}, 1, reference=right).table.verdict.tolist() == ["off"]
