import io
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesapprox as ba
from bayesapprox.cli import memory
from bayesapprox.core.errors import OutOfTime

ORINGS = ba.datasets.path("orings"), "--target", "damaged"
LAUNCH, ENGEL, PENGUINS = map(ba.datasets.path, ("orings-launch", "engel", "penguins"))
QUICK = "--betas", "1", "--methods", "map,laplace"
OWN_MODEL = """
import bayesapprox as ba
print("chatter")
line = ba.LeastSquares(ba.Curve(lambda w, X: w[0] + w[1] * X[:, 0], [0.0, 1.0], names=["a", "b"]), noise=100)
regularizer = ba.Ridge(1e-6)
"""


def test_the_demo_shows_the_shortcuts_disagreeing(run):
    done = run("compare", *ORINGS, "--test", LAUNCH, "--betas", "1/4,1", "--methods", "map,laplace,taylor", "--verbose")
    assert done.status == 0 and done.out.index("Positive class") < done.out.index("β = 1,") < done.out.index(
        "β = 0.25,"
    )
    lines = done.out.partition("at temperature = 31")[2].splitlines()[2:6]
    found = {line.split()[0]: float(line.split()[2]) for line in lines}
    assert found == pytest.approx({"reference": 0.9856, "map": 0.9992, "laplace": 0.961, "taylor": 0.9866}, abs=5e-4)
    assert "'no' is 1 in 69 by the reference, but map says 1 in 1,282, laplace says 1 in 26" in " ".join(
        done.out.split()
    )
    assert done.out.split("\n\n")[1].startswith("Use taylor for predictions.")
    assert not os.listdir()


def test_the_default_printout_is_short_and_has_the_coefficients(run):
    done = run("compare", *ORINGS, "--methods", "map,laplace,taylor", "--betas", "1/4,1,4", "--level", "0.8")
    assert (
        len(done.out.splitlines()) <= 30
        and done.out.startswith("Use taylor for predictions.")
        and "Model: logistic" in done.err
    )
    assert (
        done.out.index("times the odds of damaged = 'yes'") < done.out.index("Coefficients") < done.out.index("β = 1/4")
    )
    assert re.search(r"taylor +ok +ok +ok", done.out) and "80% interval" in done.out
    row = re.search(r"temperature +(\S+) +\S+ +(\S+) to (\S+) +(\S+) +(\S+) to (\S+)", done.out)
    # The slope's exact posterior, on a grid in the table's own units.
    table, (a, b) = ba.datasets.load("orings"), np.meshgrid(np.linspace(-6, 4, 200), np.linspace(-1, 0.2, 1200))
    F = a[..., None] + b[..., None] * (table.temperature - table.temperature.mean()).to_numpy()
    log_prior = -((a / 10) ** 2 + (b * table.temperature.std() / 2.5) ** 2) / 2
    mass = special.softmax(special.log_expit(np.where(table.damaged == "yes", F, -F)).sum(2) + log_prior).sum(1)
    exact = np.array([mass @ b[:, 0], *np.interp([0.1, 0.9], mass.cumsum() - mass / 2, b[:, 0])])
    assert list(map(float, row.groups())) == pytest.approx([*exact, *np.exp(exact)], abs=0.004)


