"""How fast is it beside other tools, on the same data, prior, precision and cores? Missing peers are left out."""

import argparse
import compileall
import json
import subprocess
import sys
import tempfile
import time
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy import special, stats

import bayesapprox as ba
from experiments import common
from experiments.benchmarks import samplers

MIN_ESS = 4000
BETAS = 2.0 ** np.arange(-4, 5)
COMMAND = [sys.executable, "-c", "from bayesapprox.cli import main; main()"]


def process(*arguments):
    """The seconds that a whole process takes, and what it prints."""
    start = time.perf_counter()
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, done.stdout


def row(work, tool, measure, values, **more):
    low, median, high = np.quantile(values, [0, 0.5, 1])
    print(f"{work} | {tool} | {measure}: {median:.4g} ({low:.4g} to {high:.4g})", more or "", flush=True)
    return {"work": work, "tool": tool, "measure": measure, "median": median, "least": low, "most": high, **more}


def weighted_truth(log_density, draws):
    """By importance sampling, which is right whatever `draws` it takes its proposal from."""
    proposal = stats.multivariate_t(draws.mean(0), np.cov(draws.T), df=10 + 5 * draws.shape[1], seed=0)
    W = proposal.rvs(400_000)
    shares = special.softmax(np.concatenate([log_density(part) for part in np.split(W, 400)]) - proposal.logpdf(W))
    if 1 / (shares @ shares) < 10 * MIN_ESS:
        sys.exit("Importance sampling is too noisy here to stand for the truth.")
    return W, shares


@cache
def truth(size, beta):
    X, y = samplers.data(*size)
    pilot = samplers.ours(X, y)(beta, 20_000, 999).reshape(-1, size[1])
    return moments(*weighted_truth(lambda W: samplers.log_density(W, X, y, beta), pilot))


def moments(W, shares):
    return shares @ W, np.sqrt(shares @ (W - shares @ W) ** 2)


def checked(chains, mean, sd):
    """The least bulk or tail ESS, and the mean squared error of the means in sds. A wrong answer ends the run."""
    series, flat = chains.transpose(2, 0, 1), chains.reshape(-1, len(mean))
    ess = min(array_stats.ess(series, method="bulk").min(), array_stats.ess(series, method="tail", prob=0.95).min())
    errors = (flat.mean(0) - mean) / sd
    if max(np.abs(errors).max(), np.abs(flat.std(0) / sd - 1).max()) > 5 / ess**0.5:
        sys.exit(f"A sampler's moments are more than 5 Monte Carlo errors from the truth: {errors}")
    return ess, np.mean(errors**2)


def sample(name, size, draws, betas, seeds):
    """In a new process: its seconds, and for each run the seconds, the ESS and the squared error."""
    with tempfile.TemporaryDirectory() as folder:
        out, lists = Path(folder) / "draws.npz", (",".join(map(str, values)) for values in (betas, seeds))
        whole, _ = process(sys.executable, samplers.__file__, name, *size, draws, *lists, out)
        with np.load(out) as saved:
            runs = [(saved[f"seconds{i}"], *checked(saved[f"chains{i}"], *truth(size, b))) for i, b in enumerate(betas)]
    return whole, *np.transpose(runs)


@cache
def length(name, size):
    """The draws that a sampler needs for MIN_ESS. Ours finds that for itself; a peer is told, free of charge."""
    return MIN_ESS if name == "bayesapprox" else int(4000 * MIN_ESS / sample(name, size, 4000, [1], [0])[2][0])


def sampling(size, names, options):
    work = f"logistic {size[0]} × {size[1]}"
    for name in names:
        draws, count = length(name, size), options.seeds + 1
        _, seconds, ess, squares = sample(name, size, draws, [1] * count, range(1, count + 1))
        agreement = {"ess": round(np.median(ess)), "ess_from_scatter": round(1 / squares.mean())}
        yield row(work, name, "effective samples a second, warm", (ess / seconds)[1:], **agreement)
        yield row(work, name, "seconds, cold", [sample(name, size, draws, [1], [i])[0] for i in range(options.repeats)])
    posterior, W = posterior_of(size), np.random.default_rng(0).normal(0, 0.3, (4096, size[1]))
    yield row(work, "the density alone", "evaluations a second", len(W) / timed(lambda: posterior.log_density(W), 9))


def posterior_of(size):
    X, y = samplers.data(*size)
    return ba.Posterior(ba.Logistic(), X, y, ba.Ridge(samplers.prior_sd(X) ** -2))


def timed(function, repeats):
    ends = [time.perf_counter()]
    for _ in range(repeats):
        function()
        ends.append(time.perf_counter())
    return np.diff(ends)


