"""Hard posteriors written for NumPyro: a whole verdict on Laplace, and sampling, against NumPyro's NUTS and nutpie.

Each model's two cold runs have a process of their own, so that they pay for compiling. An effective sample size is the
least bulk or tail ESS over the weights. Warm times leave out compiling, include tuning, and are means
over five seeds.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax.flatten_util import ravel_pytree
from numpyro import factor, sample

import bayesapprox as ba
from bayesapprox.numerics.diagnostics import mixing
from experiments import common

ESS = 1000
#: How long a sampler takes to reach that ESS can vary threefold with its seed.
SEEDS = range(1, 6)
#: The CPU seconds after which NumPyro is stopped. Its time is then scaled up to the full ESS.
PATIENCE = 20


def ode(rng):
    """An epidemic's daily cases over 40 days, by the midpoint rule. 4 weights."""

    def cases(contact, recovery, seed):
        def slope(y):
            return jnp.array([-contact * y[0] * y[1], contact * y[0] * y[1] - recovery * y[1]])

        def step(y, _):
            return (y + slope(y + slope(y) / 8) / 4,) * 2

        return 2000 * jax.lax.scan(step, jnp.array([1 - seed, seed]), length=160)[1][3::4, 1]

    y = rng.poisson(np.asarray(cases(0.6, 0.2, 0.002), float) * rng.gamma(20, 1 / 20, 40))

    def model():
        rates, seed = sample("rates", dist.LogNormal(-1, 0.7).expand([2])), sample("seed", dist.Beta(1, 100))
        sample("y", dist.NegativeBinomial2(cases(*rates, seed), sample("shape", dist.Gamma(2, 0.1))), obs=y)

    return model


def hidden_markov(rng):
    """300 counts whose rate switches among three states. 12 weights, 9 of them free."""
    y = rng.poisson(np.array([2, 7, 16])[np.cumsum((rng.random(300) < 0.1) * rng.integers(1, 3, 300)) % 3])

    def model():
        moves = sample("moves", dist.Dirichlet(1 + 4 * np.eye(3)))
        rates = jnp.cumsum(sample("rises", dist.Gamma(2, 0.4).expand([3])))

        def step(belief, likelihood):
            joint = belief @ moves * likelihood
            return joint / joint.sum(), joint.sum()

        likelihoods = jnp.exp(dist.Poisson(rates).log_prob(y[:, None]))
        factor("counts", jnp.log(jax.lax.scan(step, jnp.ones(3) / 3, likelihoods)[1]).sum())

    return model


def latent_field(rng):
    """Counts on a 12 × 12 grid whose log rate is a Gaussian field, as a sum of cosines. 147 weights."""
    waves = np.cos(np.pi * np.outer(np.arange(12) + 0.5, np.arange(12)) / 12) / np.sqrt(6)
    frequency = np.add.outer(np.arange(12) ** 2, np.arange(12) ** 2) / 16

    def field(z, size, length):
        return waves @ (z * size * length / (1 + length**2 * frequency)) @ waves.T

    y = rng.poisson(np.exp(1 + field(rng.normal(size=(12, 12)), 1.5, 2)))

    def model():
        size, length = sample("size", dist.LogNormal(0, 0.5)), sample("length", dist.LogNormal(0.5, 0.5))
        log_rate = sample("level", dist.Normal(0, 2)) + field(sample("z", dist.Normal().expand([12, 12])), size, length)
        sample("y", dist.Poisson(jnp.exp(log_rate)), obs=y)

    return model


def funnel(rng):
    """Twelve clinics' rates of success, in the centred form, with too few patients to rule out a spread of zero."""
    y = rng.binomial(25, 1 / (1 + np.exp(-rng.normal(-0.5, 0.5, 12))))

    def model():
        mean, spread = sample("mean", dist.Normal(0, 2)), sample("spread", dist.HalfNormal(1))
        sample("y", dist.Binomial(25, logits=sample("clinics", dist.Normal(mean, spread).expand([12]))), obs=y)

    return model


def league(rng):
    """Scores in 6,000 games among 500 teams, each with an attack and a defence. 1,001 weights."""
    (team, rival), (attack, defence) = rng.integers(500, size=(2, 6000)), rng.normal(0, 0.4, (2, 500))
    y = rng.poisson(np.exp(2 + attack[team] - defence[rival]))

    def model():
        attack, defence = sample("skills", dist.Normal(0, 0.4).expand([2, 500]))
        sample("y", dist.Poisson(jnp.exp(sample("level", dist.Normal(0, 3)) + attack[team] - defence[rival])), obs=y)

    return model


@contextmanager
def timed(rows, runner, **known):
    """Add a row with the block's wall and CPU seconds, and with whatever the block puts in it."""
    row, wall, cpu = {"runner": runner, **known}, time.perf_counter(), time.process_time()
    yield row
    rows.append(row | {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu})