def test_many_coefficients_give_way_to_the_screen(run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    X = np.random.default_rng(0).normal(size=(200, 41))
    table = pd.DataFrame(X[:, 1:]).add_prefix("x")
    table.assign(y=3 * table.x37 + X[:, 0]).to_csv("t.csv", index=False)
    out = run("compare", "t.csv", "--target", "y", "--methods", "map,closed-form", "--betas", "1").out
    assert len(out.splitlines()) == 30 and "are shown, of 42" in out and re.search(r"\n  x37 +[23]\.", out)


def test_a_shortcut_that_is_found_ok_is_not_advised_against():
    posterior = ba.from_table(ORINGS[0], "damaged", prior_sd=50).posterior
    assert "Check it with compare" in ba.Laplace().fit(posterior).warnings[0]
    for tolerance, verdict in [(0.1, "ok"), (0.001, "off")]:
        result = ba.compare(posterior, "laplace", 1, tolerance=tolerance)
        (row,) = result.records()
        assert row["verdict"] == verdict and bool(row["note"]) == (verdict == "off")
        assert "Check it" not in row["note"] + repr(result)


@pytest.mark.parametrize(
    "flags, method",
    [
        (["--target", "y"], "closed-form"),
        (["--target", "y", "--model", "absolute"], "nuts"),
        (["--target", "y", "--formula", "x + (1 | g)"], "corrected-marginal-laplace"),
        (["--target", "y", "--noise", "learn", "--method", "laplace"], "laplace"),
    ],
)
def test_fit_takes_a_shortcut_that_suits_the_model(run, flags, method):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=100), "g": list("ab") * 50})
    table.assign(y=2 * table.x + rng.normal(0, 0.1, 100)).to_csv("t.csv", index=False)
    out = run("fit", "t.csv", *flags).out
    assert f"by {method}," in out and float(re.search(r"change of (\S+) in y", out)[1]) == pytest.approx(2, abs=0.04)


@pytest.mark.parametrize("out, saved", [("my fit.nc", "my fit.nc"), ("out", "out/fit.nc")])
def test_fit_saves_for_predict_and_says_how_to_check_it(run, out, saved):
    flags = "--formula", "1 + temperature", "--prior-sd", "50", "--method", "laplace", "--beta", "1/2"
    done = run("fit", *ORINGS, *flags, "--out", out)
    assert "Warning: The " in done.out and "holds only at β = 1" in " ".join(done.out.split())
    (row,) = run(*shlex.split(done.out.splitlines()[-1])[1:], "--out", "checked", "--json").rows
    assert (row["method"], row["beta"], row["verdict"]) == ("laplace", 0.5, "off")
    assert ba.load(saved).mean == pytest.approx(ba.load("checked/laplace.nc").mean)
    assert run("predict", saved, LAUNCH, "--json").rows[0]["predicted"] == "yes"


def test_the_coefficients_intervals_can_be_what_is_judged(run, tmp_path):
    done = run("compare", *ORINGS, *QUICK, "--metric", "intervals", "--level", "0.95", "--out", "out", "--json")
    assert [(row["metric"], row["verdict"]) for row in done.rows] == [("intervals", "off")] * 2
    table = pd.read_csv("out/coefficients.csv", index_col=0)
    expected = ba.coefficients(ba.load("out/comparison.nc").reference(), level=0.95)
    assert table[expected.columns].to_numpy() == pytest.approx(expected.to_numpy())
    assert table["odds ratio low"].tolist() == pytest.approx([np.nan, np.exp(table.low.iloc[1])], nan_ok=True)
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert (tmp_path / "out/intervals.png").exists() and "is left out" not in page
    assert page.index("odds ratio") < page.index("<h2>Verdicts") and page.count("not about the model") == 1


@pytest.mark.parametrize("spread", [0, 1])
def test_the_model_is_doubted_only_when_it_fails(run, spread):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    pd.DataFrame({"x": x, "n": rng.poisson(np.exp(2 + x / 3 + spread * rng.normal(size=200)))}).to_csv(
        "t.csv", index=False
    )
    said = " ".join(run("compare", "t.csv", "--target", "n", "--model", "poisson", *QUICK).out.split())
    assert ("overdispersed" in said) == ("--model negative-binomial" in said) == ("Warning" in said) == bool(spread)


def test_predict_has_intervals_though_a_point_is_good_enough(run):
    done = run("compare", *ORINGS, "--methods", "map", "--betas", "1", "--tolerance", "0.2", "--out", "out")
    assert "map is the cheapest" in done.out
    done = run("predict", "out/comparison.nc", LAUNCH, "--json")
    assert "From the reference" in done.err and done.rows[0]["P(yes) low"] == pytest.approx(0.94, abs=0.01)


