"""Networks: verdicts against NumPyro's sampling, Laplace against laplace-torch, and a gradient against torch's own.

Each job runs in a process of its own, on one core, and is timed in CPU seconds. A ratio above 1 is a loss.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import load_digits, make_moons
from torch import nn

import bayesapprox as ba
from experiments import common
from experiments.benchmarks.scale import peak_megabytes

STRENGTH = 0.5
NETWORKS = {
    "2-32-1 tanh": lambda: [nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 1)],
    "2-32-1 GELU": lambda: [nn.Linear(2, 32), nn.GELU(), nn.Linear(32, 1)],
    "64-16-10 tanh": lambda: [nn.Linear(64, 16), nn.Tanh(), nn.Linear(16, 10)],
    "64-256-256-10 ReLU": lambda: [nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10)],
    "convolutional": lambda: [
        nn.Unflatten(1, (1, 8, 8)),
        nn.Conv2d(1, 4, 3),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(144, 10),
    ],
}


def problem(network):
    """The module, the cold posterior of 100 rows of two moons or of 500 digits, and 200 more rows."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    module = nn.Sequential(*NETWORKS[network]()).double()
    if network.startswith("2-"):
        (X, y), n = make_moons(300, noise=0.25, random_state=0), 100
        X = (X - X.mean(0)) / X.std(0)
    else:
        (X, y), n = load_digits(return_X_y=True), 500
        X = X / 16
    return module, posterior_of(module, X[:n], y[:n]), X[n : n + 200]


def posterior_of(module, X, y):
    energy = ba.Logistic if y.max() == 1 else ba.Softmax
    return ba.Posterior(energy(ba.Torch(module)), X, y, ba.Ridge(STRENGTH), tempering="posterior")


def once(work):
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def in_turn(ours, theirs, seconds=2):
    """The median time of each, taking turns so that both meet the same load."""
    ours(), theirs()
    times = []
    while len(times) < 3 or np.sum(times) < seconds:
        times.append([once(ours)[0], once(theirs)[0]])
    return dict(zip(("ours", "peer"), np.median(times, axis=0), strict=True))


def numpyro_chains(posterior):
    """Four chains of 1,500 after 400 of warm-up, side by side, with compiling."""
    import jax
    import jax.numpy as jnp
    from numpyro.infer import MCMC, NUTS

    jax.config.update("jax_enable_x64", True)
    X, y = posterior.X, posterior.y

    def energy(w):
        F = jnp.tanh(X @ w[:64].reshape(32, 2).T + w[64:96]) @ w[96:128] + w[128]
        return posterior.beta * (jnp.sum(jnp.logaddexp(0, F) - y * F) + STRENGTH * w @ w / 2)

    def sample():
        settings = {"num_warmup": 400, "num_samples": 1500, "num_chains": 4, "chain_method": "vectorized"}
        chains = MCMC(NUTS(potential_fn=energy), **settings, progress_bar=False)
        chains.run(jax.random.key(0), init_params=jax.random.normal(jax.random.key(1), (4, 129)) / 2)
        return np.asarray(chains.get_samples())

    return once(sample)[0]


def verdicts(network, beta):
    _, posterior, X_test = problem(network)
    seconds, result = once(lambda: ba.compare(posterior.at(beta), betas=beta, X_test=X_test))
    print(result, flush=True)
    found = {
        "ours": seconds,
        "peak_mb": peak_megabytes(),
        "undecided": (~result.table.verdict.isin(["ok", "off"])).sum(),
    }
    return found | ({"peer": numpyro_chains(posterior.at(beta))} if network == "2-32-1 tanh" else {})


def checked_laplace(network):
    posterior = problem(network)[1]
    return {"ours": once(lambda: ba.Laplace().fit(posterior))[0]}


def laplace(network, form):
    """From a trained module and its data to a Gaussian that can be drawn from. Neither side trains."""
    from laplace import Laplace

    module, posterior, _ = problem(network)
    nn.utils.vector_to_parameters(torch.tensor(ba.MAP().fit(posterior).mean), module.parameters())
    X, y, last = posterior.X, posterior.y, form == "last layer"
    batches = torch.utils.data.DataLoader(
        torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(y).long()), len(y)
    )
    method = ba.Laplace(last_layer=last, curvature="hessian" if last else "kronecker", optimise=False)

    def ours():
        return method.fit(posterior_of(module, X, y))

    def theirs():
        peer = Laplace(
            module, "classification", *(("last_layer", "full") if last else ("all", "kron")), prior_precision=STRENGTH
        )
        peer.fit(batches)
        return peer, peer.sample(1)

    # Both Gaussians are over the same weights, so their precisions can be held against each other.
    fit, (peer, draw) = ours(), theirs()
    V = np.zeros((8, len(fit.centre)))
    V[:, -draw.shape[1] :] = np.random.default_rng(0).normal(size=(8, draw.shape[1]))
    ratios = [
        v @ fit.curvature.multiply(v) / peer.square_norm(peer.mean + torch.tensor(v[-draw.shape[1] :])).item()
        for v in V
    ]
    volume = np.log(2 * np.pi) * draw.shape[1] - 2 * fit.curvature.log_volume()
    ratios.append(volume / peer.log_det_posterior_precision.item())
    return in_turn(ours, theirs) | {"disagreement": np.abs(np.subtract(ratios, 1)).max()}


def gradient(network):
    module, posterior, _ = problem(network)
    X, y, w = torch.tensor(posterior.X), torch.tensor(posterior.y), posterior.init

    def theirs():
        module.zero_grad()
        F = module(X)
        if F.shape[1] == 1:
            nn.functional.binary_cross_entropy_with_logits(F[:, 0], y, reduction="sum").backward()
        else:
            nn.functional.cross_entropy(F, y.long(), reduction="sum").backward()

    return in_turn(lambda: posterior.gradient(w), theirs, seconds=1)


JOBS = [
    *((gradient, network) for network in NETWORKS),
    *((laplace, network, form) for network in list(NETWORKS)[2:] for form in ("last layer", "Kronecker")),
    (checked_laplace, "2-32-1 tanh"),
    (verdicts, "2-32-1 tanh", 1),
    (verdicts, "2-32-1 tanh", 8),
    (verdicts, "64-16-10 tanh", 1),
]


def measure(job):
    work, network, *setting = job
    return {"job": work.__name__, "network": network, "setting": "".join(map(str, setting))} | work(network, *setting)


def as_table(records):
    columns = "job", "network", "setting", "ours", "peer", "ratio", "disagreement", "peak_mb", "undecided"
    return pd.DataFrame(records, columns=columns).assign(ratio=lambda table: table.ours / table.peer)


if __name__ == "__main__":
    options = common.options(__doc__, "benchmarks")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        common.save_table(options, "networks", as_table(pool.map(measure, JOBS[: 1 if options.quick else None])))
