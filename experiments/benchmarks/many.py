"""Is one model on many data sets judged sooner than it is sampled, in linear time, and rightly?

`--size` is the largest number of data sets, and every part scales with it: 10,000 by default, and 500 takes about
three minutes. `--parts` chooses among libraries, table, scaling, truth and coverage. The libraries' samplers run four
chains of 1,000 warm-up and 1,000 kept draws, one after another, and neither side's first data set is timed.
"""

import argparse
import json
import logging
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import bayesapprox as ba
from experiments import common

CHAINS, DRAWS = 4, 1000
LEVELS = np.array([0.05, 0.5, 0.95])
TOLERANCE = 0.05
#: The rows of each data set, by the family of its regression on three weights. The robust one learns a scale too.
ROWS = {"poisson": 60, "logistic": 100, "robust": 50}
DEGREES = 4
COUNTS_IN_STAN = """data {{ int n; matrix[n, 3] X; array[n] int y; }} parameters {{ vector[3] b; }}
model {{ b ~ normal(0, 2.5); y ~ {}(X * b); }}"""
STAN = {
    "poisson": COUNTS_IN_STAN.format("poisson_log"),
    "logistic": COUNTS_IN_STAN.format("bernoulli_logit"),
    "robust": f"""data {{ int n; matrix[n, 3] X; vector[n] y; }} parameters {{ vector[3] b; real<lower=0> scale; }}
model {{ b ~ normal(0, 2.5); scale ~ exponential(1); y ~ student_t({DEGREES}, X * b, scale); }}""",
}


def regressions(family, count):
    rng = np.random.default_rng(1)
    draw = {
        "poisson": lambda F: rng.poisson(np.exp(F)),
        "logistic": lambda F: 1 * (rng.logistic(size=len(F)) < F),
        "robust": lambda F: F + rng.standard_t(DEGREES, len(F)),
    }[family]
    for _ in range(count):
        X = np.c_[np.ones(ROWS[family]), rng.normal(size=(ROWS[family], 2))]
        yield {"X": X, "y": draw(X @ rng.normal([1, 0, 0], 0.5))}


def in_stan(family, first, folder):
    """The posterior of the first data set, and by name each way to sample a list of data sets."""
    import stanli

    code = STAN[family]
    (folder / "model.stan").write_text(code)
    compiled = stanli.stan_to_mir(code)

    def sample(datasets):
        for data in datasets:
            text = json.dumps({"n": ROWS[family], "X": data["X"].tolist(), "y": data["y"].tolist()})
            model = stanli.Model(mir=compiled, data=text)
            for seed in range(CHAINS):
                model.sample(chains=1, seed=seed + 1, refresh=0)

    return ba.from_stan(folder / "model.stan", first | {"n": ROWS[family]}), {"NUTS": sample}


def in_numpyro(family, first, folder):
    import jax
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS

    def model(X, y):
        F = X @ numpyro.sample("b", dist.Normal(0, 2.5).expand([3]))
        if family == "robust":
            likelihood = dist.StudentT(DEGREES, F, numpyro.sample("scale", dist.Exponential(1)))
        else:
            likelihood = dist.Poisson(jax.numpy.exp(F)) if family == "poisson" else dist.BernoulliLogits(F)
        numpyro.sample("seen", likelihood, obs=y)

    def chain(key, data):
        sampler = MCMC(NUTS(model), num_warmup=DRAWS, num_samples=DRAWS, progress_bar=False)
        sampler.run(key, **data)
        return sampler.get_samples()["b"]

    keys = jax.random.split(jax.random.key(0), CHAINS)
    one = jax.jit(lambda data: jax.lax.map(lambda key: chain(key, data), keys))
    all_at_once = jax.jit(jax.vmap(lambda data: jax.vmap(chain, (0, None))(keys, data)))

    def sample(datasets):
        for data in datasets:
            one(data).block_until_ready()

    def sample_under_vmap(datasets):
        all_at_once({name: np.stack([data[name] for data in datasets]) for name in first}).block_until_ready()

    return ba.from_numpyro(model, kwargs=first), {"NUTS": sample, "NUTS under vmap": sample_under_vmap}