def test_json_is_strict_and_is_the_librarys_table(run):
    options = "--betas", "2", "--methods", "closed-form,laplace", "--metric", "max-tv", "--tolerance", "0.2"
    done = run("compare", *ORINGS, *options, "--tempering", "energy,likelihood", "--prior-sd", "1", "--json")
    posterior = ba.from_table(ORINGS[0], "damaged", prior_sd=1).posterior
    expected = ba.compare(posterior, "laplace", 2, temperings=["energy", "likelihood"], metric="max-tv").table
    assert [row["error"] for row in done.rows] == [None, expected.error[0], None, expected.error[1]]
    assert [row["verdict"] for row in done.rows] == ["inapplicable", "ok"] * 2
    assert "Model: logistic" in done.err


def test_from_a_published_table_to_a_report_and_predictions(run, tmp_path):
    options = "--target", "species", "--features", "bill_length_mm, sex", "--holdout", "0.2", "--out", "out"
    done = run("compare", PENGUINS, *options, *QUICK, "--max-evaluations", "30000")
    assert done.status == 0 and "Scores on 67 held-out rows" in done.out
    assert {"table.csv", "scores.csv", "calibration.png", "where.png", "map.nc"} < set(os.listdir("out"))
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "--holdout 0.2" in page and "Gentoo:sex[male]" in page and "is left out" not in page

    (tmp_path / "new.csv").write_text("Sex;bill_length_mm;tag\nMALE;37,5;=1+1\nfemale;;b\n")
    done = run("predict", "out/laplace.nc", "new.csv")
    table = pd.read_csv(io.StringIO(done.out))
    assert table.predicted[0] == "Adelie" and table["P(Adelie) low"][0] > 0.9 and pd.isna(table.predicted[1])
    assert table.tag[0] == "'=1+1" and "Left out 1 of 2 rows" in done.err
    chosen = run("predict", "out/comparison.nc", "new.csv", "--method", "laplace", "--json")
    assert [row["P(Adelie)"] for row in chosen.rows] == [pytest.approx(table["P(Adelie)"][0]), None]
    assert "Its verdict was" in chosen.err

    for contents, word in [("sex\nmale\n", "bill_length_mm"), ("sex,bill_length_mm\nchick,40\n", "chick")]:
        (tmp_path / "bad.csv").write_text(contents)
        done = run("predict", "out/laplace.nc", "bad.csv")
        assert done.status == 2 and word in done.err
    assert run("predict", "out/laplace.nc", "new.csv", "--out", "bad.csv").status == 2
    assert run("predict", "out/laplace.nc", "new.csv", "--out", "good.csv").out == ""
    assert pd.read_csv("good.csv").equals(table)


def test_error_bars_and_several_conventions_reach_the_predictions(run, tmp_path):
    ba.datasets.load("engel").assign(bar=100).to_csv("bars.csv", index=False)
    (tmp_path / "new.csv").write_text("income,bar\n900,50\n")
    options = "--noise", "bar", "--test", "new.csv", "--betas", "4", "--tempering", "energy,posterior", "--out", "out"
    done = run("compare", "bars.csv", "--target", "foodexp", "--methods", "map,closed-form", *options)
    assert "at income = 900, bar = 50" in done.out
    for flags, sd in [((), 50 / np.sqrt(4)), (("--tempering", "posterior"), 50)]:
        done = run("predict", "out/comparison.nc", "new.csv", "--beta", "4", "--method", "map", "--json", *flags)
        assert done.rows[0]["sd"] == pytest.approx(sd) and "--method closed-form" in done.err


def test_trials_frequencies_and_a_baseline_reach_the_coefficients_and_predictions(run, tmp_path):
    (tmp_path / "t.csv").write_text("arm,cured,treated,clinics\na,10,40,3\nb,30,40,2\n")
    flags = "--target", "cured", "--trials", "treated", "--frequency", "clinics", "--baseline", "arm=b"
    done = run("compare", "t.csv", *flags, *QUICK, "--prior-sd", "100", "--out", "out")
    row = pd.read_csv("out/coefficients.csv", index_col=0).loc["arm[a]"]
    assert "baseline: 'arm[b]'" in " ".join(done.out.split()) and "is left out" not in Path(
        "out/report.html"
    ).read_text("utf-8")
    assert (row["odds ratio"], row.sd) == pytest.approx((1 / 9, np.sqrt(1 / 30 + 1 / 90 + 1 / 60 + 1 / 20)), rel=0.03)
    (tmp_path / "new.csv").write_text("arm,treated\na,100\n")
    assert run("predict", "out/comparison.nc", "new.csv", "--json").rows[0]["predicted"] == pytest.approx(25, abs=0.3)


