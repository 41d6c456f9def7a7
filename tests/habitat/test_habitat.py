import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from pytest import approx
from scipy.special import entr, log_softmax, softmax
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

import bayesapprox as ba
from bayesapprox.cli import main
from bayesapprox.habitat import Habitat, read_sites


def region(n=150, m=30, seed=0):
    """n background sites, and then m presences that are drawn from sites like them."""
    rng = np.random.default_rng(seed)
    sites = pd.DataFrame(rng.random((n + 2000, 3)), columns=["lon", "lat", "rain"])
    sites["biome"] = rng.choice([1, 2, 13], len(sites))
    seen = sites[n:].sample(m, weights=np.exp(3 * sites.rain + (sites.biome == 2)), random_state=seed)
    return pd.concat([sites[:n].assign(presence=0), seen.assign(presence=1)], ignore_index=True)


TABLE = region()


def habitat(table=TABLE, **options):
    return Habitat(read_sites(table, categorical=["biome"] if "biome" in table else []), **options)


def test_the_sloths_are_ranked_as_well_as_by_elapid():
    sites = read_sites(ba.datasets.path("bradypus"), categorical=["ecoreg"])
    folds = np.empty(1116, int)
    for fold, (_, held) in enumerate(StratifiedKFold(5, shuffle=True, random_state=0).split(folds, sites.present)):
        folds[held] = fold
    folds[sites.variables.ecoreg == "7"] = -1  # elapid cannot score a category that it has not seen
    assert Habitat(sites).cross_validate(folds).auc.mean() > 0.871 - 0.014


def test_the_regularisation_is_maxents():
    model, seen = habitat(classes=["linear", "quadratic", "hinge"], knots=3, multiplier=2), TABLE[TABLE.presence == 1]
    widths = dict(zip(model.posterior.names, model.posterior.l1 / 30 / 2, strict=True))
    low, high = TABLE.rain.min(), TABLE.rain.max()
    assert widths["rain"] == approx(0.25 * seen.rain.std() / (high - low) / 30**0.5)
    assert widths["biome[2]"] == approx(0.25 * (seen.biome == 2).std() / 30**0.5)
    falling = np.maximum((low + high) / 2 - seen.rain, 0) / ((high - low) / 2)
    assert widths[f"({(low + high) / 2:.10g} − rain)₊"] == approx(0.5 * max(falling.std(), 30**-0.5) / 30**0.5)
    assert len(widths) == 2 + 4 + 3


@pytest.mark.parametrize(("m", "count"), [(9, 1), (10, 2), (15, 3), (80, 4)])
def test_more_presences_bring_more_feature_classes(m, count):
    assert habitat(region(m=m)).classes == ("linear", "quadratic", "hinge", "product")[:count]


def test_raw_sums_to_one_and_cloglog_states_its_assumption():
    grid = TABLE[TABLE.presence == 0]
    seen = grid.nlargest(60, "rain")[::2].assign(presence=1)
    once, twice = habitat(pd.concat([grid, seen])), habitat(pd.concat([grid, grid, seen]))
    a, b = once.predict().frame, twice.predict().frame
    assert (len(a), len(b), a.presences.sum()) == (150, 300, 30)
    assert (a.raw.sum(), b.raw.sum()) == approx((1, 1)) and b.raw[:150].tolist() == approx((a.raw / 2).tolist())
    assert a.cloglog.tolist() == approx(1 - np.exp(-np.exp(entr(a.raw).sum()) * a.raw.to_numpy()))
    assert b.cloglog[:150].tolist() == approx(a.cloglog.tolist())
    assert "probability of presence only if" in once.assumptions[-1]


def test_presences_outside_the_background_join_it():
    table = pd.DataFrame({"presence": [0] * 20 + [1] * 5, "rain": [*np.linspace(0, 1, 20), *[1.5] * 5]})
    model = habitat(table)
    frame = model.predict().frame
    assert len(frame) == 21 and 0.9 < frame.raw.iloc[-1] < 1
    with pytest.raises(ba.NotApplicable, match=r"MLE does not exist: .*extreme of rain"):
        ba.MLE().fit(model.posterior)


