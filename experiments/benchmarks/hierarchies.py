"""Is a default `compare` on a hierarchy done before its own library has sampled it?

The tables are those of `tmb.py`. Both sides run in a fresh process, and their CPU seconds include building and
compiling the model. The library runs its default NUTS: four chains of 1,000 draws after 1,000 of warm-up.
"""

import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import stanli

import bayesapprox as ba
from experiments import common
from experiments.benchmarks import tmb

_BAMBI_FAMILIES = {"gaussian": "gaussian", "binomial": "bernoulli", "poisson": "poisson"}


def in_stan(model, table, sampling):
    if sampling:
        stan = stanli.Model(stan_code=model.program, data=tmb.stan_data(table))
        return stan.sample(chains=4, parallel_chains=1, refresh=0)
    with tempfile.TemporaryDirectory() as folder:
        (program := Path(folder, "model.stan")).write_text(model.program, encoding="utf-8")
        return ba.from_stan(program, tmb.stan_data(table))


def in_bambi(model, table, sampling):
    import bambi

    built = bambi.Model(f"y ~ x + {model.terms}", table, _BAMBI_FAMILIES[model.family], categorical=["g", "h"])
    return built.fit(chains=4, cores=1, random_seed=0, progressbar=False) if sampling else ba.from_pymc(built)


def in_pymc(model, table, sampling):
    """Two groupings of counts, in the centred form."""
    import pymc as pm

    with pm.Model() as built:
        b = pm.Normal("b", 0, 5, shape=2)
        sds = pm.LogNormal("sds", 0, 1, shape=2)
        u = pm.Normal("u", 0, sds[0], shape=table.g.nunique())
        v = pm.Normal("v", 0, sds[1], shape=table.h.nunique())
        log_rates = b[0] + b[1] * table.x.to_numpy() + u[table.g - 1] + v[table.h - 1]
        pm.Poisson("y", pm.math.exp(log_rates), observed=table.y)
        return pm.sample(chains=4, cores=1, random_seed=0, progressbar=False) if sampling else ba.from_pymc(built)


def in_numpyro(model, table, sampling):
    """Two groupings of binary answers or counts, in the non-centred form."""
    import jax
    import numpyro.distributions as dist
    from numpyro import infer, sample

    x, g, h, y = (table[column].to_numpy() for column in "xghy")

    def program():
        b = sample("b", dist.Normal(0, 5).expand([2]))
        sds = sample("sds", dist.LogNormal(0, 1).expand([2]))
        u = sample("u", dist.Normal().expand([g.max()]))
        v = sample("v", dist.Normal().expand([h.max()]))
        mu = b[0] + b[1] * x + sds[0] * u[g - 1] + sds[1] * v[h - 1]
        sample("y", dist.Poisson(jax.numpy.exp(mu)) if model.family == "poisson" else dist.Bernoulli(logits=mu), obs=y)

    if not sampling:
        return ba.from_numpyro(program)
    sizes = {"num_warmup": 1000, "num_samples": 1000, "num_chains": 4}
    chains = infer.MCMC(infer.NUTS(program), **sizes, chain_method="vectorized", progress_bar=False)
    chains.run(jax.random.key(0))
    return np.asarray(chains.get_samples()["b"])


LIBRARIES = {
    "stanli": (in_stan, [tmb.SLOPES, tmb.PAIRS, tmb.CROSSED, tmb.NESTED, tmb.SERIES]),
    "bambi": (in_bambi, [tmb.SLOPES, tmb.PAIRS]),
    "pymc": (in_pymc, [tmb.NESTED]),
    "numpyro": (in_numpyro, [tmb.CROSSED, tmb.NESTED]),
}


def timed(library, model, sampling):
    import_module(library)
    build, table = LIBRARIES[library][0], tmb.generated(model)
    start = time.process_time()
    built = build(model, table, sampling)
    if sampling:
        return {"nuts_seconds": time.process_time() - start}
    verdicts = ba.compare(built, betas=1, progress=False).table
    return {"seconds": time.process_time() - start, "ok": ", ".join(verdicts.method[verdicts.verdict == "ok"])}


if __name__ == "__main__":
    options, rows = common.options(__doc__, "benchmarks"), []
    cases = [(library, model) for library, (_, models) in LIBRARIES.items() for model in models]
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for library, model in cases[: 1 if options.quick else None]:
            ours, theirs = (pool.submit(timed, library, model, sampling).result() for sampling in (False, True))
            rows.append({"library": library, "model": model.name, **ours, **theirs})
    common.save_table(options, "hierarchies", pd.DataFrame(rows))