def test_a_logged_target_is_predicted_in_its_own_units(run, tmp_path):
    flags = "--formula", "log(foodexp) ~ log(income)", "--noise", "0.5", "--methods", "map", "--betas", "1"
    assert run("compare", ENGEL, "--target", "foodexp", *flags, "--out", "out").status == 0
    (tmp_path / "new.csv").write_text("income\n1000\n")
    (row,) = run("predict", "out/map.nc", "new.csv", "--json").rows
    table = np.log(ba.datasets.load("engel"))
    exact = stats.lognorm(0.5, scale=np.exp(np.polyval(np.polyfit(table.income, table.foodexp, 1), np.log(1000))))
    found = [row[name] for name in ("predicted", "sd", "low", "high")]
    assert found == pytest.approx([exact.mean(), exact.std(), *exact.interval(0.9)], rel=0.002)


def test_groups_are_reported_and_a_new_one_is_less_certain(run, tmp_path):
    rng, effects = np.random.default_rng(0), np.linspace(-30, 30, 6)
    table = pd.DataFrame({"g": np.repeat([*"abcdef"], 8), "y": 100 + rng.normal(np.repeat(effects, 8), 2)})
    table.to_csv("t.csv", index=False)
    flags = "--formula", "(1 | g)", "--group-sd", "2", "--methods", "mle", "--betas", "1", "--out", "out"
    done = run("compare", "t.csv", "--target", "y", *flags)
    assert "sd(intercept|g)" in done.out and "with mean 2" in " ".join(done.err.split()) and "Warning" not in done.out
    found = pd.read_csv("out/groups.csv", index_col="group")["mean"]
    assert (found - found.mean()).to_numpy() == pytest.approx(table.groupby("g").y.mean() - table.y.mean(), abs=0.3)
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "<h2>The groups" in page and "is left out" not in page
    (tmp_path / "new.csv").write_text("g\nf\nz\n")
    known, new = run("predict", "out/comparison.nc", "new.csv", "--json").rows
    assert (known["predicted"], new["predicted"]) == pytest.approx((130, 100), abs=3) and new["sd"] > 5 * known["sd"]


def test_a_model_that_holds_its_own_data_needs_no_table(run, tmp_path):
    source = "import bayesapprox as ba\nbell = ba.LogDensity(lambda w: -(w[0] - 3) ** 2 / 8, [0.0], names=['mass'])"
    (tmp_path / "mine.py").write_text(source)
    done = run("compare", "--model", "mine.py:bell", *QUICK, "--out", "out")
    assert "laplace is the cheapest" in done.out and re.search(r"mass +3.00 +2.00 +-0.(29|30) to 6.(29|30)", done.out)
    assert "--noise describes a table" in run("compare", "--model", "mine.py:bell", "--noise", "1").err


def test_without_a_reference_a_point_is_shown_as_unchecked_and_with_no_interval(run):
    out = run("compare", *ORINGS, "--betas", "1", "--methods", "mle", "--max-evaluations", "100").out
    assert "by mle, unchecked" in out and re.search(r"temperature +-0.23216 +0.79282\n", out)


def test_a_beta_that_is_refused_whole_says_why_once(run):
    pd.DataFrame({"n": [0, 3, 1, 9, 2, 14]}).to_csv("t.csv", index=False)
    out = run(
        "compare", "t.csv", "--target", "n", "--model", "negative-binomial", "--methods", "map", "--betas", "1,2,4"
    ).out
    assert "At β = 2, 4:" in out and " ".join(out.split()).count("--tempering likelihood") == 1


def test_cross_validation(run):
    out = run("compare", *ORINGS, *QUICK, "--folds", "3").out
    expected = ba.cross_validate(ba.from_table(ORINGS[0], "damaged").posterior, "map", folds=3).table.log_loss[0]
    assert float(out.partition("3 folds of 23 rows")[2].splitlines()[2].split()[1]) == pytest.approx(expected, abs=0.01)