def test_a_column_that_is_constant_in_one_fold():
    table = TABLE.assign(burnt=np.where(TABLE.index % 3 == 0, TABLE.lon, 0))
    notes = habitat(table).cross_validate(table.index.to_numpy() % 3).note.tolist()
    assert notes == ["Left out 'burnt': constant over the training sites.", "", ""]


def test_category_codes():
    model, swapped = habitat(), habitat(TABLE.assign(biome=TABLE.biome.map({1: 13, 2: 1, 13: 2})))
    assert swapped.predict().frame.raw.tolist() == approx(model.predict().frame.raw.tolist(), rel=1e-6)
    frame, notices = model.predict(TABLE[:2].assign(biome=[2.0, 5.0], rain=0.5))
    assert frame.clamped.tolist() == [False, True] and "never saw '5' in 'biome'" in notices[0]
    assert "name it with categorical" in read_sites(TABLE).notices[0]


def test_new_sites_are_clamped_and_gaps_stay_gaps():
    frame, notices = habitat().predict(pd.DataFrame({"Rain": [TABLE.rain.max(), 7, None, -9999], "biome": 2}))
    assert frame.raw[1] == frame.raw[0] and frame.cloglog.isna().tolist() == [False, False, True, True]
    assert frame.clamped.tolist() == [False, True, False, False]
    assert "rows 2, 3" in notices[0] and "'rain' at 1 of 2" in notices[1]


def test_presences_at_one_place_count_once(tmp_path, capsys):
    table = pd.concat([TABLE, TABLE.iloc[[150] * 20]], ignore_index=True)
    once, every = habitat(table), Habitat(read_sites(table, categorical=["biome"], keep_duplicates=True))
    assert np.array_equal(once.point.mean, habitat().point.mean) and every.sites.present.sum() == 50
    assert "rows 180, 181" in once.notices[0] and "keep_duplicates=True" in once.notices[0]
    assert not every.notices and not habitat().notices
    unplaced = habitat(table.drop(columns=["lon", "lat"]))
    assert unplaced.sites.present.sum() == 50 and "duplicates" in unplaced.notices[0]
    unknown = table.assign(lon=table.lon.mask(table.index >= 150, -9999), lat=0.0)
    assert habitat(unknown).sites.present.sum() == 50

    table.to_csv(path := tmp_path / "sites.csv", index=False)
    for flags, said in (([], "--keep-duplicates keeps them"), (["--keep-duplicates"], "the 50 presences")):
        assert run(path, "--no-posterior", "--folds", 0, "--classes", "linear", *flags) == 0
        assert said in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("column", ["rain", "biome"])
@pytest.mark.parametrize("mark", [-9999, -32768, -3.4028235e38, -3.4e38, 9.96921e36, -1.7976931348623157e308])
def test_a_rasters_mark_for_no_data_is_a_gap(mark, column):
    table = TABLE.astype(float)
    table.loc[[3, 160], column] = mark
    model = habitat(table)
    assert np.array_equal(model.point.mean, habitat(TABLE.drop(index=[3, 160])).point.mean)
    assert f"rows 3, 160: a value is missing, or marked as no data by {mark:.10g}, in {column!r}" in model.notices[0]
    assert model.predict(table[2:4]).frame.cloglog.isna().tolist() == [False, True]


@pytest.mark.parametrize(("value", "scale", "said"), [(255, 100, 1), (-999, 30, 1), (-7777, 30, 1), (255, 250, 0)])
def test_a_value_that_may_be_such_a_mark_is_kept_and_named(value, scale, said):
    model = habitat(TABLE.assign(rain=(scale * TABLE.rain).mask(TABLE.index == 3, value)))
    assert [f"'rain', {value} stands far" in notice for notice in model.notices] == [True] * said
    assert len(model.sites.present) == len(TABLE)


def test_cross_validation_against_a_fit_by_hand():
    folds = TABLE.index.to_numpy() % 2
    row, test = habitat().cross_validate(folds).iloc[0], TABLE[folds == 0]
    raw = habitat(TABLE[folds == 1]).predict(test).frame.raw
    assert row.auc == approx(roc_auc_score(test.presence, raw))
    assert row.log_loss == approx(-np.log(raw[test.presence == 1] / raw.sum()).mean())
    assert row.gain == approx(np.log(len(test)) - row.log_loss)


