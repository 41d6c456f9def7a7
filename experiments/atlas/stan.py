"""Stan's side of the atlas: its own sampler with its defaults, and the draws that audit ours."""

import json
import time

import numpy as np
import stanli
from arviz_stats.base import array_stats

from experiments.atlas import jobs

CHAINS, WARMUP = 4, 1000
#: Stan's own advice on when chains have mixed.
MOST_R_HAT, LEAST_ESS = 1.01, 400


def sampled(program, work, cap):
    """The record of Stan's run, from the folder `work` if it is there. Each chain gets an equal share of the cap."""

    def job():
        chains = [jobs.capped(cap / CHAINS, _chain, program, seed) for seed in range(1, CHAINS + 1)]
        draws = np.array([chain["draws"] for chain in chains])
        np.savez(work / "stan" / f"{program.stem}.npz", names=chains[0]["names"], draws=draws)
        totals = {key: sum(chain[key] for chain in chains) for key in ("seconds", "gradients", "divergences")}
        return totals | mixing(draws)

    return jobs.cached(work / "stan" / f"{program.stem}.json", cap, job)


def _chain(program, seed):
    code, data = program.read_text(encoding="utf-8"), jobs.data_of(program)
    names = [_bracketed(name) for name in stanli.bridgestan_model(stan_code=code, data=data).param_names()]
    model = stanli.Model(stan_code=code, data=data)
    start = time.process_time()
    fit = model.sample(chains=1, seed=seed, warmup=WARMUP, save_warmup=True, refresh=0)
    return {
        "seconds": time.process_time() - start,
        "gradients": int(fit["n_leapfrog__"].sum()),
        "divergences": int(fit["divergent__"][WARMUP:].sum()),
        "names": names,
        "draws": np.column_stack([fit[name][WARMUP:] for name in names]),
    }


def _bracketed(name):
    """`a.1.2` as `a[1,2]`."""
    variable, *place = name.split(".")
    return f"{variable}[{','.join(place)}]" if place else variable


def mixing(draws):
    """The least bulk or tail ESS, and the largest R-hat, over the parameters in `draws` (chains, k, d) that move."""
    series = draws[..., np.ptp(draws, axis=(0, 1)) > 1e-12].transpose(2, 0, 1)
    with np.errstate(all="ignore"):
        ess = min(array_stats.ess(series).min(), array_stats.ess(series, method="tail", prob=(0.05, 0.95)).min())
        return {"ess": float(ess), "r_hat": float(array_stats.rhat(series).max())}


def mixed(record):
    """Whether Stan's defaults mixed without a divergence."""
    done = record["status"] == "done"
    return done and not record["divergences"] and record["r_hat"] <= MOST_R_HAT and record["ess"] >= LEAST_ESS


def given_draws(path):
    """Reference draws by name, each (chains, k), from a JSON list that holds a dict of columns for each chain."""
    chains = json.loads(path.read_text(encoding="utf-8"))
    return {name: np.array([chain[name] for chain in chains]) for name in chains[0]}


def own_draws(program, work):
    """The draws that `sampled` kept, in the form of `given_draws`."""
    with np.load(work / "stan" / f"{program.stem}.npz") as kept:
        return dict(zip(kept["names"].tolist(), kept["draws"].transpose(2, 0, 1), strict=True))