def test_a_model_from_the_users_file(run, tmp_path):
    (tmp_path / "mine.py").write_text(OWN_MODEL)
    (tmp_path / "new.csv").write_text("income\n1000\n")
    done = run(
        "compare", ENGEL, "--target", "foodexp", "--model", "mine.py:line", "--test", "new.csv", *QUICK, "--json"
    )
    assert done.rows[1]["verdict"] == "ok" and "the regularizer given" in done.err

    own = {}
    exec(OWN_MODEL.replace("print", "str"), own)
    for name, regularizer in {"fit.nc": own["regularizer"], "flat.nc": None}.items():
        ba.MAP().fit(ba.from_table(ENGEL, "foodexp", model=own["line"], regularizer=regularizer).posterior).save(name)
    assert "do not give the log density" in run("predict", "flat.nc", "new.csv", "--model", "mine.py:line").err
    assert "--model FILE.py:NAME" in run("predict", "fit.nc", "new.csv").err
    done = run("predict", "fit.nc", "new.csv", "--model", "mine.py:line", "--json")
    assert done.rows[0]["predicted"] == pytest.approx(632.654, abs=0.01)

    assert "Its models are 'line'" in run("compare", *ORINGS, "--model", "mine.py:curve").err
    (tmp_path / "mine.py").write_text("\n1 / 0")
    assert "at line 2: ZeroDivisionError" in run("compare", *ORINGS, "--model", "mine.py:line").err


def test_choosing_beta_finds_the_true_noise(run, tmp_path):
    rows = run("choose-beta", ENGEL, "--target", "foodexp", "--noise", "228", "--json", "--out", "out").rows
    (best,) = [row for row in rows if row["best"]]
    assert best["beta"] == pytest.approx(4, rel=0.1)
    assert best["score"] == pytest.approx(-235 * np.log(114 * np.sqrt(2 * np.pi * np.e)), rel=0.01)
    assert (tmp_path / "out/beta.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "arguments, word",
    [
        (["compare", "absent.csv", "--target", "y"], "absent.csv"),
        (["compare", ORINGS[0], "--target", "\x1b[2Jy"], "'temperature'"),
        (["compare", *ORINGS, "--betas", "1,hot"], "--betas"),
        (["compare", *ORINGS, "--betas", "0"], "beta"),
        (["compare", *ORINGS, "--methods", "laplce"], "laplace"),
        (["compare", *ORINGS, "--tempering", "energy,cold"], "likelihood"),
        (["compare", *ORINGS, "--folds", "24"], "--folds"),
        (["compare", *ORINGS, "--model", "mine.py"], "FILE.py:NAME"),
        (["compare", *ORINGS, "--out", ORINGS[0]], "folder"),
        (["compare", ORINGS[0]], "--target"),
        (["compare", *ORINGS, "--folds", "1"], "--folds"),
        (["compare", *ORINGS, "--methods", "map,MAP"], "--methods"),
        (["compare", *ORINGS, "--max-evaluations", "0"], "--max-evaluations"),
        (["compare", *ORINGS, "--max-seconds", "0"], "--max-seconds"),
        (["compare", *ORINGS, "--level", "90"], "--level"),
        (["compare", *ORINGS, "--baseline", "cold"], "COLUMN=LEVEL"),
        (["compare", *ORINGS, "--seed", "x"], "--seed"),
        (["choose-beta", *ORINGS, "--by", "safebayes"], "likelihood"),
        (["choose-beta", *ORINGS, "--by", "held-out"], "--holdout"),
        (["fit", *ORINGS, "--beta", "1,2"], "one number"),
        (["fit", *ORINGS, "--method", "closed-form"], "closed-form"),
        (["fit", *ORINGS, "--out", "fit.csv"], "fit.nc"),
        (["predict", ORINGS[0], LAUNCH], "netCDF"),
    ],
)
def test_bad_input_exits_2_with_a_message(run, arguments, word):
    done = run(*arguments)
    assert done.status == 2 and word in done.err and "\x1b" not in done.err