def test_bands_against_a_grid():
    model = habitat(TABLE[["presence", "rain"]], classes=["linear"])
    curves = model.response_curves(ba.Emcee(2000).fit(model.posterior), level=0.8)
    f, w = (TABLE.rain - TABLE.rain.min()).to_numpy() / np.ptp(TABLE.rain), np.linspace(-3, 9, 2401)
    log_q = log_softmax(np.outer(w, f), axis=1)
    mass = softmax(log_q[:, 150:].sum(1) - model.posterior.l1 * np.abs(w))
    driest = 1 - np.exp(-np.exp(entr(np.exp(log_q)).sum(1) + log_q[:, f.argmin()]))
    first, mean = curves.iloc[0], mass @ driest
    effective = 1000  # 2000 draws taken from a chain worth 2000
    assert first.posterior_mean == approx(mean, abs=4 * np.sqrt(mass @ (driest - mean) ** 2 / effective))
    tails = [mass[driest < first.posterior_low].sum(), mass[driest > first.posterior_high].sum()]
    assert tails == approx([0.1, 0.1], abs=4 * np.sqrt(0.1 * 0.9 / effective))
    (ax,) = ba.plots.response_curves(curves, axes=Figure()).axes
    assert [line.get_ydata()[0] for line in ax.lines] == [first.cloglog, first.posterior_mean]
    with pytest.raises(ValueError, match="this habitat's posterior"):
        habitat().predict(fit=model.point)


def samples_with_data():
    table = TABLE.rename(columns={"lon": "dd long", "lat": "dd lat"})
    table.insert(0, "species", np.where(table.pop("presence"), "Aus_bus", "background"))
    return pd.concat([table[150:], table[:3].assign(species="Cus_dus")]), table[:150]


def test_samples_with_data_give_the_same_model():
    samples, background = samples_with_data()
    shuffled = background.iloc[:, [0, 1, 2, 4, 3]].rename(columns={"dd long": "x", "dd lat": "y"})
    sites = read_sites(samples, shuffled, species="aus bus", categorical=["biome"])
    assert Habitat(sites).point.mean == approx(habitat().point.mean, abs=1e-6)
    assert list(sites.coordinates) == ["dd long", "dd lat"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: read_sites(*samples_with_data()), "species to name .*'Aus_bus', 'Cus_dus'"),
        (lambda: read_sites(TABLE, presence="biome"), "1 for a presence"),
        (lambda: read_sites(TABLE[:151]), "at least two presences"),
        (lambda: read_sites(TABLE[["presence", "lon", "lat"]]), "at least one variable"),
        (lambda: read_sites(TABLE, coordinates=["lon"]), "two columns"),
        (lambda: habitat(classes=["threshold"]), "Choose from: linear"),
        (lambda: habitat().cross_validate(31), "at most 30"),
        (lambda: habitat().cross_validate(TABLE.presence), "Fold 0 must hold"),
        (lambda: habitat().predict(TABLE[["rain"]]), "column named 'biome'"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def run(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main(["habitat", *map(str, arguments)])
    return stopped.value.code


def test_the_command(tmp_path, capsys):
    table, out = tmp_path / "sites.csv", tmp_path / "out"
    TABLE.rename(columns={"rain": "=$rain^$"}).to_csv(table, index=False)
    options = table, "--categorical", "biome", "--classes", "linear", "--out", out
    assert run(*options, "--predict", table, "--min-ess", 200) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert all(part in said for part in ("Laplace distribution", "AUC", "Was Maxent's estimate enough?"))
    locations, predictions = pd.read_csv(out / "locations.csv"), pd.read_csv(out / "predictions.csv")
    assert locations.raw.tolist() == approx(habitat(classes=["linear"]).predict().frame.raw.tolist())
    assert predictions.posterior_high.tolist() == approx(locations.posterior_high.tolist())
    assert pd.read_csv(out / "weights.csv").feature[0] == "'=$rain^$"
    assert {path.stem for path in out.glob("*.png")} == {"locations", "predictions", "response-curves"}

    assert run(*options, "--no-posterior", "--folds", 0) == 0
    assert "posterior_mean" not in pd.read_csv(out / "locations.csv") and not (out / "predictions.csv").exists()
    assert run(table, "--predict", table) == 2 and "Add --out" in capsys.readouterr().err
