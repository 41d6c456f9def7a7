"""The Stan bridge, against closed forms."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import bayesapprox as ba
from bayesapprox.cli import main

stanli = pytest.importorskip("stanli")

COUNTS = """
data { int n; array[n] int<lower=0> y; real power; }
parameters { real<lower=0> rate; }  // model { in a comment }
transformed parameters { real gap = 1 / rate; }
model { rate ~ gamma(2, 1); target += power * poisson_lpmf(y | rate); }
generated quantities {
  int next = poisson_rng(rate);
  vector[n] log_lik;
  for (i in 1:n) log_lik[i] = poisson_lpmf(y[i] | rate);
}
"""
Y = np.array([3, 1, 4, 2, 5])
DATA = {"n": 5, "y": Y, "power": 1}


@pytest.fixture
def write(tmp_path):
    def write(text, name="model.stan"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def exact_draws(posterior):
    return ba.Approximation.from_draws(posterior, {"rate": stats.gamma(17, scale=1 / 6).rvs(4000, random_state=0)})


def test_later_blocks_are_variables_and_log_lik_gives_loo(write):
    fit = exact_draws(ba.from_stan(write(COUNTS), DATA))
    draws = fit.draws(4000)
    assert draws["gap"] == approx(1 / draws["rate"]) and draws["next"].var() == approx(17 / 6 + 17 / 36, rel=0.15)
    assert fit.loo().pointwise == approx(stats.nbinom(17 - Y, 5 / 6).logpmf(Y), abs=0.02)
    exported = fit.to_arviz()
    rate = exported.posterior["rate"].values[..., None]
    assert exported.log_likelihood["log_lik"].values == approx(stats.poisson.logpmf(Y, rate))


def test_a_sweep_on_workers_is_reported_and_saved(write, tmp_path):
    posterior = ba.from_stan(write(COUNTS), DATA, power="power")
    with ThreadPoolExecutor(2) as executor:
        result = ba.compare(posterior, ["map"], [0.5, 1], quantities=["gap"], executor=executor)
    result.report(tmp_path / "report.html")
    result.save(tmp_path / "result.nc")
    again = ba.load(tmp_path / "result.nc", model=posterior)
    assert again.reference(0.5).mean == approx(9.5 / 3.5, rel=0.02) and set(again.table.verdict) == {"off"}
    assert "written for Stan" in (tmp_path / "report.html").read_text()


def test_without_a_power_the_likelihood_is_not_tempered(write):
    posterior = ba.from_stan(write(COUNTS), DATA)
    assert ba.compare(posterior, ["map"]).table.beta.tolist() == [1]
    with pytest.raises(ba.NotApplicable, match=r"target \+= power"):
        posterior.at(0.5)


def test_matrices_and_arrays_keep_their_elements_in_place(write):
    program = """
        data { matrix[2, 3] at; }
        parameters { matrix<lower=0>[2, 3] m; array[2] vector[3] a; array[2] simplex[3] share; }
        model {
          for (i in 1:2) { m[i] ~ normal(at[i], 1); a[i] ~ normal(-at[i], 1); share[i] ~ dirichlet(at[i]' + 1); }
        }
    """
    at = np.arange(1.0, 7).reshape(2, 3)
    posterior = ba.from_stan(write(program), {"at": at})
    mode = ba.MAP().fit(posterior).mean.reshape(3, 2, 3)
    assert mode == approx(np.array([at, -at, at / at.sum(1, keepdims=True)]), abs=1e-4)
    assert posterior.names[1] == "m[1, 2]" and posterior.unconstrained().names[-1] == "share (coordinate 4)"


def test_a_model_without_its_text_has_the_same_density(write):
    """Its Jacobian is then found by differences, since its blocks cannot be cut off."""
    path = write("""
        parameters { simplex[3] share; real<lower=0, upper=share[1]> below; cov_matrix[2] cov; }
        model { share ~ dirichlet([2, 3, 4]'); below ~ normal(0, 1); cov ~ wishart(4, identity_matrix(2)); }
    """)
    posterior = ba.from_stan(stanli.bridgestan_model(stan_file=path))
    W = posterior.unconstrained().to_declared(np.random.default_rng(0).normal(size=(4, 6)))
    known = stats.dirichlet.logpdf(W[:, :3].T, [2, 3, 4]) + stats.norm.logpdf(W[:, 3])
    known += [stats.wishart.logpdf(w[4:].reshape(2, 2), 4, np.eye(2)) for w in W]
    assert np.diff(posterior.log_density(W)) == approx(np.diff(known), abs=1e-5)


@pytest.mark.parametrize(
    ("text", "data", "options", "message"),
    [
        (COUNTS.replace("int n;", "int n"), DATA, {}, r"(?s)Syntax error.*model\.stan"),
        (COUNTS, {"n": 5, "power": 1}, {}, "variable y"),
        (COUNTS, DATA | {"y": -Y}, {}, "-3"),
        (COUNTS, DATA, {"power": "n"}, "other than 1"),
        (COUNTS, DATA, {"power": "heat"}, "does not multiply"),
        ('parameters { real m; } model { reject("no good"); }', None, {}, "no good"),
        ("generated quantities { real m = 1; }", None, {}, "no parameters"),
    ],
)
def test_a_fault_is_named(write, text, data, options, message):
    with pytest.raises(ValueError, match=message):
        ba.from_stan(write(text), data, **options)


def test_the_command_line(write, capsys):
    data = write(json.dumps(DATA | {"y": Y.tolist()}), "data.json")
    with pytest.raises(SystemExit) as stopped:
        main(["compare", "--model", str(write(COUNTS)), "--data", str(data), "--methods", "map", "--json"])
    assert stopped.value.code == 0
    assert [(row["beta"], row["verdict"]) for row in json.loads(capsys.readouterr().out)] == [(1, "off")]
