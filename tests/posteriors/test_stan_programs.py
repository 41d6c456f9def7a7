"""The parts of the Stan language, and the forms of data, that a bridge can get wrong in silence."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import bayesapprox as ba
from bayesapprox.comparison.stationarity import contradiction
from bayesapprox.storage.arviz import groups

stanli = pytest.importorskip("stanli")


@pytest.fixture
def stan(tmp_path):
    def stan(text, data=None, **options):
        (tmp_path / "model.stan").write_text(text)
        return ba.from_stan(tmp_path / "model.stan", data, **options)

    return stan


@pytest.mark.parametrize(
    ("declaration", "shape", "wrong"),
    [
        ("matrix<lower=0>[n, 2] x", (3, 2), [(2, 3), (6,), (3, 2, 1)]),
        ("array[n, n - 1] int other, x", (3, 2), [(2, 3), (6,)]),
        ("array[2] row_vector[max({n, 1})] x", (2, 3), [(3, 2)]),
        ("array[2] matrix[n, 4] x", (2, 3, 4), [(2, 4, 3), (6, 4)]),
        ("vector[n + 1] x", (4,), [(2, 2), (4, 1)]),
        ("real x", (), [(1,)]),
        ("array[1] matrix[n - 1, 2] x", (1, 2, 2), [(2, 2)]),
    ],
)
def test_data_must_have_the_declared_shape(stan, declaration, shape, wrong):
    text = f"data {{ int n; /* vector[9] x; */ {declaration}; }} parameters {{ real m; }} model {{ m ~ normal(0, 1); }}"
    data = {"n": 3, "other": np.ones((3, 2), int), "unused": "text"}
    posterior = stan(text, data | {"x": np.ones(shape, int)})
    for each in wrong:
        with pytest.raises(ValueError, match="declares 'x' with shape"):
            stan(text, data | {"x": np.ones(each, int)})
        with pytest.raises(ValueError, match="declares 'x' with shape"):
            posterior.with_data(x=np.ones(each, int))


MEAN = "data { array[3] real y; real top; } parameters { real<upper=top> m; } model { y ~ normal(m, 1); }"


@pytest.mark.parametrize(
    "y", [(1, 2, 3), range(1, 4), pd.array([1, 2, 3], "Int64"), pd.Series([1.0, 2, 3], dtype=object)]
)
def test_any_sequence_serves_as_data(stan, y):
    assert ba.MAP().fit(stan(MEAN, {"y": y, "top": np.inf})).mean == approx(2)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (pd.Series([1, pd.NA, 3], dtype=object), r"y\[2\] is missing"),
        (pd.Series([1, pd.NA, 3], dtype="Int64"), r"y\[2\] is missing"),
        ([1, 2, None], r"y\[3\] is missing"),
        (np.ma.masked_less([1, 2, 3], 2), r"y\[1\] is missing"),
        ([1, "two", 3], r"y\[2\] is 'two'"),
        ([[1], [2, 3]], "rectangular"),
    ],
)
def test_a_fault_in_the_data_is_located(stan, y, message):
    with pytest.raises(ValueError, match=message):
        stan(MEAN, {"y": y, "top": 9})


@pytest.mark.parametrize(
    "text",
    [
        "parameters { complex z; }",
        "data { tuple(real, int) pair; } parameters { real m; }",
        "parameters { real u; } transformed parameters { jacobian += u; }",
    ],
)
def test_what_stanli_lacks_is_not_blamed_on_the_data(stan, text):
    with pytest.raises(ValueError, match=r"cannot run 'model'\. Compile the program with BridgeStan"):
        stan(text, {"pair": (1.0, 2)})


def test_a_quantity_that_throws_spoils_only_itself(stan, tmp_path):
    (tmp_path / "helpers.stan").write_text("real twice(real x) { return 2 * x; }")
    posterior = stan("""
        functions {
          #include helpers.stan
        }
        parameters { real a; }
        transformed parameters { real double_a = twice(a); }
        model { a ~ normal(0, 1); }
        generated quantities {
          array[2] int<lower=0> counts;
          vector[2] log_lik, noisy;
          tuple(real, real) pair = (a, a);
          for (i in 1:2) {
            real level = a * i;
            if (i == 1) log_lik[i] = -level; else log_lik[i] = level;
            counts[i] = poisson_log_rng(level);
            noisy[i] = normal_rng(level, 1);
          }
          real total = sum(noisy), events = sum(counts);
        }""")
    a = np.array([0.5, 40, -1, 50])
    found = posterior.variables(a[:, None])
    assert found["double_a"] == approx(2 * a) and found["log_lik"] == approx(np.outer(a, [-1, 2]))
    assert found["total"] == approx(found["noisy"].sum(1)) and found["total"] == approx(3 * a, abs=6)
    assert np.isnan(found["events"]).tolist() == [False, True, False, True]
    assert set(posterior.random_variables) == {"counts", "noisy", "total", "events"}
    assert "pair" in " ".join(posterior.describe())


def test_a_random_quantity_has_its_spread_under_a_point_and_on_a_lattice(stan):
    posterior = stan("""parameters { real m; } model { m ~ normal(3, 0.05); }
        generated quantities { real next = normal_rng(m, 2); real fixed = 2 * m; }""")
    quantities = {"next": "next", "high": lambda v: v["next"] > 5, "fixed": "fixed"}
    summary = ba.MAP().fit(posterior).summary(quantities=quantities)
    assert summary.loc["next", "sd"] == approx(2, rel=0.02) and summary.loc["fixed", "sd"] == approx(0, abs=1e-9)
    assert summary.loc["high", "mean"] == approx(stats.norm.sf(1), abs=0.01)
    assert set(ba.compare(posterior, ["map", "laplace"], quantities=["next"]).table.verdict) == {"ok"}
    assert ba.compare(posterior, ["map"], quantities=["fixed"]).table.verdict[0] == "off"


def test_a_declared_jacobian_is_left_out_of_the_mode_and_is_never_tempered(stan):
    posterior = stan("""
        functions { real penalised_lp(real x) { if (x > 0) target += -x; return x; } }
        parameters { real u; }
        transformed parameters { real s = penalised_lp(lower_bound_jacobian(u, 0)); }
        model { s ~ gamma(3, 1); }""")
    assert np.exp(ba.MAP().fit(posterior).mean) == approx(1, rel=1e-4)
    u = np.array([-1, 0.3, 1])
    hot = posterior.at(0.5, tempering="posterior").unconstrained()
    assert np.diff(hot.log_density(u[:, None])) == approx(
        np.diff(0.5 * stats.gamma(3, scale=0.5).logpdf(np.exp(u)) + u)
    )


def test_a_declared_jacobian_that_cannot_be_told_apart_is_refused():
    text = "parameters { real u; } transformed parameters { real s = lower_bound_jacobian(u, 0); }"
    with pytest.raises(ValueError, match="its own Jacobian"):
        ba.from_stan(stanli.bridgestan_model(stan_code=text))


def test_unit_vectors_have_a_mode_and_their_exact_draws_are_a_reference(stan):
    posterior = stan("""parameters { real<lower=0> s; array[2] unit_vector[3] m; }
        model { s ~ lognormal(0, 0.1); target += 200 * m[1, 1] - 300 * m[2, 3]; }""")
    assert ba.MAP().fit(posterior).mean[1:] == approx([1, 0, 0, 0, 0, -1], abs=1e-4)
    rng = np.random.default_rng(0)

    def draws(scale):
        vectors = [stats.vonmises_fisher([1, 0, 0], 200 * scale), stats.vonmises_fisher([0, 0, -1], 300 * scale)]
        return {"s": rng.lognormal(0, 0.1, 20000), "m": np.stack([each.rvs(20000, rng) for each in vectors], 1)}

    across = {"across": lambda v: v["m"][:, :, 1]}
    assert ba.compare(posterior, ["laplace"], quantities=across, reference=draws(1)).table.verdict[0] == "ok"
    assert ba.compare(posterior, ["laplace"], quantities=across, reference=draws(3)).table.verdict[0] == "unsure"


def test_the_constants_of_a_matrix_are_no_events_but_an_unseen_event_is(stan):
    posterior = stan("""parameters { cholesky_factor_corr[2] L; } model { L ~ lkj_corr_cholesky(80); }
        generated quantities { matrix[2, 2] R = L * L'; int never = L[2, 1] > 0.999; }""")
    exact = 2 * stats.beta(80, 80).rvs(20000, random_state=0) - 1
    reference = {"L": np.array([[1 + 0 * exact, 0 * exact], [exact, np.sqrt(1 - exact**2)]]).transpose(2, 0, 1)}
    verdicts = [
        ba.compare(posterior, ["laplace"], quantities=[name], reference=reference).table.verdict[0]
        for name in ("R", "never")
    ]
    assert verdicts == ["ok", "unsure"]


@pytest.mark.parametrize("extra", ["", "simplex[2] share;"])
def test_draws_rounded_onto_a_bound_are_told_from_draws_clipped_there(stan, extra):
    posterior = stan(f"parameters {{ real<lower=1, upper=2> q; {extra} }} model {{ q - 1 ~ beta(20, 0.15); }}")
    rng = np.random.default_rng(0)
    share = rng.dirichlet([1, 1], 8000)
    exact = 1 + rng.beta(20, 0.15, 8000)

    def fault(q):
        W = np.c_[q.round(5), share][:, : len(posterior.names)]
        return contradiction(posterior, W, len(W), rng)

    assert (exact.round(5) == 2).mean() > 0.2 and fault(exact) is None
    assert fault(np.where(rng.random(8000) < 0.3, 2, exact))


def test_draws_rounded_onto_the_edge_of_a_simplex_or_a_moving_bound_are_read(stan):
    posterior = stan("""parameters { simplex[3] share; real a; real<lower=a> b; }
        transformed parameters { real gap = b - a; }
        model { share ~ dirichlet([0.3, 5, 5]'); a ~ normal(0, 1); gap ~ gamma(0.3, 1); }""")
    rng = np.random.default_rng(0)
    a = rng.normal(size=4000)
    W = np.c_[rng.dirichlet([0.3, 5, 5], 4000), a, a + rng.gamma(0.3, size=4000)].round(5)
    assert (W[:, 0] == 0).mean() > 0.02 and (W[:, 3] == W[:, 4]).mean() > 0.02
    assert ba.Approximation.from_draws(posterior, W).draws()["gap"].mean() == approx(0.3, abs=0.04)
    assert contradiction(posterior, W, len(W), rng) is None
    W[::3, 4] = W[::3, 3]
    assert contradiction(posterior, W, len(W), rng)


def test_init_may_name_some_parameters_whose_bounds_depend_on_each_other(stan):
    text = """parameters { real a; real<lower=a> b; matrix<lower=0>[2, 2] m; simplex[3] s; }
        model { a ~ normal(0, 1e4); b ~ normal(0, 1e4); }"""
    m = np.array([[1.0, 2], [3, 4]])
    assert stan(text, init={"a": 500, "m": m}).init == approx([500, 501, 1, 2, 3, 4, 1 / 3, 1 / 3, 1 / 3])
    assert stan(text, init={"b": -5, "a": -9, "s": [0.2, 0.3, 0.5]}).init[[0, 1, 8]] == approx([-9, -5, 0.5])
    for init, message in [({"b": -1}, "inside"), ({"c": 1}, "names 'c'"), ({"s": [0.5, 0.5]}, r"shape \(3,\)")]:
        with pytest.raises(ValueError, match=message):
            stan(text, init=init)


def test_a_model_compiled_without_threads_is_called_by_one_thread_at_a_time(stan, monkeypatch):
    import bridgestan

    from bayesapprox.posteriors.libraries.stan import model

    inside = threading.Semaphore()
    overlaps = []

    def watched(function):
        def call(*arguments):
            alone = inside.acquire(blocking=False)
            overlaps.append(not alone)
            threading.Event().wait(0.002)
            status = function(*arguments)
            if alone:
                inside.release()
            return status

        return call

    def overlapping():
        free = stan("parameters { real m; } model { m ~ normal(0, 1); }").unconstrained()
        overlaps.clear()
        with ThreadPoolExecutor(2) as executor:
            list(executor.map(free.gradients, np.ones((2, 10, 1))))
        return any(overlaps)

    real = model._library(str(stanli._runtime_lib_path()))
    names = "bs_log_density", "bs_log_density_gradient", "bs_param_constrain", "bs_param_unconstrain"
    library = SimpleNamespace(**{name: watched(getattr(real, name)) for name in names})
    monkeypatch.setattr(model, "_library", lambda path: library)
    assert overlapping()
    monkeypatch.setattr(bridgestan.StanModel, "model_info", lambda self: "STAN_THREADS=false")
    assert not overlapping()


def test_the_columns_of_tuples_and_complex_numbers_are_read(tmp_path, monkeypatch):
    """stanli has neither, so a model of six numbers is given the labels that a compiled one would have."""
    import bridgestan

    labels = ["t.1:1", "t.2:1", "z.1.real", "z.2.real", "p:2.1", "w.imag"]
    for method in "param_names", "param_unc_names":
        monkeypatch.setattr(bridgestan.StanModel, method, lambda self, **options: labels)
    posterior = ba.from_stan(stanli.bridgestan_model(stan_code="parameters { vector[6] v; }"))
    draws = np.random.default_rng(0).normal(size=(9, 6))
    for columns in labels, ["t[1].1", "t[2].1", "z[1,real]", "z[2,real]", "p.2[1]", "w[imag]"]:
        table = pd.DataFrame(draws, columns=columns).iloc[:, ::-1]
        assert ba.Approximation.from_draws(posterior, table).mean == approx(draws.mean(0))


COUNTS = """data { int n; array[n] int Y; } parameters { real<lower=0> rate; } model { Y ~ poisson(rate); }
    generated quantities { array[n] int y_rep = poisson_rng(rep_vector(rate, n)); }"""


def test_the_samplers_statistics_are_thinned_with_its_draws(stan):
    fit = ba.NUTS(min_ess=400).fit(stan("parameters { vector[2] m; } model { m ~ normal(0, 1); }"))
    fit.sample_stats["diverging"][0, 1] = True
    found = groups(fit, 4000, np.random.default_rng(0), weights=400)
    assert found["posterior"].sizes["draw"] < fit.chains.shape[1] and found["sample_stats"]["diverging"].sum() == 1
    # The kinetic energy is positive, which it would often not be if a statistic belonged to another draw.
    assert (found["sample_stats"]["energy"].values > np.square(found["posterior"]["m"].values).sum(2) / 2 - 0.3).all()


def test_stanlis_fits_are_judged_and_replicates_reach_arviz(stan):
    data = {"n": 4, "Y": [300, 410, 380, 350]}
    posterior = stan(COUNTS, data)
    peer = stanli.Model(stan_code=COUNTS, data=data)
    result = ba.compare(
        posterior,
        {"mode": peer.optimize(), "laplace": ba.Laplace()},
        reference=peer.sample(seed=1, samples=3000, refresh=0),
    )
    assert result.table.verdict.tolist() == ["off", "ok"] and result.reference().mean == approx(1441 / 4, abs=1)
    exported = result.fit("laplace").to_arviz()
    replicates = exported["posterior_predictive"]["Y"]
    assert exported["observed_data"]["Y"].values.tolist() == data["Y"] and replicates.dtype.kind == "i"
    assert replicates.dims[2:] == exported["observed_data"]["Y"].dims and replicates.values.var() == approx(
        450, rel=0.1
    )


def test_generated_quantities_see_each_kind_of_parameter_as_it_is(stan):
    declarations = {
        "m": ("array[2] matrix<lower=0>[2, 3]", "array[2] matrix[2, 3]"),
        "L": ("cholesky_factor_corr[3]", "matrix[3, 3]"),
        "F": ("cholesky_factor_cov[3, 2]", "matrix[3, 2]"),
        "s": ("array[2, 2] simplex[3]", "array[2, 2] vector[3]"),
        "r": ("row_vector<upper=1>[2]", "row_vector[2]"),
        "a": ("array[2, 3] real<multiplier=2>", "array[2, 3] real"),
        "x": ("real<lower=-1, upper=1>", "real"),
    }
    parameters = "".join(f"{kind} {name};" for name, (kind, _) in declarations.items())
    copies = "".join(f"{kind} copy_{name} = {name};" for name, (_, kind) in declarations.items())
    posterior = stan(f"parameters {{ vector[0] none; {parameters} }} model {{}} generated quantities {{ {copies} }}")
    free = posterior.unconstrained()
    variables = posterior.variables(free.to_declared(np.random.default_rng(0).normal(size=(5, len(free.space)))))
    for name in declarations:
        assert variables[f"copy_{name}"] == approx(variables[name]), name


def test_a_summary_lists_the_small_quantities_that_are_not_random(stan):
    posterior = stan("""
        parameters { real m; } transformed parameters { real twice = 2 * m; } model { m ~ normal(1, 1); }
        generated quantities {
          real shifted = m - 3; real next = normal_rng(m, 1); real log_lik = -m; real root = sqrt(m);
          vector[50] fitted = rep_vector(m, 50);
        }""")
    fit = ba.Laplace().fit(posterior)
    summary = fit.summary()
    assert list(summary.index) == ["m", "twice", "shifted", "root"]
    assert list(summary.loc["shifted"]) == approx([-2, 1, *stats.norm.interval(0.9, -2)], abs=0.01)
    assert summary.loc["root"].isna().all()
    assert list(fit.summary(quantities=["next"]).index) == ["m", "next"]