def in_pymc(family, first, folder):
    import pymc as pm

    logging.getLogger("pymc").setLevel(logging.ERROR)

    def built():
        with pm.Model() as model:
            F = pm.Data("X", first["X"]) @ pm.Normal("b", 0, 2.5, shape=3)
            y = pm.Data("y", first["y"])
            if family == "poisson":
                pm.Poisson("seen", pm.math.exp(F), observed=y)
            elif family == "robust":
                pm.StudentT("seen", nu=DEGREES, mu=F, sigma=pm.Exponential("scale", 1), observed=y)
            else:
                pm.Bernoulli("seen", logit_p=F, observed=y)
        return model

    model = built()
    step = pm.NUTS(model=model)
    quiet = {"progressbar": False, "compute_convergence_checks": False, "return_inferencedata": False}

    def sample(datasets):
        for data in datasets:
            pm.set_data(data, model=model)
            pm.sample(DRAWS, tune=DRAWS, chains=CHAINS, cores=1, step=step, model=model, random_seed=0, **quiet)

    return ba.from_pymc(built()), {"NUTS": sample}


def cpu_seconds(function, *arguments):
    start = time.process_time()
    found = function(*arguments)
    return time.process_time() - start, found


def libraries(size, folder):
    """CPU seconds for one data set, judged and estimated by us, and sampled by its library."""
    for library, build in {"Stan": in_stan, "NumPyro": in_numpyro, "PyMC": in_pymc}.items():
        for family in ROWS:
            first, *datasets = regressions(family, 1 + max(size // 100, 4))
            posterior, samplers = build(family, first, folder)
            warm = ba.compare_many(posterior, [first])
            if warm.estimates.empty:
                raise RuntimeError(warm.table.note[0])
            ours, result = cpu_seconds(ba.compare_many, posterior, datasets)
            for name, sample in samplers.items():
                some = datasets[: max(len(datasets) // 5, 2)] if library == "PyMC" else datasets
                sample(some if "vmap" in name else [first])  # it is compiled for each number of data sets
                theirs = cpu_seconds(sample, some)[0] / len(some)
                yield {
                    "library": library,
                    "family": family,
                    "peer": name,
                    "data_sets": len(datasets),
                    "answered": (result.estimates.verdict == "ok").mean(),
                    "our_seconds": ours / len(datasets),
                    "peer_seconds": theirs,
                    "times_sooner": theirs / (ours / len(datasets)),
                }


def timed_process(*arguments):
    """The seconds on the clock that a Python process takes, and the megabytes of the largest process in its family."""
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    start = time.perf_counter()
    megabytes = float(subprocess.check_output([sys.executable, "-c", measure, sys.executable, *map(str, arguments)]))
    return {"seconds": time.perf_counter() - start, "megabytes": megabytes}


def table(size, folder):
    """The command on a long table of regressions with 30 rows and three weights, with its start and its files."""
    rng = np.random.default_rng(2)
    rows = pd.DataFrame({"store": np.repeat(np.arange(size), 30), "a": rng.normal(size=30 * size)})
    rows["b"] = rng.normal(size=len(rows))
    F = rng.normal(size=size)[rows.store] * rows.a + rows.b
    targets = {"least-squares": F + rng.normal(size=len(F)), "logistic": 1 * (rng.logistic(size=len(F)) < F)}
    for family, y in targets.items():
        rows.assign(y=y).round(4).to_csv(folder / "rows.csv", index=False)
        flags = "--target", "y", "--each", "store", "--jobs", 2, "--out", folder / family
        found = timed_process("-m", "bayesapprox", "compare", folder / "rows.csv", *flags)
        answered = (pd.read_csv(folder / family / "estimates.csv").verdict == "ok").mean()
        yield {"family": family, "data_sets": size, "workers": 2, "answered": answered, **found}


def two_rates(data):
    """Two Poisson rates under flat priors. Each is gamma, and their ratio is a scaled beta prime."""
    events, exposures = data
    return ba.LogDensity(
        lambda W: np.log(W) @ events - W @ exposures,
        (1 + events) / exposures,
        gradient=lambda W: events / W - exposures,
        bounds=[(0, None)] * 2,
        names=["treated", "control"],
        batched=True,
    )


def trials(count, seed=3):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        exposures = 10 ** rng.uniform(0, 3) * rng.uniform(0.5, 2, 2)
        yield rng.poisson(exposures * rng.lognormal(0, 0.5, 2)).astype(float), exposures


QUANTITIES = {"treated": "treated", "control": "control", "ratio": lambda v: v["treated"] / v["control"]}


def exact(data):
    """The ends and medians (quantities, 3) of the posterior, and the error of Laplace's, which is log-normal."""
    shapes, exposures = 1 + data[0], data[1]
    rates = stats.gamma.ppf(LEVELS, shapes[:, None], scale=1 / exposures[:, None])
    true = np.vstack([rates, stats.betaprime.ppf(LEVELS, *shapes, scale=exposures[1] / exposures[0])])
    modes, variances = shapes / exposures, 1 / shapes
    centres, sds = np.append(modes, modes[0] / modes[1]), np.sqrt(np.append(variances, variances.sum()))
    return true, shift(centres[:, None] * np.exp(np.outer(sds, stats.norm.ppf(LEVELS))), true).max()


def shift(found, true):
    return np.abs(found - true).max(-1) / np.ptp(true, axis=-1)


def judge_trials(count, workers, path):
    """Writes the megabytes of the result's tables to a file."""
    result = ba.compare_many(two_rates, trials(count), "laplace", n_jobs=workers)
    tables = result.table, result.estimates, result.sizes
    Path(path).write_text(str(sum(table.memory_usage(deep=True).sum() for table in tables) / 2**20))


def scaling(size, folder):
    """Each run is a process of its own, so that its time includes the workers' start and its memory is its own.

    Time is linear if `ms_each` stays level, and memory should grow by about as much as `table_megabytes` does.
    """
    path = folder / "megabytes"
    with_one_worker = {}
    for count, workers in (size // 10, 1), (size, 1), (size, 2):
        call = f"many.judge_trials({count}, {workers}, {str(path)!r})"
        found = timed_process("-c", f"from experiments.benchmarks import many; {call}")
        yield {
            "data_sets": count,
            "workers": workers,
            **found,
            "table_megabytes": float(path.read_text()),
            "ms_each": 1000 * found["seconds"] / count,
            "times_one_worker": with_one_worker.setdefault(count, found["seconds"]) / found["seconds"],
        }


def truth(size, folder):
    datasets = list(trials(size))
    result = ba.compare_many(two_rates, datasets, "laplace", quantities=QUANTITIES, n_jobs=2)
    true, errors = map(np.array, zip(*map(exact, datasets), strict=True))
    shifts = shift(result.estimates[["low", "median", "high"]].to_numpy().reshape(true.shape), true)
    verdicts = result.table.verdict.to_numpy()
    yield {
        "data_sets": size,
        **{verdict: np.sum(verdicts == verdict) for verdict in ("ok", "off", "unsure", "failed")},
        "false_ok": np.sum((verdicts == "ok") & (errors > TOLERANCE)),
        "false_off": np.sum((verdicts == "off") & (errors < TOLERANCE)),
        "largest_error_called_ok": errors[verdicts == "ok"].max(),
        "estimates_within_tolerance": np.mean(shifts <= TOLERANCE),
    }


def coverage(size, folder):
    """How often the interval from a sample of 30 among 100 holds the true share. It claims 95%."""
    datasets = list(trials(100, seed=4))
    share = np.mean([exact(data)[1] > TOLERANCE for data in datasets])
    method = {"laplace": ba.Laplace(diagnose=False)}  # the rest are then only fitted
    runs = [
        ba.compare_many(two_rates, datasets, method, quantities=QUANTITIES, judged=30, seed=seed).shares
        for seed in range(max(size // 100, 2))
    ]
    found = pd.concat(runs)
    covered = (found.off_low <= share) & (share <= found.off_high)
    yield {
        "runs": len(runs),
        "share": share,
        "covered": covered.mean(),
        "width": (found.off_high - found.off_low).mean(),
    }


if __name__ == "__main__":
    parts = {part.__name__: part for part in (libraries, table, scaling, truth, coverage)}
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--size", type=int)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    own, sys.argv[1:] = parser.parse_known_args()
    options = common.options(__doc__, "benchmarks")
    for name in own.parts:
        with tempfile.TemporaryDirectory() as scratch:
            rows = parts[name](own.size or (100 if options.quick else 10_000), Path(scratch))
            common.save_table(options, f"many_{name}", pd.DataFrame(rows))