@pytest.mark.parametrize("command", ["fit", "compare", "choose-beta", "predict", "habitat"])
def test_the_manual_names_every_flag(run, command):
    page = "habitats" if command == "habitat" else "command-line"
    manual = (Path(__file__).parents[2] / f"docs/{page}.md").read_text(encoding="utf-8")
    flags = set(re.findall(r"^  (--[\w-]+)", run(command, "--help").out, re.MULTILINE))
    assert "--out" in flags and flags - {"--help"} <= set(re.findall(r"--[\w-]+", manual))


def test_refusals_come_before_the_work(run, tmp_path, monkeypatch):
    monkeypatch.setattr(ba, "compare", pytest.fail)
    (tmp_path / "table.csv").write_text("mine")
    done = run("compare", *ORINGS, "--out", ".")
    assert done.status == 2 and "'table.csv'" in done.err and os.listdir() == ["table.csv"]
    monkeypatch.setattr(memory, "installed", lambda: 10**8)
    done = run("compare", *ORINGS)
    assert done.status == 2 and "GB of memory" in done.err


def test_ctrl_c_exits_quietly(run, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(ba.MAP, "fit", interrupt)
    assert run("compare", *ORINGS, "--out", "out").status == 130
    assert not os.listdir()


def test_a_run_that_is_out_of_time_writes_what_it_has_and_can_go_on(run, monkeypatch):
    fit = ba.MAP.fit

    def slow(self, posterior, seed):
        if posterior.beta == 2:
            raise OutOfTime
        return fit(self, posterior, seed)

    monkeypatch.setattr(ba.MAP, "fit", slow)
    done = run("compare", *ORINGS, "--methods", "map", "--betas", "1,2", "--max-seconds", "1000", "--out", "out")
    assert done.status == 0 and re.search(r"map +ok +unsure", done.out) and "At β = 2: --max-seconds" in done.out
    assert ba.load("out/comparison.nc").table.verdict.tolist() == ["ok", "unsure"] and os.listdir("out/.unfinished")


def test_an_interrupted_run_resumes_from_its_folder(run, monkeypatch):
    fit, fitted = ba.MAP.fit, []

    def counted(self, posterior, seed):
        fitted.append(posterior.beta)
        if fitted == [1, 2]:
            raise KeyboardInterrupt
        return fit(self, posterior, seed)

    monkeypatch.setattr(ba.MAP, "fit", counted)
    arguments = "compare", *ORINGS, "--methods", "map", "--betas", "1,2", "--json"
    stopped = run(*arguments, "--out", "out")
    assert stopped.status == 130 and os.listdir("out") == [".unfinished"] and "resumes from" in stopped.err
    assert [row["verdict"] for row in json.loads(stopped.out)] == ["ok", "unsure"]
    resumed = run(*arguments, "--out", "out")
    assert fitted == [1, 2, 2] and ".unfinished" not in os.listdir("out")
    assert [row["error"] for row in resumed.rows] == [row["error"] for row in run(*arguments, "--jobs", "2").rows]


@pytest.mark.parametrize(
    "arguments, unwanted, word",
    [
        (["--help"], "pandas matplotlib scipy.stats", "values of beta"),
        ([*ORINGS, *QUICK], "matplotlib jinja2 h5netcdf h5py arviz emcee formulaic", "Is each method within"),
        ([*ORINGS, "--methods", "map", "--json"], "matplotlib xarray h5py formulaic scipy.stats", '"verdict"'),
    ],
    ids=["help", "run", "json"],
)
def test_a_fresh_process_on_an_ascii_console_imports_only_what_it_needs(arguments, unwanted, word):
    # Wherever the optional arviz-base is installed, arviz-stats loads it and matplotlib. That import is not ours.
    program = (
        "import atexit, sys; sys.modules['arviz_base'] = None; from bayesapprox.cli import main; "
        f"atexit.register(lambda: print(set({unwanted.split()}) & set(sys.modules))); main()"
    )
    command = [sys.executable, "-c", program, "compare", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0 and word in done.stdout and done.stdout.endswith("set()\n"), done.stderr
    assert done.stdout.isascii()