def sweep(names, options):
    size, work = (532, 8), "nine β on 532 × 8"
    X, y = samplers.data(*size)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        pd.DataFrame(X[:, 1:]).add_prefix("x").assign(y=y.astype(int)).to_csv(path, index=False)
        flags = "--target", "y", "--json", "--betas", ",".join(map(str, BETAS))
        runs = [process(*COMMAND, "compare", path, *flags) for _ in range(options.repeats)]
    # Sampling is exact, so its own row must be as close to the reference as its sample size allows.
    if not all(cell["error"] < 1e-3 for _, text in runs for cell in json.loads(text) if cell["method"] == "emcee"):
        sys.exit("The command line's sampler and its reference disagree.")
    yield row(work, "bayesapprox compare: six methods and verdicts", "seconds, cold", [run[0] for run in runs])
    for name in names:
        repeats = 1 if name == "plain emcee" else options.repeats
        seconds = [sample(name, size, length(name, size), BETAS, range(9))[0] for _ in range(repeats)]
        yield row(work, f"{name}: sampling only", "seconds, cold", seconds)


def peak(w, x):
    return w[0] * np.exp(-(((x - w[1]) / np.exp(w[2])) ** 2))


#: Each has one mode, since plain emcee would not find a second.
CURVES = {
    3: (lambda w, x: w[0] * np.exp(-w[1] * x) + w[2], [3, 0.8, 1]),
    5: (lambda w, x: peak(w, x) + w[3] + w[4] * x, [2, 3, -0.2, 1, 0.1]),
    8: (lambda w, x: w[0] * np.exp(-w[1] * x) + peak(w[2:], x) + peak(w[5:], x), [3, 0.5, 3, 1.5, -0.9, 1, 5, -0.4]),
}


def curve(f, start, options):
    """Every call of the user's function counts, the optimiser's included."""
    x, calls, start = np.linspace(0, 6, 80), [], np.array(start, float)
    y = f(start, x) + np.random.default_rng(0).normal(0, 0.15, len(x))

    def counted(w, x):
        calls.append(None)
        return f(w, x)

    def log_prob(w):
        return -np.sum((y - counted(w, x)) ** 2) / (2 * 0.15**2) - np.sum((w - start) ** 2) / 2

    def ours(seed):
        model = ba.LeastSquares(ba.Curve(counted, 1.05 * start), noise=0.15)
        return ba.Emcee().fit(ba.Posterior(model, x, y, ba.Ridge(1.0, start)), seed).chains

    exact = moments(*weighted_truth(lambda W: np.array(list(map(log_prob, W))), np.vstack(ours(999))))
    tools = {"bayesapprox": ours, "plain emcee": lambda seed: samplers.tutorial_emcee(log_prob, start, 6000, seed)}
    for name, run in tools.items():
        rates = []
        for seed in range(options.repeats):
            calls.clear()
            rates.append(1000 * checked(run(seed), *exact)[0] / len(calls))
        yield row(f"a NumPy curve with {len(start)} weights", name, "effective samples in 1000 calls", rates)


def laplace():
    from sklearn.linear_model import LogisticRegression

    work, (X, y) = "logistic 200,000 × 50", samplers.data(200_000, 50)
    tools = {
        "Laplace, no diagnostics": lambda: (
            ba.Laplace(diagnose=False).fit(ba.Posterior(ba.Logistic(), X, y, ba.Ridge(1.0))).mean
        ),
        "scikit-learn, newton-cholesky": lambda: (
            LogisticRegression(solver="newton-cholesky", fit_intercept=False).fit(X, y).coef_[0]
        ),
    }
    if not np.allclose(*(fit() for fit in tools.values()), atol=1e-3):
        sys.exit("Laplace's mode is not scikit-learn's.")
    for name, fit in tools.items():
        yield row(work, name, "seconds, warm", timed(fit, 9))


def imports():
    commands = {
        "import numpy, scipy.optimize": [sys.executable, "-c", "import numpy, scipy.optimize"],
        "import bayesapprox": [sys.executable, "-c", "import bayesapprox"],
        "bayesapprox --help": [*COMMAND, "--help"],
    }
    # They take turns, so that a busy spell of the machine slows all three.
    seconds = np.array([[process(*command)[0] for command in commands.values()] for _ in range(21)])
    for name, times in zip(commands, seconds.T, strict=True):
        yield row("starting", name, "seconds, cold", times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="warm runs of each sampler")
    parser.add_argument("--repeats", type=int, default=2, help="cold runs of each sampler")
    parser.add_argument("--only", nargs="+", metavar="PART", help="small, wide, sweep, curves, laplace or imports")
    parser.add_argument("--out", type=Path, default=common.FIGURES / "benchmarks")
    options = parser.parse_args()
    compileall.compile_dir(Path(ba.__file__).parent, quiet=1)  # as pip has done for the peers
    names = [name for name, (_, module) in samplers.SAMPLERS.items() if find_spec(module)]
    parts = {
        "small": sampling((532, 8), names, options),
        # The stretch move does not converge at 60 weights.
        "wide": sampling((300, 60), [name for name in names if name != "plain emcee"], options),
        "sweep": sweep(names, options),
        "curves": (found for shape in CURVES.values() for found in curve(*shape, options)),
        "laplace": laplace() if find_spec("sklearn") else [],
        "imports": imports(),
    }
    table = pd.DataFrame(found for part in options.only or parts for found in parts[part])
    path = options.out / "peers.csv"
    if options.only and path.exists():
        kept = pd.read_csv(path)
        table = pd.concat([kept[~kept.work.isin(table.work)], table])
    common.save_table(options, "peers", table)