def least_ess(chain):
    return mixing(np.asarray(chain).T[..., None], 1)[0].min()


def ours(build):
    model, rows = build(np.random.default_rng(0)), []
    with timed(rows, "verdict") as row:
        posterior = ba.from_numpyro(model)
        result = ba.compare(posterior, ["laplace"], 1, metric="weights")
        row["verdict"] = result.table.verdict[0]
    ba.NUTS(10).fit(posterior)  # which compiles it, if the verdict did not
    for seed in SEEDS:
        with timed(rows, "bayesapprox") as row:
            found = ba.NUTS(ESS).fit(posterior, seed).diagnostics
            row |= {"ess": found["ess"], "gradients": found["evaluations"], "divergent": found["divergent"]}
    return rows


def peers(build):
    numpyro.enable_x64()
    model, rows = build(np.random.default_rng(0)), []
    least_ess(np.random.default_rng(0).normal(size=(100, 1)))  # its first call imports, which is not NumPyro's cost
    with timed(rows, "numpyro compiling"):
        kernel = numpyro.infer.NUTS(model)
        state = kernel.init(jax.random.key(0), 1000)

        def step(state, _):
            state = kernel.sample(state, (), {})
            return state, (ravel_pytree(state.z)[0], state.num_steps, state.diverging)

        run = jax.jit(lambda state: jax.lax.scan(step, state, length=1000)).lower(state).compile()
    for seed in SEEDS:
        by_numpyro(rows, run, state._replace(rng_key=jax.random.key(seed)))
    first, unravel = ravel_pytree(state.z)
    potential = numpyro.infer.util.initialize_model(jax.random.key(0), model).potential_fn
    both = jax.jit(jax.value_and_grad(lambda w: -potential(unravel(w)))).lower(first).compile()
    for runner, low_rank in ("nutpie", False), ("nutpie, low rank", True):
        for seed in SEEDS:
            by_nutpie(rows, runner, both, len(first), low_rank, seed)
    return rows


def by_numpyro(rows, run, state):
    """Each `run` makes 1,000 transitions, and the first is spent on tuning."""
    with timed(rows, "numpyro", ess=0) as row:
        start, (state, tuning), runs = time.process_time(), run(state), []
        while row["ess"] < ESS and (not runs or time.process_time() - start < PATIENCE):
            for _ in range(1 + len(runs) // 4):
                state, drawn = run(state)
                runs.append(drawn)
            draws, steps, diverged = map(np.concatenate, zip(*runs, strict=True))
            row |= {"ess": least_ess(draws), "gradients": int(tuning[1].sum() + steps.sum())}
        row["divergent"] = diverged.mean()


def by_nutpie(rows, runner, both, d, low_rank, seed):
    """One chain of 2,000 draws, so that it tunes only once."""
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    calls = []

    def value_and_gradient(w):
        calls.append(None)
        value, gradient = both(w)
        return float(value), np.asarray(gradient)

    model = from_pyfunc(
        d, lambda: value_and_gradient, lambda *_: lambda w: {"w": w.copy()}, [np.dtype(float)], [(d,)], ["w"]
    )
    with timed(rows, runner) as row:
        options = {"chains": 1, "seed": seed, "progress_bar": False, "low_rank_modified_mass_matrix": low_rank}
        trace = nutpie.sample(model, draws=2000, **options)
        row |= {"ess": least_ess(trace.posterior["w"][0]), "gradients": len(calls)}
        row["divergent"] = float(trace.sample_stats["diverging"].mean())


def ratios(table, clock):
    """How many times as fast as each peer we are: to a verdict from cold, and in effective samples a second."""
    seconds, ess = (table.pivot_table(column, "model", "runner", "mean") for column in (clock, "ess"))
    cold = seconds["numpyro compiling"] + seconds["numpyro"] * (ESS / ess["numpyro"]).clip(lower=1)
    rate = (ess / seconds).dropna(axis=1)
    found = rate.drop(columns="bayesapprox").rdiv(rate["bayesapprox"], axis=0).assign(verdict=cold / seconds["verdict"])
    found.loc["geometric mean"] = np.exp(np.log(found).mean())
    return found


if __name__ == "__main__":
    options, rows = common.options(__doc__, "benchmarks"), []
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for build in [ode, hidden_markov, latent_field, funnel, league][: 1 if options.quick else None]:
            for side in ours, peers:
                rows += [{"model": build.__name__, **row} for row in pool.submit(side, build).result()]
    common.save_table(options, "hard", table := pd.DataFrame(rows))
    for clock in "cpu", "wall":
        print(f"\nTimes as fast, by {clock} seconds:\n{ratios(table, clock).round(2)}")
